"""The front door: turns what a user passes into checked, labelled arrays.

Numeric arrays are neither copied nor scanned here. An estimator notices NaN or infinity in its
own sums, and then calls `locate_non_finite` for the error.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from jaxmom.errors import InputError
from jaxmom.host.data.encoders import Encoder, encode_part
from jaxmom.host.data.gather import gather
from jaxmom.host.data.parts import Part, align, incomplete_rows, is_frame, require_finite, to_host
from jaxmom.host.data.responses import Response, as_response


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The data of one fit. Only the encoders are meant to be kept in a result.

    Attributes:
        X: n x p, as a NumPy array, a JAX array or a block source, in its own number type.
        names: the p column names.
        responses: by the keys that the caller gave.
        adjust: n x q fixed covariates of type `dtype`, with no intercept, or None.
        adjust_names: the q column names.
        dropped: how many rows `missing="drop"` removed.
        dtype: the float type to compute in.
        encode: gives the same p columns for new rows. It can be pickled, and holds no data.
        encode_adjust: the same for `adjust`, or None.
        rows: the labels or original positions of the rows, or None for 0 … n - 1.
        given: the covariates before they were encoded.
    """

    X: Any
    names: tuple[str, ...]
    responses: dict[str, Response]
    adjust: np.ndarray | None
    adjust_names: tuple[str, ...]
    dropped: int
    dtype: np.dtype
    encode: Encoder
    encode_adjust: Encoder | None
    rows: Any
    given: Any = None

    @property
    def notes(self) -> list[str]:
        """What a summary should say about how X was read from its file."""
        return [] if is_frame(self.given) else getattr(self.given, "notes", [])


def check_inputs(
    X: Any,
    responses: Mapping[str, Any],
    *,
    adjust: Any = None,
    data: Any = None,
    missing: str = "raise",
    dtype: Any = None,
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
        missing: "raise", or "drop" to remove the rows that hold NaN or infinity.
        dtype: float32 or float64. By default float64, unless X is float32.
        unobserved: the keys of the responses in which NaN means unobserved, and stays.

    Raises:
        InputError: naming what cannot be used.
    """
    if missing not in ("raise", "drop"):
        raise InputError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    covariates, outcomes, fixed = gather(X, responses, adjust, data)
    (covariates, *others), rows = align([covariates, *outcomes, *fixed])
    total = covariates.values.shape[0]
    if missing == "drop":
        required = [covariates, *(part for part in others if part.role not in unobserved)]
        keep = _complete_rows(required)
        if keep.size < total:
            covariates, *others = (part.take(keep) for part in (covariates, *others))
            rows = keep if rows is None else rows[keep]

    adjust_matrix, encode_adjust, adjust_names = None, None, ()
    if fixed:
        adjust_matrix, encode_adjust = encode_part(others.pop(), rows)
        adjust_names = encode_adjust.names
    matrix, encode = encode_part(covariates, rows, without=adjust_names)
    float_type = _float_type(dtype, matrix.dtype)
    if adjust_matrix is not None:
        adjust_matrix = np.asarray(to_host(adjust_matrix), float_type)
        require_finite(adjust_matrix, adjust_names, rows, "The fixed covariate")
    return Inputs(
        X=matrix,
        names=encode.names,
        responses={
            part.role: as_response(part, rows, float_type, part.role in unobserved)
            for part in others
        },
        adjust=adjust_matrix,
        adjust_names=adjust_names,
        dropped=total - matrix.shape[0],
        dtype=float_type,
        encode=encode,
        encode_adjust=encode_adjust,
        rows=rows,
        given=covariates.values,
    )


def locate_non_finite(inputs: Inputs) -> None:
    """Raises the error that names the first NaN or infinity in X. Returns if there is none."""
    require_finite(inputs.X, inputs.names, inputs.rows, "The covariate")


def _complete_rows(parts: list[Part]) -> np.ndarray:
    incomplete = {part.role: incomplete_rows(part.values) for part in parts}
    keep = np.flatnonzero(~np.any(list(incomplete.values()), axis=0))
    if keep.size == 0:
        counts = ", ".join(f"{rows.sum()} in {role}" for role, rows in incomplete.items())
        raise InputError(
            f"Every row has a missing value ({counts}). Leave out or fill in the emptiest columns."
        )
    return keep


def _float_type(asked: Any, stored: np.dtype) -> np.dtype:
    if asked is None:
        return np.dtype(np.float32 if stored == np.float32 else np.float64)
    try:
        if np.dtype(asked) in (np.float32, np.float64):
            return np.dtype(asked)
    except TypeError:
        pass
    raise InputError(f"dtype must be float32 or float64, not {asked!r}.")
