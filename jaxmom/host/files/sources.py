"""Matrices that stay in their files. They only supply blocks to the row-block driver."""

import abc
import copy
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from jax.typing import DTypeLike

from jaxmom.errors import InputError, import_extra
from jaxmom.host.files.failures import file_errors
from jaxmom.host.names import numbered
from jaxmom.numerics.blocks import Source

T = TypeVar("T")

# A matrix with more entries than this is read in blocks.
STREAMED_ENTRIES = 1 << 25
# A pass that ends within this many seconds shows no progress bar.
PROGRESS_DELAY = 1.5
_NUMBERS = ("int", "uint", "float", "double", "half", "bool", "decimal")


class FileSource(Source):
    """Some rows and columns of a matrix in a file.

    Attributes:
        path: the file.
        names: the columns' names.
        index: the rows' labels, if the file has any.
        has_ids: whether those are people's IDs, to which tables are matched as PLINK does it.
    """

    has_ids = False
    index: pd.Index | None = None

    def __init__(self, path: Path, count: int, names: Sequence[str], dtype: DTypeLike) -> None:
        self.path, self.names, self.dtype = path, tuple(names), np.dtype(dtype)
        self.shape = (count, len(names))
        self._rows, self._columns = np.arange(count), np.arange(len(names))

    @property
    def notes(self) -> list[str]:
        """What a summary should say about how the file was read."""
        return []

    @property
    def own_columns(self) -> Sequence[str]:
        """The file's columns that may have another role, such as a response's."""
        return ()

    def table(self, names: Sequence[str]) -> pd.DataFrame:
        """Some of those columns, whole."""
        raise NotImplementedError

    def loaded(self) -> "np.ndarray | FileSource":
        """The matrix in memory if it is small, which every method takes."""
        n, p = self.shape
        return next(self.columns(p)) if n * p <= STREAMED_ENTRIES else self

    def take(self, positions: np.ndarray, axis: int = 0) -> Self:
        """The same file, with only the rows (in increasing order) or columns at these positions."""
        taken = copy.copy(self)
        if axis == 0:
            taken._rows = self._rows[positions]
            taken.index = None if self.index is None else self.index[positions]
        else:
            taken._columns = self._columns[positions]
            taken.names = tuple(self.names[j] for j in positions)
        taken.shape = (len(taken._rows), len(taken._columns))
        return taken

    def without(self, names: Collection[str]) -> Self:
        """The same file, less any columns with these names."""
        return self.take(np.flatnonzero([name not in names for name in self.names]), axis=1)

    def rows(self, size: int) -> Iterator[np.ndarray]:
        """One pass: consecutive blocks of `size` whole rows."""
        return self._shown(self._row_blocks(size), self.shape[0], size)

    def columns(self, size: int) -> Iterator[np.ndarray]:
        """One pass: consecutive blocks of `size` whole columns."""
        blocks = (self._read(slice(None), part) for part in _slices(self.shape[1], size))
        return self._shown(blocks, self.shape[1], size)

    def _row_blocks(self, size: int) -> Iterator[np.ndarray]:
        return (self._read(part, slice(None)) for part in _slices(self.shape[0], size))

    @abc.abstractmethod
    def _read(self, rows: slice, columns: slice) -> np.ndarray:
        """A block, counted among the rows and columns that were kept."""

    def _shown(self, blocks: Iterable[T], count: int, size: int) -> Iterator[T]:
        from tqdm import tqdm

        # disable=None shows the bar on a terminal only.
        yield from tqdm(
            blocks,
            f"Reading {self.path.name}",
            total=-(-count // size),
            unit="block",
            leave=False,
            disable=None,
            delay=PROGRESS_DELAY,
        )


def _slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def _as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """A run of positions as a slice, which indexes without copying."""
    run = (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if run else positions


class NpySource(FileSource):
    """A memory-mapped `.npy` matrix, whose blocks are views of the file."""

    def __init__(self, path: Path, matrix: np.ndarray) -> None:
        dtype = matrix.dtype.newbyteorder("=")
        super().__init__(path, len(matrix), numbered("x", matrix.shape[1]), dtype)
        self._matrix = np.asarray(matrix)

    def _read(self, rows: slice, columns: slice) -> np.ndarray:
        row_index, column_index = _as_slice(self._rows[rows]), _as_slice(self._columns[columns])
        if isinstance(row_index, np.ndarray) and isinstance(column_index, np.ndarray):
            row_index = row_index[:, None]
        return self._matrix[row_index, column_index].astype(self.dtype, copy=False)


class ParquetSource(FileSource):
    """The columns of a Parquet file. Those that are read in blocks must hold numbers."""

    def __init__(self, path: Path) -> None:
        self._parquet = import_extra("pyarrow.parquet", "parquet", "Reading Parquet")
        with file_errors(path, library=True), self._parquet.ParquetFile(path) as file:
            self._schema, count = file.schema_arrow, file.metadata.num_rows
        labels = (self._schema.pandas_metadata or {}).get("index_columns", [])
        names = [name for name in self._schema.names if name not in labels]
        super().__init__(path, count, names, np.float64)
        labelled = self._whole([]).index
        self.index = labelled if len(labelled) == count else pd.RangeIndex(count)

    @property
    def own_columns(self) -> Sequence[str]:
        """Any of them."""
        return self.names

    def table(self, names: Sequence[str]) -> pd.DataFrame:
        """A few whole columns."""
        assert self.index is not None
        return self._whole(names).iloc[self._rows].set_axis(self.index)

    def _whole(self, names: Sequence[str]) -> pd.DataFrame:
        table = self._parquet.read_table(self.path, columns=list(names), use_pandas_metadata=True)
        return table.to_pandas()

    def take(self, positions: np.ndarray, axis: int = 0) -> Self:
        """The same file, with only the rows (in increasing order) or columns at these positions."""
        taken = super().take(positions, axis)
        single = all(self._schema.field(name).type == "float" for name in taken.names)
        taken.dtype = np.dtype(np.float32 if single else np.float64)
        return taken

    def _read(self, rows: slice, columns: slice) -> np.ndarray:
        with self._parquet.ParquetFile(self.path) as file:
            block = self._numbers(file.read(list(self.names[columns])))
        return block[_as_slice(self._rows[rows])]

    def _row_blocks(self, size: int) -> Iterator[np.ndarray]:
        # Batches follow the file, and lose rows to `take`, so they are cut again to equal sizes.
        held, start = np.empty((0, self.shape[1]), self.dtype), 0
        with self._parquet.ParquetFile(self.path, pre_buffer=False, buffer_size=1 << 14) as file:
            for batch in file.iter_batches(size, columns=list(self.names)):
                first, last = np.searchsorted(self._rows, [start, start + len(batch)])
                block = self._numbers(batch)
                if last - first < len(batch):
                    block = block[self._rows[first:last] - start]
                held = np.concatenate([held, block]) if len(held) else block
                start += len(batch)
                if len(held) >= size:
                    yield held[:size]
                    held = held[size:]
        if len(held):
            yield held

    def _numbers(self, table: Any) -> np.ndarray:
        block = np.empty((table.num_columns, table.num_rows), self.dtype)
        for line, field, column in zip(block, table.schema, table.columns, strict=True):
            if not str(getattr(field.type, "value_type", field.type)).startswith(_NUMBERS):
                raise InputError(
                    f"The column {field.name!r} holds {field.type} values, but {self.path.name} is "
                    "large enough to be read in blocks, which takes only numbers. Leave the column "
                    "out (--exclude on the command line), or adjust for it."
                )
            line[:] = column.to_numpy(zero_copy_only=False)
        return block.T
