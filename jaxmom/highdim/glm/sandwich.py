"""What a fit by score equations keeps for its intervals."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.glm.fit import Parameters
from jaxmom.highdim.moments.unequal import LEAST_KEPT, RowwiseNoise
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
        noise: a steadier one for α, the index's mean and the adjusted coefficients; or None under a
            bootstrap.
        intercept: p + c, the intercept in terms of those.
    """

    joint: Covariance
    noise: RowwiseNoise | None
    intercept: Array

    def errors(self, name: str) -> tuple[Array, Array | None]:
        """The standard errors of one kind of coefficient, and their degrees of freedom."""
        if (noise := self.noise) is None:
            return self.joint.errors(name), None
        if name == "intercept":
            variances, df, _ = noise.jointly(self.intercept)
        else:
            p = self.joint.span("coef").stop
            variances, df, _ = (x[:p] if name == "coef" else x[p + 1 :] for x in noise.each())
        return safe_sqrt(variances), df

    def unscaled(
        self, gradient: Parameters, fixed: Array, null: bool
    ) -> tuple[Array, Array | None]:
        """`error`, since no f₁ was estimated."""
        return self.error(gradient)

    def alike(self) -> "tuple[Sandwich, float]":
        """Its coefficients have one matrix already, which needs only the least of floors."""
        return dataclasses.replace(self, noise=self.noise and self.noise.evened()), LEAST_KEPT

    def pooled_noise(self) -> Array:
        """As in `Uncertainty`."""
        if self.noise is None:
            return self.joint.block("coef")
        span = self.joint.span("coef")
        return jax.hessian(self.noise.pooled.quadratic)(self.intercept)[span, span] / 2

    def split(self) -> "tuple[Sandwich, None]":
        """Each outcome has its own."""
        return self, None

    def joined(self, shared: None) -> "Sandwich":
        """Itself."""
        return self

    def error(self, gradient: Parameters) -> tuple[Array, Array | None]:
        """The variance of the combination with these weights, and its degrees of freedom."""
        if self.noise is None:
            return self.joint.variance(gradient), None
        named = {name: getattr(gradient, name) for name in _COEFFICIENTS}
        part = self.joint.flat(named)
        on_coef, on_intercept, *on_adjusted = jax.tree.leaves(tuple(named.values()))
        weights = (
            jnp.hstack([on_coef, 0 * on_intercept, *on_adjusted]) + on_intercept * self.intercept
        )
        # The coefficients' part takes its size from `noise`, and keeps its correlations.
        variance, df, _ = self.noise.jointly(weights)
        own = self.joint.between(part, part)
        factor = jnp.where(own > 0, safe_sqrt(safe_divide(variance, own)), 1)
        whole = self.joint.flat(gradient) + (factor - 1) * part
        total = self.joint.between(whole, whole)
        return total, pooled_freedom(jnp.maximum(total, variance), [(variance, df)])
