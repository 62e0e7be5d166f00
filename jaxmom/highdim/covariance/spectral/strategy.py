"""An unknown Σ of any spectrum, at any p: moments along the Gram matrix's eigenvectors."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.errors import InputError
from jaxmom.highdim.covariance.spectral.eigenbasis import Eigenbasis, Regressed, eigenbasis_of
from jaxmom.highdim.covariance.spectral.leading import (
    line_without,
    most_leading,
    normal_draws,
    split_leading,
)
from jaxmom.highdim.covariance.spectral.slopes import SKETCH, mixed_slopes
from jaxmom.highdim.moments.forms import form_moments, whitened_squares
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import (
    Description,
    Design,
    Form,
    Leading,
    MixedModel,
    Moments,
    Slopes,
    Statistics,
    Strategy,
)
from jaxmom.highdim.moments.spectrum import LARGEST_SHARE, Line, adaptation_of, shape_of, traces_of
from jaxmom.inference.status import Status, first_status
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import Matrix
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.products import PRODUCT_BLOCK
from jaxmom.numerics.pytrees import pytree

# The lower bound's r. A smaller one gives a tighter bound with more noise.
_RIDGE = 0.1


@pytree
class Spectral(Strategy):
    """Σ is unknown, and past its leading eigenvectors the coefficients favour none. Any p will do.

    Let (g_i, u_i) be the eigenpairs of the standardised Gram matrix, with mean(g) = 1, and
    c_i = u_iᵀw. Then E c_i² = (S − Q) + Q·g_i. A weighted regression finds the intercept, and Q̂
    is S less that. The leading directions stay out of it, and so may hold any signal.

    Any average of the c_i² is at least S − Q in expectation, whatever the coefficients. The one
    with weights 1/(g_i + 0.1) gives the design's `lower_bound`.
    """

    def prepare(self, X: Matrix, rows: Rows) -> "SpectralDesign":
        """Decomposes the Gram matrix."""
        if X.shape[0] < rows.width + 3:
            raise InputError(
                f"Spectral needs at least {rows.width + 3} rows, but X has {X.shape[0]}."
            )
        # X joins outside the compiled stage, which would return a copy of it.
        return SpectralDesign(X, eigenbasis_of(X, rows))

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return 5 * n * n + 3 * n * min(p, 2 * PRODUCT_BLOCK) + 2 * SKETCH * p


@pytree
class SpectralDesign(Design):
    """X with its `Eigenbasis`.

    Attributes:
        bounding: whether Q̂ is the lower bound. It is traced, so that both share one compilation.
    """

    X: Matrix
    basis: Eigenbasis
    bounding: Array | np.bool_ = np.False_

    def describe(self) -> Description:
        """X's rank, its rows' lengths, and its top eigenvalue."""
        return self.basis.description

    def lower_bound(self) -> "SpectralDesign":
        """The design with the weights 1/(g + r)."""
        return dataclasses.replace(self, bounding=np.True_)

    def stretch_power(self, W: Array) -> Array:
        """Stretching X along α by v bends E c² in g, and so multiplies Q̂ by about v^(−Σωg²)."""
        return _adaptation(self.basis.values, self.basis.used, self.moments(W).found.weights)

    def moments(self, W: Array) -> Moments:
        """The moments of W. All responses share one set of weights, so that Q̂ is bilinear in W."""
        return _moments(self.basis, self.bounding, W)

    def slopes(self, moments: Moments, joint: bool) -> Slopes:
        """Those of a mixed model, in one more pass over X."""
        return mixed_slopes(self.X, self.basis, moments, joint)

    @property
    def has_form(self) -> bool:
        """Q̂ is a quadratic form, once its weights are found."""
        return True

    def form(self, moments: Moments, pairs: int) -> Form:
        """The indices are random, but for what the response shows on any crowded direction."""
        return _form(self.basis, moments.found, normal_draws(self.basis.values, pairs))

    def mixed_model(self, moments: Moments) -> MixedModel:
        """Its index has the signal one standard error above the estimate, which is never 0."""
        return _mixed_model(self.basis, moments.found)


_adaptation = stage(adaptation_of)


@stage
def _moments(basis: Eigenbasis, bounding: Array | np.bool_, W: Array) -> Moments:
    rows, g, used, norms = basis.rows, basis.values, basis.used, basis.description.row_norms
    mean, w = rows.residualise(W)
    rotated, spread = matmul(basis.vectors.T, w), matmul(w.T, w) / rows.free
    squares = whitened_squares(rotated, spread, rows.free)
    leading, crowded = split_leading(g, used, squares, rows.free)
    line = line_without(leading, g, used, squares)
    bulk, ridge = jnp.where(leading, 0, used), used / (g + _RIDGE)
    weights = jnp.where(bounding, ridge / ridge.sum(), bulk * line.weights(g)[0])
    kernel, null = used / rows.free - weights, (used > 0) & (g == 0)
    discount = jnp.where(bounding, _shape_discount(rows, w, squares, kernel, null), 1)

    weighted = kernel[:, None] * rotated
    diagonal = rows.count * matmul(basis.vectors**2, kernel)
    index = rows.count * matmul(basis.vectors, weighted) - diagonal[:, None] * w
    statistics = Statistics(mean, spread, discount * matmul(rotated.T, weighted))
    # Several responses need not share their excess, so their errors take no credit for it.
    excess = jnp.where(crowded, squares - line.noise - line.slope * g, 0).sum() / rows.free
    apart = jnp.where(bounding | (W.shape[1] > 1), 0, jnp.clip(excess, 0, 1))
    assert norms is not None
    traces = traces_of(g, used, weights, apart)
    moments = form_moments(rows, statistics, w, index, traces, norms, diagonal)

    # Equal eigenvalues cannot tell signal from noise.
    flat = (line.scatter < 100 * jnp.finfo(g.dtype).eps) | (rows.free < 3)
    return dataclasses.replace(
        moments,
        status=first_status((flat, Status.NOT_IDENTIFIED)),
        leading=_leading(basis, line, leading, crowded, weights, squares, spread[0, 0]),
        found=Regressed(w, line, weights, crowded),
    )


def _leading(
    basis: Eigenbasis,
    line: Line,
    leading: Array,
    crowded: Array,
    weights: Array,
    squares: Array,
    spread: Array,
) -> Leading:
    g, free, count = basis.values, basis.rows.free, leading.sum().astype(squares.dtype)
    noise = jnp.maximum(line.noise, 0)
    held = jnp.where(leading, squares - line.noise, 0).sum()
    intercept = 2 * ((weights * (noise + jnp.maximum(line.slope, 0) * g)) ** 2).sum()
    null = 2 * count * noise**2 + count**2 * intercept
    # Paulson's normal score for the ratio of two mean squares.
    noise = jnp.maximum(noise, safe_sqrt(intercept))
    a, b = 2 / (9 * jnp.maximum(count, 1)), safe_divide(intercept, 9 * noise**2)
    root = jnp.maximum(safe_divide(squares.sum(where=leading), count * noise), 1e-6) ** (1 / 3)
    return Leading(
        spread * held / free,
        spread * safe_sqrt(null + 4 * jnp.maximum(held, 0) * noise) / free,
        ((1 - b) * root - (1 - a)) / jnp.sqrt(a + b * root**2),
        count,
        jnp.where(leading, g, 0).sum() / free,
        crowded.any(),
    )


@stage
def _form(basis: Eigenbasis, found: Regressed, normal: np.ndarray) -> Form:
    rows, g, vectors, line = basis.rows, basis.values, basis.vectors, found.line
    rotated = matmul(found.w[:, 0], vectors)
    rotated *= safe_divide(1, safe_sqrt((rotated**2).sum() / rows.free))
    # Only proportions matter, so any slope will do where there seems to be none.
    prior, noise = jnp.maximum(line.slope, 1e-3) * g, jnp.maximum(line.noise, 1e-3)
    prior = jnp.where(found.crowded, jnp.maximum(rotated**2 - noise, prior), prior)
    trust = jnp.where(found.crowded, prior / (prior + noise), 0)
    spread = safe_sqrt(prior * (1 - trust))[:, None] * jnp.hstack([normal, -normal])
    kernel, gain = basis.used / rows.free - found.weights, g / shape_of(line.share, g)
    gain = jnp.where(found.crowded, 0, gain)
    return Form(
        vectors,
        kernel,
        matmul(vectors**2, kernel),
        matmul(vectors**2, safe_divide(gain, gain.sum())),
        matmul(vectors, (trust * rotated)[:, None] + spread),
    )


@stage
def _mixed_model(basis: Eigenbasis, found: Regressed) -> MixedModel:
    rows, g, line, crowded = basis.rows, basis.values, found.line, found.crowded
    rotated = matmul(found.w[:, 0], basis.vectors)
    shape = shape_of(jnp.minimum(line.fitted_share, LARGEST_SHARE), g)
    roots = jnp.where(most_leading(g, rows.free) | crowded, 0, basis.used * shape**-0.5)
    fitted = matmul(basis.vectors, jnp.where(crowded, 1, line.share * g / shape) * rotated)
    explained = (jnp.where(crowded, 1, line.share) * rotated**2).sum() / rows.free
    return MixedModel(basis.vectors, roots, fitted, explained)


def _shape_discount(rows: Rows, w: Array, squares: Array, kernel: Array, null: Array) -> Array:
    """The factor that keeps the bound on Q a bound on the signal, for a two-valued response.

    An index made of a few eigenvectors need not be normal: it often splits the rows into groups.
    At the same γ², a two-point index gives a balanced binary response about 1 + Q/S times the Q
    of a normal one, and at most π/2 times. This takes that off in full where two directions or
    fewer carry the index, and in proportion where more do.

    Args:
        rows, w: the responses' residuals, n x K.
        squares: c_i², with mean 1.
        kernel: the bound's weights on them.
        null: which directions have eigenvalue 0.
    """
    share = jnp.maximum((kernel * squares).sum(), 0)
    # Any rotation of the null directions would do as well, so c⁴ takes its mean over rotations.
    count = null.sum(dtype=squares.dtype)
    rotated = safe_divide(3 * squares.sum(where=null) ** 2, count * (count + 2))
    fourth = jnp.where(null, rotated, squares**2)
    # The sum of each direction's squared part of the bound, less what noise would give.
    concentration = safe_divide((kernel**2 * (fourth - 2 * squares - 1)).sum(), share**2)
    z = w * safe_divide(1, safe_sqrt(rows.mean(w**2)[None]))
    # Kurtosis less squared skewness is 1 for two values, and 3 for a normal response.
    two_valued = jnp.clip((3 - rows.mean(z**4) + rows.mean(z**3) ** 2).max() / 2, 0, 1)
    gain = jnp.minimum(share, math.pi / 2 - 1)
    return 1 / (1 + two_valued * jnp.clip(2 * concentration, 0, 1) * gain)
