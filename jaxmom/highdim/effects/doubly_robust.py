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
from jaxmom.highdim.effects.fit import EffectValues, MeanValues, effect_fit, effect_values, mean_fit
from jaxmom.highdim.effects.outcomes import Arms, Study, split_arms
from jaxmom.highdim.moments.joint import JointFit, from_rows
from jaxmom.highdim.moments.rows import Rows
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status, first_failure, first_status
from jaxmom.links import Link, identity, logit
from jaxmom.numerics.arrays import cast, matmul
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

    def reweighted(self, Z: Array, n: Array | float, change: Array) -> Array:
        """The index if row i counted 1 + change_i times, to first order."""
        score = matmul(self.errors * change[None], Z) / n
        step = jax.vmap(lambda root, x: matmul(matmul(root, x), root))(self.roots, score)
        return self.index + matmul(step, Z.T)


def _regress(
    Z: Array, n: Array | float, *problems: tuple[Link, Array, Array, Array]
) -> list[Regressions]:
    """Solves each (link, ridge on the slopes, G x n responses, G x n indicators of the rows)."""
    faint = jnp.full(Z.shape[1], jnp.maximum(_PRIOR / n, 100 * jnp.finfo(Z.dtype).eps), Z.dtype)

    def fit(link: Link, ridge: Array, data: tuple[Array, Array]) -> tuple[Array, ...]:
        (y, weights), penalty = data, faint.at[1:].add(ridge / n)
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
def fit_doubly_robust(rows: Rows, Z: Array, study: Study, variance: Bootstrap | None) -> JointFit:
    """A `MeanFit`, or an `EffectFit` if there is a treatment, from X's `whitened` copy."""
    arms, link, n = split_arms(study, rows), cast(study.link, Z.dtype), rows.count
    single = study.treated is None
    # The chance of treatment comes first, and then the chance of being observed within each arm.
    responses, among = arms.seen, arms.members
    if not single:
        kept = slice(0 if study.complete else None)
        responses = jnp.concatenate([arms.members[:1], responses[kept]])
        among = jnp.concatenate([rows.counted[None], among[kept]])
    curve, centres = (logit, 0 * arms.means) if study.binary else (identity, arms.means)
    y = arms.deviations + arms.seen * (arms.means - centres)[:, None]
    firm, slight = _shrinkage(Z, arms)
    chances, outcomes = _regress(
        Z, n, (link, firm, responses, among), (curve, slight, y, arms.seen)
    )

    def values(change: Array) -> MeanValues | EffectValues:
        indices = chances.reweighted(Z, n, change)
        fitted = curve(outcomes.reweighted(Z, n, change))
        if study.binary:
            # With no events in an arm, the faint prior would leave it a risk just above 0.
            risks = arms.means[:, None]
            fitted = jnp.where((risks == 0) | (risks == 1), risks, fitted)
        residuals = arms.seen * (y - fitted)
        counts = (1 + change)[None]

        def average(weights: Array, values: Array) -> Array:
            return (counts * weights * values).sum(1) / (counts * weights).sum(1)

        def augmented(target: Array, weights: Array) -> Array:
            # 0 at the estimate, this puts each row's error in its influence, for its residual.
            extra = (change[None] * weights * (outcomes.errors - outcomes.residuals)).sum(1)
            correction = average(weights, residuals) + extra / weights.sum(1)
            return centres + average(target[None], fitted) + correction

        weights = _inverse_chances(link(indices), arms, single)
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
    status = first_failure(status, arms.status)
    return mean_fit(joint, status) if single else effect_fit(joint, status)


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


def _inverse_chances(chances: Array, arms: Arms, single: bool) -> Array:
    """G x n: one over the chance of being in the arm and observed, where that happened."""
    if not single:
        assigned = jnp.stack([chances[0], 1 - chances[0]])
        chances = assigned * chances[1:] if len(chances) > 1 else assigned
    return arms.seen / jnp.where(arms.seen == 0, 1, chances)
