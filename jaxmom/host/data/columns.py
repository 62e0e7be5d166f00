"""A DataFrame's columns as numbers: categories become dummies, and IDs are refused."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxmom.errors import InputError
from jaxmom.host.data.parts import RowLabels, bad_value, row_label
from jaxmom.host.names import listed, require_columns, require_distinct
from jaxmom.host.resources import require_memory

# Text with more levels than this becomes dummies only on request.
MAX_TEXT_LEVELS = 100

_ID_NAME = re.compile(r"(?i:(.*[\W_])?([if]?id|seqn|identifier)|index|unnamed: 0)|.*[a-z]I[Dd]")
_DECORATED_NUMBER = r"[-+(]?[$€£¥]? ?-?[0-9][0-9., ]*[%$€£)]?"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/. ])(\d\d?|[A-Za-z]{3,9})\3\d{2,4})([T ]\d\d?:.*)?"
)
_DECLARE = "If they are categories, use .astype('category') or C()."
# The most numbers that a matrix of dummies or of a formula's terms may hold.
MAX_BUILT = 2**30
_LEAVE_OUT = "Leave it out (--exclude on the command line)"


def select_columns(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """These columns, in this order. Names are matched as text, and never evaluated."""
    if list(names) == frame.columns.tolist():
        return frame
    require_columns(names, frame.columns.tolist())
    require_distinct(names)
    return frame.loc[:, list(names)]


def is_numeric(column: pd.Series) -> bool:
    """Whether a column holds numbers or booleans, however they are stored."""
    if column.dtype == object:
        numbers = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
        return pd.api.types.infer_dtype(column.dropna()) in numbers
    return column.dtype.kind in "biuf"


def as_numbers(column: pd.Series, rows: RowLabels) -> np.ndarray:
    """A numeric column in float64, with NaN where it is missing."""
    if not is_numeric(column):
        _refuse_stray_text(column, rows, least_share=0)
        raise InputError(f"The column {column.name!r} must hold numbers, not {column.dtype}.")
    return column.to_numpy(np.float64, na_value=np.nan)


def levels_of(column: pd.Series, rows: RowLabels, declared: bool = False) -> tuple[Any, ...]:
    """The values that occur in a column of categories, with the reference level first.

    Args:
        column: text, or anything else if `declared` or of pandas' category type.
        rows: the rows' labels, for messages.
        declared: whether the user said that these are categories.
    """
    name, present = column.name, column.dropna()
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels, declared = present.cat.remove_unused_categories().cat.categories.tolist(), True
    elif not declared and pd.api.types.infer_dtype(present) not in _TEXT_KINDS:
        raise InputError(
            f"The column {name!r} holds {pd.api.types.infer_dtype(present)} values. {_LEAVE_OUT}, "
            "or turn it into real numbers, such as days since a start."
        )
    else:
        try:
            levels = sorted(present.unique().tolist(), key=None if is_numeric(column) else str)
        except TypeError as error:
            raise InputError(f"The column {name!r} holds neither numbers nor text.") from error
    if not declared:
        _refuse_false_levels(levels, name)
        _refuse_stray_text(column, rows, least_share=0.5)
    if len(levels) > max(2, len(present) / 2) or (len(levels) > MAX_TEXT_LEVELS and not declared):
        rare = len(levels) > len(present) / 2
        raise InputError(
            f"The column {name!r} has {len(levels)} different values in {len(present)} rows, such "
            f"as {levels[0]!r}, so it looks like IDs or free text. {_LEAVE_OUT}"
            + ("." if rare else f". {_DECLARE}")
        )
    return tuple(levels)


_TEXT_KINDS = ("string", "bytes", "mixed", "mixed-integer", "empty")


def _refuse_false_levels(levels: list[Any], name: object) -> None:
    """Refuses dates, and one label in several spellings."""
    text = [str(level) for level in levels[: MAX_TEXT_LEVELS + 1]]
    if text and all(map(_DATE.fullmatch, text)):
        raise InputError(
            f"The column {name!r} holds dates, such as {text[0]!r}. {_LEAVE_OUT}, or turn it into "
            f"real numbers, such as days since a start. {_DECLARE}"
        )
    spellings = collections.defaultdict(list)
    for level in text:
        plain = unicodedata.normalize("NFKC", level).casefold().rstrip(".,;: \0")
        spellings[" ".join(plain.split())].append(repr(level))
    for alike in spellings.values():
        if len(alike) > 1:
            raise InputError(
                f"The column {name!r} has {listed(alike)}, which look like one label. Spell them "
                "alike or, if they differ, use .astype('category') or C()."
            )


def require_buildable(rows: int, widths: Mapping[str, int]) -> None:
    """Refuses a matrix that is too large, from the number of columns that each term gives."""
    total, widest = sum(widths.values()), max(widths, key=widths.__getitem__, default="")
    job = f"A design of {rows:,} rows and {total:,} columns"
    advice = "Use fewer terms."
    if widths.get(widest, 0) > 1:
        advice = f"{widest!r} alone gives {widths[widest]:,}. Merge its levels, or leave it out."
    if rows * total > MAX_BUILT:
        raise InputError(f"{job} is past the limit of {MAX_BUILT:,} numbers. {advice}")
    require_memory(3 * 8 * rows * total, job, advice)


def _refuse_stray_text(column: pd.Series, rows: RowLabels, least_share: float) -> None:
    """One typing error makes a numeric column text, which must not pass for categories."""
    present = column.notna().to_numpy()
    numeric = np.asarray(pd.notna(pd.to_numeric(column.astype(str), errors="coerce"))) & present
    stray = present & ~numeric
    decorated = column[stray].astype(str).str.fullmatch(_DECORATED_NUMBER)
    if stray.any() and numeric.sum() + decorated.sum() >= least_share * present.sum():
        first = int(stray.argmax())
        raise InputError(
            f"The column {column.name!r} should hold numbers, but has {column.iloc[first]!r} in "
            f"row {row_label(first, rows)}. Correct it, or mark it as missing."
            + (f" {_DECLARE}" if least_share else "")
        )


def level_codes(column: pd.Series, levels: Sequence[Any], rows: RowLabels) -> np.ndarray:
    """Each row's position in `levels`. A missing or unknown value is refused."""
    codes = pd.Index(levels, dtype=object).get_indexer(pd.Index(column, dtype=object))
    if (codes < 0).any():
        first = int(codes.argmin())
        if column.isna().iloc[first]:
            raise bad_value(f"The covariate {column.name!r} is missing", first, rows)
        raise InputError(
            f"The column {column.name!r} has {column.iloc[first]!r} in row "
            f"{row_label(first, rows)}, a level that the fit did not see."
        )
    return codes


def refuse_numeric_ids(frame: pd.DataFrame) -> None:
    """Refuses a column that is named like an ID and holds a different whole number in each row."""
    for name in filter(_ID_NAME.fullmatch, frame.columns.tolist()):
        column = frame[name]
        if column.dtype.kind in "iuf" and column.is_unique and (column % 1 == 0).all():
            raise InputError(
                f"The column {name!r} looks like IDs: it has a different whole number in each row. "
                f"{_LEAVE_OUT}, or rename it if it is a covariate."
            )


@dataclasses.dataclass(frozen=True)
class TableRecipe:
    """Keeps numeric columns, and gives each category but the first a dummy.

    Attributes:
        levels: for each column its categories, or None if it is numeric.
    """

    levels: dict[str, tuple[Any, ...] | None]

    @classmethod
    def learn(cls, frame: pd.DataFrame, rows: RowLabels) -> "TableRecipe":
        """Reads the categories off a table."""
        refuse_numeric_ids(frame)
        levels: dict[str, tuple[Any, ...] | None] = dict.fromkeys(frame.columns.tolist())
        for name, dtype in zip(list(levels), frame.dtypes.tolist(), strict=True):
            if dtype.kind not in "biuf" and not is_numeric(frame[name]):
                levels[name] = levels_of(frame[name], rows)
        recipe = cls(levels)
        if any(levels.values()):
            require_buildable(len(frame), recipe.widths)
            require_distinct(recipe.names)
        return recipe

    @property
    def widths(self) -> dict[str, int]:
        """How many columns each of the table's gives."""
        return {name: max(len(levels or ()) - 1, 1) for name, levels in self.levels.items()}

    def columns_of(self, term: str) -> list[int]:
        """The matrix's columns for one of the table's."""
        owners = np.repeat(np.array(list(self.levels), object), list(self.widths.values()))
        return np.flatnonzero(owners == term).tolist()

    @property
    def names(self) -> tuple[str, ...]:
        """The matrix's columns. Dummies are named as in a formula."""
        return tuple(
            name if levels is None else f"{name}[T.{level}]"
            for name, levels in self.levels.items()
            for level in ((None,) if levels is None else levels[1:] or levels)
        )

    def __call__(self, frame: pd.DataFrame, rows: RowLabels) -> np.ndarray:
        """The matrix: a view, if the table is one block of numbers."""
        dtypes = set(frame.dtypes.tolist())
        if all(d.kind in "biuf" for d in dtypes) and not any(self.levels.values()):
            if len(dtypes) == 1 and isinstance(dtypes.pop(), np.dtype):
                return frame.to_numpy()
            return frame.to_numpy(np.float64, na_value=np.nan)
        columns = []
        for name, levels in self.levels.items():
            if levels is None:
                columns.append(as_numbers(frame[name], rows))
            else:
                # A lone level keeps its column of ones, so that the summary can name it.
                dummies = np.arange(1 if len(levels) > 1 else 0, len(levels))
                columns.append(level_codes(frame[name], levels, rows)[:, None] == dummies)
        return np.column_stack(columns).astype(np.float64, copy=False)
