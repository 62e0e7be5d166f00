"""How well the rows that are seen in each arm stand for the rows that an estimate is about."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmom.highdim.effects.outcomes import Arms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.numerics.arrays import keep, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import Matrix, scan_rows, staged, take_rows
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree

#: A row is out of an arm's reach below this share of the arm's mean chance. An estimate is an
#: extrapolation if that is true of more than this share of its rows.
THIN = 0.05
# A column marks a gap if chance alone would keep its rows out of an arm less often than this.
_GAP_LEVEL = 0.001


class Weighting(NamedTuple):
    """How a method weighs the rows.

    Attributes:
        propensity: n, the chance of treatment or, for a mean, of being observed.
        chances: G x n, of being in each arm and observed.
        weights: for each arm's mean, and then for any effect on the treated.
    """

    arms: Arms
    propensity: Array
    chances: Array
    weights: Array


@pytree
class Overlap:
    """The arms are the treated and then the controls, or for a mean the observed rows alone.

    The estimands are the average effect and then that on the treated, or the mean alone. Nothing
    here has derivatives.

    Attributes:
        propensity, chosen: n, each row's chance of treatment, or of being observed; and if it was.
        effective_size: estimands x arms, (Σw)²/Σw² for the weights w.
        balance: (1 + estimands) x columns, with any fixed covariates first. The arms' difference
            in standard deviations, before any weighting and then after each. For a mean, it is the
            observed rows' difference from all rows.
        beyond: for each estimand, the share of its rows that are out of an arm's reach.
        unseen: arms x columns, how many rows have a value of the column that the arm never shows.
        gaps: whether chance cannot explain that.
        extrapolated: for each estimand, whether it is.
    """

    propensity: Array
    chosen: Array
    effective_size: Array
    balance: Array
    beyond: Array
    unseen: Array
    gaps: Array
    extrapolated: Array


def inverse_weights(arms: Arms, chances: Array, propensity: Array | None = None) -> Array:
    """`Weighting.weights` by inverse probability. Without a propensity, the arms' means alone."""

    def normalised(weights: Array) -> Array:
        return safe_divide(weights, weights.sum(1, keepdims=True))

    inverse = arms.seen / jnp.where(arms.seen == 0, 1, chances)
    if len(inverse) == 1 or propensity is None:
        return normalised(inverse)
    treated, controls = normalised(inverse * propensity[None])
    return jnp.vstack([normalised(inverse), treated - controls])


@staged
def overlap_of(
    parts: list[Matrix], rows: Rows, weighting: Weighting, unsupported: Array | None
) -> Overlap:
    """One pass over each part of the columns. `unsupported` adds counts that all arms share."""
    rows, weighting = lax.stop_gradient((rows, weighting))
    by_row, first = _contrasts(rows, weighting)
    sums = []
    for X in parts:
        pivots = [lax.stop_gradient(take_rows(X, at)).astype(rows.dtype) for at in first]
        sums.append(scan_rows(_block, X, (rows.mask, *by_row), pivots, dtype=rows.dtype)[0])
    return _summarise(rows, weighting, by_row[0], unsupported, sums)


@stage
def _contrasts(rows: Rows, weighting: Weighting) -> tuple[tuple[Array, Array], list[Array]]:
    """The rows' weights in the mean and in each difference; their groups; and a row of each arm."""
    arms, weights, even = weighting.arms, weighting.weights, rows.counted / rows.count
    plain = safe_divide(arms.seen, arms.seen.sum(1, keepdims=True))
    if len(plain) == 1:
        contrasts = [even, plain[0] - even, weights[0] - even]
    else:
        contrasts = [even, plain[0] - plain[1], weights[0] - weights[1], weights[2]]
    groups = jnp.vstack([rows.counted, arms.members[0], arms.seen])
    return (jnp.stack(contrasts, 1), groups.T), [x.argmax()[None] for x in arms.seen]


def _block(block: Array, by_row: tuple, pivots: list[Array]) -> tuple[tuple[Array, ...], None]:
    (mask, contrasts, groups), block = by_row, lax.stop_gradient(block)
    shifted = keep(mask, block - pivots[0])
    differing = [matmul(groups.T, (block != pivot).astype(block.dtype)) for pivot in pivots]
    squares = matmul(contrasts[:, 0], shifted**2)
    return (matmul(contrasts.T, shifted), squares, jnp.stack(differing)), None


@stage
def _summarise(
    rows: Rows,
    weighting: Weighting,
    contrasts: Array,
    unsupported: Array | None,
    parts: list[tuple[Array, ...]],
) -> Overlap:
    sums, squares, differing = (jnp.concatenate(x, -1) for x in zip(*parts, strict=True))
    arms, count = weighting.arms, len(weighting.arms.seen)
    shares = arms.seen.sum(1, keepdims=True) / rows.count
    constant = jnp.stack([differing[arm, 2 + arm] == 0 for arm in range(count)])
    unseen = jnp.where(constant, differing[:, 0], 0)
    if unsupported is not None:
        unseen = jnp.maximum(unseen, unsupported[None])
    gaps = unseen * jnp.log1p(-jnp.minimum(shares, 0.999)) < math.log(_GAP_LEVEL / len(squares))

    thin = (weighting.chances < THIN * shares).astype(rows.dtype)
    beyond, marked = rows.mean(thin.max(0))[None], gaps.any()[None]
    weights = weighting.weights[:1]
    if count == 2:
        treated = arms.members[0]
        lost = weighting.chances[0] < THIN * shares[0, 0] * weighting.propensity
        lacking = jnp.maximum(thin[1], lost.astype(rows.dtype))
        beyond = jnp.append(beyond, safe_divide(matmul(treated, lacking), treated.sum()))
        marked = jnp.append(marked, (gaps & (differing[:, 1] > 0)).any())
        weights = contrasts[:, 2:].T
    return Overlap(
        rows.keep(weighting.propensity),
        (arms.members if count == 2 else arms.seen)[0] > 0,
        safe_divide(matmul(weights, arms.seen.T) ** 2, matmul(weights**2, arms.seen.T)),
        safe_divide(sums[1:], safe_sqrt(squares - sums[0] ** 2)[None]),
        beyond,
        unseen,
        gaps,
        marked | (beyond > THIN),
    )
