"""`jaxmom.signal_covariance`: the checks, the links and the fit."""

import dataclasses
from statistics import NormalDist
from typing import Any

import numpy as np

from jaxmom.errors import EstimationError, InputError
from jaxmom.highdim.traits.estimator import CovarianceFit, fit_moments, link_pair, trait_moments
from jaxmom.host.data.inputs import Inputs, check_inputs
from jaxmom.host.data.responses import MIN_ROWS, Response, check_response, resolve_link
from jaxmom.host.diagnostics import diagnose
from jaxmom.host.dominance import separates
from jaxmom.host.estimators.fitting import (
    Prepared,
    check_variance,
    computing,
    prepare_inputs,
    raise_failure,
)
from jaxmom.host.method import Method
from jaxmom.host.results.joint_result import JointResult, labelled, single
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.links import Link, identity, logit
from jaxmom.numerics.arrays import to_numpy

# The chance of noting that X predicts which rows are observed, when it does not.
_FALSE_ALARMS = 0.001


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class CovarianceResult(JointResult, CovarianceFit):
    """A `CovarianceFit` in NumPy, with a summary."""

    title = "Covariance of two traits' signals"


def signal_covariance(
    X: Any,
    y1: Any = None,
    y2: Any = None,
    *,
    link: Any = None,
    covariance: Any = None,
    adjust: Any = None,
    heavy_tails: bool | None = None,
    variance: Bootstrap | None = None,
    data: Any = None,
    missing: str = "raise",
    dtype: Any = None,
) -> CovarianceResult:
    """Estimates the correlation of two traits' indices in X: for genotypes, the genetic one.

    Args:
        X: an array, a DataFrame or a file's path; or "y1 + y2 ~ covariates", with `data`.
        y1, y2: the traits or their columns' names. Each may be NaN in rows of its own.
        link: one link for both traits, or a pair. By default "logit" for a trait of 0 and 1, and
            otherwise "identity".
        covariance: a strategy, as for `glm`. By default Σ is unknown.
        adjust: a few fixed covariates of any distribution. They stay out of the signals.
        heavy_tails: whether to correct for heavy-tailed rows. By default, if X has them.
        variance: a `Bootstrap`, in place of the closed form.
        data: a table in which to look up names.
        missing: "raise", or "drop" to remove rows with a missing covariate.
        dtype: float32 or float64. By default float64, unless X is float32.

    Raises:
        InputError: if the data or the options cannot be used.
        EstimationError: if the equations have no solution.
    """
    given = {"y1": y1, "y2": y2}
    inputs = check_inputs(
        X, given, adjust=adjust, data=data, missing=missing, dtype=dtype, unobserved=given
    )
    check_variance(variance)
    responses = [single(inputs, role) for role in given]
    with computing(inputs, covariance):
        pairs = zip(responses, link_pair(link), strict=True)
        links = [_checked_link(inputs, *pair) for pair in pairs]
        prepared = prepare_inputs(inputs, covariance)
        ys = [response.values for response in responses]
        moments, traits = trait_moments(prepared.design, prepared.fixed.basis, links, ys, variance)
        diagnostics = diagnose(prepared, moments.row_norms)
        wanted = diagnostics.heavy_tails if heavy_tails is None else heavy_tails
        corrected = wanted and not all(one.linear for one in links)
        fit = to_numpy(fit_moments(moments, traits, corrected))
        if fit.status == Status.OUT_OF_RANGE:
            raise EstimationError(
                "No index gives a trait's mean. Check that each link is increasing, and that the "
                "fixed covariates together do not separate a trait's cases."
            )
        raise_failure(Status(int(fit.status)), prepared)
        notes = _notes(fit, responses) + _selection_notes(prepared, responses)
    used = Method.of("moments", prepared.strategy, corrected, variance=variance)
    return CovarianceResult.of(fit, prepared, used, diagnostics, _facts(responses, links), notes)


def _checked_link(inputs: Inputs, response: Response, given: Any) -> Link:
    seen = ~np.isnan(response.values)
    y = response.values[seen]
    default = logit if np.isin(y, (0, 1)).all() else identity
    link = default if given is None else resolve_link(given)
    check_response(response, link, MIN_ROWS + len(inputs.adjust_names))
    for j, name in enumerate(inputs.adjust_names):
        assert inputs.adjust is not None
        if not link.linear and separates(inputs.adjust[seen, j], y, link):
            raise InputError(
                f"The fixed covariate {name!r} separates the cases of {response.names[0]!r}. "
                "Remove it, or set the trait to NaN in the rows that it decides."
            )
    return link


def _facts(responses: list[Response], links: list[Link]) -> dict[str, Any]:
    seen = [~np.isnan(response.values) for response in responses]
    facts: dict[str, Any] = {
        f"Trait {k + 1}": f"{labelled(response)}, {link.name} link, in {seen[k].sum()} rows"
        for k, (response, link) in enumerate(zip(responses, links, strict=True))
    }
    return facts | {"Rows with both": int((seen[0] & seen[1]).sum())}


def _notes(fit: CovarianceFit, responses: list[Response]) -> list[str]:
    notes = [
        "correlation and covariance are those of the two indices. conditional_covariance is what "
        "the traits share beyond X, and naive is the correlation of the traits themselves."
    ]
    for response, signal in zip(responses, (fit.signal1, fit.signal2), strict=True):
        name = response.names[0]
        if signal.value == 0:
            notes.append(f"{name} shows no signal, so the correlation could be anything.")
        if np.isinf(signal.value):
            notes.append(
                f"{name} fits an infinitely strong signal, so the covariance has no finite scale. "
                "Its p-value and the correlation still hold."
            )
    if np.isnan(fit.naive.value):
        notes.append("Too few rows have both traits to give conditional_covariance or naive.")
    return notes


def _selection_notes(prepared: Prepared, responses: list[Response]) -> list[str]:
    """A note for each trait whose observed rows X can predict, against the method's assumption."""
    observed = np.column_stack([~np.isnan(response.values) for response in responses])
    if observed.all():
        return []
    indicators: Any = observed.astype(prepared.inputs.dtype)
    moments = to_numpy(prepared.design.moments(indicators))
    statistics, errors = moments.statistics, np.sqrt(abs(moments.covariance.diagonal()[[-4, -1]]))
    clear = statistics.quadratic.diagonal() > -NormalDist().inv_cdf(_FALSE_ALARMS) * errors
    # Where the fixed covariates decide which rows are observed, only rounding error is left.
    varies = statistics.spread.diagonal() > np.finfo(errors.dtype).eps
    return [
        f"X predicts in which rows {response.names[0]} is observed, and the estimates assume that "
        "it does not. Put whatever decides that in adjust=."
        for response, flagged in zip(responses, clear & varies, strict=True)
        if flagged
    ]
