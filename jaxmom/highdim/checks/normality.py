"""How far X's rows are from normal ones. These work on NumPy and JAX arrays alike."""

import numpy as np
from jax import Array

from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.numerics.arrays import array_library


def tail_excess(norms: RowNorms) -> tuple[Array, Array]:
    """Var(r²), and its standard error for normal rows, whose lengths are a chi-square."""
    noise = 2 / norms.dimension * _variance_noise(norms.dimension, norms.count)
    return norms.radius_variance(), noise


def leverage_excess(rows: Rows, leverage: Array, rank: Array) -> tuple[Array, Array]:
    """The leverages' variance over that for normal rows, and the standard error of that ratio."""
    # For normal rows, X's share of what the basis leaves is Beta(p/2, (n − c − p)/2).
    xp, kept, free = array_library(leverage), rows.counted, rows.count - rows.width
    share = kept * (1 - (1 - leverage.clip(0, 1)) / xp.maximum(rows.remaining, 1e-9))
    variance = (kept * (share - share.sum() / rows.count) ** 2).sum() / rows.count
    expected = 2 * rank / free * (1 - rank / free) / (free + 2)
    return variance / xp.maximum(expected, 1e-30), _variance_noise(rank, rows.count)


def column_shapes(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's variance, skewness and excess kurtosis."""
    centred = columns - columns.mean(0)
    variances = (centred * centred).mean(0)
    z = centred / np.sqrt(np.where(variances > 0, variances, 1))
    squares = z * z
    return variances, (squares * z).mean(0), (squares * squares).mean(0) - 3


def _variance_noise(dimension: Array, count: Array | float) -> Array:
    """The relative standard error of a chi-square's sample variance."""
    return ((2 + 12 / dimension) / count) ** 0.5
