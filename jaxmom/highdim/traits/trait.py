"""A trait that is unobserved in some rows, independently of X given the fixed covariates.

Its response is 0 in those rows and scaled up in the others, which leaves its covariance with X as
it was. So every row of X still informs Σ, and two traits need share no rows.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxmom.highdim.index.fixed_fit import fit_fixed
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.moments.evidence import Evidence
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Statistics
from jaxmom.inference.status import Status, first_status
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_divide
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


@pytree
class Trait:
    """One trait, ready for a strategy.

    Attributes:
        moment_map: for the observed rows.
        observed: n indicators.
        response: n, y less its fit on the fixed covariates, times `scale`; 0 where unobserved.
        scale: about one over the share of rows that are observed.
        mean: c, the coefficients on the basis of that fit, weighted as the response is.
        status: a `Status` code, which is a failure if there are too few observed rows.
    """

    moment_map: MomentMap
    observed: Array
    response: Array
    scale: Array
    mean: Array
    status: Array


@functools.partial(stage, hot=True)
def make_trait(link: Link, rows: Rows, y: Array) -> Trait:
    """The `Trait` for y, which is NaN where it is unobserved."""
    y = y.astype(rows.dtype)
    observed = rows.keep((~jnp.isnan(y)).astype(y.dtype))
    count = observed.sum()
    y = jnp.where(observed == 0, safe_divide(jnp.where(observed == 0, 0, y).sum(), count), y)
    # A trace of weight on the other rows pins down a fixed covariate that is constant wherever the
    # trait is observed, as sex is for a trait of one sex.
    weights = rows.keep(jnp.maximum(observed, jnp.finfo(y.dtype).eps ** 0.5))
    residuals, mean = fit_fixed(link, rows, y, weights)
    scale = rows.free / jnp.maximum(count - rows.width, 1)
    response = scale * observed * residuals[:, 0]
    status = first_status((count < rows.width + 3, Status.NOT_IDENTIFIED))
    return Trait(MomentMap.on(rows, link, weights), observed, response, scale, mean[:, 0], status)


def restore_scale(evidence: Evidence, rows: Rows, traits: list[Trait]) -> tuple[Evidence, Array]:
    """The traits' own statistics from those of their responses, and the rows that have both."""
    observed = jnp.stack([trait.observed for trait in traits])
    c = rows.width
    shared, scales = matmul(observed, observed.T), jnp.stack([trait.scale for trait in traits])
    # The degrees of freedom in two traits' residual products: tr[(I − H₁)(I − H₂)].
    lost = safe_divide(c, jnp.diag(shared))
    free = shared * (1 - lost[:, None] - lost[None] + shared * jnp.outer(lost, lost) / c)
    statistics = evidence.statistics
    factors = Statistics(
        jnp.ones_like(statistics.mean),
        safe_divide(rows.free, free * jnp.outer(scales, scales)),
        jnp.ones_like(statistics.quadratic),
    )
    means = jnp.stack([trait.mean for trait in traits], axis=1)

    def restore(statistics: Statistics) -> Statistics:
        scaled = jax.tree.map(jnp.multiply, statistics, factors)
        return dataclasses.replace(scaled, mean=scaled.mean + means)

    flat = ravel_pytree(factors)[0]
    restored = dataclasses.replace(
        evidence,
        statistics=restore(statistics),
        covariance=evidence.covariance.with_matrix(
            evidence.covariance.matrix * jnp.outer(flat, flat)
        ),
        replicates=None if evidence.replicates is None else jax.vmap(restore)(evidence.replicates),
    )
    return restored, observed.prod(0)
