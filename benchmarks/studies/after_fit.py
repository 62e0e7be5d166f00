"""The level of `wald`, and the coverage of `margins` and `predict_interval`, beside statsmodels.

Run as `python -m benchmarks.studies.after_fit [REPLICATES] [PART OF A LABEL]`. A figure in brackets
is that of least squares with HC3 errors, or of maximum likelihood.
"""

import sys
import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit

import jaxmom as jm
from benchmarks.calibration import designs
from benchmarks.studies.calibration import header, row

MEANS = {"identity": lambda x: x, "logit": expit, "log": np.exp}
SLOPES = {"identity": np.ones_like, "logit": lambda x: expit(x) * expit(-x), "log": np.exp}
FAMILIES = {"logit": sm.families.Binomial, "log": sm.families.Poisson}
TESTED, NEW = 20, 200


def normal(rng, n, p=200):
    return rng.standard_normal((n, p))


def mixed(rng, n, p=200):
    """A category of 21 levels, dummies for 10% to 50% of the rows, and correlated numbers."""
    levels = np.eye(TESTED + 1)[rng.integers(TESTED + 1, size=n)][:, 1:]
    dummies = rng.random((n, 60)) < np.linspace(0.1, 0.5, 60)
    numbers = rng.standard_normal((n, p - 79))
    return np.hstack([levels, dummies, 3 + numbers[:, 1:] + numbers[:, :-1]])


def nhefs(rng, n):
    X = designs.table("NHEFS")[0]
    # Columns that are nonzero in only a few rows would often be left out of a sample.
    X = X[:, (X != 0).sum(0) >= 30]
    return X[rng.permutation(len(X))[:n]]


def wide(rng, n):
    return designs.wide("chr2")[0][rng.permutation(503)[:n]]


# The design, n, the link, and what else is special.
CASES = {
    "Linear, 500 x 200": (normal, 500, "identity", None),
    "Linear, dummies": (mixed, 500, "identity", None),
    "Linear, dummies, unequal variances": (mixed, 500, "identity", "unequal"),
    "Linear, NHEFS's products": (nhefs, 400, "identity", None),
    "Logit, 500 x 200": (normal, 500, "logit", None),
    "Logit, dummies": (mixed, 500, "logit", None),
    "Logit, a fixed exposure": (normal, 500, "logit", "exposure"),
    "Logit, NHEFS's products": (nhefs, 400, "logit", None),
    "Counts, 500 x 200": (normal, 500, "log", None),
    "Counts, dummies": (mixed, 500, "log", None),
    "Linear, Σ known, 200 x 200": (normal, 200, "identity", "known"),
    "Linear, Σ unknown, 150 x 200": (normal, 150, "identity", None),
    "Linear, chr2": (wide, 300, "identity", None),
    "Logit, chr2": (wide, 300, "logit", None),
}


def true_margins(X, index, alpha, link):
    binary = np.isin(X, (0, 1)).all(0)
    mean = MEANS[link]
    changes = mean(index[:, None] + (1 - X) * alpha) - mean(index[:, None] - X * alpha)
    return np.where(binary, changes.mean(0), SLOPES[link](index).mean() * alpha)


def replicate(draw, n, link, special, seed):
    rng = np.random.default_rng(seed)
    rows = draw(rng, n + NEW)
    sample = draw(np.random.default_rng(0), n + NEW)
    alpha = np.random.default_rng(seed if draw is wide else 0).standard_normal(rows.shape[1])
    alpha[:TESTED] = 0
    alpha /= np.maximum(sample.std(0), 1e-9)
    alpha *= (0.7 if link == "log" else 1) / (sample @ alpha).std()
    offset = 0.5 * (1 if link == "log" else -1) - sample.mean(0) @ alpha
    if special == "exposure":
        rows[:, -1], alpha[-1] = (
            rng.random(len(rows)) < expit(rows[:, TESTED : 2 * TESTED].mean(1)),
            2,
        )
        offset -= 1
    index = rows @ alpha + offset
    mean = MEANS[link](index[:n])
    if link == "identity":
        y = mean + rng.standard_normal(n) * (
            1 + 2 * rows[:n, 0] + rows[:n, 50] if special == "unequal" else 1
        )
    else:
        y = rng.binomial(1, mean) if link == "logit" else rng.poisson(mean)
    table = pd.DataFrame(rows).add_prefix("x")
    options = {"known": {"covariance": jm.Known(1.0)}, "exposure": {"adjust": table.columns[-1]}}
    fit = jm.glm(table[:n], y, link=link, **options.get(special, {}))
    truth, new = true_margins(rows[:n], index[:n], alpha, link), MEANS[link](index[n:])
    margins = fit.margins().to_frame().reindex(table.columns)
    low, high = fit.predict_interval(table[n:])
    covered = ((margins.low <= truth) & (truth <= margins.high)).where(margins.se.notna())
    rejected = np.nan if draw is wide else fit.wald(list(table.columns[:TESTED])).p_value < 0.05
    ours = rejected, covered.to_numpy(float), np.mean((low <= new) & (new <= high))
    return *ours, *(peer(rows, y, link, new) if rows.shape[1] < n else (np.nan, np.nan))


def peer(rows, y, link, new):
    X, others = np.split(np.column_stack([np.ones(len(rows)), rows]), [len(y)])
    with warnings.catch_warnings(action="ignore"):
        if link == "identity":
            fit = sm.OLS(y, X).fit(cov_type="HC3")
        else:
            fit = sm.GLM(y, X, FAMILIES[link]()).fit(maxiter=15)
        low, high = fit.get_prediction(others).conf_int().T
        try:
            rejected = fit.wald_test(np.eye(X.shape[1])[1 : TESTED + 1], scalar=True).pvalue < 0.05
        except (ValueError, np.linalg.LinAlgError):
            rejected = np.nan
    return rejected, np.mean((low <= new) & (new <= high))


def main(replicates="400", only=""):
    header("Design", "Joint test's level", "Margins: mean", "Worst column", "Prediction intervals")
    for label, case in CASES.items():
        if only in label:
            runs = zip(*(replicate(*case, seed) for seed in range(int(replicates))), strict=True)
            with warnings.catch_warnings(action="ignore"):
                level, margins, covered, theirs, others = (np.nanmean(x, 0) for x in runs)
            row(
                label,
                f"{level:.3f} ({theirs:.3f})".replace("nan", "-"),
                f"{np.nanmean(margins):.3f}",
                f"{np.nanmin(margins):.3f}",
                f"{covered:.3f} ({others:.3f})".replace("nan", "-"),
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
