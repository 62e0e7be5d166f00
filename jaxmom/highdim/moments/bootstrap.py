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
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

from jaxmom.highdim.covariance.known import KnownDesign
from jaxmom.highdim.covariance.panel import PanelDesign
from jaxmom.highdim.covariance.sample_split import SampleSplitDesign
from jaxmom.highdim.moments.rows import pivot_row, project_out
from jaxmom.highdim.moments.sampling import (
    normal_covariance,
    outer_rows,
    row_covariance,
    sampling_covariance,
)
from jaxmom.highdim.moments.seam import Design, Influence, Moments, Statistics
from jaxmom.inference.bootstrap import Bootstrap, multinomial_counts
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import Source, scan_rows, staged
from jaxmom.numerics.compilation import stage

# Rows in a block: enough that adding up the blocks' products costs little beside forming them.
_PRODUCT_ROWS = 2048
# Numbers that the draws of one pass over a file may hold. A pass is dear, so it takes many.
_PASS_ELEMENTS = 2**26

PairDesign = KnownDesign | PanelDesign | SampleSplitDesign


def bootstrap_moments(design: Design, W: Array, variance: Bootstrap) -> Moments:
    """The moments of W, with the bootstrap's covariance and its replicates."""
    moments = design.moments(W)
    if not isinstance(design, PairDesign):
        return _from_multipliers(moments, variance)
    dimensions = design.folds.dimension if isinstance(design, SampleSplitDesign) else None
    return _from_pairs(moments, *_draw_pairs(design, W, moments, variance), dimensions)


@staged
def _draw_pairs(
    design: PairDesign, W: Array, moments: Moments, variance: Bootstrap
) -> tuple[Array, Array]:
    """Each draw's L and T. For each response, all the draws together are one product with X."""
    n, norms = len(W), moments.row_norms.squared
    if isinstance(design, SampleSplitDesign):
        known, members = design.folds.known, design.members
    else:
        known, members = design.known if isinstance(design, PanelDesign) else design, None

    def draw(key: Array) -> tuple[Array, Array]:
        u = multinomial_counts(key, n, W.dtype) - 1
        linear = matmul(u, moments.influence.rows) / n
        if members is None:
            return linear, _pair_mean(known, W, norms, u)
        return linear, jax.vmap(_pair_mean)(known, W[members], norms[members], u[members]).mean(0)

    elements = W.shape[1] * max(n, known.X.shape[-1])
    if isinstance(known.X, Source):
        return _map_passes(draw, variance.keys(), elements)
    return variance.map(draw, elements)


def _pair_mean(design: KnownDesign, W: Array, squared_norms: Array, u: Array) -> Array:
    """T, ravelled: the mean of u_i·u_j·w_i·w_jᵀ·z_iᵀz_j over pairs of distinct rows."""
    X, basis, root = design.X, design.basis, design.precision.root
    (n, c), w = basis.shape, project_out(basis, W)[1]
    remaining = 1 - (basis**2).sum(1) / n
    # Centring gives every pair's kernel a mean, in proportion to the rows' mean norm. It comes off.
    level = (squared_norms * remaining).sum() / (n - c)
    own = ((squared_norms - level) * remaining)[:, None] * outer_rows(w, w)
    weighted = u[:, None] * w
    weighted -= matmul(basis, matmul(basis.T, weighted) / n)
    pivot = pivot_row(X, W.dtype)
    sums, _ = scan_rows(_cross, X, weighted, pivot, dtype=W.dtype, least=_PRODUCT_ROWS)
    white = sums * root[None] if root.ndim == 1 else matmul(sums, root.T)
    squares = _products(white) - level * _products(weighted.T)
    return (squares - matmul(u * u, own)) / float((n - c) * (n - c + 1))


def _cross(block: Array, columns: Array, pivot: Array) -> tuple[Array, None]:
    return matmul(columns.T, block - pivot), None


def _products(vectors: Array) -> Array:
    """The K² inner products of a few vectors. A batch of tiny matrix products would be slower."""
    return (vectors[:, None] * vectors[None]).sum(-1).ravel()


def _map_passes(draw: Callable[[Array], Any], keys: Array, elements: int) -> Any:
    """`Bootstrap.map` as a Python loop, which a file needs."""
    size = max(1, _PASS_ELEMENTS // elements)
    parts = [jax.vmap(draw)(keys[start : start + size]) for start in range(0, len(keys), size)]
    return jax.tree.map(lambda *pieces: jnp.concatenate(pieces), *parts)


@stage
def _from_pairs(moments: Moments, linear: Array, pairs: Array, dimensions: Array | None) -> Moments:
    """Puts the draws' Var(T) in place of its normal value. A panel's noise keeps its closed form.

    Args:
        moments: with the closed-form covariance.
        linear, pairs: L and T.
        dimensions: each half's `PanelDesign.dimension`, if the sample was split.
    """
    closed, normal = moments.influence, moments.influence.excess / 2
    if dimensions is not None:
        half = len(closed.rows) // 2
        scale = dimensions.sum() / (4.0 * half * (half - 1))
        normal = scale * normal_covariance(moments.statistics.spread)
    change = _spread(pairs) - normal
    influence = Influence(closed.rows, closed.excess + 2 * change, closed.degenerate + change)
    covariance = sampling_covariance(influence, moments.statistics.spread)
    draws = linear.at[:, -pairs.shape[1] :].add(pairs)
    shifts = _recolour(draws, _spread(draws), covariance)
    return _replace(moments, covariance, influence.degenerate, shifts)


@stage
def _from_multipliers(moments: Moments, variance: Bootstrap) -> Moments:
    n, dtype = len(moments.influence.rows), moments.covariance.dtype

    def replicate(moments: Moments) -> Moments:
        rows = moments.influence.rows
        linear = variance.map(
            lambda key: matmul(multinomial_counts(key, n, dtype) - 1, rows) / n, n
        )
        # Correcting the draws' variance by subtraction would multiply its Monte Carlo error.
        draws = _recolour(linear, row_covariance(rows, rows), moments.covariance)
        return _replace(moments, _spread(draws), moments.influence.degenerate, draws)

    bound = moments.lower_bound
    bound = None if bound is None else replicate(bound)
    return dataclasses.replace(replicate(moments), lower_bound=bound)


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


def _replace(moments: Moments, covariance: Array, degenerate: Array, shifts: Array) -> Moments:
    point, unravel = ravel_pytree(moments.statistics)
    drawn = jax.vmap(unravel)(point[None] + shifts)
    symmetric = ((x + x.swapaxes(1, 2)) / 2 for x in (drawn.spread, drawn.quadratic))
    slopes = moments.slopes
    if slopes is not None:
        # The slopes' error along B is half of Q̂'s first-order error, so it moves in step.
        change = (covariance - moments.covariance)[-1]
        change = change.at[-1].add(moments.influence.degenerate[0, 0] - degenerate[0, 0])
        coupling = slopes.coupling.at[0, : len(change) + 1].add(
            jnp.append(change, change[-1] / 2) / 2
        )
        slopes = dataclasses.replace(slopes, coupling=coupling)
    return dataclasses.replace(
        moments,
        covariance=covariance,
        influence=dataclasses.replace(moments.influence, degenerate=degenerate),
        slopes=slopes,
        replicates=Statistics(drawn.mean, *symmetric),
    )
