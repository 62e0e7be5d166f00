"""The search behind every classical estimator.

One loop runs every stage of the weighting, so that the moments are traced and compiled once. Steps
are measured in standard errors, so that no tolerance depends on the units of anything.
"""

from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.classical.averages import Averages, Evaluate
from jaxmom.classical.steps import Linearised, Proposal, Tactics, adapt, judge, linearise, propose
from jaxmom.inference.status import Status, first_status
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.linalg import inverse_cholesky

T = TypeVar("T")

ATTEMPTS = 3


class Optimum(NamedTuple):
    """Where the search stopped.

    Attributes:
        point: the parameters, as a vector.
        averages: the moments there.
        whitener: C, where the last weight matrix is CᵀC.
        first_step: the estimate under the first weight, for two-step weighting.
        status: a `Status`, as an integer.
        steps: how many times the moments were evaluated.
    """

    point: Array
    averages: Averages
    whitener: Array
    first_step: Array
    status: Array
    steps: Array


class Goal(NamedTuple):
    """What to search for.

    Attributes:
        first: the whitener of the first weight. None divides each moment by its current size.
        updates: when the weight becomes Ω⁻¹: "never", "once", or "always" (at every step).
        bounds: open lower and upper limits, or None.
        rows: n.
        max_steps: the most evaluations in one attempt.
        attempts: how many tactics to try, from 1 to `ATTEMPTS`.
        common_units: whether the largest parameter sets the rounding error of them all.
    """

    first: Array | None
    updates: str
    bounds: tuple[Array, Array] | None
    rows: Array | int
    max_steps: int
    attempts: int
    common_units: bool


class _State(NamedTuple):
    solution: Optimum
    proposal: Proposal
    distance: Array  # from the accepted point to its linearised optimum, in standard errors
    efficient: Array  # whether the weight has become Ω⁻¹
    was_regular: Array  # whether the Jacobian has had full rank anywhere
    done: Array


def optimise(evaluate: Evaluate, start: Array, goal: Goal) -> Optimum:
    """Minimises ḡᵀWḡ, or solves ḡ = 0 where there are as many moments as parameters.

    No one way of damping reaches the answer from every start, so after a failure the search
    begins again with another.
    """
    traced = jax.jit(evaluate)
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), traced.eval_shape(start))
    zero, no = np.zeros((), start.dtype), np.False_
    unsolved = np.int32(Status.NOT_CONVERGED)
    nothing: Any = Optimum(start, blank, blank.covariance, start, unsolved, np.int32(0))  # pyright: ignore
    opening: Any = (start, blank.mean, blank.mean, blank.jacobian.T, zero, zero, no)
    fresh: Any = (nothing, Proposal(*opening), zero + np.inf, no, no, no)

    def moments_at(state: _State) -> Averages:
        point, accepted = state.proposal.point, state.solution
        if goal.updates != "once":
            return traced(point)
        # The second stage of a linear model opens where the first ended.
        same = (accepted.steps > 0) & (point == accepted.point).all()
        return lax.cond(same, lambda: accepted.averages, lambda: traced(point))

    def attempt(carry: tuple[Array, Optimum]) -> tuple[Array, Optimum]:
        number, best = carry
        tactics = Tactics(shorten=number == 1, geometric=number < 2)
        state = lax.while_loop(
            lambda state: ~state.done & (state.solution.steps < goal.max_steps),
            lambda state: _advance(state, moments_at(state), goal, tactics),
            _State(*fresh),
        )
        found = _polish(state)
        better = (found.status == Status.OK) | (best.status == Status.NOT_CONVERGED)
        return number + 1, _choose(better, found, best)._replace(steps=best.steps + found.steps)

    def worth_another(carry: tuple[Array, Optimum]) -> Array:
        number, best = carry
        lost = (best.status == Status.NOT_CONVERGED) | (best.status == Status.OUT_OF_RANGE)
        return lost & (number < goal.attempts)

    return lax.while_loop(worth_another, attempt, (jnp.int32(0), nothing))[1]


def _advance(state: _State, trial: Averages, goal: Goal, tactics: Tactics) -> _State:
    """Accepts or rejects the trial point, whose moments are `trial`, and proposes the next."""
    old, tried = state.solution, state.proposal
    eps, opening = float(jnp.finfo(old.point.dtype).eps), old.steps == 0
    finite = jnp.isfinite(jnp.concatenate([x.ravel() for x in trial])).all()
    verdict = judge(tried, matmul(old.whitener, trial.mean), tactics)
    # A new stage has no prediction to judge, and near the optimum rounding swamps one.
    restarting, near = jnp.isinf(state.distance), state.distance <= eps**0.25
    accept = opening | (finite & (restarting | near | verdict.helped))
    point, averages = _choose(accept, (tried.point, trial), (old.point, old.averages))

    efficient = state.efficient
    if goal.updates == "always":
        linear = (tried.caution == 0) & (verdict.curvature < 0.02)
        efficient |= accept & ~opening & (linear | (state.distance < 1))
    scale = jnp.full_like(point, abs(point).max()) if goal.common_units else point
    sizes = moment_sizes(scale, averages, goal.rows)
    whitener = jnp.diag(1 / sizes) if goal.first is None else goal.first
    redundant = jnp.array(False)
    if goal.updates != "never":
        optimal = efficient_whitener(averages.covariance)
        if goal.updates == "once":
            optimal = jnp.where(restarting, optimal, old.whitener)
        redundant = efficient & ~jnp.isfinite(optimal).all()
        whitener = jnp.where(efficient & ~redundant, optimal, whitener)

    problem = linearise(matmul(whitener, averages.mean), matmul(whitener, averages.jacobian))
    step, distance, imprecise = _remaining(scale, averages, problem, whitener, sizes, goal)
    # The error that the next step leaves is about its length times the rate of convergence.
    rate = jnp.where(accept & ~restarting, jnp.minimum(distance / state.distance, 1), 1)
    reach = jnp.where(efficient | (goal.updates == "never"), eps**0.4, eps**0.125)
    converged = (distance <= reach) & (distance * rate <= eps**0.5)
    converged |= near & accept & (distance >= state.distance)
    caution = adapt(tried, verdict, problem, tactics)
    caution = jnp.where(restarting | converged, 0, jnp.where(near & accept, tried.caution, caution))
    multiplied = tactics.geometric & (tried.multiplied ^ ~accept) & (distance > eps**0.25)
    proposal = propose(point, problem, caution, multiplied, tactics, goal.bounds)

    regular = problem.values[-1] > 0
    stuck = ~converged & ~multiplied & (proposal.point == point).all()
    broken = ~jnp.isfinite(whitener).all() | (opening & ~finite)
    vanished = ~opening & _vanished(old.averages, averages)
    blocked = jnp.array(len(averages.mean) == len(point))
    if goal.bounds is not None:
        blocked |= ((point + step <= goal.bounds[0]) | (point + step >= goal.bounds[1])).any()
    status = first_status(
        (broken, Status.NOT_FINITE),
        (~(state.was_regular | regular), Status.NOT_IDENTIFIED),
        (~regular | vanished | (stuck & blocked), Status.OUT_OF_RANGE),
        (redundant, Status.REDUNDANT_MOMENTS),
        (~converged | imprecise, Status.NOT_CONVERGED),
    )
    done, first_step = converged | stuck | broken | vanished, old.first_step
    if goal.updates != "never":
        # Convergence under the first weight only opens the next stage.
        onward = ~efficient & (status == Status.OK)
        stay = onward & (distance <= eps**0.5)
        proposal = proposal._replace(point=jnp.where(stay, point, proposal.point))
        first_step = jnp.where(efficient, first_step, proposal.point)
        done = (done & ~onward) | (redundant & (goal.updates == "once"))
        status = jnp.where(onward, Status.NOT_CONVERGED.value, status)
        distance, efficient = jnp.where(onward, jnp.inf, distance), efficient | onward
    solution = Optimum(point, averages, whitener, first_step, status, old.steps + 1)
    return _State(solution, proposal, distance, efficient, state.was_regular | regular, done)


def moment_sizes(point: Array, averages: Averages, rows: Array | int) -> Array:
    """A positive size for each moment that follows its units, even where it has no variance."""
    spread = jnp.sqrt(rows * abs(jnp.diag(averages.covariance))) + abs(averages.mean)
    sizes = spread + 1e-3 * matmul(abs(averages.jacobian), abs(point))
    return jnp.where(sizes > 0, sizes, 1)


def efficient_whitener(covariance: Array) -> Array:
    """The C with CᵀC = Ω⁻¹, or NaN if some moment is a combination of the others."""
    whitener = inverse_cholesky(covariance)
    inflation = (whitener**2).sum(0) * jnp.diag(covariance)
    eps = float(jnp.finfo(covariance.dtype).eps)
    return jnp.where(inflation.max() * eps**0.75 < 1, whitener, jnp.nan)


def _remaining(
    point: Array,
    averages: Averages,
    problem: Linearised,
    whitener: Array,
    sizes: Array,
    goal: Goal,
) -> tuple[Array, Array, Array]:
    """The undamped step; its length in standard errors; and whether rounding spoils the answer."""
    limits = jnp.finfo(point.dtype)
    bread = matmul(problem.inverse(0) / problem.columns[:, None], whitener)
    step = -matmul(bread, averages.mean)
    se = jnp.sqrt(abs((matmul(bread, averages.covariance) * bread).sum(1)))
    if goal.common_units:
        # A cluster's own dummy has a standard error of 0, which no step is small against.
        se = jnp.maximum(se, limits.eps**0.25 * se.max())
    terms = matmul(abs(averages.jacobian), abs(point))
    rounding = limits.eps * matmul(abs(bread), terms + sizes)
    distance = jnp.where(abs(step) <= 4 * rounding, 0, abs(step) / se).max()
    # Where every row fits to rounding error, a parameter and its standard error may both be 0.
    spread = jnp.sqrt(goal.rows * abs(jnp.diag(averages.covariance)))
    exact = (spread <= 100 * limits.eps * terms).all() & (problem.values[-1] > limits.eps**0.5)
    imprecise = ~exact & (rounding > 0.05 * jnp.maximum(abs(point), se)).any()
    return step, jnp.minimum(distance, limits.max), imprecise


def _vanished(before: Averages, after: Averages) -> Array:
    """Whether a moment rounded to 0 in every row as its slope faded: its root is at infinity."""
    faded = (abs(after.jacobian) < 0.9 * abs(before.jacobian)) | (before.jacobian == 0)
    moved = (before.jacobian != 0).any(1)
    return (faded.all(1) & moved & (jnp.diag(after.covariance) == 0) & (after.mean == 0)).any()


def _polish(state: _State) -> Optimum:
    """Takes the last step. It is negligible, but it brings a root from √eps to full precision."""
    solution, (mean, jacobian, covariance) = state.solution, state.solution.averages
    solved = solution.status == Status.OK
    point = jnp.where(solved, state.proposal.point, solution.point)
    mean = jnp.where(solved, mean + matmul(jacobian, point - solution.point), mean)
    return solution._replace(point=point, averages=Averages(mean, jacobian, covariance))


def _choose(condition: Array, chosen: T, otherwise: T) -> T:
    return jax.tree.map(lambda a, b: lax.select(condition, a, b), chosen, otherwise)
