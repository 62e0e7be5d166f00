import jax
import numpy as np
import pytest
from scipy.special import expit, ndtr
from scipy.stats import multivariate_normal

from jaxmom import Known, Status, core
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.traits.correlation import Correlation
from jaxmom.highdim.traits.curvature import Index, curved_covariance
from tests.highdim.gradients import check_gradient

pytestmark = pytest.mark.usefixtures("x64")


def indices(rng, n, p):
    """X, and two standard indices with correlation 0.6."""
    X = rng.standard_normal((n, p))
    u, v = (half.sum(1) / np.sqrt(p / 2) for half in np.split(X, 2, axis=1))
    return X + 1, u, 0.6 * u + 0.8 * v


def linear(X, y1, y2):
    return core.signal_covariance(X, y1, y2, link=core.identity, covariance=Known(1.0))


def draw_linear(seed, scale=1.0):
    rng = np.random.default_rng(seed)
    X, u, v = indices(rng, 400, 80)
    shared, own = rng.standard_normal((2, 400))
    traits = scale * u + shared + 5, scale * v + 0.5 * shared + own
    return X, *(np.where(rng.random(400) < 0.7, y, np.nan) for y in traits)


@pytest.mark.parametrize("rho", [-0.9, 0.0, 0.5])
def test_the_curved_part_matches_the_bivariate_normal(rho):
    means, signals = np.array([-1.0, 0.4]), np.array([3.0, 1.5])
    shared, sd = rho * np.sqrt(signals.prod()), np.sqrt(1 + signals)
    both = multivariate_normal(cov=[[sd[0] ** 2, shared], [shared, sd[1] ** 2]]).cdf(means)
    slopes = np.exp(-((means / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi))
    pair = [Index(MomentMap(core.probit), means[k : k + 1], signals[k]) for k in range(2)]
    found = jax.jit(curved_covariance)(*pair, np.float64(rho), None)
    assert found == pytest.approx(both - ndtr(means / sd).prod() - shared * slopes.prod(), abs=2e-5)


def test_the_interval_keeps_what_fiellers_test_keeps():
    rng, grid = np.random.default_rng(0), np.linspace(-1, 1, 4001)
    for _ in range(300):
        ratio, root = rng.uniform(-1, 1), rng.standard_normal((2, 2)) * rng.uniform(0.01, 0.8)
        (noise, shared), (_, scale) = root @ root.T
        kept = grid[
            (ratio - grid) ** 2 <= 1.959964**2 * (noise - 2 * grid * shared + grid**2 * scale)
        ]
        estimate = Correlation(
            np.float64(ratio), 0.1, z=None, ratio=ratio, relative=(noise, shared, scale)
        )
        np.testing.assert_allclose(estimate.interval(), [kept.min(), kept.max()], atol=1e-3)


def test_intervals_cover_with_each_trait_missing_in_its_own_rows():
    fits = [linear(*draw_linear(seed)) for seed in range(300)]
    for name, truth in {
        "correlation": 0.6,
        "covariance": 0.6,
        "conditional_covariance": 0.5,
    }.items():
        estimates = jax.tree.map(lambda *x: np.stack(x), *(getattr(fit, name) for fit in fits))
        low, high = estimates.interval()
        assert 0.92 < ((low <= truth) & (truth <= high)).mean() < 0.985, name
        assert abs(np.median(estimates.value) - truth) < 0.2 * estimates.value.std()


def test_without_signal_the_correlation_could_be_anything():
    fits = [linear(*draw_linear(seed, scale=0)) for seed in range(8)]
    assert np.isfinite([fit.joint.values for fit in fits]).all()
    silent = [fit for fit in fits if fit.status == Status.NO_SIGNAL]
    assert silent and all(fit.correlation.interval() == (-1, 1) for fit in silent)


def test_traits_that_share_no_rows_have_only_a_signal_covariance():
    X, y1, y2 = draw_linear(0)
    fit = linear(X, y1, np.where(np.isnan(y1), y2, np.nan))
    assert np.isfinite(fit.covariance.se) and np.isnan(fit.conditional_covariance.value)
    assert fit.delta(lambda e: 2 * e.covariance).se == pytest.approx(2 * float(fit.covariance.se))


def test_fixed_covariates_stay_out_even_when_they_decide_who_is_observed():
    rng, n = np.random.default_rng(0), 30_000
    X, u, v = indices(rng, n, 4)
    sex, age = rng.random(n) < 0.5, rng.exponential(size=n)
    first, second = 1.5 * u + 2 * sex - age, 1.2 * v - sex + age / 2
    error = rng.logistic(size=n)
    y1 = np.where(sex, error < first, np.nan)
    y2 = np.where(rng.random(n) < expit(age), error < second, np.nan)
    fit = core.signal_covariance(X + sex[:, None], y1, y2, adjust=np.column_stack([sex, age]))
    beyond = expit(np.minimum(first, second)) - expit(first) * expit(second)
    truth = {
        "correlation": 0.6,
        "covariance": 1.08,
        "signal1": 2.25,
        "signal2": 1.44,
        "conditional_covariance": beyond[~np.isnan(y1 + y2)].mean(),
    }
    for name, value in truth.items():
        estimate = getattr(fit, name)
        assert abs(estimate.value - value) < 3 * estimate.se < 0.2 * value, name


def test_gradients_match_finite_differences_also_at_zero_signal():
    def results(X, y1, y2):
        fit = core.signal_covariance(X, y1, y2, link=core.probit, covariance=Known(1.0))
        shown = fit.covariance, fit.conditional_covariance
        return fit.correlation.value + sum(e.value + e.se for e in shown), fit.status

    both, statuses = jax.jit(jax.value_and_grad(results, range(3), has_aux=True)), set()

    def value_and_gradient(*point):
        (value, status), gradient = both(*point)
        statuses.add(int(status))
        return value, gradient

    for seed, scale in ((0, 1.0), (1, 0.0), (2, 0.0)):
        X, *traits = draw_linear(seed, scale)
        check_gradient(value_and_gradient, (X, expit(traits[0] - 5), expit(traits[1])))
    assert statuses == {Status.OK, Status.NO_SIGNAL}
