"""A trait that is unobserved in some rows, independently of X given the fixed covariates.

Its response is 0 in those rows and scaled up in the others, which leaves its covariance with X as
it was. So every row of X still informs Σ, and two traits need share no rows.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxmom.highdim.index.inversion import invert
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.moments.joint import Summary
from jaxmom.highdim.moments.radii import Radii
from jaxmom.highdim.moments.seam import Statistics
from jaxmom.inference.status import Status
from jaxmom.links import Link
from jaxmom.numerics.arrays import cast, matmul, safe_divide
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


@pytree
class _WeightedMap(MomentMap):
    """A `MomentMap` whose averages over the rows have these n weights, with mean 1."""

    weights: Array | float = 1.0

    def expectations(self, index: Array, signal: Array, count: int) -> list[Array]:
        return [self.weights * f for f in MomentMap.expectations(self, index, signal, count)]


@pytree
class Trait:
    """One trait, ready for a strategy.

    Attributes:
        link: φ.
        basis: n x c, or None for the intercept alone.
        observed: n indicators.
        response: n, y less its fit on the fixed covariates, times `scale`; 0 where unobserved.
        scale: about one over the share of rows that are observed.
        mean: c, the coefficients on the basis of that fit, weighted as the response is.
        status: a `Status` code, which is a failure if there are too few observed rows.
    """

    link: Link
    basis: Array | None
    observed: Array
    response: Array
    scale: Array
    mean: Array
    status: Array

    def moment_map(self, radii: Radii | None) -> MomentMap:
        """The map for the observed rows."""
        return _moment_map(self.link, self.basis, self.observed, radii)


def _moment_map(link: Link, basis: Array | None, observed: Array, radii: Radii | None) -> MomentMap:
    if basis is None:
        return MomentMap(link, radii=radii)
    return _WeightedMap(link, basis, radii, weights=_weights(observed))


@stage
def _weights(observed: Array) -> Array:
    # A trace of weight on the other rows pins down a fixed covariate that is constant wherever the
    # trait is observed, as sex is for a trait of one sex.
    weights = jnp.maximum(observed, jnp.finfo(observed.dtype).eps ** 0.5)
    return weights / weights.mean()


@stage
def make_trait(link: Link, basis: Array, y: Array) -> Trait:
    """The `Trait` for y, which is NaN where it is unobserved."""
    (n, c), link, y = basis.shape, cast(link, basis.dtype), y.astype(basis.dtype)
    observed = (~jnp.isnan(y)).astype(y.dtype)
    count = observed.sum()
    average = safe_divide(jnp.where(observed == 0, 0, y).sum(), count)
    y, fitted, mean = jnp.where(observed == 0, average, y), average, average[None]
    rows = None if c == 1 else basis
    if rows is not None:
        # A linear projection would leave the link's curvature in y, where it could pass for signal.
        moment_map, zero = _moment_map(link, rows, observed, None), jnp.zeros_like(average)
        mean = moment_map.on_basis(_weights(observed) * y)
        fitted = link(matmul(basis, invert(moment_map, mean, zero).location))
    scale = (n - c) / jnp.maximum(count - c, 1)
    status = jnp.where(count < c + 3, Status.NOT_IDENTIFIED.value, jnp.int32(Status.OK))
    return Trait(link, rows, observed, scale * observed * (y - fitted), scale, mean, status)


def restore_scale(summary: Summary, traits: list[Trait]) -> tuple[Summary, Array]:
    """The traits' own statistics from those of their responses, and the rows that have both."""
    observed = jnp.stack([trait.observed for trait in traits])
    n, c = observed.shape[1], len(traits[0].mean)
    shared, scales = matmul(observed, observed.T), jnp.stack([trait.scale for trait in traits])
    # The degrees of freedom in two traits' residual products: tr[(I − H₁)(I − H₂)].
    lost = safe_divide(c, jnp.diag(shared))
    free = shared * (1 - lost[:, None] - lost[None] + shared * jnp.outer(lost, lost) / c)
    statistics = summary.statistics
    factors = Statistics(
        jnp.ones_like(statistics.mean),
        safe_divide(n - c, free * jnp.outer(scales, scales)),
        jnp.ones_like(statistics.quadratic),
    )
    means = jnp.stack([trait.mean for trait in traits], axis=1)

    def restore(statistics: Statistics) -> Statistics:
        scaled = jax.tree.map(jnp.multiply, statistics, factors)
        return dataclasses.replace(scaled, mean=scaled.mean + means)

    flat = ravel_pytree(factors)[0]
    restored = dataclasses.replace(
        summary,
        statistics=restore(statistics),
        covariance=summary.covariance * jnp.outer(flat, flat),
        replicates=None if summary.replicates is None else jax.vmap(restore)(summary.replicates),
    )
    return restored, observed.prod(0)
