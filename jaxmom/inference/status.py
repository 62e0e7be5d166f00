"""How a fit ended. The core returns these as integers, and never raises on values."""

from enum import IntEnum

import jax.numpy as jnp
from jax import Array


class Status(IntEnum):
    """The outcome of a fit. Those up to `SATURATED` are results; the others are failures."""

    EXTRAPOLATED = -2
    ATE_EXTRAPOLATED = -1
    OK = 0
    NO_SIGNAL = 1
    SATURATED = 2
    NOT_CONVERGED = 3
    NOT_IDENTIFIED = 4
    REDUNDANT_MOMENTS = 5
    OUT_OF_RANGE = 6
    NOT_FINITE = 7
    SPECTRUM_TOO_WIDE = 8

    def __str__(self) -> str:
        return self.name

    @property
    def failed(self) -> bool:
        """Whether the numbers are unusable."""
        return self > Status.SATURATED

    @property
    def message(self) -> str:
        """What happened, and what to try."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.EXTRAPOLATED: (
        "Many rows have no like among those whose outcome is seen, so every estimate is an "
        "extrapolation, which rests on the outcome being linear in the covariates."
    ),
    Status.ATE_EXTRAPOLATED: (
        "Many untreated rows have no like among the treated, so the average effect is an "
        "extrapolation. The effect on the treated stands."
    ),
    Status.OK: "The moment equations were solved.",
    Status.NO_SIGNAL: (
        "The covariates explain no more than noise would, so the signal is estimated as 0. "
        "Its interval gives the largest signal that the data allow."
    ),
    Status.SATURATED: (
        "The data fit an infinitely strong signal, so the coefficients have no finite scale. "
        "The signal's lower limit, the slopes and the coefficients' p-values still hold."
    ),
    Status.NOT_CONVERGED: (
        "The solver did not converge. Check the model, or try a start nearer to the solution."
    ),
    Status.NOT_IDENTIFIED: (
        "The moments do not identify the parameters: different values fit equally well. "
        "Remove a parameter, or add information."
    ),
    Status.REDUNDANT_MOMENTS: "A moment is a linear combination of the others. Remove it.",
    Status.OUT_OF_RANGE: (
        "No parameter value gives the observed moments. Check that the model suits the data."
    ),
    Status.NOT_FINITE: (
        "The moments are not finite. Check for NaN or infinity in the data, and that any stated "
        "covariance is positive definite."
    ),
    Status.SPECTRUM_TOO_WIDE: (
        "The eigenvalues of the covariates' covariance are too far apart for a Chebyshev "
        "polynomial to invert it. Use covariance=Spectral()."
    ),
}


def first_status(*cases: tuple[Array | bool, Status], otherwise: Array | int = Status.OK) -> Array:
    """The code of the first case that holds."""
    status = jnp.asarray(otherwise, jnp.int32)
    for holds, code in reversed(cases):
        status = jnp.where(holds, code.value, status)
    return status


def first_failure(status: Array, *checks: Array | None) -> Array:
    """The first of the checks that is a failure, or else `status`. A check may be None."""
    for check in reversed(checks):
        if check is not None:
            status = jnp.where(check > Status.SATURATED, check, status)
    return status.astype(jnp.int32)
