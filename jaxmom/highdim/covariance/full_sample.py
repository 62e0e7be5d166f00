"""An unknown Σ of rank at most n − 3: least squares on the whole sample."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Centre, cross_sums, find_centre, project_out
from jaxmom.highdim.moments.sampling import (
    influence_rows,
    normal_covariance,
    outer_rows,
    row_covariance,
    sampling_covariance,
    slope_coupling,
)
from jaxmom.highdim.moments.seam import Influence, Moments, Precision, Slopes, Statistics
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import inner, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import Matrix, scan_rows, staged
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import independent_columns, inverse_root
from jaxmom.numerics.products import gram, triangular_norms
from jaxmom.numerics.pytrees import pytree

# Rows in a block that is multiplied by a p x p matrix.
PRODUCT_ROWS = 2048


@pytree
class FullSample:
    """Σ is unknown, and X has rank at most n − 3.

    Given the index, the other p − 1 directions are independent noise, so the adjusted R² of a
    linear regression estimates Q with a bias of order 1/n. Collinear columns are left out.
    """

    adjusts: ClassVar[bool] = True

    def prepare(self, X: Matrix, basis: Array) -> "FullSampleDesign":
        """Factorises the sample covariance, and finds each row's leverage."""
        # X joins outside the compiled stage, which would return a copy of it.
        return FullSampleDesign(X, basis, *_prepare(X, basis))

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return 7 * p * p + 3 * min(n, 2 * PRODUCT_ROWS) * p


@staged
def _prepare(X: Matrix, basis: Array) -> tuple[Centre, Precision, Array, Array, RowNorms]:
    centre = find_centre(X, basis)
    precision, variances, dimension = _factorise(centred_gram(X, basis, centre), centre, basis)
    shared = (centre, precision.root, variances)
    _, norms = scan_rows(_norms_block, X, basis, shared, dtype=basis.dtype, least=PRODUCT_ROWS)
    return centre, precision, variances, *_rows(basis, norms, dimension)


def centred_gram(X: Matrix, basis: Array, centre: Centre) -> Array:
    """XᵀX with the fixed covariates projected out, in one pass."""
    return scan_rows(_gram_block, X, basis, centre, dtype=basis.dtype, least=PRODUCT_ROWS)[0]


def _gram_block(block: Array, basis: Array, centre: Centre) -> tuple[Array, None]:
    return gram(centre.residuals(block, basis).T), None


@stage
def _factorise(total: Array, centre: Centre, basis: Array) -> tuple[Precision, Array, Array]:
    n, c = basis.shape
    covariance = total / (n - c)
    kept = independent_columns(covariance, jnp.diag(covariance) + (centre.offsets[1:] ** 2).sum(0))
    variances = jnp.where(kept, jnp.diag(covariance), 0)
    inverse, p = safe_divide(1, variances), kept.sum().astype(total.dtype)
    # tr(R²), less what sampling adds to each squared correlation.
    squares = matmul(inverse, matmul(covariance**2, inverse)) - p * (p - 1) / (n - c)
    dimension = safe_divide(p * p, jnp.maximum(squares, p))
    return Precision(inverse_root(covariance, kept)), variances, dimension


def _norms_block(block: Array, basis: Array, shared: Any) -> tuple[None, tuple[Array, Array]]:
    centre, root, variances = shared
    block = centre.residuals(block, basis)
    return None, (triangular_norms(block, root), matmul(block**2, safe_divide(1, variances)))


@stage
def _rows(basis: Array, norms: tuple[Array, Array], dimension: Array) -> tuple[Array, RowNorms]:
    n, c = basis.shape
    fixed = (basis**2).sum(1) / n
    return fixed + norms[0] / (n - c), RowNorms(safe_divide(norms[1], 1 - fixed), dimension)


@pytree
class FullSampleDesign:
    """X with its own covariance.

    Attributes:
        precision: the inverse of the sample covariance, over the columns that are kept.
        variances: each column's variance, or 0 if it is left out.
        leverage: each row's leverage, fixed covariates included.
    """

    X: Matrix
    basis: Array
    centre: Centre
    precision: Precision
    variances: Array
    leverage: Array
    row_norms: RowNorms

    @staged
    def moments(self, W: Array) -> Moments:
        """The moments of W."""
        design = dataclasses.replace(self, X=None)
        mean, w = project_out(self.basis, W)
        slopes = _solve(design, cross_sums(self.X, w, self.centre.pivot))
        shared = (self.centre, slopes)
        _, fitted = scan_rows(_fitted_block, self.X, self.basis, shared, dtype=W.dtype, least=64)
        return design.from_regression(mean, w, slopes, fitted)

    def from_regression(self, mean: Array, w: Array, slopes: Array, fitted: Array) -> Moments:
        """The moments, from the projected responses' least-squares slopes (K x p) and fit."""
        return _moments(self, mean, w, slopes, fitted)


@stage
def _solve(design: FullSampleDesign, sums: Array) -> Array:
    n, c = design.basis.shape
    return design.precision.solve(sums) / (n - c)


def _fitted_block(block: Array, basis: Array, shared: tuple[Centre, Array]) -> tuple[None, Array]:
    centre, slopes = shared
    return None, matmul(block - centre.pivot, slopes.T) - matmul(
        basis, matmul(centre.offsets, slopes.T)
    )


@stage
def _moments(
    design: FullSampleDesign, mean: Array, w: Array, slopes: Array, fitted: Array
) -> Moments:
    basis, kept = design.basis, design.precision.kept
    n, c = basis.shape
    free, p = float(n - c), kept.sum().astype(w.dtype)
    spare = jnp.maximum(free - p, 2)
    residuals = w - fitted
    spread, unexplained = inner(w, w) / free, inner(residuals, residuals) / spare

    # Residuals scaled as if each row were left out, but with one variance for all rows, since a
    # row of leverage 1 has no residual.
    room = 1 - design.leverage
    room = jnp.where(room > jnp.finfo(w.dtype).eps ** 0.5, room, 0)
    errors = residuals * safe_sqrt(safe_divide(free / (spare - 1), room))[:, None]
    rows = influence_rows(basis, w, outer_rows(w, w) - outer_rows(errors, errors))
    normal = normal_covariance(unexplained)
    degenerate = p * normal / (n * spare)
    excess = degenerate + p * normal / spare**2

    # What is left after the excess is noisy when the fit's own error is large against S. So it
    # is drawn, by the square of that error's share, towards its value for normal responses.
    noise = jnp.diag(unexplained) * p / spare
    pull = safe_divide(noise, noise + jnp.diag(spread)).max() ** 2
    psi = rows[:, -spread.size :]
    towards = (normal_covariance(spread) - normal) / n
    excess += pull * (row_covariance(psi, psi) - excess - towards)

    influence = Influence(rows, excess, degenerate)
    moments = Moments(
        Statistics(mean, spread, spread - unexplained),
        sampling_covariance(influence, spread),
        influence,
        design.row_norms,
        status=jnp.where(free - p < 2, Status.NOT_IDENTIFIED.value, jnp.int32(Status.OK)),
        sample_covariance=True,
    )
    if w.shape[1] > 1:
        return moments
    coupling = _coupling(moments, basis, errors, w - errors, noise[0], pull)
    slope_noise = Precision(design.precision.root, unexplained[0, 0] / free)
    return dataclasses.replace(
        moments, slopes=Slopes(slopes[0], kept, design.centre.loadings, slope_noise, coupling)
    )


def _coupling(
    moments: Moments, basis: Array, errors: Array, index: Array, noise: Array, pull: Array
) -> Array:
    """`Slopes.coupling`. A row's influence along B is its error e times its index t.

    The rows hold e − ν and t + ν, for an independent ν of variance `noise`. That leaves their
    higher cumulants alone, so the normal part is taken off in its noisy form and put back clean.
    """
    n, c = basis.shape
    coupling = slope_coupling(basis, moments.influence.rows, errors * index, index, noise)
    explained = moments.statistics.quadratic[0, 0]
    unexplained = moments.statistics.spread[0, 0] - explained
    clean = unexplained * jnp.maximum(explained, 0) / n
    e2, t2, et = ((a * b).mean() for a, b in ((errors, errors), (index, index), (errors, index)))
    with_spread, with_itself = 2 * (e2 + et) * (t2 + et) / n, (e2 * t2 + et**2) / n
    with_quadratic = with_spread - 2 * e2 * et / n
    noisy = jnp.stack([with_spread, with_quadratic, with_itself])
    normal = jnp.stack([2 * clean, 2 * clean, jnp.zeros_like(clean)])
    return coupling.at[0, c : c + 3].set(normal + (1 - pull) * (coupling[0, c : c + 3] - noisy))
