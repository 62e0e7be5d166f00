"""Predictions for new rows, and intervals for their mean response."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxmom import core
from jaxmom.errors import EstimationError, InputError
from jaxmom.highdim.glm.prediction.features import feature_memory
from jaxmom.highdim.glm.prediction.from_fit import predictor_from
from jaxmom.highdim.glm.prediction.predictor import Predictor
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import Covariates, Prepared
from jaxmom.host.data.parts import row_blocks
from jaxmom.host.resources import computing, require_memory
from jaxmom.host.results.model import FittedModel
from jaxmom.inference.combinations import combine
from jaxmom.inference.estimate import Estimate, critical_value
from jaxmom.inference.status import Status
from jaxmom.links import Link, identity
from jaxmom.numerics.arrays import to_numpy
from jaxmom.numerics.compilation import stage

# Numbers of X, and rows, in one call of the core.
_BLOCK, _ROWS = 2**19, 4096


def fit_predictor(X: Covariates, y: np.ndarray, plan: Plan, adjust: Any = None) -> Predictor:
    """`core.predictor` in y's float type. The result is NumPy float64."""
    prepared = isinstance(X, Prepared)
    (n, p), c = (X.X.shape, X.rows.width) if prepared else (np.shape(X), 1)  # pyright: ignore
    require_memory(
        feature_memory(n, p, c) * y.itemsize,
        f"Prediction from {n:,} rows and {p:,} columns",
        "Use fewer rows or columns, or dtype='float32'.",
    )
    with computing(y.dtype, min(n, p)):
        return _checked(core.predictor(X, y, plan=plan, adjust=adjust))


def _checked(found: Predictor) -> Predictor:
    found = to_numpy(found)
    if (status := Status(found.status.min())).failed:
        raise EstimationError(f"There is no predictor. {status.message}")
    return jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, found)


def glm_predictor(fit: Any, model: FittedModel, plan: Plan) -> Predictor:
    """A GLM's predictor: from the model's copy of small data, or else from the fit alone."""
    if isinstance(model.predictor, str):
        raise EstimationError(model.predictor)
    if model.predictor is not None:
        return model.predictor
    if (rows := model.rows) is not None and rows.y is not None:
        X = rows.matrices["X"].astype(rows.y.dtype, copy=False)
        model.predictor = fit_predictor(X, rows.y, plan, rows.matrices.get("adjust"))
        return model.predictor
    if fit.outline is None:
        raise InputError("This fit has no coefficients to predict from. Use core.predictor.")
    several = np.ndim(fit.status) > 0
    fits = map(fit.outcome, range(len(fit.status))) if several else [fit]
    with computing(fit.moment.dtype):
        by_score = plan.method != "moments"
        found = [
            predictor_from(model.link, x.outline, x.uncertainty, x.status, by_score) for x in fits
        ]
    model.predictor = _checked(stack_predictors(found) if several else found[0])
    return model.predictor


def stack_predictors(each: list[Predictor]) -> Predictor:
    """One predictor for several outcomes."""
    arrays = [dataclasses.replace(x, link=None) for x in each]
    return dataclasses.replace(jax.tree.map(lambda *x: np.stack(x), *arrays), link=each[0].link)


def _padded_blocks(matrices: Mapping[str, Any], width: int) -> Iterator[dict[str, np.ndarray]]:
    """Blocks of rows of one size, so that they compile once."""
    size = max(min(_BLOCK // width, _ROWS), 1)
    for blocks in zip(*(row_blocks(x, size) for x in matrices.values()), strict=True):
        padded = (np.pad(x.astype(float, copy=False), ((0, size - len(x)), (0, 0))) for x in blocks)
        yield dict(zip(matrices, padded, strict=True))


def predictions(predictor: Predictor, X: Any, adjust: np.ndarray | None = None) -> np.ndarray:
    """`core.predict` for a numeric matrix or a file."""
    blocks = _padded_blocks({"X": X} | ({} if adjust is None else {"adjust": adjust}), X.shape[1])
    with computing():
        parts = [np.asarray(core.predict(predictor, x["X"], x.get("adjust"))) for x in blocks]
    return np.concatenate(parts)[: X.shape[0]]


def index_estimates(fit: Any, model: FittedModel, matrices: Mapping[str, Any]) -> Estimate:
    """Each row's index under the unshrunken coefficients. One that was left out counts as 0."""
    point = jax.tree.map(lambda x: np.where(np.isnan(x), 0, x), fit.point())
    size, parts = sum(np.size(x) for x in jax.tree.leaves(point)), []
    coefficients = getattr(fit, "coef", None) or fit.params
    for blocks in _padded_blocks(matrices, size):
        weights = model.weights(blocks, size)
        found = combine(fit.errors(), point, weights, joint=False)
        if coefficients.open is not None:
            # A column that separates leaves the index of the rows that it decides open too.
            sides = weights[:, : len(coefficients.open)] * coefficients.open
            both = (sides > 0).any(1) & (sides < 0).any(1)
            se, sides = np.where(both, np.inf, found.se), np.sign(sides.sum(1))
            found = dataclasses.replace(found, se=se, open=sides)
        parts.append(found)
    count = next(iter(matrices.values())).shape[0]
    return jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)


def index_limits(
    result: Any, model: FittedModel, rows: Mapping[str, Any], level: float
) -> tuple[np.ndarray, np.ndarray]:
    """The confidence limits of each row's index, for a `Result` with one outcome."""
    fit = result.fit
    if result.outcomes and (fit.coef is None or (fit.outline and fit.outline.shrunk)):
        return _posterior_limits(fit, result.predictor, rows["X"], rows.get("adjust"), level)
    low, high = index_estimates(fit, model, rows).interval(level)
    if result.status == Status.SATURATED:
        return np.full(len(low), -np.inf), np.full(len(low), np.inf)
    return low, high


def _posterior_limits(
    fit: Any, predictor: Predictor, X: Any, adjust: Any, level: float
) -> tuple[np.ndarray, np.ndarray]:
    """Limits for the index where the coefficients are random: the shrunken one ± what it misses."""
    linear = dataclasses.replace(predictor, link=identity, oversampling=None)
    index = predictions(linear, X, adjust)
    # A larger signal, which the data allow, would add only to what is missed.
    variance = predictor.variance + fit.signal.se + fit.index_mean.se**2
    if adjust is not None and fit.adjusted is not None and fit.outline is not None:
        variance += (
            np.asarray(adjust) - fit.outline.means[: adjust.shape[1]]
        ) ** 2 @ fit.adjusted.se**2
    reach = critical_value(level) * np.sqrt(variance)
    return index - reach, index + reach


def mean_response(link: Link, index: np.ndarray) -> np.ndarray:
    """φ(index), with the link's own limits at infinity."""
    finite = np.where(np.isinf(index), 0, index)[:, None]
    with computing():
        parts = [_apply(link, x["index"][:, 0]) for x in _padded_blocks({"index": finite}, 1)]
    low, high = link.support
    return np.select(
        [index == -np.inf, index == np.inf], [low, high], np.concatenate(parts)[: len(index)]
    )


_apply = stage(lambda link, index: link(index))
