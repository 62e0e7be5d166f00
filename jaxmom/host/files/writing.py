"""Writes tables in which text stays text."""

import itertools
import os
from pathlib import Path
from typing import TextIO

import pandas as pd

from jaxmom.errors import InputError, import_extra
from jaxmom.host.files.atomic import replacing, require_folder
from jaxmom.host.files.tables import PARQUET
from jaxmom.host.names import visible


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str], index: bool = True) -> None:
    """Writes a table, with its row labels if `index`, as .csv, .tsv, .xlsx or .parquet.

    No spreadsheet will run a name such as `=1+1`: a workbook stores it as text, and a text file
    gives it a leading apostrophe.
    """
    path = Path(path).expanduser()
    suffix = check_writable(path)
    if index:
        frame = frame.rename_axis([name or "name" for name in frame.index.names]).reset_index()
    with replacing(path) as scratch:
        if suffix in PARQUET:
            frame.to_parquet(scratch, index=False)
        elif suffix == ".xlsx":
            with pd.ExcelWriter(scratch, engine="openpyxl") as writer:
                frame.map(_printable).rename(columns=_printable).to_excel(writer, index=False)
                for cell in itertools.chain.from_iterable(writer.sheets["Sheet1"].iter_rows()):
                    if cell.data_type in ("f", "e"):
                        cell.data_type = "s"
        else:
            write_text(frame, scratch, "\t" if suffix == ".tsv" else ",")


def write_text(frame: pd.DataFrame, target: Path | TextIO, delimiter: str = ",") -> None:
    """Writes delimited text, with no row labels."""
    frame.map(_inert).rename(columns=_inert).to_csv(target, sep=delimiter, index=False)


def check_writable(path: Path) -> str:
    """The suffix of a path that `write_table` can write, checked before any long computation."""
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        import_extra("pyarrow", "parquet", "Writing Parquet")
    elif suffix == ".xlsx":
        import_extra("openpyxl", "excel", "Writing Excel files")
    elif suffix not in (".csv", ".tsv"):
        raise InputError(f"Cannot write {path}: end its name in .csv, .tsv, .xlsx or .parquet.")
    require_folder(path)
    return suffix


def _printable(cell: object) -> object:
    return visible(cell) if isinstance(cell, str) else cell


def _inert(cell: object) -> object:
    runs = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if runs else cell
