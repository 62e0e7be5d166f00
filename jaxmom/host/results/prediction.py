"""Predictions for new rows, from a predictor that is fitted only once it is needed."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np

from jaxmom.errors import EstimationError, InputError
from jaxmom.highdim.glm.estimator import Model, moment_map_of, response_moments, with_columns
from jaxmom.highdim.glm.prediction import features as reduced
from jaxmom.highdim.glm.prediction.shrinkage import (
    estimate_prior,
    expectations,
    least_squares_statistics,
    shrink,
)
from jaxmom.highdim.moments.seam import Design
from jaxmom.highdim.preparation import default_strategy, prepare
from jaxmom.host.data.inputs import Inputs
from jaxmom.host.estimators.fitting import Prepared, computing
from jaxmom.host.memory import require_memory
from jaxmom.inference.status import Status
from jaxmom.links import Link
from jaxmom.numerics.arrays import call_like, to_numpy
from jaxmom.numerics.blocks import Source, as_matrix

# Numbers of X that are widened to float64 at a time, and rows in one call of the link.
_BLOCK, _ROWS = 2**20, 4096


@dataclasses.dataclass(frozen=True, eq=False)
class Predictor:
    """E[y | x] = f₀(intercept + x·coef + c·adjusted, variance). It holds no data.

    With K outcomes, every array leads with that axis, and is NaN for an outcome whose fit failed.

    Attributes:
        link: φ.
        coef, intercept, adjusted: the shrunken coefficients. They are biased towards 0 by design.
        signal: the finite γ² that set the shrinkage.
        variance: the part of the signal that the shrunken index misses.
        oversampling: how many times likelier a case was to be sampled, or None.
    """

    link: Link
    coef: np.ndarray
    intercept: Any
    adjusted: np.ndarray
    signal: Any
    variance: Any
    oversampling: Any = None

    def select(self, outcome: int) -> "Predictor":
        """The predictor of one of several outcomes."""
        arrays = {name: x[outcome] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return dataclasses.replace(self, **arrays)

    def index(self, X: Any, adjust: Any = None) -> np.ndarray:
        """The shrunken index of each row of a numeric matrix: m, or m x K."""
        index = np.concatenate([block @ self.coef.T for block in _blocks(X)]) + self.intercept
        return index if adjust is None else index + np.asarray(adjust, float) @ self.adjusted.T

    def __call__(self, X: Any, adjust: Any = None) -> np.ndarray:
        """The expected response of each row of a numeric matrix: m, or m x K."""
        index = self.index(X, adjust)
        # Blocks of one size compile once, however many rows come.
        flat = [np.broadcast_to(x, index.shape).ravel() for x in (index, self.variance)]
        blocks = [np.pad(x, (0, -len(x) % _ROWS)).reshape(-1, _ROWS) for x in flat]
        means = [
            call_like(index, expectations, self.link, *block, 1)[0]
            for block in zip(*blocks, strict=True)
        ]
        mean = np.ravel(means)[: index.size].reshape(index.shape).clip(*self.link.support)
        if self.oversampling is None:
            return mean
        return mean / (mean + self.oversampling * (1 - mean))


def _blocks(X: Any) -> Iterator[np.ndarray]:
    size = max(_BLOCK // X.shape[1], 1)
    if isinstance(X, Source):
        return X.rows(size)
    X = np.asarray(X)
    return (X[start : start + size] for start in range(0, max(len(X), 1), size))


def fit_predictor(inputs: Inputs, model: Model, design: Design | None) -> Predictor:
    """The predictor for the responses under the key "y".

    Args:
        inputs, model: the data, and what is assumed of them.
        design: gives the signal. With p ≤ n − 3 and no fixed covariates, it may be None.
    """
    basis = model.fixed.basis
    (n, p), c, y = inputs.X.shape, basis.shape[1], inputs.responses["y"].values
    require_memory(
        reduced.memory(n, p, c) * inputs.dtype.itemsize,
        f"Prediction from {n:,} rows and {p:,} columns",
        "Use fewer rows or columns, or dtype='float32'.",
    )
    # What is learnt is the response in rows like the sampled ones.
    plain = Model(model.link, model.fixed, model.returned)
    with computing(inputs):
        X, moment_map = as_matrix(inputs.X), moment_map_of(plain)
        features, fits = reduced.make_features(X, basis), []
        columns: Any = y.reshape(n, -1).T
        for column in columns:
            if design is None:
                prior = estimate_prior(moment_map, *least_squares_statistics(features, column))
            else:
                moments = response_moments(design, plain, column, None)
                prior = estimate_prior(moment_map, moments.statistics, moments.covariance)
            posterior = shrink(moment_map.link, features, basis, column, prior)
            fits.append(to_numpy((posterior, prior.signal)))
        posterior, signal = jax.tree.map(lambda *leaves: np.stack(leaves), *fits)
        coef = np.array(features.coefficients(X, basis, posterior.weights), float)
    if (status := Status(posterior.status.min())).failed:
        raise EstimationError(f"There is no predictor. {status.message}")
    fixed = (posterior.location - coef @ np.asarray(features.loadings)) @ np.asarray(
        model.fixed.transform
    ).T
    split = c - len(model.returned)
    coef[:, model.returned] = fixed[:, split:]
    variance = posterior.variance.astype(float)
    share, rate = y.mean(0), model.prevalence
    oversampling = None if rate is None else share * (1 - rate) / (rate * (1 - share))
    predictor = Predictor(
        model.link, coef, fixed[:, 0], fixed[:, 1:split], signal, variance, oversampling
    )
    return predictor.select(0) if y.ndim == 1 else predictor


def _design(prepared: Prepared, model: Model) -> Design:
    """The design under the model's fixed covariates, with the sampled rows' own Σ if it differs."""
    if model.fixed is prepared.fixed and model.prevalence is None:
        return prepared.design
    X, dtype = prepared.X, prepared.inputs.dtype
    covariates = with_columns(prepared.inputs.adjust, X, model.returned, dtype)
    own = model.prevalence is not None and not prepared.chosen
    return prepare(
        X, default_strategy(X, covariates) if own else prepared.strategy, covariates, dtype
    )[1]


@dataclasses.dataclass(eq=False)
class Deferred:
    """Refers to the data until a `Predictor` is asked for, or pickled, and then lets them go.

    Attributes:
        state: the data, the model and a probe of X; or the predictor; or why there is none.
    """

    state: Any

    @classmethod
    def of(cls, prepared: Prepared, model: Model) -> Self:
        """Waits, with its own copy of the responses."""
        y = prepared.inputs.responses["y"].values.copy()
        return cls((_with_response(prepared, y), model, _probe(prepared.inputs.X)))

    def get(self) -> Predictor:
        """The predictor."""
        state = self.state
        if isinstance(state, Exception):
            raise state
        if isinstance(state, tuple):
            prepared, model, probe = state
            if _probe(prepared.inputs.X) != probe:
                raise InputError(
                    "X was changed in place after the fit, and the first prediction needs it as it "
                    "was. Fit again, or call predict before changing it."
                )
            with computing(prepared.inputs):
                design = _design(prepared, model)
            state = self.state = fit_predictor(prepared.inputs, model, design)
        return state

    def select(self, outcome: int) -> "Deferred":
        """The same, for one of several outcomes."""
        state = self.state
        if isinstance(state, tuple):
            y = state[0].inputs.responses["y"].values
            state = _with_response(state[0], y[:, outcome]), *state[1:]
        elif isinstance(state, Predictor):
            state = state.select(outcome)
        return Deferred(state)

    def __getstate__(self) -> dict[str, Any]:
        try:
            return {"state": self.get()}
        except (InputError, EstimationError) as error:
            return {"state": error}


def _with_response(prepared: Prepared, y: np.ndarray) -> Prepared:
    response = dataclasses.replace(prepared.inputs.responses["y"], values=y)
    inputs = dataclasses.replace(prepared.inputs, responses={"y": response})
    return dataclasses.replace(prepared, inputs=inputs)


def _probe(X: Any) -> bytes | None:
    """A few whole rows and columns of an array that its owner could overwrite."""
    if not isinstance(X, np.ndarray):
        return None
    return X[:: max(len(X) // 4, 1)].tobytes() + X[:, -1].tobytes()
