"""A sum over chains of distinct indices, rewritten as a few unrestricted matrix expressions.

By inclusion–exclusion, the sum over distinct indices is a signed sum over the set partitions of
the chain's positions, each with the indices in a block made equal. A zero diagonal removes the
partitions that merge neighbours. Each of the others folds the chain into a small graph, and up to
seven positions that graph always reduces by steps in series and in parallel.

This module is plain Python: it only builds the expressions.
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterator

MAX_ORDER = 7


@dataclasses.dataclass(frozen=True)
class Edge:
    """The symmetric matrix itself, with a zero diagonal."""


@dataclasses.dataclass(frozen=True)
class Parallel:
    """An elementwise product."""

    factors: tuple["Expression", ...]


@dataclasses.dataclass(frozen=True)
class Series:
    """The matrix product factors[0]·diag(joints[0])·factors[1]⋯."""

    factors: tuple["Expression", ...]
    joints: tuple["Weight", ...]


@dataclasses.dataclass(frozen=True)
class RowSum:
    """The vector matrix·weight."""

    matrix: "Expression"
    weight: "Weight"


@dataclasses.dataclass(frozen=True)
class Term:
    """diag(left)·matrix·diag(right)."""

    left: "Weight"
    matrix: "Expression"
    right: "Weight"


Expression = Edge | Parallel | Series
#: An elementwise product of vectors. With none, it is all ones.
Weight = tuple[RowSum, ...]


def transpose(matrix: Expression) -> Expression:
    """The expression for the transposed matrix."""
    if isinstance(matrix, Series):
        return Series(tuple(map(transpose, matrix.factors[::-1])), matrix.joints[::-1])
    if isinstance(matrix, Parallel):
        return Parallel(_ordered(*map(transpose, matrix.factors)))
    return matrix


@functools.cache
def half_kernel(order: int) -> dict[Term, float]:
    """Terms and coefficients whose sum, plus its transpose, is the kernel off its diagonal."""
    terms: dict[Term, float] = collections.defaultdict(float)
    for blocks in _partitions(order):
        if blocks[-1] == blocks[0]:
            continue
        sizes = collections.Counter(blocks).values()
        mobius = math.prod((-1) ** (size - 1) * math.factorial(size - 1) for size in sizes)
        term = _reduce(blocks)
        mirrored = Term(term.right, transpose(term.matrix), term.left)
        terms[min(term, mirrored, key=_sharing)] += mobius / 2
    return {term: coefficient for term, coefficient in terms.items() if coefficient}


def _sharing(term: Term) -> tuple[bool, str]:
    """Prefers a term that ends in a bare edge, since all of those share one matrix product."""
    bare = isinstance(term.matrix, Series) and term.matrix.factors[-1] == Edge() and not term.right
    return not bare, repr(term)


def _partitions(size: int) -> Iterator[tuple[int, ...]]:
    """Each position's block, for every partition that keeps neighbours apart."""
    if size == 1:
        yield (0,)
        return
    for blocks in _partitions(size - 1):
        yield from ((*blocks, last) for last in range(max(blocks) + 2) if last != blocks[-1])


def _reduce(blocks: tuple[int, ...]) -> Term:
    """Sums out every block but the two ends'."""
    weights: dict[int, Weight] = dict.fromkeys(blocks, ())
    edges: dict[int, dict[int, Expression]] = {block: {} for block in blocks}

    def connect(a: int, b: int, matrix: Expression) -> None:
        edges[a][b] = _parallel(edges[a][b], matrix) if b in edges[a] else matrix
        edges[b][a] = transpose(edges[a][b])

    for a, b in zip(blocks, blocks[1:], strict=False):
        connect(a, b, Edge())
    first, last = blocks[0], blocks[-1]
    while inner := sorted(set(edges) - {first, last}):
        block = min(inner, key=lambda candidate: len(edges[candidate]))
        (a, *others), weight = edges[block], weights[block]
        if others:
            (b,) = others
            connect(a, b, _series(edges[a][block], weight, edges[block][b]))
        else:
            weights[a] = _ordered(*weights[a], RowSum(edges[a][block], weight))
        for neighbour in edges.pop(block):
            del edges[neighbour][block]
    return Term(weights[first], edges[first][last], weights[last])


def _parallel(*matrices: Expression) -> Parallel:
    parts = [matrix.factors if isinstance(matrix, Parallel) else (matrix,) for matrix in matrices]
    return Parallel(_ordered(*(factor for part in parts for factor in part)))


def _series(left: Expression, joint: Weight, right: Expression) -> Series:
    a, b = (x if isinstance(x, Series) else Series((x,), ()) for x in (left, right))
    return Series(a.factors + b.factors, (*a.joints, joint, *b.joints))


def _ordered(*items: object) -> tuple:
    """One spelling for a product whose order does not matter, so that equal ones are shared."""
    return tuple(sorted(items, key=repr))
