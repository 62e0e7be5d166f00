import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxmom as jm
from jaxmom import core

pytestmark = pytest.mark.usefixtures("x64")


def small_case(seed):
    rng = np.random.default_rng(seed)
    root = rng.standard_normal((5, 9))
    return rng.standard_normal((7, 5)) + 2, rng.standard_normal((7, 2)) + 1, root @ root.T


def moments(X, W, strategy, covariates=None):
    return core.prepare(X, covariance=strategy, adjust=covariates).moments(W)


@settings(max_examples=5, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**30), st.sampled_from(["matrix", "diagonal", "scalar"]))
def test_statistics_equal_brute_force(seed, form):
    X, W, sigma = small_case(seed)
    stated = {"matrix": sigma, "diagonal": np.diag(sigma), "scalar": 2.0}[form]
    inverse = np.linalg.inv(stated if form == "matrix" else np.eye(5) * stated)
    fourth_order = [
        np.outer(W[a] - W[b], W[c] - W[d]) * ((X[a] - X[b]) @ inverse @ (X[c] - X[d])) / 4
        for a, b, c, d in itertools.permutations(range(7), 4)
    ]
    got = moments(X, W, jm.Known(stated)).statistics.quadratic
    np.testing.assert_allclose(got, np.mean(fourth_order, 0), atol=1e-12)
    pairs = [
        np.outer(W[a], W[b]) * (X[a] @ inverse @ X[b])
        for a, b in itertools.permutations(range(7), 2)
    ]
    np.testing.assert_allclose(core.pair_statistic(X, W, jm.Known(stated)), np.mean(pairs, 0))


def test_the_single_response_shortcut_equals_the_general_path():
    X, W, sigma = small_case(0)
    one, two = (moments(X, w, jm.Known(np.diag(sigma))) for w in (W[:, :1], W))
    assert one.statistics.quadratic[0, 0] == pytest.approx(two.statistics.quadratic[0, 0])
    slopes = np.cov(X.T, W[:, 0])[-1, :-1] / np.diag(sigma)
    np.testing.assert_allclose(one.slopes.value, slopes)


@pytest.mark.parametrize("strategy", [jm.Known(1.0), jm.FullSample()], ids=["Known", "FullSample"])
def test_unbiased_with_fixed_covariates_in_a_small_sample(strategy):
    rng, n, p, count = np.random.default_rng(0), 24, 6, 6000
    C = rng.exponential(size=(n, 4))
    Z = rng.standard_normal((count, n, p))
    y = Z[:, :, :1] + rng.standard_normal((count, n, 1)) + 3 * C[:, :1]
    X = Z + C @ rng.standard_normal((4, p))
    estimates = jax.vmap(lambda X, y: moments(X, y, strategy, C).statistics.quadratic)(X, y)
    assert abs(estimates.mean() - 1) < 3 * estimates.std() / count**0.5


def test_full_sample_is_least_squares():
    import statsmodels.api as sm

    rng = np.random.default_rng(1)
    X = rng.standard_normal((60, 20))
    y = X[:, 0] + rng.standard_normal(60)
    got, peer = moments(X, y[:, None], jm.FullSample()), sm.OLS(y, sm.add_constant(X)).fit()
    assert got.statistics.quadratic[0, 0] == pytest.approx(peer.rsquared_adj * y.var(ddof=1))
    np.testing.assert_allclose(got.slopes.value, peer.params[1:])
    np.testing.assert_allclose(got.slopes.noise.diagonal(), peer.bse[1:] ** 2)
