"""The closed-form sampling covariance of the moments, from each row's influence."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag

from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Influence, Moments, Statistics
from jaxmom.inference.covariance import Covariance
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.linalg import inverse_cholesky, positive_part


def outer_rows(a: Array, b: Array) -> Array:
    """Each row's outer product a_i·b_iᵀ, ravelled."""
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)


def normal_covariance(S: Array) -> Array:
    """D(S) = Cov(wwᵀ) for w ~ N(0, S), as K² x K²: D_{kl,rs} = S_kr·S_ls + S_ks·S_lr."""
    pairs = S[:, None, :, None] * S[None, :, None, :]
    return (pairs + pairs.swapaxes(2, 3)).reshape(S.size, S.size)


def influence_terms(rows: Rows, w: Array, psi: Array) -> Statistics:
    """`Influence.terms`, from the responses' residuals w and Q's influence ψ (n x K²)."""
    return Statistics(*map(rows.centre, (outer_rows(rows.basis, w), outer_rows(w, w), psi)))


def first_order_covariance(rows: Rows, influence: Influence) -> Covariance:
    """The terms' covariance less the excess. It need not be positive semidefinite."""
    raw = Covariance.of_terms(influence.terms, rows.count * (rows.count - 1))
    return raw.add("quadratic", "quadratic", -influence.excess)


def sampling_covariance(rows: Rows, influence: Influence, spread: Array) -> Covariance:
    """The covariance of the `Statistics`, given S: a first-order part, plus the degenerate one."""
    first_order = first_order_covariance(rows, influence)
    clipped = first_order.with_matrix(_clip(first_order.matrix, spread, rows.width))
    return clipped.add("quadratic", "quadratic", influence.degenerate)


def assemble_moments(
    rows: Rows, statistics: Statistics, influence: Influence, row_norms: RowNorms
) -> Moments:
    """`Moments` with the covariance that the influence gives."""
    covariance = sampling_covariance(rows, influence, statistics.spread)
    return Moments(statistics, covariance, influence, row_norms)


def _clip(covariance: Array, spread: Array, width: int) -> Array:
    """Makes it positive semidefinite where W is white, so that W's units do not matter."""
    size, identity = len(spread), jnp.eye(width, dtype=spread.dtype)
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
    rows: Rows, terms: Statistics, along: Array, index: Array, index_noise: Array
) -> Covariance:
    """`Slopes.coupling` from the rows alone. The caller corrects the blocks of "along" for noise.

    Args:
        rows: the fit's.
        terms: `Influence.terms`.
        along: n x 1, each row's influence on BᵀΣB̂.
        index: n x 1, Bᵀx_i estimated without row i.
        index_noise: the variance of that estimate's error.
    """
    own = {"along": rows.centre(along), "loadings": rows.centre(rows.basis * index)}
    coupling = Covariance.of_terms(vars(terms) | own, rows.count * (rows.count - 1))
    identity = jnp.eye(rows.width, dtype=rows.dtype)
    return coupling.add("loadings", "loadings", -index_noise / rows.count * identity)


def along_pairs(moments: Moments) -> dict[str, Array]:
    """The covariances of "along" where Q̂ is a sum over pairs: it is half Q̂'s first-order error."""
    halves = {name: moments.covariance.block(name, "quadratic") / 2 for name in ("mean", "spread")}
    first_order = moments.covariance.block("quadratic") - moments.influence.degenerate
    return halves | {"quadratic": first_order / 2, "along": first_order / 4}


def add_along(coupling: Covariance, **changes: Array | float) -> Covariance:
    """Adds to the covariances of "along" with the named errors."""
    for name, change in changes.items():
        coupling = coupling.add("along", name, change)
    return coupling


def pair_coupling(
    rows: Rows, moments: Moments, index: Array, slope_noise: Array, index_noise: Array
) -> Covariance:
    """`Slopes.coupling` where Q̂ is a sum over pairs.

    Args:
        rows, index, index_noise: as in `slope_coupling`.
        moments: for one response.
        slope_noise: the multiple of Σ⁻¹ in `Slopes.noise`.
    """
    terms = moments.influence.terms
    coupling = slope_coupling(rows, terms, terms.quadratic / 2, index, index_noise)
    for name, value in along_pairs(moments).items():
        coupling = coupling.set("along", name, value)
    return add_along(coupling, along=-slope_noise * jnp.maximum(moments.statistics.quadratic, 0))
