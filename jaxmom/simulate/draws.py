"""Random data sets in pure JAX.

Every random number is drawn in float32 and then widened, so that a key gives the same data in
32- and 64-bit mode, up to rounding.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.pytrees import pytree, static

# Each has mean 0 and variance 1.
INNOVATIONS = {
    "gaussian": lambda key, shape: jax.random.normal(key, shape, jnp.float32),
    "rademacher": lambda key, shape: jax.random.rademacher(key, shape, jnp.float32),
    "skewed": lambda key, shape: jax.random.exponential(key, shape, jnp.float32) - 1,
}
RESPONSES = ("binary", "count", "continuous")


class Draw(NamedTuple):
    """Covariates and a response, which is NaN where it is unobserved."""

    X: Array
    y: Array


class TreatmentDraw(NamedTuple):
    """Covariates, the treatment as 0 or 1, and the outcome."""

    X: Array
    treated: Array
    y: Array


@pytree
class Covariates:
    """Rows with mean `shift` and Σ_jk = correlation^|j − k|; a correlation of None is 0."""

    n: int = static()
    p: int = static()
    distribution: str = static()
    correlation: Any
    shift: Any

    def draw(self, key: Array) -> Array:
        """X, n x p."""
        X = INNOVATIONS[self.distribution](key, (self.n, self.p)).astype(self.shift.dtype)
        if self.correlation is None:
            return X + self.shift

        def extend(previous: Array, fresh: Array) -> tuple[Array, Array]:
            column = self.correlation * previous + jnp.sqrt(1 - self.correlation**2) * fresh
            return column, column

        _, rest = lax.scan(extend, X[:, 0], X.T[1:])
        return jnp.column_stack([X[:, 0], rest.T]) + self.shift


@pytree
class Regression:
    """E[y | X] = link(intercept + X·coef). A continuous y has normal errors of sd `noise`."""

    link: Link
    response: str = static()
    coef: Any
    intercept: Any
    noise: Any

    def draw(self, key: Array, X: Array) -> Array:
        """y, as floats."""
        mean = self.link(self.intercept + matmul(X, self.coef))
        if self.response == "continuous":
            return mean + self.noise * INNOVATIONS["gaussian"](key, mean.shape).astype(X.dtype)
        if self.response == "count":
            y = jax.random.poisson(key, mean.astype(jnp.float32), dtype=jnp.int32)
            possible = (mean >= 0) & (mean < 2.0**30)
        else:
            y = jax.random.uniform(key, mean.shape, jnp.float32) < mean.astype(jnp.float32)
            possible = (mean >= 0) & (mean <= 1)
        return jnp.where(possible, y.astype(X.dtype), jnp.nan)


@pytree
class Model:
    """X, a response, and an outcome for each value of that response under which one is seen.

    Attributes:
        outcomes: none for a GLM; one, seen where the response is 1; or control, then treated.
    """

    covariates: Covariates
    response: Regression
    outcomes: tuple[Regression, ...] = ()

    def draw(self, key: Array) -> Draw | TreatmentDraw:
        """One data set."""
        for_X, for_response, for_outcome = jax.random.split(key, 3)
        X = self.covariates.draw(for_X)
        response = self.response.draw(for_response, X)
        if not self.outcomes:
            return Draw(X, response)
        outcomes = [outcome.draw(for_outcome, X) for outcome in self.outcomes]
        if len(outcomes) == 1:
            return Draw(X, jnp.where(response == 1, outcomes[0], jnp.nan))
        return TreatmentDraw(X, response, jnp.where(response == 1, outcomes[1], outcomes[0]))


@jax.jit
def draw_replicates(model: Model, seed: Array, replicates: Array) -> Draw | TreatmentDraw:
    """The numbered data sets, along a new first axis. Each depends only on its seed and number."""
    key = jax.random.key(seed)
    return jax.vmap(lambda number: model.draw(jax.random.fold_in(key, number)))(replicates)
