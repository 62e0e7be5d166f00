"""Runs a cell through the default fit and through its peer, and scores both."""

import itertools
import sys
import warnings
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats
from scipy.special import expit

import jaxmom as jm
from benchmarks.calibration.cells import cells
from jaxmom.host.results.tables import adjust_fdr

# The other groups ask nothing that least squares or maximum likelihood answers.
WITH_LIKELIHOOD = ("noise", "effects", "group", "model", "counts")


class Found(NamedTuple):
    """What one fit says of the coefficients, the fixed covariates' first, and of the signal."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray
    signal: tuple[float, float, float] = (np.nan,) * 3
    explained: float = np.nan


def default_fit(draw, level):
    """A refusal counts as a replicate whose intervals all miss."""
    try:
        fit = jm.glm(draw.X, draw.y, link=draw.link, **draw.options)
    except (jm.InputError, jm.EstimationError):
        return Found(*np.full((4, *draw.coef.shape), np.nan))
    parts = [(x.value, *x.interval(level), x.p_value) for x in (fit.adjusted, fit.coef) if x]
    signal = np.stack([fit.signal.value, *fit.signal.interval(level)], -1)
    return Found(*np.concatenate(parts, -1), signal, fit.explained.value)


def likelihood_fit(draw, level):
    """Least squares with its t-test, or maximum likelihood with Wald's."""
    Z = np.column_stack([np.ones(len(draw.y)), draw.options.get("adjust", draw.X[:, :0]), draw.X])
    Z[:, 1:] -= Z[:, 1:].mean(0)
    (n, k), y, linear = Z.shape, draw.y, draw.link == "identity"
    mean = (y + y.mean()) / 2
    index = y if linear else np.log(mean / (1 - mean * (draw.link == "logit")))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(1 if linear else 12):
            weights = np.ones(n) if linear else mean * (1 - mean * (draw.link == "logit")) + 1e-10
            rooted = Z * np.sqrt(weights)[:, None]
            inverse = linalg.inv(rooted.T @ rooted, check_finite=False)
            beta = inverse @ ((y if linear else weights * index + y - mean) @ Z)
            index, last = (Z @ beta).clip(*(None, None) if linear else (-30, 30)), index
            mean = {"identity": np.positive, "logit": expit, "log": np.exp}[draw.link](index)
            if abs(index - last).max() < 1e-4:
                break
        se = np.sqrt(inverse.diagonal() * (((y - mean) ** 2).sum() / (n - k) if linear else 1))[1:]
    law, beta = stats.t(n - k) if linear else stats.norm, beta[1:]
    reach = law.ppf((1 + level) / 2) * se
    return Found(beta, beta - reach, beta + reach, 2 * law.sf(abs(beta / se)))


def score(draw, found):
    judged, null = ~np.isnan(draw.coef), draw.coef == 0
    discovered = adjust_fdr(found.p_value) < 0.05
    value, low, high = found.signal
    signal = np.nan if draw.signal is None else draw.signal
    return {
        "covered": ((found.low <= draw.coef) & (draw.coef <= found.high))[judged],
        "fdr": (discovered & null).sum() / max(discovered.sum(), 1) if null.sum() > 1 else np.nan,
        "power": discovered[~null].mean() if judged.all() and 0 < null.mean() < 1 else np.nan,
        "error": len(draw.y) * ((found.value - draw.coef)[judged] ** 2).mean(),
        "signal": np.nan if draw.signal is None else 1.0 * (low <= signal <= high),
        "ratio": value / signal if signal else np.nan,
        "width": high - low,
        "explained": found.explained,
        "first": found.value[0] / draw.coef[0] if draw.coef[0] else np.nan,
        "finite": np.nan if draw.signal is None else 1.0 * (high < np.inf),
    }


def replicates_of(cell, fit, level):
    """Each replicate's scores, without end. Every fit sees the same data sets."""
    rng = np.random.default_rng(0)
    while True:
        found = fit(draw := cell(rng), level)
        if draw.y.ndim == 1:
            yield score(draw, found)
            continue
        for coef, *own in zip(draw.coef, *found, strict=True):
            yield score(draw._replace(coef=coef), Found(*own))


def run(cell, replicates, fit=default_fit, level=0.95):
    """A cell's scores. Every replicate counts."""
    each = list(itertools.islice(replicates_of(cell, fit, level), replicates))
    stacked = {name: np.array([scores[name] for scores in each]) for name in each[0]}
    by_column = stacked.pop("covered").mean(0)
    # An infinite estimate counts as a very large one.
    quartiles = {
        name: np.quantile(stacked.pop(name).clip(max=1e9), [0.25, 0.5, 0.75])
        for name in ("ratio", "width", "first")
    }
    medians = {name: middle for name, (_, middle, _) in quartiles.items()}
    spreads = {"spread": np.ptp(quartiles["ratio"]) / 1.349, "sd": stacked.pop("explained").std()}
    means = {name: values.mean() for name, values in stacked.items()}
    worst = {"worst": by_column.min(), "column": int(by_column.argmin())}
    return worst | {"mean": by_column.mean()} | medians | spreads | means


def judge(group, replicates, name):
    """The scores of one cell, ours and the peer's. Progress goes to standard error."""
    cell = cells(group)[name]
    ours = run(cell, replicates)
    peer = run(cell, replicates, likelihood_fit) if group in WITH_LIKELIHOOD else {}
    print(name, {key: round(float(x), 3) for key, x in ours.items() if x == x}, file=sys.stderr)
    return name, ours, peer
