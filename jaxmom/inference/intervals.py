"""Estimates whose intervals are not value ± z·se."""

from typing import Any, Protocol

import jax
import numpy as np
from jax import Array

from jaxmom.inference.estimate import Estimate, critical_value, upper_tail
from jaxmom.numerics.arrays import array_library, call_like
from jaxmom.numerics.pytrees import pytree


class InvertedTest(Protocol):
    """A test of every possible value of one quantity."""

    def limit(self, z: Array) -> Array:
        """The value whose statistic is z: the lower limit for z > 0, and the upper for z < 0."""
        ...


@pytree
class Tested(Estimate):
    """An estimate whose p-value comes from a statistic of its own.

    Attributes:
        z: that statistic.
    """

    z: Array

    @property
    def statistic(self) -> Array:
        """The z or t statistic for the hypothesis that the true value is 0."""
        return self.z


@pytree
class Rescaled(Tested):
    """An estimate times an uncertain positive factor, which has no say in whether it is 0.

    Its interval holds 0 exactly when its p-value is above 1 − level.

    Attributes:
        noise: what `se` would be if the factor were known.
    """

    noise: Array

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The confidence interval at `level`, as (low, high)."""
        xp, finite = array_library(self.value), abs(self.value) < np.inf
        value, se = xp.where(finite, self.value, 0), xp.where(finite, self.se, self.noise)
        size = xp.where(value == 0, 1, value)
        reach = self.critical(level) * self.noise
        factor = critical_value(level) ** 2 * xp.maximum(se**2 - self.noise**2, 0) / size**2

        def limit(side: int) -> Array:
            # On the value's side of 0, the two parts' distances add in squares on the log scale.
            plain = value + side * reach
            within = (plain * value > 0) & (reach > 0)
            own = abs(xp.log(xp.where(within, plain / size, 2)))
            extra = xp.where(within, xp.sqrt(own**2 + factor) - own, 0)
            widened = plain * xp.exp(xp.minimum(side * xp.sign(value) * extra, 50))
            return xp.where(xp.isinf(self.se), side * np.inf, xp.where(finite, widened, np.nan))

        return self.opened(limit(-1), limit(1))


@pytree
class NonNegative(Tested):
    """A variance, or a share of one. Its p-value is one-sided."""

    @property
    def p_value(self) -> Array:
        """The one-sided p-value for the hypothesis that the true value is 0."""
        return upper_tail(self.z)


@pytree
class Share(NonNegative):
    """A share, whose interval is cut to [0, 1].

    Attributes:
        curve: (a, b), if a share at a distance δ is tested with the variance se²·(1 + aδ + bδ²).
    """

    curve: tuple[Array, Array] | None = None

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The confidence interval at `level`, as (low, high)."""
        xp, (a, b) = array_library(self.value), self.curve or (0, 0)
        # The roots in 1/δ of δ² = k·(1 + aδ + bδ²). Where one has the wrong sign, δ has no limit.
        k = (critical_value(level) * self.se.clip(1e-15, 1e15)) ** 2
        reach = xp.sqrt(xp.maximum(a * a / 4 - b + 1 / k, 1e-30))
        low, high = (self.value + side / xp.maximum(reach - side * a / 2, 1) for side in (-1, 1))
        return low.clip(0, 1), high.clip(0, 1)


@pytree
class Signal(NonNegative):
    """A signal γ². Its interval holds the values that a test on the moment scale keeps.

    Attributes:
        test: what that test needs. Its leaves have any leading axes that `value` has.
    """

    test: InvertedTest | None = None

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The confidence interval at `level`, as (low, high). The upper limit may be infinite."""

        def limit(test: Any, z: Array) -> Array:
            return test.limit(z)

        for _ in range(np.ndim(self.value)):
            limit = jax.vmap(limit, (0, None))
        z = array_library(self.value).asarray(critical_value(level), self.value.dtype)
        return self.opened(
            *call_like(self.value, lambda: (limit(self.test, z), limit(self.test, -z)))
        )


@pytree
class Liability(NonNegative):
    """γ²/(γ² + latent_variance), with the interval of γ² mapped through that function."""

    signal: Signal
    latent_variance: Array

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The confidence interval at `level`, as (low, high)."""
        low, high = self.signal.interval(level)
        return liability_share(low, self.latent_variance), liability_share(
            high, self.latent_variance
        )


def liability_share(signal: Array, latent_variance: Array | float) -> Array:
    """γ²/(γ² + latent_variance), which is 1 for an infinite signal."""
    return 1 - latent_variance / (signal + latent_variance)
