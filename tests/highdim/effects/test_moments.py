import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import fsolve
from scipy.special import expit, ndtr

from jaxmom import Known, Status, core
from tests.highdim.gradients import check_gradient

pytestmark = pytest.mark.usefixtures("x64")

N, P = 300, 60
NODES, MASSES = np.polynomial.hermite_e.hermegauss(80)
MASSES = MASSES / MASSES.sum()


def draw(seed, n=N, p=P, signal=1.0):
    """X with mean 1, a confounded treatment, and an outcome with an average effect of 2."""
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n, p))
    u, v = (half.sum(1) / np.sqrt(p / 2) for half in np.split(Z, 2, axis=1))
    treated = (rng.random(n) < expit(np.sqrt(signal) * u - 0.3)).astype(float)
    return Z + 1, treated, 10 + 2 * treated + (1 + treated) * u + v + rng.standard_normal(n)


def mean(X, y, **options):
    return core.missing_mean(X, y, covariance=Known(1.0), **options)


def effect(X, treated, y, observed=True):
    return core.treatment_effect(X, treated, y, observed=observed, covariance=Known(1.0))


def numbers(fit):
    return np.array(jax.tree.leaves((fit.joint.values, fit.joint.errors)))


def unbiased_quadratic(X, a, b):
    """Cov(a, X)·Cov(X, b), as the inner product of two U-centred n x n matrices."""

    def u_centred(matrix):
        n, off = len(matrix), matrix - np.diag(np.diag(matrix))
        off = off - (off.sum(0) + off.sum(1)[:, None]) / (n - 2) + off.sum() / ((n - 1) * (n - 2))
        return off - np.diag(np.diag(off))

    pairs = u_centred(X @ X.T) * u_centred((np.outer(a, b) + np.outer(b, a)) / 2)
    return pairs.sum() / (len(X) * (len(X) - 3))


def test_mean_follows_its_formula():
    X, seen, y = draw(0)
    m, naive, Q = seen.mean(), y[seen == 1].mean(), unbiased_quadratic(X, seen, seen)

    def f(point):
        s = expit(point[0] + np.sqrt(point[1]) * NODES)
        return np.array([s, s * (1 - s), s * (1 - s) * (1 - 2 * s)]) @ MASSES

    point = fsolve(lambda x: [f(x)[0] - m, f(x)[1] ** 2 * x[1] - Q], [0, 1], xtol=1e-12)
    shift = unbiased_quadratic(X, seen * (y - naive), seen) / (
        m * m + m * f(point)[2] * point[1] - Q
    )
    fit = mean(X, np.where(seen == 1, y, np.nan))
    found = [fit.naive.value, fit.mean.value, fit.index_covariance.value]
    np.testing.assert_allclose(found, [naive, naive - shift, m * shift / f(point)[1]], rtol=1e-8)


def test_each_arm_is_a_mean_with_missing_outcomes():
    X, treated, y = draw(1)
    fit = effect(X, treated, y)
    for estimate, seen in ((fit.mean_treated, treated), (fit.mean_control, 1 - treated)):
        alone = mean(X, y, observed=seen).mean
        np.testing.assert_allclose([estimate.value, estimate.se], [alone.value, alone.se])
    assert fit.att.value == pytest.approx(float(y.mean() - fit.mean_control.value) / treated.mean())
    difference = fit.delta(lambda e: e.mean_treated - e.mean_control)
    np.testing.assert_allclose([difference.value, difference.se], [fit.ate.value, fit.ate.se])


@pytest.mark.parametrize("seed", range(4))
def test_origins_and_units_do_not_matter(seed):
    X, treated, y = draw(seed, signal=seed % 2)
    fit, moved = effect(X, treated, y), effect(X + 1e6, treated, 1e3 * y + 1e7)
    np.testing.assert_allclose(moved.ate.value / 1e3, fit.ate.value, rtol=1e-6)
    np.testing.assert_allclose(
        np.array(moved.joint.errors[:4]) / 1e3, fit.joint.errors[:4], rtol=1e-6
    )
    swapped = effect(X, 1 - treated, y).ate
    np.testing.assert_allclose([-swapped.value, swapped.se], [fit.ate.value, fit.ate.se], rtol=1e-6)


def test_with_nothing_missing_the_mean_is_the_sample_mean():
    X, _, y = draw(2)
    fit = mean(X, y)
    assert fit.status == Status.OK and fit.index_covariance.value == 0
    np.testing.assert_allclose([fit.mean.value, fit.mean.se], [y.mean(), y.std(ddof=1) / N**0.5])


def test_unobserved_outcomes_may_hold_anything():
    X, seen, y = draw(3)
    marked = mean(X, np.where(seen == 1, y, 1e9), observed=seen)
    np.testing.assert_array_equal(numbers(marked), numbers(mean(X, np.where(seen == 1, y, np.nan))))


def test_looking_for_missing_outcomes_changes_nothing_when_there_are_none():
    data = draw(4)
    np.testing.assert_allclose(numbers(effect(*data, observed=None)), numbers(effect(*data)))


def test_unusable_data_give_a_status_and_nan():
    X, treated, y = draw(5)
    cases = {
        Status.NOT_IDENTIFIED: (X, np.ones(N), y),
        Status.OUT_OF_RANGE: (X, 2 * treated, y),
        Status.NOT_FINITE: (np.where(X > 4, np.nan, X), treated, y),
    }
    for status, data in cases.items():
        fit = effect(*data)
        assert fit.status == status and np.isnan(numbers(fit)).all()
    assert mean(X, np.full(N, np.nan)).status == Status.NOT_IDENTIFIED


def test_a_treatment_that_x_decides_gives_a_finite_effect():
    fits = [effect(X, (X.mean(1) > 1) * 1.0, y) for X, _, y in map(draw, range(6))]
    assert Status.SATURATED in [fit.status for fit in fits]
    assert np.isfinite([numbers(fit) for fit in fits]).all()


def test_options_that_cannot_be_used_are_refused():
    X, treated, y = draw(0)
    for options, message in [
        ({"method": "score"}, "method must be"),
        ({"method": "doubly_robust", "covariance": Known(1.0)}, "needs p < n"),
        ({"link": core.identity}, "must give a probability"),
        ({"observed": np.ones(3)}, "observed has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            core.treatment_effect(X, treated, y, **options)


def test_intervals_cover_where_the_naive_estimate_is_far_off():
    fits = jax.vmap(effect)(*map(np.stack, zip(*map(draw, range(400)), strict=True)))
    chance = MASSES * expit(NODES - 0.3)
    truth = {"ate": 2, "att": 2 + chance @ NODES / chance.sum(), "mean_control": 10}
    for name, value in truth.items():
        estimate = getattr(fits, name)
        low, high = estimate.interval()
        assert 0.92 < ((low < value) & (value < high)).mean() < 0.98
        assert abs(estimate.value.mean() - value) < 0.2 * estimate.value.std()
    assert fits.naive.value.mean() - 2 > 4 * fits.ate.value.std()


def test_binary_outcomes_that_go_missing_under_an_asymmetric_link():
    rng, n = np.random.default_rng(0), 200_000
    X = rng.standard_normal((n, 2))
    u, v = X.T
    treated = rng.random(n) < -np.expm1(-np.exp(0.8 * u - 0.7))
    risks = ndtr(u + v / 2 - 1), ndtr(u + v / 2 - 1.6)
    y = np.where(rng.random(n) < np.where(treated, *risks), 1.0, 0)
    y[rng.random(n) > -np.expm1(-np.exp(0.3 + v / 2 - u / 2))] = np.nan
    fit = core.treatment_effect(X, treated, y, link=core.cloglog, binary=True, method="moments")
    high, low = (risk.mean() for risk in risks)
    truth = {
        "mean_treated": high,
        "mean_control": low,
        "att": (risks[0] - risks[1])[treated].mean(),
        "risk_ratio": high / low,
        "odds_ratio": high * (1 - low) / (low * (1 - high)),
    }
    for name, value in truth.items():
        assert getattr(fit, name).value == pytest.approx(value, rel=0.07, abs=0.015), name
    assert fit.naive.value > 2 * (high - low)
    logged = fit.delta(lambda e: jnp.log(e.risk_ratio))
    np.testing.assert_allclose(np.log(fit.risk_ratio.interval()), logged.interval())
    assert fit.risk_ratio.statistic == pytest.approx(float(logged.statistic))


def test_heavy_tailed_rows_are_corrected_for():
    rng, n, p = np.random.default_rng(0), 20_000, 40
    X = rng.standard_normal((n, p)) * rng.choice([0.4, 1.8], (n, 1), p=[0.73, 0.27])
    u = X.sum(1) / np.sqrt(p)
    y = np.where(rng.random(n) < expit(1.5 * u - 1.5), u, np.nan)
    plain, corrected = (core.missing_mean(X, y, heavy_tails=h).mean.value for h in (False, True))
    assert abs(corrected - u.mean()) < 0.03 < 0.2 < abs(plain - u.mean())


def test_float32_is_kept():
    X, seen, y = draw(0)
    single = mean(X.astype(np.float32), y, observed=seen)
    assert single.mean.value.dtype == single.mean.se.dtype == np.float32
    np.testing.assert_allclose(numbers(single), numbers(mean(X, y, observed=seen)), rtol=2e-3)


def test_gradients_match_finite_differences_also_at_zero_signal():
    def results(X, y, sigma, scale):
        link = core.Link(_scaled_probit, scale)
        fit = core.missing_mean(X, y, link=link, covariance=Known(sigma))
        return fit.mean.value + 3 * fit.mean.se + fit.index_covariance.value

    value_and_gradient = jax.jit(jax.value_and_grad(results, range(4)))
    signs = set()
    for seed, signal in ((0, 1.0), (1, 0.0), (2, 0.0), (3, 0.0)):
        X, seen, y = draw(seed, 80, 20, signal)
        signs.add(unbiased_quadratic(X, seen, seen) > 0)
        point = X, np.where(seen == 1, y, np.nan), np.ones(20), np.float64(0.8)
        check_gradient(value_and_gradient, point)
        assert (value_and_gradient(*point)[1][1][seen == 0] == 0).all()
    assert signs == {True, False}


def _scaled_probit(index, scale):
    return jax.scipy.special.ndtr(scale * index)
