"""`jaxmom.missing_mean` and `jaxmom.treatment_effect`: the checks, the method and the fit."""

import dataclasses
from typing import Any

import numpy as np

from jaxmom.errors import EstimationError, InputError
from jaxmom.highdim.covariance.full_sample import FullSampleDesign
from jaxmom.highdim.effects.doubly_robust import fit_doubly_robust
from jaxmom.highdim.effects.estimators import check_method, fit_moments, make_study, study_moments
from jaxmom.highdim.effects.fit import EffectFit, MeanFit
from jaxmom.highdim.effects.outcomes import Study
from jaxmom.host.data.inputs import Inputs, check_inputs
from jaxmom.host.data.parts import row_label
from jaxmom.host.data.responses import MIN_ROWS, resolve_link
from jaxmom.host.diagnostics import Diagnostics, diagnose
from jaxmom.host.effects_method import choose_method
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
from jaxmom.numerics.arrays import to_numpy


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class MeanResult(JointResult, MeanFit):
    """A `MeanFit` in NumPy, with a summary."""

    title = "Mean of an outcome that is missing at random"
    untested = ("mean", "naive")


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class EffectResult(JointResult, EffectFit):
    """An `EffectFit` in NumPy, with a summary."""

    title = "Treatment effect"
    untested = ("mean_treated", "mean_control")


def missing_mean(
    X: Any,
    y: Any = None,
    *,
    observed: Any = None,
    link: Any = "logit",
    covariance: Any = None,
    method: str | None = None,
    heavy_tails: bool | None = None,
    variance: Bootstrap | None = None,
    data: Any = None,
    missing: str = "raise",
    dtype: Any = None,
) -> MeanResult:
    """Estimates the mean of y over all rows, where X decides the chance that y is observed.

    Args:
        X: an array, a DataFrame or a file's path; or a formula, with `data`.
        y: the outcome or its column's name, with NaN where it is unobserved.
        observed: an indicator or its column's name. y is then ignored wherever that is 0.
        link: of the chance of being observed: "logit", "probit", "cloglog" or a function.
        covariance: a strategy, as for `glm`. By default Σ is unknown.
        method: "moments" or "doubly_robust". By default the second, if covariates are few against
            the observed rows and no `covariance` is given.
        heavy_tails: whether the moments are corrected for heavy-tailed rows. By default, if X has
            them.
        variance: a `Bootstrap`, in place of the closed form.
        data: a table in which to look up names.
        missing: "raise", or "drop" to remove rows with a missing covariate or indicator.
        dtype: float32 or float64. By default float64, unless X is float32.

    Raises:
        InputError: if the data or the options cannot be used.
        EstimationError: if the equations have no solution.
    """
    inputs = _check(X, {"y": y}, observed, data, missing, dtype)
    return _fit(inputs, link, covariance, method, heavy_tails, variance)


def treatment_effect(
    X: Any,
    treated: Any = None,
    y: Any = None,
    *,
    observed: Any = None,
    link: Any = "logit",
    covariance: Any = None,
    method: str | None = None,
    heavy_tails: bool | None = None,
    variance: Bootstrap | None = None,
    data: Any = None,
    missing: str = "raise",
    dtype: Any = None,
) -> EffectResult:
    """Estimates the effect of a binary treatment on y, where X holds every confounder.

    For an outcome of 0 and 1, it also gives the marginal risk ratio and odds ratio.

    Args:
        X: as in `missing_mean`. A formula is "y ~ covariates" if `treated` is given, and otherwise
            "treated + y ~ covariates".
        treated: 0 and 1, booleans or two labels; or their column's name.
        y, observed, covariance, method, heavy_tails, variance, data, missing, dtype: as in
            `missing_mean`. A row whose outcome is unobserved still counts towards the population.
        link: of the chance of treatment, and of the chance of being observed.

    Raises:
        InputError: if the data or the options cannot be used.
        EstimationError: if the equations have no solution.
    """
    inputs = _check(X, {"treated": treated, "y": y}, observed, data, missing, dtype)
    return _fit(inputs, link, covariance, method, heavy_tails, variance)


def _check(X: Any, given: dict, observed: Any, data: Any, missing: str, dtype: Any) -> Inputs:
    given = given if observed is None else given | {"observed": observed}
    return check_inputs(X, given, data=data, missing=missing, dtype=dtype, unobserved=("y",))


def _fit(
    inputs: Inputs,
    link: Any,
    covariance: Any,
    method: str | None,
    heavy_tails: bool | None,
    variance: Bootstrap | None,
) -> Any:
    check_variance(variance)
    y, treated = _outcome(inputs), _indicator(inputs, "treated")
    seen = ~np.isnan(y)
    arms = _arms(inputs, y, treated)
    binary = bool(np.isin(y[seen], (0, 1)).all())
    with computing(inputs, covariance):
        complete = True if treated is not None and seen.all() else None
        study = make_study(y, complete, treated, resolve_link(link), binary)
        prepared = prepare_inputs(inputs, covariance)
        check_method(prepared.design, method or "moments", bool(heavy_tails))
        dominant = {}
        if method is None and not heavy_tails:
            selected = seen if treated is None else treated
            method, dominant = choose_method(
                prepared, selected, min(map(len, arms.values())), binary
            )
        if method == "doubly_robust":
            assert isinstance(prepared.design, FullSampleDesign)
            diagnostics = diagnose(prepared, prepared.design.row_norms)
            fit = to_numpy(fit_doubly_robust(prepared.design, study, variance))
            used = Method.of("doubly_robust", prepared.strategy, variance=variance)
        else:
            fit, diagnostics, corrected = _fit_moments(prepared, study, heavy_tails, variance)
            used = Method.of("moments", prepared.strategy, corrected, variance=variance)
    if fit.status == Status.OUT_OF_RANGE:
        raise EstimationError(
            f"The {study.link.name} link cannot give the shares of rows that are treated or "
            "observed. Check that it is increasing, and runs from 0 to 1."
        )
    raise_failure(Status(int(fit.status)), prepared)
    result = MeanResult if treated is None else EffectResult
    facts, notes = _facts(inputs, study, arms), _notes(fit, seen)
    if dominant:
        diagnostics = dataclasses.replace(diagnostics, dominant=dominant)
    if dominant and used.estimator == "moments":
        notes.append(
            f"The moments assume a normal index, which {', '.join(dominant)} breaks, so the "
            "estimate may be biased. Fit each level of such a column apart, or use fewer columns."
        )
    return result.of(fit, prepared, used, diagnostics, facts, notes)


def _fit_moments(
    prepared: Prepared, study: Study, heavy_tails: bool | None, variance: Bootstrap | None
) -> tuple[Any, Diagnostics, bool]:
    moments, arms = study_moments(prepared.design, study, prepared.inputs.dtype, variance)
    diagnostics = diagnose(prepared, moments.row_norms)
    corrected = diagnostics.heavy_tails if heavy_tails is None else heavy_tails
    return to_numpy(fit_moments(study, moments, arms, corrected)), diagnostics, corrected


def _indicator(inputs: Inputs, role: str) -> np.ndarray | None:
    if role not in inputs.responses:
        return None
    response = single(inputs, role)
    if (other := ~np.isin(response.values, (0, 1))).any():
        first = int(other.argmax())
        raise InputError(
            f"{role} must hold 0 and 1, booleans or two labels, but {response.names[0]!r} is "
            f"{response.values[first]:g} in row {row_label(first, inputs.rows)}."
        )
    return response.values


def _outcome(inputs: Inputs) -> np.ndarray:
    """y, with NaN wherever it is unobserved."""
    y, observed = single(inputs, "y"), _indicator(inputs, "observed")
    if observed is None:
        return y.values
    if (absent := np.isnan(y.values) & (observed == 1)).any():
        raise InputError(
            f"The outcome {y.names[0]!r} is missing in row "
            f"{row_label(int(absent.argmax()), inputs.rows)}, which observed= marks as observed."
        )
    return np.where(observed == 1, y.values, np.nan)


def _arms(inputs: Inputs, y: np.ndarray, treated: np.ndarray | None) -> dict[str, np.ndarray]:
    """Each arm's observed outcomes. Refuses an arm with too few."""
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
    return arms


def _facts(inputs: Inputs, study: Study, arms: dict[str, np.ndarray]) -> dict[str, Any]:
    n, observed = len(study.y), sum(map(len, arms.values()))
    facts = {"Outcome": f"{labelled(inputs.responses['y'])}, observed in {observed} of {n} rows"}
    if study.treated is not None:
        count = int(study.treated.sum())
        facts["Treatment"] = f"{labelled(inputs.responses['treated'])}, in {count} of {n} rows"
    return facts | {"Link": study.link.name}


def _notes(fit: Any, seen: np.ndarray) -> list[str]:
    if isinstance(fit, MeanFit):
        selected = "are observed"
        notes = [
            "naive is the mean of the observed outcomes. index_covariance is the outcome's "
            "covariance with the index that decides whether it is observed."
            if not seen.all()
            else "Nothing is missing, so this is the sample mean."
        ]
    else:
        selected = "are treated"
        notes = [
            "ate is the average effect, and att the average effect on the treated. naive is the "
            "difference between the arms' observed means, adjusted for nothing."
        ]
        if fit.risk_ratio is not None:
            notes.append(
                "The ratios are not defined, since an arm's risk is estimated as 0 or 1, or beyond."
                if np.isnan(fit.risk_ratio.value)
                else "The ratios are marginal, and their p-values test a ratio of 1."
            )
    if fit.status == Status.SATURATED:
        notes.append(
            f"The covariates may decide outright which rows {selected}. If so, the groups do not "
            "overlap, and the estimate rests on the outcome being linear in the covariates."
        )
    return notes
