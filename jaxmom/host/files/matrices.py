"""Opens a file of covariates: into memory if it is small, and as a block source otherwise."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from jaxmom.errors import InputError
from jaxmom.host.files import sources
from jaxmom.host.files.failures import file_errors
from jaxmom.host.files.layout import NoHeaderError
from jaxmom.host.files.plink import BedSource
from jaxmom.host.files.sources import FileSource, NpySource, ParquetSource
from jaxmom.host.files.tables import PARQUET, TableFile, read_table


def open_matrix(path: str | os.PathLike[str]) -> pd.DataFrame | np.ndarray | FileSource:
    """A DataFrame, an array or a block source, by the file's suffix and size."""
    path = matrix_path(path)
    suffix = path.suffix.lower()
    with file_errors(path):
        if suffix == ".bed":
            return BedSource(path)
        if suffix == ".npy":
            return _open_npy(path)
        if suffix in PARQUET and not path.is_dir():
            source = ParquetSource(path)
            if source.shape[0] * source.shape[1] > sources.STREAMED_ENTRIES:
                return source.take(np.arange(source.shape[1]), axis=1)
    return read_table(path)


def matrix_path(path: str | os.PathLike[str]) -> Path:
    """The path itself or, if it is the prefix of PLINK's three files, that of the .bed."""
    path = Path(path).expanduser()
    bed = Path(f"{path}.bed")
    return bed if not path.is_file() and bed.is_file() else path


def _map_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(
            f"{path} is truncated, or is not a .npy file of numbers: {error}."
        ) from error


def _open_npy(path: Path) -> np.ndarray | NpySource:
    matrix = _map_npy(path)
    if (
        matrix.ndim != 2
        or matrix.size <= sources.STREAMED_ENTRIES
        or matrix.dtype.kind not in "biuf"
    ):
        return np.asarray(matrix)
    return NpySource(path, matrix)


def read_numbers(path: Path) -> np.ndarray | pd.Series | pd.DataFrame:
    """A number, a vector or a matrix: in pandas if the file names its entries, else in NumPy."""
    if path.suffix.lower() == ".npy":
        return np.array(_map_npy(path))
    file = TableFile(path)
    try:
        frame = file.read()
    except NoHeaderError:
        return file.numbers().squeeze()
    if frame.dtypes.iloc[0].kind not in "biuf":
        frame = frame.set_index(frame.columns[0])
    if frame.shape[1] == 1:
        return frame.iloc[:, 0]
    if len(frame) not in (1, frame.shape[1]):
        raise InputError(f"{path.name} has shape {frame.shape}: neither a vector nor square.")
    return frame.iloc[0] if len(frame) == 1 else frame
