"""Coefficient vectors that are plausible for a binary response, from a variational posterior.

The prior is a scale mixture of normals on the standardised columns, which suits dense and sparse
coefficients alike. The top principal components join them as more columns, for a signal that
follows the design's structure. Only the directions are used: the moments set the signal.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.highdim.index.ladder import PAIRS
from jaxmom.highdim.moments.precision import LeastSquares
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import is_streamed
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import eigenpairs, inverse_cholesky, null_level
from jaxmom.numerics.products import gram, triangular_norms

_ROUNDS = 9
# The prior's degrees of freedom.
_TAILS = 1.0
_COMPONENTS = 8
# A cell is gross beyond so many standard deviations, if the rest of its column has at most twice
# a normal's kurtosis.
_GROSS, _KURTOSIS = 4, 6
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


class _Posterior(NamedTuple):
    mean: Array
    root: Array  # rootᵀroot is the covariance
    scale: Array  # the prior's
    weights: Array  # each column's prior precision, times the scale
    round: Array


def draw_coefficients(regression: LeastSquares, link: Link, y: Array) -> Array:
    """p x draws. The draws' random numbers are fixed, so the result is a function of the data."""

    centred = regression.centred
    sums = centred.scan(_inlier_powers, centred.rows.counted, regression.variances)[0]
    own = _without_gross_cells(regression.variances, sums)
    scales = safe_divide(1, safe_sqrt(own))
    top = _components(centred.covariance()[0], regression.variances)
    variances = jnp.concatenate([own, (top != 0).any(0).astype(own.dtype)])

    def advance(_: Array | int, posterior: _Posterior) -> _Posterior:
        sums = centred.scan(_block, (centred.rows.basis, y), (scales, top, link, posterior))[0]
        return _update(posterior, link, variances, *sums)

    posterior = _start(variances, centred.loadings)
    if is_streamed(centred):
        for count in range(_ROUNDS):
            posterior = advance(count, posterior)
    else:
        posterior = lax.fori_loop(0, _ROUNDS, advance, posterior)
    draws = _draw(posterior, variances)
    return draws[: len(own)] + matmul(top, draws[len(own) :])


@stage
def _components(covariance: Array, variances: Array) -> Array:
    """The standardised columns' top components, as coefficients on X, each times its spread."""
    scales = safe_divide(1, safe_sqrt(variances))
    values, vectors = eigenpairs(covariance * scales[:, None] * scales[None])
    lengths = safe_sqrt(jnp.where(values > null_level(values), values, 0))
    signs = jnp.where((vectors**3).sum(0) < 0, -lengths, lengths)
    return (scales[:, None] * vectors * signs[None])[:, ::-1][:, :_COMPONENTS]


def _inlier_powers(block: Array, counted: Array, variances: Array) -> tuple[Array, None]:
    z = block * safe_divide(1, safe_sqrt(variances))[None]
    inside = jnp.where(abs(z) < _GROSS, counted[:, None], 0)
    return jnp.stack([(inside * z**k).sum(0) for k in range(5)]), None


@stage
def _without_gross_cells(variances: Array, sums: Array) -> Array:
    """The columns' scales. A few gross cells would otherwise shrink a column's coefficient."""
    mean, second, third, fourth = safe_divide(sums[1:], sums[:1])
    variance = second - mean**2
    peak = fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
    # The rest of a rare column does not vary, but for rounding.
    ordinary = (peak < _KURTOSIS * variance**2) & (variance > mean**2)
    return variances * jnp.where(ordinary, variance, 1)


@stage
def _start(variances: Array, loadings: Array) -> _Posterior:
    size, dtype = len(variances) + len(loadings), variances.dtype
    scale = 1 / jnp.maximum((variances > 0).sum(), 1).astype(dtype)
    zeros = jnp.zeros(size, dtype), jnp.zeros((size, size), dtype)
    return _Posterior(*zeros, scale, jnp.ones_like(variances), jnp.int32(0))


def _block(
    block: Array, rows: tuple[Array, Array], shared: tuple[Array, Array, Link, _Posterior]
) -> tuple[tuple[Array, Array], None]:
    (basis, y), (scales, top, link, posterior) = rows, shared
    standardised = block * scales[None]
    features = jnp.concatenate([basis, standardised, matmul(block, top)], axis=1)
    index, sd = (
        matmul(features, posterior.mean),
        safe_sqrt(triangular_norms(features, posterior.root)),
    )
    nodes = index[:, None] + sd[:, None] * _NODES.astype(y.dtype)[None]
    weights = (_WEIGHTS / _WEIGHTS.sum()).astype(y.dtype)
    mean, slope = (matmul(values, weights) for values in link.derivatives(nodes, 2))
    return (matmul(y - mean, features), gram(features.T * safe_sqrt(slope)[None])), None


@stage
def _update(
    old: _Posterior, link: Link, variances: Array, score: Array, information: Array
) -> _Posterior:
    """A Newton step for the posterior, and then MacKay's update of the prior."""
    c, kept = len(score) - len(variances), variances > 0
    centre, slope = link.derivatives(jnp.zeros((), score.dtype), 2)
    dispersion = centre * (1 - centre) / slope
    prior = jnp.concatenate([jnp.full(c, 0.01, score.dtype), old.weights / old.scale])
    root = inverse_cholesky(information / dispersion + jnp.diag(prior))
    mean = old.mean + matmul(matmul(root, score / dispersion - prior * old.mean), root)
    # How much of each coefficient the data determine, from 0 to 1.
    determined = jnp.where(kept, jnp.clip(1 - ((root**2).sum(0) * prior)[c:], 0, 1), 0)
    squares = mean[c:] ** 2

    def fit_scale(weights: Array) -> Array:
        return (matmul(squares, weights) + 1e-3 * old.scale) / (determined.sum() + 1e-3)

    weights = (_TAILS + determined) / (_TAILS + squares / fit_scale(old.weights))
    weights = jnp.where(old.round > 0, weights, 1)
    return _Posterior(mean, root, fit_scale(weights), weights, old.round + 1)


@stage
def _draw(posterior: _Posterior, variances: Array) -> Array:
    c, kept = len(posterior.mean) - len(variances), variances > 0
    normal = (
        np.random.default_rng(0).standard_normal((len(variances), PAIRS)).astype(variances.dtype)
    )
    # Numbered among the kept columns, so that a column that is left out changes nothing.
    normal = jnp.where(kept[:, None], jnp.asarray(normal)[jnp.cumsum(kept, dtype=jnp.int32) - 1], 0)
    noise = matmul(posterior.root[c:, c:].T, normal)
    draws = posterior.mean[c:, None] + jnp.concatenate([noise, -noise], axis=1)
    return draws * safe_divide(1, safe_sqrt(variances))[:, None]
