"""The covariance of a mean of rows, and of the parameters that solve for that mean."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.typing import DTypeLike

from jaxmom.inference.bootstrap import multinomial_counts
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.pytrees import pytree, static

T = TypeVar("T")


@pytree
class Clustering:
    """One way of grouping the rows.

    Attributes:
        codes: each row's cluster as 0, 1, …, with none skipped.
        count, largest: bounds on the number of clusters, and on the rows in one.
    """

    codes: Array
    count: int = static()
    largest: int = static()

    @classmethod
    def of(cls, labels: Any) -> Self:
        """From n numeric labels, or n x 2 for their combinations. Traced ones get bounds of n."""
        n, axis = len(labels), 0 if labels.ndim > 1 else None
        if isinstance(labels, Tracer):
            codes = jnp.unique(labels, size=n, axis=axis, return_inverse=True)[1]
            return cls(codes.reshape(-1), n, n)
        codes: Any = np.asarray(labels)
        if axis is not None:
            first, second = (np.asarray(cls.of(x).codes, np.int64) for x in codes.T)
            codes = first * (second.max() + 1) + second
        small = codes.dtype.kind in "iu" and codes.min() >= 0 and codes.max() < n
        if not (small and (sizes := np.bincount(codes)).all()):
            _, codes, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        return cls(codes.astype(np.int32), len(sizes), int(sizes.max()))  # pyright: ignore

    def sums(self, values: Array) -> Array:
        """Each cluster's."""
        return jax.ops.segment_sum(values, self.codes, self.count)

    def reordered(self, order: Array) -> Self:
        """Of the rows at these positions, some of which may repeat."""
        codes = jnp.asarray(self.codes)[order]
        present = jnp.zeros(self.count, jnp.int32).at[codes].set(1)
        return dataclasses.replace(self, codes=jnp.cumsum(present, dtype=jnp.int32)[codes] - 1)


def clusterings(labels: Any) -> tuple[Clustering, ...]:
    """That of n labels; or, for n x 2, each column's and then that of the two together."""
    if labels.ndim == 1:
        return (Clustering.of(labels),)
    return tuple(map(Clustering.of, (labels[:, 0], labels[:, 1], labels)))


def over_clusterings(fn: Callable[[Clustering], T], clusters: Sequence[Clustering]) -> T:
    """A sum over the pairs of rows that share a cluster, in which no pair counts twice."""
    parts = list(map(fn, clusters))
    return parts[0] if len(parts) == 1 else jax.tree.map(lambda a, b, both: a + b - both, *parts)


@pytree
class Sampling:
    """How the rows were drawn. A unit is a cluster if there are clusters, and otherwise a row.

    Attributes:
        rows: n.
        weights: each row's sampling weight, or None. Their scale does not matter.
        clusters: as `clusterings` gives them, or none.
        counts: how many times each unit occurs in a resample, padded to length n, or None.
        lags: how many autocovariances enter, with Bartlett's weights (Newey–West).
        center: whether the covariance is taken about the mean, and not about 0.
        kept: under a mask, how many rows count. They come first, and the others have weight 0.
    """

    rows: int = static()
    weights: Array | None = None
    clusters: tuple[Clustering, ...] = ()
    counts: Array | None = None
    lags: int = static(default=0)
    center: bool = static(default=False)
    kept: Array | None = None

    @property
    def size(self) -> Array | int:
        """How many rows count."""
        return self.rows if self.kept is None else self.kept

    @property
    def independent(self) -> bool:
        """Whether each row is a unit of its own, uncorrelated with the others."""
        return not self.clusters and self.lags == 0

    def masses(self) -> tuple[Array | None, Array | None, Array | float]:
        """Each row's weight; that times its count; and the second's sum. None stands for ones."""
        masses = self.weights
        if self.counts is not None:
            counts = self.counts[self.clusters[0].codes] if self.clusters else self.counts
            masses = counts if masses is None else masses * counts
        return self.weights, masses, float(self.rows) if masses is None else masses.sum()

    def typical_row(self, data: T) -> T:
        """A row that has mass. Measured from it, a constant column is exactly 0."""
        masses = self.masses()[1]
        return jax.tree.map(lambda leaf: leaf[0 if masses is None else masses.argmax()], data)

    def resample(self, key: Array, dtype: DTypeLike) -> "Sampling":
        """Draws as many units as there are, with replacement."""
        units = self.clusters[0].codes.max() + 1 if self.clusters else self.size
        counts = multinomial_counts(key, self.rows, dtype, jnp.asarray(units, jnp.int32))
        return dataclasses.replace(self, counts=counts)

    def products(self, terms: Array) -> Array:
        """Σ uuᵀ over the units, from the rows' weighted terms, n x m."""
        if self.clusters:
            return over_clusterings(lambda x: self._squares(x.sums(terms)), self.clusters)
        if self.lags:
            # Rows l apart share lags + 1 − l windows, which is Bartlett's weight.
            window, padding = (self.lags + 1, 1), ((self.lags, self.lags), (0, 0))
            terms = lax.reduce_window(terms, 0.0, lax.add, window, (1, 1), padding)
        return self._squares(terms) / (self.lags + 1)

    def _squares(self, terms: Array) -> Array:
        counted = terms if self.counts is None else terms * self.counts[: len(terms), None]
        return matmul(counted.T, terms)


def influence(jacobian: Array, whitener: Array) -> Array:
    """H = (GᵀWG)⁻¹GᵀW, where W = whitenerᵀ·whitener. GᵀWG is never formed."""
    q, r = jnp.linalg.qr(matmul(whitener, jacobian))
    return jax.scipy.linalg.solve_triangular(r, matmul(q.T, whitener))


def sandwich(jacobian: Array, covariance: Array, whitener: Array | None = None) -> Array:
    """The covariance H·Ω·Hᵀ of the parameters that minimise |whitener·ḡ|².

    Args:
        jacobian: G, the m x k Jacobian of the mean moments ḡ.
        covariance: Ω, the covariance of ḡ, which is already of order 1/n.
        whitener: m x m. It has no effect where m = k, and may then be left out.
    """
    bread = jnp.linalg.inv(jacobian) if whitener is None else influence(jacobian, whitener)
    product = matmul(matmul(bread, covariance), bread.T)
    return (product + product.T) / 2
