"""The front door: turns what a user passes into checked, labelled arrays.

Numeric arrays are neither copied nor scanned here. An estimator notices NaN or infinity in its
own sums, and then calls `locate_non_finite` for the error.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from jaxmom.errors import InputError
from jaxmom.host.data.encoders import Encoder, encode_part
from jaxmom.host.data.gather import gather
from jaxmom.host.data.parts import Data, Part, is_frame, require_finite, row_label, to_host
from jaxmom.host.data.responses import Response, as_response
from jaxmom.host.data.sample import Sample, Selection, draw_sample, working_dtype
from jaxmom.host.names import listed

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
    """

    matrices: dict[str, Any]
    encoders: dict[str, Encoder]
    responses: dict[str, Response]
    sample: Sample
    dtype: np.dtype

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

    @property
    def notes(self) -> list[str]:
        """What a summary should say about repeated rows, and how X was read from its file."""
        given, copies = self.sample.parts[0].values, self.sample.copies
        repeated = (
            f"{len(copies):,} rows repeat earlier ones, in the response too, and were left out: "
            f"{listed([str(label) for label in copies], 8)}. Copies would pass for signal."
        )
        return [repeated] * bool(copies) + ([] if is_frame(given) else getattr(given, "notes", []))

    def without_copies(self, positions: np.ndarray) -> "Inputs":
        """The same, less the rows at these positions."""
        sample, kept = self.sample, np.delete(np.arange(self.sample.size), positions)
        rows = kept if sample.rows is None else sample.rows[kept]
        return dataclasses.replace(
            self,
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
        if (encode := self.encoders.get("adjust")) is not None:
            sources = () if encode.recipe is None else encode.recipe.sources
            if adjust is None and is_frame(rows) and sources and set(sources) <= set(rows.columns):
                adjust = rows
            adjust = None if adjust is None else encode(adjust)
        return self.encoders["X"](rows) if hasattr(rows, "columns") else rows, adjust

    def align(self, stated: Any, what: str) -> np.ndarray:
        """A scalar, vector or square matrix over X's columns, in their order if it has labels."""
        if hasattr(stated, "iloc"):
            stated = stated.rename(index=str)
            labels = list(stated.index if stated.ndim == 1 else map(str, stated.columns))
            if labels != [str(i) for i in range(len(labels))]:
                if absent := sorted(set(self.names) - set(labels)):
                    raise InputError(f"{what} is labelled, but has no entry for {absent[0]!r}.")
                order = [labels.index(name) for name in self.names]
                if stated.ndim == 2 and set(stated.index) == set(labels):
                    stated = stated.loc[labels]
                stated = stated.iloc[order] if stated.ndim == 1 else stated.iloc[order, order]
        try:
            values = np.asarray(stated, float)
        except (TypeError, ValueError):
            raise InputError(f"{what} must hold numbers.") from None
        if not np.isfinite(values).all():
            raise InputError(f"{what} holds NaN or infinity.")
        return values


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
    optional = {role: x for role, x in {"adjust": adjust, "where": where}.items() if x is not None}
    parts = gather(X, {**responses, **optional}, data)
    mask = None if where is None else parts.pop()
    return encode_inputs(parts, None, Selection(missing, mask, unobserved=unobserved), dtype)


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
