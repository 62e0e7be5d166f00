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
_HALVINGS = 30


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


def carried_over(
    border: Border, bulk: Bulk, shares: Array, confounded: np.ndarray
) -> tuple[Array, Array]:
    """Estimates of L·α, and their covariance.

    Args:
        border, bulk: X and the response.
        shares: the result of `own_shares`.
        confounded: c booleans, for the covariates whose coefficients α may follow.
    """
    g, kept, noise, slope = bulk.g, bulk.kept, bulk.noise, bulk.slope
    exact = (1 - kept) * safe_divide(1, g)
    inverse = kept * safe_divide(1, noise + slope * g)

    def one(
        cross: Array, corner: Array, length: Array, share: Array, follows: Array
    ) -> tuple[Array, Array]:
        rest = corner - matmul(exact, cross**2)
        ridge = kept * cross / shape_of(share, g)
        reach = (rest - share * matmul(ridge, cross)) / (1 - share)
        plain = slope * inverse * cross
        # That multiple's variance lets it explain all of S, which bounds the error where the
        # covariate is itself a principal component.
        prior = safe_divide(bulk.spread * kept.sum(), (ridge**2).sum() + length * reach**2)
        prior = jnp.where(follows, prior, 0)
        missed, information = reach - matmul(ridge, plain), matmul(inverse, ridge**2)
        step = prior * missed / (1 + prior * information)
        return exact * cross + plain + step * inverse * ridge, safe_divide(step**2, prior)

    each = border.cross, jnp.diag(border.corner), border.lengths, shares, jnp.asarray(confounded)
    weights, bounded = jax.vmap(one)(*each)
    mixed = matmul(weights, border.cross.T)
    covariance = matmul(weights * (noise + slope * g)[None], weights.T) + jnp.diag(bounded)
    return matmul(weights, bulk.rotated), covariance + slope * (border.corner - mixed - mixed.T)


def own_shares(border: Border, g: Array, used: Array, leading: Array) -> Array:
    """The share of each fixed covariate that X explains, past the leading directions.

    It is 0 for the intercept, which has no coefficients of its own: α may follow X's means.
    """
    border, g = lax.stop_gradient((border, g))
    squares = border.lengths[:, None] * border.cross**2
    others = squares[1:], (border.lengths * jnp.diag(border.corner))[1:]
    if not len(others[0]):
        return jnp.zeros(1, g.dtype)
    return jnp.pad(lax.map(lambda x: _most_likely(g, used, leading, *x), others), (1, 0))


def _most_likely(g: Array, used: Array, leading: Array, squares: Array, corner: Array) -> Array:
    """Restricted likelihood on a grid, for the Gram matrix that has the covariate as its border.

    The leading directions must be that matrix's own, since those without the covariate depend on
    it. Its eigenvalues interlace with g, and are the roots of the Schur complement.
    """
    count = min(len(g), int(max(len(g) ** 0.5, len(g) / 10)) + 1)
    low, top = g[-count:], leading[-count:].astype(g.dtype)
    high = jnp.append(low[1:], jnp.maximum(g[-1], corner) + squares.sum() ** 0.5)

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (ends[0] + ends[1]) / 2
        above = corner + matmul(safe_divide(1, middle[:, None] - g[None]), squares) > middle
        return jnp.where(above, middle, ends[0]), jnp.where(above, ends[1], middle)

    low, high = lax.fori_loop(0, _HALVINGS, halve, (low, high))
    roots = (low + high) / 2
    gaps = jnp.maximum((roots[:, None] - g[None]) ** 2, jnp.finfo(g.dtype).eps ** 2)
    held = top / (1 + matmul(1 / gaps, squares))

    shares = jnp.asarray(_SHARES, g.dtype)
    shapes, at_roots = (shape_of(shares[:, None], x[None]) for x in (g, roots))
    schur = jnp.maximum(
        shape_of(shares, corner) - shares**2 * matmul(1 / shapes, squares), 1 - shares
    )
    rest = jnp.maximum(1 / schur - matmul(1 / at_roots, held), 1e-6)
    volume = matmul(jnp.log(shapes), used) + jnp.log(schur) - matmul(jnp.log(at_roots), top)
    return shares[(volume + (used.sum() + 1 - top.sum()) * jnp.log(rest)).argmin()]
