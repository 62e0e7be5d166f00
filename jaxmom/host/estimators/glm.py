"""`jaxmom.glm`: checks the input, chooses a method, and fits."""

import dataclasses
import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from jaxmom.errors import EstimationError, InputError
from jaxmom.highdim.covariance.full_sample import FullSampleDesign
from jaxmom.highdim.glm.estimator import (
    Model,
    check_options,
    default_link,
    fit_design,
    fit_moments,
    response_moments,
    with_columns,
)
from jaxmom.highdim.glm.fit import GLMFit, for_each_outcome
from jaxmom.highdim.preparation import prepare
from jaxmom.host.data.inputs import Inputs, check_inputs
from jaxmom.host.data.responses import check_response, resolve_link
from jaxmom.host.diagnostics import Diagnostics, diagnose
from jaxmom.host.dominance import dominant_columns, separates
from jaxmom.host.estimators.fitting import (
    Prepared,
    check_variance,
    computing,
    prepare_inputs,
    raise_failure,
)
from jaxmom.host.method import Method, choose_correction, prefers_score
from jaxmom.host.results.result import GLMResult, make_result
from jaxmom.host.stated_covariance import by_name
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.links import Link, log
from jaxmom.numerics.arrays import to_numpy


def glm(
    X: Any,
    y: Any = None,
    *,
    link: Any = None,
    covariance: Any = None,
    adjust: Any = None,
    prevalence: float | None = None,
    index_mean: float | None = None,
    covariate_mean: Any = None,
    method: str | None = None,
    heavy_tails: bool | None = None,
    index_shape: bool | None = None,
    fixed_columns: Any = None,
    variance: Bootstrap | None = None,
    data: Any = None,
    missing: str = "raise",
    dtype: Any = None,
) -> GLMResult:
    """Fits E[y | X] = φ(b + αᵀX), with valid inference at any number of covariates.

    Args:
        X: an array, a DataFrame or a file's path; or a formula, with `data`.
        y: the response, n x K for separate outcomes, or a column's name.
        link: "logit", "probit", "cloglog", "log", "identity", a `Link` or an increasing JAX
            function. The default is "logit", or "probit" with a `prevalence`.
        covariance: `Known(sigma)`, `FullSample()`, `SampleSplit()`, `Panel(rows)`, `Chebyshev()`
            or `Spectral()`. By default Σ is unknown, and the choice follows from X.
        adjust: a few fixed covariates of any distribution. They stay out of the signal.
        prevalence: the population's share of cases, for a case-control sample.
        index_mean: λ, if it is known. The poster's Case I is 0.
        covariate_mean: μ, if it is known.
        method: "moments" or "score". By default "score" if p ≤ √n and no `covariance` is given.
        heavy_tails: whether to correct for heavy-tailed rows. By default, if X has them.
        index_shape: whether to estimate the index's distribution on these rows instead, which needs
            p < n and a binary link. By default, if X is not normal and `heavy_tails` is not given.
        fixed_columns: names or positions of columns of X to treat as fixed, and still count in the
            signal. By default, those that are not normal and carry much of the index.
        variance: a `Bootstrap`, in place of the closed form.
        data: a table in which to look up names.
        missing: "raise", or "drop" to remove rows with missing values.
        dtype: float32 or float64. By default float64, unless X is float32.

    Raises:
        InputError: if the data or the options cannot be used.
        EstimationError: if the equations have no solution.
    """
    link = default_link(None if link is None else resolve_link(link), prevalence)
    inputs = check_inputs(X, {"y": y}, adjust=adjust, data=data, missing=missing, dtype=dtype)
    _check_model(inputs, link, prevalence, index_mean)
    check_variance(variance)
    if covariate_mean is not None:
        covariate_mean = _covariate_mean(covariate_mean, inputs)
    columns = _positions(() if fixed_columns is None else fixed_columns, inputs.names)
    wishes = _Wishes(heavy_tails, index_shape, fixed_columns is None, variance)
    with computing(inputs, covariance):
        prepared = prepare_inputs(inputs, covariance)
        model = Model(link, prepared.fixed, columns, index_mean, covariate_mean, prevalence)
        forced = (bool(heavy_tails), bool(index_shape))
        check_options(prepared.design, model, "moments" if method is None else method, *forced)
        plain = not (any(forced) or len(columns) or _states_means(model))
        notes = []
        if method == "score" or (method is None and plain and prefers_score(prepared, link)):
            outcome = _fit_score(prepared, model, variance)
            if (outcome.fit.status <= Status.SATURATED).all():
                return make_result(outcome.fit, prepared, *outcome[1:], notes)
            notes.append("The score equations have no solution, as when the cases are separated.")
            if method == "score":
                raise EstimationError(f'{notes[0]} Use method="moments".')
        outcome = _fit_with_dominant_columns(prepared, model, wishes)
        _raise_if_failed(outcome.fit, prepared, link)
        notes += _doubts(outcome, inputs)
        return make_result(outcome.fit, prepared, *outcome[1:], notes)


class _Wishes(NamedTuple):
    """The options that steer the moment method. None leaves a choice to the diagnostics."""

    heavy_tails: bool | None
    index_shape: bool | None
    detect_columns: bool
    variance: Bootstrap | None


class _Outcome(NamedTuple):
    fit: GLMFit
    model: Model
    method: Method
    diagnostics: Diagnostics


def _states_means(model: Model) -> bool:
    return any(x is not None for x in (model.index_mean, model.covariate_mean, model.prevalence))


def _fit_score(prepared: Prepared, model: Model, variance: Bootstrap | None) -> _Outcome:
    design, y = prepared.design, prepared.inputs.responses["y"].values
    assert isinstance(design, FullSampleDesign)
    diagnostics = diagnose(prepared, design.row_norms)
    fit = to_numpy(fit_design(design, model, y, "score", False, variance))
    return _Outcome(
        fit, model, Method.of("score", prepared.strategy, variance=variance), diagnostics
    )


def _fit_with_dominant_columns(prepared: Prepared, model: Model, wishes: _Wishes) -> _Outcome:
    """Fits by moments, and again with any dominant columns treated as fixed."""
    inputs = prepared.inputs
    if len(model.returned):
        prepared, model = _with_fixed_columns(prepared, model, model.returned)
    outcome = _fit_moments(prepared, model, wishes)
    if not wishes.detect_columns or outcome.fit.slopes is None or model.link.linear:
        return outcome
    shares = dominant_columns(prepared, outcome.fit, inputs.responses["y"].values, model.link)
    dominant = {inputs.names[j]: share for j, share in shares.items()}
    diagnostics = dataclasses.replace(outcome.diagnostics, dominant=dominant)
    fixable = prepared.strategy.adjusts and not _states_means(model)
    needed = (
        0 < len(shares) < (diagnostics.rank or diagnostics.p) and not outcome.method.index_shape
    )
    if fixable and needed:
        columns = np.array(sorted(shares), np.int32)
        second = _fit_moments(*_with_fixed_columns(prepared, model, columns), wishes)
        if (second.fit.status <= Status.SATURATED).all():
            outcome = second
    return outcome._replace(diagnostics=diagnostics)


def _with_fixed_columns(prepared: Prepared, model: Model, columns: Any) -> tuple[Prepared, Model]:
    inputs = prepared.inputs
    covariates = with_columns(inputs.adjust, prepared.X, columns, inputs.dtype)
    fixed, design = prepare(prepared.X, prepared.strategy, covariates, inputs.dtype)
    model = dataclasses.replace(model, fixed=fixed, returned=columns)
    check_options(design, model, "moments", False)
    return dataclasses.replace(prepared, fixed=fixed, design=design), model


def _fit_moments(prepared: Prepared, model: Model, wishes: _Wishes) -> _Outcome:
    design, inputs = prepared.design, prepared.inputs
    chosen: list[tuple[Method, Diagnostics]] = []

    def fit(y: Any) -> GLMFit:
        moments = response_moments(design, model, y, wishes.variance)
        # The row norms depend on X alone, so they are plain arrays even under vmap.
        diagnostics = diagnose(prepared, moments.row_norms)
        tails, shape = choose_correction(prepared, model, diagnostics, *wishes[:2])
        names = tuple(inputs.names[j] for j in model.returned)
        method = Method.of("moments", prepared.strategy, tails, names, wishes.variance, shape)
        chosen.append((method, diagnostics))
        return fit_moments(model, moments, tails, (design, y) if shape else None)

    return _Outcome(
        to_numpy(for_each_outcome(fit, inputs.responses["y"].values)), model, *chosen[0]
    )


def _doubts(outcome: _Outcome, inputs: Inputs) -> list[str]:
    """Signs, which only the fit can show, that the method's assumptions fail."""
    fit, notes = outcome.fit, []
    if fit.signal_lower_bound is not None:
        spread = inputs.responses["y"].values.var(0, ddof=1)
        if (fit.moment - 2 * fit.moment_se > spread).any():
            notes.append(
                "The estimate explains more variance than the response has, so the coefficients do "
                "favour the top principal components. Use signal_lower_bound, or put those "
                "components in adjust=."
            )
    if outcome.model.link.fn is log.fn and not outcome.diagnostics.looks_normal:
        notes.append("The rows are not normal, and under the log link that can bias the signal.")
    return notes


def _raise_if_failed(fit: GLMFit, prepared: Prepared, link: Link) -> None:
    """Raises unless some outcome has an answer. The others then keep their own status."""
    status = Status(int(fit.status.min()))
    if status == Status.OUT_OF_RANGE:
        names = prepared.inputs.adjust_names
        raise EstimationError(
            f"Together, the fixed covariates ({', '.join(names)}) separate the cases, so their "
            "coefficients are infinite. Remove one, or merge its rare categories."
            if names
            else f"No index gives the response's mean under the {link.name} link. Check that the "
            "link is increasing, and that the response lies in its range."
        )
    raise_failure(status, prepared)


def _check_model(inputs: Inputs, link: Link, prevalence: Any, index_mean: Any) -> None:
    response = inputs.responses["y"]
    check_response(response, link)
    if index_mean is not None and not (
        isinstance(index_mean, numbers.Real) and math.isfinite(index_mean)
    ):
        raise InputError(f"index_mean must be a finite number; got {index_mean!r}.")
    if prevalence is not None:
        if not (isinstance(prevalence, numbers.Real) and 0 < float(prevalence) < 1):
            raise InputError(f"prevalence must lie strictly between 0 and 1; got {prevalence!r}.")
        if not np.isin(response.values, (0, 1)).all():
            raise InputError(
                "prevalence needs a binary response, with cases as 1 and controls as 0."
            )
    for j, name in enumerate(inputs.adjust_names):
        assert inputs.adjust is not None
        if not link.linear and separates(inputs.adjust[:, j], response.values, link):
            raise InputError(
                f"The fixed covariate {name!r} separates the cases, so its coefficient is "
                "infinite. Remove it, or the rows that it decides."
            )


def _covariate_mean(stated: Any, inputs: Inputs) -> np.ndarray:
    mean, p = by_name(stated, inputs.names, "covariate_mean"), len(inputs.names)
    if mean.shape not in ((), (p,)):
        raise InputError(f"covariate_mean has shape {mean.shape}, but X has {p} columns.")
    return np.broadcast_to(mean, p)


def _positions(columns: Any, names: tuple[str, ...]) -> np.ndarray:
    positions = set()
    for column in [columns] if isinstance(columns, str | int) else columns:
        if column not in (names if isinstance(column, str) else range(len(names))):
            raise InputError(f"fixed_columns lists {column!r}, which is not a column of X.")
        positions.add(names.index(column) if isinstance(column, str) else int(column))
    return np.array(sorted(positions), np.int32)
