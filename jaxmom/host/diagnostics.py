"""What the design looks like, in numbers and in plain words."""

import dataclasses
from collections.abc import Iterable

import numpy as np

from jaxmom.host.names import listed

#: A row of this leverage has no residual to speak of.
EXACT_FIT = 0.99


@dataclasses.dataclass(frozen=True)
class Diagnostics:
    """Facts about X that decide whether a method suits it. None where a strategy cannot tell.

    Attributes:
        n, p: X's shape.
        rank: how many columns are independent.
        left_out: the names of the constant or collinear columns.
        row_norms: each standardised row's squared length, over their mean.
        row_norm_spread: the standard deviation of those, beyond what normal rows would show.
        heavy_tails: whether that spread is large enough to matter.
        leverage: each row's leverage.
        uneven: whether the leverages vary far more than those of normal rows would.
        conditioning: the largest variance inflation factor or, with no leverages, the largest
            eigenvalue of the Gram matrix over their mean.
        stated_scale, stated_shape: how the data compare with a stated Σ. Both are 1 if it is right.
        dominant: the columns that are not normal and carry much of the index, with their shares.
    """

    n: int
    p: int
    rank: int | None
    left_out: tuple[str, ...]
    row_norms: np.ndarray = dataclasses.field(repr=False)
    row_norm_spread: float
    heavy_tails: bool
    leverage: np.ndarray | None = dataclasses.field(repr=False)
    uneven: bool
    conditioning: float | None
    stated_scale: float | None
    stated_shape: float | None
    dominant: dict[str, float] | None = None

    @property
    def max_leverage(self) -> float | None:
        """The largest leverage. A row of leverage 1 is fitted exactly."""
        return None if self.leverage is None else float(self.leverage.max())

    @property
    def looks_normal(self) -> bool:
        """Whether the rows' lengths and leverages are about those of normal rows."""
        return not (self.heavy_tails or self.uneven)

    def describe(self) -> list[str]:
        """A sentence for each diagnostic that bears on any fit, with what to do about it."""
        lines = []
        if self.left_out:
            lines.append(f"Left out as constant or collinear: {listed(self.left_out, 12)}.")
        if self.leverage is not None and (exact := int((self.leverage > EXACT_FIT).sum())):
            lines.append(
                f"{exact:,} of the rows {'is' if exact == 1 else 'are'} fitted exactly, as by a "
                "category of one, so the errors take their noise to be like the others'. Merge "
                "such categories."
            )
        return lines

    def departure(self) -> str | None:
        """How the rows differ from normal ones, if they do."""
        if self.heavy_tails:
            return f"The rows are heavy-tailed (row-norm spread {self.row_norm_spread:.2f})"
        return (
            "The rows' leverages are far more uneven than for normal rows" if self.uneven else None
        )


def separation_note(names: Iterable[str]) -> str:
    """What a summary says of the columns that separate the response."""
    return (
        f"Separation by {listed(tuple(names), 12)}: each decides the response in some rows, so the "
        "data limit its coefficient on one side only. Its value is that for half an event in those "
        "rows. The other coefficients stand. For a two-sided interval, merge rare categories."
    )
