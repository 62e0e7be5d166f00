"""A mean with missing outcomes, and the effects of a binary treatment."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.covariance.full_sample import FullSampleDesign
from jaxmom.highdim.effects.doubly_robust import fit_doubly_robust
from jaxmom.highdim.effects.fit import (
    EffectFit,
    MeanFit,
    MeanValues,
    effect_fit,
    effect_values,
    mean_fit,
)
from jaxmom.highdim.effects.outcomes import Study, split_arms
from jaxmom.highdim.effects.selection import (
    Group,
    Step,
    drift,
    everyone,
    mean_before,
    select,
    subgroup,
)
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.moments.joint import Summary, first_failure, from_statistics, summarise
from jaxmom.highdim.moments.radii import Radii, estimate_radii
from jaxmom.highdim.moments.seam import Design, Moments, Statistics, Strategy
from jaxmom.highdim.preparation import default_strategy, estimate_moments, prepare, working_type
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.links import Link, as_link, identity, log, logit
from jaxmom.numerics.arrays import cast
from jaxmom.numerics.blocks import as_matrix, replicate
from jaxmom.numerics.compilation import stage


def missing_mean(
    X: Any,
    y: Any,
    *,
    observed: Any = None,
    link: Link | Callable[[Array], Array] = logit,
    covariance: Strategy | None = None,
    method: str = "moments",
    heavy_tails: bool = False,
    binary: bool = False,
    variance: Bootstrap | None = None,
) -> MeanFit:
    """Estimates E[y], where y is observed with a probability φ(b + αᵀX): the poster's Case IV.

    With A the indicator of being observed, m its mean and ȳ the mean of the observed outcomes,

        E[y] = ȳ − Q_{A(y − ȳ), A} / (m² + m·f₂·γ² − Q_{A,A}).

    Unlike the poster's (12), this allows y an intercept. It needs a near-normal index, and a mean
    of y that is linear in that index.

    Args:
        X: n x p.
        y: n, with NaN where it is unobserved.
        observed: n indicators to use in place of NaN. y is then ignored wherever they are 0.
        link: φ.
        covariance: how to handle Σ. The default is `FullSample()` if p ≤ n − 3, else `Spectral()`.
        method: "doubly_robust" suits any X when p is small against the number of observed rows.
        heavy_tails: whether to let the index's variance differ between rows, as their lengths do.
        binary: whether y is 0 or 1. Its mean then follows an S-shaped curve, and not a line.
        variance: a `Bootstrap`, in place of the closed form.

    Returns:
        A `MeanFit` with status `OK`; or `SATURATED`, where X may decide outright which rows are
        observed, so that the mean rests on extrapolation; or NaN with the reason.
    """
    study = make_study(y, observed, None, link, binary)
    return _fit(X, study, covariance, method, heavy_tails, variance)


def treatment_effect(
    X: Any,
    treated: Any,
    y: Any,
    *,
    observed: Any = None,
    link: Link | Callable[[Array], Array] = logit,
    covariance: Strategy | None = None,
    method: str = "moments",
    heavy_tails: bool = False,
    binary: bool = False,
    variance: Bootstrap | None = None,
) -> EffectFit:
    """Estimates the effect on y of a treatment that is given with probability φ(b + αᵀX).

    Each arm's mean over all rows is a `missing_mean`. Within an arm, y may be missing by a GLM
    of its own, with the same link. X must hold every confounder.

    Args:
        X: n x p.
        treated: n indicators.
        y: n, with NaN where it is unobserved.
        observed: as in `missing_mean`. True says that nothing is missing, which is faster.
        link, covariance, method, heavy_tails, variance: as in `missing_mean`.
        binary: whether y is 0 or 1. It also adds the marginal risk ratio and odds ratio.

    Returns:
        An `EffectFit` with status `OK`; or `SATURATED`, where X may decide the treatment outright;
        or NaN with the reason, which is `NOT_IDENTIFIED` for an arm with under two outcomes.
    """
    study = make_study(y, observed, treated, link, binary)
    return _fit(X, study, covariance, method, heavy_tails, variance)


def make_study(y: Any, observed: Any, treated: Any, link: Any, binary: bool) -> Study:
    """The `Study` for those arguments of `treatment_effect`."""
    link, complete = as_link(link), observed is True
    if link.fn in (log.fn, identity.fn):
        raise ValueError(f"The link must give a probability, which the {link.name} link does not.")
    vectors = [
        x if x is None else replicate(x if isinstance(x, jax.Array) else np.asarray(x))
        for x in (y, None if complete else observed, treated)
    ]
    return Study(vectors[0], vectors[1], vectors[2], link, binary, complete)


def _fit(
    X: Any,
    study: Study,
    covariance: Strategy | None,
    method: str,
    heavy_tails: bool,
    variance: Bootstrap | None,
) -> Any:
    X = as_matrix(X)
    for name in ("y", "observed", "treated"):
        vector = getattr(study, name)
        if vector is not None and vector.shape != X.shape[:1]:
            raise ValueError(f"{name} has shape {vector.shape}, but X has {X.shape[0]} rows.")
    dtype = working_type(X, study.y)
    _, design = prepare(X, covariance or default_strategy(X), None, dtype)
    check_method(design, method, heavy_tails)
    if method == "doubly_robust":
        assert isinstance(design, FullSampleDesign)
        return fit_doubly_robust(design, study, variance)
    return fit_moments(study, *study_moments(design, study, dtype, variance), heavy_tails)


def check_method(design: Design, method: str, heavy_tails: bool) -> None:
    """Raises `ValueError` for options that cannot be used together."""
    if method not in ("moments", "doubly_robust"):
        raise ValueError(f'method must be "moments" or "doubly_robust"; got {method!r}.')
    if method == "doubly_robust" and heavy_tails:
        raise ValueError('method="doubly_robust" suits any X, and cannot use heavy_tails.')
    if method == "doubly_robust" and not isinstance(design, FullSampleDesign):
        raise ValueError('method="doubly_robust" needs p < n and covariance=FullSample(), or none.')


def study_moments(
    design: Design, study: Study, dtype: Any, variance: Bootstrap | None
) -> tuple[Moments, tuple[Array, Array]]:
    """The moments of the study's responses; then `Arms.means` and `Arms.status`."""
    W, means, status = _responses(study, np.dtype(dtype))
    moments = estimate_moments(design, W, variance)
    return moments, (means, status)


def fit_moments(
    study: Study, moments: Moments, arms: tuple[Array, Array], heavy_tails: bool
) -> Any:
    """A `MeanFit` or an `EffectFit`, from the results of `study_moments`."""
    radii = estimate_radii(moments.row_norms) if heavy_tails else None
    solve = _mean if study.treated is None else _effect
    return solve(summarise(moments, clipped=False), study.link, radii, *arms, study.binary)


@functools.partial(stage, static=(1,))
def _responses(study: Study, dtype: Any) -> tuple[Array, Array, Array]:
    """W: each arm's outcome, then the treatment, then each arm's indicator of a lost outcome.

    The outcomes are taken about their observed means, which changes no result but saves digits.
    """
    arms = split_arms(study, dtype)
    columns = [arms.deviations]
    if study.treated is not None:
        columns.append(arms.members[:1])
    if study.treated is None or not study.complete:
        columns.append(arms.members - arms.seen)
    return jnp.concatenate(columns).T, arms.means, arms.status


def _outcome(mean: Array, column: Array, group: Group) -> tuple[Array, Array]:
    """An outcome's covariance with X in the group where it is seen, and its mean there."""
    deviation = (column * mean).sum() / group.share
    return column / group.share - deviation * group.centre, deviation


@functools.partial(stage, static=(5,))
def _mean(
    summary: Summary, link: Link, radii: Radii | None, means: Array, status: Array, binary: bool
) -> MeanFit:
    moment_map, unit = (
        MomentMap(cast(link, means.dtype), radii=radii),
        jnp.eye(2, dtype=means.dtype),
    )

    def values(statistics: Statistics) -> tuple[MeanValues, Array]:
        population, mean = everyone(statistics.quadratic), statistics.mean[0]
        step = select(moment_map, population, 1 - mean[1], -unit[1])
        group = subgroup(population, step)
        outcome, deviation = _outcome(mean, unit[0], group)
        naive = means[0] + deviation
        index_covariance = step.share * drift(group, outcome, step) / step.slope
        estimate = mean_before([step], group, outcome, naive, binary)
        return MeanValues(estimate, index_covariance, naive), step.status

    joint, solved = from_statistics(values, summary)
    return mean_fit(joint, first_failure(solved, status, summary.status))


@functools.partial(stage, static=(5,))
def _effect(
    summary: Summary, link: Link, radii: Radii | None, means: Array, status: Array, binary: bool
) -> EffectFit:
    moment_map = MomentMap(cast(link, means.dtype), radii=radii)
    unit = jnp.eye(len(summary.statistics.spread), dtype=means.dtype)

    def values(statistics: Statistics) -> tuple[Any, tuple[Array, Array]]:
        population, mean = everyone(statistics.quadratic), statistics.mean[0]
        treatment = select(moment_map, population, mean[2], unit[2])

        def arm(step: Step, column: Array, lost: Array | None, centre: Array) -> tuple[Array, ...]:
            steps, group = [step], subgroup(population, step)
            if lost is not None:
                # Among the arm's rows X is still nearly normal, so the same step applies again.
                share = group.share - (lost * mean).sum()
                steps.append(select(moment_map, group, share, group.share * group.centre - lost))
                group = subgroup(group, steps[1])
            outcome, deviation = _outcome(mean, column, group)
            naive = centre + deviation
            before = [mean_before(steps[i:], group, outcome, naive, binary) for i in range(2)]
            return *before, naive, steps[-1].status

        steps = jax.tree.map(lambda *x: jnp.stack(x), treatment, treatment.complement())
        lost = unit[3:] if len(unit) > 3 else None
        overall, own, naive, statuses = jax.vmap(arm)(steps, unit[:2], lost, means)
        untreated = own[1] + (overall[1] - own[1]) / treatment.share
        effects = effect_values(overall, own[0] - untreated, naive, binary)
        return effects, (treatment.status, statuses.max())

    joint, (solved, within) = from_statistics(values, summary)
    return effect_fit(joint, first_failure(solved, status, summary.status, solved, within))
