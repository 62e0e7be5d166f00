"""How the signals of two traits on one X go together: in genetics, the genetic correlation."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.index.signal import IndexFit, fit_index
from jaxmom.highdim.moments.evidence import Evidence, evidence_of
from jaxmom.highdim.moments.joint import JointFit, from_statistics
from jaxmom.highdim.moments.radii import estimate_radii
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Statistics, Strategy
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import (
    Covariates,
    by_row,
    prepare_for,
)
from jaxmom.highdim.traits.correlation import Correlation, correlation_of, estimate_correlation
from jaxmom.highdim.traits.curvature import Index, curved_covariance
from jaxmom.highdim.traits.trait import Trait, make_trait, restore_scale
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Signal, Tested
from jaxmom.inference.status import Status
from jaxmom.links import LinkLike, as_link, logit
from jaxmom.numerics.arrays import as_array, infinite_like, matmul
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


class CovarianceValues(NamedTuple):
    """What `CovarianceFit.delta` passes to its function."""

    correlation: Array
    covariance: Array
    conditional_covariance: Array
    signal1: Array
    signal2: Array
    naive: Array


@pytree
class CovarianceFit(JointFit):
    """Two traits with E[y₁ | X] = φ₁(b₁ + αᵀX) and E[y₂ | X] = φ₂(b₂ + βᵀX).

    Attributes:
        correlation: of the two indices. If either has no signal, it is 0 with interval [−1, 1].
        covariance: γ_αβ = αᵀΣβ. It is infinite under `SATURATED`, where its p-value still holds.
        conditional_covariance: E Cov(y₁, y₂ | X), what the traits share beyond X. Like `naive`,
            it is NaN unless some rows have both traits.
        signal1, signal2: αᵀΣα and βᵀΣβ.
        naive: the correlation of the traits themselves, given any fixed covariates.
    """

    correlation: Correlation
    covariance: Estimate
    conditional_covariance: Estimate
    signal1: Signal
    signal2: Signal
    naive: Estimate


def signal_covariance(
    X: Covariates,
    y1: ArrayLike,
    y2: ArrayLike,
    *,
    link: LinkLike | Sequence[LinkLike] | None = None,
    covariance: Strategy | None = None,
    heavy_tails: bool | None = None,
    adjust: ArrayLike | None = None,
    variance: Bootstrap | None = None,
    where: ArrayLike | None = None,
    plan: Plan | None = None,
) -> CovarianceFit:
    """Estimates the covariance of two traits' indices, γ_αβ = Q₁₂/(f₁⁽¹⁾·f₁⁽²⁾).

    The two indices must be close to jointly normal, as they are when many covariates contribute.

    Args:
        X: n x p, or the result of `prepare`.
        y1, y2: n each, with NaN where a trait is unobserved. Which rows those are may depend on the
            fixed covariates, but not on X.
        link: one link for both traits, or a pair. The default is logit.
        covariance: how to handle Σ. The default is `FullSample()`, or from p near n `Spectral()`.
        heavy_tails: whether to let the indices' variances differ between rows, as their lengths do.
        adjust: n x q fixed covariates, of any distribution. They stay out of the signals.
        variance: a `Bootstrap`, in place of the closed form.
        where, plan: as in `glm`.

    Returns:
        A `CovarianceFit` with the higher of the two traits' statuses.
    """
    plan = (plan or Plan()).given(link=link, heavy_tails=heavy_tails, variance=variance)
    ys = {"y1": as_array(y1), "y2": as_array(y2)}
    prepared = prepare_for(X, plan, ys, covariance=covariance, adjust=adjust, where=where)
    rows, links = prepared.rows, map(as_link, link_pair(plan.link or logit))
    traits = [
        make_trait(link, rows, by_row(name, y, prepared.X.shape[0]))
        for link, (name, y) in zip(links, ys.items(), strict=True)
    ]
    moments = prepared.moments(_columns([trait.response for trait in traits]), plan.variance)
    radii = estimate_radii(moments.row_norms) if plan.heavy_tails else None
    maps = [trait.moment_map for trait in traits]
    maps = [one if one.link.linear else dataclasses.replace(one, radii=radii) for one in maps]
    evidence, each, overlap = _rescale(evidence_of(rows, moments), rows, traits)
    indices = [fit_index(*pair) for pair in zip(maps, each, strict=True)]
    fit = _combine(evidence, maps, indices, overlap)
    return dataclasses.replace(fit, row_norms=moments.row_norms)


_columns = stage(jnp.column_stack)


@stage
def _rescale(
    evidence: Evidence, rows: Rows, traits: list[Trait]
) -> tuple[Evidence, list[Evidence], Array]:
    evidence, overlap = restore_scale(evidence, rows, traits)
    each = [
        dataclasses.replace(
            evidence.response(k),
            status=jnp.maximum(evidence.status, trait.status),
            size=trait.observed.sum(),
        )
        for k, trait in enumerate(traits)
    ]
    return evidence, each, overlap


def link_pair(link: object) -> list[object]:
    """A link for each trait, from one or from a pair."""
    links = list(link) if isinstance(link, tuple | list) else [link, link]
    if len(links) != 2:
        raise InputError(f"link must be one link, or a pair of them; got {len(links)}.")
    return links


@stage
def _combine(
    evidence: Evidence, maps: list[MomentMap], indices: list[IndexFit], overlap: Array
) -> CovarianceFit:
    rows = (
        None if maps[0].basis is None else overlap / jnp.maximum(overlap.mean(), 1 / len(overlap))
    )

    def values(statistics: Statistics) -> tuple[CovarianceValues, None]:
        change = jax.tree.map(jnp.subtract, statistics, evidence.statistics)
        first, second = (
            jax.tree.map(
                functools.partial(_extend, ravel_pytree(change.response(k))[0]),
                fit.values,
                fit.jacobian,
            )
            for k, fit in enumerate(indices)
        )
        quadratic, correlation = statistics.quadratic, correlation_of(statistics.quadratic)
        curved = curved_covariance(
            Index(maps[0], first.location, first.signal),
            Index(maps[1], second.location, second.signal),
            jnp.clip(correlation, -1, 1),
            rows,
        )
        return CovarianceValues(
            correlation,
            quadratic[0, 1] / (first.slope * second.slope),
            statistics.spread[0, 1] - quadratic[0, 1] - curved,
            first.signal,
            second.signal,
            correlation_of(statistics.spread),
        ), None

    joint, _ = from_statistics(values, evidence)
    status = jnp.maximum(indices[0].status, indices[1].status)
    quadratic, raw = evidence.statistics.quadratic, joint.values
    joint = joint.replace(
        True,
        correlation=jnp.clip(raw.correlation, -1, 1),
        signal1=indices[0].signal.value,
        signal2=indices[1].signal.value,
    )
    unbounded = infinite_like(raw.covariance)
    joint = joint.replace(status == Status.SATURATED, covariance=unbounded)
    joint = joint.replace(overlap.sum() < 2, conditional_covariance=jnp.nan, naive=jnp.nan)
    joint = joint.unless_failed(status)
    fit = joint.estimates()
    undefined = (jnp.diag(quadratic).min() <= 0) & (status <= Status.SATURATED)
    correlation = estimate_correlation(
        joint.values.correlation,
        jnp.where(undefined, jnp.inf, fit["correlation"].se),
        quadratic,
        evidence.widened(),
    )
    fit |= {
        "correlation": correlation,
        "covariance": Tested(**vars(fit["covariance"]), z=correlation.z),
        "signal1": indices[0].signal,
        "signal2": indices[1].signal,
    }
    return CovarianceFit(status, joint, **fit)


def _extend(change: Array, value: Array, jacobian: Array) -> Array:
    return value + matmul(jacobian, change)
