"""Block Lanczos: how a few vectors lie along the eigenvectors of a matrix that only multiplies."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxmom.numerics.arrays import inner, matmul
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import eigenpairs, independent_columns, inverse_root


def ritz_pairs(
    multiply: Callable[[Array], Array], start: Array, steps: int, traced: bool = True
) -> tuple[Array, Array]:
    """Values and n x (steps·K) vectors that stand for a symmetric matrix's eigenpairs.

    They give startᵀ·f(matrix)·start exactly for a polynomial f of degree below 2·steps. Where the
    space runs out, the other pairs are 0.

    Args:
        multiply: by the matrix, of n x K.
        start: n x K.
        steps: how many times to multiply.
        traced: whether `multiply` can be traced.
    """

    def advance(step: Array | int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        basis, projected, latest = state
        block = _orthonormal(basis, latest)
        return _record(basis, projected, block, multiply(block), step)

    size = steps * start.shape[1]
    state = jnp.zeros((len(start), size), start.dtype), jnp.zeros((size, size), start.dtype), start
    if traced:
        state = lax.fori_loop(0, steps, advance, state)
    else:
        for step in range(steps):
            state = advance(step, state)
    return _rotate(*state[:2])


@stage
def _orthonormal(basis: Array, block: Array) -> Array:
    """What the block adds to the basis. A second round removes the rounding of the first."""

    def once(block: Array, _: None) -> tuple[Array, None]:
        rest = block - matmul(basis, inner(basis, block))
        products = inner(rest, rest)
        kept = independent_columns(products, (block**2).sum(0))
        return matmul(rest, inverse_root(products, kept).T), None

    return lax.scan(once, block, length=2)[0]


@stage
def _record(
    basis: Array, projected: Array, block: Array, product: Array, step: Array | int
) -> tuple[Array, Array, Array]:
    start = step * block.shape[1]
    basis = lax.dynamic_update_slice_in_dim(basis, block, start, 1)
    return (
        basis,
        lax.dynamic_update_slice_in_dim(projected, inner(basis, product), start, 1),
        product,
    )


@stage
def _rotate(basis: Array, projected: Array) -> tuple[Array, Array]:
    values, vectors = eigenpairs(jnp.triu(projected) + jnp.triu(projected, 1).T)
    return values, matmul(basis, vectors)
