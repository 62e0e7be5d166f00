"""Lets JAX read a large NumPy array in place.

JAX shares memory only with arrays that start on a 64-byte boundary, and a copy costs about twenty
reads. A flat view that starts a few elements in is aligned; the ends it misses are copied.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree, static

_ALIGNMENT = 64
# Below this many elements, a copy costs less than compiling a loop.
_WORTH_BORROWING = 2**21
# Below this many, `device_put`'s own overhead shows, and a compiled call's is far less.
_TINY = 2**15
_identity = stage(lambda X: X)


@pytree
class Window:
    """A matrix stored as lines: its rows or, in Fortran order, its columns.

    Attributes:
        flat: the aligned view.
        offset: how many elements come before the view.
        first, last: the lines at each end, of which the view holds only parts.
    """

    flat: Array
    offset: Array
    first: Array
    last: Array
    shape: tuple[int, int] = static()
    by_columns: bool = static()

    @property
    def dtype(self) -> np.dtype:
        """The type of the elements."""
        return self.flat.dtype

    @stage
    def take(self, positions: Array | np.ndarray) -> Array:
        """The rows at these positions."""
        inner = jax.vmap(lambda at: self._rows(at, 1)[0])(positions)
        if self.by_columns:
            return inner
        ends = len(self.first)
        late = positions - (self.shape[0] - ends)
        inner = jnp.where(late[:, None] < 0, inner, self.last[late.clip(0)])
        return jnp.where(positions[:, None] < ends, self.first[positions.clip(0, ends - 1)], inner)

    def whole(self) -> Array:
        """A copy of the matrix."""
        if self.by_columns:
            return self._rows(0, self.shape[0])
        ends = len(self.first)
        return jnp.concatenate([self.first, self._rows(ends, self.shape[0] - 2 * ends), self.last])

    def blocks(self, size: int) -> tuple[int, int, int, Callable[[Array], Array], Array]:
        """Cuts the rows into equal blocks of at most `size`, and those left over at the ends.

        Returns:
            The row where the blocks start, their count and size, a function from a row to the
            block that starts there, and the rows left over.
        """
        ends = 0 if self.by_columns else len(self.first)
        inner = self.shape[0] - 2 * ends
        size = min(size, inner)
        count = inner // size
        rest = self._rows(ends + count * size, inner % size)
        if not self.by_columns:
            rest = jnp.concatenate([self.first, rest, self.last])
        return ends, count, size, lambda start: self._rows(start, size), rest

    def _rows(self, start: Array | int, size: int) -> Array:
        n, p = self.shape
        if not self.by_columns:
            return lax.dynamic_slice(self.flat, [start * p - self.offset], [size * p]).reshape(
                -1, p
            )
        ends = len(self.first)
        starts = jnp.arange(ends, p - ends) * n + start - self.offset
        middle = jax.vmap(lambda at: lax.dynamic_slice(self.flat, [at], [size]))(starts)
        first, last = (lax.dynamic_slice_in_dim(x, start, size, 1) for x in (self.first, self.last))
        return jnp.concatenate([first, middle, last]).T


def borrow(X: np.ndarray) -> Array | Window:
    """X on JAX's default device, sharing its memory where that is possible and worth it."""
    if X.size < _TINY:
        return _identity(X)
    by_columns = not X.flags.c_contiguous
    lines = X.T if by_columns else X
    spare = _ALIGNMENT // X.itemsize
    skipped = -X.ctypes.data % _ALIGNMENT
    if (
        X.size < _WORTH_BORROWING
        or jax.default_backend() != "cpu"
        or not lines.flags.c_contiguous
        or len(lines) < 4 * spare
        or skipped % X.itemsize
        or jax.dtypes.canonicalize_dtype(X.dtype) != X.dtype
        or X.size > np.iinfo(jax.dtypes.canonicalize_dtype(int)).max
    ):
        return jax.device_put(X)
    # Every shape is the same whatever the offset, so that one compilation serves all arrays.
    offset, ends = skipped // X.itemsize, -(-spare // lines.shape[1])
    flat = lines.reshape(-1)[offset : X.size - spare + offset]
    leaves = jax.device_put((flat, offset, lines[:ends], lines[-ends:]))
    return Window(*leaves, shape=X.shape, by_columns=by_columns)
