"""The sampling covariance of Q̂ = wᵀHw, where the kernel H depends on all the rows of X.

Write Q̂ = S − Ŝ_e, with Ŝ_e = wᵀEw and E = I/ν − H on the ν residual dimensions. For a normal w and
an α of no special direction, w has covariance S_e·I + Q·G given X, where the Gram matrix G has mean
eigenvalue 1. That gives the variance in three traces. The rows add w's higher cumulants.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.moments.growth import Growth
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.sampling import (
    add_along,
    assemble_moments,
    influence_terms,
    normal_covariance,
    outer_rows,
)
from jaxmom.highdim.moments.seam import Influence, Moments, Statistics
from jaxmom.inference.covariance import Covariance
from jaxmom.numerics.arrays import cast, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.linalg import independent_columns, inverse_root, positive_part
from jaxmom.numerics.pytrees import pytree


@pytree
class Traces:
    """What the variance of Q̂ needs from its kernel.

    Attributes:
        noise, mixed, signal: tr(E²), tr(E²G) and tr(EGEG).
        adaptation: κ in a row's first-order influence 2·w·t − κ·t², where t is its index. It is 0
            for a known Σ, and 1 where the estimate follows the sample's own Σ in full.
    """

    noise: Array
    mixed: Array
    signal: Array
    adaptation: Array

    def variance(
        self, total: Array | float, signal: Array, noise: Array, free: Array | float
    ) -> Array:
        """Cov(Q̂) for a normal w, from D(S), D(Q) and D(S − Q), on `free` dimensions."""
        return (
            (total - 2 * noise + 2 * (1 - self.adaptation) * signal) / free
            + self.noise * noise
            + self.mixed * (total - noise - signal)
            + self.signal * signal
        )


def whitener(spread: Array) -> Array:
    """R with RᵀR = S⁻¹, over the responses that earlier ones do not determine."""
    if len(spread) == 1:
        return safe_divide(1, safe_sqrt(spread))
    return inverse_root(spread, independent_columns(spread, jnp.diag(spread)))


def whitened_squares(rotated: Array, spread: Array, free: Array | float) -> Array:
    """The squared lengths of the responses' components, whitened, with sum `free`."""
    white = (matmul(rotated, whitener(spread).T) ** 2).sum(1)
    return safe_divide(white, white.sum() / free)


def clip_quadratic(spread: Array, quadratic: Array) -> tuple[Array, Array]:
    """Q̂ made positive semidefinite, and S⁻¹Q̂ with its eigenvalues clipped to [0, 1].

    With the second as `share`, w·share is the regression of the index on w.
    """
    if len(spread) == 1:
        return jnp.maximum(quadratic, 0), jnp.clip(safe_divide(quadratic, spread), 0, 1)
    root = whitener(spread)
    white, restore = matmul(root, matmul(quadratic, root.T)), matmul(root, spread)
    identity = jnp.eye(len(root), dtype=root.dtype)
    positive, over = jax.vmap(positive_part)(jnp.stack([white, white - identity]))
    return (
        matmul(restore.T, matmul(positive, restore)),
        matmul(root.T, matmul(positive - over, restore)),
    )


def form_moments(
    rows: Rows,
    statistics: Statistics,
    w: Array,
    index: Array,
    traces: Traces,
    row_norms: RowNorms,
    diagonal: Array | None = None,
) -> Moments:
    """`Moments` for a quadratic form.

    Args:
        rows: the fit's.
        statistics: m, S and Q̂.
        w: n x K, the responses with the basis projected out.
        index: n x K, n·Σ_{j≠i} H_ij·w_j: each row's index, estimated from the other rows.
        traces: of the kernel.
        row_norms: passed on.
        diagonal: n·H_ii, unless it is zero.
    """
    n, spread, quadratic = rows.count, statistics.spread, statistics.quadratic
    _, share = clip_quadratic(spread, quadratic)
    explained = matmul(spread, share)
    total, signal, noise = map(normal_covariance, (spread, explained, spread - explained))

    # t² is too noisy to use, so its regression on w stands in for it.
    fitted = matmul(w, share) * safe_sqrt(traces.adaptation)
    psi = outer_rows(w, index) + outer_rows(index, w) - outer_rows(fitted, fitted)
    signs = np.array([[0, 1, 0], [1, 0, 0], [0, 0, -1]])
    normal_rows = normal_products(rows, [w, index, fitted], signs, signs)
    if diagonal is not None:
        psi += diagonal[:, None] * (outer_rows(w, w) - spread.reshape(1, -1))
        normal_rows += rows.mean(diagonal**2) * total / n
    terms = influence_terms(rows, w, psi)
    from_rows = rows.covariance(terms.quadratic, terms.quadratic)

    # The rows miss some cumulants of the index, so they may add to the variance but not cut it.
    cumulants = _only_upwards(from_rows - normal_rows, spread)
    degenerate = (traces.noise - 1 / rows.free) * noise
    first_order = traces.variance(total, signal, noise, rows.free) - degenerate + cumulants
    influence = Influence(terms, from_rows - first_order, degenerate)
    # D(S), D(Q) and D(S − Q), as multiples of (N², NQ, Q²).
    multiples = jnp.asarray([[2, 4, 2], [0, 0, 2], [2, 0, 0]], w.dtype)
    growth = Growth.of(w, *traces.variance(multiples[0], multiples[1], multiples[2], rows.free))
    moments = assemble_moments(rows, statistics, influence, row_norms)
    return dataclasses.replace(moments, growth=growth, index=index)


def form_coupling(
    rows: Rows,
    moments: Moments,
    noise: Array,
    along: Array | float = 0,
    carried: Array | None = None,
) -> Covariance:
    """`Slopes.coupling` where the slopes regress on X in part.

    Args:
        rows, moments: for one response.
        noise: the variance of a standardised column's slope. Q̂ moves by twice the error along B.
        along: what the variance of that error holds beyond the noise.
        carried: the covariance of `Slopes.carried`.
    """
    statistics, known, c = moments.statistics, moments.covariance, rows.width
    spread, quadratic = statistics.spread[0, 0], statistics.quadratic[0, 0]
    sizes = (*known.sizes, ("along", 1), ("loadings", c), *[("carried", c)] * (carried is not None))
    coupling = Covariance(jnp.zeros((sum(size for _, size in sizes),) * 2, rows.dtype), sizes)
    shared = 2 * (jnp.clip(quadratic, 0, spread) * noise + along)
    skew = known.block("mean", "quadratic") / 2
    coupling = add_along(coupling, mean=skew, spread=shared, quadratic=shared, along=along)
    # The index's own mean cancels from a fixed covariate's error, as far as it is surely there.
    sure = jnp.clip(quadratic - safe_sqrt(known.scalar("quadratic")), 0, spread)
    for name in ("mean", "loadings"):
        coupling = coupling.add(name, "loadings", sure / rows.count * jnp.eye(c, dtype=rows.dtype))
    return coupling if carried is None else coupling.add("carried", "carried", carried)


def _only_upwards(covariance: Array, spread: Array) -> Array:
    """The positive part of a K² x K² covariance, taken where the responses are white."""
    if len(spread) == 1:
        return jnp.maximum(covariance, 0)
    root = whitener(spread)
    whiten, restore = (jnp.kron(x, x) for x in (root, matmul(spread, root.T)))
    white = positive_part(matmul(whiten, matmul(covariance, whiten.T)))
    return matmul(restore, matmul(white, restore.T))


def normal_products(
    rows: Rows, blocks: list[Array], first: np.ndarray, second: np.ndarray
) -> Array:
    """The covariance between the means of two sums of products, for jointly normal n x K blocks.

    Entry [a, b] of `first` or `second` is that sum's weight on `outer_rows` of blocks a and b.
    """
    size, joined = blocks[0].shape[1], jnp.hstack(blocks)
    left, right = (np.kron(x.reshape(1, -1), np.eye(size**2)) for x in (first, second))
    pairs = normal_covariance(rows.covariance(joined, joined)).reshape((len(blocks), size) * 4)
    pairs = pairs.transpose(0, 2, 1, 3, 4, 6, 5, 7).reshape(left.shape[1], -1) * rows.count
    return matmul(cast(left, rows.dtype), matmul(pairs, cast(right.T, rows.dtype)))
