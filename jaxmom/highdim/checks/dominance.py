"""Finds the columns of X that break the near-normal index."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jaxmom.highdim.checks.normality import column_shapes
from jaxmom.inference.estimate import Estimate
from jaxmom.numerics.blocks import Matrix, take_columns


class Dominance(NamedTuple):
    """What makes a column dominant.

    Attributes:
        share: the least share of the index that it carries.
        skewness, kurtosis, errors: it exceeds one of the first two, and that many standard errors.
        level: of the test of its slope, where columns that are not normal are rare.
        strict_level: the chance of picking any column that has no effect, where they are common.
        examined, common: they are common if above this share of so many of the strongest columns.
        most, rows_each: the most columns to pick, and the rows that each needs.
    """

    share: float
    skewness: float
    kurtosis: float
    errors: float
    level: float
    strict_level: float
    examined: int
    common: float
    most: int
    rows_each: int


def dominant_columns(
    X: Matrix | np.ndarray,
    y: np.ndarray,
    slopes: Estimate,
    explained: np.ndarray,
    rule: Dominance,
) -> dict[int, float]:
    """By position, the share of the index of each non-normal column that carries much of it.

    It reads values to decide what more to read, so it cannot be traced.

    Args:
        X, y: the data, with one outcome or K.
        slopes: B, for each outcome.
        explained: Q, kept away from 0, for each outcome.
        rule: the thresholds.
    """
    n, values, explained = len(y), np.atleast_2d(slopes.value), np.reshape(explained, (-1, 1))
    statistics = np.nan_to_num(abs(np.atleast_2d(slopes.statistic)))
    strict = -ndtri(rule.strict_level / (2 * values.size))
    loose = -ndtri(rule.level / (2 * len(values)))
    # z²·Var(y)/(n·Q) is about a column's own share. It spares a large fit another pass over X.
    rough = statistics**2 * y.var(0).reshape(-1, 1) / n
    promising = (statistics > loose) & (rough > rule.share / 2 * explained)
    if not promising.any():
        return {}
    best = statistics.max(0)
    candidates = np.argsort(-best)[: max(rule.examined, (best > strict).sum())]
    columns = np.asarray(take_columns(X, candidates, y.dtype), float)
    variances, skewness, kurtosis = column_shapes(columns)
    unusual = abs(skewness) > max(rule.skewness, rule.errors * np.sqrt(6 / n))
    unusual |= abs(kurtosis) > max(rule.kurtosis, rule.errors * np.sqrt(24 / n))
    # Where such columns are rare, there are few to pick from, and less evidence will do.
    clear = promising & (statistics > (loose if unusual.mean() <= rule.common else strict))
    shares = np.where(clear[:, candidates], values[:, candidates] ** 2, 0) * variances / explained
    shares = shares.max(0).clip(max=1)
    picked = [i for i in np.argsort(-shares) if shares[i] > rule.share and unusual[i]]
    most = min(rule.most, n // rule.rows_each)
    return {int(candidates[i]): float(shares[i]) for i in picked[:most]}
