"""The front door: turns what a user passes into checked, labelled arrays.

Numeric arrays are neither copied nor scanned here. An estimator notices NaN or infinity in its
own sums, and then calls `locate_non_finite` for the error.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxmom.host.data.encoders import Encoder, encode_part, new_matrices
from jaxmom.host.data.gather import gather
from jaxmom.host.data.matching import match_rows, match_stated
from jaxmom.host.data.parts import (
    Data,
    Part,
    has_ids,
    incomplete_rows,
    require_finite,
    row_label,
    to_host,
)
from jaxmom.host.data.responses import Response, as_response
from jaxmom.host.data.sample import Sample, Selection, draw_sample, working_dtype

# The roles that hold covariates. Fixed ones come first, since a formula for X leaves them out.
_COVARIATES = ("adjust", "X", "endogenous", "instruments")


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The data of one fit. Only the encoders are meant to be kept in a result.

    Attributes:
        matrices: the covariates, by role, in their own number types. X may be a NumPy array, a
            JAX array or a block source.
        encoders: by role, what gives the same columns for new rows. They hold no data.
        responses: by role.
        sample: the rows that were chosen.
        dtype: the float type to compute in.
        copies: the positions, in the sample's parts, of the rows that were left out as copies.
    """

    matrices: dict[str, Any]
    encoders: dict[str, Encoder]
    responses: dict[str, Response]
    sample: Sample
    dtype: np.dtype
    copies: tuple[int, ...] = ()

    @property
    def X(self) -> Any:
        """n x p."""
        return self.matrices["X"]

    @property
    def names(self) -> tuple[str, ...]:
        """The p column names."""
        return self.encoders["X"].names

    @property
    def adjust(self) -> np.ndarray | None:
        """n x q fixed covariates of type `dtype`, with no intercept, or None."""
        return self.matrices.get("adjust")

    @property
    def adjust_names(self) -> tuple[str, ...]:
        """The q column names."""
        return self.encoders["adjust"].names if "adjust" in self.encoders else ()

    def without_copies(self, positions: np.ndarray) -> "Inputs":
        """The same, less the rows at these positions."""
        sample, kept = self.sample, np.delete(np.arange(self.sample.size), positions)
        rows = kept if sample.rows is None else sample.rows[kept]
        return dataclasses.replace(
            self,
            copies=tuple(positions.tolist()),
            matrices={role: Part(role, x).take(kept).values for role, x in self.matrices.items()},
            responses={
                role: dataclasses.replace(x, values=x.values[kept], rows=rows)
                for role, x in self.responses.items()
            },
            sample=dataclasses.replace(
                sample,
                rows=rows,
                copies=tuple(row_label(i, sample.rows) for i in positions.tolist()),
            ),
        )

    def other_rows(self, rows: Any, adjust: Any) -> tuple[Any, Any]:
        """Other rows as matrices of the same columns. A table may hold its own fixed covariates."""
        matrices = new_matrices(self.encoders, rows, adjust, "The panel", optional=True)
        return matrices["X"], matrices.get("adjust", adjust)

    def align(self, stated: Any, what: str) -> np.ndarray:
        """A scalar, vector or square matrix over X's columns, in their order if it has labels."""
        return match_stated(stated, self.names, what)


def check_inputs(
    X: Data,
    responses: Mapping[str, Data],
    *,
    adjust: Data = None,
    data: Data = None,
    where: Data = None,
    missing: str = "raise",
    dtype: DTypeLike | None = None,
    unobserved: Collection[str] = (),
) -> Inputs:
    """Checks and labels the covariates, the responses and the fixed covariates.

    Args:
        X: an array, a list, a DataFrame or a path; or, with `data`, a formula, a list of column
            names, or None for every column that has no other role.
        responses: from each argument's name to its value: a vector, an n x K matrix, or the name
            of a column (or a list of names) in `data` or in X. The left side of a formula fills
            those that are None, in order.
        adjust: an array, a Series, a DataFrame, column names, or the right side of a formula.
        data: a DataFrame, a dict of columns or a table's path, in which names are looked up.
        where: a boolean for each row, or such a column's name.
        missing: "raise", or "drop" to remove the rows that hold NaN or infinity.
        dtype: to compute in: float64 by default, or float32.
        unobserved: the keys of the responses in which NaN means unobserved, and stays.

    Raises:
        InputError: naming what cannot be used.
    """
    parts, selection = gather_inputs(X, responses, adjust, data, where, missing)
    return encode_inputs(parts, None, dataclasses.replace(selection, unobserved=unobserved), dtype)


def gather_inputs(
    X: Data, responses: Mapping[str, Data], adjust: Data, data: Data, where: Data, missing: str
) -> tuple[list[Part], Selection]:
    """The first half of `check_inputs`: the data, with nothing yet chosen or encoded."""
    optional = {role: x for role, x in {"adjust": adjust, "where": where}.items() if x is not None}
    parts = gather(X, {**responses, **optional}, data)
    return parts, Selection(missing, None if where is None else parts.pop())


def by_own_rows(parts: list[Part], selection: Selection) -> list[list[Part]]:
    """The parts for each response alone, if those are missing in different rows. Else as they are.

    The responses are the second part.
    """
    X, y, *others = parts
    if selection.missing != "drop" or y.values.ndim == 1 or y.values.shape[1] == 1:
        return [parts]
    from jaxmom.host.data.formulas import each_response

    y = match_rows(parts)[0][1] if has_ids(X.values) else y
    alone = each_response(y)
    if len({incomplete_rows(part.values).tobytes() for part in alone}) == 1:
        return [parts]
    return [[X, part, *others] for part in each_response(parts[1])]


def encode_inputs(
    parts: list[Part], table: object, selection: Selection, dtype: DTypeLike | None
) -> Inputs:
    """Chooses the rows of these parts, and turns them into numbers. See `draw_sample`."""
    selection.check()
    sample = draw_sample(parts, table, selection)
    by_role, matrices, encoders = {part.role: part for part in sample.parts}, {}, {}
    for role in filter(by_role.__contains__, _COVARIATES):
        fixed = encoders["adjust"].names if "adjust" in encoders else ()
        matrices[role], encoders[role] = encode_part(by_role.pop(role), sample.rows, fixed)
    dtype = working_dtype(dtype)
    if "adjust" in matrices:
        matrices["adjust"] = np.asarray(to_host(matrices["adjust"]), dtype)
        names = encoders["adjust"].names
        require_finite(matrices["adjust"], names, sample.rows, "The fixed covariate")
    responses = {
        role: as_response(part, sample.rows, dtype, role in selection.unobserved)
        for role, part in by_role.items()
    }
    return Inputs(matrices, encoders, responses, sample, dtype)


def locate_non_finite(inputs: Inputs) -> None:
    """Raises the error that names the first NaN or infinity among the covariates, if any."""
    for role, matrix in inputs.matrices.items():
        require_finite(matrix, inputs.encoders[role].names, inputs.sample.rows, "The covariate")
