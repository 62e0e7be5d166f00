"""X as at most min(n, p) standardised features, on which a ridge regression is the same."""

import jax.numpy as jnp
from jax import Array, lax

from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.preparation import is_wide
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import Matrix, staged
from jaxmom.numerics.columns import scan_columns
from jaxmom.numerics.products import PRODUCT_BLOCK, gram, join_strips, lower_strips
from jaxmom.numerics.pytrees import pytree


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
    lower: Array | None = None
    rank: Array | None = None

    @property
    def wide(self) -> bool:
        """Whether X has too many columns for least squares."""
        return self.lower is None

    @staged
    def coefficients(self, X: Matrix, rows: Rows, weights: Array) -> Array:
        """The K x p coefficients of X that give the same index as K x r `weights` of features."""
        if not self.wide:
            return weights * self.scales[None]
        dual = lax.linalg.triangular_solve(self.values, weights.T, left_side=True, lower=False)
        return scan_columns(_back_block, X, (rows, dual), dtype=rows.dtype)[1].T


def feature_memory(n: int, p: int, c: int) -> int:
    """About how many floats the features and a regression on them hold at once, beside X."""
    return 6 * n * n if is_wide(n, p, c) else 5 * p * p + 2 * n * p


@staged
def make_features(X: Matrix, rows: Rows) -> Features:
    """The features of X, in one pass over its columns."""
    if not is_wide(X.shape[0], X.shape[1], rows.width):
        _, (values, scales, loadings) = scan_columns(_tall_block, X, rows, dtype=rows.dtype)
        products = gram(values)
        lower = cholesky(products)
        pivots = jnp.diag(lower) ** 2 > jnp.finfo(rows.dtype).eps ** 0.6 * rows.count
        return Features(values, products, scales, loadings, lower, pivots.sum().astype(rows.dtype))
    strips, (scales, loadings) = scan_columns(
        _wide_block, X, rows, dtype=rows.dtype, least=PRODUCT_BLOCK
    )
    values = cholesky(join_strips(strips)).T
    return Features(values, gram(values), scales, loadings)


def cholesky(matrix: Array, ridge: Array | float = 0) -> Array:
    """The lower factor of a Gram matrix plus a ridge, and a jitter that outweighs its rounding."""
    jitter = 8 * jnp.finfo(matrix.dtype).eps * jnp.maximum(abs(matrix).sum(1).max(), 1)
    shifted = matrix + (ridge + jitter) * jnp.eye(len(matrix), dtype=matrix.dtype)
    # The transpose of a symmetric matrix is already in LAPACK's column order.
    return lax.linalg.cholesky(shifted.T, symmetrize_input=False)


def _tall_block(columns: Array, _: None, rows: Rows) -> tuple[None, tuple[Array, Array, Array]]:
    values, scales, loadings = rows.standardise(columns.T)
    return None, (values.T, scales, loadings.T)


def _wide_block(columns: Array, _: None, rows: Rows) -> tuple[list[Array], tuple[Array, ...]]:
    values, *rest = _tall_block(columns, None, rows)[1]
    return lower_strips(values.T), tuple(rest)


def _back_block(columns: Array, _: None, shared: tuple[Rows, Array]) -> tuple[None, Array]:
    values, scales = shared[0].standardise(columns.T)[:2]
    return None, scales[:, None] * matmul(values.T, shared[1])
