import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import jaxmom as jm
from jaxmom import simulate


@pytest.fixture(scope="module")
def nhefs():
    return jm.datasets.nhefs()


@pytest.fixture(scope="module")
def quitting(nhefs):
    return jm.treatment_effect(nhefs.drop(columns="death"), "qsmk", "wt82_71")


@pytest.fixture(scope="module")
def data():
    return simulate.treatment_design(simulate.glm_design(300, 60, shift=1.0), effect=2.0).sample()


def test_quitting_smoking_adds_the_usual_weight(quitting):
    assert quitting.method.estimator == "doubly_robust" and quitting.status is jm.Status.OK
    assert quitting.ate.value == pytest.approx(3.4, abs=0.2)
    assert quitting.naive.value == pytest.approx(2.5406, abs=1e-4)


def test_the_summary_shows_the_naive_estimate_beside_ours(quitting):
    assert list(quitting.to_frame().index) == [
        "ate",
        "att",
        "mean_treated",
        "mean_control",
        "naive",
    ]
    text = quitting.summary(level=0.9)
    assert "2.541" in text and "90% interval" in text and "observed in 1566 of 1629 rows" in text


def test_a_result_is_numpy_and_can_be_pickled(quitting):
    restored = pickle.loads(pickle.dumps(quitting))
    bias = restored.delta(lambda e: e.naive - e.ate)
    assert type(bias.value) is np.float64 and not jax.config.jax_enable_x64
    assert bias.value == pytest.approx(quitting.naive.value - quitting.ate.value, rel=1e-12)
    assert 0 < bias.se < quitting.ate.se


def test_formulas_and_labels_give_the_same_answer(nhefs, quitting):
    table = nhefs.assign(qsmk=np.where(nhefs.qsmk == 1, "yes", "no"))
    fit = jm.treatment_effect("wt82_71 ~ " + " + ".join(nhefs.columns[3:]), "qsmk", data=table)
    assert fit.ate.value == pytest.approx(quitting.ate.value) and "1 = yes" in fit.summary()


def test_a_binary_outcome_gets_its_ratios(nhefs):
    X = nhefs.drop(columns="wt82_71")
    fit = jm.treatment_effect(X, "qsmk", "death")
    assert fit.risk_ratio.value == pytest.approx(fit.mean_treated.value / fit.mean_control.value)
    assert fit.odds_ratio.p_value > 0.5 and fit.naive.p_value < 0.05
    spared = jm.treatment_effect(X.assign(death=X.death * X.qsmk), "qsmk", "death")
    assert np.isnan(spared.risk_ratio.value) and "ratios are not defined" in spared.summary()
    assert spared.ate.value == pytest.approx(fit.mean_treated.value, abs=1e-4)


def test_many_covariates_are_balanced_and_a_stated_strategy_uses_the_moments(data):
    default = jm.treatment_effect(*data)
    known = jm.treatment_effect(*data, covariance=jm.Known(1.0), variance=jm.Bootstrap(200, 7))
    assert default.method == "balanced" and "seed 7" in known.summary()
    assert known.replicates.ate.shape == (200,)
    assert all(abs(fit.ate.value - 2) < 3 * fit.ate.se for fit in (default, known))


def test_a_dominant_binary_confounder_is_not_left_to_the_moments(data):
    X, rng = data[0].copy(), np.random.default_rng(0)
    X[:, 0] = rng.random(300) < 0.2
    treated = rng.logistic(size=300) < 3.5 * X[:, 0] - 0.7
    y = 2 * treated + 8 * X[:, 0] + rng.standard_normal(300)
    fit = jm.treatment_effect(X, treated, y)
    assert fit.method == "balanced"
    assert abs(fit.ate.value - 2) < 3 * fit.ate.se
    stated = jm.treatment_effect(X, treated, y, covariance=jm.FullSample())
    assert any("may be biased" in note for note in stated.notes)


@pytest.mark.parametrize("columns", [3, 60])
def test_unobserved_outcomes_as_nan_or_beside_an_indicator(data, columns):
    X, seen, y = data[0][:, :columns], *data[1:]
    marked = jm.missing_mean(X, np.where(seen == 1, y, 1e9), observed=seen == 1)
    pd.testing.assert_frame_equal(
        marked.to_frame(), jm.missing_mean(X, np.where(seen == 1, y, np.nan)).to_frame()
    )
    whole = jm.missing_mean(X, y)
    assert whole.mean.value == pytest.approx(y.mean(), rel=1e-9)
    assert whole.mean.se == pytest.approx(y.std(ddof=1) / np.sqrt(300), rel=1e-3)


def test_a_duplicated_column_is_named_and_changes_nothing(data):
    X, treated, y = data
    X = np.column_stack([X[:, :-1], np.ones(300)])
    constant = jm.treatment_effect(X, treated, y)
    X[:, -1] = X[:, 0]
    repeated = jm.treatment_effect(X, treated, y)
    assert repeated.ate.value == pytest.approx(constant.ate.value)
    assert len(repeated.diagnostics.left_out) == 1 and "Left out" in repeated.summary()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, a, y: {"treated": 0 * a}, "treated arm has no rows"),
        (lambda X, a, y: {"treated": 0 * a + 1}, "control arm has no rows"),
        (lambda X, a, y: {"y": np.where(a == 1, y, np.nan)}, "control arm has no observed"),
        (lambda X, a, y: {"treated": a + 1}, "must hold 0 and 1"),
        (lambda X, a, y: {"treated": np.r_[np.nan, a[1:]]}, "'treated'.* row 0"),
        (lambda X, a, y: {"y": 0 * y}, "constant"),
        (lambda X, a, y: {"y": np.column_stack([y, y])}, "one column"),
        (lambda X, a, y: {"y": np.r_[np.nan, y[1:]], "observed": 0 * a + 1}, "marks as observed"),
        (lambda X, a, y: {"X": np.where(X[7, 2] == X, np.nan, X)}, "row 7"),
        (lambda X, a, y: {"link": "identity"}, "must give a probability"),
        (lambda X, a, y: {"method": "score"}, "method must be"),
        (lambda X, a, y: {"method": "doubly_robust", "heavy_tails": True}, "cannot use"),
        (lambda X, a, y: {"method": "doubly_robust", "covariance": jm.Known(1.0)}, "needs p < n"),
        (lambda X, a, y: {"variance": "bootstrap"}, "variance= takes"),
    ],
)
def test_bad_input_is_refused_with_its_cause(data, change, message):
    arguments = dict(zip(("X", "treated", "y"), data, strict=True)) | change(*data)
    with pytest.raises(jm.InputError, match=message):
        jm.treatment_effect(**arguments)


def test_a_mean_needs_an_observed_outcome(data):
    with pytest.raises(jm.InputError, match="no observed values"):
        jm.missing_mean(data[0], np.full(300, np.nan))
