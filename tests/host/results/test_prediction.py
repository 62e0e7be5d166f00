import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss

import jaxmom as jm
from jaxmom.host import resources
from jaxmom.host.results import model, prediction

N, P = 400, 100


def draw(seed, p=P, signal=3.0):
    """Training rows, held-out rows, and the true index of each."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N + 5000, p))
    index = X @ rng.choice([-1, 1], p) * (signal / p) ** 0.5 - 0.5
    y = (rng.random(len(X)) < expit(index)).astype(float)
    return (X[:N], y[:N], index[:N]), (X[N:], y[N:], index[N:])


def slope(y, predicted):
    rows = sm.add_constant(np.log(predicted / (1 - predicted)))
    return sm.GLM(np.asarray(y), rows, sm.families.Binomial()).fit().params[1]


def ridge_logit(X, y, new, penalties):
    """Predictions from penalised maximum likelihood, with a free intercept."""
    rows, y, penalties = sm.add_constant(X), np.asarray(y, float), np.append(0, penalties)

    def loss(beta):
        index = rows @ beta
        value = (np.logaddexp(0, index) - y * index).sum() + penalties @ beta**2 / 2
        return value, (expit(index) - y) @ rows + penalties * beta

    beta = minimize(loss, np.zeros(len(penalties)), jac=True, method="L-BFGS-B").x
    return expit(beta[0] + new @ beta[1:])


(X, Y, INDEX), (NEW, NEW_Y, NEW_INDEX) = draw(0)


@pytest.mark.parametrize(("p", "covariance"), [(P, None), (480, jm.Known(1.0))])
def test_predictions_are_calibrated_and_match_the_oracle_ridge(p, covariance):
    slopes, ratios = [], []
    for seed in range(30):
        (X, y, _), (new, new_y, _) = draw(seed, p)
        ours = jm.glm(X, y, covariance=covariance, fixed_columns=()).predict(new)
        oracle = ridge_logit(X, y, new, [p / 3] * p)
        slopes.append(slope(new_y, ours))
        ratios.append(log_loss(new_y, ours) / log_loss(new_y, oracle))
    assert np.median(slopes) == pytest.approx(1, abs=0.1)
    assert np.mean(ratios) < 1.01


@pytest.mark.parametrize("p", [P, 480])
def test_the_linear_predictor_is_ridge_with_the_penalty_that_the_signal_sets(p):
    (X, _, index), (new, _, _) = draw(1, p)
    y = index + np.random.default_rng(1).normal(size=N)
    fit = jm.glm(X, y, link="identity", covariance=jm.Known(1.0) if p > N else None)
    scale, noise = X.std(0, ddof=1), y.var(ddof=1) - fit.moment
    ridge = Ridge(p * noise / fit.moment).fit(X / scale, y)
    np.testing.assert_allclose(fit.predict(new), ridge.predict(new / scale), atol=1e-4)


def test_coefficients_along_the_small_eigenvalues_are_not_shrunk_away():
    noise = np.random.default_rng(2).normal(size=N)
    fit = jm.glm(X.cumsum(1), INDEX + noise, link="identity")
    least_squares = sm.OLS(INDEX + noise, sm.add_constant(X.cumsum(1))).fit()
    unexplained = least_squares.scale * P / (N - 1 - P)
    factor = fit.moment / (fit.moment + unexplained)
    np.testing.assert_allclose(fit.predictor.coef, factor * least_squares.params[1:], atol=1e-5)


def test_exact_data_are_predicted_exactly():
    np.testing.assert_allclose(jm.glm(X, INDEX, link="identity").predict(NEW), NEW_INDEX, atol=1e-5)


def test_units_shifts_and_swapped_labels_change_nothing():
    units = np.geomspace(1e-6, 1e6, P)
    moved = jm.glm((X + 1000) * units, 1 - Y).predict((NEW + 1000) * units)
    np.testing.assert_allclose(1 - moved, jm.glm(X, Y).predict(NEW), atol=1e-5)


def test_constant_and_repeated_columns_do_no_harm():
    def spoil(X):
        return np.column_stack([X[:, :-2], np.ones(len(X)), X[:, 0]])

    fit = jm.glm(spoil(X), Y)
    assert log_loss(NEW_Y, fit.predict(spoil(NEW))) < 1.02 * log_loss(
        NEW_Y, jm.glm(X, Y).predict(NEW)
    )
    assert fit.predictor.coef[-2] == 0


def test_no_signal_predicts_the_mean():
    residual = sm.OLS(Y, sm.add_constant(X)).fit().resid
    y = (residual - residual.min()) / np.ptp(residual)
    fit = jm.glm(X, y)
    assert fit.status == jm.Status.NO_SIGNAL
    np.testing.assert_allclose(fit.predict(NEW), y.mean(), atol=1e-6)


def test_a_saturated_fit_predicts_well():
    def spread(X, index):
        return np.column_stack([X[:, 0] + 3 * np.sign(index), X[:, 1:]])

    fit = jm.glm(spread(X, INDEX), INDEX > 0, fixed_columns=())
    assert fit.status == jm.Status.SATURATED
    assert log_loss(NEW_INDEX > 0, fit.predict(spread(NEW, NEW_INDEX))) < 0.1


def test_fixed_covariates_are_found_by_name():
    rng = np.random.default_rng(3)
    table, new = (pd.DataFrame(x).add_prefix("g") for x in (X, NEW))
    for rows, index in [(table, INDEX), (new, NEW_INDEX)]:
        rows["sex"] = rng.choice(["f", "m"], len(rows))
        rows["y"] = rng.random(len(rows)) < expit(index + 3 * (rows.sex == "m") - 1)
    fit = jm.glm(None, "y", adjust="sex", data=table)
    predicted = fit.predict(new.iloc[:, ::-1])
    old_rows, new_rows = np.c_[X, table.sex == "m"], np.c_[NEW, new.sex == "m"]
    oracle = ridge_logit(old_rows, table.y, new_rows, [P / 3] * P + [0])
    assert log_loss(new.y, predicted) < 1.02 * log_loss(new.y, oracle)
    np.testing.assert_allclose(fit.predict(NEW, adjust=new[["sex"]]), predicted)
    with pytest.raises(jm.InputError, match="adjust="):
        fit.predict(NEW)
    with pytest.raises(jm.InputError, match="5000 rows, but adjust has 3"):
        fit.predict(NEW, new[["sex"]][:3])
    np.testing.assert_allclose(fit.predict(new, new[["sex"]][::-1]), predicted)

    inside = jm.glm(table.drop(columns="y"), table.y, fixed_columns=[P])
    np.testing.assert_allclose(inside.predict(new), predicted, atol=1e-6)


def test_a_fixed_covariate_keeps_its_whole_coefficient():
    rng, male, found = np.random.default_rng(5), np.arange(N) % 2, []
    for seed in range(30):
        (X, _, index), _ = draw(seed)
        y = rng.random(N) < expit(index + 3 * male - 1)
        found.append(jm.glm(X, y, adjust=male, fixed_columns=()).predictor.adjusted[0])
    assert np.median(found) == pytest.approx(3, rel=0.1)


def test_a_case_control_fit_predicts_the_population_risk():
    rng = np.random.default_rng(4)
    population = rng.normal(size=(30_000, P))
    y = rng.random(30_000) < expit(population.sum(1) * 0.15 - 4)
    rows = np.concatenate([np.flatnonzero(y == k)[: N // 2] for k in (0, 1)])
    fit = jm.glm(population[rows], y[rows], link="logit", prevalence=y.mean())
    assert fit.predict(population).mean() == pytest.approx(y.mean(), rel=0.2)


def test_a_pickle_predicts_without_the_data():
    data = X.copy()
    fit, alive = jm.glm(data, Y, covariance=jm.Known(1.0)), weakref.ref(data)
    saved = pickle.dumps(fit)
    del data
    gc.collect()
    assert alive() is None and len(saved) < X.nbytes / 4
    np.testing.assert_array_equal(pickle.loads(saved).predict(NEW), fit.predict(NEW))


def test_a_fit_does_no_work_for_predictions_until_asked(monkeypatch):
    monkeypatch.setattr(prediction, "fit_predictor", None)
    assert "signal" in jm.glm(X, Y).summary()


@pytest.mark.parametrize("copied", [0, 2**20])
def test_a_result_neither_keeps_nor_needs_its_data(monkeypatch, tmp_path, copied):
    monkeypatch.setattr(model, "COPIED_ENTRIES", copied)
    expected, data, y = jm.glm(X, Y).predict(NEW), X.copy(), Y.copy()
    np.save(tmp_path / "X.npy", X)
    fits, alive = [jm.glm(data, y), jm.glm(tmp_path / "X.npy", y)], weakref.ref(data)
    data[:], y[:] = 0, 0
    (tmp_path / "X.npy").write_bytes(b"")
    del data
    gc.collect()
    assert alive() is None
    for fit in fits:
        np.testing.assert_array_equal(fit.predict(NEW), expected)


@pytest.mark.parametrize(
    ("p", "signal", "options"),
    [
        (P, 3, {}),
        (P, 100, {}),
        (50, 3, {"method": "reduced"}),
        (480, 3, {}),
        (480, 3, {"covariance": jm.Known(1.0)}),
    ],
)
def test_a_large_fit_predicts_as_well_without_its_rows(monkeypatch, p, signal, options):
    (X, y, _), (new, new_y, _) = draw(1, p, signal)
    from_rows = log_loss(new_y, jm.glm(X, y, fixed_columns=(), **options).predict(new))
    monkeypatch.setattr(model, "COPIED_ENTRIES", 0)
    alone = jm.glm(X, y, fixed_columns=(), **options)
    assert alone.model.rows.y is None
    assert log_loss(new_y, alone.predict(new)) < 1.02 * from_rows


def test_new_rows_are_checked(monkeypatch):
    fit, other = jm.glm(X, Y), jm.glm(X, Y)
    np.testing.assert_allclose(fit.predict(NEW[0]), fit.predict(NEW)[:1])
    for rows, message in [(NEW[:, :5], "5 columns"), (NEW * np.nan, "x0")]:
        with pytest.raises(jm.InputError, match=message):
            fit.predict(rows)
    with pytest.raises(jm.InputError, match="no fixed covariates"):
        fit.predict(NEW, adjust=NEW_Y)
    monkeypatch.setattr(resources, "capacity", lambda: 1000)
    with pytest.raises(jm.InputError, match="Prediction from 400 rows"):
        other.predict(NEW)


def test_float32_and_files_predict_the_same(tmp_path):
    expected = jm.glm(X, Y).predict(NEW)
    np.testing.assert_allclose(jm.glm(X.astype(np.float32), Y).predict(NEW), expected, atol=5e-3)
    np.save(tmp_path / "new.npy", NEW)
    np.testing.assert_allclose(jm.glm(X, Y).predict(tmp_path / "new.npy"), expected)
