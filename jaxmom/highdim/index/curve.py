"""The moment map as a curve: Q against γ², with the means held at their observed values."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxmom.highdim.index.inversion import Equation
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.roots import newton


@functools.partial(stage, hot=True)
def moment_curve(equation: Equation, signals: Array) -> Array:
    """Q at each of the rising `signals`, or NaN where no location gives the means."""

    def step(start: Array, signal: Array) -> tuple[Array, Array]:
        root = newton(lambda location: equation.linearise(location, signal), start)
        return root.value, jnp.where(root.converged, root.aux.quadratic, jnp.nan)

    return lax.scan(step, jnp.zeros_like(equation.mean), signals)[1]
