"""Functions of some estimates, with their errors and their joint covariance."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from jaxmom.inference.estimate import Estimate, Estimates
from jaxmom.numerics.arrays import call_like, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import positive_part

# Gradients held at once, so that p outputs of p coefficients never need a p x p Jacobian.
_BATCH = 256
# The most outputs whose covariance `delta` keeps unasked.
_MOST_JOINT = 1024

_Errors = tuple[Array, Array | None, Array | None]


def delta(
    fn: Callable[[Any], Any], point: Any, error: Partial, joint: bool | None = None
) -> Estimate:
    """Estimates `fn(point)`, with variance ∇fnᵀ·Cov(point)·∇fn for each output.

    Args:
        fn: a JAX function from a pytree to a pytree.
        point: the estimates.
        error: maps a gradient, shaped like `point`, to the variance of that linear combination and
            its degrees of freedom, or None.
        joint: whether to give `Estimates`. By default, for several outputs but not very many.
    """
    value, pull_back = jax.vjp(fn, point)
    flat, unravel = ravel_pytree(value)
    joint = 1 < flat.size <= _MOST_JOINT if joint is None else joint

    def each(error: Partial) -> _Errors:
        def of_outputs(weights: Array) -> tuple[Array, Array | None]:
            return error(*pull_back(unravel(weights)))

        def one(position: Array) -> _Errors:
            weights = jax.nn.one_hot(position, flat.size, dtype=flat.dtype)
            return _with_column(of_outputs, weights) if joint else (*of_outputs(weights), None)

        return lax.map(one, jnp.arange(flat.size), batch_size=_BATCH)

    se, df, covariance = _errors(each, error, jnp.isnan(flat), flat)
    df = None if df is None else unravel(df.astype(flat.dtype))
    if covariance is None:
        return Estimate(value, unravel(se), df=df)
    return Estimates(value, unravel(se), covariance, df=df)


def combine(error: Partial, point: Any, weights: Any, joint: bool = True) -> Any:
    """`delta` for linear functions: a row of `weights` over the ravelled `point` for each."""
    return call_like(point, _combine, error, point, weights, joint)


@functools.partial(stage, static=(3,))
def _combine(error: Partial, point: Any, weights: Array, joint: bool) -> Estimate:
    flat, unravel = ravel_pytree(point)
    weights = weights.astype(flat.dtype)

    def each(error: Partial) -> _Errors:
        def of_row(row: Array) -> tuple[Array, Array | None]:
            return error(unravel(row))

        if not joint:
            return *jax.vmap(of_row)(weights), None
        variances, df, columns = jax.vmap(functools.partial(_with_column, of_row))(weights)
        assert columns is not None
        return variances, df, matmul(columns, weights.T)

    # A value that is not finite spoils only the combinations that use it.
    value = matmul(weights, jnp.where(jnp.isfinite(flat), flat, 0))
    value += jnp.where((weights != 0) & ~jnp.isfinite(flat)[None], weights * flat[None], 0).sum(1)
    se, df, covariance = _errors(each, error, ~jnp.isfinite(value), abs(value))
    return (
        Estimate(value, se, df=df)
        if covariance is None
        else Estimates(value, se, covariance, df=df)
    )


def _with_column(error: Callable[[Array], Any], weights: Array) -> _Errors:
    """A variance is a quadratic form, so half its gradient is the covariance with each output."""
    (variance, df), twice = jax.value_and_grad(error, has_aux=True)(weights)
    return variance, df, twice / 2


def _errors(
    each: Callable[[Partial], _Errors], error: Partial, unknown: Array, fill: Array
) -> _Errors:
    """The standard errors, their degrees of freedom, and the covariance if `each` gives columns."""
    variances, df, columns = each(error)
    se = jnp.where(unknown, fill, safe_sqrt(variances).astype(fill.dtype))
    if columns is None:
        return se, df, None
    unknown |= ~jnp.isfinite(variances)
    unknown = unknown[:, None] | unknown[None]
    matrix = jnp.where(unknown, 0, columns + columns.T) / 2
    # Where each combination judges the rows' own variances for itself, the columns need not make a
    # definite matrix. So it is kept above the one for rows that are alike.
    if hasattr(error.args[0], "alike"):
        alike, share = error.args[0].alike()
        plain = each(Partial(error.func, alike, *error.args[1:]))[2]
        assert plain is not None
        matrix = _above(matrix, jnp.where(unknown, 0, plain + plain.T) / 2, share)
    return se, df, jnp.where(unknown, jnp.nan, matrix)


@stage
def _above(matrix: Array, plain: Array, share: Array | float) -> Array:
    """Its own diagonal, with the correlations of a matrix that is at least `share` of `plain`."""
    variances = jnp.diag(matrix)
    share *= jnp.min(safe_divide(variances, jnp.diag(plain)), where=jnp.diag(plain) > 0, initial=1)
    scales = safe_divide(1, safe_sqrt(variances))
    scales = scales[:, None] * scales[None]
    lifted = matrix * scales + positive_part((share * plain - matrix) * scales)
    sizes = safe_sqrt(safe_divide(variances, jnp.diag(lifted)))
    return lifted * sizes[:, None] * sizes[None]
