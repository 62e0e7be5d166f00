"""Float types, and arithmetic whose derivatives stay finite at the edges."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmom.errors import InputError

T = TypeVar("T")

_GROUP = 1024


def float_type(*trees: object) -> np.dtype:
    """The float type to compute in: the widest among the arrays, and at least float32.

    Integers, booleans and Python numbers have no say. Alone, they get JAX's default.
    """
    sizes = [
        leaf.dtype.itemsize
        for leaf in jax.tree.leaves(trees)
        if hasattr(leaf, "dtype")
        and jnp.issubdtype(leaf.dtype, jnp.floating)
        and not getattr(leaf, "weak_type", False)
    ]
    return jax.dtypes.canonicalize_dtype(np.float32 if max(sizes, default=8) < 8 else np.float64)


def cast(tree: object, dtype: DTypeLike) -> Any:
    """Converts every leaf to an array of `dtype`."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), tree)


def add_up(terms: Sequence[Array]) -> Array:
    """The sum of one or more arrays."""
    return functools.reduce(operator.add, terms)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` at full precision: by default, recent GPUs round float32 factors to 10 bits."""
    return jnp.matmul(a, b, precision="highest")


def inner(a: Array, b: Array) -> Array:
    """aᵀb for tall matrices. In float32 it sums in groups, since one long sum loses digits."""
    if a.dtype != jnp.float32 or len(a) <= 4 * _GROUP:
        return matmul(a.T, b)
    a, b = (
        jnp.pad(x, ((0, -len(x) % _GROUP), (0, 0))).reshape(-1, _GROUP, x.shape[1]) for x in (a, b)
    )
    return matmul(a.swapaxes(1, 2), b).sum(0)


def safe_sqrt(x: Array) -> Array:
    """√max(x, 0), with derivative 0 where x ≤ 0. NaN stays NaN."""
    flat = x <= 0
    return jnp.where(flat, 0, jnp.sqrt(jnp.where(flat, 1, x)))


def safe_divide(numerator: Array | float, denominator: Array) -> Array:
    """The quotient, or 0 with derivative 0 where the denominator is 0."""
    zero = denominator == 0
    return jnp.where(zero, 0, numerator / jnp.where(zero, 1, denominator))


def is_key(value: object) -> bool:
    """Whether `value` is a JAX random key, which NumPy cannot hold."""
    return isinstance(value, jax.Array) and not isinstance(value.dtype, np.dtype)


def to_numpy(tree: T) -> T:
    """Brings every array to the host; arrays with no axes become NumPy scalars."""
    leaves, structure = jax.tree.flatten(tree)
    arrays = {id(leaf): leaf for leaf in leaves if isinstance(leaf, jax.Array)}
    arrays = {key: np.asarray(leaf)[()] for key, leaf in arrays.items() if not is_key(leaf)}
    return structure.unflatten([arrays.get(id(leaf), leaf) for leaf in leaves])


def call_like(example: object, fn: Callable[..., T], *args: Any) -> T:
    """Calls a JAX function. If `example` is NumPy, so is the result, at `example`'s precision.

    A NumPy float64 would otherwise drop to float32 whenever JAX's 64-bit mode is off.
    """
    leaf = jax.tree.leaves(example)[0]
    if isinstance(leaf, jax.Array):
        return fn(*args)
    with jax.enable_x64(np.result_type(leaf) == np.float64):
        return to_numpy(fn(*args))


def array_library(x: object) -> Any:
    """`jax.numpy` for a JAX array, and NumPy otherwise: host results compile nothing."""
    return jnp if isinstance(x, jax.Array) else np


def as_array(values: ArrayLike) -> Array | np.ndarray:
    """A JAX array as it is, and anything else in NumPy."""
    return values if isinstance(values, jax.Array) else np.asarray(values)


def keep(mask: Array | None, values: Array, fill: Array | float = 0) -> Array:
    """`values`, with `fill` in the rows that a mask leaves out. No NaN there reaches a gradient."""
    if mask is None:
        return values
    return jnp.where(mask.reshape(-1, *[1] * (values.ndim - 1)), values, fill)


def row_mask(where: ArrayLike | None, rows: int) -> Array | None:
    """The argument `where=` as booleans, or None for every row."""
    if where is None:
        return None
    mask = jnp.asarray(where, bool)
    if mask.shape != (rows,):
        raise InputError(f"where must have shape ({rows},), but has shape {mask.shape}.")
    return mask


def infinite_like(value: Array) -> Array:
    """Infinity, with the sign of `value`."""
    return jnp.where(value < 0, -jnp.inf, jnp.inf)
