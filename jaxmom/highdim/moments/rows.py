"""The rows of a fit: which of them count, and the fixed covariates that are projected out."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxmom.inference.bootstrap import multinomial_counts
from jaxmom.numerics.arrays import inner, keep, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import independent_columns, inverse_root, solve
from jaxmom.numerics.pytrees import pytree, static


@pytree
class Rows:
    """The intercept and c − 1 fixed covariates C, made orthogonal on the n rows that count.

    Whatever has a value for each row keeps its full length, and is 0 in the rows that do not count.

    Attributes:
        basis: rows x c, with basisᵀbasis = n·I. Its first column is 1 in the rows that count.
        transform: c x c, with basis = [1, C]·transform. It maps coefficients on the basis to
            those on [1, C]. It is NaN in the row of a covariate that earlier ones determine.
        mask: a boolean for each row, or None if all count.
        from_X: how many of the last fixed covariates are columns of X.
    """

    basis: Array
    transform: Array
    mask: Array | None = None
    from_X: int = static(default=0)

    @property
    def dtype(self) -> np.dtype:
        """The float type of the fit."""
        return self.basis.dtype

    @property
    def width(self) -> int:
        """c."""
        return self.basis.shape[1]

    @property
    def count(self) -> Array | float:
        """n."""
        return float(len(self.basis)) if self.mask is None else self.mask.sum().astype(self.dtype)

    @property
    def free(self) -> Array | float:
        """The degrees of freedom that the fixed covariates leave."""
        if self.width == 1:
            return self.count - 1
        return self.count - (~jnp.isnan(self.transform[:, -1])).sum().astype(self.dtype)

    @property
    def first(self) -> Array | np.ndarray:
        """The position of the first row that counts, as a vector of one."""
        return np.zeros(1, np.int32) if self.mask is None else self.mask.argmax()[None]

    @property
    def counted(self) -> Array:
        """1 in the rows that count, and 0 in the others."""
        return self.basis[:, 0]

    @property
    def remaining(self) -> Array:
        """One less each row's leverage on the fixed covariates."""
        return self.counted - (self.basis**2).sum(1) / self.count

    def keep(self, values: Array) -> Array:
        """`values`, with 0 in the rows that do not count."""
        return keep(self.mask, values)

    def mean(self, values: Array) -> Array:
        """The mean over the rows that count."""
        return self.keep(values).sum(0) / self.count

    def centre(self, values: Array) -> Array:
        """`values` less their mean."""
        return self.keep(values - self.mean(values)[None])

    def covariance(self, a: Array, b: Array) -> Array:
        """The covariance between the column means of two sets of centred rows."""
        return inner(a, b) / (self.count * (self.count - 1))

    @stage
    def residualise(self, W: Array) -> tuple[Array, Array]:
        """W's coefficients on the basis (c x K; first the means), and its residuals."""
        # Sums are taken about one row, so a huge mean costs no digits and a constant leaves 0.
        pivot = lax.stop_gradient(W[self.first])
        shifted = self.keep(W - pivot)
        offsets = inner(self.basis, shifted) / self.count
        fitted = self.basis * offsets if self.width == 1 else matmul(self.basis, offsets)
        return offsets.at[:1].add(pivot), shifted - fitted

    def standardise(self, X: Array) -> tuple[Array, Array, Array]:
        """X's residuals, scaled to variance 1; the factors applied; and X's coefficients.

        The factor is 0 for a column that the basis determines.
        """
        loadings, residuals = self.residualise(X)
        variances = matmul(self.counted, residuals**2) / self.free
        # NaN is kept, so that bad data reach the status.
        empty = variances <= 100 * jnp.finfo(self.dtype).eps * (loadings[1:] ** 2).sum(0)
        scales = safe_divide(1, safe_sqrt(jnp.where(empty, 0, variances)))
        return residuals * scales[None], scales, loadings

    def subset(self, positions: Array | np.ndarray, mask: Array | None = None) -> "Rows":
        """The rows at these positions, less any that `mask` leaves out, made orthogonal anew."""
        if self.mask is not None:
            mask = self.mask[positions] if mask is None else mask & self.mask[positions]
        covariates = self.basis[positions, 1:] if self.width > 1 else None
        return make_rows(len(positions), covariates, self.dtype, mask, self.from_X)

    def resample(self, key: Array) -> Array:
        """One draw of the bootstrap's weights, less 1."""
        if self.mask is None:
            return multinomial_counts(key, len(self.basis), self.dtype) - 1
        ranks = jnp.cumsum(self.mask, dtype=jnp.int32)
        counts = multinomial_counts(key, len(self.basis), self.dtype, ranks[-1])
        return self.keep(counts[ranks - 1] - 1)


def covariate_means(transform: Array) -> Array:
    """The c − 1 means of C, from `Rows.transform`. One that earlier ones determine gets 0."""
    transform = jnp.nan_to_num(transform)
    if len(transform) == 1:
        return transform[0, 1:]
    root = transform[1:, 1:]
    return -solve(root.T + jnp.diag(jnp.diag(root) == 0).astype(root.dtype), transform[0, 1:])


def make_rows(
    size: int,
    covariates: Array | np.ndarray | None,
    dtype: DTypeLike,
    mask: Array | None = None,
    from_X: int = 0,
) -> Rows:
    """`Rows` for a matrix or a vector of fixed covariates, or None for the intercept alone."""
    ones: Any = np.ones((size, 1), dtype)
    plain = Rows(keep(mask, ones), ones[:1], mask, from_X)
    return plain if covariates is None else _orthogonalise(plain, covariates)


@stage
def _orthogonalise(plain: Rows, covariates: Array | np.ndarray) -> Rows:
    (means,), centred = plain.residualise(
        jnp.asarray(covariates, plain.dtype).reshape(len(plain.basis), -1)
    )
    covariance = inner(centred, centred) / plain.count
    kept = independent_columns(covariance, jnp.diag(covariance))
    root = inverse_root(covariance, kept).T
    intercept = jnp.concatenate([plain.transform[0], -matmul(means, root)])
    others = jnp.pad(jnp.where(kept[:, None], root, jnp.nan), ((0, 0), (1, 0)))
    basis = jnp.concatenate([plain.basis, matmul(centred, root)], axis=1)
    return dataclasses.replace(plain, basis=basis, transform=jnp.vstack([intercept, others]))
