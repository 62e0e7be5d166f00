"""Undoes the selection of rows by a GLM in X, from the moments alone: the poster's Case IV.

Keeping a share m of the rows, each with probability φ(index), moves X's mean by s = Cov(X, kept)/m.
By Stein's lemma, it turns X's covariance Σ into κΣ − c·ssᵀ, where c = 1 − m·f₂/f₁², and κ = 1
unless the rows are heavy-tailed. The outcome's slopes β among the kept rows follow from that
covariance, and the mean before selection is the kept rows' mean less βᵀs.

Every vector here is Cov(X, W)·a for some K-vector a, and is stored as that a. Its inner products
under Σ⁻¹ are then those of a under Q, so nothing of size p is needed.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jaxmom.highdim.index.inversion import invert
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import matmul, safe_divide


class Group(NamedTuple):
    """Some of the rows.

    Attributes:
        share: of all rows.
        centre: X's mean in the group, less its mean over all rows.
        metric: K x K, the inner products under the inverse of X's covariance in the group.
    """

    share: Array
    centre: Array
    metric: Array


class Step(NamedTuple):
    """A selection of rows from a `Group`.

    Attributes:
        share: m.
        shift: s.
        level: E[r²·f₀], which is m for normal rows.
        slope, curvature: f₁ and f₂.
        feasible: Q over Q̂. It is below 1 only where Q̂ exceeds the supremum of Q.
        status: of the inversion, where no signal counts as `OK`.
    """

    share: Array
    shift: Array
    level: Array
    slope: Array
    curvature: Array
    feasible: Array
    status: Array

    @property
    def narrowing(self) -> Array:
        """c."""
        return (1 - self.share * self.curvature / self.slope**2) * self.feasible

    def complement(self) -> "Step":
        """The selection of the other rows, whose probability is 1 − φ."""
        return self._replace(
            share=1 - self.share,
            shift=-self.shift * self.share / (1 - self.share),
            level=1 - self.level,
            slope=-self.slope,
            curvature=-self.curvature,
        )


def everyone(quadratic: Array) -> Group:
    """The group of all rows."""
    return Group(jnp.ones((), quadratic.dtype), jnp.zeros_like(quadratic[0]), quadratic)


def select(moment_map: MomentMap, group: Group, share: Array, indicator: Array) -> Step:
    """Fits the GLM that picks a subgroup out of the group.

    Args:
        moment_map: that GLM's.
        group: the rows to pick from.
        share: the subgroup's share of all rows. It may be the group's own.
        indicator: the weights on W that give the subgroup's indicator, up to a constant.
    """
    whole = share >= group.share
    shift = jnp.where(whole, 0, indicator / share - group.centre)
    # Keeping every row shifts nothing, so any share will do for the link's derivatives.
    kept = jnp.where(whole, 0.5, share / group.share)
    quadratic = kept**2 * matmul(shift, matmul(group.metric, shift))
    solution = invert(moment_map, kept[None], quadratic)
    at = solution.location, solution.signal
    _, slope, curvature = (f[0] for f in moment_map.expectations(*at, 3))
    level, radii = kept, moment_map.radii
    if radii is not None:
        tilted = dataclasses.replace(radii, weights=radii.weights * radii.squared)
        level = dataclasses.replace(moment_map, radii=tilted).expectations(*at, 1)[0][0]
    saturated = solution.status == Status.SATURATED
    feasible = jnp.where(saturated, slope**2 * solution.signal, 1) / jnp.where(
        saturated, quadratic, 1
    )
    status = jnp.where(solution.status == Status.NO_SIGNAL, Status.OK.value, solution.status)
    kept, level = (jnp.where(whole, 1, x) for x in (kept, level))
    return Step(kept, shift, level, slope, curvature, feasible, status)


def subgroup(group: Group, step: Step) -> Group:
    """The rows that the step keeps. Their metric follows by Sherman and Morrison's formula."""
    scale, pulled = step.level / step.share, matmul(group.metric, step.shift)
    # The variance of the standardised index among them. A negative Q̂ is left as it is, since the
    # numerator holds the same noise, and clipping one of the two would bias their ratio.
    remaining = scale - step.narrowing * matmul(step.shift, pulled)
    metric = group.metric + step.narrowing * jnp.outer(pulled, pulled) / remaining
    return Group(group.share * step.share, group.centre + step.shift, metric / scale)


def drift(group: Group, outcome: Array, step: Step) -> Array:
    """βᵀs, for an outcome that is seen in `group`, whose covariance with X there is `outcome`."""
    return matmul(step.shift, matmul(group.metric, outcome))


def mean_before(
    steps: Sequence[Step], group: Group, outcome: Array, mean: Array, binary: bool
) -> Array:
    """The outcome's mean before some steps of selection.

    Args:
        steps: the last few steps that led to `group`.
        group, outcome: as in `drift`.
        mean: the outcome's mean in the group.
        binary: whether the outcome follows a probit, and not a straight line, along the indices.
    """
    drifts = [drift(group, outcome, step) for step in steps]
    if not binary or not steps:
        return mean - sum(drifts)
    # A normal mixture of probits is a probit. Undoing a step moves the outcome's index back by its
    # drift, and widens it by c times the square of that.
    varies = (mean > 0) & (mean < 1)
    threshold = ndtri(jnp.where(varies, mean, 0.5))
    density = jnp.exp(-(threshold**2) / 2) / math.sqrt(2 * math.pi)
    moves = [safe_divide(x, density) for x in drifts]
    widening = sum(jnp.maximum(s.narrowing, 0) * x**2 for s, x in zip(steps, moves, strict=True))
    return jnp.where(varies, ndtr((threshold - sum(moves)) / jnp.sqrt(1 + widening)), mean)
