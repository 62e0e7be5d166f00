"""How an estimator did over simulated data sets. Every replicate counts, whatever its status."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmom.host.results.rendering import Summarised, Summary, summary
from jaxmom.host.results.tables import Table, to_frame
from jaxmom.inference.status import Status

if TYPE_CHECKING:
    import pandas as pd

_MEASURES = ("truth", "bias", "median_bias", "variance", "mse", "median_se", "coverage")


@dataclasses.dataclass(frozen=True, eq=False)
class Performance:
    """One quantity. The measures have its shape, and the replicates lead with an axis of their own.

    An infinite estimate makes the bias and mean squared error infinite, and a failed one makes
    them NaN. A failed interval does not cover.

    Attributes:
        truth: the true value.
        values, se: each replicate's estimate and standard error (NaN if the estimator gives none).
        bias, median_bias: the mean and the median of the estimates, less the truth.
        variance: of the estimates, about their own mean, so that mse = bias² + variance.
        mse: the mean squared error.
        median_se: the median of `se`.
        coverage: the share of intervals that hold the truth (NaN if the estimator gives none).
    """

    truth: Any
    values: np.ndarray
    se: np.ndarray
    bias: Any
    median_bias: Any
    variance: Any
    mse: Any
    median_se: Any
    coverage: Any


def measure(truth: Any, values: np.ndarray, se: Any = None, interval: Any = None) -> Performance:
    """The `Performance` of these replicates, with their intervals as (low, high)."""
    truth = np.broadcast_to(np.asarray(truth, float), values.shape[1:])[()]
    se = np.full(values.shape, np.nan) if se is None else se
    covered = se * np.nan if interval is None else (interval[0] <= truth) & (truth <= interval[1])
    with np.errstate(invalid="ignore", over="ignore"):
        errors = values - truth
        mse = (errors**2).mean(0)
        variance = np.where(np.isinf(mse), np.inf, errors.var(0))[()]
        bias, medians = errors.mean(0), [np.median(x, 0) for x in (errors, se)]
    return Performance(
        truth, values, se, bias, medians[0], variance, mse, medians[1], covered.mean(0)
    )


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MonteCarlo(Summarised):
    """The result of `monte_carlo`. `result["signal"]` is that quantity's `Performance`.

    Attributes:
        quantities: each quantity's performance, by name.
        statuses: how many replicates ended in each status, by name; empty if the fits have none.
        shape, replicates, seed, level: as given.
    """

    quantities: Mapping[str, Performance]
    statuses: Mapping[str, int]
    shape: tuple[int, int]
    replicates: int
    seed: int
    level: float

    def __getitem__(self, name: str) -> Performance:
        return self.quantities[name]

    def to_frame(self) -> "pd.DataFrame":
        """The measures, with a row for each number that is estimated."""
        rows = {}
        for name, quantity in self.quantities.items():
            for at in np.ndindex(np.shape(quantity.truth)):
                label = f"{name}{list(at)}" if at else name
                rows[label] = [getattr(quantity, measure)[at] for measure in _MEASURES]
        return to_frame(_table(rows))

    def summary(self) -> Summary:
        """The measures, with a vector's averaged over its non-zero and its zero elements."""
        rows, notes = {}, []
        for name, quantity in self.quantities.items():
            rows |= _pooled(name, quantity)
        if any(np.ndim(quantity.truth) for quantity in self.quantities.values()):
            notes.append(
                "A row for several elements is their average, with signs set so that each truth "
                "is positive. A positive bias is then away from 0."
            )
        if not all(np.isfinite(quantity.values).all() for quantity in self.quantities.values()):
            notes.append(
                "Some estimates are infinite or failed. They count like the rest, so a mean over "
                "them is not finite, and a failed interval does not cover."
            )
        facts = {
            "Data sets": f"{self.replicates}, each {self.shape[0]} x {self.shape[1]}",
            "Seed": self.seed,
            "Intervals": f"{100 * self.level:g}%",
            "Statuses": ", ".join(f"{name} {k}" for name, k in self.statuses.items()) or None,
        }
        return summary("Monte Carlo study", facts, [_table(rows)], notes)


def count_statuses(codes: np.ndarray) -> dict[str, int]:
    """How often each `Status` occurs, by name."""
    found, counts = np.unique(codes, return_counts=True)
    return {Status(code).name: int(count) for code, count in zip(found, counts, strict=True)}


def _pooled(name: str, quantity: Performance) -> dict[str, list[float]]:
    measures = np.array([getattr(quantity, measure) for measure in _MEASURES])
    if measures.ndim == 1:
        return {name: list(measures)}
    measures[:3] *= np.where(quantity.truth < 0, -1, 1)
    groups = {"non-zero": quantity.truth != 0, "zero": quantity.truth == 0}
    with np.errstate(invalid="ignore"):
        return {
            f"{name} ({chosen.sum()} {kind})": list(measures[:, chosen].mean(1))
            for kind, chosen in groups.items()
            if chosen.any()
        }


def _table(rows: Mapping[str, list[float]]) -> Table:
    return Table("", list(rows), dict(zip(_MEASURES, np.array([*rows.values()]).T, strict=True)))
