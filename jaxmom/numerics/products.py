"""Products with a block of rows, each written so that it reads the block once."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxmom.numerics.arrays import add_up, matmul

# Rows in a block that is multiplied by a square matrix, or columns in one of an n x n product.
PRODUCT_BLOCK = 2048
# Side of the tiles in which symmetric and triangular products skip their redundant half.
_TILE = 192


def cross(block: Array, columns: Array) -> Array:
    """columnsᵀ·block."""
    if jax.default_backend() != "cpu" and columns.shape[1] == 1:
        # A GPU fuses this with the centring, where a library product needs the block stored.
        return (columns * block).sum(0, keepdims=True)
    return matmul(columns.T, block)


def _norms(block: Array, weights: Array) -> Array:
    return (block * block * weights[None]).sum(1)


def _products(block: Array, vectors: Array) -> Array:
    return matmul(block, vectors.T)


@custom_vmap
def _fused(block: Array, weights: Array, vectors: Array) -> tuple[Array, Array]:
    if len(vectors) > 1:
        return _norms(block, weights), _products(block, vectors)
    zero = jnp.zeros((), block.dtype)

    def sums(terms: list[Array]) -> Any:
        return lax.reduce(terms, [zero] * 2, lambda a, b: [a[0] + b[0], a[1] + b[1]], [1])

    # Adding four slices first shortens the chain of dependent additions that limits a CPU.
    terms = [block * block * weights[None], block * vectors]
    quarter = block.shape[1] // 4
    norms, products = sums(
        [add_up([x[:, i * quarter : (i + 1) * quarter] for i in range(4)]) for x in terms]
    )
    if block.shape[1] % 4:
        more_norms, more_products = sums([x[:, 4 * quarter :] for x in terms])
        norms, products = norms + more_norms, products + more_products
    return norms, products[:, None]


@_fused.def_vmap
def _apart(size: int, is_batched: Any, block: Array, *others: Array) -> Any:
    # A batch of vectors is one matrix product, and leaves the norms unbatched.
    outputs, flags = [], []
    for fn, other, flag in zip((_norms, _products), others, is_batched[1:], strict=True):
        axes = [0 if x else None for x in (is_batched[0], flag)]
        flags.append(0 in axes)
        outputs.append((jax.vmap(fn, axes) if flags[-1] else fn)(block, other))
    return tuple(outputs), tuple(flags)


@jax.custom_jvp
def norms_and_products(block: Array, weights: Array, vectors: Array) -> tuple[Array, Array]:
    """Σ_j weights_j·block_ij², and block·vectorsᵀ. For one vector, both come from one loop."""
    return _fused(block, weights, vectors)


@norms_and_products.defjvp
def _norms_and_products_jvp(primals: Any, tangents: Any) -> Any:
    def plain(block: Array, weights: Array, vectors: Array) -> tuple[Array, Array]:
        return _norms(block, weights), _products(block, vectors)

    # The value comes from the function itself, so that any batch axis is in the same place.
    return norms_and_products(*primals), jax.jvp(plain, primals, tangents)[1]


def _tiles(size: int) -> list[tuple[int, int]]:
    # Past four tiles each one saves less, so they are twice as large.
    count = max(min(size // _TILE, 4), min(size // (2 * _TILE), 8), 1)
    return [(size * i // count, size * (i + 1) // count) for i in range(count)]


def lower_strips(rows: Array, weights: Array | None = None) -> list[Array]:
    """The strips of `gram` that reach the diagonal. They can be summed over blocks."""
    # XLA copies every slice that it multiplies, so each strip is built from slices it can share.
    parts = [rows[start:end] for start, end in _tiles(len(rows))]
    left = parts if weights is None else [part * weights[None] for part in parts]
    return [jnp.hstack([matmul(a, b.T) for b in parts[: i + 1]]) for i, a in enumerate(left)]


def join_strips(strips: list[Array]) -> Array:
    """The symmetric matrix that `lower_strips` describes."""
    if len(strips) == 1:
        return strips[0]
    size = strips[-1].shape[1]
    lower = jnp.concatenate([jnp.pad(x, ((0, 0), (0, size - x.shape[1]))) for x in strips])
    return jnp.where(jnp.tri(size, dtype=bool), lower, lower.T)


def gram(rows: Array, weights: Array | None = None) -> Array:
    """rows·diag(weights)·rowsᵀ. XLA does not use the symmetry, so this computes half the tiles."""
    return join_strips(lower_strips(rows, weights))


def triangular_norms(block: Array, lower: Array) -> Array:
    """|lower·x|² for each row x of the block, skipping the zeros of a lower-triangular matrix."""
    parts = [
        (matmul(block[:, :end], lower[start:end, :end].T) ** 2).sum(1)
        for start, end in _tiles(len(lower))
    ]
    return add_up(parts)
