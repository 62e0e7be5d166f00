"""A fit as people see it: one type for every estimator."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmom.errors import InputError
from jaxmom.host.data.parts import Data
from jaxmom.host.names import listed
from jaxmom.host.results.rendering import Summarised, Summary, summary
from jaxmom.host.results.tables import Section, Table, adjust_fdr, table, to_frame
from jaxmom.inference.chi_square import ChiSquareTest
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.status import Status

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from jaxmom.host.results.overlap import OverlapTables
    from jaxmom.host.results.prediction import Prediction

_SHOWN_NAMES = 6


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(Summarised):
    """The core's fit in NumPy, with labels and a summary. Its fields, and `delta`, read as own.

    A GLM may have several outcomes, and `fit[name]` is then one of them.

    Attributes:
        fit: the core's.
        title, head, remarks, sections: the summary's parts, apart from a GLM's outcomes and status.
        method: what was used.
        diagnostics: what X looks like or, for a classical fit, where the solver stopped.
        rows, dropped: how many rows were used, and how many incomplete ones were removed.
        plan: for a high-dimensional fit, the choices with which the core repeats it.
        names, adjust_names: of X's columns, and of the fixed covariates.
        outcomes, shown_outcomes: a GLM's responses by name, and as the summary shows them.
        categories: for a categorical family, the labels in the order of the probabilities.
        prediction: what a GLM's `predict` needs.
    """

    fit: Any
    title: str
    head: Mapping[str, object]
    remarks: tuple[str, ...]
    sections: tuple[Section, ...]
    method: str
    diagnostics: Any
    rows: int
    dropped: int
    plan: Any = None
    names: tuple[str, ...] = ()
    adjust_names: tuple[str, ...] = ()
    outcomes: tuple[str, ...] = ()
    shown_outcomes: tuple[str, ...] = ()
    categories: tuple[Hashable, ...] | None = None
    prediction: "Prediction | None" = None

    def __post_init__(self) -> None:
        if not self.outcomes:
            return
        # Each estimate is named along its first axis: that of the outcomes, if there are several.
        along = {"coef": self.names, "slopes": self.names, "adjusted": self.adjust_names}
        named = {
            key: dataclasses.replace(x, names=self.outcomes if self._several else along.get(key))
            for key, x in vars(self.fit).items()
            if isinstance(x, Estimate)
        }
        object.__setattr__(self, "fit", dataclasses.replace(self.fit, **named))

    def __getattr__(self, name: str) -> Any:
        if name == "fit" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.fit, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in dir(self.fit) if name[0] != "_")]

    @property
    def _several(self) -> bool:
        return len(self.outcomes) > 1

    @property
    def status(self) -> Any:
        """A `Status`, or a tuple with one for each outcome."""
        codes = self.fit.status
        return tuple(map(Status, codes.tolist())) if self._several else Status(int(codes))

    @property
    def link(self) -> Any:
        """The link of a high-dimensional fit, or the pair for two traits."""
        return self.plan and self.plan.link

    @property
    def overlap(self) -> "OverlapTables":
        """For a mean or an effect: the propensities, each arm's effective size, and the balance."""
        from jaxmom.host.results.overlap import OverlapTables

        return OverlapTables.of(self.fit.overlap, self.adjust_names + self.names)

    @property
    def estimates(self) -> dict[str, Estimate]:
        """Every estimate that the summary shows, by its field's name."""
        fields = [field for section in self.sections for field in section.fields.values()]
        return {name: x for name in fields if (x := getattr(self.fit, name)) is not None}

    @property
    def facts(self) -> dict[str, object]:
        """The head of the summary."""
        if not self.outcomes:
            return dict(self.head)
        counts = collections.Counter(Status(code).name for code in np.ravel(self.fit.status))
        statuses = (f"{name} {k}" if self._several else name for name, k in counts.items())
        responses = {"Response" + "s" * self._several: listed(self.shown_outcomes, _SHOWN_NAMES)}
        return {**responses, **self.head, "Status": ", ".join(statuses)}

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader needs in order to trust the numbers, most pressing first."""
        codes = np.unique(self.fit.status) if self.outcomes else ()
        notes = [f"{status.name}: {status.message}" for status in map(Status, codes) if status]
        notes += self.remarks
        if self._several and self.fit.coef is not None:
            notes.append(
                "Discoveries are the coefficients that pass, within their outcome, a false "
                "discovery rate of 1 less the intervals' level."
            )
        return (*notes, *["fit[name] is one outcome's whole result."] * self._several)

    def summary(self, level: float = 0.95, max_rows: int | None = 20) -> Summary:
        """The estimates with their intervals at `level`, and what to know about them.

        Args:
            level: of the intervals.
            max_rows: show only this many of a GLM's coefficients, or outcomes: those with the
                smallest p-values. None shows them all.
        """
        if self._several:
            tables = [rows.shortened(max_rows) for rows in self._by_outcome(level)]
        else:
            tables = []
            for section in sorted(self.sections, key=lambda section: not section.leads):
                rows = section.table(self.fit, level).with_one_interval()
                tables.append(rows.shortened(max_rows) if section.many else rows)
        return summary(self.title, self.facts, tables, self.notes)

    def _by_outcome(self, level: float) -> list[Table]:
        extra: dict[str, Any] = {"status": [status.name for status in self.status]}
        if (coef := self.fit.coef) is not None:
            extra["discoveries"] = [str((adjust_fdr(p) < 1 - level).sum()) for p in coef.p_value]
        shares = table("Heritability", self.fit.heritability, level).with_columns(**extra)
        return [table("Signal", self.fit.signal, level).with_fdr(), shares]

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """Every estimate, by name.

        The columns are value, se, low, high and p_value. A GLM's coefficients also have p_fdr,
        adjusted for the false discovery rate, and odds or rate ratios under the logit or log link.
        With several outcomes, the index is (outcome, name).
        """
        if not self._several:
            return to_frame(*(x.table(self.fit, level) for x in self.sections if x.framed))
        import pandas as pd

        frames = [self[k].to_frame(level) for k in range(len(self.outcomes))]
        return pd.concat(frames, keys=self.outcomes, names=["outcome"])

    def wald(self, restriction: Callable[[Any], Any]) -> ChiSquareTest:
        """Tests that a JAX function of a classical fit's parameters is 0 in every output."""
        if not hasattr(self.fit, "wald"):
            raise InputError("wald needs a classical fit. For one restriction, use delta.")
        test = self.fit.wald(restriction)
        if not np.isfinite(test.statistic):
            raise InputError(
                "The restrictions cannot be tested: one is not finite, does not involve the "
                "estimated parameters, or follows from the others."
            )
        return test

    def plot(self, level: float = 0.95, max_rows: int = 20) -> "Figure":
        """Draws a GLM's coefficients and diagnostics, or an effect's overlap. It needs matplotlib.

        Args:
            level, max_rows: as in `summary`.
        """
        from jaxmom.host.results.plots import plot_glm, plot_overlap

        if hasattr(self.fit, "overlap"):
            return plot_overlap(self.overlap, self.fit.overlap.chosen, self.title, max_rows)
        self._require_glm("plot")
        title = f"{next(iter(self.facts.values()))}: {self.link.name} link, {self.method}"
        return plot_glm(self.fit, self.link, self.diagnostics, title, level, max_rows)

    @property
    def predictor(self) -> Any:
        """The shrunken coefficients behind `predict`. They are fitted on first use."""
        return self._require_glm("predictor").predictor()

    def predict(self, X: Data, adjust: Data = None) -> np.ndarray:
        """E[y | X] for new rows: m values, or m x K. With a `prevalence`, the population's risk.

        `coef` is unbiased but too noisy to plug in. So the coefficients are shrunk by the estimated
        signal and noise, and the link is averaged over what remains uncertain.

        Args:
            X: an array, a file, or a table, whose columns are matched by name.
            adjust: the new rows' fixed covariates, unless they are columns of the table X.
        """
        return self._require_glm("predict").predict(X, adjust)

    def _require_glm(self, feature: str) -> "Prediction":
        if self.prediction is None:
            raise InputError(f"Only a fit by glm has {feature}.")
        return self.prediction

    def __getitem__(self, outcome: str | int) -> "Result":
        """The result for one of a GLM's outcomes, by name or position."""
        if isinstance(outcome, str) and outcome not in self.outcomes:
            raise KeyError(f"{outcome!r} is not among the {len(self.outcomes)} outcomes of the fit")
        positions = range(len(self.outcomes))
        k = self.outcomes.index(outcome) if isinstance(outcome, str) else positions[outcome]
        if not self._several:
            return self
        return dataclasses.replace(
            self,
            fit=jax.tree.map(lambda leaf: leaf[k], self.fit),
            outcomes=self.outcomes[k : k + 1],
            shown_outcomes=self.shown_outcomes[k : k + 1],
            prediction=self._require_glm("outcomes").select(k),
        )
