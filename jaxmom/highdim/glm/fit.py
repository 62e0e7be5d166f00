"""The result of a GLM fit, whichever estimator made it."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.errors import InputError
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.seam import Statistics
from jaxmom.inference.delta import Fit
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Liability, NonNegative, Share, Signal, liability_share
from jaxmom.numerics.arrays import array_library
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
        uncertainty: what `delta` needs.
        row_norms: the lengths of X's rows, for diagnostics. All outcomes share them.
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
    row_norms: RowNorms | None = None

    def point(self) -> Parameters:
        """The estimates' values. A column that is left out has coefficient 0."""
        if self.uncertainty is None or self.signal.value.ndim:
            raise InputError("delta needs a fit of one outcome. Fit that outcome alone.")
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
        assert self.uncertainty is not None
        return self.uncertainty.error(gradient)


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

    def own_and_shared(column: Array) -> tuple[GLMFit, RowNorms | None]:
        found = fit(column)
        # The slopes' noise may hold a p x p matrix, which vmap would repeat for every outcome.
        return dataclasses.replace(found, uncertainty=None, row_norms=None), found.row_norms

    fits, row_norms = jax.vmap(own_and_shared, 1, (0, None))(y)
    return dataclasses.replace(fits, row_norms=row_norms)


def with_signal(fit: GLMFit, signal: Signal) -> GLMFit:
    """The fit with this signal, from which a latent scale's heritability gets its interval."""
    share = fit.heritability
    share = dataclasses.replace(share, signal=signal) if isinstance(share, Liability) else share
    return dataclasses.replace(fit, signal=signal, heritability=share)
