"""Where a table lies in its file: its delimiter, its header, and the lines that are not data."""

import csv
import re
from collections import Counter

import numpy as np
import pandas as pd

from jaxmom.errors import InputError
from jaxmom.host.files.cells import MISSING, is_number

# The comma comes late, since the other files may hold decimal commas.
_DELIMITERS = "\t;|, "
_REMARK = re.compile(r"^[#*†`]|: |(\S+ ){4}")
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average", "median", "overall"}


class NoHeaderError(InputError):
    """A table starts with numbers, where names were expected."""


def split(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Each record's cells, and the line on which it ends. A space stands for any white space."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    records = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    return [row for row, _ in records], [line for _, line in records]


def find_delimiter(lines: list[str]) -> str:
    """The first delimiter that splits most lines."""
    filled = [line for line in lines if line.strip()][:40]

    def widths(delimiter: str) -> list[int]:
        return [len(row) for row in split(filled, delimiter)[0]]

    for delimiter in _DELIMITERS:
        if 2 * sum(delimiter in line for line in filled) <= len(filled) and delimiter != " ":
            continue
        own = widths(delimiter)
        if 2 * sum(width > 1 for width in own) > len(own):
            # Where tabs and spaces are mixed, only the two together split every line alike.
            mixed = delimiter == "\t" and len(set(own)) > 1 == len(set(widths(" ")))
            return " " if mixed else delimiter
    return ","


def find_header(rows: list[list[str]], name: str) -> int:
    """The position of the first row that names each column of data but, perhaps, the first."""
    filled = Counter(column for row in rows for column, cell in enumerate(row) if cell)
    if not filled:
        raise InputError(f"{name} has no rows of data.")
    most = max(filled.values())
    columns = sorted(j for j, count in filled.items() if 2 * count > most)
    named = [{j for j in columns if j < len(row) and row[j]} for row in rows]
    # R's write.table gives the row labels no header cell.
    full = [i for i, x in enumerate(named) if x and (x >= set(columns[1:]) or _lacks_one(rows, i))]
    if not full:
        raise InputError(f"{name} has no row that names its columns.")
    while len(full) > 1 and rows[full[0]][0].startswith("#") and _only_names(rows[full[1]]):
        if not any(is_number(cell) for row in rows[full[1] :] for cell in row):
            break
        full.pop(0)
    header = full[0]
    numbers = [cell for cell in rows[header] if is_number(cell)]
    if not numbers:
        return header
    for i in reversed(range(header)):
        if 2 * len(named[i]) > len(columns) and _only_names(rows[i]):
            return i
    counting = len(numbers) > 2 and numbers in (
        [str(start + j) for j in range(len(numbers))] for start in (0, 1)
    )
    first, *others = ([is_number(cell) for cell in rows[i]] for i in full[:3])
    if not counting and (all(first) or first in others):
        raise NoHeaderError(
            f"{name} has no header: row {header + 1} holds numbers such as {numbers[0]}. Add a "
            "first row that names the columns."
        )
    return header


def _lacks_one(rows: list[list[str]], i: int) -> bool:
    below = [row for row in rows[i + 1 :] if any(row)]
    aligned = len(rows[i]) > 1 and {len(row) for row in below} == {len(rows[i]) + 1}
    return aligned and all(rows[i]) and not _only_names(below[0])


def _only_names(row: list[str]) -> bool:
    return not any(cell in MISSING or is_number(cell) for cell in row if cell)


def without_footer(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The cells less the last rows that cannot be data, and what a summary should say of them.

    Its index numbers the rows as the file does, so a gap in it is an empty line.
    """
    skipped, notes = [], []
    while len(frame) > 1:
        last = frame.iloc[-1].dropna()
        label = last.iloc[0]
        if not isinstance(label, str) or label.strip() in MISSING or is_number(label.strip()):
            break
        column, summary = frame[last.index[0]], label.strip().casefold().rstrip(":") in _SUMMARIES
        if not (summary or len(last) == 1 < frame.shape[1]) or (column == label).sum() > 1:
            break
        if not (_is_apart(frame, column) or (summary and _adds_up(frame))):
            if summary:
                notes.append(f"The last row, {label!r}, was read as data. If it is not, remove it.")
            break
        skipped.insert(0, label)
        frame = frame.iloc[:-1]
    if skipped:
        notes.append(skipped_note(skipped, "below the table"))
    return frame, notes


def _is_apart(frame: pd.DataFrame, column: pd.Series) -> bool:
    """Whether the last label is among numbers, reads as a remark, or follows an empty line."""
    above = column.head(200).dropna().astype(str).str.strip()
    if above.map(is_number).mean() >= 0.5 or _REMARK.search(column.iloc[-1]):
        return True
    end = len(frame) - 1
    while end > 1 and frame.iloc[end - 1].count() == 1:
        end -= 1
    gaps = np.diff(frame.index) > 1
    return bool(gaps[end - 1 :].any() and not gaps[: end - 1].all())


def _adds_up(frame: pd.DataFrame) -> bool:
    """Whether each number in the last row is its column's sum or mean."""
    numbers = frame.loc[:, frame.iloc[-1].notna()].apply(pd.to_numeric, errors="coerce")
    last, body = numbers.iloc[-1], numbers.iloc[:-1]
    sums, means = (np.isclose(last, x, rtol=5e-3) for x in (body.sum(), body.mean()))
    return bool((sums | means | last.isna()).all())


def skipped_note(lines: list[str], place: str) -> str:
    """What a summary says of lines that were not read as data."""
    count = "1 line" if len(lines) == 1 else f"{len(lines):,} lines"
    return f"Skipped {count} {place}, starting with {lines[0][:40]!r}."
