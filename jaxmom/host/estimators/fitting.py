"""What every host estimator does first: check the strategy against the data, and prepare X."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxmom.errors import EstimationError, InputError
from jaxmom.highdim.covariance.full_sample import FullSample
from jaxmom.highdim.covariance.known import Known, KnownDesign
from jaxmom.highdim.covariance.spectral import SpectralDesign
from jaxmom.highdim.moments.rows import Fixed
from jaxmom.highdim.moments.seam import Design, Strategy
from jaxmom.highdim.preparation import default_strategy, prepare
from jaxmom.host import stated_covariance
from jaxmom.host.data.inputs import Inputs, locate_non_finite
from jaxmom.host.memory import require_memory
from jaxmom.host.threads import blas_threads
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.numerics.blocks import Matrix, as_matrix


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Checked inputs, with the work on X done.

    Attributes:
        X: as the core reads it.
        chosen: whether the strategy was left to the default.
        shape_ratio: for a stated Σ, the result of `stated_covariance.check_shape`.
    """

    inputs: Inputs
    X: Matrix
    strategy: Strategy
    fixed: Fixed
    design: Design
    chosen: bool
    shape_ratio: float | None = None


@contextlib.contextmanager
def computing(inputs: Inputs, covariance: Any = None) -> Iterator[None]:
    """Sets the inputs' precision, and turns the core's refusals into `InputError`."""
    diagonal = isinstance(covariance, Known) and np.ndim(covariance.sigma) < 2
    threads = blas_threads(0 if diagonal else min(inputs.X.shape))
    with jax.enable_x64(inputs.dtype == np.float64), threads:
        try:
            yield
        except ValueError as error:
            if type(error) is not ValueError:
                raise
            raise InputError(str(error)) from error


def prepare_inputs(inputs: Inputs, covariance: Any) -> Prepared:
    """Chooses a strategy if `covariance` is None, and prepares X. Call it inside `computing`."""
    if covariance is not None and (
        isinstance(covariance, type) or not hasattr(covariance, "prepare")
    ):
        raise InputError(
            "covariance= takes a strategy, such as Known(sigma), FullSample() or Spectral(); "
            f"got {type(covariance).__name__}."
        )
    strategy = covariance or default_strategy(inputs.X, inputs.adjust)
    _require_room(inputs, strategy)
    X = as_matrix(inputs.X)
    if isinstance(strategy, Known):
        return _prepare_known(inputs, X, strategy)
    if hasattr(strategy, "rows") and hasattr(rows := strategy.rows, "columns"):  # pyright: ignore
        strategy = dataclasses.replace(strategy, rows=inputs.encode(rows))  # pyright: ignore
    if hasattr(strategy, "resolve"):
        strategy = strategy.resolve(X, inputs.dtype)  # pyright: ignore
    fixed, design = _prepare(inputs, X, strategy)
    if covariance is None and _has_low_rank(design, inputs):
        strategy = FullSample()
        fixed, design = _prepare(inputs, X, strategy)
    return Prepared(inputs, X, strategy, fixed, design, covariance is None)


def _prepare(inputs: Inputs, X: Matrix, strategy: Strategy) -> tuple[Fixed, Design]:
    n, c = X.shape[0], 1 + len(inputs.adjust_names)
    if n < c + 3:
        raise InputError(f"{n} rows are too few: this fit needs at least {c + 3}.")
    fixed, design = prepare(X, strategy, inputs.adjust, inputs.dtype)
    if c > 1 and (collinear := np.isnan(fixed.transform[1:, -1])).any():
        raise InputError(
            f"The fixed covariate {inputs.adjust_names[collinear.argmax()]!r} is constant, or "
            "collinear with the fixed covariates before it. Remove it: an intercept is included."
        )
    return fixed, design


def _prepare_known(inputs: Inputs, X: Matrix, known: Known) -> Prepared:
    readable = inputs.X if isinstance(inputs.X, np.ndarray) else X
    sample, rows = stated_covariance.sample_rows(readable, len(inputs.adjust_names))
    if not np.isfinite(sample).all():
        locate_non_finite(inputs)
    constant = stated_covariance.constant_columns(X, sample)
    known = stated_covariance.check_stated(known, inputs.names, constant)
    fixed, design = _prepare(inputs, X, known)
    assert isinstance(design, KnownDesign)
    root = np.asarray(design.precision.root)
    stated_covariance.check_definite(known, root)
    ratio = stated_covariance.check_shape(sample, np.asarray(fixed.basis)[rows], root)
    return Prepared(inputs, X, known, fixed, design, False, ratio)


def _require_room(inputs: Inputs, strategy: Strategy) -> None:
    n, p = inputs.X.shape
    outcomes = max(len(response.names) for response in inputs.responses.values())
    floats = strategy.memory(n, p) + outcomes * (12 * n + 8 * p)
    require_memory(
        floats * inputs.dtype.itemsize,
        f"{type(strategy).__name__} on {n:,} rows and {p:,} columns",
        "Known(variances) holds neither a p x p nor an n x n matrix. Otherwise use fewer rows, "
        "columns or outcomes, or dtype='float32'.",
    )


def _has_low_rank(design: Design, inputs: Inputs) -> bool:
    """Whether a wide X is so collinear that least squares still leaves residuals."""
    if not isinstance(design, SpectralDesign):
        return False
    (n, p), free, rank = inputs.X.shape, len(design.eigenvalues), int(design.rank)
    # With p ≥ n, a rank just short of n comes from a few repeated rows, not from the columns.
    return rank <= free - 2 and (p < n or (rank <= 0.9 * free and p <= 3 * n))


def check_variance(variance: Any) -> Bootstrap | None:
    """Refuses anything but None or a `Bootstrap` with enough draws."""
    if variance is not None and not isinstance(variance, Bootstrap):
        raise InputError(f"variance= takes None or Bootstrap(draws, seed); got {variance!r}.")
    if variance is not None and not (isinstance(variance.draws, int) and variance.draws >= 2):
        raise InputError(
            f"A bootstrap needs a whole number of draws, at least 2; got {variance.draws}."
        )
    return variance


def raise_failure(status: Status, prepared: Prepared) -> None:
    """Raises the error that names the cause of a failed fit. Returns for any other status."""
    if not status.failed:
        return
    inputs = prepared.inputs
    locate_non_finite(inputs)
    if status == Status.NOT_IDENTIFIED and isinstance(prepared.strategy, FullSample):
        n, p = inputs.X.shape
        raise InputError(
            f"FullSample needs X to have rank at most n − 3, but X is {n} x {p}. "
            "Use Spectral(), or Known(sigma)."
        )
    if status == Status.SPECTRUM_TOO_WIDE:
        raise InputError(status.message)
    raise EstimationError(status.message)
