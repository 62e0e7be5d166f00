"""What a fit by score equations keeps for its intervals."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.glm.fit import Parameters
from jaxmom.highdim.moments.unequal import RowwiseNoise
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.student import pooled_freedom
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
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
        noise: a steadier one for α and the c coefficients on the basis, or None under a bootstrap.
        fixed: c x (p + c), the intercept and the adjusted coefficients in terms of those.
    """

    joint: Covariance
    noise: RowwiseNoise | None
    fixed: Array

    def errors(self, name: str) -> tuple[Array, Array | None]:
        """The standard errors of one kind of coefficient, and their degrees of freedom."""
        if (noise := self.noise) is None:
            return self.joint.errors(name), None
        if name == "coef":
            variances, df, _ = (x[: -len(self.fixed)] for x in noise.each())
        else:
            rows = self.fixed[:1] if name == "intercept" else self.fixed[1:]
            variances, df, _ = jax.vmap(noise.along)(rows)
        return safe_sqrt(variances), df

    def error(self, gradient: Parameters) -> tuple[Array, Array | None]:
        """The variance of the combination with these weights, and its degrees of freedom."""
        if self.noise is None:
            return self.joint.variance(gradient), None
        named = {name: getattr(gradient, name) for name in _COEFFICIENTS}
        part = self.joint.flat(named)
        on_coef, *on_fixed = jax.tree.leaves(tuple(named.values()))
        weights = jnp.pad(on_coef, (0, len(self.fixed))) + matmul(jnp.hstack(on_fixed), self.fixed)
        # The coefficients' part takes its size from `noise`, and keeps its correlations.
        variance, df, _ = self.noise.along(weights)
        factor = safe_sqrt(safe_divide(variance, self.joint.between(part, part)))
        whole = self.joint.flat(gradient) + (factor - 1) * part
        total = self.joint.between(whole, whole)
        return total, pooled_freedom(jnp.maximum(total, variance), [(variance, df)])
