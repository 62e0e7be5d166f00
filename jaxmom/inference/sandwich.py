"""The covariance of a mean of rows, and of the parameters that solve for that mean."""

import dataclasses
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jaxmom.inference.bootstrap import multinomial_counts
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.pytrees import pytree, static

T = TypeVar("T")


@pytree
class Sampling:
    """How the rows were drawn. A unit is a cluster if there are clusters, and otherwise a row.

    Attributes:
        rows: n.
        weights: each row's sampling weight, or None. Their scale does not matter.
        clusters: each row's cluster as a code 0, 1, …, with none skipped, or None.
        counts: how many times each unit occurs in a resample, padded to length n, or None.
        lags: how many autocovariances enter, with Bartlett's weights (Newey–West).
        center: whether the covariance is taken about the mean, and not about 0.
        kept: under a mask, how many rows count. They come first, and the others have weight 0.
    """

    rows: int = static()
    weights: Array | None = None
    clusters: Array | None = None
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
        return self.clusters is None and self.lags == 0

    def masses(self) -> tuple[Array | None, Array | None, Array | float]:
        """Each row's weight; that times its count; and the second's sum. None stands for ones."""
        masses = self.weights
        if self.counts is not None:
            counts = self.counts if self.clusters is None else self.counts[self.clusters]
            masses = counts if masses is None else masses * counts
        return self.weights, masses, float(self.rows) if masses is None else masses.sum()

    def typical_row(self, data: T) -> T:
        """A row that has mass. Measured from it, a constant column is exactly 0."""
        masses = self.masses()[1]
        return jax.tree.map(lambda leaf: leaf[0 if masses is None else masses.argmax()], data)

    def resample(self, key: Array, dtype: DTypeLike) -> "Sampling":
        """Draws as many units as there are, with replacement."""
        units = self.size if self.clusters is None else self.clusters.max() + 1
        counts = multinomial_counts(key, self.rows, dtype, jnp.asarray(units, jnp.int32))
        return dataclasses.replace(self, counts=counts)

    def products(self, terms: Array) -> Array:
        """Σ uuᵀ over the units, from the rows' weighted terms, n x m."""
        if self.clusters is not None:
            terms = jax.ops.segment_sum(terms, self.clusters, self.rows)
        if self.lags:
            # Rows l apart share lags + 1 − l windows, which is Bartlett's weight.
            window, padding = (self.lags + 1, 1), ((self.lags, self.lags), (0, 0))
            terms = lax.reduce_window(terms, 0.0, lax.add, window, (1, 1), padding)
        counted = terms if self.counts is None else terms * self.counts[:, None]
        return matmul(counted.T, terms) / (self.lags + 1)


def cluster_codes(labels: Array) -> Array:
    """Codes 0, 1, … for numeric labels, in sorted order."""
    return jnp.unique(labels, size=len(labels), return_inverse=True)[1].reshape(-1)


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
