"""Links for counts and measurements: log and identity."""

import math

import jax.numpy as jnp
from jax import Array

from jaxmom.links.link import Link
from jaxmom.numerics.pytrees import pytree


def _log(index: Array) -> Array:
    return jnp.exp(index)


@pytree
class _Log(Link):
    support = (0.0, math.inf)
    ratio = "rate_ratio"

    def derivatives(self, index: Array, count: int) -> list[Array]:
        return [jnp.exp(index)] * count

    def expectations(self, mean: Array, variance: Array, count: int) -> list[Array]:
        return self.derivatives(mean + variance / 2, count)

    def squared(self) -> Link:
        return _LogSquared(self.fn)

    def variance_floor(self, mean: Array, spread: Array, signal: Array) -> Array:
        # The Poisson value. The bound on 1/m keeps it sensible for a response in tiny units.
        dispersion = jnp.minimum(1 / mean, spread / mean**2)
        growth = jnp.exp(signal) * (signal + signal**2) - signal
        return 4 * mean**4 * (growth + signal * dispersion)


@pytree
class _LogSquared(Link):
    def expectations(self, mean: Array, variance: Array, count: int) -> list[Array]:
        return [2**k * jnp.exp(2 * (mean + variance)) for k in range(count)]


def _identity(index: Array) -> Array:
    return index


@pytree
class _Identity(Link):
    linear = True

    def derivatives(self, index: Array, count: int) -> list[Array]:
        return [index, jnp.ones_like(index), *[jnp.zeros_like(index)] * count][:count]

    def expectations(self, mean: Array, variance: Array, count: int) -> list[Array]:
        return self.derivatives(mean, count)


log: Link = _Log(_log)
identity: Link = _Identity(_identity)
