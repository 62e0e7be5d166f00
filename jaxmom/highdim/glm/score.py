"""A GLM by the score equations Xᵀ(y − φ) = 0, which suit any X when p is small against n.

For the logit, log and identity links, they give maximum likelihood.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.classical.regression import information, solve_score
from jaxmom.highdim.covariance.full_sample import FullSampleDesign
from jaxmom.highdim.covariance.whitening import whitened_rows
from jaxmom.highdim.glm.fit import GLMFit, Parameters, for_each_outcome, heritability
from jaxmom.highdim.moments.rows import Fixed
from jaxmom.inference.bootstrap import Bootstrap, multinomial_counts
from jaxmom.inference.delta import dense_variance
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Share, Signal
from jaxmom.inference.status import Status
from jaxmom.links import Link
from jaxmom.numerics.arrays import cast, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import inverse_cholesky
from jaxmom.numerics.products import gram
from jaxmom.numerics.pytrees import pytree


@pytree
class Dense:
    """The covariance of the ravelled `Parameters`."""

    covariance: Array

    def variance(self, gradient: Parameters) -> Array:
        """The variance of the linear combination with these weights."""
        return dense_variance(self.covariance)(gradient)


@pytree
class QuadraticTest:
    """Keeps γ² while (γ̂² − γ²)² ≤ z²·(rate·γ² + degenerate), as for a noncentral chi-square."""

    estimate: Array
    rate: Array
    degenerate: Array

    @stage
    def limit(self, z: Array) -> Array:
        """The lower limit for z > 0, and the upper for z < 0."""
        half = z * z * self.rate / 2
        reach = safe_sqrt(half * half + 2 * half * self.estimate + z * z * self.degenerate)
        return jnp.maximum(self.estimate + half - jnp.sign(z) * reach, 0)


def fit_score(
    design: FullSampleDesign, link: Link, fixed: Fixed, y: Any, variance: Bootstrap | None
) -> GLMFit:
    """Fits y, n or n x K. It holds a whitened copy of X."""
    Z = whitened_rows(design)
    design = dataclasses.replace(design, X=None)
    return for_each_outcome(lambda column: _fit(design, Z, link, fixed, column, variance), y)


@stage
def _fit(
    design: FullSampleDesign,
    Z: Array,
    link: Link,
    fixed: Fixed,
    y: Array,
    variance: Bootstrap | None,
) -> GLMFit:
    (n, c), y, link = design.basis.shape, y.astype(Z.dtype), cast(link, Z.dtype)
    kept = jnp.concatenate([jnp.ones(c, bool), design.precision.kept])
    penalty = (~kept).astype(Z.dtype)
    beta, converged = solve_score(link, Z, y, 1.0, penalty)
    mean, slope, curvature = link.derivatives(matmul(Z, beta), 3)
    root = inverse_cholesky(information(Z, slope, penalty))
    directions = matmul(matmul(Z, root.T), root)
    # A residual misses the share of its variance that its leverage fits, so that is put back.
    residuals, leverage = y - mean, slope * (directions * Z).sum(1) / n
    dispersion = (residuals**2).sum() / (slope * (1 - leverage)).sum()
    noise = safe_sqrt(residuals**2 + leverage * slope * dispersion)
    errors = directions * jnp.where(residuals < 0, -noise, noise)[:, None]
    covariance = gram(errors.T) / n**2

    # Noise inflates |β|², and so does the estimator's own bias, −½H⁻¹·E[z·φ″·Var(zᵀβ̂)].
    index_variance = (matmul(Z, covariance) * Z).sum(1)
    bias = -matmul(curvature * index_variance, directions) / (2 * n)
    slopes, noise_block = beta[c:], covariance[c:, c:]
    raw = (slopes**2).sum()
    estimate = (raw - jnp.trace(noise_block)) * (
        1 - safe_divide(matmul(slopes, bias[c:]), raw)
    ) ** 2
    signal = jnp.maximum(estimate, 0)
    signal_rows = matmul(Z[:, c:], slopes) ** 2 - raw + 2 * matmul(errors[:, c:], slopes)
    degenerate = 2 * (noise_block**2).sum()
    first_order = jnp.maximum((signal_rows**2).sum() / n**2 - 2 * degenerate, 0)
    rate = safe_divide(first_order, jnp.maximum(estimate, safe_sqrt(degenerate)))

    # Var E[y|X] is Var y less the residuals' variance, both given the fixed covariates.
    basis = design.basis
    baseline = (
        link(matmul(basis, solve_score(link, basis, y, 1.0, penalty[:c])[0])) if c > 1 else y.mean()
    )
    total, unexplained = (y - baseline) ** 2 * n / (n - c), residuals**2
    unexplained = unexplained * n / (n - kept.sum().astype(y.dtype))
    explained = 1 - unexplained.mean() / total.mean()
    explained_rows = ((1 - explained) * total - unexplained) / total.mean()

    def coefficients(beta: Array) -> tuple[Array, Array]:
        alpha = matmul(beta[c:], design.precision.root)
        return alpha, matmul(fixed.transform, beta[:c] - matmul(design.centre.loadings, alpha))

    alpha, others = coefficients(beta)
    alpha_rows, other_rows = jax.vmap(coefficients)(errors)
    latent = link.latent_variance
    share_rows = explained_rows if latent is None else signal_rows * latent / (signal + latent) ** 2
    index_rows = errors[:, 0] + matmul(Z, beta) - beta[0]
    rows = jnp.column_stack(
        [alpha_rows, other_rows, signal_rows, index_rows, share_rows, explained_rows]
    )
    joint, replicates = gram(rows.T) / n**2, None
    if variance is not None:
        shifts = variance.map(
            lambda key: matmul(multinomial_counts(key, n, y.dtype) - 1, rows) / n, n
        )
        rate *= safe_divide(shifts[:, -4].var(), joint[-4, -4])
        joint, replicates = gram(shifts.T) / variance.draws, shifts[:, : len(alpha)] + alpha[None]
    se, p = safe_sqrt(jnp.diag(joint)), len(alpha)

    finite = jnp.isfinite(y).all() & jnp.isfinite(Z).all()
    solved = converged & jnp.isfinite(se).all()
    status = jnp.where(estimate > 0, Status.OK.value, jnp.int32(Status.NO_SIGNAL))
    status = jnp.where(solved, status, Status.NOT_CONVERGED.value)
    status = jnp.where(finite, status, Status.NOT_FINITE.value)

    def report(*values: Array, present: Array | bool = True) -> list[Array]:
        return [jnp.where(solved & present, value, jnp.nan) for value in values]

    # Wilson and Hilferty's cube root turns the chi-square under no signal into a z statistic.
    relative = safe_divide(degenerate, 9 * jnp.trace(noise_block) ** 2)
    z = (jnp.cbrt(safe_divide(raw, jnp.trace(noise_block))) - 1 + relative) / jnp.sqrt(relative)
    test = QuadraticTest(*report(estimate, rate, degenerate))
    signal_se = safe_sqrt(rate * signal + degenerate)
    signal_estimate = Signal(*report(signal, signal_se), z=z, test=test)
    share = Share(*report(jnp.clip(explained, 0, 1), se[-1]), z=z)
    other_estimates = Estimate(*report(others, se[p : p + c]))
    return GLMFit(
        Estimate(*report(alpha, se[:p], present=kept[c:])),
        other_estimates[0],
        other_estimates[1:] if c > 1 else None,
        signal_estimate,
        Estimate(*report(beta[0], se[-3])),
        heritability(link, signal_estimate, share),
        share,
        *_linear_fit(design, Z[:, c:], y - baseline),
        status,
        replicates=replicates,
        uncertainty=Dense(joint),
    )


def _linear_fit(design: FullSampleDesign, Z: Array, w: Array) -> tuple[Estimate, Array, Array]:
    """The slopes, Q̂ and its standard error, as the moment method gives them."""
    n, c = design.basis.shape
    whitened = matmul(w, Z) / (n - c)
    slopes = matmul(whitened, design.precision.root)[None]
    mean = jnp.zeros((c, 1), w.dtype)
    moments = design.from_regression(mean, w[:, None], slopes, matmul(Z, whitened)[:, None])
    assert moments.slopes is not None
    estimate = slopes[0], safe_sqrt(moments.slopes.noise.diagonal())
    return (
        Estimate(*(jnp.where(design.precision.kept, x, jnp.nan) for x in estimate)),
        moments.statistics.quadratic[0, 0],
        safe_sqrt(moments.covariance[-1, -1]),
    )
