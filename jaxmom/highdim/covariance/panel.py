"""Σ estimated from a reference panel: other rows of the same population, with no responses."""

import dataclasses
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmom.errors import InputError
from jaxmom.highdim.checks.stated import panel_scale
from jaxmom.highdim.covariance.known import FactorisedKnown, KnownDesign, Projections, known_moments
from jaxmom.highdim.covariance.refined import RefinedDesign
from jaxmom.highdim.moments.centred import centre_on
from jaxmom.highdim.moments.forms import clip_quadratic, whitener
from jaxmom.highdim.moments.precision import Precision
from jaxmom.highdim.moments.rows import Rows, make_rows
from jaxmom.highdim.moments.sampling import add_along, normal_covariance
from jaxmom.highdim.moments.seam import Columns, Description, Design, Moments, Slopes, Strategy
from jaxmom.numerics.arrays import as_array, cast, matmul, safe_divide
from jaxmom.numerics.blocks import Matrix, as_matrix, staged
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import inverse_root
from jaxmom.numerics.pytrees import pytree, static

#: The inverse of a sample covariance has a finite variance from p plus this many free rows.
SPARE_ROWS = 4


@pytree
class Panel(Strategy):
    """Σ is estimated from k reference rows that are independent of the sample. Any n will do.

    With Σ̃ = Σ(x_j − x̄)(x_j − x̄)ᵀ/(k − p − 2), Σ̃⁻¹ is unbiased for normal rows, and so are Q̂ and
    the slopes. The standard errors include the noise in Σ̃.

    Attributes:
        rows: k x p, with k ≥ p + 5. A column that is constant or collinear there is left out.
        adjust: those rows' own fixed covariates, if the fit has any. Each takes one more row.
        refine: as for `Known`. The sample's own rows then inform Σ too.
    """

    rows: Matrix | ArrayLike
    adjust: ArrayLike | None = None
    refine: bool | None = static(default=None)

    def prepare(self, X: Matrix, rows: Rows) -> Design:
        """Factorises the panel's covariance."""
        return self._factorised(X.shape[1], rows.dtype).prepare(X, rows)

    def resolve(self, X: Matrix | np.ndarray, rows: Rows, columns: Columns) -> "FactorisedPanel":
        """Matches the panel's columns by name, and factorises it."""
        matched = Panel(*columns.other_rows(self.rows, self.adjust), self.refine)
        return matched._factorised(X.shape[1], rows.dtype)

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X and the panel."""
        return 7 * p * p + 20 * n

    def _factorised(self, p: int, dtype: DTypeLike) -> "FactorisedPanel":
        panel, adjust = as_matrix(self.rows), None if self.adjust is None else as_array(self.adjust)
        if len(panel.shape) != 2 or panel.shape[1] != p:
            raise InputError(
                f"The panel has shape {panel.shape}, but X has {p} columns. "
                "Give it the same columns, in the same order."
            )
        k = panel.shape[0]
        if adjust is not None and adjust.shape[:1] != (k,):
            raise InputError(f"The panel has {k} rows, but its adjust has shape {adjust.shape}.")
        rows = make_rows(k, adjust, dtype)
        if k < (least := p + SPARE_ROWS + rows.width):
            raise InputError(
                f"A panel for {p} columns needs at least {least} rows, but it has {k}. "
                "Use a larger panel, or leave out covariance=."
            )
        return dataclasses.replace(_factorise(panel, rows), refine=self.refine)


@pytree
class FactorisedPanel(Strategy):
    """`Panel` as a `Plan` holds it, with none of its rows.

    Attributes:
        root: of Σ̃⁻¹, as in `Precision`.
        variances: of the panel's columns, or 0 for one that is left out.
        spare: q = k − c − p − 1, where the panel had c fixed covariates with the intercept.
        width: c.
    """

    root: Array
    variances: Array
    spare: Array
    width: int = static()
    refine: bool | None = static(default=None)

    label: ClassVar[str] = "Panel"

    def prepare(self, X: Matrix, rows: Rows) -> Design:
        """Does no work, unless it pools the sample's covariance with the panel's."""
        plain = self.two_pass(X, rows)
        if not self.refine:
            return plain
        return RefinedDesign(plain, X, rows, *_pool(X, rows, plain.precision, plain.spare))

    def two_pass(self, X: Matrix, rows: Rows) -> "PanelDesign":
        """The design that is not refined."""
        # A column of X needs no adjusting: Σ⁻¹ holds the precision of the others given it.
        if (needed := rows.width - rows.from_X) != self.width:
            raise InputError(
                f"The fit has {needed - 1} fixed covariates, and the panel {self.width - 1}. Σ is "
                "the covariance given them, so pass the same ones as Panel(rows, adjust=...)."
            )
        precision = FactorisedKnown(self.root).two_pass(X, rows).precision
        return PanelDesign(X, rows, precision, *cast((self.variances, self.spare), rows.dtype))

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return FactorisedKnown(self.root).memory(n, p)


@staged
def _factorise(panel: Matrix, rows: Rows) -> FactorisedPanel:
    return unbiased_inverse(*centre_on(panel, rows).covariance(), rows.free, rows.width)


@staged
def _pool(X: Matrix, rows: Rows, panel: Precision, spare: Array) -> tuple[Precision, Array]:
    """The inverse of the pooled covariance, and its degrees of freedom."""
    size = rows.free + spare + panel.kept.sum().astype(rows.dtype) + 1 - rows.from_X
    white = panel.whiten(panel.whiten(centre_on(X, rows).covariance()[0]).T)
    # The panel's own scatter is q·Σ̃.
    pooled = (rows.free * white + spare * jnp.eye(len(white), dtype=rows.dtype)) / size
    return Precision(matmul(inverse_root(pooled, panel.kept), panel.root)), size


def unbiased_inverse(
    covariance: Array, kept: Array, free: Array | float, width: int
) -> FactorisedPanel:
    """Σ̃⁻¹, from a sample covariance with `free` degrees of freedom."""
    spare = free - kept.sum().astype(covariance.dtype) - 1
    root = inverse_root(covariance * (free / spare), kept)
    return FactorisedPanel(root, jnp.where(kept, jnp.diag(covariance), 0), spare, width)


@pytree
class PanelDesign(KnownDesign):
    """X with a Σ̃ from other rows.

    Attributes:
        variances, spare: as in `FactorisedPanel`.
    """

    variances: Array
    spare: Array

    @property
    def dimension(self) -> Array:
        """The expectation of tr((Σ̃⁻¹Σ)²), which takes the place of p in the variance."""
        p, q = self.precision.kept.sum().astype(self.spare.dtype), self.spare
        return p * q * (q + p) / ((q + 1) * (q - 2))

    @staged
    def moments(self, W: Array) -> Moments:
        """The moments of W."""
        return _add_panel_noise(self.given_panel(self.project(W)), self.spare)

    def given_panel(self, passes: Projections) -> Moments:
        """The moments, with only the noise that comes from the sample's own rows."""
        return known_moments(self.rows, self.precision, passes, self.dimension)

    @staged
    def describe(self) -> Description:
        """The columns that Σ̃ covers, and how their variances agree with the panel's."""
        size = self.spare + self.precision.kept.sum().astype(self.spare.dtype)
        scale = panel_scale(self.X, self.rows, self.variances, size)
        return Description(self.precision.kept, stated_scale=scale)


@stage
def _add_panel_noise(moments: Moments, spare: Array) -> Moments:
    explained, _ = clip_quadratic(moments.statistics.spread, moments.statistics.quadratic)
    variance, scale = panel_noise(explained, spare)
    slopes = moments.slopes
    if slopes is not None:
        # The panel's error in Q̂ is the same as its error along B.
        slopes = add_slope_noise(slopes, scale, explained, quadratic=variance, along=variance)
    influence, growth = moments.influence, moments.growth
    assert growth is not None
    moments = dataclasses.replace(
        moments,
        covariance=moments.covariance.add("quadratic", "quadratic", variance),
        influence=dataclasses.replace(influence, degenerate=influence.degenerate + variance),
        slopes=slopes,
        growth=dataclasses.replace(growth, signal=growth.signal + 2 / (spare - 2)),
    )
    return allow_for_skew(moments, influence.degenerate)


def allow_for_skew(moments: Moments, steady: Array) -> Moments:
    """Sets the `allowance` for several responses, whose estimands have intervals of value ± z·se.

    The part of the variance that grows with Q is estimated too low just when Q̂ is, so that such an
    interval covers about 91% when se/Q is 0.3. Its shortfall goes as (se/Q)², and in simulations
    six times that, up to a doubling, restores the level. One response has an inverted test.
    `steady` is the part that does not grow.
    """
    if len(moments.statistics.spread) == 1:
        return moments
    statistics = moments.statistics
    root = whitener(statistics.spread)
    # Q is measured by tr(S⁻¹Q), which no linear map of the responses changes.
    trace, total = matmul(root.T, root).ravel(), moments.covariance.block("quadratic")
    noise = 6 * matmul(trace, matmul(total, trace))
    level = jnp.maximum(matmul(trace, statistics.quadratic.ravel()), 0)
    factor = safe_divide(noise, jnp.maximum(level**2, noise))
    return dataclasses.replace(moments, allowance=factor * (total - steady))


def panel_noise(explained: Array, spare: Array) -> tuple[Array, Array]:
    """What an inverse Wishart Σ̃⁻¹ adds to Cov(Q̂), and to the first response's slope noise.

    Args:
        explained: Q̂, positive semidefinite. The noise is a factor on Q, so it grows even past S.
        spare: q.
    """
    flat, denominator = explained.reshape(-1, 1), (spare + 1) * (spare - 2)
    variance = (2 * flat * flat.T + spare * normal_covariance(explained)) / denominator
    return variance, spare * explained[0, 0] / denominator


def add_slope_noise(slopes: Slopes, scale: Array, explained: Array, **along: Array) -> Slopes:
    """Adds scale·Σ⁻¹ to the slopes' noise.

    Args:
        slopes: whose noise is a multiple of Σ⁻¹.
        scale: the multiple to add.
        explained: Q.
        along: added to the covariances of the error along B.
    """
    noise: Any = slopes.noise
    coupling = add_along(add_along(slopes.coupling, **along), along=-scale * explained)
    noise = dataclasses.replace(noise, scale=noise.scale + scale)
    return dataclasses.replace(slopes, noise=noise, coupling=coupling)
