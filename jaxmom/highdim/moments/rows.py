"""Fixed covariates: the intercept, and any others that are projected out of X and the responses."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.numerics.arrays import inner, matmul
from jaxmom.numerics.blocks import Matrix, head, scan_rows
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import independent_columns, inverse_root
from jaxmom.numerics.products import cross
from jaxmom.numerics.pytrees import pytree


@pytree
class Fixed:
    """The intercept and c − 1 fixed covariates C, made orthogonal in their order.

    Attributes:
        basis: n x c, with basisᵀbasis = n·I. Its first column is all ones.
        transform: c x c, with basis = [1, C]·transform. It maps coefficients on the basis to
            those on [1, C]. It is NaN in the row of a covariate that earlier ones determine.
    """

    basis: Array
    transform: Array


def fixed_covariates(n: int, covariates: Any, dtype: Any) -> Fixed:
    """`Fixed` for an n x (c − 1) matrix, a vector, or None for the intercept alone."""
    if covariates is None:
        return Fixed(np.ones((n, 1), dtype), np.ones((1, 1), dtype))  # pyright: ignore
    return _orthogonalise(covariates, np.ones((n, 1), dtype))


@stage
def _orthogonalise(covariates: Any, ones: Any) -> Fixed:
    n = len(ones)
    covariates = covariates.reshape(n, -1).astype(ones.dtype)
    shifted = covariates - covariates[:1]
    centred = shifted - shifted.mean(0, keepdims=True)
    covariance = inner(centred, centred) / n
    kept = independent_columns(covariance, jnp.diag(covariance))
    root = inverse_root(covariance, kept).T
    intercept = jnp.concatenate([ones[0], -matmul(covariates.mean(0), root)])
    others = jnp.pad(jnp.where(kept[:, None], root, jnp.nan), ((0, 0), (1, 0)))
    basis = jnp.concatenate([ones, matmul(centred, root)], axis=1)
    return Fixed(basis, jnp.concatenate([intercept[None], others]))


@stage
def project_out(basis: Array, W: Array) -> tuple[Array, Array]:
    """W's coefficients on the basis (c x K; first the means), and its residuals (n x K)."""
    shifted = W - W[:1]
    coefficients = inner(basis, shifted) / len(W)
    return coefficients.at[0].add(W[0]), shifted - matmul(basis, coefficients)


@pytree
class Centre:
    """X's regression on the basis. Sums are taken about one row, so a huge mean costs no digits.

    Attributes:
        pivot: that row, 1 x p.
        offsets: c x p, the coefficients of X − pivot.
    """

    pivot: Array
    offsets: Array

    @property
    def loadings(self) -> Array:
        """c x p, the coefficients of X. The first row holds the column means."""
        return self.offsets.at[:1].add(self.pivot)

    def residuals(self, block: Array, basis: Array) -> Array:
        """A block of X, with the fixed covariates projected out."""
        if len(self.offsets) == 1:
            return block - self.loadings
        return block - self.pivot - matmul(basis, self.offsets)


def pivot_row(X: Matrix, dtype: Any) -> Array:
    """The row about which sums over X are taken. No result depends on it."""
    return jax.lax.stop_gradient(head(X, 1)).astype(dtype)


def cross_sums(X: Matrix, columns: Array, pivot: Array) -> Array:
    """columnsᵀ(X − pivot), in one pass."""
    return scan_rows(_cross_block, X, columns, pivot, dtype=columns.dtype, least=64)[0]


def _cross_block(block: Array, columns: Array, pivot: Array) -> tuple[Array, None]:
    return cross(block - pivot, columns), None


def find_centre(X: Matrix, basis: Array) -> Centre:
    """The `Centre` of X, in one pass."""
    pivot = pivot_row(X, basis.dtype)
    return Centre(pivot, cross_sums(X, basis, pivot) / len(basis))


def take_columns(X: Matrix, columns: Any, dtype: Any) -> Array:
    """Those columns of X, in one pass."""
    return scan_rows(_take_block, X, None, columns, dtype=dtype)[1]


def _take_block(block: Array, _: None, columns: Array) -> tuple[None, Array]:
    return None, block[:, columns]
