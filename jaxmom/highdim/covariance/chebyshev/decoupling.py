"""Residuals depend on each other, which biases a chain. A rotation makes n − c independent rows."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.moments.rows import Rows
from jaxmom.numerics.arrays import keep, matmul
from jaxmom.numerics.linalg import solve
from jaxmom.numerics.pytrees import pytree


@pytree
class Decoupling:
    """The reflection that turns the basis into the last c rows that count, and so empties those.

    With U = basis/√n, and E picking those rows, it maps residuals r to r − U·(I + EᵀU)⁻¹·Eᵀr. For
    the intercept alone, that is r_i − r_n/(√n + 1). Normal rows are then independent again.

    Attributes:
        emptied: the positions of those c rows.
        transfer: n x c, U·(I + EᵀU)⁻¹.
        mask: the n − c rows that are left.
    """

    emptied: Array
    transfer: Array
    mask: Array

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """The reflection for these rows."""
        counted, unit = rows.counted != 0, rows.basis / rows.count**0.5
        (last,) = jnp.nonzero(counted[::-1], size=rows.width)
        emptied = len(counted) - 1 - last[::-1]
        corner = jnp.eye(rows.width, dtype=rows.dtype) + unit[emptied]
        return cls(emptied, solve(corner.T, unit.T).T, counted.at[emptied].set(False))

    def apply(self, residuals: Array) -> Array:
        """The independent rows, with 0 in the others."""
        return keep(self.mask, residuals - matmul(self.transfer, residuals[self.emptied]))

    def undo(self, rows: Rows, independent: Array) -> Array:
        """The inverse of `apply`: its transpose, made residual."""
        restored = independent.at[self.emptied].add(-matmul(self.transfer.T, independent))
        return rows.residualise(restored)[1]
