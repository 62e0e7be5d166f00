"""A value with its standard error, p-value and interval."""

import dataclasses
import operator
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy import special

from jaxmom.errors import InputError
from jaxmom.inference.student import student_quantile, two_sided
from jaxmom.numerics.arrays import array_library
from jaxmom.numerics.pytrees import pytree, static


def critical_value(level: Array | float) -> Array | float:
    """The z for which a standard normal lies in [−z, z] with probability `level`."""
    if isinstance(level, jax.Array):
        return jax.scipy.special.ndtri((1 + level) / 2)
    check_level(level)
    return float(special.ndtri((1 + level) / 2))


def check_level(level: float) -> None:
    """Refuses a confidence level outside (0, 1)."""
    if not 0 < level < 1:
        raise InputError(f"level must lie strictly between 0 and 1, such as 0.95; got {level}.")


def upper_tail(z: Array) -> Array:
    """P(Z > z) for a standard normal, in the array library that `z` comes from."""
    return (jax.scipy.special if isinstance(z, jax.Array) else special).ndtr(-z)


@pytree
class Estimate:
    """An asymptotically normal estimate.

    Attributes:
        value: the estimate: an array, or a pytree of arrays.
        se: its standard error, with the same structure.
        df: the degrees of freedom of Student's t for each value, or None for the normal.
        open: for each value, the sign of a side on which the data set no limit, or 0. Or None.
        names: labels along the first axis, if any. `estimate[name]` selects by them.
    """

    value: Any
    se: Any
    df: Any = dataclasses.field(default=None, kw_only=True)
    open: Any = dataclasses.field(default=None, kw_only=True)
    names: tuple[Hashable, ...] | None = static(default=None, kw_only=True)

    @property
    def statistic(self) -> Any:
        """The z or t statistic for the hypothesis that the true value is 0."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return jax.tree.map(lambda value, se: value / se, self.value, self.se)

    @property
    def p_value(self) -> Any:
        """The two-sided p-value for the hypothesis that the true value is 0."""
        if self.df is not None:
            return jax.tree.map(two_sided, self.statistic, self.df)
        return jax.tree.map(lambda z: 2 * upper_tail(abs(z)), self.statistic)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The confidence interval at `level`, as (low, high)."""
        critical = self.critical(level)

        def limit(side: int) -> Any:
            def shift(value: Any, se: Any, z: Any) -> Any:
                xp = array_library(value)
                return xp.where(xp.isinf(se), 0, value) + side * z * se

            return jax.tree.map(shift, self.value, self.se, critical)

        return self.opened(limit(-1), limit(1))

    def opened(self, low: Any, high: Any) -> tuple[Any, Any]:
        """These limits, made infinite where they are `open`."""
        if self.open is None:
            return low, high
        xp = array_library(low)
        return xp.where(self.open < 0, -np.inf, low), xp.where(self.open > 0, np.inf, high)

    def critical(self, level: float) -> Any:
        """For each value, the size of `statistic` at which the p-value is 1 − `level`."""
        z = critical_value(level)
        if self.df is None:
            return jax.tree.map(lambda _: z, self.value)
        return jax.tree.map(lambda df: student_quantile(z, df), self.df)

    def __getitem__(self, key: Any) -> "Estimate":
        """Selects by name, by a key of a pytree of parameters, or by position."""
        if self.names is not None and isinstance(key, str):
            if key not in self.names:
                raise KeyError(f"{key!r} is not among the {len(self.names)} names of this estimate")
            key = self.names.index(key)
        return dataclasses.replace(self._select(key), names=None)

    def _select(self, key: Any) -> "Estimate":
        if isinstance(self.value, dict | list | tuple):
            by_field = isinstance(key, str) and hasattr(self.value, "_fields")
            select: Any = getattr if by_field else operator.getitem
            df = None if self.df is None else select(self.df, key)
            return Estimate(select(self.value, key), select(self.se, key), df=df)
        return jax.tree.map(lambda leaf: leaf[key], self)


@pytree
class Estimates(Estimate):
    """Several estimates, with their joint covariance.

    Attributes:
        covariance: over the values, in the order of `jax.flatten_util.ravel_pytree`.
    """

    covariance: Array

    def _select(self, key: Any) -> Estimate:
        found = Estimate(self.value, self.se, df=self.df, open=self.open)._select(key)
        if not hasattr(self.value, "shape") or not np.ndim(found.value):
            return found
        if self.covariance.ndim > 2:
            return jax.tree.map(lambda leaf: leaf[key], self) if np.isscalar(key) else found
        at = np.arange(self.value.size).reshape(self.value.shape)[key].ravel()
        return Estimates(found.value, found.se, self.covariance[at][:, at], df=found.df)
