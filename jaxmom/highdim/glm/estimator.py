"""A GLM by moments, for p comparable to n or larger."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.covariance.full_sample import FullSampleDesign
from jaxmom.highdim.glm.coefficients import assemble
from jaxmom.highdim.glm.fit import GLMFit, for_each_outcome
from jaxmom.highdim.glm.score import fit_score
from jaxmom.highdim.index.inversion import Equation, Solution, attach, estimating_equation, search
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.index.shape import shape_correction
from jaxmom.highdim.index.signal import Evidence, IndexFit, fit_index
from jaxmom.highdim.moments.radii import estimate_radii
from jaxmom.highdim.moments.rows import Fixed, take_columns
from jaxmom.highdim.moments.seam import Design, Moments, Slopes, Strategy
from jaxmom.highdim.preparation import default_strategy, estimate_moments, prepare, working_type
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.links import Link, as_link, identity, log, logit, probit
from jaxmom.numerics.arrays import cast, matmul
from jaxmom.numerics.blocks import as_matrix, replicate
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


@pytree
class Model:
    """What a fit assumes, apart from Σ. `glm` describes the fields."""

    link: Link
    fixed: Fixed
    returned: Any
    index_mean: Any = None
    covariate_mean: Any = None
    prevalence: Any = None


def glm(
    X: Any,
    y: Any,
    *,
    link: Link | Callable[[Array], Array] | None = None,
    covariance: Strategy | None = None,
    method: str = "moments",
    heavy_tails: bool = False,
    index_shape: bool = False,
    adjust: Any = None,
    fixed_columns: Any = (),
    index_mean: Any = None,
    covariate_mean: Any = None,
    prevalence: Any = None,
    variance: Bootstrap | None = None,
) -> GLMFit:
    """Fits E[y | X] = φ(b + αᵀX) by the method of moments.

    It solves m = f₀(λ, γ²) and Q = f₁²γ², the poster's (7), and then takes α = B/f₁, its (9).
    The index b + αᵀX must be close to normal, as it is when many covariates contribute.

    Args:
        X: n x p.
        y: n, or n x K for K separate outcomes.
        link: a `Link` or a JAX function of the index. The default is logit, or probit with a
            `prevalence`.
        covariance: how to handle Σ. The default is `FullSample()` if p ≤ n − 3, else `Spectral()`.
        method: "score" solves Xᵀ(y − φ) = 0 instead, which suits any X when p is small against n.
        heavy_tails: whether to let the index's variance differ between rows, as their lengths do.
        index_shape: whether to estimate the index's distribution on these rows, in place of any
            assumption about it. It needs `FullSample` and a link for a binary response.
        adjust: n x q fixed covariates, of any distribution. They stay out of the signal.
        fixed_columns: positions of columns of X to treat as fixed, but count in the signal.
        index_mean: λ, if it is known. The poster's Case I is 0.
        covariate_mean: μ, if it is known. The intercept is then λ − αᵀμ.
        prevalence: the population's share of cases, if the sample is a case-control one.
        variance: a `Bootstrap`, in place of the closed form.

    Returns:
        A `GLMFit` with status `OK`, `NO_SIGNAL` or `SATURATED`, or NaN with the reason.
    """
    X = as_matrix(X)
    y = y if hasattr(y, "ndim") else np.asarray(y)
    dtype = working_type(X, y)
    returned = (
        fixed_columns if isinstance(fixed_columns, jax.Array) else np.array(fixed_columns, np.int32)
    )
    covariates = with_columns(adjust, X, returned, dtype)
    fixed, design = prepare(X, covariance or default_strategy(X, covariates), covariates, dtype)
    model = Model(
        default_link(link, prevalence), fixed, returned, index_mean, covariate_mean, prevalence
    )
    return fit_design(design, model, y, method, heavy_tails, variance, index_shape)


def default_link(link: Any, prevalence: Any) -> Link:
    """Logit by default; probit for a case-control sample, whose usual liability is normal."""
    if link is None:
        return logit if prevalence is None else probit
    return as_link(link)


def with_columns(adjust: Any, X: Any, columns: Any, dtype: Any) -> Any:
    """The fixed covariates, followed by those columns of X."""
    if not len(columns):
        return replicate(adjust)
    taken = take_columns(X, columns, dtype)
    return taken if adjust is None else jnp.column_stack([replicate(adjust), taken])


def fit_design(
    design: Design,
    model: Model,
    y: Any,
    method: str,
    heavy_tails: bool,
    variance: Bootstrap | None,
    index_shape: bool = False,
) -> GLMFit:
    """`glm`, once the work on X alone is done."""
    check_options(design, model, method, heavy_tails, index_shape)
    if method == "score":
        assert isinstance(design, FullSampleDesign)
        return fit_score(design, model.link, model.fixed, replicate(y), variance)

    def fit(y: Array) -> GLMFit:
        moments = response_moments(design, model, y, variance)
        return fit_moments(model, moments, heavy_tails, (design, y) if index_shape else None)

    return for_each_outcome(fit, replicate(y))


def check_options(
    design: Design, model: Model, method: str, heavy_tails: bool, index_shape: bool = False
) -> None:
    """Raises `ValueError` for options that cannot be used together."""
    given = [
        n for n in ("index_mean", "covariate_mean", "prevalence") if getattr(model, n) is not None
    ]
    if method not in ("moments", "score"):
        raise ValueError(f'method must be "moments" or "score"; got {method!r}.')
    if index_shape and (obstacle := shape_obstacle(design, model, heavy_tails)):
        raise ValueError(f"index_shape {obstacle}.")
    if method == "score":
        unusable = given + ["heavy_tails"] * heavy_tails + ["index_shape"] * index_shape
        unusable += ["fixed_columns"] * len(model.returned)
        if unusable:
            raise ValueError(f'method="score" cannot use {unusable[0]}. Use method="moments".')
        if not isinstance(design, FullSampleDesign):
            raise ValueError('method="score" needs p < n, and no covariance but FullSample().')
    if model.index_mean is not None and model.prevalence is not None:
        raise ValueError("index_mean cannot be used with prevalence, which determines it.")
    means = [name for name in given if name != "prevalence"]
    if means and len(model.fixed.transform) > 1:
        raise ValueError(f"{means[0]} cannot be used with fixed covariates.")
    if model.prevalence is not None and model.link.fn in (log.fn, identity.fn):
        raise ValueError(f"prevalence needs a link for a binary response, not {model.link.name}.")


def shape_obstacle(design: Design, model: Model, heavy_tails: bool) -> str | None:
    """Why `index_shape` cannot be used, if it cannot."""
    if not isinstance(design, FullSampleDesign):
        return "needs p < n and the FullSample strategy"
    if model.link.latent_variance is None:
        return "needs the logit, probit or cloglog link"
    if heavy_tails or model.index_mean is not None or model.prevalence is not None:
        return "cannot be used with heavy_tails, index_mean or prevalence"
    return None


def response_moments(design: Design, model: Model, y: Any, variance: Bootstrap | None) -> Moments:
    """The moments of one response, less its fit on any fixed covariates."""
    if len(model.fixed.transform) == 1 or model.link.linear:
        return estimate_moments(design, _column(y, model.fixed.basis), variance)
    residuals, explained = offset_residuals(model, y)
    return _restore_mean(estimate_moments(design, residuals, variance), explained)


def _column(y: Array, basis: Array) -> Array:
    return y.astype(basis.dtype).reshape(-1, 1)


def offset_residuals(model: Model, y: Array) -> tuple[Array, Array]:
    """y less a GLM's fit on the fixed covariates alone (n x 1), and that fit on the basis (c x 1).

    A linear projection would leave the link's curvature in y, where it could pass for signal.
    """
    equation = _null_equation(moment_map_of(model), y)
    return _null_residuals(equation, search(equation), y)


@stage
def _null_equation(moment_map: MomentMap, y: Array) -> Equation:
    assert moment_map.basis is not None
    mean = moment_map.on_basis(y.astype(moment_map.basis.dtype))
    return estimating_equation(moment_map, mean, jnp.zeros_like(mean[0]))


@stage
def _null_residuals(equation: Equation, found: Solution, y: Array) -> tuple[Array, Array]:
    moment_map, solution = equation.moment_map, attach(equation, found)
    fitted = moment_map(solution.location, found.signal, equation.mean).fitted
    return (y.astype(fitted.dtype) - fitted)[:, None], moment_map.on_basis(fitted)[:, None]


def _restore_mean(moments: Moments, explained: Array) -> Moments:
    def restore(statistics: Any) -> Any:
        if statistics is None:
            return None
        shift = explained if statistics.mean.ndim == 2 else explained[None]
        return dataclasses.replace(statistics, mean=statistics.mean + shift)

    bound = moments.lower_bound
    return dataclasses.replace(
        moments,
        statistics=restore(moments.statistics),
        replicates=restore(moments.replicates),
        lower_bound=None if bound is None else _restore_mean(bound, explained),
    )


def moment_map_of(model: Model, radii: Any = None, sample_covariance: bool = False) -> MomentMap:
    """The model's moment map, in the float type of its basis."""
    basis = model.fixed.basis
    link, index_mean, prevalence = cast(
        (model.link, model.index_mean, model.prevalence), basis.dtype
    )
    rows = None if basis.shape[1] == 1 else basis
    return MomentMap(
        link, rows, radii, index_mean, prevalence, sample_covariance and prevalence is not None
    )


def fit_moments(
    model: Model, moments: Moments, heavy_tails: bool, shape_from: tuple[Any, Array] | None = None
) -> GLMFit:
    """The fit of one response. `shape_from` is the design and the response, for `index_shape`."""
    corrected = heavy_tails and not model.link.linear
    radii = estimate_radii(moments.row_norms) if corrected else None
    moment_map, slopes = moment_map_of(model, radii, moments.sample_covariance), moments.slopes
    if model.prevalence is not None:
        moment_map = dataclasses.replace(moment_map, stretch_power=moments.stretch_power)
    evidence, bias = _evidence(moments, model.fixed.basis), None
    if shape_from is not None:
        design, y = shape_from
        alone = len(model.fixed.transform) == 1
        W = _column(y, model.fixed.basis) if alone else offset_residuals(model, y)[0]
        correction, bias = shape_correction(design, moment_map, y, W)
        moment_map = dataclasses.replace(moment_map, correction=correction)
    index = fit_index(moment_map, evidence, len(model.returned))
    if bias is not None:
        slopes = _debias(slopes, bias, moment_map.correction, index)
    covariate_mean = cast(model.covariate_mean, model.fixed.basis.dtype)
    fit = assemble(
        moment_map.link,
        index,
        evidence,
        slopes,
        model.fixed.transform,
        model.returned,
        covariate_mean,
    )
    if moments.lower_bound is not None:
        bound = fit_index(
            moment_map, _evidence(moments.lower_bound, model.fixed.basis), len(model.returned)
        )
        fit = dataclasses.replace(fit, signal_lower_bound=bound.signal)
    return dataclasses.replace(fit, replicates=moments.replicates)


@stage
def _debias(slopes: Any, bias: Array, correction: Any, index: IndexFit) -> Slopes:
    weights = correction.weights(index.values.signal - index.values.returned_signal)
    return dataclasses.replace(slopes, value=slopes.value - matmul(weights, bias))


def _evidence(moments: Moments, basis: Array) -> Evidence:
    zero, size = np.zeros((), basis.dtype), np.asarray(len(basis), basis.dtype)
    return Evidence(
        moments.statistics,
        moments.covariance,
        zero if moments.bias is None else moments.bias,
        np.int32(0) if moments.status is None else moments.status,
        size,
        moments.influence.degenerate,
    )
