"""Checks of a stated Σ: that it is a covariance of these columns, and that the data agree."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.errors import InputError
from jaxmom.highdim.covariance.known import Known
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.seam import Precision
from jaxmom.numerics.arrays import matmul, safe_divide
from jaxmom.numerics.blocks import Matrix, head, scan_rows
from jaxmom.numerics.compilation import stage

# A stated Σ may be out by this much, beyond sampling error. The signal is then out by as much.
_TOLERANCE = 0.15
_ADVICE = (
    "Leave out covariance= to estimate Σ. If the rows come from groups with different means, "
    "adjust for the groups with adjust=."
)


def sample_rows(X: Any, fixed: int) -> tuple[np.ndarray, slice]:
    """Enough rows for the checks, spread over X where that is cheap, and which they are."""
    n, p = X.shape
    count = min(n, max(96, 8 * fixed, min(2**16 // p, 384)))
    if isinstance(X, np.ndarray):
        rows = slice(0, n // count * count, n // count)
        return X[rows], rows
    return np.asarray(head(X, count)), slice(0, count)


def constant_columns(X: Matrix, sample: np.ndarray) -> np.ndarray:
    """Which columns hold one value. X is read only if the sample leaves any in doubt."""
    doubtful = sample[0] == sample[-1]
    doubtful[doubtful] = (sample[:, doubtful] == sample[:1, doubtful]).all(0)
    if not doubtful.any():
        return doubtful
    first = sample[:1].astype(jax.dtypes.canonicalize_dtype(float))
    return np.asarray(scan_rows(_count_changes, X, None, first, dtype=first.dtype)[0]) == 0


def _count_changes(block: Array, _: None, first: Array) -> tuple[Array, None]:
    return (block != first).astype(block.dtype).sum(0), None


def by_name(stated: Any, names: Sequence[str], what: str) -> np.ndarray:
    """A scalar, vector or square matrix over X's columns. Labels, if it has any, set the order."""
    if hasattr(stated, "iloc"):
        stated = stated.rename(index=str)
        labels = list(stated.index if stated.ndim == 1 else map(str, stated.columns))
        if labels != [str(i) for i in range(len(labels))]:
            if absent := sorted(set(names) - set(labels)):
                raise InputError(f"{what} is labelled, but has no entry for {absent[0]!r}.")
            order = [labels.index(name) for name in names]
            if stated.ndim == 2 and set(stated.index) == set(labels):
                stated = stated.loc[labels]
            stated = stated.iloc[order] if stated.ndim == 1 else stated.iloc[order, order]
    try:
        values = np.asarray(stated, float)
    except (TypeError, ValueError):
        raise InputError(f"{what} must hold numbers.") from None
    if not np.isfinite(values).all():
        raise InputError(f"{what} holds NaN or infinity.")
    return values


def check_stated(known: Known, names: Sequence[str], constant: np.ndarray) -> Known:
    """`known` as a checked array, with variance 0 for the constant columns."""
    sigma, p = by_name(known.sigma, names, "The stated Σ"), len(names)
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
        return Known(np.where(constant, 0, variances))
    scale = np.sqrt(np.where(constant, np.inf, variances))
    gaps = abs(sigma - sigma.T) / scale[:, None] / scale
    if gaps.max() > 1e-5:
        i, j = divmod(int(gaps.argmax()), p)
        raise InputError(
            f"The stated Σ is not symmetric: for {names[i]!r} and {names[j]!r} it has "
            f"{sigma[i, j]:g} on one side and {sigma[j, i]:g} on the other."
        )
    return Known(sigma * np.outer(~constant, ~constant) if constant.any() else sigma)


def check_definite(known: Known, root: np.ndarray) -> None:
    """Refuses a Σ whose Cholesky factorisation failed."""
    if np.isfinite(root).all():
        return
    values = np.linalg.eigvalsh(known.sigma)
    kind = "indefinite" if values[0] < -1e-10 * values[-1] else "singular"
    raise InputError(
        f"The stated Σ is {kind}, not positive definite: its least eigenvalue is {values[0]:.3g}."
    )


@functools.partial(stage, hot=True)
def _shape_ratio(sample: Any, basis: Array, root: Array) -> Array:
    # In JAX, since NumPy's BLAS threads would go on spinning while the fit needs the cores.
    size, centred = len(sample), sample.astype(root.dtype) - sample[:1].astype(root.dtype)
    z = centred * root[None] if root.ndim == 1 else matmul(centred, root.T)
    identity = jnp.eye(size, dtype=z.dtype)
    remove = identity - matmul(basis, jnp.linalg.pinv(basis))
    gram = matmul(remove, matmul(matmul(z, z.T), remove))
    # Projecting out the basis ties the rows together by a known amount.
    pairs = (gram - remove * jnp.trace(gram) / jnp.trace(remove)) * (1 - identity)
    squares, lengths = Precision(root).kept.sum().astype(z.dtype) * pairs**2, jnp.diag(gram)
    # Heavy tails upset the first of these, unequal tails the second, and a wrong Σ both.
    # The cap keeps a few duplicated or related rows from deciding the matter.
    scales = (lengths.mean() ** 2, jnp.outer(lengths, lengths))
    totals = [jnp.minimum(safe_divide(squares, scale), 30).sum() for scale in scales]
    return jnp.minimum(*totals) / (size * (size - 1))


def check_shape(sample: np.ndarray, basis: Any, root: Any) -> float:
    """Refuses rows that are still correlated after whitening by the stated Σ.

    Returns:
        An estimate of p·tr(R²)/tr(R)² for the whitened rows' covariance R. It is 1 if Σ is right.
    """
    ratio = float(_shape_ratio(np.ascontiguousarray(sample), basis, root))
    if ratio > 1 + _TOLERANCE + 8 / (len(sample) - 1):
        raise InputError(
            "The data contradict the stated Σ: the columns are more correlated, or more unequal in "
            f"variance, than it says (mean squared eigenvalue at least {ratio:.3g} after "
            f"whitening, where 1 is expected). {_ADVICE}"
        )
    return ratio


def check_scale(norms: RowNorms) -> float:
    """Refuses whitened rows of the wrong length. Returns their mean variance, 1 if Σ is right."""
    lengths = np.asarray(norms.squared) / float(norms.dimension)
    ratio = float(lengths.mean())
    se = max(lengths.std(), np.sqrt(2 / float(norms.dimension))) / np.sqrt(len(lengths))
    if abs(ratio - 1) > _TOLERANCE + 4 * se:
        raise InputError(
            f"The data contradict the stated Σ: the columns' variances are {ratio:.3g} times what "
            f"it says. {_ADVICE}"
        )
    return ratio
