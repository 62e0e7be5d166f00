"""The strategies for an unknown Σ, on normal covariates that are shifted and correlated.

Σ is autoregressive with condition number 4. Each draw of X serves several outcomes, each with its
own coefficients. Arguments, if any, select rows by the strategy's name.
"""

import sys

import jax
import numpy as np
from scipy.linalg import toeplitz
from scipy.special import expit

from jaxmom import Chebyshev, FullSample, Panel, SampleSplit, Spectral, core

DESIGNS, PER_DESIGN = 50, 12
# (strategy, n, p, the panel's rows)
SETTINGS = [
    ("FullSample", 500, 200, 0),
    ("SampleSplit", 500, 200, 0),
    ("SampleSplit", 500, 50, 0),
    ("Panel", 300, 360, 1000),
    ("Panel", 500, 100, 200),
    ("Chebyshev", 800, 960, 0),
    ("Chebyshev", 400, 160, 0),
    ("Spectral", 800, 960, 0),
]
# (link, γ², α's direction). The identity link has noise of variance 1.
OUTCOMES = [
    ("logit", 1.0, "dense"),
    ("logit", 4.0, "dense"),
    ("identity", 0.0, "dense"),
    ("identity", 1.0, "dense"),
    ("identity", 9.0, "dense"),
    ("identity", 9.0, "single"),
    ("identity", 9.0, "top"),
    ("identity", 9.0, "bottom"),
]


class Population:
    def __init__(self, p):
        self.sigma = toeplitz(3.0 ** -np.arange(p))
        self.root, self.vectors = np.linalg.cholesky(self.sigma), np.linalg.eigh(self.sigma)[1]

    def rows(self, n, rng):
        return rng.normal(size=(n, len(self.root))) @ self.root.T + 1

    def coefficients(self, signal, direction, rng):
        p = len(self.sigma)
        alpha = rng.normal(size=(p, PER_DESIGN))
        if direction == "single":
            alpha = 1.0 * (alpha == alpha.max(0))
        elif direction != "dense":
            tenth = (
                self.vectors[:, : p // 10] if direction == "bottom" else self.vectors[:, -p // 10 :]
            )
            alpha = tenth @ alpha[: tenth.shape[1]]
        return alpha * np.sqrt(signal / (alpha * (self.sigma @ alpha)).sum(0))


@jax.jit
def fit_all(X, responses, strategy):
    """Each link's fits. In one `jit`, they share the work on X."""
    results = []
    for link, y in zip((core.logit, core.identity), responses, strict=True):
        fit = core.glm(X, y, link=link, covariance=strategy)
        coef = (X[:1] * np.nan,) * 2 if fit.coef is None else (fit.coef.value, fit.coef.se)
        coef = [jax.numpy.broadcast_to(x, (y.shape[1], X.shape[1])) for x in coef]
        results.append([fit.signal.value, *fit.signal.interval(), fit.moment, fit.moment_se, *coef])
    return [jax.numpy.concatenate(parts) for parts in zip(*results, strict=True)]


def replicate(name, n, panel_rows, population, rng):
    """One X with all its outcomes. Each result has an axis for the outcome, then for the α."""
    X = population.rows(n, rng)
    alpha = np.hstack([population.coefficients(*outcome[1:], rng) for outcome in OUTCOMES])
    index, binary = (X - 1) @ alpha - 0.5, PER_DESIGN * sum(o[0] == "logit" for o in OUTCOMES)
    responses = (
        1.0 * (rng.random((n, binary)) < expit(index[:, :binary])),
        index[:, binary:] + rng.normal(size=index[:, binary:].shape),
    )
    others = {s.__name__: s() for s in (FullSample, SampleSplit, Chebyshev, Spectral)}
    strategy = Panel(population.rows(panel_rows, rng)) if name == "Panel" else others[name]
    results = [*fit_all(X, responses, strategy), alpha.T]
    return [np.reshape(x, (len(OUTCOMES), PER_DESIGN, *x.shape[1:])) for x in results]


def figures(signal, value, low, high, moment, moment_se, coef, coef_se, alpha):
    finite = np.isfinite(coef).all(1)
    errors = (coef - alpha)[finite]
    # A single coefficient is judged alone, and not among the zeros.
    judged = (alpha[finite] != 0) | (signal == 0)
    return (
        np.median(value) / signal if signal else np.nan,
        np.mean((low <= signal) & (signal <= high)),
        np.sqrt(np.mean(moment_se**2)) / moment.std(),
        np.mean((abs(errors) <= 1.96 * coef_se[finite])[judged]) if finite.any() else np.nan,
        np.mean((errors**2).sum(1)) if finite.any() else np.nan,
    )


def main(chosen):
    print(
        "| Strategy | n x p | Link | γ² | α | Median γ̂²/γ² | Coverage | se/sd of Q̂ "
        "| Coverage of α | Mean \\|α̂ − α\\|² |\n" + "|---" * 10 + "|"
    )
    for name, n, p, panel_rows in SETTINGS:
        if chosen and name not in chosen:
            continue
        rng, population = np.random.default_rng(0), Population(p)
        draws = [replicate(name, n, panel_rows, population, rng) for _ in range(DESIGNS)]
        results = [np.concatenate(parts, axis=1) for parts in zip(*draws, strict=True)]
        label = f"Panel of {panel_rows}" if panel_rows else name
        for (link, signal, direction), *cell in zip(OUTCOMES, *results, strict=True):
            shown = " | ".join("" if np.isnan(x) else f"{x:.2f}" for x in figures(signal, *cell))
            print(
                f"| {label} | {n} x {p} | {link} | {signal:g} | {direction} | {shown} |", flush=True
            )


if __name__ == "__main__":
    with jax.enable_x64(True):
        main(sys.argv[1:])
