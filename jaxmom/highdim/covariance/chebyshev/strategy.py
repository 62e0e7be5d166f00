"""An unknown Σ with a narrow spectrum, at any p: the poster's (11)."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.highdim.covariance.chebyshev.chain_terms import MAX_ORDER
from jaxmom.highdim.covariance.chebyshev.chains import chain_kernels
from jaxmom.highdim.covariance.chebyshev.decoupling import Decoupling
from jaxmom.highdim.covariance.chebyshev.eigenvalue_bounds import Spectrum, estimate_spectrum
from jaxmom.highdim.covariance.chebyshev.polynomial import (
    LARGEST_BIAS,
    adaptation,
    best_degree,
    inverse_polynomials,
)
from jaxmom.highdim.moments.forms import Traces, clip_quadratic, form_moments
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.sampling import pair_coupling
from jaxmom.highdim.moments.seam import (
    Columns,
    Description,
    Design,
    Moments,
    Slopes,
    Statistics,
    Strategy,
)
from jaxmom.highdim.moments.unequal import Residuals, SlopeWeights
from jaxmom.inference.status import Status, first_status
from jaxmom.numerics.arrays import add_up, matmul, safe_divide
from jaxmom.numerics.blocks import Matrix, as_matrix, staged
from jaxmom.numerics.columns import in_memory
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.products import gram
from jaxmom.numerics.pytrees import pytree, static

_MAX_DEGREE = MAX_ORDER - 2
# Under jit every degree on offer is computed, and each one doubles the work.
_MAX_TRACED_DEGREE = 3
_LEAST_FREE = 9


@pytree
class Chebyshev(Strategy):
    """Σ is unknown, and its eigenvalues lie within a factor of about 10. Any p will do.

    A polynomial Σ c_l·x^l stands in for 1/x, and each Cov(W, X)·Σ^l·Cov(X, W) is estimated without
    bias by a chain U-statistic. `Moments.bias` bounds what the polynomial misses.

    Attributes:
        degree: from 0 to 5. By default it is chosen from X, for the shortest interval: up to 3
            in the core, and up to 5 by `resolve`.
        spectrum: (low, high), bounds on the eigenvalues of Σ in X's own units. By default the
            columns are standardised, and the bounds are estimated.
    """

    degree: int | None = static(default=None)
    spectrum: tuple[ArrayLike, ArrayLike] | None = None

    @property
    def label(self) -> str:
        """Its name and degree."""
        return "Chebyshev" + ("" if self.degree is None else f" (degree {self.degree})")

    def prepare(self, X: Matrix, rows: Rows) -> "ChebyshevDesign":
        """Sums the chains' kernels, which depend on X alone."""
        return _prepare(self._checked(rows), X, rows)

    def resolve(self, X: Matrix | np.ndarray, rows: Rows, columns: Columns) -> "Chebyshev":
        """The same strategy with its degree fixed. It reads values, so it cannot be traced."""
        checked = self._checked(rows)
        degree, status, found = _survey(checked, as_matrix(X), rows)
        if checked.spectrum is not None and int(status) == Status.SPECTRUM_TOO_WIDE:
            low, high = checked.spectrum
            raise InputError(
                f"Chebyshev cannot use spectrum=({low:g}, {high:g}): it is too wide, or the data "
                f"contradict it. They put Σ's eigenvalues between about {found[0]:.2g} and "
                f"{found[1]:.2g}. Leave out spectrum=, or use covariance=Spectral()."
            )
        return dataclasses.replace(checked, degree=int(degree))

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        degree = self.degree if self.degree in range(_MAX_DEGREE + 1) else _MAX_TRACED_DEGREE
        return (6 + 2**degree // 2) * n * n + 3 * n * p  # pyright: ignore

    def _checked(self, rows: Rows) -> "Chebyshev":
        if self.degree is not None and self.degree not in range(_MAX_DEGREE + 1):
            raise InputError(
                f"degree must be a whole number from 0 to {_MAX_DEGREE}, or None to choose it from "
                f"the data; got {self.degree!r}."
            )
        if len(rows.basis) < (least := _LEAST_FREE + rows.width):
            raise InputError(f"Chebyshev needs at least {least} rows, but X has {len(rows.basis)}.")
        degree = None if self.degree is None else int(self.degree)
        return Chebyshev(degree, None if self.spectrum is None else _check_spectrum(self.spectrum))


def _check_spectrum(spectrum: Any) -> tuple[Any, Any]:
    try:
        low, high = spectrum
        if any(isinstance(x, Tracer) for x in (low, high)):
            return low, high
        if 0 < low <= high < math.inf:
            return float(low), float(high)
    except (TypeError, ValueError):
        pass
    raise InputError(
        "spectrum must be (low, high) with 0 < low ≤ high, or None to estimate it; "
        f"got {spectrum!r}."
    )


class _Scaled(NamedTuple):
    """X in the units in which the polynomial is applied, and that polynomial."""

    decoupling: Decoupling
    independent: Array
    loadings: Array
    scales: Array
    lengths: Array
    gram: Array
    spectrum: Spectrum
    degree: Array
    coefficients: Array
    bias: Array
    status: Array


def _scale(strategy: Chebyshev, X: Matrix, rows: Rows, on_offer: int) -> _Scaled:
    """Scales the columns, and picks the polynomial: of at most degree `on_offer`, if it is free."""
    centred, scales, loadings = rows.standardise(in_memory(X, "Chebyshev").astype(rows.dtype))
    p, decoupling = jnp.maximum((scales != 0).sum(), 1).astype(rows.dtype), Decoupling.of(rows)
    if strategy.spectrum is not None:
        # One factor for all columns keeps the stated bounds true, and the powers of Σ near 1.
        low, high = (jnp.asarray(x, rows.dtype) for x in strategy.spectrum)
        centred = centred * safe_divide(high**-0.5, scales)[None]
        scales = jnp.where(scales == 0, 0, high**-0.5)
    independent = decoupling.apply(centred)
    products = gram(independent)
    spectrum = estimate_spectrum(products, rows.free, p)
    bounds, contradicted = (spectrum.low, spectrum.high), False
    if strategy.spectrum is not None:
        low, high = (jnp.asarray(x, rows.dtype) for x in strategy.spectrum)
        bounds = low / high, jnp.ones_like(high)
        contradicted = spectrum.contradicts(*bounds, 1.1 + 4 * (2 / (rows.count * p)) ** 0.5)

    free = strategy.degree is None
    coefficients, bias = inverse_polynomials(*bounds, on_offer if free else _MAX_DEGREE)
    degree = best_degree(coefficients, bias, spectrum, rows.free, p) if free else strategy.degree
    status = first_status(
        ((scales == 0).all() | (rows.free < _LEAST_FREE), Status.NOT_IDENTIFIED),
        ((bias[-1] > LARGEST_BIAS) | contradicted, Status.SPECTRUM_TOO_WIDE),
    )
    chosen = coefficients[degree, : None if strategy.degree is None else strategy.degree + 1]
    lengths = safe_divide((centred**2).sum(1), rows.remaining)
    columns = decoupling, independent, loadings, scales, lengths, products
    return _Scaled(*columns, spectrum, jnp.asarray(degree), chosen, bias[degree], status)


@staged
def _survey(strategy: Chebyshev, X: Matrix, rows: Rows) -> tuple[Array, Array, Array]:
    """The best degree of all, the status, and the estimated spectrum in the stated one's units."""
    scaled = _scale(strategy, X, rows, _MAX_DEGREE)
    found = jnp.stack([scaled.spectrum.low, scaled.spectrum.high]) / scaled.scales.max() ** 2
    return scaled.degree, scaled.status, found


@staged
def _prepare(strategy: Chebyshev, X: Matrix, rows: Rows) -> "ChebyshevDesign":
    scaled = _scale(strategy, X, rows, _MAX_TRACED_DEGREE)
    n, p = rows.free, jnp.maximum((scaled.scales != 0).sum(), 1).astype(rows.dtype)
    average = jnp.diag(scaled.decoupling.mask.astype(rows.dtype)) / n
    kernels = [average, *chain_kernels(scaled.gram, len(scaled.coefficients) + 1, n)]
    # Q̂ closes both ends of each chain. The slopes leave one open, so theirs are a row shorter.
    closed, opened = (
        add_up(
            [c * kernel for c, kernel in zip(scaled.coefficients, kernels[start:], strict=False)]
        )
        for start in (1, 0)
    )

    level = safe_divide(n, jnp.trace(scaled.gram))
    residual = average - closed
    product = matmul(residual, scaled.gram) * level
    traces = Traces(
        (residual**2).sum(),
        (residual * product).sum(),
        (product * product.T).sum(),
        adaptation(scaled.coefficients, scaled.spectrum),
    )
    weights, fit = matmul(opened, scaled.independent), matmul(opened, scaled.gram)
    missed = (fit * fit.T).sum() - 2 * jnp.trace(fit) + p
    dimension = p / (1 + (scaled.spectrum.deviation / scaled.spectrum.mean) ** 2)
    return ChebyshevDesign(
        rows,
        scaled.decoupling,
        scaled.loadings,
        closed,
        traces,
        weights * scaled.scales[None],
        safe_divide(missed * level, (weights**2).sum()),
        scaled.scales != 0,
        RowNorms(scaled.lengths, dimension, rows.mask),
        scaled.bias,
        scaled.status,
    )


@pytree
class ChebyshevDesign(Design):
    """The chains of X, summed with the polynomial's coefficients, on the decoupled rows.

    Attributes:
        loadings: c x p, X's coefficients on the basis.
        kernel: H, with Q̂ = wᵀHw.
        weights: n x p, with B̂ = wᵀ·weights.
        index_noise: the slopes' error from a unit of Q, over that from a unit of S − Q.
        kept: p booleans, false for a constant column.
        bias, status: as in `Moments`.
    """

    rows: Rows
    decoupling: Decoupling
    loadings: Array
    kernel: Array
    traces: Traces
    weights: Array
    index_noise: Array
    kept: Array
    row_norms: RowNorms
    bias: Array
    status: Array

    def describe(self) -> Description:
        """The columns that vary, and the rows' lengths."""
        return Description(self.kept, row_norms=self.row_norms)

    @stage
    def slope_weights(self, slopes: Slopes) -> SlopeWeights:
        """`weights`, on the rows as they were."""
        return SlopeWeights.given(self.rows, self.decoupling.undo(self.rows, self.weights))

    @stage
    def moments(self, W: Array) -> Moments:
        """The moments of W."""
        rows, n = self.rows, self.rows.count
        mean, w = rows.residualise(W)
        decoupled = self.decoupling.apply(w)
        index = n * self.decoupling.undo(rows, matmul(self.kernel, decoupled))
        spread, pairs = matmul(w.T, w) / rows.free, matmul(w.T, index) / n
        statistics = Statistics(mean, spread, (pairs + pairs.T) / 2)
        moments = form_moments(rows, statistics, w, index, self.traces, self.row_norms)
        moments = dataclasses.replace(moments, bias=self.bias, status=self.status)
        if W.shape[1] > 1:
            return moments
        share = clip_quadratic(spread, statistics.quadratic)[1][0, 0]
        noise = _WeightedNoise(self.weights, spread[0, 0] * (1 - share + share * self.index_noise))
        index_error = jnp.maximum((index**2).sum() / n - share * spread[0, 0], 0)
        coupling = pair_coupling(rows, moments, index, spread[0, 0] / n, index_error)
        value = matmul(decoupled[:, 0], self.weights)
        slopes = Slopes(
            value, self.kept, self.loadings, noise, coupling, Residuals.about_basis(rows, w)
        )
        return dataclasses.replace(moments, slopes=slopes)


@pytree
class _WeightedNoise:
    """scale·weightsᵀ·weights: the covariance of the slopes of a white response."""

    weights: Array
    scale: Array

    shared: ClassVar[str] = "weights"

    def diagonal(self) -> Array:
        return self.scale * (self.weights**2).sum(0)

    def quadratic(self, vector: Array) -> Array:
        return self.scale * (matmul(self.weights, vector) ** 2).sum()
