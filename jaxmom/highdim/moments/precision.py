"""The inverse of a covariance, which only acts on vectors; and least squares, which holds one."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.moments.centred import Centred
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.products import triangular_norms
from jaxmom.numerics.pytrees import pytree


@pytree
class Precision:
    """scale·Σ⁻¹, stored as a root R with RᵀR = Σ⁻¹: a vector if diagonal, else lower-triangular."""

    root: Array
    scale: Array | float = 1.0

    shared: ClassVar[str] = "root"

    def whiten(self, rows: Array) -> Array:
        """rows·Rᵀ, whose covariance is the identity."""
        return rows * self.root[None] if self.root.ndim == 1 else matmul(rows, self.root.T)

    def norms(self, rows: Array) -> Array:
        """xᵀΣ⁻¹x for each row x, without the scale."""
        if self.root.ndim == 1:
            return (self.whiten(rows) ** 2).sum(1)
        return triangular_norms(rows, self.root)

    def solve(self, rows: Array) -> Array:
        """rows·Σ⁻¹, without the scale."""
        if self.root.ndim == 1:
            return rows * (self.root**2)[None]
        return matmul(matmul(rows, self.root.T), self.root)

    @property
    def kept(self) -> Array:
        """Which columns Σ covers."""
        return (self.root if self.root.ndim == 1 else jnp.diag(self.root)) != 0

    def diagonal(self) -> Array:
        """The diagonal of scale·Σ⁻¹."""
        return self.scale * (self.root**2 if self.root.ndim == 1 else (self.root**2).sum(0))

    def quadratic(self, vector: Array) -> Array:
        """vectorᵀ·scale·Σ⁻¹·vector."""
        return self.scale * (self.whiten(vector[None]) ** 2).sum()


@pytree
class LeastSquares:
    """X with its own sample covariance, factorised.

    Attributes:
        precision: the inverse of that covariance, over the columns that are kept.
        variances: each column's variance, or 0 if it is left out.
        leverage: each row's leverage, fixed covariates included.
    """

    centred: Centred
    precision: Precision
    variances: Array
    leverage: Array

    def without_X(self) -> "LeastSquares":
        """The same, for a compiled stage that makes no pass over X, which may be a file."""
        return dataclasses.replace(self, centred=dataclasses.replace(self.centred, X=None))

    def whitened(self) -> Array:
        """n x (c + p): the basis, then X made orthonormal to it. A column that is left out is 0."""
        return self.centred.scan(_whiten, self.centred.rows.basis, self.precision)[1]


def _whiten(block: Array, basis: Array, precision: Precision) -> tuple[None, Array]:
    return None, jnp.hstack([basis, precision.whiten(block)])
