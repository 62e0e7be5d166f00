"""The few terms of the outcome that are not common to the arms, or not linear in X.

Gains that vary with X bias an estimate only as far as they follow the index that selects the rows.
Given the data, the expected bias is then the imbalance in the index's posterior mean. So a line and
a parabola in that mean stand for every direction of X.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.effects.outcomes import Arms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.unequal import Residuals
from jaxmom.inference.student import two_sided
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.linalg import independent_columns, inverse_root
from jaxmom.numerics.pytrees import pytree

# A term's prior widens once its own estimate is this many standard errors from 0.
_CLEAR = 3


@pytree
class Linearity:
    """Whether an effect, or a mean, is curved in the index that selects the rows.

    Attributes:
        p_value: of the test that it is a straight line.
        allowed: the share of any curve that the estimate allows for.
    """

    p_value: Array
    allowed: Array


class Terms(NamedTuple):
    """The terms' values.

    Attributes:
        by_arm: G x n x f, for every row as if it were in each arm.
        observed: n x f, in the rows that are seen.
        straight: f booleans, for the lines.
        curve: the position of the term that `Linearity` tests.
    """

    by_arm: Array
    observed: Array
    straight: np.ndarray
    curve: int


class TermsFit(NamedTuple):
    """The terms' regression.

    Attributes:
        coefficients, prior: f, and the prior's precisions in units of the noise's.
        root: of the inverse of the precision of the coefficients.
        identified: whether the treatment differs from every linear function of X.
    """

    coefficients: Array
    prior: Array
    root: Array
    residuals: Residuals
    linearity: Linearity
    identified: Array


def terms_of(rows: Rows, arms: Arms, indices: Array, binary: bool = False) -> Terms:
    """For a mean, powers of its index. An effect adds the treatment, and its products with those.

    Args:
        rows, arms: the fit's.
        indices: the treatment's first, and then perhaps each arm's index of being observed.
        binary: whether the outcome is, so that its S-shaped mean needs a cube too.
    """

    def hermite(x: Array) -> Array:
        cube = [(x**3 - 3 * rows.mean(x**2) * x) / math.sqrt(6)] if binary else []
        return rows.centre(jnp.stack([x, x**2 / math.sqrt(2), *cube], 1))

    powers = [hermite(x) for x in indices]
    straight = np.arange(powers[0].shape[1]) == 0
    if len(arms.members) == 1:
        return Terms(powers[0][None], arms.seen[0][:, None] * powers[0], straight, 1)
    share, ones = rows.mean(arms.members[0]), rows.counted[:, None]

    def arm(treated: int) -> Array:
        own = [x * side for x, side in zip(powers[1:], (treated, 1 - treated), strict=False)]
        return jnp.hstack([treated * ones, powers[0], (treated - share) * powers[0], *own])

    by_arm = jnp.stack([arm(1), arm(0)])
    lines = np.r_[False, np.tile(straight, len(powers) + 1)]
    return Terms(by_arm, (arms.seen[:, :, None] * by_arm).sum(0), lines, len(straight) + 2)


def fit_terms(terms: Terms, white: Array, y: Array, slack: Array, bends: bool) -> TermsFit:
    """A regression in which each term may matter as much as the noise, or more if it clearly does.

    Args:
        terms: the first is free of any prior, if it is the treatment.
        white, y, slack: the terms and the outcome less their linear parts, and what that leaves.
        bends: whether the curves are fitted, or only tested.
    """
    products, sums = matmul(white.T, white), matmul(y, white)
    kept = independent_columns(products, (terms.observed**2).sum(0))

    def fit(root: Array) -> tuple[Array, Residuals]:
        coefficients = matmul(matmul(root, sums), root)
        errors = y - matmul(white, coefficients)
        left = jnp.maximum(slack - (matmul(white, root.T) ** 2).sum(1), 0)
        free = jnp.maximum(left.sum(), 1)
        return coefficients, Residuals(errors, left, (errors**2).sum() / free, free)

    flat = inverse_root(products, kept)
    coefficients, residuals = fit(flat)
    weights = matmul(white, matmul(flat.T, flat))
    own = jnp.maximum(
        matmul(residuals.each_variance(), weights**2), residuals.variance * (weights**2).sum(0)
    )
    excess = safe_divide(coefficients**2 - _CLEAR**2 * own, residuals.variance)
    single = len(terms.by_arm) == 1
    prior = (1 / jnp.maximum(excess, 1)).at[0].multiply(float(single))

    fitted = terms.straight | bends | (np.arange(len(prior)) == 0)
    root = inverse_root(products + jnp.diag(prior), (kept | (prior > 0)) & fitted)
    z = safe_divide(coefficients, safe_sqrt(own))[terms.curve]
    allowed = float(bends) * (1 - (prior * (root**2).sum(0))[terms.curve])
    shrunk, left = fit(root)
    linearity = Linearity(two_sided(z, jnp.asarray(residuals.free)), allowed)
    return TermsFit(shrunk, prior, root, left, linearity, kept[0] | single)
