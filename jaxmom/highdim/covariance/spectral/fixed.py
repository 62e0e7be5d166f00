"""What X's coefficients add to those of the fixed covariates, where α is not identified.

A fixed covariate's coefficient is its plain one less L·α, where L holds X's loadings on it. The
best linear predictor of L·α for a random α removes only part of any confounding, since a confounded
covariate is one whose own coefficients on X go with α. So α may hold any multiple of those, as a
ridge regression estimates them, and anything on the leading directions.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.highdim.moments.spectrum import LARGEST_SHARE, shape_of
from jaxmom.numerics.arrays import matmul, safe_divide
from jaxmom.numerics.pytrees import pytree

_SHARES = np.linspace(0, LARGEST_SHARE, 96)


@pytree
class Border:
    """The Gram matrix's blocks for the c fixed covariates, each given the others.

    Attributes:
        cross: c x ν, UᵀXLᵀ/p: the covariance of L·α with the c_i, over q.
        corner: c x c, LLᵀ/p.
        lengths: c, the sum of squares of each covariate's residual on the others.
    """

    cross: Array
    corner: Array
    lengths: Array


@pytree
class Bulk:
    """The response, on the directions that are not leading.

    Attributes:
        g, rotated: every eigenvalue, and every c_i.
        kept: 1 for those directions, and 0 for the others.
        noise, slope, spread: σ², q and S.
    """

    g: Array
    rotated: Array
    kept: Array
    noise: Array
    slope: Array
    spread: Array


def carried_over(border: Border, bulk: Bulk, confounded: np.ndarray) -> tuple[Array, Array]:
    """Estimates of L·α, and their covariance. α may follow the covariates that are `confounded`."""
    g, kept, noise, slope = bulk.g, bulk.kept, bulk.noise, bulk.slope
    exact = (1 - kept) * safe_divide(1, g)
    inverse = kept * safe_divide(1, noise + slope * g)

    def one(cross: Array, corner: Array, length: Array, row: Array) -> tuple[Array, Array]:
        rest = corner - matmul(exact, cross**2)
        # The intercept is no variable with coefficients of its own: α may follow X's means.
        share = _own_share(g, kept, exact, length * cross**2, length * rest)
        share = jnp.where(row == 0, 0, share)
        ridge = kept * cross / shape_of(share, g)
        reach = (rest - share * matmul(ridge, cross)) / (1 - share)
        plain = slope * inverse * cross
        # That multiple's variance lets it explain all of S, which bounds the error where the
        # covariate is itself a principal component.
        prior = safe_divide(bulk.spread * kept.sum(), (ridge**2).sum() + length * reach**2)
        prior = jnp.where(jnp.asarray(confounded)[row], prior, 0)
        missed, information = reach - matmul(ridge, plain), matmul(inverse, ridge**2)
        step = prior * missed / (1 + prior * information)
        return exact * cross + plain + step * inverse * ridge, safe_divide(step**2, prior)

    positions = jnp.arange(len(border.corner))
    weights, bounded = jax.vmap(one)(
        border.cross, jnp.diag(border.corner), border.lengths, positions
    )
    mixed = matmul(weights, border.cross.T)
    covariance = matmul(weights * (noise + slope * g)[None], weights.T) + jnp.diag(bounded)
    return matmul(weights, bulk.rotated), covariance + slope * (border.corner - mixed - mixed.T)


def _own_share(g: Array, kept: Array, exact: Array, cross: Array, corner: Array) -> Array:
    """The share of a covariate that X explains, by restricted likelihood on a grid.

    `cross` holds the squares of its blocks in the Gram matrix, and `corner` its own entry.
    """
    shares = jnp.asarray(_SHARES, g.dtype)
    shapes = shape_of(shares[:, None], g[None])
    schur = (1 - shares) * (1 + matmul(exact**2, cross))
    schur += shares * jnp.maximum(corner - shares * matmul(1 / shapes, kept * cross), 0)
    deviance = matmul(jnp.log(shapes), kept) - kept.sum() * jnp.log(schur)
    return shares[lax.stop_gradient(deviance).argmin()]
