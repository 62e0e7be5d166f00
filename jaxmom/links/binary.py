"""Links for a probability: logit, probit and complementary log-log."""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr

from jaxmom.links.link import Link
from jaxmom.numerics.arrays import add_up
from jaxmom.numerics.pytrees import pytree


def _both_tails(index: Array) -> tuple[Array, Array]:
    """σ(x) and σ(−x), each to full relative precision, as are their derivatives."""
    upper = index > 0
    odds = jnp.exp(jnp.where(upper, -index, index))
    large = 1 / (1 + odds)
    return jnp.where(upper, large, odds * large), jnp.where(upper, odds * large, large)


def _logit(index: Array) -> Array:
    return _both_tails(index)[0]


@pytree
class _Logit(Link):
    support = (0.0, 1.0)
    latent_variance = math.pi**2 / 3
    ratio = "odds_ratio"
    nodes = 80

    def derivatives(self, index: Array, count: int) -> list[Array]:
        # σ⁽ᵏ⁾ = Σ_j (−1)^j A(k, j) σ(x)^(j+1) σ(−x)^(k−j), with the Eulerian numbers A.
        up, down = _both_tails(index)
        orders, eulerian = [up], [1]
        for k in range(1, count):
            terms = [
                (-1) ** j * a * up ** (j + 1) * down ** (k - j) for j, a in enumerate(eulerian)
            ]
            orders.append(add_up(terms))
            padded = [0, *eulerian, 0]
            eulerian = [(j + 1) * padded[j + 1] + (k + 1 - j) * padded[j] for j in range(k + 1)]
        return orders


def _probit(index: Array) -> Array:
    return ndtr(index)


@pytree
class _Probit(Link):
    support = (0.0, 1.0)
    latent_variance = 1.0

    def derivatives(self, index: Array, count: int) -> list[Array]:
        return self.expectations(index, jnp.zeros_like(index), count)

    def expectations(self, mean: Array, variance: Array, count: int) -> list[Array]:
        # f₀ = Φ(λ/s) with s² = 1 + γ². Its derivatives in λ follow Hermite's recurrence.
        spread = 1 + variance
        z = mean / jnp.sqrt(spread)
        orders = [ndtr(z), jnp.exp(-z * z / 2) / jnp.sqrt(2 * math.pi * spread)]
        for k in range(2, count):
            orders.append(-(mean * orders[k - 1] + (k - 2) * orders[k - 2]) / spread)
        return orders[:count]


def _cloglog(index: Array) -> Array:
    # Past 6.7, exp(−eˣ) is 0 in float64; the cap keeps inf·0 out of the derivatives.
    return -jnp.expm1(-jnp.exp(jnp.minimum(index, 6.7)))


@pytree
class _Cloglog(Link):
    support = (0.0, 1.0)
    latent_variance = math.pi**2 / 6

    def derivatives(self, index: Array, count: int) -> list[Array]:
        # φ⁽ᵏ⁾ = Σ_j (−1)^(j+1) S(k, j) exp(jx − eˣ), with Stirling's numbers of the second kind.
        capped = jnp.minimum(index, 6.7)
        rate = jnp.exp(capped)
        powers = [jnp.exp(capped - rate)]
        orders, stirling = [_cloglog(index)], [1]
        for k in range(1, count):
            terms = [(-1) ** j * s * powers[j] for j, s in enumerate(stirling)]
            orders.append(add_up(terms))
            powers.append(powers[-1] * rate)
            padded = [0, *stirling, 0]
            stirling = [(j + 1) * padded[j + 1] + padded[j] for j in range(k + 1)]
        return orders


logit: Link = _Logit(_logit)
probit: Link = _Probit(_probit)
cloglog: Link = _Cloglog(_cloglog)
