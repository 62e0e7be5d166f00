"""A costly smooth function at many points, from its values and two derivatives on a grid."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_CELLS = 48


def interpolate(tabulate: Callable[[Array], list[list[Array]]], points: Array) -> list[Array]:
    """Quintic Hermite interpolation across the range of `points`, a vector.

    Args:
        tabulate: maps the grid to (value, first derivative, second derivative) for each function.
        points: where the functions are wanted.
    """
    still = lax.stop_gradient(points)
    low, width = still.min(), jnp.maximum(still.max() - still.min(), 1) / _CELLS
    position = (points - low) / width
    cell = jnp.clip(lax.stop_gradient(position).astype(jnp.int32), 0, _CELLS - 1)
    t = position - cell.astype(points.dtype)

    def spline(value: Array, first: Array, second: Array) -> Array:
        a0, a1, a2 = value, first * width, second * width**2 / 2
        # What the Taylor quadratic at a cell's left end misses at its right end.
        e0 = a0[1:] - (a0 + a1 + a2)[:-1]
        e1 = a1[1:] - (a1 + 2 * a2)[:-1]
        e2 = a2[1:] - a2[:-1]
        higher = [10 * e0 - 4 * e1 + e2, 7 * e1 - 15 * e0 - 2 * e2, 6 * e0 - 3 * e1 + e2]
        table = jnp.stack([a0[:-1], a1[:-1], a2[:-1], *higher], axis=1)[cell]
        total = table[:, 5]
        for power in range(4, -1, -1):
            total = total * t + table[:, power]
        return total

    grid = low + width * np.arange(_CELLS + 1, dtype=points.dtype)
    return [spline(*function) for function in tabulate(grid)]
