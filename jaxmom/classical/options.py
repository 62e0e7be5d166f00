"""What the classical estimators share in reading their arguments.

These checks look only at shapes and options, never at values, so they hold under `jit`.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import DTypeLike

from jaxmom.classical.solve import WEIGHTINGS
from jaxmom.errors import InputError, require_whole
from jaxmom.inference.bootstrap import Bootstrap, check_draws
from jaxmom.inference.sandwich import Clustering, Sampling, clusterings
from jaxmom.numerics.arrays import as_array, cast, keep, row_mask
from jaxmom.numerics.pytrees import pytree, static

T = TypeVar("T")


@pytree
class Options:
    """The options of a classical fit, in a form that passes through `jit`: see `read_options`.

    Attributes:
        clusters: labels, or the `clusterings` that `grouped` makes of them.
        corrected: whether `regress` allows for leverage and for weak instruments.
        estimator: the `weighting` that `regress` was given.
    """

    weighting: str = static()
    weight: Array | None
    model: bool = static()
    bootstrap: Bootstrap | None
    where: Array | None
    weights: Array | None
    clusters: Any
    lags: int = static()
    center: bool = static()
    max_steps: int = static()
    corrected: bool = static(default=False)
    estimator: str | None = static(default=None)

    @property
    def variance(self) -> str | Bootstrap:
        """The `variance` argument that was given."""
        return self.bootstrap or ("model" if self.model else "robust")

    def grouped(self) -> "Options":
        """With the clusters counted. Before `jit`, that fixes the sizes of the work on them."""
        if self.clusters is None or isinstance(self.clusters, tuple):
            return self
        labels = as_array(self.clusters)
        if labels.ndim == 0 or labels.shape[1:] not in ((), (2,)):
            raise InputError(
                f"clusters must hold one label for each row, or two; its shape is {labels.shape}."
            )
        _require(
            labels.ndim == 1 or self.bootstrap is None,
            "The bootstrap resamples clusters of one kind, so it cannot use two.",
        )
        return dataclasses.replace(self, clusters=clusterings(labels))

    def sample(self, data: T, dtype: DTypeLike) -> tuple[T, Sampling]:
        """The data with the rows that count in front, and how those were drawn."""
        shapes = {leaf.shape[:1] for leaf in jax.tree.leaves(data)}
        if len(shapes) != 1 or shapes & {(), (0,)}:
            found = [leaf.shape for leaf in jax.tree.leaves(data)]
            raise InputError(
                "Every array in the data must have one row for each observation along its first "
                f"axis, but their shapes are {found}."
            )
        (rows,) = shapes.pop()
        clusters: tuple[Clustering, ...] = self.grouped().clusters or ()
        for name, given in [("weights", self.weights), *(("clusters", x.codes) for x in clusters)]:
            if given is not None and given.shape != (rows,):
                raise InputError(f"{name} must have shape ({rows},), but has shape {given.shape}.")
        if self.lags >= rows:
            raise InputError(f"lags={self.lags} must be less than the number of rows, {rows}.")
        weights, kept = cast(self.weights, dtype), None
        if (mask := row_mask(self.where, rows)) is not None:
            # The others become copies of the first, with weight 0, so that lags and clusters hold.
            order = jnp.argsort(~mask, stable=True)
            order, counted = keep(mask[order], order, order[0]), mask[order].astype(dtype)
            data, weights = jax.tree.map(lambda x: x[order], (data, weights))
            clusters = tuple(x.reordered(order) for x in clusters)
            weights, kept = counted if weights is None else weights * counted, counted.sum()
        return data, Sampling(rows, weights, clusters, None, self.lags, self.center, kept)

    def scheme(self, moments: int, parameters: int, dtype: DTypeLike) -> tuple[str, Array | None]:
        """The weighting and first weight of a `Problem` of this size."""
        if not 0 < parameters <= moments:
            raise InputError(
                f"{moments} moments cannot identify {parameters} parameters: there must be one "
                "parameter or more, and at least as many moments as parameters."
            )
        if self.weight is not None and self.weight.shape != (moments, moments):
            raise InputError(
                f"The weight matrix must be {moments} x {moments}, one row for each moment, but "
                f"has shape {self.weight.shape}."
            )
        if moments == parameters:
            return "exact", None
        if self.weight is None and self.weighting == "two-step":
            return self.weighting, jnp.eye(moments, dtype=dtype)
        return self.weighting, cast(self.weight, dtype)


def read_options(
    *,
    weighting: Any = "iterated",
    first_weight: Any = None,
    variance: str | Bootstrap = "robust",
    where: Any = None,
    weights: Any = None,
    clusters: Any = None,
    lags: int | None = None,
    center: bool = False,
    max_steps: int = 200,
) -> Options:
    """Collects the options of `gmm`, and refuses those that cannot be used together."""
    bootstrap = variance if isinstance(variance, Bootstrap) else None
    if isinstance(weighting, str):
        _require(
            weighting in WEIGHTINGS,
            f"weighting must be a matrix or one of {WEIGHTINGS}; got {weighting!r}.",
        )
    else:
        _require(weighting is not None, f"weighting must be a matrix or one of {WEIGHTINGS}.")
        _require(first_weight is None, "first_weight has no use beside a fixed weight matrix.")
        weighting, first_weight = "fixed", weighting
    _require(
        bootstrap is not None or (isinstance(variance, str) and variance in ("robust", "model")),
        f'variance must be "robust", "model" or Bootstrap(...); got {variance!r}.',
    )
    lags = 0 if lags is None else require_whole("lags", lags, 0)
    steps = require_whole("max_steps", max_steps, 1)
    check_draws(variance)
    _require(not lags or clusters is None, "Give clusters or lags, not both.")
    _require(
        not lags or bootstrap is None,
        "The bootstrap resamples independent rows, so it cannot use lags. Pass clusters= with a "
        "label for each block of consecutive rows instead.",
    )
    model = variance == "model"
    _require(
        not model or (weights is None and clusters is None and not lags),
        'variance="model" assumes independent, unweighted rows, so it cannot use weights, '
        "clusters or lags.",
    )
    weight, where, weights, clusters = map(as_arrays, (first_weight, where, weights, clusters))
    return Options(
        weighting, weight, model, bootstrap, where, weights, clusters, lags, bool(center), steps
    )


def as_arrays(tree: Any) -> Any:
    """Reads each list or tuple of plain numbers as one array, and leaves the rest as it is."""

    def is_numbers(node: Any) -> bool:
        if type(node) not in (list, tuple):
            return False
        return len(node) > 0 and all(
            isinstance(x, int | float | np.number) or is_numbers(x) for x in node
        )

    def convert(node: Any) -> Any:
        return np.asarray(node) if is_numbers(node) else node

    return jax.tree.map(convert, tree, is_leaf=is_numbers)


def as_pytree(fn: Callable[..., Any]) -> Callable[..., Any]:
    """A function in a form that passes through `jit`. A callable pytree already does."""
    return jax.tree_util.Partial(fn) if jax.tree_util.all_leaves([fn]) else fn


def flat_bounds(lower: Any, upper: Any, start: Any, dtype: DTypeLike) -> tuple[Array, Array] | None:
    """Bounds as vectors. Each is one number, or follows the structure of `start` to any depth."""
    if lower is None and upper is None:
        return None

    def flatten(bound: Any, default: float) -> Array:
        def spread(limit: Any, part: Any) -> Any:
            limit = default if limit is None else limit
            return jax.tree.map(lambda leaf: jnp.full(leaf.shape, limit, dtype), part)

        if isinstance(bound, dict) and isinstance(start, dict):
            bound = dict.fromkeys(start) | bound
        try:
            return ravel_pytree(jax.tree.map(spread, bound, start, is_leaf=lambda x: x is None))[0]
        except ValueError as error:
            raise InputError(
                f"A bound must be a number, or be shaped like the start: {error}"
            ) from error

    return flatten(lower, -np.inf), flatten(upper, np.inf)


def flat_moments(output: Any, what: str, dtype: DTypeLike) -> Array:
    """What a user's function returned, as one vector."""
    leaves = [jnp.asarray(leaf) for leaf in jax.tree.leaves(output)]
    if not leaves or any(leaf.ndim > 1 or jnp.iscomplexobj(leaf) for leaf in leaves):
        found = ", ".join(f"{leaf.dtype} of shape {leaf.shape}" for leaf in leaves) or repr(output)
        raise InputError(
            f"{what} must return a real vector with one entry for each moment, or a tuple or dict "
            f"of such vectors, but returned {found}."
        )
    return jnp.concatenate([leaf.astype(dtype).reshape(-1) for leaf in leaves])


def check_names(names: Sequence[Hashable] | None, start: Any) -> None:
    """Refuses names that do not label the entries of a vector one to one."""
    if names is None:
        return
    _require(getattr(start, "ndim", None) == 1, "names label a vector, but the start is not one.")
    _require(len(names) == len(start), f"There are {len(names)} names for {len(start)} parameters.")
    _require(len(set(names)) == len(names), f"The names must differ from each other; got {names}.")


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InputError(message)
