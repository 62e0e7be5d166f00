"""Every stored case, each computed by two or more of statsmodels, linearmodels, SciPy and R."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import digamma

import jaxmom as jm
from jaxmom import core

WAGE = "lwage ~ exper + expersq + [educ ~ motheduc + fatheduc]"
WORK = ["nwifeinc", "educ", "exper", "expersq", "age", "kidslt6", "kidsge6"]


@pytest.fixture
def check(published):
    def compare(name, estimate, fit=None):
        expected = published[name]["expected"]
        np.testing.assert_allclose(estimate.value, expected["estimate"], rtol=1e-5)
        np.testing.assert_allclose(estimate.se, expected["se"], rtol=1e-5)
        if "J" in expected:
            assert fit.j_test.statistic == pytest.approx(expected["J"], rel=1e-5)
            assert fit.j_test.df == 1
        if "first_step" in expected:
            np.testing.assert_allclose(fit.diagnostics.first_step, expected["first_step"], 1e-5)

    return compare


def wage_moments(theta, row):
    shared = [1, row["exper"], row["expersq"]]
    instruments = [*shared, row["motheduc"], row["fatheduc"]]
    return jm.instrumental_variables(theta, [*shared, row["educ"]], row["lwage"], instruments)


def work_score(theta, row):
    return jm.glm_score(core.logit, theta, [1, *(row[name] for name in WORK)], row["inlf"])


def euler(theta, row):
    error = theta[0] * row["g"] ** -theta[1] * row["R"] - 1
    return error * jnp.array([1, row["g_lag"], row["R_lag"]])


@pytest.mark.parametrize(
    ("name", "weighting", "center"),
    [
        ("mroz_2sls_hc0", None, False),
        ("mroz_twostep_uncentered", "two-step", False),
        ("mroz_twostep_centered", "two-step", True),
        ("mroz_iterated", "iterated", False),
        ("mroz_cue_centered", "cue", True),
    ],
)
def test_mroz_wages(table, check, name, weighting, center):
    mroz = table("mroz").dropna()
    z = np.c_[np.ones(len(mroz)), mroz[["exper", "expersq", "motheduc", "fatheduc"]]]
    first = np.linalg.inv(z.T @ z / len(z))
    options = {"weighting": first if weighting is None else weighting, "center": center}
    if weighting == "two-step":
        options["first_weight"] = first
    fit = jm.gmm(wage_moments, mroz, np.zeros(4), **options)
    check(name, fit.params, fit)


@pytest.mark.parametrize(
    ("name", "weighting"), [("mroz_2sls_hc0", "2sls"), ("mroz_twostep_uncentered", "two-step")]
)
def test_mroz_wages_from_a_formula(table, check, published, name, weighting):
    fit = jm.regress(
        WAGE, data=table("mroz"), weighting=weighting, variance="sandwich", missing="drop"
    )
    check(name, fit.params, fit)
    assert fit.params.names == ("Intercept", "exper", "expersq", "educ")
    # For a linear model, J under a fixed weight is the two-step J.
    two_step = published["mroz_twostep_uncentered"]["expected"]["J"]
    assert fit.j_test.statistic == pytest.approx(two_step, rel=1e-8)


def test_mroz_logit(table, check):
    mroz = table("mroz")  # lwage has gaps, but is not read
    fit = jm.gmm(work_score, mroz, np.zeros(8))
    check("mroz_logit_hc0", fit.params)
    check("mroz_logit_delta", fit.delta(lambda b: jnp.array([-b[3] / (2 * b[4]), jnp.exp(b[2])])))
    check("mroz_logit_model_se", jm.gmm(work_score, mroz, np.zeros(8), variance="model").params)
    formula = jm.regress(WORK, "inlf", data=mroz, link="logit", variance="model")
    check("mroz_logit_model_se", formula.params)


@pytest.mark.parametrize("start", [(1, 1), (3, 300)])
def test_engel_gamma(table, check, start):
    income = table("engel").income
    raw = jm.match_moments(
        lambda x: (x, x**2), lambda p: (p[0] * p[1], p[0] * (p[0] + 1) * p[1] ** 2), income, start
    )
    check("engel_gamma_moments", raw.params)
    logs = jm.match_moments(
        lambda x: (x, jnp.log(x)),
        lambda p: (p[0] * p[1], digamma(p[0]) + jnp.log(p[1])),
        income,
        start,
        lower=0,
    )
    check("engel_gamma_ml", logs.params)
    assert raw.notes == logs.notes == ()


def test_engel_gamma_family(table, check):
    fit = jm.fit_family("gamma", table("engel").income)
    check("engel_gamma_ml", fit.delta(lambda p: jnp.array([p["shape"], p["scale"]])))


@pytest.mark.parametrize("start", [(1, 1), (1, 5)])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("euler_twostep_uncentered", {}),
        ("euler_twostep_centered", {"center": True}),
        ("euler_twostep_hac4_uncentered", {"lags": 4}),
    ],
)
def test_euler(table, check, name, options, start):
    fit = jm.gmm(euler, table("euler"), start, weighting="two-step", **options)
    check(name, fit.params, fit)


def test_nhefs_stacked_conditions(table, check):
    covariates = ["sex", "race", "age", "school", "smokeintensity", "smokeyrs", "wt71"]

    def stacked(theta, row):
        w = jnp.array([1, *(row[name] for name in covariates)])
        treated, y = row["qsmk"], row["wt82_71"]
        chance = jax.nn.sigmoid(w @ theta["propensity"])
        control_fit = w @ theta["outcome"][:-1]
        treated_fit = control_fit + theta["outcome"][-1]
        with_it = treated_fit + treated * (y - treated_fit) / chance
        without = control_fit + (1 - treated) * (y - control_fit) / (1 - chance)
        return (
            jm.glm_score(core.logit, theta["propensity"], w, treated),
            jm.least_squares(theta["outcome"], jnp.append(w, treated), y),
            jnp.array([with_it - without, with_it]) - theta["effects"],
        )

    start = {"propensity": np.zeros(8), "outcome": np.zeros(9), "effects": np.zeros(2)}
    check(
        "nhefs_aipw_ate", jm.gmm(stacked, table("nhefs"), start, missing="drop").params["effects"]
    )
