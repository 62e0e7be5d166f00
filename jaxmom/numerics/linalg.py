"""Factorisations that stay finite, and differentiable, on singular matrices."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.serial import serial

# Each LAPACK call is `serial`, and has a derivative rule made of products alone.
_eigh, _invert = (
    serial(lambda matrix: tuple(jnp.linalg.eigh(matrix))),
    serial(lambda matrix: jnp.linalg.inv(matrix)),
)


@serial
def _invert_factor(matrix: Array) -> Array:
    lower = lax.linalg.cholesky(matrix)
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)


@jax.custom_jvp
def inverse_cholesky(matrix: Array) -> Array:
    """The lower-triangular R with RᵀR = matrix⁻¹."""
    return _invert_factor(matrix)


@inverse_cholesky.defjvp
def _inverse_cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # R·A·Rᵀ = I, and dR·R⁻¹ is lower-triangular.
    root = inverse_cholesky(primals[0])
    change = matmul(root, matmul((tangents[0] + tangents[0].T) / 2, root.T))
    size, dtype = len(root), root.dtype
    lower_half = jnp.tri(size, dtype=dtype) - jnp.eye(size, dtype=dtype) / 2
    return root, -matmul(change * lower_half, root)


def inverse_root(covariance: Array, kept: Array) -> Array:
    """`inverse_cholesky` of the kept rows and columns, with zeros in the others."""
    pairs = kept[:, None] & kept[None, :]
    identity = jnp.eye(len(kept), dtype=covariance.dtype)
    return jnp.where(pairs, inverse_cholesky(jnp.where(pairs, covariance, identity)), 0)


def independent_columns(covariance: Array, variances: Array) -> Array:
    """Which columns are not combinations of earlier ones, at the precision of the float type.

    Args:
        covariance: of the columns.
        variances: what each column's remainder is compared with: its diagonal entry, or its
            variance before other things were projected out.
    """
    covariance, variances = lax.stop_gradient((covariance, variances))
    scale = safe_divide(1, safe_sqrt(variances))
    correlation = covariance * scale[:, None] * scale[None, :]
    ridge = 4 * jnp.finfo(covariance.dtype).eps * jnp.maximum(abs(correlation).sum(1).max(), 4)
    root = inverse_cholesky(correlation + ridge * jnp.eye(len(scale), dtype=scale.dtype))
    # ridge·|row j|² is the share of pivot j that the ridge supplied: near 1 for a dependent column.
    # NaN counts as independent, so that bad data reach the status.
    return ~(ridge * (root * root).sum(1) > 0.1)


@jax.custom_jvp
def positive_part(matrix: Array) -> Array:
    """A symmetric matrix with its negative eigenvalues set to 0."""
    values, vectors = _eigh(matrix)
    return matmul(vectors * jnp.maximum(values, 0)[None], vectors.T)


@positive_part.defjvp
def _positive_part_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Divided differences of max(x, 0) are bounded, where eigh's own derivative is NaN at ties.
    values, vectors = _eigh(lax.stop_gradient(primals[0]))
    positive = jnp.maximum(values, 0)
    ratios = safe_divide(
        positive[:, None] + positive[None, :], abs(values)[:, None] + abs(values)[None, :]
    )
    rotated = matmul(vectors.T, matmul(tangents[0], vectors))
    return positive_part(primals[0]), matmul(vectors, matmul(ratios * rotated, vectors.T))


def solve(matrix: Array, right: Array) -> Array:
    """matrix⁻¹·right. Up to two unknowns it is plain arithmetic, which is quicker to compile."""
    if len(matrix) == 1:
        return right / matrix[0, 0]
    if len(matrix) == 2:
        (a, b), (c, d) = matrix
        return jnp.stack([d * right[0] - b * right[1], a * right[1] - c * right[0]]) / (
            a * d - b * c
        )
    return matmul(_inverse(matrix), right)


_inverse = jax.custom_jvp(_invert)


@_inverse.defjvp
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = _inverse(primals[0])
    return inverse, -matmul(inverse, matmul(tangents[0], inverse))


@jax.custom_jvp
def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """`eigh`, with derivatives that stay finite where eigenvalues repeat.

    They leave out the rotation within a repeated eigenvalue's space. That is exact for the null
    space of a Gram matrix, which no change in the rows splits to first order.
    """
    vectors, values = lax.linalg.eigh(matrix, symmetrize_input=False)
    return values, vectors


@eigenpairs.defjvp
def _eigenpairs_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = eigenpairs(primals[0])
    rotated = matmul(vectors.T, matmul(tangents[0], vectors))
    gaps = values[None, :] - values[:, None]
    tied = abs(gaps) <= null_level(values)
    turns = safe_divide(1, jnp.where(tied, 0, gaps)) * rotated
    return (values, vectors), (jnp.diag(rotated), matmul(vectors, turns))


def null_level(values: Array) -> Array:
    """The size below which one of these rising eigenvalues is rounding error."""
    return 16 * jnp.finfo(values.dtype).eps * jnp.maximum(values[-1], 1)
