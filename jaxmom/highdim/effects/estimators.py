"""A mean with missing outcomes, and the effects of a binary treatment."""

from typing import Any

from jax.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.highdim.effects.doubly_robust import fit_doubly_robust
from jaxmom.highdim.effects.fit import (
    EffectFit,
    MeanFit,
)
from jaxmom.highdim.effects.moments import fit_by_moments
from jaxmom.highdim.effects.outcomes import Study
from jaxmom.highdim.moments.seam import Strategy
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import (
    Covariates,
    by_row,
    prepare_for,
)
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.links import LinkLike, as_link, logit
from jaxmom.numerics.arrays import as_array


def missing_mean(
    X: Covariates,
    y: ArrayLike,
    *,
    observed: ArrayLike | None = None,
    link: LinkLike | None = None,
    covariance: Strategy | None = None,
    method: str | None = None,
    heavy_tails: bool | None = None,
    binary: bool | None = None,
    variance: Bootstrap | None = None,
    where: ArrayLike | None = None,
    plan: Plan | None = None,
) -> MeanFit:
    """Estimates E[y], where y is observed with a probability φ(b + αᵀX): the poster's Case IV.

    With A the indicator of being observed, m its mean and ȳ the mean of the observed outcomes,

        E[y] = ȳ − Q_{A(y − ȳ), A} / (m² + m·f₂·γ² − Q_{A,A}).

    Unlike the poster's (12), this allows y an intercept. It needs a near-normal index, and a mean
    of y that is linear in that index.

    Args:
        X: n x p, or the result of `prepare`.
        y: n, with NaN where it is unobserved.
        observed: n indicators to use in place of NaN. y is then ignored wherever they are 0.
        link: φ, by default logit.
        covariance: how to handle Σ. The default is `FullSample()`, or from p near n `Spectral()`.
        method: "doubly_robust" suits any X when p is small against the number of observed rows.
        heavy_tails: whether to let the index's variance differ between rows, as their lengths do.
        binary: whether y is 0 or 1. Its mean then follows an S-shaped curve, and not a line.
        variance: a `Bootstrap`, in place of the closed form.
        where, plan: as in `glm`.

    Returns:
        A `MeanFit` with status `OK`; or `SATURATED`, where X may decide outright which rows are
        observed, so that the mean rests on extrapolation; or NaN with the reason.
    """
    plan = (plan or Plan()).given(
        link=link, method=method, heavy_tails=heavy_tails, binary=binary, variance=variance
    )
    return _fit(X, y, observed, None, covariance, where, plan)


def treatment_effect(
    X: Covariates,
    treated: ArrayLike,
    y: ArrayLike,
    *,
    observed: ArrayLike | None = None,
    link: LinkLike | None = None,
    covariance: Strategy | None = None,
    method: str | None = None,
    heavy_tails: bool | None = None,
    binary: bool | None = None,
    variance: Bootstrap | None = None,
    where: ArrayLike | None = None,
    plan: Plan | None = None,
) -> EffectFit:
    """Estimates the effect on y of a treatment that is given with probability φ(b + αᵀX).

    Each arm's mean over all rows is a `missing_mean`. Within an arm, y may be missing by a GLM
    of its own, with the same link. X must hold every confounder.

    Args:
        X: n x p, or the result of `prepare`.
        treated: n indicators.
        y: n, with NaN where it is unobserved.
        observed: as in `missing_mean`. True says that nothing is missing, which is faster.
        link, covariance, method, heavy_tails, variance, where, plan: as in `missing_mean`.
        binary: whether y is 0 or 1. It also adds the marginal risk ratio and odds ratio.

    Returns:
        An `EffectFit` with status `OK`; or `SATURATED`, where X may decide the treatment outright;
        or NaN with the reason, which is `NOT_IDENTIFIED` for an arm with under two outcomes.
    """
    plan = (plan or Plan()).given(
        link=link, method=method, heavy_tails=heavy_tails, binary=binary, variance=variance
    )
    return _fit(X, y, observed, treated, covariance, where, plan)


def _fit(
    X: Covariates,
    y: ArrayLike,
    observed: ArrayLike | None,
    treated: ArrayLike | None,
    covariance: Strategy | None,
    where: ArrayLike | None,
    plan: Plan,
) -> Any:
    link = as_link(plan.link or logit)
    link.require_probability("a treatment, or for being observed,")
    if plan.method not in (None, "moments", "doubly_robust"):
        raise InputError(f'method must be "moments" or "doubly_robust"; got {plan.method!r}.')
    if plan.method == "doubly_robust" and plan.heavy_tails:
        raise InputError('method="doubly_robust" suits any X, and cannot use heavy_tails.')
    prepared = prepare_for(X, plan, as_array(y), covariance=covariance, where=where)
    if prepared.rows.width > 1:
        raise InputError("Means and effects take no fixed covariates. Put those in X.")
    n, complete = prepared.X.shape[0], observed is True or (observed is None and plan.complete)
    study = Study(
        by_row("y", y, n),
        None if complete or observed is None else by_row("observed", observed, n),
        None if treated is None else by_row("treated", treated, n),
        link,
        bool(plan.binary),
        bool(complete),
    )
    if plan.method != "doubly_robust":
        return fit_by_moments(prepared, study, plan)
    Z = prepared.least_squares('method="doubly_robust"').whitened()
    return fit_doubly_robust(prepared.rows, Z, study, plan.variance)
