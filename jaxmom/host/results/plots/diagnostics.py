"""The panels that show how a GLM was estimated."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jax import Array

from jaxmom.highdim.glm.fit import GLMFit
from jaxmom.highdim.index.curve import moment_curve
from jaxmom.host.results.plots.style import DATA, FAINT, STRONG
from jaxmom.host.results.rendering import format_number
from jaxmom.inference.estimate import critical_value
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import call_like

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def moment_map(axes: "Axes", fit: GLMFit, level: float) -> None:
    """Q against γ², with the observed moment and the interval that it gives."""
    signal, low, high, moment = map(
        float, (fit.signal.value, *fit.signal.interval(level), fit.moment)
    )
    reach = high if np.isfinite(high) else 4 * max(low, signal if np.isfinite(signal) else 0)
    end = 1.3 * reach if reach > 0 else 1.0
    margin = float(critical_value(level) * fit.moment_se)
    band = {"alpha": 0.13, "linewidth": 0}
    axes.axhspan(moment - margin, moment + margin, color=DATA, **band)
    axes.axhline(moment, color=DATA, label="observed moment")
    axes.axvspan(low, min(high, end), color=STRONG, **band)
    limits = f"[{format_number(low)}, {format_number(high)}]"
    axes.axvline(
        min(signal, 2 * end), color=STRONG, label=f"signal {format_number(signal)} {limits}"
    )
    if not Status(int(fit.status)).failed:
        axes.plot(*_curve(fit, end), color="black", label="moment that each signal implies")
    axes.set(xlim=(-0.01 * end, end), xlabel="signal γ²", ylabel="moment Q")
    axes.set_title("Moment map", fontsize="medium")
    axes.legend(loc="lower right", fontsize="x-small", framealpha=0.9, edgecolor="none")


def _curve(fit: GLMFit, end: float) -> tuple[Any, Any]:
    test: Any = fit.signal.test
    test, value = getattr(test, "test", test), fit.signal.value
    # Columns that were treated as fixed add to the signal, but not to the moment.
    start = test.returned[0] if test.returned else 0
    signals: Any = (max(end - start, 0) * np.linspace(0, 1, 80) ** 2).astype(value.dtype)
    return start + signals, call_like(value, moment_curve, test.equation, signals)


def histogram(axes: "Axes", values: np.ndarray, title: str, label: str) -> None:
    """A value for each row. The log scale keeps a single outlying one in sight."""
    axes.hist(values, bins=40, range=(0, 1.05 * values.max()), color=FAINT, log=True)
    axes.set(xlabel=label, ylabel="rows", ylim=(0.7, None))
    axes.set_title(title, fontsize="medium")


def quantiles(axes: "Axes", p_values: Array, title: str) -> None:
    """p-values against those that no effect would give."""
    tested = np.sort(p_values[~np.isnan(p_values)]).astype(float)
    expected = -np.log10((np.arange(len(tested)) + 0.5) / len(tested))
    axes.axline((0, 0), slope=1, color=FAINT, linewidth=0.8)
    axes.plot(expected, -np.log10(tested.clip(1e-300)), ".", color=STRONG, rasterized=True)
    axes.set(xlabel="−log₁₀ p with no effect", ylabel="−log₁₀ p observed")
    axes.set_title(title, fontsize="medium")
