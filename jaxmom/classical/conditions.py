"""Ready moment conditions for one row. To stack several, return them in a tuple or a dict."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmom.links import LinkLike, as_link, identity
from jaxmom.numerics.arrays import matmul


def instrumental_variables(
    theta: Array,
    x: ArrayLike,
    y: ArrayLike,
    instruments: ArrayLike,
    link: LinkLike = identity,
) -> Array:
    """z·(y − φ(xᵀθ)): the error is uncorrelated with the instruments z.

    List the exogenous covariates, and a 1 for an intercept, in both `x` and `instruments`.
    """
    return jnp.asarray(instruments) * (y - as_link(link)(matmul(jnp.asarray(x), theta)))


def glm_score(link: LinkLike, theta: Array, x: ArrayLike, y: ArrayLike) -> Array:
    """x·(y − φ(xᵀθ)). For the logit, log and identity links this is the likelihood's score."""
    return instrumental_variables(theta, x, y, x, link)


def least_squares(theta: Array, x: ArrayLike, y: ArrayLike) -> Array:
    """x·(y − xᵀθ): the normal equations of linear regression."""
    return glm_score(identity, theta, x, y)
