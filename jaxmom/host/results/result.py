"""A GLM fit as people see it."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmom.errors import InputError
from jaxmom.highdim.glm.estimator import Model
from jaxmom.highdim.glm.fit import GLMFit
from jaxmom.host.data.encoders import Encoder
from jaxmom.host.data.parts import is_frame
from jaxmom.host.diagnostics import Diagnostics
from jaxmom.host.estimators.fitting import Prepared
from jaxmom.host.method import Method
from jaxmom.host.results import glm_report
from jaxmom.host.results.prediction import Deferred, Predictor
from jaxmom.host.results.rendering import Summary
from jaxmom.host.results.tables import to_frame
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.status import Status
from jaxmom.links import Link

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GLMResult(GLMFit):
    """A `GLMFit` in NumPy, with labels. With several outcomes, `fit[name]` is one of them.

    Attributes:
        link, method, diagnostics: what was used, and what X looks like.
        names, adjust_names, outcomes: of X's columns, the fixed covariates and the responses.
        positive: for each response the label that counts as 1, or None if it held numbers.
        dropped: how many incomplete rows were removed.
        prevalence: as given.
        remarks: what happened while the data were read and fitted.
    """

    link: Link
    method: Method
    diagnostics: Diagnostics
    names: tuple[str, ...]
    adjust_names: tuple[str, ...]
    outcomes: tuple[str, ...]
    positive: tuple[str | None, ...]
    dropped: int
    prevalence: float | None
    remarks: tuple[str, ...]
    _encode: Encoder
    _encode_adjust: Encoder | None
    _deferred: Deferred

    @property
    def facts(self) -> dict[str, str]:
        """The head of the summary."""
        return glm_report.facts(self)

    @property
    def notes(self) -> tuple[str, ...]:
        """The summary's notes."""
        return tuple(glm_report.notes(self))

    def summary(self, level: float = 0.95, max_rows: int | None = 20) -> Summary:
        """The estimates with their intervals at `level`, and what to know about them.

        Args:
            level: of the intervals.
            max_rows: show only this many coefficients, or outcomes: those with the smallest
                p-values. None shows them all.
        """
        return glm_report.summarise(self, level, max_rows)

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """Every estimate, by name: the signal and its kin, and then the coefficients.

        The columns are value, se, low, high and p_value. X's coefficients also have p_fdr, adjusted
        for the false discovery rate, and odds or rate ratios under the logit or log link. With
        several outcomes, the index is (outcome, name).
        """
        if len(self.outcomes) == 1:
            return to_frame(*glm_report.tables(self, level))
        import pandas as pd

        frames = [self[k].to_frame(level) for k in range(len(self.outcomes))]
        return pd.concat(frames, keys=self.outcomes, names=["outcome"])

    def plot(self, level: float = 0.95, max_rows: int = 20) -> "Figure":
        """Draws the coefficients, the moment map and the diagnostics. It needs matplotlib.

        Args:
            level, max_rows: as in `summary`.
        """
        from jaxmom.host.results.plots import plot_glm

        return plot_glm(self, level, max_rows)

    @property
    def predictor(self) -> Predictor:
        """The shrunken coefficients behind `predict`. They are fitted on first use."""
        return self._deferred.get()

    def predict(self, X: Any, adjust: Any = None) -> np.ndarray:
        """E[y | X] for new rows: m values, or m x K. With a `prevalence`, the population's risk.

        `coef` is unbiased but too noisy to plug in. So the coefficients are shrunk by the estimated
        signal and noise, and the link is averaged over what remains uncertain.

        Args:
            X: an array, a file, or a table, whose columns are matched by name.
            adjust: the new rows' fixed covariates, unless they are columns of the table X.
        """
        if self._encode_adjust is None:
            if adjust is not None:
                raise InputError("adjust= was given, but the fit has no fixed covariates.")
            return self.predictor(self._encode(X))
        if adjust is None and self._encode_adjust.recipe is not None and _is_table(X):
            adjust = X
        if adjust is None:
            names = ", ".join(self.adjust_names)
            raise InputError(f"The fit adjusted for {names}. Pass their new values as adjust=.")
        _require_same_order(X, adjust)
        X, adjust = self._encode(X), self._encode_adjust(adjust)
        if X.shape[0] != adjust.shape[0]:
            raise InputError(f"X has {X.shape[0]} rows, but adjust has {adjust.shape[0]}.")
        return self.predictor(X, adjust)

    def __getitem__(self, outcome: str | int) -> "GLMResult":
        """The result for one outcome, by name or position."""
        if isinstance(outcome, str) and outcome not in self.outcomes:
            raise KeyError(f"{outcome!r} is not among the {len(self.outcomes)} outcomes of the fit")
        positions = range(len(self.outcomes))
        k = self.outcomes.index(outcome) if isinstance(outcome, str) else positions[outcome]
        if len(self.outcomes) == 1:
            return self
        fields = {name: getattr(self, name) for name in GLMFit.__dataclass_fields__}
        fields = jax.tree.map(lambda leaf: leaf[k], fields | {"status": None})
        return dataclasses.replace(
            self,
            **_labelled(fields | {"status": self.status[k]}, self.names, self.adjust_names, None),
            outcomes=self.outcomes[k : k + 1],
            positive=self.positive[k : k + 1],
            _deferred=self._deferred.select(k),
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


def _is_table(X: Any) -> bool:
    return is_frame(X) or isinstance(X, Mapping | str) or hasattr(X, "__fspath__")


def _require_same_order(X: Any, adjust: Any) -> None:
    labels = [getattr(table, "index", None) for table in (X, adjust)]
    if all(hasattr(index, "equals") for index in labels) and not X.index.equals(adjust.index):
        raise InputError("X and adjust have different row labels. Give both the same index.")


def make_result(
    fit: GLMFit,
    prepared: Prepared,
    model: Model,
    method: Method,
    diagnostics: Diagnostics,
    notes: list[str],
) -> GLMResult:
    """Labels a fit whose leaves are NumPy."""
    inputs, response = prepared.inputs, prepared.inputs.responses["y"]
    outcomes = response.names if np.ndim(fit.status) else None
    return GLMResult(
        **_labelled(vars(fit), inputs.names, inputs.adjust_names, outcomes),
        link=model.link,
        method=method,
        diagnostics=diagnostics,
        names=inputs.names,
        adjust_names=inputs.adjust_names,
        outcomes=response.names,
        positive=response.positive,
        dropped=inputs.dropped,
        prevalence=model.prevalence,
        remarks=(*inputs.notes, *notes),
        _encode=inputs.encode,
        _encode_adjust=inputs.encode_adjust,
        _deferred=Deferred.of(prepared, model),
    )


def _labelled(
    fields: Mapping[str, Any], names: Any, adjust_names: Any, outcomes: Any
) -> dict[str, Any]:
    """A fit's fields, with each estimate named along its first axis: the outcomes', if any."""
    along = {"coef": names, "slopes": names, "adjusted": adjust_names}
    named = {
        key: dataclasses.replace(value, names=outcomes or along.get(key))
        for key, value in fields.items()
        if isinstance(value, Estimate)
    }
    codes = fields["status"]
    status = Status(int(codes)) if outcomes is None else tuple(map(Status, codes.tolist()))
    return {**fields, **named, "status": status}
