"""Reads and checks the data and options of a classical fit."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxmom.classical.options import OptionError, Options, as_arrays
from jaxmom.errors import InputError
from jaxmom.host.data.functions import columns_read
from jaxmom.host.data.parts import (
    Part,
    align,
    as_part,
    bad_value,
    incomplete_rows,
    is_frame,
    is_instance,
    row_label,
    to_host,
)


@dataclasses.dataclass
class Sample:
    """Rows that are aligned with each other, with their weights and clusters.

    Attributes:
        parts: the data.
        rows: the rows' labels or original positions, or None for 0 … n − 1.
        dropped: how many rows `missing="drop"` removed.
        weights: non-negative floats, or None.
        clusters: codes 0, 1, …, or None.
    """

    parts: list[Part]
    rows: Any
    dropped: int
    weights: np.ndarray | None
    clusters: np.ndarray | None

    @property
    def size(self) -> int:
        """n."""
        return len(self.parts[0].values)

    @property
    def cluster_count(self) -> int | None:
        """How many clusters there are, if any."""
        return None if self.clusters is None else int(self.clusters.max()) + 1


@contextlib.contextmanager
def computing(dtype: Any = np.float64) -> Iterator[None]:
    """Sets JAX's precision for this thread, and turns the core's refusals into `InputError`."""
    try:
        with jax.enable_x64(np.dtype(dtype) == np.float64):
            yield
    except OptionError as error:
        raise InputError(str(error)) from None


def read_path(data: Any) -> Any:
    """The table in a file, or `data` as it is."""
    if not isinstance(data, str | os.PathLike):
        return data
    from jaxmom.host.files.tables import read_table

    return read_table(data)


def read_rows(
    data: Any, reader: Callable[[Any], Any] | None, options: Options, missing: str, dtype: Any
) -> tuple[Any, Sample, Options]:
    """The data as a pytree of float arrays, with its sample, and options that the core can read.

    Args:
        data: a table, its path, or a pytree of arrays.
        reader: reads a row as the fit will. Without one, a table becomes a matrix.
        options: whose weights and clusters are as the user gave them.
        missing, dtype: as in `gmm`.
    """
    data = read_path(data)
    parts, structure = _data_parts(data, reader)
    sample, options = draw_sample(parts, data, options, missing)
    arrays = _numbers(sample, float_type_of(parts, dtype), missing)
    return structure.unflatten(arrays), sample, options


def draw_sample(
    parts: list[Part], table: Any, options: Options, missing: str
) -> tuple[Sample, Options]:
    """Aligns the parts with the weights and clusters, which may name columns of `table`."""
    weights, clusters = options.weights, options.clusters
    if missing not in ("raise", "drop", "keep"):
        raise InputError(f"missing must be 'raise', 'drop' or 'keep', not {missing!r}.")
    given = {"weights": weights, "clusters": clusters}
    design = [_column(role, value, table) for role, value in given.items() if value is not None]
    aligned, rows = align(parts + design)
    total = len(aligned[0].values)
    if missing == "drop":
        keep = np.flatnonzero(~np.any([incomplete_rows(_flat(p.values)) for p in aligned], axis=0))
        if keep.size == 0:
            raise InputError("Every row has a missing value. Leave out or fill in those columns.")
        if keep.size < total:
            if options.lags and keep[-1] - keep[0] >= keep.size:
                raise InputError(
                    "lags= needs consecutive rows, but rows in the middle are missing."
                )
            aligned, rows = [p.take(keep) for p in aligned], keep if rows is None else rows[keep]
    found = {part.role: part.values for part in aligned[len(parts) :]}
    if weights is not None:
        weights = _weights(found["weights"], rows)
    if clusters is not None:
        clusters = _clusters(found["clusters"], rows, weights)
    size = len(aligned[0].values)
    sample = Sample(aligned[: len(parts)], rows, total - size, weights, clusters)
    return sample, dataclasses.replace(options, weights=weights, clusters=clusters)


def _flat(values: Any) -> Any:
    return values if is_frame(values) else values.reshape(len(values), -1)


def _column(role: str, value: Any, table: Any) -> Part:
    if isinstance(value, str):
        if not (is_frame(table) or isinstance(table, Mapping)) or value not in table:
            raise InputError(f"{role}={value!r} is not a column of the data.")
        value = table[value]
    if np.ndim(value) != 1:
        raise InputError(
            f"{role} must hold one value for each row, but has shape {np.shape(value)}."
        )
    if role == "clusters" and isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        value = np.where(np.isnat(value), "", value.astype(str))
    return as_part(role, value)


def _weights(values: Any, rows: Any) -> np.ndarray:
    weights = as_floats(Part("weights", values), rows, np.float64).reshape(-1)
    require_complete(weights, "weights", rows)
    if weights.min() < 0:
        first = int((weights < 0).argmax())
        raise InputError(
            f"weights must be 0 or more, but row {row_label(first, rows)} has {weights[first]:g}."
        )
    if np.count_nonzero(weights) < 2:
        raise InputError("At least two rows must have a weight above 0.")
    return weights / weights.max()


def _clusters(values: Any, rows: Any, weights: np.ndarray | None) -> np.ndarray:
    import pandas as pd

    labels = values.iloc[:, 0] if is_frame(values) else to_host(values)
    codes, levels = pd.factorize(labels)
    blank = [isinstance(level, str) and not level.strip() for level in levels]
    empty = np.append(blank, True).astype(bool)[codes]
    if empty.any():
        raise bad_value("The cluster label is empty", int(empty.argmax()), rows)
    if len(pd.unique(codes if weights is None else codes[weights > 0])) < 2:
        raise InputError("All rows are in one cluster, and a standard error needs two or more.")
    return codes.astype(np.int32)


def as_floats(part: Part, rows: Any, dtype: Any) -> np.ndarray:
    """A part's numbers. A table gives a matrix, or a vector if it has one column."""
    if not is_frame(part.values):
        return np.asarray(to_host(part.values), dtype)
    from jaxmom.host.data.columns import as_numbers

    columns = [as_numbers(column, rows) for _, column in part.values.items()]
    return np.asarray(columns[0] if len(columns) == 1 else np.column_stack(columns), dtype)


def require_complete(values: np.ndarray, name: str, rows: Any) -> None:
    """Raises the error that names the first NaN or infinity."""
    with np.errstate(all="ignore"):
        if np.isfinite(values.sum()):
            return
    finite = np.isfinite(values)
    if not finite.all():
        at = np.unravel_index(finite.argmin(), values.shape)
        where = (
            f"Column {', '.join(map(str, at[1:]))} of {name}" if at[1:] else f"The column {name!r}"
        )
        raise bad_value(
            f"{where} is {'missing' if np.isnan(values[at]) else 'infinite'}", int(at[0]), rows
        )


def _data_parts(data: Any, reader: Callable[[Any], Any] | None) -> tuple[list[Part], Any]:
    """The arrays of `data` as parts, and the structure that holds them.

    A table becomes a dict of the columns that `reader(row)` reads, so that text and missing values
    in the others do no harm.
    """
    if not is_frame(data) and hasattr(data, "to_pandas"):
        data = data.to_pandas()
    if is_frame(data) and reader is not None:
        if not data.columns.is_unique:
            raise InputError("Several columns share a name. Give each its own.")
        data = dict(data.items())
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, dict) and reader is not None and all(map(_is_column, data.values())):
        data = {name: data[name] for name in columns_read(data, reader)}
    paths, structure = jax.tree.flatten_with_path(as_arrays(data))
    if not paths:
        raise InputError("The data hold no arrays.")
    names = [jax.tree_util.keystr(path, simple=True, separator=".") or "data" for path, _ in paths]
    return [_part(name, leaf) for name, (_, leaf) in zip(names, paths, strict=True)], structure


def _is_column(value: Any) -> bool:
    return len(getattr(value, "shape", ())) > 0


def _part(name: str, leaf: Any) -> Part:
    if np.ndim(leaf) == 0:
        raise InputError(
            f"The data must hold arrays with a row for each observation, but {name!r} is {leaf!r}."
        )
    if is_instance(leaf, "pandas", "Series"):
        leaf = leaf.rename(name if name != "data" or leaf.name is None else leaf.name)
    return Part(name, np.asarray(leaf)) if np.ndim(leaf) > 2 else as_part(name, leaf)


def float_type_of(parts: list[Part], asked: Any) -> np.dtype:
    """The type to compute in: `asked`, or else float64 unless every float given is float32."""
    stored = [
        dtype
        for part in parts
        for dtype in (part.values.dtypes if is_frame(part.values) else [part.values.dtype])
        if dtype.kind == "f"
    ]
    if asked is None:
        return np.dtype(np.float32 if stored and all(d == np.float32 for d in stored) else float)
    if asked not in (np.float32, np.float64, "float32", "float64", float):
        raise InputError(f"dtype must be float32 or float64, not {asked!r}.")
    return np.dtype(asked)


def _numbers(sample: Sample, dtype: np.dtype, missing: str) -> list[np.ndarray]:
    """Each part as floats, which are finite unless `missing` is "keep"."""
    arrays = [as_floats(part, sample.rows, dtype) for part in sample.parts]
    for part, array in zip(sample.parts, arrays, strict=True):
        if missing != "keep":
            single = is_frame(part.values) and array.ndim == 1
            require_complete(array, part.values.columns[0] if single else part.role, sample.rows)
    return arrays


def checked_weight(options: Options) -> Options:
    """The options, if their weight matrix is symmetric and positive definite."""
    if options.weight is None:
        return options
    try:
        weight = np.asarray(options.weight, float)
    except (TypeError, ValueError):
        raise InputError("The weight matrix must hold numbers.") from None
    if weight.ndim != 2 or weight.shape[0] != weight.shape[1] or not np.isfinite(weight).all():
        raise InputError(
            f"The weight matrix must be square and finite; its shape is {weight.shape}."
        )
    sizes = np.sqrt(np.abs(np.diag(weight)))
    scaled = weight / np.outer(*[np.where(sizes > 0, sizes, 1)] * 2)
    if np.abs(scaled - scaled.T).max() > 1e-6:
        raise InputError("The weight matrix must be symmetric, and it is not.")
    least = np.linalg.eigvalsh((scaled + scaled.T) / 2)[0]
    if least < 1e-15:
        fault = "indefinite" if least < -1e-12 else "singular"
        raise InputError(f"The weight matrix must be positive definite, but it is {fault}.")
    return dataclasses.replace(options, weight=weight)
