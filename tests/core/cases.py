"""One small data set, with every strategy and every estimand that the contract covers."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmom as jm
from jaxmom import core

N, P = 80, 6
RNG = np.random.default_rng(3)
MIXING = np.eye(P) + 0.25 * np.tri(P, k=-1)
X = RNG.standard_normal((N, P)) @ MIXING.T + 1
PANEL = RNG.standard_normal((60, P)) @ MIXING.T
# A response inside (0, 1) suits every link, and can be moved for finite differences.
Y = 0.5 + 0.3 * np.tanh(0.4 * (X - 1).sum(1) + RNG.standard_normal(N))
DIRECTION = RNG.standard_normal((N, P)), 0.1 * RNG.standard_normal(N)
CHOSEN = 1.0 * (0.4 * (X - 1)[:, :3].sum(1) + RNG.logistic(size=N) > 0)
ADJUST = np.column_stack([RNG.random(N) < 0.4, RNG.exponential(size=N)])
PANEL_ADJUST = np.column_stack([RNG.random(60) < 0.4, RNG.exponential(size=60)])

STRATEGIES = {
    "Known": jm.Known(MIXING @ MIXING.T),
    "FullSample": jm.FullSample(),
    "SampleSplit": jm.SampleSplit(),
    "Panel": jm.Panel(PANEL),
    "Chebyshev": jm.Chebyshev(degree=1, spectrum=(0.5, 2.5)),
    "Spectral": jm.Spectral(),
}
ADJUSTING = STRATEGIES | {"Panel": jm.Panel(PANEL, adjust=PANEL_ADJUST)}

# Each takes X, a response and an indicator.
ESTIMANDS = {
    "glm": lambda X, y, a, **options: core.glm(X, y, **options),
    "missing_mean": lambda X, y, a, **options: core.missing_mean(X, y, observed=a, **options),
    "treatment_effect": lambda X, y, a, **options: core.treatment_effect(
        X, a, y, observed=True, **options
    ),
    "signal_covariance": lambda X, y, a, **options: core.signal_covariance(X, y, a, **options),
}

join = jax.jit(jnp.hstack)


def numbers(fit):
    """Every estimate of a fit, with its standard error."""
    estimates = [x for x in vars(fit).values() if isinstance(x, jm.Estimate)]
    moment = [fit.moment] if hasattr(fit, "moment") else []
    return join(moment + [x for estimate in estimates for x in (estimate.value, estimate.se)])


def check_derivatives(fn, point, direction):
    """Forward and reverse mode against central differences."""

    def moved(step):
        return np.asarray(fn(*jax.tree.map(lambda x, d: x + step * d, point, direction)))

    expected = (moved(1e-6) - moved(-1e-6)) / 2e-6
    np.testing.assert_allclose(jax.jvp(fn, point, direction)[1], expected, rtol=1e-5, atol=1e-7)
    weights = np.linspace(1, 2, len(expected))
    gradient = jax.vjp(fn, *point)[1](weights)
    pairs = zip(jax.tree.leaves(gradient), jax.tree.leaves(direction), strict=True)
    assert sum(np.vdot(a, b) for a, b in pairs) == pytest.approx(
        float(expected @ weights), rel=1e-5
    )


def among_nan(*arrays, seed=0, extra=17):
    """A mask, and the arrays with rows of NaN among their own, at both ends too."""
    size = len(arrays[0]) + extra
    mask = np.ones(size, bool)
    mask[np.r_[0, size - 1, 1 + np.random.default_rng(seed).permutation(size - 2)[: extra - 2]]] = 0
    padded = [np.full((size, *x.shape[1:]), np.nan) for x in arrays]
    for whole, x in zip(padded, arrays, strict=True):
        whole[mask] = x
    return mask, *padded


def grid(first, second):
    """Every pair. The default run takes enough of them for each name to occur, and no more."""
    turns = zip(itertools.cycle(first), itertools.cycle(second))
    sampled = list(itertools.islice(turns, max(len(first), len(second))))
    return [
        pytest.param(*pair, marks=() if pair in sampled else pytest.mark.exhaustive)
        for pair in itertools.product(first, second)
    ]


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)
