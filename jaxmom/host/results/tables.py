"""Estimates as labelled rows, from which summaries, data frames and plots are made."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.inference.estimate import Estimate, check_level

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

    def with_columns(self, **columns: Sequence[object] | np.ndarray) -> "Table":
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

    def with_one_interval(self) -> "Table":
        """Keeps a ratio's interval in place of the value's, since a terminal has room for one."""
        dropped = ("low", "high") if any("_ratio" in name for name in self.columns) else ()
        columns = {name: x for name, x in self.columns.items() if name not in dropped}
        return dataclasses.replace(self, columns=columns)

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
        return dataclasses.replace(self.subset(rows), title=title)

    def subset(self, rows: np.ndarray) -> "Table":
        """The rows at these positions."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Table(self.title, [self.labels[i] for i in rows], columns, self.level)


def table(
    title: str,
    estimates: Estimate | Mapping[str, Estimate | None],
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


def adjust_fdr(p_values: ArrayLike) -> np.ndarray:
    """Benjamini and Hochberg's adjusted p-values. A NaN is no test, and stays NaN."""
    from scipy.stats import false_discovery_control  # slow to load, and only summaries need it

    adjusted = np.array(p_values, float)
    tested = ~np.isnan(adjusted)
    adjusted[tested] = false_discovery_control(adjusted[tested])
    return adjusted


def to_frame(*tables: Table) -> "pd.DataFrame":
    """The tables' rows, one after another, indexed by "name". A column a table lacks is NaN."""
    import pandas as pd

    frames = [
        pd.DataFrame(dict(t.columns), pd.Index(list(t.labels), name="name", tupleize_cols=False))
        for t in tables
        if len(t.labels)
    ]
    return pd.concat(frames).loc[:, max(frames, key=lambda frame: frame.shape[1]).columns]


def parameter_labels(
    tree: Any, stem: str, names: tuple[Hashable, ...] | None = None
) -> list[Hashable]:
    """A name for each number in a pytree of arrays or shapes."""
    zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape), tree)
    size = sum(leaf.size for leaf in jax.tree.leaves(zeros))
    label = "" if has_names(tree, names) else stem
    return _element_labels(label, Estimate(zeros, zeros, names=names), size)


def has_names(tree: object, names: object) -> bool:
    """Whether parameters are named by a list, or by their own keys."""
    return names is not None or isinstance(tree, dict) or hasattr(tree, "_fields")


@dataclasses.dataclass(frozen=True)
class Section:
    """One table of a result, as plain data.

    Attributes:
        title: what the rows are.
        fields: from each row's label to the fit's field. The label "" leaves a vector's own names.
        untested: the labels for which 0 is no hypothesis.
        many: whether the rows are many like tests, which get a false discovery rate, and of which
            a summary shows the strongest.
        ratio: the name of a column of exp(value), if there is one.
        labels: in place of the rows' own.
        leads: whether a summary shows it before the others.
        framed: whether the data frame has it, and not only the summary.
    """

    title: str
    fields: Mapping[str, str]
    untested: tuple[str, ...] = ()
    many: bool = False
    ratio: str | None = None
    labels: tuple[str, ...] | None = None
    leads: bool = False
    framed: bool = True

    def row_labels(self, fit: object) -> list[Hashable]:
        """What its rows are called, with no intervals to find."""
        estimates = {label: getattr(fit, field) for label, field in self.fields.items()}
        return [
            name
            for label, x in estimates.items()
            if x is not None
            for name in _element_labels(label, x, len(_flatten(x.value)))
        ]

    def table(self, fit: object, level: float) -> Table:
        """Its rows, from a fit."""
        estimates = {label: getattr(fit, field) for label, field in self.fields.items()}
        rows = table(self.title, estimates, level, self.untested)
        rows = dataclasses.replace(rows, labels=self.labels or rows.labels)
        rows = rows.with_fdr() if self.many else rows
        return rows if self.ratio is None else rows.with_ratios(self.ratio)
