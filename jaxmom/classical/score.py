"""A GLM's score equations on some of the rows, solved with their own Jacobian.

`gmm` solves the same equations from `glm_score`, but its forward-mode Jacobian is no matrix
product, which matters from a few dozen covariates on.
"""

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_sqrt
from jaxmom.numerics.implicit import implicit_root
from jaxmom.numerics.products import gram
from jaxmom.numerics.roots import newton
from jaxmom.numerics.serial import serial


def information(Z: Array, slope: Array, penalty: Array) -> Array:
    """The Jacobian of the score equations, from each row's weight times φ′."""
    return gram(Z.T * safe_sqrt(slope)[None]) + jnp.diag(penalty)


def solve_score(
    link: Link, Z: Array, y: Array, weights: Array, penalty: Array, start: Array | None = None
) -> tuple[Array, Array]:
    """Solves Σ weights·z·(φ(zᵀβ) − y) + penalty·β = 0.

    Args:
        link: φ.
        Z: n x k, with roughly orthonormal columns.
        y: n.
        weights: n, each about 1/n, or 0.
        penalty: k. Any positive entry holds the coefficient of a column of zeros at 0.
        start: the first β, by default 0.

    Returns:
        β, with implicit derivatives, and whether the solver converged.
    """
    inputs = link, Z, y, weights, penalty
    if link.linear:
        score, slope = _score(inputs, jnp.zeros_like(penalty))
        beta = -serial(jnp.linalg.solve)(information(Z, slope, penalty), score)
        return beta, jnp.isfinite(beta).all()
    beta, converged = _newton(
        *lax.stop_gradient((inputs, jnp.zeros_like(penalty) if start is None else start))
    )
    return implicit_root(lambda beta: _score(inputs, beta)[0], beta), converged


def _score(inputs: tuple, beta: Array) -> tuple[Array, Array]:
    link, Z, y, weights, penalty = inputs
    mean, slope = link.derivatives(matmul(Z, beta), 2)
    return matmul(weights * (mean - y), Z) + penalty * beta, weights * slope


# One problem at a time: a batch would copy Z for each, and wait for the slowest.
@sequential_vmap
def _newton(inputs: tuple, start: Array) -> tuple[Array, Array]:
    _, Z, _, _, penalty = inputs

    def evaluate(beta: Array) -> tuple[Array, Array, None]:
        residual, slope = _score(inputs, beta)
        return residual, information(Z, slope, penalty), None

    # The last step is still taken, and it doubles the digits.
    root = newton(evaluate, start, tolerance=0.5)
    return root.value, root.converged
