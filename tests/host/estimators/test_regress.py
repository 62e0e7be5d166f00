import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import jaxmom as jm
from jaxmom.links import LINKS

RNG = np.random.default_rng(0)
N = 150


@pytest.fixture(scope="module")
def mroz(data_folder):
    return pd.read_csv(data_folder / "classical" / "mroz.csv")


def test_a_formula_with_categories_weights_and_clusters_matches_statsmodels(mroz):
    formula = "lwage ~ C(kidslt6) + educ * np.log(age)"
    fit = jm.regress(
        formula, data=mroz, weights="age", clusters="exper", variance="sandwich", missing="drop"
    )
    kept = mroz.dropna()
    peer = smf.wls(formula, kept, weights=kept.age).fit(
        cov_type="cluster", cov_kwds={"groups": kept.exper, "use_correction": False}
    )
    found = fit.to_frame().loc[peer.params.index]
    np.testing.assert_allclose(found[["value", "se"]], np.c_[peer.params, peer.bse], rtol=1e-6)
    assert "428 (325 with missing values dropped)" in fit.summary()


def test_repeated_columns_are_named_and_left_out(mroz):
    data = mroz.dropna().assign(again=mroz.motheduc, tenth=0.1)
    plain = jm.regress("lwage ~ exper + [educ ~ motheduc + fatheduc]", data=data)
    fit = jm.regress("lwage ~ tenth + exper + [educ ~ motheduc + again + fatheduc]", data=data)
    assert fit.j_test == plain.j_test and fit.j_test.df == 1
    assert "'again'" in fit.summary() and "'tenth'" in fit.summary()
    np.testing.assert_array_equal(fit.params.value, np.insert(plain.params.value, 1, np.nan))
    assert fit.delta(lambda b: 2 * b["educ"]).se == pytest.approx(2 * plain.params["educ"].se)
    first_stage = smf.ols("educ ~ exper + motheduc + fatheduc", data).fit(cov_type="HC2")
    names = ["motheduc", "fatheduc"]
    gram = np.linalg.inv(first_stage.normalized_cov_params.loc[names, names])
    slopes, covariance = first_stage.params[names], first_stage.cov_params().loc[names, names]
    expected = slopes @ gram @ slopes / np.trace(gram @ covariance.to_numpy())
    assert fit.diagnostics.instrument_strength == pytest.approx(expected)
    instruments = data[["motheduc", "fatheduc"]].to_numpy()
    arrays = jm.regress(data.exper, data.lwage, endogenous=data.educ, instruments=instruments)
    np.testing.assert_array_equal(arrays.params.value, plain.params.value)
    weak = jm.regress("lwage ~ exper + [educ ~ I(age % 2) + I(age % 3)]", data=data)
    assert "instruments are weak" in weak.summary()


def test_shifts_raw_powers_single_entries_and_exact_fits_do_no_harm():
    year, y = RNG.integers(1990, 2020, N) * 1.0, RNG.normal(size=N)

    def slopes(X, y=y):
        params = jm.regress(X, y, variance="sandwich").params
        return np.array([params.value[1:], params.se[1:]])

    cubic = slopes((year[:, None] - 2005) ** [1, 2, 3])
    np.testing.assert_allclose(slopes(year[:, None] ** [1, 2, 3])[:, -1], cubic[:, -1], rtol=1e-4)
    X = np.c_[RNG.normal(size=(N, 2)), np.arange(N) == 0]
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC0")
    np.testing.assert_allclose(slopes(X), [peer.params[1:], peer.bse[1:]])
    np.testing.assert_allclose(slopes(X + 1e9, y + 1e9), slopes(X), rtol=1e-4)
    np.testing.assert_allclose(slopes(X, X[:, 0]), [[1, 0, 0], [0, 0, 0]], atol=1e-12)


def test_the_average_slope_has_the_same_error_after_centring():
    x = RNG.normal([44, 200], [5, 20], (N, 2))
    y = RNG.random(N) < 1 / (1 + np.exp((44 - x[:, 0]) / 5))

    def average_slope(x):
        X = np.c_[np.ones(N), x, x.prod(1)]
        fit = jm.gmm(lambda b, row: jm.glm_score(LINKS["logit"], b, *row), (X, y), np.zeros(4))

        def slope(b):
            chance = jax.nn.sigmoid(X @ b)
            return jnp.mean(chance * (1 - chance) * (b[1] + b[3] * x[:, 1]))

        found = fit.delta(slope)
        return found.value, found.se

    assert average_slope(x) == pytest.approx(average_slope(x - x.mean(0)), rel=1e-6)


@pytest.mark.parametrize("name", ["probit", "cloglog", "log"])
def test_every_link_solves_its_score_equations(name):
    X = RNG.normal(size=(N, 2))
    y = (X[:, 0] + RNG.normal(size=N) > 0) * 1.0
    fit = jm.regress(X, y, link=name, variance="model")
    links, Z = sm.families.links, sm.add_constant(X)
    link = {"probit": links.Probit, "cloglog": links.CLogLog, "log": links.Log}[name]()
    fitted, slope = link.inverse(Z @ fit.params.value), link.inverse_deriv(Z @ fit.params.value)
    np.testing.assert_allclose(Z.T @ (y - fitted), 0, atol=1e-9)
    bread, variance = np.linalg.inv(Z.T * slope @ Z), fitted * (1 if name == "log" else 1 - fitted)
    np.testing.assert_allclose(fit.covariance, bread @ (Z.T * variance @ Z) @ bread, rtol=1e-5)


def test_the_core_differentiates_two_stage_least_squares(x64):
    z, price, y = RNG.normal(size=(N, 2)), RNG.normal(size=N), RNG.normal(size=N)
    price = price + z.sum(1)

    def slope(y):
        return jm.core.regress(None, y, endogenous=price, instruments=z).params.value[1]

    predicted = sm.OLS(price, sm.add_constant(z)).fit().fittedvalues
    expected = np.linalg.pinv(sm.add_constant(predicted))[1]
    np.testing.assert_allclose(jax.jit(jax.grad(slope))(y), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_separation_is_named(mroz, dtype):
    for side, data in enumerate([mroz, mroz.assign(inlf=1 - mroz.inlf)]):
        fit = jm.regress("inlf ~ C(kidslt6)", data=data, link="logit", dtype=dtype)
        assert "Separation by C(kidslt6)[T.3]" in fit.notes[0]
        assert np.isinf(fit.params.interval()[side]).tolist() == [False, False, False, True]
    with pytest.raises(jm.EstimationError, match="'worked' separates"):
        jm.regress("inlf ~ worked", data=mroz.assign(worked=mroz.inlf), link="logit", dtype=dtype)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("lwage ~ educ", {}, "'lwage' is missing in row 428"),
        ("age ~ educ", {"link": "logit"}, "needs a response in"),
        ("age ~ [educ + exper ~ motheduc]", {}, "at least as many instruments"),
        ("age ~ [educ ~ educ]", {}, "cannot be an instrument"),
        ("age ~ exper:[educ ~ motheduc]", {}, "a term of their own"),
        ("age ~ educ", {"instruments": "motheduc"}, "Give both"),
        ("age ~ [educ ~ age]", {}, "response"),
        ("age ~ C(kidslt6)", {"intercept": False}, "needs one"),
        ("age ~ educ", {"weighting": "cue", "variance": "model"}, "assumes nothing"),
    ],
)
def test_regress_refuses(mroz, formula, options, message):
    with pytest.raises(jm.InputError, match=message):
        jm.regress(formula, data=mroz, **options)
