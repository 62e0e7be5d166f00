"""An unknown Σ of rank at most n − 3: least squares on the whole sample."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.moments.centred import Centred, centre_on
from jaxmom.highdim.moments.growth import Growth
from jaxmom.highdim.moments.precision import LeastSquares, Precision
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.sampling import (
    assemble_moments,
    influence_terms,
    normal_covariance,
    outer_rows,
    slope_coupling,
)
from jaxmom.highdim.moments.seam import (
    Description,
    Design,
    Influence,
    Moments,
    Slopes,
    Statistics,
    Strategy,
)
from jaxmom.highdim.moments.unequal import Residuals, SlopeWeights
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.status import Status, first_status
from jaxmom.numerics.arrays import inner, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import Matrix, staged
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import inverse_root
from jaxmom.numerics.products import PRODUCT_BLOCK
from jaxmom.numerics.pytrees import pytree


@pytree
class FullSample(Strategy):
    """Σ is unknown, and X has rank at most n − 3.

    Given the index, the other p − 1 directions are independent noise, so the adjusted R² of a
    linear regression estimates Q with a bias of order 1/n. Collinear columns are left out.
    """

    def prepare(self, X: Matrix, rows: Rows) -> "FullSampleDesign":
        """Factorises the sample covariance, and finds each row's leverage."""
        # X joins outside the compiled stage, which would return a copy of it.
        loadings, precision, variances, description = _prepare(X, rows)
        assert description.leverage is not None
        centred = Centred(X, rows, loadings)
        return FullSampleDesign(
            LeastSquares(centred, precision, variances, description.leverage), description
        )

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return 10 * p * p + 3 * min(n, 2 * PRODUCT_BLOCK) * p


@staged
def _prepare(X: Matrix, rows: Rows) -> tuple[Array, Precision, Array, Description]:
    centred = centre_on(X, rows)
    precision, variances, dimension = _factorise(*centred.covariance(), rows)
    norms = centred.scan(_norms_block, None, (precision, variances))[1]
    description = _describe(rows, precision, variances, dimension, *norms)
    return centred.loadings, precision, variances, description


@stage
def _factorise(covariance: Array, kept: Array, rows: Rows) -> tuple[Precision, Array, Array]:
    variances = jnp.where(kept, jnp.diag(covariance), 0)
    inverse, p = safe_divide(1, variances), kept.sum().astype(rows.dtype)
    # tr(R²), less what sampling adds to each squared correlation.
    squares = matmul(inverse, matmul(covariance**2, inverse)) - p * (p - 1) / rows.free
    dimension = safe_divide(p * p, jnp.maximum(squares, p))
    return Precision(inverse_root(covariance, kept)), variances, dimension


def _norms_block(
    block: Array, _: None, shared: tuple[Precision, Array]
) -> tuple[None, tuple[Array, Array]]:
    precision, variances = shared
    return None, (precision.norms(block), matmul(block**2, safe_divide(1, variances)))


@stage
def _describe(
    rows: Rows,
    precision: Precision,
    variances: Array,
    dimension: Array,
    white: Array,
    lengths: Array,
) -> Description:
    return Description(
        precision.kept,
        precision.kept.sum().astype(rows.dtype),
        RowNorms(safe_divide(lengths, rows.remaining), dimension, rows.mask),
        rows.keep(1 - rows.remaining + white / rows.free),
        (precision.diagonal() * variances).max(),
    )


@pytree
class FullSampleDesign(Design):
    """X with its own covariance."""

    regression: LeastSquares
    description: Description

    def describe(self) -> Description:
        """X's rank, its rows' lengths and leverages, and its conditioning."""
        return self.description

    def least_squares(self) -> LeastSquares:
        """The factorised covariance."""
        return self.regression

    def slope_weights(self, slopes: Slopes) -> SlopeWeights:
        """Those of least squares."""
        return SlopeWeights(self.regression.centred, self.regression.precision)

    @staged
    def moments(self, W: Array) -> Moments:
        """The moments of W."""
        centred, precision = self.regression.centred, self.regression.precision
        mean, w = centred.rows.residualise(W)
        slopes = _solve(precision, centred.rows, centred.cross(w))
        bare = FullSampleDesign(self.regression.without_X(), self.description)
        return _moments(bare, mean, w, centred.times(slopes), slopes)


@stage
def _solve(precision: Precision, rows: Rows, sums: Array) -> Array:
    return precision.solve(sums) / rows.free


class _Residuals(NamedTuple):
    covariance: Array  # K x K
    errors: Array  # n x K, scaled as if each row were left out
    noise: Array  # K, the variance of the fit's own error
    noise_share: Array  # the square of that variance's share, beside S


def regression_moments(
    rows: Rows, description: Description, mean: Array, w: Array, fitted: Array
) -> tuple[Moments, _Residuals]:
    """The moments, with no slopes, from the least-squares fit of the responses' residuals w."""
    p, leverage, norms = description.rank, description.leverage, description.row_norms
    assert p is not None and leverage is not None and norms is not None
    n, free, residuals = rows.count, rows.free, w - fitted
    spare = jnp.maximum(free - p, 2)
    spread, unexplained = inner(w, w) / free, inner(residuals, residuals) / spare

    # Residuals scaled as if each row were left out, but with one variance for all rows, since a
    # row of leverage 1 has no residual.
    slack = jnp.where(1 - leverage > jnp.finfo(w.dtype).eps ** 0.5, 1 - leverage, 0)
    errors = residuals * safe_sqrt(safe_divide(free / (spare - 1), slack))[:, None]
    terms = influence_terms(rows, w, outer_rows(w, w) - outer_rows(errors, errors))
    normal = normal_covariance(unexplained)
    degenerate = p * normal / (n * spare)
    excess = degenerate + p * normal / spare**2

    # What is left after the excess is noisy when the fit's own error is large against S. So it
    # is drawn, by the square of that error's share, towards its value for normal responses.
    noise = jnp.diag(unexplained) * p / spare
    noise_share = safe_divide(noise, noise + jnp.diag(spread)).max() ** 2
    towards = (normal_covariance(spread) - normal) / n
    excess += noise_share * (rows.covariance(terms.quadratic, terms.quadratic) - excess - towards)

    statistics = Statistics(mean, spread, spread - unexplained)
    moments = assemble_moments(rows, statistics, Influence(terms, excess, degenerate), norms)
    status = first_status((free - p < 2, Status.NOT_IDENTIFIED))
    growth = Growth.of(w, 2 * p / (n * spare), 4 / n, 2 / n, signed=True)
    index = w - safe_divide(residuals, slack[:, None])
    index = jnp.where(slack[:, None] > 0, index, 0)
    moments = dataclasses.replace(moments, growth=growth, status=status, index=index)
    return moments, _Residuals(unexplained, errors, noise, noise_share)


@stage
def _moments(
    design: FullSampleDesign, mean: Array, w: Array, fitted: Array, slopes: Array
) -> Moments:
    centred, precision = design.regression.centred, design.regression.precision
    rows, description, loadings = centred.rows, design.description, centred.loadings
    moments, residuals = regression_moments(rows, description, mean, w, fitted)
    if w.shape[1] > 1:
        return moments
    noise = Precision(precision.root, residuals.covariance[0, 0] / rows.free)
    coupling = _coupling(rows, moments, residuals, w - residuals.errors)
    slack = rows.keep(jnp.maximum(1 - design.regression.leverage, 0))
    spare = jnp.maximum(rows.free - precision.kept.sum().astype(w.dtype), 2)
    own = Residuals((w - fitted)[:, 0], slack, residuals.covariance[0, 0], spare)
    return dataclasses.replace(
        moments, slopes=Slopes(slopes[0], precision.kept, loadings, noise, coupling, own)
    )


def _coupling(rows: Rows, moments: Moments, residuals: _Residuals, index: Array) -> Covariance:
    """`Slopes.coupling`. A row's influence along B is its error e times its index t.

    The rows hold e − ν and t + ν, for an independent ν: the fit's own error. That leaves their
    higher cumulants alone, so the normal part is taken off in its noisy form and put back clean.
    """
    n, (_, errors, (noise,), noise_share) = rows.count, residuals
    coupling = slope_coupling(rows, moments.influence.terms, errors * index, index, noise)
    explained = moments.statistics.quadratic[0, 0]
    clean = 2 * (moments.statistics.spread[0, 0] - explained) * jnp.maximum(explained, 0) / n
    e2, t2, et = ((a * b).sum() / n for a, b in ((errors, errors), (index, index), (errors, index)))
    with_spread = 2 * (e2 + et) * (t2 + et) / n
    for name, normal, noisy in [
        ("spread", clean, with_spread),
        ("quadratic", clean, with_spread - 2 * e2 * et / n),
        ("along", 0, (e2 * t2 + et**2) / n),
    ]:
        cumulant = coupling.scalar("along", name) - noisy
        coupling = coupling.set("along", name, normal + (1 - noise_share) * cumulant)
    return coupling
