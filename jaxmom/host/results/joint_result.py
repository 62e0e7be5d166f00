"""What the results for means, effects and correlations share, as people see them."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self

from jaxmom.errors import InputError
from jaxmom.highdim.moments.joint import JointFit
from jaxmom.host.data.inputs import Inputs
from jaxmom.host.data.responses import Response
from jaxmom.host.diagnostics import Diagnostics
from jaxmom.host.estimators.fitting import Prepared
from jaxmom.host.method import Method
from jaxmom.host.results.rendering import Summary, summary
from jaxmom.host.results.tables import Table, table, to_frame
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.status import Status

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class JointResult(JointFit):
    """A `JointFit` in NumPy, with its description.

    Attributes:
        method: what was used.
        diagnostics: of X.
        facts: the head of the summary.
        notes: what the reader should not miss.
    """

    method: Method
    diagnostics: Diagnostics
    facts: dict[str, Any]
    notes: tuple[str, ...]

    title: ClassVar[str]
    # The estimates for which 0 is no hypothesis.
    untested: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def of(
        cls,
        fit: JointFit,
        prepared: Prepared,
        method: Method,
        diagnostics: Diagnostics,
        facts: dict[str, Any],
        notes: list[str],
    ) -> Self:
        """Describes a fit whose leaves are NumPy."""
        inputs, status = prepared.inputs, Status(int(fit.status))
        dropped = f" ({inputs.dropped} more dropped for missing values)" if inputs.dropped else ""
        shape = {"Rows": f"{diagnostics.n}{dropped}", "Covariates": diagnostics.p}
        fields: dict[str, Any] = vars(fit) | {"status": status}
        return cls(
            **fields,
            method=method,
            diagnostics=diagnostics,
            facts=facts | shape | {"Method": str(method), "Status": status.name},
            notes=(*notes, *diagnostics.describe(), *inputs.notes),
        )

    @property
    def estimates(self) -> dict[str, Estimate]:
        """Every estimate, by name."""
        named = {name: getattr(self, name) for name in self.joint.values._fields}
        return {name: estimate for name, estimate in named.items() if estimate is not None}

    def summary(self, level: float = 0.95) -> Summary:
        """The estimates with their intervals at `level`, the method, and the diagnostics."""
        return summary(self.title, self.facts, [self._table(level)], self.notes)

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each estimate."""
        return to_frame(self._table(level))

    def _table(self, level: float) -> Table:
        return table("", self.estimates, level, self.untested)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


def single(inputs: Inputs, role: str) -> Response:
    """The response in that role, which must be one column."""
    response = inputs.responses[role]
    if len(response.names) > 1:
        raise InputError(f"{role} must be one column, but it has {len(response.names)}.")
    return response


def labelled(response: Response) -> str:
    """The response's name, and which of its labels counts as 1."""
    (name,), (positive,) = response.names, response.positive
    return name if positive is None else f"{name} (1 is {positive})"
