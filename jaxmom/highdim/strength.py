"""How much of a response X explains, before any model is fitted."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.preparation import Prepared
from jaxmom.numerics.arrays import safe_divide


def linear_share(prepared: Prepared, y: np.ndarray) -> tuple[Array, RowNorms]:
    """Q/S for each column of y on the rows where it is not NaN, and the rows' lengths."""
    seen = ~np.isnan(y)
    moments = prepared.moments(jnp.asarray(np.where(seen, y - np.nanmean(y, 0), 0)))
    quadratic, spread = map(jnp.diag, (moments.statistics.quadratic, moments.statistics.spread))
    return safe_divide(quadratic, spread * seen.mean(0, dtype=y.dtype)), moments.row_norms
