import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import jaxmom as jm
from jaxmom import core

RNG, N = np.random.default_rng(0), 120
X = np.column_stack([RNG.lognormal(size=N), RNG.normal(size=N), np.arange(N) < 12])
Y = X.sum(1) + RNG.normal(size=N) * X[:, 0]


def bell_and_mccaffrey(X, y, labels):
    """CR2's covariance and degrees of freedom, from the n x n matrices."""
    X = sm.add_constant(X)
    weights = np.linalg.pinv(X)
    M, A = np.eye(len(y)) - X @ weights, np.zeros((len(y), len(y)))
    members = labels[:, None] == np.unique(labels)
    for rows in members.T:
        values, vectors = np.linalg.eigh(M[np.ix_(rows, rows)])
        A[np.ix_(rows, rows)] = (
            vectors * np.where(values > 1e-9, abs(values) ** -0.5, 0) @ vectors.T
        )
    scores = (weights @ A * (M @ y)) @ members
    spectra = [np.linalg.svdvals(M @ ((A @ a)[:, None] * members)) ** 2 for a in weights]
    return scores @ scores.T, np.array([x.sum() ** 2 / (x**2).sum() for x in spectra])


@pytest.mark.parametrize("size", [1, 2, 10], ids=["rows", "small clusters", "large clusters"])
def test_the_default_is_bell_and_mccaffreys(size):
    labels = RNG.permutation(N) // size
    fit = jm.regress(X, Y, clusters=labels if size > 1 else None)
    covariance, df = bell_and_mccaffrey(X, Y, labels)
    assert_allclose(fit.covariance, covariance, rtol=1e-8)
    assert_allclose(fit.params.df, df, rtol=1e-8)
    assert_allclose(fit.wald("x0").p_value, fit.params["x0"].p_value)


def test_many_clusters_take_a_series_and_a_bound():
    x, labels = RNG.lognormal(size=600), np.arange(600) // 3
    y = x + RNG.normal(size=600)
    fit, (covariance, df) = jm.regress(x, y, clusters=labels), bell_and_mccaffrey(x, y, labels)
    assert_allclose(fit.covariance, covariance, rtol=1e-6)
    assert_allclose(fit.params.df, df, rtol=0.01)


def test_weights_and_links_follow_statsmodels():
    weights, counts = RNG.uniform(0.2, 2, N), RNG.poisson(np.exp(X[:, 1] / 2))
    peer = sm.WLS(Y, sm.add_constant(X), weights).fit(cov_type="HC2")
    assert_allclose(jm.regress(X, Y, weights=weights).params.se, peer.bse)
    peer = sm.GLM(counts, sm.add_constant(X), sm.families.Poisson()).fit(tol=1e-12)
    scores = peer.model.score_obs(peer.params) / (1 - peer.get_hat_matrix_diag())[:, None] ** 0.5
    expected = peer.cov_params() @ scores.T @ scores @ peer.cov_params()
    assert_allclose(jm.regress(X, counts, link="log").covariance, expected, rtol=1e-5)


def test_a_level_of_one_row_and_a_dummy_for_each_pair():
    x, y = RNG.normal(size=(2, 400))
    lone = jm.regress(np.column_stack([x, np.arange(400) == 0]), y)
    assert lone.params.se[-1] == pytest.approx(1, rel=0.1)
    table = pd.DataFrame({"x": x, "y": y, "pair": np.arange(400) // 2})
    for clusters in (None, "pair"):
        paired = jm.regress("y ~ x + C(pair)", data=table, clusters=clusters)
        assert paired.params["x"].se == pytest.approx(200**-0.5, rel=0.15)


def test_two_kinds_of_cluster():
    table = pd.DataFrame(X).add_prefix("x").assign(y=Y, a=np.arange(N) % 10, b=np.arange(N) // 20)
    fit = jm.regress("y ~ .", data=table, clusters=["a", "b"], variance="sandwich")
    options = {"groups": table[["a", "b"]].to_numpy(), "use_correction": False}
    peer = sm.OLS(Y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds=options)
    assert_allclose(fit.covariance, peer.cov_params())
    both = jm.regress(X, Y, clusters=table[["a", "b"]].to_numpy())
    assert "10 and 6 clusters" in both.summary()
    for name in "ab":
        one = jm.regress(X, Y, clusters=table[name])
        assert (both.params.se >= one.params.se).all() and (both.params.df <= one.params.df).all()
    with pytest.raises(jm.InputError, match="cannot use two"):
        jm.regress("y ~ x0", data=table, clusters=["a", "b"], variance=jm.Bootstrap())


def test_rows_of_no_weight_are_as_if_absent(x64):
    kept, labels = np.arange(N) % 3 == 0, np.arange(N) // 2
    options = {"endogenous": X[:, 0], "instruments": X[:, 0] + X[:, 1], "clusters": labels}
    expected = jm.regress(None, Y[kept], **{key: x[kept] for key, x in options.items()})
    fit = jm.regress(None, Y, weights=1.0 * kept, **options)
    assert fit.facts == expected.facts | {
        "rows": "40 (80 of weight 0 left out)",
        "row weights": "sampling weights",
    }
    traced = jax.jit(lambda w, options: core.regress(None, Y, weights=w, **options))(
        1.0 * kept, options
    )
    for found in (fit, traced):
        assert_allclose(found.params.interval(), expected.params.interval(), rtol=1e-3)
        assert_allclose(*(x.diagnostics.instrument_strength for x in (found, expected)))


def test_the_errors_have_derivatives(x64):
    @jax.jit
    def error(X):
        return core.regress(X, Y, clusters=np.arange(N) % 9).params.interval()[0][1]

    direction = RNG.normal(size=X.shape)
    numeric = (error(X + 1e-6 * direction) - error(X - 1e-6 * direction)) / 2e-6
    assert_allclose((jax.grad(error)(X) * direction).sum(), numeric, rtol=1e-5)
