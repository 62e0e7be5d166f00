"""Responses as float arrays, and their check against a link."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmom.errors import InputError
from jaxmom.host.data.parts import Part, RowLabels, is_frame, require_finite, row_label, to_host
from jaxmom.host.names import listed, numbered

if TYPE_CHECKING:
    import pandas as pd

    from jaxmom.links import Link

# Fourth-order statistics give the standard errors, and they need four distinct rows.
MIN_ROWS = 4

#: Of two labels the later in the alphabet counts as 1, unless only the earlier is one of these.
MEANS_ONE = frozenset(
    {"yes", "y", "true", "t", "case", "affected", "treated", "treatment", "exposed", "observed"}
    | {"positive", "success", "present", "event", "ja", "oui"}
)


@dataclasses.dataclass(frozen=True)
class Response:
    """One response argument.

    Attributes:
        values: floats of shape (n,) or (n, K), as given. NaN stands only for unobserved.
        names: one name for each of the K columns (one in all for a vector).
        positive: for each column the label that was coded as 1, or None if it held numbers.
        rows: the rows' labels for messages, or None.
        negative, ordered: if the first column held labels, the one coded as 0, and whether they
            came in an order of their own.
    """

    values: np.ndarray
    names: tuple[str, ...]
    positive: tuple[str | None, ...]
    rows: RowLabels = None
    negative: str | None = None
    ordered: bool = False

    def single(self, role: str) -> "Response":
        """This response, which must be one column."""
        if len(self.names) > 1:
            raise InputError(f"{role} must be one column, but it has {len(self.names)}.")
        return self

    @property
    def labelled(self) -> list[str]:
        """Each column's name, and which of its labels counts as 1."""
        pairs = zip(self.names, self.positive, strict=True)
        return [name if label is None else f"{name} (1 = {label})" for name, label in pairs]


def as_response(part: Part, rows: RowLabels, dtype: np.dtype, unobserved: bool) -> Response:
    """Codes labels as 0 and 1, and refuses infinity, and NaN unless it means `unobserved`."""
    values = part.values
    if part.terms is not None:
        from jaxmom.host.data.formulas import evaluate_responses

        values = evaluate_responses(part.terms, values, rows)
    if len(values.shape) == 2 and values.shape[1] == 0:
        raise InputError(f"{part.role} has no columns.")
    negative, ordered = (None,), False
    if is_frame(values):
        names, ordered = (
            tuple(values.columns),
            bool(getattr(values.dtypes.iloc[0], "ordered", False)),
        )
        columns, negative, positive = zip(*(_code(values[x], rows) for x in names), strict=True)
        values = columns[0] if len(columns) == 1 else np.column_stack(columns)
    else:
        values = to_host(values)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        names = (part.role,) if values.ndim == 1 else numbered(part.role, values.shape[1])
        positive = ("True" if values.dtype == bool else None,) * len(names)
    values = np.asarray(values, dtype)
    checked = np.where(np.isnan(values), 0, values) if unobserved else values
    require_finite(checked, names, rows, "The response")
    return Response(values, names, positive, rows, negative[0], ordered)


def _code(column: "pd.Series", rows: RowLabels) -> tuple[np.ndarray, str | None, str | None]:
    """Its numbers, and the labels that 0 and 1 stand for."""
    from jaxmom.host.data.columns import as_numbers, is_numeric

    if column.dtype == "category" and is_numeric(column.astype(object)):
        column = column.astype(object)
    present = column.dropna()
    if is_numeric(column):
        logical = len(present) > 0 and isinstance(present.iloc[0], bool | np.bool_)
        return as_numbers(column, rows), None, "True" if logical else None
    labels = sorted(present.unique().tolist(), key=lambda label: str(label).casefold())
    if column.dtype == "category" and column.cat.ordered:
        labels = [label for label in column.cat.categories if label in labels]
    elif [str(label).casefold() in MEANS_ONE for label in labels] == [True, False]:
        labels.reverse()
    if len(labels) != 2:
        if any(str(label).lstrip("-")[:1].isdigit() for label in labels):
            as_numbers(column, rows)
        shown = listed([repr(label) for label in labels], 5)
        raise InputError(
            f"The response {column.name!r} must hold numbers or exactly two labels, but has "
            f"{len(labels)}: {shown}."
        )
    coded = (column == labels[1]).to_numpy(float, na_value=np.nan)
    return np.where(column.isna().to_numpy(), np.nan, coded), str(labels[0]), str(labels[1])


def resolve_link(
    link: "str | Link | Callable[..., Any]", response: Response | None = None
) -> "Link":
    """The link with this name, a `Link` as it is, or a JAX function wrapped in one.

    A function gets the properties that its values show, if the response lies in its range.
    """
    from jaxmom.host.resources import computing
    from jaxmom.links import LINKS, as_link
    from jaxmom.links.properties import with_properties

    if isinstance(link, str) and link in LINKS:
        return LINKS[link]
    if not callable(link):
        raise InputError(
            f"There is no link {link!r}. Choose {', '.join(map(repr, LINKS))}, or pass a JAX "
            "function."
        )
    plain = as_link(link)
    if plain is link or response is None:
        return plain
    with computing():
        declared = with_properties(plain, LINKS.values())
    low, high = declared.support
    return plain if ((response.values < low) | (response.values > high)).any() else declared


def check_response(response: Response, link: "Link", min_rows: int = MIN_ROWS) -> None:
    """Refuses a response that is short, constant or outside the link's range. NaN is skipped."""
    values = response.values.reshape(len(response.values), -1)
    low, high = link.support
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)
    counts = len(values) - np.isnan(values).sum(axis=0)
    faulty = (counts < min_rows) | (least == most) | (least < low) | (most > high)
    if not faulty.any():
        return
    k = int(faulty.argmax())
    name, column = response.names[k], values[:, k]
    if counts[k] < min_rows:
        raise InputError(
            f"The response {name!r} has {counts[k]} observed rows, and standard errors need at "
            f"least {min_rows}. Use more rows."
        )
    if least[k] == most[k]:
        raise InputError(
            f"The response {name!r} is constant ({least[k]:g} in every row), so there is nothing "
            "to explain. Check that it is the right column, and that no filter removed the rest."
        )
    first = int(((column < low) | (column > high)).argmax())
    raise InputError(
        f"The {link.name} link needs a response in [{low:g}, {high:g}], but {name!r} is "
        f"{column[first]:g} in row {row_label(first, response.rows)}. {_advice(column)}"
    )


def _advice(column: np.ndarray) -> str:
    seen = np.unique(column[~np.isnan(column)])
    if len(seen) == 2:
        return f"Recode its two values, {seen[0]:g} and {seen[1]:g}, as 0 and 1."
    if seen[0] >= 0 and (seen % 1 == 0).all():
        return "Use the 'log' link for counts, or 'identity' for a measurement."
    return "Use the 'identity' link for a measurement."
