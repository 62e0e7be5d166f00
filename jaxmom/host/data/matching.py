"""Where two inputs meet: rows are matched by label, and columns by name.

Position is used only where one of the two has no labels.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxmom.errors import InputError
from jaxmom.host.data.parts import Part, RowLabels, has_ids, is_frame
from jaxmom.host.names import numbered


def match_rows(parts: list[Part]) -> tuple[list[Part], RowLabels]:
    """Puts every part's rows in the order of the first's. Also returns their labels, or None."""
    first = parts[0]
    count = first.values.shape[0]
    if count == 0:
        raise InputError("There are no rows of data.")
    if first.labelled:
        parts = [first, *(_among(first, part, parts) for part in parts[1:])]
    for part in parts:
        if part.values.shape[0] != count:
            raise InputError(
                f"{first.role} has {count} rows, but {part.role} has {part.values.shape[0]}. "
                "Each needs one row for each observation."
            )
    labelled = [part for part in parts if part.labelled]
    for part in labelled:
        if not part.values.index.equals(labelled[0].values.index):
            raise InputError(
                f"The indexes of {labelled[0].role} and {part.role} differ, so their rows cannot "
                "be matched by label. Give both the same index, or pass plain arrays "
                "(.to_numpy()) if the rows are already in the same order."
            )
    return parts, labelled[0].values.index if labelled else None


def _among(first: Part, part: Part, parts: list[Part]) -> Part:
    """The part's rows that have the first's labels, if it has them all. Otherwise, as it is."""
    if not part.labelled or not is_frame(part.values):
        return part
    if has_ids(first.values):
        from jaxmom.host.data.people import for_people, with_cases

        table = with_cases(for_people(part.values, first.values, part.role), part.role)
        return dataclasses.replace(part, values=table)
    ours, table = first.values.index, part.values
    if table.index.equals(ours) or not (ours.is_unique and table.index.is_unique):
        return part
    # Unnamed whole numbers that differ in count are more likely positions than labels.
    if len(table) != len(ours) and ours.dtype.kind in "iu" and ours.name is None:
        return part
    positions = table.index.get_indexer(ours) if table.index.nlevels == ours.nlevels else [-1]
    if np.min(positions) < 0:
        return part
    if not all(other.labelled for other in parts):
        raise InputError(
            f"The rows of {first.role} and {part.role} are in different orders, so it is unclear "
            "which order the plain arrays follow. Give them all one index."
        )
    return part.take(np.asarray(positions))


def by_labels_of(table: Any, matrix: Part) -> Any:
    """The table, indexed by the columns that are named as the matrix's row labels are, if any."""
    names = list(matrix.values.index.names) if matrix.labelled else [None]
    return table.set_index(names) if set(names) <= set(table.columns) else table


def match_stated(stated: Any, names: Sequence[str], what: str) -> np.ndarray:
    """A scalar, vector or square matrix over these columns, in their order if it has labels."""
    if hasattr(stated, "iloc"):
        axes = [[str(label) for label in axis] for axis in stated.axes]
        named = [axis for axis in axes if axis != [str(i) for i in range(len(axis))]]
        # An axis with no labels of its own follows the other.
        if named and (tuple(names) != numbered("x", len(names)) or set(names) <= set(named[0])):
            orders = [_order(axis if axis in named else named[0], names, what) for axis in axes]
            if len({len(axis) for axis in axes}) == 1:
                stated = stated.to_numpy()[np.ix_(*orders)]
    try:
        values = np.asarray(stated, float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must hold numbers.") from None
    if not np.isfinite(values).all():
        raise InputError(f"{what} holds NaN or infinity.")
    return values


def _order(labels: list[str], names: Sequence[str], what: str) -> list[int]:
    positions = {label: j for j, label in enumerate(labels)}
    if len(positions) < len(labels):
        raise InputError(f"{what} has a label twice. Give each entry its own.")
    if absent := [name for name in names if name not in positions]:
        raise InputError(f"{what} is labelled, but has no entry for {absent[0]!r}.")
    return [positions[name] for name in names]
