"""`jaxmom.glm` on the inputs that break other tools."""

import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import jaxmom as jm
from jaxmom.highdim.index import inversion

N, P = 200, 40
RNG = np.random.default_rng(0)
X = RNG.standard_normal((N, P))
ALPHA = np.resize([1.0, -1.0], P) * np.sqrt(2 / P)
Y = (RNG.random(N) < expit(X @ ALPHA - 0.5)).astype(float)
C = np.column_stack([RNG.random(N) < 0.5, RNG.standard_normal(N)])

both_strategies = pytest.mark.parametrize("known", [False, True], ids=["default", "Known"])


def fit_with(known, X, y=Y, variances=1.0, **options):
    return jm.glm(X, y, covariance=jm.Known(variances, False) if known else None, **options)


def overall(fit):
    return [fit.signal.value, fit.signal.se, *fit.signal.interval(), fit.explained.value]


@both_strategies
@pytest.mark.parametrize("shift", [1, 50, 1e9])
def test_shifts_and_units(known, shift):
    units = np.r_[1e6, 1e-3, np.ones(P - 2)]
    rounded = (X + shift) * units
    plain = fit_with(known, (rounded - shift * units) / units)
    moved = fit_with(known, rounded, variances=units**2)
    np.testing.assert_allclose(overall(moved), overall(plain), rtol=1e-6)
    np.testing.assert_allclose(moved.coef.value * units, plain.coef.value, atol=1e-6)
    np.testing.assert_allclose(moved.coef.se * units, plain.coef.se, rtol=1e-6)


@both_strategies
def test_labels(known):
    plain = fit_with(known, X)
    for labels, sign in [(1 - Y, -1), (Y == 1, 1), (np.where(Y == 1, "sick", "well"), -1)]:
        fit = fit_with(known, X, labels)
        np.testing.assert_allclose(overall(fit), overall(plain), rtol=1e-8)
        np.testing.assert_allclose(fit.coef.value, sign * plain.coef.value, rtol=1e-8)
    assert "well" in fit.summary()


def test_a_rare_outcome_with_an_intercept_is_unbiased():
    rng, results = np.random.default_rng(1), []
    for _ in range(60):
        X = rng.standard_normal((3000, P))
        fit = jm.glm(X, rng.random(3000) < expit(X @ ALPHA - 3.8), method="moments")
        results.append([fit.signal.value, fit.intercept.value])
    np.testing.assert_allclose(np.median(results, 0), [2, -3.8], rtol=0.08)


@both_strategies
def test_pure_noise(known):
    statuses = set()
    for seed in range(25):
        rng = np.random.default_rng(seed)
        fit = fit_with(known, rng.standard_normal((200, 400)), rng.random(200) < 0.5)
        low, high = fit.signal.interval()
        assert 0 <= low <= fit.signal.value <= high and np.isfinite(fit.moment)
        statuses.add(fit.status.name)
    assert statuses == {"OK", "NO_SIGNAL"}


@both_strategies
def test_a_very_strong_signal_is_finite_or_saturated(known):
    statuses = set()
    for seed in range(15):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((N, P))
        fit = fit_with(
            known, X, rng.random(N) < expit(X @ ALPHA * np.sqrt((25, 400)[seed % 2] / 2))
        )
        low, high = fit.signal.interval()
        statuses.add(fit.status.name)
        assert 0 < low < np.inf and np.isfinite([*fit.coef.p_value, *fit.slopes.value]).all()
        if fit.status.name == "SATURATED":
            assert fit.signal.value == high == np.inf and fit.heritability.value == 1
        else:
            assert abs(fit.coef.value).max() < 100
    assert statuses == {"OK", "SATURATED"}


def test_wheat(outside_data):
    wheat = np.load(outside_data / "designs" / "wheat.npz")
    X, y = wheat["X"].astype(float), wheat["Y"][:, 0] > 0
    fit = jm.glm(X[:, :250], y)
    assert 0 < fit.signal.interval()[0] < np.inf
    assert fit.status.name == "SATURATED" or np.nanmax(abs(fit.coef.value)) < 1e3
    with pytest.raises(jm.InputError, match="contradict"):
        jm.glm((X - X.mean(0)) / X.std(0), y, covariance=jm.Known(1.0))


@pytest.mark.parametrize(
    ("known", "extra"),
    [(True, 0 * Y + 1), (False, 0 * Y + 0.1), (False, 0 * Y), (False, X[:, 3] - 2 * X[:, 9])],
)
def test_a_constant_or_collinear_column_is_left_out(known, extra):
    plain = fit_with(known, X)
    fit = fit_with(known, pd.DataFrame(X).add_prefix("v").assign(extra=extra))
    np.testing.assert_allclose(overall(fit), overall(plain), rtol=1e-8)
    np.testing.assert_allclose(fit.coef.se[:P], plain.coef.se, rtol=1e-8)
    assert fit.intercept.value == pytest.approx(plain.intercept.value)
    assert np.isnan(fit.coef["extra"].value) and fit.diagnostics.left_out == ("extra",)
    assert "collinear: extra" in " ".join(fit.summary().split())


def test_a_full_set_of_dummies_and_a_single_entry():
    design = np.column_stack([X[:, :-3], np.eye(3)[np.arange(N) % 3], np.arange(N) == 5])
    fit = jm.glm(design, Y)
    assert list(np.flatnonzero(~np.isfinite(fit.coef.value + fit.coef.se))) == [P - 1]
    few = jm.glm(design[:, [0, 1, -1]], Y)
    assert np.isfinite([few.coef.value, few.coef.se]).all()


def test_low_rank_wide_data_use_the_full_sample():
    fit = jm.glm(np.tile(X, 6), Y)
    assert fit.method.covariance == "FullSample"
    assert fit.signal.value == pytest.approx(jm.glm(X, Y).signal.value)


@both_strategies
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_is_located(known, bad):
    frame = pd.DataFrame(X).add_prefix("v")
    for row in (0, 17):
        broken = frame.copy()
        broken.loc[row, "v3"] = bad
        with pytest.raises(jm.InputError, match=f"'v3'.* row {row}"):
            fit_with(known, broken)


@pytest.mark.parametrize(
    ("sigma", "cause"),
    [
        (np.eye(P - 1), "wrong size"),
        (np.eye(P) + 0.1 * np.eye(P, k=1), "not symmetric"),
        (np.eye(P) - 0.1 * (1 - np.eye(P)), "indefinite"),
        (np.ones((P, P)), "singular"),
        (-1.0, "not positive"),
        (np.nan, "NaN"),
        (4.0, "contradict"),
        (np.resize([0.6, 3], P), "contradict"),
    ],
)
def test_a_bad_sigma_is_refused(sigma, cause):
    with pytest.raises(jm.InputError, match=cause):
        jm.glm(X, Y, covariance=jm.Known(sigma))


def test_a_labelled_sigma_is_matched_by_name():
    frame = pd.DataFrame(X * np.arange(1, P + 1)).add_prefix("v")
    variances = pd.Series(np.arange(1, P + 1) ** 2.0, frame.columns)[::-1]
    fit = jm.glm(frame, Y, covariance=jm.Known(variances, refine=False))
    assert fit.signal.value == pytest.approx(fit_with(True, X).signal.value)


def test_two_populations_contradict_the_identity():
    rng = np.random.default_rng(0)
    group = np.arange(N) < N / 2
    X = rng.standard_normal((N, 400)) + 0.6 * np.outer(group, rng.standard_normal(400))
    with pytest.raises(jm.InputError, match="contradict.*adjust"):
        jm.glm(X, Y, covariance=jm.Known(1.0))
    assert not jm.glm(X, Y, covariance=jm.Known(1.0), adjust=group, link="identity").status.failed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": 2 * Y}, r"\[0, 1\]"),
        ({"y": 0 * Y}, "constant"),
        ({"X": X[:3], "y": [0, 1, 0]}, "at least 4"),
        ({"covariance": np.eye(P)}, "takes a strategy"),
        ({"method": "mle"}, "method must be"),
        ({"method": "score", "covariance": jm.Known(1.0)}, "FullSample"),
        ({"method": "score", "prevalence": 0.1}, "cannot use prevalence"),
        ({"method": "score", "heavy_tails": True}, "cannot use heavy_tails"),
        ({"index_shape": True, "link": "identity"}, "index_shape needs"),
        ({"adjust": C, "covariance": jm.Panel(X)}, r"Panel\(rows, adjust="),
        ({"adjust": C, "index_mean": 0.0}, "index_mean cannot"),
        ({"prevalence": 1.5}, "between 0 and 1"),
        ({"prevalence": 0.1, "link": "identity"}, "binary"),
        ({"variance": "bootstrap"}, "variance="),
        ({"fixed_columns": ["age"]}, "not a column"),
        ({"covariate_mean": [0, 0]}, "covariate_mean has shape"),
        (
            {"adjust": pd.DataFrame({"a": C[:, 0], "b": 1 - C[:, 0]})},
            "'b' is constant, or collinear",
        ),
        ({"adjust": pd.DataFrame({"a": C[:, 1], "b": Y * C[:, 0]})}, "'b' separates"),
        ({"X": X[:20], "y": Y[:20], "covariance": jm.FullSample()}, "rank at most"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(jm.InputError, match=cause):
        jm.glm(**{"X": X, "y": Y} | arguments)


def test_fixed_covariates_that_separate_together_are_named():
    frame = pd.DataFrame({"a": 3 * C[:, 1], "b": Y - 3 * C[:, 1]})
    with pytest.raises(jm.EstimationError, match=r"\(a, b\) separate"):
        jm.glm(X, Y, adjust=frame)


@pytest.mark.parametrize("shape", [(400_000, 300_000), (300_000, 400_000)])
def test_a_job_too_large_is_refused_before_any_allocation(shape):
    with pytest.raises(jm.InputError, match=r"needs about [\d,.]+ GB.*Known"):
        jm.glm(np.broadcast_to(1.0, shape), np.arange(shape[0]) % 2)


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_types_and_the_global_setting(enabled, dtype):
    expected = overall(jm.glm(X, Y))
    with jax.enable_x64(enabled):
        fit = jm.glm(X.astype(dtype), Y, dtype=dtype)
        assert jm.glm(X.astype(dtype), Y).coef.value.dtype == np.float64
        assert fit.coef.value.dtype == fit.signal.interval()[0].dtype == dtype
        np.testing.assert_allclose(
            overall(fit), expected, rtol=1e-3 if dtype == np.float32 else 1e-12
        )
        assert jax.config.jax_enable_x64 == enabled


def test_float32_is_accurate_at_a_million_rows():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1_000_000, 8), np.float32) + 100
    y = rng.random(len(X)) < expit(0.4 * (X - 100).sum(1) - 1)
    for strategy in (jm.Known(1.0), jm.FullSample()):
        single, double = (
            jm.glm(X, y, covariance=strategy, dtype=t) for t in ("float32", "float64")
        )
        for name in ("signal", "coef"):
            a, b = getattr(single, name), getattr(double, name)
            assert (abs(a.value - b.value) < 0.02 * b.se).all()
            np.testing.assert_allclose(a.se, b.se, rtol=1e-3)


def test_one_seed_in_two_processes():
    script = (
        "import jaxmom as jm; X, y = jm.simulate.glm_design(60, 9).sample(seed=4);"
        "print(jm.glm(X, y, link='identity', covariance=jm.SampleSplit(seed=7)).summary())"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], text=True) for _ in "ab"
    )
    assert first == second and "seed 7" in first


def test_few_covariates_give_maximum_likelihood():
    fit, peer = jm.glm(X[:, :5], Y), sm.Logit(Y, sm.add_constant(X[:, :5])).fit(disp=0)
    assert fit.method == "score"
    np.testing.assert_allclose([fit.intercept.value, *fit.coef.value], peer.params, rtol=1e-8)
    np.testing.assert_allclose([fit.intercept.se, *fit.coef.se], peer.bse, rtol=0.1)


def test_separated_cases_fall_back_to_moments():
    y = X[:, :5].sum(1) > 0
    assert jm.glm(X[:, :5], y).method.estimator == "moments"
    with pytest.raises(jm.EstimationError, match="separated"):
        jm.glm(X[:, :5], y, method="score")


def test_delta_does_not_depend_on_centring():
    def average_slope(a, b):
        design = np.column_stack([a, b, a * b])
        fit = jm.glm(design, Y)

        def slope(e):
            risk = jax.nn.sigmoid(e.intercept + design @ e.coef)
            return (risk * (1 - risk) * (e.coef[0] + e.coef[2] * b)).mean()

        estimate = fit.delta(slope)
        return estimate.value, estimate.se

    a, b = 8 * X[:, 0], 30 * X[:, 1]
    np.testing.assert_allclose(average_slope(a + 44, b + 200), average_slope(a, b), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"adjust": C, "fixed_columns": [2]}])
def test_delta_agrees_with_the_reported_errors(options):
    fit = jm.glm(X + 1, Y, **options)
    names = ["coef", "intercept", "signal", "index_mean", "heritability", "explained"]
    same = fit.delta(lambda e: {name: getattr(e, name) for name in names})
    for name in names:
        np.testing.assert_allclose(same[name].se, getattr(fit, name).se, rtol=1e-9)


def test_known_means():
    fit = fit_with(True, X, index_mean=0.0)
    assert (fit.index_mean.value, fit.index_mean.se) == (0, 0)
    with jax.enable_x64():
        slope = float(jm.core.link_expectation(jm.core.logit, 1, 0.0, fit.signal.value))
    assert slope**2 * fit.signal.value == pytest.approx(fit.moment)
    fit = fit_with(True, X + 2, covariate_mean=2.0)
    assert fit.intercept.value == pytest.approx(fit.index_mean.value - 2 * fit.coef.value.sum())


def test_the_identity_link_with_fixed_covariates_is_least_squares():
    y = X @ ALPHA + C @ [1, 2] + np.random.default_rng(0).standard_normal(N)
    fit = jm.glm(X, y, adjust=C, link="identity")
    peer = sm.OLS(y, np.column_stack([np.ones(N), C, X])).fit()
    estimates = [fit.intercept, fit.adjusted, fit.coef]
    np.testing.assert_allclose(np.hstack([e.value for e in estimates]), peer.params, atol=1e-10)
    np.testing.assert_allclose(np.hstack([e.se for e in estimates]), peer.bse, rtol=0.2)


def test_a_dominant_binary_column_is_treated_as_fixed():
    design = pd.DataFrame(X).add_prefix("v").assign(exposed=C[:, 0])
    y = np.random.default_rng(0).random(N) < expit(0.5 * X @ ALPHA + 3 * C[:, 0] - 1.5)
    fit, adjusted = jm.glm(design, y), jm.glm(design, y, adjust=["exposed"])
    assert fit.method.fixed_columns == ("exposed",) and "exposed" in fit.diagnostics.dominant
    assert fit.coef["exposed"].value == pytest.approx(adjusted.adjusted.value[0])
    assert fit.signal.value > adjusted.signal.value + 1


@both_strategies
def test_many_outcomes_equal_separate_fits(known):
    outcomes = np.column_stack([Y, np.roll(Y, 1), X[:, :20].sum(1) + 4 * C[:, 1] > 0])
    together = fit_with(known, X, outcomes)
    for k, y in enumerate(outcomes.T):
        alone = fit_with(known, X, y)
        np.testing.assert_allclose(overall(together[k]), overall(alone), rtol=1e-8)
        np.testing.assert_allclose(together.coef.se[k], alone.coef.se, rtol=1e-8)


def test_a_new_shape_does_not_recompile_the_inversion(monkeypatch):
    jm.glm(X, Y).signal.interval()
    monkeypatch.setattr(inversion, "first_crossing", None)
    assert np.isfinite(jm.glm(X[:150, :30], Y[:150]).signal.interval()).all()


def test_results_can_be_pickled():
    fit = jm.glm(X, Y)
    copy = pickle.loads(pickle.dumps(fit))
    assert overall(copy) == overall(fit) and copy.method.covariance == "FullSample"
    assert copy.delta(lambda e: e.coef[0] / e.coef[1]) == fit.delta(lambda e: e.coef[0] / e.coef[1])
