"""The GLM through the core, arrays and DataFrames. A read is one jitted `X @ v` on the same X."""

import contextlib
import functools

import jax
import numpy as np
import pandas as pd
import statsmodels.api as sm

import jaxmom as jm
from benchmarks.speed.timing import Case
from jaxmom import core

KNOWN = jm.Known(1.0)


def data(n, p, outcomes=(), dtype=np.float64):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p), dtype)
    index = X @ rng.standard_normal((p, *outcomes), dtype) / p**0.5
    return X, (index > rng.logistic(size=index.shape)).astype(dtype)


def bound(fn, *arrays):
    """A call of `jit(fn)` on arrays that are already on the device."""
    return functools.partial(
        jax.jit(fn), *jax.block_until_ready(jax.tree.map(jax.numpy.array, arrays))
    )


def read(X):
    return {"read": bound(lambda X, v: X @ v, X, X[0])}


def logit(X, y):
    def fit():
        with contextlib.suppress(np.linalg.LinAlgError):
            return sm.Logit(y, sm.add_constant(X)).fit(disp=0, warn_convergence=False).bse

    return {"statsmodels Logit": fit}


def known(n, p, interface):
    X, y = data(n, p)
    variances = np.ones(p)
    if interface == "core":
        run = bound(lambda X, y, s: core.glm(X, y, covariance=jm.Known(s)), X, y, variances)
    else:
        given = {"array": X, "DataFrame": pd.DataFrame(X)}[interface]
        run = functools.partial(jm.glm, given, y, covariance=jm.Known(variances))
    return Case(run, read(X))


def unknown(n, p, interface):
    X, y = data(n, p)
    if interface == "core":
        run = bound(core.glm, X, y)
    else:
        run = functools.partial(jm.glm, pd.DataFrame(X) if interface == "DataFrame" else X, y)
    return Case(run, {"XᵀX": bound(lambda X: X.T @ X, X)}, logit(X, y))


def nhefs():
    table = jm.datasets.nhefs(interactions=True)
    X, y = table.drop(columns=["qsmk", "wt82_71", "death"]), table["qsmk"]
    return Case(lambda: jm.glm(X, y), peers=logit(X.astype(float), y))


def adjusted(n, p, covariance):
    X, y = data(n, p)
    fit = functools.partial(jm.glm, X, y, covariance=covariance)
    C = np.random.default_rng(1).standard_normal((n, 10))
    return Case(lambda: fit(adjust=C), {"no adjust=": fit})


def many(interface):
    X, Y = data(2500, 3000, (600,))
    if interface == "core":
        run = bound(lambda X, Y: core.glm(X, Y, covariance=KNOWN), X, Y)
    else:
        run = functools.partial(jm.glm, X, Y, covariance=KNOWN)
    return Case(run, {"YᵀX": bound(lambda X, Y: Y.T @ X, X, Y)})


def more_rows():
    X, y = data(50_000, 1000)
    fit = functools.partial(jm.glm, covariance=KNOWN)
    return Case(lambda: fit(X, y), {"a tenth of the rows": lambda: fit(X[:5000], y[:5000])})


def on_gpu():
    X = jax.jit(lambda key: jax.random.normal(key, (50_000, 60_000), np.float32))(jax.random.key(0))
    product, v = jax.jit(lambda X, v: X @ v), X[0] / 60_000**0.5
    y = product(X, v) > np.random.default_rng(0).logistic(size=len(X)).astype(np.float32)
    fit = jax.jit(lambda X, y: core.glm(X, y, covariance=KNOWN))
    return Case(lambda: fit(X, y), {"read": lambda: product(X, v)})


CASES = {
    "Known, 5000 x 6000, core": lambda: known(5000, 6000, "core"),
    "Known, 5000 x 6000, array": lambda: known(5000, 6000, "array"),
    "Known, 5000 x 6000, DataFrame": lambda: known(5000, 6000, "DataFrame"),
    "Known, 7321 x 3517, array": lambda: known(7321, 3517, "array"),
    "Known, 50,000 x 1000, array": more_rows,
    "Known, 5000 x 6000, 10 fixed covariates": lambda: adjusted(5000, 6000, KNOWN),
    "Known, 2500 x 3000, 600 outcomes, core": lambda: many("core"),
    "Known, 2500 x 3000, 600 outcomes, array": lambda: many("array"),
    "Default, 200 x 50, array": lambda: unknown(200, 50, "array"),
    "Default, 200 x 50, DataFrame": lambda: unknown(200, 50, "DataFrame"),
    "Default, 2000 x 600, core": lambda: unknown(2000, 600, "core"),
    "Default, 2000 x 600, array": lambda: unknown(2000, 600, "array"),
    "Default, 2000 x 600, 10 fixed covariates": lambda: adjusted(2000, 600, None),
    "Default, 100,000 x 40 (score), array": lambda: unknown(100_000, 40, "array"),
    "Default, NHEFS 1629 x 194 (index shape), DataFrame": nhefs,
}
if jax.default_backend() == "gpu":
    CASES["Known, 50,000 x 60,000, float32, core"] = on_gpu
