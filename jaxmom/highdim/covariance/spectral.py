"""An unknown Σ of any spectrum, at any p: moments along the Gram matrix's eigenvectors."""

import dataclasses
import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.highdim.moments.forms import Traces, form_moments, whitener
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import project_out
from jaxmom.highdim.moments.seam import Moments, Statistics
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import Matrix, staged
from jaxmom.numerics.columns import scan_columns
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree
from jaxmom.numerics.symmetric import eigenpairs, join_strips, lower_strips, null_level, standardise

# Columns in a block of the Gram product.
_PRODUCT_COLUMNS = 2048
# Rounds of reweighting, and the largest Q/S that the weights assume.
_ROUNDS, _LARGEST_SHARE = 5, 0.95
# The lower bound's r. A smaller one gives a tighter bound with more noise.
_RIDGE = 0.1


@pytree
class Spectral:
    """Σ is unknown, and the coefficients favour none of its eigenvectors. Any p will do.

    Let (g_i, u_i) be the eigenpairs of the standardised Gram matrix, with mean(g) = 1, and
    c_i = u_iᵀw. Then E c_i² = (S − Q) + Q·g_i. A weighted regression finds the intercept, and Q̂
    is S less that. Single coefficients are not identified, so there are no slopes.

    Any average of the c_i² is at least S − Q in expectation, whatever the coefficients. The one
    with weights 1/(g_i + 0.1) gives `Moments.lower_bound`.
    """

    adjusts: ClassVar[bool] = True

    @staged
    def prepare(self, X: Matrix, basis: Array) -> "SpectralDesign":
        """Forms the Gram matrix in one pass over the columns, and decomposes it."""
        n, c = basis.shape
        if n - c < 3:
            raise ValueError(f"Spectral needs at least {c + 3} rows, but X has {n}.")
        strips, kept = scan_columns(
            _gram_block, X, basis, dtype=basis.dtype, least=_PRODUCT_COLUMNS
        )
        return _decompose(strips, kept, basis)

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return 5 * n * n + 3 * n * min(p, 2 * _PRODUCT_COLUMNS)


def _gram_block(columns: Array, _: Any, basis: Array) -> tuple[list[Array], Array]:
    standardised, scales = standardise(columns, basis)
    return lower_strips(standardised.T), scales != 0


@stage
def _decompose(strips: list[Array], kept: Array, basis: Array) -> "SpectralDesign":
    n, c = basis.shape
    p = jnp.maximum(kept.sum(), 1).astype(basis.dtype)
    gram = join_strips(strips) / p
    # The basis gets the eigenvalue −1, which sets it apart from any other null direction.
    values, vectors = eigenpairs(gram - matmul(basis, basis.T) / n)
    values = values[c:]
    # tr(R²)/p², less what sampling adds to each squared correlation.
    concentration = ((values**2).mean() - 1 + 1 / p) / (n - c)
    lengths = safe_divide(jnp.diag(gram), 1 - (basis**2).sum(1) / n)
    row_norms = RowNorms(lengths, 1 / jnp.maximum(concentration, 1 / p))
    return SpectralDesign(basis, values, vectors[:, c:], kept, row_norms)


@pytree
class SpectralDesign:
    """The eigenpairs of the Gram matrix, on the n − c dimensions that the basis leaves.

    Attributes:
        eigenvalues: rising, with mean 1.
        eigenvectors: n x (n − c).
        kept: p booleans, false for a column that is constant given the basis.
    """

    basis: Array
    eigenvalues: Array
    eigenvectors: Array
    kept: Array
    row_norms: RowNorms

    @property
    def rank(self) -> Array:
        """The rank of X with the basis projected out."""
        return _rank(self.eigenvalues)

    @stage
    def moments(self, W: Array) -> Moments:
        """The moments of W. All responses share one set of weights, so that Q̂ is bilinear in W."""
        g = self.eigenvalues
        mean, w = project_out(self.basis, W)
        rotated = matmul(self.eigenvectors.T, w)
        spread = matmul(w.T, w) / len(g)
        white = (matmul(rotated, whitener(spread).T) ** 2).sum(1)
        squares = safe_divide(white, white.mean())
        intercept, adaptation, se = _fit_weights(g, squares)
        ridge = 1 / (g + _RIDGE) / (1 / (g + _RIDGE)).sum()

        def estimate(weights: Array, adaptation: Array, discount: Array) -> Moments:
            kernel = 1 / len(g) - weights
            weighted = kernel[:, None] * rotated
            diagonal = len(w) * matmul(self.eigenvectors**2, kernel)
            index = len(w) * matmul(self.eigenvectors, weighted) - diagonal[:, None] * w
            statistics = Statistics(mean, spread, discount * matmul(rotated.T, weighted))
            traces, margin = _traces(g, weights, adaptation), jnp.minimum(se, 0.5)
            return form_moments(
                self.basis, statistics, w, index, traces, self.row_norms, diagonal, margin
            )

        one = jnp.ones_like(se)
        both = jax.vmap(estimate)(
            jnp.stack([intercept, ridge]),
            jnp.stack([adaptation, one]),
            jnp.stack([one, _shape_discount(w, squares, 1 / len(g) - ridge)]),
        )
        point, bound = (jax.tree.map(lambda x, i=i: x[i], both) for i in range(2))
        # Equal eigenvalues cannot tell signal from noise.
        flat = g.var() < 100 * jnp.finfo(g.dtype).eps
        status = jnp.where(flat, Status.NOT_IDENTIFIED.value, jnp.int32(Status.OK))
        # Stretching X along α by v bends E c² in g. To first order that multiplies Q̂ by
        # v^(−Σωg²): v for a flat spectrum, and 1 where the weights ω sit on g = 0.
        power = 1 + jnp.clip((intercept * g * g).sum(), -1, 0)
        return dataclasses.replace(point, lower_bound=bound, status=status, stretch_power=power)


@stage
def _rank(values: Array) -> Array:
    return (values > null_level(values)).sum()


def _traces(g: Array, weights: Array, adaptation: Array) -> Traces:
    squared = weights**2
    return Traces(squared.sum(), (squared * g).sum(), (squared * g * g).sum(), adaptation)


def _fit_weights(g: Array, squares: Array) -> tuple[Array, Array, Array]:
    """The weights that give the regression's intercept, their adaptation, and the se of Q̂/S.

    They are tuned to a Q/S one standard error above its estimate. Weights tuned to no signal rest
    on the few top eigenvectors, and would confirm a low estimate that those gave by chance.

    Args:
        g: the eigenvalues.
        squares: c_i², with mean 1.
    """

    def step(share: Array, _: None) -> tuple[Array, tuple[Array, Array, Array]]:
        inverse = 1 / (1 + share * (g - 1))
        precision = inverse**2 / (inverse**2).sum()
        centre = (precision * g).sum()
        leverage = safe_divide(centre, (precision * (g - centre) ** 2).sum())
        weights = precision * (1 - leverage * (g - centre))
        # The share of the index that ridge regression on the other rows cannot predict. By the
        # Marchenko–Pastur equation, its square is what these weights lack in adaptation.
        adaptation = 1 - ((inverse * g).sum() / inverse.sum()) ** 2
        found = jnp.clip(1 - (weights * squares).sum(), 0, 1)
        traces = _traces(g, weights, adaptation)
        se = safe_sqrt(traces.variance(2, 2 * found**2, 2 * (1 - found) ** 2, len(g)))
        return jnp.minimum(found + se, _LARGEST_SHARE), (weights, adaptation, se)

    _, rounds = lax.scan(step, jnp.asarray(0.5, g.dtype), length=_ROUNDS)
    return jax.tree.map(lambda x: x[-1], rounds)


def _shape_discount(w: Array, squares: Array, kernel: Array) -> Array:
    """The factor that keeps the bound on Q a bound on the signal, for a two-valued response.

    An index made of a few eigenvectors need not be normal: it often splits the rows into groups.
    At the same γ², a two-point index gives a balanced binary response about 1 + Q/S times the Q
    of a normal one, and at most π/2 times. This takes that off in full where two directions or
    fewer carry the index, and in proportion where more do.

    Args:
        w: n x K.
        squares: c_i², with mean 1.
        kernel: the bound's weights on them.
    """
    share = jnp.maximum((kernel * squares).sum(), 0)
    # The sum of each direction's squared part of the bound, less what noise would give.
    concentration = safe_divide((kernel**2 * ((squares - 1) ** 2 - 2)).sum(), share**2)
    z = w * safe_divide(1, safe_sqrt((w**2).mean(0, keepdims=True)))
    # Kurtosis less squared skewness is 1 for two values, and 3 for a normal response.
    two_valued = jnp.clip((3 - (z**4).mean(0) + (z**3).mean(0) ** 2).max() / 2, 0, 1)
    gain = jnp.minimum(share, math.pi / 2 - 1)
    return 1 / (1 + two_valued * jnp.clip(2 * concentration, 0, 1) * gain)
