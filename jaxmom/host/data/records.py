"""Data whose rows a user's own function reads: a table, or any pytree of arrays."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxmom.classical.options import as_arrays
from jaxmom.errors import InputError
from jaxmom.host.data.functions import columns_read
from jaxmom.host.data.gather import read_path
from jaxmom.host.data.parts import (
    Part,
    as_part,
    is_frame,
    is_instance,
    require_finite,
)
from jaxmom.host.data.sample import Sample, Selection, as_floats, draw_sample, working_dtype


def read_rows(
    data: Any, reader: Callable[[Any], Any] | None, selection: Selection, dtype: DTypeLike | None
) -> tuple[Any, Sample]:
    """The data as a pytree of float arrays, with its sample.

    Args:
        data: a table, its path, or a pytree of arrays.
        reader: reads a row as the fit will. Without one, a table becomes a matrix.
        selection, dtype: as the user gave them.
    """
    selection.check("keep")
    data = read_path(data)
    parts, structure = _data_parts(data, reader)
    sample = draw_sample(parts, data, selection)
    dtype = working_dtype(dtype)
    arrays = [as_floats(part, sample.rows, dtype) for part in sample.parts]
    for part, array in zip(sample.parts, arrays, strict=True):
        if selection.missing != "keep":
            require_finite(array, _names(part), sample.rows, "The column")
    return structure.unflatten(arrays), sample


def _names(part: Part) -> list[str]:
    if is_frame(part.values):
        return part.values.columns.tolist()
    return [f"{part.role}{list(at) or ''}" for at in np.ndindex(part.values.shape[1:])]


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
