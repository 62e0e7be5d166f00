"""Tests whose statistic is asymptotically χ²."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from scipy import special

from jaxmom.inference.estimate import Estimates
from jaxmom.numerics.arrays import call_like, matmul
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import independent_columns, inverse_cholesky
from jaxmom.numerics.pytrees import pytree, static
from jaxmom.numerics.serial import serial


@pytree
class ChiSquareTest:
    """A test that rejects for large values of its statistic.

    Attributes:
        statistic: χ² with `df` degrees of freedom under the hypothesis.
        df: the number of restrictions. With none there is nothing to test, and `p_value` is NaN.
        f, denominator: where the covariance is noisy, the F statistic that gives the p-value, and
            its second degrees of freedom. Otherwise None.
    """

    statistic: Array
    df: int = static()
    f: Array | None = None
    denominator: Array | None = None

    @property
    def p_value(self) -> Array:
        """The upper tail probability of the statistic."""
        if self.df == 0:
            return self.statistic * float("nan")
        functions = jax.scipy.special if isinstance(self.statistic, jax.Array) else special
        if self.f is None or (nu := self.denominator) is None:
            return functions.gammaincc(self.df / 2, self.statistic / 2)
        return functions.betainc(nu / 2, self.df / 2, nu / (nu + self.df * self.f))


def quadratic_form(value: Array, covariance: Array) -> Array:
    """valueᵀ·covariance⁻¹·value, or NaN if the covariance is singular."""
    regular = independent_columns(covariance, jnp.diag(covariance)).all()
    return jnp.where(regular, (matmul(inverse_cholesky(covariance), value) ** 2).sum(), jnp.nan)


def wald(
    estimates: Estimates, pooled: Array | None = None, draws: Array | None = None
) -> ChiSquareTest:
    """Tests that every value is 0. The statistic is NaN if they depend on each other.

    Args:
        estimates: with degrees of freedom, the reference is F and not χ².
        pooled: those of a factor that all the variances share. The rest of their noise differs
            between the estimates, so it inflates the statistic as in Hotelling's T².
        draws: how many random directions gave the correlations, which adds to that noise.
    """
    parts = estimates.value, estimates.covariance, estimates.df, pooled, draws
    return call_like(estimates.covariance, _wald, *parts)


@stage
def _wald(values: Array, covariance: Array, df: Any, pooled: Any, draws: Any) -> ChiSquareTest:
    value = ravel_pytree(values)[0]
    statistic, k = serial(quadratic_form)(value, covariance), len(value)
    if df is None:
        return ChiSquareTest(statistic, k)
    noise, tiny = (1 / ravel_pytree(df)[0]).mean(), jnp.finfo(value.dtype).eps
    shared = 0 if pooled is None else jnp.minimum(1 / pooled, noise)
    drawn = 0 if draws is None else (k - 1) / (k * jnp.asarray(draws, value.dtype))
    own = jnp.minimum(noise - shared + drawn, 1 / k)
    kept = 1 - (k - 1) * own
    denominator = 1 / jnp.maximum(shared + own / kept, tiny**0.5)
    return ChiSquareTest(statistic, k, kept * statistic / k, denominator)
