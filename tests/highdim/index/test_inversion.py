import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import norm
from scipy.stats import t as student

import jaxmom as jm
from jaxmom import core
from jaxmom.highdim.index.inversion import invert
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.moments.radii import RowNorms, estimate_radii
from jaxmom.links import LINKS

pytestmark = pytest.mark.usefixtures("x64")

expectation = jax.jit(core.link_expectation, static_argnums=1)
solve = jax.jit(lambda link, m, Q: invert(MomentMap(link), jnp.array([m]), jnp.asarray(Q)))


@pytest.mark.parametrize("name", LINKS)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(mean=st.floats(-8, 2), signal=st.floats(1e-4, 60))
def test_round_trip_with_no_start(name, mean, signal):
    link = LINKS[name]
    mean = max(mean, -5.0) if name == "probit" else mean
    m, slope = (float(expectation(link, k, mean, signal)) for k in (0, 1))
    found = solve(link, m, slope**2 * signal)
    assert found.status == jm.Status.OK
    np.testing.assert_allclose([found.location[0], found.signal], [mean, signal], 1e-7, 1e-7)


@pytest.mark.parametrize("m", [0.01, 0.5, 0.9])
def test_boundaries(m):
    supremum = norm.pdf(norm.ppf(m)) ** 2
    none = solve(core.logit, m, -0.01)
    assert (none.status, none.signal) == (jm.Status.NO_SIGNAL, 0)
    assert none.location[0] == pytest.approx(np.log(m / (1 - m)))
    assert solve(core.logit, m, 0.998 * supremum).status == jm.Status.OK
    assert solve(core.logit, m, supremum).status == jm.Status.SATURATED
    assert solve(core.logit, m, 5.0).status == jm.Status.SATURATED


def test_unbounded_links_have_no_supremum():
    assert solve(core.identity, 1e9, 1e18).signal == pytest.approx(1e18)
    assert solve(core.log, 1e6, 90e12).signal == pytest.approx(90)


def test_the_interval_inverts_the_test():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 100))
    y = (X[:, :4].sum(1) / 2 - 0.7 + rng.standard_normal(300) > 0).astype(float)
    fit = core.glm(X, y, link=core.probit, covariance=jm.Known(1.0))
    covariance, t = np.asarray(fit.signal.test.equation.covariance.matrix), norm.ppf(y.mean())

    joint = core.prepare(X, covariance=jm.Known(1.0)).moments(y[:, None]).covariance
    estimate = float(fit.moment)
    follows = np.clip(joint.scalar("spread", "quadratic") / joint.scalar("quadratic"), 0, 1)

    def normal(S, Q):
        return 2 * 100 * S**2 / (300 * 299) + 4 * Q * (S + Q) / 300

    def statistic(g):
        # For probit, Q = pdf(t)²·g/(1 + g) with t = Φ⁻¹(m).
        share = g / (1 + g)
        gradient = np.array([2 * t * norm.pdf(t) * share, 1])
        Q, variance, S = norm.pdf(t) ** 2 * share, gradient @ covariance @ gradient, y.var(ddof=1)
        step = 2 / 3 * (Q - estimate)

        def ratio(follows):
            return normal(S + follows * step, estimate + step) / normal(S, estimate)

        return (estimate - Q) / np.sqrt(variance * ratio(follows / max(ratio(0), 1)))

    critical = student.ppf([0.95, 0.05], float(fit.signal.test.df))
    expected = [brentq(lambda g, z=z: statistic(g) - z, 0, 1e3) for z in critical]
    np.testing.assert_allclose(fit.signal.interval(0.9), expected, rtol=1e-7)


def test_interpolation_over_rows_matches_direct_quadrature():
    index = jnp.linspace(-9, 6, 200)
    got = jax.jit(lambda: MomentMap(core.logit, index[:, None]).expectations(index, 1.5, 2))()
    np.testing.assert_allclose(
        got, [expectation(core.logit, k, index, 1.5) for k in (0, 1)], 0, 1e-8
    )


def test_radii_recover_a_scale_mixture_and_leave_normal_rows_alone():
    rng = np.random.default_rng(0)
    lengths = rng.chisquare(20, 20000)
    for squared in (np.ones(20000), rng.gamma(2, 0.5, 20000)):
        radii = estimate_radii(RowNorms(squared * lengths, np.float64(20)))
        assert radii.weights @ radii.squared == pytest.approx(1)
        assert radii.weights @ radii.squared**2 - 1 == pytest.approx(squared.var(), abs=0.04)
