"""One pass over the rows: the mean moments, their Jacobian and their covariance."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.inference.sandwich import Sampling
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import sum_blocks
from jaxmom.numerics.derivatives import with_derivative

# Numbers that a block's work holds: on a CPU they stay in cache, and on a GPU they fill the card.
_CPU_BLOCK, _GPU_BLOCK = 2**15, 2**26
_FEWEST_ROWS, _MOST_WORK = 512, 2**22
# Up to this many sums, one loop that keeps them all beats several small matrix products.
_FEW_SUMS = 64


class Averages(NamedTuple):
    """The moments at one value of the parameters.

    Attributes:
        mean: ḡ, of length m.
        jacobian: G = ∂ḡ/∂θ, m x k.
        covariance: Ω, the sampling covariance of ḡ, which is of order 1/n.
    """

    mean: Array
    jacobian: Array
    covariance: Array


Evaluate = Callable[[Array], Averages]
# Maps b rows to their moments, b x m, and to those moments' derivatives: as a k x b x m array, or
# as a pair (b x m, b x k) whose outer products they are, or as None.
Derivatives = Array | tuple[Array, Array] | None
BlockMoments = Callable[[Any], tuple[Array, Derivatives]]


def differentiate_rows(moments: Callable[[Array, Any], Array], theta: Array) -> BlockMoments:
    """Extends `moments(theta, row)` to a block, with derivatives from forward-mode autodiff."""

    def block_moments(block: Any) -> tuple[Array, Array]:
        def along(direction: Any) -> tuple[Array, Array]:
            return jax.jvp(lambda t: jax.vmap(moments, (None, 0))(t, block), (theta,), (direction,))

        return jax.vmap(along, out_axes=(None, 0))(np.eye(len(theta), dtype=theta.dtype))

    return block_moments


def average(block_moments: BlockMoments, data: Any, sampling: Sampling, width: int) -> Averages:
    """Averages over all rows, in blocks. `width` is how many numbers one row's work holds."""
    weights, masses, total = sampling.masses()

    def summarise(block: Any, rows: tuple[Array | None, Array | None]) -> tuple[Any, Array | None]:
        (terms, slopes), (weights, masses) = block_moments(block), rows
        # A moment equal to 1 gives the sums that centring needs, without a second pass.
        padded = jnp.pad(terms, ((0, 0), (0, int(sampling.center))), constant_values=1)
        sums = _sums(terms, slopes, padded if sampling.independent else None, weights, masses)
        return sums, None if sampling.independent else _scale(padded, weights)

    cached = max(_CPU_BLOCK // width, min(_FEWEST_ROWS, _MOST_WORK // width))
    size = max(cached if jax.default_backend() == "cpu" else _GPU_BLOCK // width, 1)
    (mean, jacobian, products), terms = sum_blocks(summarise, data, (weights, masses), size)
    mean, jacobian = mean / total, jacobian / total
    covariance = (products if terms is None else sampling.products(terms)) / total / total
    if sampling.center:
        centring = jnp.concatenate([jnp.eye(len(mean), dtype=mean.dtype), -mean[:, None]], axis=1)
        covariance = matmul(matmul(centring, covariance), centring.T)
    return Averages(mean, jacobian, covariance)


def _scale(rows: Array, factors: Array | None) -> Array:
    return rows if factors is None else rows * factors.reshape(-1, *[1] * (rows.ndim - 1))


def _plain_sums(
    terms: Array,
    slopes: Derivatives,
    factors: Array | None,
    weights: Array | None,
    masses: Array | None,
) -> tuple[Array, Array, Array | None]:
    """Σ mass·g, Σ mass·∂g/∂θ and Σ weight·mass·ffᵀ, for the terms g and the factors f."""
    if isinstance(slopes, tuple):
        jacobian = matmul(_scale(slopes[0], masses).T, slopes[1])
    elif slopes is not None:
        jacobian = jax.vmap(lambda slope: _scale(slope, masses).sum(0), 0, 1)(slopes)
    else:
        jacobian = terms[:0].T
    products = None
    if factors is not None:
        products = matmul(_scale(_scale(factors, masses), weights).T, factors)
    return _scale(terms, masses).sum(0), jacobian, products


def _fused_sums(
    terms: Array,
    slopes: Derivatives,
    factors: Array | None,
    weights: Array | None,
    masses: Array | None,
) -> tuple[Array, Array, Array | None]:
    """`_plain_sums`, in a single loop where that is faster."""
    m = terms.shape[1]
    k = 0 if slopes is None else slopes[1].shape[1] if isinstance(slopes, tuple) else len(slopes)
    # One running sum loses too much in float32.
    suited = jax.default_backend() == "cpu" and terms.dtype == np.float64
    if not suited or m * (1 + k) + m * (m + 1) // 2 > _FEW_SUMS:
        return _plain_sums(terms, slopes, factors, weights, masses)
    summands = _columns(terms)
    if isinstance(slopes, tuple):
        lefts = _columns(slopes[0])
        summands += [left * right for right in _columns(slopes[1]) for left in lefts]
    elif slopes is not None:
        summands += [column for slope in slopes for column in _columns(slope)]
    paired = [] if factors is None else _columns(factors)
    summands += [_scale(a, weights) * b for i, a in enumerate(paired) for b in paired[: i + 1]]
    summands = [_scale(summand, masses) for summand in summands]
    zeros = [np.zeros((), terms.dtype)] * len(summands)
    sums = jnp.stack(lax.reduce(summands, zeros, lambda a, b: list(map(lax.add, a, b)), [0]))
    low, high = np.sort(np.indices((len(paired),) * 2), axis=0)
    products = None if factors is None else sums[m * (1 + k) + high * (high + 1) // 2 + low]
    return sums[:m], sums[m : m * (1 + k)].reshape(k, m).T, products


def _columns(matrix: Array) -> list[Array]:
    return [lax.index_in_dim(matrix, j, 1, keepdims=False) for j in range(matrix.shape[1])]


_sums = with_derivative(_fused_sums, functools.partial(jax.jvp, _plain_sums))
