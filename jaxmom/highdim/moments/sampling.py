"""The closed-form sampling covariance of the moments, from each row's influence."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag

from jaxmom.highdim.moments.seam import Influence
from jaxmom.numerics.arrays import inner, matmul
from jaxmom.numerics.linalg import inverse_cholesky, positive_part


def outer_rows(a: Array, b: Array) -> Array:
    """Each row's outer product a_i·b_iᵀ, ravelled."""
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)


def normal_covariance(S: Array) -> Array:
    """D(S) = Cov(wwᵀ) for w ~ N(0, S), as K² x K²: D_{kl,rs} = S_kr·S_ls + S_ks·S_lr."""
    pairs = S[:, None, :, None] * S[None, :, None, :]
    return (pairs + pairs.swapaxes(2, 3)).reshape(S.size, S.size)


def influence_rows(basis: Array, w: Array, psi: Array) -> Array:
    """`Influence.rows`, from the projected responses w and Q's influence ψ (n x K²)."""
    rows = jnp.concatenate([outer_rows(basis, w), outer_rows(w, w), psi], axis=1)
    return rows - rows.mean(0, keepdims=True)


def row_covariance(a: Array, b: Array) -> Array:
    """The covariance between the column means of two sets of centred rows."""
    return inner(a, b) / float(len(a) * (len(a) - 1))


def add_to_quadratic(covariance: Array, block: Array) -> Array:
    """Adds a K² x K² block to Q's part of a covariance over the `Statistics`."""
    return covariance + jnp.pad(block, (len(covariance) - len(block), 0))


def sampling_covariance(influence: Influence, spread: Array) -> Array:
    """The covariance of the `Statistics`, given S: a first-order part, plus the degenerate one."""
    raw = row_covariance(influence.rows, influence.rows)
    first_order = _clip(add_to_quadratic(raw, -influence.excess), spread)
    return add_to_quadratic(first_order, influence.degenerate)


def _clip(covariance: Array, spread: Array) -> Array:
    """Makes it positive semidefinite where W is white, so that W's units do not matter."""
    size = len(spread)
    identity = jnp.eye((len(covariance) - 2 * size**2) // size, dtype=spread.dtype)
    # The ridge allows responses that are constant, or combinations of each other.
    variances = jnp.where(jnp.diag(spread) > 0, jnp.diag(spread), 1)
    regular = spread + jnp.diag(variances) * jnp.finfo(spread.dtype).eps ** 0.5
    inverse = inverse_cholesky(regular) if size > 1 else regular**-0.5

    def expand(root: Array, factor: float) -> Array:
        pairs = jnp.kron(root, root) * factor
        return block_diag(jnp.kron(identity, root), pairs, pairs)

    whiten, restore = expand(inverse, 2**-0.5), expand(matmul(regular, inverse.T), 2**0.5)
    white = positive_part(matmul(whiten, matmul(covariance, whiten.T)))
    return matmul(restore, matmul(white, restore.T))


def slope_coupling(
    basis: Array, rows: Array, along: Array, index: Array, index_noise: Array
) -> Array:
    """`Slopes.coupling` from the rows alone. The caller corrects the first row for noise.

    Args:
        basis: n x c.
        rows: `Influence.rows`.
        along: n x 1, each row's influence on BᵀΣB̂.
        index: n x 1, Bᵀx_i estimated without row i.
        index_noise: the variance of that estimate's error.
    """
    n, c = basis.shape
    own = jnp.concatenate([along, basis * index], axis=1)
    own = own - own.mean(0, keepdims=True)
    coupling = row_covariance(own, jnp.concatenate([rows, own], axis=1))
    return coupling.at[1:, -c:].add(-index_noise / n * jnp.eye(c, dtype=basis.dtype))
