"""Columns that decide the response in some rows, so that the data bound a coefficient on one side.

Such a coefficient has no finite estimate. Half an event, spread over the rows that it decides,
gives it one, and leaves the other estimates almost as they would be without those rows.
"""

import dataclasses
import math
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jax import Array

from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Rescaled
from jaxmom.links import Link
from jaxmom.numerics.arrays import array_library
from jaxmom.numerics.blocks import Matrix, take_columns, take_rows

E = TypeVar("E", bound=Estimate)
# So many rows of each kind rule out nearly every column that does not separate.
_SCREEN = 64


class Separation(NamedTuple):
    """What k columns decide. A column that decides nothing has 0 in each field.

    Attributes:
        sides: k, the sign of the infinity that each coefficient runs to.
        nudges: n x k, the half event that each adds to the response.
        errors: k, the standard error that half an event leaves.
    """

    sides: Array
    nudges: Array
    errors: Array


def _edges(x: Array, y: Array, link: Link) -> tuple[Array, Array]:
    """The largest x with y above its least value, and the smallest with y below its greatest."""
    xp, (low, high) = array_library(x), link.support
    return (
        xp.where((y > low)[:, None], x, -np.inf).max(0),
        xp.where((y < high)[:, None], x, np.inf).min(0),
    )


def separating_sides(x: Array, y: Array, link: Link) -> Array:
    """`Separation.sides` for the n x k columns x. A row where y is NaN does not count."""
    falls, rises = (top <= bottom for top, bottom in (_edges(u, y, link) for u in (x, -x)))
    return rises.astype(x.dtype) - falls.astype(x.dtype)


def separation(x: Array, y: Array, link: Link) -> Separation:
    """What the n x k columns x decide of y. A row where y is NaN does not count."""
    xp, (low, high), sides = array_library(x), link.support, separating_sides(x, y, link)
    counted, bounded = ~xp.isnan(y)[:, None], math.isfinite(high)
    u = xp.where(counted, -sides[None] * x, 0)
    top, bottom = _edges(u, y, link)
    nudges, variance = xp.zeros_like(u), xp.zeros_like(sides)
    for sign, distance in [(1, u - top[None]), (-1, bottom[None] - u)]:
        decided = counted & (distance > 0)
        nearest = decided & (distance == xp.where(decided, distance, np.inf).min(0)[None])
        size, count = (marked.astype(x.dtype).sum(0) for marked in (decided, nearest))
        share = 0.5 / xp.maximum(count + float(bounded), 1)
        nudges += xp.where(nearest, sign * share[None], 0)
        information = count * share * (1 - share * float(bounded))
        information *= (xp.where(decided, distance, 0).sum(0) / xp.maximum(size, 1)) ** 2
        variance += xp.where(size > 0, 1 / xp.where(size > 0, information, 1), 0)
    return Separation(sides, nudges * one_event(y, low), xp.sqrt(variance))


def one_event(y: Array, low: float) -> Array:
    """The least step of y above the bottom of its range: 1 for counts, in whatever units."""
    return array_library(y).where(y > low, y - low, np.inf).min()


def nudged(y: Array, nudges: Array) -> Array:
    """y with these columns' half events. Where they overlap, a row takes at most one of them."""
    return y + nudges.max(1, initial=0) + nudges.min(1, initial=0)


def one_sided(estimate: E, sides: Array, errors: Array) -> E:
    """The estimates with intervals that are open on `sides`, and with at least these errors."""
    xp = array_library(estimate.value)
    changes = {
        "open": xp.where(xp.isnan(estimate.value), 0, sides),
        "se": xp.maximum(estimate.se, errors),
    }
    if isinstance(estimate, Rescaled):
        low = estimate.noise < errors
        changes["noise"] = xp.where(low, errors, estimate.noise)
        changes["z"] = estimate.z * xp.where(low, estimate.noise / xp.where(low, errors, 1), 1)
    return dataclasses.replace(estimate, **changes)


def separating_columns(X: Matrix | np.ndarray, y: np.ndarray, link: Link) -> tuple[int, ...]:
    """The positions of the columns that separate y, or one of its K columns.

    It reads a few rows to decide which columns to read, so it cannot be traced.
    """
    (low, high), outcomes = link.support, y.reshape(len(y), -1).T
    outcomes = outcomes[((outcomes == low) | (outcomes == high)).any(1)]
    if not len(outcomes):
        return ()
    picked = [np.flatnonzero(kind)[:_SCREEN] for v in outcomes for kind in (v > low, v < high)]
    rows = np.unique(np.concatenate(picked))
    sample: Any = np.asarray(take_rows(X, rows), y.dtype)
    suspect = np.zeros(X.shape[1], bool)
    for outcome in outcomes:
        suspect |= separating_sides(sample, outcome[rows], link) != 0
    # A column that is constant in the sample may vary in the other rows.
    suspects = np.flatnonzero(suspect | (sample == sample[:1]).all(0))
    if not len(suspects):
        return ()
    columns: Any = np.asarray(take_columns(X, suspects, y.dtype))
    found = np.any([separating_sides(columns, outcome, link) != 0 for outcome in outcomes], axis=0)
    return tuple(suspects[found].tolist())
