"""Opens a file of covariates: into memory if it is small, and as a block source otherwise."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxmom.errors import InputError
from jaxmom.host.data.columns import is_numeric
from jaxmom.host.data.parts import Part, is_bed, is_instance
from jaxmom.host.files.tables import PARQUET, NoHeaderError, file_errors, read_grid, read_table

# A .npy or Parquet matrix with more entries than this is read in blocks.
STREAMED_ENTRIES = 1 << 25


def open_matrix(path: str | os.PathLike[str]) -> Any:
    """A DataFrame, an array or a block source, by the file's suffix and size."""
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    with file_errors(path):
        if suffix == ".bed":
            from jaxmom.host.files.plink import BedSource

            return BedSource(path)
        if suffix == ".npy":
            return _open_npy(path)
        if suffix in PARQUET:
            from jaxmom.host.files.sources import ParquetSource

            source = ParquetSource(path)
            if source.shape[0] * source.shape[1] > STREAMED_ENTRIES:
                return source.take(np.arange(source.shape[1]), axis=1)
    return read_table(path)


def _map_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(
            f"{path} is truncated, or is not a .npy file of numbers: {error}."
        ) from error


def _open_npy(path: Path) -> Any:
    matrix = _map_npy(path)
    if matrix.ndim != 2 or matrix.size <= STREAMED_ENTRIES or matrix.dtype.kind not in "biuf":
        return np.asarray(matrix)
    from jaxmom.host.files.sources import NpySource

    return NpySource(path, matrix)


def read_numbers(path: Path) -> Any:
    """A number, a vector or a matrix: in pandas if the file names its entries, else in NumPy."""
    if path.suffix.lower() == ".npy":
        return np.array(_map_npy(path))
    try:
        frame = read_table(path)
    except NoHeaderError:
        return read_grid(path).squeeze()
    if not is_numeric(frame.iloc[:, 0]):
        frame = frame.set_index(frame.columns[0])
    if frame.shape[1] == 1:
        return frame.iloc[:, 0]
    if len(frame) not in (1, frame.shape[1]):
        raise InputError(f"{path.name} has shape {frame.shape}: neither a vector nor square.")
    return frame.iloc[0] if len(frame) == 1 else frame


def own_table(source: Any, wanted: Iterable[Any]) -> Part | None:
    """The columns of a source's own file that the other arguments name, if it has any."""
    if is_bed(source):
        return Part("data", source.table(), labelled=True)
    if not is_instance(source, "jaxmom.host.files.sources", "ParquetSource"):
        return None
    from jaxmom.host.data.formulas import side_part

    header, names = Part("data", pd.DataFrame(columns=list(source.names))), []
    for value in wanted:
        if isinstance(value, str) and value not in source.names:
            names += side_part("adjust", value, header).values.columns.tolist()
        elif isinstance(value, str | list | tuple):
            names += [value] if isinstance(value, str) else value
    named = set(names).intersection(source.names)
    return Part("data", source.table(sorted(named)), labelled=True) if named else None
