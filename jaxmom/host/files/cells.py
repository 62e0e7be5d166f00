"""A table's cells as people write them: decimal commas, grouped digits, NA, and yes or no."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxmom.errors import InputError

MISSING = frozenset({"", ".", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
_OTHER_MARK = {".": ",", ",": "."}
_ENOUGH_VOTES = 100
_SPACES = " \u00a0\u202f'’"


def _number_pattern(decimal: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{_OTHER_MARK[decimal]}{_SPACES}]\d{{3}})+"
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+−]?(?:(?:{digits})(?:e[-+−]?\d+)?|inf|infinity)", re.IGNORECASE)


_NUMBER = {decimal: _number_pattern(decimal) for decimal in ".,"}


def is_number(cell: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def decimal_mark(cells: Iterable[str], doubted: str) -> str:
    """The decimal mark that the cells show.

    Args:
        cells: a sample of the table's text.
        doubted: the marks that may as well group thousands in this kind of file.
    """
    votes, ambiguous = dict.fromkeys(".,", 0), None
    for cell in cells:
        if max(votes.values()) >= _ENOUGH_VOTES:
            break
        if "." in cell or "," in cell:
            fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
            if len(fitting) == 1:
                votes[fitting[0]] += 1
            elif fitting and any(mark in cell for mark in doubted):
                ambiguous = cell
    if ambiguous is not None and not any(votes.values()):
        raise InputError(
            f"In {ambiguous!r} the mark may be a decimal mark or may group thousands. Name the "
            "decimal mark, with decimal='.' or decimal=','."
        )
    return "," if votes[","] > votes["."] else "."


def convert(column: pd.Series, decimal: str) -> pd.Series:
    """A column of text or of spreadsheet cells as numbers, booleans or tidy text.

    Args:
        column: the cells.
        decimal: the file's decimal mark. A column whose numbers all show the other may differ.
    """
    codes, distinct = pd.factorize(column)
    cells = [cell.strip() if isinstance(cell, str) else cell for cell in distinct.tolist()]
    cells = [None if cell in MISSING else cell for cell in cells]
    text = [cell for cell in cells if isinstance(cell, str)]
    folded = {cell.casefold() for cell in text}
    if all(map(is_number, text)):
        cells = _numbers(cells, text, decimal)
    elif folded <= {"true", "false"}:
        cells = [c.casefold() == "true" if isinstance(c, str) else c for c in cells]
    elif folded <= {"yes", "no"} or folded <= {"y", "n"}:
        spelling = {cell.casefold(): cell for cell in reversed(text)}
        cells = [spelling[c.casefold()] if isinstance(c, str) else c for c in cells]
    values = np.array([np.nan if cell is None else cell for cell in [*cells, None]], object)
    return pd.Series(values[codes], column.index, name=column.name).infer_objects()


def _numbers(cells: list[Any], text: list[str], decimal: str) -> list[Any]:
    if not all(map(_NUMBER[decimal].fullmatch, text)):
        decimal = decimal_mark(text, ".,")
    if odd := [cell for cell in text if not _NUMBER[decimal].fullmatch(cell)]:
        raise InputError(f"A column mixes decimal points and decimal commas, as in {odd[0]!r}.")
    plain = str.maketrans(f"{decimal}−", ".-", _OTHER_MARK[decimal] + _SPACES)
    return [float(cell.translate(plain)) if isinstance(cell, str) else cell for cell in cells]
