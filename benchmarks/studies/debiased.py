"""A known Σ under the logit link, beside Bellec's debiased ridge (arXiv 2204.06990).

python -m benchmarks.studies.debiased [REPLICATES]

With Σ = I, debiasing a ridge estimate only rescales it. So both estimates are given the true
projection on α, and what is compared is n·MSE across α, which no choice of scale can mend.
"""

import sys

import numpy as np
from sklearn.linear_model import LogisticRegression

import jaxmom as jm
from benchmarks.studies.calibration import draw_response, header, row

PENALTIES = (0.01, 0.1, 1.0)


def main(replicates=100, n=500, p=600):
    header("γ²", "Default", "Refined", *(f"Ridge, λ = {x}" for x in PENALTIES))
    for signal in (1, 4, 9):
        rng, alpha, errors = np.random.default_rng(0), np.full(p, (signal / p) ** 0.5), []
        for _ in range(replicates):
            X = rng.standard_normal((n, p))
            y = draw_response(rng, "logit", X @ alpha)
            ours = [jm.glm(X, y, covariance=jm.Known(1.0, refine=x)).slopes for x in (None, True)]
            peers = [LogisticRegression(C=1 / (n * x)).fit(X, y).coef_[0] for x in PENALTIES]
            found = np.array([*(x.value for x in ours), *peers])
            errors.append(n * ((found * signal / (found @ alpha)[:, None] - alpha) ** 2).mean(1))
        row(signal, *np.mean(errors, 0))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
