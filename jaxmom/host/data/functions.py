"""Tries out a user's functions before a fit, so that their faults get clear errors."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxmom.classical.options import as_arrays
from jaxmom.errors import InputError
from jaxmom.host.data.parts import is_instance
from jaxmom.host.names import require_columns
from jaxmom.numerics.arrays import is_key


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Pinned:
    """A function that is compiled anew exactly when what it computes has changed.

    `jit` alone would keep old values of the globals that it reads, and would compile again for
    each lambda that a loop makes.
    """

    fn: Callable[..., Any] = dataclasses.field(compare=False)
    code: Any
    fingerprint: bytes

    def __call__(self, *args: Any) -> Any:
        return self.fn(*args)


def pin(fn: Callable[..., Any], call: str, *args: Any) -> tuple[Pinned, Any]:
    """Traces `fn(*args)`, which errors write as `call`. Also returns the shapes of its result."""
    if not callable(fn):
        raise InputError(f"{call} must be a function, but {fn!r} was given.")
    with explained(call):
        # A fresh function, since JAX keeps the traces of one that it has seen.
        program, shapes = jax.make_jaxpr(lambda *given: fn(*given), return_shape=True)(*args)
    _refuse_stray_indices(fn, call, args)
    digest = hashlib.blake2b(str(program).encode())
    for constant in _constants(program):
        if is_key(constant):
            constant = jax.random.key_data(constant)
        digest.update(np.asarray(constant).tobytes())
    return Pinned(fn, getattr(fn, "__code__", type(fn)), digest.digest()), shapes


def _constants(program: Any) -> Iterator[Any]:
    """The numbers in a jaxpr and those within it, which its text leaves out or rounds."""
    yield from getattr(program, "consts", ())
    for equation in program.eqns:
        yield from (argument.val for argument in equation.invars if hasattr(argument, "val"))
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _constants(inner)


def _refuse_stray_indices(fn: Callable[..., Any], call: str, args: Any) -> None:
    """NumPy refuses `theta[2]` for a start of two numbers, where JAX would read `theta[1]`."""
    try:
        # Any other fault here means only that `fn` needs JAX arrays, as `.at` does.
        with np.errstate(all="ignore"), contextlib.suppress(AttributeError, TypeError, ValueError):
            jax.eval_shape(lambda: fn(*jax.tree.map(np.copy, args)))
    except IndexError as error:
        raise InputError(f"{call} reads past the end of the start or of a row: {error}.") from error


@contextlib.contextmanager
def explained(call: str) -> Iterator[None]:
    """Turns what goes wrong in tracing a user's function into an `InputError`."""
    try:
        yield
    except InputError:
        raise
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"{call} must be written in JAX: use jax.numpy in place of numpy and math, and "
            f"jnp.where in place of `if`. {str(error).splitlines()[0]}"
        ) from error
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{call} failed with {type(error).__name__}: {error}. It is given one row at a time, "
            "as floats (a table's row is a dict), and parameters arranged like the start."
        ) from error


def read_start(start: Any, names: Any, dtype: np.dtype) -> tuple[Any, tuple[Hashable, ...] | None]:
    """The start as finite arrays, and the names of its entries. A Series supplies both."""
    if is_instance(start, "pandas", "Series"):
        start, names = start.to_numpy(), start.index if names is None else names
    if isinstance(names, str):
        raise InputError(f"names must be a list with one name for each parameter, not {names!r}.")
    try:
        start = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), as_arrays(start))
    except (TypeError, ValueError):
        raise InputError("The start must hold only numbers.") from None
    leaves = jax.tree.leaves(start)
    if not sum(leaf.size for leaf in leaves) or not all(np.isfinite(x).all() for x in leaves):
        raise InputError("The start must hold a finite number for each parameter.")
    return start, None if names is None else tuple(names)


@jax.tree_util.register_pytree_node_class
class _WatchedRow(dict):
    """A row that reports each column that is read, even inside a user's own `jit`."""

    def __init__(self, columns: Iterable[tuple[Any, Any]], report: Callable[[Any], None]) -> None:
        super().__init__(columns)
        self.report = report

    def __getitem__(self, key: Any) -> Any:
        self.report(key)
        return super().__getitem__(key)

    def __missing__(self, key: Any) -> Any:
        require_columns([str(key)], [str(name) for name in self])
        raise KeyError(key)

    def get(self, key: Any, default: Any = None) -> Any:
        self.report(key)
        return super().get(key, default)

    def values(self) -> Any:
        return [self[key] for key in self]

    def items(self) -> Any:
        return [(key, self[key]) for key in self]

    def tree_flatten(self) -> tuple[list[Any], Any]:
        return list(super().values()), (tuple(self), self.report)

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: Iterable[Any]) -> "_WatchedRow":
        return cls(zip(structure[0], leaves, strict=True), structure[1])


def columns_read(columns: dict[Any, Any], reader: Callable[[Any], Any]) -> list[Any]:
    """The columns that `reader(row)` asks for by name, or all of them if it names none."""
    read: set[Any] = set()
    blanks = ((name, np.zeros(column.shape[1:])) for name, column in columns.items())
    jax.eval_shape(reader, _WatchedRow(blanks, lambda name: read.add(name)))
    return [name for name in columns if name in read or not read]
