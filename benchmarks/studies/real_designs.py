"""The default fit on real designs with p < n and simulated logistic outcomes.

JAXMOM_DATA=... python -m benchmarks.studies.real_designs [REPLICATES [NAME ...]]

Each replicate draws new coefficients: dense, with five non-zero entries, or along the top three
eigenvectors. Each cell is the median γ̂²/γ², the signal's coverage and the coefficients' mean
coverage. The last column is maximum likelihood's median ratio for dense coefficients at γ² = 1.
"""

import sys
import warnings

import numpy as np

import jaxmom as jm
from benchmarks.studies.calibration import covers, draw_response, header, row
from benchmarks.studies.designs import draw_coefficients, narrow_designs

CELLS = [(kind, signal) for kind in ("dense", "sparse", "top") for signal in (1, 4)]


def simulate(X, kind, signal, replicates):
    rng = np.random.default_rng(0)
    alpha = draw_coefficients(rng, X, kind, signal, replicates)
    return alpha.T, draw_response(rng, "logit", X @ alpha - 0.5).T


def run(X, kind, signal, replicates, level=0.95):
    results = []
    for alpha, y in zip(*simulate(X, kind, signal, replicates), strict=True):
        fit = jm.glm(X, y)
        results.append(
            [fit.signal.value, covers(fit.signal, signal, level), covers(fit.coef, alpha).mean()]
        )
    values, kept, coef = np.array(results).T
    return {"ratio": np.median(values) / signal, "signal": kept.mean(), "coef": coef.mean()}


def likelihood_ratio(X, replicates):
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = LogisticRegression(C=np.inf, solver="newton-cholesky", max_iter=30)
        outcomes = simulate(X, "dense", 1, replicates)[1]
        return np.median([model.fit(X, y).decision_function(X).var() for y in outcomes])


if __name__ == "__main__":
    replicates, names = int(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2:]
    header("Design", *(f"{kind}, γ² = {signal}" for kind, signal in CELLS), "ML")
    for name, X in narrow_designs():
        if not names or any(text in name for text in names):
            cells = [run(X, *cell, replicates).values() for cell in CELLS]
            shown = [" / ".join(f"{x:.2f}" for x in cell) for cell in cells]
            row(name, *shown, f"{likelihood_ratio(X, 9):.3g}")
