"""`where=` in the classical estimators."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmom as jm
from jaxmom import core
from tests.core.cases import N, X, Y, among_nan

pytestmark = pytest.mark.usefixtures("x64")

GROUPS, WEIGHTS = np.arange(N) // 4 * 1.0, np.linspace(1, 3, N)


def line(theta, row):
    x, y = row
    return (y - theta[0] - theta[1] * x[0]) * jnp.append(x[:2], 1)


FITS = {
    "clusters": lambda X, y, k, w, **rows: core.regress(X, y, clusters=k, weights=w, **rows),
    "model": lambda X, y, k, w, **rows: core.regress(
        None, y, endogenous=X[:, 0], instruments=X[:, 1:], variance="model", **rows
    ),
    "lags": lambda X, y, k, w, **rows: core.gmm(line, (X, y), [0.0, 0.0], lags=3, **rows),
    "family": lambda X, y, k, w, **rows: core.fit_family("normal", y, variance="model", **rows),
    "matching": lambda X, y, k, w, **rows: core.match_moments(jnp.square, jnp.exp, y, 0.0, **rows),
}


def numbers(fit):
    strength = fit.diagnostics.instrument_strength
    return np.hstack(jax.tree.leaves((fit.params, fit.j_test.statistic, strength)))


@pytest.mark.parametrize("name", FITS)
def test_a_masked_fit_equals_the_fit_of_its_rows(name):
    where, *padded = among_nan(X, Y, GROUPS, WEIGHTS)
    expected = FITS[name](X, Y, GROUPS, WEIGHTS)
    assert expected.status == jm.Status.OK
    np.testing.assert_allclose(numbers(FITS[name](*padded, where=where)), numbers(expected), 1e-8)


def test_the_bootstraps_of_subgroups_run_under_one_vmap():
    x = np.random.default_rng(0).exponential(size=600)
    groups = np.stack([np.arange(600) % 3 == 0, np.arange(600) % 3 > 0])
    rate = jax.vmap(
        lambda where: core.fit_family("exponential", x, where=where, variance=jm.Bootstrap())
    )(groups).params["rate"]
    for k, own in enumerate(x[where] for where in groups):
        assert rate.value[k] == pytest.approx(1 / own.mean())
        assert rate.se[k] == pytest.approx(own.std() / own.mean() ** 2 / len(own) ** 0.5, rel=0.08)
