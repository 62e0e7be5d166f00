"""The words and tables of a GLM's summary."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmom.host.results.rendering import Summary, summary
from jaxmom.host.results.tables import Table, adjust_fdr, table
from jaxmom.inference.status import Status
from jaxmom.links import log, logit

if TYPE_CHECKING:
    from jaxmom.host.results.result import GLMResult

_OVERALL = ("signal", "signal_lower_bound", "heritability", "explained", "index_mean")
_RATIOS = {logit.fn: "odds_ratio", log.fn: "rate_ratio"}
_SHOWN_NAMES = 6


def tables(fit: "GLMResult", level: float) -> tuple[Table, Table, Table]:
    """One outcome's overall estimates, fixed covariates and coefficients."""
    taken = {*fit.names, *fit.adjust_names}

    def label(name: str) -> str:
        return f"({name})" if name in taken else name

    estimates = {label(name): getattr(fit, name) for name in (*_OVERALL, "intercept")}
    overall = table("Overall", estimates, level, untested=[label("index_mean")])
    fixed = table("Fixed covariates", {"": fit.adjusted}, level)
    fixed = fixed.with_columns(p_fdr=np.full(len(fixed.labels), np.nan))
    coefficients = table("Coefficients", {"": fit.coef}, level).with_fdr()
    if ratio := _RATIOS.get(fit.link.fn):
        fixed, coefficients = fixed.with_ratios(ratio), coefficients.with_ratios(ratio)
    return overall, fixed, coefficients


def summarise(fit: "GLMResult", level: float, max_rows: int | None) -> Summary:
    """The summary of one outcome, or a line for each of several."""
    if len(fit.outcomes) > 1:
        shown = [part.shortened(max_rows) for part in _by_outcome(fit, level)]
    else:
        overall, fixed, coefficients = tables(fit, level)
        # A ratio's limits would push the coefficients past the width of a terminal.
        columns = {k: x for k, x in coefficients.columns.items() if "_ratio_" not in k}
        coefficients = dataclasses.replace(coefficients, columns=columns)
        shown = [overall, fixed, coefficients.shortened(max_rows)]
    return summary("Generalised linear model", facts(fit), shown, notes(fit))


def _by_outcome(fit: "GLMResult", level: float) -> list[Table]:
    signal = table("Signal", fit.signal, level).with_fdr()
    extra: dict[str, Any] = {"status": [status.name for status in fit.status]}
    if fit.coef is not None:
        extra["discoveries"] = [str((adjust_fdr(p) < 1 - level).sum()) for p in fit.coef.p_value]
    return [signal, table("Heritability", fit.heritability, level).with_columns(**extra)]


def facts(fit: "GLMResult") -> dict[str, str]:
    """What was fitted, to what, and how it ended."""
    responses = [
        name if label is None else f"{name} (1 = {label})"
        for name, label in zip(fit.outcomes, fit.positive, strict=True)
    ]
    dropped = f" ({fit.dropped:,} with missing values dropped)" if fit.dropped else ""
    left_out = len(fit.diagnostics.left_out)
    counts = collections.Counter(status.name for status in _statuses(fit))
    many = len(fit.outcomes) > 1
    entries = {
        "Responses" if many else "Response": _listed(responses),
        "Link": fit.link.name,
        "Rows": f"{fit.diagnostics.n:,}{dropped}",
        "Covariates": f"{fit.diagnostics.p:,}" + (f" ({left_out:,} left out)" if left_out else ""),
        "Adjusted for": _listed(fit.adjust_names),
        "Prevalence": "" if fit.prevalence is None else f"{fit.prevalence:g}",
        "Method": str(fit.method),
        "Status": ", ".join(f"{name} {k}" if many else name for name, k in counts.items()),
    }
    return {key: value for key, value in entries.items() if value}


def notes(fit: "GLMResult") -> Iterator[str]:
    """What a reader needs in order to trust the numbers, most pressing first."""
    for status in sorted(set(_statuses(fit)) - {Status.OK}):
        yield f"{status.name}: {status.message}"
    yield from fit.remarks
    given = ", given the fixed covariates" if fit.adjust_names else ""
    shares = (
        "heritability and explained are both the share of the response's variance that X explains"
        if fit.link.latent_variance is None
        else "heritability is its share of the link's latent scale, and explained is the share of "
        "the response's own variance"
    )
    yield f"The signal is the variance of the index{given}; {shares}."
    if fit.signal_lower_bound is not None:
        yield (
            "The signal assumes that the coefficients favour none of the covariates' principal "
            "components. signal_lower_bound does not need that."
        )
    if fit.coef is None:
        yield (
            "Single coefficients are not identified by this method. For them, state Σ with "
            "covariance=Known(sigma), or use fewer columns than rows."
        )
    if len(fit.outcomes) > 1:
        if fit.coef is not None:
            yield (
                "Discoveries are the coefficients that pass, within their outcome, a false "
                "discovery rate of 1 less the intervals' level."
            )
        yield "fit[name] is one outcome's whole result."
    if fit.method.estimator == "score":
        yield "The score equations suit any X, and do not need a normal index."
    yield from fit.diagnostics.describe()


def _statuses(fit: "GLMResult") -> list[Status]:
    return [Status(code) for code in np.atleast_1d(fit.status)]


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _SHOWN_NAMES
    return ", ".join(names[:_SHOWN_NAMES]) + (f" and {more:,} more" if more > 0 else "")
