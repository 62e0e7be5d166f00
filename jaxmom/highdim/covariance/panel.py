"""Σ estimated from a reference panel: other rows of the same population, with no responses."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.covariance.full_sample import centred_gram
from jaxmom.highdim.covariance.known import KnownDesign, Projections, known_moments
from jaxmom.highdim.moments.forms import clip_quadratic, whitener
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import find_centre
from jaxmom.highdim.moments.sampling import add_to_quadratic, normal_covariance
from jaxmom.highdim.moments.seam import Moments, Precision, Slopes
from jaxmom.numerics.arrays import matmul, safe_divide
from jaxmom.numerics.blocks import Matrix, as_matrix, staged
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import independent_columns, inverse_root
from jaxmom.numerics.pytrees import pytree

#: The inverse of a sample covariance has a finite variance from p plus this many rows.
SPARE_ROWS = 5


@pytree
class Panel:
    """Σ is estimated from k reference rows that are independent of the sample. Any n will do.

    With Σ̃ = Σ(x_j − x̄)(x_j − x̄)ᵀ/(k − p − 2), Σ̃⁻¹ is unbiased for normal rows, and so are Q̂ and
    the slopes. The standard errors include the noise in Σ̃.

    Attributes:
        rows: k x p, with k ≥ p + 5. A column that is constant or collinear there is left out.
    """

    rows: Any

    adjusts: ClassVar[bool] = False

    def prepare(self, X: Matrix, basis: Array) -> "PanelDesign":
        """Factorises the panel's covariance."""
        rows, p = as_matrix(self.rows), X.shape[1]
        if len(rows.shape) != 2 or rows.shape[1] != p:
            raise ValueError(
                f"The panel has shape {rows.shape}, but X has {p} columns. "
                "Give it the same columns, in the same order."
            )
        if rows.shape[0] < p + SPARE_ROWS:
            raise ValueError(
                f"A panel for {p} columns needs at least {p + SPARE_ROWS} rows, but it has "
                f"{rows.shape[0]}. Use a larger panel, or leave out covariance=."
            )
        precision, spare, dimension = _factorise(rows, np.ones((rows.shape[0], 1), basis.dtype))
        return PanelDesign(KnownDesign(X, basis, precision), spare, dimension)

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X and the panel."""
        return 7 * p * p + 20 * n


@staged
def _factorise(rows: Matrix, ones: Any) -> tuple[Precision, Array, Array]:
    total = scatter(rows, ones)
    return unbiased_precision(total, independent_columns(total, jnp.diag(total)), len(ones))


def scatter(rows: Matrix, ones: Array) -> Array:
    """Σ(x_j − x̄)(x_j − x̄)ᵀ, in the float type of `ones` (k x 1)."""
    return centred_gram(rows, ones, find_centre(rows, ones))


def unbiased_precision(total: Array, kept: Array, k: int) -> tuple[Precision, Array, Array]:
    """Σ̃⁻¹ from the `scatter` of k rows, with `PanelDesign.spare` and `PanelDesign.dimension`."""
    p = kept.sum().astype(total.dtype)
    q = k - p - 2
    return Precision(inverse_root(total / q, kept)), q, p * q * (k - 2) / ((q + 1) * (q - 2))


@pytree
class PanelDesign:
    """X with a Σ̃ from other rows.

    Attributes:
        known: the design that takes Σ̃ for the truth.
        spare: q = k − p − 2.
        dimension: the expectation of tr((Σ̃⁻¹Σ)²), which takes the place of p in the variance.
    """

    known: KnownDesign
    spare: Array
    dimension: Array

    @property
    def kept(self) -> Array:
        """Which columns Σ̃ covers."""
        return self.known.precision.kept

    @staged
    def moments(self, W: Array) -> Moments:
        """The moments of W."""
        return _add_panel_noise(self.given_panel(self.known.project(W)), self.spare)

    def given_panel(self, passes: Projections) -> Moments:
        """The moments, with only the noise that comes from the sample's own rows."""
        moments = known_moments(self.known.basis, self.known.precision, passes, self.dimension)
        return _inflate(moments, self.kept, self.dimension)


@stage
def _inflate(moments: Moments, kept: Array, dimension: Array) -> Moments:
    """Rows whitened by Σ̃ are not white: they vary more in length, and give noisier slopes."""
    p = jnp.maximum(kept.sum(), 1).astype(dimension.dtype)
    moments = dataclasses.replace(
        moments, row_norms=RowNorms(moments.row_norms.squared, p * p / dimension)
    )
    if moments.slopes is None:
        return moments
    extra = moments.slopes.noise.scale * (dimension / p - 1)  # pyright: ignore
    explained = jnp.maximum(moments.statistics.quadratic[0, 0], 0)
    slopes = add_slope_noise(moments.slopes, extra, explained, jnp.zeros(4, extra.dtype))
    return dataclasses.replace(moments, slopes=slopes)


@stage
def _add_panel_noise(moments: Moments, spare: Array) -> Moments:
    explained, _ = clip_quadratic(moments.statistics.spread, moments.statistics.quadratic)
    variance, scale = panel_noise(explained, spare)
    slopes = moments.slopes
    if slopes is not None:
        # The panel's error in Q̂ is the same as its error along B.
        along = jnp.pad(jnp.repeat(variance[0], 2), (2, 0))
        slopes = add_slope_noise(slopes, scale, explained[0, 0], along)
    return widen(dataclasses.replace(moments, slopes=slopes), variance)


def widen(moments: Moments, variance: Array | float = 0.0) -> Moments:
    """Adds `variance` to Cov(Q̂), with an allowance for the skew of Q̂.

    The part of the variance that grows with Q is estimated too low just when Q̂ is, so that a 95%
    interval covers about 91% when se/Q is 0.3. Its shortfall goes as (se/Q)², and in simulations
    six times that, up to a doubling, restores the level.
    """
    influence, statistics = moments.influence, moments.statistics
    root, size = whitener(statistics.spread), statistics.spread.size
    # Q is measured by tr(S⁻¹Q), which no linear map of the responses changes.
    trace, total = matmul(root.T, root).ravel(), moments.covariance[-size:, -size:] + variance
    noise = 6 * matmul(trace, matmul(total, trace))
    level = jnp.maximum(matmul(trace, statistics.quadratic.ravel()), 0)
    allowance = safe_divide(noise, jnp.maximum(level**2, noise))
    added = variance + allowance * (total - influence.degenerate)
    return dataclasses.replace(
        moments,
        covariance=add_to_quadratic(moments.covariance, added),
        influence=dataclasses.replace(influence, degenerate=influence.degenerate + added),
    )


def panel_noise(explained: Array, spare: Array) -> tuple[Array, Array]:
    """What an inverse Wishart Σ̃⁻¹ adds to Cov(Q̂), and to the first response's slope noise.

    Args:
        explained: Q̂, positive semidefinite. The noise is a skewed factor on Q, so the interval
            covers only if it grows with Q̂, even past S.
        spare: q.
    """
    flat, denominator = explained.reshape(-1, 1), (spare + 1) * (spare - 2)
    variance = (2 * flat * flat.T + spare * normal_covariance(explained)) / denominator
    return variance, spare * explained[0, 0] / denominator


def add_slope_noise(slopes: Slopes, scale: Array, explained: Array, along: Array) -> Slopes:
    """Adds scale·Σ⁻¹ to the slopes' noise.

    Args:
        slopes: whose noise is a `Precision`.
        scale: the multiple of Σ⁻¹.
        explained: Q.
        along: added to the covariances of the error along B with m, S, Q̂ and itself.
    """
    noise = slopes.noise
    assert isinstance(noise, Precision)
    coupling = slopes.coupling.at[0, :4].add(along.at[3].add(-scale * explained))
    return dataclasses.replace(
        slopes, noise=Precision(noise.root, noise.scale + scale), coupling=coupling
    )
