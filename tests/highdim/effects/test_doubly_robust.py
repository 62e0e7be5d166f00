import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import expit

from jaxmom import Bootstrap, Status, core
from jaxmom.classical.conditions import glm_score
from tests.highdim.gradients import check_gradient

pytestmark = pytest.mark.usefixtures("x64")

N = 4000


def draw(seed, bend_treatment=0.0, bend_outcome=0.0):
    """Skewed and binary covariates, and an effect of 2. A bend makes that model wrong."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.exponential(size=N), rng.random(N) < 0.3, rng.uniform(-2, 2, N)])
    square = X[:, 2] ** 2
    treated = (rng.random(N) < expit(X @ [0.5, 1, 0.3] - 1 + bend_treatment * square)).astype(float)
    y = 5 + 2 * treated + X @ [1, 2, 1] + bend_outcome * square + rng.standard_normal(N)
    return X, treated, np.where(rng.random(N) < expit(1 + X @ [0.5, 0, -0.4]), y, np.nan)


def effect(*data):
    return core.treatment_effect(*data, method="doubly_robust")


def test_it_is_augmented_weighting_on_the_fits_of_statsmodels():
    X, treated, y = draw(0)
    design, seen = sm.add_constant(X), ~np.isnan(y)
    propensity = sm.Logit(treated, design).fit(disp=0).predict(design)
    means = []
    for arm, chance in ((treated == 1, propensity), (treated == 0, 1 - propensity)):
        kept = sm.Logit(seen[arm], design[arm]).fit(disp=0).predict(design)
        rows = arm & seen
        fitted = sm.OLS(y[rows], design[rows]).fit().predict(design)
        residuals, weights = (y - fitted)[rows], 1 / (chance * kept)[rows]
        overall = fitted.mean() + np.average(residuals, weights=weights)
        tilted = np.average(residuals, weights=weights * propensity[rows])
        means.append([overall, fitted[treated == 1].mean() + tilted])
    fit = effect(X, treated, y)
    np.testing.assert_allclose([fit.ate.value, fit.att.value], np.subtract(*means), rtol=1e-5)


def test_its_standard_error_is_the_sandwich_of_the_stacked_equations():
    X, seen, y = draw(1, bend_outcome=1.0)
    seen, y = seen * ~np.isnan(y), np.nan_to_num(y)

    def stacked(theta, row):
        x, seen, y = row
        fitted, weight = x @ theta["outcome"], seen / jax.nn.sigmoid(x @ theta["chance"])
        return (
            glm_score(core.logit, theta["chance"], x, seen),
            seen * glm_score(core.identity, theta["outcome"], x, y),
            weight * (y - fitted - theta["shift"]),
            fitted + theta["shift"] - theta["mean"],
        )

    start = {"chance": jnp.zeros(4), "outcome": jnp.zeros(4), "shift": 0.0, "mean": 0.0}
    expected = core.gmm(stacked, (sm.add_constant(X), seen, y), start).params["mean"]
    fit = core.missing_mean(X, y, observed=seen, method="doubly_robust").mean
    assert fit.value == pytest.approx(float(expected.value), rel=1e-6)
    # Ours also corrects each residual for its leverage.
    assert expected.se < fit.se < 1.005 * expected.se


@pytest.mark.parametrize("wrong", [{"bend_treatment": 0.5}, {"bend_outcome": 1.0}])
def test_one_right_model_is_enough(wrong):
    errors = np.array(
        [
            (fit.ate.value - 2) / fit.ate.se
            for fit in (effect(*draw(s, **wrong)) for s in range(100))
        ]
    )
    assert abs(errors.mean()) < 0.3 and 0.8 < errors.std() < 1.2


def test_a_column_with_a_single_entry_changes_almost_nothing():
    X, treated, y = draw(2)
    X[:, 1] = 0
    without = effect(X, treated, y)
    X[np.flatnonzero(~np.isnan(y))[0], 1] = 1
    fit = effect(X, treated, y)
    assert fit.status == Status.OK
    np.testing.assert_allclose(fit.joint.values[:2], without.joint.values[:2], atol=0.005)
    np.testing.assert_allclose(fit.joint.errors[:2], without.joint.errors[:2], rtol=0.02)


def test_arms_that_do_not_overlap_are_flagged():
    X, treated, y = draw(3)
    decided = (X[:, 2] > 0).astype(float)
    fit = effect(X, decided, y + 2 * (decided - treated))
    assert fit.status == Status.SATURATED and abs(fit.ate.value - 2) < 4 * fit.ate.se < 0.5


def test_the_bootstrap_agrees_with_the_sandwich():
    X, _, y = draw(4)
    plain, drawn = (
        core.missing_mean(X, y, method="doubly_robust", variance=v) for v in (None, Bootstrap())
    )
    assert drawn.mean.se == pytest.approx(float(plain.mean.se), rel=0.08)
    assert drawn.replicates.mean.std() == pytest.approx(float(drawn.mean.se), rel=0.01)


def test_gradients_match_finite_differences():
    def results(X, y):
        fit = core.missing_mean(X, y, method="doubly_robust")
        return fit.mean.value + 3 * fit.mean.se

    X, _, y = draw(5)
    check_gradient(jax.jit(jax.value_and_grad(results, (0, 1))), (X[:200], y[:200]))
