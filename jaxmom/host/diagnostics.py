"""What the design looks like, in numbers and in plain words."""

import dataclasses

import numpy as np

from jaxmom.host.names import listed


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
        """A sentence for each diagnostic."""
        tails = "heavy-tailed" if self.heavy_tails else "about as even in length as normal rows"
        lines = [f"The rows are {tails} (row-norm spread {self.row_norm_spread:.2f})."]
        if self.leverage is not None:
            exact = int((self.leverage > 0.99).sum())
            lines.append(
                f"Leverage is {self.leverage.mean():.2g} on average and {self.max_leverage:.2g} at "
                "most" + (f"; {exact} of the rows are fitted almost exactly." if exact else ".")
            )
        if self.uneven:
            lines.append(
                "It is far more uneven than in normal rows, so the index may not be normal."
            )
        if self.conditioning is not None and self.leverage is not None:
            wide = ", so some coefficients are poorly determined" if self.conditioning > 100 else ""
            lines.append(
                f"Conditioning: correlation between columns inflates a coefficient's variance up "
                f"to {self.conditioning:.3g} times{wide}."
            )
        elif self.conditioning is not None:
            lines.append(
                f"Conditioning: the top eigenvalue is {self.conditioning:.3g} times the mean."
            )
        if self.stated_scale is not None:
            shape = "" if self.stated_shape is None else f" and shape {self.stated_shape:.2f}"
            lines.append(
                f"The data agree with the stated Σ (scale {self.stated_scale:.2f}{shape}, where 1 "
                "is exact)."
            )
        if self.dominant is not None:
            shares = ", ".join(f"{name} ({share:.0%})" for name, share in self.dominant.items())
            lines.append(
                f"Not normal, and carrying much of the index: {shares}."
                if shares
                else "No non-normal covariate dominates the index."
            )
        if self.left_out:
            lines.append(f"Left out as constant or collinear: {listed(self.left_out, 12)}.")
        return lines
