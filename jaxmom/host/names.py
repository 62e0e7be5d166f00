"""The names of columns, in checks and in messages."""

import difflib
import functools
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

from jaxmom.errors import InputError

#: The key, in a DataFrame's `attrs`, of what a summary should say about how it was read.
NOTES = "jaxmom_notes"


@functools.lru_cache(maxsize=8)
def numbered(prefix: str, count: int) -> tuple[str, ...]:
    """Names for columns that have none: x0, x1, …"""
    return tuple(f"{prefix}{column}" for column in range(count))


def require_distinct(names: Sequence[str]) -> None:
    """Refuses a name that is used twice."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{count} columns are named {name!r}. Give each its own name.")


def require_columns(names: Collection[str], columns: Sequence[str]) -> None:
    """Refuses a name that is not among `columns`, and suggests what was meant."""
    known = set(columns)
    for name in names:
        if name not in known:
            folded = {column.casefold(): column for column in columns}
            close = difflib.get_close_matches(name.casefold(), folded, n=1)
            hint = f"The columns are {listed([repr(column) for column in columns], 12)}."
            hint = f"Did you mean {folded[close[0]]!r}?" if close else hint
            raise InputError(f"There is no column {name!r}. {hint}")


def listed(names: Sequence[str], most: int = 8) -> str:
    """The first names, and how many more there are."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def visible(label: object) -> str:
    """`str(label)`, with line breaks and terminal controls spelled out."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in str(label))
