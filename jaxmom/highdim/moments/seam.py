"""The seam between covariance strategies, which know no link, and estimands, which know no Σ.

For responses W (n x K), with the fixed covariates projected out, every strategy estimates

    m = E[W],   S = Cov(W),   Q = Cov(W, X)·Σ⁻¹·Cov(X, W),   B = Σ⁻¹·Cov(X, W).
"""

from typing import ClassVar, Protocol

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import Matrix
from jaxmom.numerics.pytrees import pytree, static


@pytree
class Statistics:
    """What estimands are functions of. Covariances are over these fields, ravelled in order.

    Attributes:
        mean: c x K, W's coefficients on the basis of fixed covariates. Row 0 is m.
        spread: K x K, S.
        quadratic: K x K, Q.
    """

    mean: Array
    spread: Array
    quadratic: Array


@pytree
class Influence:
    """Where the sampling covariance of the `Statistics` comes from.

    Attributes:
        rows: n x (cK + 2K²), each row's centred influence.
        excess: K² x K², by how much the Q block of rowsᵀrows/n² exceeds its first-order part.
        degenerate: K² x K², the rest of Cov(Q̂), which no single row accounts for.
    """

    rows: Array
    excess: Array
    degenerate: Array


class SlopeNoise(Protocol):
    """A p x p covariance that only acts on vectors."""

    def diagonal(self) -> Array:
        """Its diagonal."""
        ...

    def quadratic(self, vector: Array) -> Array:
        """vectorᵀ·covariance·vector."""
        ...


@pytree
class Slopes:
    """B for a single response, with its error: B̂ − B = noise + B·along/Q.

    Given the index, the rest of X is independent of the response. So the noise is unrelated to
    the `Statistics`, and only the error along B is tied to them.

    Attributes:
        value: p, with 0 for a column that is left out.
        kept: p booleans, false for a column that is left out.
        loadings: c x p, X's coefficients on the basis of fixed covariates.
        noise: the covariance that B̂ would have if the response were unrelated to X.
        coupling: (1 + c) x (2c + 3). The covariances of `along` = BᵀΣ(B̂ − B), and of the c errors
            in loadings·B, with the `Statistics` and then with themselves. The variance of `along`
            leaves out what `noise` already counts, so it may be negative.
    """

    value: Array
    kept: Array
    loadings: Array
    noise: SlopeNoise
    coupling: Array


@pytree
class Moments:
    """All that a strategy learns from X and W.

    Attributes:
        statistics: m, S and Q.
        covariance: their sampling covariance.
        influence: the parts of that covariance, for the bootstrap.
        row_norms: the lengths of X's rows, which depend on X alone.
        slopes: None unless K = 1 and the strategy identifies them.
        bias: a bound on |E Q̂ − Q|/Q, or None where there is no bias.
        lower_bound: `Moments` whose Q is below the true one under weaker assumptions, or None.
        status: a `Status` code for a failure of the strategy itself, or None.
        replicates: a bootstrap's draws of the `Statistics`, along a new first axis, or None.
        sample_covariance: whether Σ is that of the sampled rows, and not the population's.
            The two differ in a case-control sample.
        stretch_power: if the sample's Σ is v times the population's along α, Q̂ estimates the
            population's Q over v to this power. None stands for 1.
    """

    statistics: Statistics
    covariance: Array
    influence: Influence
    row_norms: RowNorms
    slopes: Slopes | None = None
    bias: Array | None = None
    lower_bound: "Moments | None" = None
    status: Array | None = None
    replicates: Statistics | None = None
    sample_covariance: bool = static(default=False)
    stretch_power: Array | None = None


class Design(Protocol):
    """A strategy's work on X alone, shared by every set of responses."""

    def moments(self, W: Array) -> Moments:
        """The moments of W, n x K, which has the float type of the basis."""
        ...


class Strategy(Protocol):
    """A way to handle Σ.

    Attributes:
        adjusts: whether the basis may hold more than the intercept.
    """

    adjusts: ClassVar[bool]

    def prepare(self, X: Matrix, basis: Array) -> Design:
        """Does the work that needs only X and the basis (see `Fixed`), in the basis's type."""
        ...

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        ...


@pytree
class Precision:
    """scale·Σ⁻¹, stored as a root R with RᵀR = Σ⁻¹: a vector if diagonal, else lower-triangular."""

    root: Array
    scale: Array | float = 1.0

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
        whitened = self.root * vector if self.root.ndim == 1 else matmul(self.root, vector)
        return self.scale * (whitened**2).sum()
