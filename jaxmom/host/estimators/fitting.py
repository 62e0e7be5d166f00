"""The way that every high-dimensional fit takes: prepare, describe, choose, and call the core."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmom import core
from jaxmom.errors import EstimationError, InputError
from jaxmom.highdim.checks.dominance import dominant_columns
from jaxmom.highdim.checks.separation import separating_columns
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import make_rows
from jaxmom.highdim.moments.seam import label_of
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import Prepared
from jaxmom.highdim.strength import linear_share
from jaxmom.host.data.inputs import Inputs, locate_non_finite
from jaxmom.host.data.repeats import copied_rows
from jaxmom.host.data.responses import MIN_ROWS
from jaxmom.host.diagnostics import Diagnostics
from jaxmom.host.names import listed
from jaxmom.host.policy import DOMINANCE, Facts, choose_plan, diagnose, may_refine
from jaxmom.host.resources import capacity, computing, require_memory
from jaxmom.host.results.method import Method
from jaxmom.host.results.result import Result
from jaxmom.host.results.tables import Section
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.links import Link
from jaxmom.numerics.arrays import to_numpy
from jaxmom.numerics.blocks import as_matrix


class Attempt(NamedTuple):
    """A fit in NumPy, and how it was made."""

    fit: Any
    plan: Plan
    prepared: Prepared
    diagnostics: Diagnostics


class Fitting:
    """One fit in progress. It gathers the facts, and leaves every choice to `choose_plan`.

    Use it inside its own `computing()`. Its `inputs` are those given, less any copied rows.
    """

    def __init__(self, estimand: Any, inputs: Inputs, asked: Plan, **facts: Any) -> None:
        _check_types(asked)
        (n, p), fixed = inputs.X.shape, len(inputs.adjust_names)
        if n < fixed + MIN_ROWS:
            raise InputError(f"{n} rows are too few: this fit needs at least {fixed + MIN_ROWS}.")
        outcomes = max(len(response.names) for response in inputs.responses.values())
        self.inputs, self.asked = inputs, asked
        self.facts = Facts(
            estimand, n, p, fixed, outcomes, capacity() / inputs.dtype.itemsize, **facts
        )
        strategy: Any = choose_plan(asked, self.facts).covariance
        self._floats = strategy.memory(n, p)
        require_memory(
            (self._floats + outcomes * (12 * n + 8 * p)) * inputs.dtype.itemsize,
            f"{label_of(strategy)} on {n:,} rows and {p:,} columns",
            "Known(variances) holds neither a p x p nor an n x n matrix. Otherwise use fewer rows, "
            "columns or outcomes, or dtype='float32'.",
        )
        others = [x.values for x in inputs.responses.values()] + jax.tree.leaves(inputs.adjust)
        if len(copies := copied_rows(inputs.X, np.column_stack(others))):
            self.inputs = inputs.without_copies(copies)
            self.learn(n=n - len(copies))
        self._prepared_for: Plan | None = None
        self._last: Attempt | None = None

    def computing(self) -> contextlib.AbstractContextManager[None]:
        """The context for this fit's work."""
        return computing(self.inputs.dtype, min(*self.inputs.X.shape, self._floats**0.5))

    def learn(self, **facts: Any) -> None:
        """Adds to what the next choice rests on."""
        self.facts = dataclasses.replace(self.facts, **facts)

    def plan(self) -> Plan:
        """The plan for the present facts, with X prepared as it says."""
        if self._prepared_for is None:
            self._begin()
        while True:
            plan = choose_plan(self.asked, self.facts)
            needs = Plan(covariance=plan.covariance, fixed_columns=plan.fixed_columns)
            if needs == self._prepared_for:
                return plan
            self._prepare(needs)

    def run(self, estimator: Callable[..., Any], *responses: np.ndarray | None) -> Attempt:
        """Calls a core estimator, and again if what its fit shows of X changes the plan."""
        plan = self.plan()
        while self._last is None or self._last.plan != plan:
            fit = to_numpy(estimator(self.prepared, *responses, plan=plan))
            self.check_rows(fit.row_norms)
            assert self.facts.diagnostics is not None
            fit = dataclasses.replace(fit, row_norms=None)
            self._last = Attempt(fit, plan, self.prepared, self.facts.diagnostics)
            plan = self.plan()
        return self._last

    def weigh_refining(self, y: np.ndarray) -> None:
        """Learns the share of the responses y that X explains, where that decides the strategy."""
        if may_refine(self.plan().covariance):
            share, norms = to_numpy(linear_share(self.prepared, y.reshape(len(y), -1)))
            self.check_rows(norms)
            self.learn(share=float(share.max()))

    @property
    def readable(self) -> Any:
        """X, in the form from which a few rows or columns are quickest to take."""
        return self.inputs.X if isinstance(self.inputs.X, np.ndarray) else self._X

    def dominant(self, fit: Any, y: np.ndarray, link: Link) -> dict[int, float]:
        """The columns that break the normal index of a GLM's fit, with their shares of it."""
        if fit.slopes is None:
            return {}
        explained = np.maximum(fit.moment, fit.moment_se)
        shares = dominant_columns(self.readable, y, fit.slopes, explained, DOMINANCE)
        if not shares or self.facts.estimand == "glm":
            return shares
        # Only a GLM's fit allows for a fixed column that separates.
        separating = separating_columns(self.readable, y, link)
        return {j: share for j, share in shares.items() if j not in separating}

    def check_rows(self, norms: RowNorms | None) -> None:
        """Judges the design again with the lengths of all rows, unless it had those already."""
        described = self._description.row_norms
        if norms is not None and (described is None or len(described.squared) < self.facts.n):
            self._diagnose(norms)

    def _begin(self) -> None:
        inputs, strategy = self.inputs, self.asked.covariance
        self._X = as_matrix(inputs.X)
        if (resolve := getattr(strategy, "resolve", None)) is not None:
            rows = make_rows(self.facts.n, inputs.adjust, inputs.dtype)
            self.asked = self.asked.given(covariance=resolve(self.readable, rows, inputs))

    def _prepare(self, needs: Plan) -> None:
        inputs = self.inputs
        self.prepared = core.prepare(
            self._X,
            covariance=needs.covariance,
            adjust=inputs.adjust,
            fixed_columns=needs.fixed_columns,
            dtype=inputs.dtype,
        )
        self._prepared_for, design = needs, self.prepared.design
        self._rows, found = to_numpy((self.prepared.rows, design.describe()))
        collinear = np.isnan(self._rows.transform[1 : 1 + self.facts.fixed, -1])
        if collinear.any():
            raise InputError(
                f"The fixed covariate {inputs.adjust_names[collinear.argmax()]!r} is constant, or "
                "collinear with the fixed covariates before it. Remove it: an intercept is "
                "included."
            )
        if found.kept is not None:
            if not found.kept.any():
                locate_non_finite(inputs)
                raise InputError(
                    "Every column of X is constant, or collinear with the fixed covariates."
                )
            fixed = np.isin(np.arange(self.facts.p), needs.fixed_columns or ())
            found = dataclasses.replace(found, kept=found.kept | fixed)
        self._description = found
        self._diagnose(found.row_norms)
        assert self.facts.diagnostics is not None
        rank = self.facts.rank or self.facts.diagnostics.rank
        self.learn(
            rank=rank, regresses=design.least_squares() is not None, has_form=design.has_form
        )

    def _diagnose(self, norms: RowNorms | None) -> None:
        if norms is not None and not np.isfinite(norms.squared).all():
            locate_non_finite(self.inputs)
        self.learn(diagnostics=diagnose(self.inputs.names, self._rows, self._description, norms))

    def raise_failure(self, status: Status, out_of_range: str) -> None:
        """Raises the error that names the cause of a failed fit. Returns for any other status."""
        if not status.failed:
            return
        locate_non_finite(self.inputs)
        if status == Status.NOT_IDENTIFIED and self.facts.regresses:
            raise InputError(
                f"FullSample needs X to have rank at most n − 3, but X is {self.facts.n} x "
                f"{self.facts.p}. Use Spectral(), or Known(sigma)."
            )
        if status == Status.SPECTRUM_TOO_WIDE:
            raise InputError(status.message)
        raise EstimationError(out_of_range if status == Status.OUT_OF_RANGE else status.message)

    def result(
        self, attempt: Attempt, head: Mapping[str, object], notes: list[str], **fields: Any
    ) -> Result:
        """Describes an attempt. `fields` are those of `Result` that only its estimator knows."""
        inputs, found, prevalence = self.inputs, attempt.diagnostics, attempt.plan.prevalence
        method, left_out = Method.of(attempt.plan, inputs.names), len(found.left_out)
        shared = {
            "Rows": inputs.sample.describe(),
            "Covariates": f"{found.p:,}" + (f" ({left_out:,} left out)" if left_out else ""),
            "Adjusted for": listed(inputs.adjust_names, 6),
            "Prevalence": prevalence and f"{prevalence:g}",
            "Method": str(method),
            "Status": "outcomes" not in fields and Status(int(attempt.fit.status)).name,
        }
        return Result(
            fit=attempt.fit,
            head={**head, **{key: text for key, text in shared.items() if text}},
            remarks=(*inputs.sample.notes, *notes, *found.describe()),
            method=method,
            diagnostics=found,
            rows=found.n,
            dropped=inputs.sample.dropped,
            plan=to_numpy(attempt.plan),
            names=inputs.names,
            adjust_names=inputs.adjust_names,
            **fields,
        )


def with_dominant(attempt: Attempt, shares: Mapping[int, float], names: Sequence[str]) -> Attempt:
    """The attempt, with diagnostics that name these dominant columns."""
    dominant = {names[j]: share for j, share in shares.items()}
    return attempt._replace(diagnostics=dataclasses.replace(attempt.diagnostics, dominant=dominant))


def every_estimate(fit: Any, untested: tuple[str, ...] = ()) -> tuple[Section]:
    """One table, with a row for each of a `JointFit`'s estimates."""
    return (Section("", {name: name for name in fit.joint.values._fields}, untested),)


def refuse_separation(inputs: Inputs, y: np.ndarray, link: Link, message: str) -> None:
    """Refuses a fixed covariate that separates the observed y. `message` goes on from its name."""
    if inputs.adjust is not None and (found := separating_columns(inputs.adjust, y, link)):
        name = inputs.adjust_names[found[0]]
        raise InputError(f"The fixed covariate {name!r} separates the cases{message}")


def _check_types(asked: Plan) -> None:
    strategy, variance = asked.covariance, asked.variance
    if strategy is not None and (isinstance(strategy, type) or not hasattr(strategy, "prepare")):
        raise InputError(
            "covariance= takes a strategy, such as Known(sigma), FullSample() or Spectral(); "
            f"got {type(strategy).__name__}."
        )
    if variance is not None and not isinstance(variance, Bootstrap):
        raise InputError(f"variance= takes None or Bootstrap(draws, seed); got {variance!r}.")
