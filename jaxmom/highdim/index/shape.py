"""The moment map on a real design, where the index is not normal.

For plausible directions of α and a ladder of signals, this computes what the moments would be on
the very rows of X. Their difference from the normal map corrects it, and their spread across
directions widens the intervals.
"""

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.index.ladder import Ladder, binary_share, climb, correction_of, from_zero
from jaxmom.highdim.index.moment_map import Correction, MomentMap
from jaxmom.highdim.index.posterior import draw_coefficients
from jaxmom.highdim.moments.precision import LeastSquares, Precision
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Form
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import staged
from jaxmom.numerics.compilation import stage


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
    index = centred.times(draws.T)
    scale, ladder = climb(link, rows, y, index)
    by_row = (rows.basis, index, y, rows.keep(W), regression.leverage)
    sums, _ = centred.scan(_moments_block, by_row, (link, scale, ladder), least=512)
    return _compare(normal, regression.precision, rows, y, draws * scale, ladder, sums)


@stage
def form_correction(form: Form, normal: MomentMap, rows: Rows, y: Array, W: Array) -> Correction:
    """The same correction where Q̂ is a `Form`, which brings its own indices."""
    y = rows.keep(y.astype(rows.dtype))
    scale, ladder = climb(normal.link, rows, y, form.indices)
    unit = form.indices * scale
    mean, slope = normal.link.derivatives(ladder.indices(rows.basis, unit), 2)
    w = rows.residualise((mean - (y[:, None] - W)[:, :, None]).reshape(len(y), -1))[1]

    def quadratic(columns: Array) -> Array:
        return matmul(form.kernel, matmul(form.vectors.T, columns) ** 2)

    noise = mean * (1 - mean)
    leak = binary_share(y, _weighted(rows.counted, noise)) * _weighted(form.diagonal, noise)
    # Q̂'s error on the index itself is noise that the intervals count, and no bias.
    linear = ((w.reshape(mean.shape) * unit[:, None]).sum(0) / rows.free) ** 2
    found = quadratic(w).reshape(leak.shape) + leak - linear * (quadratic(unit)[None] - 1)
    explained = (w**2).sum(0).reshape(leak.shape) / rows.free
    slope = _weighted(form.slope_weights, slope)
    return correction_of(normal, rows, y, ladder, found, slope, explained)


def _weighted(weights: Array, values: Array) -> Array:
    return jnp.tensordot(weights, values, (0, 0), precision="highest")


def _moments_block(
    block: Array, by_row: tuple[Array, ...], shared: tuple[Link, Array, Ladder]
) -> tuple[dict[str, Array], None]:
    (basis, index, y, W, leverage), (link, scale, ladder) = by_row, shared
    index = index * scale
    mean = link(ladder.indices(basis, index))
    w, noise = basis[:, :1, None] * mean - (y[:, None] - W)[:, :, None], mean * (1 - mean)

    levers = jnp.stack([basis[:, 0], leverage, (basis**2).sum(1)], axis=1)
    return {
        "cross": _weighted(block, w),
        "fixed": _weighted(basis, w),
        "squares": (w * w).sum(0),
        "along": (index[:, None] * w).sum(0),
        "noise": _weighted(levers, noise),
    }, None


@stage
def _compare(
    normal: MomentMap,
    precision: Precision,
    rows: Rows,
    y: Array,
    draws: Array,
    ladder: Ladder,
    sums: dict[str, Array],
) -> tuple[Correction, Array]:
    n, free, p = rows.count, rows.free, precision.kept.sum().astype(y.dtype)
    cross = jnp.moveaxis(sums["cross"], 0, -1)
    slopes = precision.solve(cross.reshape(-1, len(draws))).reshape(cross.shape) / free
    total = sums["squares"] - (sums["fixed"] ** 2).sum(0) / n
    unexplained = (total - (slopes * cross).sum(-1)) / (free - p)
    # The response's own noise cancels from Q̂ only if it is unrelated to leverage.
    noise, fitted_noise, fixed_noise = sums["noise"]
    binary = binary_share(y, noise)
    leak = binary * ((noise - fixed_noise / n) / free - (noise - fitted_noise) / (free - p))
    quadratic = total / free - unexplained + leak
    along = sums["along"] / free
    bias = (slopes - along[:, :, None] * draws.T[None]).mean(1)
    slope = along / ladder.signals[:, None] ** 0.5
    return correction_of(normal, rows, y, ladder, quadratic, slope, total / free), from_zero(bias)
