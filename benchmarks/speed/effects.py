"""Treatment effects, the signal covariance and the bootstrap."""

import functools

import jax
import numpy as np

import jaxmom as jm
from benchmarks.calibration.treatments import cross_fitted
from benchmarks.speed.timing import Case


def study(n, p):
    return jm.simulate.treatment_design(jm.simulate.glm_design(n, p), effect=2.0).sample()


def product(X, rows):
    """One (rows x n) by (n x p) product, with both factors already on the device."""
    left, right = jax.device_put((np.ones((rows, len(X))), X))
    return functools.partial(jax.jit(jax.numpy.matmul), left, right)


def read(X):
    return functools.partial(jax.jit(jax.numpy.matmul), *jax.device_put((X, np.ones(X.shape[1]))))


def delicatessen_aipw(X, treated, y):
    from delicatessen import MEstimator
    from delicatessen.estimating_equations import ee_aipw

    W = np.column_stack([np.ones(len(X)), X])
    arms = [np.hstack([W * a, W * (1 - a)]) for a in (treated[:, None], 1, 0)]
    estimator = MEstimator(
        lambda theta: ee_aipw(theta, y, treated, W, *arms), init=np.zeros(3 + 3 * W.shape[1])
    )
    estimator.estimate()
    return estimator.theta[0], estimator.variance[0, 0]


def bootstrap():
    X, treated, _ = study(2500, 3000)
    options = {"covariance": jm.Known(1.0), "variance": jm.Bootstrap(1000)}
    return Case(lambda: jm.glm(X, treated, **options).signal.se, {"product": product(X, 1000)})


def effect_bootstrap():
    data = study(2500, 3000)
    options = {"covariance": jm.Known(1.0), "variance": jm.Bootstrap(1000)}
    limit = {"product for three responses": product(data[0], 3000)}
    return Case(lambda: jm.treatment_effect(*data, **options).ate, limit)


def known_effect():
    data = study(2500, 3000)
    run = lambda: jm.treatment_effect(*data, covariance=jm.Known(1.0)).ate  # noqa: E731
    return Case(run, {"read": read(data[0])}, {"DoubleML": lambda: cross_fitted(*data)})


def default_effect(n, p):
    data = study(n, p)
    peers = {"DoubleML": lambda: cross_fitted(*data)}
    if p <= 20:
        peers["delicatessen"] = lambda: delicatessen_aipw(*data)
    return Case(lambda: jm.treatment_effect(*data).ate, {"XᵀX": product(data[0], p)}, peers)


def traits():
    X, *responses = study(2500, 3000)
    run = lambda: jm.signal_covariance(X, *responses, covariance=jm.Known(1.0)).correlation  # noqa: E731
    return Case(run, {"read": read(X)})


CASES = {
    "GLM with 1000 bootstrap draws, Known, 2500 x 3000": bootstrap,
    "Effect with 1000 bootstrap draws, Known, 2500 x 3000": effect_bootstrap,
    "Effect, Known, 2500 x 3000": known_effect,
    "Balanced effect, 4000 x 800": lambda: default_effect(4000, 800),
    "Doubly robust effect, 1600 x 19": lambda: default_effect(1600, 19),
    "Doubly robust effect, 100,000 x 50": lambda: default_effect(100_000, 50),
    "Signal covariance, Known, 2500 x 3000": traits,
}
