"""The core: transformations, derivatives, statuses and covariances."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize

from jaxmom import core
from jaxmom.classical.averages import average, differentiate_rows
from jaxmom.core import Status
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.sandwich import Sampling, clusterings

pytestmark = pytest.mark.usefixtures("x64")


def counts(theta, row):
    y, x = row
    return (y - jnp.exp(theta[0] + theta[1] * x)) * jnp.array([1, x, x * x])


def draw(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    return rng.poisson(np.exp(0.5 + 0.3 * x)) * 1.0, x


def gamma(theta, x):
    return x - theta[0] * theta[1], x * x - theta[0] * (theta[0] + 1) * theta[1] ** 2


@pytest.mark.parametrize("weighting", ["iterated", "two-step", "cue", "fixed", "exact"])
def test_derivatives_match_finite_differences(weighting):
    y, x = draw(80)
    direction = np.random.default_rng(1).normal(size=80)

    @jax.jit
    def outputs(t):
        # t moves the data, the weight matrix, and a number that the moments close over.
        def moments(theta, row):
            return counts(theta * (1 + t), row)[: 2 if weighting == "exact" else 3]

        scheme = {"fixed": jnp.diag(jnp.array([1, 2 + t, 3])), "exact": "iterated"}
        fit = core.gmm(
            moments, (y, x + t * direction), [0, 0], weighting=scheme.get(weighting, weighting)
        )
        return jnp.hstack([fit.params.value, fit.params.se, fit.j_test.statistic])

    mode = jax.jacrev if weighting in ("two-step", "exact") else jax.jacfwd
    both = jax.jit(lambda t: mode(lambda t: (outputs(t),) * 2, has_aux=True)(t))
    difference = (both(1e-4)[1] - both(-1e-4)[1]) / 2e-4
    np.testing.assert_allclose(both(0.0)[0], difference, rtol=1e-4, atol=1e-5)


def test_differentiating_a_batch_of_fits_mixes_no_axes():
    # The batch is as long as the parameters and the moments, so a transposition would not raise.
    def outputs(x):
        fit = core.gmm(gamma, x, [2.0, 1.0])
        return jnp.hstack([fit.params.value, fit.params.se])

    batch = jax.jit(jax.vmap(outputs))
    x, direction = np.random.default_rng(0).gamma(3, size=(2, 2, 20))
    both = jax.jit(lambda x: jax.jvp(batch, (x,), (direction,)))
    difference = (both(x + 1e-5 * direction)[0] - both(x - 1e-5 * direction)[0]) / 2e-5
    np.testing.assert_allclose(both(x)[0][:, 0], x.mean(1) ** 2 / x.var(1))
    np.testing.assert_allclose(both(x)[1], difference, rtol=1e-4)


def test_second_derivatives_of_a_family():
    x = np.array([1.0, 2.0, 6.0])
    hessian = jax.jit(jax.hessian(lambda x: core.fit_family("exponential", x).params.value["rate"]))
    np.testing.assert_allclose(hessian(x), np.full((3, 3), 2 * 3 / x.sum() ** 3))


def test_just_identified_fits_depend_on_neither_units_nor_start():
    rng = np.random.default_rng(0)
    units = np.r_[1, 1e6, 10 ** rng.uniform(-6, 9, 38)]
    starts = np.r_[np.ones((2, 2)), 10 ** rng.uniform(-0.5, 1, (38, 2))]
    fit = jax.jit(jax.vmap(lambda c, s: core.gmm(gamma, c * np.array([2, 4, 9]), s)))(units, starts)
    assert (fit.status == Status.OK).all()
    np.testing.assert_allclose(fit.params.value[:, 0], 75 / 26, rtol=1e-10)
    np.testing.assert_allclose(fit.params.value[:, 1] / units, 26 / 15, rtol=1e-10)
    np.testing.assert_allclose(fit.params.se[:, 0], fit.params.se[0, 0], rtol=1e-5)


@pytest.mark.parametrize("weighting", ["iterated", "cue"])
def test_efficient_fits_depend_on_neither_units_nor_start(weighting):
    y, x = draw(80)

    def fit(y_unit, x_unit, start):
        found = core.gmm(counts, (y * y_unit, x * x_unit), np.array(start), weighting=weighting)
        assert found.status == Status.OK
        (level, slope), se = np.asarray(found.params.value), np.asarray(found.params.se)
        return [level - np.log(y_unit), slope * x_unit, se[1] * x_unit, found.j_test.statistic]

    plain = fit(1, 1, [0.0, 0.0])
    for case in [(1e6, 1, [0.0, 0]), (1e-4, 1e5, [0.0, 0]), (1, 1e-6, [3.0, 9]), (1, 1, [-4.0, 2])]:
        np.testing.assert_allclose(fit(*case), plain, rtol=1e-6)
    if weighting == "cue":

        def objective(theta):
            g = (y - np.exp(theta[0] + theta[1] * x)) * np.array([x**0, x, x * x])
            return g.sum(1) @ np.linalg.solve(g @ g.T, g.sum(1))

        best = optimize.minimize(objective, [0.5, 0.3], method="Nelder-Mead", tol=1e-12)
        np.testing.assert_allclose([*best.x, best.fun], np.array(plain)[[0, 1, 3]], rtol=1e-6)


@pytest.mark.parametrize("weighting", ["iterated", "two-step", np.eye(3)], ids=["i", "2", "fixed"])
def test_each_failure_has_its_status_and_leaves_its_neighbours_alone(weighting):
    def moments(theta, row):
        y, x, z = row
        return (y - jnp.exp(theta[0] + theta[1] * x)) * z

    y, x = draw(80)
    z = np.c_[x**0, x, x * x]
    cases = [
        (Status.OK, (y, x, z)),
        (Status.NOT_IDENTIFIED, (y, np.full(80, 0.3), z)),
        (Status.REDUNDANT_MOMENTS, (y, x, np.c_[x**0, x, 0.7 - 0.1 * x])),
        (Status.NOT_FINITE, (np.r_[np.nan, y[1:]], x, z)),
        (None, (0 * y, x, z)),
    ]
    batch = jax.tree.map(lambda *parts: np.stack(parts), *(data for _, data in cases))
    fit = jax.jit(jax.vmap(lambda data: core.gmm(moments, data, [0, 0], weighting=weighting)))(
        batch
    )
    assert fit.status[:4].tolist() == [status for status, _ in cases[:4]]
    assert fit.status[4] in (Status.OUT_OF_RANGE, Status.NOT_CONVERGED)
    assert np.isfinite(fit.params.se[0]).all() and np.isnan(fit.params.value[1:]).all()


def test_separation_is_never_converged():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=60), (rng.random(60) < 0.5) * 1.0
    group = np.arange(60) < 6
    designs = np.array([np.c_[x**0, column] for column in (x, x, group, ~group, group)])
    outcomes = np.array([y, x > 0, np.where(group, 1, y), np.where(group, 1, y), y * ~group])

    def fit(X, y):
        return core.gmm(lambda b, row: core.glm_score(core.probit, b, *row), (X, y), [0, 0]).status

    status = jax.jit(jax.vmap(fit))(designs, outcomes)
    assert status[0] == Status.OK and (status[1:] > Status.SATURATED).all()


def test_running_out_of_steps_is_not_converged():
    assert (
        core.gmm(gamma, np.array([2e6, 4e6, 9e6]), [1, 1], max_steps=3).status
        == Status.NOT_CONVERGED
    )


def test_float32_is_kept_and_integers_are_promoted():
    y, x = draw(80)
    single = core.gmm(counts, (y.astype(np.int32), x.astype(np.float32)), np.zeros(2))
    double = core.gmm(counts, (y, x), np.zeros(2))
    floats = [leaf for leaf in jax.tree.leaves(single) if leaf.dtype.kind == "f"]
    assert {leaf.dtype for leaf in floats} == {np.dtype(np.float32)}
    np.testing.assert_allclose(single.params.value, double.params.value, rtol=1e-4)
    np.testing.assert_allclose(single.params.se, double.params.se, rtol=1e-3)


@pytest.mark.parametrize("kind", ["rows", "clusters", "lags"])
@pytest.mark.parametrize("width", [6, 2**14], ids=["whole", "blocks"])
def test_averages_match_their_definitions(kind, width):
    n, rng, theta = 1031, np.random.default_rng(0), np.array([0.2, 0.1])
    (y, x), weights = draw(n), rng.random(n)
    labels = np.arange(n) % 50 if kind == "clusters" else np.arange(n)
    repeats = np.ones(n) if kind == "lags" else rng.poisson(1, n) * 1.0
    sampling = Sampling(
        n, weights, clusterings(labels) * (kind == "clusters"), repeats, center=True
    )
    if kind == "lags":
        sampling = dataclasses.replace(sampling, lags=3, counts=None)
    found = jax.jit(lambda s: average(differentiate_rows(counts, theta), (y, x), s, width))(
        sampling
    )

    z, fitted = np.c_[x**0, x, x * x], np.exp(theta[0] + theta[1] * x)
    g, masses = (y - fitted)[:, None] * z, weights * repeats[labels]
    mean = masses @ g / masses.sum()
    kernel = (labels[:, None] == labels) * repeats[labels]
    if kind == "lags":
        kernel = np.maximum(1 - abs(labels[:, None] - labels) / 4, 0)
    u = (g - mean) * weights[:, None] / masses.sum()
    np.testing.assert_allclose(found.mean, mean)
    np.testing.assert_allclose(found.jacobian, -(z.T * masses * fitted) @ z[:, :2] / masses.sum())
    np.testing.assert_allclose(found.covariance, u.T @ kernel @ u)


def test_weights_and_clusters_match_statsmodels():
    rng = np.random.default_rng(0)
    X, y = np.c_[np.ones(90), rng.normal(size=(90, 7))], rng.normal(size=90)
    weights, labels = rng.random(90), 1000 * rng.integers(20, size=90)
    fit = core.gmm(
        lambda b, row: core.least_squares(b, *row),
        (X, y),
        np.zeros(8),
        weights=7 * weights,
        clusters=labels,
    )
    peer = sm.WLS(y, X, weights).fit(
        cov_type="cluster", cov_kwds={"groups": labels, "use_correction": False}
    )
    np.testing.assert_allclose(fit.params.value, peer.params)
    np.testing.assert_allclose(fit.covariance, peer.cov_params())
    test, expected = fit.wald(lambda b: b[1:3] - 0.1), peer.wald_test("x1=.1, x2=.1", scalar=True)
    assert test.df == 2
    np.testing.assert_allclose(
        [test.statistic, test.p_value], [expected.statistic, expected.pvalue]
    )


def test_each_bootstrap_replicate_is_a_fit_to_resampled_clusters():
    (y, x), labels, bootstrap = draw(80), np.arange(80) // 2, Bootstrap(400, seed=3)
    fit = core.gmm(counts, (y, x), np.zeros(2), clusters=labels, variance=bootstrap)
    drawn = np.asarray(
        Sampling(80, clusters=clusterings(labels)).resample(bootstrap.keys()[5], float).counts
    )
    assert drawn[:40].sum() == 40 and not drawn[40:].any()
    rows = np.flatnonzero(labels == np.repeat(np.arange(80), drawn.astype(int))[:, None]) % 80
    again = core.gmm(counts, (y[rows], x[rows]), np.zeros(2), clusters=labels)
    np.testing.assert_allclose(fit.replicates[5], again.params.value, rtol=1e-6)
    kept = np.asarray(fit.replicates)[np.isfinite(fit.replicates).all(1)]
    assert len(kept) == 400 - fit.failed_replicates > 390
    np.testing.assert_allclose(fit.covariance, np.cov(kept.T))


def test_j_is_chi_square_and_intervals_cover():
    samples = jax.tree.map(lambda *parts: np.stack(parts), *(draw(1000, s) for s in range(1000)))
    fit = jax.jit(jax.vmap(lambda data: core.gmm(counts, data, np.zeros(2))))(samples)
    low, high = jax.device_get(fit.params).interval()
    assert (fit.status == Status.OK).all()
    assert 0.03 < (jax.device_get(fit.j_test).p_value < 0.05).mean() < 0.08
    assert 0.92 < ((low[:, 1] < 0.3) & (high[:, 1] > 0.3)).mean() < 0.97
