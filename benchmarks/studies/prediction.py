"""Held-out calibration and loss of `fit.predict`, beside cross-validated ridge regression.

Run as `python -m benchmarks.studies.prediction [REPLICATES] [PART OF A LABEL]`.
"""

import sys
import warnings

import numpy as np
import statsmodels.api as sm
from sklearn import datasets, metrics
from sklearn.linear_model import LogisticRegressionCV, PoissonRegressor, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxmom as jm
from benchmarks.studies.calibration import header, row
from jaxmom.simulate import glm_design

HELD_OUT = 10_000
FAMILIES = {
    "logit": sm.families.Binomial,
    "log": sm.families.Poisson,
    "identity": sm.families.Gaussian,
}
LOSSES = {
    "logit": metrics.log_loss,
    "log": metrics.mean_poisson_deviance,
    "identity": metrics.mean_squared_error,
}


def simulated(n, p, link="logit", scramble=False, **options):
    def draw(seed):
        X, y = glm_design(n + HELD_OUT, p, link=link, **options).sample(seed)
        if scramble:
            # The same index from nearly collinear columns, so α lies where X varies little.
            X = X.cumsum(1)
        return link, X[:n], y[:n], X[n:], y[n:]

    return draw


def real(load, link="logit"):
    def draw(seed):
        X, y = (np.asarray(part, float) for part in load())
        order = np.random.default_rng(seed).permutation(len(y))
        train, test = np.split(order, [2 * len(y) // 3])
        return link, X[train], y[train], X[test], y[test]

    return draw


def nhefs(response):
    table = jm.datasets.nhefs(interactions=True)
    return table.drop(columns=["qsmk", "wt82_71", "death"]), table[response]


CASES = {
    "Logit, 2000 x 800, γ² = 3": simulated(2000, 800, signal=3.0),
    "The same, correlated and shifted": simulated(
        2000, 800, signal=3.0, correlation=0.7, shift=1.0, index_mean=-1.0
    ),
    "The same, nearly collinear": simulated(2000, 800, signal=3.0, scramble=True),
    "Logit, 500 x 20, γ² = 3, skewed": simulated(500, 20, signal=3.0, covariates="skewed"),
    "Logit, 500 x 100, γ² = 100": simulated(500, 100, signal=100.0),
    "Logit, 800 x 1200, γ² = 3": simulated(800, 1200, signal=3.0, correlation=0.5),
    "Linear, 800 x 400, γ² = 3": simulated(800, 400, "identity", signal=3.0),
    "Linear, 800 x 1200, γ² = 3": simulated(800, 1200, "identity", signal=3.0, correlation=0.5),
    "Counts, 800 x 200, γ² = 1": simulated(800, 200, "log", index_mean=1.0),
    "NHEFS, quitting, 1086 x 194": real(lambda: nhefs("qsmk")),
    "NHEFS, death, 1086 x 194": real(lambda: nhefs("death")),
    "Breast cancer, 379 x 30": real(lambda: datasets.load_breast_cancer(return_X_y=True)),
    "Diabetes, linear, 294 x 10": real(lambda: datasets.load_diabetes(return_X_y=True), "identity"),
}


def tuned_ridge(link, X, y, new_rows):
    models = {
        "logit": LogisticRegressionCV(scoring="neg_log_loss"),
        "identity": RidgeCV(np.logspace(-3, 5, 25)),
        "log": GridSearchCV(PoissonRegressor(), {"alpha": np.logspace(-3, 2, 10)}),
    }
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(StandardScaler(), models[link]).fit(X, y)
    return model.predict_proba(new_rows)[:, 1] if link == "logit" else model.predict(new_rows)


def calibration_slope(link, y, predicted):
    """The slope of the held-out response on the predictions, on the link's scale. 1 is exact."""
    family = FAMILIES[link]()
    rows = sm.add_constant(family.link(predicted), has_constant="add")
    return sm.GLM(y, rows, family).fit().params[1]


def replicate(link, X, y, new_rows, new_y):
    ours, theirs = jm.glm(X, y, link=link).predict(new_rows), tuned_ridge(link, X, y, new_rows)
    slopes = [calibration_slope(link, new_y, predicted) for predicted in (ours, theirs)]
    return *slopes, *(LOSSES[link](new_y, predicted) for predicted in (ours, theirs))


def main(replicates="10", only=""):
    header("Design", "Slope (range)", "Tuned ridge's slope", "Loss", "Tuned ridge's loss", "Ratio")
    for label, draw in CASES.items():
        if only in label:
            runs = np.array([replicate(*draw(seed)) for seed in range(int(replicates))])
            slope, peer_slope = np.median(runs[:, :2], 0)
            loss, peer_loss = runs[:, 2:].mean(0)
            slopes = f"{slope:.2f} ({runs[:, 0].min():.2f} to {runs[:, 0].max():.2f})"
            row(label, slopes, f"{peer_slope:.2f}", loss, peer_loss, loss / peer_loss)


if __name__ == "__main__":
    main(*sys.argv[1:])
