"""The asymptotic efficiency of an estimator, against another or against the Fisher information."""

from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxmom.classical.fit import MomentFit
from jaxmom.classical.options import as_arrays, as_pytree
from jaxmom.errors import InputError
from jaxmom.numerics.arrays import array_library, cast, float_type
from jaxmom.numerics.pytrees import pytree


@pytree
class Efficiency:
    """The share of the first estimator's sample with which the second is as precise.

    Attributes:
        each: Var(second)/Var(first) for each parameter, arranged like the first's parameters.
        joint: the k-th root of the ratio of the covariances' determinants. No change of
            parameters alters it. It is NaN where parameters are tied, as probabilities are.
    """

    each: Any
    joint: Any


def relative_efficiency(first: Any, second: Any) -> Efficiency:
    """The efficiency of `first` relative to `second`: below 1 where `first` is less precise.

    Each is a fit, or a covariance matrix, for the same parameters and the same n. Parameters that
    have names in both fits are matched by name.
    """
    ours, theirs = _covariance(first), _covariance(second)
    if ours.shape != theirs.shape:
        raise InputError(
            f"The two have {len(ours)} and {len(theirs)} parameters, and must have the same."
        )
    if hasattr(first, "params") and hasattr(second, "params"):
        order = _matching_order(first, second)
        theirs = theirs[np.ix_(order, order)]
    xp = array_library(ours if isinstance(ours, jax.Array) else theirs)
    sds = [xp.sqrt(xp.diag(matrix)) for matrix in (ours, theirs)]
    with np.errstate(all="ignore"):
        each = (sds[1] / sds[0]) ** 2
        spectra = [
            xp.linalg.eigvalsh(c / xp.outer(s, s)) for c, s in zip((ours, theirs), sds, strict=True)
        ]
        joint = xp.exp(xp.log(each).mean() + xp.log(spectra[1] / spectra[0]).mean())
    tied = xp.minimum(spectra[0][0], spectra[1][0]) < 100 * xp.finfo(each.dtype).eps
    if hasattr(first, "params"):
        leaves, structure = jax.tree.flatten(first.params.value)
        parts = xp.split(each, np.cumsum([leaf.size for leaf in leaves])[:-1])
        each = structure.unflatten(
            p.reshape(x.shape)[()] for p, x in zip(parts, leaves, strict=True)
        )
    return Efficiency(each, xp.where(tied, np.nan, joint)[()])


def efficiency(fit: Any, information: Any) -> Efficiency:
    """The efficiency of a fit against the Cramér–Rao bound, `information`⁻¹.

    Args:
        fit: a fit, or a covariance matrix.
        information: that of the whole sample, over the ravelled parameters.
    """
    information = _covariance(information)
    return relative_efficiency(fit, array_library(information).linalg.inv(information))


@jax.jit
def _information(log_density: Callable[[Any, Any], Any], params: Any, data: Any) -> jax.Array:
    params, data = cast((params, data), float_type(data))
    flat, unravel = ravel_pytree(params)
    return -jax.hessian(lambda x: jax.vmap(log_density, (None, 0))(unravel(x), data).sum())(flat)


def fisher_information(log_density: Callable[[Any, Any], Any], params: Any, data: Any) -> Any:
    """The sample's observed information, −Σ ∇² log_density(params, row), as a matrix."""
    return _information(as_pytree(log_density), as_arrays(params), as_arrays(data))


def _covariance(source: Any) -> Any:
    matrix = getattr(source, "covariance", source)
    matrix = array_library(matrix).atleast_2d(matrix)
    if matrix.shape != (len(matrix),) * 2:
        raise InputError(f"Expected a fit or a square matrix, but got shape {matrix.shape}.")
    return matrix


def _matching_order(first: MomentFit, second: MomentFit) -> list[int]:
    """The position in the second fit of each of the first's parameters."""
    ours, theirs = _labels(first), _labels(second)
    if set(ours) == set(theirs):
        return [theirs.index(label) for label in ours]
    vectors = all(hasattr(fit.params.value, "shape") for fit in (first, second))
    if vectors and None in (first.params.names, second.params.names):
        return list(range(len(ours)))
    raise InputError(f"The fits' parameters cannot be matched by name: {ours} and {theirs}.")


def _labels(fit: MomentFit) -> list[Hashable]:
    if fit.params.names is not None:
        return list(fit.params.names)
    return [
        jax.tree_util.keystr(path, simple=True, separator=".") + (str(list(at)) if at else "")
        for path, leaf in jax.tree.leaves_with_path(fit.params.value)
        for at in np.ndindex(leaf.shape)
    ]
