"""The polynomial P that stands in for 1/x on Σ's spectrum, and the choice of its degree."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.covariance.chebyshev.eigenvalue_bounds import Spectrum
from jaxmom.numerics.arrays import matmul

#: A spectrum is too wide if no degree on offer brings the relative bias below this.
LARGEST_BIAS = 0.25


def inverse_polynomials(low: Array, high: Array, max_degree: int) -> tuple[Array, Array]:
    """For each degree J up to `max_degree`, the P that minimises max |1 − x·P(x)| on [low, high].

    1 − x·P(x) is then the Chebyshev polynomial T_{J+1} on that range, scaled to 1 at x = 0.

    Returns:
        A row of coefficients for each degree, from the constant up, and each one's maximum.
    """
    count = max_degree + 1
    degree, root = np.indices((count, count))
    cosines = np.cos(np.pi * (root + 0.5) / (degree + 1)).astype(low.dtype)
    inverse_roots = jnp.where(root <= degree, 2 / (high + low - (high - low) * cosines), 0)
    residual = jnp.zeros((count, count + 1), low.dtype).at[:, 0].set(1)
    for column in inverse_roots.T:
        residual -= column[:, None] * jnp.roll(residual, 1, axis=1)
    return -residual[:, 1:], (1 - low * inverse_roots).prod(1)


def best_degree(
    coefficients: Array, bias: Array, spectrum: Spectrum, n: Array | float, p: Array
) -> Array:
    """The degree with the shortest interval, bias included, when Q is half of S.

    Args:
        coefficients, bias: from `inverse_polynomials`.
        spectrum: of Σ.
        n, p: the shape of X.
    """
    power, order = np.indices(coefficients.shape)
    binomials = np.vectorize(math.comb)(power, order).astype(bias.dtype)
    taylor = matmul(
        coefficients, binomials * spectrum.mean ** np.maximum(power - order, 0).astype(bias.dtype)
    )
    # The part of Q̂ that takes k + 2 rows at once has variance 2·taylor_k²·(tr Σ²/n)^{k+1}·S²/n.
    growth = p * (spectrum.mean**2 + spectrum.deviation**2) / n
    variance = 2 / n * (1 + matmul(taylor**2, growth ** (order[0] + 1).astype(bias.dtype)))
    # Each degree doubles the work, so it must gain a little.
    length = (bias / 2 + 2 * variance**0.5) * (1 + 0.02 * order[0]).astype(bias.dtype)
    return jnp.argmin(jnp.where(bias <= jnp.maximum(LARGEST_BIAS, bias[-1]), length, jnp.inf))


def adaptation(coefficients: Array, spectrum: Spectrum) -> Array:
    """`Traces.adaptation`: 1 less the slope of x·P(x) in log x, averaged over the spectrum."""
    x = spectrum.mean + spectrum.deviation * jnp.array([-1, 1], coefficients.dtype)
    slope = jnp.polyval(
        (coefficients * jnp.arange(1, len(coefficients) + 1, dtype=x.dtype))[::-1], x
    )
    return jnp.clip(1 - (x * x * slope).mean() / spectrum.mean, 0, 2)
