"""Views of the estimates, in which a user's function finds them by name."""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array


class Named:
    """A vector that also takes a name, or a list of names, as its index."""

    def __init__(self, values: Array, names: Sequence[Hashable]) -> None:
        self._values, self._positions = values, {name: j for j, name in enumerate(names)}

    def __getitem__(self, key: Any) -> Array:
        if isinstance(key, list) and all(isinstance(name, str) for name in key):
            return self._values[np.array([self._position(name) for name in key])]
        return self._values[self._position(key) if isinstance(key, str) else key]

    def _position(self, name: str) -> int:
        if name not in self._positions:
            raise KeyError(f"{name!r} is not among these {len(self._positions)} names")
        return self._positions[name]

    def __jax_array__(self) -> Array:
        return self._values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._values, name)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Any:
        return iter(self._values)

    def __neg__(self) -> Array:
        return -self._values


def _forward(name: str) -> None:
    apply = getattr(operator, name)
    setattr(Named, f"__{name}__", lambda self, other: apply(self._values, other))
    setattr(Named, f"__r{name}__", lambda self, other: apply(other, self._values))


for _name in ("add", "sub", "mul", "truediv", "pow", "matmul"):
    _forward(_name)


class Fields:
    """Estimates as attributes. Indexing by a name finds a field, or an entry of a `Named` one."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def __getitem__(self, name: str) -> Any:
        for field in vars(self).values():
            if isinstance(field, Named) and name in field._positions:
                return field[name]
        if name not in vars(self):
            raise KeyError(f"{name!r} is not among the names of this fit")
        return vars(self)[name]


def through_view(
    fn: Callable[[Any], Any], point: Any, views: Iterable[Callable[[Any], Any]]
) -> Callable[[Any], Any]:
    """`fn` as a function of `point`, through the first of these views that it can read."""
    errors = []
    for view in views:
        try:
            jax.eval_shape(lambda values, view=view: fn(view(values)), point)
        except (AttributeError, IndexError, KeyError, TypeError) as error:
            errors.append(error)
        else:
            return lambda values, view=view: fn(view(values))
    raise next((error for error in errors if isinstance(error, KeyError)), errors[0])
