"""Passes over X by blocks of columns: the row driver, run on a view of the transpose."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxmom.errors import InputError
from jaxmom.numerics.blocks import BlockFunction, Matrix, Source, replicate, scan_rows
from jaxmom.numerics.windows import Window


class _Transposed(Source):
    def __init__(self, source: Source) -> None:
        n, p = source.shape
        self.source, self.shape, self.dtype = source, (p, n), source.dtype

    def rows(self, size: int) -> Iterator[np.ndarray]:
        return (block.T for block in self.source.columns(size))

    def columns(self, size: int) -> Iterator[np.ndarray]:
        return (block.T for block in self.source.rows(size))


def scan_columns(
    fn: BlockFunction, X: Matrix, shared: Any, *, dtype: DTypeLike, least: int = 1
) -> tuple[Any, Any]:
    """`scan_rows` over Xᵀ: each row of a block is a column of X.

    Devices that hold rows of X first exchange them for whole columns. To even out their shares
    they may get columns of zeros, which must add nothing to `fn`'s sums.

    Returns:
        The sum of `fn`'s first results, and its second results with one row for each column.
    """
    p = X.shape[1]
    total, parts = scan_rows(fn, _transpose(X), (), shared, dtype=dtype, least=least)
    return total, jax.tree.map(lambda part: part if len(part) == p else part[:p], parts)


def _transpose(X: Matrix) -> Matrix:
    if isinstance(X, Source):
        return _Transposed(X)
    if isinstance(X, Window):
        return dataclasses.replace(X, shape=X.shape[::-1], by_columns=not X.by_columns)
    devices = max(jax.typeof(X).sharding.mesh.size, 1)
    return jnp.pad(X, ((0, 0), (0, -X.shape[1] % devices))).T


def in_memory(X: Matrix, method: str) -> Array:
    """X as one array, for a method that cannot work block by block.

    Raises:
        InputError: if X is a `Source`.
    """
    if isinstance(X, Source):
        raise InputError(
            f"{method} needs all of X in memory, and cannot stream a file. Load it as an array, "
            "or use FullSample() where p < n and Spectral() otherwise."
        )
    return X.whole() if isinstance(X, Window) else replicate(X)
