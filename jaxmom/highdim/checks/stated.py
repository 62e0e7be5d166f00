"""Checks of a stated Σ: that it is a covariance of these columns, and that the data agree."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.errors import InputError
from jaxmom.highdim.moments.centred import centre_on
from jaxmom.highdim.moments.precision import Precision
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Description
from jaxmom.numerics.arrays import array_library, float_type, matmul, safe_divide
from jaxmom.numerics.blocks import Matrix, as_matrix, scan_rows, spread_positions, take_rows
from jaxmom.numerics.compilation import stage

# Rows that show whether a column may be constant.
_FIRST_LOOK = 96


def constant_columns(X: Matrix | np.ndarray) -> np.ndarray:
    """Which columns hold one value. All of X is read only if a sample leaves any in doubt."""
    sample = np.asarray(take_rows(X, spread_positions(X, min(X.shape[0], _FIRST_LOOK))))
    doubtful = sample[0] == sample[-1]
    doubtful[doubtful] = (sample[:, doubtful] == sample[:1, doubtful]).all(0)
    if not doubtful.any():
        return doubtful
    first = sample[:1].astype(float_type())
    changes = scan_rows(_count_changes, as_matrix(X), None, first, dtype=first.dtype)[0]
    return np.asarray(changes) == 0


def _count_changes(block: Array, _: None, first: Array) -> tuple[Array, None]:
    return (block != first).astype(block.dtype).sum(0), None


def checked_covariance(sigma: np.ndarray, names: Sequence[str], constant: np.ndarray) -> np.ndarray:
    """Σ as its diagonal or a symmetric matrix, with variance 0 for the constant columns."""
    p = len(names)
    if sigma.shape not in ((), (p,), (p, p)):
        raise InputError(
            f"The stated Σ has the wrong size: its shape is {sigma.shape}, but X has {p} columns. "
            f"Give a scalar, {p} variances or a {p} x {p} matrix."
        )
    variances = np.diag(sigma) if sigma.ndim == 2 else np.broadcast_to(sigma, p)
    if (faulty := (variances <= 0) & ~constant).any():
        j = int(faulty.argmax())
        raise InputError(
            f"The stated Σ is not positive definite: {names[j]!r} has variance {variances[j]:g}."
        )
    if sigma.ndim < 2:
        return np.where(constant, 0, variances)
    scale = np.sqrt(np.where(constant, np.inf, variances))
    gaps = abs(sigma - sigma.T) / scale[:, None] / scale
    if gaps.max() > 1e-5:
        i, j = divmod(int(gaps.argmax()), p)
        raise InputError(
            f"The stated Σ is not symmetric: for {names[i]!r} and {names[j]!r} it has "
            f"{sigma[i, j]:g} on one side and {sigma[j, i]:g} on the other."
        )
    return sigma * np.outer(~constant, ~constant) if constant.any() else sigma


def check_definite(sigma: np.ndarray, root: Array) -> None:
    """Refuses a Σ whose Cholesky factorisation failed."""
    if np.isfinite(root).all():
        return
    values = np.linalg.eigvalsh(sigma)
    kind = "indefinite" if values[0] < -1e-10 * values[-1] else "singular"
    raise InputError(
        f"The stated Σ is {kind}, not positive definite: its least eigenvalue is {values[0]:.3g}."
    )


def stated_scale(norms: RowNorms) -> tuple[Array, Array]:
    """The whitened columns' mean variance, which is 1 if Σ is right, and its standard error."""
    assert norms.expected is not None
    ratio = norms.squared.sum() / norms.count / norms.expected
    spread = array_library(ratio).maximum(ratio**2 * norms.relative_variance(), 2 / norms.dimension)
    return ratio, (spread / norms.count) ** 0.5


def panel_scale(X: Matrix, rows: Rows, variances: Array, size: Array) -> tuple[Array, Array]:
    """`stated_scale` for the column variances of a panel with `size` rows, 0 where left out.

    Whitened rows would not do: off normal rows, the inverse of a panel's Σ is biased.
    """
    lengths = centre_on(X, rows).scan(_lengths, None, variances, least=64)[1]
    return _panel_scale(lengths, rows, variances, size)


def _lengths(block: Array, _: None, variances: Array) -> tuple[None, Array]:
    return None, matmul(block**2, safe_divide(1, variances))


@stage
def _panel_scale(lengths: Array, rows: Rows, variances: Array, size: Array) -> tuple[Array, Array]:
    p = (variances > 0).sum().astype(rows.dtype) - rows.from_X
    ratio, error = stated_scale(RowNorms(safe_divide(lengths, rows.remaining), p, rows.mask, p))
    return ratio, error * (1 + rows.count / size) ** 0.5


def sample_whitened(X: Matrix, rows: Rows, precision: Precision) -> Description:
    """The `Description` of X under a stated Σ, from enough of its rows to check that."""
    n, p = X.shape
    positions = spread_positions(X, min(n, max(96, 8 * (rows.width - 1), min(2**16 // p, 384))))
    return _describe(take_rows(X, positions), positions, rows, precision)


@functools.partial(stage, hot=True)
def _describe(
    sample: Array, positions: np.ndarray, rows: Rows, precision: Precision
) -> Description:
    rows = rows.subset(positions)
    z = precision.whiten(rows.residualise(sample.astype(rows.dtype))[1])
    products, p = matmul(z, z.T), precision.kept.sum().astype(z.dtype) - rows.from_X
    lengths, apart = jnp.diag(products), ~jnp.eye(len(z), dtype=bool)
    # Projecting out the basis ties the rows together by a known amount.
    tied = matmul(rows.basis, rows.basis.T) / rows.count * lengths.sum() / rows.free
    squares = p * jnp.where(apart, products + tied, 0) ** 2
    # Heavy tails upset the first of these, unequal tails the second, and a wrong Σ both.
    # The cap keeps a few duplicated or related rows from deciding the matter.
    scales = (rows.mean(lengths) ** 2, jnp.outer(lengths, lengths))
    totals = [jnp.minimum(safe_divide(squares, scale), 30).sum() for scale in scales]
    return Description(
        precision.kept,
        row_norms=RowNorms(safe_divide(lengths, rows.remaining), p, rows.mask, p),
        stated_shape=jnp.minimum(*totals) / (rows.count * (rows.count - 1)),
    )
