"""What a regression keeps in order to predict and to give margins. It never refers to X."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from jaxmom.highdim.glm.prediction.predictor import Predictor
from jaxmom.host.data.encoders import Encoder, new_matrices, new_parts
from jaxmom.host.data.inputs import Inputs
from jaxmom.host.data.parts import Part, is_file, is_frame, row_blocks, to_host
from jaxmom.links import Link

#: A design of up to this many numbers is copied. Of a larger one, so many are sampled at most.
COPIED_ENTRIES = 2**20
_LEAST_ROWS = 256


@dataclasses.dataclass(frozen=True)
class OwnRows:
    """Rows of a design, which no one else can change.

    Attributes:
        matrices, frames: by role, the columns, and the variables behind a formula's.
        share: of the fit's rows, which were drawn at random unless they are all here.
        y: the responses, if they are.
        weights: the rows' sampling weights, or None.
    """

    matrices: dict[str, np.ndarray]
    frames: dict[str, Any]
    share: float = 1.0
    y: np.ndarray | None = None
    weights: np.ndarray | None = None

    @classmethod
    def of(cls, inputs: Inputs, roles: list[str], sampled: bool) -> Self:
        """A fit's own. Unless it is `sampled`, a large X that no formula built is left out."""
        n, parts = inputs.sample.size, {part.role: part for part in inputs.sample.parts}
        width = sum(inputs.matrices[role].shape[1] for role in roles)
        whole = n * width <= COPIED_ENTRIES
        if not (whole or sampled or parts["X"].terms is not None):
            roles, width = [role for role in roles if role != "X"], len(inputs.adjust_names)
        count = max(COPIED_ENTRIES // max(width, 1), _LEAST_ROWS)
        at = np.arange(n)
        if count < n and roles:
            at = np.sort(np.random.default_rng(0).choice(n, count, replace=False))
        among = np.delete(np.arange(n + len(inputs.copies)), list(inputs.copies))[at]
        return cls(
            {role: _copy(inputs.matrices[role], at) for role in roles},
            {x: parts[x].values.iloc[among].copy() for x in roles if parts[x].terms is not None},
            len(at) / n,
            inputs.responses["y"].values.copy() if whole else None,
            None if inputs.sample.weights is None else inputs.sample.weights[at],
        )

    @classmethod
    def given(cls, encoders: Mapping[str, Encoder], X: Any, adjust: Any) -> Self:
        """Other rows, as a user gave them."""
        parts = new_parts(encoders, X, adjust)
        matrices = new_matrices(encoders, X, adjust)
        return cls(
            {role: _copy(x, np.arange(x.shape[0])) for role, x in matrices.items()},
            {role: part.values for role, part in parts.items() if is_frame(part.values)},
        )


def _copy(matrix: Any, at: np.ndarray) -> np.ndarray:
    if not is_file(matrix):
        return (
            np.array(to_host(matrix))
            if len(at) == len(matrix)
            else to_host(Part("X", matrix).take(at).values)
        )
    size = max(COPIED_ENTRIES // matrix.shape[1], 1)
    blocks = enumerate(row_blocks(matrix, size))
    return np.concatenate([block[at[at // size == k] - k * size] for k, block in blocks])


@dataclasses.dataclass(eq=False)
class FittedModel:
    """The regression behind a result. Its `predictor` and `margins` are found on first use.

    Attributes:
        link: φ.
        encoders: by role.
        positions: by role, where each column's coefficient lies among the ravelled estimates.
        intercept: where the intercept does, or None.
        rows: None once the result has been stored.
        predictor, margins: or else why there are none, or None before they are asked for.
    """

    link: Link
    encoders: dict[str, Encoder]
    positions: dict[str, np.ndarray]
    intercept: int | None
    rows: OwnRows | None = None
    predictor: Predictor | str | None = None
    margins: Any = None

    @classmethod
    def of_glm(cls, link: Link, encoders: dict[str, Encoder], rows: OwnRows | None) -> Self:
        """`Parameters` ravels to the coefficients, the intercept and then the adjusted ones."""
        p = len(encoders["X"].names)
        starts = {"X": 0, "adjust": p + 1}
        positions = {role: starts[role] + np.arange(len(x.names)) for role, x in encoders.items()}
        return cls(link, encoders, positions, p, rows)

    def weights(self, matrices: Mapping[str, np.ndarray], size: int) -> np.ndarray:
        """Rows of the design, as weights on `size` ravelled estimates that give their index."""
        weights = np.zeros((len(next(iter(matrices.values()))), size))
        for role, matrix in matrices.items():
            weights[:, self.positions[role]] = matrix
        if self.intercept is not None:
            weights[:, self.intercept] = 1
        return weights

    def select(self, outcome: int) -> Self:
        """The same, for one of several outcomes."""
        rows, predictor = self.rows, self.predictor
        if rows is not None and rows.y is not None:
            rows = dataclasses.replace(rows, y=rows.y[:, outcome])
        if isinstance(predictor, Predictor):
            predictor = predictor.select(outcome)
        margins = self.margins[outcome] if isinstance(self.margins, list) else self.margins
        return dataclasses.replace(self, rows=rows, predictor=predictor, margins=margins)
