"""What every fit offers: the delta method and Wald's test, with Jacobians from autodiff."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jaxmom.inference.chi_square import ChiSquareTest, wald
from jaxmom.inference.combinations import delta
from jaxmom.inference.estimate import Estimate
from jaxmom.numerics.arrays import call_like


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

    def errors(self) -> Partial:
        """`error`, as an argument for a compiled function."""
        return Partial(type(self).error, self)

    def freedom(self) -> tuple[Array | None, Array | None]:
        """The arguments `pooled` and `draws` of `chi_square.wald`."""
        return None, None

    def reading(self, fn: Callable[[Any], Any], point: Any) -> Callable[[Any], Any]:
        """A user's function, as a function of `point`."""
        return fn

    def delta(self, fn: Callable[[Any], Any]) -> Estimate:
        """Estimates any JAX function of the estimates. Several outputs keep their `covariance`.

        Args:
            fn: takes the values, as in `lambda e: e.coef["age"] / e.coef[1]`, or
                `lambda e: e.naive - e.ate` for an effect. For a classical fit it may read its
                argument as θ itself, by the parameters' names, or as `.params`.
        """
        return self._delta(fn, None)

    def _delta(self, fn: Callable[[Any], Any], joint: bool | None) -> Any:
        values = self.point()

        def run() -> Estimate:
            point = jax.tree.map(jnp.asarray, values)
            return delta(self.reading(fn, point), point, self.errors(), joint)

        return call_like(values, run)

    def wald(self, restriction: Callable[[Any], Any]) -> ChiSquareTest:
        """Tests that a JAX function of the estimates, as in `delta`, is 0 in every output."""
        return wald(self._delta(restriction, True), *self.freedom())
