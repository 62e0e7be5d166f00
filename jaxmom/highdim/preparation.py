"""The steps that every estimand shares: from X and a strategy to the moments."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmom.errors import InputError
from jaxmom.highdim.covariance.full_sample import FullSample
from jaxmom.highdim.covariance.spectral.strategy import Spectral
from jaxmom.highdim.moments.bootstrap import bootstrap_moments
from jaxmom.highdim.moments.precision import LeastSquares
from jaxmom.highdim.moments.rows import Rows, make_rows
from jaxmom.highdim.moments.seam import Design, Moments, Strategy, label_of
from jaxmom.highdim.plan import Plan
from jaxmom.inference.bootstrap import Bootstrap, check_draws
from jaxmom.numerics.arrays import as_array, cast, float_type, row_mask
from jaxmom.numerics.blocks import Matrix, as_matrix, replicate, take_columns
from jaxmom.numerics.pytrees import pytree


@pytree
class Prepared:
    """X with a strategy's work on it done. Any estimator takes it in place of X.

    Attributes:
        fixed_columns: the positions of the columns of X that are the last fixed covariates.
        covariates: the fixed covariates as they were given, or None.
    """

    X: Matrix
    rows: Rows
    design: Design
    fixed_columns: Array
    covariates: Array | None = None

    def moments(self, W: Array, variance: Bootstrap | None = None) -> Moments:
        """The moments of W (n x K), with the closed-form covariance or a bootstrap's."""
        if variance is None:
            return self.design.moments(W)
        return bootstrap_moments(self.design, self.rows, W, self.X.shape[1], variance)

    def least_squares(self, user: str) -> LeastSquares:
        """The design's own factorised covariance, or the error that says who needs one."""
        if (found := self.design.least_squares()) is None:
            raise InputError(f"{user} needs p < n, and no covariance but FullSample().")
        return found


#: What an estimator takes as X.
Covariates = Prepared | Matrix | ArrayLike


def prepare(
    X: Matrix | ArrayLike,
    *,
    covariance: Strategy | None = None,
    adjust: ArrayLike | None = None,
    fixed_columns: Sequence[int] | Array | None = None,
    where: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Prepared:
    """Does the work that needs no response, so that several fits can share it.

    Args:
        X, covariance, adjust, fixed_columns, where: as in `glm`.
        dtype: the float type to compute in. By default it is X's.
    """
    X = as_matrix(X)
    if len(X.shape) != 2:
        raise InputError(f"X must be a matrix, but has shape {X.shape}.")
    (n, p), dtype = X.shape, float_type(X if dtype is None else np.zeros(0, dtype))
    covariates = None if adjust is None else by_row("adjust", adjust, n, matrix=True)
    columns: Any = () if fixed_columns is None else fixed_columns
    columns = columns if isinstance(columns, jax.Array) else np.array(columns, np.int32)
    if len(columns):
        taken = [take_columns(X, columns, dtype)]
        covariates = jnp.column_stack([*jax.tree.leaves(cast(covariates, dtype)), *taken])
    rows = make_rows(n, covariates, dtype, row_mask(replicate(where), n), len(columns))
    strategy = covariance or default_strategy(n, p, rows.width)
    if rows.width > 1 and not strategy.adjusts:
        raise InputError(f"{label_of(strategy)} cannot adjust for fixed covariates.")
    return Prepared(X, rows, strategy.prepare(X, rows), columns, covariates)


def prepare_for(X: Covariates, plan: Plan, responses: object, **data: Any) -> Prepared:
    """`prepare` as a plan says, unless that is done. Integer X takes the responses' float type.

    `data` holds the estimator's own arguments for `prepare`, which go before the plan's.
    """
    check_draws(plan.variance)
    if isinstance(X, Prepared):
        if given := [name for name, value in data.items() if value is not None]:
            raise InputError(f"X is already prepared, so give {given[0]}= to prepare.")
        if plan.fixed_columns is not None and len(plan.fixed_columns) != X.rows.from_X:
            raise InputError("X is already prepared, so give fixed_columns= to prepare.")
        return X
    X = as_matrix(X)
    dtype = None if jnp.issubdtype(X.dtype, jnp.floating) else float_type(responses)
    data["covariance"] = data.get("covariance") or plan.covariance
    if data["covariance"] is None and plan.method is not None and len(X.shape) == 2:
        adjust = data.get("adjust")
        fixed = 0 if adjust is None else np.size(adjust) // X.shape[0]
        data["covariance"] = default_strategy(X.shape[0], X.shape[1], fixed + 1, plan.method)
    return prepare(X, fixed_columns=plan.fixed_columns, dtype=dtype, **data)


def default_strategy(n: int, p: int, c: int, method: str | None = None) -> Strategy:
    """The strategy that the shapes call for when Σ is unknown, with c fixed covariates in all.

    Any `method` but the moments regresses on X for longer, since that is what makes it exact.
    """
    if method in (None, "moments"):
        return Spectral() if is_crowded(n, p, c) else FullSample()
    # Balanced weights need residuals for their own few terms, and for their errors.
    spare = round(n**0.5) if method == "balanced" else 0
    return Spectral() if is_wide(n, p + spare, c) else FullSample()


def is_crowded(n: int, p: int, c: int) -> bool:
    """Whether least squares leaves so few residuals that it is much noisier than `Spectral`."""
    return is_wide(n, p, c) or n - c - p < max((n - c) ** 0.5, (n - c) / 10)


def is_wide(n: int, p: int, c: int) -> bool:
    """Whether least squares on p columns and c fixed covariates leaves under two residuals."""
    return p > n - c - 2


def by_row(name: str, values: ArrayLike, n: int, matrix: bool = False) -> Array:
    """An argument with one value for each of X's n rows, or perhaps several, on every device."""
    array: Any = replicate(as_array(values))
    if array.shape[:1] != (n,) or array.ndim > 1 + matrix:
        raise InputError(f"{name} has shape {array.shape}, but X has {n} rows.")
    return array
