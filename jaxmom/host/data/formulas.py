"""Formulas, through formulaic.

A formula's own text may hold Python, as in `I(x**2)`. A table's column names are only looked up.
"""

import ast
import contextlib
import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS

from jaxmom.errors import InputError
from jaxmom.host.data import columns
from jaxmom.host.data.parts import Part, RowLabels, require_finite, row_label
from jaxmom.host.names import require_distinct


def formula_parts(
    text: str, table: Part, empty: list[str], taken: Mapping[str, str]
) -> tuple[Part, list[Part]]:
    """The covariates of `response ~ terms`, and the responses that its left side gives.

    Args:
        text: the formula. It has no left side if `empty` is empty.
        table: the data.
        empty: the response arguments that the left side fills: one with all its terms, or one each.
        taken: the role of each column that another argument named. `.` leaves these out.
    """
    left, right = _parse(text, [name for name in table.values.columns if name not in taken])
    if left is None and empty:
        raise InputError(f"The formula {text!r} has no response. Write it as 'y ~ ...'.")
    if left is not None and (not empty or len(empty) not in (1, len(left))):
        raise InputError(
            f"The left side of {text!r} has {len(left)} terms, but the response is also given."
            if not empty
            else f"The left side of {text!r} needs one term for each of {' and '.join(empty)}."
        )
    covariates = _side("X", right, table)
    if left is None:
        return covariates, []
    if repeated := [term for term in left if term in list(right)]:
        raise InputError(f"{str(repeated[0])!r} is on both sides of the formula {text!r}.")
    groups = [list(left)] if len(empty) == 1 else [[term] for term in left]
    responses = [_side(role, terms, table) for role, terms in zip(empty, groups, strict=True)]
    # A plain column needs no evaluating, and can be told from the covariates by its values.
    plain = all(_is_lookup(term) for term in left)
    return covariates, [dataclasses.replace(x, terms=None) if plain else x for x in responses]


def evaluate_responses(terms: Any, frame: pd.DataFrame, rows: RowLabels) -> pd.DataFrame:
    """The columns that the terms of a left side give."""
    return pd.concat([_response(term, frame, rows) for term in terms], axis=1)


def _is_lookup(term: Any) -> bool:
    return [factor.eval_method for factor in term.factors] == [Factor.EvalMethod.LOOKUP]


def side_part(role: str, text: str, table: Part) -> Part:
    """The part for a formula's right side alone, such as `sex + C(site)`."""
    left, right = _parse(text, table.values.columns.tolist())
    if left is not None:
        raise InputError(f"{role} takes only the right side of a formula, not {text!r}.")
    return _side(role, right, table)


@dataclasses.dataclass(frozen=True)
class FormulaRecipe:
    """Applies a fitted formula to new rows, with the same levels, knots and centres.

    Attributes:
        levels: for each column that the formula reads its categories, or None.
        spec: formulaic's record of the fit.
        kept: the positions of the columns to return.
    """

    levels: dict[str, tuple[Any, ...] | None]
    spec: Any
    kept: list[int]

    @property
    def sources(self) -> tuple[str, ...]:
        """The table's columns that the formula reads."""
        return tuple(self.levels)

    def __call__(self, frame: pd.DataFrame, rows: RowLabels) -> np.ndarray:
        """The matrix, with no intercept."""
        typed = _typed(frame, self.levels, rows)
        with _explained():
            matrix = self.spec.get_model_matrix(typed, context={})
        return np.asarray(matrix, np.float64)[:, self.kept]


def fit_formula(
    terms: Any, frame: pd.DataFrame, rows: RowLabels, without: Collection[str]
) -> tuple[np.ndarray, tuple[str, ...], FormulaRecipe]:
    """The matrix of a right side, its names and its recipe, less the intercept and `without`."""
    factors = [factor for term in terms for factor in term.factors]
    plain = [factor.expr for factor in factors if factor.eval_method is Factor.EvalMethod.LOOKUP]
    declared = {f.expr[2:-1].split(",")[0].strip("`") for f in factors if f.expr.startswith("C(")}
    columns.refuse_numeric_ids(frame.loc[:, frame.columns.isin(plain)])
    levels = {
        name: columns.levels_of(frame[name], rows, declared=name not in plain)
        if name in declared or (name in plain and not columns.is_numeric(frame[name]))
        else None
        for name in frame.columns
    }
    built = _build(terms, _typed(frame, levels, rows))
    names = built.model_spec.column_names
    kept = [j for j in range(1, len(names)) if names[j] not in without]
    if not kept:
        raise InputError("The formula leaves no columns to use as covariates.")
    matrix, names = np.asarray(built, np.float64)[:, kept], tuple(names[j] for j in kept)
    require_distinct(names)
    undefined = ~np.isfinite(matrix)
    if undefined.any():
        row, column = np.argwhere(undefined)[0]
        raise InputError(
            f"The term {names[column]!r} is {matrix[row, column]} in row {row_label(row, rows)}. "
            "Change the term, or leave out that row."
        )
    return matrix, names, FormulaRecipe(levels, built.model_spec, kept)


def _parse(text: str, available: list[str]) -> tuple[Any, Any]:
    """The left side, or None, and the right side. `.` stands for the `available` columns."""
    # formulaic would take a column named 1 for the intercept, and silently lose it.
    marked = ["\0" if name == "1" else name for name in available]
    with _explained():
        formula: Any = formulaic.Formula.from_spec(
            text, context={"__formulaic_variables_available__": marked}
        )
    left, right = getattr(formula, "lhs", None), getattr(formula, "rhs", formula)
    if not all(isinstance(side, formulaic.SimpleFormula | None) for side in (left, right)):
        raise InputError(f"The formula {text!r} has several parts. Write it as 'y ~ a + b'.")
    expressions = {factor.expr for term in right for factor in term.factors}
    if "\0" in expressions or "`1`" in text:
        raise InputError("A formula cannot use a column named '1'. Rename it.")
    if len(right) == 0 or str(right[0]) != "1":
        raise InputError(
            f"The model always has an intercept, so remove the '- 1' or '+ 0' from {text!r}."
        )
    return left, right


def _side(role: str, terms: Any, table: Part) -> Part:
    used = columns.select_columns(table.values, _variables(terms, table.values.columns))
    return Part(role, used, table.labelled, terms)


def _variables(terms: Any, known: Collection[str]) -> list[str]:
    """The columns that the terms read, in order. Unknown names are kept, to be refused."""
    names = []
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method is Factor.EvalMethod.LOOKUP:
            names.append(factor.expr)
        elif factor.eval_method is Factor.EvalMethod.PYTHON:
            names += [
                name for name in _names_in(factor.expr) if name in known or name not in TRANSFORMS
            ]
    return list(dict.fromkeys(names))


def _names_in(code: str) -> Iterator[str]:
    """The names that an expression reads as values: plain, in backticks, or as Q("name")."""
    quoted = re.sub(r"`([^`]*)`", lambda match: f"Q({match[1]!r})", code)
    with _explained():
        nodes = list(ast.walk(ast.parse(quoted, mode="eval")))
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    for node in nodes:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                yield name
            case ast.Name(id=name) if node not in functions:
                yield name


def _response(term: Any, frame: pd.DataFrame, rows: RowLabels) -> pd.Series:
    used = columns.select_columns(frame, _variables([term], frame.columns))
    if _is_lookup(term):
        return used.iloc[:, 0]
    # Only complete rows are evaluated: `I(y > 0)` would turn a missing y into False.
    complete = used.notna().all(axis=1).to_numpy()
    built = np.asarray(_build(formulaic.SimpleFormula([term]), used[complete]), np.float64)
    if built.shape[1] != 1:
        raise InputError(f"The response {str(term)!r} must give one column of numbers.")
    values = np.full(len(frame), np.nan)
    values[complete] = built[:, 0]
    undefined = complete & ~np.isfinite(values)
    if undefined.any():
        row = row_label(int(undefined.argmax()), rows)
        raise InputError(f"The response {str(term)!r} is not a finite number in row {row}.")
    return pd.Series(values, frame.index, name=str(term))


def _typed(frame: pd.DataFrame, levels: Mapping[str, Any], rows: RowLabels) -> pd.DataFrame:
    """The columns as categories and floats: in formulaic, products of small integers would wrap."""
    typed = {}
    for name, column in frame.items():
        if (known := levels[str(name)]) is not None:
            typed[name] = pd.Categorical.from_codes(columns.level_codes(column, known, rows), known)
        elif columns.is_numeric(column):
            typed[name] = columns.as_numbers(column, rows)
            require_finite(typed[name], [str(name)], rows, "The covariate")
        else:
            columns.level_codes(column, column.dropna().unique(), rows)
            typed[name] = column.array
    return pd.DataFrame(typed)


def _build(terms: Any, frame: pd.DataFrame) -> Any:
    with _explained():
        return terms.get_model_matrix(frame, context={}, output="numpy", na_action="ignore")


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """Turns formulaic's errors into ours. The caller looks for values that are not finite."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (FormulaicError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"The formula cannot be used: {str(error).splitlines()[0]} "
            "(Write a name with spaces or symbols in backticks.)"
        ) from error
