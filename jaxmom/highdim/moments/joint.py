"""A few scalar estimates with their joint covariance, as for means, effects and correlations."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from jaxmom.highdim.moments.bootstrap import draw_means
from jaxmom.highdim.moments.evidence import Evidence
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Statistics
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.delta import Fit
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.named import Fields, through_view
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.pytrees import pytree


@pytree
class Joint:
    """Estimates that are jointly normal.

    Attributes:
        values: a named tuple of scalars, in which some may be None.
        covariance: of those scalars.
        replicates: a bootstrap's draws of them, as the same tuple, or None.
        floor: as in `Evidence`.
        df: the degrees of freedom of Student's t, as the same tuple, or None for the normal.
    """

    values: Any
    covariance: Covariance
    replicates: Any = None
    floor: Covariance | None = None
    df: Any = None

    def variance(self, gradient: Any) -> Array:
        """The variance of the linear combination with these weights."""
        parts = [x.variance(gradient) for x in (self.covariance, self.floor) if x is not None]
        return functools.reduce(jnp.maximum, parts)

    @property
    def errors(self) -> Any:
        """The standard errors, as the same tuple. One that belongs to inf or NaN is that too."""
        flat, unravel = ravel_pytree(self.values)
        variances = jnp.diag(self.covariance.matrix)
        if self.floor is not None:
            variances = jnp.maximum(variances, jnp.diag(self.floor.matrix))
        return unravel(jnp.where(jnp.isfinite(flat), safe_sqrt(variances), abs(flat)))

    def estimates(self) -> dict[str, Any]:
        """An `Estimate` for each name, or None where the value is None."""
        df = self.df or [None] * len(self.values)
        parts = zip(self.values._fields, self.values, self.errors, df, strict=True)
        return {name: None if x is None else Estimate(x, se, df=k) for name, x, se, k in parts}

    def replace(self, where: Array | bool, **values: Array | float) -> "Joint":
        """Gives these names other values, such as NaN, if `where` is true."""
        changed = {k: jnp.where(where, v, getattr(self.values, k)) for k, v in values.items()}
        return dataclasses.replace(self, values=self.values._replace(**changed))

    def unless_failed(self, status: Array) -> "Joint":
        """NaN throughout, if the status is a failure."""
        return jax.tree.map(lambda x: jnp.where(status > Status.SATURATED, jnp.nan, x), self)


@pytree
class JointFit(Fit):
    """The fields that these fits share.

    Attributes:
        status: a `Status` code.
        joint: the estimates' values and covariance.
        row_norms: the lengths of X's rows, for diagnostics.
    """

    status: Array
    joint: Joint
    row_norms: RowNorms | None = dataclasses.field(default=None, kw_only=True)

    def point(self) -> Any:
        """The estimates' values, by name."""
        return self.joint.values

    def variance(self, gradient: Any) -> Array:
        """The variance of the linear combination with these weights."""
        return self.joint.variance(gradient)

    def error(self, gradient: Any) -> tuple[Array, Array | None]:
        """That variance, and the fewest degrees of freedom among the estimates that it uses."""
        if self.joint.df is None:
            return self.variance(gradient), None
        weights, df = (ravel_pytree(x)[0] for x in (gradient, self.joint.df))
        return self.variance(gradient), jnp.where(weights == 0, df.max(), df).min()

    def errors(self) -> Partial:
        """`error`, with no more of the fit than it needs."""
        return Partial(JointFit.error, JointFit(self.status, self.joint))

    def reading(self, fn: Callable[[Any], Any], point: Any) -> Callable[[Any], Any]:
        """`fn` may read the values as attributes, or index them by name."""
        return through_view(fn, point, [lambda e: e, lambda e: Fields(**e._asdict())])

    @property
    def replicates(self) -> Any:
        """A bootstrap's draws of each estimate, by name, or None."""
        return self.joint.replicates


def from_statistics(
    fn: Callable[[Statistics], tuple[Any, Any]], evidence: Evidence
) -> tuple[Joint, Any]:
    """The delta method for `fn(statistics)`, which returns the values and anything else."""
    point, unravel = ravel_pytree(evidence.statistics)

    def flat(x: Array) -> tuple[Array, tuple[Any, Any]]:
        values, extra = fn(unravel(x))
        return ravel_pytree(values)[0], (values, extra)

    jacobian, (values, extra) = jax.jacfwd(flat, has_aux=True)(point)
    shifts = None
    if evidence.replicates is not None:
        draws = jax.vmap(lambda statistics: ravel_pytree(statistics)[0])(evidence.replicates)
        shifts = matmul(draws - point[None], jacobian.T)

    def carry(covariance: Covariance) -> Covariance:
        return Covariance.over(values, covariance.between(jacobian, jacobian))

    floor = None if evidence.floor is None else carry(evidence.floor)
    return Joint(values, carry(evidence.widened()), _replicates(values, shifts), floor), extra


def from_linear(
    fn: Callable[[Array], Any], point: Array, covariance: Array, floor: Array, shifts: Array | None
) -> Joint:
    """The delta method for `fn(point)`, from the point's covariance, floor and any draws."""
    values, jacobian = fn(point), jax.jacfwd(lambda x: ravel_pytree(fn(x))[0])(point)
    total, least = (
        Covariance.over(values, matmul(jacobian, matmul(x, jacobian.T)))
        for x in (covariance, floor)
    )
    if shifts is not None:
        # The draws lack the covariance's corrections, so each estimate's take its own error.
        shifts, errors = matmul(shifts, jacobian.T), Joint(values, total, floor=least).errors
        shifts *= safe_divide(ravel_pytree(errors)[0], safe_sqrt((shifts**2).mean(0)))[None]
    return Joint(values, total, _replicates(values, shifts), least)


def from_rows(fn: Callable[[Array], Any], rows: Rows, variance: Bootstrap | None) -> Joint:
    """The sandwich for `fn(0)`, where `fn(u)` gives the values with row i counted 1 + u_i times."""
    values, pull_back = jax.vjp(fn, jnp.zeros(len(rows.basis), rows.dtype))
    flat, unravel = ravel_pytree(values)
    each = jax.vmap(lambda one: pull_back(unravel(one))[0])(jnp.eye(len(flat), dtype=rows.dtype))
    terms = rows.keep(each.T) * rows.count
    if variance is None:
        return Joint(values, Covariance.over(values, rows.covariance(terms, terms)))
    shifts = draw_means(rows, terms, variance)
    covariance = Covariance.over(values, matmul(shifts.T, shifts) / variance.draws)
    return Joint(values, covariance, _replicates(values, shifts))


def _replicates(values: Any, shifts: Array | None) -> Any:
    flat, unravel = ravel_pytree(values)
    return None if shifts is None else jax.vmap(unravel)(flat[None] + shifts)
