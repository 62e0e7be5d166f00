"""Exponential families, for arrays and tables."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxmom.classical import distributions
from jaxmom.classical.families import check_shape, find_family, fit_exponential
from jaxmom.classical.family import Family
from jaxmom.classical.fit import MomentFit
from jaxmom.classical.options import read_options
from jaxmom.errors import InputError
from jaxmom.host.data.functions import pin, read_start
from jaxmom.host.data.parts import Data, Part, RowLabels, row_label
from jaxmom.host.data.records import read_rows
from jaxmom.host.data.sample import Selection, draw_sample
from jaxmom.host.estimators.classical import finish, require_size, selection_of, with_rows
from jaxmom.host.estimators.failures import failure
from jaxmom.host.resources import computing
from jaxmom.host.results.result import Result
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import to_numpy

_SUPPORTS: dict[Family, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    distributions.bernoulli: ("0 or 1", lambda x: (x == 0) | (x == 1)),
    distributions.signed_bernoulli: ("-1 or 1", lambda x: abs(x) == 1),
    distributions.poisson: ("a whole number, 0 or more", lambda x: (x >= 0) & (x % 1 == 0)),
    distributions.exponential: ("0 or more", lambda x: x >= 0),
    distributions.gamma: ("above 0", lambda x: x > 0),
    distributions.beta: ("strictly between 0 and 1", lambda x: (x > 0) & (x < 1)),
    distributions.dirichlet: (
        "a row of two or more positive shares that sum to 1",
        lambda x: ((x > 0) & (x < 1)).all(-1) & (abs(x.sum(-1) - 1) < 1e-5),
    ),
}


def fit_family(
    family: str | Family,
    x: Any,
    *,
    start: Any = None,
    where: Data = None,
    clusters: Data = None,
    lags: int | None = None,
    weights: Data = None,
    variance: str | Bootstrap = "robust",
    max_steps: int = 200,
    missing: str = "raise",
    dtype: DTypeLike | None = None,
) -> Result:
    """Fits an exponential family by matching its sufficient statistic, which is maximum likelihood.

    Args:
        family: a `Family`, or "bernoulli", "signed_bernoulli", "poisson", "exponential", "normal",
            "multivariate_normal", "gamma", "beta", "dirichlet" or "categorical".
        x: n observations. For "categorical", labels of any kind.
        start: the first natural parameters. Only a family with an unusual domain needs them.
        variance: "robust", "model" (the inverse Fisher information), or a `Bootstrap`.
        where, clusters, lags, weights, max_steps, missing, dtype: as in `gmm`.

    Returns:
        A fit with the usual parameters in `params`, and the natural ones in `natural`.

    Raises:
        InputError: naming what cannot be used.
        EstimationError: if the likelihood has no maximum.
    """
    categories = None
    if family == "categorical":
        x, categories = _code(x, where)
    options = read_options(
        variance=variance, weights=weights, clusters=clusters, lags=lags, max_steps=max_steps
    )
    family = find_family(family, None if categories is None else len(categories))
    rows, sample = read_rows(x, None, selection_of(options, where, missing), dtype)
    float_type, options = jax.tree.leaves(rows)[0].dtype, with_rows(options, sample)
    single = family in distributions.SCALAR_FAMILIES and np.shape(rows)[1:] == (1,)
    rows = rows[:, 0] if single else rows
    with computing(float_type):
        check_shape(family, rows)
        if family in _SUPPORTS:
            _check_support(family, rows, sample.rows)
        start = None if start is None else read_start(start, None, float_type)[0]
        statistic, shapes = pin(
            family.statistic, "statistic(row)", jax.tree.map(lambda a: a[0], rows)
        )
        size = sum(leaf.size for leaf in jax.tree.leaves(shapes))
        require_size(sample, size, size)
        partition, value = pin(
            family.log_partition, "log_partition(eta)", np.zeros(size, float_type)
        )
        if getattr(value, "size", None) != 1:
            raise InputError("log_partition(eta) must return one number.")
        pinned = dataclasses.replace(family, statistic=statistic, log_partition=partition)
        fit = to_numpy(fit_exponential(pinned, rows, start, options))
    if fit.status != Status.OK:
        raise _failure(fit, family, size)
    return finish(fit, f"Exponential family: {family.name}", sample, options, categories=categories)


def _code(x: Any, where: Data) -> tuple[Any, tuple[Hashable, ...]]:
    """Labels as codes, with NaN where one is missing; and the labels that occur, in order."""
    import pandas as pd

    if np.ndim(x) != 1:
        raise InputError(
            f"The categorical family needs a vector of labels; got shape {np.shape(x)}."
        )
    column = (
        x if isinstance(x, pd.Series) else pd.Series(x if isinstance(x, list) else np.asarray(x))
    )
    # A label that only the other rows hold is no category.
    chosen = draw_sample(
        [Part("x", column.to_frame("x"), isinstance(x, pd.Series))], None, Selection(where=where)
    ).parts[0]
    levels = pd.factorize(chosen.values["x"], sort=True)[1]
    codes = pd.Index(levels).get_indexer(pd.Index(column))
    coded = np.where(codes < 0, np.nan, codes)
    if isinstance(x, pd.Series):
        coded = pd.Series(coded, x.index, name=x.name)
    return coded, tuple(levels.tolist())


def _check_support(family: Family, x: np.ndarray, rows: RowLabels) -> None:
    wanted, holds = _SUPPORTS[family]
    if not (valid := holds(x)).all():
        first = int(valid.argmin())
        raise InputError(
            f"For the {family.name} family each observation must be {wanted}, but row "
            f"{row_label(first, rows)} has {x[first]}."
        )


def _failure(fit: MomentFit, family: Family, size: int) -> Exception:
    if fit.status == Status.NOT_FINITE:
        if not np.isfinite(fit.diagnostics.moment_covariance).all():
            return InputError(
                "The sufficient statistic and its square must be finite in every row."
            )
        return InputError(
            "log_partition(eta) is not finite at the start. Pass a start= inside its domain."
        )
    advice = None
    if fit.status == Status.OUT_OF_RANGE:
        advice = (
            f"The {family.name} likelihood has no maximum, as when the observations are all the "
            "same, a category has no weight, or a column is a combination of the others."
        )
    return failure(fit, [f"eta[{j}]" for j in range(size)], range(size), advice)
