"""`Panel`, and `SampleSplit`, which is two panels."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxmom as jm
from jaxmom import FullSample, Known, Panel, SampleSplit
from jaxmom.highdim.moments.evidence import evidence_of
from jaxmom.highdim.moments.rows import make_rows
from jaxmom.inference.student import student_quantile
from jaxmom.numerics.blocks import Source, as_matrix

pytestmark = pytest.mark.usefixtures("x64")

N, P, K = 61, 6, 40
ROWS = make_rows(N, None, float)


def sample():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(N + K, P)) @ rng.normal(size=(P, P)) + 3
    return rows[:N], rows[:N, :1] + rng.normal(size=(N, 1)), rows[N:]


def moments(strategy, X, W):
    return strategy.prepare(as_matrix(X), make_rows(len(X), None, W.dtype)).moments(W)


def with_inverse_wishart(rows, X, W):
    k, p = rows.shape
    return moments(Known(np.cov(rows.T) * (k - 1) / (k - p - 2)), X, W)


def test_a_panel_is_a_known_sigma_with_more_noise():
    X, W, rows = sample()
    found, known = moments(Panel(rows), X, W), with_inverse_wishart(rows, X, W)
    np.testing.assert_allclose(found.statistics.quadratic, known.statistics.quadratic)
    np.testing.assert_allclose(found.slopes.value, known.slopes.value)
    assert found.covariance.scalar("quadratic") > known.covariance.scalar("quadratic")


def test_a_split_averages_two_panels_that_share_the_odd_row():
    X, W, _ = sample()
    design = SampleSplit(3).prepare(as_matrix(X), ROWS)
    halves = [
        with_inverse_wishart(np.delete(X, half, 0), X[half], W[half])
        for half in np.asarray(design.members)
    ]
    found = design.moments(W)
    assert len(np.unique(design.members)) == N - 1
    np.testing.assert_allclose(found.statistics.mean, W.mean())
    np.testing.assert_allclose(
        found.statistics.quadratic, sum(half.statistics.quadratic for half in halves) / 2
    )
    np.testing.assert_allclose(found.slopes.value, sum(half.slopes.value for half in halves) / 2)


def test_the_seed_fixes_the_shuffle_at_either_precision():
    X = sample()[0]

    def members(seed, dtype):
        return (
            SampleSplit(seed).prepare(as_matrix(X.astype(dtype)), make_rows(N, None, dtype)).members
        )

    wide = members(7, np.float64)
    np.testing.assert_array_equal(members(jax.random.key(7), np.float64), wide)
    assert (members(8, np.float64) != wide).any()
    with jax.enable_x64(False):
        np.testing.assert_array_equal(members(7, np.float32), wide)


@pytest.mark.parametrize("name", ["Panel", "SampleSplit"])
def test_units_shifts_and_redundant_columns_change_nothing(name):
    X, W, rows = sample()
    units = 10.0 ** np.arange(-3, 3)

    def fit(change):
        return moments(Panel(change(rows)) if name == "Panel" else SampleSplit(), change(X), W)

    plain = fit(lambda x: x)
    changed = fit(lambda x: np.c_[(x + 1e6) * units, x[:, 0] - x[:, 1], np.ones(len(x))])
    np.testing.assert_allclose(changed.statistics.quadratic, plain.statistics.quadratic, rtol=1e-6)
    np.testing.assert_allclose(changed.covariance.matrix, plain.covariance.matrix, rtol=1e-5)
    np.testing.assert_allclose(changed.slopes.value[:P] * units, plain.slopes.value, rtol=1e-5)
    assert list(changed.slopes.kept) == [True] * P + [False] * 2


def variance_in_the_test(evidence, quadratic):
    variance = evidence.covariance.scalar("quadratic") * evidence.variance_ratio()(quadratic)
    return variance * (student_quantile(1.96, evidence.freedom()) / 1.96) ** 2


def simulate(name, designs=150, n=200, p=40):
    """Unit slopes on each of 8 columns in turn, with noise of variance 1."""

    @jax.jit
    def fit(X, Y, rows):
        strategy = {"Panel": Panel(rows), "SampleSplit": SampleSplit(), "Full": FullSample()}[name]
        rows = make_rows(n, None, float)
        found = jax.vmap(strategy.prepare(X, rows).moments)(Y.T[:, :, None])
        noise = jax.vmap(lambda slopes: slopes.noise.diagonal())(found.slopes)
        quadratic, error = found.statistics.quadratic[:, 0, 0], found.slopes.value - np.eye(8, p)
        return (
            quadratic,
            jax.vmap(lambda x: variance_in_the_test(evidence_of(rows, x), 1.0))(found),
            error[:, 8:],
            noise[:, 8:],
        )

    rng = np.random.default_rng(0)
    draws = rng.normal(size=(designs, n + 120, p))
    fits = [fit(x[:n], x[:n, :8] + rng.normal(size=(n, 8)), x[n:]) for x in draws]
    return map(np.concatenate, zip(*fits, strict=True))


@pytest.mark.parametrize("name", ["Panel", "SampleSplit"])
def test_the_estimates_are_unbiased_and_their_errors_calibrated(name):
    quadratic, variance, error, noise = simulate(name)
    assert quadratic.mean() == pytest.approx(1, abs=0.04)
    assert 0.93 <= np.mean(abs(quadratic - 1) <= 1.96 * variance**0.5) <= 0.98
    assert noise.mean() == pytest.approx(np.mean(error**2), rel=0.08)


def test_the_full_sample_has_a_third_of_the_splits_error():
    split, full = (list(simulate(name, designs=10, p=80))[2] for name in ("SampleSplit", "Full"))
    assert np.mean(split**2) > 3 * np.mean(full**2)


def test_the_host_matches_a_panels_columns_by_name():
    X, W, rows = sample()
    X, rows = (pd.DataFrame(x, columns=list("abcdef")) for x in (X, rows))
    fit = jm.glm(X, W[:, 0], link="identity", covariance=Panel(rows[list("fedcba")], refine=False))
    expected = moments(Panel(rows), X.to_numpy(), W).statistics.quadratic[0, 0]
    assert fit.moment == pytest.approx(expected)


class Unread(Source):
    shape, dtype = (N, P), np.dtype(float)
    rows = columns = None


@pytest.mark.parametrize(
    ("strategy", "X", "message"),
    [
        (Panel(np.ones((K, P + 1))), np.ones((N, P)), "same columns"),
        (Panel(np.ones(K)), np.ones((N, P)), "same columns"),
        (Panel(np.ones((P + 4, P))), np.ones((N, P)), "at least 11 rows"),
        (SampleSplit(), np.ones((N, 26)), "at least 62 rows.*FullSample"),
        (SampleSplit(seed=0.5), np.ones((N, P)), "integer"),
        (SampleSplit(), Unread(), "cannot stream"),
    ],
)
def test_impossible_settings_are_refused(strategy, X, message):
    with pytest.raises(ValueError, match=message):
        strategy.prepare(as_matrix(X), ROWS)


@pytest.mark.parametrize("strategy", [Panel(sample()[2]), SampleSplit()], ids=["Panel", "Split"])
def test_a_response_that_repeats_another_changes_nothing(strategy):
    X, W, _ = sample()
    alone, both = moments(strategy, X, W), moments(strategy, X, np.c_[W, 3 - 2 * W])
    np.testing.assert_allclose(
        both.statistics.quadratic, alone.statistics.quadratic * np.array([[1, -2], [-2, 4]])
    )
    np.testing.assert_allclose(
        both.covariance.block("quadratic")[0, 0], alone.covariance.scalar("quadratic"), rtol=1e-4
    )
