"""The generalised method of moments, for conditions written as a function of one row."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmom.classical.averages import Evaluate, average, differentiate_rows
from jaxmom.classical.fit import MomentFit, SolverState, fit_problem, transform
from jaxmom.classical.options import (
    Options,
    as_arrays,
    as_pytree,
    check_names,
    flat_bounds,
    flat_moments,
    read_options,
)
from jaxmom.classical.search import Optimum
from jaxmom.classical.solve import Problem
from jaxmom.errors import InputError
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.sandwich import Sampling
from jaxmom.numerics.arrays import array_library, cast, float_type
from jaxmom.numerics.compilation import stage


def gmm(
    moments: Callable[[Any, Any], Any],
    data: Any,
    start: Any,
    *,
    weighting: str | ArrayLike = "iterated",
    first_weight: ArrayLike | None = None,
    center: bool = False,
    where: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    lags: int | None = None,
    weights: ArrayLike | None = None,
    variance: str | Bootstrap = "robust",
    names: Sequence[Hashable] | None = None,
    lower: Any = None,
    upper: Any = None,
    max_steps: int = 200,
) -> MomentFit:
    """Estimates the θ for which E moments(θ, row) = 0.

    θ̂ minimises ḡᵀWḡ, where ḡ is the mean of the moments. Its covariance is
    (GᵀWG)⁻¹GᵀWΩWG(GᵀWG)⁻¹, where G = ∂ḡ/∂θ and Ω = Cov(ḡ). Averages divide by n.

    Args:
        moments: a JAX function, smooth in θ. It returns a vector, or a tuple or dict of vectors.
        data: a pytree of arrays with n rows each. `row` is that pytree, cut at one row.
        start: any pytree of numbers. θ has its structure.
        weighting: "iterated", "two-step", "cue" (continuously updated), or a fixed matrix W.
        first_weight: the W of the first step. For "two-step" it defaults to the identity.
        center: whether Ω is taken about ḡ, and not about 0.
        where: n booleans. The fit is that of the rows that they mark; the others may hold NaN.
        clusters: a number for each row, or n x 2 for two kinds. Rows that share one may be
            correlated.
        lags: for rows in time order, the lags of a Newey–West covariance.
        weights: a sampling weight for each row. Their scale does not matter.
        variance: "robust"; "model", the inverse information, if the moments are the gradient of a
            log-likelihood; or a `Bootstrap` over the rows or clusters.
        names: labels for the entries of a vector θ.
        lower: open lower bounds: one number, or numbers arranged like `start`.
        upper: open upper bounds, likewise.
        max_steps: the most evaluations of the moments, in each of up to three attempts.

    Returns:
        A fit whose status is OK, NOT_CONVERGED, NOT_IDENTIFIED, REDUNDANT_MOMENTS, OUT_OF_RANGE
        or NOT_FINITE.
    """
    options = read_options(
        weighting=weighting,
        first_weight=first_weight,
        variance=variance,
        where=where,
        weights=weights,
        clusters=clusters,
        lags=lags,
        center=center,
        max_steps=max_steps,
    )
    data, start, lower, upper = map(as_arrays, (data, start, lower, upper))
    labels = None if names is None else tuple(names)
    return fit_gmm(as_pytree(moments), data, start, lower, upper, options, labels)


@functools.partial(stage, static=(6,), hot=True)
def fit_gmm(
    moments: Callable[[Any, Any], Any],
    data: Any,
    start: Any,
    lower: Any,
    upper: Any,
    options: Options,
    names: tuple[Hashable, ...] | None,
) -> MomentFit:
    """`gmm`, once its arguments are all pytrees."""
    dtype = float_type(data)
    data, start = cast((data, start), dtype)
    check_names(names, start)
    data, sampling = options.sample(data, dtype)
    flat, unravel = ravel_pytree(start)

    def row_moments(theta: Array, row: Any) -> Array:
        return flat_moments(moments(unravel(theta), row), "moments(theta, row)", dtype)

    example = flat, jax.tree.map(lambda x: x[0], data)
    explicit, captured = jax.closure_convert(row_moments, *example)
    m, k = jax.eval_shape(explicit, *example, *captured).size, len(flat)
    weighting, weight = options.scheme(m, k, dtype)
    if options.model and m > k:
        raise InputError(
            f'variance="model" needs the score of a likelihood, which has one moment for each '
            f"parameter, but there are {m} for {k}."
        )

    def prepare(inputs: Any, sampling: Sampling) -> Evaluate:
        def bound(theta: Array, row: Any) -> Array:
            return explicit(theta, row, *inputs[1])

        return lambda theta: average(differentiate_rows(bound, theta), inputs[0], sampling, m * k)

    def information(solution: Optimum) -> Array:
        # The score's covariance is −G, or G if the moments are minus the score.
        jacobian = solution.averages.jacobian
        return jacobian * jnp.sign(jnp.trace(jacobian)) / sampling.size

    bounds = flat_bounds(lower, upper, start, dtype)
    problem = Problem(
        prepare, (data, captured), sampling, flat, weighting, weight, bounds, options.max_steps
    )
    return transform(fit_problem(problem, options.variance, information), unravel, names)


def is_score(state: SolverState, rows: int) -> Array:
    """Whether square moments behave as a likelihood's score: ∓G is symmetric, and equals nΩ."""
    xp = array_library(state.jacobian)
    information = state.jacobian * xp.sign(xp.trace(state.jacobian))
    sizes = xp.sqrt(abs(xp.diag(information)))
    rounding = xp.finfo(sizes.dtype).eps ** 0.4 * xp.outer(sizes, sizes)
    ratio = rows * xp.trace(xp.linalg.solve(information, state.moment_covariance)) / len(sizes)
    # Wide enough for sampling error in a variance, and too narrow for a missing factor of σ².
    limit = math.exp(0.1 + 8 / math.sqrt(rows))
    return (
        (abs(information - information.T) <= rounding).all() & (1 / limit < ratio) & (ratio < limit)
    )
