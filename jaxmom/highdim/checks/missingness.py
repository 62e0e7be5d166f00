"""Whether X predicts the rows in which a trait is observed."""

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.moments.seam import Moments
from jaxmom.numerics.arrays import safe_divide
from jaxmom.numerics.compilation import stage


@stage
def predictability(moments: Moments) -> Array:
    """For each of K responses, Q̂ over its standard error, or 0 if the response is constant."""
    spread, quadratic = moments.statistics.spread, moments.statistics.quadratic
    errors = moments.covariance.errors("quadratic").reshape(quadratic.shape)
    # Where the fixed covariates decide a response, only rounding error is left.
    varies = jnp.diag(spread) > jnp.finfo(spread.dtype).eps
    return jnp.where(varies, jnp.diag(safe_divide(quadratic, errors)), 0)
