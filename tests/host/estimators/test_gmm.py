import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxmom as jm

RNG = np.random.default_rng(0)
X = RNG.gamma(3, 2, 40)
FRAME = pd.DataFrame({"x": X, "note": "text", "gaps": np.nan, "site": list("abcd") * 10})


def spread(theta, row):
    return row["x"] - theta[0], (row["x"] - theta[0]) ** 2 - theta[1]


def test_tables_arrays_and_paths_agree_and_only_used_columns_matter(tmp_path):
    FRAME.to_csv(tmp_path / "data.csv", index=False)
    for data in (FRAME, {"x": X}, {"x": list(X)}, tmp_path / "data.csv"):
        fit = jm.gmm(spread, data, pd.Series({"mean": 1, "variance": 1}))
        np.testing.assert_allclose(fit.params.value, [X.mean(), X.var()], rtol=1e-12)
    assert fit.status is jm.Status.OK and fit.j_test.df == 0 and np.isnan(fit.j_test.p_value)
    assert fit.params["mean"].se == pytest.approx(X.std() / np.sqrt(40))
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()
    for fn in (lambda t: t[0] ** 2, lambda t: t["mean"] ** 2, lambda e: e.params[0] ** 2):
        assert fit.delta(fn).se == pytest.approx(2 * X.mean() * fit.params["mean"].se)
    with pytest.raises(jm.InputError, match="follows from the others"):
        fit.wald(lambda t: (t[0], 2 * t[0]))


@pytest.mark.parametrize("mode", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_float_type_follows_dtype_and_not_the_global_setting(mode, dtype):
    with jax.enable_x64(mode):
        fit = jm.gmm(
            spread,
            {"x": X.astype(np.float32)},
            [1, 1],
            dtype=None if dtype == np.float64 else dtype,
        )
        assert jax.config.jax_enable_x64 == mode
    assert fit.params.value.dtype == fit.params.se.dtype == dtype
    single = X.astype(np.float32).astype(float)
    np.testing.assert_allclose(
        fit.params.value, [single.mean(), single.var()], 100 * np.finfo(dtype).eps
    )


def test_a_changed_closure_is_seen_and_a_repeated_lambda_is_not_compiled_again():
    offsets, traces = np.zeros(2), []

    def fit():
        return jm.gmm(lambda t, x: traces.append(0) or x + offsets - t, X, [0, 0]).params.value

    np.testing.assert_allclose(fit(), X.mean())
    first = len(traces)
    fit()
    assert len(traces) - first < first
    offsets = np.array([0.0, 1.0])
    np.testing.assert_allclose(fit(), X.mean() + offsets)


def test_four_parameters_from_one_column_are_all_shown_and_need_four_names():
    def powers(theta, x):
        return x ** jnp.arange(1, 5) - theta

    fit = jm.gmm(powers, X, np.zeros(4))
    assert all(f"theta[{j}]" in fit.summary() for j in range(4)) and len(fit.to_frame()) == 4
    with pytest.raises(jm.InputError, match="3 names for 4 parameters"):
        jm.gmm(powers, X, np.zeros(4), names=["a", "b", "c"])


def test_bounds_choose_the_root_and_a_moment_beyond_them_is_out_of_range():
    def fit(x, **bounds):
        return jm.match_moments(lambda x: x, lambda p: p["sd"] ** 2, x, {"sd": -1}, **bounds)

    assert fit(X, lower=-9, upper={"sd": 0}).params["sd"].value == pytest.approx(-np.sqrt(X.mean()))
    for x, lower in ((X, -2), (-X, -9)):
        with pytest.raises(jm.EstimationError, match="OUT_OF_RANGE") as error:
            fit(x, lower=lower, upper={"sd": 0})
        assert error.value.status is jm.Status.OUT_OF_RANGE


def test_a_start_where_the_moments_are_flat_is_replaced():
    fit = jm.match_moments(
        lambda x: (x, x * x), lambda p: (p[0] * p[1], p[0] * (p[0] + 1) * p[1] ** 2), X, [0, 0]
    )
    assert fit.params.value[0] == pytest.approx(X.mean() ** 2 / X.var())
    assert "another was used" in fit.summary()


def test_more_statistics_than_parameters_are_weighted_and_tested():
    fit = jm.match_moments(lambda x: (x, jnp.log(x)), lambda t: (t, t / 4), X, 1.0)
    f, slope = np.array([X, np.log(X)]), np.array([1, 0.25])
    weight = 40 * np.linalg.inv(np.cov(f, ddof=0))
    theta = slope @ weight @ f.mean(1) / (slope @ weight @ slope)
    gap = f.mean(1) - theta * slope
    assert (fit.params.value, fit.j_test.statistic) == pytest.approx((theta, gap @ weight @ gap))


def test_failures_name_the_parameters_and_the_moments(data_folder):
    with pytest.raises(jm.EstimationError, match="NOT_IDENTIFIED.*combination of 'a', 'b'"):
        jm.gmm(lambda t, row: spread([t[0] * t[1], 9], row), FRAME, [1, 2], names=["a", "b"])

    def twice(theta, row):
        error = row["lwage"] - theta[0] - theta[1] * row["educ"]
        copy = error * row["motheduc"]
        return {"a": error, "father": error * row["fatheduc"], "mother": copy, "twice": copy}

    with pytest.raises(jm.EstimationError, match="twice is redundant.*moment mother\\."):
        jm.gmm(twice, data_folder / "classical" / "mroz.csv", [0, 0], missing="drop")


def test_rounding_that_hides_the_answer_is_not_converged():
    with pytest.raises(jm.EstimationError, match="centre them"):
        jm.match_moments(lambda x: (x, x * x), lambda t: (t[0], t[0] ** 2 + t[1]), X + 1e9, [1, 1])


def test_the_bootstrap_counts_its_failures_and_shows_its_seed():
    x = np.r_[1, 1, np.zeros(38)]
    fit = jm.fit_family("bernoulli", x, variance=jm.Bootstrap(1000, seed=7))
    draws = fit.replicates["probability"]
    assert fit.failed_replicates == np.isnan(draws).sum() == pytest.approx(1000 * 0.95**40, abs=40)
    np.testing.assert_allclose(40 * draws, np.round(40 * draws), atol=1e-9)
    assert np.nanmin(draws) > 0.02
    assert fit.params["probability"].se == pytest.approx(np.nanstd(draws, ddof=1))
    assert "seed 7" in fit.summary() and f"{fit.failed_replicates} of 1000" in fit.summary()


def test_a_jitted_function_reads_a_table_too():
    assert jm.gmm(jax.jit(spread), FRAME, [1, 1]).params.value[0] == pytest.approx(X.mean())


def test_series_are_matched_by_label():
    weights = pd.Series(RNG.random(40))
    fit = jm.gmm(spread, FRAME, [1, 1], weights=weights[::-1], clusters="site")
    assert fit.params.value[0] == pytest.approx(np.average(X, weights=weights))
    assert "only 4 clusters" in fit.summary()


def three(theta, row):
    return *spread(theta, row), row["x"] ** 3 - theta[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"moments": lambda t, row: jnp.outer(t, t) * row["x"]}, "must return a real vector"),
        ({"moments": lambda t, row: row["x"] - t[0]}, "1 moments cannot identify 2"),
        ({"moments": lambda t, row: row["x"] - jnp.log(-t)}, "must return finite.*moment 0"),
        ({"moments": lambda t, row: np.exp(t) - row["x"]}, "must be written in JAX"),
        ({"moments": lambda t, row: t - row["y"]}, "no column 'y'"),
        ({"moments": lambda t, row: t - row["gaps"]}, "'gaps' is missing in row 0"),
        ({"moments": lambda t, row: t - row["note"]}, "'note' should hold numbers"),
        ({"start": [1]}, "past the end of the start"),
        ({"start": [1, np.nan]}, "finite number for each parameter"),
        ({"data": {"x": X[:2]}}, "2 rows for 2 parameters"),
        ({"data": {"x": X[:0]}}, "no rows"),
        ({"moments": three, "weighting": np.diag([1, -1, 1])}, "indefinite"),
        ({"moments": three, "weighting": np.triu(np.ones((3, 3)))}, "symmetric"),
        ({"moments": three, "weighting": np.eye(2)}, "must be 3 x 3"),
        ({"moments": three, "variance": "model"}, "score of a likelihood"),
        ({"moments": three, "clusters": np.arange(40) % 3}, "need more clusters"),
        ({"variance": "model"}, "gradient of a log-likelihood"),
        ({"weighting": np.eye(2), "first_weight": np.eye(2)}, "no use"),
        ({"weighting": "optimal"}, "weighting must be"),
        ({"variance": "hc3"}, "variance must be"),
        ({"variance": jm.Bootstrap(1)}, "draws must be"),
        ({"variance": jm.Bootstrap(), "lags": 2}, "cannot use lags"),
        ({"variance": "model", "weights": X}, "cannot use weights"),
        ({"clusters": "site", "lags": 2}, "not both"),
        ({"clusters": []}, "clusters has 0"),
        ({"clusters": np.arange(39)}, "clusters has 39"),
        ({"clusters": ["a", ""] * 20}, "label is empty in row 1"),
        ({"clusters": [1, None] * 20}, "label is empty in row 1"),
        ({"clusters": "note"}, "one cluster"),
        ({"clusters": "town"}, "not a column"),
        ({"weights": -X}, "0 or more"),
        ({"lags": 40}, "less than the number of rows"),
        ({"lags": 1.5}, "whole number"),
        ({"lower": [None, 1]}, "'theta\\[1\\]' must lie strictly between"),
        ({"lower": [0, 0, 0]}, "shaped like the start"),
        ({"names": ["a", "b"], "upper": {"c": 1}}, "no such parameter"),
    ],
)
def test_gmm_refuses(changes, message):
    with pytest.raises(jm.InputError, match=message):
        jm.gmm(**{"moments": spread, "data": FRAME, "start": [1, 1]} | changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jm.fit_family("weibull", X), "no family 'weibull'"),
        (lambda: jm.fit_family("poisson", X), "whole number.*row 0"),
        (lambda: jm.fit_family("gamma", [1, 0, 2]), "above 0, but row 1"),
        (lambda: jm.fit_family("dirichlet", np.full((9, 3), 0.3)), "sum to 1"),
        (lambda: jm.fit_family("normal", np.ones((9, 3))), "needs a vector"),
        (lambda: jm.fit_family("categorical", ["a", "a"]), "2 categories or more"),
        (lambda: jm.fit_family("categorical", ["a", None, "b"]), "missing in row 1"),
        (lambda: jm.fit_family("multivariate_normal", np.ones((9, 90))), "the limit is"),
        (lambda: jm.match_moments(jnp.log, jnp.exp, X, 0, variance="model"), "needs a likelihood"),
        (lambda: jm.match_moments(lambda x: (x, x), jnp.exp, X, 0), "one entry for each of the 2"),
    ],
)
def test_matching_and_families_refuse(call, message):
    with pytest.raises(jm.InputError, match=message):
        call()
