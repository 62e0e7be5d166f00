"""What a fit by score equations keeps for its intervals."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.glm.fit import Parameters
from jaxmom.highdim.moments.unequal import RowwiseNoise
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.student import pooled_freedom
from jaxmom.numerics.arrays import safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree

_COEFFICIENTS = ("coef", "intercept", "adjusted")


@pytree
class QuadraticTest:
    """Keeps γ² while (γ̂² − γ²)² ≤ z²·(rate·γ² + degenerate), as for a noncentral chi-square."""

    estimate: Array
    rate: Array
    degenerate: Array

    @stage
    def limit(self, z: Array) -> Array:
        """The lower limit for z > 0, and the upper for z < 0."""
        half = z * z * self.rate / 2
        reach = safe_sqrt(half * half + 2 * half * self.estimate + z * z * self.degenerate)
        return jnp.maximum(self.estimate + half - jnp.sign(z) * reach, 0)


@pytree
class Sandwich:
    """The covariance of the `Parameters`, from each row's influence on them.

    Attributes:
        joint: that of the influences.
        noise: a steadier one for (coef, intercept, adjusted) alone, or None under a bootstrap.
    """

    joint: Covariance
    noise: RowwiseNoise | None

    def error(self, gradient: Parameters) -> tuple[Array, Array | None]:
        """The variance of the combination with these weights, and its degrees of freedom."""
        if self.noise is None:
            return self.joint.variance(gradient), None
        named = {name: getattr(gradient, name) for name in _COEFFICIENTS}
        part, weights = self.joint.flat(named), jnp.hstack(jax.tree.leaves(tuple(named.values())))
        # The coefficients' part takes its size from `noise`, and keeps its correlations.
        variance = self.noise.quadratic(weights)
        factor = safe_sqrt(safe_divide(variance, self.joint.between(part, part)))
        whole = self.joint.flat(gradient) + (factor - 1) * part
        total = self.joint.between(whole, whole)
        return total, pooled_freedom(
            jnp.maximum(total, variance), [(variance, self.noise.freedom(weights))]
        )
