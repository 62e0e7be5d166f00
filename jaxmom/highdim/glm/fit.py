"""The result of a GLM fit, whichever estimator made it."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.inference.delta import delta
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Liability, Share, Signal, liability_share
from jaxmom.links import Link
from jaxmom.numerics.arrays import call_like
from jaxmom.numerics.pytrees import pytree


@pytree
class Parameters:
    """The estimates' values, which `GLMFit.delta` passes to its function."""

    coef: Any
    intercept: Any
    adjusted: Any
    signal: Any
    index_mean: Any
    heritability: Any
    explained: Any


class Uncertainty(Protocol):
    """The joint covariance of the `Parameters`."""

    def variance(self, gradient: Parameters) -> Array:
        """The variance of the linear combination with these weights."""
        ...


@pytree
class GLMFit:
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
        replicates: a bootstrap's draws.
        uncertainty: what `delta` needs.
    """

    coef: Estimate | None
    intercept: Estimate | None
    adjusted: Estimate | None
    signal: Signal
    index_mean: Estimate
    heritability: Estimate
    explained: Estimate
    slopes: Estimate | None
    moment: Any
    moment_se: Any
    status: Any
    signal_lower_bound: Signal | None = None
    replicates: Any = None
    uncertainty: Uncertainty | None = None

    def delta(self, fn: Callable[[Parameters], Any]) -> Estimate:
        """Any JAX function of the estimates, with its standard error.

        Args:
            fn: takes `Parameters`, as in `lambda e: e.coef[0] / e.coef[1]`. A column that is left
                out has coefficient 0 there.
        """
        if self.uncertainty is None or self.signal.value.ndim:
            raise ValueError("delta needs a fit of one outcome. Fit that outcome alone.")
        variance = self.uncertainty.variance
        estimates = [getattr(self, name) for name in Parameters.__dataclass_fields__]

        def apply() -> Estimate:
            values = [None if e is None else jnp.asarray(e.value) for e in estimates]
            if values[0] is not None:
                values[0] = jnp.where(jnp.isnan(values[0]), 0, values[0])
            return delta(fn, Parameters(*values), variance)

        return call_like(self.signal.value, apply)


def heritability(link: Link, signal: Signal, explained: Share) -> Estimate:
    """The share of the link's latent variable that the index explains, if it has one."""
    if link.latent_variance is None:
        return explained
    latent = jnp.asarray(link.latent_variance, signal.value.dtype)
    finite = jnp.isfinite(signal.value)
    value, se = jnp.where(finite, signal.value, 0), jnp.where(finite, signal.se, 0)
    share = jnp.where(jnp.isinf(signal.value), 1, liability_share(value, latent))
    share = jnp.where(jnp.isnan(signal.value), jnp.nan, share)
    se = jnp.where(finite, se * latent / (value + latent) ** 2, signal.se)
    return Liability(share, se, z=signal.z, signal=signal, latent_variance=latent)


def for_each_outcome(fit: Callable[[Array], GLMFit], y: Any) -> GLMFit:
    """`fit(y)`, or its `vmap` over y's columns, where work on X alone is still done once."""
    if y.ndim == 1:
        return fit(y)
    # The slopes' noise may hold a p x p matrix, which vmap would repeat for every outcome.
    return jax.vmap(lambda column: dataclasses.replace(fit(column), uncertainty=None), 1)(y)
