"""Where the published estimators and the defaults differ, on the same simulated data sets.

Run as `python -m benchmarks.studies.published [REPLICATES]`.
"""

import sys

import numpy as np

from benchmarks.studies.calibration import header, row
from jaxmom import Chebyshev, Known, core
from jaxmom.core import published
from jaxmom.simulate import glm_design, missing_design, monte_carlo

IDENTITY = Known(1.0)


def moment(design):
    """The true Q = f₁²γ². Its estimates are always finite, unlike those of γ²."""
    index = design.truth["index_mean"], design.truth["signal"]
    return {"moment": float(core.link_expectation(core.logit, 1, *index)) ** 2 * index[1]}


def comparisons():
    def known(X, y, **options):
        return core.glm(X, y, covariance=IDENTITY, **options)

    def missing(X, y):
        return published.missing_mean(X, y == y, y, IDENTITY)

    design = glm_design(400, 480)
    yield (
        "(4), (5): 400 x 480, μ = 0",
        design,
        lambda X, y: published.zero_mean(X, y, IDENTITY),
        lambda X, y: known(X, y, index_mean=0.0),
    )
    for shift in (0, 1):
        yield (
            f"(8), (9): 400 x 480, every mean {shift}",
            glm_design(400, 480, shift=shift, index_mean=0),
            lambda X, y: published.unknown_mean(X, y, IDENTITY),
            known,
        )
    for p in (40, 160):
        yield f"(10): 400 x {p}", glm_design(400, p), published.sample_split, core.glm
    for shift in (0, 0.1):
        # A correlation of 0.2 keeps the eigenvalues between 0.8/1.2 and 1.2/0.8.
        yield (
            f"(11): 400 x 480, degree 1, every mean {shift}",
            glm_design(400, 480, correlation=0.2, shift=shift, index_mean=0),
            lambda X, y: published.chebyshev(X, y, 1, (2 / 3, 1.5)),
            lambda X, y: core.glm(X, y, covariance=Chebyshev(1, (2 / 3, 1.5))),
        )
    for mean in (0, 10):
        yield (
            f"(12): 400 x 480, outcome intercept {mean}",
            missing_design(design, mean=mean),
            missing,
            lambda X, y: core.missing_mean(X, y, covariance=IDENTITY),
        )


def main(replicates="500"):
    header("Equations and design", "Of", "Truth", "Published: bias", "sd", "jaxmom: bias", "sd")
    for label, design, *estimators in comparisons():
        truth = design.truth if "mean" in design.truth else moment(design)
        ((name, value),), cells = truth.items(), []
        for estimator in estimators:
            found = monte_carlo(estimator, design, int(replicates), truth=truth)[name]
            cells += [f"{found.bias:.4f}", f"{np.sqrt(found.variance):.4f}"]
        row(label, {"moment": "Q", "mean": "ψ"}[name], f"{value:.3g}", *cells)


if __name__ == "__main__":
    main(*sys.argv[1:])
