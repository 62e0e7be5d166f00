"""What the classical estimators share: their options, their limits and their description."""

import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from jaxmom.classical.fit import MomentFit
from jaxmom.classical.options import Options
from jaxmom.errors import EstimationError, InputError
from jaxmom.host.data.parts import Data
from jaxmom.host.data.sample import Sample, Selection
from jaxmom.host.results.rendering import format_number, format_p_value
from jaxmom.host.results.result import Result
from jaxmom.host.results.tables import Section, has_names

# Below this many clusters, intervals from the clustered covariance are noticeably too short.
_FEW_CLUSTERS = 30
# Each step factorises a dense matrix with a row for each moment.
MAX_MOMENTS = 3000


def with_rows(options: Options, sample: Sample) -> Options:
    """The options, with the sample's own weights and clusters in place of the user's."""
    return dataclasses.replace(options, weights=sample.weights, clusters=sample.clusters).grouped()


def selection_of(options: Options, where: Data, missing: str) -> Selection:
    """What the options say about the rows."""
    return Selection(
        missing, where, options.weights, options.clusters, consecutive=options.lags > 0
    )


def checked_weight(options: Options) -> Options:
    """The options, if their weight matrix is symmetric and positive definite."""
    if options.weight is None:
        return options
    try:
        weight = np.asarray(options.weight, float)
    except (TypeError, ValueError):
        raise InputError("The weight matrix must hold numbers.") from None
    if weight.ndim != 2 or weight.shape[0] != weight.shape[1] or not np.isfinite(weight).all():
        raise InputError(
            f"The weight matrix must be square and finite; its shape is {weight.shape}."
        )
    sizes = np.sqrt(np.abs(np.diag(weight)))
    scaled = weight / np.outer(*[np.where(sizes > 0, sizes, 1)] * 2)
    if np.abs(scaled - scaled.T).max() > 1e-6:
        raise InputError("The weight matrix must be symmetric, and it is not.")
    least = np.linalg.eigvalsh((scaled + scaled.T) / 2)[0]
    if least < 1e-15:
        fault = "indefinite" if least < -1e-12 else "singular"
        raise InputError(f"The weight matrix must be positive definite, but it is {fault}.")
    return dataclasses.replace(options, weight=weight)


def finish(
    fit: MomentFit,
    method: str,
    sample: Sample,
    options: Options,
    *,
    weighting: str | None = None,
    facts: dict[str, object] | None = None,
    notes: Sequence[str] = (),
    categories: tuple[Hashable, ...] | None = None,
) -> Result:
    """Adds to a fit that succeeded what its summary shows."""
    notes, test = [*sample.notes, *notes], fit.j_test
    head = {
        "rows": sample.describe(),
        **(facts or {}),
        "moments": len(fit.diagnostics.moments),
        "weighting": weighting if test.df else None,
        "standard errors": _variance_name(sample, options),
        "row weights": None if sample.weights is None else "sampling weights",
    }
    if test.df and np.isfinite(test.statistic):
        head["J test"] = (
            f"{format_number(test.statistic)} on {test.df} df, p = {format_p_value(test.p_value)}"
        )
        if test.p_value < 0.05:
            notes.append("The J test rejects: no one value of the parameters fits all the moments.")
    if (sample.cluster_count or _FEW_CLUSTERS) < _FEW_CLUSTERS and not options.corrected:
        notes.append(f"With only {sample.cluster_count} clusters, the intervals may be too short.")
    if options.bootstrap is not None and fit.failed_replicates:
        failures = (
            f"{fit.failed_replicates} of {options.bootstrap.draws} bootstrap replicates failed"
        )
        if options.bootstrap.draws - fit.failed_replicates < max(2, options.bootstrap.draws / 2):
            raise EstimationError(
                f"{failures}, so the rest say little. Use more rows, or variance='robust'."
            )
        notes.append(f"{failures} and were left out, so the standard errors may be too small.")
    return Result(
        fit=fit,
        title=method,
        head=head,
        remarks=tuple(notes),
        sections=sections(fit, categories),
        method=method,
        diagnostics=fit.diagnostics,
        rows=sample.size,
        dropped=sample.dropped,
        categories=categories,
    )


def sections(fit: MomentFit, categories: tuple[Hashable, ...] | None) -> tuple[Section, ...]:
    """The tables of a classical fit."""
    if fit.natural is None:
        named = has_names(fit.params.value, fit.params.names)
        return (Section("parameter", {"" if named else "theta": "params"}),)
    # 0 is no hypothesis for the shape or the scale of a distribution.
    labels = None if categories is None else tuple(f"P({label})" for label in categories)
    return (
        Section("parameter", {"": "params"}, ("",), labels=labels),
        Section("natural", {"eta": "natural"}, ("eta",), framed=False),
    )


def _variance_name(sample: Sample, options: Options) -> str:
    if options.bootstrap is not None:
        units = "rows" if sample.clusters is None else f"{sample.cluster_count} clusters"
        seed = options.bootstrap.seed
        shown = f", seed {seed}" if isinstance(seed, int | np.integer) else ""
        return f"bootstrap of {units}, {options.bootstrap.draws} draws{shown}"
    if options.lags:
        return f"Newey-West, {options.lags} lags"
    if sample.clusters is None:
        return "from the model" if options.model else "robust" + " (HC2)" * options.corrected
    counts = " and ".join(map(str, sample.cluster_counts))
    return "clustered" + " (CR2)" * options.corrected + f", {counts} clusters"


def require_size(sample: Sample, moments: int, parameters: int, controls: int = 0) -> None:
    """Refuses a model too large to fit, and a sample too small to give its covariance.

    The moments of the `controls` may have a singular one, as the clusters' own dummies do.
    """
    if moments > MAX_MOMENTS:
        raise InputError(f"There are {moments} moments, and the limit is {MAX_MOMENTS}.")
    if sample.size <= parameters:
        raise InputError(
            f"There are {sample.size} rows for {parameters} parameters, and standard errors need "
            "more rows than parameters."
        )
    counts = [
        ("rows", sample.size, moments),
        ("clusters", sample.cluster_count, moments - controls),
    ]
    for kind, units, needed in counts:
        if parameters < moments and units is not None and units <= needed:
            raise InputError(f"{needed} moments need more {kind} than that, but there are {units}.")
