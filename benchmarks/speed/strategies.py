"""The strategies for an unknown Σ, and the chain U-statistics."""

import jax
import numpy as np
import u_stats

import jaxmom as jm
from benchmarks.speed.timing import Case
from jaxmom import core


def sample(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    return X, (X @ rng.normal(size=p) / np.sqrt(p) > rng.logistic(size=n)).astype(float)


def spectral(n, p):
    X, y = sample(n, p)
    return Case(
        lambda: jm.glm(X, y, covariance=jm.Spectral()),
        limit={"X Xᵀ and eigh": lambda: np.linalg.eigh(X @ X.T)},
    )


def inverse_root(rows):
    return np.linalg.inv(np.linalg.cholesky(rows.T @ rows))


def panel(n, p, k):
    (X, y), rows = sample(n, p), np.random.default_rng(1).normal(size=(k, p))
    return Case(
        lambda: jm.glm(X, y, covariance=jm.Panel(rows)),
        limit={"whitening X": lambda: X @ inverse_root(rows).T},
    )


def sample_split(n, p):
    X, y = sample(n, p)
    halves = np.split(X, 2)
    return Case(
        lambda: jm.glm(X, y, covariance=jm.SampleSplit()),
        limit={"whitening X": lambda: [halves[i] @ inverse_root(halves[1 - i]).T for i in (0, 1)]},
    )


def chebyshev(n, p):
    X, y = sample(n, p)
    return Case(
        lambda: jm.glm(X, y, covariance=jm.Chebyshev()),
        limit={"X Xᵀ and eigh": lambda: np.linalg.eigh(X @ X.T)},
    )


def chains(n):
    X, y = sample(n, n)
    gram = X @ X.T / n

    def peer(order):
        rows = "abcdefg"[:order]
        edges = [rows[i : i + 2] for i in range(order - 1)]
        return u_stats.ustat([y, *[gram] * len(edges), y], f"a,{','.join(edges)},{rows[-1]}->")

    def run():
        with jax.enable_x64(True):
            return core.chain_statistics(gram, y, y, 7)

    return Case(run, peers={"u-stats": lambda: [peer(order) for order in range(2, 8)]})


CASES = {
    "Spectral, 500 x 1000": lambda: spectral(500, 1000),
    "Spectral, 2000 x 20,000": lambda: spectral(2000, 20_000),
    "Panel of 4000, 2000 x 1000": lambda: panel(2000, 1000, 4000),
    "SampleSplit, 5000 x 1000": lambda: sample_split(5000, 1000),
    "Chebyshev, 800 x 960": lambda: chebyshev(800, 960),
    "chains of orders 2 to 7, n = 1000": lambda: chains(1000),
}
