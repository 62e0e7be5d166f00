"""Chooses the rows of any fit: aligns the arguments, and applies `where=` and `missing=`."""

import contextlib
import dataclasses
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxmom.errors import InputError
from jaxmom.host.data.matching import match_rows
from jaxmom.host.data.parts import (
    Part,
    RowLabels,
    as_part,
    bad_value,
    incomplete_rows,
    is_frame,
    require_finite,
    row_label,
    to_host,
)
from jaxmom.host.names import listed


@dataclasses.dataclass(frozen=True)
class Selection:
    """What the user said about the rows. `where`, `weights` and `clusters` may name columns.

    Attributes:
        missing: "raise", "drop", or "keep" where the estimator allows it.
        unobserved: the roles in which NaN means unobserved, and stays.
        consecutive: whether the rows are in time order, so that none in the middle may be dropped.
    """

    missing: str = "raise"
    where: Any = None
    weights: Any = None
    clusters: Any = None
    unobserved: Collection[str] = ()
    consecutive: bool = False

    def check(self, *others: str) -> None:
        """Refuses a `missing` that is neither "raise" nor "drop", nor one of `others`."""
        *first, last = map(repr, ("raise", "drop", *others))
        if self.missing not in ("raise", "drop", *others):
            raise InputError(f"missing must be {', '.join(first)} or {last}, not {self.missing!r}.")


@dataclasses.dataclass(frozen=True)
class Sample:
    """Rows that are aligned with each other, with their weights and clusters.

    Attributes:
        parts: the data.
        rows: the rows' labels or original positions.
        dropped, masked: how many rows `missing="drop"` removed, and how many `where=` did.
        weights: non-negative floats, or None.
        clusters: codes 0, 1, …, with a column for each kind if there are two; or None.
        weightless: how many rows were left out for their weight of 0.
        copies: the labels of the rows of `parts` that are left out as copies of earlier ones.
    """

    parts: list[Part]
    rows: RowLabels
    dropped: int
    masked: int
    weights: np.ndarray | None
    clusters: np.ndarray | None
    weightless: int = 0
    copies: tuple[Hashable, ...] = ()

    @property
    def size(self) -> int:
        """n."""
        return self.parts[0].values.shape[0] - len(self.copies)

    @property
    def notes(self) -> list[str]:
        """What a summary should say about how the data were read, and about repeated rows."""
        repeated = (
            f"{len(self.copies):,} rows repeat earlier ones, in the response too, and were left "
            f"out: {listed([str(label) for label in self.copies])}. Copies would pass for signal."
        )
        read = dict.fromkeys(note for part in self.parts for note in part.notes)
        return [repeated] * bool(self.copies) + list(read)

    @property
    def cluster_counts(self) -> list[int]:
        """How many clusters there are of each kind."""
        return [] if self.clusters is None else np.ravel(self.clusters.max(0) + 1).tolist()

    @property
    def cluster_count(self) -> int | None:
        """The fewest of those, if there are any."""
        return min(self.cluster_counts, default=None)

    def describe(self) -> str:
        """How many rows there are, and how many were left out."""
        gone = {"with missing values dropped": self.dropped, "left out by where=": self.masked}
        gone |= {"of weight 0 left out": self.weightless, "repeats left out": len(self.copies)}
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in gone.items() if count)
        return f"{self.size:,}" + (f" ({reasons})" if reasons else "")


def draw_sample(parts: list[Part], table: object, selection: Selection) -> Sample:
    """The `Sample` of these parts. Names in the selection are looked up in `table`."""
    given = {role: getattr(selection, role) for role in ("where", "weights", "clusters")}
    extra = [_column(role, value, table) for role, value in given.items() if value is not None]
    aligned, rows = match_rows(parts + extra)
    total, dropping = aligned[0].values.shape[0], selection.missing == "drop"
    where = aligned[len(parts)] if selection.where is not None else None
    chosen = np.ones(total, bool) if where is None else _mask(where, rows, dropping)
    count = int(chosen.sum())
    for part in aligned[len(parts) :]:
        if part.role == "weights":
            chosen &= as_floats(part, rows, np.float64).reshape(-1) != 0
            if chosen.sum() < 2:
                raise InputError("At least two rows must have a weight above 0.")
    kept, weighted = np.flatnonzero(chosen), int(chosen.sum())
    if dropping:
        required = [part for part in aligned if part.role not in selection.unobserved]
        complete = _complete_rows(required, chosen)
        if selection.consecutive and np.ptp(complete) >= len(complete):
            raise InputError("lags= needs consecutive rows, but rows in the middle are missing.")
        kept = kept[complete]
    aligned = [part for part in aligned if part is not where]
    if len(kept) < total:
        aligned, rows = [part.take(kept) for part in aligned], kept if rows is None else rows[kept]
    found = {part.role: aligned.pop() for part in extra[::-1] if part.role != "where"}
    weights = _weights(found["weights"], rows) if "weights" in found else None
    clusters = _clusters(found["clusters"].values, rows) if "clusters" in found else None
    gone = weighted - len(kept), total - count
    return Sample(aligned, rows, *gone, weights, clusters, count - weighted)


def working_dtype(asked: DTypeLike | None) -> np.dtype:
    """The type to compute in: float64, unless float32 is asked for."""
    with contextlib.suppress(TypeError):
        if (dtype := np.dtype(np.float64 if asked is None else asked)) in (np.float32, np.float64):
            return dtype
    raise InputError(f"dtype must be float32 or float64, not {asked!r}.")


def as_floats(part: Part, rows: RowLabels, dtype: DTypeLike) -> np.ndarray:
    """A part's numbers. A table gives a matrix, or a vector if it has one column."""
    if not is_frame(part.values):
        return np.asarray(to_host(part.values), dtype)
    from jaxmom.host.data.columns import as_numbers

    columns = [as_numbers(column, rows) for _, column in part.values.items()]
    return np.asarray(columns[0] if len(columns) == 1 else np.column_stack(columns), dtype)


def _column(role: str, value: Any, table: Any) -> Part:
    if isinstance(value, Part):
        return value
    if isinstance(value, str) or (role == "clusters" and is_pair_of_names(value)):
        for name in [value] if isinstance(value, str) else value:
            if not (is_frame(table) or isinstance(table, Mapping)) or name not in table:
                raise InputError(f"{role}={name!r} is not a column of the data.")
        value = table[value] if isinstance(value, str) else _pair(table, value)
    if np.ndim(value) != 1 and (role, np.shape(value)[1:]) != ("clusters", (2,)):
        raise InputError(
            f"{role} must hold one value for each row, but has shape {np.shape(value)}."
        )
    if role == "clusters" and isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        value = np.where(np.isnat(value), "", value.astype(str))
    return as_part(role, value)


def is_pair_of_names(value: object) -> bool:
    """Whether `clusters=` names two columns."""
    return isinstance(value, list | tuple) and [type(x) for x in value] == [str, str]


def _pair(table: Any, names: Any) -> Any:
    return table[list(names)] if is_frame(table) else np.array([table[x] for x in names], object).T


def _mask(part: Part, rows: RowLabels, dropping: bool) -> np.ndarray:
    """The rows that `where=` chooses. One for which it is missing stays, to be dropped as such."""
    values = as_floats(part, rows, np.float64)
    if values.size != len(values):
        raise InputError(f"where must hold one value for each row, but has shape {values.shape}.")
    if not dropping:
        require_finite(values, ["where"], rows, "The mask")
    if (other := ~np.isin(values, (0, 1)) & ~np.isnan(values)).any():
        first = int(other.argmax())
        raise InputError(
            f"where must hold booleans, or 0 and 1, but row {row_label(first, rows)} has "
            f"{values.flat[first]:g}."
        )
    if not values.any():
        raise InputError("where= leaves no rows: it is false in all of them.")
    return values.reshape(-1) != 0


def _complete_rows(parts: list[Part], chosen: np.ndarray) -> np.ndarray:
    """The positions, among the chosen rows, of those with no missing value."""
    incomplete = {part.role: incomplete_rows(part.values)[chosen] for part in parts}
    complete = np.flatnonzero(~np.any(list(incomplete.values()), axis=0))
    if complete.size == 0:
        counts = ", ".join(f"{rows.sum()} in {role}" for role, rows in incomplete.items())
        raise InputError(
            f"Every row has a missing value ({counts}). Leave out or fill in the emptiest columns."
        )
    return complete


def _weights(part: Part, rows: RowLabels) -> np.ndarray:
    weights = as_floats(part, rows, np.float64).reshape(-1)
    require_finite(weights, ["weights"], rows, "The column")
    if weights.min() < 0:
        first = int((weights < 0).argmax())
        raise InputError(
            f"weights must be 0 or more, but row {row_label(first, rows)} has {weights[first]:g}."
        )
    return weights / weights.max()


def _clusters(values: Any, rows: RowLabels) -> np.ndarray:
    columns = (
        [x for _, x in values.items()] if is_frame(values) else np.atleast_2d(to_host(values).T)
    )
    codes = [_cluster_codes(labels, rows) for labels in columns]
    return codes[0] if len(codes) == 1 else np.column_stack(codes)


def _cluster_codes(labels: Any, rows: RowLabels) -> np.ndarray:
    import pandas as pd

    codes, levels = pd.factorize(labels)
    blank = np.zeros(len(levels), bool)
    if levels.dtype.kind not in "biuf":
        blank = [isinstance(level, str) and not level.strip() for level in levels]
    empty = np.append(blank, True).astype(bool)[codes]
    if empty.any():
        raise bad_value("The cluster label is empty", int(empty.argmax()), rows)
    if len(levels) < 2:
        raise InputError("All rows are in one cluster, and a standard error needs two or more.")
    return codes.astype(np.int32)
