"""A known Σ: the poster's Cases I and II, in two passes over X and with no n x n matrix."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Centre, pivot_row, project_out
from jaxmom.highdim.moments.sampling import (
    influence_rows,
    normal_covariance,
    outer_rows,
    sampling_covariance,
    slope_coupling,
)
from jaxmom.highdim.moments.seam import Influence, Moments, Precision, Slopes, Statistics
from jaxmom.numerics.arrays import float_type, inner, matmul, safe_divide
from jaxmom.numerics.blocks import Matrix, as_matrix, scan_rows, staged
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import inverse_root
from jaxmom.numerics.products import cross, norms_and_products, triangular_norms
from jaxmom.numerics.pytrees import pytree


@pytree
class Known:
    """Σ is known. Any p will do.

    Attributes:
        sigma: a scalar, the diagonal or the whole matrix. With fixed covariates, it is the
            covariance of X given them. A column of variance 0 is left out.
    """

    sigma: Any

    adjusts: ClassVar[bool] = True

    def prepare(self, X: Matrix, basis: Array) -> "KnownDesign":
        """Factorises Σ. The column means and row norms come with the responses' two passes."""
        sigma = self.sigma if hasattr(self.sigma, "ndim") else np.asarray(self.sigma, basis.dtype)
        p = X.shape[1]
        if sigma.shape not in ((), (p,), (p, p)):
            raise ValueError(f"Σ has shape {sigma.shape}, but X has {p} columns.")
        return KnownDesign(X, basis, _factorise(sigma, p, basis.dtype))

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return 4 * p * p if np.ndim(self.sigma) == 2 else 20 * (n + p)


@functools.partial(stage, static=(1, 2))
def _factorise(sigma: Any, p: int, dtype: Any) -> Precision:
    sigma = sigma.astype(dtype)
    if sigma.ndim == 2:
        return Precision(inverse_root(sigma, jnp.diag(sigma) != 0))
    variances = jnp.broadcast_to(sigma, (p,))
    return Precision(jnp.where(variances == 0, 0, jnp.where(variances == 0, 1, variances) ** -0.5))


@pytree
class Projections:
    """The result of the two passes, where z_i is row i, centred and whitened, and s = Zᵀw.

    Attributes:
        mean, w: W's coefficients on the basis, and its residuals.
        centre: X's regression on the basis.
        solved: K x p, wᵀXΣ⁻¹.
        norms: n, d_i = |z_i|².
        products: n x K, z_iᵀs.
    """

    mean: Array
    w: Array
    centre: Centre
    solved: Array
    norms: Array
    products: Array


@pytree
class KnownDesign:
    """X with a factorised Σ, which is either known or estimated from other rows."""

    X: Matrix
    basis: Array
    precision: Precision

    @staged
    def moments(self, W: Array) -> Moments:
        """The moments of W. Q̂ is exactly unbiased, and unchanged by shifting X or W."""
        return known_moments(self.basis, self.precision, self.project(W))

    def project(self, W: Array) -> Projections:
        """Makes the two passes."""
        X, basis, dtype = self.X, self.basis, self.basis.dtype
        mean, w = project_out(basis, W)
        pivot = pivot_row(X, dtype)
        sums, _ = scan_rows(_first_pass, X, (basis, w), pivot, dtype=dtype, least=64)
        centre, solved, shared = _between_passes(self.precision, pivot, sums, len(W))
        least = 64 if self.precision.root.ndim == 1 else 1024
        _, (norms, products) = scan_rows(_second_pass, X, basis, shared, dtype=dtype, least=least)
        return Projections(mean, w, centre, solved, norms, products)


def _first_pass(block: Array, rows: tuple[Array, Array], pivot: Array) -> tuple[Any, None]:
    return [cross(block - pivot, columns) for columns in rows], None


@functools.partial(stage, static=(3,))
def _between_passes(precision: Precision, pivot: Array, sums: Any, n: int) -> Any:
    centre, solved = Centre(pivot, sums[0] / n), precision.solve(sums[1])
    return centre, solved, (centre, precision.root, solved)


def _second_pass(block: Array, basis: Array, shared: Any) -> tuple[None, tuple[Array, Array]]:
    centre, root, solved = shared
    if root.ndim == 2:
        block = centre.residuals(block, basis)
        return None, (triangular_norms(block, root), matmul(block, solved.T))
    block, others = block - centre.loadings[:1], centre.offsets[1:]
    norms, products = norms_and_products(block, root**2, solved)
    if len(others):
        # Expanding |x − Γᵀc|² saves writing the residuals out.
        weighted, basis = others * (root**2)[None], basis[:, 1:]
        change = matmul(basis, matmul(others, weighted.T)) - 2 * matmul(block, weighted.T)
        norms += (basis * change).sum(1)
        products -= matmul(basis, matmul(others, solved.T))
    return None, (norms, products)


@stage
def known_moments(
    basis: Array, precision: Precision, passes: Projections, dimension: Array | None = None
) -> Moments:
    """`Moments` from the two passes.

    Args:
        basis, precision, passes: as in `KnownDesign`.
        dimension: tr((Σ̃⁻¹Σ)²), where the precision is an estimate Σ̃⁻¹. It defaults to p.
    """
    (n, c), w, d = basis.shape, passes.w, passes.norms
    size, free = w.shape[1], float(n - c)
    p = precision.kept.sum().astype(w.dtype)
    dimension = p if dimension is None else dimension
    total = inner(w, w)
    spread = total / free

    # With the intercept alone, this is the U-statistic of ¼(W₁−W₂)(W₃−W₄)ᵀ·(X₁−X₂)ᵀΣ⁻¹(X₃−X₄).
    # In general it takes off what each row adds by itself: d_i has mean (1 − h_i)·Σd/(n − c).
    remaining = 1 - (basis**2).sum(1) / n
    inflation = n / max(n - 2 * c, 1)
    own = inflation * (d - remaining * d.sum() / free) + d.sum() / free
    pairs = inner(w, passes.products - own[:, None] * w)
    count = (free - 1) * (free + 2 - 2 * inflation * (remaining**2).sum() / free)
    quadratic = (pairs + pairs.T) / (2 * count)

    index = (passes.products - d[:, None] * w) / free
    psi = outer_rows(w, index) + outer_rows(index, w)
    degenerate = dimension * normal_covariance(spread) / (free * (free + 1))
    influence = Influence(influence_rows(basis, w, psi), 2 * degenerate, degenerate)
    moments = Moments(
        Statistics(passes.mean, spread, quadratic),
        sampling_covariance(influence, spread),
        influence,
        RowNorms(safe_divide(d, remaining), dimension),
    )
    if size > 1:
        return moments
    noise = Precision(precision.root, spread[0, 0] / free)
    coupling = pair_coupling(moments, basis, index, noise.scale, dimension * noise.scale)
    slopes = Slopes(
        passes.solved[0] / free, precision.kept, passes.centre.loadings, noise, coupling
    )
    return dataclasses.replace(moments, slopes=slopes)


def pair_coupling(
    moments: Moments, basis: Array, index: Array, slope_noise: Any, index_noise: Any
) -> Array:
    """`Slopes.coupling` where Q̂ is a sum over pairs, so that `along` is half its first-order error.

    Args:
        moments: for one response.
        basis, index, index_noise: as in `slope_coupling`.
        slope_noise: the multiple of Σ⁻¹ in `Slopes.noise`.
    """
    rows, size = moments.influence.rows, len(moments.covariance)
    coupling = slope_coupling(basis, rows, rows[:, -1:] / 2, index, index_noise)
    first_order = moments.covariance[-1].at[-1].add(-moments.influence.degenerate[0, 0])
    counted = slope_noise * jnp.maximum(moments.statistics.quadratic[0, 0], 0)
    return coupling.at[0, : size + 1].set(
        jnp.append(first_order / 2, first_order[-1] / 4 - counted)
    )


def pair_statistic(X: Any, W: Any, covariance: Any) -> Array:
    """U_{n,2}[W₁·X₁ᵀΣ⁻¹X₂·W₂ᵀ], the mean over pairs of distinct rows, with nothing centred.

    Args:
        X: n x p.
        W: n x K, or a vector for K = 1.
        covariance: `Known(sigma)`, or Σ itself.

    Returns:
        K x K.
    """
    X = as_matrix(X)
    n = X.shape[0]
    W = jnp.asarray(W, float_type(X)).reshape(n, -1)
    known = covariance if isinstance(covariance, Known) else Known(covariance)
    precision = known.prepare(X, W).precision
    sums, norms = scan_rows(_raw_pass, X, W, precision.root, dtype=W.dtype, least=64)
    pairs = matmul(precision.solve(sums), sums.T) - matmul(W.T, norms[:, None] * W)
    return pairs / float(n * (n - 1))


def _raw_pass(block: Array, W: Array, root: Array) -> tuple[Array, Array]:
    dense = root.ndim == 2
    norms = triangular_norms(block, root) if dense else ((block * root[None]) ** 2).sum(1)
    return matmul(W.T, block), norms
