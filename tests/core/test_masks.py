"""`where=` with each option. test_estimands.py has every estimand under every strategy."""

import jax
import numpy as np
import pytest

import jaxmom as jm
from jaxmom import core
from tests.core.cases import (
    ADJUST,
    ADJUSTING,
    CHOSEN,
    ESTIMANDS,
    MIXING,
    STRATEGIES,
    N,
    X,
    Y,
    among_nan,
    exhaustive,
    numbers,
)

pytestmark = pytest.mark.usefixtures("strict")

HEAVY = 1 + (X - 1) * np.linspace(0.3, 2, N)[:, None]
WIDE = np.random.default_rng(0).standard_normal((N, 100)) + np.outer(Y, np.ones(100))


@pytest.mark.parametrize(
    ("estimand", "design", "options"),
    [
        ("glm", X, {"adjust": ADJUST, "covariance": jm.Known(np.diag(MIXING @ MIXING.T))}),
        exhaustive("glm", X, {"adjust": ADJUST, "covariance": ADJUSTING["Chebyshev"]}),
        ("glm", WIDE, {"adjust": ADJUST}),
        ("glm", WIDE, {"covariance": jm.Chebyshev(1), "link": core.identity}),
        exhaustive("glm", HEAVY, {"adjust": ADJUST, "heavy_tails": True, "fixed_columns": [1]}),
        ("glm", HEAVY, {"index_shape": True}),
        ("glm", X, {"adjust": ADJUST, "method": "reduced"}),
        exhaustive("glm", X, {"adjust": ADJUST, "method": "score"}),
        exhaustive("glm", X, {"adjust": ADJUST, "prevalence": 0.2}),
        ("treatment_effect", X, {"method": "doubly_robust"}),
        ("signal_covariance", X, {"adjust": ADJUST}),
    ],
    ids=lambda x: x if isinstance(x, str) else "+".join(x) if isinstance(x, dict) else "",
)
def test_a_masked_fit_equals_the_fit_of_its_rows(estimand, design, options):
    where, *data, adjust = among_nan(design, Y, CHOSEN, ADJUST)
    expected = ESTIMANDS[estimand](design, Y, CHOSEN, **options)
    options = options | ({"adjust": adjust} if "adjust" in options else {})
    masked = ESTIMANDS[estimand](*data, where=where, **options)
    assert masked.status == expected.status == jm.Status.OK
    np.testing.assert_allclose(numbers(masked), numbers(expected), rtol=1e-8, atol=1e-12)


def test_the_signals_interval_and_the_predictions_follow_the_mask():
    where, padded, y = among_nan(X, Y)
    masked, expected = core.glm(padded, y, where=where), core.glm(X, Y)
    np.testing.assert_allclose(masked.signal.interval(), expected.signal.interval(), rtol=1e-8)
    predictors = core.predictor(padded, y, where=where), core.predictor(X, Y)
    np.testing.assert_allclose(*(core.predict(one, X) for one in predictors), rtol=1e-6)


def test_no_nan_in_a_masked_row_reaches_a_gradient():
    where, padded, y = among_nan(X, Y)

    def gradient(X, y, where=None):
        return jax.grad(lambda *data: numbers(core.glm(*data, where=where)).sum(), (0, 1))(X, y)

    for masked, expected in zip(gradient(padded, y, where), gradient(X, Y), strict=True):
        np.testing.assert_allclose(masked[where], expected, rtol=1e-7, atol=1e-10)
        assert not masked[~where].any()


@pytest.mark.parametrize("strategy", ["Known", "FullSample"])
def test_the_bootstrap_draws_only_the_rows_that_count(strategy):
    where, padded, y = among_nan(X, Y, extra=200)
    options = {"covariance": STRATEGIES[strategy], "variance": jm.Bootstrap(4000)}
    masked, expected = core.glm(padded, y, where=where, **options), core.glm(X, Y, **options)
    np.testing.assert_allclose(numbers(masked), numbers(expected), rtol=0.05)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_too_few_rows_give_a_status(strategy):
    _, padded, y = among_nan(X, Y)
    where = np.zeros((2, len(y)), bool)
    where[1, np.flatnonzero(~np.isnan(y))[:3]] = True
    data = (np.stack([x, x]) for x in (padded, y))
    fits = jax.vmap(
        lambda where, *data: core.glm(*data, covariance=STRATEGIES[strategy], where=where)
    )(where, *data)
    assert all(jm.Status(code).failed for code in fits.status.tolist())


def test_a_mask_of_the_wrong_length_is_refused():
    with pytest.raises(jm.InputError, match=r"where must have shape \(80,\)"):
        core.glm(X, Y, where=np.ones(5, bool))
