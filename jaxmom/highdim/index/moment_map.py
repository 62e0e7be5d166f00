"""The map from the index's distribution to the moments: the poster's (7), generalised.

Row i's index is N(η_i, r²γ²), where η = basis·location holds the fixed covariates' part and r is
a random radius. With the intercept alone and r = 1, the map is m = f₀(λ, γ²), Q = f₁²γ².
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxmom.highdim.moments.radii import Radii
from jaxmom.highdim.moments.rows import Rows
from jaxmom.links import Link
from jaxmom.numerics.arrays import add_up, cast, keep, matmul
from jaxmom.numerics.interpolation import interpolate
from jaxmom.numerics.pytrees import pytree


class Implied(NamedTuple):
    """The moments that parameters imply.

    Attributes:
        gap: c, the implied means on the basis less the observed ones.
        quadratic: Q.
        slope: the factor in B = slope·α.
        location: c, the sampled rows' own index on the basis. Oversampling cases shifts it.
    """

    gap: Array
    quadratic: Array
    slope: Array
    location: Array


@pytree
class Correction:
    """What a real design adds to the normal map, at each of a ladder of signals that starts at 0.

    Attributes:
        signals: the ladder.
        gap, quadratic: added to those of `Implied`.
        log_slope: added to the logarithm of its slope.
        variance: the uncertainty in `quadratic`.
        explained: the variance of E[y|X], given the fixed covariates.
    """

    signals: Array
    gap: Array
    quadratic: Array
    log_slope: Array
    variance: Array
    explained: Array

    def weights(self, signal: Array) -> Array:
        """The weights on the ladder that interpolate linearly at `signal`. Past it, the last."""
        steps = (signal - self.signals[:-1]) / jnp.diff(self.signals)
        passed = jnp.where(steps < 0, 0, jnp.where(steps < 1, steps, 1))
        return -jnp.diff(jnp.pad(passed, 1, constant_values=(1, 0)))

    def at(self, signal: Array) -> "Correction":
        """Each field's value at `signal`."""
        weights = self.weights(signal)
        return jax.tree.map(lambda table: matmul(weights, table), self)


@pytree
class MomentMap:
    """Everything that the map depends on but the parameters.

    Attributes:
        link: φ.
        basis: n x c, as in `Rows`; None for the intercept alone, which needs no rows.
        weights: n, with mean 1, for the averages over the rows; None for equal ones.
        radii: None for normal rows.
        index_mean: λ, if it is known.
        prevalence: the population's share of cases, if cases were oversampled.
        stretch_power: with a prevalence, the result of `Design.stretch_power`.
        correction: for an index that is not normal, in place of `radii`.
    """

    link: Link
    basis: Array | None = None
    weights: Array | None = None
    radii: Radii | None = None
    index_mean: Array | None = None
    prevalence: Array | None = None
    stretch_power: Array | None = None
    correction: Correction | None = None

    @classmethod
    def on(cls, rows: Rows, link: Link, weights: Array | None = None, **fields: Any) -> Self:
        """The map for these rows, in their float type. `weights` may have any scale."""
        link, fields = cast((link, fields), rows.dtype)
        if rows.width == 1:
            return cls(link, **fields)
        basis = rows.basis
        if rows.mask is not None:
            # A row that does not count copies one that does, and so leaves the range of η alone.
            basis = keep(rows.mask, basis, basis[rows.first])
            weights = rows.counted if weights is None else weights
        return cls(link, basis, None if weights is None else weights / weights.mean(), **fields)

    def start(self, zeros: Array) -> Array:
        """A location from which to search. Far from a rare disease's, the sample's mean is flat."""
        if self.prevalence is None:
            return zeros
        return zeros.at[0].set(index_for(self.link, self.prevalence))

    def rows(self, location: Array) -> Array:
        """η: a value for each row, or a single one if they are all equal."""
        return location if self.basis is None else matmul(self.basis, location)

    def on_basis(self, values: Array) -> Array:
        """The coefficients on the basis of a value for each of `rows`."""
        return (
            values if self.basis is None else matmul(self._weigh(values), self.basis) / len(values)
        )

    def average(self, values: Array) -> Array:
        """The mean of a value for each of `rows`."""
        return self._weigh(values).mean()

    def _weigh(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def expectations(self, index: Array, signal: Array, count: int) -> list[Array]:
        """F_k = E[r^{2k}·f_k(η, r²γ²)] at each η in the vector `index`, for k < count."""
        if self.basis is None or self.link.linear:
            return [orders[0] for orders in _mixed(self.link, self.radii, index, signal, count, 0)]
        return _over_rows(count, (self.link, self.radii), index, signal)

    def __call__(self, location: Array, signal: Array, mean: Array) -> Implied:
        """The moments at (location, γ²), against the observed `mean` on the basis."""
        f = self.expectations(self.rows(location), signal, 2 if self.prevalence is None else 3)
        fitted, slope, stretch, sampled = f[0], self.average(f[1]), 1.0, location
        if self.prevalence is not None:
            odds, weight = self._sampling(f[0], mean)
            fitted, slope = odds * f[0] * weight, self.average(odds * f[1] * weight**2)
            # Oversampling cases shifts the index by excess·f₁γ², and stretches its variance.
            excess = (odds - 1) * weight
            sampled = location + self.on_basis(excess * f[1]) * signal
            if self.stretch_power is not None:
                stretch = 1 + self.average(excess * f[2] - (excess * f[1]) ** 2) * signal
                stretch **= self.stretch_power
        gap = (
            self.on_basis(fitted) - mean if self.index_mean is None else location - self.index_mean
        )
        quadratic, slope = slope**2 * signal / stretch, slope / stretch
        if self.correction is not None:
            extra = self.correction.at(signal)
            gap, quadratic = gap + extra.gap, quadratic + extra.quadratic
            slope *= jnp.exp(extra.log_slope)
        return Implied(gap, quadratic, slope, sampled)

    def uncertainty(self, signal: Array) -> Array | float:
        """The variance of the map's own error in Q."""
        return 0.0 if self.correction is None else self.correction.at(signal).variance

    def _sampling(self, risk: Array, mean: Array) -> tuple[Array, Array]:
        """How many times likelier a case is to be sampled, and each row's population weight."""
        assert self.prevalence is not None
        odds = oversampling(mean[0], self.prevalence)
        return odds, 1 / (1 + (odds - 1) * risk)

    def explained(
        self, location: Array, signal: Array, mean: Array, spread: Array, returned: int
    ) -> Array:
        """Var E[y|X] / Var y in the population, both given the fixed covariates.

        Args:
            location, signal, mean: as in the map.
            spread: S.
            returned: how many of the last fixed covariates count as part of X.
        """
        if self.link.linear:
            return signal / spread
        if self.correction is not None:
            return self.correction.at(signal).explained / spread
        index = self.rows(location)
        (fitted,) = self.expectations(index, signal, 1)
        squares = dataclasses.replace(self, link=self.link.squared())
        within = squares.expectations(index, signal, 1)[0] - fitted**2
        if self.prevalence is not None:
            weight = self._sampling(fitted, mean)[1]
            return self.average(weight * within) / self.average(weight * fitted * (1 - fitted))
        between = 0.0
        if returned:
            widened = signal + (location[-returned:] ** 2).sum()
            (coarse,) = self.expectations(self.rows(location.at[-returned:].set(0)), widened, 1)
            between = self.average((fitted - coarse) ** 2)
        return (self.average(within) + between) / (spread + between)


def index_for(link: Link, share: Array) -> Array:
    """Roughly φ⁻¹(share), with no derivative: the nearest on a grid."""
    grid = jnp.linspace(-20, 20, 321, dtype=share.dtype)
    return grid[jnp.minimum((link(grid) < share).sum(), len(grid) - 1)]


def oversampling(share: Array, prevalence: Array) -> Array:
    """How many times likelier a case is to be sampled, if cases are this share of the sample."""
    return share * (1 - prevalence) / (prevalence * (1 - share))


def _mixed(
    link: Link, radii: Radii | None, index: Array, signal: Array, count: int, extra: int
) -> list[list[Array]]:
    """Entry [k][j] is the j-th derivative of F_k in η, for k < count and j ≤ extra."""
    if radii is None:
        f = link.expectations(index, jnp.broadcast_to(signal, index.shape), count + extra)
        return [f[k : k + extra + 1] for k in range(count)]
    grid = jnp.broadcast_arrays(index[:, None], signal * radii.squared[None])
    f = link.expectations(grid[0], grid[1], count + extra)
    weights = [(radii.weights * radii.squared**k)[None] for k in range(count)]
    return [[(x * weights[k]).sum(1) for x in f[k : k + extra + 1]] for k in range(count)]


def _interpolated(
    count: int, family: tuple[Link, Radii | None], index: Array, signal: Array
) -> list[Array]:
    link, radii = family
    return interpolate(lambda grid: _mixed(link, radii, grid, signal, count, 2), index)


_over_rows = jax.custom_jvp(_interpolated, nondiff_argnums=(0,))


@functools.partial(_over_rows.defjvp, symbolic_zeros=True)
def _over_rows_jvp(count: int, primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    # Each row depends on its own η and on γ² alone, so two partial derivatives serve any number
    # of tangents. Plain autodiff would interpolate once for each.
    values, dots = _interpolated(count, *primals), []
    for position, tangent in enumerate(tangents):
        if all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangent)):
            continue

        def along(x: Any, position: int = position) -> list[Array]:
            family, index, signal = *primals[:position], x, *primals[position + 1 :]
            return _interpolated(count, family, index, signal)

        point = primals[position]
        if position == 0:
            filled = jax.tree.map(_instantiate, tangent, point)
            dots.append(jax.jvp(along, (point,), (filled,))[1])
        else:
            dots.append([d * tangent for d in jax.jvp(along, (point,), (jnp.ones_like(point),))[1]])
    return values, [add_up(parts) for parts in zip(*dots, strict=True)]


def _instantiate(tangent: Any, primal: Array) -> Array:
    return jnp.zeros_like(primal) if isinstance(tangent, SymbolicZero) else tangent
