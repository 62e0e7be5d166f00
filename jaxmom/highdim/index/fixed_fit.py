"""A GLM's fit on the fixed covariates alone.

It comes off a response before a strategy sees it. A linear projection would leave the link's
curvature in the response, where it could pass for signal.
"""

import functools

import jax.numpy as jnp
from jax import Array

from jaxmom.classical.score import solve_score
from jaxmom.highdim.index.moment_map import index_for, oversampling
from jaxmom.highdim.moments.rows import Rows
from jaxmom.links import Link
from jaxmom.numerics.arrays import cast, matmul
from jaxmom.numerics.compilation import stage


@functools.partial(stage, hot=True)
def fit_fixed(
    link: Link, rows: Rows, y: Array, weights: Array | None = None, prevalence: Array | None = None
) -> tuple[Array, Array]:
    """y less that fit (n x 1), and the fit's coefficients on the basis (c x 1).

    Args:
        link, rows, y: the model and the data.
        weights: n, on any scale, in place of equal ones for the rows that count.
        prevalence: the population's share of cases, if they were oversampled.
    """
    (link, prevalence), y = cast((link, prevalence), rows.dtype), rows.keep(y.astype(rows.dtype))
    weights = rows.counted if weights is None else weights
    weights = weights / weights.sum()
    zeros = start = jnp.zeros(rows.width, rows.dtype)
    if prevalence is not None:
        start = zeros.at[0].set(index_for(link, prevalence))
        link = Link(_oversampled, (link, oversampling(matmul(weights, y), prevalence)))
    if rows.width == 1:
        fitted = matmul(weights, y) * rows.counted
    else:
        location, _ = solve_score(link, rows.basis, y, weights, zeros, start)
        fitted = link(matmul(rows.basis, location))
    return rows.keep(y - fitted)[:, None], matmul(weights * fitted, rows.basis)[:, None]


def _oversampled(index: Array, params: tuple[Link, Array]) -> Array:
    link, odds = params
    risk = link(index)
    return odds * risk / (1 + (odds - 1) * risk)
