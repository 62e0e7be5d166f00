"""The average effect by moments, against cross-fitted AIPW from DoubleML.

python -m benchmarks.studies.doubleml [REPLICATES]
"""

import sys
import warnings

import doubleml
import numpy as np
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

import jaxmom as jm
from benchmarks.studies.calibration import header, row


def learners(kind, n, p):
    """Ridge at the penalty that the true signal calls for, or the lasso at its usual rate."""
    if kind == "dense":
        return Ridge(p), LogisticRegression(C=1 / p)
    rate = np.sqrt(np.log(p) / n)
    options = {"l1_ratio": 1.0, "solver": "liblinear", "random_state": 0}
    return Lasso(rate), LogisticRegression(C=4 / (n * rate), **options)


def aipw(X, treated, y, outcome, propensity):
    data = doubleml.DoubleMLData.from_arrays(X, y, treated)
    fit = doubleml.DoubleMLIRM(data, outcome, propensity, n_folds=5).fit()
    return fit.coef[0], fit.se[0]


def draw(rng, n, p, kind):
    """A true effect of 2. Under "one binary", a rare indicator does all the confounding."""
    X = rng.standard_normal((n, p))
    used = p // 2 if kind == "dense" else 2
    u, v = (X[:, start : start + used].sum(1) / used**0.5 for start in (0, used))
    if kind == "one binary":
        u = X[:, 0] = ((X[:, 0] > 1.2816) - 0.1) / 0.3
    treated = (rng.random(n) < expit(u - 0.3)).astype(float)
    return X, treated, 10 + 2 * treated + 0.6 * u + 0.8 * v + rng.standard_normal(n)


def main(replicates=150):
    header("n x p", "Confounding", "Method", "Bias", "RMSE", "Coverage")
    cases = [((500, 100), kind) for kind in ("dense", "sparse", "one binary")]
    for (n, p), kind in [*cases, ((300, 360), "dense"), ((300, 360), "sparse")]:
        rng, results = np.random.default_rng(0), []
        np.random.seed(0)  # DoubleML draws its folds from the global generator.
        covariance = jm.Known(1.0) if p > n else None
        for _ in range(replicates):
            data = draw(rng, n, p, kind)
            ours = jm.treatment_effect(*data, covariance=covariance).ate
            results.append([(ours.value, ours.se), aipw(*data, *learners(kind, n, p))])
        names = (
            "jaxmom" + ", Σ known" * (p > n),
            f"DoubleML, {'ridge' if kind == 'dense' else 'lasso'}",
        )
        for name, (values, se) in zip(names, np.transpose(results, (1, 2, 0)), strict=True):
            errors = values - 2
            rmse, coverage = np.sqrt((errors**2).mean()), (abs(errors) < 1.96 * se).mean()
            row(f"{n} x {p}", kind, name, f"{errors.mean():+.3f}", rmse, f"{coverage:.2f}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="doubleml|sklearn")
    main(*map(int, sys.argv[1:]))
