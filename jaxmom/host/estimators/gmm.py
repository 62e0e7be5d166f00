"""GMM and moment matching, for arrays and tables."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxmom.classical.fit import MomentFit, SolverState
from jaxmom.classical.gmm import fit_gmm, is_score
from jaxmom.classical.matching import fit_matching
from jaxmom.classical.options import as_arrays, check_names, flat_bounds, read_options
from jaxmom.errors import InputError
from jaxmom.host.data.functions import explained, pin, read_start
from jaxmom.host.data.parts import Data
from jaxmom.host.data.records import read_rows
from jaxmom.host.data.sample import Sample
from jaxmom.host.estimators.classical import (
    checked_weight,
    finish,
    require_size,
    selection_of,
    with_rows,
)
from jaxmom.host.estimators.failures import failure
from jaxmom.host.resources import computing
from jaxmom.host.results.result import Result
from jaxmom.host.results.tables import parameter_labels
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import to_numpy

_GMM, _STATISTIC, _EXPECTATION = "moments(theta, row)", "statistic(row)", "expectation(theta)"
_flat_bounds = jax.jit(flat_bounds, static_argnums=3)


def gmm(
    moments: Callable[[Any, Any], Any],
    data: Any,
    start: Any,
    *,
    weighting: str | ArrayLike = "iterated",
    first_weight: ArrayLike | None = None,
    center: bool = False,
    where: Data = None,
    clusters: Data = None,
    lags: int | None = None,
    weights: Data = None,
    variance: str | Bootstrap = "robust",
    names: Sequence[Hashable] | None = None,
    lower: Any = None,
    upper: Any = None,
    max_steps: int = 200,
    missing: str = "raise",
    dtype: DTypeLike | None = None,
) -> Result:
    """Estimates the θ for which E moments(θ, row) = 0.

    Args:
        moments: a JAX function, smooth in θ. It returns a vector, or a tuple or dict of vectors.
        data: a DataFrame or a table's path, whose rows arrive as dicts; or a pytree of arrays.
        start: a list, an array, a Series, or any pytree of numbers. θ has its structure.
        weighting: "iterated", "two-step", "cue" (continuously updated), or a fixed matrix.
        first_weight: the weight of the first step. For "two-step" it defaults to the identity.
        center: whether the moments' covariance is taken about their mean, and not about 0.
        where: a boolean for each row, or such a column's name. The fit is that of those rows.
        clusters: a label for each row, or a column's name; two columns or names for two kinds.
        lags: for rows in time order, the lags of a Newey–West covariance.
        weights: a sampling weight for each row, or a column's name. Their scale does not matter.
        variance: "robust"; "model", the inverse information, if the moments are the gradient of a
            log-likelihood; or a `Bootstrap` over the rows or clusters.
        names: labels for the entries of a vector θ.
        lower: open lower bounds: a number, numbers arranged like `start`, or a dict by name.
        upper: open upper bounds, likewise.
        max_steps: the most evaluations of the moments in one attempt.
        missing: for NaN or infinity in the columns used: "raise", "drop", or "keep" if `moments`
            deals with them.
        dtype: to compute in: float64 by default, or float32.

    Raises:
        InputError: naming what cannot be used.
        EstimationError: if there is no estimate. Its `status` says why.
    """
    options = read_options(
        weighting=weighting,
        first_weight=first_weight,
        variance=variance,
        weights=weights,
        clusters=clusters,
        lags=lags,
        center=center,
        max_steps=max_steps,
    )
    options, (start, names) = checked_weight(options), read_start(start, names, np.dtype(float))

    def reader(row: Any) -> None:
        with explained(_GMM):
            jax.eval_shape(lambda theta: moments(theta, row), start)

    rows, sample = read_rows(data, reader, selection_of(options, where, missing), dtype)
    row, options = jax.tree.map(lambda leaf: leaf[0], rows), with_rows(options, sample)
    with computing(jax.tree.leaves(rows)[0].dtype):
        start = read_start(start, names, jax.tree.leaves(rows)[0].dtype)[0]
        pinned, shapes = pin(moments, _GMM, start, row)

        def run(start: Any, lower: Any, upper: Any) -> MomentFit:
            return fit_gmm(pinned, rows, start, lower, upper, options, names)

        fit, notes = _solve(run, _GMM, shapes, start, names, lower, upper, sample)
    if options.model and not is_score(fit.diagnostics, sample.size):
        raise InputError(
            'variance="model" needs moments that are the gradient of a log-likelihood which suits '
            "the data, so that their covariance is minus their Jacobian, and these are not. Use "
            'variance="robust"; for least squares and GLMs, regress offers variance="model".'
        )
    scheme = options.weighting + (", centred" if center else "")
    title = "Generalised method of moments"
    return finish(fit, title, sample, options, weighting=scheme, notes=notes)


def match_moments(
    statistic: Callable[[Any], Any],
    expectation: Callable[[Any], Any],
    x: Any,
    start: Any,
    *,
    where: Data = None,
    clusters: Data = None,
    lags: int | None = None,
    weights: Data = None,
    variance: str | Bootstrap = "robust",
    names: Sequence[Hashable] | None = None,
    lower: Any = None,
    upper: Any = None,
    max_steps: int = 200,
    missing: str = "raise",
    dtype: DTypeLike | None = None,
) -> Result:
    """Finds the θ at which the model's mean of a statistic equals the sample's: e⁻¹(P_n f).

    Args:
        statistic: f, a JAX function of one row.
        expectation: e, a JAX function of θ that returns the same entries in the same order.
        x: an array, a table, or a pytree of arrays.
        start: a list, an array, a Series, or any pytree of numbers. θ has its structure.
        variance: "robust" or a `Bootstrap`.
        where, clusters, lags, weights, names, lower, upper, max_steps, missing, dtype: as in `gmm`.

    Raises:
        InputError: naming what cannot be used.
        EstimationError: if there is no estimate. Its `status` says why.
    """
    options = read_options(
        variance=variance,
        weights=weights,
        clusters=clusters,
        lags=lags,
        max_steps=max_steps,
    )

    def reader(row: Any) -> None:
        with explained(_STATISTIC):
            statistic(row)

    rows, sample = read_rows(x, reader, selection_of(options, where, missing), dtype)
    options = with_rows(options, sample)
    with computing(jax.tree.leaves(rows)[0].dtype):
        start, names = read_start(start, names, jax.tree.leaves(rows)[0].dtype)
        f, shapes = pin(statistic, _STATISTIC, jax.tree.map(lambda leaf: leaf[0], rows))
        e, modelled = pin(expectation, _EXPECTATION, start)
        if isinstance(shapes, dict) and list(shapes) != (
            isinstance(modelled, dict) and list(modelled)
        ):
            raise InputError(f"{_EXPECTATION} must return a dict with the keys {list(shapes)} too.")

        def run(start: Any, lower: Any, upper: Any) -> MomentFit:
            return fit_matching((f, e), rows, start, lower, upper, options, names)

        call = f"{_STATISTIC} and {_EXPECTATION}"
        fit, notes = _solve(run, call, shapes, start, names, lower, upper, sample)
    return finish(fit, "Method of moments", sample, options, weighting="efficient", notes=notes)


def _solve(
    run: Callable[[Any, Any, Any], MomentFit],
    call: str,
    shapes: Any,
    start: Any,
    names: tuple[Hashable, ...] | None,
    lower: Any,
    upper: Any,
    sample: Sample,
) -> tuple[MomentFit, list[str]]:
    """Runs a fit, from other starts if need be. Returns it with any notes, or raises its error."""
    check_names(names, start)
    parameters = parameter_labels(start, "theta", names)
    lower, upper = (
        _read_bound(lower, -np.inf, start, names),
        _read_bound(upper, np.inf, start, names),
    )
    limits = None
    if lower is not None or upper is not None:
        limits = to_numpy(_flat_bounds(lower, upper, start, jax.tree.leaves(start)[0].dtype))
    if outside := _outside(start, limits):
        raise InputError(
            f"The start of {parameters[outside[0]]!r} must lie strictly between its bounds."
        )
    count = sum(leaf.size for leaf in jax.tree.leaves(shapes))
    moments = parameter_labels(shapes, "") if isinstance(shapes, dict) else range(count)
    if all(leaf.ndim < 2 for leaf in jax.tree.leaves(shapes)) and len(moments) >= len(parameters):
        require_size(sample, len(moments), len(parameters))

    fit = to_numpy(run(start, lower, upper))
    if fit.status == Status.OK:
        return fit, []
    if fit.status == Status.NOT_FINITE:
        _refuse_undefined(fit.diagnostics, call, moments)
    if fit.status != Status.REDUNDANT_MOMENTS:
        for other in _other_starts(start):
            if (
                not _outside(other, limits)
                and (again := run(other, lower, upper)).status == Status.OK
            ):
                return to_numpy(again), [
                    "No solution was found from the given start, so another was used."
                ]
    raise failure(fit, parameters, moments)


def _refuse_undefined(state: SolverState, call: str, moments: Sequence[Hashable]) -> None:
    parts = {
        "": state.moments,
        "the slope of ": state.jacobian,
        "the square of ": np.diag(state.moment_covariance),
    }
    for what, values in parts.items():
        if not np.isfinite(values).all():
            moment = moments[np.argwhere(~np.isfinite(values))[0, 0]]
            raise InputError(
                f"{call} must return finite numbers with finite derivatives for every row, but "
                f"at the start {what}moment {moment} is NaN or infinite. Choose a start inside "
                "the model's domain, and check the data."
            )


def _other_starts(start: Any) -> Iterator[Any]:
    """Points off the flat or symmetric spot where a start may lie. They need no new compilation."""
    leaves, structure = jax.tree.flatten(start)
    uneven = np.random.default_rng(0)
    for shrink, offset in ((0.1, 0), (0, 0), (0, 1), (1, 0.3)):
        moved = (shrink * x + offset * uneven.uniform(0.5, 1.5, x.shape) for x in leaves)
        yield structure.unflatten(np.asarray(x, leaves[0].dtype) for x in moved)


def _read_bound(
    bound: Any, unlimited: float, start: Any, names: tuple[Hashable, ...] | None
) -> Any:
    """A bound in a form that the core reads. In a list, None means no limit."""
    keys = start if isinstance(start, dict) else names
    if isinstance(bound, dict) and keys is not None:
        if unknown := [key for key in bound if key not in keys]:
            raise InputError(f"There is a bound for {unknown[0]!r}, but no such parameter.")
        if names is not None:
            bound = [bound.get(name) for name in names]
    if isinstance(bound, list | tuple) and isinstance(start, np.ndarray):
        bound = [unlimited if limit is None else limit for limit in bound]
    return as_arrays(bound)


def _outside(start: Any, limits: Any) -> list[int]:
    if limits is None:
        return []
    flat = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(start)])
    return np.flatnonzero(~((limits[0] < flat) & (flat < limits[1]))).tolist()
