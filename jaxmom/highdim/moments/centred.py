"""`Rows.residualise` for a matrix that is read a block at a time."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial

from jaxmom.highdim.moments.rows import Rows
from jaxmom.numerics.arrays import keep, matmul
from jaxmom.numerics.blocks import BlockFunction, Matrix, scan_rows, take_rows
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import independent_columns
from jaxmom.numerics.products import PRODUCT_BLOCK, cross, gram
from jaxmom.numerics.pytrees import pytree


@pytree
class Centred:
    """X, with its fixed covariates to be projected out of each block.

    Attributes:
        loadings: c x p, X's coefficients on the basis. The first row holds the column means.
    """

    X: Matrix
    rows: Rows
    loadings: Array

    def scan(
        self, fn: BlockFunction, by_row: Any = None, shared: Any = None, least: int = PRODUCT_BLOCK
    ) -> tuple[Any, Any]:
        """`scan_rows` over X's residuals, which are 0 in the rows that do not count."""
        by_row, shared = (self.rows.basis, by_row), (Partial(fn), self.loadings, shared)
        return scan_about(self.loadings[:1], _residuals, self.X, self.rows, by_row, shared, least)

    def cross(self, w: Array) -> Array:
        """wᵀX, for columns w that are residuals themselves."""
        return scan_about(self.loadings[:1], _cross, self.X, self.rows, w)[0]

    def times(self, vectors: Array) -> Array:
        """X's residuals times each of K x p vectors: n x K."""
        product = scan_about(self.loadings[:1], _times, self.X, self.rows, None, vectors)[1]
        return product if self.rows.width == 1 else self.rows.residualise(product)[1]

    def covariance(self) -> tuple[Array, Array]:
        """The residuals' covariance, and which columns are independent of the earlier ones."""
        return _covariance(self.scan(_gram)[0], self.rows, self.loadings)


def scan_about(
    pivot: Array,
    fn: BlockFunction,
    X: Matrix,
    rows: Rows,
    by_row: Any = None,
    shared: Any = None,
    least: int = 64,
) -> tuple[Any, Any]:
    """`scan_rows` over X − pivot, with 0 in the rows that do not count."""
    shared = (Partial(fn), pivot, shared)
    return scan_rows(_shifted, X, (rows.mask, by_row), shared, dtype=rows.dtype, least=least)


def centre_and_cross(X: Matrix, rows: Rows, *others: Array) -> tuple[Array, list[Array]]:
    """One pass: `Centred.loadings`, and wᵀX for each other set of residuals w."""
    pivot = _pivot(X, rows)
    sums, *crossed = scan_about(pivot, _cross, X, rows, [rows.basis, *others])[0]
    return _loadings(sums, rows, pivot), crossed


def cross_residuals(X: Matrix, rows: Rows, w: Array, least: int = PRODUCT_BLOCK) -> Array:
    """wᵀX in one pass, for columns w that are residuals on the basis."""
    return scan_about(_pivot(X, rows), _cross, X, rows, w, least=least)[0]


def centre_on(X: Matrix, rows: Rows) -> Centred:
    """X as `Centred`, in one pass."""
    return Centred(X, rows, centre_and_cross(X, rows)[0])


def _pivot(X: Matrix, rows: Rows) -> Array:
    """A row about which to take sums, so that a huge mean costs no digits."""
    return lax.stop_gradient(take_rows(X, rows.first)).astype(rows.dtype)


@stage
def _loadings(sums: Array, rows: Rows, pivot: Array) -> Array:
    return (sums / rows.count).at[:1].add(pivot)


@stage
def _covariance(total: Array, rows: Rows, loadings: Array) -> tuple[Array, Array]:
    covariance = total / rows.free
    whole = jnp.diag(covariance) + (loadings[1:] ** 2).sum(0)
    return covariance, independent_columns(covariance, whole)


def _shifted(block: Array, by_row: tuple[Array | None, Any], shared: tuple) -> tuple[Any, Any]:
    (mask, by_row), (fn, pivot, shared) = by_row, shared
    return fn(keep(mask, block - pivot), by_row, shared)


def _residuals(block: Array, by_row: tuple[Array, Any], shared: tuple) -> tuple[Any, Any]:
    (basis, by_row), (fn, loadings, shared) = by_row, shared
    if len(loadings) > 1:
        block -= matmul(basis[:, 1:], loadings[1:])
    return fn(block, by_row, shared)


def _cross(block: Array, columns: Array | list[Array], _: None) -> tuple[Any, None]:
    return jax.tree.map(lambda x: cross(block, x), columns), None


def _times(block: Array, _: None, vectors: Array) -> tuple[None, Array]:
    return None, matmul(block, vectors.T)


def _gram(block: Array, *_: None) -> tuple[Array, None]:
    return gram(block.T), None
