"""A GLM fit, or the overlap behind an effect, in one figure."""

import textwrap
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxmom.errors import import_extra, require_whole
from jaxmom.highdim.glm.fit import GLMFit
from jaxmom.highdim.index.curve import moment_curve
from jaxmom.highdim.index.inversion import estimating_equation
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.index.signal import SignalTest
from jaxmom.host.diagnostics import Diagnostics
from jaxmom.host.results.rendering import format_number, visible
from jaxmom.host.results.tables import Table, table
from jaxmom.inference.estimate import critical_value
from jaxmom.inference.status import Status
from jaxmom.links import Link
from jaxmom.numerics.arrays import call_like

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from jaxmom.host.results.overlap import OverlapTables

_STRONG, _FAINT, _DATA = "#1f5fa8", "#8c8c8c", "#c8551b"
_LABEL_WIDTH = 36
_MOST_ROWS = 200
# Users' names are drawn as they are: "$x$" is not mathematics.
_AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def plot_glm(
    fit: GLMFit, link: Link, found: Diagnostics, title: str, level: float, max_rows: int
) -> "Figure":
    """One outcome's coefficients and moment map, or each outcome's estimates; and diagnostics."""
    require_whole("A plot's max_rows", max_rows, 1, _MOST_ROWS)
    pyplot = import_extra("matplotlib.pyplot", "plot", "Plotting")
    many = np.ndim(fit.status) > 0
    if many:
        rows = table("Heritability", fit.heritability, level).with_fdr()
    else:
        rows = _main_rows(fit, level)
    rows = rows.shortened(max_rows)
    figure = pyplot.figure(figsize=(11, max(6.5, 0.22 * len(rows.labels))), layout="constrained")
    layout = [["rows", "map", "map"]] * 3 + [["rows", "norms", "other"]] * 2
    axes = figure.subplot_mosaic(layout, width_ratios=[1.5, 1, 1])
    _intervals(axes["rows"], rows)
    if many:
        _quantiles(axes["map"], fit.signal.p_value, "Tests of no signal")
    else:
        _moment_map(axes["map"], fit, link, level)
    _diagnostics(axes["norms"], axes["other"], fit, found)
    return _finished(pyplot, figure, title)


def plot_overlap(
    overlap: "OverlapTables", chosen: np.ndarray, title: str, max_rows: int
) -> "Figure":
    """Each group's propensities, and the columns that were least balanced."""
    require_whole("A plot's max_rows", max_rows, 1, _MOST_ROWS)
    pyplot = import_extra("matplotlib.pyplot", "plot", "Plotting")
    balance, sizes = abs(overlap.balance).nlargest(max_rows, "before"), overlap.effective_size
    size = 11, max(4.5, 0.22 * len(balance))
    figure, (left, right) = pyplot.subplots(1, 2, figsize=size, layout="constrained")
    groups = ("treated", "control") if len(sizes) > 1 else ("observed", "unobserved")
    for name, rows, colour in zip(groups, (chosen, ~chosen), (_DATA, _STRONG), strict=True):
        worth = f", worth {sizes[name]:,.0f}" if name in sizes else ""
        label = f"{name}: {rows.sum():,} rows{worth}"
        shares = np.full(rows.sum(), 1 / max(rows.sum(), 1))
        style = {"color": colour, "alpha": 0.55, "label": label}
        left.hist(overlap.propensity[rows], 40, range=(0, 1), weights=shares, **style)
    left.set(xlabel=f"chance of being {groups[0]}", ylabel="share of the group", xlim=(0, 1))
    left.set_title("Propensities", fontsize="medium")

    positions = np.arange(len(balance))
    marks = [
        ("before", "o", _FAINT),
        ("after", "o", _STRONG),
        ("after, on the treated", "x", _DATA),
    ]
    for column, (label, marker, colour) in zip(balance, marks, strict=False):
        right.plot(balance[column], positions, marker, color=colour, markersize=5, label=label)
    right.axvline(0, color="black", linewidth=0.6)
    right.set_yticks(positions, [_short(label) for label in balance.index], **_AS_TEXT)
    right.set(xlabel="difference in standard deviations", ylim=(len(balance) - 0.4, -0.6))
    right.set_title(
        f"Balance ({len(balance)} of {len(overlap.balance):,} columns)", fontsize="medium"
    )
    for panel in (left, right):
        panel.legend(fontsize="small", framealpha=0.9, edgecolor="none")
    return _finished(pyplot, figure, f"{title}: overlap")


def _finished(pyplot: Any, figure: "Figure", title: str) -> "Figure":
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    figure.suptitle(textwrap.fill(visible(title), 110), **_AS_TEXT)
    if "inline" in pyplot.get_backend():
        # A notebook would show an open figure, and then the returned one again.
        pyplot.close(figure)
    return figure


def _main_rows(fit: GLMFit, level: float) -> Table:
    if fit.coef is None:
        shares = {"heritability": fit.heritability, "explained": fit.explained}
        return table("Shares (no coefficient is identified)", shares, level)
    if np.isinf(fit.signal.value):
        return table("Linear slopes", {"": fit.slopes}, level).with_fdr()
    return table("Coefficients", {"": fit.coef}, level).with_fdr()


def _intervals(axes: "Axes", rows: Table) -> None:
    value, low, high = (rows.columns[name] for name in ("value", "low", "high"))
    positions, rate = np.arange(len(value)), 1 - rows.level
    found = rows.columns.get("p_fdr", np.ones(len(value))) < rate
    for chosen, colour, label in [(found, _STRONG, f"FDR p < {rate:.2g}"), (~found, _FAINT, None)]:
        axes.hlines(positions[chosen], low[chosen], high[chosen], colour)
        axes.plot(value[chosen], positions[chosen], "o", color=colour, markersize=4, label=label)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(positions, [_short(label) for label in rows.labels], **_AS_TEXT)
    axes.set_ylim(len(value) - 0.4, -1.2 if found.any() else -0.6)
    axes.set_xlabel(f"estimate and {100 * rows.level:g}% interval")
    axes.set_title(rows.title, fontsize="medium")
    if found.any():
        axes.legend(loc="upper right", frameon=False, fontsize="small", borderaxespad=0)


def _short(label: Hashable) -> str:
    text, half = visible(label), _LABEL_WIDTH // 2
    return text if len(text) <= _LABEL_WIDTH else f"{text[:half]}…{text[1 - half :]}"


def _moment_map(axes: "Axes", fit: GLMFit, link: Link, level: float) -> None:
    signal, low, high, moment = map(
        float, (fit.signal.value, *fit.signal.interval(level), fit.moment)
    )
    reach = high if np.isfinite(high) else 4 * max(low, signal if np.isfinite(signal) else 0)
    end = 1.3 * reach if reach > 0 else 1.0
    margin = float(critical_value(level) * fit.moment_se)
    band = {"alpha": 0.13, "linewidth": 0}
    axes.axhspan(moment - margin, moment + margin, color=_DATA, **band)
    axes.axhline(moment, color=_DATA, label="observed moment")
    axes.axvspan(low, min(high, end), color=_STRONG, **band)
    limits = f"[{format_number(low)}, {format_number(high)}]"
    axes.axvline(
        min(signal, 2 * end), color=_STRONG, label=f"signal {format_number(signal)} {limits}"
    )
    if not Status(int(fit.status)).failed:
        axes.plot(*_curve(fit, link, end), color="black", label="moment that each signal implies")
    axes.set(xlim=(-0.01 * end, end), xlabel="signal γ²", ylabel="moment Q")
    unused = " for a normal index (the score equations do not use it)"
    axes.set_title(
        "Moment map" + unused * (not isinstance(fit.signal.test, SignalTest)), fontsize="medium"
    )
    axes.legend(loc="best", fontsize="small", framealpha=0.9, edgecolor="none")


def _curve(fit: GLMFit, link: Link, end: float) -> tuple[Any, Any]:
    test, value = fit.signal.test, fit.signal.value
    # Columns that were treated as fixed add to the signal, but not to the moment.
    start = test.returned[0] if isinstance(test, SignalTest) and test.returned else 0
    signals: Any = (max(end - start, 0) * np.linspace(0, 1, 80) ** 2).astype(value.dtype)

    def trace() -> Any:
        if isinstance(test, SignalTest):
            return moment_curve(test.equation, signals)
        normal = MomentMap(link, index_mean=fit.index_mean.value)
        zero: Any = np.zeros(1, value.dtype)
        return moment_curve(estimating_equation(normal, zero, zero[0]), signals)

    return start + signals, call_like(value, trace)


def _diagnostics(first: "Axes", second: "Axes", fit: GLMFit, found: Diagnostics) -> None:
    tails = "heavy-tailed" if found.heavy_tails else "even"
    _histogram(first, found.row_norms, f"Row lengths: {tails}", "squared length over its mean")
    if found.leverage is not None:
        _histogram(second, found.leverage, f"Leverage: up to {found.max_leverage:.2g}", "leverage")
    elif fit.coef is not None:
        _quantiles(second, fit.coef.p_value, "Tests of the coefficients")
    else:
        second.set_visible(False)


def _histogram(axes: "Axes", values: np.ndarray, title: str, label: str) -> None:
    # A log scale keeps a single outlying row in sight.
    axes.hist(values, bins=40, range=(0, 1.05 * values.max()), color=_FAINT, log=True)
    axes.set(xlabel=label, ylabel="rows", ylim=(0.7, None))
    axes.set_title(title, fontsize="medium")


def _quantiles(axes: "Axes", p_values: Array, title: str) -> None:
    tested = np.sort(p_values[~np.isnan(p_values)]).astype(float)
    expected = -np.log10((np.arange(len(tested)) + 0.5) / len(tested))
    axes.axline((0, 0), slope=1, color=_FAINT, linewidth=0.8)
    axes.plot(expected, -np.log10(tested.clip(1e-300)), ".", color=_STRONG, rasterized=True)
    axes.set(xlabel="−log₁₀ p with no effect", ylabel="−log₁₀ p observed")
    axes.set_title(title, fontsize="medium")
