"""Coefficients from the slopes: α = B/f₁, the poster's (9), with a covariance never held dense.

α_j is 0 exactly when B_j is, so its test is its slope's, and f₁'s error only widens its interval.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.glm.fit import GLMFit, Outline, Parameters, heritability
from jaxmom.highdim.index.signal import Derived, IndexFit
from jaxmom.highdim.moments.evidence import Evidence
from jaxmom.highdim.moments.rows import Rows, covariate_means
from jaxmom.highdim.moments.seam import Slopes
from jaxmom.highdim.moments.unequal import Noise, Residuals, RowwiseNoise, noise_of_weights
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Rescaled
from jaxmom.inference.status import Status
from jaxmom.inference.student import pooled_freedom
from jaxmom.numerics.arrays import add_up, infinite_like, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


class FixedRows(NamedTuple):
    """What the fixed covariates' own errors come from.

    Attributes:
        rows: the fit's.
        response, residuals: the strategy's, each with the basis projected out.
        working: n, each row's working variance, from the fit on the fixed covariates alone.
    """

    rows: Rows
    response: Array
    residuals: Residuals
    working: Array


@pytree
class Coefficients:
    """How the coefficients depend on the slopes' noise and on the few errors in `Slopes.coupling`.

    Attributes:
        alpha: p, with 0 for a column that is left out or fixed.
        active: p booleans, false for those columns.
        slope: f₁.
        noise: the slopes'.
        scale: the gradient of log|α| over the few errors.
        along: the relative variance that the error along B adds to each slope.
        fixed: c x few, the gradient of the coefficients on [1, C] at a constant α.
        loadings: c x p. Those coefficients also lose loadings·α.
        returned: the columns of X that were treated as the last fixed covariates.
        own: the noise of those c coefficients at a known α, in place of what the few errors say.
    """

    alpha: Array
    active: Array
    slope: Array
    noise: RowwiseNoise
    scale: Array
    along: Array
    fixed: Array
    loadings: Array
    returned: Array
    own: RowwiseNoise | None

    def twice_counted(self, size: Array, noise: Noise) -> Array:
        """The error along B comes from unequal variances too, so a rise in the noise holds it."""
        return jnp.clip((noise.variance - noise.pooled) / self.slope**2, 0, size**2 * self.along)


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

    def error(self, gradient: Parameters) -> tuple[Array, Array | None]:
        """The variance of the combination with these weights, and its degrees of freedom."""
        names = ("signal", "index_mean", "heritability", "explained")
        shared = add_up([getattr(gradient, name) * getattr(self.jacobian, name) for name in names])
        parts = self.coefficients
        if parts is None or gradient.coef is None or gradient.intercept is None:
            return self.covariance.between(shared, shared), None
        return self.combined(gradient.coef, _on_fixed(gradient, parts), shared)

    def unscaled(self, gradient: Parameters, fixed: Array, null: bool) -> tuple[Array, Array]:
        """As in `Uncertainty`."""
        parts = self.coefficients
        assert parts is not None and gradient.coef is not None
        on_fixed, size = _on_fixed(gradient, parts), matmul(gradient.coef, parts.alpha)
        relative = self.jacobian.slope / parts.slope
        shared = matmul(on_fixed, fixed) * relative + size * (-parts.scale if null else relative)
        return self.combined(gradient.coef, on_fixed, shared)

    def alike(self) -> "tuple[LowRank, float]":
        """As in `Uncertainty`."""
        if (parts := self.coefficients) is not None:
            own = parts.own and parts.own.evened()
            parts = dataclasses.replace(parts, noise=parts.noise.evened(), own=own)
        return dataclasses.replace(self, coefficients=parts), 1.0

    def pooled_noise(self) -> Array:
        """As in `Uncertainty`."""
        parts = self.coefficients
        assert parts is not None
        pooled, p = parts.noise.pooled, len(parts.alpha)
        if not any(np.ndim(x) > 1 and min(x.shape[-2:]) >= p for x in jax.tree.leaves(pooled)):
            return pooled.diagonal() / parts.slope**2
        return jax.hessian(pooled.quadratic)(parts.alpha) / (2 * parts.slope**2)

    def split(self) -> "tuple[LowRank, Array | None]":
        """Sets apart the field that the slopes' noise calls `shared`."""
        pooled = self.coefficients and self.coefficients.noise.pooled
        if (name := getattr(pooled, "shared", None)) is None:
            return self, None
        return self.joined(None), getattr(pooled, name)

    def joined(self, shared: Array | None) -> "LowRank":
        """With this in that field."""
        parts: Any = self.coefficients
        if parts is None or (name := getattr(parts.noise.pooled, "shared", None)) is None:
            return self
        pooled = dataclasses.replace(parts.noise.pooled, **{name: shared})
        noise = dataclasses.replace(parts.noise, pooled=pooled)
        return dataclasses.replace(self, coefficients=dataclasses.replace(parts, noise=noise))

    def combined(
        self, on_alpha: Array | float, on_fixed: Array, shared: Array | float
    ) -> tuple[Array, Array]:
        """The same, from weights on α, on the coefficients of [1, C], and on the shared errors."""
        parts, covariance = self.coefficients, self.covariance
        assert parts is not None
        weights = jnp.where(parts.active, on_alpha - matmul(on_fixed, parts.loadings), 0)
        size, direct = matmul(weights, parts.alpha), matmul(on_fixed, parts.fixed)
        shared, noise = shared + direct + size * parts.scale, parts.noise.along(weights)
        rest = covariance.between(shared, shared) - parts.twice_counted(size, noise)
        estimated = [(noise.variance / parts.slope**2, noise.df)]
        if parts.own is not None:
            blocks, own = covariance.split(direct), parts.own.along(on_fixed)
            rest -= covariance.variance({name: blocks[name] for name in ("mean", "loadings")})
            estimated.append((own.variance, own.df))
        # The rest grows with the estimate. Were it negative, a slope that is large by chance would
        # shrink its own error.
        total = add_up([part for part, _ in estimated]) + jnp.maximum(rest, 0)
        return total, pooled_freedom(total, estimated)


def _on_fixed(gradient: Any, parts: Coefficients) -> Array:
    adjusted = [] if gradient.adjusted is None else [gradient.adjusted]
    return jnp.hstack([gradient.intercept, *adjusted, gradient.coef[parts.returned]])


@stage
def assemble(
    latent_variance: float | None,
    index: IndexFit,
    evidence: Evidence,
    slopes: Slopes | None,
    noise: RowwiseNoise | None,
    fixed_rows: FixedRows | None,
    transform: Array,
    returned: Array,
    covariate_mean: Array | None,
) -> GLMFit:
    """The fit of one response. `with_signal` adds the signal's test, which is slow to copy through.

    Args:
        latent_variance: the link's. Passing no more of it lets all links share a compilation.
        index, evidence, slopes, noise, fixed_rows: the parts.
        transform: as in `Rows`.
        returned: the columns of X that were treated as the last fixed covariates.
        covariate_mean: μ, if it is known.
    """
    quadratic = evidence.statistics.quadratic[0, 0]
    moment_se = safe_sqrt(evidence.covariance.scalar("quadratic"))
    shared = (
        index.signal,
        index.index_mean,
        heritability(latent_variance, index.signal, index.explained),
    )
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
    loadings, shifts = slopes.loadings, -jnp.eye(c, dtype=slope.dtype) / slope
    if covariate_mean is not None:
        loadings, shifts = loadings.at[0].set(covariate_mean), shifts.at[0].set(0)
    direct = matmul(transform, jacobian.location.at[:, covariance.span("loadings")].set(shifts))
    carried = 0 * loadings[:, 0]
    if slopes.carried is not None:
        carried, loadings = slopes.carried / slope, loadings - slopes.loadings
        direct = direct.at[:, covariance.span("carried")].set(
            -jnp.eye(c, dtype=slope.dtype) / slope
        )
        direct += jnp.outer(carried, jacobian.slope / slope)
    active = slopes.kept.at[returned].set(False)
    parts = Coefficients(
        jnp.where(active, slopes.value, 0) / slope,
        active,
        slope,
        noise or RowwiseNoise.alike(slopes.noise, evidence.size - c),
        covariance.flat({"along": along}) - jacobian.slope / slope,
        along**2 * jnp.maximum(covariance.scalar("along"), 0),
        direct,
        matmul(transform, loadings),
        returned,
        fixed_rows and _own_noise(fixed_rows, evidence, covariance.split(direct)["mean"]),
    )
    uncertainty = LowRank(covariance, jacobian, parts)

    anchor = matmul(transform, index.values.location)
    fixed = anchor - matmul(parts.loadings, parts.alpha) - carried
    outline = Outline(
        parts.alpha,
        fixed,
        anchor,
        parts.loadings if slopes.carried is None else matmul(transform, slopes.loadings),
        covariate_means(transform),
        returned,
        index.values.signal - index.values.returned_signal,
        slope,
        jnp.maximum(evidence.statistics.spread[0, 0] - jnp.maximum(quadratic, 0), 0) / slope**2,
        evidence.size - c,
        slopes.shrunk and (slopes.shrunk[0] / slope, slopes.shrunk[1]),
    )
    of_fixed, split = _fixed_estimates(uncertainty, fixed), c - len(returned)
    coef, linear = _column_estimates(uncertainty)
    if len(returned):
        coef, linear = jax.tree.map(
            lambda whole, part: whole.at[returned].set(part[split:]),
            (coef, linear),
            (of_fixed, _times(dataclasses.replace(of_fixed, se=of_fixed.noise), slope)),
        )
    saturated, failed = index.status == Status.SATURATED, index.status > Status.SATURATED

    def report(estimate: Rescaled, absent: Array, infinite: Array | bool = saturated) -> Rescaled:
        value = jnp.where(infinite, infinite_like(estimate.value), estimate.value)
        se = jnp.where(infinite, jnp.inf, estimate.se)
        estimate = dataclasses.replace(estimate, value=value, se=se)
        return jax.tree.map(lambda x: jnp.where(absent, jnp.nan, x), estimate)

    absent, others = failed | ~active.at[returned].set(True), report(of_fixed, failed)
    return GLMFit(
        report(coef, absent),
        Estimate(others.value[0], others.se[0], df=others.df[0]),
        others[1:split] if split > 1 else None,
        *shared,
        index.explained,
        report(linear, absent, False),
        *closing,
        uncertainty=uncertainty,
        outline=outline,
    )


def _own_noise(fixed_rows: FixedRows, evidence: Evidence, on_mean: Array) -> RowwiseNoise:
    """The noise of the coefficients on [1, C], whose gradient over the means is `on_mean`."""
    rows, response, residuals, working = fixed_rows
    # The linear fit has one slope for all rows, where the link's follows the working variance.
    missed = 1 - working / rows.mean(working)
    residuals = dataclasses.replace(
        residuals,
        values=residuals.values + missed * (response - residuals.values),
        slack=residuals.slack + missed**2 * (rows.remaining - residuals.slack),
    )
    # A strategy's residuals may still hold the index, which leaves these coefficients alone.
    statistics = evidence.statistics
    unexplained = jnp.maximum(statistics.spread - statistics.quadratic, 0)[0, 0]
    sizes = safe_sqrt(working * safe_divide(unexplained, residuals.variance)) / rows.count
    weights = matmul(rows.basis, jnp.nan_to_num(on_mean).T) * sizes[:, None]
    return noise_of_weights(rows, weights, residuals.over(working))


def _column_estimates(uncertainty: LowRank) -> tuple[Rescaled, Rescaled]:
    """α and B."""
    parts = uncertainty.coefficients
    assert parts is not None
    alpha, noise = parts.alpha, parts.noise.each()
    twice, variance = parts.twice_counted(alpha, noise), noise.variance / parts.slope**2
    own = safe_sqrt(variance)
    z = safe_divide(alpha, own)

    def estimate(relative: Array) -> Rescaled:
        se = safe_sqrt(variance + jnp.maximum(alpha**2 * relative - twice, 0))
        return Rescaled(alpha, se, z, own, df=noise.df)

    relative = uncertainty.covariance.between(parts.scale, parts.scale)
    return estimate(relative), _times(estimate(parts.along), parts.slope)


def _fixed_estimates(uncertainty: LowRank, values: Array) -> Rescaled:
    """The coefficients on [1, C]. Each is tested as f₁ times itself, as a slope is."""
    assert uncertainty.coefficients is not None
    unscaled = uncertainty.jacobian.slope / uncertainty.coefficients.slope

    def one(weights: Array, value: Array) -> Rescaled:
        shared = jnp.stack([0 * unscaled, value * unscaled])
        variances, df = jax.vmap(lambda x: uncertainty.combined(0, weights, x))(shared)
        se, noise = safe_sqrt(variances)
        return Rescaled(value, se, safe_divide(value, noise), noise, df=df[1])

    return jax.vmap(one)(jnp.eye(len(values), dtype=values.dtype), values)


def _times(estimate: Rescaled, factor: Array) -> Rescaled:
    scaled = {name: getattr(estimate, name) * factor for name in ("value", "se", "noise")}
    return dataclasses.replace(estimate, **scaled)
