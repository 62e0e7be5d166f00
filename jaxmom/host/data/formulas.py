"""Formulas, through formulaic.

A formula's own text may hold Python, as in `I(x**2)`. A table's column names are only looked up.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import Factor, Token

from jaxmom.errors import InputError
from jaxmom.host.data import columns
from jaxmom.host.data.expressions import explained
from jaxmom.host.data.parts import Part, RowLabels, row_label, to_host
from jaxmom.host.data.terms import unfitted

#: The most terms that a formula's products may give.
MAX_TERMS = 100_000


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


def each_response(part: Part) -> list[Part]:
    """A part for each of the responses in this one."""
    if part.terms is not None:
        return [_side(part.role, [term], part) for term in part.terms]
    frame = part.values
    if not isinstance(frame, pd.DataFrame):
        frame = pd.DataFrame(to_host(frame)).add_prefix(part.role)
    return [Part(part.role, frame[[name]], part.labelled) for name in frame.columns]


def _is_lookup(term: Any) -> bool:
    return [factor.eval_method for factor in term.factors] == [Factor.EvalMethod.LOOKUP]


def side_part(role: str, text: str, table: Part) -> Part:
    """The part for a formula's right side alone, such as `sex + C(site)`."""
    left, right = _parse(text, table.values.columns.tolist())
    if left is not None:
        raise InputError(f"{role} takes only the right side of a formula, not {text!r}.")
    return _side(role, right, table)


def _parse(text: str, available: list[str]) -> tuple[Any, Any]:
    """The left side, or None, and the right side. `.` stands for the `available` columns."""
    # formulaic would take a column named 1 for the intercept, and silently lose it.
    marked = ["\0" if name == "1" else name for name in available]
    context = {"__formulaic_variables_available__": marked}
    with explained():
        count = _count_terms(DefaultFormulaParser().get_ast(text, context=context), len(marked))
        if count > max(MAX_TERMS, 2 * len(marked)):
            raise InputError(
                f"The formula gives up to {count:,} terms, and the limit is {MAX_TERMS:,}. Use "
                "fewer columns in its products, or a lower power."
            )
        formula: Any = formulaic.Formula.from_spec(text, context=context)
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


def _count_terms(tree: Any, available: int) -> int:
    """The most terms that a parsed formula can give. Refuses a power that would be dropped."""
    total, waiting = 0, [tree]
    while waiting:
        node = waiting.pop()
        symbol = getattr(getattr(node, "operator", None), "symbol", None)
        if symbol is None or symbol == ".":
            total += available if symbol else 1
        elif symbol in ("**", "^", ":", "*", "/", "in"):
            left, right = node.args
            a, b = (_count_terms(side, available) for side in node.args)
            power = symbol in ("**", "^") and str(right).isdigit()
            if isinstance(left, Token) and (str(right) != "1" if power else left == right):
                name = str(left) if str(left).isidentifier() or "(" in str(left) else f"`{left}`"
                raise InputError(
                    f"In a formula, {name}{symbol}{right} is {name} itself. For a power, write "
                    f"I({name}**{right if power else 2})."
                )
            if power:
                total += sum(math.comb(a, k) for k in range(1, min(int(str(right)), a) + 1))
            else:
                total += a * b + (symbol != ":") * (a + b)
        else:
            waiting += node.args[:1] if symbol == "-" else node.args
    return total


def _side(role: str, terms: Any, table: Part) -> Part:
    used = columns.select_columns(table.values, _variables(terms, table.values.columns))
    return Part(role, used, table.labelled, terms)


def _variables(terms: Any, known: Collection[str]) -> list[str]:
    """The columns that the terms read, in order. Unknown names are kept, to be refused."""
    factors = unfitted(terms, {}).factors.values()
    return list(dict.fromkeys(name for factor in factors for name in factor.variables(known)))


def _response(term: Any, frame: pd.DataFrame, rows: RowLabels) -> pd.Series:
    used = columns.select_columns(frame, _variables([term], frame.columns))
    if _is_lookup(term):
        return used.iloc[:, 0]
    # Only complete rows are evaluated: `I(y > 0)` would turn a missing y into False.
    complete = used.notna().all(axis=1).to_numpy()
    recipe = unfitted([term], dict.fromkeys(used.columns))
    typed = {str(name): x.reset_index(drop=True) for name, x in used[complete].items()}
    built = np.asarray(recipe.build(recipe.evaluate(typed, None), complete.sum()), np.float64)
    if built.shape[1] != 1:
        raise InputError(f"The response {str(term)!r} must give one column of numbers.")
    values = np.full(len(frame), np.nan)
    values[complete] = built[:, 0]
    undefined = complete & ~np.isfinite(values)
    if undefined.any():
        row = row_label(int(undefined.argmax()), rows)
        raise InputError(f"The response {str(term)!r} is not a finite number in row {row}.")
    return pd.Series(values, frame.index, name=str(term))
