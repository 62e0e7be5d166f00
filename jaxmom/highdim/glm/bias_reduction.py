"""Score equations without their first-order bias: Firth's method.

The solution of Σ z·(y − φ) = 0 is off by −½H⁻¹·Σ z·φ″·Var(zᵀβ̂), where H is their Jacobian. Adding
½φ″·Var(zᵀβ̂) to each y takes that off. For the logit and log links it is half an event for each unit
of leverage, which also keeps every estimate finite.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxmom.classical.score import information, solve_score
from jaxmom.highdim.checks.separation import one_event
from jaxmom.highdim.moments.rows import Rows
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_divide
from jaxmom.numerics.linalg import inverse_cholesky
from jaxmom.numerics.products import triangular_norms
from jaxmom.numerics.pytrees import pytree

# The leverages are equal at first, and then those of the last solution.
_ROUNDS = 3


@pytree
class _Adjusted(Link):
    """φ − ½c·φ″/φ′. Its `params` are the link, and c = φ′·Var(zᵀβ̂) for each row."""

    def derivatives(self, index: Array, count: int) -> list[Array]:
        link, c = self.params
        mean, slope, *higher = link.derivatives(index, 4)
        second, third = (safe_divide(x, slope) for x in higher)
        return [mean - c * second / 2, slope - c * (third - second**2) / 2][:count]


def solve_reduced(
    link: Link, rows: Rows, Z: Array, y: Array, penalty: Array
) -> tuple[Array, Array]:
    """`solve_score` for the adjusted equations."""
    weights, low = rows.counted / rows.count, link.support[0]

    def advance(beta: Array, first: Array) -> tuple[Array, Array]:
        mean, slope = map(rows.keep, link.derivatives(matmul(Z, beta), 2))
        if math.isfinite(low):
            variance = one_event(y, low) * rows.keep(link.working_variance(mean))
        else:
            variance = (y - mean) ** 2
        root = inverse_cholesky(information(Z, slope * weights, penalty))
        noise = weights * triangular_norms(Z, root) * variance.sum() / slope.sum()
        # A row far from the others would otherwise hold the solution where it has most leverage.
        noise = jnp.where(first, rows.mean(noise), noise)
        if link.latent_variance is not None:
            # The expansion holds while the noise is narrower than the link's bend.
            noise = jnp.minimum(noise, link.latent_variance)
        return solve_score(_Adjusted(link.fn, (link, slope * noise)), Z, y, weights, penalty, beta)

    beta, converged = lax.scan(advance, jnp.zeros_like(penalty), jnp.arange(_ROUNDS) == 0)
    return beta, converged[-1]
