"""The result of a classical fit, and the error that explains a failed one."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmom.classical.fit import Diagnostics, MomentFit
from jaxmom.classical.options import Options
from jaxmom.errors import EstimationError, InputError
from jaxmom.host.data.records import Sample
from jaxmom.host.results.rendering import Summary, format_number, format_p_value, summary
from jaxmom.host.results.tables import Table, table, to_frame
from jaxmom.inference.chi_square import ChiSquareTest
from jaxmom.inference.status import Status

if TYPE_CHECKING:
    import pandas as pd

# Below this many clusters, intervals from the clustered covariance are noticeably too short.
_FEW_CLUSTERS = 30
# Each step factorises a dense matrix with a row for each moment.
MAX_MOMENTS = 3000


@dataclasses.dataclass(frozen=True, repr=False)
class ClassicalFit(MomentFit):
    """A `MomentFit` in NumPy, with a summary.

    Attributes:
        method: the estimator's name.
        rows: how many rows were used.
        facts: what the summary lists under its title.
        notes: what the summary asks the reader not to miss.
        categories: for a categorical family, the labels in the order of the probabilities.
    """

    method: str = ""
    rows: int = 0
    facts: dict[str, Any] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    categories: tuple[Hashable, ...] | None = None

    def wald(self, restriction: Callable[[Any], Any]) -> ChiSquareTest:
        """Tests that a JAX function of the parameters, as in `delta`, is 0 in every output."""
        test = super().wald(restriction)
        if not np.isfinite(test.statistic):
            raise InputError(
                "The restrictions cannot be tested: one is not finite, does not involve the "
                "estimated parameters, or follows from the others."
            )
        return test

    def summary(self, level: float = 0.95) -> Summary:
        """The estimates with their intervals, as text, and as HTML in Jupyter."""
        return summary(self.method, self.facts, self._tables(level), self.notes)

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """One row for each parameter."""
        return to_frame(self._tables(level)[0])

    def _tables(self, level: float) -> list[Table]:
        if self.natural is None:
            bare = self.params.names is None and not isinstance(self.params.value, dict)
            bare &= not hasattr(self.params.value, "_fields")
            return [table("parameter", {"theta" if bare else "": self.params}, level)]
        # 0 is no hypothesis for the shape or the scale of a distribution.
        usual = table("parameter", {"": self.params}, level, untested=[""])
        if self.categories is not None:
            usual = dataclasses.replace(usual, labels=[f"P({label})" for label in self.categories])
        return [usual, table("natural", {"eta": self.natural}, level, untested=["eta"])]

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def finish(
    fit: MomentFit,
    method: str,
    sample: Sample,
    options: Options,
    *,
    weighting: str | None = None,
    facts: dict[str, Any] | None = None,
    notes: Sequence[str] = (),
) -> ClassicalFit:
    """Adds to a fit that succeeded what its summary shows."""
    notes, test = list(notes), fit.j_test
    listed = {
        "rows": f"{sample.size}" + (f" ({sample.dropped} dropped)" if sample.dropped else ""),
        **(facts or {}),
        "moments": len(fit.diagnostics.moments),
        "weighting": weighting if test.df else None,
        "standard errors": _variance_name(sample, options),
        "row weights": None if sample.weights is None else "sampling weights",
    }
    if test.df:
        listed["J test"] = (
            f"{format_number(test.statistic)} on {test.df} df, p = {format_p_value(test.p_value)}"
        )
        if test.p_value < 0.05:
            notes.append("The J test rejects: no one value of the parameters fits all the moments.")
    if (sample.cluster_count or _FEW_CLUSTERS) < _FEW_CLUSTERS:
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
    fields = {field.name: getattr(fit, field.name) for field in dataclasses.fields(MomentFit)}
    fields["status"] = Status(int(fit.status))
    return ClassicalFit(**fields, method=method, rows=sample.size, facts=listed, notes=tuple(notes))


def _variance_name(sample: Sample, options: Options) -> str:
    if options.bootstrap is not None:
        units = "rows" if sample.clusters is None else f"{sample.cluster_count} clusters"
        seed = options.bootstrap.seed
        shown = f", seed {seed}" if isinstance(seed, int | np.integer) else ""
        return f"bootstrap of {units}, {options.bootstrap.draws} draws{shown}"
    if sample.clusters is not None:
        return f"clustered, {sample.cluster_count} clusters"
    if options.lags:
        return f"Newey-West, {options.lags} lags"
    return "from the model" if options.model else "robust"


def require_size(sample: Sample, moments: int, parameters: int) -> None:
    """Refuses a model too large to fit, and a sample too small to give its covariance."""
    if moments > MAX_MOMENTS:
        raise InputError(f"There are {moments} moments, and the limit is {MAX_MOMENTS}.")
    if sample.size <= parameters:
        raise InputError(
            f"There are {sample.size} rows for {parameters} parameters, and standard errors need "
            "more rows than parameters."
        )
    units = sample.cluster_count or sample.size
    if parameters < moments and units <= moments:
        kind = "rows" if sample.clusters is None else "clusters"
        raise InputError(f"{moments} moments need more {kind} than that, but there are {units}.")


def failure(
    fit: MomentFit,
    parameters: Sequence[Hashable],
    moments: Sequence[Hashable],
    advice: str | None = None,
) -> EstimationError:
    """The error for a failed fit. Its `status` attribute is the fit's."""
    status = Status(int(fit.status))
    detail = advice or _detail(status, fit.diagnostics, parameters, moments)
    error = EstimationError(f"{status.name}: {status.message} {detail}".strip())
    error.status = status  # pyright: ignore[reportAttributeAccessIssue]
    return error


def _detail(
    status: Status, state: Diagnostics, parameters: Sequence[Hashable], moments: Sequence[Hashable]
) -> str:
    shown = [f"{name} = {value:.6g}" for name, value in zip(parameters, state.point, strict=True)]
    stopped = f"The solver stopped at {_listed(shown)}."
    redundant = _redundancy(state, moments)
    if status == Status.NOT_IDENTIFIED:
        sizes = np.abs(state.jacobian).max(1, keepdims=True)
        tied = [
            repr(parameters[j]) for j in _dependence(state.jacobian / np.where(sizes > 0, sizes, 1))
        ]
        detail = (
            f"The moments do not change with {tied[0]}. They must be smooth in it: a step, such as "
            "an indicator, has slope 0."
            if len(tied) == 1
            else f"Only a combination of {_listed(tied)} is determined."
        )
        detail = f"{detail if tied else ''} {redundant}"
    elif status == Status.REDUNDANT_MOMENTS:
        detail = redundant
    elif status == Status.OUT_OF_RANGE:
        detail = (
            f"{stopped} Parameters that run to a bound or to infinity mean that the moments are "
            "outside the range of the model, as when a covariate separates a binary response."
        )
    else:
        detail = (
            f"{stopped} If the data have large means, centre them: rounding may hide the answer."
        )
    return detail.strip()


def _redundancy(state: Diagnostics, moments: Sequence[Hashable]) -> str:
    sizes = np.sqrt(np.abs(np.diag(state.moment_covariance)))
    sizes = np.where(sizes > 0, sizes, 1)
    tied = [str(moments[j]) for j in _dependence(state.moment_covariance / np.outer(sizes, sizes))]
    if len(tied) == 1:
        return f"Moment {tied[0]} is the same in every row."
    return (
        f"Moment {tied[-1]} is redundant: it follows from moment {_listed(tied[:-1])}."
        if tied
        else ""
    )


def _dependence(matrix: np.ndarray) -> list[int]:
    """The earliest set of columns that are linearly dependent, or none."""
    if not np.isfinite(matrix).all():
        return []
    sizes, eps = np.abs(matrix).max(0), np.finfo(matrix.dtype).eps
    matrix = matrix / np.where(sizes > 0, sizes, 1)
    for count in range(1, matrix.shape[1] + 1):
        _, values, right = np.linalg.svd(matrix[:, :count], full_matrices=False)
        if values[-1] <= eps**0.7 * values[0]:
            return np.flatnonzero(np.abs(right[-1]) > eps**0.25).tolist()
    return []


def _listed(items: Sequence[str]) -> str:
    return ", ".join(items[:8]) + (", …" if len(items) > 8 else "")
