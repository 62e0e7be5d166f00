"""Estimates and their intervals, one to a row."""

from typing import TYPE_CHECKING

import numpy as np

from jaxmom.host.results.plots.style import FAINT, STRONG, label_rows
from jaxmom.host.results.tables import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Where one interval reaches this many times as far as another, a linear axis hides the shorter.
_UNEVEN = 15


def forest(axes: "Axes", rows: Table, ratio: str | None = None) -> None:
    """Draws the rows. With a `ratio`'s name, the axis and the figures are of exp(value)."""
    value, low, high = (rows.columns[name] for name in ("value", "low", "high"))
    show = np.exp if ratio else np.positive
    ends = _scale(axes, value, low, high, ratio is not None)
    positions, rate = np.arange(len(value)), 1 - rows.level
    found = rows.columns.get("p_fdr", np.zeros(len(value))) < rate
    with np.errstate(over="ignore"):
        left, right = (show(x.clip(*ends)) for x in (low, high))
        for chosen, colour, face in [(found, STRONG, STRONG), (~found, FAINT, "white")]:
            axes.hlines(positions[chosen], left[chosen], right[chosen], colour)
            style = {"color": colour, "markerfacecolor": face, "markersize": 4.5}
            axes.plot(show(value[chosen]), positions[chosen], "o", **style)
        for cut, at, mark in [(low < ends[0], left, "<"), (high > ends[1], right, ">")]:
            if cut.any():
                axes.plot(at[cut], positions[cut], mark, color=FAINT, markersize=5, clip_on=False)
        figures = [_figures(*row) for row in zip(*show([value, low, high]), strict=True)]
    axes.axvline(show(0), color="black", linewidth=0.6)
    label_rows(axes, rows.labels)
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(positions, figures, fontsize="small")
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    what = (ratio or "estimate").replace("_", " ")
    filled = f"\nfilled: FDR p < {rate:.2g}" if "p_fdr" in rows.columns and found.any() else ""
    uneven = " (asinh scale)" if axes.get_xscale() == "function" else ""
    axes.set_xlabel(f"{what} and {100 * rows.level:g}% interval{uneven}{filled}")
    axes.set_title(rows.title, fontsize="medium")


def _scale(
    axes: "Axes", value: np.ndarray, low: np.ndarray, high: np.ndarray, ratio: bool
) -> tuple[float, float]:
    """Sets an axis on which every row can be seen. Returns its ends, on the values' own scale."""
    numbers = np.stack([value, low, high])
    finite = np.where(np.isfinite(numbers), numbers, 0)
    finite = finite.clip(-30, 30) if ratio else finite
    reaches = abs(finite).max(0)
    reaches = reaches[reaches > 0] if reaches.any() else np.ones(1)
    uneven = reaches.max() > _UNEVEN * reaches.min()
    width = max(reaches.min(), reaches.max() / 1e3) if uneven else 1e3 * reaches.max()
    inner, outer = (np.log, np.exp) if ratio else (np.positive, np.positive)
    span = np.arcsinh(np.array([min(finite.min(), 0), max(finite.max(), 0)]) / width)
    ends = width * np.sinh(span + 0.05 * (np.ptp(span) or 1e-3) * np.array([-1, 1]))
    if uneven:

        def forward(x: np.ndarray) -> np.ndarray:
            with np.errstate(divide="ignore", invalid="ignore"):
                return np.arcsinh(inner(x) / width)

        def inverse(x: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore"):
                return outer(width * np.sinh(x))

        axes.set_xscale("function", functions=(forward, inverse))
    elif ratio:
        axes.set_xscale("log")
    axes.set_xlim(*outer(ends))
    if uneven or ratio:
        # Ticks about evenly spaced on the page, each rounded as far as that allows.
        reach = np.arcsinh(ends / width)
        places = np.ptp(reach) / 6.5 * np.arange(-7, 8)
        places = places[(reach[0] < places) & (places < reach[1])]
        ticks = sorted({_round(x, ratio) for x in outer(width * np.sinh(places))})
        ticks = [x for x in ticks if outer(ends[0]) <= x <= outer(ends[1])]
        axes.set_xticks(ticks, [f"{x:.8g}".replace("-", "−") for x in ticks])
        axes.set_xticks([], minor=True)
    return float(ends[0]), float(ends[1])


def _round(x: float, ratio: bool) -> float:
    """One significant digit of the distance from no effect."""
    if ratio and 0.7 < x < 2:
        return round(1 + float(f"{x - 1:.1g}"), 10)
    return float(f"{x:.1g}")


def _figures(value: float, low: float, high: float) -> str:
    """The estimate and its limits, to two digits of the distance between them."""
    gaps = [abs(x - value) for x in (low, high) if np.isfinite(x) and np.isfinite(value)]
    gap = min([gap for gap in gaps if gap > 0], default=abs(value) or 1)
    if np.isnan(value):
        return "left out"
    digits = int(np.clip(1 - np.floor(np.log10(gap)), 0, 9)) if np.isfinite(gap) else 0

    def write(x: float) -> str:
        text = "0" if x == 0 else f"{x:.{digits}f}" if abs(x) < 1e6 and digits < 7 else f"{x:.3g}"
        return text.replace("-", "−").replace("inf", "∞")

    return f"{write(value)} [{write(low)}, {write(high)}]"
