"""A variable's average marginal effect, as a function of the rows' indices."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmom.links import Link
from jaxmom.numerics.compilation import stage


@functools.partial(stage, static=(4,))
def average_change(
    link: Link, index: ArrayLike, variance: ArrayLike, steps: ArrayLike, normal: bool
) -> tuple[Array, tuple[Array, Array]]:
    """Each row's change in the mean; and the gradient of their mean in `index` and in `steps`.

    Args:
        link: φ.
        index: n.
        variance: n. If `normal`, that of the rest of the index, which is averaged over. Otherwise
            that of the error in `index`, whose bias is taken off.
        steps: 1 x n, the index's derivative in a variable; or 2 x n, what the variable's first and
            second values add to the index.
    """

    spread = jnp.asarray(variance)

    def response(at: Array, order: int) -> Array:
        if normal:
            return link.expectations(at, spread, order + 1)[order]
        derivatives = link.derivatives(at, order + 3)
        return derivatives[order] - spread / 2 * derivatives[order + 2]

    def mean(index: Array, steps: Array) -> tuple[Array, Array]:
        if len(steps) == 1:
            each = response(index, 1) * steps[0]
        else:
            each = response(index + steps[1], 0) - response(index + steps[0], 0)
        return each.mean(), each

    gradients, each = jax.grad(mean, (0, 1), has_aux=True)(index, steps)
    return each, gradients
