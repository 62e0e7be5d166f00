"""Takes the outcome's linear part out: exactly by least squares, or for p ≥ n by a mixed model."""

from typing import ClassVar, Protocol, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import MixedModel
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.linalg import independent_columns, inverse_root
from jaxmom.numerics.products import gram, triangular_norms
from jaxmom.numerics.pytrees import pytree


class Nuisance(Protocol):
    """The part of the outcome that is linear in X, and the same in every arm.

    Attributes:
        bends: whether the rows can tell a curve in an index from a line.
    """

    bends: ClassVar[bool]

    @property
    def slack(self) -> Array:
        """n, the variance that `whiten` leaves each row of white noise."""
        ...

    def whiten(self, columns: Array) -> Array:
        """A symmetric map of n x k columns, after which that part is gone or looks like noise."""
        ...

    def balance(self, start: Array, target: Array) -> tuple[Array, Array]:
        """k x n weights near `start` that sum X as `target` does, and their part on the noise."""
        ...

    def spread(self, y: Array, noise: Array) -> Array:
        """n, centred: what the sampling of rows adds to a mean of y, beyond that noise."""
        ...


@pytree
class SeenRows:
    """Least squares on the rows whose outcome is observed.

    Attributes:
        Z: n x k, the basis and X, whitened over all rows.
        seen: n indicators.
        root: of the inverse of ZᵀZ there, with 0 for a column that the others determine there.
        leverage: n, also for the rows that are not seen.
    """

    rows: Rows
    Z: Array
    seen: Array
    root: Array
    leverage: Array

    bends: ClassVar[bool] = True

    @classmethod
    def of(cls, rows: Rows, Z: Array, seen: Array) -> Self:
        """Factorises those rows."""
        products = gram(Z.T * seen[None])
        root = inverse_root(products, independent_columns(products, (Z**2).sum(0)))
        return cls(rows, Z, seen, root, triangular_norms(Z, root))

    @property
    def slack(self) -> Array:
        """One less the leverage, in the rows that are seen."""
        return self.seen * jnp.maximum(1 - self.leverage, 0)

    def solve(self, sums: Array) -> Array:
        """(ZᵀZ)⁻¹ times k x m sums."""
        return matmul(self.root.T, matmul(self.root, sums))

    def coefficients(self, columns: Array) -> Array:
        """k x m, those of n x m columns."""
        return self.solve(matmul(self.Z.T, self.seen[:, None] * columns))

    def whiten(self, columns: Array) -> Array:
        """The residuals."""
        return self.seen[:, None] * (columns - matmul(self.Z, self.coefficients(columns)))

    def balance(self, start: Array, target: Array) -> tuple[Array, Array]:
        """The nearest weights that balance every column exactly."""
        change = matmul(self.Z, self.solve(matmul(target - start, self.Z).T))
        weights = start + self.seen[None] * change.T
        return weights, weights

    def spread(self, y: Array, noise: Array) -> Array:
        """The fitted values, shrunk by as much as they owe to noise."""
        fitted = self.rows.centre(matmul(self.Z, self.coefficients(y[:, None]))[:, 0])
        owed = noise * (self.leverage.sum() - 1)
        return fitted * safe_sqrt(1 - safe_divide(owed, (fitted**2).sum()))

    def unsupported(self) -> Array:
        """For each covariate, in about how many rows it departs from what the seen rows show."""
        Z, missed = lax.stop_gradient(self.Z), jnp.diag(self.root) == 0
        squares = (Z - matmul(Z, lax.stop_gradient(self.coefficients(Z)))) ** 2
        count = safe_divide(squares.sum(0) ** 2, (squares**2).sum(0))
        return jnp.where(missed, jnp.round(count), 0)[1:]


@pytree
class RandomSlopes:
    """The linear part as a mixed model's random effect. Every row must be seen."""

    rows: Rows
    model: MixedModel

    # A fitted index is nearly the treatment itself, so its square is nearly a line in each arm.
    bends: ClassVar[bool] = False

    @property
    def slack(self) -> Array:
        """What the fixed covariates and the leading directions leave."""
        return matmul(self.model.vectors**2, (self.model.roots > 0).astype(self.rows.dtype))

    def whiten(self, columns: Array) -> Array:
        """V^(−1/2) times the columns."""
        vectors = self.model.vectors
        return matmul(vectors, self.model.roots[:, None] * matmul(vectors.T, columns))

    def balance(self, start: Array, target: Array) -> tuple[Array, Array]:
        """The target itself, whose noise `spread` counts."""
        return target, 0 * target

    def spread(self, y: Array, noise: Array) -> Array:
        """All of y."""
        return self.rows.centre(y)
