"""What `regress` does once its equations are solved: LIML or the jackknife, and better errors."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.classical.fit import MomentFit, transform
from jaxmom.classical.instruments import FirstStage, WeakInstruments
from jaxmom.classical.leverage import corrected_meat
from jaxmom.classical.options import Options
from jaxmom.classical.search import efficient_whitener
from jaxmom.inference.chi_square import ChiSquareTest
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.sandwich import Sampling, influence
from jaxmom.links import Link
from jaxmom.numerics.arrays import inner, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.linalg import inverse_cholesky, positive_part, solve

#: The estimators that build one instrument for each endogenous covariate.
BUILT = ("liml", "jackknife")


def refined(
    fit: MomentFit,
    columns: tuple[Array, Array, Array],
    endogenous: int,
    link: Link,
    sampling: Sampling,
    options: Options,
    original: Callable[[Array], Array],
) -> MomentFit:
    """The fit in the columns as they were given.

    Args:
        fit: of the moment conditions, in the whitened columns.
        columns: those covariates and instruments, and y.
        endogenous: how many of the last covariates are.
        link, sampling, options: the fit's.
        original: the linear map to the coefficients of the given columns.
    """
    (x, z, y), theta, k = columns, fit.params.value, columns[0].shape[1]
    weights = jnp.ones_like(y) if sampling.weights is None else sampling.weights
    roots, count = safe_sqrt(weights / weights.sum()), (weights > 0).sum().astype(y.dtype)
    z, p = z * roots[:, None], k - endogenous
    first = FirstStage(z, x[:, p:] * roots[:, None], sampling, count, p) if endogenous else None
    built = first is not None and options.estimator in BUILT and z.shape[1] > k
    # Neighbours in time are not left out of the jackknife, so there it would not be centred.
    testable = endogenous == 1 and link.linear and (z.shape[1] == k or not sampling.lags)
    if first is not None and not (options.corrected and testable):
        fit = _with_strength(fit, first.strength(options.model, options.corrected))
    if not (built or options.corrected):
        return transform(fit, original)

    # θ's error is mixing·zᵀ·(the errors), where z may be replaced by instruments that are built.
    covariance, extra = fit.covariance, 0
    if first is not None and built:
        liml = options.estimator == "liml"
        theta, z, mixing, residuals = _built(first, x * roots[:, None], y * roots, liml)
        theta, slopes = theta + 0 * fit.params.value, None
        if options.model:
            middle = mixing if liml else matmul(mixing, matmul(inner(z, z), mixing.T))
            covariance = (residuals**2).sum() / count * middle
        else:
            covariance = sampling.products(matmul(z, mixing.T) * residuals[:, None])
        if not liml:
            pairs = positive_part(first.paired(residuals[:, None])[:, 0, :, 0])
            extra = matmul(mixing[:, p:], matmul(pairs, mixing[:, p:].T))
        fit = dataclasses.replace(fit, j_test=ChiSquareTest(0 * abs(theta[0]), 0))
    else:
        state, whitener = fit.diagnostics, jnp.eye(z.shape[1], dtype=y.dtype)
        if z.shape[1] > k and options.weighting != "fixed":
            whitener = efficient_whitener(state.moment_covariance)
        mixing = influence(-state.jacobian, whitener)
        fitted, slopes = link.derivatives(matmul(x, theta), 2)
        residuals, slopes = roots * (y - fitted), None if link.linear else slopes

    df = None
    if options.corrected and not sampling.lags:
        covariance, df = _corrected(z, mixing, residuals, slopes, sampling, count, original)
    params = Estimate(theta, 0 * theta)
    fit = transform(
        dataclasses.replace(fit, params=params, covariance=covariance + extra), original
    )
    fit = dataclasses.replace(fit, params=dataclasses.replace(fit.params, df=df))
    if first is None or not (options.corrected and testable):
        return fit
    return _with_test(fit, first, residuals, original)


def _built(first: FirstStage, x: Array, y: Array, liml: bool) -> tuple[Array, Array, Array, Array]:
    """LIML's or the jackknife's θ, the columns and matrix that give its error, and residuals."""
    instruments = jnp.hstack([x[:, : first.p], first.liml(y) if liml else first.jackknife()])
    bread = solve(inner(instruments, x), jnp.eye(x.shape[1], dtype=y.dtype))
    theta = matmul(bread, matmul(y, instruments))
    columns = matmul(first.basis, inner(first.basis, x)) if liml else instruments
    return theta, columns, bread, y - matmul(x, theta)


def _corrected(
    z: Array,
    mixing: Array,
    residuals: Array,
    slopes: Array | None,
    sampling: Sampling,
    count: Array,
    original: Callable[[Array], Array],
) -> tuple[Array, Array]:
    """HC2 or CR2, in which a row's variance starts out as any φ′; and each coefficient's df."""
    if slopes is not None:
        deviations = safe_sqrt(slopes)
        z, residuals = z * deviations[:, None], safe_divide(residuals, deviations)
    gram = matmul(mixing, matmul(inner(z, z), mixing.T))
    root = inverse_cholesky(gram)
    loadings = matmul(root, gram)
    meat, df = corrected_meat(
        (z, matmul(root, mixing).T),
        residuals[:, None],
        jax.vmap(original)(loadings),
        sampling.clusters,
        count,
    )
    return matmul(loadings.T, matmul(meat, loadings)), df


def _with_strength(fit: MomentFit, strength: Array) -> MomentFit:
    state = dataclasses.replace(fit.diagnostics, instrument_strength=strength)
    return dataclasses.replace(fit, diagnostics=state)


def _with_test(
    fit: MomentFit, first: FirstStage, residuals: Array, original: Callable[[Array], Array]
) -> MomentFit:
    """With the test that holds for weak instruments, for the one endogenous covariate."""
    params = fit.params
    # The last coefficient is a multiple of the last whitened one.
    unit = original(jnp.zeros_like(params.value).at[-1].set(1))[-1]
    terms, strength = first.test(residuals)
    terms, fit = terms / jnp.hstack([1, unit, 1, unit, unit**2]), _with_strength(fit, strength)
    padded = tuple(jnp.full_like(params.value, jnp.nan).at[-1].set(term) for term in terms)
    return dataclasses.replace(
        fit, params=WeakInstruments(params.value, params.se, padded, df=params.df)
    )
