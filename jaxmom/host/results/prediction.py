"""Predictions for new rows, from a predictor that is fitted only once it is needed."""

import dataclasses
import itertools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxmom import core
from jaxmom.errors import EstimationError, InputError
from jaxmom.highdim.glm.prediction.features import feature_memory
from jaxmom.highdim.glm.prediction.predictor import Predictor
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import Covariates, Prepared
from jaxmom.host.data.encoders import Encoder
from jaxmom.host.data.inputs import Inputs
from jaxmom.host.data.parts import is_frame, row_blocks
from jaxmom.host.resources import computing, require_memory
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import to_numpy

# Numbers of X, and rows, in one call of the core.
_BLOCK, _ROWS = 2**19, 4096


def fit_predictor(X: Covariates, y: np.ndarray, plan: Plan) -> Predictor:
    """`core.predictor` in y's float type. The result is NumPy float64."""
    prepared = isinstance(X, Prepared)
    (n, p), c = (X.X.shape, X.rows.width) if prepared else (np.shape(X), 1)  # pyright: ignore
    require_memory(
        feature_memory(n, p, c) * y.itemsize,
        f"Prediction from {n:,} rows and {p:,} columns",
        "Use fewer rows or columns, or dtype='float32'.",
    )
    with computing(y.dtype, min(n, p)):
        found = to_numpy(core.predictor(X, y, plan=plan))
    if (status := Status(found.status.min())).failed:
        raise EstimationError(f"There is no predictor. {status.message}")
    return jax.tree.map(lambda x: x.astype(float) if x.dtype.kind == "f" else x, found)


def predictions(predictor: Predictor, X: Any, adjust: np.ndarray | None = None) -> np.ndarray:
    """`core.predict` for a numeric matrix or a file. Blocks of one size compile once."""
    size, parts = max(min(_BLOCK // X.shape[1], _ROWS), 1), []
    fixed = itertools.repeat(None) if adjust is None else row_blocks(adjust, size)

    def padded(block: np.ndarray) -> np.ndarray:
        return np.pad(block.astype(float, copy=False), ((0, size - len(block)), (0, 0)))

    with computing():
        for blocks in zip(row_blocks(X, size), fixed, strict=False):
            parts.append(np.asarray(core.predict(predictor, *jax.tree.map(padded, blocks))))
    return np.concatenate(parts)[: X.shape[0]]


class _Waiting(NamedTuple):
    prepared: Prepared
    y: np.ndarray
    plan: Plan
    given: object  # X, as its owner holds it
    probe: bytes | None


@dataclasses.dataclass(eq=False)
class Prediction:
    """Refers to the data until a `Predictor` is asked for, or pickled, and then lets them go.

    Attributes:
        encoders: as in `Inputs`.
        state: the data; or the predictor; or why there is none.
    """

    encoders: dict[str, Encoder]
    state: _Waiting | Predictor | Exception

    @classmethod
    def of(cls, inputs: Inputs, prepared: Prepared, plan: Plan) -> Self:
        """Waits, with its own copy of the responses."""
        y = inputs.responses["y"].values.copy()
        return cls(inputs.encoders, _Waiting(prepared, y, plan, inputs.X, _probe(inputs.X)))

    def predictor(self) -> Predictor:
        """The predictor."""
        if isinstance(state := self.state, Exception):
            raise state
        if isinstance(state, _Waiting):
            if _probe(state.given) != state.probe:
                raise InputError(
                    "X was changed in place after the fit, and the first prediction needs it as it "
                    "was. Fit again, or call predict before changing it."
                )
            state = self.state = fit_predictor(state.prepared, state.y, state.plan)
        return state

    def predict(self, X: Any, adjust: Any) -> np.ndarray:
        """`Result.predict`."""
        if (encode := self.encoders.get("adjust")) is None:
            if adjust is not None:
                raise InputError("adjust= was given, but the fit has no fixed covariates.")
            return predictions(self.predictor(), self.encoders["X"](X))
        is_table = is_frame(X) or isinstance(X, Mapping | str | os.PathLike)
        if adjust is None and encode.recipe is not None and is_table:
            adjust = X
        if adjust is None:
            names = ", ".join(encode.names)
            raise InputError(f"The fit adjusted for {names}. Pass their new values as adjust=.")
        labels: list[Any] = [getattr(table, "index", None) for table in (X, adjust)]
        if all(hasattr(index, "equals") for index in labels) and not labels[0].equals(labels[1]):
            raise InputError("X and adjust have different row labels. Give both the same index.")
        X, adjust = self.encoders["X"](X), encode(adjust)
        if X.shape[0] != adjust.shape[0]:
            raise InputError(f"X has {X.shape[0]} rows, but adjust has {adjust.shape[0]}.")
        return predictions(self.predictor(), X, adjust)

    def select(self, outcome: int) -> "Prediction":
        """The same, for one of several outcomes."""
        if isinstance(state := self.state, _Waiting):
            state = state._replace(y=state.y[:, outcome])
        elif isinstance(state, Predictor):
            state = state.select(outcome)
        return Prediction(self.encoders, state)

    def __getstate__(self) -> dict[str, Any]:
        try:
            return vars(self) | {"state": self.predictor()}
        except (InputError, EstimationError) as error:
            return vars(self) | {"state": error}


def _probe(X: object) -> bytes | None:
    """A few whole rows and columns of an array that its owner could overwrite."""
    if not isinstance(X, np.ndarray):
        return None
    return X[:: max(len(X) // 4, 1)].tobytes() + X[:, -1].tobytes()
