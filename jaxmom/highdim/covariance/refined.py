"""A known Σ, or a panel, refined: the regression of `Spectral` on whitened rows.

There no direction is special, so it holds for every α with none left out. The responses'
components come from a Lanczos run, and the eigenvalues follow the Marchenko–Pastur law. With a
panel, the rows are whitened by the covariance of the sample and the panel pooled. Given the
sample's block H of the pooled hat matrix, E[XΣ⁻¹Xᵀ] is in proportion to H, so the same regression
holds, and the eigenvalues follow Wachter's law.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.moments.centred import Centred, centre_on
from jaxmom.highdim.moments.forms import form_coupling, form_moments, whitened_squares
from jaxmom.highdim.moments.precision import Precision
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows, make_rows
from jaxmom.highdim.moments.seam import Description, Design, Moments, Slopes, Statistics
from jaxmom.highdim.moments.spectrum import (
    LARGEST_SHARE,
    Components,
    adaptation_of,
    fit_line,
    shape_of,
    traces_of,
)
from jaxmom.highdim.moments.unequal import Residuals, SlopeWeights
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import Matrix, is_streamed, staged
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.lanczos import ritz_pairs
from jaxmom.numerics.linalg import eigenpairs
from jaxmom.numerics.pytrees import pytree

# At the largest share and p = n, each step cuts the error in Q̂ to 0.63 of itself.
_STEPS = 14


@pytree
class RefinedDesign(Design):
    """X with a factorised Σ.

    Attributes:
        plain: the two-pass design, which also checks Σ.
        pooled: the degrees of freedom of a pooled covariance, or None for a known Σ.
    """

    plain: Design
    X: Matrix
    rows: Rows
    precision: Precision
    pooled: Array | None = None

    def describe(self) -> Description:
        """That of the two-pass design."""
        return self.plain.describe()

    def slope_weights(self, slopes: Slopes) -> SlopeWeights:
        """Σ⁻¹x_i/free, on the residuals V⁻¹w."""
        return SlopeWeights(Centred(self.X, self.rows, slopes.loadings), self.precision)

    def stretch_power(self, W: Array) -> Array:
        """As far as the estimate follows the sample's own Σ."""
        return self.moments(W).found

    @staged
    def moments(self, W: Array) -> Moments:
        """The moments of W."""
        centred, run = _run(self.X, self.rows, self.precision, self.pooled, W)
        moments = _moments(run)
        if W.shape[1] > 1:
            return moments
        ridge = _ridge(run, moments)
        return _with_slopes(run, moments, ridge, centred.loadings, centred.cross(ridge.solved))

    def forecast(self, y: Array, seen: Array) -> tuple[Array, Design] | None:
        """A ridge regression's, with each row's own outcome left out. It needs a known Σ."""
        if self.pooled is not None:
            return None
        return _forecast(self.X, self.rows, self.precision, y, seen), self.plain


@pytree
class _Run:
    """The responses along the Gram matrix's Ritz vectors, and a quadrature for its eigenvalues.

    Attributes:
        mean, w: as in `Rows.residualise`.
        nodes, vectors: the Ritz pairs, for eigenvalues of mean 1.
        values, counts: as in `Components`.
        dimension, trace: p, and what XΣ⁻¹Xᵀ was divided by.
    """

    rows: Rows
    precision: Precision
    norms: RowNorms
    mean: Array
    w: Array
    nodes: Array
    vectors: Array
    values: Array
    counts: Array
    dimension: Array
    trace: Array


def _run(
    X: Matrix, rows: Rows, precision: Precision, pooled: Array | None, W: Array
) -> tuple[Centred, _Run]:
    centred, (mean, w) = centre_on(X, rows), rows.residualise(W)
    lengths = centred.scan(_norms_block, None, precision, 1024 if precision.root.ndim == 2 else 64)

    def multiply(block: Array) -> Array:
        return centred.times(precision.solve(centred.cross(rows.residualise(block)[1])))

    pairs = ritz_pairs(multiply, w, _STEPS, not is_streamed(X))
    return centred, _gather(rows, precision, pooled, lengths[1], mean, w, *pairs)


def _norms_block(block: Array, _: None, precision: Precision) -> tuple[None, Array]:
    return None, precision.norms(block)


@stage
def _gather(
    rows: Rows,
    precision: Precision,
    pooled: Array | None,
    lengths: Array,
    mean: Array,
    w: Array,
    nodes: Array,
    vectors: Array,
) -> _Run:
    p = precision.kept.sum().astype(rows.dtype) - rows.from_X
    trace = lengths.sum() / rows.free
    norms = RowNorms(
        safe_divide(lengths, rows.remaining), p, rows.mask, p if pooled is None else None
    )
    law = _eigenvalue_law(rows.free, p, 0 if pooled is None else 1 / pooled)
    return _Run(rows, precision, norms, mean, w, safe_divide(nodes, trace), vectors, *law, p, trace)


def _eigenvalue_law(free: Array | float, p: Array, each: Array | float) -> tuple[Array, Array]:
    """Gauss's rule for the Gram matrix's eigenvalues, where a row is the share `each` of a pool.

    The law's orthogonal polynomials have constant coefficients after the first.
    """
    variance, outside = free / p * (1 - p * each), 1 - free * each
    diagonal = jnp.full(_STEPS, variance + outside).at[0].set(1)
    beside = safe_sqrt(jnp.full(_STEPS - 1, variance * outside).at[0].set(variance))
    values, vectors = eigenpairs(jnp.diag(diagonal) + jnp.diag(beside, 1) + jnp.diag(beside, -1))
    return values, free * vectors[0] ** 2


@stage
def _moments(run: _Run) -> Moments:
    rows, w, g, counts = run.rows, run.w, run.values, run.counts
    rotated, spread = matmul(run.vectors.T, w), matmul(w.T, w) / rows.free
    line = fit_line(Components(g, counts, run.nodes, whitened_squares(rotated, spread, rows.free)))
    weighted = (1 / rows.free - line.weights(run.nodes)[0])[:, None] * rotated
    statistics = Statistics(run.mean, spread, matmul(rotated.T, weighted))
    index, weights = rows.count * matmul(run.vectors, weighted), line.weights(g)[0]
    moments = form_moments(rows, statistics, w, index, traces_of(g, counts, weights), run.norms)
    return dataclasses.replace(moments, found=adaptation_of(g, counts, weights))


@pytree
class _Ridge:
    """For one response and V = 1 + share·(G − 1): V⁻¹w, and V⁻¹ at the law's eigenvalues."""

    share: Array
    solved: Array
    inverse: Array


@stage
def _ridge(run: _Run, moments: Moments) -> _Ridge:
    statistics = moments.statistics
    share = jnp.clip(safe_divide(statistics.quadratic, statistics.spread)[0, 0], 0, LARGEST_SHARE)
    rotated = matmul(run.vectors.T, run.w) / shape_of(share, run.nodes)[:, None]
    solved = run.rows.residualise(matmul(run.vectors, rotated))[1]
    return _Ridge(share, solved, 1 / shape_of(share, run.values))


@stage
def _with_slopes(
    run: _Run, moments: Moments, ridge: _Ridge, loadings: Array, sums: Array
) -> Moments:
    """B̂ = Σ⁻¹XᵀV⁻¹w/tr(V⁻¹G), which is the ridge estimate debiased."""
    rows, p, statistics = run.rows, run.dimension, moments.statistics
    gain = ridge.inverse * run.values
    information, spread = matmul(run.counts, gain), statistics.spread[0, 0]
    explained = jnp.clip(statistics.quadratic[0, 0], 0, spread)
    from_noise = (spread - explained) * matmul(run.counts, gain * ridge.inverse)
    from_signal = explained * jnp.maximum(matmul(run.counts, gain**2) - information**2 / p, 0)
    stated = safe_divide(p, run.trace)
    scale = (from_noise + from_signal) / information**2

    errors = ridge.solved * safe_sqrt(safe_divide(scale * rows.free**2, (ridge.solved**2).sum()))
    along = (1 - moments.found) * explained**2 / rows.count
    slopes = Slopes(
        run.precision.solve(sums)[0] * stated / information,
        run.precision.kept,
        loadings,
        Precision(run.precision.root, scale * stated),
        form_coupling(rows, moments, scale, along),
        Residuals.about_basis(rows, errors),
    )
    return dataclasses.replace(moments, slopes=slopes)


@staged
def _forecast(X: Matrix, rows: Rows, precision: Precision, y: Array, seen: Array) -> Array:
    own = make_rows(len(y), None, rows.dtype, seen > 0)
    centred, run = _run(X, own, precision, None, y[:, None])
    ridge = _ridge(run, _moments(run))
    slopes = precision.solve(centred.cross(ridge.solved)) * safe_divide(ridge.share, run.trace)
    elsewhere = run.mean + Centred(X, rows, centred.loadings).times(slopes)
    errors = ridge.solved * own.free / matmul(run.counts, ridge.inverse)
    return rows.keep(jnp.where(seen > 0, y - errors[:, 0], elsewhere[:, 0]))
