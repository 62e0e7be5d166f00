"""How Var(Q̂) changes with the Q under test.

Var(Q̂) estimated at Q̂ is too low just when Q̂ errs towards less variance, so Wald's interval misses
on that side. Each strategy therefore states its variance for normal data, and a test scales the
estimated variance by how that changes. Q̂ is skewed as a chi-square is, with a third cumulant of
V·dV/dQ. For such a law the likelihood ratio is, to second order, the test with the variance taken a
third of the way from the tested Q to Q̂.
"""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxmom.numerics.arrays import safe_divide
from jaxmom.numerics.pytrees import pytree

_TOWARDS_TESTED = 2 / 3


@pytree
class Growth:
    """Var(Q̂) = noise·N² + mixed·N·Q + signal·Q² for one normal response, with N = S − Q.

    Attributes:
        signed: 1 if the strategy's own variance takes N as S − Q̂ even where Q̂ < 0, and else 0.
    """

    noise: Array
    mixed: Array
    signal: Array
    signed: Array

    @classmethod
    def of(cls, like: Array, *values: Array | float, signed: bool = False) -> Self:
        """The three coefficients, in the float type of `like`."""
        return cls(*(jnp.asarray(x, like.dtype) for x in (*values, float(signed))))

    @classmethod
    def of_pairs(cls, like: Array, degenerate: Array | float, count: Array | float) -> Self:
        """For a mean over pairs of rows: degenerate·S² + 4Q·(S + Q)/n."""
        return cls.of(like, degenerate, 2 * degenerate + 4 / count, degenerate + 8 / count)

    def variance(self, spread: Array, quadratic: Array) -> Array:
        """That variance, at S and Q."""
        explained = jnp.maximum(quadratic, 0)
        noise = jnp.maximum(spread - jnp.where(self.signed > 0, quadratic, explained), 0)
        return self.noise * noise**2 + (self.mixed * noise + self.signal * explained) * explained


@pytree
class VarianceRatio:
    """The factor on the estimated Var(Q̂) in the test of another Q.

    Attributes:
        spread, quadratic: S and Q̂.
        follows: the regression of Ŝ on Q̂, by which S moves with the Q under test.
    """

    growth: Growth
    spread: Array
    quadratic: Array
    follows: Array

    def __call__(self, tested: Array) -> Array:
        """The factor for this Q."""
        step = _TOWARDS_TESTED * (tested - self.quadratic)
        # Where the rest of Q̂'s error would be larger than it looks, less of the step is S's.
        follows = self.follows / jnp.maximum(self._after(step, 0), 1)
        return self._after(step, follows)

    def for_share(self, size: Array) -> tuple[Array, Array]:
        """(a, b), where the factor for Q/S at a distance δ from its estimate is 1 + aδ + bδ²."""
        share = jnp.clip(safe_divide(self.quadratic, self.spread), 0, 1)
        # The error that Q̂ shares with Ŝ, on `size` rows, cancels from their ratio.
        noise, mixed = self.growth.noise, jnp.maximum(self.growth.mixed - 4 * share / size, 0)
        signal = jnp.maximum(self.growth.signal - 2 / size, 0)
        slope = 2 * signal * share + mixed * (1 - 2 * share) - 2 * noise * (1 - share)
        variance = noise * (1 - share) ** 2 + mixed * share * (1 - share) + signal * share**2
        return (
            safe_divide(_TOWARDS_TESTED * slope, variance),
            safe_divide(_TOWARDS_TESTED**2 * (noise - mixed + signal), variance),
        )

    def _after(self, step: Array, follows: Array | float) -> Array:
        estimated = self.growth.variance(self.spread, self.quadratic)
        moved = self.growth.variance(self.spread + follows * step, self.quadratic + step)
        return jnp.where(estimated > 0, safe_divide(moved, estimated), 1)
