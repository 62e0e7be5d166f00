"""What `core.glm` promises for every link and strategy.

The transformations wrap the plain call, so that each stage compiles once and is shared.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmom as jm
from jaxmom import core
from jaxmom.links import LINKS
from tests.core.cases import (
    DIRECTION,
    MIXING,
    PANEL,
    STRATEGIES,
    N,
    P,
    X,
    Y,
    check_derivatives,
    exhaustive,
    grid,
    numbers,
)

pytestmark = pytest.mark.usefixtures("strict")


def floored(index, floor):
    return floor + (1 - floor) * jax.nn.sigmoid(index)


ALL_LINKS = LINKS | {"custom": core.Link(floored, 0.1)}


@pytest.mark.parametrize(("link", "strategy"), grid(ALL_LINKS, STRATEGIES))
class TestEveryPair:
    @pytest.fixture
    def fit(self, link, strategy):
        return lambda X, y: core.glm(X, y, link=ALL_LINKS[link], covariance=STRATEGIES[strategy])

    def test_derivatives(self, fit):
        assert fit(X, Y).status == jm.Status.OK
        check_derivatives(lambda X, y: numbers(fit(X, y)), (X, Y), DIRECTION)

    def test_vmap(self, fit):
        batch = np.stack([X, X + 0.1 * DIRECTION[0]]), np.stack([Y, Y + 0.1 * DIRECTION[1]])
        expected = [numbers(fit(*pair)) for pair in zip(*batch, strict=True)]
        got = jax.vmap(lambda X, y: numbers(fit(X, y)))(*batch)
        np.testing.assert_allclose(got, expected, rtol=1e-7)

    def test_float32_is_kept(self, fit):
        single = fit(X.astype(np.float32), Y.astype(np.float32))
        assert np.float64 not in {leaf.dtype.type for leaf in jax.tree.leaves(single)}
        np.testing.assert_allclose(numbers(single), numbers(fit(X, Y)), rtol=5e-3, atol=1e-4)

    def test_jit_traces_once(self, link, strategy):
        traces = []

        @jax.jit
        def fit(X, y, link, covariance):
            traces.append(1)
            return core.glm(X, y, link=link, covariance=covariance)

        arguments = X, Y, ALL_LINKS[link], STRATEGIES[strategy]
        fit.trace(*arguments)
        fit.trace(*jax.tree.map(lambda leaf: leaf + 1, arguments))
        assert len(traces) == 1


@pytest.mark.parametrize(("link", "strategy"), grid(ALL_LINKS, STRATEGIES))
def test_jit_gives_the_same_numbers(link, strategy):
    def fit(X, y, link, covariance):
        return numbers(core.glm(X, y, link=link, covariance=covariance))

    arguments = X, Y, ALL_LINKS[link], STRATEGIES[strategy]
    np.testing.assert_allclose(jax.jit(fit)(*arguments), fit(*arguments), rtol=1e-8)


def test_derivatives_in_sigma_and_in_a_link_parameter_reach_the_interval():
    def fn(sigma, floor):
        fit = core.glm(X, Y, link=core.Link(floored, floor), covariance=jm.Known(sigma))
        return jnp.hstack([numbers(fit), *fit.signal.interval()])

    change = DIRECTION[0][:P] + DIRECTION[0][:P].T
    check_derivatives(fn, (MIXING @ MIXING.T, 0.1), (change, 0.3))


@pytest.mark.parametrize(
    "options",
    [
        {"method": "score"},
        exhaustive({"method": "reduced"}),
        exhaustive({"index_shape": True}),
        exhaustive(
            {"heavy_tails": True, "adjust": np.linspace(0, 1, N) ** 2, "fixed_columns": [1]}
        ),
    ],
    ids=lambda options: "+".join(options),
)
def test_derivatives_with_options(options):
    heavy = 1 + (X - 1) * np.linspace(0.3, 2, N)[:, None]
    check_derivatives(lambda X, y: numbers(core.glm(X, y, **options)), (heavy, Y), DIRECTION)


def test_derivatives_through_a_jitted_batch_of_outcomes():
    @jax.jit
    def moments(X, Y):
        return core.glm(X, Y, link=core.identity, covariance=jm.Known(np.ones(P))).moment_se

    # As many outcomes as rows, so that a batch axis in the wrong place would go unnoticed.
    check_derivatives(moments, (X[:P], PANEL[:P]), (DIRECTION[0][:P], DIRECTION[0][-P:]))


def test_gradients_are_finite_at_both_boundaries():
    def fit(X, y):
        return core.glm(X, y, link=core.logit, covariance=STRATEGIES["Known"])

    design = np.column_stack([np.ones(N), X])
    unrelated = 0.5 + Y - design @ np.linalg.lstsq(design, Y)[0]
    decided = (X.sum(1) > P).astype(float)
    for data, status in [((X, unrelated), "NO_SIGNAL"), ((2 * X, decided), "SATURATED")]:
        assert fit(*data).status == jm.Status[status]
        value, pull_back = jax.vjp(lambda X, y: numbers(fit(X, y)), *data)
        assert all(np.isfinite(part).all() for part in pull_back(np.ones(len(value))))


def test_bad_values_give_a_status_and_do_not_raise():
    for strategy in STRATEGIES.values():
        fit = core.glm(np.where(X > 3.5, np.nan, X), Y, link=core.logit, covariance=strategy)
        assert jm.Status(int(fit.status)).failed and np.isnan(fit.signal.value)
    assert core.glm(X, Y + 2, link=core.logit).status == jm.Status.OUT_OF_RANGE
