"""The estimates of several outcomes that were each fitted on their own rows."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxmom.highdim.glm.fit import GLMFit
from jaxmom.inference.estimate import Estimate
from jaxmom.numerics.pytrees import pytree, static


@pytree
class Stacked(Estimate):
    """Estimates along a first axis, each with its own kind of interval.

    Attributes:
        parts: those estimates, or None where an outcome has no such one.
        columns: for vectors, the names along the second axis.
    """

    parts: tuple[Estimate | None, ...]
    columns: tuple[str, ...] | None = static(default=None)

    @property
    def statistic(self) -> Any:
        """Each part's."""
        return _stack(self.parts, self.columns, lambda x: x.statistic)

    @property
    def p_value(self) -> Any:
        """Each part's."""
        return _stack(self.parts, self.columns, lambda x: x.p_value)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """Each part's."""
        limits = {id(x): x.interval(level) for x in self.parts if x is not None}
        low, high = (
            _stack(self.parts, self.columns, lambda x, k=k: limits[id(x)][k]) for k in (0, 1)
        )
        return low, high

    def _select(self, key: Any) -> Estimate:
        if isinstance(key, tuple):
            return self._select(key[0])[key[1:]]
        if np.isscalar(key):
            return self.parts[key] or Estimate(self.value[key], self.se[key])  # pyright: ignore
        return stacked([self.parts[k] for k in np.arange(len(self.parts))[key]], self.columns)  # pyright: ignore


def _stack(parts: Sequence[Any], columns: Sequence[str] | None, field: Callable[[Any], Any]) -> Any:
    def of(part: Estimate) -> Any:
        if columns is None or part.names == columns:
            return field(part)
        own = dict(zip(part.names or (), field(part), strict=True))
        return [own.get(name, np.nan) for name in columns]

    found = [None if part is None else of(part) for part in parts]
    empty = np.nan * np.asarray(next(x for x in found if x is not None))
    return np.array([empty if x is None else x for x in found])


def stacked(parts: Sequence[Estimate | None], columns: tuple[str, ...] | None = None) -> Any:
    """`Stacked` estimates, or None if no outcome has one."""
    if all(part is None for part in parts):
        return None
    value, se = (_stack(parts, columns, field) for field in (lambda x: x.value, lambda x: x.se))
    return Stacked(value, se, tuple(parts), columns)


def stacked_fit(fits: Sequence[GLMFit], names: tuple[str, ...], fixed: tuple[str, ...]) -> GLMFit:
    """A fit that leads with the axis of these outcomes."""
    columns, fields = {"coef": names, "slopes": names, "adjusted": fixed}, {}
    for field in dataclasses.fields(GLMFit):
        parts = [getattr(fit, field.name) for fit in fits]
        if field.name in ("moment", "moment_se", "status"):
            fields[field.name] = np.array(parts)
        else:
            is_estimate = any(isinstance(part, Estimate) for part in parts)
            fields[field.name] = stacked(parts, columns.get(field.name)) if is_estimate else None
    return GLMFit(**fields)
