"""A GLM's fit where some columns separate the response."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.highdim.checks.separation import Separation, nudged, one_sided, separation
from jaxmom.highdim.glm.fit import GLMFit, with_signal
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import Prepared
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import InvertedTest
from jaxmom.links import Link
from jaxmom.numerics.arrays import keep, safe_sqrt
from jaxmom.numerics.blocks import take_columns
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


@pytree
class _WithHalfEvents:
    """A signal's test, with a lower limit that allows for the separating columns' coefficients.

    Attributes:
        sizes, errors: each column's coefficient and its error, times the column's spread.
    """

    test: InvertedTest
    signal: Array
    sizes: Array
    errors: Array

    def limit(self, z: Array) -> Array:
        limit = self.test.limit(z)
        falls = self.sizes**2 - jnp.maximum(self.sizes - z * self.errors, 0) ** 2
        lower = self.signal - safe_sqrt((self.signal - limit) ** 2 + (falls**2).sum())
        return jnp.where((z > 0) & jnp.isfinite(self.signal), jnp.maximum(lower, 0), limit)


def allowing_separation(
    fit: Callable[[Array], GLMFit], prepared: Prepared, plan: Plan, link: Link
) -> Callable[[Array], GLMFit]:
    """`fit`, with a one-sided interval for each of the plan's `separated` columns that is so."""
    rows, positions = prepared.rows, np.array(plan.separated, np.int32)
    columns = take_columns(prepared.X, positions, rows.dtype)
    # Only an estimate that is solved for by likelihood would run away without its half event.
    solved = jnp.isin(positions, prepared.fixed_columns) | (plan.method == "score")

    spreads = _spreads(rows, columns)

    def allowing(y: Array) -> GLMFit:
        found, y = _nudge(link, rows, columns, solved, y)
        return _open(fit(y), positions, found.sides, found.errors, spreads)

    return allowing


@stage
def _nudge(
    link: Link, rows: Rows, columns: Array, solved: Array, y: Array
) -> tuple[Separation, Array]:
    y = y.astype(rows.dtype)
    found = separation(*lax.stop_gradient((columns, keep(rows.mask, y, jnp.nan))), link)
    return found, nudged(y, jnp.where(solved[None], found.nudges, 0))


@stage
def _spreads(rows: Rows, columns: Array) -> Array:
    return safe_sqrt(rows.mean(rows.centre(columns) ** 2))


def _open(
    fit: GLMFit, positions: np.ndarray, sides: Array, errors: Array, spreads: Array
) -> GLMFit:
    if fit.coef is None or fit.signal.test is None:
        return fit
    coef, endless, *parts = _opened(fit.coef, fit.signal.open, positions, sides, errors, spreads)
    test = _WithHalfEvents(fit.signal.test, fit.signal.value, *parts)
    signal = dataclasses.replace(fit.signal, open=endless, test=test)
    outline = fit.outline and dataclasses.replace(fit.outline, unsettled=_added(coef, fit.coef))
    return with_signal(dataclasses.replace(fit, coef=coef, outline=outline), signal)


@stage
def _added(after: Estimate, before: Estimate) -> Array:
    return jnp.where(after.se > before.se, after.se**2 - before.se**2, 0)


@stage
def _opened(
    coef: Estimate,
    endless: Array | None,
    positions: np.ndarray,
    sides: Array,
    errors: Array,
    spreads: Array,
) -> tuple[Estimate, Array, Array, Array]:
    """The coefficients; `open` for the signal; and the last fields of `_WithHalfEvents`."""
    coef = one_sided(coef, *(jnp.zeros_like(coef.se).at[positions].set(x) for x in (sides, errors)))
    sizes = jnp.where(coef.open[positions] != 0, abs(coef.value[positions]), 0) * spreads
    endless = jnp.maximum(abs(coef.open).max(), 0 if endless is None else endless)
    return coef, endless, sizes, errors * spreads
