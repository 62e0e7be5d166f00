"""A formula's terms as a matrix. Each factor is evaluated here, and formulaic crosses them."""

import copy
import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser.types import Factor, Term

from jaxmom.errors import InputError
from jaxmom.host.data import columns
from jaxmom.host.data.expressions import Expression, explained
from jaxmom.host.data.parts import RowLabels, require_finite, row_label
from jaxmom.host.names import require_distinct


@dataclasses.dataclass(frozen=True)
class FittedFactor:
    """One factor of a formula, with what it learnt from the rows.

    Attributes:
        text: a column's name, Python, or a number.
        kind: which of those: "lookup", "python" or "literal".
        states: for each call such as `center` or `bs`, its centres or knots.
        categories: its levels, or None if it is numeric.
        portable: whether a row's value depends on that row alone.
    """

    text: str
    kind: str
    states: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    categories: tuple[Any, ...] | None = None
    portable: bool = True

    def variables(self, known: Collection[str]) -> list[str]:
        """The names that it reads, where these are the table's."""
        if self.kind == "python":
            return Expression(self.text, known).variables
        return [self.text] * (self.kind == "lookup")


@dataclasses.dataclass(frozen=True)
class FormulaRecipe:
    """Applies a fitted formula to new rows, with the same levels, knots and centres.

    Attributes:
        levels: for each column that the formula reads its categories, or None.
        factors: by their text.
        terms: each one's factors, the intercept first.
        widths: how many columns each term gives.
        kept: the positions, among those, of the columns to return.
        whole: the columns that held integers.
    """

    levels: dict[str, tuple[Any, ...] | None]
    factors: dict[str, FittedFactor]
    terms: tuple[tuple[str, ...], ...]
    widths: tuple[int, ...] = ()
    kept: tuple[int, ...] = ()
    whole: tuple[str, ...] = ()

    def columns_of(self, term: str) -> list[int]:
        """The matrix's columns for a term or, failing that, for the terms that read a variable."""
        wanted = sorted("".join(term.split()).replace("`", "").split(":"))
        spelled = [sorted("".join(x.split()).replace("`", "") for x in own) for own in self.terms]
        if term in self.factors and (term,) in self.terms:
            return self._columns([own == (term,) for own in self.terms])
        return self._columns([own == wanted for own in spelled]) or self.columns_reading(term)

    def columns_reading(self, variable: str) -> list[int]:
        """The matrix's columns that depend on one of the table's."""
        factors = self.factors.values()
        return self.columns_with([x.text for x in factors if variable in x.variables(self.levels)])

    def columns_with(self, factors: Collection[str]) -> list[int]:
        """The matrix's columns whose terms have any of these factors."""
        return self._columns([any(text in factors for text in own) for own in self.terms])

    def _columns(self, chosen: list[bool]) -> list[int]:
        return np.flatnonzero(np.repeat(chosen, self.widths)[list(self.kept)]).tolist()

    def unknown_code(self) -> tuple[str, str] | None:
        """The first factor that uses anything but known transformations, and what that is."""
        for factor in self.factors.values():
            is_code = factor.kind not in ("lookup", "literal")
            if is_code and (unknown := Expression(factor.text, self.levels).unknown()):
                return factor.text, unknown
        return None

    def __call__(self, frame: pd.DataFrame, rows: RowLabels) -> np.ndarray:
        """The matrix, with no intercept."""
        for factor in self.factors.values():
            if not factor.portable:
                raise InputError(
                    f"{factor.text} depends on the other rows, so it has no value for new ones. "
                    "Use center() or scale(), which keep the fit's own, or make it a column."
                )
        return self.matrix(self.evaluate(self.typed(frame, rows), rows), len(frame))

    def typed(self, frame: pd.DataFrame, rows: RowLabels) -> dict[str, pd.Series]:
        """The columns as categories and floats: products of small integers would wrap."""
        typed = {}
        for name, known in self.levels.items():
            column = frame[name]
            if known is not None:
                codes = columns.level_codes(column, known, rows)
                values = pd.Categorical.from_codes(codes, pd.Index(known))
            elif columns.is_numeric(column):
                values = columns.as_numbers(column, rows)
                require_finite(values, [name], rows, "The covariate")
            else:
                columns.level_codes(column, column.dropna().unique(), rows)
                values = column.array
            typed[name] = pd.Series(values, name=name)
        return typed

    def evaluate(
        self, typed: Mapping[str, pd.Series], rows: RowLabels, only: Collection[str] | None = None
    ) -> dict[str, Any]:
        """The values of each factor, or of `only` some. An unseen level is refused."""
        values = {}
        for text, factor in self.factors.items():
            if factor.kind == "literal" or (only is not None and text not in only):
                continue
            value = values[text] = self.value_of(factor, typed, copy.deepcopy(factor.states))
            if factor.categories is not None:
                columns.level_codes(pd.Series(_plain(value), name=text), factor.categories, rows)
            elif _is_categorical(value) and factor.kind == "lookup":
                columns.as_numbers(value, rows)
        return values

    def value_of(self, factor: FittedFactor, typed: Mapping[str, Any], states: list[Any]) -> Any:
        """One factor's values. An empty list of `states` is filled."""
        if factor.kind == "lookup":
            return typed[factor.text]
        expression = Expression(factor.text, self.levels)
        states += [{} for _ in expression.stateful[len(states) :]]
        given = {name: typed[name] for name in expression.variables}
        for name, column in given.items():
            numeric = column.dtype == "category" and column.cat.categories.dtype.kind in "iuf"
            if numeric and name != expression.declared:
                column = given[name] = column.astype(float)
            # As text, an integer has no ".0".
            if (
                "astype" in factor.text
                and name in self.whole
                and (column.astype(float) % 1 == 0).all()
            ):
                given[name] = column.astype(int)
        return expression(given, states)

    def matrix(self, values: Mapping[str, Any], count: int) -> np.ndarray:
        """The columns that are kept, from the factors' values in `count` rows."""
        return np.asarray(self.build(values, count), np.float64)[:, list(self.kept)]

    def build(self, values: Mapping[str, Any], count: int) -> Any:
        """formulaic's whole matrix."""
        factors = {
            text: Factor(text, eval_method="literal" if x.kind == "literal" else "lookup")
            for text, x in self.factors.items()
        }
        terms: Any = [Term([factors[text] for text in own]) for own in self.terms]
        known = {
            text: (Factor.Kind.CATEGORICAL, {"categories": list(x.categories)})
            for text, x in self.factors.items()
            if x.categories is not None
        }
        options: Any = {"encoder_state": known, "output": "numpy", "na_action": "ignore"}
        with explained():
            terms = formulaic.SimpleFormula(terms, _ordering="none")
            spec = formulaic.ModelSpec(terms, **options)
            return spec.get_model_matrix(pd.DataFrame(index=range(count)), context=dict(values))


def _plain(value: Any) -> Any:
    return getattr(value, "__wrapped__", value)


def _is_categorical(value: Any) -> bool:
    if (metadata := getattr(value, "__formulaic_metadata__", None)) is not None:
        return metadata.kind is Factor.Kind.CATEGORICAL
    return np.ndim(value) == 1 and pd.Series(value).dtype.kind in "OU"


def _width(value: Any) -> int:
    if _is_categorical(value):
        return max(pd.Series(_plain(value)).nunique() - 1, 1)
    return len(value) if isinstance(value, dict) else math.prod(np.shape(value)[1:])


def unfitted(terms: Any, levels: dict[str, tuple[Any, ...] | None]) -> FormulaRecipe:
    """The recipe for formulaic's terms, before it has seen any rows."""
    factors = {x.expr: FittedFactor(x.expr, x.eval_method.value) for t in terms for x in t.factors}
    return FormulaRecipe(levels, factors, tuple(tuple(x.expr for x in t.factors) for t in terms))


def fit_formula(
    terms: Any, frame: pd.DataFrame, rows: RowLabels, without: Collection[str]
) -> tuple[np.ndarray, tuple[str, ...], FormulaRecipe]:
    """The matrix of a right side, its names and its recipe, less the intercept and `without`."""
    factors = unfitted(terms, {}).factors.values()
    plain = {x.text for x in factors if x.kind == "lookup"}
    declared = {Expression(x.text, frame.columns).declared for x in factors if x.kind == "python"}
    columns.refuse_numeric_ids(frame.loc[:, frame.columns.isin(plain)])
    levels = {
        name: columns.levels_of(frame[name], rows, declared=name not in plain)
        if name in declared or (name in plain and not columns.is_numeric(frame[name]))
        else None
        for name in frame.columns
    }
    whole = tuple(name for name, dtype in frame.dtypes.items() if dtype.kind in "iu")
    recipe = dataclasses.replace(unfitted(terms, levels), whole=whole)
    typed = recipe.typed(frame, rows)
    variable = [factor for factor in recipe.factors.values() if factor.kind != "literal"]
    values = {x.text: recipe.value_of(x, typed, x.states) for x in variable}
    sizes = {text: _width(value) for text, value in values.items()}
    widths = {":".join(own): math.prod(sizes.get(x, 1) for x in own) for own in recipe.terms[1:]}
    columns.require_buildable(len(frame), widths)

    built = recipe.build(values, len(frame))
    spec, names = built.model_spec, built.model_spec.column_names
    kept = tuple(j for j in range(1, len(names)) if names[j] not in without)
    if not kept:
        raise InputError("The formula leaves no columns to use as covariates.")
    matrix, names = np.asarray(built, np.float64)[:, list(kept)], tuple(names[j] for j in kept)
    require_distinct(names)
    undefined = ~np.isfinite(matrix)
    if undefined.any():
        row, column = np.argwhere(undefined)[0]
        raise InputError(
            f"The term {names[column]!r} is {matrix[row, column]} in row {row_label(row, rows)}. "
            "Change the term, or leave out that row."
        )
    for x in variable:
        found = spec.encoder_state.get(x.text, (None, {}))[1].get("categories")
        recipe.factors[x.text] = dataclasses.replace(
            x,
            categories=None if found is None else tuple(pd.Index(found).tolist()),
            portable=x.kind == "lookup" or _is_portable(recipe, x, typed, values[x.text]),
        )
    widths = tuple(len(own.columns) for own in spec.structure)
    return matrix, names, dataclasses.replace(recipe, widths=widths, kept=kept)


def _is_portable(recipe: FormulaRecipe, factor: FittedFactor, typed: Any, whole: Any) -> bool:
    """Whether some of the rows, on their own, get the values that they have among all."""
    if not (names := factor.variables(recipe.levels)):
        return True
    picked = np.arange(len(typed[names[0]]))[::-3][:64]
    few = {name: typed[name].iloc[picked].reset_index(drop=True) for name in names}
    try:
        alone = recipe.value_of(factor, few, copy.deepcopy(factor.states))
    except InputError:
        return False
    ours, theirs = (
        np.column_stack(list(x.values())) if isinstance(x, dict) else np.asarray(_plain(x))
        for x in (alone, whole)
    )
    if ours.shape != theirs[picked].shape or ours.dtype.kind != "f":
        return np.array_equal(ours, theirs[picked])
    return np.allclose(ours, theirs[picked], rtol=1e-9, atol=1e-9 * np.abs(theirs).max())
