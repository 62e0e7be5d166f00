"""`jaxmom.glm`: checks the input, fits, and describes the result."""

import contextlib
import itertools
import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from jaxmom import core
from jaxmom.errors import EstimationError, InputError
from jaxmom.highdim.checks.separation import separating_columns
from jaxmom.highdim.glm.estimator import SCORES, link_of
from jaxmom.highdim.glm.fit import GLMFit
from jaxmom.highdim.moments.seam import Strategy
from jaxmom.highdim.plan import Plan
from jaxmom.host.data.inputs import Inputs, by_own_rows, encode_inputs, gather_inputs
from jaxmom.host.data.parts import Data
from jaxmom.host.data.responses import Response, check_response, resolve_link
from jaxmom.host.diagnostics import separation_note
from jaxmom.host.estimators.fitting import Attempt, Fitting, refuse_separation, with_dominant
from jaxmom.host.names import listed
from jaxmom.host.policy import OVERSHOOT, may_refine, predicts_from_rows, reducible_columns
from jaxmom.host.results.model import FittedModel, OwnRows
from jaxmom.host.results.prediction import fit_predictor
from jaxmom.host.results.result import Result
from jaxmom.host.results.tables import Section
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.links import Link, LinkLike
from jaxmom.numerics.arrays import to_numpy

TITLE = "Generalised linear model"
_OVERALL = (
    *("signal", "leading_signal", "signal_lower_bound"),
    *("heritability", "explained", "index_mean", "intercept"),
)
_UNSOLVED = "The score equations have no solution, as when the cases are separated."


def glm(
    X: Data,
    y: Data = None,
    *,
    link: str | LinkLike | None = None,
    covariance: Strategy | None = None,
    adjust: Data = None,
    prevalence: float | None = None,
    index_mean: float | None = None,
    covariate_mean: Data = None,
    method: str | None = None,
    heavy_tails: bool | None = None,
    index_shape: bool | None = None,
    fixed_columns: Sequence[str | int] | None = None,
    variance: Bootstrap | None = None,
    data: Data = None,
    where: Data = None,
    missing: str = "raise",
    dtype: DTypeLike | None = None,
) -> Result:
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
        method: "moments", "score", or "reduced" for the score equations less their bias. By
            default one of the last two if p is small against n and no `covariance` is given.
        heavy_tails: whether to correct for heavy-tailed rows. By default, if X has them.
        index_shape: whether to estimate the index's distribution on these rows instead, for a
            binary link. By default, if X is wide or not normal and `heavy_tails` is not given.
        fixed_columns: names or positions of columns of X to treat as fixed, and still count in the
            signal. By default, those that are not normal and carry much of the index.
        variance: a `Bootstrap`, in place of the closed form.
        data: a table in which to look up names.
        where: a boolean for each row, or such a column's name. The fit is that of those rows.
        missing: "raise", or "drop" to remove rows with missing values. Each of several outcomes
            then keeps its own rows.
        dtype: to compute in: float64 by default, or float32.

    Raises:
        InputError: if the data or the options cannot be used.
        EstimationError: if the equations have no solution.
    """
    parts, selection = gather_inputs(X, {"y": y}, adjust, data, where, missing)
    asked = Plan(
        covariance=covariance,
        method=method,
        heavy_tails=heavy_tails,
        index_shape=index_shape,
        index_mean=index_mean,
        prevalence=prevalence,
        variance=variance,
    )
    each = (encode_inputs(own, None, selection, dtype) for own in by_own_rows(parts, selection))
    results = [_result(inputs, asked, link, fixed_columns, covariate_mean) for inputs in each]
    return results[0] if len(results) == 1 else Result.of_parts(results)


def _result(inputs: Inputs, asked: Plan, link: Any, fixed_columns: Any, mean: Data) -> Result:
    prevalence: Any = asked.prevalence
    link = None if link is None else resolve_link(link, inputs.responses["y"])
    link = link_of(Plan(link, prevalence=prevalence))
    asked = asked.given(
        link=link,
        fixed_columns=None if fixed_columns is None else _positions(fixed_columns, inputs.names),
        covariate_mean=None if mean is None else _covariate_mean(mean, inputs),
    )
    _check_model(inputs, link, prevalence, asked.index_mean)
    fitting = Fitting("glm", inputs, asked)
    inputs, response = fitting.inputs, fitting.inputs.responses["y"]
    with fitting.computing():
        attempt = _fit(fitting, response.values, link)
    # Unless every outcome failed, each keeps its own status.
    fitting.raise_failure(Status(int(attempt.fit.status.min())), _no_index(inputs, link))
    rows = OwnRows.of(inputs, list(inputs.encoders), sampled=attempt.plan.method in SCORES)
    model = FittedModel.of_glm(to_numpy(link), inputs.encoders, rows)
    if rows.y is None and predicts_from_rows(fitting.facts, attempt.fit, response.values, link):
        with contextlib.suppress(InputError, EstimationError):
            model.predictor = fit_predictor(attempt.prepared, response.values, attempt.plan)
    return fitting.result(
        attempt,
        {"Link": link.name},
        list(_notes(attempt, fitting, link)),
        title=TITLE,
        sections=sections(inputs.names, inputs.adjust_names, inputs.X.shape[0], link, prevalence),
        outcomes=response.names,
        shown_outcomes=tuple(response.labelled),
        model=model,
    )


def _fit(fitting: Fitting, y: np.ndarray, link: Link) -> Attempt:
    """Fits, and again if the score equations fail, refining pays or some columns are dominant."""
    fitting.learn(reducible=reducible_columns(y, link))
    fitting.plan()
    if fitting.facts.regresses:
        fitting.learn(separated=separating_columns(fitting.readable, y, link))
    attempt = fitting.run(core.glm, y)
    if attempt.plan.method in SCORES:
        if _solved(attempt):
            return attempt
        if fitting.asked.method in SCORES:
            raise EstimationError(f'{_UNSOLVED} Use method="moments".')
        fitting.learn(unsolved=True)
        attempt = fitting.run(core.glm, y)
    if may_refine(attempt.plan.covariance):
        fit = attempt.fit
        shares = fit.explained.value if link.linear else fit.moment / y.var(0)
        fitting.learn(share=float(np.median(np.nan_to_num(shares))))
        attempt = fitting.run(core.glm, y)
    if fitting.asked.fixed_columns is not None or attempt.fit.slopes is None or link.linear:
        return attempt
    shares = fitting.dominant(attempt.fit, y, link)
    if shares:
        if not fitting.facts.regresses:
            separated = separating_columns(fitting.readable, y, link)
            fitting.learn(separated=tuple(j for j in separated if j in shares))
        fitting.learn(dominant=tuple(sorted(shares)), pilot=attempt.plan)
        if _solved(second := fitting.run(core.glm, y)):
            attempt = second._replace(diagnostics=attempt.diagnostics)
    return with_dominant(attempt, shares, fitting.inputs.names)


def _solved(attempt: Attempt) -> bool:
    return bool((attempt.fit.status <= Status.SATURATED).all())


def sections(
    names: tuple[str, ...], fixed: tuple[str, ...], n: int, link: Link, prevalence: float | None
) -> tuple[Section, ...]:
    """The tables of a fit to these columns and fixed covariates."""
    taken, p = {*names, *fixed}, len(names)
    labels = {f"({name})" if name in taken else name: name for name in _OVERALL}
    # A wide or a case-control fit is made for its signal, and any other for its coefficients.
    leads = p < n and prevalence is None
    return (
        Section("Overall", labels, ("(index_mean)" if "index_mean" in taken else "index_mean",)),
        Section("Fixed covariates", {"": "adjusted"}, ratio=link.ratio, leads=leads),
        Section("Coefficients", {"": "coef"}, many=True, ratio=link.ratio, leads=leads),
    )


def _notes(attempt: Attempt, fitting: Fitting, link: Link) -> Iterator[str]:
    fit, inputs, by_moments = attempt.fit, fitting.inputs, attempt.plan.method == "moments"
    if fitting.facts.unsolved:
        yield _UNSOLVED
    if fit.leading_signal is not None:
        yield from _leading_notes(fit, inputs.responses["y"])
    if fit.coef is not None and fit.coef.open is not None and fit.coef.open.any():
        separated = np.abs(np.atleast_2d(fit.coef.open)).sum(0)
        yield separation_note(itertools.compress(inputs.names, separated))
    elif fit.signal.open is not None and fit.signal.open.any():
        yield (
            "Together the covariates separate the cases, so the coefficients may be far larger "
            "than their estimates, and the signal has no upper limit. Use fewer columns."
        )
    if by_moments and not link.linear:
        yield from _normality_notes(attempt, link)
    given = ", given the fixed covariates" if inputs.adjust_names else ""
    shares = (
        "heritability and explained are both the share of the response's variance that X explains"
        if link.latent_variance is None
        else f"heritability is its share of the link's latent scale, on which the noise has "
        f"variance {link.latent_variance:.3g}, and explained is the share of the response's own "
        "variance"
    )
    yield f"The signal is the variance of the index{given}; {shares}."
    if fit.leading_signal is not None:
        yield (
            "The estimates assume that, past the leading principal components, the coefficients "
            "favour no direction; signal_lower_bound does not need that. A column that is highly "
            "correlated with one of large effect shows that effect too."
        )


def _leading_notes(fit: GLMFit, response: Response) -> Iterator[str]:
    leading = fit.leading_signal
    assert leading is not None
    if (crowded := np.atleast_1d(leading.crowded)).any():
        whose = listed(tuple(itertools.compress(response.names, crowded)), 8)
        count, share = (
            np.atleast_1d(x)[crowded].max() for x in (leading.directions, leading.share)
        )
        yield (
            f"More of the signal for {whose} lies on the leading principal components than their "
            f"share: leading_signal is the part on the top {count:.0f}, which hold {share:.0%} of "
            "X's variance. Population structure or batches may be the cause. If they are not of "
            "interest, put them in adjust=."
        )
    if (fit.moment - OVERSHOOT * fit.moment_se > response.values.var(0, ddof=1)).any():
        yield (
            "The estimate explains more variance than the response has, so the coefficients "
            "favour more components than the leading ones. Use signal_lower_bound."
        )


def _normality_notes(attempt: Attempt, link: Link) -> Iterator[str]:
    """Only moments under a curved link need the index to be normal."""
    plan, found = attempt.plan, attempt.diagnostics
    if (departure := found.departure()) is not None:
        remedy = "Transform skewed columns, or drop rare ones."
        if link.positive or not (plan.index_shape or plan.heavy_tails):
            yield f"{departure}, and under the {link.name} link that can bias the fit. {remedy}"
        else:
            yield (
                f"{departure}. The fit corrects for that, but can still understate a signal that "
                f"rests on a few rare columns or outlying rows. {remedy}"
            )
    if found.dominant and not (plan.index_shape or plan.fixed_columns):
        yield (
            f"Not normal, and carrying much of the index: {listed(tuple(found.dominant), 8)}. "
            "That can bias the fit. Put them in adjust=."
        )


def _no_index(inputs: Inputs, link: Link) -> str:
    if names := inputs.adjust_names:
        return (
            f"Together, the fixed covariates ({', '.join(names)}) separate the cases, so their "
            "coefficients are infinite. Remove one, or merge its rare categories."
        )
    return (
        f"No index gives the response's mean under the {link.name} link. Check that the link is "
        "increasing, and that the response lies in its range."
    )


def _check_model(inputs: Inputs, link: Link, prevalence: object, index_mean: object) -> None:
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
    advice = ", so its coefficient is infinite. Remove it, or the rows that it decides."
    refuse_separation(inputs, response.values, link, advice)


def _covariate_mean(stated: Data, inputs: Inputs) -> np.ndarray:
    mean, p = inputs.align(stated, "covariate_mean"), len(inputs.names)
    if mean.shape not in ((), (p,)):
        raise InputError(f"covariate_mean has shape {mean.shape}, but X has {p} columns.")
    return np.full(p, mean)


def _positions(columns: Any, names: tuple[str, ...]) -> tuple[int, ...]:
    positions = set()
    for column in [columns] if isinstance(columns, str | int) else columns:
        if column not in (names if isinstance(column, str) else range(len(names))):
            raise InputError(f"fixed_columns lists {column!r}, which is not a column of X.")
        positions.add(names.index(column) if isinstance(column, str) else int(column))
    return tuple(sorted(positions))
