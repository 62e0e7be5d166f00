"""A covariance matrix whose blocks have names."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.numerics.arrays import inner, matmul, safe_sqrt
from jaxmom.numerics.pytrees import pytree, static


@pytree
class Covariance:
    """The joint covariance of several named arrays, each ravelled.

    Attributes:
        matrix: over all of them, in order.
        sizes: each name, with how many numbers it has.
    """

    matrix: Array
    sizes: tuple[tuple[str, int], ...] = static()

    @classmethod
    def over(cls, values: object, matrix: Array) -> Self:
        """`matrix`, as the covariance of a record's fields. One that is None has no block."""
        return cls(matrix, tuple((name, np.size(x)) for name, x in _fields(values).items()))

    @classmethod
    def of_terms(cls, terms: object, divisor: Array | float) -> Self:
        """Σ t·tᵀ/divisor over the rows t of a record's fields, each of which is n or n x k."""
        named = {name: x.reshape(len(x), -1) for name, x in _fields(terms).items()}
        joined = jnp.hstack(list(named.values()))
        sizes = tuple((name, x.shape[1]) for name, x in named.items())
        return cls(inner(joined, joined) / divisor, sizes)

    def span(self, name: str) -> slice:
        """Where that array's numbers lie along an axis of the matrix."""
        start = 0
        for other, size in self.sizes:
            if other == name:
                return slice(start, start + size)
            start += size
        raise KeyError(name)

    def block(self, first: str, second: str | None = None) -> Array:
        """The covariance of one array with another, or with itself."""
        return self.matrix[self.span(first), self.span(second or first)]

    def scalar(self, first: str, second: str | None = None) -> Array:
        """The same, for arrays of one number."""
        return self.block(first, second).reshape(())

    def errors(self, name: str) -> Array:
        """The standard errors of one array, ravelled."""
        return safe_sqrt(jnp.diag(self.block(name)))

    def add(self, first: str, second: str, change: Array | float) -> Self:
        """With `change` added to that block, and to its mirror image."""
        spans = self.span(first), self.span(second)
        shape = [span.stop - span.start for span in spans]
        margins = [(span.start, len(self.matrix) - span.stop) for span in spans]
        change = jnp.pad(jnp.asarray(change, self.matrix.dtype).reshape(shape), margins)
        return self.with_matrix(self.matrix + (change if first == second else change + change.T))

    def set(self, first: str, second: str, value: Array | float) -> Self:
        """With that block, and its mirror image, replaced."""
        old = self.block(first, second)
        return self.add(first, second, jnp.reshape(value, old.shape) - old)

    def with_matrix(self, matrix: Array) -> Self:
        """The same names, over another matrix."""
        return dataclasses.replace(self, matrix=matrix)

    def select(self, **parts: np.ndarray | slice) -> Self:
        """The covariance of some elements of some of the arrays, by their ravelled positions."""
        everything = np.arange(len(self.matrix))
        chosen = {name: everything[self.span(name)][part] for name, part in parts.items()}
        at = np.hstack(list(chosen.values()))
        return self.over(chosen, self.matrix[at][:, at])

    def update(self, other: "Covariance") -> Self:
        """With the blocks of `other`, whose names are among these, in place of its own."""
        at = self._positions(other)
        return self.with_matrix(self.matrix.at[np.ix_(at, at)].set(other.matrix))

    def embed(self, other: "Covariance", weights: Array) -> Array:
        """Weights along the matrix of `other`, on their last axis, as weights along this one."""
        empty = jnp.zeros((*weights.shape[:-1], len(self.matrix)), weights.dtype)
        return empty.at[..., self._positions(other)].set(weights)

    def _positions(self, other: "Covariance") -> np.ndarray:
        return np.r_[*(self.span(name) for name, _ in other.sizes)]

    def flat(self, weights: object) -> Array:
        """A record's fields as weights along the matrix. Names that it lacks get 0."""
        named = _fields(weights)
        return jnp.hstack(
            [
                jnp.ravel(named[name]) if name in named else jnp.zeros(size, self.matrix.dtype)
                for name, size in self.sizes
            ]
        )

    def split(self, flat: Array) -> dict[str, Array]:
        """The inverse of `flat`, along the last axis."""
        return {name: flat[..., self.span(name)] for name, _ in self.sizes}

    def between(self, left: Array, right: Array) -> Array:
        """The covariance of two linear combinations, or of two stacks of them."""
        return matmul(left, matmul(self.matrix, right.T))

    def variance(self, weights: object) -> Array:
        """The variance of the linear combination whose weights are a record's fields."""
        return self.between(*[self.flat(weights)] * 2)


def _fields(record: Any) -> dict[str, Any]:
    """The fields that are not None, of a dict, a named tuple or a dataclass."""
    if not isinstance(record, dict):
        record = record._asdict() if hasattr(record, "_asdict") else vars(record)
    return {name: value for name, value in record.items() if value is not None}
