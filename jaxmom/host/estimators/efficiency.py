"""Efficiency, for fits and tables."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxmom.classical import efficiency as pure
from jaxmom.classical.efficiency import Efficiency
from jaxmom.errors import InputError
from jaxmom.host.data.functions import explained, pin, read_start
from jaxmom.host.data.records import read_rows
from jaxmom.host.data.sample import Selection
from jaxmom.host.resources import computing
from jaxmom.numerics.arrays import to_numpy

_CALL = "log_density(params, row)"


def relative_efficiency(first: Any, second: Any) -> Efficiency:
    """The efficiency of `first` relative to `second`: below 1 where `first` is less precise.

    Each is a fit or a covariance matrix. Parameters that have names in both fits are matched by
    name, and fits to samples of different sizes are compared row for row.
    """
    with computing():
        found = to_numpy(pure.relative_efficiency(first, second))
    if not (hasattr(first, "rows") and hasattr(second, "rows")):
        return found
    return jax.tree.map(lambda ratio: ratio * second.rows / first.rows, found)


def efficiency(fit: Any, information: Any) -> Efficiency:
    """A fit's efficiency against the Cramér–Rao bound, from the whole sample's `information`."""
    try:
        with computing():
            return to_numpy(pure.efficiency(fit, information))
    except np.linalg.LinAlgError:
        raise InputError("The information matrix must be finite and invertible.") from None


def fisher_information(log_density: Callable[[Any, Any], Any], params: Any, data: Any) -> Any:
    """The sample's observed information, −Σ ∇² log_density(params, row), as a matrix."""
    params = read_start(params, None, np.dtype(float))[0]

    def reader(row: Any) -> None:
        with explained(_CALL):
            jax.eval_shape(lambda point: log_density(point, row), params)

    rows = read_rows(data, reader, Selection(), float)[0]
    with computing():
        pinned = pin(log_density, _CALL, params, jax.tree.map(lambda leaf: leaf[0], rows))[0]
        return to_numpy(pure.fisher_information(pinned, params, rows))
