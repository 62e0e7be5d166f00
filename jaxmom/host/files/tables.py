"""Reads tables as people save them."""

import csv
import gzip
import itertools
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxmom.errors import InputError, import_extra
from jaxmom.host.files import cells
from jaxmom.host.files.failures import file_errors
from jaxmom.host.names import require_distinct

PARQUET = (".parquet", ".pq")
EXCEL = (".xlsx", ".xlsm")
_UNREADABLE = (".xls", ".ods", ".dta", ".sav", ".sas7bdat", ".rds", ".rdata", ".npz", ".json")
# The layout is judged from the first lines: fewer of them, if they hold this many characters.
_SAMPLE_LINES, _LEAST_LINES, _SAMPLE_TEXT = 200, 20, 100_000
# The comma comes late, since the other files may hold decimal commas.
_DELIMITERS = "\t;|, "
_TOTALS = ("total", "totals", "grand total", "sum")


class NoHeaderError(InputError):
    """A table starts with numbers, where names were expected."""


def read_table(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Reads delimited text (perhaps gzipped), an Excel workbook or a Parquet file.

    The delimiter, the decimal mark and the header row are read off the file. Titles, empty rows
    and columns, footnotes and a last row of totals are skipped. An unnamed first column holds the
    rows' labels. `NA`, `.` and empty cells are missing.

    Args:
        path: the file. Its suffix gives the format; an unknown suffix means text.
        decimal: "." or ",", for a file whose numbers leave it open.
        encoding: of a text file. By default UTF-8, with or without a byte-order mark.
        sheet: the name of a workbook's sheet, if several hold data.

    Raises:
        InputError: if the file cannot be read, or can be read in two ways.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    usable = () if suffix in PARQUET else ("decimal", "sheet" if suffix in EXCEL else "encoding")
    for option, value in {"decimal": decimal, "encoding": encoding, "sheet": sheet}.items():
        if value is not None and option not in usable:
            raise InputError(f"The option {option} does not apply to {path.name}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    if suffix in (*_UNREADABLE, ".npy", ".bed"):
        raise InputError(f"{path.name} is not a table in CSV, TSV, .xlsx or Parquet format.")
    with file_errors(path):
        if suffix in PARQUET:
            import_extra("pyarrow", "parquet", "Reading Parquet")
            with file_errors(path, library=True):
                frame = pd.read_parquet(path).rename(columns=str)
            require_distinct(frame.columns.tolist())
            return frame
        if suffix in EXCEL:
            return _read_excel(path, decimal, sheet)
        return _read_text(path, decimal, encoding or "utf-8-sig")


def _read_text(path: Path, decimal: str | None, encoding: str) -> pd.DataFrame:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with file_errors(path, library=True):
        file = opener(path, "rt", encoding=encoding)
    with file:
        lines = list(itertools.islice(file, _LEAST_LINES))
        more = min(_SAMPLE_LINES - _LEAST_LINES, _SAMPLE_TEXT // max(map(len, ["\n", *lines])))
        lines += itertools.islice(file, more)
        delimiter = _delimiter(lines)
        rows, ends = _split(lines, delimiter)
        header = _header_row(rows, path)
        names, body = rows[header], [row for row in rows[header + 1 :] if any(row)]
        # R's write.table gives the row labels no header cell.
        if (
            delimiter != ","
            and body
            and all(len(row) == len(names) + 1 and row[-1] for row in body)
        ):
            names = ["", *names]
        for row, line in zip(rows[header + 1 :], ends[header + 1 :], strict=True):
            if any(row[len(names) :]):
                raise InputError(
                    f"Line {line} of {path.name} has {len(row)} cells, but the header has "
                    f"{len(names)}. Put quotes around any cell that holds {delimiter!r}."
                )
        sample = itertools.chain.from_iterable(body)
        decimal = decimal or cells.decimal_mark(sample, ".," if delimiter == ";" else ",")
        file.seek(0)
        width = max(map(len, [names, *rows[header:]]))
        with file_errors(path, library=True):
            frame = pd.read_csv(
                file,
                sep=r"\s+" if delimiter == " " else delimiter,
                header=None,
                names=range(width),
                skiprows=header + 1,
                decimal=decimal,
                skipinitialspace=delimiter != "\t",
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            )
    return _tidy(frame, names, decimal, path)


def read_grid(path: Path) -> np.ndarray:
    """A text file that holds only numbers, as a matrix."""
    with file_errors(path):
        lines = path.read_text("utf-8-sig").splitlines()
        delimiter = _delimiter(lines[:_SAMPLE_LINES])
    with file_errors(path, library=True):
        return np.loadtxt(lines, delimiter=None if delimiter == " " else delimiter, ndmin=2)


def _split(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Each record's cells, and the line on which it ends."""
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    records = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    return [row for row, _ in records], [line for _, line in records]


def _delimiter(lines: list[str]) -> str:
    """The first delimiter that splits most lines."""
    filled = [line for line in lines if line.strip() and not line.startswith("#")][:40]
    for delimiter in _DELIMITERS:
        if 2 * sum(delimiter in line for line in filled) > len(filled):
            widths = [len(row) for row in _split(filled, delimiter)[0]]
            if 2 * sum(width > 1 for width in widths) > len(widths):
                return delimiter
    return ","


def _header_row(rows: list[list[str]], path: Path) -> int:
    """The position of the header: the first row that names most of the columns."""
    counts = [sum(map(bool, row)) for row in rows]
    if not any(counts):
        raise InputError(f"{path.name} has no rows of data.")
    filled = Counter(column for row in rows for column, cell in enumerate(row) if cell)
    width = sum(2 * count > max(filled.values()) for count in filled.values())
    wide = [
        i
        for i, (row, count) in enumerate(zip(rows, counts, strict=True))
        if 2 * count > width or (count and not row[0] and count + 1 >= width)
    ]
    if not wide:
        raise InputError(f"{path.name} has no row that names its columns.")

    def only_names(i: int) -> bool:
        present = list(filter(None, rows[i]))
        data = any(cell in cells.MISSING or cells.is_number(cell) for cell in present)
        return len(present) >= width - 1 and not data

    # A comment, or a heading over groups of columns, gives way to a full row of names below it.
    while len(wide) > 1 and only_names(wide[1]):
        if counts[wide[0]] >= counts[wide[1]] and not rows[wide[0]][0].startswith("#"):
            break
        if not any(cells.is_number(cell) for row in rows[wide[1] :] for cell in row):
            break
        wide.pop(0)
    first = list(map(cells.is_number, rows[wide[0]]))
    others = (list(map(cells.is_number, rows[i])) for i in wide[1:3])
    numbers = list(itertools.compress(rows[wide[0]], first))
    counting = len(numbers) > 2 and numbers in (
        [str(start + j) for j in range(len(numbers))] for start in (0, 1)
    )
    if numbers and not counting and (all(first) or first in others):
        raise NoHeaderError(
            f"{path.name} has no header: row {wide[0] + 1} holds numbers such as {numbers[0]}. "
            "Add a first row that names the columns."
        )
    return wide[0]


def _read_excel(path: Path, decimal: str | None, sheet: str | None) -> pd.DataFrame:
    import_extra("openpyxl", "excel", "Reading Excel files")
    options: Any = {"header": None, "dtype": object, "keep_default_na": False, "na_values": [""]}
    with file_errors(path, library=True), pd.ExcelFile(path, engine="openpyxl") as book:
        titles = book.sheet_names if sheet is None else [sheet]
        grids = {title: pd.read_excel(book, title, **options) for title in titles}
    tables = [title for title, grid in grids.items() if min(grid.shape) > 1] or titles[:1]
    if len(tables) > 1:
        raise InputError(
            f"{path.name} has tables on the sheets {', '.join(map(repr, tables))}. "
            "Choose one with sheet=."
        )
    grid = grids[tables[0]]
    sample = grid.head(_SAMPLE_LINES).to_numpy().tolist()
    rows = [["" if pd.isna(cell) else str(cell).strip() for cell in row] for row in sample]
    header = _header_row(rows, path)
    typed = (cell.strip() for row in sample[header + 1 :] for cell in row if isinstance(cell, str))
    decimal = decimal or cells.decimal_mark(typed, ".,")
    return _tidy(grid.iloc[header + 1 :], rows[header], decimal, path)


def _tidy(frame: pd.DataFrame, names: list[str], decimal: str, path: Path) -> pd.DataFrame:
    """Names the columns, drops what is not data, and converts the cells."""
    frame = frame.copy()  # joins columns of one type, which makes the steps below fast
    frame = frame.dropna(how="all")
    while len(frame) and _is_footer(frame):
        frame = frame.iloc[:-1]
    if frame.empty:
        raise InputError(f"{path.name} has no rows of data.")
    frame = frame.reset_index(drop=True)
    names = names + [""] * (frame.shape[1] - len(names))
    require_distinct(list(filter(None, names)))
    text = [j for j, dtype in frame.dtypes.items() if dtype.kind == "O"]
    if text:
        converted = [cells.convert(frame[j], decimal) for j in text]
        frame = pd.concat([frame.drop(columns=text), *converted], axis=1).sort_index(axis=1)
    named = [j for j, name in enumerate(names) if name]
    unnamed = [j for j, name in enumerate(names) if not name and frame[j].notna().any()]
    if unnamed and unnamed[0] < named[0] and frame[unnamed[0]].is_unique:
        frame.index = pd.Index(frame[unnamed.pop(0)].array)
    if unnamed:
        raise InputError(f"Column {unnamed[0] + 1} of {path.name} has values but no name.")
    return frame.iloc[:, named].set_axis([names[j] for j in named], axis=1)


def _is_footer(frame: pd.DataFrame) -> bool:
    """Whether the last row is a line of totals, or a note with no data beside it."""
    last = frame.iloc[-1].dropna()
    label = last.iloc[0]
    if not isinstance(label, str) or (frame[last.index[0]] == label).sum() > 1:
        return False
    label = label.strip()
    note = len(last) == 1 < frame.shape[1] and label not in cells.MISSING - {""}
    return label.casefold().rstrip(":") in _TOTALS or (note and not cells.is_number(label))
