"""Coefficients' errors and the reduced score equations, against brute force and peers."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit

import jaxmom as jm
from jaxmom import core
from jaxmom.highdim.moments.rows import make_rows
from jaxmom.highdim.moments.unequal import Residuals, noise_of_weights
from tests.core.cases import ADJUST, ADJUSTING, X, Y

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("strategy", [name for name in ADJUSTING if name != "Spectral"])
def test_the_slopes_are_the_sum_that_their_weights_say(strategy):
    prepared = core.prepare(X, covariance=ADJUSTING[strategy], adjust=ADJUST)
    slopes = prepared.moments(Y[:, None]).slopes
    weights = prepared.design.slope_weights(slopes)
    w = prepared.rows.residualise(Y[:, None])[1]
    total = weights.precision.solve(weights.centred.cross(w))[0] / prepared.rows.free
    np.testing.assert_allclose(total, slopes.value)


def test_with_equal_variances_the_excess_is_noise_of_the_stated_size():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(300), np.arange(300) < 15, rng.standard_t(5, (300, 28))])
    weights = np.linalg.pinv(design).T
    slack, noise = 1 - (weights * design).sum(1), rng.standard_normal((4000, 300))

    def found(e):
        residuals = Residuals(e, slack, (e**2).sum() / 270, 270.0)
        rowwise = noise_of_weights(make_rows(300, None, float), weights[:, 1:], residuals)
        return rowwise.excess, rowwise.doubt

    excess, doubt = jax.jit(jax.vmap(found))(noise - noise @ weights @ design.T)
    assert abs(excess.mean(0) / excess.std(0)).max() < 0.07
    np.testing.assert_allclose(excess.var(0), 2 * doubt.mean(0), rtol=0.2)


@pytest.mark.parametrize("method", ["moments", "score"])
def test_with_many_rows_the_errors_are_whites(method):
    rng = np.random.default_rng(1)
    groups = np.eye(4)[rng.integers(4, size=40_000)]
    y = groups @ [0.3, 0.3, 3, 1] * rng.standard_normal(len(groups)) + 0.1 * groups[:, 1]
    fit = jm.glm(groups[:, 1:], y, link="identity", method=method)
    peer = sm.OLS(y, sm.add_constant(groups[:, 1:])).fit(cov_type="HC2")
    # The two quiet groups' contrast stops at a quarter of the pooled variance.
    pooled = sm.OLS(y, sm.add_constant(groups[:, 1:])).fit()
    tested = fit.coef.value / fit.coef.statistic
    np.testing.assert_allclose(tested, np.maximum(peer.bse, pooled.bse / 2)[1:], rtol=0.02)
    contrast = fit.delta(lambda e: e.coef[1] - e.coef[2])
    assert contrast.se == pytest.approx(peer.t_test([0, 0, 1, -1]).sd.item(), rel=0.02)


@pytest.mark.parametrize("link", ["logit", "log"])
def test_the_reduced_equations_are_firths(link):
    rng = np.random.default_rng(2)
    mean = expit if link == "logit" else np.exp
    rate = mean(0.5 * (X - 1)[:, :3].sum(1) - 0.5)
    y = 1.0 * (rng.random(len(X)) < rate if link == "logit" else rng.poisson(rate))
    Z = sm.add_constant(X)

    def penalised(beta):
        index = Z @ beta
        cumulant = np.logaddexp(0, index) if link == "logit" else np.exp(index)
        slope = mean(index) * (1 - mean(index) * (link == "logit"))
        return cumulant.sum() - y @ index - np.linalg.slogdet((Z.T * slope) @ Z)[1] / 2

    firth = minimize(penalised, np.zeros(Z.shape[1])).x[1:]
    reduced, plain = (jm.glm(X, y, link=link, method=name).coef for name in ("reduced", "score"))
    assert abs(reduced.value - firth).max() < 0.1 * abs(plain.value - firth).max()


@pytest.mark.parametrize("strategy", ["Known", "FullSample", "Panel"])
def test_growth_is_the_variance_for_normal_data(strategy):
    n, p, signal = 150, 50, 2.0

    def moments(key):
        rows = jax.random.normal(key, (n + 3 * p, p + 1))
        X, y = rows[:n, 1:], signal**0.5 * rows[:n, 1:2] + rows[:n, :1]
        options = {"Known": jm.Known(1.0), "Panel": jm.Panel(rows[n:, 1:])}
        found = core.prepare(X, covariance=options.get(strategy)).moments(y)
        return found.statistics.quadratic[0, 0], found.growth.variance(signal + 1, signal)

    estimates, variance = jax.lax.map(moments, jax.random.split(jax.random.key(0), 1500))
    assert float(estimates.var()) == pytest.approx(float(variance.mean()), rel=0.15)
