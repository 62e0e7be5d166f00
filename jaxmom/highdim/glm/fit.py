"""The result of a GLM fit, whichever estimator made it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxmom.errors import InputError
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.seam import Statistics
from jaxmom.inference.delta import Fit
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Liability, NonNegative, Share, Signal, liability_share
from jaxmom.inference.named import Fields, Named, through_view
from jaxmom.numerics.arrays import array_library, call_like, matmul
from jaxmom.numerics.pytrees import pytree


@pytree
class Parameters:
    """The estimates' values, which `GLMFit.delta` passes to its function."""

    coef: Array | None
    intercept: Array | None
    adjusted: Array | None
    signal: Array
    index_mean: Array
    heritability: Array
    explained: Array


class Uncertainty(Protocol):
    """The joint covariance of the `Parameters`."""

    def error(self, gradient: Parameters, /) -> tuple[Array, Array | None]:
        """The variance of the combination with these weights, and its degrees of freedom."""
        ...

    def unscaled(
        self, gradient: Parameters, fixed: Array, null: bool
    ) -> tuple[Array, Array | None]:
        """The same for the coefficients, less the error in f₁: that of their slopes, over f₁.

        Args:
            gradient: as in `error`.
            fixed: the finite coefficients on [1, C].
            null: whether the combination is taken to be 0, as in a test.
        """
        ...

    def alike(self) -> "tuple[Uncertainty, float]":
        """The same if all rows are alike, and the share of that which a joint covariance keeps."""
        ...

    def pooled_noise(self) -> Array:
        """The coefficients' covariance if all rows are alike, or its diagonal if that is all."""
        ...

    def split(self) -> "tuple[Uncertainty, Any]":
        """One outcome's own part, and a matrix that all outcomes share, or None."""
        ...

    def joined(self, shared: Any) -> "Uncertainty":
        """The inverse of `split`."""
        ...


@pytree
class Outline:
    """The fitted index in numbers that stay finite, for margins, tests and prediction.

    Attributes:
        alpha: p, with 0 for a column that is left out or treated as fixed.
        fixed: c, the coefficients on [1, C].
        anchor, loadings: c and c x p, the index's and X's own regressions on [1, C].
        means: c − 1, those of C.
        returned: the columns of X that were treated as the last fixed covariates.
        signal, slope: the variance of the index about that regression, and f₁.
        noise, free: the variance that a linear fit leaves over f₁², and n − c.
        shrunk: where the slopes are no joint estimate, their posterior mean and its degrees of
            freedom, on α's scale.
        unsettled: p, what half an event adds to the variance of a column that separates.
    """

    alpha: Array
    fixed: Array
    anchor: Array
    loadings: Array
    means: Array
    returned: Array
    signal: Array
    slope: Array
    noise: Array
    free: Array
    shrunk: tuple[Array, Array] | None = None
    unsettled: Array | None = None


@pytree
class LeadingSignal(NonNegative):
    """The part of the signal that lies on X's leading directions.

    Attributes:
        directions, share: how many those are, and their share of X's variance.
        crowded: whether they hold more than that share of the signal.
    """

    directions: Array
    share: Array
    crowded: Array

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The confidence interval at `level`, as (low, high)."""
        low, high = Estimate.interval(self, level)
        return low.clip(min=0), high


@pytree
class GLMFit(Fit):
    """Estimates for E[y | X] = φ(intercept + Xᵀcoef). With K outcomes, each leads with that axis.

    Attributes:
        coef: α. NaN for a column that is left out, and infinite under `SATURATED`, where the
            p-values still hold. None, like the next two, if the strategy identifies no slopes.
        intercept: the intercept.
        adjusted: the fixed covariates' coefficients, or None if there are none.
        signal: γ² = αᵀΣα, the variance of the index.
        index_mean: λ, the mean of the index.
        heritability: on the link's liability scale for a binary response, else `explained`.
        explained: Var E[y|X] / Var y, both given the fixed covariates.
        slopes: B, the coefficients of the best linear predictor, which are finite at any signal.
        moment: the raw Q̂, never clipped or infinite: the quantity to average, or to train on.
        moment_se: its standard error.
        status: a `Status` code.
        signal_lower_bound: under `Spectral`, a bound that holds whatever α's direction.
        leading_signal: under `Spectral`, the part of the signal on the leading directions.
        replicates: a bootstrap's draws.
        uncertainty, outline: what `delta` needs, and what margins do.
        row_norms, shared: the lengths of X's rows, and any part of `uncertainty` that depends on X
            alone. Neither has an axis of outcomes, so take one outcome with `outcome(k)`.
    """

    coef: Estimate | None
    intercept: Estimate | None
    adjusted: Estimate | None
    signal: Signal
    index_mean: Estimate
    heritability: Estimate
    explained: Estimate
    slopes: Estimate | None
    moment: Array
    moment_se: Array
    status: Array
    signal_lower_bound: Signal | None = None
    leading_signal: LeadingSignal | None = None
    replicates: Statistics | Array | None = None
    uncertainty: Uncertainty | None = None
    outline: Outline | None = None
    row_norms: RowNorms | None = None
    shared: Any = None

    def outcome(self, k: int | Array) -> "GLMFit":
        """The fit of one of several outcomes."""
        own = dataclasses.replace(self, row_norms=None, shared=None)
        own = jax.tree.map(lambda leaf: leaf[k], own)
        uncertainty = own.uncertainty and own.uncertainty.joined(self.shared)
        return dataclasses.replace(own, uncertainty=uncertainty, row_norms=self.row_norms)

    def point(self) -> Parameters:
        """The estimates' values. A column that is left out has coefficient 0."""
        if self.uncertainty is None or self.signal.value.ndim:
            raise InputError("This needs the joint covariance of one outcome. Fit that one alone.")
        estimates = {name: getattr(self, name) for name in Parameters.__dataclass_fields__}
        values: dict[str, Any] = {name: e and e.value for name, e in estimates.items()}
        if (coef := values["coef"]) is not None:
            xp = array_library(coef)
            values["coef"] = xp.where(xp.isnan(coef), 0, coef)
        return Parameters(**values)

    def variance(self, gradient: Parameters) -> Array:
        """The variance of the linear combination with these weights."""
        return self.error(gradient)[0]

    def error(self, gradient: Parameters) -> tuple[Array, Array | None]:
        """That variance, and its degrees of freedom."""
        return self.errors()(gradient)

    def errors(self) -> Partial:
        """`error`, with no more of the fit than it needs."""
        return Partial(_error, self.uncertainty, self.outline and self.outline.unsettled)

    def unscaled(self, null: bool) -> tuple[Partial, Parameters]:
        """`errors` and `point` for the coefficients, as `Uncertainty.unscaled` has them."""
        point, outline = self.point(), self.outline
        if outline is None:
            return self.errors(), point
        xp, split = array_library(outline.alpha), len(outline.fixed) - len(outline.returned)
        places = xp.arange(len(outline.alpha))[:, None] == outline.returned[None]
        coef = outline.alpha + xp.where(places, outline.fixed[None, split:], 0).sum(1)
        adjusted = None if point.adjusted is None else outline.fixed[1:split]
        point = dataclasses.replace(point, coef=coef, intercept=outline.fixed[0], adjusted=adjusted)
        error = _null_error if null else _slope_error
        return Partial(error, self.uncertainty, outline.unsettled, outline.fixed), point

    def freedom(self) -> tuple[Array | None, Array | None]:
        """Those of the coefficients' noise."""
        noise = getattr(getattr(self.uncertainty, "coefficients", self.uncertainty), "noise", None)
        return noise and noise.free, getattr(noise and noise.pooled, "draws", None)

    def reading(self, fn: Callable[[Any], Any], point: Any) -> Callable[[Any], Any]:
        """`fn` may index `coef` and `adjusted` by name, if they have names."""

        def named(values: Parameters) -> Fields:
            fields = dict(vars(values))
            for name in ("coef", "adjusted"):
                if (estimate := getattr(self, name)) is not None and estimate.names is not None:
                    fields[name] = Named(fields[name], estimate.names)
            return Fields(**fields)

        return through_view(fn, point, [lambda values: values, named])

    def delta(self, fn: Callable[[Any], Any]) -> Estimate:
        """As in `Fit`. With several outcomes, `fn` sees each in turn, and the results stack."""
        if not self.signal.value.ndim:
            return Fit.delta(self, fn)

        def each() -> Estimate:
            fit = jax.tree.map(jnp.asarray, self)
            return lax.map(lambda k: fit.outcome(k).delta(fn), jnp.arange(len(self.signal.value)))

        return call_like(self.signal.value, each)


def _error(
    uncertainty: Uncertainty, unsettled: Array | None, gradient: Parameters
) -> tuple[Array, Array | None]:
    return _with_half_events(uncertainty.error(gradient), unsettled, gradient)


def _unscaled_error(
    null: bool,
    uncertainty: Uncertainty,
    unsettled: Array | None,
    fixed: Array,
    gradient: Parameters,
) -> tuple[Array, Array | None]:
    return _with_half_events(uncertainty.unscaled(gradient, fixed, null), unsettled, gradient)


_slope_error, _null_error = (functools.partial(_unscaled_error, x) for x in (False, True))


def _with_half_events(
    found: tuple[Array, Array | None], unsettled: Array | None, gradient: Parameters
) -> tuple[Array, Array | None]:
    if unsettled is None or gradient.coef is None:
        return found
    return found[0] + matmul(gradient.coef**2, unsettled), found[1]


def heritability(latent_variance: float | None, signal: Signal, explained: Share) -> Estimate:
    """The share of the link's latent variable that the index explains, if it has one."""
    if latent_variance is None:
        return explained
    latent = jnp.asarray(latent_variance, signal.value.dtype)
    finite = jnp.isfinite(signal.value)
    value, se = jnp.where(finite, signal.value, 0), jnp.where(finite, signal.se, 0)
    share = jnp.where(jnp.isinf(signal.value), 1, liability_share(value, latent))
    share = jnp.where(jnp.isnan(signal.value), jnp.nan, share)
    se = jnp.where(finite, se * latent / (value + latent) ** 2, signal.se)
    return Liability(share, se, z=signal.z, signal=signal, latent_variance=latent)


def for_each_outcome(fit: Callable[[Array], GLMFit], y: Array) -> GLMFit:
    """`fit(y)`, or its `vmap` over y's columns, where work on X alone is still done once."""
    if y.ndim == 1:
        return fit(y)

    def own_and_shared(column: Array) -> tuple[GLMFit, tuple[RowNorms | None, Any]]:
        found = fit(column)
        # The slopes' noise may hold a p x p matrix, which vmap would repeat for every outcome.
        own, shared = (None, None) if found.uncertainty is None else found.uncertainty.split()
        return dataclasses.replace(found, uncertainty=own, row_norms=None), (
            found.row_norms,
            shared,
        )

    fits, (row_norms, shared) = jax.vmap(own_and_shared, 1, (0, None))(y)
    return dataclasses.replace(fits, row_norms=row_norms, shared=shared)


def with_signal(fit: GLMFit, signal: Signal) -> GLMFit:
    """The fit with this signal, from which a latent scale's heritability gets its interval."""
    share = fit.heritability
    share = dataclasses.replace(share, signal=signal) if isinstance(share, Liability) else share
    return dataclasses.replace(fit, signal=signal, heritability=share)
