"""The weighted bootstrap for the moments.

Resampling rows would pair a row with its own copy, and overstate Var(Q̂) several times. So each row
keeps its place and gets a multinomial weight v = 1 + u. For Q̂ = U[h], a mean over pairs of rows,

    U[v₁v₂h] − U[h] = L + T,    L = mean(u·ψ),    T = U[u₁u₂h],

where ψ is a row's influence. L + T holds the degenerate part of Var(Q̂) three times, and T holds it
once. So the variance is Var(L + T) − 2·Var(T), with a floor of Var(T). L and T are uncorrelated and
Var(L) is known, so only Var(T) is taken from the draws, which cuts the Monte Carlo error threefold.

Where Q̂ is no mean over pairs, the weights go on the influence rows alone, and those are first
corrected for the degenerate part, which they miscount.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.sampling import add_along, along_pairs, sampling_covariance
from jaxmom.highdim.moments.seam import Design, Influence, Moments, Statistics
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.covariance import Covariance
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import is_streamed, staged
from jaxmom.numerics.compilation import stage


def bootstrap_moments(
    design: Design, rows: Rows, W: Array, width: int, variance: Bootstrap
) -> Moments:
    """The moments of W, with the bootstrap's covariance and replicates. X has `width` columns."""
    moments = design.moments(W)
    normal = design.pair_variance(moments)
    if normal is None:
        return _from_multipliers(rows, moments, variance)
    draws = _draw_pairs(design, rows, W, moments, variance, W.shape[1] * max(len(W), width))
    return _from_pairs(rows, moments, *draws, normal)


def draw_means(rows: Rows, terms: Array, variance: Bootstrap) -> Array:
    """How far each draw's weights move the mean of these n x k terms: draws x k."""
    return variance.map(lambda key: matmul(rows.resample(key), terms) / rows.count, len(terms))


@functools.partial(staged, static=(5,))
def _draw_pairs(
    design: Design, rows: Rows, W: Array, moments: Moments, variance: Bootstrap, elements: int
) -> tuple[Array, Array]:
    """Each draw's L and T. For each response, all the draws together are one product with X."""
    terms = jnp.hstack(jax.tree.leaves(moments.influence.terms))

    def draw(key: Array) -> tuple[Array, Array]:
        u = rows.resample(key)
        return matmul(u, terms) / rows.count, design.pair_mean(W, moments, u)

    return variance.map(draw, elements, is_streamed(design))


@stage
def _from_pairs(
    rows: Rows, moments: Moments, linear: Array, pairs: Array, normal: Array
) -> Moments:
    """Puts the draws' Var(T) in place of its `normal` value. Other noise keeps its closed form."""
    closed, change = moments.influence, _spread(pairs) - normal
    influence = Influence(closed.terms, closed.excess + 2 * change, closed.degenerate + change)
    covariance = sampling_covariance(rows, influence, moments.statistics.spread)
    draws = linear.at[:, covariance.span("quadratic")].add(pairs)
    shifts = _recolour(draws, _spread(draws), covariance.matrix)
    return _replace(moments, covariance, influence.degenerate, shifts)


@stage
def _from_multipliers(rows: Rows, moments: Moments, variance: Bootstrap) -> Moments:
    terms, closed = jnp.hstack(jax.tree.leaves(moments.influence.terms)), moments.covariance
    # Correcting the draws' variance by subtraction would multiply its Monte Carlo error.
    draws = _recolour(
        draw_means(rows, terms, variance), rows.covariance(terms, terms), closed.matrix
    )
    return _replace(
        moments, closed.with_matrix(_spread(draws)), moments.influence.degenerate, draws
    )


def _spread(draws: Array) -> Array:
    centred = draws - draws.mean(0, keepdims=True)
    return matmul(centred.T, centred) / (len(draws) - 1)


def _recolour(draws: Array, covariance: Array, wanted: Array) -> Array:
    """A linear map of draws with one covariance, which gives them another.

    The map is triangular, so it leaves the means' draws alone wherever their covariance stays.
    """
    variances = jnp.diag(covariance) + jnp.diag(wanted)
    # The statistics repeat themselves, since S and Q are symmetric.
    ridge = jnp.diag(jnp.where(variances > 0, variances, 1)) * jnp.finfo(draws.dtype).eps ** 0.6
    old, new = jnp.linalg.cholesky(jnp.stack([covariance + ridge, wanted + ridge]))
    return matmul(new, solve_triangular(old, draws.T, lower=True)).T


def _replace(moments: Moments, covariance: Covariance, degenerate: Array, shifts: Array) -> Moments:
    point, unravel = ravel_pytree(moments.statistics)
    drawn = jax.vmap(unravel)(point[None] + shifts)
    symmetric = ((x + x.swapaxes(1, 2)) / 2 for x in (drawn.spread, drawn.quadratic))
    new = dataclasses.replace(
        moments,
        covariance=covariance,
        influence=dataclasses.replace(moments.influence, degenerate=degenerate),
        replicates=Statistics(drawn.mean, *symmetric),
    )
    if moments.slopes is None:
        return new
    # The slopes' error along B moves in step with Q̂'s.
    changes = jax.tree.map(jnp.subtract, along_pairs(new), along_pairs(moments))
    coupling = add_along(moments.slopes.coupling, **changes)
    return dataclasses.replace(new, slopes=dataclasses.replace(moments.slopes, coupling=coupling))
