"""The overlap behind a mean or an effect."""

from typing import TYPE_CHECKING

import numpy as np

from jaxmom.host.results.overlap import OverlapTables
from jaxmom.host.results.plots.style import DATA, FAINT, STRONG, label_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKS = [("before", "o", FAINT), ("after", "o", STRONG), ("after, on the treated", "x", DATA)]


def propensities(axes: "Axes", overlap: OverlapTables, chosen: np.ndarray) -> None:
    """Each group's propensities."""
    sizes = overlap.effective_size
    groups = ("treated", "control") if len(sizes) > 1 else ("observed", "unobserved")
    for name, rows, colour in zip(groups, (chosen, ~chosen), (DATA, STRONG), strict=True):
        worth = f", worth {sizes[name]:,.0f}" if name in sizes else ""
        label = f"{name}: {rows.sum():,} rows{worth}"
        shares = np.full(rows.sum(), 1 / max(rows.sum(), 1))
        style = {"color": colour, "alpha": 0.55, "label": label}
        axes.hist(overlap.propensity[rows], 40, range=(0, 1), weights=shares, **style)
    axes.set(xlabel=f"chance of being {groups[0]}", ylabel="share of the group", xlim=(0, 1))
    axes.set_title("Propensities", fontsize="medium")
    axes.legend(fontsize="small", framealpha=0.9, edgecolor="none")


def balance(axes: "Axes", overlap: OverlapTables, max_rows: int) -> None:
    """The columns that were least balanced."""
    worst = abs(overlap.balance).nlargest(max_rows, "before")
    for column, (label, marker, colour) in zip(worst, _MARKS, strict=False):
        axes.plot(worst[column], range(len(worst)), marker, color=colour, markersize=5, label=label)
    axes.axvline(0, color="black", linewidth=0.6)
    label_rows(axes, worst.index.tolist())
    axes.set_xlabel("difference in standard deviations")
    axes.set_title(f"Balance ({len(worst)} of {len(overlap.balance):,} columns)", fontsize="medium")
    axes.legend(fontsize="small", framealpha=0.9, edgecolor="none")
