"""Complete U-statistics of chains through a Gram matrix, exactly, in a few matrix products."""

import collections
import functools
import math
import operator
from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.highdim.covariance.chebyshev.chain_terms import (
    MAX_ORDER,
    Edge,
    Expression,
    Parallel,
    Series,
    Weight,
    half_kernel,
    transpose,
)
from jaxmom.numerics.arrays import float_type, matmul
from jaxmom.numerics.compilation import stage


def chain_statistics(gram: ArrayLike, left: ArrayLike, right: ArrayLike, max_order: int) -> Array:
    """The U-statistics of orders 2 to `max_order`, which the poster's (11) combines.

    The one of order m is the mean, over all m-tuples of distinct indices, of

        left[i₁]·gram[i₁, i₂]·gram[i₂, i₃]⋯gram[i_{m−1}, i_m]·right[i_m].

    With gram = XXᵀ and independent rows, it is unbiased for E[left·X]ᵀ·E[XXᵀ]^{m−2}·E[X·right].

    Args:
        gram: n x n and symmetric. Its diagonal is not used.
        left, right: n.
        max_order: from 2 to 7, and at most n. It is static under `jit`.

    Returns:
        max_order − 1 values, from order 2 upwards.
    """
    dtype = float_type(gram, left, right)
    gram, left, right = (jnp.asarray(x, dtype) for x in (gram, left, right))
    if left.ndim != 1 or right.shape != left.shape or gram.shape != left.shape * 2:
        raise InputError(
            "gram must be n x n, and left and right vectors of length n; got shapes "
            f"{gram.shape}, {left.shape} and {right.shape}."
        )
    if max_order not in range(2, min(MAX_ORDER, len(left)) + 1):
        raise InputError(
            f"max_order must be a whole number from 2 to {MAX_ORDER}, and at most the "
            f"{len(left)} rows; got {max_order!r}."
        )
    return _statistics(gram, left, right, int(max_order))


@functools.partial(stage, static=(3,))
def _statistics(gram: Array, left: Array, right: Array, max_order: int) -> Array:
    evaluator, ends = _Evaluator(gram, len(gram)), jnp.stack([left, right])
    statistics = []
    for order in range(2, max_order + 1):
        total = jnp.zeros((), gram.dtype)
        # With vectors at both ends, a part's last matrix product need not be formed.
        for first, last, weight in evaluator.parts(order):
            closing = evaluator.scale(ends[::-1], weight, axis=1)
            diagonal = jnp.diag(first) if last is None else (first * last.T).sum(1)
            total -= 2 * (left * diagonal * closing[0]).sum()
            closing = closing if last is None else matmul(closing, last.T)
            total += (matmul(ends, first) * closing).sum()
        statistics.append(total * evaluator.factor(order))
    return jnp.stack(statistics)


def chain_kernels(gram: Array, max_order: int, size: Array | float | None = None) -> list[Array]:
    """For each order from 2, the symmetric K with which the statistic is leftᵀ·K·right.

    With a `size`, only that many rows count, and the others are 0.
    """
    evaluator, kernels = _Evaluator(gram, len(gram) if size is None else size), []
    for order in range(2, max_order + 1):
        parts = (
            evaluator.scale(first if last is None else matmul(first, last), weight, axis=1)
            for first, last, weight in evaluator.parts(order)
        )
        half = functools.reduce(operator.add, parts)
        kernels.append(jnp.where(evaluator.apart, half + half.T, 0) * evaluator.factor(order))
    return kernels


class _Evaluator:
    """Turns expressions into arrays, forming each matrix product once."""

    def __init__(self, gram: Array, size: Array | float) -> None:
        self.size, self.apart = size, ~jnp.eye(len(gram), dtype=bool)
        # Dividing each edge by n keeps long chains within float32's range.
        self.known: dict[Expression, Array] = {Edge(): jnp.where(self.apart, gram / self.size, 0)}

    def factor(self, order: int) -> Array | float:
        """What turns a sum over chains of those edges into a mean."""
        return math.prod(self.size / (self.size - k) for k in range(order)) / self.size

    def parts(self, order: int) -> Iterator[tuple[Array, Array | None, Weight]]:
        """`half_kernel` as a sum of first·last·diag(weight), with one part for each ending."""
        groups = collections.defaultdict(list)
        for term, coefficient in half_kernel(order).items():
            matrix, joint, last = term.matrix, (), None
            # The products in the lowest orders are needed whole by the higher ones.
            if isinstance(matrix, Series) and order > 4:
                matrix, joint, last = _split(matrix)
            value = self.scale(self.matrix(matrix), joint, axis=1)
            groups[last, term.right].append(coefficient * self.scale(value, term.left, axis=0))
        for (last, weight), values in groups.items():
            first = functools.reduce(operator.add, values)
            yield first, None if last is None else self.matrix(last), weight

    def matrix(self, expression: Expression) -> Array:
        if expression in self.known:
            return self.known[expression]
        if (mirrored := transpose(expression)) in self.known:
            value = self.known[mirrored].T
        elif isinstance(expression, Parallel):
            value = functools.reduce(operator.mul, map(self.matrix, expression.factors))
        else:
            assert isinstance(expression, Series)
            first, joint, last = _split(expression)
            value = matmul(self.scale(self.matrix(first), joint, axis=1), self.matrix(last))
        self.known[expression] = value
        return value

    def scale(self, value: Array, weight: Weight, axis: int) -> Array:
        """Multiplies the rows (axis 0) or the columns (axis 1) by the weight."""
        for row_sum in weight:
            vector = self.scale(self.matrix(row_sum.matrix), row_sum.weight, axis=1).sum(1)
            value = value * jnp.expand_dims(vector, 1 - axis)
        return value


def _split(series: Series) -> tuple[Expression, Weight, Expression]:
    """All but the last factor, the last joint, and the last factor."""
    *factors, last = series.factors
    first = factors[0] if len(factors) == 1 else Series(tuple(factors), series.joints[:-1])
    return first, series.joints[-1], last
