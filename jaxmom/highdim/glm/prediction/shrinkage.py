"""Prediction: shrink by the estimated signal and noise, and average over what stays uncertain.

The moments say how much signal there is. That is read as a normal prior for the coefficients, and
so sets a penalty. The index of a new row is then N(η, v), and the prediction is f₀(η, v).
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.highdim.glm.prediction.features import Features, cholesky
from jaxmom.highdim.index.inversion import Solution, invert
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Statistics
from jaxmom.inference.covariance import Covariance
from jaxmom.inference.status import Status
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.krylov import newton_cg
from jaxmom.numerics.pytrees import pytree

# Rows whose quadrature nodes are held at once.
_BATCH = 4096
# How many standard errors contradict the prior, and the most fits that rescaling it may take.
_CONTRADICTION, _ROUNDS = 1.0, 6


@pytree
class Prior:
    """What the moments say about one response, before any single coefficient is looked at.

    Attributes:
        location: c, the index's coefficients on the basis.
        signal, slope: γ², which is finite, and f₁.
        noise: E Var(y | X).
        linear_noise: the variance that a linear prediction leaves, S − Q.
        status: a `Status` code.
    """

    location: Array
    signal: Array
    slope: Array
    noise: Array
    linear_noise: Array
    status: Array


@pytree
class Posterior:
    """The shrunken index.

    Attributes:
        location, weights: its coefficients on the basis, and on the features.
        variance: v, the part of the signal that it misses on a new row.
        status: a `Status` code.
    """

    location: Array
    weights: Array
    variance: Array
    status: Array


def estimate_prior(moment_map: MomentMap, statistics: Statistics, covariance: Covariance) -> Prior:
    """The `Prior` of one response. If the signal is infinite, Q steps back one standard error."""
    mean, quadratic = _target(moment_map, statistics, covariance, None)
    found = invert(moment_map, mean, quadratic)
    found = invert(moment_map, *_target(moment_map, statistics, covariance, found))
    return _prior(moment_map, statistics, covariance, found)


@stage
def _target(
    moment_map: MomentMap, statistics: Statistics, covariance: Covariance, found: Solution | None
) -> tuple[Array, Array]:
    mean, quadratic = statistics.mean[:, 0], statistics.quadratic[0, 0]
    quadratic = jnp.minimum(quadratic, statistics.spread[0, 0])
    if found is None:
        return mean, quadratic
    supremum = moment_map(found.location, found.signal, mean).quadratic
    below = supremum - jnp.clip(
        safe_sqrt(covariance.scalar("quadratic")), supremum / 100, supremum / 2
    )
    return mean, jnp.where(found.status == Status.SATURATED, below, quadratic)


@stage
def _prior(
    moment_map: MomentMap, statistics: Statistics, covariance: Covariance, found: Solution
) -> Prior:
    point, spread = (found.location, found.signal, statistics.mean[:, 0]), statistics.spread[0, 0]
    implied, one = moment_map(*point), jnp.ones_like(spread)
    # Noise that cannot be told from 0 is taken to be one standard error of S − Q.
    least = safe_sqrt(covariance.variance({"spread": one, "quadratic": -one}))
    least = jnp.clip(least, 100 * jnp.finfo(spread.dtype).eps * spread, spread)
    linear_noise = jnp.maximum(spread - implied.quadratic, least)
    noise = jnp.maximum(spread * (1 - moment_map.explained(*point, spread, 0)), least)
    return Prior(found.location, found.signal, implied.slope, noise, linear_noise, found.status)


class _Penalty(NamedTuple):
    """βᵀ(ridge·I + uniform·G)β, where G holds the features' products.

    Attributes:
        root: the lower-triangular R with RᵀR = (G + that matrix)⁻¹.
        used, spare: the degrees of freedom that the fit uses, and that it leaves to the residuals.
    """

    ridge: Array
    uniform: Array
    root: Array
    used: Array
    spare: Array


def _choose_penalty(features: Features, prior: Prior, w: Array, free: Array | float) -> _Penalty:
    """Spreads the signal evenly over X's columns, or else over its whitened directions.

    The first is ridge regression. The second shrinks least squares by signal/(signal + noise), and
    suits coefficients that lie where X varies little. The likelier one for w is taken.
    """
    G, eps = features.products, jnp.finfo(w.dtype).eps
    identity, sums = jnp.eye(len(G), dtype=w.dtype), matmul(features.values, w)
    ratio = prior.noise / jnp.maximum(prior.slope**2 * prior.signal, eps * prior.noise)
    ridge = ratio * jnp.maximum((features.scales != 0).sum(), 1).astype(w.dtype)
    lower = cholesky(G, ridge)
    whiten, rank = jnp.array(False), jnp.zeros_like(ratio)
    uniform = rank

    def fitted_squares(lower: Array) -> Array:
        return (jax.scipy.linalg.solve_triangular(lower, sums, lower=True) ** 2).sum()

    if features.lower is not None and features.rank is not None:
        plain, rank = features.lower, features.rank
        gain = free / (ratio * rank)
        # Each is −2·log-likelihood in the linear model, up to the same constant.
        with_ridge = jnp.log(jnp.diag(lower) ** 2 / ridge).sum()
        with_ridge -= fitted_squares(lower) / prior.linear_noise
        with_uniform = rank * jnp.log1p(gain)
        with_uniform -= fitted_squares(plain) * gain / (1 + gain) / prior.linear_noise
        # On new rows, least squares has the noise of free − rank rows, and not of all of them.
        whiten, uniform = with_uniform < with_ridge, ratio * rank / (free - rank)
        lower = jnp.where(whiten, plain * jnp.sqrt(1 + uniform), lower)
    root = lax.linalg.triangular_solve(lower, identity, left_side=True, lower=True)
    used = jnp.where(whiten, rank / (1 + uniform), len(G) - ridge * (root**2).sum()).clip(0)
    spare = jnp.maximum(free - jnp.where(whiten, rank, used), 1)
    return _Penalty(jnp.where(whiten, 0, ridge), jnp.where(whiten, uniform, 0), root, used, spare)


@functools.partial(stage, hot=True)
def shrink(link: Link, features: Features, rows: Rows, y: Array, prior: Prior) -> Posterior:
    """The posterior under the prior, which is rescaled only if the coefficients contradict it.

    That happens where the index is far from normal, or lies along X's top principal components.
    """
    y = rows.keep(y.astype(rows.dtype))
    w = rows.keep(y - expectations(link, matmul(rows.basis, prior.location), prior.signal, 1)[0])

    def refit(state: _Round) -> _Round:
        scaled = dataclasses.replace(prior, signal=state.signal)
        penalty = _choose_penalty(features, scaled, w, rows.free)
        posterior = _solve(link, features.values, rows, y, scaled, penalty, state.posterior)
        # Under the prior, the squared weights are a chi-square on `used` degrees of freedom.
        squares = penalty.ridge * (posterior.weights**2).sum() * prior.slope**2 / prior.noise
        excess = squares / penalty.used
        again = (penalty.ridge > 0) & (penalty.used * jnp.log(excess) ** 2 > 2 * _CONTRADICTION**2)
        return _Round(posterior, state.signal * excess, again, state.number + 1)

    start = Posterior(
        prior.location, jnp.zeros(len(features.values), y.dtype), prior.signal, prior.status
    )
    first = _Round(start, prior.signal, jnp.array(True), jnp.int32(0))
    return lax.while_loop(
        lambda state: state.again & (state.number < _ROUNDS), refit, first
    ).posterior


class _Round(NamedTuple):
    posterior: Posterior
    signal: Array
    again: Array
    number: Array


def _solve(
    link: Link, Z: Array, rows: Rows, y: Array, prior: Prior, penalty: _Penalty, start: Posterior
) -> Posterior:
    """Solves the score equations Z·(y − f₀(η, v)) = f₁·penalty·β, with the basis unpenalised.

    With f₀(η, v) in place of φ(η), β is the mean of a normal approximation to the posterior.
    """
    basis, n, c = rows.basis, rows.count, rows.width
    missed = prior.noise * penalty.used / prior.slope**2
    within, beyond = (
        jnp.minimum(missed / free, prior.signal) for free in (rows.free, penalty.spare)
    )

    def index(x: Array) -> tuple[Array, Array]:
        shrunk = matmul(x[c:], Z)
        return matmul(basis, x[:c]) + shrunk, shrunk

    def penalised(x: Array, shrunk: Array, terms: Array) -> Array:
        on_features = matmul(Z, rows.keep(terms) + penalty.uniform * shrunk) + penalty.ridge * x[c:]
        return jnp.concatenate([matmul(terms, basis), on_features])

    def evaluate(x: Array) -> tuple[Array, Array]:
        eta, shrunk = index(x)
        mean, slope = expectations(link, eta, within, 2)
        return penalised(x, shrunk, (mean - y) / prior.slope), slope / prior.slope

    def curvature(weights: Array, x: Array) -> Array:
        eta, shrunk = index(x)
        return penalised(x, shrunk, weights * eta)

    def precondition(x: Array) -> Array:
        return jnp.concatenate([x[:c] / n, matmul(matmul(penalty.root, x[c:]), penalty.root)])

    x = jnp.concatenate([start.location, start.weights])
    # The noise in each equation has this squared size, in the preconditioner's norm.
    scale = prior.linear_noise / prior.slope**2
    x, converged = newton_cg(evaluate, curvature, precondition, x, scale)
    status = jnp.where(
        converged | (prior.status > Status.SATURATED), prior.status, Status.NOT_CONVERGED.value
    )
    x = jnp.where(status > Status.SATURATED, jnp.nan, x)
    return Posterior(x[:c], x[c:], beyond, status)


@functools.partial(stage, static=(3,), hot=True)
def expectations(link: Link, index: Array, variance: Array, count: int) -> list[Array]:
    """f₀, f₁, … at each element of the vector `index`, in bounded memory. f₀ is the prediction."""
    if len(index) <= _BATCH:
        return link.expectations(index, jnp.broadcast_to(variance, index.shape), count)
    padded = jnp.pad(index, (0, -len(index) % _BATCH)).reshape(-1, _BATCH)
    batches = lax.map(lambda batch: expectations(link, batch, variance, count), padded)
    return [batch.ravel()[: len(index)] for batch in batches]
