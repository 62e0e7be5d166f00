"""The options that say which data to fit."""

import dataclasses
import fnmatch
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from jaxmom.cli.options import FILE, names_option, option
from jaxmom.errors import InputError


@dataclasses.dataclass(frozen=True)
class FormatOptions:
    """How to read a file."""

    decimal: str | None = option(type=click.Choice(".,"), help="The table's decimal mark.")
    encoding: str | None = option(metavar="NAME", help="The table's encoding.  [default: UTF-8]")
    sheet: str | None = option(metavar="NAME", help="The workbook's sheet.")

    def open(self, path: Path) -> Any:
        """A table, or a matrix that may stay in its file."""
        from jaxmom.host.files.matrices import open_matrix

        return _counted_from_one(open_matrix(path)) if _is_matrix(path) else self.read(path)

    def read(self, *paths: Path, matrix: Any = None) -> Any:
        """The table, with its rows counted from 1 if they have no labels.

        For a `matrix` of genotypes there may be several, which are joined by ID.
        """
        from jaxmom.host.data.parts import has_ids
        from jaxmom.host.files.tables import read_table

        options = {"decimal": self.decimal, "encoding": self.encoding, "sheet": self.sheet}
        if has_ids(matrix):
            from jaxmom.host.data.people import people_table

            frame = people_table(list(paths), matrix, **options)
        elif len(paths) > 1:
            raise InputError("Several tables are joined only for a PLINK file. Give --data once.")
        else:
            frame = read_table(*paths, **options)
        return _counted_from_one(frame)


@dataclasses.dataclass(frozen=True)
class TableOptions(FormatOptions):
    """How to read a table for a fit."""

    categorical: tuple[str, ...] = names_option("Columns to treat as categories.")
    where: str | None = option(metavar="COLUMN", help="Use only the rows where this is 1 or true.")
    drop_missing: bool = option(is_flag=True, help="Leave out rows with missing values.")

    @property
    def missing(self) -> str:
        """The estimators' `missing` argument."""
        return "drop" if self.drop_missing else "raise"

    @property
    def reads_text(self) -> bool:
        """Whether any option that only a table in memory can use was given."""
        return bool(self.categorical or self.decimal or self.encoding or self.sheet)

    def read(self, *paths: Path, matrix: Any = None) -> Any:
        """The table, with its categories declared."""
        frame = super().read(*paths, matrix=matrix)
        for name in match(self.categorical, frame.columns):
            frame[name] = frame[name].astype("category")
        return frame


def _is_matrix(path: Path) -> bool:
    from jaxmom.host.files.tables import PARQUET

    return path.is_dir() or path.suffix.lower() in (".npy", ".bed", *PARQUET)


@dataclasses.dataclass(frozen=True)
class CovariateOptions:
    """Which columns are the covariates."""

    formula: str | None = option(help="The model, such as 'y ~ age * sex + C(site)'.")
    select: tuple[str, ...] = names_option("Use only these covariates, such as age,'snp*'.")
    exclude: tuple[str, ...] = names_option("Leave out these columns.")
    data: tuple[Path, ...] = option(
        type=FILE,
        multiple=True,
        help="The table of responses, if FILE is a .npy, .bed or Parquet matrix. Several for .bed.",
    )
    float32: bool = option(is_flag=True, help="Compute in single precision.")

    def arguments(
        self, path: Path, table: TableOptions, responses: dict[str, Any], adjust: Sequence[str] = ()
    ) -> dict[str, Any]:
        """A host estimator's keyword arguments.

        Args:
            path: the covariates' file.
            table: how to read it, or `data`.
            responses: each response's column. A tuple holds names and patterns for several.
            adjust: names and patterns of the fixed covariates.
        """
        from jaxmom.host.data.parts import is_frame

        X, data = self._open(path, table)
        columns = _columns(X if data is None else data, roles=True)
        named = {
            role: _one_or_several(match(value, columns)) if isinstance(value, tuple) else value
            for role, value in responses.items()
            if role == "y" or value is not None
        }
        if table.where is not None:
            named["where"] = table.where
        if adjust:
            named["adjust"] = match(adjust, columns)
        if named["y"] is None and self.formula is None:
            raise InputError("Name the response with --response COLUMN, or give a --formula.")
        if self.formula is not None:
            if self.select or self.exclude or data is not None or not is_frame(X):
                raise InputError(
                    "--formula takes its columns from one table, so it cannot be combined with "
                    "--select, --exclude, --data or a matrix file."
                )
            X, data = self.formula, X
        elif self.select or self.exclude:
            roles = [[value] if isinstance(value, str) else value for value in named.values()]
            X = self._narrow(X, {name for names in roles if names for name in names})
        dtype = "float32" if self.float32 else None
        return {"X": X, **named, "data": data, "missing": table.missing, "dtype": dtype}

    def _open(self, path: Path, table: TableOptions) -> tuple[Any, Any]:
        from jaxmom.host.data.parts import is_frame

        if not _is_matrix(path):
            if self.data:
                raise InputError("--data applies only if FILE is a .npy, .bed or Parquet matrix.")
            return table.read(path), None
        X = table.open(path)
        if self.data:
            return X, table.read(*self.data, matrix=X)
        if path.suffix.lower() == ".npy":
            raise InputError(f"{path.name} has no column names. Give the responses with --data.")
        if table.reads_text and not is_frame(X):
            raise InputError("--categorical, --decimal, --encoding and --sheet need a table.")
        return table.read(path) if table.reads_text else X, None

    def _narrow(self, X: Any, spared: set[str]) -> Any:
        """X, with the selected columns and those that have another role."""
        from jaxmom.host.data.parts import is_file, is_frame

        if not is_frame(X) and not is_file(X):
            import pandas as pd

            X = _counted_from_one(pd.DataFrame(X, columns=_columns(X), copy=False))
        columns = _columns(X)
        chosen = set(match(self.select, columns) if self.select else columns)
        unwanted = set(columns) - (chosen - set(match(self.exclude, columns))) - spared
        return X.without(unwanted) if is_file(X) else X.drop(columns=list(unwanted))


def match(patterns: Sequence[str], columns: Any) -> list[str]:
    """The columns that the patterns name. A column's exact name wins over commas and wildcards."""
    from jaxmom.host.names import require_columns

    columns, found = list(columns), []
    known = set(columns)
    for text in patterns:
        for pattern in [text] if text in known else map(str.strip, text.split(",")):
            hits = [pattern] if pattern in known else fnmatch.filter(columns, pattern)
            if not hits:
                require_columns([pattern], columns)
            found += hits
    return list(dict.fromkeys(found))


def _counted_from_one(rows: Any) -> Any:
    """A table or a file, whose rows messages count from 1 if they have no labels."""
    index: Any = getattr(rows, "index", None)
    if type(index).__name__ == "RangeIndex":
        rows.index = index + 1 - index.start
    return rows


def _one_or_several(names: list[str]) -> str | list[str] | None:
    return names[0] if len(names) == 1 else names or None


def _columns(X: Any, roles: bool = False) -> list[str]:
    """The names of X's columns or, for `roles`, of those that may be a response."""
    from jaxmom.host.data.parts import is_file, is_frame
    from jaxmom.host.names import numbered

    if roles and is_file(X):
        return list(X.own_columns)
    if is_frame(X) or is_file(X):
        return list(X.columns if is_frame(X) else X.names)
    return list(numbered("x", X.shape[-1] if X.ndim == 2 else 1))
