"""A correlation Q₁₂/√(Q₁₁Q₂₂), whose denominator may be as noisy as its numerator."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.inference.covariance import Covariance
from jaxmom.inference.estimate import critical_value
from jaxmom.inference.intervals import Tested
from jaxmom.numerics.arrays import array_library, safe_divide, safe_sqrt
from jaxmom.numerics.pytrees import pytree


def correlation_of(matrix: Array) -> Array:
    """The correlation in a 2 x 2 matrix, not clipped; 0 unless its diagonal is positive."""
    return safe_divide(matrix[0, 1], safe_sqrt(matrix[0, 0]) * safe_sqrt(matrix[1, 1]))


@pytree
class Correlation(Tested):
    """A correlation. Its interval keeps the ρ for which N − ρ·D is within z standard errors of 0.

    Attributes:
        ratio: N/D, which may lie outside [−1, 1].
        relative: Var N, Cov(N, D) and Var D, each over D².
    """

    ratio: Array
    relative: tuple[Array, Array, Array]

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """Fieller's confidence interval at `level` within [−1, 1], as (low, high)."""
        xp, squared = array_library(self.value), critical_value(level) ** 2
        noise, shared, scale = (squared * x for x in self.relative)
        # The test keeps ρ while aρ² − 2bρ + c ≤ 0.
        a, b, c = 1 - scale, self.ratio - shared, self.ratio**2 - noise
        reach = xp.sqrt(xp.maximum(b * b - a * c, np.finfo(self.value.dtype).tiny))

        def limit(side: int) -> Array:
            kept = (a - 2 * side * b + c <= 0) | xp.isinf(self.se)
            root = xp.clip((b + side * reach) / xp.where(a == 0, 1, a), -1, 1)
            # Where the test keeps nothing, the interval is the estimate itself.
            root = xp.where(side * (root - self.value) < 0, self.value, root)
            return xp.where(kept, side, root)[()]

        return limit(-1), limit(1)


def estimate_correlation(
    value: Array, se: Array, quadratic: Array, covariance: Covariance
) -> Correlation:
    """The `Correlation` with this value and standard error, from Q̂ and the statistics'."""
    diagonal = jnp.diag(quadratic)
    inverse = safe_divide(1, safe_sqrt(diagonal).prod())
    crossed = jnp.zeros_like(quadratic).at[0, 1].set(1)
    numerator, denominator = (
        covariance.flat({"quadratic": x})
        for x in (crossed * inverse, jnp.diag(safe_divide(0.5, diagonal)))
    )
    pairs = (numerator, numerator), (numerator, denominator), (denominator, denominator)
    noise, shared, scale = (covariance.between(*pair) for pair in pairs)
    failed = jnp.where(jnp.isnan(value), jnp.nan, jnp.zeros_like(inverse))
    return Correlation(
        value,
        se,
        z=safe_divide(quadratic[0, 1], safe_sqrt(covariance.variance({"quadratic": crossed})))
        + failed,
        ratio=correlation_of(quadratic) + failed,
        relative=(noise, shared, scale),
    )
