"""Means and effects as weighted sums of the outcome, with weights that balance X exactly.

They start as inverse probability weights from a ridge regression. The least change then balances
every column, so that a linear outcome with a common effect is exact on any design, whatever decides
the treatment. A last change balances the few terms of `gains`. For p ≥ n, a mixed model's V⁻¹ takes
the place of exact balance.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.effects.fit import EffectValues, MeanValues, effect_values
from jaxmom.highdim.effects.gains import fit_terms, terms_of
from jaxmom.highdim.effects.nuisance import Nuisance, RandomSlopes, SeenRows
from jaxmom.highdim.effects.outcomes import Arms, Study, arm_chances, selections, split_arms
from jaxmom.highdim.effects.overlap import Weighting, inverse_weights
from jaxmom.highdim.effects.propensity import Chances, by_ridge, discriminant, with_fixed
from jaxmom.highdim.effects.solved import Solved
from jaxmom.highdim.moments.bootstrap import draw_means
from jaxmom.highdim.moments.joint import from_linear
from jaxmom.highdim.moments.precision import LeastSquares
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import MixedModel
from jaxmom.highdim.moments.unequal import Residuals, RowwiseNoise, noise_of_weights
from jaxmom.highdim.preparation import Prepared
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status, first_failure, first_status
from jaxmom.numerics.arrays import cast, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage


def fit_balanced(prepared: Prepared, study: Study, variance: Bootstrap | None) -> Solved:
    """By least squares where the design offers it, and otherwise by its mixed model."""
    rows, design = prepared.rows, prepared.design
    if not (design.has_form and study.complete and study.treated is not None):
        regression = prepared.least_squares('method="balanced"')
        return _exactly(regression.without_X(), regression.whitened(), study, variance)
    of_treatment, of_outcome = map(design.moments, _responses(rows, study))
    assert of_treatment.index is not None
    models = design.mixed_model(of_treatment), design.mixed_model(of_outcome)
    status = jnp.maximum(*jax.tree.leaves([of_treatment.status, of_outcome.status]))
    return _by_mixed_model(rows, *models, of_treatment.index, status, study, variance)


@stage
def _exactly(
    regression: LeastSquares, Z: Array, study: Study, variance: Bootstrap | None
) -> Solved:
    rows = regression.centred.rows
    arms = split_arms(study, rows)
    selection = by_ridge(cast(study.link, Z.dtype), regression, Z, *selections(study, arms, rows))
    nuisance = SeenRows.of(rows, Z, arms.seen.sum(0))
    solved = _solve(rows, arms, nuisance, selection, study.binary, variance)
    status = first_status(
        (~jnp.isfinite(Z).all(), Status.NOT_FINITE),
        (~selection.converged.all(), Status.NOT_CONVERGED),
        otherwise=solved.status,
    )
    unsupported = None if study.complete else nuisance.unsupported()
    return solved._replace(status=first_failure(status, arms.status), unsupported=unsupported)


@stage
def _responses(rows: Rows, study: Study) -> tuple[Array, Array]:
    """The treatment, and the outcome less its fit on that and on the fixed covariates."""
    arms = split_arms(study, rows)
    treated, y = rows.residualise(jnp.stack([arms.members[0], arms.deviations.sum(0)], 1))[1].T
    y -= treated * safe_divide(matmul(treated, y), matmul(treated, treated))
    return arms.members[0][:, None], y[:, None]


@stage
def _by_mixed_model(
    rows: Rows,
    treatment: MixedModel,
    outcome: MixedModel,
    left_out: Array,
    status: Array,
    study: Study,
    variance: Bootstrap | None,
) -> Solved:
    arms = split_arms(study, rows)
    treated = arms.members[0]
    index = with_fixed(rows, treated, treatment.fitted)
    fixed = rows.mean((index - treatment.fitted) ** 2)
    index *= safe_divide(1, safe_sqrt(treatment.explained + fixed))
    chance = discriminant(rows, treated, with_fixed(rows, treated, left_out[:, 0]))
    selection = Chances(index[None], chance[None], 0 * chance[None], jnp.array([True]))
    solved = _solve(rows, arms, RandomSlopes(rows, outcome), selection, study.binary, variance)
    finite = jnp.isfinite(solved.joint.values.ate)
    status = first_status((~finite, Status.NOT_FINITE), otherwise=status)
    return solved._replace(status=first_failure(solved.status, arms.status, status))


def _solve(
    rows: Rows,
    arms: Arms,
    nuisance: Nuisance,
    selection: Chances,
    binary: bool,
    variance: Bootstrap | None,
) -> Solved:
    """Finds each arm's mean, then any effect on the treated, and then the arms' naive means."""
    count, n = len(arms.seen), rows.count
    y = (arms.deviations + arms.seen * (arms.means - arms.means[0])[:, None]).sum(0)
    chances, terms = (
        arm_chances(selection.chance, arms),
        terms_of(rows, arms, selection.indices, binary),
    )
    start = inverse_weights(arms, chances, selection.chance[0])
    # Each estimate is the mean over some rows of the outcome in one arm, or of its gain.
    over, values = jnp.stack([rows.counted / n] * count), terms.by_arm
    target, level = over, jnp.ones(count, y.dtype)
    if count == 2:
        over = jnp.vstack([over, safe_divide(arms.members[0], arms.members[0].sum())])
        values = jnp.concatenate([values, values[:1] - values[1:]])
        target, level = jnp.pad(target, ((0, 1), (0, 0))), jnp.pad(level, (0, 1))
    weights, noisy = nuisance.balance(start, target)

    white = nuisance.whiten(jnp.column_stack([y, terms.observed]))
    fit = fit_terms(terms, white[:, 1:], white[:, 0], nuisance.slack, nuisance.bends)
    imbalance = (over[:, :, None] * values).sum(1) - matmul(weights, terms.observed)
    steps = matmul(matmul(imbalance, fit.root.T), fit.root)
    change, residuals = matmul(steps, white[:, 1:].T), fit.residuals
    estimates = matmul(weights, y) + matmul(change, white[:, 0]) + level * arms.means[0]
    weights, noisy = weights + nuisance.whiten(change.T).T, noisy + change

    common = nuisance.spread(y - matmul(terms.observed, fit.coefficients), residuals.variance)
    fitted = matmul(values, fit.coefficients) + level[:, None] * common[None]
    sampling = over * (fitted - (over * fitted).sum(1, keepdims=True))
    # Each line's prior leaves a bias in proportion to its coefficient.
    squares = fit.coefficients**2 + residuals.variance * (fit.root**2).sum(0)
    unbalanced = jnp.where(terms.straight[None], steps * fit.prior[None], 0)
    doubt = matmul(unbalanced * squares[None], unbalanced.T)
    slope = rows.mean(selection.slope[0])

    def named(point: Array) -> MeanValues | EffectValues:
        if count == 2:
            return effect_values(point[:2], point[2], point[3:], binary)
        shift = rows.mean(arms.seen[0]) * (point[1] - point[0])
        whole = (arms.seen == arms.members).all()
        return MeanValues(point[0], jnp.where(whole, 0, safe_divide(shift, slope)), point[1])

    contrasts = noisy if count == 1 else jnp.vstack([noisy[0] - noisy[1], noisy[2], noisy[:2]])
    noise = noise_of_weights(rows, contrasts.T, residuals)
    errors = _errors(rows, arms, noisy, residuals, sampling, doubt, noise, variance)
    df, plain = noise.each().df, arms.seen.sum(1).min() - 1
    if count == 1:
        df = MeanValues(df[0], df[0], plain)
    else:
        ratio = df[0] if binary else None
        df = EffectValues(df[0], df[1], df[2], df[3], ratio, ratio, plain)
    joint = from_linear(named, jnp.concatenate([estimates, arms.means]), *errors)
    status = first_status(((residuals.free < 2) | ~fit.identified, Status.NOT_IDENTIFIED))
    weighting = Weighting(arms, selection.chance[0], chances, weights)
    return Solved(dataclasses.replace(joint, df=df), status, weighting, fit.linearity)


def _errors(
    rows: Rows,
    arms: Arms,
    weights: Array,
    residuals: Residuals,
    sampling: Array,
    doubt: Array,
    noise: RowwiseNoise,
    variance: Bootstrap | None,
) -> tuple[Array, Array, Array | None]:
    """The covariance, its floor, and any bootstrap's shifts.

    Args:
        rows, arms, variance: the fit's.
        weights, residuals: each estimate's weights on the noise, and what the rows show of that.
        sampling: each row's influence through its fitted value.
        doubt: the covariance of the bias that the straight terms' prior leaves.
        noise: of the effects and then the means, which says how far the rows' variances differ.
    """
    sizes = jnp.maximum(arms.seen.sum(1, keepdims=True), 2)
    errors = safe_divide(residuals.values, safe_sqrt(jnp.maximum(residuals.slack, 0.01)))
    own = weights * errors[None] + sampling
    terms = jnp.vstack([own, arms.deviations / jnp.sqrt(sizes * (sizes - 1))]).T

    def padded(block: Array) -> Array:
        return jnp.pad(block, (0, len(sizes)))

    def weighted(variances: Array) -> Array:
        return matmul(weights * variances[None], weights.T) + doubt

    # The floor has the rows alike, unless they are clearly quieter where the weight is. A small
    # arm's own variance looks low just when a skewed outcome's mean is out.
    each = noise.each()
    factors = safe_divide(each.variance, each.pooled)
    alike = residuals.variance * jnp.minimum(factors[:2].max(), 1) + 0 * errors
    floor = padded(weighted(alike) + matmul(sampling, sampling.T))
    trust = jnp.clip(safe_divide(factors - 1, noise.excess), 0, 1).max()
    variances = residuals.variance + trust * (residuals.each_variance() - residuals.variance)
    shifts, drawn = None, matmul(terms.T, terms)
    if variance is not None:
        shifts = draw_means(rows, terms * rows.count, variance)
        drawn = matmul(shifts.T, shifts) / variance.draws
    return drawn + padded(weighted(variances - errors**2)), floor, shifts
