"""One argument's data, and what all arguments share: dropping and scanning rows."""

import contextlib
import dataclasses
import itertools
import math
import os
import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.host.names import NOTES, require_distinct

if TYPE_CHECKING:
    import pandas as pd

#: The rows' labels or original positions, or None for 0 … n − 1.
RowLabels: TypeAlias = "pd.Index | np.ndarray | None"
#: An argument that holds data: an array, a list, a table, a path, a formula or columns' names.
Data: TypeAlias = "ArrayLike | pd.DataFrame | pd.Series | Mapping | os.PathLike[str] | None"

# Scans look at this many entries at a time, so that they need little memory.
_SCAN_ENTRIES = 1 << 22


@dataclasses.dataclass
class Part:
    """The data given for one argument.

    Attributes:
        role: the argument's name: "X", "adjust", or a response's.
        values: a numeric array with one or two axes, a DataFrame, or a block source.
        labelled: whether `values.index` identifies the rows.
        terms: the side of a formula to apply to `values`, if any.
    """

    role: str
    values: Any
    labelled: bool = False
    terms: Any = None

    @property
    def notes(self) -> list[str]:
        """What a summary should say about how it was read."""
        if is_frame(self.values):
            return list(self.values.attrs.get(NOTES, []))
        return getattr(self.values, "notes", [])

    def take(self, rows: np.ndarray) -> "Part":
        """The same part, with only the rows at these positions."""
        with exactly(self.values):
            taken = self.values.take(rows, axis=0)
        return dataclasses.replace(self, values=taken)


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing the module: no instance can exist before its import."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_frame(value: object) -> bool:
    """Whether `value` is a pandas DataFrame."""
    return is_instance(value, "pandas", "DataFrame")


def is_file(value: object) -> bool:
    """Whether `value` is a matrix that stays in its file and is read in blocks."""
    return is_instance(value, "jaxmom.numerics.blocks", "Source")


def has_ids(value: object) -> bool:
    """Whether `value` is a file of genotypes, whose rows are people with IDs."""
    return is_file(value) and getattr(value, "has_ids", False)


def exactly(value: object) -> contextlib.AbstractContextManager[object]:
    """A context in which a JAX array keeps its float type, whatever the global setting."""
    on_device = is_instance(value, "jax", "Array")
    return sys.modules["jax"].enable_x64(True) if on_device else contextlib.nullcontext()


def to_host(values: Any) -> np.ndarray:
    """A small array in NumPy, even if it is spread over several processes."""
    if isinstance(values, np.ndarray):
        return values
    from jaxmom.numerics.blocks import replicate

    with exactly(values):
        return np.asarray(replicate(values))


def as_part(role: str, value: Any) -> Part:
    """Wraps an array, a list or a table, without copying its numbers."""
    if is_instance(value, "jax.core", "Tracer"):
        raise InputError(f"{role} is traced. Under jit, vmap or grad, use jaxmom.core instead.")
    if is_file(value):
        return Part(role, value, getattr(value, "index", None) is not None)
    if hasattr(value, "tocsr"):
        raise InputError(f"{role} is a sparse matrix. Pass {role}.toarray() instead.")
    labelled = is_frame(value) or is_instance(value, "pandas", "Series")
    if not labelled and hasattr(value, "to_pandas"):  # Polars and Arrow, which have no row labels
        value = value.to_pandas()
    elif not labelled and not isinstance(value, dict) and not hasattr(value, "categories"):
        value = _as_array(role, value)
        if value.dtype.kind not in "OSU" and value.dtype.names is None:
            return Part(role, value)
    return Part(role, _as_frame(value, role), labelled)


def _as_array(role: str, value: Any) -> Any:
    if is_instance(value, "numpy.ma", "MaskedArray"):
        value = value.astype(float if value.dtype.kind in "biuf" else object).filled(np.nan)
    elif not is_instance(value, "jax", "Array"):
        try:
            array = np.asanyarray(value) if isinstance(value, np.memmap) else np.asarray(value)
        except ValueError as error:
            raise InputError(f"The rows of {role} differ in length.") from error
        # NumPy would turn the numbers and NaN in a list that also holds text into text.
        mixed = array.dtype.kind == "U" and not isinstance(value, np.ndarray)
        value = np.asarray(value, object) if mixed else array
        if not value.dtype.isnative:
            value = value.astype(value.dtype.newbyteorder("="))
    if value.ndim not in (1, 2):
        raise InputError(f"{role} must be a vector or a matrix, but has shape {value.shape}.")
    if value.dtype.kind in "cmM":
        raise InputError(f"{role} must hold real numbers, not {value.dtype}.")
    return value


def incomplete_rows(values: Any) -> np.ndarray:
    """A mask of the rows that hold a missing or infinite value."""
    if is_frame(values):
        infinite = np.isinf(values.select_dtypes("floating").to_numpy(float, na_value=np.nan))
        return values.isna().to_numpy().any(axis=1) | infinite.any(axis=1)
    mask = np.zeros(values.shape[0], bool)
    for start, block in _float_blocks(values):
        mask[start : start + len(block)] = ~np.isfinite(block).all(axis=1)
    return mask


def require_finite(values: Any, names: Sequence[str], rows: RowLabels, kind: str) -> None:
    """Raises an error that names the column and the row of the first NaN or infinity."""
    for start, block in _float_blocks(values):
        finite = np.isfinite(block)
        if not finite.all():
            row, column = divmod(int(finite.argmin()), block.shape[1])
            state = "missing" if np.isnan(block[row, column]) else "infinite"
            raise bad_value(f"{kind} {names[column]!r} is {state}", start + row, rows)


def row_blocks(values: Any, size: int) -> Iterator[np.ndarray]:
    """An array or a file, `size` whole rows at a time, each as a matrix in NumPy."""
    if is_file(values):
        yield from values.rows(size)
        return
    for start in range(0, len(values), size):
        with exactly(values):
            block = to_host(values[start : start + size])
        yield block.reshape(len(block), math.prod(block.shape[1:]))


def _float_blocks(values: Any) -> Iterator[tuple[int, np.ndarray]]:
    """Row blocks with their first rows' positions; none if the type cannot hold NaN."""
    if values.dtype.kind not in "biu":
        step = max(1, _SCAN_ENTRIES // max(math.prod(values.shape[1:]), 1))
        yield from zip(itertools.count(0, step), row_blocks(values, step))


def _as_frame(value: Any, role: str) -> "pd.DataFrame":
    """A DataFrame whose column names are distinct text."""
    import pandas as pd

    if isinstance(value, pd.Series):
        value = value.to_frame(role if value.name is None else str(value.name))
    elif not isinstance(value, pd.DataFrame):
        try:
            frame = pd.DataFrame(value).infer_objects()
        except ValueError as error:
            raise InputError(f"{role} cannot be read as a table: {error}.") from error
        if isinstance(frame.columns, pd.RangeIndex):
            prefix = "x" if role == "X" else role
            frame = frame.set_axis([role], axis=1) if value.ndim == 1 else frame.add_prefix(prefix)
        value = frame
    if value.columns.inferred_type != "string":
        value = value.set_axis([str(name) for name in value.columns], axis=1)
    if not value.columns.is_unique:
        require_distinct(list(value.columns))
    if any(isinstance(dtype, pd.ArrowDtype) for dtype in set(value.dtypes.tolist())):
        import pyarrow as pa

        plain = pa.Table.from_pandas(value, preserve_index=False).to_pandas(ignore_metadata=True)
        value = plain.set_axis(value.index)
    return value


def row_label(position: int, rows: RowLabels) -> Hashable:
    """What the user calls the row at this position."""
    return position if rows is None else rows[position]


def bad_value(fault: str, position: int, rows: RowLabels) -> InputError:
    """The error for a missing or infinite value at this position."""
    return InputError(
        f"{fault} in row {row_label(position, rows)}. Correct it, or leave out such rows with "
        "missing='drop'."
    )
