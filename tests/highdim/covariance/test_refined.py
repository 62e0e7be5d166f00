import dataclasses

import jax
import numpy as np
import pytest

import jaxmom as jm
from jaxmom import core
from jaxmom.highdim.covariance.refined import _eigenvalue_law
from jaxmom.numerics.blocks import Source
from jaxmom.numerics.lanczos import ritz_pairs
from tests.core.cases import DIRECTION, STRATEGIES, X, Y, among_nan, check_derivatives, numbers

pytestmark = pytest.mark.usefixtures("x64")

N, P = 200, 240


def sample(rng, noise=1 / 3):
    X = rng.normal(size=(N, P))
    return X, X[:, :100].sum(1) / 10 + noise * rng.normal(size=N)


def test_ritz_pairs_give_a_function_of_the_matrix_and_survive_a_space_that_runs_out():
    rng = np.random.default_rng(0)
    factor, start = rng.normal(size=(30, 5)), rng.normal(size=(30, 2))
    start = np.c_[start, start.sum(1)]
    values, vectors = ritz_pairs(lambda x: factor @ (factor.T @ x), start, 6)
    expected = np.linalg.solve(np.eye(30) + factor @ factor.T, start)
    np.testing.assert_allclose(vectors @ (vectors.T @ start / (1 + values[:, None])), expected)


@pytest.mark.parametrize(("n", "p", "k"), [(600, 200, 0), (300, 600, 0), (400, 300, 500)])
def test_the_eigenvalue_law_matches_simulated_rows(n, p, k):
    pooled = np.random.default_rng(0).normal(size=(n + k, p))
    white = pooled[:n] if k == 0 else np.linalg.qr(pooled)[0][:n]
    g = np.linalg.eigvalsh(white @ white.T)
    values, counts = _eigenvalue_law(float(n), np.float64(p), 1 / (n + k) if k else 0)
    for fn in (np.square, lambda g: 1 / (0.2 + g)):
        assert counts @ fn(values) == pytest.approx(fn(g / g.mean()).sum(), rel=0.01)


@pytest.mark.parametrize("panel", [False, True])
def test_refining_cuts_the_error_and_still_covers(panel):
    rng, truth = np.random.default_rng(0), 0.1 * (np.arange(P) < 100)

    def fits(X, y, rows):
        strategy = jm.Panel(rows) if panel else jm.Known(1.0)
        strategies = (dataclasses.replace(strategy, refine=refine) for refine in (False, True))
        return [core.glm(X, y, link=core.identity, covariance=x) for x in strategies]

    plain, refined = zip(
        *(fits(*sample(rng), rng.normal(size=(720, P))) for _ in range(40)), strict=True
    )
    errors = [np.array([fit.coef.value - truth for fit in x]) for x in (plain, refined)]
    assert (errors[1] ** 2).mean() < 0.55 * (errors[0] ** 2).mean()
    assert np.mean(errors[1] @ truth) == pytest.approx(0, abs=0.05)
    assert 0.93 < np.mean(abs(errors[1]) < 1.97 * np.array([x.coef.se for x in refined])) < 0.97
    assert np.mean([fit.explained.value for fit in refined]) == pytest.approx(0.9, abs=0.03)


def test_the_host_refines_only_a_strong_signal_on_normal_rows():
    rng = np.random.default_rng(0)
    X, y = sample(rng)

    def fit(X, y, refine=None):
        return jm.glm(X, y, link="identity", covariance=jm.Known(X.var(), refine=refine))

    strong = fit(X, y)
    assert strong.method == "moments, Known, refined"
    np.testing.assert_allclose(core.glm(X, y, plan=strong.plan).coef.value, strong.coef.value)
    assert fit(X, y, False).method == fit(X, rng.normal(size=N)).method == "moments, Known"
    heavy = X * np.linspace(0.3, 2, N)[:, None]
    assert fit(heavy, heavy[:, 0]).method == "moments, Known"
    with pytest.raises(jm.InputError, match="heavy-tailed"):
        fit(heavy, y, True)


def test_a_refined_mean_has_less_spread():
    rng, values = np.random.default_rng(0), []
    for _ in range(150):
        X, y = sample(rng, 0.2)
        seen = rng.logistic(size=N) < 1 + X[:, :100].sum(1) / 10
        options = [{"observed": seen, "covariance": jm.Known(1.0, refine=r)} for r in (False, True)]
        values.append([core.missing_mean(X, y, **x).mean.value for x in options])
    plain, refined = np.transpose(values)
    assert refined.std() < 0.9 * plain.std() and abs(refined.mean()) < 0.3 * refined.std()


class InPieces(Source):
    shape, dtype = X.shape, X.dtype

    def rows(self, size):
        return iter([X[:50], X[50:]])

    def columns(self, size):
        return iter([X])

    def head(self, count):
        return X[:count]


def test_derivatives_masks_and_files():
    covariance = dataclasses.replace(STRATEGIES["Known"], refine=True)

    def fit(X, y, **options):
        return numbers(core.glm(X, y, link=core.identity, covariance=covariance, **options))

    where, *padded = among_nan(X, Y)
    np.testing.assert_allclose(fit(*padded, where=where), fit(X, Y), rtol=1e-7)
    np.testing.assert_allclose(fit(InPieces(), Y), fit(X, Y), rtol=1e-7)
    check_derivatives(jax.jit(fit), (X, Y), DIRECTION)
