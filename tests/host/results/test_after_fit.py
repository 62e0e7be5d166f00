import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import jaxmom as jm
from jaxmom.host.results import model

TABLE = jm.datasets.nhefs().assign(
    exercise=lambda t: (t.exercise_1 + 2 * t.exercise_2).map({0: "much", 1: "some", 2: "none"})
)
PLAIN = "qsmk ~ age + wt71 + race + exercise"
CURVED = "qsmk ~ age * sex + I(age ** 2) + np.log(wt71) + exercise * smokeyrs"


def peer(formula, cov_type="HC0"):
    return smf.logit(formula, TABLE).fit(disp=0, cov_type=cov_type, tol=1e-12)


def under_our_covariance(fit, formula):
    """statsmodels' fit, with this one's covariance in place of its own."""
    theirs, covariance = peer(formula, "nonrobust"), fit.covariance()
    names = [name.replace("Intercept", covariance.index[0]) for name in theirs.params.index]
    theirs._results.cov_params_default = covariance.loc[names, names].to_numpy()
    return theirs


@pytest.fixture(scope="module", params=["regress", "glm"])
def fits(request):
    if request.param == "regress":
        return {
            x: (jm.regress(x, data=TABLE, link="logit", variance="sandwich"), peer(x))
            for x in (PLAIN, CURVED)
        }
    found = {formula: jm.glm(formula, data=TABLE) for formula in (PLAIN, CURVED)}
    return {formula: (x, under_our_covariance(x, formula)) for formula, x in found.items()}


def test_tests_match_statsmodels(fits):
    fit, theirs = fits[CURVED]
    table = theirs.wald_test_terms(scalar=True).table
    for term in ("exercise", "exercise:smokeyrs", "age"):
        test = fit.wald(term)
        assert test.df == table.df_constraint[term]
        assert_allclose(test.statistic, table.statistic[term], rtol=1e-6)
        assert_allclose(test.p_value, table.pvalue[term], atol=2e-3 if fit.outcomes else 1e-7)
    assert fit.wald("wt71").statistic == fit.wald("np.log(wt71)").statistic
    assert fit.wald(["age", "smokeyrs:exercise"]).df == 3
    assert_allclose(fit.wald("age").p_value, fit.coef["age"].p_value)
    equal = fit.wald(lambda e: e.coef["exercise[T.none]"] - e.coef["exercise[T.some]"])
    expected = theirs.wald_test("exercise[T.none] = exercise[T.some]", scalar=True).statistic
    assert_allclose(equal.statistic, expected, rtol=1e-6)
    with pytest.raises(jm.InputError, match="Did you mean 'exercise'"):
        fit.wald("exercize")


def test_margins_match_statsmodels(fits):
    fit, theirs = fits[PLAIN]
    ours, expected = fit.margins().to_frame(), theirs.get_margeff(dummy=True).summary_frame()
    for name in ("age", "wt71", "race"):
        assert_allclose(ours.loc[name, ["value", "se"]], expected.loc[name].iloc[:2], rtol=1e-6)


def test_margins_go_through_every_term_of_a_variable(fits):
    fit, theirs = fits[CURVED]

    def margin(beta, name, low, high, width=1):
        model_ = theirs.model
        sides = [
            smf.logit(CURVED, pd.concat([TABLE, TABLE.assign(**{name: x})])) for x in (low, high)
        ]
        first, second = (side.exog[len(model_.exog) :] for side in sides)
        slopes = [(expit(x @ beta) * expit(-x @ beta)) @ x / len(x) for x in (first, second)]
        gradient = (slopes[1] - slopes[0]) / width
        value = (expit(second @ beta) - expit(first @ beta)).mean() / width
        return value, (gradient @ theirs.cov_params().to_numpy() @ gradient) ** 0.5

    ours, beta = fit.margins(), theirs.params.to_numpy()
    for label, *change in [
        ("age", "age", TABLE.age - 1e-4, TABLE.age + 1e-4, 2e-4),
        ("wt71", "wt71", TABLE.wt71 - 1e-4, TABLE.wt71 + 1e-4, 2e-4),
        ("sex", "sex", 0, 1),
        ("exercise[T.some]", "exercise", "much", "some"),
    ]:
        assert_allclose([ours[label].value, ours[label].se], margin(beta, *change), rtol=1e-6)
    assert_allclose(np.diag(ours.covariance), ours.se**2)
    assert "exercise[T.none]" in repr(ours)
    assert fit.margins(TABLE[TABLE.sex == 1])["age"].value != ours["age"].value


def test_prediction_intervals_match_statsmodels(fits):
    fit, theirs = fits[CURVED]
    new = TABLE.iloc[::200]
    index = theirs.get_prediction(new, which="linear")
    low, high = np.log(limits := np.array(fit.predict_interval(new, level=0.9))) - np.log1p(-limits)
    assert_allclose((low + high) / 2, index.predicted, atol=1e-7)
    # A GLM's intervals take Student's t, here on hundreds of degrees of freedom.
    assert_allclose(
        (high - low) / 2, stats.norm.ppf(0.95) * index.se, 5e-3 if fit.outcomes else 1e-6
    )
    if not fit.outcomes:
        assert_allclose(fit.predict(new), theirs.predict(new), rtol=1e-7)


def test_a_step_is_a_variable_of_its_own_and_weights_count():
    weights = TABLE.school + 1.0
    formula = "wt71 ~ I(age > 50) * ht + np.floor(school) + C(np.floor(smokeyrs / 40))"
    fit = jm.regress(formula, data=TABLE, weights=weights)
    beta, found = dict(zip(fit.params.names, fit.params.value, strict=True)), fit.margins()
    expected = beta["I(age > 50)"] + beta["I(age > 50):ht"] * np.average(TABLE.ht, weights=weights)
    assert_allclose(found["I(age > 50)[T.True]"].value, expected)
    assert found["school"].value == 0 and "age" not in found.names
    label = "C(np.floor(smokeyrs / 40))[T.1.0]"
    assert_allclose(found[label].value, beta[label])


def test_margins_of_a_large_table_rest_on_a_sample_and_count_its_noise(monkeypatch):
    whole = jm.regress(CURVED, data=TABLE, link="logit").margins()
    monkeypatch.setattr(model, "COPIED_ENTRIES", 4000)
    fit = jm.regress(CURVED, data=TABLE, link="logit")
    assert len(fit.model.rows.matrices["X"]) < len(TABLE) / 3
    assert (abs(fit.margins().value - whole.value) < whole.se / 2).all()
    assert_allclose(fit.margins(TABLE).value, whole.value)


def test_instrumented_and_left_out_columns_predict():
    table = TABLE.assign(twice=2 * TABLE.age)
    fit = jm.regress("wt71 ~ age + twice + [smokeyrs ~ school + ht]", data=table)
    b = fit.params
    expected = (
        b["Intercept"].value + b["age"].value * table.age + b["smokeyrs"].value * table.smokeyrs
    )
    assert_allclose(fit.predict(table[["smokeyrs", "twice", "age"]]), expected)
    assert_allclose(fit.predict(table[["age", "twice", "smokeyrs"]].to_numpy()), expected)
    assert_allclose(fit.margins().value, b.value[1:])
    assert fit.wald(["age", "twice"]).df == 1 and fit.covariance().twice.isna().all()


def test_every_fit_has_a_covariance_and_tests():
    X = TABLE[["age", "wt71", "school"]]
    effect = jm.treatment_effect(X, TABLE.qsmk, TABLE.wt82_71)
    V = effect.covariance(["mean_treated", "mean_control"]).to_numpy()
    assert_allclose(V[0, 0] + V[1, 1] - 2 * V[0, 1], effect.ate.se**2)
    assert_allclose(effect.wald("ate").p_value, effect.ate.p_value)
    gamma = jm.fit_family("gamma", TABLE.wt71)
    assert_allclose(gamma.covariance(), gamma.covariance)
    assert type(gamma.covariance @ np.ones(2)) is np.ndarray
    with pytest.raises(jm.InputError, match="no margins"):
        effect.margins()


N, P = 400, 100
NAMES = [f"g{j}" for j in range(P)]


def draw(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(N, P)), columns=NAMES)
    alpha = np.r_[np.zeros(20), np.full(P - 20, 0.13)]
    return X, 1.0 * (rng.logistic(size=N) < X @ alpha), alpha


def test_many_covariates_keep_the_levels():
    rejected, margins, means = [], [], []
    for seed in range(100):
        (X, y, alpha), new = draw(seed), draw(-seed + 999)[0]
        fit = jm.glm(X, y, fixed_columns=())
        rejected.append(fit.wald(NAMES[:20]).p_value < 0.05)
        low, high = fit.margins().interval()
        truth = alpha * np.mean(expit(X @ alpha) * expit(-X @ alpha))
        margins.append((low <= truth) & (truth <= high))
        low, high = fit.predict_interval(new)
        means.append((low <= expit(new @ alpha)) & (expit(new @ alpha) <= high))
    assert np.mean(rejected) <= 0.1
    assert 0.93 < np.mean(margins) < 0.97 and 0.93 < np.mean(means) < 0.97


def test_names_and_vectors_in_delta():
    X, y, _ = draw(0)
    fit = jm.glm(X, y, fixed_columns=())
    assert_allclose(fit.wald("g30").p_value, fit.coef["g30"].p_value)
    pair = fit.delta(lambda e: jnp.array([e["g30"], (2 * e.coef)[31], e.signal]))
    expected = fit.covariance(["g30", "g31", "signal"]) * np.outer([1, 2, 1], [1, 2, 1])
    assert_allclose(pair.covariance, expected, rtol=1e-6)
    assert_allclose(pair[:2].covariance, expected.iloc[:2, :2], rtol=1e-6)
    assert_allclose(pair.se[0], fit.coef["g30"].se)
    assert np.linalg.eigvalsh(fit.covariance(NAMES)).min() > 0
    with pytest.raises(KeyError, match="'age'"):
        fit.delta(lambda e: e.coef["age"])


def test_delta_takes_each_of_several_outcomes():
    X, y, _ = draw(0)
    both = jm.glm(X, pd.DataFrame({"a": y, "b": 1 - y}), fixed_columns=())
    found = both.delta(lambda e: e.coef["g30"])
    assert_allclose([found.value, found.se], [both.coef.value[:, 30], both.coef.se[:, 30]])
    assert found["b"].value == found.value[1] and both["a"].wald(NAMES[:3]).df == 3
    with pytest.raises(jm.InputError, match=r"fit\['a'\]"):
        both.wald("g0")


def test_a_large_exposure_has_the_margin_of_its_whole_step():
    errors = []
    for seed in range(20):
        (X, _, alpha), rng = draw(seed), np.random.default_rng(seed + 99)
        exposed, rest = 1.0 * (rng.random(N) < 0.15), X @ alpha - 2
        y = rng.logistic(size=N) < rest + 4 * exposed
        fit = jm.glm(X, y, adjust=pd.Series(exposed, name="exposed"), fixed_columns=())
        errors.append(fit.margins()["exposed"].value / (expit(rest + 4) - expit(rest)).mean())
    assert np.median(errors) == pytest.approx(1, abs=0.06)


def test_a_linear_fit_is_least_squares_at_any_size():
    X, _, alpha = draw(0)
    y = X @ alpha + np.random.default_rng(1).normal(size=N)
    fit, theirs = jm.glm(X, y, link="identity"), sm.OLS(y, sm.add_constant(X)).fit()
    expected = theirs.f_test(np.eye(P + 1)[1:21])
    assert_allclose(fit.wald(NAMES[:20]).f, expected.fvalue, rtol=0.05)
    assert_allclose(fit.margins().value, theirs.params[1:], atol=1e-9)
