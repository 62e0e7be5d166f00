"""Fixed covariates under the strategies that estimate Σ away from least squares."""

import jax
import numpy as np
import pytest

import jaxmom as jm
from jaxmom import core
from jaxmom.highdim.covariance.chebyshev.decoupling import Decoupling
from jaxmom.highdim.moments.rows import make_rows

pytestmark = pytest.mark.usefixtures("x64")

STRATEGIES = {
    "Panel": lambda *panel: jm.Panel(*panel),
    "SampleSplit": lambda *_: jm.SampleSplit(),
    "Chebyshev": lambda *_: jm.Chebyshev(1, (0.95, 1.05)),
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_covariates_that_drive_x_and_y_stay_out(name):
    rng, count, n, p = np.random.default_rng(0), 1000, 240, 12
    loadings, theta = rng.normal(size=(2, p)), np.array([3.0, -2.0])
    C = np.stack([rng.random((2, count, n)) < 0.3, rng.exponential(size=(2, count, n))], -1)
    Z = rng.normal(size=(2, count, n, p))
    X, y = Z + C @ loadings, Z[0, :, :, 0] + C[0] @ theta + rng.normal(size=(count, n))

    def fit(X, y, C, *panel):
        return core.glm(X, y, adjust=C, link=core.identity, covariance=STRATEGIES[name](*panel))

    fits = jax.vmap(fit)(X[0], y, C[0], X[1], C[1])
    assert abs(fits.moment.mean() - 1) < 3 * fits.moment.std() / count**0.5
    truths = {"coef": np.eye(p)[0], "adjusted": theta - loadings[:, 0], "signal": 1}
    for field, truth in truths.items():
        low, high = getattr(fits, field).interval()
        assert 0.91 < np.mean((low <= truth) & (truth <= high)) < 0.98, field


def test_decoupling_is_a_rotation_that_empties_one_row_for_each_fixed_covariate():
    rng = np.random.default_rng(0)
    mask = np.arange(20) % 7 != 5
    rows = make_rows(20, np.c_[np.arange(20) == 18, rng.exponential(size=20)], float, mask)
    residuals = rows.residualise(rng.normal(size=(20, 30)))[1]
    decoupling = Decoupling.of(rows)
    turned = decoupling.apply(residuals)
    assert list(np.flatnonzero(~turned.any(1))) == [5, 12, 16, 17, 18, 19]
    np.testing.assert_allclose(turned.T @ turned, residuals.T @ residuals, atol=1e-10)
    np.testing.assert_allclose(decoupling.undo(rows, turned), residuals, atol=1e-10)
