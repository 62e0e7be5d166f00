"""The sandwich's meat with leverage allowed for (HC2 and CR2), and its degrees of freedom.

Let U have orthonormal columns, and the residuals be e = (I − UUᵀ)ε. A unit's residuals miss the
share λ of their variance along each eigenvector of its block U_gU_gᵀ, so each such part is divided
by √(1 − λ). Where λ = 1 nothing is left, and the pooled variance stands in. The degrees of freedom
are Satterthwaite's for alike, independent rows, as Bell and McCaffrey have them.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.inference.sandwich import Clustering
from jaxmom.numerics.arrays import inner, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import sum_blocks
from jaxmom.numerics.linalg import eigenpairs, positive_part

# The leverages sum to k, so beyond this many clusters for each column, none is above its inverse.
_DECOMPOSED = 32
# The most multiplications for exact degrees of freedom. Past it they take a lower bound, which is
# exact for dummies of groups, and otherwise low by no more than the share of the leverage.
_EXACT_WORK = 2**27
_BLOCK = 2**17


class _Sums(NamedTuple):
    """Over some units.

    Attributes:
        meat, unseen: their scores' products (sk x sk), and those of their parts with λ = 1 (k x k).
        squares: for each estimate, half the variance of its meat.
    """

    meat: Array
    unseen: Array
    squares: Array


def corrected_meat(
    factors: tuple[Array, Array | None],
    e: Array,
    weights: Array,
    clusters: tuple[Clustering, ...],
    count: Array | float,
) -> tuple[Array, Array]:
    """An estimate of Cov(Uᵀε), and the degrees of freedom of each variance in weightsᵀ·Uᵀε.

    Args:
        factors: U, n x k, as a product that need not be held whole. The second may be None.
        e: n x s, for s responses. It and U are 0 in the rows that do not count.
        weights: k x any number.
        clusters: as in `Sampling`.
        count: how many rows count.

    Returns:
        sk x sk, with a block for each pair of responses; and those degrees of freedom.
    """
    products, k = inner(e, e), len(weights)
    free = jnp.maximum(count - k, 1)
    weights *= safe_divide(1, safe_sqrt((weights**2).sum(0)))[None]

    def finish(sums: _Sums) -> tuple[Array, Array]:
        unseen = (weights * matmul(sums.unseen, weights)).sum(0)
        df = 1 / jnp.maximum(sums.squares + unseen**2 / free, 1 / free)
        return sums.meat + jnp.kron(products / free, sums.unseen), jnp.maximum(df, 1)

    if not clusters:
        return finish(_by_row(factors, e, weights))
    U = _multiplied(*factors)
    found = [finish(_by_cluster(U, e, weights, x)) for x in clusters]
    if len(found) == 1:
        return found[0]
    # Each kind of cluster adds what it shows beyond their combinations, which cannot be negative.
    (first, a), (second, b), (both, _) = found
    sizes = jnp.repeat(safe_sqrt(jnp.diag(products)), k)
    sizes = sizes[:, None] * sizes[None]
    added = [sizes * positive_part(safe_divide(x - both, sizes)) for x in (first, second)]
    return both + added[0] + added[1], jnp.minimum(a, b)


def _of_parts(T: Array, e: Array, weights: Array, exact: bool) -> _Sums:
    """For G units, each with r orthogonal rows T (G x r x k) and their residuals (G x r x s)."""
    leverage, k = (T**2).sum(2), T.shape[2]
    seen = 1 - leverage > jnp.finfo(T.dtype).eps ** 0.5
    gain = jnp.where(seen, lax.rsqrt(jnp.where(seen, 1 - leverage, 1)), 0)
    scores = ((gain[..., None] * e)[..., None] * T[:, :, None]).sum(1).reshape(len(T), -1)
    hidden = jnp.where(seen[..., None], 0, T).reshape(-1, k)
    a = matmul(T, weights)
    c = a * gain[..., None]
    total = (c**2).sum(1)
    if exact:
        # The meat is a sum of squares of normals whose covariance is diag(total) − qqᵀ.
        q = jnp.einsum("grj,grk->jgk", c, T, precision="highest")
        q = q if len(T) > k else q.swapaxes(1, 2)
        shared = (matmul(q.swapaxes(1, 2), q) ** 2).sum((1, 2))
        squares = (total * (total - 2 * (c**2 * leverage[..., None]).sum(1))).sum(0) + shared
    else:
        squares = (total * jnp.where(seen[..., None], a**2, 0).sum(1)).sum(0)
    return _Sums(inner(scores, scores), inner(hidden, hidden), squares)


def _is_affordable(G: int, r: int, k: int) -> bool:
    return G * k * k * (r + min(G, k)) <= _EXACT_WORK


def _multiplied(rows: Array, mixing: Array | None) -> Array:
    return rows if mixing is None else matmul(rows, mixing)


def _by_row(factors: tuple[Array, Array | None], e: Array, weights: Array) -> _Sums:
    (n, k), (rows, mixing) = (len(e), len(weights)), factors
    exact = _is_affordable(n, 1, k) and n * k <= _BLOCK

    def block(rows: Array, e: Array) -> tuple[_Sums, None]:
        return _of_parts(_multiplied(rows, mixing)[:, None], e[:, None], weights, exact), None

    return sum_blocks(block, rows, e, max(_BLOCK // k, 512))[0]


def _by_cluster(U: Array, e: Array, weights: Array, clusters: Clustering) -> _Sums:
    k, G = U.shape[1], clusters.count
    count, codes = min(G, _DECOMPOSED * k), clusters.codes
    traces, slots = clusters.sums((U**2).sum(1)), jnp.full(G, count, jnp.int32)
    slots = slots.at[lax.top_k(traces, count)[1]].set(jnp.arange(count, dtype=jnp.int32))
    T, rotated = _decomposed(U, e, codes if count == G else slots[codes], count, clusters.largest)
    heavy = _of_parts(T, rotated, weights, _is_affordable(count, T.shape[1], k))
    if count == G:
        return heavy

    # For the others, (1 − λ)^(−1/2) is 1 + λ/2 + 3λ²/8.
    light = (slots == count)[:, None]
    scores = term = jnp.where(light[..., None], clusters.sums(e[..., None] * U[:, None]), 0)
    for factor in (1 / 2, 3 / 4):
        along = (U[:, None] * term[clusters.codes]).sum(2, keepdims=True)
        term = factor * clusters.sums(along * U[:, None])
        scores += term
    scores = scores.reshape(G, -1)
    shares = jnp.where(light, clusters.sums(matmul(U, weights) ** 2), 0)
    squares = (shares**2 / jnp.where(light, 1 - traces[:, None], 1)).sum(0)
    return _Sums(heavy.meat + inner(scores, scores), heavy.unseen, heavy.squares + squares)


def _decomposed(U: Array, e: Array, codes: Array, count: int, largest: int) -> tuple[Array, Array]:
    """The first `count` clusters' rows and residuals, rotated so that the rows are orthogonal."""
    n, k = U.shape
    if largest < k:
        # A masked row repeats another's cluster. It comes last there, and may fall off the end.
        order = jnp.argsort(codes, stable=True)
        starts = jnp.searchsorted(codes[order], codes[order]).astype(order.dtype)
        at = codes[order], jnp.arange(n, dtype=order.dtype) - starts
        both = jnp.zeros((count, largest, k + e.shape[1]), U.dtype)
        both = both.at[at].set(jnp.column_stack([U, e])[order], mode="drop")
        vectors = lax.map(lambda x: eigenpairs(matmul(x[:, :k], x[:, :k].T))[1], both)
        both = matmul(vectors.swapaxes(1, 2), both)
        return both[..., :k], both[..., k:]

    def block(rows: Array, others: tuple[Array, Array]) -> tuple[Array, None]:
        products = rows[:, :, None] * jnp.column_stack([rows, others[0]])[:, None]
        return jax.ops.segment_sum(products, others[1], count), None

    sums = sum_blocks(block, U, (e, codes), max(_BLOCK // k**2, 4 * count))[0]
    values, vectors = lax.map(eigenpairs, sums[..., :k])
    lengths = safe_sqrt(jnp.where(values > jnp.finfo(U.dtype).eps * values[:, -1:], values, 0))
    rotated = matmul(vectors.swapaxes(1, 2), sums[..., k:])
    return vectors.swapaxes(1, 2) * lengths[..., None], safe_divide(rotated, lengths[..., None])
