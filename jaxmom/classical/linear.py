"""Regression and instrumental variables, for any link.

These are `gmm`'s conditions z·(y − φ(xᵀθ)), solved in centred and whitened columns. Raw powers of
a year are then as accurate as any other covariates, and the Jacobian is one matrix product.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmom.classical.averages import Averages, Evaluate, average
from jaxmom.classical.fit import MomentFit, fit_problem
from jaxmom.classical.options import Options, as_arrays, read_options
from jaxmom.classical.refinement import BUILT, refined
from jaxmom.classical.search import Optimum
from jaxmom.classical.solve import Problem
from jaxmom.errors import InputError
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.sandwich import Sampling, influence
from jaxmom.inference.status import Status
from jaxmom.links import Link, LinkLike, as_link, identity
from jaxmom.numerics.arrays import cast, float_type, matmul
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import independent_columns, inverse_cholesky
from jaxmom.numerics.pytrees import pytree, static
from jaxmom.numerics.serial import serial

_WEIGHTINGS = ("2sls", "two-step", "iterated", "cue", *BUILT)
_VARIANCES = ("robust", "sandwich", "model")


def regress(
    X: ArrayLike | None,
    y: ArrayLike,
    *,
    endogenous: ArrayLike | None = None,
    instruments: ArrayLike | None = None,
    link: LinkLike = identity,
    intercept: bool = True,
    weighting: str = "2sls",
    center: bool = False,
    where: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    lags: int | None = None,
    weights: ArrayLike | None = None,
    variance: str | Bootstrap = "robust",
    max_steps: int = 200,
) -> MomentFit:
    """Solves E z·(y − φ(xᵀθ)) = 0, for x = (1, X, endogenous) and z = (1, X, instruments).

    Args:
        X: the exogenous covariates, n x p, or None.
        y: the response.
        endogenous: covariates that may be correlated with the error.
        instruments: at least as many columns, which are not.
        link: φ.
        intercept: whether x and z begin with a 1.
        weighting: "2sls"; "two-step", "iterated" or "cue", which start from it; or, under the
            identity link, "liml" or "jackknife".
        center, where, clusters, lags, weights, max_steps: as in `gmm`.
        variance: "robust", which allows for leverage and for weak instruments; "sandwich", which
            does not; a `Bootstrap`; or "model", which takes Var(y) to be φ(1 − φ) for a link to
            [0, 1], φ for a positive one, and otherwise a constant.

    Returns:
        A fit whose `params` is a vector in the order of x. Its diagnostics are in the whitened
        columns.
    """
    options = regression_options(
        weighting,
        variance=variance,
        where=where,
        weights=weights,
        clusters=clusters,
        lags=lags,
        center=center,
        max_steps=max_steps,
    )
    blocks = tuple(map(as_arrays, (X, endogenous, instruments)))
    return fit_regression(blocks, as_arrays(y), as_link(link), options.grouped(), intercept)


def regression_options(weighting: str, variance: Any, **given: Any) -> Options:
    """`read_options`, where the first weight is always that of two-stage least squares."""
    if not isinstance(weighting, str) or weighting not in _WEIGHTINGS:
        raise InputError(f"weighting must be one of {_WEIGHTINGS}; got {weighting!r}.")
    if not isinstance(variance, Bootstrap) and variance not in _VARIANCES:
        raise InputError(f"variance must be a Bootstrap or one of {_VARIANCES}; got {variance!r}.")
    efficient = weighting not in ("2sls", *BUILT)
    if efficient and variance == "model":
        raise InputError(f'weighting="{weighting}" assumes nothing of the errors: use "robust".')
    if weighting in BUILT and isinstance(variance, Bootstrap):
        raise InputError(f'weighting="{weighting}" has no bootstrap. Use variance="robust".')
    if weighting == "jackknife" and given["lags"]:
        raise InputError("The jackknife cannot use lags. Pass clusters= for blocks of rows.")
    options = read_options(variance="robust" if variance == "sandwich" else variance, **given)
    return dataclasses.replace(
        options,
        weighting=weighting if efficient else "fixed",
        corrected=variance == "robust",
        estimator=weighting,
    )


@functools.partial(stage, static=(4,), hot=True)
def fit_regression(
    blocks: Sequence[ArrayLike | None], y: Any, link: Link, options: Options, intercept: bool
) -> MomentFit:
    """`regress`, for the blocks (X, endogenous, instruments)."""
    dtype = float_type(blocks, y)
    (blocks, y), sampling = options.sample(cast((blocks, y), dtype), dtype)
    link = cast(link, dtype)
    if options.estimator in BUILT and not link.linear:
        raise InputError(f'weighting="{options.estimator}" needs the identity link.')
    if y.ndim != 1 or any(block.ndim > 2 for block in jax.tree.leaves(blocks)):
        raise InputError("y must be a vector, and the covariates vectors or matrices.")
    if (blocks[1] is None) != (blocks[2] is None):
        raise InputError("Give both the endogenous covariates and their instruments, or neither.")
    exogenous, endogenous, instruments = (
        jnp.zeros((len(y), 0), dtype) if block is None else jnp.reshape(block, (len(y), -1))
        for block in blocks
    )
    if blocks[1] is not None and not endogenous.shape[1]:
        raise InputError("There are instruments, but no endogenous covariates.")
    if instruments.shape[1] < endogenous.shape[1]:
        raise InputError(
            f"{endogenous.shape[1]} endogenous covariates need at least as many instruments, but "
            f"there are {instruments.shape[1]}."
        )
    p, q, extra = exogenous.shape[1], endogenous.shape[1], instruments.shape[1]
    data = exogenous, endogenous, instruments, y
    means, gram = _column_moments(data, sampling, intercept)
    x_at, z_at = np.r_[: p + q], np.r_[:p, p + q : p + q + extra]
    x = _Columns.of(1, x_at, means, gram, intercept)
    z = _Columns.of(2, z_at, means, gram, intercept) if extra else x
    k, m = intercept + p + q, intercept + p + extra
    weighting = options.scheme(m, k, dtype)[0]
    # The whitened instruments' mean products with the whitened covariates, and with y.
    cross = matmul(z.basis.T, matmul(gram[np.ix_(z_at, x_at)], x.basis))
    start = jnp.zeros(k, dtype)
    if link.linear:
        reduced = matmul(z.basis.T, gram[z_at, -1])
        slopes = matmul(influence(cross, jnp.eye(len(cross), dtype=dtype)), reduced)
        start = jnp.concatenate([means[-1:], slopes]) if intercept else slopes
        start = jnp.where(jnp.isfinite(start), start, 0)
    first = None if m == k else jnp.eye(m, dtype=dtype)
    inputs = data, x, z, link
    problem = Problem(
        _prepare,
        inputs,
        sampling,
        start,
        weighting,
        first,
        max_steps=options.max_steps,
        common_units=True,
    )

    def model_covariance(solution: Optimum) -> Array:
        fitted = link(matmul(x.whitened(data), solution.point))
        shares = (
            jnp.ones_like(y) if sampling.weights is None else sampling.weights
        ) / sampling.size
        if link.probability:
            variances = fitted * (1 - fitted)
        else:
            variances = fitted if link.positive else matmul(shares, (y - fitted) ** 2)
        columns = z.whitened(data)
        return matmul(columns.T * (shares * variances)[None], columns) / sampling.size

    fit = fit_problem(problem, options.variance, model_covariance, independent=True)
    status = jnp.where(z.dependent, Status.REDUNDANT_MOMENTS.value, fit.status)
    status = jnp.where(x.dependent, Status.NOT_IDENTIFIED.value, status)
    columns = x.whitened(data), z.whitened(data), y
    fit = dataclasses.replace(fit, status=status)
    return refined(fit, columns, q, link, sampling, options, x.original)


@pytree
class _Columns:
    """The exogenous columns and a `second` block, with the basis that makes them orthonormal."""

    second: int = static()
    intercept: bool = static()
    means: Array
    basis: Array
    dependent: Array

    @classmethod
    def of(
        cls, second: int, at: np.ndarray, means: Array, gram: Array, intercept: bool
    ) -> "_Columns":
        basis, dependent = _orthonormalise(gram[np.ix_(at, at)])
        return cls(second, intercept, means[at], basis, dependent)

    def whitened(self, block: Any) -> Array:
        """The new columns, after a column of ones for any intercept."""
        centred = jnp.hstack([block[0], block[self.second]]) - self.means[None]
        if not self.intercept:
            return matmul(centred, self.basis)
        basis = jnp.pad(self.basis, ((1, 0), (1, 0))).at[0, 0].set(1)
        return matmul(jnp.pad(centred, ((0, 0), (1, 0)), constant_values=1), basis)

    def original(self, theta: Array) -> Array:
        """The coefficients of the columns as they were given."""
        slopes = matmul(self.basis, theta[int(self.intercept) :])
        if not self.intercept:
            return slopes
        return jnp.concatenate([theta[:1] - matmul(self.means, slopes), slopes])


def _prepare(inputs: Any, sampling: Sampling) -> Evaluate:
    data, x, z, link = inputs

    def evaluate(theta: Array) -> Averages:
        def block_moments(block: Any) -> tuple[Array, Any]:
            covariates = x.whitened(block)
            instruments = covariates if z.second == x.second else z.whitened(block)
            fitted, slope = link.derivatives(matmul(covariates, theta), 2)
            return instruments * (block[-1] - fitted)[:, None], (
                instruments,
                -slope[:, None] * covariates,
            )

        averages = average(block_moments, data, sampling, 4 * len(theta))
        if link.linear:
            return averages
        # Under separation the moments round to 0 as a slope fades, which must not pass for a root.
        values = serial(jnp.linalg.svdvals)(jax.lax.stop_gradient(averages.jacobian))
        faded = values[-1] < jnp.finfo(theta.dtype).eps ** 0.7 * values[0]
        return averages._replace(jacobian=jnp.where(faded, 0, averages.jacobian))

    return evaluate


def _column_moments(data: Any, sampling: Sampling, intercept: bool) -> tuple[Array, Array]:
    """The columns' weighted means and covariance; with no intercept, 0 and their mean products."""
    # Ω squares the weights, so they enter here as counts.
    plain = Sampling(sampling.rows, counts=sampling.weights, center=intercept)
    origin = jnp.hstack(sampling.typical_row(data)) * intercept

    def block_moments(block: Any) -> tuple[Array, None]:
        return jnp.column_stack(block) - origin[None], None

    mean, _, covariance = average(block_moments, data, plain, 2 * len(origin))
    return (origin + mean) * intercept, covariance * plain.masses()[2]


@functools.partial(jax.jit, static_argnums=2)
def independent_covariates(columns: Array, weights: Array | None, intercept: bool) -> Array:
    """Which columns are not combinations of earlier ones and of any intercept."""
    sampling = Sampling(len(columns), cast(weights, columns.dtype))
    return _independent(_column_moments((columns,), sampling, intercept)[1])


@serial
def _orthonormalise(gram: Array) -> tuple[Array, Array]:
    """The upper-triangular B with Bᵀ·gram·B = I, or NaN; and whether the columns are dependent."""
    dependent = ~_independent(gram).all()
    return jnp.where(dependent, jnp.nan, inverse_cholesky(gram).T), dependent


def _independent(gram: Array) -> Array:
    return independent_columns(gram, jnp.diag(gram)) if len(gram) else jnp.ones(0, bool)
