"""Fits an exponential family, where matching the moments is maximum likelihood."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmom.classical.distributions import FAMILIES, SCALAR_FAMILIES, VECTOR_FAMILIES, categorical
from jaxmom.classical.family import Family
from jaxmom.classical.fit import MomentFit, fit_problem, transform
from jaxmom.classical.matching import matching_problem, sample_moments
from jaxmom.classical.options import Options, as_arrays, flat_moments, read_options
from jaxmom.errors import InputError
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import cast, float_type
from jaxmom.numerics.compilation import stage


def fit_family(
    family: str | Family,
    x: Any,
    *,
    categories: int | None = None,
    start: ArrayLike | None = None,
    where: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    lags: int | None = None,
    weights: ArrayLike | None = None,
    variance: str | Bootstrap = "robust",
    max_steps: int = 200,
) -> MomentFit:
    """Solves ∇A(η) = P_n T.

    The covariance of η̂ is I⁻¹·Cov(T)·I⁻¹/n, where I = ∇²A is the Fisher information. If the
    model holds this is I⁻¹/n, which is what variance="model" gives.

    Args:
        family: a `Family`, or "bernoulli", "signed_bernoulli", "poisson", "exponential", "normal",
            "multivariate_normal", "gamma", "beta", "dirichlet" or "categorical".
        x: n observations.
        categories: for "categorical", the count K of categories, which `x` codes as 0, …, K − 1.
        start: the first η. Only a family with an unusual domain needs one.
        where, clusters, lags, weights, variance, max_steps: as in `gmm`.

    Returns:
        A fit with the usual parameters in `params`, and η in `natural`. The status is
        OUT_OF_RANGE where the likelihood has no maximum.
    """
    options = read_options(
        variance=variance,
        where=where,
        weights=weights,
        clusters=clusters,
        lags=lags,
        max_steps=max_steps,
    )
    return fit_exponential(find_family(family, categories), as_arrays(x), as_arrays(start), options)


def find_family(family: str | Family, categories: int | None) -> Family:
    """A `Family` as it is, or the one with this name."""
    if (family == "categorical") != (categories is not None):
        raise InputError('categories= is needed for the "categorical" family, and for no other.')
    if categories is not None:
        if categories < 2:
            raise InputError(f"A categorical family needs 2 categories or more; got {categories}.")
        return categorical(categories)
    if isinstance(family, Family):
        return family
    if not isinstance(family, str) or family not in FAMILIES:
        listed = ", ".join(map(repr, [*FAMILIES, "categorical"]))
        raise InputError(f"There is no family {family!r}. Choose {listed}, or pass a Family.")
    return FAMILIES[family]


@functools.partial(stage, hot=True)
def fit_exponential(family: Family, x: Any, start: Any, options: Options) -> MomentFit:
    """`fit_family`, once its arguments are all pytrees."""
    dtype = float_type(x)
    x, sampling = options.sample(cast(x, dtype), dtype)
    check_shape(family, x)
    shift = None
    if family.translate is not None:
        shift = lax.stop_gradient(x.mean(0))
        x = x - shift[None]
        if start is not None:
            start = family.translate(cast(start, dtype), -shift)

    def statistic(row: Any) -> Array:
        return flat_moments(family.statistic(row), "statistic(row)", dtype)

    mean = lax.stop_gradient(sample_moments(statistic, x, sampling)[0])
    if start is None:
        start = _probe(family, mean) if family.guess is None else family.guess(mean)
    start = jnp.atleast_1d(cast(start, dtype))
    if start.shape != mean.shape:
        raise InputError(f"The start must hold {len(mean)} natural parameters; got {start.shape}.")
    problem = matching_problem(statistic, family.mean, x, sampling, start, options)
    fit = fit_problem(problem, options.variance, lambda s: -s.averages.jacobian / sampling.size)
    if family.guess is not None:
        # A guess from finite moments breaks down only on the boundary of their range.
        degenerate = (fit.status == Status.NOT_FINITE) | (fit.status == Status.NOT_IDENTIFIED)
        status = jnp.where(
            degenerate & jnp.isfinite(mean).all(), Status.OUT_OF_RANGE.value, fit.status
        )
        fit = dataclasses.replace(fit, status=status)

    def natural(eta: Array) -> Array:
        return eta if family.translate is None or shift is None else family.translate(eta, shift)

    def usual(eta: Array) -> Any:
        return natural(eta) if family.usual is None else family.usual(natural(eta))

    return dataclasses.replace(transform(fit, usual), natural=transform(fit, natural).params)


def check_shape(family: Family, x: Any) -> None:
    """Refuses data whose shape does not suit one of the ready families."""
    shape = getattr(x, "shape", None)
    if family in VECTOR_FAMILIES:
        if shape is None or len(shape) != 2:
            raise InputError(f"The {family.name} family needs an n x d matrix; got shape {shape}.")
    elif (family in SCALAR_FAMILIES or family.name == "categorical") and len(shape or ()) != 1:
        raise InputError(f"The {family.name} family needs a vector; got shape {shape}.")


def _probe(family: Family, mean: Array) -> Array:
    """The first of a few simple points at which A is finite and strictly convex."""
    size = len(mean)
    splits = np.where(np.arange(size)[None] < np.arange(size, 0, -1)[:, None], 1.0, -1.0)
    candidates = jnp.asarray(np.vstack([np.zeros(size), splits, -splits, splits / 2]), mean.dtype)
    roots = jnp.linalg.cholesky(jax.vmap(family.information)(candidates))
    return candidates[jnp.isfinite(roots).all((1, 2)).argmax()]
