"""The range of Σ's eigenvalues, from a Gram matrix whose own eigenvalues are spread far wider."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxmom.numerics.arrays import matmul, safe_divide
from jaxmom.numerics.linalg import null_level
from jaxmom.numerics.pytrees import pytree

# Estimates are rounded to this many steps in a doubling, so that they have no derivative.
_STEPS = 16
# An even spectrum ends near the square of its lower node, and a wide one at this share of the node.
_REACH = 0.6
# Where the resolvent is taken, as a share of the mean eigenvalue.
_RIDGE = 0.05


@pytree
class Spectrum:
    """What the data say about Σ's eigenvalues.

    Attributes:
        low, high: their estimated range.
        mean, deviation: their mean and standard deviation.
        least_variance: a lower confidence limit for their variance.
        least_high: a lower confidence limit for the largest.
    """

    low: Array
    high: Array
    mean: Array
    deviation: Array
    least_variance: Array
    least_high: Array

    def contradicts(self, low: Array, high: Array, slack: Array) -> Array:
        """Whether no eigenvalues in [low/slack, high·slack] could have given these data."""
        # The Bhatia–Davis inequality. It also fails if the mean lies outside.
        room = (high * slack - self.mean) * (self.mean - low / slack)
        return (self.least_variance > room) | (self.least_high > high * slack)


def estimate_spectrum(gram: Array, n: Array | float, p: Array) -> Spectrum:
    """The `Spectrum` from ZZᵀ, where Z has p columns, n independent rows of mean 0, and zeros.

    The lower end comes from the two-point distribution that has the eigenvalues' moments. A single
    large eigenvalue hardly moves those, yet a polynomial explodes there. So the upper end is the
    largest eigenvalue that could have given the sample's top one.
    """
    gram = lax.stop_gradient(gram)
    mean = jnp.trace(gram) / (n * p)
    gram = gram * safe_divide(1, n * mean)
    sample = jnp.linalg.eigvalsh(gram)
    top, from_top = sample[-1], jnp.arange(len(gram), 0, -1, dtype=gram.dtype)
    used = from_top <= n
    # A spike ℓ gives the sample eigenvalue at which the others' Stieltjes transform is 1/ℓ. Its
    # nearest neighbours would only add noise.
    high = jnp.clip(1 / (1 / (top - sample)).mean(where=used & (from_top > 3)), 1, top)

    variance, third = _central_moments(gram, n, p)
    variance = jnp.maximum(variance, 0)
    scatter = p / n * (1 + variance) + variance
    noise = 2 * scatter / p
    # The other eigenvalues' variance, and their third moment over it, unless that is only noise.
    rest = jnp.maximum(variance - (high - 1) ** 2 / p, 0) + noise
    skew = _nearest(0, third - (high - 1) ** 3 / p, 8 * scatter**1.5 / p) / rest
    t, resolvent = _resolvent(sample, used, p)
    # The resolvent sees small eigenvalues better. It implies this skew for two points.
    excess = jnp.maximum((1 + t) ** 2 * (resolvent * (1 + t) - 1), 0) + noise
    implied = (1 + t) * (rest / excess - 1) + rest / (1 + t)
    skew = jnp.minimum(skew, _nearest(skew, implied, 4 * (1 + t) * noise / rest))
    node = 1 + skew / 2 - (skew**2 / 4 + rest) ** 0.5
    low = node * jnp.maximum(node, _REACH)

    # With p < n, the sample's smallest eigenvalue brackets the true one.
    nonzero = used & (sample > null_level(sample))
    smallest, ratio = jnp.where(nonzero, sample, top).min(), nonzero.sum(dtype=gram.dtype) / n
    bracketed = jnp.clip(low, smallest, smallest / (1 - ratio**0.5) ** 2)
    low = jnp.clip(jnp.where((nonzero == used).all(), low, bracketed), high / 1000, 1)
    return Spectrum(
        _round(mean * low, jnp.floor),
        _round(mean * high, jnp.ceil),
        _round(mean, jnp.round),
        _round(mean * variance**0.5, jnp.round),
        mean**2 * jnp.maximum(variance - 4 * noise, 0),
        mean * top / (1 + (p / n) ** 0.5 + 3 / n**0.5) ** 2,
    )


def _central_moments(gram: Array, n: Array | float, p: Array) -> tuple[Array, Array]:
    """Unbiased means of (x − 1)² and (x − 1)³, from cycles of distinct rows in ZZᵀ/n."""
    edge = jnp.where(jnp.eye(len(gram), dtype=bool), 0, gram)
    second = (edge**2).sum() / p * (n / (n - 1))
    third = (matmul(edge, edge) * edge).sum() / p * (n * n / ((n - 1) * (n - 2)))
    return second - 1, third - 3 * second + 2


def _resolvent(sample: Array, used: Array, p: Array) -> tuple[Array, Array]:
    """Some t > 0, and the mean of 1/(x + t) over Σ's eigenvalues, by Marchenko and Pastur."""
    t = 1 / (1 / (sample + _RIDGE)).mean(where=used)
    return t, (1 - (sample / (sample + _RIDGE)).sum(where=used) / p) / t


def _nearest(default: Array | float, measured: Array, margin: Array) -> Array:
    return jnp.clip(default, measured - margin, measured + margin)


def _round(value: Array, direction: Callable[[Array], Array]) -> Array:
    return jnp.exp2(direction(jnp.log2(value) * _STEPS) / _STEPS)
