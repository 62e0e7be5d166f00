import io
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.special import expit

import jaxmom as jm

matplotlib.use("agg")

NAMES = ["<b>", "=1+1", r"$\x$", "dose (mg)", *(f"g{j}" for j in range(96))]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 100)), columns=NAMES)
Y = pd.Series(RNG.random(400) < expit(0.7 * X.values[:, :4].sum(1)), name=r"$\y$")


def drawn(figure):
    """The panels by name. Drawing fails if a name above is typeset as mathematics."""
    figure.savefig(io.BytesIO(), dpi=20)
    pyplot.close(figure)
    return {axes.get_label(): axes for axes in figure.axes}


def test_the_picture_shows_the_estimates_and_the_names_as_text():
    fit = jm.glm(X, Y)
    panels = drawn(fit.plot(max_rows=4))
    labels = [label.get_text() for label in panels["rows"].get_yticklabels()]
    assert set(labels) == set(NAMES[:4])
    limits = [bar[:, 0] for bars in panels["rows"].collections for bar in bars.get_segments()]
    np.testing.assert_allclose(limits, [fit.coef[name].interval() for name in labels])
    curve = panels["map"].lines[-1].get_data()
    assert np.interp(fit.signal.value, *curve) == pytest.approx(fit.moment, rel=1e-3)


@pytest.mark.parametrize(
    ("make", "title"),
    [
        (lambda: jm.glm(X.assign(g0=X.g0 + 4 * Y), Y, fixed_columns=()), "Linear slopes"),
        (lambda: jm.glm(X, Y, covariance=jm.Spectral()), "Coefficients"),
        (lambda: jm.glm(X, Y, method="score"), "Coefficients"),
        (lambda: jm.glm(X, np.column_stack([Y, np.arange(400) % 2])), "Heritability"),
    ],
)
def test_every_kind_of_fit_is_drawn(make, title):
    panels = drawn(make().plot())
    assert panels["rows"].get_title().startswith(title)
    assert np.isfinite(panels["map"].lines[-1].get_ydata()).all()


def test_refusals(monkeypatch):
    fit = jm.glm(X, Y)
    with pytest.raises(jm.InputError, match="from 1 to 200"):
        fit.plot(max_rows=10**6)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(jm.InputError, match=r"\[plot\]"):
        fit.plot()
