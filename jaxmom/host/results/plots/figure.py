"""Which panels a result has, and how they are laid out."""

import dataclasses
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmom.errors import InputError, import_extra, require_whole
from jaxmom.host.names import visible
from jaxmom.host.results.plots import diagnostics, overlap
from jaxmom.host.results.plots.forest import forest
from jaxmom.host.results.plots.style import AS_TEXT
from jaxmom.host.results.tables import Table, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_ROWS = 200
_ROW_HEIGHT = 0.22
# The panels with a row for each name, which take the figure's whole height.
_TALL = ("coefficients", "estimates", "balance")


def plot(
    result: Any, level: float, max_rows: int, panel: str | None, ax: "Axes | None", ratio: Any
) -> "Figure":
    """`Result.plot`."""
    require_whole("A plot's max_rows", max_rows, 1, _MOST_ROWS)
    pyplot = import_extra("matplotlib.pyplot", "plot", "Plotting")
    panels = _panels(result, level, max_rows, ratio)
    if panel is not None and panel not in panels:
        raise InputError(f"This fit has no panel {panel!r}. It has {', '.join(map(repr, panels))}.")
    if ax is not None:
        panels[panel or next(iter(panels))](ax)
        ax.spines[["top", "right"]].set_visible(False)
        return ax.figure  # pyright: ignore[reportReturnType]
    names = list(panels) if panel is None else [panel]
    if panel is None and "balance" in panels:
        names.remove("estimates")
    tall, others = ([x for x in names if (x in _TALL) is kind] for kind in (True, False))
    figure = pyplot.figure(layout="constrained")
    order = slice(None, None, 1 if names[0] in _TALL else -1)
    layout = [[*tall, name][order] for name in others] or [tall]
    widths = ([1.25] * len(tall) + [1] * bool(others))[order]
    axes = figure.subplot_mosaic(layout, width_ratios=widths)
    for name in names:
        panels[name](axes[name])
        axes[name].spines[["top", "right"]].set_visible(False)
    if tall and len(others) == 1:
        axes[others[0]].set(box_aspect=0.8, anchor="N")
    rows = max((len(axes[name].get_yticks()) for name in tall), default=0)
    height = max(1.4 + _ROW_HEIGHT * rows, 1.3 + 2.1 * len(others))
    figure.set_size_inches(6.5 * len(tall) + 4.5 * bool(others), height)
    if len(names) > 1:
        figure.suptitle(textwrap.fill(visible(_title(result)), 110), **AS_TEXT)
    if "inline" in pyplot.get_backend():
        # A notebook would show an open figure, and then the returned one again.
        pyplot.close(figure)
    return figure


def _title(result: Any) -> str:
    if not result.outcomes:
        return result.title
    return f"{next(iter(result.facts.values()))}: {result.link.name} link, {result.method}"


def _panels(
    result: Any, level: float, max_rows: int, ratio: Any
) -> dict[str, Callable[[Any], None]]:
    fit, found, several = result.fit, result.diagnostics, len(result.outcomes) > 1
    name, rows, has_ratio = _main_rows(result, level, max_rows)
    kind = getattr(result.link, "ratio", None) if has_ratio else None
    if ratio and kind is None:
        raise InputError("Only coefficients under the logit or the log link have ratios.")
    panels: dict[str, Callable[[Any], None]] = {}
    if getattr(fit, "overlap", None) is not None:
        panels["propensities"] = lambda ax: overlap.propensities(
            ax, result.overlap, fit.overlap.chosen
        )
        panels["balance"] = lambda ax: overlap.balance(ax, result.overlap, max_rows)
    panels[name] = lambda ax: forest(ax, rows, None if ratio is False else kind)
    if not result.outcomes:
        return panels
    by_moments = result.method.estimator == "moments"
    if several:
        panels["p_values"] = lambda ax: diagnostics.quantiles(
            ax, fit.signal.p_value, "Tests of no signal"
        )
    elif by_moments:
        panels["moment_map"] = lambda ax: diagnostics.moment_map(ax, fit, level)
    if by_moments and not result.link.linear:
        title = "Row lengths: " + ("heavy-tailed" if found.heavy_tails else "even")
        label = "squared length over its mean"
        panels["row_lengths"] = lambda ax: diagnostics.histogram(ax, found.row_norms, title, label)
    if found.leverage is not None:
        most = f"Leverage: up to {found.max_leverage:.2g}"
        panels["leverage"] = lambda ax: diagnostics.histogram(ax, found.leverage, most, "leverage")
    elif fit.coef is not None and not several:
        tests = "Tests of the coefficients"
        panels["p_values"] = lambda ax: diagnostics.quantiles(ax, fit.coef.p_value, tests)
    return panels


def _main_rows(result: Any, level: float, most: int) -> tuple[str, Table, bool]:
    """The first panel's name and rows, and whether those are coefficients on the link's scale."""
    fit = result.fit
    if len(result.outcomes) > 1:
        rows = table("Heritability", fit.heritability, level).with_fdr()
        return "estimates", rows.shortened(most), False
    if not result.outcomes:
        rows, model = result.sections[0].table(fit, level), result.model
        rows = dataclasses.replace(rows, title=result.title if model is None else "Coefficients")
        if model is None:
            return "estimates", rows.shortened(most), False
        rows = rows.subset(np.arange(int(model.intercept is not None), len(rows.labels)))
        return "coefficients", rows.shortened(most), True
    if fit.coef is None:
        shares = {"heritability": fit.heritability, "explained": fit.explained}
        return "estimates", table("Shares (no coefficient is identified)", shares, level), False
    if np.isinf(fit.signal.value):
        rows = table("Linear slopes", {"": fit.slopes}, level).with_fdr()
        return "coefficients", rows.shortened(most), False
    rows = table("Coefficients", {"": fit.coef}, level).with_fdr().shortened(most)
    # A fixed covariate is tested on its own, and always shown.
    fixed = table("", {"": fit.adjusted}, level)
    fixed = fixed.with_columns(p_fdr=fixed.columns["p_value"]).subset(
        np.arange(len(fixed.labels))[:most]
    )
    both = {name: np.append(fixed.columns[name], x) for name, x in rows.columns.items()}
    return "coefficients", Table(rows.title, [*fixed.labels, *rows.labels], both, level), True
