"""Means and effects from the moments alone: the poster's Case IV, for each arm."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.highdim.effects.fit import EffectValues, MeanValues, effect_values
from jaxmom.highdim.effects.gains import Linearity, fit_terms, terms_of
from jaxmom.highdim.effects.nuisance import SeenRows
from jaxmom.highdim.effects.outcomes import Arms, Study, arm_chances, split_arms
from jaxmom.highdim.effects.overlap import Weighting, inverse_weights
from jaxmom.highdim.effects.propensity import discriminant, standardised, with_fixed
from jaxmom.highdim.effects.selection import (
    Group,
    Step,
    drift,
    everyone,
    mean_before,
    select,
    subgroup,
)
from jaxmom.highdim.effects.solved import Solved
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.moments.evidence import Evidence, evidence_of
from jaxmom.highdim.moments.joint import Joint, from_statistics
from jaxmom.highdim.moments.radii import Radii, estimate_radii
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Statistics
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import Prepared
from jaxmom.inference.status import first_failure
from jaxmom.links import Link
from jaxmom.numerics.arrays import cast, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage


def fit_by_moments(prepared: Prepared, study: Study, plan: Plan) -> Solved:
    """Fixed covariates count as more columns, once their linear fit is off the outcome."""
    rows = prepared.rows
    W, arms, slopes = _responses(study, rows)
    if study.treated is None and not study.binary:
        seen = arms.seen[0]
        if (found := prepared.design.forecast(W[:, 0], seen)) is not None:
            W = jnp.column_stack([W, seen * (W[:, 0] - found[0]), found[0]])
            prepared = dataclasses.replace(prepared, design=found[1])
    moments = prepared.moments(W, plan.variance)
    radii = estimate_radii(moments.row_norms) if plan.heavy_tails else None
    evidence = evidence_of(rows, moments, clipped=False)
    solve = _mean if study.treated is None else _effect
    joint, status = solve(evidence, study.link, radii, arms.means, slopes, study.binary)
    weighting, linearity, status = _diagnose(rows, arms, moments.index, status, evidence.status)
    return Solved(joint, status, weighting, linearity, row_norms=moments.row_norms)


@stage
def _responses(study: Study, rows: Rows) -> tuple[Array, Arms, Array]:
    """W: each arm's outcome, then the treatment, then each arm's indicator of a lost outcome.

    The outcomes are taken about their observed means, which changes no result but saves digits.
    They also lose a common fit on the fixed covariates, whose slopes come last.
    """
    arms, fixed = split_arms(study, rows), rows.basis[:, 1:]
    slopes = jnp.zeros(rows.width - 1, rows.dtype)
    if rows.width > 1 and not study.binary:
        design = SeenRows.of(rows, jnp.hstack([arms.seen.T, fixed]), arms.seen.sum(0))
        slopes = design.coefficients(arms.deviations.sum(0)[:, None])[len(arms.seen) :, 0]
    columns = [arms.deviations - arms.seen * matmul(fixed, slopes)[None]]
    if study.treated is not None:
        columns.append(arms.members[:1])
    if study.treated is None or not study.complete:
        columns.append(arms.members - arms.seen)
    return jnp.concatenate(columns).T, arms, slopes


@stage
def _diagnose(
    rows: Rows, arms: Arms, indices: Array | None, status: Array, of_strategy: Array
) -> tuple[Weighting, Linearity, Array]:
    """From each row's index as the other rows estimate it."""
    single = len(arms.seen) == 1
    chosen, index = (arms.seen if single else arms.members)[0], 0 * rows.counted
    if indices is not None:
        index = -indices[:, 1] if single else indices[:, 2]
    index = lax.stop_gradient(with_fixed(rows, chosen, index))
    propensity = discriminant(rows, chosen, index)
    chances = arm_chances(propensity[None], arms)
    if not single:
        chances *= safe_divide(arms.seen.sum(1), arms.members.sum(1))[:, None]
    terms = terms_of(rows, arms, standardised(rows, index)[None])
    fixed, y = SeenRows.of(rows, rows.basis, arms.seen.sum(0)), arms.deviations.sum(0)
    white = fixed.whiten(jnp.column_stack([y, terms.observed]))
    linearity = fit_terms(terms, white[:, 1:], white[:, 0], fixed.slack, False).linearity
    weighting = Weighting(arms, propensity, chances, inverse_weights(arms, chances, propensity))
    status = first_failure(status, arms.status, of_strategy)
    return weighting, linearity, status


def _everyone(statistics: Statistics, size: Array) -> Group:
    """All rows, with the fixed covariates' part of Q put back, less its noise."""
    fixed = statistics.mean[1:]
    extra = matmul(fixed.T, fixed) - len(fixed) * statistics.spread / size
    return everyone(statistics.quadratic + extra)


def _with_level_noise(joint: Joint, slopes: Array, size: Array, *levels: str) -> Joint:
    """Adds the error in the fixed covariates' own means, on which the moments are conditional."""
    shared = joint.covariance.flat(dict.fromkeys(levels, safe_sqrt((slopes**2).sum() / size)))
    matrix = joint.covariance.matrix + jnp.outer(shared, shared)
    return dataclasses.replace(joint, covariance=joint.covariance.with_matrix(matrix))


def _outcome(mean: Array, column: Array, group: Group) -> tuple[Array, Array]:
    """An outcome's covariance with X in the group where it is seen, and its mean there."""
    deviation = (column * mean).sum() / group.share
    return column / group.share - deviation * group.centre, deviation


@functools.partial(stage, static=(5,))
def _mean(
    evidence: Evidence, link: Link, radii: Radii | None, means: Array, slopes: Array, binary: bool
) -> tuple[Joint, Array]:
    """W may end with what a forecast leaves of the outcome, and that forecast."""
    moment_map = MomentMap(cast(link, means.dtype), radii=radii)
    unit = jnp.eye(len(evidence.statistics.spread), dtype=means.dtype)

    def values(statistics: Statistics) -> tuple[MeanValues, Array]:
        population, mean = _everyone(statistics, evidence.size), statistics.mean[0]
        step = select(moment_map, population, 1 - mean[1], -unit[1])
        group = subgroup(population, step)
        outcome, deviation = _outcome(mean, unit[0], group)
        naive = means[0] + deviation
        left, gap = _outcome(mean, unit[2], group) if len(unit) > 2 else (outcome, deviation)
        start = means[0] + gap + (mean[3] if len(unit) > 2 else 0)
        estimate = mean_before([step], group, left, start, binary)
        naive -= matmul(slopes, statistics.mean[1:, 1]) / group.share
        shift = drift(group, outcome, step) if binary else naive - estimate
        return MeanValues(estimate, step.share * shift / step.slope, naive), step.status

    joint, solved = from_statistics(values, evidence)
    return _with_level_noise(joint, slopes, evidence.size, "mean", "naive"), solved


@functools.partial(stage, static=(5,))
def _effect(
    evidence: Evidence, link: Link, radii: Radii | None, means: Array, slopes: Array, binary: bool
) -> tuple[Joint, Array]:
    moment_map = MomentMap(cast(link, means.dtype), radii=radii)
    unit = jnp.eye(len(evidence.statistics.spread), dtype=means.dtype)

    def values(statistics: Statistics) -> tuple[EffectValues, tuple[Array, Array]]:
        population, mean = _everyone(statistics, evidence.size), statistics.mean[0]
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
        seen = jnp.stack([unit[2], -unit[2]]) - (0 if lost is None else lost)
        shares = jnp.array([0, 1], mean.dtype) + matmul(seen, mean)
        naive += safe_divide(matmul(seen, matmul(slopes, statistics.mean[1:])), shares)
        effects = effect_values(overall, own[0] - untreated, naive, binary)
        return effects, (treatment.status, statuses.max())

    joint, (solved, within) = from_statistics(values, evidence)
    joint = _with_level_noise(joint, slopes, evidence.size, "mean_treated", "mean_control")
    return joint, first_failure(solved, solved, within)
