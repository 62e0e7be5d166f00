"""A mean with missing outcomes, and the effects of a binary treatment."""

from typing import Any

from jax.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.highdim.effects.balanced import fit_balanced
from jaxmom.highdim.effects.doubly_robust import fit_doubly_robust
from jaxmom.highdim.effects.fit import (
    EffectFit,
    MeanFit,
)
from jaxmom.highdim.effects.moments import fit_by_moments
from jaxmom.highdim.effects.outcomes import Study
from jaxmom.highdim.effects.solved import finish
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

METHODS = ("balanced", "doubly_robust", "moments")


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
    adjust: ArrayLike | None = None,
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
        method: "moments", the default, since the number of observed rows may be traced. With fewer
            columns than those, "balanced" is exact for a linear y on any X, and with far fewer
            "doubly_robust" needs only one right model.
        heavy_tails: whether to let the index's variance differ between rows, as their lengths do.
        binary: whether y is 0 or 1. Its mean then follows an S-shaped curve, and not a line.
        variance: a `Bootstrap`, in place of the closed form.
        adjust, where, plan: as in `glm`.

    Returns:
        A `MeanFit` with status `OK`; or `SATURATED`, where X may decide outright which rows are
        observed; or `EXTRAPOLATED`; or NaN with the reason.
    """
    plan = (plan or Plan()).given(
        link=link, method=method, heavy_tails=heavy_tails, binary=binary, variance=variance
    )
    return _fit(X, y, observed, None, covariance, adjust, where, plan)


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
    adjust: ArrayLike | None = None,
    variance: Bootstrap | None = None,
    where: ArrayLike | None = None,
    plan: Plan | None = None,
) -> EffectFit:
    """Estimates the effect on y of a treatment that is given with probability φ(b + αᵀX).

    Within an arm, y may be missing by a GLM of its own, with the same link. X must hold every
    confounder.

    Args:
        X: n x p, or the result of `prepare`.
        treated: n indicators.
        y: n, with NaN where it is unobserved.
        observed: as in `missing_mean`. True says that nothing is missing, which is faster.
        link, covariance, heavy_tails, adjust, variance, where, plan: as in `missing_mean`.
        method: as there, but "balanced" by default, unless `covariance` or `heavy_tails` is given,
            or X is wide and `observed` is not True.
        binary: whether y is 0 or 1. It also adds the marginal risk ratio and odds ratio.

    Returns:
        An `EffectFit` with status `OK`; or `SATURATED`, where X may decide the treatment outright;
        or `ATE_EXTRAPOLATED` or `EXTRAPOLATED`; or NaN with the reason, which is `NOT_IDENTIFIED`
        for too few outcomes.
    """
    plan = (plan or Plan()).given(
        link=link, method=method, heavy_tails=heavy_tails, binary=binary, variance=variance
    )
    return _fit(X, y, observed, treated, covariance, adjust, where, plan)


def _fit(
    X: Covariates,
    y: ArrayLike,
    observed: ArrayLike | None,
    treated: ArrayLike | None,
    covariance: Strategy | None,
    adjust: ArrayLike | None,
    where: ArrayLike | None,
    plan: Plan,
) -> Any:
    link = as_link(plan.link or logit)
    link.require_probability("a treatment, or for being observed,")
    if plan.method not in (None, *METHODS):
        raise InputError(f"method must be one of {', '.join(METHODS)}; got {plan.method!r}.")
    if plan.method not in (None, "moments") and plan.heavy_tails:
        raise InputError(f'method="{plan.method}" suits any X, and cannot use heavy_tails.')
    data = {"covariance": covariance, "adjust": adjust, "where": where}
    is_open = not (plan.method or covariance or plan.covariance or plan.heavy_tails)
    by_default = is_open and treated is not None
    prepared = prepare_for(
        X, plan.given(method="balanced" if by_default else None), as_array(y), **data
    )
    if prepared.rows.from_X:
        raise InputError("Means and effects take no fixed_columns. Put those in adjust=.")
    n, complete = prepared.X.shape[0], observed is True or (observed is None and plan.complete)
    study = Study(
        by_row("y", y, n),
        None if complete or observed is None else by_row("observed", observed, n),
        None if treated is None else by_row("treated", treated, n),
        link,
        bool(plan.binary),
        bool(complete),
    )
    method, design = plan.method, prepared.design
    if by_default and (design.least_squares() is not None or (design.has_form and complete)):
        method = "balanced"
    if method == "balanced":
        return finish(prepared, fit_balanced(prepared, study, plan.variance))
    if method == "doubly_robust":
        Z = prepared.least_squares('method="doubly_robust"').whitened()
        return finish(prepared, fit_doubly_robust(prepared.rows, Z, study, plan.variance))
    return finish(prepared, fit_by_moments(prepared, study, plan))
