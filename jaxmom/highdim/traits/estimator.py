"""How the signals of two traits on one X go together: in genetics, the genetic correlation."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.index.signal import Evidence, IndexFit, fit_index
from jaxmom.highdim.moments.joint import (
    JointFit,
    Summary,
    from_statistics,
    summarise,
    widened_covariance,
)
from jaxmom.highdim.moments.radii import estimate_radii
from jaxmom.highdim.moments.seam import Design, Moments, Statistics, Strategy
from jaxmom.highdim.preparation import default_strategy, estimate_moments, prepare, working_type
from jaxmom.highdim.traits.correlation import Correlation, correlation_of, estimate_correlation
from jaxmom.highdim.traits.curvature import Index, curved_covariance
from jaxmom.highdim.traits.trait import Trait, make_trait, restore_scale
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Signal, Tested
from jaxmom.inference.status import Status
from jaxmom.links import Link, as_link, logit
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import as_matrix, replicate
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


class CovarianceValues(NamedTuple):
    """What `CovarianceFit.delta` passes to its function."""

    correlation: Any
    covariance: Any
    conditional_covariance: Any
    signal1: Any
    signal2: Any
    naive: Any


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
    X: Any,
    y1: Any,
    y2: Any,
    *,
    link: Any = logit,
    covariance: Strategy | None = None,
    heavy_tails: bool = False,
    adjust: Any = None,
    variance: Bootstrap | None = None,
) -> CovarianceFit:
    """Estimates the covariance of two traits' indices, γ_αβ = Q₁₂/(f₁⁽¹⁾·f₁⁽²⁾).

    The two indices must be close to jointly normal, as they are when many covariates contribute.

    Args:
        X: n x p.
        y1, y2: n each, with NaN where a trait is unobserved. Which rows those are may depend on the
            fixed covariates, but not on X.
        link: one link for both traits, or a pair.
        covariance: how to handle Σ. The default is `FullSample()` if p ≤ n − 3, else `Spectral()`.
        heavy_tails: whether to let the indices' variances differ between rows, as their lengths do.
        adjust: n x q fixed covariates, of any distribution. They stay out of the signals.
        variance: a `Bootstrap`, in place of the closed form.

    Returns:
        A `CovarianceFit` with the higher of the two traits' statuses.
    """
    X, adjust = as_matrix(X), replicate(adjust)
    ys = [replicate(y if isinstance(y, jax.Array) else np.asarray(y)) for y in (y1, y2)]
    for name, y in zip(("y1", "y2"), ys, strict=True):
        if y.shape != X.shape[:1]:
            raise ValueError(f"{name} has shape {y.shape}, but X has {X.shape[0]} rows.")
    strategy = covariance or default_strategy(X, adjust)
    fixed, design = prepare(X, strategy, adjust, working_type(X, ys))
    links = [as_link(one) for one in link_pair(link)]
    return fit_moments(*trait_moments(design, fixed.basis, links, ys, variance), heavy_tails)


def link_pair(link: Any) -> list[Any]:
    """A link for each trait, from one or from a pair."""
    links = list(link) if isinstance(link, tuple | list) else [link, link]
    if len(links) != 2:
        raise ValueError(f"link must be one link, or a pair of them; got {len(links)}.")
    return links


def trait_moments(
    design: Design, basis: Array, links: list[Link], ys: list[Any], variance: Bootstrap | None
) -> tuple[Moments, list[Trait]]:
    """The moments of the traits' responses, and the traits."""
    traits = [make_trait(link, basis, y) for link, y in zip(links, ys, strict=True)]
    W = _columns([trait.response for trait in traits])
    return estimate_moments(design, W, variance), traits


_columns = stage(jnp.column_stack)


def fit_moments(moments: Moments, traits: list[Trait], heavy_tails: bool) -> CovarianceFit:
    """The fit, from the results of `trait_moments`."""
    radii = estimate_radii(moments.row_norms) if heavy_tails else None
    maps = [trait.moment_map(None if trait.link.linear else radii) for trait in traits]
    summary, evidence, overlap = _rescale(summarise(moments), moments.influence.degenerate, traits)
    indices = [fit_index(*pair) for pair in zip(maps, evidence, strict=True)]
    return _combine(summary, maps, indices, overlap)


def _own(statistics: Statistics, k: int) -> Statistics:
    """Trait k's own statistics."""
    own = slice(k, k + 1)
    mean, spread, quadratic = statistics.mean, statistics.spread, statistics.quadratic
    return Statistics(mean[:, own], spread[own, own], quadratic[own, own])


@stage
def _rescale(
    summary: Summary, degenerate: Array, traits: list[Trait]
) -> tuple[Summary, list[Evidence], Array]:
    summary, overlap = restore_scale(summary, traits)
    c, zero = len(summary.statistics.mean), jnp.zeros((), degenerate.dtype)
    positions = np.split(np.arange(2 * c + 8), [2 * c, 2 * c + 4])
    layout = Statistics(*(x.reshape(-1, 2) for x in positions))  # pyright: ignore

    def evidence(k: int) -> Evidence:
        own = np.concatenate(jax.tree.leaves(_own(layout, k)), axis=None)
        status = jnp.int32(Status.OK) if summary.status is None else summary.status
        return Evidence(
            _own(summary.statistics, k),
            summary.covariance[own][:, own],
            zero if summary.bias is None else summary.bias,
            jnp.maximum(status, traits[k].status),
            traits[k].observed.sum(),
            degenerate[None, None, 3 * k, 3 * k],
        )

    return summary, [evidence(k) for k in range(2)], overlap


@stage
def _combine(
    summary: Summary, maps: list[MomentMap], indices: list[IndexFit], overlap: Array
) -> CovarianceFit:
    rows = (
        None if maps[0].basis is None else overlap / jnp.maximum(overlap.mean(), 1 / len(overlap))
    )

    def values(statistics: Statistics) -> tuple[CovarianceValues, None]:
        change = jax.tree.map(jnp.subtract, statistics, summary.statistics)
        first, second = (
            jax.tree.map(
                functools.partial(_extend, ravel_pytree(_own(change, k))[0]),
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

    joint, _ = from_statistics(values, summary)
    status = jnp.maximum(indices[0].status, indices[1].status)
    quadratic, raw = summary.statistics.quadratic, joint.values
    joint = joint.replace(
        True,
        correlation=jnp.clip(raw.correlation, -1, 1),
        signal1=indices[0].signal.value,
        signal2=indices[1].signal.value,
    )
    unbounded = jnp.where(raw.covariance < 0, -jnp.inf, jnp.inf)
    joint = joint.replace(status == Status.SATURATED, covariance=unbounded)
    joint = joint.replace(overlap.sum() < 2, conditional_covariance=jnp.nan, naive=jnp.nan)
    joint = joint.unless_failed(status)
    fit = joint.estimates()
    undefined = (jnp.diag(quadratic).min() <= 0) & (status <= Status.SATURATED)
    correlation = estimate_correlation(
        joint.values.correlation,
        jnp.where(undefined, jnp.inf, fit["correlation"].se),
        quadratic,
        widened_covariance(summary)[-4:, -4:],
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
