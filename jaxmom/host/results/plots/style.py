"""What the panels share."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from jaxmom.host.names import visible

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STRONG, FAINT, DATA = "#1f5fa8", "#7a7a7a", "#c8551b"
#: Users' names are drawn as they are: "$x$" is not mathematics.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_LABEL_WIDTH = 36


def label_rows(axes: "Axes", labels: Sequence[Hashable]) -> None:
    """Names the rows, from the top down."""
    axes.set_yticks(range(len(labels)), [_short(label) for label in labels], **AS_TEXT)
    axes.set_ylim(len(labels) - 0.4, -0.6)


def _short(label: Hashable) -> str:
    text, half = visible(label), _LABEL_WIDTH // 2
    return text if len(text) <= _LABEL_WIDTH else f"{text[:half]}…{text[1 - half :]}"
