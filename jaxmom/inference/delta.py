"""The delta method, with Jacobians from autodiff."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxmom.inference.estimate import Estimate
from jaxmom.numerics.arrays import call_like, safe_sqrt

# Gradients held at once, so that p outputs of p coefficients never need a p x p Jacobian.
_BATCH = 256


def delta(
    fn: Callable[[Any], Any], point: Any, variance: Callable[[Any], Array | tuple[Array, Any]]
) -> Estimate:
    """Estimates `fn(point)`, with variance ∇fnᵀ·Cov(point)·∇fn for each output.

    Args:
        fn: a JAX function from a pytree to a pytree.
        point: the estimates.
        variance: maps a gradient, shaped like `point`, to the variance of that linear combination,
            or to that variance and its degrees of freedom.
    """
    value, pull_back = jax.vjp(fn, point)
    flat, unravel = ravel_pytree(value)

    def one_output(position: Array) -> tuple[Array, Array | None]:
        (gradient,) = pull_back(unravel(jax.nn.one_hot(position, flat.size, dtype=flat.dtype)))
        found = variance(gradient)
        return found if isinstance(found, tuple) else (found, None)

    variances, df = lax.map(one_output, jnp.arange(flat.size), batch_size=_BATCH)
    se = jnp.where(jnp.isnan(flat), flat, safe_sqrt(variances).astype(flat.dtype))
    return Estimate(value, unravel(se), df=None if df is None else unravel(df.astype(flat.dtype)))


class Fit(abc.ABC):
    """Estimates with a joint covariance, and so with a delta method."""

    @abc.abstractmethod
    def point(self) -> Any:
        """The estimates' values, as a pytree."""

    @abc.abstractmethod
    def variance(self, gradient: Any) -> Array:
        """The variance of the linear combination whose weights are shaped like `point`."""

    def error(self, gradient: Any) -> tuple[Array, Array | None]:
        """That variance, and its degrees of freedom or None for a normal reference."""
        return self.variance(gradient), None

    def reading(self, fn: Callable[[Any], Any], point: Any) -> Callable[[Any], Any]:
        """A user's function, as a function of `point`."""
        return fn

    def delta(self, fn: Callable[[Any], Any]) -> Estimate:
        """Estimates any JAX function of the estimates, with its standard error.

        Args:
            fn: takes the values, as in `lambda e: e.coef[0] / e.coef[1]` for a GLM, or
                `lambda e: e.naive - e.ate` for an effect. For a classical fit it may read its
                argument as θ itself, by the parameters' names, or as `.params`.
        """
        values = self.point()

        def run() -> Estimate:
            point = jax.tree.map(jnp.asarray, values)
            return delta(self.reading(fn, point), point, self.error)

        return call_like(values, run)
