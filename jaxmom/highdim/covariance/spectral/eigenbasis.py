"""The eigenpairs of the standardised columns' Gram matrix, and a response's regression on them."""

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Description
from jaxmom.highdim.moments.spectrum import Line
from jaxmom.numerics.arrays import matmul, safe_divide
from jaxmom.numerics.blocks import Matrix, staged
from jaxmom.numerics.columns import scan_columns
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import eigenpairs, null_level
from jaxmom.numerics.products import PRODUCT_BLOCK, join_strips, lower_strips
from jaxmom.numerics.pytrees import pytree


@pytree
class Eigenbasis:
    """The eigenpairs of the Gram matrix, on the n − c dimensions that the basis leaves.

    Attributes:
        values: rising, with mean 1.
        vectors: a column for each.
        used: 1 for each, or 0 for one that stands for a row that does not count, and is itself 0.
    """

    rows: Rows
    values: Array
    vectors: Array
    used: Array
    description: Description


@pytree
class Regressed:
    """The regression behind some moments.

    Attributes:
        w: n x K, the responses' residuals.
        line, weights: the regression, and the weights on c² that gave its intercept.
        crowded: as in `Split`.
    """

    w: Array
    line: Line
    weights: Array
    crowded: Array


@staged
def eigenbasis_of(X: Matrix, rows: Rows) -> Eigenbasis:
    """Forms the Gram matrix in one pass over the columns, and decomposes it."""
    strips, kept = scan_columns(_gram_block, X, rows, dtype=rows.dtype, least=PRODUCT_BLOCK)
    return _decompose(strips, kept, rows)


def _gram_block(columns: Array, _: None, rows: Rows) -> tuple[list[Array], Array]:
    standardised, scales = rows.standardise(columns.T)[:2]
    return lower_strips(standardised), scales != 0


@stage
def _decompose(strips: list[Array], kept: Array, rows: Rows) -> Eigenbasis:
    c, free, p = rows.width, rows.free, jnp.maximum(kept.sum(), 1).astype(rows.dtype)
    gram = join_strips(strips) / p
    # The basis, and any row that does not count, get the eigenvalue −1. That sets them apart from
    # the other null directions.
    unused = matmul(rows.basis, rows.basis.T) / rows.count + jnp.diag(1 - rows.counted)
    values, vectors = eigenpairs(gram - unused)
    used = (~(values[c:] < -0.5)).astype(rows.dtype)
    values, vectors = jnp.where(values > null_level(values), values, 0)[c:], vectors[:, c:]
    # With its own sign, draws along a vector depend on neither LAPACK nor the order of the rows.
    vectors *= jnp.where((vectors**3).sum(0) < 0, -used, used)[None]
    # tr(R²)/p², less what sampling adds to each squared correlation.
    concentration = ((values**2).sum() / free - 1 + 1 / p) / free
    lengths = safe_divide(jnp.diag(gram), rows.remaining)
    norms = RowNorms(lengths, 1 / jnp.maximum(concentration, 1 / p), rows.mask)
    rank = (values > 0).sum().astype(rows.dtype)
    description = Description(kept, rank, norms, conditioning=values[-1])
    return Eigenbasis(rows, values, vectors, used, description)
