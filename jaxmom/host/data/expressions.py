"""The Python in a formula, such as `log(income)` or `bs(age, df=4)`.

Columns reach it under names of our own, so theirs are never evaluated.
"""

import ast
import contextlib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS

from jaxmom.errors import InputError

_BUILTINS = {x.__name__: x for x in (str, int, float, bool, abs, round, range, list, min, max)}
_FUNCTIONS = {**_BUILTINS, **TRANSFORMS}
# What a stored formula may use, besides those functions.
_NUMPY = {name for name, x in vars(np).items() if isinstance(x, np.ufunc)}
_NUMPY |= {"where", "clip", "round", "isin", "digitize", "select", "pi", "e", "inf", "nan"}
_CONTRASTS = {"treatment", "SAS", "sum", "helmert", "diff", "poly", "custom"}
_METHODS = {"astype", "isin", "between", "clip", "round", "abs", "where", "fillna", "notna", "isna"}
_METHODS |= {"mean", "median", "std", "min", "max", "dt", "year", "month", "day", "dayofweek"}
_METHODS |= {"str", "lower", "upper", "strip", "startswith", "endswith", "eq", "ne"}
_SYNTAX = (ast.Expression, ast.Call, ast.keyword, ast.Constant, ast.List, ast.Tuple, ast.Dict)
_SYNTAX += (ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop, ast.Load)


class Expression(ast.NodeTransformer):
    """One factor's code.

    Attributes:
        variables: the names that it reads as values, in order. Some may be no column's.
        stateful: the calls that learn from the rows, such as `center`.
    """

    def __init__(self, code: str, columns: Collection[str]) -> None:
        self.code, self._columns = code, columns
        self.variables: list[str] = []
        self.stateful: list[ast.Call] = []
        quoted = re.sub(r"`([^`]*)`", lambda match: f"Q({match[1]!r})", code)
        with explained():
            self._tree = self.visit(ast.parse(quoted.strip(), mode="eval"))

    def _column(self, name: str) -> ast.Name:
        self.variables += [name] * (name not in self.variables)
        return ast.Name(f"_column{self.variables.index(name)}", ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.Name:
        is_value = node.id in self._columns or node.id not in _FUNCTIONS
        return self._column(node.id) if is_value else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                return self._column(name)
        if not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        if is_stateful(node):
            state = ast.Name(f"_state{len(self.stateful)}", ast.Load())
            node.keywords.append(ast.keyword("_state", state))
            self.stateful.append(node)
        return node

    @property
    def declared(self) -> str | None:
        """The column that it declares to be categories, as `C(site)` does."""
        match self._tree.body:
            case ast.Call(func=ast.Name(id="C"), args=[ast.Name(id="_column0"), *_]):
                return self.variables[0]
        return None

    def __call__(self, columns: Mapping[str, Any], states: list[dict[str, Any]]) -> Any:
        """Its value. `states` has a dict for each stateful call, which fills one that is empty."""
        scope = {f"_column{j}": columns[name] for j, name in enumerate(self.variables)}
        scope |= {f"_state{j}": state for j, state in enumerate(states)}
        program = compile(ast.fix_missing_locations(self._tree), "<formula>", "eval")
        with explained(f"In {self.code}: ", Exception):
            return eval(program, {**_FUNCTIONS, **scope})

    def unknown(self) -> str | None:
        """The first thing in it that is no known transformation, if there is one."""
        own = (f"_column{j}" for j, name in enumerate(self.variables) if name in self._columns)
        names = {*_FUNCTIONS, *own, *(f"_state{j}" for j in range(len(self.stateful)))}
        for node in ast.walk(self._tree):
            match node:
                case ast.Attribute(value=ast.Name(id="np" | "contr" as owner), attr=name):
                    if name not in (_NUMPY if owner == "np" else _CONTRASTS):
                        return f"{owner}.{name}"
                case ast.Attribute(attr=name) if name not in _METHODS:
                    return f".{name}"
                case ast.Name(id=name) if name not in names:
                    return name
                case _ if not isinstance(node, (*_SYNTAX, ast.Attribute, ast.Name)):
                    return f"Python's {type(node).__name__}"
        return None


def is_stateful(call: ast.Call) -> bool:
    """Whether it learns from the rows. formulaic marks Q so too, though it only looks up a name."""
    name = getattr(call.func, "id", "Q")
    return name != "Q" and getattr(_FUNCTIONS.get(name), "__is_stateful_transform__", False)


@contextlib.contextmanager
def explained(place: str = "", *others: type[Exception]) -> Iterator[None]:
    """Turns a formula's errors into ours. The caller looks for values that are not finite."""
    try:
        with np.errstate(all="ignore"):
            yield
    except InputError:
        raise
    except (FormulaicError, SyntaxError, TypeError, ValueError, *others) as error:
        hint = "" if place else " (Write a name with spaces or symbols in backticks.)"
        cause = (str(error) or type(error).__name__).splitlines()[0]
        raise InputError(f"The formula cannot be used. {place}{cause}{hint}") from error
