"""Works out where each argument's data is: given outright, or named in a table or a formula."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxmom.errors import InputError
from jaxmom.host.data.encoders import is_paths, opened
from jaxmom.host.data.matching import by_labels_of
from jaxmom.host.data.parts import Part, as_part, has_ids, is_frame, is_instance

# Roles whose column may also be a covariate, if it is asked for by name.
_ALSO_COVARIATES = ("weights", "clusters")
_NOT_RESPONSES = ("adjust", "where", *_ALSO_COVARIATES)


def gather(X: Any, given: Mapping[str, Any], data: Any) -> list[Part]:
    """The covariates, and then a part for each role in `given`, in order.

    A formula's left side fills the roles whose value is None.
    """
    X = opened(X) if _is_path(X, data) else X
    named = X is None or isinstance(X, str) or (data is not None and _is_names(X))
    covariates = None if named else as_part("X", X)
    table = _table(data, covariates, given)
    lookups = {role: value for role, value in given.items() if _is_lookup(value, table)}
    if data is not None and not named and not lookups:
        raise InputError("data= is not used: no argument is a formula or a column's name.")
    parts = {
        role: as_part(role, value)
        for role, value in given.items()
        if role not in lookups and value is not None
    }
    if table is not None:
        parts |= {role: _look_up(role, value, table) for role, value in lookups.items()}
        taken = {name: role for role in lookups for name in parts[role].values.columns}
        others = {role: part for role, part in parts.items() if role not in lookups}
        offered = covariates or table
        taken |= _copies(offered.values, others) if is_frame(offered.values) else {}
        if isinstance(X, str):
            from jaxmom.host.data.formulas import formula_parts

            empty = [role for role, value in given.items() if value is None]
            covariates, filled = formula_parts(X, table, empty, taken)
            parts |= {part.role: part for part in filled}
            taken |= {x: y.role for y in filled if y.terms is None for x in y.values.columns}
            for name in covariates.values.columns.intersection(list(taken)):
                if taken[name] not in _NOT_RESPONSES:
                    raise InputError(
                        f"The column {name!r} is {taken[name]}, so it cannot be a covariate."
                    )
        elif named and X is not None:
            taken = {name: role for name, role in taken.items() if role not in _ALSO_COVARIATES}
            covariates = _without(_look_up("X", X, table), taken)
        else:
            covariates = _without(offered, taken)
    elif covariates is None or lookups:
        role, value = ("X", X) if named else next(iter(lookups.items()))
        raise InputError(f"{role}={value!r} refers to columns, so pass their table as data=.")
    for role in given:
        if role not in parts:
            raise InputError(f"{role} is required: pass its values, or its column's name.")
    return [covariates, *(parts[role] for role in given)]


def read_path(data: Any) -> Any:
    """The table in a file, or `data` as it is."""
    if not isinstance(data, str | os.PathLike):
        return data
    from jaxmom.host.files.tables import read_table

    return read_table(data)


def _is_opened(value: object) -> bool:
    return is_instance(value, "jaxmom.host.files.sources", "FileSource")


def _is_path(X: Any, data: Any) -> bool:
    if not isinstance(X, str):
        return isinstance(X, os.PathLike)
    # Beside `data`, text with no ~ may be a formula's right side.
    file_name = data is None or X.lower().endswith((".bed", ".npy", ".parquet", ".csv"))
    exists = any(os.path.isfile(os.path.expanduser(X + suffix)) for suffix in ("", ".bed"))
    return exists or (file_name and "~" not in X.removeprefix("~/"))


def _is_names(value: Any) -> bool:
    listed = isinstance(value, list | tuple) or type(value).__name__ == "Index"
    return listed and len(value) > 0 and all(isinstance(item, str) for item in value)


def _is_lookup(value: Any, table: Part | None) -> bool:
    """Whether `value` names columns. A list of text with one entry for each row holds labels."""
    if isinstance(value, str):
        return True
    if table is None or not _is_names(value):
        return False
    return len(value) != len(table.values) or set(value) <= set(table.values.columns)


def _table(data: Any, covariates: Part | None, given: Mapping[str, Any]) -> Part | None:
    """The table in which names are looked up: `data`, or else X's own columns."""
    matrix: Any = None if covariates is None else covariates.values
    if data is None and not _is_opened(matrix):
        return covariates if is_frame(matrix) else None
    if has_ids(matrix):
        from jaxmom.host.data.people import people_table

        return Part("data", people_table(matrix.table(()) if data is None else data, matrix), True)
    if data is None:
        return _own_table(matrix, given.values())
    if isinstance(data, list | tuple) and all(map(is_paths, data)):
        raise InputError("Several tables are joined only for a PLINK file. Pass data= one table.")
    table = as_part("data", read_path(data))
    if not is_frame(table.values):
        raise InputError("data must be a DataFrame, a dict of columns, or a table's path.")
    indexed = table.values if covariates is None else by_labels_of(table.values, covariates)
    return Part("data", indexed, table.labelled or indexed is not table.values)


def _own_table(source: Any, wanted: Iterable[Any]) -> Part | None:
    """The columns of a file that the other arguments name, if they name any."""
    import pandas as pd

    header, names = Part("data", pd.DataFrame(columns=list(source.own_columns))), []
    for value in wanted:
        if isinstance(value, str) and value not in source.own_columns and source.own_columns:
            from jaxmom.host.data.formulas import side_part

            names += side_part("adjust", value, header).values.columns.tolist()
        elif isinstance(value, str | list | tuple):
            names += [value] if isinstance(value, str) else value
    named = set(names).intersection(source.own_columns)
    return Part("data", source.table(sorted(named)), labelled=True) if named else None


def _look_up(role: str, value: Any, table: Part) -> Part:
    from jaxmom.host.data.columns import select_columns

    single = isinstance(value, str)
    if single and role == "adjust" and value not in table.values.columns:
        from jaxmom.host.data.formulas import side_part

        return side_part(role, value, table)
    return Part(
        role, select_columns(table.values, [value] if single else list(value)), table.labelled
    )


def _copies(frame: Any, parts: Mapping[str, Part]) -> dict[str, str]:
    """The role of each column that was also passed by value, as in `glm(df, df.y == 1)`."""
    copies = {}
    for role, part in parts.items():
        values = part.values
        if is_frame(values):
            for name in frame.columns.intersection(values.columns):
                # A response keeps its column's name through any change. Numbers are no names.
                derived = role not in _NOT_RESPONSES and not name.isdigit()
                if derived or _equal(frame[name], values[name]):
                    copies[name] = role
        elif isinstance(values, np.ndarray) and values.shape == frame.shape[:1]:
            rows = np.linspace(0, len(frame) - 1, min(len(frame), 16)).astype(int)
            alike = frame.iloc[rows].to_numpy(na_value=np.nan) == values[rows, None]
            for name in frame.columns[alike.all(0)]:
                if np.array_equal(frame[name].to_numpy(na_value=np.nan), values):
                    copies[name] = role
    return copies


def _equal(ours: Any, theirs: Any) -> bool:
    if not ours.index.equals(theirs.index) and theirs.index.is_unique:
        theirs = theirs.reindex(ours.index)
    both = (x.astype(object).reset_index(drop=True) for x in (ours, theirs))
    return len(ours) == len(theirs) and next(both).equals(next(both))


def _without(offered: Part, taken: Mapping[str, str]) -> Part:
    """The covariates, less the columns that have another role."""
    values = offered.values
    if taken and is_frame(values):
        values = values.drop(columns=list(taken), errors="ignore")
    elif taken and _is_opened(values):
        values = values.without(taken)
    return Part("X", values, offered.labelled)
