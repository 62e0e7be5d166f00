"""The moment map on a real design, where the index is not normal.

For plausible directions of α and a ladder of signals, this computes what the moments would be on
the very rows of X. Their difference from the normal map corrects it, and their spread across
directions widens the intervals.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.classical.score import solve_score
from jaxmom.highdim.index.moment_map import Correction, MomentMap
from jaxmom.highdim.index.posterior import draw_coefficients
from jaxmom.highdim.moments.precision import LeastSquares, Precision
from jaxmom.highdim.moments.rows import Rows
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import staged
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree

# The signals, in units of the link's latent variance.
_LADDER = 2.0 ** np.arange(-5, 5)


@staged
def shape_correction(
    regression: LeastSquares, normal: MomentMap, y: Array, W: Array
) -> tuple[Correction, Array]:
    """The correction to `normal` for a binary response.

    Args:
        regression: X.
        normal: the map without it.
        y: n, the response.
        W: n x 1, the response less any fit on the fixed covariates, as the strategy sees it.

    Returns:
        The correction, and the bias of the slopes (signals x p) at each of its signals.
    """
    link, centred, rows = normal.link, regression.centred, regression.centred.rows
    y = rows.keep(y.astype(rows.dtype))
    draws = draw_coefficients(regression, link, y)
    draws, index, signals, locations = _ladder(link, rows, y, draws, centred.times(draws.T))
    by_row = (rows.basis, index, y, rows.keep(W), regression.leverage)
    sums, _ = centred.scan(_moments_block, by_row, (link, signals, locations), least=512)
    return _compare(normal, regression.precision, rows, y, draws, signals, locations, sums)


@pytree
class _OverDraws(Link):
    """The link's mean over several offsets for each row. Its `params` are the link and those."""

    def derivatives(self, index: Array, count: int) -> list[Array]:
        link, offsets = self.params
        return [f.mean(1) for f in link.derivatives(index[:, None] + offsets, count)]


@stage
def _ladder(link: Link, rows: Rows, y: Array, draws: Array, index: Array) -> tuple[Array, ...]:
    """Scales the draws to signal 1, and finds at each signal the location that matches y."""
    assert link.latent_variance is not None
    scale = safe_divide(1, safe_sqrt((index**2).sum(0) / rows.free))[None]
    index, signals = index * scale, jnp.asarray(_LADDER * link.latent_variance, y.dtype)
    zeros = jnp.zeros(rows.width, y.dtype)

    def locate(start: Array, signal: Array) -> tuple[Array, Array]:
        averaged = _OverDraws(link.fn, (link, signal**0.5 * index))
        location, _ = solve_score(averaged, rows.basis, y, rows.counted / rows.count, zeros, start)
        return location, location

    return draws * scale, index, signals, lax.scan(locate, zeros, signals)[1]


def _moments_block(
    block: Array, by_row: tuple[Array, ...], shared: tuple[Link, Array, Array]
) -> tuple[dict[str, Array], None]:
    (basis, index, y, W, leverage), (link, signals, locations) = by_row, shared
    # Axes: row, signal, draw.
    mean = link(
        matmul(basis, locations.T)[:, :, None] + signals[None, :, None] ** 0.5 * index[:, None]
    )
    w, noise = basis[:, :1, None] * mean - (y[:, None] - W)[:, :, None], mean * (1 - mean)

    def weighted(weights: Array, values: Array) -> Array:
        return jnp.tensordot(weights, values, (0, 0), precision="highest")

    levers = jnp.stack([basis[:, 0], leverage, (basis**2).sum(1)], axis=1)
    return {
        "cross": weighted(block, w),
        "fixed": weighted(basis, w),
        "squares": (w * w).sum(0),
        "along": (index[:, None] * w).sum(0),
        "noise": weighted(levers, noise),
    }, None


@stage
def _compare(
    normal: MomentMap,
    precision: Precision,
    rows: Rows,
    y: Array,
    draws: Array,
    signals: Array,
    locations: Array,
    sums: dict[str, Array],
) -> tuple[Correction, Array]:
    n, free, p = rows.count, rows.free, precision.kept.sum().astype(y.dtype)
    cross = jnp.moveaxis(sums["cross"], 0, -1)
    slopes = precision.solve(cross.reshape(-1, len(draws))).reshape(cross.shape) / free
    total = sums["squares"] - (sums["fixed"] ** 2).sum(0) / n
    unexplained = (total - (slopes * cross).sum(-1)) / (free - p)
    # The response's own noise cancels from Q̂ only if it is unrelated to leverage.
    noise, fitted_noise, fixed_noise = sums["noise"]
    binary = 1 - jnp.minimum(safe_divide((y * (1 - y)).sum(), noise), 1)
    leak = binary * ((noise - fixed_noise / n) / free - (noise - fitted_noise) / (free - p))
    quadratic = total / free - unexplained + leak
    along = sums["along"] / free
    bias = (slopes - along[:, :, None] * draws.T[None]).mean(1)

    mean = matmul(y, rows.basis) / n
    implied = jax.vmap(normal, (0, 0, None))(locations, signals, mean)

    def from_zero(values: Array) -> Array:
        return jnp.concatenate([jnp.zeros_like(values[:1]), values])

    correction = Correction(
        signals,
        -implied.gap,
        quadratic.mean(1) - implied.quadratic,
        jnp.log(along.mean(1) / signals**0.5 / implied.slope),
        # Opposite draws give much the same Q, so only half of them count as independent.
        quadratic.var(1) * (draws.shape[1] + 2) / (draws.shape[1] - 2),
        total.mean(1) / free,
    )
    return jax.tree.map(from_zero, (correction, bias))
