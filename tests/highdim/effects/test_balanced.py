import jax
import numpy as np
import pytest
from scipy.special import expit

import jaxmom as jm
from jaxmom import Status, core
from tests.core.cases import CHOSEN, DIRECTION, X, Y, among_nan, check_derivatives, numbers

pytestmark = pytest.mark.usefixtures("x64")

WIDE = np.random.default_rng(0).standard_normal((len(X), 100)) + np.outer(CHOSEN, np.ones(100)) / 4


def effect(X, y, treated=CHOSEN, **options):
    return core.treatment_effect(X, treated, y, observed=True, **options)


@pytest.mark.parametrize("design", [X, pytest.param(WIDE, marks=pytest.mark.exhaustive)])
def test_the_default_works_under_every_transformation(design):
    fit = jax.jit(lambda X, y: numbers(effect(X, y)))
    direction = np.resize(DIRECTION[0], design.shape), DIRECTION[1]
    check_derivatives(fit, (design, Y), direction)
    where, *padded = among_nan(design, Y, CHOSEN)
    batched = jax.vmap(lambda where, *data: numbers(effect(*data, where=where)))
    found = batched(*(x[None] for x in (where, *padded)))
    np.testing.assert_allclose(found[0], fit(design, Y), rtol=1e-7)


def test_the_estimate_is_a_sum_whose_weights_balance_every_column():
    weights = jax.grad(lambda y: effect(X, y).att.value)(Y)
    np.testing.assert_allclose(
        weights @ np.c_[np.ones(len(X)), X, CHOSEN], np.eye(8)[-1], atol=1e-12
    )
    treated = weights[CHOSEN == 1]
    fit = effect(X, Y)
    assert fit.overlap.effective_size[1, 0] == pytest.approx(1 / (treated**2).sum())
    before = (X[CHOSEN == 1].mean(0) - X[CHOSEN == 0].mean(0)) / X.std(0)
    np.testing.assert_allclose(fit.overlap.balance, [before, 0 * before, 0 * before], atol=1e-12)


def test_a_treatment_that_x_determines_is_not_identified():
    assert effect(np.c_[X[:, :-1], CHOSEN], Y).status == Status.NOT_IDENTIFIED


def simulate(gain, n, p, replicates, index=1.0, **options):
    """The average effect's errors, in standard errors, and the p-values for a straight line."""
    rng, found = np.random.default_rng(0), []
    for _ in range(replicates):
        X = rng.standard_normal((n, p))
        u = X.sum(1) / p**0.5
        treated = 1.0 * (rng.random(n) < expit(index * u - 0.5))
        fit = effect(X, u + treated * gain(u) + rng.standard_normal(n), treated, **options)
        found.append([(fit.ate.value - 1) / fit.ate.se, fit.linearity.p_value])
    return np.transpose(found)


@pytest.mark.parametrize(("n", "p"), [(300, 120), (150, 200)])
def test_gains_along_the_index_leave_little_bias(n, p):
    errors, p_values = simulate(lambda u: 1 + u / 2, n, p, 150)
    assert abs(errors.mean()) < 0.35 and np.mean(abs(errors) < 2) >= 0.92
    assert np.mean(p_values < 0.05) < 0.1


def test_a_curved_effect_is_covered_and_the_moments_report_it():
    errors, p_values = simulate(np.square, 1000, 100, 60, 1.5)
    assert np.mean(abs(errors) < 2) >= 0.9 and np.median(p_values) < 1e-4
    assert np.median(simulate(np.square, 1000, 100, 5, 1.5, method="moments")[1]) < 1e-4


@pytest.mark.parametrize("covariance", [None, jm.Known(1.0)], ids=["balanced", "moments"])
def test_a_fixed_covariate_removes_its_confounding_exactly(covariance):
    rng = np.random.default_rng(0)
    X, sex = rng.standard_normal((150, 200)), 1.0 * (rng.random(150) < 0.3)
    treated = 1.0 * (rng.random(150) < expit(2 * sex - 1))
    y = treated + X[:, 0] + rng.standard_normal(150)
    plain, moved = (
        effect(X, x, treated, adjust=sex, covariance=covariance) for x in (y, y + 9 * sex)
    )
    assert moved.ate.value == pytest.approx(float(plain.ate.value), abs=1e-8)
    assert moved.mean_control.value == pytest.approx(
        float(plain.mean_control.value + 9 * sex.mean())
    )
    naive = (y + 9 * sex) @ (treated / treated.sum() - (1 - treated) / (1 - treated).sum())
    assert moved.naive.value == pytest.approx(naive)


def test_the_bootstrap_agrees_with_the_closed_form():
    plain, drawn = (effect(X, Y, variance=x) for x in (None, jm.Bootstrap(2000)))
    assert drawn.ate.se == pytest.approx(float(plain.ate.se), rel=0.1)
    assert drawn.replicates.ate.std() == pytest.approx(float(drawn.ate.se), rel=0.01)
