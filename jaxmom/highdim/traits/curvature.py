"""Cov(φ₁(U), φ₂(V)) for two jointly normal indices, beyond its part that is linear in both.

By Mehler's formula the covariance is Σ_{k≥1} ρᵏ·a_k·b_k, where a_k and b_k are the two links'
coefficients on the orthonormal Hermite polynomials of their standardised indices. The first term
is Q₁₂, which the moments give without bias. This module gives the rest.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.ndimage import map_coordinates

from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt

_ORDERS, _NODES, _REACH = 40, 181, 9.0
# Points on which the fixed covariates' part of an index is tabulated.
_GRID = 33
# The nodes resolve a link up to this standard deviation, where it is all but a step.
_WIDEST = 20.0


class Index(NamedTuple):
    """One trait's index, with `location` and `signal` as in a `Solution`."""

    moment_map: MomentMap
    location: Array
    signal: Array


@functools.cache
def _hermite_rule() -> tuple[np.ndarray, np.ndarray]:
    """Nodes z, and the matrix that maps a function's values there to its coefficients."""
    z = np.linspace(-_REACH, _REACH, _NODES)
    density = np.exp(-z * z / 2)
    norms = np.sqrt(np.cumprod(np.maximum(np.arange(_ORDERS + 1.0), 1)))
    polynomials = np.polynomial.hermite_e.hermevander(z, _ORDERS) / norms
    return z, polynomials * (density / density.sum())[:, None]


def _coefficients(index: Index, radii: Array) -> tuple[Array, Array]:
    """a_k for each radius and grid point, and each row's position on the grid."""
    z, rule = (jnp.asarray(x, radii.dtype) for x in _hermite_rule())
    rows, sd = index.moment_map.rows(index.location), safe_sqrt(index.signal)
    shrink = _WIDEST / jnp.maximum(sd, _WIDEST)
    size, span = min(len(rows), _GRID), rows.max() - rows.min()
    grid = rows.min() + span * np.linspace(0, 1, size, dtype=z.dtype)
    nodes = grid[None, :, None] + sd * radii[:, None, None] * z[None, None]
    values = index.moment_map.link(shrink * nodes)
    return matmul(values, rule), safe_divide(rows - rows.min(), span) * (size - 1)


def curved_covariance(first: Index, second: Index, correlation: Array, rows: Array | None) -> Array:
    """Cov(φ₁, φ₂) given the fixed covariates, less Q₁₂.

    Args:
        first, second: the indices, whose maps have the same radii and fixed covariates.
        correlation: ρ.
        rows: n weights with mean 1 over which to average, or None with the intercept alone.
    """
    if first.moment_map.link.linear or second.moment_map.link.linear:
        return jnp.zeros_like(correlation)
    radii, masses = jnp.ones(1, correlation.dtype), jnp.ones(1, correlation.dtype)
    if (tails := first.moment_map.radii) is not None:
        radii, masses = safe_sqrt(tails.squared), tails.weights
    (a, at_a), (b, at_b) = _coefficients(first, radii), _coefficients(second, radii)
    powers = jnp.cumprod(jnp.full(_ORDERS + 1, correlation).at[0].set(1))
    products = jnp.einsum("r,k,rgk,rhk->gh", masses, powers, a, b, precision="highest")
    table = products - jnp.outer(matmul(masses, a[..., 0]), matmul(masses, b[..., 0]))

    def average(table: Array, *positions: Array) -> Array:
        if rows is None:
            return table.sum()
        return (rows * map_coordinates(table, positions, order=1, mode="nearest")).mean()

    linear = [matmul(masses * radii, x[..., 1]) for x in (a, b)]
    return average(table, at_a, at_b) - correlation * average(linear[0], at_a) * average(
        linear[1], at_b
    )
