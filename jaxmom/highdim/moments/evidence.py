"""The part of `Moments` whose size is fixed, so that what follows compiles once for any n and p."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.moments.growth import Growth, VarianceRatio
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.sampling import first_order_covariance, normal_covariance
from jaxmom.highdim.moments.seam import Influence, Moments, Statistics
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import safe_divide
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


@pytree
class Evidence:
    """The statistics, and their uncertainty.

    Attributes:
        statistics, covariance, growth, bias, status, replicates: as in `Moments`, with 0 for None
            in the bias and the status, so that every strategy shares one compilation.
        degenerate: as in `Influence`.
        size: n.
        tails: K², the relative variance of each row sum behind Var(Q̂), over 2.
        allowance: as in `Moments`.
        floor: if `covariance` is not positive semidefinite, one that is, and below whose variance
            no combination's may fall. Otherwise None.
    """

    statistics: Statistics
    covariance: Covariance
    growth: Growth
    bias: Array
    status: Array
    replicates: Statistics | None
    degenerate: Array
    size: Array
    tails: Array
    allowance: Array | None
    floor: Covariance | None = None

    def widened(self) -> Covariance:
        """With the bound on Q̂'s bias as one more standard error, and any allowance."""
        doubt = self.bias**2 * normal_covariance(self.statistics.quadratic) / 2
        doubt += 0 if self.allowance is None else self.allowance
        return self.covariance.add("quadratic", "quadratic", doubt)

    def freedom(self) -> Array:
        """For one response, Satterthwaite's degrees of freedom for Var(Q̂)."""
        variance = self.covariance.scalar("quadratic")
        from_rows = jnp.clip(1 - safe_divide(self.degenerate[0, 0], variance), 0, 1)
        return 1 / jnp.clip(self.tails[0] * from_rows**2, jnp.finfo(variance.dtype).eps, 0.5)

    def variance_ratio(self) -> VarianceRatio:
        """For one response, how the variance of Q̂ changes with the Q under test."""
        covariance, statistics = self.covariance, self.statistics
        follows = safe_divide(
            covariance.scalar("spread", "quadratic"), covariance.scalar("quadratic")
        )
        values = statistics.spread[0, 0], statistics.quadratic[0, 0]
        return VarianceRatio(self.growth, *values, jnp.clip(follows, 0, 1))

    def without_draws(self) -> "Evidence":
        """The same, less what would make a bootstrap compile the inversion again."""
        return dataclasses.replace(self, replicates=None)

    def response(self, k: int) -> "Evidence":
        """The evidence on one of the responses alone."""
        shape = self.statistics.spread.shape
        own, pair = slice(k, None, shape[0]), np.array([np.ravel_multi_index((k, k), shape)])
        return dataclasses.replace(
            self,
            statistics=self.statistics.response(k),
            covariance=self.covariance.select(mean=own, spread=pair, quadratic=pair),
            replicates=None,
            degenerate=self.degenerate[pair][:, pair],
            tails=self.tails[pair],
            allowance=None,
        )


def evidence_of(rows: Rows, moments: Moments, clipped: bool = True) -> Evidence:
    """The `Evidence` in these moments.

    Args:
        rows, moments: from a strategy, or a bootstrap.
        clipped: whether the covariance stays positive semidefinite. With several responses, that
            adds noise to every variance, which a floor on each estimate's own variance does not.
    """
    covariance, floor = moments.covariance, None
    if not clipped and moments.replicates is None:
        covariance, floor = _unclipped(rows, moments.influence)
    scalar: Any = np.dtype(rows.dtype).type
    return Evidence(
        moments.statistics,
        covariance,
        moments.growth or _default_growth(rows, moments),
        scalar(0) if moments.bias is None else moments.bias,
        np.int32(Status.OK) if moments.status is None else moments.status,  # pyright: ignore
        moments.replicates,
        moments.influence.degenerate,
        scalar(rows.count) if rows.mask is None else rows.count,  # pyright: ignore
        _tails(rows, moments.influence.terms.quadratic),
        moments.allowance,
        floor,
    )


@stage
def _tails(rows: Rows, terms: Array) -> Array:
    shares = safe_divide(terms**2, (terms**2).sum(0, keepdims=True))
    return ((shares**2).sum(0) - 1 / rows.count) / 2


def _default_growth(rows: Rows, moments: Moments) -> Growth:
    spread = moments.statistics.spread[0, 0]
    degenerate = safe_divide(moments.influence.degenerate[0, 0], spread**2)
    return Growth.of_pairs(spread, degenerate, rows.count)


@stage
def _unclipped(rows: Rows, influence: Influence) -> tuple[Covariance, Covariance]:
    first_order = first_order_covariance(rows, influence)
    empty = first_order.with_matrix(jnp.zeros_like(first_order.matrix))
    total, floor = (
        x.add("quadratic", "quadratic", influence.degenerate) for x in (first_order, empty)
    )
    return total, floor
