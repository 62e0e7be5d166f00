"""Fixed covariates, a binary exposure and case-control samples. Every replicate counts.

JAXMOM_DATA=... python -m benchmarks.studies.fixed [REPLICATES [adjust|mice|exposure|cases ...]]
"""

import sys
import warnings

import numpy as np
from scipy.special import expit

import jaxmom as jm
from benchmarks.studies.calibration import covers, draw_response, header, outside_design, row
from benchmarks.studies.designs import standardised

STRATEGIES = {"Known": jm.Known(1.0), "FullSample": jm.FullSample(), "Spectral": jm.Spectral()}


def adjusted(design, link, strategy, replicates):
    """Median γ̂², coverage of it and of C's coefficients at γ² = 1, and the level at γ² = 0.

    `design(rng)` gives X, C and X given C, or None if that is white. It serves 25 outcomes.
    """
    rng, results, batch = np.random.default_rng(0), [], 25
    for _ in range(replicates // batch):
        x, c, residual = design(rng)
        theta = np.r_[1.5, 0.35 * (-1.0) ** np.arange(c.shape[1] - 1)]
        alpha = rng.standard_normal((x.shape[1], batch))
        alpha /= np.linalg.norm(alpha, axis=0) if residual is None else (residual @ alpha).std(0)
        fixed = (c @ theta - 1)[:, None]
        y = draw_response(rng, link, np.hstack([fixed + x @ alpha, fixed + 0 * x @ alpha]))
        fit = jm.glm(x, y, adjust=c, link=link, covariance=STRATEGIES[strategy])
        on_c = covers(fit.adjusted, theta)[:batch].mean(1)
        signal = fit.signal.value[:batch], covers(fit.signal, 1)[:batch]
        results.append(np.broadcast_arrays(*signal, on_c, fit.signal.p_value[batch:] < 0.05))
    values, *shares = np.hstack(results)
    return float(np.median(values)), *(float(x.mean()) for x in shares)


def normal_design(p):
    def draw(rng):
        c = np.column_stack([rng.random(1000) < 0.5, rng.standard_normal((1000, 10))])
        x = rng.standard_normal((1000, p))
        return x + c @ rng.standard_normal((11, p)) * 0.1, c, None

    return draw


def mice_design(p):
    mice = outside_design("mice")
    X = standardised(mice["X"])
    vectors = np.linalg.eigh(X @ X.T)[1]
    C = np.column_stack([mice["male"], standardised(vectors[:, -10:])])
    X = X[:, np.linspace(0, X.shape[1] - 1, p).astype(int)]
    basis = np.linalg.qr(np.column_stack([np.ones(len(X)), C]))[0]
    return lambda rng: (X, C, X - basis @ (basis.T @ X))


def exposure(odds_ratio, p, inside, replicates, likelihood=0, level=0.95):
    """The log odds ratio's median, coverage and rejection rate, and maximum likelihood's median."""
    rng, n, results, peers = np.random.default_rng(0), 1600, [], []
    for count in range(replicates):
        X = rng.standard_normal((n, p))
        alpha, other = np.linalg.qr(rng.standard_normal((p, 2)))[0].T
        exposed = (rng.random(n) < expit(X @ (0.8 * alpha + 0.6 * other) - 0.5)).astype(float)
        y = draw_response(rng, "logit", X @ alpha + np.log(odds_ratio) * exposed - 1)
        both = np.column_stack([exposed, X])
        estimate = jm.glm(both, y).coef[0] if inside else jm.glm(X, y, adjust=exposed).adjusted[0]
        results.append(
            [estimate.value, covers(estimate, np.log(odds_ratio), level), estimate.p_value < 0.05]
        )
        if count < likelihood:
            from sklearn.linear_model import LogisticRegression

            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                model = LogisticRegression(C=np.inf, solver="newton-cholesky", max_iter=30)
                peers.append(model.fit(both, y).coef_[0, 0])
    values, kept, rejected = np.array(results, float).T
    return np.median(values), kept.mean(), rejected.mean(), np.median(peers) if peers else ""


def case_control(prevalence, strategy, adjust, replicates, level=0.95):
    """The mean and coverage of a liability-scale heritability of 0.5. Half the rows are cases."""
    rng, n, results = np.random.default_rng(0), 1000, []
    p, effects = (300 if strategy == "FullSample" else 1200), np.array([0.6, 0.4]) * adjust
    # The liability is index + N(0, 1), the index has variance 1, and sex and age shift it.
    pool = np.column_stack([rng.random(400_000) < 0.5, rng.standard_normal((400_000, 2))])
    liability = pool[:, :2] @ effects + pool[:, 2] + rng.standard_normal(len(pool))
    is_case = liability > np.quantile(liability, 1 - prevalence)
    y = np.repeat([1.0, 0.0], n // 2)
    for _ in range(replicates):
        rows = np.vstack([rng.choice(pool[is_case == k], n // 2, replace=False) for k in (1, 0)])
        alpha = rng.standard_normal(p)
        alpha /= np.linalg.norm(alpha)
        X = rng.standard_normal((n, p))
        X += np.outer(rows[:, 2] - X @ alpha, alpha)
        options = {"adjust": rows[:, :2] if adjust else None, "covariance": STRATEGIES[strategy]}
        fit = jm.glm(X, y, prevalence=prevalence, **options)
        results.append([fit.heritability.value, covers(fit.heritability, 0.5, level)])
    return tuple(np.mean(results, 0))


def report_adjusted(designs, replicates):
    header("Design", "Strategy", "Link", "Median γ̂²", "Signal", "Fixed coefficients", "Level")
    for name, design, strategy in designs:
        for link in ("identity", "logit", "probit"):
            row(name, strategy, link, *adjusted(design, link, strategy, replicates))


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 500
    parts = sys.argv[2:] or ["adjust", "mice", "exposure", "cases"]
    if "adjust" in parts:
        shapes = [(1200, "Known"), (400, "FullSample"), (1200, "Spectral")]
        report_adjusted([(f"normal, 1000 x {p}", normal_design(p), s) for p, s in shapes], count)
    if "mice" in parts:
        shapes = [(420, "FullSample"), (3358, "Spectral")]
        report_adjusted([(f"mice, 1814 x {p}", mice_design(p), s) for p, s in shapes], count)
    if "exposure" in parts:
        header("p", "log odds ratio", "Exposure", "Median", "Coverage", "Rejects 0", "ML median")
        for p, ratio in [(200, 1), (200, 2), (200, 5), (800, 1), (800, 2), (800, 5)]:
            for inside in (False, True):
                result = exposure(ratio, p, inside, count, 9 * inside)
                row(p, np.log(ratio), "inside X" if inside else "adjust=", *result)
    if "cases" in parts:
        header("Prevalence", "Strategy", "adjust=", "Mean", "Coverage")
        for strategy in STRATEGIES:
            for adjust in (False, True):
                for prevalence in (0.01, 0.1):
                    result = case_control(prevalence, strategy, adjust, count)
                    row(str(prevalence), strategy, "yes" if adjust else "no", *result)
