"""Intervals and p-values, against SciPy and against each other."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxmom as jm
from jaxmom.inference.intervals import Rescaled, Share

DF = np.array([2, 3, 5.5, 20, 1e3, 1e7])


@pytest.mark.parametrize(("library", "tolerance"), [(np, 1e-6), (jnp, 0.01)])
def test_students_t(library, tolerance, x64):
    value = library.full(len(DF), 3.0)
    estimate = jm.Estimate(value, value / 3, df=library.asarray(DF))
    np.testing.assert_allclose(estimate.p_value, 2 * stats.t.sf(3, DF), rtol=tolerance)
    np.testing.assert_allclose(estimate.interval()[1] - 3, stats.t.ppf(0.975, DF), rtol=tolerance)


def test_a_t_interval_has_derivatives_in_the_degrees_of_freedom(x64):
    slope = jax.grad(lambda df: jm.Estimate(jnp.zeros(()), 1.0, df=df).interval()[1])(8.0)
    expected = (stats.t.ppf(0.975, 8.001) - stats.t.ppf(0.975, 7.999)) / 0.002
    assert slope == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_an_uncertain_factor_widens_an_interval_but_never_across_zero(level):
    rng = np.random.default_rng(0)
    value, noise = 3 * rng.standard_normal(2000), rng.uniform(0.5, 2, 2000)
    se, df = np.hypot(noise, value * rng.random(2000)), rng.uniform(2, 100, 2000)
    estimate = Rescaled(value, se, value / noise, noise, df=df)
    (low, high), (inner_low, inner_high) = (
        x.interval(level) for x in (estimate, jm.Estimate(value, noise, df=df))
    )
    assert (low <= inner_low + 1e-12).all() and (high >= inner_high - 1e-12).all()
    np.testing.assert_array_equal((low > 0) | (high < 0), estimate.p_value < 1 - level)
    assert (high - low > 1.01 * (inner_high - inner_low)).mean() > 0.5


def test_a_shares_limits_solve_their_test():
    value, se, a, b = np.float64(0.5), np.float64(0.08), -1.5, 0.4
    for limit in Share(value, se, value, curve=(a, b)).interval():
        distance = limit - value
        expected = (stats.norm.ppf(0.975) * se) ** 2 * (1 + a * distance + b * distance**2)
        assert distance**2 == pytest.approx(expected)
