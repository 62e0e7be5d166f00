"""A GLM by the score equations Xᵀ(y − φ) = 0, which suit any X when p is small against n.

For the logit, log and identity links, they give maximum likelihood.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.classical.score import information, solve_score
from jaxmom.highdim.checks.separation import separating_sides
from jaxmom.highdim.glm.bias_reduction import solve_reduced
from jaxmom.highdim.glm.fit import GLMFit, Outline, Parameters, heritability
from jaxmom.highdim.glm.sandwich import QuadraticTest, Sandwich
from jaxmom.highdim.moments.bootstrap import draw_means
from jaxmom.highdim.moments.precision import LeastSquares
from jaxmom.highdim.moments.rows import covariate_means
from jaxmom.highdim.moments.seam import Moments
from jaxmom.highdim.moments.unequal import Residuals, noise_of_weights
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Share, Signal
from jaxmom.inference.status import Status, first_status
from jaxmom.links import Link
from jaxmom.numerics.arrays import cast, keep, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import inverse_cholesky
from jaxmom.numerics.products import gram

# The width of a link's bend, as a variance, if it has no latent one of its own: the logit's.
_BEND = math.pi**2 / 3


@functools.partial(stage, static=(0,))
def fit_score(
    reduced: bool,
    regression: LeastSquares,
    Z: Array,
    link: Link,
    y: Array,
    W: Array,
    moments: Moments,
    variance: Bootstrap | None,
) -> GLMFit:
    """Fits one response.

    Args:
        reduced: whether to take off the equations' first-order bias.
        regression, Z: X's factorised covariance, and its `whitened` copy. X itself is not read.
        link, y, variance: as in `glm`.
        W, moments: y less its fit on the fixed covariates, and the moments of that.
    """
    rows, loadings, precision = (
        regression.centred.rows,
        regression.centred.loadings,
        regression.precision,
    )
    n, c, y, link = rows.count, rows.width, rows.keep(y.astype(Z.dtype)), cast(link, Z.dtype)
    penalty = jnp.pad((~precision.kept).astype(Z.dtype), (c, 0))
    if reduced:
        beta, converged = solve_reduced(link, rows, Z, y, penalty)
    else:
        beta, converged = solve_score(link, Z, y, rows.counted / n, penalty)
    mean, slope, curvature = map(rows.keep, link.derivatives(matmul(Z, beta), 3))
    root = inverse_cholesky(information(Z, slope / n, penalty))
    directions = matmul(matmul(Z, root.T), root)
    # A residual misses the share of its variance that its leverage fits, so that is put back.
    residuals, leverage = y - mean, slope * (directions * Z).sum(1) / n
    dispersion = (residuals**2).sum() / (slope * (1 - leverage)).sum()
    weights = (
        directions * _refitting(regression.leverage, leverage)[:, None] if reduced else directions
    )
    noise = safe_sqrt(residuals**2 + leverage * slope * dispersion)
    errors = weights * jnp.where(residuals < 0, -noise, noise)[:, None]
    covariance = gram(errors.T) / n**2

    # Noise inflates |β|², and so does the estimator's own bias, −½H⁻¹·E[z·φ″·Var(zᵀβ̂)].
    slopes, noise_block = beta[c:], covariance[c:, c:]
    if reduced:
        noise_block = _realised(link, Z[:, c:], n, slopes, noise_block)
    raw, inflation = (slopes**2).sum(), jnp.trace(noise_block)
    estimate = raw - inflation
    if not reduced:
        index_variance = (matmul(Z, covariance) * Z).sum(1)
        bias = -matmul(curvature * index_variance, directions) / (2 * n)
        estimate *= (1 - safe_divide(matmul(slopes, bias[c:]), raw)) ** 2
    signal = jnp.maximum(estimate, 0)
    signal_terms = rows.keep(
        matmul(Z[:, c:], slopes) ** 2 - raw + 2 * matmul(errors[:, c:], slopes)
    )
    degenerate = 2 * (noise_block * noise_block.T).sum()
    first_order = jnp.maximum((signal_terms**2).sum() / n**2 - 2 * degenerate, 0)
    # The noise that is taken off is itself estimated, from what the columns leave of the rows.
    degenerate *= rows.free / (rows.free - precision.kept.sum().astype(y.dtype))
    rate = safe_divide(first_order, jnp.maximum(estimate, safe_sqrt(degenerate)))

    # Var E[y|X] is Var y less the residuals' variance, both given the fixed covariates.
    total = rows.residualise(W)[1][:, 0] ** 2 * n / rows.free
    unexplained = residuals**2 * n / (rows.free - precision.kept.sum().astype(y.dtype))
    explained = 1 - unexplained.sum() / total.sum()
    explained_terms = ((1 - explained) * total - unexplained) / rows.mean(total)

    def coefficients(beta: Array) -> tuple[Array, Array, Array | None]:
        alpha = matmul(beta[c:], precision.root)
        fixed = matmul(rows.transform, beta[:c] - matmul(loadings, alpha))
        return alpha, fixed[0], fixed[1:] if c > 1 else None

    (alpha, intercept, adjusted), latent = coefficients(beta), link.latent_variance
    terms = Parameters(
        *jax.vmap(coefficients)(errors),
        signal_terms,
        rows.keep(errors[:, 0] + matmul(Z, beta) - beta[0]),
        explained_terms if latent is None else signal_terms * latent / (signal + latent) ** 2,
        explained_terms,
    )
    transform = jnp.nan_to_num(rows.transform)
    regressions = matmul(transform, loadings)
    joint, replicates, rowwise = Covariance.of_terms(terms, n**2), None, None
    if variance is None:
        working, slack = rows.keep(link.working_variance(mean)), rows.keep(1 - leverage)
        own = Residuals(residuals, slack, dispersion, slack.sum()).over(working)
        weights *= safe_sqrt(working)[:, None] / n
        on_alpha = matmul(weights[:, c:], precision.root)
        on_adjusted = matmul(weights[:, :c], transform[1:].T) - matmul(on_alpha, regressions[1:].T)
        rowwise = noise_of_weights(rows, jnp.hstack([on_alpha, weights[:, :1], on_adjusted]), own)
    else:
        drawn = joint.split(draw_means(rows, jnp.column_stack(jax.tree.leaves(terms)), variance))
        rate *= safe_divide(drawn["signal"].var(), joint.scalar("signal"))
        joint = Covariance.of_terms(drawn, float(variance.draws))
        replicates = drawn["coef"] + alpha[None]

    solved = converged & jnp.isfinite(jnp.diag(joint.matrix)).all()
    status = first_status(
        (~(jnp.isfinite(y).all() & jnp.isfinite(Z).all()), Status.NOT_FINITE),
        (~solved, Status.NOT_CONVERGED),
        (~(estimate > 0), Status.NO_SIGNAL),
    )

    def report(*values: Array, present: Array | bool = True) -> list[Array]:
        return [jnp.where(solved & present, value, jnp.nan) for value in values]

    def with_error(name: str, value: Array) -> list[Array]:
        return report(value, joint.errors(name).reshape(value.shape))

    anchor, means, f1 = matmul(transform, beta[:c]), covariate_means(transform), rows.mean(slope)
    sandwich = Sandwich(joint, rowwise, jnp.hstack([-loadings[0], 1, -means]))
    fixed, free = anchor - matmul(regressions, alpha), jnp.asarray(rows.free, Z.dtype)
    none = jnp.zeros(0, jnp.int32)
    outline = Outline(
        alpha, fixed, anchor, regressions, means, none, signal, f1, dispersion / f1, free
    )

    def coefficient(name: str, value: Array, present: Array | bool = True) -> Estimate:
        se, df = (x if x is None else x.reshape(value.shape) for x in sandwich.errors(name))
        assert se is not None
        return Estimate(*report(value, se, present=present), df=df)

    # Wilson and Hilferty's cube root turns the chi-square under no signal into a z statistic.
    relative = safe_divide(degenerate, 9 * inflation**2)
    z = (jnp.cbrt(safe_divide(raw, inflation)) - 1 + relative) / jnp.sqrt(relative)
    test = QuadraticTest(*report(estimate, rate, degenerate))
    # Only the reduced equations have a solution whose index separates the response.
    index = matmul(Z, beta)[:, None]
    endless = abs(separating_sides(index, keep(rows.mask, y, jnp.nan), link)[0])
    limits = report(signal, safe_sqrt(rate * signal + degenerate))
    signal_estimate = Signal(*limits, z=z, test=test, open=endless if reduced else None)
    share = Share(*with_error("explained", jnp.clip(explained, 0, 1)), z=z)
    return GLMFit(
        coefficient("coef", alpha, precision.kept),
        coefficient("intercept", intercept),
        None if adjusted is None else coefficient("adjusted", adjusted),
        signal_estimate,
        Estimate(*with_error("index_mean", beta[0])),
        heritability(latent, signal_estimate, share),
        share,
        _linear_slopes(regression, Z, moments),
        moments.statistics.quadratic[0, 0],
        safe_sqrt(moments.covariance.scalar("quadratic")),
        status,
        replicates=replicates,
        uncertainty=sandwich,
        outline=outline,
    )


def _realised(link: Link, Z: Array, n: Array | float, slopes: Array, covariance: Array) -> Array:
    """The slopes' covariance, weighted so that its trace is the noise that the index does hold.

    Where a rare column all but decides a row, the sandwich gives its index a vast variance. But the
    reduced equations keep that index near the link's bend, or within its own size.
    """
    variances = (matmul(Z, covariance) * Z).sum(1)
    most = jnp.maximum(matmul(Z, slopes) ** 2, link.latent_variance or _BEND)
    return matmul(gram(Z.T, most / jnp.maximum(variances, most)), covariance) / n


def _refitting(plain: Array, weighted: Array) -> Array:
    """The factor on each row's influence, because the fit's weights depend on its own noise.

    On normal rows the variance is the jackknife's, with e²/(1 − h)², times 1 − p/n. Taking each
    row's leverage in least squares for p/n gives that, and leaves least squares itself alone.
    """
    tiny = jnp.finfo(plain.dtype).eps ** 0.5
    return jnp.sqrt((jnp.maximum(1 - plain, 0) + tiny) / (jnp.maximum(1 - weighted, 0) + tiny))


def _linear_slopes(regression: LeastSquares, Z: Array, moments: Moments) -> Estimate:
    rows, precision, slopes = regression.centred.rows, regression.precision, moments.slopes
    assert slopes is not None and slopes.residuals is not None
    weights = matmul(Z[:, rows.width :], precision.root) / rows.free
    noise = noise_of_weights(rows, weights, slopes.residuals, slopes.noise).each()
    value, se = (
        jnp.where(precision.kept, x, jnp.nan) for x in (slopes.value, safe_sqrt(noise.variance))
    )
    return Estimate(value, se, df=noise.df)
