import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.stats.multitest import multipletests

import jaxmom as jm

NAMES = ["<b>", "=1+1", r"$\x$", "dose (mg)", "signal", *(f"g{j}" for j in range(95))]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 100)), columns=NAMES)
Y = pd.DataFrame(
    RNG.random((400, 2)) < expit(X.values[:, :4] @ np.tile([0.7, 0], (4, 1))),
    columns=["ill", "noise"],
)


@pytest.fixture(scope="module")
def fit():
    return jm.glm(X, Y.ill.map({True: "yes", False: "no"}))


@pytest.fixture(scope="module")
def both():
    return jm.glm(X, Y)


def test_the_frame_holds_every_estimate(fit):
    frame = fit.to_frame(level=0.9)
    overall = ["(signal)", "heritability", "explained", "index_mean", "intercept"]
    assert list(frame.index) == overall + NAMES
    np.testing.assert_allclose(frame.loc["(signal)", ["low", "high"]], fit.signal.interval(0.9))
    coefficients = frame.loc[NAMES]
    np.testing.assert_array_equal(coefficients.value, fit.coef.value)
    np.testing.assert_allclose(
        coefficients.p_fdr, multipletests(fit.coef.p_value, method="fdr_bh")[1]
    )
    np.testing.assert_allclose(coefficients.odds_ratio_low, np.exp(fit.coef.interval(0.9)[0]))
    assert "odds_ratio" not in jm.glm(X, Y.ill, link="identity").to_frame()


def test_the_summary_says_what_was_done(fit):
    text = fit.summary(max_rows=4)
    assert "ill (1 = yes)" in text and "FullSample" in text and "top 4 of 100" in text
    assert all(name in text for name in NAMES[:4]) and "g94" in fit.summary(max_rows=None)
    assert repr(fit) == fit.summary() and max(map(len, text.splitlines())) <= 100
    assert "&lt;b&gt;" in fit._repr_html_() and "<b>" not in fit._repr_html_()
    with pytest.raises(jm.InputError, match="max_rows"):
        fit.summary(max_rows=0)


def test_dropped_rows_and_left_out_columns_are_reported():
    rows = pd.concat([X, X[:2] * np.nan], ignore_index=True).assign(g0=1.0)
    fit = jm.glm(rows, np.append(Y.ill, [0, 1]), missing="drop")
    assert fit.facts["Rows"] == "400 (2 with missing values dropped)"
    assert "1 left out" in fit.summary() and any("g0" in note for note in fit.notes)
    assert fit.to_frame().loc["g0"].isna().all()


def test_a_wide_fit_states_its_assumption():
    fit = jm.glm(X, Y.ill, covariance=jm.Spectral())
    assert {"signal_lower_bound", "leading_signal", "g0"} <= set(fit.to_frame().index)
    assert any("favour no direction" in note for note in fit.notes)


def test_one_of_several_outcomes_is_its_own_fit(fit, both):
    pd.testing.assert_frame_equal(both["ill"].to_frame(), fit.to_frame())
    pd.testing.assert_frame_equal(both.to_frame().loc["ill"], fit.to_frame())
    assert both.signal["noise"].value == both[-1].signal.value
    assert both[0].status == jm.Status.OK and both[0].coef["<b>"].value == both.coef.value[0, 0]
    assert "noise" in both.summary() and "discoveries" in both.summary()
    with pytest.raises(KeyError, match="outcomes"):
        both["other"]


def test_several_outcomes_predict_column_by_column(fit, both):
    before = both["ill"].predict(X)
    together = pickle.loads(pickle.dumps(both)).predict(X)
    for predicted in (before, together[:, 0], both["ill"].predict(X)):
        np.testing.assert_allclose(predicted, fit.predict(X))
