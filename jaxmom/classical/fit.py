"""The result of a classical fit, and how it is assembled from a solution."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxmom.classical.search import Optimum, efficient_whitener, moment_sizes
from jaxmom.classical.solve import Problem, solve_problem
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.chi_square import ChiSquareTest, quadratic_form
from jaxmom.inference.delta import Fit
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.named import Fields, Named, through_view
from jaxmom.inference.sandwich import sandwich
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.pytrees import pytree
from jaxmom.numerics.serial import serial


@pytree
class SolverState:
    """The state in which the solver stopped. It is kept whether or not the fit failed.

    Attributes:
        point: the solver's parameters, as a vector.
        moments: their mean there.
        jacobian: its derivative, m x k.
        moment_covariance: its sampling covariance, which is of order 1/n.
        first_step: for two-step weighting, the parameters under the first weight; else None.
        steps: how many times the moments were evaluated.
        instrument_strength: for instrumental variables, the first stage's F statistic, under the
            fit's own kind of covariance; else None.
    """

    point: Array
    moments: Array
    jacobian: Array
    moment_covariance: Array
    first_step: Array | None
    steps: Array
    instrument_strength: Array | None = None


@pytree
class MomentFit(Fit):
    """A method-of-moments fit. If it failed, its estimates are NaN.

    Attributes:
        params: the estimates, with the structure of the start.
        covariance: of the estimates, in the order of `jax.flatten_util.ravel_pytree`.
        j_test: Hansen's test that the moments beyond the parameters' count hold too.
        status: a `Status`, as an integer.
        diagnostics: the state in which the solver stopped.
        replicates: the bootstrap's estimates along a first axis, NaN where one failed; or None.
        failed_replicates: how many failed and were left out of the covariance; or None.
        natural: the natural parameters of an exponential family, or None.
    """

    params: Estimate
    covariance: Array
    j_test: ChiSquareTest
    status: Array
    diagnostics: SolverState
    replicates: Any = None
    failed_replicates: Array | None = None
    natural: Estimate | None = None

    def point(self) -> Any:
        """θ."""
        return self.params.value

    def variance(self, gradient: Any) -> Array:
        """The variance of the linear combination with these weights."""
        flat = ravel_pytree(gradient)[0]
        return matmul(flat, matmul(self._estimated(), flat))

    def error(self, gradient: Any) -> tuple[Array, Array | None]:
        """That variance, and its parameters' degrees of freedom, by their shares of it."""
        if self.params.df is None:
            return self.variance(gradient), None
        shares = ravel_pytree(gradient)[0] ** 2 * jnp.diag(self._estimated())
        noise = safe_divide(matmul(shares, jnp.nan_to_num(1 / self.params.df)), shares.sum())
        return self.variance(gradient), 1 / jnp.maximum(noise, 1 / jnp.nanmax(self.params.df))

    def _estimated(self) -> Array:
        # A parameter that was left out spoils only the functions that use it.
        known = ~jnp.isnan(ravel_pytree(self.params.value)[0])
        return jnp.where(known[:, None] & known[None], self.covariance, 0)

    def reading(self, fn: Callable[[Any], Any], point: Any) -> Callable[[Any], Any]:
        """`fn` as a function of θ, whichever view of θ it was written for."""
        views: list[Callable[[Any], Any]] = [lambda theta: theta]
        if (names := self.params.names) is not None:
            views.append(lambda theta: dict(zip(names, theta, strict=True)))
            views.append(lambda theta: Named(theta, names))
        views += [lambda x, view=view: Fields(params=view(x), coef=view(x)) for view in views]
        return through_view(fn, point, views)


def fit_problem(
    problem: Problem,
    variance: str | Bootstrap,
    model_covariance: Callable[[Optimum], Array] | None = None,
    independent: bool = False,
) -> MomentFit:
    """Solves `problem`, and adds its inference. The parameters are a vector: see `transform`.

    Args:
        problem: the moment conditions.
        variance: "robust", "model" or a `Bootstrap`.
        model_covariance: gives the covariance of the mean moments that the model implies.
        independent: whether the moments are known not to repeat each other. A fixed weight then
            gives a fit even where their covariance is singular, and only J is NaN.
    """
    solution = solve_problem(problem)
    point, (mean, jacobian, covariance), whitener = solution[:3]
    if variance == "model":
        assert model_covariance is not None
        covariance = model_covariance(solution)
    statistic = (matmul(whitener, mean) ** 2).sum()
    if problem.weighting == "exact":
        statistic = jnp.zeros_like(statistic)
    elif problem.weighting == "fixed":
        sizes = lax.stop_gradient(moment_sizes(point, solution.averages, problem.sampling.size))
        statistic = _unexplained(
            mean / sizes, jacobian / sizes[:, None], covariance / jnp.outer(sizes, sizes)
        )
    elif problem.weighting == "two-step":
        whitener = efficient_whitener(covariance)
    needed = 0 if independent and problem.weighting == "fixed" else statistic
    redundant = (solution.status == Status.OK) & jnp.isnan(needed + whitener.sum())
    status = jnp.where(redundant, Status.REDUNDANT_MOMENTS.value, solution.status)

    replicates = failed = None
    if isinstance(variance, Bootstrap):
        replicates, failed, spread = _bootstrap(problem, solution, variance)
    else:
        spread = sandwich(jacobian, covariance, whitener)

    def usable(x: Array) -> Array:
        return jnp.where(status == Status.OK, x, jnp.nan)

    first_step = solution.first_step if problem.weighting == "two-step" else None
    return MomentFit(
        Estimate(usable(point), usable(safe_sqrt(jnp.diag(spread)))),
        usable(spread),
        ChiSquareTest(usable(statistic), len(mean) - len(point)),
        status,
        SolverState(point, *solution.averages, first_step, solution.steps),
        None if replicates is None else usable(replicates),
        failed,
    )


def transform(
    fit: MomentFit, fn: Callable[[Any], Any], names: tuple[Hashable, ...] | None = None
) -> MomentFit:
    """The same fit in the parameters `fn(params)`, which may be any pytree."""
    flat, unravel = ravel_pytree(fit.params.value)
    value = fn(fit.params.value)
    replicates = None if fit.replicates is None else jax.vmap(fn)(fit.replicates)
    if replicates is None:
        jacobian = jax.jacfwd(lambda x: ravel_pytree(fn(unravel(x)))[0])(flat)
        covariance = matmul(matmul(jacobian, fit.covariance), jacobian.T)
    else:
        covariance = _replicate_covariance(jax.vmap(lambda x: ravel_pytree(x)[0])(replicates))
    se = ravel_pytree(value)[1](safe_sqrt(jnp.diag(covariance)))
    params = Estimate(value, se, names=names)
    return dataclasses.replace(fit, params=params, covariance=covariance, replicates=replicates)


@serial
def _unexplained(mean: Array, jacobian: Array, covariance: Array) -> Array:
    """J under any weight: the χ² statistic of the part of ḡ that no change in θ can remove."""
    m, k = jacobian.shape
    basis = jnp.linalg.qr(jacobian)[0]
    explained = matmul(basis, basis.T)
    projector = jnp.eye(m, dtype=mean.dtype) - explained
    remaining = matmul(matmul(projector, covariance), projector)
    # Filling the k empty directions makes the matrix invertible, and changes nothing else.
    return quadratic_form(
        matmul(projector, mean), remaining + explained * jnp.trace(covariance) / m
    )


def _bootstrap(
    problem: Problem, solution: Optimum, bootstrap: Bootstrap
) -> tuple[Array, Array, Array]:
    """The replicates, how many of them failed, and the covariance of the others."""
    start = lax.stop_gradient(solution.point)

    def replicate(key: Array) -> Array:
        sampling = problem.sampling.resample(key, start.dtype)
        drawn = solve_problem(
            dataclasses.replace(problem, sampling=sampling, start=start, attempts=1)
        )
        return jnp.where(drawn.status == Status.OK, drawn.point, jnp.nan)

    elements = problem.sampling.rows * (solution.averages.jacobian.size + len(solution.whitener))
    replicates = bootstrap.map(replicate, 8 * elements)
    return replicates, jnp.isnan(replicates[:, 0]).sum(), _replicate_covariance(replicates)


def _replicate_covariance(replicates: Array) -> Array:
    kept = jnp.isfinite(replicates).all(1, keepdims=True)
    count = kept.sum(dtype=replicates.dtype)
    mean = jnp.where(kept, replicates, 0).sum(0, keepdims=True) / count
    deviations = jnp.where(kept, replicates - mean, 0)
    return matmul(deviations.T, deviations) / jnp.where(count > 1, count - 1, jnp.nan)
