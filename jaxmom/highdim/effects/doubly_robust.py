"""Means and effects by augmented inverse probability weighting, for few covariates of any shape.

An estimate is consistent if either the outcome's regression or the probabilities are right. Its
standard error is the sandwich of all the stacked score equations, so it holds in both cases.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.classical.score import information, solve_score
from jaxmom.highdim.effects.fit import EffectValues, MeanValues, effect_values
from jaxmom.highdim.effects.nuisance import SeenRows
from jaxmom.highdim.effects.outcomes import Arms, Study, arm_chances, selections, split_arms
from jaxmom.highdim.effects.overlap import Weighting, inverse_weights
from jaxmom.highdim.effects.solved import Solved
from jaxmom.highdim.moments.joint import from_rows
from jaxmom.highdim.moments.rows import Rows
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status, first_failure, first_status
from jaxmom.links import Link, identity, logit
from jaxmom.numerics.arrays import cast, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import inverse_cholesky
from jaxmom.numerics.products import triangular_norms
from jaxmom.numerics.pytrees import pytree

# The precision of a faint prior on the whitened coefficients. It moves an estimate by parts in a
# million, and keeps it finite where a column is constant in an arm, or separates a few rows.
_PRIOR = 1e-3
# If X leaves less than this share of the selection's variance, the groups do not overlap.
_UNDECIDED = 0.05
#: Covariates are few, and need no ridge, up to this share of the smaller arm's observed rows.
FEW = 0.1


@pytree
class Regressions:
    """G regressions on the same whitened covariates, each on its own rows.

    Attributes:
        index: G x n, fitted for every row.
        roots: G x k x k, with rootᵀ·root the inverse of the information.
        residuals: G x n, or 0 outside the regression's rows.
        errors: the residuals, with the variance put back that the fit took from them.
        converged: G, whether each solve did.
    """

    index: Array
    roots: Array
    residuals: Array
    errors: Array
    converged: Array

    def reweighted(
        self, Z: Array, n: Array | float, change: Array, pull: Array | None = None
    ) -> Array:
        """The index if row i counted 1 + change_i times, and the prior's centre added `pull`."""
        score = matmul(self.errors * change[None], Z) / n + (0 if pull is None else pull[None])
        step = jax.vmap(lambda root, x: matmul(matmul(root, x), root))(self.roots, score)
        return self.index + matmul(step, Z.T)


def _penalty(link: Link, Z: Array, n: Array | float, ridge: Array) -> Array:
    faint = jnp.full(Z.shape[1], jnp.maximum(_PRIOR / n, 100 * jnp.finfo(Z.dtype).eps), Z.dtype)
    return faint.at[0].multiply(float(not link.linear)).at[1:].add(ridge / n)


def _common_slopes(seen: SeenRows, arms: Arms, y: Array) -> Array:
    """Those of least squares with an intercept for each arm. The first is 0."""
    if len(arms.seen) == 2:
        treated = seen.whiten(arms.seen[:1].T)[:, 0]
        size = matmul(treated, treated)
        size = jnp.where(size > jnp.finfo(y.dtype).eps ** 0.5, size, 0)
        y -= arms.seen[0] * safe_divide(matmul(treated, y), size)
    return seen.coefficients(y[:, None])[:, 0].at[0].set(0)


def _regress(
    Z: Array, n: Array | float, *problems: tuple[Link, Array, Array, Array]
) -> list[Regressions]:
    """Solves each (link, ridge on the slopes, G x n responses, G x n indicators of the rows)."""

    def fit(link: Link, ridge: Array, data: tuple[Array, Array]) -> tuple[Array, ...]:
        (y, weights), penalty = data, _penalty(link, Z, n, ridge)
        beta, converged = solve_score(link, Z, y, weights / n, penalty)
        index = matmul(Z, beta)
        mean, slope = link.derivatives(index, 2)
        slope, residuals = weights * slope, weights * (y - mean)
        return index, slope, residuals, information(Z, slope / n, penalty), converged

    fits = [lax.map(functools.partial(fit, *problem[:2]), problem[2:]) for problem in problems]
    index, slopes, residuals, informations, converged = map(
        jnp.concatenate, zip(*fits, strict=True)
    )
    # One call for all: on two cores, batched factorisations that run side by side deadlock.
    roots = jax.vmap(inverse_cholesky)(informations)
    leverage = slopes * lax.map(lambda root: triangular_norms(Z, root), roots) / n
    # The jackknife's 1/(1 − h) allows for uneven weights. Past a leverage of 0.2 it would overstate
    # the error, so from there it grows only as the 1/√(1 − h) that leaves the variance unbiased.
    slack = jnp.maximum(1 - leverage, 0.01)
    errors = residuals / jnp.sqrt(slack * jnp.maximum(slack, 0.8))
    ends = np.cumsum([len(problem[2]) for problem in problems])[:-1]
    parts = (jnp.split(x, ends) for x in (index, roots, residuals, errors, converged))
    return [Regressions(*part) for part in zip(*parts, strict=True)]


@stage
def fit_doubly_robust(rows: Rows, Z: Array, study: Study, variance: Bootstrap | None) -> Solved:
    """From X's `whitened` copy."""
    arms, link, n = split_arms(study, rows), cast(study.link, Z.dtype), rows.count
    single, (responses, among) = study.treated is None, selections(study, arms, rows)
    seen, (firm, slight) = SeenRows.of(rows, Z, arms.seen.sum(0)), _shrinkage(Z, arms)
    if study.binary:
        curve, centres, y = logit, 0 * arms.means, arms.deviations + arms.seen * arms.means[:, None]
        offset = common_errors = 0 * rows.counted
    else:
        # Each arm's regression shrinks towards the common one, and so loses no linear outcome.
        deviations = arms.deviations.sum(0)
        offset = matmul(Z, _common_slopes(seen, arms, deviations))
        shifts = safe_divide(matmul(arms.seen, offset), arms.seen.sum(1))
        y = arms.deviations - arms.seen * (offset[None] - shifts[:, None])
        curve, centres = identity, arms.means - shifts
        common_errors = safe_divide(y.sum(0), safe_sqrt(seen.slack))
    chances, outcomes = _regress(
        Z, n, (link, firm, responses, among), (curve, slight, y, arms.seen)
    )

    def values(change: Array) -> MeanValues | EffectValues:
        indices = chances.reweighted(Z, n, change)
        moved = _common_slopes(seen, arms, change * common_errors) * _penalty(curve, Z, n, slight)
        fitted = curve(outcomes.reweighted(Z, n, change, moved))
        if study.binary:
            # With no events in an arm, the faint prior would leave it a risk just above 0.
            risks = arms.means[:, None]
            fitted = jnp.where((risks == 0) | (risks == 1), risks, fitted)
        residuals, fitted = arms.seen * (y - fitted), fitted + offset[None]
        counts = (1 + change)[None]

        def average(weights: Array, values: Array) -> Array:
            return (counts * weights * values).sum(1) / (counts * weights).sum(1)

        def augmented(target: Array, weights: Array) -> Array:
            # 0 at the estimate, this puts each row's error in its influence, for its residual.
            extra = (change[None] * weights * (outcomes.errors - outcomes.residuals)).sum(1)
            correction = average(weights, residuals) + extra / weights.sum(1)
            return centres + average(target[None], fitted) + correction

        weights = inverse_weights(arms, arm_chances(link(indices), arms))
        naive = arms.means + average(arms.seen, arms.deviations)
        overall = augmented(rows.counted, weights)
        if single:
            index = indices - average(arms.members, indices)[:, None]
            shared, whole = (
                average(arms.members, index * fitted)[0],
                (arms.seen == arms.members).all(),
            )
            return MeanValues(
                jnp.where(whole, naive, overall)[0], jnp.where(whole, 0, shared), naive[0]
            )
        on_treated = augmented(arms.members[0], weights * link(indices[:1]))
        att = on_treated[0] - on_treated[1]
        return effect_values(overall, att, naive, study.binary)

    joint, undecided = from_rows(values, rows, variance), (chances.residuals[0] ** 2).sum()
    status = first_status(
        (~jnp.isfinite(Z).all(), Status.NOT_FINITE),
        (~(chances.converged.all() & outcomes.converged.all()), Status.NOT_CONVERGED),
        (undecided < _UNDECIDED * (rows.centre(responses[0]) ** 2).sum(), Status.SATURATED),
    )
    propensity, each = link(chances.index[0]), arm_chances(link(chances.index), arms)
    weighting = Weighting(arms, propensity, each, inverse_weights(arms, each, propensity))
    unsupported = None if study.complete else seen.unsupported()
    return Solved(joint, first_failure(status, arms.status), weighting, None, unsupported)


def _shrinkage(Z: Array, arms: Arms) -> tuple[Array, Array]:
    """The prior precisions of the probabilities' slopes and of the outcome's: 0 while p is small.

    Past that, maximum likelihood gives wild weights. Shrinking them costs no bias if the outcome's
    model is right. A precision of p stands for an index of variance 1. The outcome's is worth a
    row or two, which acts only on directions in which an arm barely varies.
    """
    p = (Z[:, 1:] != 0).any(0).sum().astype(Z.dtype)
    fewest = jnp.maximum(lax.stop_gradient(arms.seen).sum(1).min(), 1)
    slight = 5 * jnp.maximum(p / fewest - FEW, 0)
    return p * slight, slight
