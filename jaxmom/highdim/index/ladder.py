"""A ladder of signals, at each of which plausible indices give the moments on the rows of X."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.classical.score import solve_score
from jaxmom.highdim.index.moment_map import Correction, MomentMap
from jaxmom.highdim.moments.rows import Rows
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree

#: Draws come in opposite pairs, so that swapping the labels changes nothing.
PAIRS = 10
# In units of the link's latent variance.
_SIGNALS = 2.0 ** np.arange(-5, 5)


class Ladder(NamedTuple):
    """The signals, and at each the location that matches y."""

    signals: Array
    locations: Array

    def indices(self, basis: Array, unit: Array) -> Array:
        """Rows x signals x draws, from those rows of the basis and of the unit indices."""
        spread = self.signals[None, :, None] ** 0.5 * unit[:, None]
        return matmul(basis, self.locations.T)[:, :, None] + spread


@pytree
class _OverDraws(Link):
    """The link's mean over several offsets for each row. Its `params` are the link and those."""

    def derivatives(self, index: Array, count: int) -> list[Array]:
        link, offsets = self.params
        return [f.mean(1) for f in link.derivatives(index[:, None] + offsets, count)]


@stage
def climb(link: Link, rows: Rows, y: Array, index: Array) -> tuple[Array, Ladder]:
    """The factors (1 x draws) that scale the indices to signal 1, and their `Ladder`."""
    assert link.latent_variance is not None
    scale = safe_divide(1, safe_sqrt((index**2).sum(0) / rows.free))[None]
    signals = jnp.asarray(_SIGNALS * link.latent_variance, y.dtype)
    zeros = jnp.zeros(rows.width, y.dtype)

    def locate(start: Array, signal: Array) -> tuple[Array, Array]:
        averaged = _OverDraws(link.fn, (link, signal**0.5 * scale * index))
        location, _ = solve_score(averaged, rows.basis, y, rows.counted / rows.count, zeros, start)
        return location, location

    return scale, Ladder(signals, lax.scan(locate, zeros, signals)[1])


def binary_share(y: Array, noise: Array) -> Array:
    """How much of a binary response's `noise`, Σφ(1 − φ), a response of proportions has."""
    return 1 - jnp.minimum(safe_divide((y * (1 - y)).sum(), noise), 1)


def correction_of(
    normal: MomentMap,
    rows: Rows,
    y: Array,
    ladder: Ladder,
    quadratic: Array,
    slope: Array,
    explained: Array,
) -> Correction:
    """What takes the `normal` map to Q, f₁ and Var E[y|X] as found, each signals x draws."""
    mean = matmul(y, rows.basis) / rows.count
    implied = jax.vmap(normal, (0, 0, None))(ladder.locations, ladder.signals, mean)
    correction = Correction(
        ladder.signals,
        -implied.gap,
        quadratic.mean(1) - implied.quadratic,
        jnp.log(slope.mean(1) / implied.slope),
        # Opposite draws give much the same Q, so only half of them count as independent.
        quadratic.var(1) * (PAIRS + 1) / (PAIRS - 1),
        explained.mean(1),
    )
    return jax.tree.map(from_zero, correction)


def from_zero(values: Array) -> Array:
    """A table over the ladder, with a first row of zeros for no signal."""
    return jnp.concatenate([jnp.zeros_like(values[:1]), values])
