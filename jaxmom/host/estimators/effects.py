"""`jaxmom.missing_mean` and `jaxmom.treatment_effect`: the checks, the fit and its description."""

import dataclasses

import numpy as np
from jax.typing import DTypeLike

from jaxmom import core
from jaxmom.errors import InputError
from jaxmom.highdim.moments.seam import Strategy
from jaxmom.highdim.plan import Plan
from jaxmom.host.data.arms import oriented
from jaxmom.host.data.inputs import Inputs, check_inputs
from jaxmom.host.data.parts import Data, row_label
from jaxmom.host.data.responses import MIN_ROWS, resolve_link
from jaxmom.host.estimators.effect_notes import effect_notes, refuse_unseen
from jaxmom.host.estimators.fitting import Fitting, every_estimate, with_dominant
from jaxmom.host.results.result import Result
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.links import LinkLike, as_link, identity
from jaxmom.numerics.arrays import to_numpy

#: Each summary's title, and the estimates for which 0 is no hypothesis.
MEAN = "Mean of an outcome that is missing at random", ("mean", "naive")
EFFECT = "Treatment effect", ("mean_treated", "mean_control")


def missing_mean(
    X: Data,
    y: Data = None,
    *,
    observed: Data = None,
    link: str | LinkLike = "logit",
    covariance: Strategy | None = None,
    method: str | None = None,
    heavy_tails: bool | None = None,
    adjust: Data = None,
    variance: Bootstrap | None = None,
    data: Data = None,
    where: Data = None,
    missing: str = "raise",
    dtype: DTypeLike | None = None,
) -> Result:
    """Estimates the mean of y over all rows, where X decides the chance that y is observed.

    Args:
        X: an array, a DataFrame or a file's path; or a formula, with `data`.
        y: the outcome or its column's name, with NaN where it is unobserved.
        observed: an indicator or its column's name. y is then ignored wherever that is 0.
        link: of the chance of being observed: "logit", "probit", "cloglog" or a function.
        covariance: a strategy, as for `glm`. By default Σ is unknown.
        method: "doubly_robust", "balanced" or "moments". By default the first of these that the
            numbers of covariates and of observed rows allow, or the last if `covariance` is given.
        heavy_tails: whether the moments are corrected for heavy-tailed rows. By default, if X has
            them.
        adjust: a few fixed covariates of any distribution, beside those in X.
        variance: a `Bootstrap`, in place of the closed form.
        data: a table in which to look up names.
        where: a boolean for each row, or such a column's name. The fit is that of those rows.
        missing: "raise", or "drop" to remove rows with a missing covariate or indicator.
        dtype: to compute in: float64 by default, or float32.

    Raises:
        InputError: if the data or the options cannot be used.
        EstimationError: if the equations have no solution.
    """
    inputs = _check(X, {"y": y}, observed, adjust, data, where, missing, dtype)
    return _fit(
        inputs, Plan(resolve_link(link), covariance, method, heavy_tails, variance=variance)
    )


def treatment_effect(
    X: Data,
    treated: Data = None,
    y: Data = None,
    *,
    treated_label: str | None = None,
    observed: Data = None,
    link: str | LinkLike = "logit",
    covariance: Strategy | None = None,
    method: str | None = None,
    heavy_tails: bool | None = None,
    adjust: Data = None,
    variance: Bootstrap | None = None,
    data: Data = None,
    where: Data = None,
    missing: str = "raise",
    dtype: DTypeLike | None = None,
) -> Result:
    """Estimates the effect of a binary treatment on y, where X holds every confounder.

    For an outcome of 0 and 1, it also gives the marginal risk ratio and odds ratio.

    Args:
        X: as in `missing_mean`. A formula is "y ~ covariates" if `treated` is given, and otherwise
            "treated + y ~ covariates".
        treated: 0 and 1, booleans or two labels; or their column's name.
        treated_label: which label is the treated arm's, where words like "placebo" do not say.
        y, observed, covariance, method, heavy_tails, adjust, variance, data, where, missing, dtype:
            as in `missing_mean`. A row whose outcome is unobserved still counts in the population.
        link: of the chance of treatment, and of the chance of being observed.

    Raises:
        InputError: if the data or the options cannot be used.
        EstimationError: if the equations have no solution.
    """
    inputs = _check(X, {"treated": treated, "y": y}, observed, adjust, data, where, missing, dtype)
    inputs = _oriented(inputs, "treated", treated_label)
    return _fit(
        inputs, Plan(resolve_link(link), covariance, method, heavy_tails, variance=variance)
    )


def _oriented(inputs: Inputs, role: str, label: str | None = None) -> Inputs:
    """The inputs, with 1 in that indicator for the label that means it."""
    if role not in inputs.responses:
        return inputs
    response = oriented(inputs.responses[role].single(role), role, label)
    return dataclasses.replace(inputs, responses=inputs.responses | {role: response})


def _check(
    X: Data,
    given: dict[str, Data],
    observed: Data,
    adjust: Data,
    data: Data,
    where: Data,
    missing: str,
    dtype: DTypeLike | None,
) -> Inputs:
    given = given if observed is None else given | {"observed": observed}
    inputs = check_inputs(
        X,
        given,
        adjust=adjust,
        data=data,
        where=where,
        missing=missing,
        dtype=dtype,
        unobserved=("y",),
    )
    return _oriented(inputs, "observed")


def _fit(inputs: Inputs, asked: Plan) -> Result:
    y, treated, link = _outcome(inputs), _indicator(inputs, "treated"), as_link(asked.link)
    seen, fewest = ~np.isnan(y), _smaller_arm(inputs, y, treated)
    binary, complete = bool(np.isin(y[seen], (0, 1)).all()), treated is not None and seen.all()
    plan = asked.given(binary=binary, complete=bool(complete))
    fitting = Fitting("effect", inputs, plan, fewest=fewest, seen=int(seen.sum()))
    if fitting.inputs is not inputs:
        return _fit(fitting.inputs, asked)
    selected, shares = (seen if treated is None else treated).astype(inputs.dtype), {}
    names = inputs.adjust_names + inputs.names
    with fitting.computing():
        is_open = asked.method is None and not asked.heavy_tails
        if is_open and fitting.plan().method == "moments" and not selected.all():
            selection = to_numpy(core.glm(fitting.prepared, selected, link=identity))
            shares = fitting.dominant(selection, selected, identity)
            fitting.check_rows(selection.row_norms)
        if treated is None:
            fitting.weigh_refining(y)
            attempt = fitting.run(core.missing_mean, y)
        else:
            attempt = fitting.run(core.treatment_effect, treated, y)
    refuse_unseen(attempt, names)
    fitting.raise_failure(
        Status(int(attempt.fit.status)),
        f"The {link.name} link cannot give the shares of rows that are treated or observed. Check "
        "that it is increasing, and runs from 0 to 1.",
    )
    if shares:
        attempt = with_dominant(attempt, shares, inputs.names)
    notes = list(effect_notes(attempt, names, bool(seen.all())))
    head = {
        "Outcome": f"{inputs.responses['y'].labelled[0]}, observed in {seen.sum()} of {len(y)} rows"
    }
    title, untested = MEAN
    if treated is not None:
        name = inputs.responses["treated"].labelled[0]
        head["Treatment"] = f"{name}, in {int(treated.sum())} of {len(y)} rows"
        title, untested = EFFECT
    sections = every_estimate(attempt.fit, untested)
    return fitting.result(
        attempt, head | {"Link": link.name}, notes, title=title, sections=sections
    )


def _indicator(inputs: Inputs, role: str) -> np.ndarray | None:
    if role not in inputs.responses:
        return None
    response = inputs.responses[role].single(role)
    if (other := ~np.isin(response.values, (0, 1))).any():
        first = int(other.argmax())
        raise InputError(
            f"{role} must hold 0 and 1, booleans or two labels, but {response.names[0]!r} is "
            f"{response.values[first]:g} in row {row_label(first, inputs.sample.rows)}."
        )
    return response.values


def _outcome(inputs: Inputs) -> np.ndarray:
    """y, with NaN wherever it is unobserved."""
    y, observed = inputs.responses["y"].single("y"), _indicator(inputs, "observed")
    if observed is None:
        return y.values
    if (absent := np.isnan(y.values) & (observed == 1)).any():
        row = row_label(int(absent.argmax()), inputs.sample.rows)
        raise InputError(
            f"The outcome {y.names[0]!r} is missing in row {row}, which observed= marks as "
            "observed."
        )
    return np.where(observed == 1, y.values, np.nan)


def _smaller_arm(inputs: Inputs, y: np.ndarray, treated: np.ndarray | None) -> int:
    """How many outcomes the smaller arm has observed. Refuses an arm with too few."""
    name, arms = inputs.responses["y"].names[0], {"sample": y}
    if treated is not None:
        arms = {"treated arm": y[treated == 1], "control arm": y[treated == 0]}
    for arm, values in arms.items():
        if not len(values):
            raise InputError(
                f"The {arm} has no rows: {inputs.responses['treated'].names[0]!r} is the same in "
                "every row. An effect needs both treated and untreated rows."
            )
        arms[arm] = values = values[~np.isnan(values)]
        if len(values) < MIN_ROWS:
            raise InputError(
                f"The {arm} has {len(values) or 'no'} observed values of the outcome {name!r}, and "
                f"its mean needs at least {MIN_ROWS}."
            )
    if np.nanmin(y) == np.nanmax(y):
        raise InputError(
            f"The outcome {name!r} is constant ({np.nanmin(y):g} wherever it is observed). Check "
            "that it is the right column."
        )
    return min(map(len, arms.values()))
