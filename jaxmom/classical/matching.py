"""The classical method of moments: θ̂ = e⁻¹(P_n f)."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmom.classical.averages import Averages, Evaluate, average
from jaxmom.classical.fit import MomentFit, fit_problem, transform
from jaxmom.classical.options import (
    Options,
    as_arrays,
    as_pytree,
    check_names,
    flat_bounds,
    flat_moments,
    read_options,
)
from jaxmom.classical.solve import Problem
from jaxmom.errors import InputError
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.sandwich import Sampling
from jaxmom.numerics.arrays import cast, float_type
from jaxmom.numerics.compilation import stage


def match_moments(
    statistic: Callable[[Any], Any],
    expectation: Callable[[Any], Any],
    x: Any,
    start: Any,
    *,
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
    """Finds the θ at which the model's mean of a statistic equals the sample's.

    θ̂ = e⁻¹(P_n f) has covariance J⁻¹·Cov(f)·J⁻ᵀ/n, where J = e′(θ̂). With more statistics than
    parameters, the distance is weighted by Cov(f)⁻¹, and `j_test` tests the fit.

    Args:
        statistic: f, a JAX function of one row.
        expectation: e, a JAX function of θ that returns the same entries in the same order.
        x: an array, or a pytree of arrays, with n rows.
        start: any pytree of numbers. θ has its structure.
        where, clusters, lags, weights, names, lower, upper, max_steps: as in `gmm`.
        variance: "robust" or a `Bootstrap`.
    """
    options = read_options(
        variance=variance,
        where=where,
        weights=weights,
        clusters=clusters,
        lags=lags,
        max_steps=max_steps,
    )
    x, start, lower, upper = map(as_arrays, (x, start, lower, upper))
    functions = as_pytree(statistic), as_pytree(expectation)
    return fit_matching(
        functions, x, start, lower, upper, options, None if names is None else tuple(names)
    )


@functools.partial(stage, static=(6,), hot=True)
def fit_matching(
    functions: tuple[Callable[[Any], Any], Callable[[Any], Any]],
    x: Any,
    start: Any,
    lower: Any,
    upper: Any,
    options: Options,
    names: tuple[Hashable, ...] | None,
) -> MomentFit:
    """`match_moments`, once its arguments are all pytrees."""
    if options.model:
        raise InputError(
            'variance="model" needs a likelihood, and match_moments has only the moments. '
            "Use fit_family for an exponential family."
        )
    statistic, expectation = functions
    dtype = float_type(x)
    x, start = cast((x, start), dtype)
    check_names(names, start)
    flat, unravel = ravel_pytree(start)
    x, sampling = options.sample(x, dtype)
    problem = matching_problem(
        statistic, lambda theta: expectation(unravel(theta)), x, sampling, flat, options
    )
    problem = dataclasses.replace(problem, bounds=flat_bounds(lower, upper, start, dtype))
    return transform(fit_problem(problem, options.variance), unravel, names)


def matching_problem(
    statistic: Callable[[Any], Any],
    expectation: Callable[[Array], Any],
    x: Any,
    sampling: Sampling,
    start: Array,
    options: Options,
) -> Problem:
    """The conditions P_n f − e(θ) = 0 for a vector θ. The rows are read once, not at every step."""
    row = jax.tree.map(lambda leaf: leaf[0], x)
    f, f_captured = jax.closure_convert(
        lambda row: flat_moments(statistic(row), "statistic(row)", start.dtype), row
    )
    e, e_captured = jax.closure_convert(
        lambda theta: flat_moments(expectation(theta), "expectation(theta)", start.dtype), start
    )
    m, modelled = (
        jax.eval_shape(f, row, *f_captured).size,
        jax.eval_shape(e, start, *e_captured).size,
    )
    if modelled != m:
        raise InputError(
            f"expectation(theta) must return one entry for each of the {m} that statistic(row) "
            f"returns, but returned {modelled}."
        )

    def prepare(inputs: Any, sampling: Sampling) -> Evaluate:
        x, f_captured, e_captured = inputs
        mean, covariance = sample_moments(lambda row: f(row, *f_captured), x, sampling)

        def evaluate(theta: Array) -> Averages:
            slope, expected = jax.jacfwd(lambda t: (e(t, *e_captured),) * 2, has_aux=True)(theta)
            return Averages(mean - expected, -slope, covariance)

        return evaluate

    weighting, weight = options.scheme(m, len(start), start.dtype)
    inputs = x, f_captured, e_captured
    return Problem(prepare, inputs, sampling, start, weighting, weight, None, options.max_steps)


def sample_moments(
    statistic: Callable[[Any], Array], x: Any, sampling: Sampling
) -> tuple[Array, Array]:
    """P_n f, and its sampling covariance."""
    origin = lax.stop_gradient(statistic(sampling.typical_row(x)))

    def block_moments(block: Any) -> tuple[Array, None]:
        return jax.vmap(statistic)(block) - origin[None], None

    centred = dataclasses.replace(sampling, center=True)
    mean, _, covariance = average(block_moments, x, centred, len(origin))
    return origin + mean, covariance
