"""What a summary says of a mean or an effect, and the errors for one that is not identified."""

from collections.abc import Iterator, Sequence

import numpy as np
from jax import Array

from jaxmom.errors import InputError
from jaxmom.highdim.effects.fit import EffectFit, MeanFit
from jaxmom.highdim.effects.overlap import THIN, Overlap
from jaxmom.host.estimators.fitting import Attempt
from jaxmom.host.names import listed
from jaxmom.inference.status import Status

# The linear assumption is worth a note if the estimate allows for less than this share of a curve.
_ALLOWED = 0.8


def refuse_unseen(attempt: Attempt, names: Sequence[str]) -> None:
    """Names the cause, if the data do not identify a mean or a regression's effect."""
    fit = attempt.fit
    if fit.status != Status.NOT_IDENTIFIED:
        return
    if len(fit.overlap.gaps) == 1 and (gaps := fit.overlap.gaps[0]).any():
        raise InputError(
            f"The mean is not identified: the outcome is never observed in the rows that these "
            f"columns mark: {_counted(names, fit.overlap.unseen[0] * gaps)}. Leave those "
            "rows out with where=, for the mean of the others."
        )
    if attempt.plan.method == "balanced" and attempt.diagnostics.leverage is not None:
        raise InputError(
            "The covariates determine the treatment, or are too many for the observed outcomes. "
            'Remove any column that restates the treatment, or use method="moments".'
        )


def effect_notes(attempt: Attempt, names: Sequence[str], complete: bool) -> Iterator[str]:
    """The most pressing first."""
    fit, mean = attempt.fit, isinstance(attempt.fit, MeanFit)
    if fit.status < Status.OK:
        yield f"{Status(int(fit.status)).name}: {Status(int(fit.status)).message}"
    if fit.status == Status.SATURATED:
        yield (
            f"The covariates may decide outright which rows are {'observed' if mean else 'treated'}"
            ". If so, the groups do not overlap, and the estimate rests on the outcome being "
            "linear in the covariates."
        )
    yield from _overlap_notes(fit.overlap, names, complete)
    if attempt.plan.method == "moments":
        yield from _normality_notes(attempt)
    if mean and complete:
        yield "Nothing is missing, so this is the sample mean."
        return
    if (line := fit.linearity) is not None and line.allowed < _ALLOWED:
        what = "outcome is" if mean else "effect is"
        part = f", though {line.allowed:.0%} of any curve is allowed for"
        allowed = part if line.allowed > 0.005 else ""
        yield (
            f"The {what} taken to be linear in the index that decides who is "
            f"{'observed' if mean else 'treated'}{allowed}. A test of that gives "
            f"p = {line.p_value:.2g}."
        )
    yield from _meanings(fit)


def _overlap_notes(overlap: Overlap, names: Sequence[str], complete: bool) -> Iterator[str]:
    if len(overlap.unseen) == 1:
        if overlap.unseen.any():
            yield (
                "The outcome is never observed in the few rows that these columns mark, which are "
                f"taken to be like the others: {_counted(names, overlap.unseen[0])}."
            )
    else:
        for arm, unseen, gaps in zip(
            ("treated", "control"), overlap.unseen, overlap.gaps, strict=True
        ):
            if gaps.any():
                row = f"{arm} row" + " with an observed outcome" * (not complete)
                marked = _counted(names, unseen * gaps)
                yield f"No {row} is among those that these columns mark: {marked}."
    if overlap.beyond[0] > THIN:
        yield (
            f"{overlap.beyond[0]:.0%} of the rows have under {THIN:.0%} of the usual chance of "
            "being seen in some arm. See overlap and plot(), or narrow the rows with where=."
        )


def _normality_notes(attempt: Attempt) -> Iterator[str]:
    found = attempt.diagnostics
    if found.dominant:
        yield (
            f"The moments assume a normal index, which {listed(tuple(found.dominant), 8)} breaks, "
            "so the estimate may be biased. Put such a column in adjust=."
        )
    if departure := found.departure():
        yield (
            f"{departure}, and the moments assume near-normal rows, so the estimate may be biased. "
            'Compare it with method="balanced" on fewer columns.'
        )


def _meanings(fit: MeanFit | EffectFit) -> Iterator[str]:
    if isinstance(fit, MeanFit):
        yield (
            "naive is the mean of the observed outcomes. index_covariance is the outcome's "
            "covariance with the index that decides whether it is observed."
        )
        return
    yield (
        "ate is the average effect, and att the average effect on the treated. naive is the "
        "difference between the arms' observed means, adjusted for nothing."
    )
    if fit.risk_ratio is not None:
        yield (
            "The ratios are not defined, since an arm's risk is estimated as 0 or 1, or beyond."
            if np.isnan(fit.risk_ratio.value)
            else "The ratios are marginal, and their p-values test a ratio of 1."
        )


def _counted(names: Sequence[str], counts: Array) -> str:
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return listed([f"{names[j]} ({counts[j]:,.0f} of them)" for j in order], 6)
