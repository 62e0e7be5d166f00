"""Reads tables as people save them."""

import csv
import dataclasses
import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxmom.errors import InputError, import_extra
from jaxmom.host.files import cells, layout
from jaxmom.host.files.failures import file_errors
from jaxmom.host.names import NOTES, require_distinct

PARQUET = (".parquet", ".pq")
_EXCEL = (".xlsx", ".xlsm")
_TYPED: dict[str, Any] = dict.fromkeys(PARQUET, pd.read_parquet)
_TYPED |= {".feather": pd.read_feather, ".arrow": pd.read_feather, ".dta": pd.read_stata}
_UNREADABLE = (".xls", ".ods", ".sav", ".sas7bdat", ".rds", ".rdata", ".npz", ".json")
# The layout is judged from the first lines: fewer of them, if they hold this many characters.
_SAMPLE_LINES, _LEAST_LINES, _SAMPLE_TEXT = 200, 20, 100_000
# No text holds this, so as a delimiter it gives whole lines, and as a decimal mark it reads none.
_NOTHING = "\x1f"


def read_table(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Reads delimited text (perhaps compressed), or an Excel, Parquet, Feather or Stata file.

    The delimiter, the decimal mark and the header row are read off the file. An unnamed first
    column holds the rows' labels. `NA`, `.` and empty cells are missing. Titles, footnotes and
    totals are skipped, and the summary of any fit to the table says so.

    Args:
        path: the file, or "-" for standard input. An unknown suffix means text.
        decimal: "." or ",", for a file whose numbers leave it open.
        encoding: of a text file. By default UTF-8, with or without a byte-order mark.
        sheet: the name of a workbook's sheet, if several hold data.

    Raises:
        InputError: if the file cannot be read, or can be read in two ways.
    """
    return TableFile(path, decimal, encoding, sheet).read()


class TableFile:
    """A table's file, with the options of `read_table`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        decimal: str | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> None:
        self.path = path = Path(path).expanduser()
        self.decimal, self.encoding, self.sheet = decimal, encoding, sheet
        self.suffix = suffix = PARQUET[0] if path.is_dir() else path.suffix.lower()
        usable = (
            () if suffix in _TYPED else ("decimal", "sheet" if suffix in _EXCEL else "encoding")
        )
        for option in ("decimal", "encoding", "sheet"):
            if getattr(self, option) is not None and option not in usable:
                raise InputError(f"The option {option} does not apply to {path.name}.")
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
        if suffix in (*_UNREADABLE, ".npy", ".bed"):
            raise InputError(
                f"{path.name} is not a table in CSV, TSV, .xlsx, Parquet, Feather or Stata format."
            )
        self._piped = sys.stdin.buffer.read() if str(path) == "-" else None
        self.name = path.name if self._piped is None else "the standard input"

    def read(
        self,
        name_columns: Callable[[list[list[str]]], list[str] | None] = lambda _: None,
        as_text: Callable[[str], bool] = lambda _: False,
    ) -> pd.DataFrame:
        """The table.

        Args:
            name_columns: from the first rows' cells, the columns' names if there is no header.
            as_text: whether the column with this name stays as it is written, as IDs must.
        """
        if self.suffix in _TYPED:
            if self.suffix != ".dta":
                import_extra("pyarrow", "parquet", "Reading Parquet and Feather")
            with file_errors(self.path, library=True):
                frame = _TYPED[self.suffix](self.path).rename(columns=str)
            require_distinct(frame.columns.tolist())
            return frame
        if self.suffix in _EXCEL:
            grid = self._sheet()
            sample = grid.head(_SAMPLE_LINES).to_numpy().tolist()
            rows = [["" if pd.isna(cell) else str(cell).strip() for cell in row] for row in sample]
            head = self._head(rows, name_columns)
            return self._tidy(grid.iloc[head.start :], head, self.decimal, ".,", as_text)
        return self._text(name_columns, as_text)

    def numbers(self) -> np.ndarray:
        """A text file that holds only numbers, as a matrix."""
        frame = self.read(lambda rows: [f"column {j + 1}" for j in range(len(rows[0]))])
        with file_errors(self.path, library=True):
            return frame.to_numpy(float)

    def _parse(self, **options: Any) -> pd.DataFrame:
        source = self.path if self._piped is None else io.BytesIO(self._piped)
        options |= {"header": None, "keep_default_na": False, "skip_blank_lines": False}
        with file_errors(self.path, library=True):
            return pd.read_csv(source, encoding=self.encoding, **options)

    def _lines(self, count: int) -> list[str]:
        whole: Any = {"sep": _NOTHING, "names": [0], "dtype": str, "quoting": csv.QUOTE_NONE}
        return [f"{line}\n" for line in self._parse(nrows=count, **whole)[0]]

    def _text(self, name_columns: Any, as_text: Callable[[str], bool]) -> pd.DataFrame:
        lines = self._lines(_LEAST_LINES)
        count = min(_SAMPLE_LINES, _SAMPLE_TEXT // max(map(len, ["\n", *lines])))
        if count > len(lines) == _LEAST_LINES:
            lines = self._lines(count)
        with file_errors(self.path):
            delimiter = layout.find_delimiter(lines)
            rows, ends = layout.split(lines, delimiter)
        head = self._head(rows, name_columns)
        names, body = head.names, [row for row in rows[head.start :] if any(row)]
        if delimiter != "," and body and all(len(x) == len(names) + 1 and x[-1] for x in body):
            names.insert(0, "")
        for row, line in zip(rows[head.start :], ends[head.start :], strict=True):
            if any(row[len(names) :]):
                raise InputError(
                    f"Line {line} of {self.name} has {len(row)} cells, but the header has "
                    f"{len(names)}. Put quotes around any cell that holds {delimiter!r}."
                )
        whole = (row for row in body if len(row) >= len(names))
        decimal = self.decimal or cells.shown_mark(zip(*whole, strict=False))
        frame = self._parse(
            sep=r"\s+" if delimiter == " " else delimiter,
            names=range(max(map(len, [names, *rows[head.start :]]))),
            skiprows=head.start,
            # Until the mark is known, pandas reads whole numbers alone.
            decimal=decimal or ("." if delimiter == "," else _NOTHING),
            dtype={j: str for j, name in enumerate(names) if as_text(name)},
            skipinitialspace=delimiter != "\t",
            na_values=[""],
            low_memory=False,
        )
        return self._tidy(frame, head, decimal, ".," if delimiter == ";" else ",", as_text)

    def _sheet(self) -> pd.DataFrame:
        import_extra("openpyxl", "excel", "Reading Excel files")
        raw: Any = {"header": None, "dtype": object, "keep_default_na": False, "na_values": [""]}
        with file_errors(self.path, library=True), pd.ExcelFile(self.path, "openpyxl") as book:
            titles = book.sheet_names if self.sheet is None else [self.sheet]
            grids = {title: pd.read_excel(book, title, **raw) for title in titles}
        tables = [title for title, grid in grids.items() if min(grid.shape) > 1] or titles[:1]
        if len(tables) > 1:
            raise InputError(
                f"{self.name} has tables on the sheets {', '.join(map(repr, tables))}. "
                "Choose one with sheet=."
            )
        return grids[tables[0]]

    def _head(self, rows: list[list[str]], name_columns: Any) -> "_Head":
        first = next((i for i, row in enumerate(rows) if any(row)), 0)
        if rows and (names := name_columns(rows[first:])):
            return _Head(names, first, [])
        header = layout.find_header(rows, self.name)
        above = [next(filter(None, row)) for row in rows[:header] if any(row)]
        notes = [layout.skipped_note(above, "above the header")] if above else []
        return _Head(list(rows[header]), header + 1, notes)

    def _tidy(
        self,
        frame: pd.DataFrame,
        head: "_Head",
        decimal: str | None,
        doubted: str,
        as_text: Callable[[str], bool],
    ) -> pd.DataFrame:
        """Names the columns, drops what is not data, and converts the cells."""
        frame = frame.copy()  # joins columns of one type, which makes the steps below fast
        frame, below = layout.without_footer(frame.dropna(how="all"))
        if frame.empty:
            raise InputError(f"{self.name} has no rows of data.")
        frame = frame.reset_index(drop=True)
        names = head.names + [""] * (frame.shape[1] - len(head.names))
        require_distinct(list(filter(None, names)))
        text = [j for j, x in enumerate(frame.dtypes) if x.kind == "O" and not as_text(names[j])]
        if text:
            decimal = decimal or cells.shown_mark(frame[j].unique() for j in text)
            converted = [
                cells.convert(frame[j].rename(names[j]), decimal, doubted).rename(j) for j in text
            ]
            frame = pd.concat([frame.drop(columns=text), *converted], axis=1).sort_index(axis=1)
        named = [j for j, name in enumerate(names) if name]
        unnamed = [j for j, name in enumerate(names) if not name and frame[j].notna().any()]
        if unnamed and unnamed[0] < named[0] and frame[unnamed[0]].is_unique:
            frame.index = pd.Index(frame[unnamed.pop(0)].array)
        if unnamed:
            raise InputError(f"Column {unnamed[0] + 1} of {self.name} has values but no name.")
        frame = frame.iloc[:, named].set_axis([names[j] for j in named], axis=1)
        if notes := head.notes + below:
            frame.attrs[NOTES] = [f"In {self.name}: {note}" for note in notes]
        return frame


@dataclasses.dataclass
class _Head:
    """The columns' names, the row on which the data start, and notes on the rows before."""

    names: list[str]
    start: int
    notes: list[str]
