"""The inverse of the moment map, for the estimate and for the limits of its interval.

At each γ², an inner solve matches the means. Q then rises with γ², and an outer solve matches it.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.moments.growth import Growth, VarianceRatio
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.status import Status, first_status
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.implicit import implicit_root
from jaxmom.numerics.linalg import solve
from jaxmom.numerics.pytrees import pytree
from jaxmom.numerics.roots import newton
from jaxmom.numerics.secant import first_crossing


@pytree
class Solution:
    """Parameters that match the moments.

    Attributes:
        location: c, the index's coefficients on the basis. The first is λ.
        signal: γ². It is always finite: under `SATURATED` it is where Q stopped rising.
        status: a `Status` code.
    """

    location: Array
    signal: Array
    status: Array


@pytree
class Equation:
    """Q(γ²)·(1 + bias) + z·se(γ²) = quadratic. With z = 0 and no bias, it gives the estimate.

    Attributes:
        moment_map: gives Q(γ²), with the location that matches `mean` (c).
        covariance: of "mean" and "quadratic", from which se follows.
        ratio: carries that variance from Q̂ to the Q under test.
        estimate, size, degenerate: γ̂², n and the degenerate part of Var(Q̂), for a link's floor
            under that variance.
    """

    moment_map: MomentMap
    mean: Array
    quadratic: Array
    z: Array
    bias: Array
    covariance: Covariance
    ratio: VarianceRatio
    estimate: Array
    size: Array
    degenerate: Array

    def linearise(self, location: Array, signal: Array) -> tuple[Array, Array, "_Profile"]:
        """The gap in the means, its Jacobian in the location, and the rest of what Q depends on."""
        c = len(location)

        def implied(both: Array) -> tuple[Array, tuple[Array, Array]]:
            moments = self.moment_map(both[:c], signal, both[c:])
            values = jnp.append(moments.gap, moments.quadratic)
            return values, (values, moments.slope)

        both = jnp.concatenate([location, self.mean])
        jacobian, (values, slope) = jax.jacfwd(implied, has_aux=True)(both)
        return values[:c], jacobian[:c, :c], _Profile(values[c], slope, jacobian, location)

    def height(self, profile: "_Profile", signal: Array) -> Array:
        """The equation's left side."""
        c, jacobian = len(self.mean), profile.jacobian
        # How Q(γ²) moves with the observed means, through the location that matches them.
        through = matmul(solve(jacobian[:c, :c].T, jacobian[c, :c]), jacobian[:c, c:])
        weights = {"mean": through - jacobian[c, c:], "quadratic": jnp.ones_like(signal)}
        expected = profile.quadratic * (1 + self.bias)
        variance = self.covariance.variance(weights) * self.ratio(expected)
        variance += self.moment_map.uncertainty(signal)
        between = (signal + self.estimate) / 2
        floor = self.moment_map.link.variance_floor(self.mean[0], self.ratio.spread, between)
        if floor is not None:
            floor = jnp.where(self.z == 0, 0, floor / self.size + self.degenerate)
            variance = jnp.maximum(variance, floor)
        return expected + self.z * safe_sqrt(variance)


class _Profile(NamedTuple):
    quadratic: Array
    slope: Array
    jacobian: Array
    location: Array


class _Path(NamedTuple):
    location: Array
    signal: Array
    step: Array
    drift: Array


def estimating_equation(moment_map: MomentMap, mean: Array, quadratic: Array) -> Equation:
    """The `Equation` of the point estimate."""
    zero, size = jnp.zeros((), mean.dtype), len(mean) + 1
    blocks = {"mean": mean, "quadratic": zero}
    covariance = Covariance.over(blocks, jnp.zeros((size, size), mean.dtype))
    ratio = VarianceRatio(Growth(zero, zero, zero, zero), zero, zero, zero)
    return Equation(
        moment_map, mean, quadratic, zero, zero, covariance, ratio, zero, zero + 1, zero
    )


@functools.partial(stage, hot=True)
def search(equation: Equation) -> Solution:
    """Solves the equation, without derivatives. One compilation serves every z, n and p."""
    equation = lax.stop_gradient(equation)

    def evaluate(signal: Array, path: _Path) -> tuple[Array, Array, _Path]:
        # Once the steps shrink, the last two solutions predict the next.
        step = signal - path.signal
        start = path.location + jnp.where(abs(step) < abs(path.step), step, 0) * path.drift
        root = newton(lambda x: equation.linearise(x, signal), start, tolerance=0.5)
        profile, c = root.aux, len(start)
        # The profile is from before Newton's last step, so that step is applied to Q too.
        last = matmul(profile.jacobian[c, :c], root.value - profile.location)
        height = equation.height(profile, signal) + last
        drift = safe_divide(root.value - path.location, step)
        height = jnp.where(root.converged, height, jnp.nan)
        return height, profile.slope**2, _Path(root.value, signal, step, drift)

    zeros, zero = jnp.zeros_like(equation.mean), jnp.zeros_like(equation.quadratic)
    start = _Path(equation.moment_map.start(zeros), zero, zero, zeros)
    crossing = first_crossing(evaluate, equation.quadratic, start)
    at_zero = crossing.value == 0
    finite = jnp.isfinite(equation.quadratic) & jnp.isfinite(equation.mean).all()
    status = first_status(
        (~finite, Status.NOT_FINITE),
        (~crossing.converged & at_zero, Status.OUT_OF_RANGE),
        (~crossing.converged, Status.NOT_CONVERGED),
        (crossing.unreached, Status.SATURATED),
        (at_zero, Status.NO_SIGNAL),
    )
    return Solution(crossing.carry.location, crossing.value, status)


def attach(equation: Equation, found: Solution, tested: bool = False) -> Solution:
    """Gives the result of `search` its implicit derivatives. At a boundary, γ² has none.

    Args:
        equation, found: the argument and the result of `search`.
        tested: whether z or the bias may be other than 0.
    """
    interior = (found.status == Status.OK).astype(found.signal.dtype)
    root = _attach(tested, equation, jnp.append(found.location, found.signal), interior)
    return Solution(root[:-1], root[-1], found.status)


_attach = jax.custom_jvp(lambda tested, equation, root, interior: root, nondiff_argnums=(0,))


@_attach.defjvp
def _attach_jvp(tested: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # As a rule of its own, this is traced only when something is differentiated.
    equation, root, interior = primals

    def solved(equation: Equation) -> Array:
        def residual(x: Array) -> Array:
            if tested:
                gap, _, profile = equation.linearise(x[:-1], x[-1])
                height = equation.height(profile, x[-1])
            else:
                gap, height = equation.moment_map(x[:-1], x[-1], equation.mean)[:2]
            return jnp.append(gap, jnp.where(interior > 0, height - equation.quadratic, x[-1]))

        return implicit_root(residual, root)

    return _attach(tested, *primals), jax.jvp(solved, (equation,), tangents[:1])[1]


def invert(moment_map: MomentMap, mean: Array, quadratic: Array) -> Solution:
    """Solves the poster's (7) for (λ, γ²), with implicit derivatives and no starting value.

    Args:
        moment_map: the map, with leaves of the moments' float type.
        mean: c, the response's coefficients on the basis: [m] with the intercept alone.
        quadratic: Q̂.

    Returns:
        `NO_SIGNAL` if Q̂ ≤ 0, and `SATURATED` if Q̂ is at or above Q's supremum.
    """
    equation = estimating_equation(moment_map, mean, quadratic)
    return attach(equation, search(equation))
