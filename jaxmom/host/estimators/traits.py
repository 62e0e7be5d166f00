"""`jaxmom.signal_covariance`: the checks, the links, the fit and its description."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxmom import core
from jaxmom.highdim.checks.missingness import predictability
from jaxmom.highdim.moments.seam import Strategy
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.traits.estimator import CovarianceFit, link_pair
from jaxmom.host.data.inputs import Inputs, check_inputs
from jaxmom.host.data.parts import Data
from jaxmom.host.data.responses import MIN_ROWS, Response, check_response, resolve_link
from jaxmom.host.estimators.fitting import Fitting, every_estimate, refuse_separation
from jaxmom.host.policy import PREDICTABLE
from jaxmom.host.results.result import Result
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.links import Link, LinkLike, identity, logit

TITLE = "Covariance of two traits' signals"


def signal_covariance(
    X: Data,
    y1: Data = None,
    y2: Data = None,
    *,
    link: str | LinkLike | Sequence[str | LinkLike | None] | None = None,
    covariance: Strategy | None = None,
    adjust: Data = None,
    heavy_tails: bool | None = None,
    variance: Bootstrap | None = None,
    data: Data = None,
    where: Data = None,
    missing: str = "raise",
    dtype: DTypeLike | None = None,
) -> Result:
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
        where: a boolean for each row, or such a column's name. The fit is that of those rows.
        missing: "raise", or "drop" to remove rows with a missing covariate.
        dtype: to compute in: float64 by default, or float32.

    Raises:
        InputError: if the data or the options cannot be used.
        EstimationError: if the equations have no solution.
    """
    given = {"y1": y1, "y2": y2}
    inputs = check_inputs(
        X,
        given,
        adjust=adjust,
        data=data,
        where=where,
        missing=missing,
        dtype=dtype,
        unobserved=given,
    )
    responses = [inputs.responses[role].single(role) for role in given]
    links = tuple(_checked_link(inputs, *x) for x in zip(responses, link_pair(link), strict=True))
    asked = Plan(links, covariance, heavy_tails=heavy_tails, variance=variance)
    fitting = Fitting("traits", inputs, asked)
    responses = [fitting.inputs.responses[role] for role in given]
    seen = [~np.isnan(x.values) for x in responses]
    with fitting.computing():
        fitting.weigh_refining(np.column_stack([x.values for x in responses]))
        attempt = fitting.run(core.signal_covariance, *(x.values for x in responses))
        fitting.raise_failure(
            Status(int(attempt.fit.status)),
            "No index gives a trait's mean. Check that each link is increasing, and that the fixed "
            "covariates together do not separate a trait's cases.",
        )
        notes = _notes(attempt.fit, responses)
        if not np.all(seen):
            indicators: Any = np.column_stack(seen).astype(inputs.dtype)
            flagged = np.asarray(predictability(attempt.prepared.moments(indicators))) > PREDICTABLE
            notes += [
                f"X predicts in which rows {response.names[0]} is observed, and the estimates "
                "assume that it does not. Put whatever decides that in adjust=."
                for response in itertools.compress(responses, flagged)
            ]
    head: dict[str, object] = {
        f"Trait {k + 1}": f"{response.labelled[0]}, {links[k].name} link, in {seen[k].sum()} rows"
        for k, response in enumerate(responses)
    }
    head["Rows with both"] = int(np.all(seen, axis=0).sum())
    return fitting.result(attempt, head, notes, title=TITLE, sections=every_estimate(attempt.fit))


def _checked_link(inputs: Inputs, response: Response, given: Any) -> Link:
    y = response.values
    default = logit if np.isin(y[~np.isnan(y)], (0, 1)).all() else identity
    link = default if given is None else resolve_link(given, response)
    check_response(response, link, MIN_ROWS + len(inputs.adjust_names))
    advice = "Remove it, or set the trait to NaN in the rows that it decides."
    refuse_separation(inputs, y, link, f" of {response.names[0]!r}. {advice}")
    return link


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
