"""A result's estimates as one labelled vector, for covariances and joint tests."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from jaxmom.classical.instruments import WeakInstruments
from jaxmom.errors import InputError
from jaxmom.host.names import require_columns
from jaxmom.host.resources import require_memory
from jaxmom.host.results.model import FittedModel
from jaxmom.inference.chi_square import ChiSquareTest, wald
from jaxmom.inference.combinations import combine
from jaxmom.inference.intervals import Tested
from jaxmom.numerics.pytrees import pytree, static

if TYPE_CHECKING:
    import pandas as pd

#: The most estimates whose covariance is given at once.
MAX_COVARIED = 5000

#: A name, a formula's term or variable, or a list of those.
Names = Hashable | Sequence[Hashable]


@dataclasses.dataclass(frozen=True)
class Labelled:
    """One outcome's fit, with a label for each of its ravelled estimates.

    Attributes:
        labels: as in the data frame.
        coefficients: the positions of those that `covariance()` gives unasked.
        absent: the positions of the columns that were left out.
    """

    fit: Any
    model: FittedModel | None
    labels: list[Hashable]
    coefficients: list[int]
    absent: np.ndarray

    @classmethod
    def of(cls, result: Any) -> Self:
        """That of a `Result` with one outcome."""
        fit, section, point = result.fit, result.sections[0], result.fit.point()
        if not result.outcomes:
            labels = list(section.labels or section.row_labels(fit))
            absent = np.isnan(np.concatenate([np.ravel(x) for x in jax.tree.leaves(point)]))
            return cls(fit, result.model, labels, list(range(len(labels))), np.flatnonzero(absent))
        own = {field: [label] for label, field in section.fields.items()}
        own |= {"coef": result.names, "adjusted": result.adjust_names}
        labels = [x for name, value in vars(point).items() if value is not None for x in own[name]]
        if fit.coef is None:
            return cls(fit, None, labels, list(range(len(labels))), np.zeros(0, int))
        p, c = len(result.names), 1 + len(result.adjust_names)
        absent = np.flatnonzero(np.isnan(fit.coef.value))
        return cls(fit, result.model, labels, [*range(p, p + c), *range(p)], absent)

    def find(self, names: Names) -> list[int]:
        """Their positions, once each."""
        own = {label: j for j, label in enumerate(self.labels)}
        is_one = (
            isinstance(names, str)
            or not np.iterable(names)
            or (isinstance(names, tuple) and names in own)
        )
        found = []
        for name in [names] if is_one else names:  # pyright: ignore
            found += [own[name]] if name in own else self._term(str(name))
        if not found:
            raise InputError("Name at least one estimate.")
        return list(dict.fromkeys(found))

    def _term(self, name: str) -> list[int]:
        found, known = [], [str(label) for label in self.labels]
        for role, encoder in self.model.encoders.items() if self.model else ():
            if self.model and encoder.recipe is not None:
                found += self.model.positions[role][encoder.recipe.columns_of(name)].tolist()
                known += encoder.sources
        found = found or [
            j
            for j, x in enumerate(known[: len(self.labels)])
            if x.startswith((f"{name}[", f"{name}."))
        ]
        if not found:
            require_columns([name], [x for x in known if x != name])
        return found

    def _estimates(self, positions: list[int], errors: Any, point: Any) -> Any:
        count, size = len(positions), len(self.labels)
        if count > MAX_COVARIED:
            raise InputError(
                f"These are {count:,} estimates, and the limit is {MAX_COVARIED:,}. Name fewer."
            )
        require_memory(
            8 * count * (12 * size + 3 * count), "Their covariance", "Name fewer estimates."
        )
        weights = np.zeros((count, size))
        weights[np.arange(count), positions] = 1
        return combine(errors, point, weights)

    def covariance(self, names: Names | None = None) -> "pd.DataFrame":
        """`Result.covariance`."""
        import pandas as pd

        positions = self.coefficients if names is None else self.find(names)
        found = self._estimates(positions, self.fit.errors(), self.fit.point())
        matrix, absent = np.array(found.covariance), np.isin(positions, self.absent)
        matrix[absent], matrix[:, absent] = np.nan, np.nan
        index = pd.Index([self.labels[j] for j in positions], name="name", tupleize_cols=False)
        return pd.DataFrame(matrix, index, index)

    def wald(self, restriction: Names | Callable[[Any], Any]) -> ChiSquareTest:
        """`Result.wald`."""
        fit = self.fit
        if callable(restriction):
            test = fit.wald(restriction)
        else:
            positions = [j for j in self.find(restriction) if j not in self.absent]
            if not positions:
                raise InputError(f"{restriction!r} was left out of the fit, so it has no test.")
            on_slopes = hasattr(fit, "unscaled") and set(positions) <= set(self.coefficients)
            parts = fit.unscaled(null=True) if on_slopes else (fit.errors(), fit.point())
            found = self._estimates(positions, *parts)
            if len(positions) == 1 and isinstance(
                own := getattr(fit, "params", None), WeakInstruments
            ):
                # One coefficient has a statistic of its own, which holds for weak instruments.
                found = dataclasses.replace(found, value=found.se * own.statistic[positions])
            test = wald(found, *fit.freedom())
        if not np.isfinite(test.statistic):
            raise InputError(
                "The restrictions cannot be tested: one is not finite, does not involve the "
                "estimated parameters, or follows from the others."
            )
        return test


class CovarianceMatrix(np.ndarray):
    """A classical fit's covariance. Called, with names or none, it gives a DataFrame."""

    labelled: Labelled

    def __call__(self, names: Names | None = None) -> "pd.DataFrame":
        return self.labelled.covariance(names)

    def __array_wrap__(
        self, array: np.ndarray, context: Any = None, return_scalar: bool = False
    ) -> Any:
        return array[()] if return_scalar else np.asarray(array)


@pytree
class TraitCovariance(Tested):
    """The covariance of two traits' signals. Called, it gives that of the fit's estimates."""

    labelled: Any = static(default=None)

    def __call__(self, names: Names | None = None) -> "pd.DataFrame":
        return self.labelled(names)
