"""One argument's data, and what all arguments share: matching, dropping and scanning rows."""

import contextlib
import dataclasses
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxmom.errors import InputError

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

    def take(self, rows: np.ndarray) -> "Part":
        """The same part, with only the rows at these positions."""
        with exactly(self.values):
            taken = self.values.take(rows, axis=0)
        return dataclasses.replace(self, values=taken)


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing the module: no instance can exist before its import."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_frame(value: Any) -> bool:
    """Whether `value` is a pandas DataFrame."""
    return is_instance(value, "pandas", "DataFrame")


def is_file(value: Any) -> bool:
    """Whether `value` is a matrix that stays in its file and is read in blocks."""
    return is_instance(value, "jaxmom.numerics.blocks", "Source")


def is_bed(value: Any) -> bool:
    """Whether `value` is a PLINK file."""
    return is_instance(value, "jaxmom.host.files.plink", "BedSource")


def exactly(value: Any) -> contextlib.AbstractContextManager[Any]:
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
        return Part(role, value)
    if hasattr(value, "tocsr"):
        raise InputError(f"{role} is a sparse matrix. Pass {role}.toarray() instead.")
    labelled = is_frame(value) or is_instance(value, "pandas", "Series")
    if not labelled and hasattr(value, "to_pandas"):  # Polars and Arrow, which have no row labels
        value = value.to_pandas()
    elif not labelled and not isinstance(value, dict) and not hasattr(value, "categories"):
        value = _as_array(role, value)
        if value.dtype.kind not in "OSU" and value.dtype.names is None:
            return Part(role, value)
    from jaxmom.host.data.columns import as_frame

    return Part(role, as_frame(value, role), labelled)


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


def align(parts: list[Part]) -> tuple[list[Part], Any]:
    """Puts every part's rows in the order of the first's. Also returns their labels, or None."""
    first = parts[0]
    count = first.values.shape[0]
    if count == 0:
        raise InputError("There are no rows of data.")
    for part in parts:
        if part.values.shape[0] != count:
            raise InputError(
                f"{first.role} has {count} rows, but {part.role} has {part.values.shape[0]}. "
                "Each needs one row for each observation."
            )
    reference = next((part for part in parts if part.labelled), None)
    if reference is None:
        return parts, None
    index = reference.values.index
    unlabelled = not first.labelled

    def matched(part: Part) -> Part:
        if not part.labelled or part.values.index.equals(index):
            return part
        theirs = part.values.index
        if not unlabelled and index.is_unique and theirs.is_unique and index.isin(theirs).all():
            if not all(other.labelled for other in parts):
                raise InputError(
                    f"The rows of {reference.role} and {part.role} are in different orders, so it "
                    "is unclear which order the plain arrays follow. Give them all one index."
                )
            return part.take(theirs.get_indexer(index))
        raise InputError(
            f"The indexes of {reference.role} and {part.role} differ, so their rows cannot be "
            "matched by label. Give both the same index, or pass plain arrays (.to_numpy()) if "
            "the rows are already in the same order."
        )

    return [matched(part) for part in parts], index


def incomplete_rows(values: Any) -> np.ndarray:
    """A mask of the rows that hold a missing or infinite value."""
    if is_frame(values):
        infinite = np.isinf(values.select_dtypes("floating").to_numpy(float, na_value=np.nan))
        return values.isna().to_numpy().any(axis=1) | infinite.any(axis=1)
    mask = np.zeros(values.shape[0], bool)
    for start, block in _float_blocks(values):
        mask[start : start + len(block)] = ~np.isfinite(block).all(axis=1)
    return mask


def require_finite(values: Any, names: Sequence[str], rows: Any, kind: str) -> None:
    """Raises an error that names the column and the row of the first NaN or infinity."""
    for start, block in _float_blocks(values):
        finite = np.isfinite(block)
        if not finite.all():
            row, column = divmod(int(finite.argmin()), block.shape[1])
            state = "missing" if np.isnan(block[row, column]) else "infinite"
            raise bad_value(f"{kind} {names[column]!r} is {state}", start + row, rows)


def bad_value(fault: str, position: int, rows: Any) -> InputError:
    """The error for a missing or infinite value at this position."""
    return InputError(
        f"{fault} in row {row_label(position, rows)}. Correct it, or leave out such rows with "
        "missing='drop'."
    )


def row_label(position: int, rows: Any) -> Any:
    """What the user calls the row at this position."""
    return position if rows is None else rows[position]


def _float_blocks(values: Any) -> Iterator[tuple[int, np.ndarray]]:
    """Row blocks with their first rows' positions; none if the type cannot hold NaN."""
    if values.dtype.kind in "biu":
        return
    count, width = values.shape[0], values.shape[1] if len(values.shape) == 2 else 1
    step = max(1, _SCAN_ENTRIES // max(width, 1))
    starts = range(0, count, step)
    if is_file(values):
        yield from zip(starts, values.rows(step), strict=True)
        return
    for start in starts:
        with exactly(values):
            block = to_host(values[start : start + step])
        yield start, block.reshape(len(block), width)
