"""X as at most min(n, p) standardised features, on which a ridge regression is the same."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import Matrix, staged
from jaxmom.numerics.columns import scan_columns
from jaxmom.numerics.pytrees import pytree
from jaxmom.numerics.symmetric import join_strips, lower_strips, standardise

# Columns in a block of the Gram product.
_PRODUCT_COLUMNS = 2048


@pytree
class Features:
    """X's columns, with the fixed covariates projected out and with variance 1.

    Attributes:
        values: r x n. Those columns or, if `wide`, a triangular root of their n x n Gram matrix.
        products: r x r, values·valuesᵀ.
        scales: p, what each column was multiplied by: 0 for one that the basis determines.
        loadings: p x c, X's coefficients on the basis.
        lower, rank: the Cholesky factor of `products`, and its rank. None if `wide`.
    """

    values: Array
    products: Array
    scales: Array
    loadings: Array
    lower: Any = None
    rank: Any = None

    @property
    def wide(self) -> bool:
        """Whether X has too many columns for least squares."""
        return self.lower is None

    @staged
    def coefficients(self, X: Matrix, basis: Array, weights: Array) -> Array:
        """The K x p coefficients of X that give the same index as K x r `weights` of features."""
        if not self.wide:
            return weights * self.scales[None]
        dual = lax.linalg.triangular_solve(self.values, weights.T, left_side=True, lower=False)
        return scan_columns(_back_block, X, (basis, dual), dtype=basis.dtype)[1].T


def is_wide(n: int, p: int, c: int) -> bool:
    """Whether least squares on p columns and c fixed covariates leaves under two residuals."""
    return p > n - c - 2


def memory(n: int, p: int, c: int) -> int:
    """About how many floats the features and a regression on them hold at once, beside X."""
    return 6 * n * n if is_wide(n, p, c) else 5 * p * p + 2 * n * p


@staged
def make_features(X: Matrix, basis: Array) -> Features:
    """The features of X, in one pass over its columns."""
    if not is_wide(X.shape[0], X.shape[1], basis.shape[1]):
        _, (values, scales, loadings) = scan_columns(_tall_block, X, basis, dtype=basis.dtype)
        products = join_strips(lower_strips(values))
        lower = cholesky(products)
        pivots = jnp.diag(lower) ** 2 > jnp.finfo(basis.dtype).eps ** 0.6 * len(basis)
        return Features(values, products, scales, loadings, lower, pivots.sum().astype(basis.dtype))
    strips, (scales, loadings) = scan_columns(
        _wide_block, X, basis, dtype=basis.dtype, least=_PRODUCT_COLUMNS
    )
    values = cholesky(join_strips(strips)).T
    return Features(values, join_strips(lower_strips(values)), scales, loadings)


def cholesky(matrix: Array, ridge: Array | float = 0) -> Array:
    """The lower factor of a Gram matrix plus a ridge, and a jitter that outweighs its rounding."""
    jitter = 8 * jnp.finfo(matrix.dtype).eps * jnp.maximum(abs(matrix).sum(1).max(), 1)
    shifted = matrix + (ridge + jitter) * jnp.eye(len(matrix), dtype=matrix.dtype)
    # The transpose of a symmetric matrix is already in LAPACK's column order.
    return lax.linalg.cholesky(shifted.T, symmetrize_input=False)


def _tall_block(columns: Array, _: Any, basis: Array) -> tuple[None, tuple[Array, Array, Array]]:
    values, scales = standardise(columns, basis)
    return None, (values, scales, matmul(columns, basis) / len(basis))


def _wide_block(columns: Array, _: Any, basis: Array) -> tuple[list[Array], tuple[Array, ...]]:
    values, *rest = _tall_block(columns, None, basis)[1]
    return lower_strips(values.T), tuple(rest)


def _back_block(columns: Array, _: Any, shared: tuple[Array, Array]) -> tuple[None, Array]:
    values, scales = standardise(columns, shared[0])
    return None, scales[:, None] * matmul(values, shared[1])
