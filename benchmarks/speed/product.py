"""Monte Carlo studies, and the scikit-learn classifier."""

import contextlib
import warnings

import numpy as np

from benchmarks.speed.timing import Case
from jaxmom import Known, core, simulate


def monte_carlo(covariance, wanted=None):
    import statsmodels.api as sm

    design, replicates = simulate.glm_design(200, 80), 1000
    truth = wanted and {name: design.truth[name] for name in wanted}

    def ours():
        return simulate.monte_carlo(
            lambda X, y: core.glm(X, y, covariance=covariance), design, replicates, truth=truth
        )

    def loop():
        rng = np.random.default_rng(0)
        for _ in range(replicates):
            X = rng.standard_normal(design.shape)
            y = X @ design.truth["coef"] + rng.logistic(size=len(X)) > 0
            with (
                warnings.catch_warnings(action="ignore"),
                contextlib.suppress(np.linalg.LinAlgError),
            ):
                sm.Logit(y, sm.add_constant(X)).fit(disp=0).conf_int()

    return Case(ours, peers={"statsmodels Logit in a loop": loop})


def classifier():
    from sklearn.linear_model import LogisticRegressionCV

    from jaxmom.sklearn import MomentClassifier

    X, y = simulate.glm_design(2000, 800, signal=3.0).sample()

    def tuned():
        with warnings.catch_warnings(action="ignore"):
            LogisticRegressionCV(scoring="neg_log_loss").fit(X, y)

    return Case(lambda: MomentClassifier().fit(X, y), peers={"LogisticRegressionCV": tuned})


CASES = {
    "1000 simulated fits, 200 x 80, Σ unknown": lambda: monte_carlo(None),
    "1000 simulated fits, 200 x 80, Σ known": lambda: monte_carlo(Known(1.0)),
    "1000 simulated fits, 200 x 80, Σ known, coefficients only": lambda: monte_carlo(
        Known(1.0), ["coef"]
    ),
    "MomentClassifier, 2000 x 800": classifier,
}
