"""Which directions stay out of the regression, and so count with whatever they hold.

Population structure, batches and any dominant factor put signal on the leading eigenvectors. A
regression through those would read it as a steep slope, and extend that to every direction.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from jaxmom.highdim.moments.spectrum import Components, Line, fit_line, shape_of
from jaxmom.numerics.arrays import matmul

# A band of directions holds too much if its χ² exceeds this many standard errors: a level of 0.002.
_BAND_LIMIT = float(-ndtri(0.002))


class Split(NamedTuple):
    """A boolean for each of the rising eigenvalues.

    Attributes:
        leading: the top √ν, or the most that may be free if any is crowded.
        crowded: those that hold more than their share.
    """

    leading: Array
    crowded: Array


def most_leading(g: Array, free: Array | float) -> Array:
    """The top max(√ν, ν/10) directions, but never more than half of X's rank."""
    return _top(g, jnp.maximum(free**0.5, free / 10))


def split_leading(g: Array, used: Array, squares: Array, free: Array | float) -> Split:
    """Tests the top directions against the others, in bands of 1, 1, 2, 4 and so on.

    Args:
        g, used: the values and `used` of an `Eigenbasis`.
        squares: c², with mean 1.
        free: ν.
    """
    most = most_leading(g, free)
    line = line_without(most, g, used, squares)
    ratios = squares / shape_of(line.share, g)
    # With a floor, a response that lies wholly on the top directions is crowded there.
    ratios /= jnp.maximum((used * ratios).sum(where=~most) / used.sum(where=~most), 1e-6)

    band = np.ceil(np.log2(np.arange(len(g), 0, -1))).astype(np.int32)
    bands = np.arange(band[0] + 1, dtype=np.int32)
    members = ((band[None] == bands[:, None]) & most[None]).astype(g.dtype)
    sizes = jnp.maximum(members.sum(1), 1)
    # The cube root of a χ² is close to normal.
    variance = 2 / (9 * sizes)
    failed = matmul(members, ratios) / sizes > (1 - variance + _BAND_LIMIT * variance**0.5) ** 3
    crowded = most & (band <= jnp.where(failed, bands, -1).max())
    crowded |= (g > 1) & ~most & (ratios > 1 + 2 * jnp.log(jnp.asarray(2 * free, g.dtype)))
    return Split(jnp.where(crowded.any(), most, _top(g, free**0.5)) | crowded, crowded)


def line_without(left_out: Array, g: Array, used: Array, squares: Array) -> Line:
    """The regression on the other directions."""
    return fit_line(Components(g, jnp.where(left_out, 0, used), g, jnp.where(left_out, 0, squares)))


def normal_draws(g: Array, count: int) -> np.ndarray:
    """Fixed normal numbers for each direction, from the top down, so masked rows change none."""
    return np.random.default_rng(0).standard_normal((len(g), count))[::-1].astype(g.dtype)


def _top(g: Array, count: Array | float) -> Array:
    position = jnp.arange(len(g), 0, -1, dtype=g.dtype)
    return position <= jnp.minimum(count, (g > 0).sum().astype(g.dtype) / 2)
