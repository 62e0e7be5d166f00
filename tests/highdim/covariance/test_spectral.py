import functools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import optimize
from scipy.special import expit

import jaxmom as jm
from jaxmom import Spectral, Status, core
from jaxmom.highdim.moments.rows import make_rows
from jaxmom.numerics.blocks import Source, as_matrix
from jaxmom.numerics.linalg import eigenpairs

pytestmark = pytest.mark.usefixtures("x64")

N, P = 60, 90
ROWS = make_rows(N, None, float)


def sample(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, P)) + rng.normal(size=(N, 3)) @ rng.normal(size=(3, P)) / 2
    return X, (X @ rng.normal(size=P) / P**0.5 + rng.normal(size=N))[:, None]


def numbers(X, W):
    design = Spectral().prepare(as_matrix(X), ROWS)
    both = design.moments(W), design.lower_bound().moments(W)
    return ravel_pytree([(x.statistics.quadratic, x.covariance) for x in both])[0]


class Blocks(Source):
    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def rows(self, size):
        raise AssertionError("Spectral should read by columns")

    def columns(self, size):
        return (self.values[:, start : start + 30] for start in range(0, self.shape[1], 30))


def test_the_bound_is_the_ridge_formula_and_fixed_covariates_are_projected_out():
    X, W = sample()
    W = W + 5 * (np.arange(N) == 0)[:, None]
    covariates = np.random.default_rng(1).normal(size=(N, 2))
    rows = make_rows(N, covariates, np.float64)
    complement = np.linalg.svd(np.c_[np.ones(N), covariates])[0][:, 3:]
    Z, w = complement.T @ X, complement.T @ W[:, 0]
    Z /= np.sqrt((Z**2).mean(0))
    inverse = np.linalg.inv(Z @ Z.T / P + 0.1 * np.eye(N - 3))

    design = Spectral().prepare(as_matrix(X), rows)
    np.testing.assert_allclose(design.basis.values, np.linalg.eigvalsh(Z @ Z.T / P))
    np.testing.assert_allclose(
        design.lower_bound().moments(W).statistics.quadratic[0, 0],
        w @ w / (N - 3) - w @ inverse @ w / np.trace(inverse),
    )


def test_units_shifts_and_constant_columns_change_nothing():
    X, W = sample()
    rng = np.random.default_rng(1)
    moved = (X + rng.choice([1, 50, 1e9], P)) * 10.0 ** rng.integers(-9, 9, P)
    np.testing.assert_allclose(numbers(moved, W + 100), numbers(X, W), rtol=1e-4)
    padded = np.c_[X, np.tile([0, 1, 0.1], (N, 30))]
    np.testing.assert_allclose(numbers(padded, W), numbers(X, W))
    assert (
        list(Spectral().prepare(as_matrix(padded), ROWS).describe().kept)
        == [True] * P + [False] * P
    )


def test_repeated_columns_and_rows_are_harmless():
    X, W = sample()
    np.testing.assert_allclose(numbers(np.c_[X, X], W), numbers(X, W))
    X[:10] = X[10:20]
    assert Spectral().prepare(as_matrix(X), ROWS).describe().rank == N - 11
    assert np.isfinite(numbers(X, W)).all()


def test_a_source_of_int8_blocks_equals_the_array():
    genotypes, W = np.random.default_rng(0).integers(0, 3, (N, P), np.int8), sample()[1]
    np.testing.assert_allclose(numbers(Blocks(genotypes), W), numbers(1.0 * genotypes, W))


@pytest.mark.parametrize("order", "CF")
def test_a_borrowed_array_gives_numpys_eigenvalues(order):
    X = np.asarray(np.random.default_rng(0).integers(0, 3, (400, 5300), np.int8), order=order)
    Z = (X - X.mean(0)) / X.std(0, ddof=1)
    design = Spectral().prepare(as_matrix(X), make_rows(400, None, float))
    np.testing.assert_allclose(design.basis.values, np.linalg.eigvalsh(Z @ Z.T / 5300)[1:])


def test_a_linear_map_of_dependent_responses_maps_the_moments():
    X, y = sample()
    W = np.c_[y, y > 0, y**2, np.zeros(N)]
    mixing = np.array([[1, 0, 3, 1], [0, 1, 100, 0], [0, 0, 1, -2], [0, 0, 0, 1.0]])
    design = Spectral().prepare(as_matrix(X), ROWS)
    plain, mixed = design.moments(W), design.moments(W @ mixing)
    pairs = np.kron(mixing, mixing)
    np.testing.assert_allclose(
        mixed.statistics.quadratic, mixing.T @ plain.statistics.quadratic @ mixing
    )
    np.testing.assert_allclose(
        np.diag(mixed.covariance.block("quadratic")),
        np.diag(pairs.T @ plain.covariance.block("quadratic") @ pairs),
        rtol=1e-3,
    )


def test_the_gradient_is_exact_where_null_eigenvalues_repeat():
    X, W = sample()
    X = X[:, :20]
    total = jax.jit(jax.value_and_grad(lambda X: numbers(X, W).sum()))
    direction = np.random.default_rng(1).normal(size=X.shape)
    above, below = (total(X + step * direction)[0] for step in (1e-5, -1e-5))
    np.testing.assert_allclose((total(X)[1] * direction).sum(), (above - below) / 2e-5, rtol=1e-5)
    groups = np.eye(20)[np.r_[np.arange(20), np.arange(40) % 10]]
    assert np.isfinite(total(groups)[1]).all()


def test_eigenpairs_are_differentiated_rightly_outside_a_jitted_vmap():
    matrices, changes = (x + x.mT for x in np.random.default_rng(0).normal(size=(2, 3, 3, 3)))

    def exponential(decompose, matrices):
        values, vectors = jax.jit(jax.vmap(decompose))(matrices)
        return vectors * jax.numpy.exp(values)[:, None] @ vectors.mT

    found, expected = (
        jax.jvp(functools.partial(exponential, decompose), (matrices,), (changes,))
        for decompose in (eigenpairs, jax.numpy.linalg.eigh)
    )
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("X", [np.ones((N, P)), np.eye(N, P)], ids=["constant", "orthogonal"])
def test_equal_eigenvalues_identify_nothing(X):
    assert Spectral().prepare(as_matrix(X), ROWS).moments(sample()[1]).status == (
        Status.NOT_IDENTIFIED
    )


def test_too_few_rows_are_refused():
    with pytest.raises(ValueError, match="at least 4 rows"):
        core.glm(np.eye(3, 9), np.arange(3.0), link=core.identity, covariance=Spectral())


def test_the_joint_covariance_matches_simulation():
    n, p, rng = 120, 150, np.random.default_rng(0)

    @jax.jit
    def fit(X, Y):
        design = Spectral().prepare(X, make_rows(n, None, float))
        moments = jax.vmap(design.moments)(Y.T[:, :, None])
        found = moments.statistics
        return found.spread[:, 0, 0], found.quadratic[:, 0, 0], moments.covariance.matrix[:, 1:, 1:]

    designs = rng.normal(size=(40, n, p))
    fits = [fit(X, X[:, :25] + rng.normal(size=(n, 25))) for X in designs]
    spread, quadratic, covariance = map(np.concatenate, zip(*fits, strict=True))
    assert quadratic.mean() == pytest.approx(1, abs=0.06)
    np.testing.assert_allclose(covariance.mean(0), np.cov(spread, quadratic), rtol=0.25)


def test_pure_noise_gives_a_signal_with_an_interval():
    rng = np.random.default_rng(0)
    fit = jm.glm(sample()[0], rng.integers(0, 2, (N, 40)))
    low, high = fit.signal.interval()
    assert (fit.signal.value >= 0).all() and (high >= low).all() and np.isfinite(fit.moment).all()
    assert np.mean(low == 0) >= 0.9


def test_the_bound_holds_where_the_index_splits_the_rows_in_two():
    n, p, rng = 400, 450, np.random.default_rng(0)
    side = np.resize([-1.0, 1.0], n)
    X = rng.normal(size=(n, p)) + np.outer(side, rng.normal(size=p)) / 2
    y = rng.random((n, 40)) < expit(2 * side)[:, None]
    bound = core.glm(X, 1.0 * y, covariance=Spectral()).signal_lower_bound
    assert np.mean(bound.interval()[0] <= 4) >= 0.95
    assert 1 < np.median(bound.value) < 4.4


def test_the_signal_is_right_on_wheat(outside_data):
    X, rng = np.load(outside_data / "designs/wheat.npz")["X"], np.random.default_rng(0)
    index = (X - X.mean(0)) / X.std(0) @ rng.normal(size=(X.shape[1], 100))
    y = rng.random(index.shape) < expit(index / index.std(0))
    signal = core.glm(X, 1.0 * y, covariance=Spectral()).signal
    low, high = signal.interval()
    assert 0.85 < np.median(signal.value) < 1.18
    assert np.mean((low <= 1) & (high >= 1)) >= 0.9


def test_slopes_and_their_errors_are_those_of_generalised_least_squares():
    X, W = sample()
    design = Spectral().prepare(as_matrix(X), ROWS)
    moments = design.moments(W)
    slopes, Z = design.slopes(moments, True), (X - X.mean(0)) / X.std(0, ddof=1)
    assert not moments.leading.crowded
    noise, each = slopes.noise, slopes.noise.prior
    others = [each * np.delete(Z, j, 1) @ np.delete(Z, j, 1).T for j in range(3)]

    def information(level):
        return Z[:, 0] @ np.linalg.solve(level * np.eye(N) + each * Z @ Z.T, Z[:, 0])

    level = optimize.brentq(lambda x: information(x) - noise.information[0], 1e-3, 10)
    for j, random in enumerate(others):
        solved = np.linalg.solve(level * np.eye(N) + random, Z[:, j])
        scale, precision = X[:, j].std(ddof=1), solved @ Z[:, j]
        assert slopes.value[j] == pytest.approx(float(solved @ W[:, 0] / precision / scale))
        assert noise.diagonal()[j] == pytest.approx(1 / precision / scale**2)


def test_the_error_of_a_sum_allows_for_the_columns_correlation():
    X, W = sample()
    X[:, 1] = X[:, 0]
    design = Spectral().prepare(as_matrix(X), ROWS)
    noise = design.slopes(design.moments(W), True).noise
    alone, total = (noise.quadratic(1.0 * (np.arange(P) < k)) for k in (1, 2))
    assert alone == pytest.approx(float(noise.diagonal()[0]))
    # Both copies estimate their own coefficient plus a share of the other's.
    assert total == pytest.approx(float(4 * alone - 2 * noise.prior * noise.scales[0] ** 2))


def test_the_order_of_the_rows_and_the_labels_change_nothing():
    X, W = sample()
    y, order = 1.0 * (W[:, 0] > 0), np.random.default_rng(0).permutation(N)
    fits = [jm.glm(*data) for data in ((X, y), (X[order], y[order]), (X, 1 - y))]
    assert fits[0].method.index_shape
    np.testing.assert_allclose([fit.signal.value for fit in fits], fits[0].signal.value, rtol=1e-6)
