"""Finds the columns of X that break the near-normal index, and those that separate the cases."""

from statistics import NormalDist

import numpy as np

from jaxmom.highdim.glm.fit import GLMFit
from jaxmom.highdim.moments.rows import take_columns
from jaxmom.host.estimators.fitting import Prepared
from jaxmom.links import Link

_MOST_COLUMNS = 8
_LEAST_SHARE = 0.05
# The chance of picking any column that has no effect, where non-normal columns are common.
_FALSE_PICKS = 0.002
# How many columns show whether they are common.
_EXAMINED = 16


def dominant_columns(
    prepared: Prepared, fit: GLMFit, y: np.ndarray, link: Link
) -> dict[int, float]:
    """By position, the share of the index of each non-normal column that carries much of it."""
    assert fit.slopes is not None
    n, slopes = len(y), np.atleast_2d(fit.slopes.value)
    explained = np.atleast_1d(np.maximum(fit.moment, fit.moment_se))[:, None]
    with np.errstate(all="ignore"):
        statistics = np.nan_to_num(abs(slopes / fit.slopes.se))
    strict = -NormalDist().inv_cdf(_FALSE_PICKS / (2 * slopes.size))
    loose = -NormalDist().inv_cdf(0.05 / (2 * len(slopes)))
    # z²·Var(y)/(n·Q) is about a column's own share. It spares a large fit another pass over X.
    promising = (statistics > loose) & (
        statistics**2 * y.var(0).reshape(-1, 1) > _LEAST_SHARE / 2 * n * explained
    )
    if not promising.any():
        return {}
    best = statistics.max(0)
    candidates = np.argsort(-best)[: max(_EXAMINED, (best > strict).sum())]
    X = prepared.inputs.X
    if isinstance(X, np.ndarray):
        columns = X[:, candidates].astype(float)
    else:
        columns = np.asarray(take_columns(prepared.X, candidates, prepared.inputs.dtype), float)
    z = columns - columns.mean(0)
    variances = (z * z).mean(0)
    z /= np.sqrt(np.where(variances > 0, variances, 1))
    squares = z * z
    skewed = abs((squares * z).mean(0)) > max(0.4, 4 * np.sqrt(6 / n))
    tailed = abs((squares * squares).mean(0) - 3) > max(0.6, 4 * np.sqrt(24 / n))
    # Where such columns are rare, there are few to pick from, and less evidence will do.
    clear = promising & (statistics > (loose if (skewed | tailed).mean() <= 0.25 else strict))
    shares = np.where(clear[:, candidates], slopes[:, candidates] ** 2, 0) * variances / explained
    shares = shares.max(0).clip(max=1)
    picked = [
        i
        for i in np.argsort(-shares)
        if shares[i] > _LEAST_SHARE
        and (skewed | tailed)[i]
        and not separates(columns[:, i], y, link)
    ]
    return {int(candidates[i]): float(shares[i]) for i in picked[: min(_MOST_COLUMNS, n // 20)]}


def separates(column: np.ndarray, y: np.ndarray, link: Link) -> bool:
    """Whether a cut of the column puts some response at the ends of the link's range."""
    low, high = link.support
    y = y.reshape(len(y), -1)

    def splits(x: np.ndarray) -> bool:
        last_below = np.where(y < high, x[:, None], -np.inf).max(0)
        return bool((last_below <= np.where(y > low, x[:, None], np.inf).min(0)).any())

    return bool(np.ptp(column) > 0) and (splits(column) or splits(-column))
