"""A table's cells as people write them: decimal commas, grouped digits, NA, and yes or no."""

import itertools
import re
from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from jaxmom.errors import InputError

MISSING = frozenset({"", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
_OTHER_MARK = {".": ",", ",": "."}
# Cells with a mark from which a column shows the file's. `convert` reads all of its own.
_ENOUGH = 20
_SPACES = " \u00a0\u202f'’"


def _number_pattern(decimal: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal]}{_SPACES}]\d{{3}})+"
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+−]?(?:(?:{digits})(?:e[-+−]?\d+)?|inf|infinity)", re.IGNORECASE)


_NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}


def is_number(cell: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def shown_mark(columns: Iterable[Iterable[object]]) -> str | None:
    """The decimal mark that columns of numbers prove, as by 0,5 or 1234.567, if they agree."""
    shown = set()
    for column in columns:
        marked = (x.strip() for x in column if isinstance(x, str) and ("." in x or "," in x))
        text = [x for x in itertools.islice(marked, _ENOUGH) if x not in MISSING]
        if len(fitting := _fitting_marks(text)) == 1:
            shown.update(fitting)
    return shown.pop() if len(shown) == 1 else None


def _fitting_marks(text: list[str]) -> list[str]:
    return [mark for mark, pattern in _NUMBER.items() if all(map(pattern.fullmatch, text))]


def convert(column: pd.Series, decimal: str | None, doubted: str) -> pd.Series:
    """A column of text or of spreadsheet cells as numbers, booleans or tidy text.

    Args:
        column: the cells, all of which decide.
        decimal: the file's decimal mark, if it is known. It settles only what a column leaves open.
        doubted: the marks that may as well group thousands in this kind of file.
    """
    codes, distinct = pd.factorize(column)
    cells = [normalize("NFC", x.strip()) if isinstance(x, str) else x for x in distinct.tolist()]
    cells = [None if cell in MISSING else cell for cell in cells]
    text = [cell for cell in cells if isinstance(cell, str)]
    folded = {cell.casefold() for cell in text}
    if all(map(is_number, text)):
        mark = _mark(text, decimal, doubted, column.name)
        plain = str.maketrans(f"{mark}−", ".-", _OTHER_MARK[mark] + _SPACES)
        cells = [float(cell.translate(plain)) if isinstance(cell, str) else cell for cell in cells]
    elif folded <= {"true", "false"}:
        cells = [c.casefold() == "true" if isinstance(c, str) else c for c in cells]
    elif folded <= {"yes", "no"} or folded <= {"y", "n"}:
        spelling = {cell.casefold(): cell for cell in reversed(text)}
        cells = [spelling[c.casefold()] if isinstance(c, str) else c for c in cells]
    values = np.array([np.nan if cell is None else cell for cell in [*cells, None]], object)
    return pd.Series(values[codes], column.index, name=column.name).infer_objects()


def _mark(text: list[str], decimal: str | None, doubted: str, name: Any) -> str:
    fitting = _fitting_marks(text)
    if not fitting:
        odd = [next(x for x in text if not pattern.fullmatch(x)) for pattern in _NUMBER.values()]
        raise InputError(
            f"The column {name!r} mixes decimal commas and decimal points, as in {odd[0]!r} and "
            f"{odd[1]!r}."
        )
    if decimal in fitting:
        return decimal
    unclear = [cell for cell in text if any(mark in cell for mark in doubted)]
    if len(fitting) > 1 and unclear:
        raise InputError(
            f"In {unclear[0]!r}, in the column {name!r}, the mark may be a decimal mark or may "
            "group thousands. Name the decimal mark, with decimal='.' or decimal=','."
        )
    return fitting[0]
