"""Coverage of 95% intervals under `Known` and `FullSample`. Every replicate counts.

python -m benchmarks.studies.glm [REPLICATES]

Covariates are correlated (AR(1), 0.5), shifted, and drawn afresh for each replicate. Four large
coefficients carry half of the signal, the rest of the first half share the remainder, and the
second half are null.
"""

import sys

import jax
import numpy as np
from scipy.signal import lfilter

import jaxmom as jm
from benchmarks.studies.calibration import covers, draw_response, header, row, stack
from jaxmom.links import LINKS

N, RHO, INDEX_MEAN = 1000, 0.5, -0.5
# For each design: Σ, p/n, covariates, and the links and signals fitted on it.
GRID = [
    ("known", 0.4, "normal", [("logit", 0), ("logit", 4), ("log", 1), ("identity", 1)]),
    ("known", 1.2, "±1", [("logit", 1), ("logit", 4), ("log", 0), ("log", 4), ("identity", 4)]),
    (
        "unknown",
        0.1,
        "normal",
        [("logit", 1), ("logit", 4), ("log", 1), ("log", 4), ("identity", 4)],
    ),
    (
        "unknown",
        0.4,
        "±1",
        [("logit", 0), ("logit", 1), ("probit", 4), ("log", 1), ("identity", 0)],
    ),
    ("unknown", 0.8, "normal", [("logit", 1), ("logit", 4), ("log", 1), ("identity", 1)]),
]


def truth(p):
    """Σ, α at γ² = 1, and the positions of the large coefficients."""
    rng = np.random.default_rng(p)
    sigma = RHO ** abs(np.subtract.outer(np.arange(p), np.arange(p)))
    large = np.arange(4) * (p // 8)
    small = rng.standard_normal(p) * (np.arange(p) < p // 2)
    small[large] = 0
    alpha = small * np.sqrt(0.5 / (small @ sigma @ small))
    alpha[large] = np.sqrt(0.125) * np.array([1, -1, 1, -1])
    return sigma, alpha / np.sqrt(alpha @ sigma @ alpha), large


def draw_centred(rng, kind, n, p):
    z = rng.standard_normal((n, p)) if kind == "normal" else rng.integers(0, 2, (n, p)) * 2.0 - 1
    z[:, 0] /= np.sqrt(1 - RHO**2)
    return lfilter([np.sqrt(1 - RHO**2)], [1, -RHO], z, axis=1)


def run(known, ratio, kind, cells, replicates, n=N):
    """For each cell, the coverage of the signal, large and null coefficients, and intercept."""
    p, rng = round(ratio * n), np.random.default_rng(0)
    sigma, alpha, large = truth(p)
    strategy = jm.Known(sigma) if known == "known" else jm.FullSample()
    fits = {cell: [] for cell in cells}
    for _ in range(replicates):
        centred = draw_centred(rng, kind, n, p)
        prepared = jm.core.prepare(jax.device_put(centred + 1), covariance=strategy)
        for link, signal in cells:
            y = draw_response(rng, link, INDEX_MEAN + np.sqrt(signal) * centred @ alpha)
            fit = jm.core.glm(prepared, y, link=LINKS[link])
            fits[link, signal].append(jax.tree.map(np.asarray, stack([fit])))
    for (link, signal), batch in fits.items():
        fit = jax.tree.map(lambda *leaves: np.concatenate(leaves), *batch)
        coef = covers(fit.coef, np.sqrt(signal) * alpha)
        intercept = covers(fit.intercept, INDEX_MEAN - np.sqrt(signal) * alpha.sum())
        coverage = [covers(fit.signal, signal), coef[:, large], coef[:, p // 2 :], intercept]
        yield link, signal, float(np.median(fit.signal.value)), *(x.mean() for x in coverage)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    header(
        "Σ", "p/n", "Covariates", "Link", "γ²", "Median γ̂²", "Signal", "Large", "Null", "Intercept"
    )
    for known, ratio, kind, cells in GRID:
        for result in run(known, ratio, kind, cells, int(sys.argv[1]) if sys.argv[1:] else 500):
            row(known, str(ratio), kind, *result)
