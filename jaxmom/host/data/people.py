"""Phenotype and covariate tables, read and matched to people by PLINK's conventions."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmom.errors import InputError
from jaxmom.host.data.parts import as_part, is_frame
from jaxmom.host.files import cells
from jaxmom.host.files.plink import BedSource
from jaxmom.host.files.tables import TableFile
from jaxmom.host.names import NOTES

_ID_COLUMNS = ("FID", "IID", "ID")
_MISSING = [-9, "-9", "NONE"]
# In these roles a column of 0, 1 and 2 holds what it says, and not cases and controls.
_NOT_TRAITS = ("adjust", "where")


def people_table(data: Any, source: BedSource, **options: Any) -> pd.DataFrame:
    """A row for each of the source's people, from a table, its path, or a list of those.

    Args:
        data: the first of several is taken for the phenotypes, if it has no header.
        source: the genotypes.
        options: those of `read_table`.
    """
    tables, notes = [], []
    for k, given in enumerate(data if isinstance(data, list | tuple) else [data]):
        name = "data"
        if isinstance(given, str | os.PathLike):
            file = TableFile(given, **options)
            given, name = _read(file, source, "COVAR" if k else "PHENO"), file.name
        table = as_part("data", given).values
        if not is_frame(table):
            raise InputError("data must be a DataFrame, a dict of columns, or a table's path.")
        notes += table.attrs.get(NOTES, [])
        table = for_people(table, source, name)
        # Text in the rows of other people, or NONE, must not make categories of numbers.
        for label, column in table.items() if name != "data" else ():
            if column.dtype.kind == "O" and column.dtype != "category":
                table[label] = cells.convert(column, options.get("decimal"), ",").replace(
                    -9, np.nan
                )
        tables.append(table)
    joined = pd.concat(tables, axis=1)
    for name in joined.columns[joined.columns.duplicated()].unique():
        first, *others = (x for label, x in joined.items() if label == name)
        if not all(map(first.equals, others)):
            raise InputError(f"Several tables have a column {name!r}, and they differ. Rename one.")
    joined = joined.loc[:, ~joined.columns.duplicated()]
    joined.attrs[NOTES] = notes
    return joined


def _read(file: TableFile, source: BedSource, stem: str) -> pd.DataFrame:
    def name_columns(rows: list[list[str]]) -> list[str] | None:
        # With no header, each line starts with FID and IID.
        first, known = rows[0], set(source.people.IID)
        if len(first) < 3 or any(_is_id(cell) for row in rows[:20] for cell in row):
            return None
        if not (_is_value(first[2]) or any(row[1] in known for row in rows if len(row) > 2)):
            return None
        return ["FID", "IID", *(f"{stem}{j}" for j in range(1, len(first) - 1))]

    return file.read(name_columns, as_text=_is_id)


def _is_id(name: str) -> bool:
    return name.lstrip("#").upper() in _ID_COLUMNS


def _is_value(cell: str) -> bool:
    return cell == "NA" or pd.notna(pd.to_numeric(cell, errors="coerce"))


def for_people(table: pd.DataFrame, source: BedSource, what: str) -> pd.DataFrame:
    """The table's rows for the source's people, with NaN for those it lacks, and for −9."""
    assert source.index is not None
    if not table.index.equals(source.index) or any(map(_is_id, table.columns)):
        table = _by_id(table)
        positions = _positions(table.index, source, what)
        table = table.reset_index(drop=True).reindex(positions).set_axis(source.index)
    return table.mask(table.isin(_MISSING))


def _by_id(table: pd.DataFrame) -> pd.DataFrame:
    found = {name.lstrip("#").upper(): name for name in table.columns}
    if (person := found.get("IID", found.get("ID"))) is None:
        return table
    return table.set_index([found["FID"], person] if "FID" in found else person)


def _positions(index: pd.Index, source: BedSource, what: str) -> np.ndarray:
    if index.names == [None] and index.dtype.kind in "iu":
        raise InputError(
            f"The rows of {what} must be matched to the people of {source.path.name}. Give "
            "the table an IID column, or pass a plain array in the order of the .fam file."
        )
    ours = [source.people[name] for name in ["FID", "IID"][-index.nlevels :]]
    pairs = [_comparable(x, pd.Series(index.get_level_values(k))) for k, x in enumerate(ours)]
    people, rows = (_joined(levels) for levels in zip(*pairs, strict=True))
    for ids, where in ((rows, what), (people, "the .fam file")):
        if not ids.is_unique:
            raise InputError(
                f"The ID {ids[ids.duplicated()].tolist()[0]!r} occurs twice in {where}. Give "
                "each person one row, with FID and IID columns if families share IDs."
            )
    positions = rows.get_indexer(people)
    if (positions < 0).all():
        raise InputError(
            f"No ID of {what} (such as {rows.tolist()[0]!r}) is among those of {source.path.name} "
            f"(such as {people.tolist()[0]!r})."
            + " FID and IID must both agree, unless the table has no FID."
            * (len(ours) > 1)
        )
    return positions


def _comparable(ours: pd.Series, theirs: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Both as text or, where 007 has become 7 on the way, as numbers."""
    text = theirs.astype(str).str.strip()
    numbers = [pd.Series(pd.to_numeric(x, errors="coerce")) for x in (ours, theirs)]
    if numbers[1].isna().any() or numbers[0].isin(numbers[1]).sum() <= ours.isin(text).sum():
        return ours, text
    return ours.astype(object).where(numbers[0].isna(), numbers[0]), numbers[1]


def _joined(levels: Sequence[pd.Series]) -> pd.Index:
    return pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else pd.Index(levels[0])


def with_cases(table: pd.DataFrame, role: str) -> pd.DataFrame:
    """The table, where a trait of 0, 1 and 2 holds the unknown, the controls and the cases."""
    if role in _NOT_TRAITS:
        return table
    table, notes = table.copy(), list(table.attrs.get(NOTES, []))
    for name, column in table.items():
        if set(column.dropna().unique()) in ({1, 2}, {0, 1, 2}):
            table[name] = column.map({1: "1", 2: "2"})
            if unknown := int((column == 0).sum()):
                notes.append(f"As in PLINK, 0 is missing in {name}, which has {unknown:,} of them.")
    table.attrs[NOTES] = notes
    return table
