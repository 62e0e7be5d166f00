"""The indices that decide who is treated, and who is observed, as far as the data show them."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import expit, logit, ndtri

from jaxmom.classical.score import solve_score
from jaxmom.highdim.index.moment_map import index_for
from jaxmom.highdim.moments.precision import LeastSquares
from jaxmom.highdim.moments.rows import Rows
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.linalg import inverse_cholesky, solve
from jaxmom.numerics.products import gram

# The range of the index's share of a probit's latent variance, which sets the prior.
_LEAST_SHARE, _MOST_SHARE = 1e-4, 0.95


class Chances(NamedTuple):
    """Each of G selections of rows.

    Attributes:
        indices: G x n, the posterior mean of the index, in units of the index's own spread. Its
            variance is the share of the index that the data determine.
        chance, slope: G x n, φ and φ′.
        converged: G.
    """

    indices: Array
    chance: Array
    slope: Array
    converged: Array


def by_ridge(
    link: Link, regression: LeastSquares, Z: Array, chosen: Array, among: Array
) -> Chances:
    """Ridge regressions, whose prior has the signal that the moments find.

    Half of it is spread evenly over the standardised columns, as in most real tables, and half over
    the whitened ones, so that no direction is ruled out.

    Args:
        link, regression: the fit's.
        Z: n x k, the basis and X, whitened.
        chosen, among: G x n indicators.
    """
    rows, precision = regression.centred.rows, regression.precision
    identity = jnp.eye(len(precision.root), dtype=Z.dtype)
    scaled = precision.root * safe_sqrt(regression.variances)[None]
    restore = solve(jnp.where(precision.kept[None], scaled, identity), identity)
    prior = (identity + gram(restore.T)) / 2
    factor = matmul(prior, inverse_cholesky(prior).T)
    features = jnp.hstack([rows.basis, matmul(Z[:, rows.width :], factor)])
    return lax.map(functools.partial(_ridge, link, rows, Z, features), (chosen, among))


def _ridge(link: Link, rows: Rows, Z: Array, features: Array, data: tuple[Array, Array]) -> Chances:
    (chosen, among), n, c = data, rows.count, rows.width
    size, X = jnp.maximum(among.sum(), 1), Z[:, c:]
    share, p = chosen.sum() / size, jnp.maximum((X != 0).any(0).sum(), 1).astype(Z.dtype)
    w, lengths = chosen - share * among, (X**2).sum(1)
    pairs = (matmul(w, X) ** 2).sum() - matmul(w**2, lengths)
    left = jnp.maximum(1 - p / n, 1 / n)
    quadratic = pairs / (size**2 * left)

    # Under a probit, Q is the latent share times the squared density at the threshold.
    share = jnp.clip(share, 0.5 / size, 1 - 0.5 / size)
    density = jnp.exp(-(ndtri(share) ** 2) / 2) / math.sqrt(2 * math.pi)
    noise = 2 * p / (size**2 * left) * (share * (1 - share) / density**2) ** 2
    # A share that is anywhere from 0 to 1 has a mean square of a third.
    latent = jnp.clip(quadratic / density**2 / (1 + 3 * noise), _LEAST_SHARE, _MOST_SHARE)
    start = index_for(link, share)
    slope = link.derivatives(start, 2)[1]
    signal, dispersion = latent / (1 - latent) * (density / slope) ** 2, share * (1 - share) / slope

    # Each fixed covariate may matter as much as the noise. The intercept is all but free.
    prior = jnp.full(Z.shape[1], p / signal).at[:c].set((slope / density) ** 2).at[0].multiply(1e-4)
    first = jnp.zeros_like(prior).at[0].set(start)
    beta, converged = solve_score(link, features, chosen, among / n, dispersion * prior / n, first)
    index = matmul(features, beta)
    scale = jnp.sqrt(signal + (beta[1:c] ** 2).sum())
    chance, slope = link.derivatives(index, 2)
    return Chances(rows.centre(index) / scale, chance, slope, converged)


def with_fixed(rows: Rows, chosen: Array, index: Array) -> Array:
    """A linear index of X given the fixed covariates, with their own part put back."""
    return index + rows.centre(chosen - rows.residualise(chosen[:, None])[1][:, 0])


def discriminant(rows: Rows, chosen: Array, index: Array) -> Array:
    """n, the chance of being chosen, from an index that did not see the row's own choice."""
    share, index = jnp.clip(rows.mean(chosen), 1e-6, 1 - 1e-6), rows.centre(index)
    gap = jnp.maximum(rows.mean(index * chosen), 0) / (share * (1 - share))
    within = jnp.maximum(rows.mean(index**2) - share * (1 - share) * gap**2, gap**2 / 100)
    return expit(logit(share) + safe_divide(gap, within) * (index - (0.5 - share) * gap))


def standardised(rows: Rows, index: Array) -> Array:
    """The index, with mean 0 and variance 1."""
    index = rows.centre(index)
    return index * safe_divide(1, safe_sqrt(rows.mean(index**2)))
