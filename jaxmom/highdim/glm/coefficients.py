"""Coefficients from the slopes: α = B/f₁, the poster's (9), with a covariance never held dense."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.glm.fit import GLMFit, Parameters, heritability
from jaxmom.highdim.index.signal import Derived, IndexFit
from jaxmom.highdim.moments.evidence import Evidence
from jaxmom.highdim.moments.seam import SlopeNoise, Slopes
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Tested
from jaxmom.inference.status import Status
from jaxmom.links import Link
from jaxmom.numerics.arrays import add_up, infinite_like, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


@pytree
class Coefficients:
    """How the coefficients depend on the slopes' noise and on the few errors in `Slopes.coupling`.

    Attributes:
        alpha: p, with 0 for a column that is left out or fixed.
        active: p booleans, false for those columns.
        slope: f₁.
        noise: as in `Slopes`.
        scale: the gradient of log|α| over the few errors.
        fixed: c x few, the gradient of the coefficients on [1, C] at a constant α.
        loadings: c x p. Those coefficients also lose loadings·α.
        returned: the columns of X that were treated as the last fixed covariates.
    """

    alpha: Array
    active: Array
    slope: Array
    noise: SlopeNoise
    scale: Array
    fixed: Array
    loadings: Array
    returned: Array


@pytree
class LowRank:
    """The covariance of the `Parameters`: the slopes' noise, plus a few shared errors.

    Attributes:
        covariance: of those errors.
        jacobian: of the index's estimates, over them.
        coefficients: None where there are no slopes.
    """

    covariance: Covariance
    jacobian: Derived
    coefficients: Coefficients | None

    def variance(self, gradient: Parameters) -> Array:
        """The variance of the linear combination with these weights."""
        names = ("signal", "index_mean", "heritability", "explained")
        shared = add_up([getattr(gradient, name) * getattr(self.jacobian, name) for name in names])
        parts = self.coefficients
        if parts is None or gradient.coef is None or gradient.intercept is None:
            return self.covariance.between(shared, shared)
        adjusted = [] if gradient.adjusted is None else [gradient.adjusted]
        fixed = jnp.hstack([gradient.intercept, *adjusted, gradient.coef[parts.returned]])
        return self.combined(gradient.coef, fixed, shared)

    def combined(self, on_alpha: Array | float, on_fixed: Array, shared: Array | float) -> Array:
        """The same, from weights on α, on the coefficients of [1, C], and on the shared errors."""
        parts = self.coefficients
        assert parts is not None
        weights = jnp.where(parts.active, on_alpha - matmul(on_fixed, parts.loadings), 0)
        shared = shared + matmul(on_fixed, parts.fixed) + matmul(weights, parts.alpha) * parts.scale
        noise = parts.noise.quadratic(weights) / parts.slope**2
        return _total(noise, self.covariance.between(shared, shared))


def _total(noise: Array, shared: Array) -> Array:
    # The shared part grows with the estimate. Were it negative, a slope that is large by chance
    # would shrink its own error.
    return noise + jnp.maximum(shared, 0)


@stage
def assemble(
    link: Link,
    index: IndexFit,
    evidence: Evidence,
    slopes: Slopes | None,
    transform: Array,
    returned: Array,
    covariate_mean: Array | None,
) -> GLMFit:
    """The fit of one response. `with_signal` adds the signal's test, which is slow to copy through.

    Args:
        link, index, evidence, slopes: the parts.
        transform: as in `Rows`.
        returned: the columns of X that were treated as the last fixed covariates.
        covariate_mean: μ, if it is known.
    """
    quadratic = evidence.statistics.quadratic[0, 0]
    moment_se = safe_sqrt(evidence.covariance.scalar("quadratic"))
    shared = (index.signal, index.index_mean, heritability(link, index.signal, index.explained))
    closing = (quadratic, moment_se, index.status)
    if slopes is None:
        uncertainty = LowRank(index.covariance, index.jacobian, None)
        return GLMFit(
            None, None, None, *shared, index.explained, None, *closing, uncertainty=uncertainty
        )

    c, slope = len(transform), index.values.slope
    covariance = slopes.coupling.update(index.covariance)
    covariance = covariance.add("along", "along", (evidence.bias * quadratic) ** 2)
    jacobian = jax.tree.map(lambda x: covariance.embed(index.covariance, x), index.jacobian)
    # An error along B is relative to Q, which cannot be told from 0 within a standard error.
    along = safe_divide(1, jnp.maximum(quadratic, moment_se))
    scale = covariance.flat({"along": along}) - jacobian.slope / slope
    loadings, shifts = slopes.loadings, -jnp.eye(c, dtype=slope.dtype) / slope
    if covariate_mean is not None:
        loadings, shifts = loadings.at[0].set(covariate_mean), shifts.at[0].set(0)
    on_basis = jacobian.location.at[:, covariance.span("loadings")].set(shifts)
    active = slopes.kept.at[returned].set(False)
    projected = jnp.where(active, slopes.value, 0)
    alpha, loadings = projected / slope, matmul(transform, loadings)
    parts = Coefficients(
        alpha, active, slope, slopes.noise, scale, matmul(transform, on_basis), loadings, returned
    )
    uncertainty = LowRank(covariance, jacobian, parts)

    fixed = matmul(transform, index.values.location) - matmul(loadings, alpha)
    fixed_variance = jax.vmap(lambda weights: uncertainty.combined(0, weights, 0))(
        jnp.eye(c, dtype=slope.dtype)
    )
    noise = slopes.noise.diagonal()
    variance = _total(noise / slope**2, alpha**2 * covariance.between(scale, scale))
    slope_se = safe_sqrt(_total(noise, (projected * along) ** 2 * covariance.scalar("along")))
    split = c - len(returned)
    alpha = alpha.at[returned].set(fixed[split:])
    se = safe_sqrt(variance.at[returned].set(fixed_variance[split:]))
    saturated, failed = index.status == Status.SATURATED, index.status > Status.SATURATED
    z = jnp.where(saturated & active, safe_divide(projected, slope_se), safe_divide(alpha, se))

    def report(value: Array, se: Array, absent: Array) -> tuple[Array, Array]:
        value = jnp.where(saturated, infinite_like(value), value)
        se = jnp.where(saturated, jnp.inf, se)
        return jnp.where(absent, jnp.nan, value), jnp.where(absent, jnp.nan, se)

    absent = failed | ~active.at[returned].set(True)
    others = Estimate(*report(fixed, safe_sqrt(fixed_variance), failed))
    linear = [(projected, alpha), (slope_se, se)]
    linear = [x.at[returned].set(slope * coef[returned]) for x, coef in linear]
    return GLMFit(
        Tested(*report(alpha, se, absent), z=jnp.where(absent, jnp.nan, z)),
        others[0],
        others[1:split] if split > 1 else None,
        *shared,
        index.explained,
        Estimate(*(jnp.where(absent, jnp.nan, x) for x in linear)),
        *closing,
        uncertainty=uncertainty,
    )
