"""A fit as people see it: one type for every estimator."""

import dataclasses
import os
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmom.errors import EstimationError, InputError
from jaxmom.host.data.encoders import new_matrices
from jaxmom.host.data.parts import Data
from jaxmom.host.results import description, prediction
from jaxmom.host.results.margins import Margins, margins
from jaxmom.host.results.model import FittedModel, OwnRows
from jaxmom.host.results.outcomes import stacked, stacked_fit
from jaxmom.host.results.parameters import CovarianceMatrix, Labelled, Names, TraitCovariance
from jaxmom.host.results.rendering import Summarised, Summary, summary
from jaxmom.host.results.tables import Section, to_frame
from jaxmom.inference.chi_square import ChiSquareTest
from jaxmom.inference.estimate import Estimate, check_level
from jaxmom.inference.status import Status

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from jaxmom.host.results.overlap import OverlapTables


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(Summarised):
    """The core's fit in NumPy, with labels and a summary. Its fields read as own.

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
        model: for `glm` and `regress`, what predictions and margins need.
        parts: each outcome's own result, if they have different rows.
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
    model: FittedModel | None = None
    parts: "tuple[Result, ...]" = ()

    @classmethod
    def of_parts(cls, parts: "list[Result]") -> "Result":
        """The result for several outcomes of a GLM, each fitted on its own rows."""

        def union(field: str) -> tuple[Any, ...]:
            return tuple(dict.fromkeys(x for part in parts for x in getattr(part, field)))

        counts, methods = [part.rows for part in parts], {str(x.method): 0 for x in parts}
        own = {"Rows": f"{min(counts):,} to {max(counts):,}: each outcome's own"}
        return dataclasses.replace(
            parts[0],
            fit=stacked_fit([part.fit for part in parts], union("names"), union("adjust_names")),
            head={**parts[0].head, **own, "Method": "; ".join(methods)},
            rows=max(counts),
            dropped=min(part.dropped for part in parts),
            model=None,
            parts=tuple(parts),
            **{
                x: union(x)
                for x in ("remarks", "names", "adjust_names", "outcomes", "shown_outcomes")
            },
        )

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
        return getattr(
            self.fit, "params" if name == "coef" and self.model and not self.outcomes else name
        )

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
        """The link of a regression or a high-dimensional fit, or the pair for two traits."""
        return self.plan.link if self.plan else self.model and self.model.link

    @property
    def overlap(self) -> "OverlapTables":
        """For a mean or an effect: the propensities, each arm's effective size, and the balance."""
        from jaxmom.host.results.overlap import OverlapTables

        if self.fit.overlap is None:
            raise InputError("This fit, from jaxmom 0.1.0, kept no propensities. Fit it again.")
        return OverlapTables.of(self.fit.overlap, self.adjust_names + self.names)

    @property
    def estimates(self) -> dict[str, Estimate]:
        """Every estimate that the summary shows, by its field's name."""
        fields = [field for section in self.sections for field in section.fields.values()]
        return {name: x for name in fields if (x := getattr(self.fit, name)) is not None}

    @property
    def facts(self) -> dict[str, object]:
        """The head of the summary."""
        return description.facts(self)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader needs in order to trust the numbers, most pressing first."""
        return description.notes(self)

    def summary(self, level: float = 0.95, max_rows: int | None = 20) -> Summary:
        """The estimates with their intervals at `level`, and what to know about them.

        Args:
            level: of the intervals.
            max_rows: show only this many of a GLM's coefficients, or outcomes: those with the
                smallest p-values. None shows them all.
        """
        tables = description.tables(self, level, max_rows)
        return summary(self.title, self.facts, tables, self.notes)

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

    def delta(self, fn: Callable[[Any], Any]) -> Estimate:
        """Estimates any JAX function of the estimates. Several outputs keep their `covariance`.

        Args:
            fn: reads them by name or by position, as in `lambda e: e.coef["age"] / e.coef[1]`, or
                `lambda e: e.naive - e.ate` for an effect. With several outcomes it sees each in
                turn, and the results lead with that axis.
        """
        if not self._several:
            return self.fit.delta(fn)
        if self.parts:
            found = stacked([part.delta(fn) for part in self.parts])
        else:
            first = self[0].fit
            with jax.enable_x64(True):
                found = first.reading(fn, first.point())
            found = self.fit.delta(found)
        return dataclasses.replace(found, names=self.outcomes)

    @property
    def covariance(self) -> Any:
        """`covariance(names=None)` is the joint covariance of some estimates, as a DataFrame.

        The names may be terms, as for `wald`, and by default are all the coefficients. Uncalled,
        this is a classical fit's matrix, or the estimate for two traits.
        """
        own = getattr(self.fit, "covariance", None)
        if isinstance(own, np.ndarray):
            matrix = own.view(CovarianceMatrix)
            matrix.labelled = self._labelled()
            return matrix
        if isinstance(own, Estimate):
            return TraitCovariance(**vars(own), labelled=self._covariance)
        return self._covariance

    def _covariance(self, names: Names | None = None) -> "pd.DataFrame":
        return self._labelled().covariance(names)

    def wald(self, restriction: Names | Callable[[Any], Any]) -> ChiSquareTest:
        """Tests that several estimates are all 0.

        Args:
            restriction: a name, a formula's term or variable, or a list of those; or a JAX
                function, as for `delta`.
        """
        return self._labelled().wald(restriction)

    def _labelled(self) -> Labelled:
        if self._several:
            raise InputError(f"Choose one outcome first, as in fit[{self.outcomes[0]!r}].")
        return Labelled.of(self)

    def margins(self, X: Data = None, adjust: Data = None) -> Margins | dict[str, Margins]:
        """Each variable's average marginal effect; with several outcomes, a dict of those.

        It is the mean derivative of E[y | X] for a number, and the mean change from the reference
        for a category, or from 0 to 1 for an indicator.

        Args:
            X, adjust: the rows to average over, as for `predict`. By default, the fit's own.
        """
        if self._several:
            return {name: self[name].margins(X, adjust) for name in self.outcomes}  # pyright: ignore
        model, method = self._model("margins"), getattr(self.method, "estimator", None)
        if self.plan and self.plan.prevalence is not None:
            raise InputError(
                "Margins average over the rows, and those of a case-control sample do not stand "
                "for the population. Use predict on rows that do."
            )
        if X is not None:
            if method == "moments" and not model.link.linear:
                raise InputError("A fit by moments has margins for its own rows only.")
            return margins(self.fit, model, OwnRows.given(model.encoders, X, adjust), method)
        if model.margins is None and model.rows is not None:
            model.margins = margins(self.fit, model, model.rows, method)
        if not isinstance(model.margins, Margins):
            raise InputError(model.margins or "This fit kept no rows. Pass them as margins(X).")
        return model.margins

    @property
    def predictor(self) -> Any:
        """The shrunken coefficients behind a GLM's `predict`. They are fitted on first use."""
        if self.parts or not self.outcomes:
            raise InputError("Only a fit by glm has a predictor, and only for one set of rows.")
        return prediction.glm_predictor(self.fit, self._model("predictor"), self.plan)

    def predict(self, X: Data, adjust: Data = None) -> np.ndarray:
        """E[y | X] for new rows: m values, or m x K. With a `prevalence`, the population's risk.

        A GLM's `coef` is unbiased but too noisy to plug in. So it is shrunk by the estimated signal
        and noise, and the link is averaged over what remains uncertain. `regress` plugs in.

        Args:
            X: an array, a file, or a table, whose columns are matched by name.
            adjust: the new rows' fixed covariates, unless they are columns of the table X.
        """
        if self.parts:
            return np.column_stack([part.predict(X, adjust) for part in self.parts])
        model = self._model("predictions")
        rows = new_matrices(model.encoders, X, adjust)
        if self.outcomes:
            return prediction.predictions(self.predictor, rows["X"], rows.get("adjust"))
        index = prediction.index_estimates(self.fit, model, rows)
        return prediction.mean_response(model.link, index.value)

    def predict_interval(
        self, X: Data, adjust: Data = None, level: float = 0.95
    ) -> tuple[np.ndarray, np.ndarray]:
        """The confidence interval for each new row's E[y | X], as (low, high).

        Args:
            X, adjust: as for `predict`.
            level: of the intervals.
        """
        check_level(level)
        if self._several:
            each = [self[name].predict_interval(X, adjust, level) for name in self.outcomes]
            low, high = (np.column_stack(limits) for limits in zip(*each, strict=True))
            return low, high
        model = self._model("predictions")
        rows = new_matrices(model.encoders, X, adjust)
        low, high = prediction.index_limits(self, model, rows, level)
        return prediction.mean_response(model.link, low), prediction.mean_response(model.link, high)

    def _model(self, feature: str) -> FittedModel:
        if self.model is None:
            raise InputError(
                f"This result has no {feature}. Only glm has, and regress from after 0.1.0."
            )
        return self.model

    def plot(
        self,
        level: float = 0.95,
        max_rows: int = 20,
        *,
        panel: str | None = None,
        ax: "Axes | None" = None,
        ratio: bool | None = None,
    ) -> "Figure":
        """Draws the estimates, and the diagnostics of the method. It needs matplotlib.

        Args:
            level, max_rows: as in `summary`.
            panel: one to draw alone, such as "coefficients", "moment_map" or "balance".
            ax: the axes to draw it into. The default panel is then the first.
            ratio: whether to show odds or rate ratios. By default, if the link has them.
        """
        from jaxmom.host.results.plots.figure import plot

        return plot(self, level, max_rows, panel, ax, ratio)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the result to one file, which `jaxmom.load` opens."""
        from jaxmom.host.results.archive import save

        save(self, path)

    def settle(self) -> None:
        """Finds the predictor and the margins now, and lets go of the copy of the rows."""
        for part in self.parts:
            part.settle()
        if (model := self.model) is None or model.rows is None:
            return

        def attempt(find: Callable[[], Any]) -> Any:
            try:
                return find()
            except (InputError, EstimationError) as error:
                return str(error)

        if self.outcomes:
            model.predictor = attempt(lambda: self.predictor)
        found = attempt(self.margins)
        model.margins, model.rows = list(found.values()) if isinstance(found, dict) else found, None

    def __getstate__(self) -> dict[str, Any]:
        self.settle()
        return vars(self)

    def __getitem__(self, outcome: str | int) -> "Result":
        """The result for one of a GLM's outcomes, by name or position."""
        if isinstance(outcome, str) and outcome not in self.outcomes:
            raise KeyError(f"{outcome!r} is not among the {len(self.outcomes)} outcomes of the fit")
        positions = range(len(self.outcomes))
        k = self.outcomes.index(outcome) if isinstance(outcome, str) else positions[outcome]
        if self.parts or not self._several:
            return self.parts[k] if self.parts else self
        return dataclasses.replace(
            self,
            fit=self.fit.outcome(k),
            outcomes=self.outcomes[k : k + 1],
            shown_outcomes=self.shown_outcomes[k : k + 1],
            model=self._model("outcomes").select(k),
        )
