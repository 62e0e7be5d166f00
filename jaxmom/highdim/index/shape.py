"""The moment map on a real design, where the index is not normal.

For plausible directions of α and a ladder of signals, this computes what the moments would be on
the very rows of X. Their difference from the normal map corrects it, and their spread across
directions widens the intervals.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.highdim.covariance.full_sample import FullSampleDesign
from jaxmom.highdim.index.moment_map import Correction, MomentMap
from jaxmom.highdim.index.posterior import draw_coefficients
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import scan_rows, staged
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.implicit import implicit_root
from jaxmom.numerics.roots import newton

# The signals, in units of the link's latent variance.
_LADDER = 2.0 ** np.arange(-5, 5)


@staged
def shape_correction(
    design: FullSampleDesign, normal: MomentMap, y: Array, W: Array
) -> tuple[Correction, Array]:
    """The correction to `normal` for a binary response.

    Args:
        design: X.
        normal: the map without it.
        y: n, the response.
        W: n x 1, the response less any fit on the fixed covariates, as the strategy sees it.

    Returns:
        The correction, and the bias of the slopes (signals x p) at each of its signals.
    """
    link, basis, dtype = normal.link, design.basis, design.basis.dtype
    y = y.astype(dtype)
    draws = draw_coefficients(design, link, y)
    _, index = scan_rows(
        _index_block, design.X, basis, (design.centre, draws), dtype=dtype, least=64
    )
    draws, index, signals, locations = _ladder(link, basis, y, draws, index)
    rows, shared = (basis, index, y, W, design.leverage), (design.centre, link, signals, locations)
    sums, _ = scan_rows(_moments_block, design.X, rows, shared, dtype=dtype, least=512)
    return _compare(normal, design.precision, basis, y, draws, signals, locations, sums)


def _index_block(block: Array, basis: Array, shared: Any) -> tuple[None, Array]:
    centre, draws = shared
    return None, matmul(centre.residuals(block, basis), draws)


@stage
def _ladder(link: Link, basis: Array, y: Array, draws: Array, index: Array) -> tuple[Array, ...]:
    """Scales the draws to signal 1, and finds at each signal the location that matches y."""
    assert link.latent_variance is not None
    n, c = basis.shape
    scale = safe_divide(1, safe_sqrt((index**2).sum(0) / (n - c)))[None]
    index, signals = index * scale, jnp.asarray(_LADDER * link.latent_variance, y.dtype)

    def locate(start: Array, signal: Array) -> tuple[Array, Array]:
        def gap(location: Array) -> tuple[Array, Array, None]:
            mean, slope = link.derivatives(
                matmul(basis, location)[:, None] + signal**0.5 * index, 2
            )
            jacobian = matmul(basis.T, slope.mean(1, keepdims=True) * basis) / n
            return matmul(mean.mean(1) - y, basis) / n, jacobian, None

        root = newton(gap, start, tolerance=0.4).value
        return root, implicit_root(lambda location: gap(location)[0], root)

    return draws * scale, index, signals, lax.scan(locate, jnp.zeros(c, y.dtype), signals)[1]


def _moments_block(block: Array, rows: Any, shared: Any) -> tuple[dict[str, Array], None]:
    (basis, index, y, W, leverage), (centre, link, signals, locations) = rows, shared
    # Axes: row, signal, draw.
    mean = link(
        matmul(basis, locations.T)[:, :, None] + signals[None, :, None] ** 0.5 * index[:, None]
    )
    w, noise = mean - (y[:, None] - W)[:, :, None], mean * (1 - mean)

    def weighted(weights: Array, values: Array) -> Array:
        return jnp.tensordot(weights, values, (0, 0), precision="highest")

    levers = jnp.stack([jnp.ones_like(leverage), leverage, (basis**2).sum(1)], axis=1)
    return {
        "cross": weighted(centre.residuals(block, basis), w),
        "fixed": weighted(basis, w),
        "squares": (w * w).sum(0),
        "along": (index[:, None] * w).sum(0),
        "noise": weighted(levers, noise),
    }, None


@stage
def _compare(
    normal: MomentMap,
    precision: Any,
    basis: Array,
    y: Array,
    draws: Array,
    signals: Array,
    locations: Array,
    sums: dict[str, Array],
) -> tuple[Correction, Array]:
    n, c = basis.shape
    free, p = float(n - c), precision.kept.sum().astype(y.dtype)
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

    mean = matmul(y, basis) / n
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
