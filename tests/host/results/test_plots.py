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
    rows = panels["coefficients"]
    labels = [label.get_text() for label in rows.get_yticklabels()]
    assert set(labels) == set(NAMES[:4]) and rows.get_xlabel().startswith("odds ratio")
    limits = [bar[:, 0] for bars in rows.collections for bar in bars.get_segments()]
    np.testing.assert_allclose(np.log(limits), [fit.coef[name].interval() for name in labels])
    curve = panels["moment_map"].lines[-1].get_data()
    assert np.interp(fit.signal.value, *curve) == pytest.approx(fit.moment, rel=1e-3)


@pytest.mark.parametrize(
    ("make", "title", "others"),
    [
        (
            lambda: jm.glm(X.assign(g0=X.g0 + 4 * Y), Y, fixed_columns=()),
            "Linear slopes",
            "moment_map row_lengths leverage",
        ),
        (
            lambda: jm.glm(X, Y, covariance=jm.Spectral()),
            "Coefficients",
            "moment_map row_lengths p_values",
        ),
        (lambda: jm.glm(X, Y, method="score"), "Coefficients", "leverage"),
        (
            lambda: jm.glm(X, np.column_stack([Y, np.arange(400) % 2])),
            "Heritability",
            "p_values row_lengths leverage",
        ),
        (lambda: jm.fit_family("normal", X.g0), "", ""),
    ],
)
def test_a_fit_has_the_panels_of_its_method(make, title, others):
    (_, first), *rest = drawn(make().plot()).items()
    assert first.get_title().startswith(title)
    assert [name for name, _ in rest] == others.split()


def test_a_panel_goes_into_given_axes_with_every_row_in_sight():
    fit = jm.regress(X.iloc[:, :4] * [1, 300, 1, 0.5], Y, link="logit")
    figure, (left, right) = pyplot.subplots(1, 2)
    assert fit.plot(ax=left) is fit.plot(ax=right, ratio=False) is figure
    for axes in (left, right):
        ends = [(bar[0], bar[1]) for bars in axes.collections for bar in bars.get_segments()]
        widths = [np.ptp(axes.transData.transform(pair)[:, 0]) for pair in ends]
        assert len(widths) == 4 and min(widths) > axes.bbox.width / 50
    drawn(figure)
    assert list(drawn(jm.glm(X, Y).plot(panel="leverage"))) == ["leverage"]
    with pytest.raises(jm.InputError, match="no panel 'moment_map'. It has 'coefficients'"):
        fit.plot(panel="moment_map")


def test_refusals(monkeypatch):
    fit = jm.glm(X, Y)
    with pytest.raises(jm.InputError, match="from 1 to 200"):
        fit.plot(max_rows=10**6)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(jm.InputError, match=r"\[plot\]"):
        fit.plot()
