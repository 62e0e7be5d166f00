"""The error that explains a failed classical fit."""

from collections.abc import Hashable, Sequence

import numpy as np
from jax import Array

from jaxmom.classical.fit import MomentFit, SolverState
from jaxmom.errors import EstimationError
from jaxmom.host.names import listed
from jaxmom.inference.status import Status


def failure(
    fit: MomentFit,
    parameters: Sequence[Hashable],
    moments: Sequence[Hashable],
    advice: str | None = None,
) -> EstimationError:
    """The error for a failed fit. Its `status` attribute is the fit's."""
    status = Status(int(fit.status))
    detail = advice or _detail(status, fit.diagnostics, parameters, moments)
    error = EstimationError(f"{status.name}: {status.message} {detail}".strip())
    error.status = status
    return error


def _detail(
    status: Status, state: SolverState, parameters: Sequence[Hashable], moments: Sequence[Hashable]
) -> str:
    shown = [f"{name} = {value:.6g}" for name, value in zip(parameters, state.point, strict=True)]
    stopped = f"The solver stopped at {listed(shown)}."
    redundant = _redundancy(state, moments)
    if status == Status.NOT_IDENTIFIED:
        sizes = np.abs(state.jacobian).max(1, keepdims=True)
        tied = [
            repr(parameters[j]) for j in _dependence(state.jacobian / np.where(sizes > 0, sizes, 1))
        ]
        detail = (
            f"The moments do not change with {tied[0]}. They must be smooth in it: a step, such as "
            "an indicator, has slope 0."
            if len(tied) == 1
            else f"Only a combination of {listed(tied)} is determined."
        )
        detail = f"{detail if tied else ''} {redundant}"
    elif status == Status.REDUNDANT_MOMENTS:
        detail = redundant
    elif status == Status.OUT_OF_RANGE:
        detail = (
            f"{stopped} Parameters that run to a bound or to infinity mean that the moments are "
            "outside the range of the model, as when a covariate separates a binary response."
        )
    else:
        detail = (
            f"{stopped} If the data have large means, centre them: rounding may hide the answer."
        )
    return detail.strip()


def _redundancy(state: SolverState, moments: Sequence[Hashable]) -> str:
    sizes = np.sqrt(np.abs(np.diag(state.moment_covariance)))
    sizes = np.where(sizes > 0, sizes, 1)
    tied = [str(moments[j]) for j in _dependence(state.moment_covariance / np.outer(sizes, sizes))]
    if len(tied) == 1:
        return f"Moment {tied[0]} is the same in every row."
    return (
        f"Moment {tied[-1]} is redundant: it follows from moment {listed(tied[:-1])}."
        if tied
        else ""
    )


def _dependence(matrix: Array | np.ndarray) -> list[int]:
    """The earliest set of columns that are linearly dependent, or none."""
    if not np.isfinite(matrix).all():
        return []
    sizes, eps = np.abs(matrix).max(0), np.finfo(matrix.dtype).eps
    matrix = matrix / np.where(sizes > 0, sizes, 1)
    for count in range(1, matrix.shape[1] + 1):
        _, values, right = np.linalg.svd(matrix[:, :count], full_matrices=False)
        if values[-1] <= eps**0.7 * values[0]:
            return np.flatnonzero(np.abs(right[-1]) > eps**0.25).tolist()
    return []
