"""Means and effects from the moments alone: the poster's Case IV, for each arm."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.effects.fit import (
    EffectFit,
    EffectValues,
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
from jaxmom.highdim.moments.evidence import Evidence, evidence_of
from jaxmom.highdim.moments.joint import JointFit, from_statistics
from jaxmom.highdim.moments.radii import Radii, estimate_radii
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Statistics
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import Prepared
from jaxmom.inference.status import first_failure
from jaxmom.links import Link
from jaxmom.numerics.arrays import cast
from jaxmom.numerics.compilation import stage


def fit_by_moments(prepared: Prepared, study: Study, plan: Plan) -> JointFit:
    """A `MeanFit`, or an `EffectFit` if there is a treatment."""
    W, means, status = _responses(study, prepared.rows)
    if study.treated is None and not study.binary:
        seen = prepared.rows.counted - W[:, 1]
        if (found := prepared.design.forecast(W[:, 0], seen)) is not None:
            W = jnp.column_stack([W, seen * (W[:, 0] - found[0]), found[0]])
            prepared = dataclasses.replace(prepared, design=found[1])
    moments = prepared.moments(W, plan.variance)
    radii = estimate_radii(moments.row_norms) if plan.heavy_tails else None
    evidence = evidence_of(prepared.rows, moments, clipped=False)
    solve = _mean if study.treated is None else _effect
    fit = solve(evidence, study.link, radii, means, status, study.binary)
    return dataclasses.replace(fit, row_norms=moments.row_norms)


@stage
def _responses(study: Study, rows: Rows) -> tuple[Array, Array, Array]:
    """W: each arm's outcome, then the treatment, then each arm's indicator of a lost outcome.

    The outcomes are taken about their observed means, which changes no result but saves digits.
    """
    arms = split_arms(study, rows)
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
    evidence: Evidence, link: Link, radii: Radii | None, means: Array, status: Array, binary: bool
) -> MeanFit:
    """W may end with what a forecast leaves of the outcome, and that forecast."""
    moment_map = MomentMap(cast(link, means.dtype), radii=radii)
    unit = jnp.eye(len(evidence.statistics.spread), dtype=means.dtype)

    def values(statistics: Statistics) -> tuple[MeanValues, Array]:
        population, mean = everyone(statistics.quadratic), statistics.mean[0]
        step = select(moment_map, population, 1 - mean[1], -unit[1])
        group = subgroup(population, step)
        outcome, deviation = _outcome(mean, unit[0], group)
        naive = means[0] + deviation
        if len(unit) > 2:
            left, deviation = _outcome(mean, unit[2], group)
            estimate = means[0] + mean[3] + mean_before([step], group, left, deviation, binary)
            shift = naive - estimate
        else:
            estimate = mean_before([step], group, outcome, naive, binary)
            shift = drift(group, outcome, step)
        index_covariance = step.share * shift / step.slope
        return MeanValues(estimate, index_covariance, naive), step.status

    joint, solved = from_statistics(values, evidence)
    return mean_fit(joint, first_failure(solved, status, evidence.status))


@functools.partial(stage, static=(5,))
def _effect(
    evidence: Evidence, link: Link, radii: Radii | None, means: Array, status: Array, binary: bool
) -> EffectFit:
    moment_map = MomentMap(cast(link, means.dtype), radii=radii)
    unit = jnp.eye(len(evidence.statistics.spread), dtype=means.dtype)

    def values(statistics: Statistics) -> tuple[EffectValues, tuple[Array, Array]]:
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

    joint, (solved, within) = from_statistics(values, evidence)
    return effect_fit(joint, first_failure(solved, status, evidence.status, solved, within))
