"""The index's distribution from the moments: γ², λ and what follows from them.

Nothing here depends on p or, without fixed covariates, on n, so it compiles once for each link.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxmom.highdim.index.inversion import Equation, Solution, attach, estimating_equation, search
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.moments.evidence import Evidence
from jaxmom.highdim.moments.seam import Statistics
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Share, Signal, liability_share
from jaxmom.inference.status import Status
from jaxmom.inference.student import normal_score, student_quantile
from jaxmom.numerics.arrays import infinite_like, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import solve
from jaxmom.numerics.pytrees import pytree


class Derived(NamedTuple):
    """Functions of the statistics. As a Jacobian, each gains a last axis over them."""

    location: Array
    slope: Array
    signal: Array
    returned_signal: Array
    index_mean: Array
    heritability: Array
    explained: Array


@pytree
class IndexFit:
    """The estimates that need no slopes, and the linearisation that the others build on."""

    signal: Signal
    index_mean: Estimate
    explained: Share
    status: Array
    values: Derived
    jacobian: Derived
    covariance: Covariance


@pytree
class SignalTest:
    """Keeps γ² while |Q̂ − Q(γ²)| ≤ z·se(γ²) + bias·Q(γ²).

    Attributes:
        equation: of a limit, with z = 0.
        df: of the variance of Q̂.
        supremum: the least of Q̂ and the supremum of Q.
        returned: None, or the value and standard error of the variance of any fixed covariates
            that count towards the signal, and its correlation with the rest.
    """

    equation: Equation
    df: Array
    supremum: Array
    returned: tuple[Array, Array, Array] | None

    def limit(self, z: Array) -> Array:
        """The lower limit for z > 0, and the upper for z < 0."""
        equation = _limit_equation(self, z)
        return _limit(self, equation, search(equation))


@stage
def _limit_equation(test: SignalTest, z: Array) -> Equation:
    # Past the supremum every finite γ² could be rejected, so the lower limit starts from there.
    equation = test.equation
    quadratic = jnp.where(z > 0, test.supremum, equation.quadratic)
    z = jnp.sign(z) * student_quantile(abs(z), test.df)
    return dataclasses.replace(equation, quadratic=quadratic, z=z, bias=jnp.sign(z) * equation.bias)


@stage
def _limit(test: SignalTest, equation: Equation, found: Solution) -> Array:
    limit = attach(equation, found, tested=True).signal
    if test.returned is not None:
        # The distances from each part to its own limit add as standard errors do.
        value, se, correlation = test.returned
        a, b = equation.estimate - limit, equation.z * se
        distance = safe_sqrt(a * a + b * b + 2 * correlation * a * b)
        limit = jnp.maximum(equation.estimate + value - jnp.sign(equation.z) * distance, 0)
    unbounded = jnp.where(equation.z < 0, jnp.inf, 0)
    limit = jnp.where(found.status >= Status.SATURATED, unbounded, limit)
    return jnp.where(jnp.isnan(equation.estimate), jnp.nan, limit)


def fit_index(moment_map: MomentMap, evidence: Evidence, returned: int = 0) -> IndexFit:
    """Inverts the map, and applies the delta method.

    Args:
        moment_map, evidence: for one response.
        returned: how many of the last fixed covariates count towards the signal.
    """
    equation = _equation(moment_map, evidence.statistics)
    return _linearise(equation, evidence, search(equation), returned)


@stage
def _equation(moment_map: MomentMap, statistics: Statistics) -> Equation:
    return estimating_equation(moment_map, statistics.mean[:, 0], statistics.quadratic[0, 0])


@functools.partial(stage, static=(3,), large=2**12)
def _linearise(equation: Equation, evidence: Evidence, found: Solution, returned: int) -> IndexFit:
    moment_map, c = equation.moment_map, len(equation.mean)
    solution, spread = attach(equation, found), evidence.statistics.spread[0, 0]
    status = jnp.where(evidence.status == Status.OK, solution.status, evidence.status)
    saturated, failed = status == Status.SATURATED, status > Status.SATURATED

    def derive(everything: Array) -> tuple[tuple[Array, Derived], tuple[Array, Derived]]:
        location, signal, statistics = unravel(everything)
        mean, spread = statistics.mean[:, 0], statistics.spread[0, 0]
        implied = moment_map(location, signal, mean)
        extra = (location[c - returned :] ** 2).sum()
        explained = moment_map.explained(location, signal, mean, spread, returned)
        latent = moment_map.link.latent_variance
        share = explained if latent is None else liability_share(signal + extra, latent)
        derived = Derived(
            implied.location, implied.slope, signal + extra, extra, location[0], share, explained
        )
        residual = jnp.append(implied.gap, implied.quadratic - statistics.quadratic)
        return (residual, derived), (implied.quadratic, derived)

    point, unravel = ravel_pytree((solution.location, solution.signal, evidence.statistics))
    (residual, partial), (attained, values) = jax.jacfwd(derive, has_aux=True)(point)
    # The inverse function theorem, also at γ² = 0, where it gives the spread before clipping.
    unknown, observed = slice(len(residual)), slice(len(residual), None)
    inverse = -solve(residual[:, unknown], residual[:, observed])
    jacobian = jax.tree.map(lambda d: matmul(d[..., unknown], inverse) + d[..., observed], partial)

    # Outside the inverted test, a bias bound counts as one more standard error of Q̂.
    widened = evidence.widened().add(
        "quadratic", "quadratic", moment_map.uncertainty(solution.signal)
    )
    covariance = widened.between

    def estimate(name: str, at_saturation: Array | float) -> tuple[Array, Array]:
        gradient = getattr(jacobian, name)
        value = jnp.where(saturated, at_saturation, getattr(values, name))
        se = jnp.where(saturated, jnp.inf, safe_sqrt(covariance(gradient, gradient)))
        return jnp.where(failed, jnp.nan, value), jnp.where(failed, jnp.nan, se)

    ratio = evidence.variance_ratio()
    under_null = evidence.covariance.scalar("quadratic") * ratio(jnp.zeros_like(spread))
    df = evidence.freedom()
    z = normal_score(safe_divide(equation.quadratic, safe_sqrt(under_null)), df)
    parts = None
    if returned:
        extra, rest = jacobian.returned_signal, jacobian.signal - jacobian.returned_signal
        se = safe_sqrt(covariance(extra, extra))
        correlation = safe_divide(covariance(extra, rest), se * safe_sqrt(covariance(rest, rest)))
        parts = values.returned_signal, se, correlation
        z = jnp.maximum(z, safe_divide(values.returned_signal, se))
    tested = dataclasses.replace(
        equation,
        bias=evidence.bias,
        covariance=evidence.covariance.select(mean=slice(None), quadratic=slice(None)),
        ratio=ratio,
        estimate=jnp.where(failed, jnp.nan, solution.signal),
        size=evidence.size,
        degenerate=evidence.degenerate[0, 0],
    )
    test = SignalTest(tested, df, jnp.where(saturated, attained, equation.quadratic), parts)

    index_mean = estimate("index_mean", infinite_like(values.index_mean))
    if moment_map.index_mean is not None:
        index_mean = moment_map.index_mean, jnp.zeros_like(spread)
    explained, explained_se = estimate("explained", values.explained)
    return IndexFit(
        Signal(*estimate("signal", jnp.inf), z=z, test=test),
        Estimate(*index_mean),
        Share(jnp.clip(explained, 0, 1), explained_se, z=z, curve=ratio.for_share(evidence.size)),
        status,
        values,
        jacobian,
        widened,
    )
