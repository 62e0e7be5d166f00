"""An unknown Σ of any spectrum, at any p: moments along the Gram matrix's eigenvectors."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.errors import InputError
from jaxmom.highdim.moments.forms import Traces, form_moments, whitener
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Description, Design, Moments, Statistics, Strategy
from jaxmom.inference.status import Status, first_status
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import Matrix, staged
from jaxmom.numerics.columns import scan_columns
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import eigenpairs, null_level
from jaxmom.numerics.products import PRODUCT_BLOCK, join_strips, lower_strips
from jaxmom.numerics.pytrees import pytree

# Rounds of reweighting, and the largest Q/S that the weights assume.
_ROUNDS, _LARGEST_SHARE = 5, 0.95
# The lower bound's r. A smaller one gives a tighter bound with more noise.
_RIDGE = 0.1


@pytree
class Spectral(Strategy):
    """Σ is unknown, and the coefficients favour none of its eigenvectors. Any p will do.

    Let (g_i, u_i) be the eigenpairs of the standardised Gram matrix, with mean(g) = 1, and
    c_i = u_iᵀw. Then E c_i² = (S − Q) + Q·g_i. A weighted regression finds the intercept, and Q̂
    is S less that. Single coefficients are not identified, so there are no slopes.

    Any average of the c_i² is at least S − Q in expectation, whatever the coefficients. The one
    with weights 1/(g_i + 0.1) gives the design's `lower_bound`.
    """

    @staged
    def prepare(self, X: Matrix, rows: Rows) -> "SpectralDesign":
        """Forms the Gram matrix in one pass over the columns, and decomposes it."""
        if X.shape[0] < rows.width + 3:
            raise InputError(
                f"Spectral needs at least {rows.width + 3} rows, but X has {X.shape[0]}."
            )
        strips, kept = scan_columns(_gram_block, X, rows, dtype=rows.dtype, least=PRODUCT_BLOCK)
        return _decompose(strips, kept, rows)

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return 5 * n * n + 3 * n * min(p, 2 * PRODUCT_BLOCK)


def _gram_block(columns: Array, _: None, rows: Rows) -> tuple[list[Array], Array]:
    standardised, scales = rows.standardise(columns.T)[:2]
    return lower_strips(standardised), scales != 0


@stage
def _decompose(strips: list[Array], kept: Array, rows: Rows) -> "SpectralDesign":
    c, free, p = rows.width, rows.free, jnp.maximum(kept.sum(), 1).astype(rows.dtype)
    gram = join_strips(strips) / p
    # The basis, and any row that does not count, get the eigenvalue −1. That sets them apart from
    # the other null directions.
    unused = matmul(rows.basis, rows.basis.T) / rows.count + jnp.diag(1 - rows.counted)
    values, vectors = eigenpairs(gram - unused)
    used = (~(values[c:] < -0.5)).astype(rows.dtype)
    values, vectors = values[c:] * used, vectors[:, c:] * used[None]
    # tr(R²)/p², less what sampling adds to each squared correlation.
    concentration = ((values**2).sum() / free - 1 + 1 / p) / free
    lengths = safe_divide(jnp.diag(gram), rows.remaining)
    norms = RowNorms(lengths, 1 / jnp.maximum(concentration, 1 / p), rows.mask)
    rank = (values > null_level(values)).sum().astype(rows.dtype)
    description = Description(kept, rank, norms, conditioning=values[-1])
    return SpectralDesign(rows, values, vectors, used, description, jnp.array(False))


@pytree
class SpectralDesign(Design):
    """The eigenpairs of the Gram matrix, on the n − c dimensions that the basis leaves.

    Attributes:
        eigenvalues: rising, with mean 1.
        eigenvectors: a column for each.
        used: 1 for each, or 0 for one that stands for a row that does not count, and is itself 0.
        bounding: whether Q̂ is the lower bound. It is traced, so that both share one compilation.
    """

    rows: Rows
    eigenvalues: Array
    eigenvectors: Array
    used: Array
    description: Description
    bounding: Array | np.ndarray

    def describe(self) -> Description:
        """X's rank, its rows' lengths, and its top eigenvalue."""
        return self.description

    def lower_bound(self) -> "SpectralDesign":
        """The design with the weights 1/(g + r)."""
        return dataclasses.replace(self, bounding=np.array(True))

    @stage
    def stretch_power(self, W: Array) -> Array:
        """Stretching X along α by v bends E c² in g, and so multiplies Q̂ by about v^(−Σωg²).

        That is v for a flat spectrum, and 1 where the weights ω sit on g = 0.
        """
        weights = _fit_weights(self.eigenvalues, self.used, self._rotate(W)[-1])[0]
        return 1 + jnp.clip((weights * self.eigenvalues**2).sum(), -1, 0)

    @stage
    def moments(self, W: Array) -> Moments:
        """The moments of W. All responses share one set of weights, so that Q̂ is bilinear in W."""
        rows, g, used, norms = self.rows, self.eigenvalues, self.used, self.description.row_norms
        mean, w, spread, rotated, squares = self._rotate(W)
        intercept, adaptation = _fit_weights(g, used, squares)
        ridge = used / (g + _RIDGE) / (used / (g + _RIDGE)).sum()
        weights = jnp.where(self.bounding, ridge, intercept)
        kernel, null = used / rows.free - weights, (used > 0) & (g <= null_level(g))
        discount = jnp.where(self.bounding, _shape_discount(rows, w, squares, kernel, null), 1)

        weighted = kernel[:, None] * rotated
        diagonal = rows.count * matmul(self.eigenvectors**2, kernel)
        index = rows.count * matmul(self.eigenvectors, weighted) - diagonal[:, None] * w
        statistics = Statistics(mean, spread, discount * matmul(rotated.T, weighted))
        traces = _traces(g, weights, jnp.where(self.bounding, 1, adaptation))
        assert norms is not None
        moments = form_moments(rows, statistics, w, index, traces, norms, diagonal)
        # Equal eigenvalues cannot tell signal from noise.
        variance = (used * (g - g.sum() / rows.free) ** 2).sum() / rows.free
        flat = (variance < 100 * jnp.finfo(g.dtype).eps) | (rows.free < 3)
        return dataclasses.replace(moments, status=first_status((flat, Status.NOT_IDENTIFIED)))

    def _rotate(self, W: Array) -> tuple[Array, Array, Array, Array, Array]:
        """W's coefficients, residuals and S; the c_i; and their whitened squares, with mean 1."""
        mean, w = self.rows.residualise(W)
        rotated, spread = matmul(self.eigenvectors.T, w), matmul(w.T, w) / self.rows.free
        white = (matmul(rotated, whitener(spread).T) ** 2).sum(1)
        return mean, w, spread, rotated, safe_divide(white, white.sum() / self.rows.free)


def _traces(g: Array, weights: Array, adaptation: Array) -> Traces:
    squared = weights**2
    return Traces(squared.sum(), (squared * g).sum(), (squared * g * g).sum(), adaptation)


def _fit_weights(g: Array, used: Array, squares: Array) -> tuple[Array, Array]:
    """The weights that give the regression's intercept, and their adaptation.

    They are tuned to a Q/S one standard error above its estimate. Weights tuned to no signal rest
    on the few top eigenvectors, and would confirm a low estimate that those gave by chance.

    Args:
        g, used: as in `SpectralDesign`.
        squares: c_i², with mean 1.
    """

    def step(share: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        inverse = used / (1 + share * (g - 1))
        precision = inverse**2 / (inverse**2).sum()
        centre = (precision * g).sum()
        leverage = safe_divide(centre, (precision * (g - centre) ** 2).sum())
        weights = precision * (1 - leverage * (g - centre))
        # The share of the index that ridge regression on the other rows cannot predict. By the
        # Marchenko–Pastur equation, its square is what these weights lack in adaptation.
        adaptation = 1 - ((inverse * g).sum() / inverse.sum()) ** 2
        found = jnp.clip(1 - (weights * squares).sum(), 0, 1)
        traces = _traces(g, weights, adaptation)
        se = safe_sqrt(traces.variance(2, 2 * found**2, 2 * (1 - found) ** 2, used.sum()))
        return jnp.minimum(found + se, _LARGEST_SHARE), (weights, adaptation)

    _, rounds = lax.scan(step, jnp.asarray(0.5, g.dtype), length=_ROUNDS)
    return jax.tree.map(lambda x: x[-1], rounds)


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
