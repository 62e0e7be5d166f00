import itertools

import jax
import numpy as np
import pytest
from numpy.polynomial import chebyshev, polynomial
from scipy.linalg import toeplitz

import jaxmom as jm
from jaxmom import Chebyshev, Status
from jaxmom.highdim.covariance.chebyshev.eigenvalue_bounds import estimate_spectrum
from jaxmom.highdim.covariance.chebyshev.polynomial import inverse_polynomials
from jaxmom.highdim.moments.rows import make_rows
from jaxmom.numerics.blocks import as_matrix

pytestmark = pytest.mark.usefixtures("x64")

N, P = 200, 240
ROWS = make_rows(N, None, float)


def rows(correlation, rng):
    root = np.linalg.cholesky(toeplitz(correlation ** np.arange(P)))
    return rng.normal(size=(N, P)) @ root.T + 2


def sample(correlation=1 / 3):
    rng = np.random.default_rng(0)
    X = rows(correlation, rng)
    return X, X[:, :1] + rng.normal(size=(N, 1))


def moments(strategy, X, W):
    return strategy.prepare(as_matrix(X), make_rows(len(X), None, float)).moments(W)


def test_the_residual_is_a_scaled_chebyshev_polynomial():
    coefficients, bias = jax.jit(inverse_polynomials, static_argnums=2)(0.5, 2.0, 5)
    x = np.linspace(0.5, 2, 101)
    for degree in range(6):
        expected = chebyshev.Chebyshev.basis(degree + 1, domain=(0.5, 2))
        residual = 1 - x * polynomial.polyval(x, coefficients[degree])
        np.testing.assert_allclose(residual, expected(x) / expected(0), atol=1e-12)
        assert bias[degree] == pytest.approx(abs(residual).max())


def test_the_estimates_equal_brute_force_chains():
    rng = np.random.default_rng(0)
    X, W = rng.normal(size=(10, 4)) + 1, rng.normal(size=(10, 1))
    found = moments(Chebyshev(2, (0.5, 2)), X, W)

    centred = np.c_[X, W] - np.c_[X, W].mean(0)
    independent = centred[:-1] - centred[-1] / (10**0.5 + 1)
    Z, w = independent[:, :-1], independent[:, -1]

    def chain(order):
        tuples = np.array(list(itertools.permutations(range(9), order)))
        weight = w[tuples[:, 0]] * (Z @ Z.T)[tuples[:, :-1], tuples[:, 1:]].prod(1)
        return (weight * w[tuples[:, -1]]).mean(), (weight[:, None] * Z[tuples[:, -1]]).mean(0)

    residual = chebyshev.Chebyshev.basis(3, domain=(0.5, 2)).convert(kind=polynomial.Polynomial)
    terms = list(enumerate(-residual.coef[1:] / residual.coef[0]))
    np.testing.assert_allclose(
        found.statistics.quadratic, sum(c * chain(power + 2)[0] for power, c in terms)
    )
    np.testing.assert_allclose(
        found.slopes.value, sum(c * chain(power + 1)[1] for power, c in terms)
    )
    assert found.bias == pytest.approx(1 / abs(residual.coef[0]))


def test_units_shifts_and_constant_columns_change_nothing():
    X, W = sample()
    X[:, -1] = 7
    units = 10.0 ** np.random.default_rng(1).integers(-6, 6, P)
    plain, moved = moments(Chebyshev(), X, W), moments(Chebyshev(), (X + 1e6) * units, W + 50)
    np.testing.assert_allclose(moved.statistics.quadratic, plain.statistics.quadratic, rtol=1e-6)
    np.testing.assert_allclose(moved.covariance.matrix, plain.covariance.matrix, rtol=1e-6)
    np.testing.assert_allclose(moved.slopes.value * units, plain.slopes.value, atol=1e-7)
    assert list(plain.slopes.kept) == [True] * (P - 1) + [False]


@pytest.mark.parametrize(
    "values",
    [np.ones(P), np.linspace(0.4, 1.6, P), np.repeat([1, 4.0], P // 2), np.r_[np.ones(P - 1), 6]],
    ids=["equal", "even", "two clusters", "one spike"],
)
def test_the_estimated_range_is_close_to_the_true_one(values):
    designs = np.random.default_rng(0).normal(size=(9, N, P)) * values**0.5
    found = [jax.jit(estimate_spectrum)(Z @ Z.T, float(N), float(P)) for Z in designs]
    low, high = np.median([(x.low, x.high) for x in found], axis=0)
    assert 0.5 <= low / values.min() <= 1.2 and 0.9 <= high / values.max() <= 2.6


def test_a_wide_spectrum_is_a_status_in_the_core_and_an_error_on_the_host():
    X, W = sample(correlation=0.9)
    assert moments(Chebyshev(), X, W).status == Status.SPECTRUM_TOO_WIDE
    with pytest.raises(jm.InputError, match="Spectral"):
        jm.glm(X, W[:, 0], link="identity", covariance=Chebyshev())


def test_resolving_fixes_the_degree_that_the_core_would_choose():
    X, W = sample()
    resolved = Chebyshev().resolve(X, ROWS, None)
    assert resolved.degree in (1, 2, 3)
    np.testing.assert_allclose(
        moments(resolved, X, W).covariance.matrix, moments(Chebyshev(), X, W).covariance.matrix
    )


def test_the_estimated_spectrum_leaves_the_gradient_exact():
    X, W = (x[:40, :10] for x in sample())

    def total(X):
        found = moments(Chebyshev(), X, W)
        return (
            found.statistics.quadratic.sum()
            + found.covariance.matrix.sum()
            + found.slopes.value.sum()
        )

    direction, both = (
        np.random.default_rng(1).normal(size=X.shape),
        jax.jit(jax.value_and_grad(total)),
    )
    above, below = (both(X + step * direction)[0] for step in (1e-6, -1e-6))
    np.testing.assert_allclose((both(X)[1] * direction).sum(), (above - below) / 2e-6, rtol=1e-5)
    ones = np.ones((40, 1), np.float32)
    single = jax.eval_shape(
        lambda X: Chebyshev().prepare(X, make_rows(40, None, np.float32)).moments(ones),
        X.astype(np.float32),
    )
    assert np.float64 not in {leaf.dtype.type for leaf in jax.tree.leaves(single)}


def test_a_stated_spectrum_is_checked_against_the_data():
    X = as_matrix(sample()[0])
    assert Chebyshev(2, (0.5, 2)).resolve(X, ROWS, None) == Chebyshev(2, (0.5, 2))
    for wrong in [(0.9, 1.1), (2, 8), (0.1, 0.4), (0.01, 10)]:
        with pytest.raises(ValueError, match="contradict"):
            Chebyshev(2, wrong).resolve(X, ROWS, None)


def test_a_strong_linear_signal_is_calibrated():
    @jax.jit
    def fit(X, Y):
        found = jax.vmap(Chebyshev(2, (0.5, 2)).prepare(X, ROWS).moments)(Y.T[:, :, None])
        noise = jax.vmap(lambda slopes: slopes.noise.diagonal())(found.slopes)
        return (
            found.statistics.quadratic[:, 0, 0],
            jax.vmap(lambda x: x.scalar("quadratic"))(found.covariance),
            noise,
            found.slopes.value,
        )

    rng, sigma = np.random.default_rng(0), toeplitz(3.0 ** -np.arange(P))
    alpha = rng.normal(size=(P, 20))
    alpha *= 3 / np.sqrt((alpha * (sigma @ alpha)).sum(0))
    designs = [rows(1 / 3, rng) for _ in range(25)]
    fits = [fit(X, X @ alpha + rng.normal(size=(N, 20))) for X in designs]
    quadratic, variance, noise, slopes = map(np.array, zip(*fits, strict=True))
    assert quadratic.mean() == pytest.approx(9, rel=0.075)
    assert 0.9 < variance.mean() ** 0.5 / quadratic.std() < 1.2
    assert 0.93 < np.mean(abs(slopes - alpha.T) <= 1.96 * noise**0.5) < 0.97


@pytest.mark.parametrize(
    ("strategy", "n", "message"),
    [
        *((Chebyshev(degree), N, "degree must") for degree in (-1, 6, 1.5, "2")),
        *((Chebyshev(spectrum=s), N, "spectrum must") for s in [(0, 1), (2, 1), 3, (1, np.nan)]),
        (Chebyshev(), 9, "at least 10 rows"),
    ],
)
def test_impossible_settings_are_refused(strategy, n, message):
    with pytest.raises(ValueError, match=message):
        strategy.prepare(as_matrix(np.ones((n, 3))), make_rows(n, None, float))
