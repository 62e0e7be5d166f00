"""Student's t. SciPy has it for NumPy arrays. JAX has no quantile, and no derivative in df."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from scipy import special

from jaxmom.numerics.arrays import add_up, safe_divide


def normal_score(t: Array, df: Array) -> Array:
    """The z that leaves as much of a normal above it as t does of Student's distribution."""
    ratio = t * t / df
    # log(1 + x)/x keeps the derivative finite at 0.
    shrink = jnp.where(ratio > 0, jnp.log1p(ratio) / jnp.where(ratio > 0, ratio, 1), 1)
    leading = t * jnp.sqrt(shrink * (1 - 0.5 / df))
    return jnp.where(jnp.isinf(t), t, leading * _correction(leading**2, df))


def _correction(y: Array, df: Array) -> Array:
    """Hill's series in y = (df − ½)·log(1 + t²/df). Its error in z is 0.003 at 95% and df = 2."""
    b = 48 * (df - 0.5) ** 2
    return 1 + (y + 3 - (0.4 * y**3 + 3.3 * y**2 + 24 * y + 85.5) / (0.8 * y**2 + 100 + b)) / b


def two_sided(t: Array, df: Array) -> Array:
    """P(|T| > |t|), in the array library that `t` comes from."""
    if isinstance(t, jax.Array):
        return 2 * jax.scipy.special.ndtr(-normal_score(abs(t), df))
    return 2 * special.stdtr(df, -abs(t))


def student_quantile(z: Array | float, df: Array) -> Array:
    """The t whose tail is that of a standard normal at z > 0."""
    if not isinstance(df, jax.Array):
        return -special.stdtrit(df, special.ndtr(-z)).astype(df.dtype)
    y = z * z * jnp.ones_like(df)
    for _ in range(6):
        y = (z / _correction(y, df)) ** 2
    return jnp.sqrt(df * jnp.expm1(y / (df - 0.5)))


def pooled_freedom(total: Array, parts: Sequence[tuple[Array, Array]]) -> Array:
    """The degrees of freedom of a variance, from those of its parts that have any.

    The parts share one pooled variance, so their errors are taken to move together.
    """
    error = add_up([safe_divide(part, total) * df**-0.5 for part, df in parts])
    return 1 / jnp.maximum(error**2, jnp.finfo(total.dtype).eps)
