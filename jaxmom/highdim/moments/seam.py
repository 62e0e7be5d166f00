"""The seam between covariance strategies, which know no link, and estimands, which know no Σ.

For responses W (n x K), with the fixed covariates projected out, every strategy estimates

    m = E[W],   S = Cov(W),   Q = Cov(W, X)·Σ⁻¹·Cov(X, W),   B = Σ⁻¹·Cov(X, W).
"""

import abc
from typing import Any, ClassVar, Protocol

import numpy as np
from jax import Array

from jaxmom.highdim.moments.growth import Growth
from jaxmom.highdim.moments.precision import LeastSquares
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.unequal import Residuals, RowwiseNoise, SlopeNoise, SlopeWeights
from jaxmom.inference.covariance import Covariance
from jaxmom.numerics.blocks import Matrix
from jaxmom.numerics.pytrees import pytree


@pytree
class Statistics:
    """What estimands are functions of. Their `Covariance` has a block for each field.

    Attributes:
        mean: c x K, W's coefficients on the basis of fixed covariates. Row 0 is m.
        spread: K x K, S.
        quadratic: K x K, Q.
    """

    mean: Array
    spread: Array
    quadratic: Array

    def response(self, k: int) -> "Statistics":
        """Those of one response alone."""
        own = slice(k, k + 1)
        return Statistics(self.mean[:, own], self.spread[own, own], self.quadratic[own, own])


@pytree
class Influence:
    """Where the sampling covariance of the `Statistics` comes from.

    Attributes:
        terms: each row's centred influence on each statistic: n x cK, n x K² and n x K².
        excess: K² x K², by how much the terms' covariance for Q exceeds its first-order part.
        degenerate: K² x K², the rest of Cov(Q̂), which no single row accounts for.
    """

    terms: Statistics
    excess: Array
    degenerate: Array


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
        coupling: over the `Statistics`, "along" = BᵀΣ(B̂ − B), and "loadings", the c errors in
            loadings·B. The statistics' own blocks are not read. The variance of "along" leaves out
            what `noise` already counts, so it may be negative.
        residuals: the rows' own variances, for `slope_weights` and for the fixed covariates.
        rowwise: the noise with those variances, if the design has found it already.
        carried: c, where the slopes are no joint estimate: a better one of transform·loadings·B.
            `coupling` then has a block of that name for its error.
        shrunk: there too: the posterior mean of B, and its degrees of freedom.
    """

    value: Array
    kept: Array
    loadings: Array
    noise: SlopeNoise
    coupling: Covariance
    residuals: Residuals | None = None
    rowwise: RowwiseNoise | None = None
    carried: Array | None = None
    shrunk: tuple[Array, Array] | None = None


@pytree
class Leading:
    """The part of the first response's Q on X's leading directions.

    Attributes:
        value, se, z: that part, its standard error, and the statistic for its being 0.
        count, share: how many directions those are, and their share of X's variance.
        crowded: whether they hold more than that share of Q.
    """

    value: Array
    se: Array
    z: Array
    count: Array
    share: Array
    crowded: Array


@pytree
class Form:
    """Q̂ as wᵀHw, with H = vectors·diag(kernel)·vectorsᵀ, for the correction of the index's shape.

    Attributes:
        diagonal: n, H's.
        slope_weights: n, with sum 1: a slope is α_j times the mean of φ′ under them.
        indices: n x draws, plausible indices on any scale.
    """

    vectors: Array
    kernel: Array
    diagonal: Array
    slope_weights: Array
    indices: Array


@pytree
class MixedModel:
    """One response with random slopes, whose covariance V has these eigenvectors.

    Attributes:
        roots: the eigenvalues of V^(−1/2), up to a factor. They are 0 for the leading directions.
        fitted, explained: n, the posterior mean of the linear index; and that index's variance.
    """

    vectors: Array
    roots: Array
    fitted: Array
    explained: Array


@pytree
class Moments:
    """All that a strategy learns from X and W.

    Attributes:
        statistics: m, S and Q.
        covariance: their sampling covariance.
        influence: the parts of that covariance, for the bootstrap.
        row_norms: the lengths of X's rows, which depend on X alone.
        slopes: None unless K = 1 and they come with the rest. See `Design.slopes`.
        growth: how Var(Q̂) changes with Q. By default, as for a mean over pairs of rows.
        allowance: what to add to Cov(Q̂) for an interval of value ± z·se, or None.
        bias: a bound on |E Q̂ − Q|/Q, or None where there is no bias.
        status: a `Status` code for a failure of the strategy itself, or None.
        replicates: a bootstrap's draws of the `Statistics`, along a new first axis, or None.
        index: n x K, each row's linear index as the other rows estimate it, or None.
        leading: None unless the strategy sets leading directions apart.
        found: whatever the design's other methods need again.
    """

    statistics: Statistics
    covariance: Covariance
    influence: Influence
    row_norms: RowNorms
    slopes: Slopes | None = None
    growth: Growth | None = None
    allowance: Array | None = None
    bias: Array | None = None
    status: Array | None = None
    replicates: Statistics | None = None
    index: Array | None = None
    leading: Leading | None = None
    found: Any = None


@pytree
class Description:
    """What a design shows before any response is seen. A field is None where it cannot tell.

    Attributes:
        kept: p booleans, false for a column that is left out.
        rank: of X, with the fixed covariates projected out.
        row_norms: of all rows, or else of a sample of them.
        leverage: each row's, fixed covariates included.
        conditioning: with leverages, the largest variance inflation factor. Otherwise, the largest
            eigenvalue of the Gram matrix over their mean.
        stated_scale: the columns' mean variance over what a Σ from elsewhere says, and its error.
        stated_shape: p·tr(R²)/tr(R)² for the covariance R of the rows in `row_norms`, whitened by
            a stated Σ. It is 1 if that Σ is right.
    """

    kept: Array | None = None
    rank: Array | None = None
    row_norms: RowNorms | None = None
    leverage: Array | None = None
    conditioning: Array | None = None
    stated_scale: tuple[Array, Array] | None = None
    stated_shape: Array | None = None


class Design(abc.ABC):
    """A strategy's work on X alone, shared by every set of responses.

    Only `moments` is required. The other methods declare what more a design can do.
    """

    @abc.abstractmethod
    def moments(self, W: Array) -> Moments:
        """The moments of W, n x K, whose rows that do not count may hold anything."""

    def describe(self) -> Description:
        """The facts from which a method is chosen, and the diagnostics are written."""
        return Description()

    def least_squares(self) -> LeastSquares | None:
        """X's own covariance, for the estimators that regress on X, if it is factorised."""
        return None

    def slopes(self, moments: Moments, joint: bool) -> Slopes | None:
        """One response's slopes. Unless `joint`, only each one's own error will be asked for."""
        return moments.slopes

    @property
    def has_form(self) -> bool:
        """Whether it offers `form` and `mixed_model`."""
        return False

    def form(self, moments: Moments, pairs: int) -> Form:
        """The `Form` behind one response's moments, with so many pairs of opposite draws."""
        raise NotImplementedError

    def mixed_model(self, moments: Moments) -> MixedModel:
        """The `MixedModel` behind one response's moments."""
        raise NotImplementedError

    def forecast(self, y: Array, seen: Array) -> "tuple[Array, Design] | None":
        """y as the other rows that are `seen` predict it, and the design for what that leaves."""
        return None

    def slope_weights(self, slopes: Slopes) -> SlopeWeights | None:
        """The slopes as a sum over the rows. Without it, the rows are taken to be alike."""
        return None

    def lower_bound(self) -> "Design | None":
        """A design whose Q lies below the true one under weaker assumptions, if there is one."""
        return None

    def stretch_power(self, W: Array) -> Array | float | None:
        """k, if rows whose variance along B is v times the population's make Q̂ estimate Q/vᵏ.

        It is 1 where Σ comes from the rows themselves, and None where Σ is the population's.
        """
        return 1.0

    def pair_variance(self, moments: Moments) -> Array | None:
        """If Q̂ is a mean over pairs of rows, the variance of `pair_mean` for normal rows."""
        return None

    def pair_mean(self, W: Array, moments: Moments, weights: Array) -> Array:
        """Q̂, ravelled, with each pair of rows multiplied by both their `weights`."""
        raise NotImplementedError


class Columns(Protocol):
    """X's columns by name, to which a strategy matches its own labelled data."""

    @property
    def names(self) -> tuple[str, ...]:
        """The p names."""
        ...

    def align(self, stated: Any, what: str) -> np.ndarray:
        """A scalar, a vector or a square matrix, in the order of the columns."""
        ...

    def other_rows(self, rows: Any, adjust: Any) -> tuple[Any, Any]:
        """Other rows as matrices of the same columns, and of the same fixed covariates."""
        ...


class Strategy(Protocol):
    """A way to handle Σ.

    It may also have a `label` for summaries, and a method `resolve(X, rows, columns)`. The host
    layer calls that first, with X's values in reach, and uses the strategy that it returns.

    Attributes:
        adjusts: whether the basis may hold more than the intercept.
    """

    adjusts: ClassVar[bool] = True

    def prepare(self, X: Matrix, rows: Rows) -> Design:
        """Does the work that needs only X and the rows, in their float type."""
        ...

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        ...


def label_of(strategy: Strategy) -> str:
    """What summaries and messages call a strategy."""
    return getattr(strategy, "label", type(strategy).__name__)
