"""A few scalar estimates with their joint covariance, as for means, effects and correlations."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxmom.highdim.moments.sampling import add_to_quadratic, normal_covariance, row_covariance
from jaxmom.highdim.moments.seam import Influence, Moments, Statistics
from jaxmom.inference.bootstrap import Bootstrap, multinomial_counts
from jaxmom.inference.delta import delta, dense_variance
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import call_like, matmul, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


@pytree
class Joint:
    """Estimates that are jointly normal.

    Attributes:
        values: a named tuple of scalars, in which some may be None.
        covariance: of those scalars, in order.
        replicates: a bootstrap's draws of them, as the same tuple, or None.
        floor: if `covariance` is not positive semidefinite, a matrix that is, and below whose
            variance no combination's may fall. Otherwise None.
    """

    values: Any
    covariance: Array
    replicates: Any = None
    floor: Array | None = None

    def variance(self, gradient: Any) -> Array:
        """The variance of the linear combination with these weights."""
        parts = [
            dense_variance(x)(gradient) for x in (self.covariance, self.floor) if x is not None
        ]
        return functools.reduce(jnp.maximum, parts)

    @property
    def errors(self) -> Any:
        """The standard errors, as the same tuple. One that belongs to inf or NaN is that too."""
        flat, unravel = ravel_pytree(self.values)
        variances = jnp.diag(self.covariance)
        if self.floor is not None:
            variances = jnp.maximum(variances, jnp.diag(self.floor))
        return unravel(jnp.where(jnp.isfinite(flat), safe_sqrt(variances), abs(flat)))

    def estimates(self) -> dict[str, Any]:
        """An `Estimate` for each name, or None where the value is None."""
        pairs = zip(self.values._fields, self.values, self.errors, strict=True)
        return {name: None if value is None else Estimate(value, se) for name, value, se in pairs}

    def replace(self, where: Array | bool, **values: Any) -> "Joint":
        """Gives these names other values, such as NaN, if `where` is true."""
        changed = {k: jnp.where(where, v, getattr(self.values, k)) for k, v in values.items()}
        return dataclasses.replace(self, values=self.values._replace(**changed))

    def unless_failed(self, status: Array) -> "Joint":
        """NaN throughout, if the status is a failure."""
        return jax.tree.map(lambda x: jnp.where(status > Status.SATURATED, jnp.nan, x), self)


@pytree
class JointFit:
    """The fields that these fits share.

    Attributes:
        status: a `Status` code.
        joint: the estimates' values and covariance.
    """

    status: Any
    joint: Joint

    @property
    def replicates(self) -> Any:
        """A bootstrap's draws of each estimate, by name, or None."""
        return self.joint.replicates

    def delta(self, fn: Callable[[Any], Any]) -> Estimate:
        """Any JAX function of the estimates, with its standard error.

        Args:
            fn: takes the values by name, as in `lambda e: e.naive - e.ate`.
        """

        def apply() -> Estimate:
            joint = jax.tree.map(jnp.asarray, self.joint)
            return delta(fn, joint.values, joint.variance)

        return call_like(self.joint.covariance, apply)


@pytree
class Summary:
    """The part of `Moments` whose size is fixed, so that what follows compiles once for any n.

    Attributes:
        statistics, covariance, bias, status, replicates: as in `Moments`.
        floor: as in `Joint`.
    """

    statistics: Statistics
    covariance: Array
    bias: Array | None
    status: Array | None
    replicates: Statistics | None
    floor: Array | None = None


def summarise(moments: Moments, clipped: bool = True) -> Summary:
    """The `Summary` of these moments.

    Args:
        moments: from a strategy, or a bootstrap.
        clipped: whether the covariance stays positive semidefinite. With several responses, that
            adds noise to every variance, which a floor on each estimate's own variance does not.
    """
    covariance, floor = moments.covariance, None
    if not clipped and moments.replicates is None:
        covariance, floor = _unclipped(moments.influence)
    return Summary(
        moments.statistics, covariance, moments.bias, moments.status, moments.replicates, floor
    )


@stage
def _unclipped(influence: Influence) -> tuple[Array, Array]:
    raw = row_covariance(influence.rows, influence.rows)
    floor = add_to_quadratic(jnp.zeros_like(raw), influence.degenerate)
    return add_to_quadratic(raw, -influence.excess) + floor, floor


def widened_covariance(summary: Summary) -> Array:
    """The statistics' covariance, with any bias bound counted as a standard error of Q̂."""
    if summary.bias is None:
        return summary.covariance
    size = normal_covariance(summary.statistics.quadratic) / 2
    return add_to_quadratic(summary.covariance, summary.bias**2 * size)


def from_statistics(
    fn: Callable[[Statistics], tuple[Any, Any]], summary: Summary
) -> tuple[Joint, Any]:
    """The delta method for `fn(statistics)`, which returns the values and anything else."""
    point, unravel = ravel_pytree(summary.statistics)

    def flat(x: Array) -> tuple[Array, tuple[Any, Any]]:
        values, extra = fn(unravel(x))
        return ravel_pytree(values)[0], (values, extra)

    jacobian, (values, extra) = jax.jacfwd(flat, has_aux=True)(point)
    shifts = None
    if summary.replicates is not None:
        draws = jax.vmap(lambda statistics: ravel_pytree(statistics)[0])(summary.replicates)
        shifts = matmul(draws - point[None], jacobian.T)
    covariance, floor = jax.tree.map(
        lambda x: matmul(jacobian, matmul(x, jacobian.T)),
        (widened_covariance(summary), summary.floor),
    )
    return Joint(values, covariance, _replicates(values, shifts), floor), extra


def from_rows(
    fn: Callable[[Array], Any], rows: int, dtype: Any, variance: Bootstrap | None
) -> Joint:
    """The sandwich for `fn(0)`, where `fn(u)` gives the values with row i counted 1 + u_i times."""
    values, pull_back = jax.vjp(fn, jnp.zeros(rows, dtype))
    flat, unravel = ravel_pytree(values)
    influence = jax.vmap(lambda one: pull_back(unravel(one))[0])(jnp.eye(len(flat), dtype=dtype))
    if variance is None:
        return Joint(values, matmul(influence, influence.T) * (rows / (rows - 1)))
    shifts = variance.map(
        lambda key: matmul(influence, multinomial_counts(key, rows, dtype) - 1), rows
    )
    return Joint(values, matmul(shifts.T, shifts) / variance.draws, _replicates(values, shifts))


def _replicates(values: Any, shifts: Array | None) -> Any:
    flat, unravel = ravel_pytree(values)
    return None if shifts is None else jax.vmap(unravel)(flat[None] + shifts)


def first_failure(status: Array, *checks: Array | None) -> Array:
    """The first of the checks that is a failure, or else `status`. A check may be None."""
    for check in reversed(checks):
        if check is not None:
            status = jnp.where(check > Status.SATURATED, check, status)
    return status.astype(jnp.int32)
