import jax
import numpy as np
import pytest

from jaxmom import Bootstrap, FullSample, Known, Panel, SampleSplit, Spectral, core
from jaxmom.inference import bootstrap
from jaxmom.inference.bootstrap import multinomial_counts
from jaxmom.numerics.blocks import Source

pytestmark = pytest.mark.usefixtures("x64")

N, P = 300, 60


def draw(seed, n=N, p=P, columns=1):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X + 3, X.sum(1, keepdims=True) / np.sqrt(2 * p) + rng.standard_normal((n, columns))


def moments(X, W, strategy, variance):
    return core.prepare(X, covariance=strategy).moments(W, variance)


def test_the_pairs_are_those_of_the_n_by_n_kernel():
    (X, W), variance = draw(0, 40, 90, 2), Bootstrap(20, 3)
    n, sigma = len(X), 0.5 ** abs(np.arange(90)[:, None] - np.arange(90))
    x, w = X - X.mean(0), W - W.mean(0)
    kernel = x @ np.linalg.solve(sigma, x.T)
    np.fill_diagonal(kernel := kernel + np.trace(kernel) / (n * (n - 1)), 0)
    keys = variance.keys()
    weights = np.array([multinomial_counts(key, n, W.dtype) - 1 for key in keys])
    pairs = np.einsum("bi,ik,ij,jl,bj->bkl", weights, w, kernel, w, weights) / (n * (n - 1))
    found = moments(X, W, Known(sigma), variance).influence.degenerate
    np.testing.assert_allclose(found, np.cov(pairs.reshape(20, 4).T), rtol=1e-9)


STRATEGIES = {
    "known": Known(1.0),
    "full sample": FullSample(),
    "split": SampleSplit(),
    "panel": Panel(draw(9)[0]),
    "spectral": Spectral(),
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_it_agrees_with_the_closed_form(name):
    for seed in range(3):
        closed, drawn = (moments(*draw(seed), STRATEGIES[name], v) for v in (None, Bootstrap()))
        errors = np.sqrt(np.diag(drawn.covariance.matrix))
        np.testing.assert_allclose(errors, np.sqrt(np.diag(closed.covariance.matrix)), rtol=0.12)
        replicates = np.hstack([x[:, 0] for x in jax.tree.leaves(drawn.replicates)])
        np.testing.assert_allclose(replicates.std(0, ddof=1), errors, rtol=1e-4)
        np.testing.assert_array_equal(drawn.statistics.quadratic, closed.statistics.quadratic)


def test_it_gives_the_true_spread_where_resampling_rows_would_double_it():
    fits = [moments(*draw(seed, 100, 300), Known(1.0), Bootstrap(100, seed)) for seed in range(200)]
    spread = np.std([fit.statistics.quadratic for fit in fits])
    assert np.mean([fit.covariance.scalar("quadratic") for fit in fits]) ** 0.5 == pytest.approx(
        spread, rel=0.15
    )


def test_a_seed_fixes_it():
    first, again, other = (moments(*draw(0), Known(1.0), Bootstrap(seed=s)) for s in (1, 1, 2))
    np.testing.assert_array_equal(first.replicates.quadratic, again.replicates.quadratic)
    assert first.covariance.scalar("quadratic") != other.covariance.scalar("quadratic")


def test_the_coefficients_keep_their_standard_errors():
    X, W = draw(1)
    options = {"link": core.identity, "covariance": Known(1.0)}
    closed, drawn = (core.glm(X, W[:, 0], variance=v, **options) for v in (None, Bootstrap()))
    for fn in (lambda e: e.coef, lambda e: e.coef.sum() / e.signal**0.5):
        np.testing.assert_allclose(drawn.delta(fn).se, closed.delta(fn).se, rtol=0.1)


class Rows(Source):
    def __init__(self, X):
        self.X, self.shape, self.dtype = X, X.shape, X.dtype

    def rows(self, size):
        return iter(np.split(self.X, 2))

    def columns(self, size):
        return iter([self.X])

    def head(self, count):
        return self.X[:count]


def test_a_file_read_in_several_passes_gives_the_same_draws(monkeypatch):
    monkeypatch.setattr(bootstrap, "_PASS_ELEMENTS", 500 * N)
    X, W = draw(2)
    streamed, whole = (moments(x, W, Known(1.0), Bootstrap()) for x in (Rows(X), X))
    np.testing.assert_allclose(streamed.replicates.quadratic, whole.replicates.quadratic, atol=1e-8)
