"""Estimates as labelled rows, from which summaries, data frames and plots are made."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmom.errors import InputError
from jaxmom.inference.estimate import Estimate

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True)
class Table:
    """Labelled rows of numbers.

    Attributes:
        title: what the rows are.
        labels: one for each row.
        columns: "value", "se", "low", "high" and "p_value", then any others.
        level: that of the intervals.
    """

    title: str
    labels: Sequence[Hashable]
    columns: Mapping[str, np.ndarray]
    level: float = 0.95

    def with_columns(self, **columns: Any) -> "Table":
        """This table, with columns added or replaced."""
        added = {name: np.asarray(column) for name, column in columns.items()}
        return dataclasses.replace(self, columns={**self.columns, **added})

    def with_fdr(self) -> "Table":
        """Adds "p_fdr", the p-values adjusted for the false discovery rate among these rows."""
        return self.with_columns(p_fdr=adjust_fdr(self.columns["p_value"]))

    def with_ratios(self, name: str) -> "Table":
        """Adds exp(value) and its interval, as `name`, `name`_low and `name`_high."""
        sources = {name: "value", f"{name}_low": "low", f"{name}_high": "high"}
        with np.errstate(over="ignore"):
            return self.with_columns(**{n: np.exp(self.columns[s]) for n, s in sources.items()})

    def shortened(self, count: int | None) -> "Table":
        """At most `count` rows. If some must go, the smallest p-values stay, smallest first."""
        if count is not None and not (isinstance(count, int) and count >= 1):
            raise InputError(f"max_rows must be None or a whole number above 0; got {count!r}.")
        if count is None or len(self.labels) <= count:
            return self
        value, se, p_value = (self.columns[name] for name in ("value", "se", "p_value"))
        with np.errstate(all="ignore"):
            # The ratio breaks ties between p-values that have underflowed to 0.
            rows = np.lexsort((-abs(value / se), p_value))[:count]
        title = f"{self.title} (top {count} of {len(self.labels):,})"
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Table(title, [self.labels[i] for i in rows], columns, self.level)


def table(
    title: str,
    estimates: Estimate | Mapping[Any, Estimate | None],
    level: float = 0.95,
    untested: Iterable[Hashable] = (),
) -> Table:
    """One row for each number in the estimates.

    Args:
        title: what the rows are.
        estimates: an `Estimate`, or labels mapped to them, where None is skipped. An array or a
            pytree gives a row for each element, labelled by its `names` or else by its position.
        level: that of the intervals.
        untested: labels of `estimates` for which 0 is no hypothesis, so they get no p-value.
    """
    check_level(level)
    named = {"": estimates} if isinstance(estimates, Estimate) else estimates
    labels: list[Hashable] = []
    blocks = [np.empty((5, 0))]
    for label, estimate in named.items():
        if estimate is None:
            continue
        fields = (estimate.value, estimate.se, *estimate.interval(level), estimate.p_value)
        block = np.stack([_flatten(field) for field in fields])
        if label in untested:
            block[-1] = np.nan
        blocks.append(block)
        labels += _element_labels(label, estimate, block.shape[1])
    names = ("value", "se", "low", "high", "p_value")
    return Table(title, labels, dict(zip(names, np.hstack(blocks), strict=True)), level)


def check_level(level: float) -> None:
    """Refuses a confidence level outside (0, 1)."""
    if not 0 < level < 1:
        raise InputError(f"level must lie strictly between 0 and 1, such as 0.95; got {level}.")


def _flatten(tree: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)], dtype=float)


def _element_labels(label: Hashable, estimate: Estimate, size: int) -> list[Hashable]:
    if estimate.names is not None and len(estimate.names) == size:
        return [name if label == "" else f"{label}[{name}]" for name in estimate.names]
    labels: list[Hashable] = []
    for path, leaf in jax.tree.leaves_with_path(estimate.value):
        key = jax.tree_util.keystr(path, simple=True, separator=".")
        stem = ".".join(part for part in (str(label), key) if part)
        labels += [f"{stem}{list(at)}" if at else stem for at in np.ndindex(np.shape(leaf))]
    return labels


def adjust_fdr(p_values: Any) -> np.ndarray:
    """Benjamini and Hochberg's adjusted p-values. A NaN is no test, and stays NaN."""
    p_values = np.asarray(p_values, float)
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    scaled = p_values[order] * len(order) / np.arange(1, len(order) + 1)
    adjusted = np.full(p_values.shape, np.nan)
    adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return adjusted


def to_frame(*tables: Table) -> "pd.DataFrame":
    """The tables' rows, one after another, indexed by "name". A column a table lacks is NaN."""
    import pandas as pd

    frames = [
        pd.DataFrame(dict(t.columns), pd.Index(list(t.labels), name="name", tupleize_cols=False))
        for t in tables
        if len(t.labels)
    ]
    return pd.concat(frames)
