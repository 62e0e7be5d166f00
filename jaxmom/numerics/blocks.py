"""The one driver for every pass over X. Memory, files and devices only supply its blocks."""

import abc
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike, DTypeLike

from jaxmom.errors import InputError
from jaxmom.numerics.arrays import float_type
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.windows import Window, borrow

P = ParamSpec("P")
T = TypeVar("T")

# Elements in a block: on a CPU it stays in cache, and on a GPU it fills the card.
_CPU_BLOCK, _GPU_BLOCK = 600_000, 2**28
# A CPU adds a block's rows one after another, so longer blocks would cost float32 its digits.
_CPU_ROWS = 2**13
# Elements that a file supplies at a time.
_CHUNK = 2**24


class Source(abc.ABC):
    """A matrix that is read in pieces, such as a file. Its values are not differentiated.

    Attributes:
        shape: (n, p).
        dtype: the float type that the values call for, or an integer type if any will do.
    """

    shape: tuple[int, int]
    dtype: np.dtype

    @abc.abstractmethod
    def rows(self, size: int) -> Iterator[np.ndarray]:
        """One pass: consecutive blocks of `size` whole rows, of any numeric type."""

    @abc.abstractmethod
    def columns(self, size: int) -> Iterator[np.ndarray]:
        """One pass: consecutive blocks of `size` whole columns, each n x size."""

    def head(self, count: int) -> np.ndarray:
        """The first `count` rows."""
        return next(iter(self.rows(count)))


Matrix = Array | Window | Source
# (block, that block's part of each per-row array, shared arrays) -> (terms to sum, per-row results)
BlockFunction = Callable[[Array, Any, Any], tuple[Any, Any]]


def as_matrix(X: Matrix | ArrayLike) -> Matrix:
    """X in a form that the driver reads. A large NumPy array is borrowed on a CPU, not copied."""
    if isinstance(X, jax.Array | Window | Source):
        return X
    return borrow(np.asarray(X))


def take_rows(X: Matrix | np.ndarray, positions: Array | np.ndarray) -> Array:
    """The rows at these distinct positions, in X's own type."""
    count = len(positions)
    if isinstance(X, Window):
        return X.take(positions)
    if isinstance(X, Source):
        if isinstance(positions, np.ndarray) and (positions == np.arange(count)).all():
            return jnp.asarray(X.head(count))
    elif _mesh(X) is None:
        return X[positions]  # pyright: ignore[reportReturnType]
    slots = jnp.full(X.shape[0], count).at[positions].set(jnp.arange(count))
    return scan_rows(_fill_slots, as_matrix(X), slots, positions, dtype=float_type(X))[0]


def _fill_slots(block: Array, slots: Array, positions: Array) -> tuple[Array, None]:
    empty = jnp.zeros((len(positions), block.shape[1]), block.dtype)
    return empty.at[slots].add(block, mode="drop"), None


def spread_positions(X: Matrix | np.ndarray, count: int) -> np.ndarray:
    """`count` rows that are spread over X, or the first ones of a file, where that costs a pass."""
    return np.arange(count) * (1 if isinstance(X, Source) else X.shape[0] // count)


def take_columns(X: Matrix | np.ndarray, columns: Array | np.ndarray, dtype: DTypeLike) -> Array:
    """Those columns of X, in one pass."""
    if isinstance(X, np.ndarray):
        return X[:, columns].astype(dtype)  # pyright: ignore[reportReturnType]
    return scan_rows(_take_columns, X, None, columns, dtype=dtype)[1]


def _take_columns(block: Array, _: None, columns: Array) -> tuple[None, Array]:
    return None, block[:, columns]


def is_streamed(tree: object) -> bool:
    """Whether a pytree holds a `Source`, which cannot be traced."""
    return any(isinstance(leaf, Source) for leaf in jax.tree.leaves(tree))


def staged(fn: Callable[P, T], *, static: tuple[int, ...] = ()) -> Callable[P, T]:
    """`stage`, except that with a `Source` among the arguments the function runs as Python.

    Such a function should then do little itself but call the driver and other jitted functions.
    """
    jitted = stage(fn, static=static)

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return (fn if is_streamed((args, kwargs)) else jitted)(*args, **kwargs)

    return call


def scan_rows(
    fn: BlockFunction, X: Matrix, rows: Any, shared: Any, *, dtype: DTypeLike, least: int = 1
) -> tuple[Any, Any]:
    """One pass over X.

    Args:
        fn: a module-level function, so that its compilation is kept.
        X: n x p.
        rows: a pytree of arrays with n rows, cut as X is.
        shared: a pytree that every block gets whole.
        dtype: each block is converted to this, so that X is never widened whole.
        least: the fewest rows worth a block. Raise it where `fn` multiplies by a large matrix.

    Returns:
        The sum of `fn`'s first results, and its second results joined along the rows.
    """
    options = (fn, np.dtype(dtype), least)
    if not isinstance(X, Source):
        return _scan(*options, X, rows, shared)
    size = max(least, _CHUNK // X.shape[1])
    total, parts, start = None, [], 0
    for chunk in X.rows(size):
        cut = _cut_jitted(rows, start, len(chunk))
        terms, part = _scan(*options, as_matrix(chunk), cut, shared)
        # Waiting keeps one chunk in memory, however far ahead Python could run.
        total = jax.block_until_ready(terms if total is None else _add_jitted(total, terms))
        parts.append(jax.block_until_ready(part))
        start += len(chunk)
    return total, _join_jitted(parts)


def _cut(rows: T, start: Array | int, size: int) -> T:
    return jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, size), rows)


def _add(a: T, b: T) -> T:
    return jax.tree.map(jnp.add, a, b)


def _join(parts: list[T]) -> T:
    return jax.tree.map(lambda *pieces: jnp.concatenate(pieces), *parts)


_cut_jitted, _add_jitted = jax.jit(_cut, static_argnums=2), jax.jit(_add)
_join_jitted = jax.jit(_join)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _scan(
    fn: BlockFunction, dtype: np.dtype, least: int, X: Array | Window, rows: Any, shared: Any
) -> tuple[Any, Any]:
    def local(X: Array | Window, rows: Any, shared: Any) -> tuple[Any, Any]:
        p = X.shape[1]
        cached = min(_CPU_BLOCK // p // 32 * 32, _CPU_ROWS)
        size = max(least, 32, cached if jax.default_backend() == "cpu" else _GPU_BLOCK // p)
        return sum_blocks(lambda x, cut: fn(x.astype(dtype), cut, shared), X, rows, size)

    mesh = _mesh(X)
    if mesh is None:
        return local(X, rows, shared)
    axes, n = mesh.axis_names, X.shape[0]

    def on_device(X: Array, rows: Any, shared: Any) -> tuple[Any, Any]:
        terms, parts = local(X, _cut(rows, lax.axis_index(axes) * len(X), len(X)), shared)
        return lax.psum(terms, axes), lax.all_gather(parts, axes, tiled=True)

    if n % mesh.size:
        raise InputError(f"{n} rows cannot be spread evenly over {mesh.size} devices.")
    whole, by_rows = PartitionSpec(), PartitionSpec(axes)
    spread = jax.shard_map(
        on_device, mesh=mesh, in_specs=(by_rows, whole, whole), out_specs=whole, check_vma=False
    )
    return spread(_place(X, mesh, by_rows), rows, shared)


def sum_blocks(
    fn: Callable[[Any, Any], tuple[Any, Any]], X: Any, rows: Any, size: int
) -> tuple[Any, Any]:
    """The loop on one device: sums `fn`'s first results, and joins its second along the rows.

    Args:
        fn: takes a block of X, and the same block of `rows`.
        X: a `Window`, or any pytree of arrays with n rows.
        rows: another such pytree.
        size: the rows in a block.
    """
    if isinstance(X, Window):
        first, count, size, take, rest = X.blocks(size)
    elif (n := len(jax.tree.leaves(X)[0])) <= 2 * size:
        return fn(X, rows)
    else:
        first, count, take = 0, n // size, functools.partial(_cut, X, size=size)
        rest = jax.tree.map(lambda x: x[count * size :], X)

    end = first + count * size
    edges = jax.tree.map(lambda x: jnp.concatenate([x[:first], x[end:]]), rows)
    total, edge_parts = fn(rest, edges)

    @jax.checkpoint  # reverse mode reads each block again, rather than keeping a copy of X
    def step(total: Any, start: Array) -> tuple[Any, Any]:
        terms, part = fn(take(start), _cut(rows, start, size))
        return _add(total, terms), part

    total, parts = lax.scan(step, total, first + size * jnp.arange(count))

    def join(edge: Array, middle: Array) -> Array:
        return jnp.concatenate([edge[:first], middle.reshape(-1, *edge.shape[1:]), edge[first:]])

    return total, jax.tree.map(join, edge_parts, parts)


def _mesh(x: object) -> Any:
    """The mesh of several devices that `x` lives on, if any."""
    if not isinstance(x, jax.Array):
        return None
    mesh = jax.typeof(x).sharding.mesh
    return mesh if mesh.size > 1 and not mesh.manual_axes else None


def _place(x: Array | Window, mesh: Any, spec: PartitionSpec) -> Array:
    place = jax.sharding.reshard if mesh.explicit_axes else lax.with_sharding_constraint
    return place(x, NamedSharding(mesh, spec))


def replicate(x: T) -> T:
    """A small array that may be spread over devices, whole on each of them."""
    mesh = _mesh(x)
    return x if mesh is None else _replicate(x)


@jax.jit
def _replicate(x: Array) -> Array:
    return _place(x, _mesh(x), PartitionSpec())
