"""A GLM by moments, for p comparable to n or larger."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.highdim.glm.coefficients import FixedRows, assemble
from jaxmom.highdim.glm.fit import GLMFit, LeadingSignal, for_each_outcome, with_signal
from jaxmom.highdim.glm.score import fit_score
from jaxmom.highdim.glm.separated import allowing_separation
from jaxmom.highdim.index.fixed_fit import fit_fixed
from jaxmom.highdim.index.ladder import PAIRS
from jaxmom.highdim.index.moment_map import Correction, MomentMap
from jaxmom.highdim.index.shape import form_correction, shape_correction
from jaxmom.highdim.index.signal import IndexFit, fit_index
from jaxmom.highdim.moments.evidence import Evidence, evidence_of
from jaxmom.highdim.moments.radii import estimate_radii
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Leading, Moments, Slopes, Statistics, Strategy
from jaxmom.highdim.moments.unequal import Residuals, rowwise_noise
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import Covariates, Prepared, by_row, prepare_for
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.links import Link, LinkLike, as_link, logit, probit
from jaxmom.numerics.arrays import as_array, cast, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage

#: The methods that solve score equations.
SCORES = ("score", "reduced")
# Up to this many outcomes, a mixed model finds the correlations of each one's slopes.
_JOINT_OUTCOMES = 16


def glm(
    X: Covariates,
    y: ArrayLike,
    *,
    link: LinkLike | None = None,
    covariance: Strategy | None = None,
    method: str | None = None,
    heavy_tails: bool | None = None,
    index_shape: bool | None = None,
    adjust: ArrayLike | None = None,
    fixed_columns: Sequence[int] | Array | None = None,
    separated: Sequence[int] | None = None,
    index_mean: ArrayLike | None = None,
    covariate_mean: ArrayLike | None = None,
    prevalence: ArrayLike | None = None,
    variance: Bootstrap | None = None,
    where: ArrayLike | None = None,
    plan: Plan | None = None,
) -> GLMFit:
    """Fits E[y | X] = φ(b + αᵀX) by the method of moments.

    It solves m = f₀(λ, γ²) and Q = f₁²γ², the poster's (7), and then takes α = B/f₁, its (9).
    The index b + αᵀX must be close to normal, as it is when many covariates contribute.

    Args:
        X: n x p, or the result of `prepare`.
        y: n, or n x K for K separate outcomes.
        link: a `Link` or a JAX function of the index. The default is logit, or probit with a
            `prevalence`.
        covariance: how to handle Σ. The default is `FullSample()`, or from p near n `Spectral()`.
        method: "score" solves Xᵀ(y − φ) = 0 instead, which suits any X when p is small against n.
            "reduced" takes the first-order bias off those equations, and so suits a larger p.
        heavy_tails: whether to let the index's variance differ between rows, as their lengths do.
        index_shape: whether to estimate the index's distribution on these rows, in place of any
            assumption about it. It needs `FullSample` or `Spectral`, and a binary link.
        adjust: n x q fixed covariates, of any distribution. They stay out of the signal.
        fixed_columns: positions of columns of X to treat as fixed, but count in the signal.
        separated: positions of columns that may decide the response in some rows. Any that does
            gets a one-sided interval.
        index_mean: λ, if it is known. The poster's Case I is 0.
        covariate_mean: μ, if it is known. The intercept is then λ − αᵀμ.
        prevalence: the population's share of cases, if the sample is a case-control one.
        variance: a `Bootstrap`, in place of the closed form.
        where: n booleans. The fit is that of the rows that they mark; the others may hold NaN.
        plan: a host fit's `plan`, for each option that is not given here.

    Returns:
        A `GLMFit` with status `OK`, `NO_SIGNAL` or `SATURATED`, or NaN with the reason.
    """
    plan = (plan or Plan()).given(
        link=link,
        method=method,
        heavy_tails=heavy_tails,
        index_shape=index_shape,
        fixed_columns=fixed_columns,
        separated=None if separated is None else tuple(separated),
        index_mean=index_mean,
        covariate_mean=covariate_mean,
        prevalence=prevalence,
        variance=variance,
    )
    y, link = as_array(y), link_of(plan)
    prepared = prepare_for(X, plan, y, covariance=covariance, adjust=adjust, where=where)
    _check_options(prepared, plan, link)
    y = by_row("y", y, prepared.X.shape[0], matrix=True)
    if plan.method in SCORES:
        fit = _by_score(prepared, plan, link)
    else:
        fit = functools.partial(_fit_by_moments, prepared, plan, link, math.prod(y.shape[1:]))
    if plan.separated:
        fit = allowing_separation(fit, prepared, plan, link)
    return for_each_outcome(fit, y)


def _by_score(prepared: Prepared, plan: Plan, link: Link) -> Callable[[Array], GLMFit]:
    regression = prepared.least_squares(f'method="{plan.method}"')
    Z, regression = regression.whitened(), regression.without_X()
    reduced = plan.method == "reduced" and not link.linear

    def fit(y: Array) -> GLMFit:
        W, moments = response_moments(prepared, link, y)
        found = fit_score(reduced, regression, Z, link, y, W, moments, plan.variance)
        return dataclasses.replace(found, row_norms=moments.row_norms)

    return fit


def link_of(plan: Plan) -> Link:
    """Logit by default; probit for a case-control sample, whose usual liability is normal."""
    if plan.link is None:
        return logit if plan.prevalence is None else probit
    return as_link(plan.link)


def _check_options(prepared: Prepared, plan: Plan, link: Link) -> None:
    """Raises `InputError` for options that cannot be used together."""
    if plan.method not in (None, "moments", *SCORES):
        raise InputError(f'method must be "moments", "score" or "reduced"; got {plan.method!r}.')
    offered = prepared.design.least_squares() is not None or prepared.design.has_form
    if plan.index_shape and (obstacle := shape_obstacle(plan, link, offered)):
        raise InputError(f"index_shape {obstacle}.")
    if plan.method in SCORES and (unusable := moment_options(plan, prepared.rows.from_X)):
        raise InputError(f'method="{plan.method}" cannot use {unusable[0]}. Use method="moments".')
    if plan.index_mean is not None and plan.prevalence is not None:
        raise InputError("index_mean cannot be used with prevalence, which determines it.")
    means = [name for name in plan.stated() if name != "prevalence"]
    if means and prepared.rows.width > 1:
        raise InputError(f"{means[0]} cannot be used with fixed covariates.")
    if plan.prevalence is not None:
        link.require_probability("prevalence= and a binary response,")


def moment_options(plan: Plan, fixed_columns: int) -> list[str]:
    """The options that are set, and that only the moment method has."""
    flags = {"heavy_tails": plan.heavy_tails, "index_shape": plan.index_shape}
    flags["fixed_columns"] = fixed_columns > 0
    return plan.stated() + [name for name, is_set in flags.items() if is_set]


def shape_obstacle(plan: Plan, link: Link, offered: bool) -> str | None:
    """Why `index_shape` cannot be used, if it cannot, with a design that has it on offer or not."""
    if not offered:
        return "needs the FullSample or Spectral strategy"
    if link.latent_variance is None:
        return "needs the logit, probit or cloglog link"
    if plan.heavy_tails or plan.index_mean is not None or plan.prevalence is not None:
        return "cannot be used with heavy_tails, index_mean or prevalence"
    return None


def response_moments(
    prepared: Prepared,
    link: Link,
    y: Array,
    prevalence: ArrayLike | None = None,
    variance: Bootstrap | None = None,
) -> tuple[Array, Moments]:
    """One response less its fit on any fixed covariates (n x 1), and the response's moments."""
    rows = prepared.rows
    if rows.width == 1 or link.linear:
        W = y.astype(rows.dtype).reshape(-1, 1)
        return W, prepared.moments(W, variance)
    W, taken = fit_fixed(link, rows, y, None, cast(prevalence, rows.dtype))
    moments = prepared.moments(W, variance)

    def restore(statistics: Statistics) -> Statistics:
        mean = statistics.mean + jnp.broadcast_to(taken, statistics.mean.shape)
        return dataclasses.replace(statistics, mean=mean)

    replicates = moments.replicates and restore(moments.replicates)
    return W, dataclasses.replace(
        moments, statistics=restore(moments.statistics), replicates=replicates
    )


def _fit_by_moments(prepared: Prepared, plan: Plan, link: Link, outcomes: int, y: Array) -> GLMFit:
    rows, design = prepared.rows, prepared.design
    W, moments = response_moments(prepared, link, y, plan.prevalence, plan.variance)
    moment_map = MomentMap.on(
        rows,
        link,
        radii=estimate_radii(moments.row_norms) if plan.heavy_tails and not link.linear else None,
        index_mean=plan.index_mean,
        prevalence=plan.prevalence,
        stretch_power=None if plan.prevalence is None else design.stretch_power(W),
    )
    joint = outcomes <= _JOINT_OUTCOMES or not design.has_form
    evidence, slopes = evidence_of(rows, moments).without_draws(), design.slopes(moments, joint)
    correction = bias = bound = noise = fixed_rows = None
    if slopes is not None and (residuals := slopes.residuals) is not None:
        if (noise := slopes.rowwise) is None and (weights := design.slope_weights(slopes)):
            noise = rowwise_noise(weights, residuals, slopes.noise, joint=outcomes == 1)
        if rows.width > 1:
            fixed_rows = _fixed_rows(link, rows, y, W, residuals)
        slopes = dataclasses.replace(slopes, residuals=None, rowwise=None)
    if plan.index_shape and design.has_form:
        correction = form_correction(design.form(moments, PAIRS), moment_map, rows, y, W)
    elif plan.index_shape:
        correction, bias = shape_correction(prepared.least_squares("index_shape"), moment_map, y, W)
    index = fit_index(dataclasses.replace(moment_map, correction=correction), evidence, rows.from_X)
    if slopes is not None and correction is not None and bias is not None:
        slopes = _debias(slopes, bias, correction, index)
    if (below := design.lower_bound()) is not None:
        bounding = dataclasses.replace(prepared, design=below)
        least = response_moments(bounding, link, y, plan.prevalence, plan.variance)[1]
        bound = fit_index(moment_map, evidence_of(rows, least).without_draws(), rows.from_X).signal
    mean = cast(plan.covariate_mean, rows.dtype)
    parts = slopes, noise, fixed_rows, rows.transform, prepared.fixed_columns, mean
    bare = dataclasses.replace(index, signal=dataclasses.replace(index.signal, test=None))
    fit = assemble(link.latent_variance, bare, evidence, *parts)
    return dataclasses.replace(
        with_signal(fit, index.signal),
        uncertainty=fit.uncertainty if joint else None,
        signal_lower_bound=bound,
        leading_signal=moments.leading and _leading_signal(moments.leading, index, evidence),
        replicates=moments.replicates,
        row_norms=moments.row_norms,
    )


@stage
def _fixed_rows(link: Link, rows: Rows, y: Array, W: Array, residuals: Residuals) -> FixedRows:
    working = rows.keep(link.working_variance(rows.keep(y.astype(W.dtype) - W[:, 0])))
    return FixedRows(rows, rows.residualise(W)[1][:, 0], residuals, working)


@stage
def _leading_signal(leading: Leading, index: IndexFit, evidence: Evidence) -> LeadingSignal:
    """The leading directions' part of Q, on the signal's scale."""
    quadratic, slope = evidence.statistics.quadratic[0, 0], index.values.slope
    own = index.values.signal - index.values.returned_signal
    factor = jnp.where(index.status == Status.OK, safe_divide(own, quadratic), slope**-2)
    value = jnp.maximum(leading.value, 0) * factor
    relative = index.covariance.between(index.jacobian.slope, index.jacobian.slope) / slope**2
    se = safe_sqrt((leading.se * factor) ** 2 + 4 * value**2 * relative)
    ended = jnp.where(index.status == Status.SATURATED, jnp.inf, jnp.nan)
    value, se = (jnp.where(index.status < Status.SATURATED, x, ended) for x in (value, se))
    return LeadingSignal(value, se, leading.z, leading.count, leading.share, leading.crowded)


@stage
def _debias(slopes: Slopes, bias: Array, correction: Correction, index: IndexFit) -> Slopes:
    weights = correction.weights(index.values.signal - index.values.returned_signal)
    return dataclasses.replace(slopes, value=slopes.value - matmul(weights, bias))
