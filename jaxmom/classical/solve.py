"""Solves moment conditions under any weighting, with derivatives from the implicit function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.classical.averages import Evaluate
from jaxmom.classical.search import ATTEMPTS, Goal, Optimum, efficient_whitener, optimise
from jaxmom.inference.sandwich import Sampling, sandwich
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.derivatives import with_derivative
from jaxmom.numerics.implicit import implicit_root
from jaxmom.numerics.linalg import inverse_cholesky
from jaxmom.numerics.minimize import minimize
from jaxmom.numerics.pytrees import pytree, static

WEIGHTINGS = ("iterated", "two-step", "cue")
_UPDATES = {
    "exact": "never",
    "fixed": "never",
    "two-step": "once",
    "iterated": "always",
    "cue": "always",
}
# In standard errors. Further out, the continuously updated objective is only levelling off.
_CUE_REACH = 1e3


@pytree
class Problem:
    """Moment conditions, and how to solve them.

    Attributes:
        prepare: maps (inputs, sampling) to the function that evaluates the moments. It must not
            close over traced values: those belong in `inputs`.
        inputs: the data, and anything else that the moments depend on.
        sampling: how the rows were drawn.
        start: the first parameters, as a vector.
        weighting: one of `WEIGHTINGS`; "fixed" for `weight` alone; "exact" for a square system.
        weight: the first or only weight matrix, or None for one that follows the moments' units.
        bounds: open lower and upper limits, or None.
        max_steps: the most evaluations of the moments in one attempt.
        attempts: how many ways of damping the steps to try.
        common_units: whether all parameters share one unit, as whitened coefficients do.
    """

    prepare: Callable[[Any, Sampling], Evaluate] = static()
    inputs: Any
    sampling: Sampling
    start: Array
    weighting: str = static(default="exact")
    weight: Array | None = None
    bounds: tuple[Array, Array] | None = None
    max_steps: int = static(default=200)
    attempts: int = static(default=ATTEMPTS)
    common_units: bool = static(default=False)

    def first_whitener(self) -> Array | None:
        """The C with CᵀC = weight."""
        return None if self.weight is None else jnp.linalg.cholesky(self.weight).T


def solve_problem(problem: Problem) -> Optimum:
    """Finds the estimate. It can be differentiated, to any order, in the inputs and weights."""
    return with_derivative(_search, _solve_jvp)(problem)


def _search(problem: Problem) -> Optimum:
    evaluate = problem.prepare(problem.inputs, problem.sampling)
    goal = Goal(
        problem.first_whitener(),
        _UPDATES[problem.weighting],
        problem.bounds,
        problem.sampling.size,
        problem.max_steps,
        problem.attempts,
        problem.common_units,
    )
    solution = optimise(evaluate, problem.start, goal)
    if problem.weighting == "cue":
        return _update_continuously(problem, jax.jit(evaluate), solution)
    return solution


def _solve_jvp(primals: tuple[Problem], tangents: tuple[Problem]) -> tuple[Optimum, Optimum]:
    # As a rule of its own, this is traced only when a derivative is asked for.
    found = solve_problem(lax.stop_gradient(primals[0]))
    return jax.jvp(lambda problem: _follow(problem, found), primals, tangents)


def _follow(problem: Problem, found: Optimum) -> Optimum:
    """The solution `found`, as a smooth function of the problem."""
    evaluate = jax.jit(problem.prepare(problem.inputs, problem.sampling))

    def stationary(whitener: Array | None, point: Array) -> Array:
        def condition(theta: Array) -> Array:
            mean, jacobian, covariance = evaluate(theta)
            root = inverse_cholesky(covariance) if whitener is None else whitener
            return matmul(matmul(root, mean), matmul(root, jacobian))

        return implicit_root(condition, point)

    whitener: Any = found.whitener
    first_step = found.first_step
    if problem.weighting == "exact":
        point = implicit_root(lambda theta: matmul(whitener, evaluate(theta).mean), found.point)
    elif problem.weighting == "fixed":
        whitener = problem.first_whitener()
        point = stationary(whitener, found.point)
    elif problem.weighting == "two-step":
        first_step = stationary(problem.first_whitener(), first_step)
        whitener = inverse_cholesky(evaluate(first_step).covariance)
        point = stationary(whitener, found.point)
    elif problem.weighting == "iterated":
        point = stationary(None, found.point)
    else:
        point = implicit_root(jax.grad(lambda theta: _cue(evaluate, theta)), found.point)
    averages = evaluate(point)
    if _UPDATES[problem.weighting] == "always":
        whitener = inverse_cholesky(averages.covariance)
    return Optimum(point, averages, whitener, first_step, found.status, found.steps)


def _cue(evaluate: Evaluate, theta: Array) -> Array:
    mean, _, covariance = evaluate(theta)
    return (matmul(inverse_cholesky(covariance), mean) ** 2).sum() / 2


def _update_continuously(problem: Problem, evaluate: Evaluate, iterated: Optimum) -> Optimum:
    """Minimises ḡᵀΩ(θ)⁻¹ḡ from the iterated estimate, whose covariance sets the scale."""
    usable = (iterated.status == Status.OK) | (iterated.status == Status.NOT_CONVERGED)
    axes = jnp.linalg.cholesky(sandwich(*iterated.averages[1:], iterated.whitener))

    def objective(offset: Array) -> Array:
        return _cue(evaluate, iterated.point + matmul(axes, offset))

    origin = jnp.where(usable, jnp.zeros_like(iterated.point), jnp.nan)
    offset, converged = minimize(objective, origin, max_steps=problem.max_steps)
    point = iterated.point + matmul(axes, offset)
    inside = abs(offset).max() < _CUE_REACH
    if problem.bounds is not None:
        inside &= ((problem.bounds[0] < point) & (point < problem.bounds[1])).all()
    status = jnp.where(inside, Status.OK.value, Status.OUT_OF_RANGE.value)
    status = jnp.where(converged, status, Status.NOT_CONVERGED.value)
    point = jnp.where(jnp.isfinite(point).all(), point, iterated.point)
    averages = evaluate(point)
    return iterated._replace(
        point=point,
        averages=averages,
        whitener=efficient_whitener(averages.covariance),
        status=jnp.where(usable, status, iterated.status),
    )
