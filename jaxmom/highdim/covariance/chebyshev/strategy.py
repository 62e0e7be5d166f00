"""An unknown Σ with a narrow spectrum, at any p: the poster's (11)."""

import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from jaxmom.highdim.covariance.chebyshev.chain_terms import MAX_ORDER
from jaxmom.highdim.covariance.chebyshev.chains import chain_kernels
from jaxmom.highdim.covariance.chebyshev.eigenvalue_bounds import Spectrum, estimate_spectrum
from jaxmom.highdim.covariance.chebyshev.polynomial import (
    LARGEST_BIAS,
    adaptation,
    best_degree,
    inverse_polynomials,
)
from jaxmom.highdim.covariance.known import pair_coupling
from jaxmom.highdim.moments.forms import Traces, clip_quadratic, form_moments
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import project_out
from jaxmom.highdim.moments.seam import Moments, Slopes, Statistics
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import matmul, safe_divide
from jaxmom.numerics.blocks import Matrix, staged
from jaxmom.numerics.columns import in_memory
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree, static
from jaxmom.numerics.symmetric import join_strips, lower_strips, standardise

_MAX_DEGREE = MAX_ORDER - 2
# Under jit every degree on offer is computed, and each one doubles the work.
_MAX_TRACED_DEGREE = 3
_LEAST_ROWS = 10


@pytree
class Chebyshev:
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
    spectrum: Any = None

    adjusts: ClassVar[bool] = False

    def prepare(self, X: Matrix, basis: Array) -> "ChebyshevDesign":
        """Sums the chains' kernels, which depend on X alone."""
        return _prepare(self._checked(X), X, basis)

    def resolve(self, X: Matrix, dtype: Any) -> "Chebyshev":
        """The same strategy with its degree fixed. It reads values, so it cannot be traced."""
        checked = self._checked(X)
        degree, status, found = _survey(checked, X, np.ones((X.shape[0], 1), dtype))
        if checked.spectrum is not None and int(status) == Status.SPECTRUM_TOO_WIDE:
            low, high = checked.spectrum
            raise ValueError(
                f"Chebyshev cannot use spectrum=({low:g}, {high:g}): it is too wide, or the data "
                f"contradict it. They put Σ's eigenvalues between about {found[0]:.2g} and "
                f"{found[1]:.2g}. Leave out spectrum=, or use covariance=Spectral()."
            )
        return dataclasses.replace(self, degree=int(degree))

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        degree = self.degree if self.degree in range(_MAX_DEGREE + 1) else _MAX_TRACED_DEGREE
        return (6 + 2**degree // 2) * n * n + 3 * n * p  # pyright: ignore

    def _checked(self, X: Matrix) -> "Chebyshev":
        if self.degree is not None and self.degree not in range(_MAX_DEGREE + 1):
            raise ValueError(
                f"degree must be a whole number from 0 to {_MAX_DEGREE}, or None to choose it from "
                f"the data; got {self.degree!r}."
            )
        if X.shape[0] < _LEAST_ROWS:
            raise ValueError(
                f"Chebyshev needs at least {_LEAST_ROWS} rows, but X has {X.shape[0]}."
            )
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
    raise ValueError(
        "spectrum must be (low, high) with 0 < low ≤ high, or None to estimate it; "
        f"got {spectrum!r}."
    )


class _Plan(NamedTuple):
    """X in the units in which the polynomial is applied, and that polynomial."""

    rows: Array
    scales: Array
    lengths: Array
    gram: Array
    spectrum: Spectrum
    degree: Array
    coefficients: Array
    bias: Array
    status: Array


def _plan(strategy: Chebyshev, X: Array, basis: Array, on_offer: int) -> _Plan:
    """Scales the columns, and picks the polynomial: of at most degree `on_offer`, if it is free."""
    X = X.astype(basis.dtype)
    standardised, scales = standardise(X.T, basis)
    centred, p = standardised.T, jnp.maximum((scales != 0).sum(), 1).astype(X.dtype)
    if strategy.spectrum is not None:
        # One factor for all columns keeps the stated bounds true, and the powers of Σ near 1.
        low, high = (jnp.asarray(x, X.dtype) for x in strategy.spectrum)
        centred = centred * safe_divide(high**-0.5, scales)[None]
        scales = jnp.where(scales == 0, 0, high**-0.5)
    rows = _decouple(centred)
    gram = join_strips(lower_strips(rows))
    spectrum = estimate_spectrum(gram, p)
    bounds, contradicted = (spectrum.low, spectrum.high), False
    if strategy.spectrum is not None:
        low, high = (jnp.asarray(x, X.dtype) for x in strategy.spectrum)
        bounds = low / high, jnp.ones_like(high)
        contradicted = spectrum.contradicts(*bounds, 1.1 + 4 * (2 / (len(X) * p)) ** 0.5)

    free = strategy.degree is None
    coefficients, bias = inverse_polynomials(*bounds, on_offer if free else _MAX_DEGREE)
    degree = best_degree(coefficients, bias, spectrum, len(rows), p) if free else strategy.degree
    wide = (bias[-1] > LARGEST_BIAS) | contradicted
    status = jnp.where(wide, Status.SPECTRUM_TOO_WIDE.value, jnp.int32(Status.OK))
    status = jnp.where((scales != 0).any(), status, Status.NOT_IDENTIFIED.value)
    chosen = coefficients[degree, : None if strategy.degree is None else strategy.degree + 1]
    lengths = (centred**2).sum(1)
    return _Plan(
        rows, scales, lengths, gram, spectrum, jnp.asarray(degree), chosen, bias[degree], status
    )


@staged
def _survey(strategy: Chebyshev, X: Matrix, basis: Any) -> tuple[Array, Array, Array]:
    """The best degree of all, the status, and the estimated spectrum in the stated one's units."""
    plan = _plan(strategy, in_memory(X, "Chebyshev"), basis, _MAX_DEGREE)
    found = jnp.stack([plan.spectrum.low, plan.spectrum.high]) / plan.scales.max() ** 2
    return plan.degree, plan.status, found


@staged
def _prepare(strategy: Chebyshev, X: Matrix, basis: Array) -> "ChebyshevDesign":
    X = in_memory(X, "Chebyshev")
    plan = _plan(strategy, X, basis, _MAX_TRACED_DEGREE)
    n, p = len(plan.rows), jnp.maximum((plan.scales != 0).sum(), 1).astype(basis.dtype)
    average = jnp.eye(n, dtype=basis.dtype) / n
    kernels = [average, *chain_kernels(plan.gram, len(plan.coefficients) + 1)]
    # Q̂ closes both ends of each chain. The slopes leave one open, so theirs are a row shorter.
    closed, opened = (
        sum(c * kernel for c, kernel in zip(plan.coefficients, kernels[start:], strict=False))
        for start in (1, 0)
    )
    assert isinstance(closed, Array) and isinstance(opened, Array)

    level = safe_divide(n, jnp.trace(plan.gram))
    residual = average - closed
    product = matmul(residual, plan.gram) * level
    traces = Traces(
        (residual**2).sum(),
        (residual * product).sum(),
        (product * product.T).sum(),
        adaptation(plan.coefficients, plan.spectrum),
    )
    weights, fit = matmul(opened, plan.rows), matmul(opened, plan.gram)
    missed = (fit * fit.T).sum() - 2 * jnp.trace(fit) + p
    dimension = p / (1 + (plan.spectrum.deviation / plan.spectrum.mean) ** 2)
    return ChebyshevDesign(
        basis,
        project_out(basis, X.astype(basis.dtype))[0],
        closed,
        traces,
        weights * plan.scales[None],
        safe_divide(missed * level, (weights**2).sum()),
        plan.scales != 0,
        RowNorms(plan.lengths, dimension),
        plan.bias,
        plan.status,
    )


def _decouple(centred: Array) -> Array:
    """n centred rows, rotated into n − 1 that are independent again if they are normal."""
    return centred[:-1] - centred[-1:] / (len(centred) ** 0.5 + 1)


def _recouple(rows: Array) -> Array:
    """The inverse of `_decouple`."""
    root = (len(rows) + 1) ** 0.5
    last = -rows.sum(0, keepdims=True) / root
    return jnp.concatenate([rows + last / (root + 1), last])


@pytree
class ChebyshevDesign:
    """The chains of X, summed with the polynomial's coefficients, on the n − 1 decoupled rows.

    Attributes:
        loadings: 1 x p, the column means.
        kernel: H, with Q̂ = wᵀHw.
        weights: (n − 1) x p, with B̂ = wᵀ·weights.
        index_noise: the slopes' error from a unit of Q, over that from a unit of S − Q.
        kept: p booleans, false for a constant column.
        bias, status: as in `Moments`.
    """

    basis: Array
    loadings: Array
    kernel: Array
    traces: Traces
    weights: Array
    index_noise: Array
    kept: Array
    row_norms: RowNorms
    bias: Array
    status: Array

    @stage
    def moments(self, W: Array) -> Moments:
        """The moments of W."""
        n = len(W)
        mean, w = project_out(self.basis, W)
        decoupled = _decouple(w)
        index = n * _recouple(matmul(self.kernel, decoupled))
        spread, pairs = matmul(w.T, w) / (n - 1), matmul(w.T, index) / n
        statistics = Statistics(mean, spread, (pairs + pairs.T) / 2)
        moments = form_moments(self.basis, statistics, w, index, self.traces, self.row_norms)
        moments = dataclasses.replace(moments, bias=self.bias, status=self.status)
        if W.shape[1] > 1:
            return moments
        share = clip_quadratic(spread, statistics.quadratic)[1][0, 0]
        noise = _WeightedNoise(self.weights, spread[0, 0] * (1 - share + share * self.index_noise))
        index_error = jnp.maximum((index**2).mean() - share * spread[0, 0], 0)
        coupling = pair_coupling(moments, self.basis, index, spread[0, 0] / n, index_error)
        value = matmul(decoupled[:, 0], self.weights)
        slopes = Slopes(value, self.kept, self.loadings, noise, coupling)
        return dataclasses.replace(moments, slopes=slopes)


@pytree
class _WeightedNoise:
    """scale·weightsᵀ·weights: the covariance of the slopes of a white response."""

    weights: Array
    scale: Array

    def diagonal(self) -> Array:
        return self.scale * (self.weights**2).sum(0)

    def quadratic(self, vector: Array) -> Array:
        return self.scale * (matmul(self.weights, vector) ** 2).sum()
