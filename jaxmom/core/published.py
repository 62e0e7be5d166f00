"""The estimators of Chen, Liu and Mukherjee (arXiv 2408.06103), as their poster prints them.

They are for reproducing that work, and give no standard errors. The defaults correct a bias that
these have when the covariates' mean is not 0, and when an outcome has an intercept.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.highdim.covariance.chebyshev.chain_terms import MAX_ORDER
from jaxmom.highdim.covariance.chebyshev.chains import chain_kernels
from jaxmom.highdim.covariance.chebyshev.polynomial import inverse_polynomials
from jaxmom.highdim.covariance.known import Known, as_known, pair_statistic
from jaxmom.highdim.index.inversion import invert
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.inference.status import Status
from jaxmom.links import Link, LinkLike, as_link, logit
from jaxmom.numerics.arrays import cast, float_type, infinite_like, matmul
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import solve
from jaxmom.numerics.pytrees import pytree


@pytree
class RawMoments:
    """The poster's moments, under its names. Nothing is centred; one that is unused is None.

    Attributes:
        m_A, m_AY: the means of A and of A·Y.
        m_X2, m_XA_X, m_XA2, m_XAY_X: U_{n,2}[W₁·X₁ᵀΣ⁻¹X₂·V₂], where (W, V) is (1, 1), (A, 1),
            (A, A) and (AY, 1).
        m_alpha, m_nu: p each, the means of A·Σ⁻¹X and of Σ⁻¹X.
    """

    m_XA2: Array
    m_alpha: Array
    m_A: Any = None
    m_X2: Any = None
    m_XA_X: Any = None
    m_nu: Any = None
    m_AY: Any = None
    m_XAY_X: Any = None


@pytree
class PublishedFit:
    """Point estimates for E[A | X] = φ(αᵀX).

    Attributes:
        coef, index_mean, signal: α, λ and γ². Under `SATURATED`, α and γ² are infinite.
        moment: the estimate of f₁²γ² that was inverted: m̂_XA2, or m̂₂.
        moments: the raw moments.
        status: a `Status` code.
        mean, index_covariance: in Case IV, ψ = E[Y] and γ_αβ = αᵀΣβ.
    """

    coef: Array
    index_mean: Array
    signal: Array
    moment: Array
    moments: RawMoments
    status: Array
    mean: Array | None = None
    index_covariance: Array | None = None


def zero_mean(
    X: ArrayLike, A: ArrayLike, covariance: Known | ArrayLike, *, link: LinkLike = logit
) -> PublishedFit:
    """Case I, equations (4) and (5): μ = 0 and Σ is known.

    It solves f₁(0, γ²)²·γ² = m̂_XA2, and takes α = m̂_α/f₁(0, γ²).

    Args:
        X, A: n x p and n.
        covariance: `Known(sigma)`, or Σ itself.
        link: a `Link` or a JAX function of the index.
    """
    moments = raw_moments(X, A, covariance)
    return _solve(as_link(link), RawMoments(moments.m_XA2, moments.m_alpha))


def unknown_mean(
    X: ArrayLike, A: ArrayLike, covariance: Known | ArrayLike, *, link: LinkLike = logit
) -> PublishedFit:
    """Case II, equations (8) and (9): μ is unknown and Σ is known.

    It solves (7) at m̂_A and m̂₂ = m̂_XA2 + m̂_A²·m̂_X2 − 2·m̂_A·m̂_XA_X, and takes
    α = (m̂_α − f₀·m̂_ν)/f₁. The bias of m̂₂ is about −Var(A)·μᵀΣ⁻¹μ/n.

    Args:
        X, A, covariance, link: as in `zero_mean`.
    """
    return _solve(as_link(link), raw_moments(X, A, covariance))


def sample_split(X: ArrayLike, A: ArrayLike, *, link: LinkLike = logit) -> PublishedFit:
    """Case III, equation (10): Case II on the first half of the rows, with Σ from the k others.

    That estimate is Σ_j (X_j − X̄)(X_j − X̄)ᵀ/(k − p − 1). It needs k > p + 3.

    Args:
        X, A, link: as in `zero_mean`.
    """
    X, A = _as_data(X, A)
    (n, p), half = X.shape, len(X) // 2
    if n - half <= p + 3:
        raise InputError(f"Sample splitting needs n/2 > p + 3; got n = {n} and p = {p}.")
    centred = X[half:] - X[half:].mean(0, keepdims=True)
    sigma = matmul(centred.T, centred) / (n - half - p - 1)
    return unknown_mean(X[:half], A[:half], sigma, link=link)


def chebyshev(
    X: ArrayLike,
    A: ArrayLike,
    degree: int,
    spectrum: tuple[ArrayLike, ArrayLike],
    *,
    link: LinkLike = logit,
) -> PublishedFit:
    """Case III, equation (11): Case I, with the polynomial Σ_l c_l·Σ^l in place of Σ⁻¹.

    m̂_XA2 = Σ_l c_l·U_{n,l+2}[A₁X₁ᵀ(X₃X₃ᵀ)⋯(X_{l+2}X_{l+2}ᵀ)X₂A₂], and m̂_α is the same with one
    end open. Nothing is centred, so it needs μ = 0.

    Args:
        X, A, link: as in `zero_mean`.
        degree: of the polynomial, from 0 to 5. It is static under `jit`.
        spectrum: (low, high), positive bounds on the eigenvalues of Σ.
    """
    X, A = _as_data(X, A)
    if degree not in range(most := min(MAX_ORDER, len(X)) - 1):
        raise InputError(f"degree must be a whole number from 0 to {most - 1}; got {degree!r}.")
    low, high = cast(tuple(spectrum), X.dtype)
    return _solve(as_link(link), _chain_moments(X, A, low, high, int(degree)))


def missing_mean(
    X: ArrayLike,
    A: ArrayLike,
    Y: ArrayLike,
    covariance: Known | ArrayLike,
    *,
    link: LinkLike = logit,
) -> PublishedFit:
    """Case IV, equation (12): ψ = E[Y], where E[Y | X] = βᵀX has no intercept.

    After Case II, it solves for ψ and γ_αβ in

        m̂_AY = m̂_A·ψ + f₁·γ_αβ,
        m̂_XAY_X = (m̂_A + m̂_XA_X)·ψ + (m̂_X2·f₁ + f₂·λ)·γ_αβ.

    Args:
        X, A, covariance, link: as in `zero_mean`. A is 1 where Y is observed, and else 0.
        Y: n. Its values where A is 0 are not used.
    """
    return _solve(as_link(link), raw_moments(X, A, covariance, Y))


def raw_moments(
    X: ArrayLike, A: ArrayLike, covariance: Known | ArrayLike, Y: ArrayLike | None = None
) -> RawMoments:
    """The moments of (8) and, given Y, of (12). The arguments are as in `missing_mean`."""
    X, A = _as_data(X, A)
    Y = None if Y is None else _as_data(X, Y)[1]
    return _raw_moments(X, A, Y, Known(jnp.asarray(as_known(covariance).sigma, X.dtype)))


def _as_data(X: ArrayLike, response: ArrayLike) -> tuple[Array, Array]:
    X = jnp.asarray(X)
    X, response = X.astype(float_type(X)), jnp.asarray(response, float_type(X))
    if X.ndim != 2 or response.shape != X.shape[:1]:
        raise InputError(f"X must be n x p and a response n; got {X.shape} and {response.shape}.")
    return X, response


@stage
def _raw_moments(X: Array, A: Array, Y: Array | None, known: Known) -> RawMoments:
    outcome = [] if Y is None else [jnp.where(A == 0, 0, Y)]
    W = jnp.column_stack([jnp.ones_like(A), A, *outcome])
    pairs = pair_statistic(X, W, known)
    m_nu, m_alpha = known.precision(X.shape[1], X.dtype).solve(matmul(W[:, :2].T, X) / len(X))
    moments = RawMoments(pairs[1, 1], m_alpha, A.mean(), pairs[0, 0], pairs[1, 0], m_nu)
    if Y is None:
        return moments
    return dataclasses.replace(moments, m_AY=outcome[0].mean(), m_XAY_X=pairs[2, 0])


@functools.partial(stage, static=(4,))
def _chain_moments(X: Array, A: Array, low: Array, high: Array, degree: int) -> RawMoments:
    weights = inverse_polynomials(jnp.where(low > 0, low, jnp.nan), high, degree)[0][-1]
    kernels = chain_kernels(matmul(X, X.T), degree + 2)
    # Row l is A after l steps through the Gram matrix. A chain closes with A, or with X.
    carried = jnp.stack([A / len(A), *(matmul(kernel, A) for kernel in kernels)])
    closed, left_open = matmul(weights, carried[1:]), matmul(weights, carried[:-1])
    return RawMoments(matmul(closed, A), matmul(left_open, X))


def _solve(link: Link, m: RawMoments) -> PublishedFit:
    link, zero = cast(link, m.m_XA2.dtype), jnp.zeros_like(m.m_XA2)
    if m.m_A is None:
        moment_map, mean, moment = MomentMap(link, index_mean=zero), zero, m.m_XA2
    else:
        moment_map, mean = MomentMap(link), m.m_A
        moment = m.m_XA2 + m.m_A**2 * m.m_X2 - 2 * m.m_A * m.m_XA_X
    found = invert(moment_map, mean[None], moment)
    return _plug_in(link, m, moment, found.location[0], found.signal, found.status)


@stage
def _plug_in(
    link: Link, m: RawMoments, moment: Array, index_mean: Array, signal: Array, status: Array
) -> PublishedFit:
    f = link.expectations(index_mean, signal, 3)
    coef = (m.m_alpha if m.m_nu is None else m.m_alpha - f[0] * m.m_nu) / f[1]
    missing = None, None
    if m.m_AY is not None:
        second = [m.m_A + m.m_XA_X, m.m_X2 * f[1] + f[2] * index_mean]
        missing = solve(jnp.array([[m.m_A, f[1]], second]), jnp.stack([m.m_AY, m.m_XAY_X]))

    def unbounded(value: Array) -> Array:
        grows = (status == Status.SATURATED) & (value != 0)
        return usable(jnp.where(grows, infinite_like(value), value))

    def usable(value: Array) -> Array:
        return jnp.where(status > Status.SATURATED, jnp.nan, value)

    coef, index_mean, signal, shared = jax.tree.map(
        unbounded, (coef, index_mean, signal, missing[1])
    )
    mean = jax.tree.map(usable, missing[0])
    return PublishedFit(coef, index_mean, signal, moment, m, status, mean, shared)
