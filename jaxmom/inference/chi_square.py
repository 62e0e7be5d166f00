"""Tests whose statistic is asymptotically χ²."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from scipy.special import chdtrc

from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.linalg import independent_columns, inverse_cholesky
from jaxmom.numerics.pytrees import pytree, static
from jaxmom.numerics.serial import serial


@pytree
class ChiSquareTest:
    """A test that rejects for large values of its statistic.

    Attributes:
        statistic: χ² with `df` degrees of freedom under the hypothesis.
        df: the number of restrictions. With none there is nothing to test, and `p_value` is NaN.
    """

    statistic: Array
    df: int = static()

    @property
    def p_value(self) -> Array:
        """The upper tail probability of the statistic."""
        if self.df == 0:
            return self.statistic * float("nan")
        if isinstance(self.statistic, jax.Array):
            return jax.scipy.special.gammaincc(self.df / 2, self.statistic / 2)
        return chdtrc(self.df, self.statistic)


def quadratic_form(value: Array, covariance: Array) -> Array:
    """valueᵀ·covariance⁻¹·value, or NaN if the covariance is singular."""
    regular = independent_columns(covariance, jnp.diag(covariance)).all()
    return jnp.where(regular, (matmul(inverse_cholesky(covariance), value) ** 2).sum(), jnp.nan)


def wald(restriction: Callable[[Any], Any], point: Any, covariance: Array) -> ChiSquareTest:
    """Tests `restriction(point) = 0`. The statistic is NaN if the restrictions are dependent.

    Args:
        restriction: a JAX function from a pytree to a pytree.
        point: the estimates.
        covariance: of the ravelled `point`.
    """
    flat, unravel = ravel_pytree(point)

    def flat_restriction(x: Array) -> Array:
        return ravel_pytree(restriction(unravel(x)))[0]

    value, jacobian = flat_restriction(flat), jax.jacfwd(flat_restriction)(flat)
    statistic = serial(quadratic_form)(value, matmul(matmul(jacobian, covariance), jacobian.T))
    return ChiSquareTest(statistic, len(value))
