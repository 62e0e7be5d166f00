"""A known Σ: the poster's Cases I and II, in two passes over X and with no n x n matrix."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmom.errors import InputError
from jaxmom.highdim.checks.stated import (
    check_definite,
    checked_covariance,
    constant_columns,
    sample_whitened,
)
from jaxmom.highdim.covariance.refined import RefinedDesign
from jaxmom.highdim.moments.centred import Centred, centre_and_cross, cross_residuals, scan_about
from jaxmom.highdim.moments.growth import Growth
from jaxmom.highdim.moments.precision import Precision
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.sampling import (
    assemble_moments,
    influence_terms,
    normal_covariance,
    outer_rows,
    pair_coupling,
)
from jaxmom.highdim.moments.seam import (
    Columns,
    Description,
    Design,
    Influence,
    Moments,
    Slopes,
    Statistics,
    Strategy,
)
from jaxmom.highdim.moments.unequal import Residuals, SlopeWeights
from jaxmom.numerics.arrays import as_array, cast, float_type, inner, matmul, safe_divide
from jaxmom.numerics.blocks import Matrix, as_matrix, scan_rows, staged
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import inverse_root
from jaxmom.numerics.products import norms_and_products
from jaxmom.numerics.pytrees import pytree, static


@pytree
class Known(Strategy):
    """Σ is known. Any p will do.

    Attributes:
        sigma: a scalar, the diagonal or the whole matrix. With fixed covariates, it is the
            covariance of X given them. A column of variance 0 is left out.
        refine: whether to take the signal's own noise out of the estimates, in about thirty passes
            over X in place of two. None lets the host choose, and is False in the core.
    """

    sigma: ArrayLike
    refine: bool | None = static(default=None)

    def prepare(self, X: Matrix, rows: Rows) -> Design:
        """Factorises Σ. The column means and row norms come with the responses' two passes."""
        root = self.precision(X.shape[1], rows.dtype).root
        return FactorisedKnown(root, self.refine).prepare(X, rows)

    def precision(self, p: int, dtype: DTypeLike) -> Precision:
        """Σ⁻¹, for p columns."""
        sigma = as_array(self.sigma)
        if sigma.shape not in ((), (p,), (p, p)):
            raise InputError(f"Σ has shape {sigma.shape}, but X has {p} columns.")
        return _factorise(sigma, p, dtype)

    def resolve(self, X: Matrix | np.ndarray, rows: Rows, columns: Columns) -> "FactorisedKnown":
        """Matches Σ to the columns by name, leaves out the constant ones, and checks it."""
        stated = columns.align(self.sigma, "The stated Σ")
        sigma = checked_covariance(stated, columns.names, constant_columns(X))
        precision = Known(sigma).precision(X.shape[1], rows.dtype)
        check_definite(sigma, precision.root)
        return FactorisedKnown(precision.root, self.refine)

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return 7 * p * p if np.ndim(self.sigma) == 2 else 20 * (n + p)


@pytree
class FactorisedKnown(Strategy):
    """`Known` as a `Plan` holds it: the root of a `Precision`."""

    root: Array
    refine: bool | None = static(default=None)

    label: ClassVar[str] = "Known"

    def prepare(self, X: Matrix, rows: Rows) -> Design:
        """Does no work."""
        plain = self.two_pass(X, rows)
        return RefinedDesign(plain, X, rows, plain.precision) if self.refine else plain

    def two_pass(self, X: Matrix, rows: Rows) -> "KnownDesign":
        """The design that is not refined."""
        if len(self.root) != X.shape[1]:
            raise InputError(f"Σ has {len(self.root)} columns, but X has {X.shape[1]}.")
        return KnownDesign(X, rows, Precision(cast(self.root, rows.dtype)))

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return 5 * self.root.size + 20 * (n + p)


@functools.partial(stage, static=(1, 2))
def _factorise(sigma: Array | np.ndarray, p: int, dtype: DTypeLike) -> Precision:
    sigma = jnp.asarray(sigma, dtype)
    if sigma.ndim == 2:
        return Precision(inverse_root(sigma, jnp.diag(sigma) != 0))
    variances = jnp.broadcast_to(sigma, (p,))
    return Precision(jnp.where(variances == 0, 0, jnp.where(variances == 0, 1, variances) ** -0.5))


@pytree
class Projections:
    """The result of the two passes, where z_i is row i, centred and whitened, and s = Zᵀw.

    Attributes:
        mean, w: W's coefficients on the basis, and its residuals.
        loadings: X's coefficients on the basis.
        solved: K x p, wᵀXΣ⁻¹.
        norms: n, d_i = |z_i|².
        products: n x K, z_iᵀs.
    """

    mean: Array
    w: Array
    loadings: Array
    solved: Array
    norms: Array
    products: Array

    def index(self, free: Array | float) -> Array:
        """n x K, each row's index as the other rows estimate it."""
        return (self.products - self.norms[:, None] * self.w) / free


@pytree
class KnownDesign(Design):
    """X with a factorised Σ, which is either known or estimated from other rows."""

    X: Matrix
    rows: Rows
    precision: Precision

    @staged
    def moments(self, W: Array) -> Moments:
        """The moments of W. Q̂ is exactly unbiased, and unchanged by shifting X or W."""
        return known_moments(self.rows, self.precision, self.project(W))

    def project(self, W: Array) -> Projections:
        """Makes the two passes."""
        X, rows, precision = self.X, self.rows, self.precision
        mean, w = rows.residualise(W)
        loadings, (sums,) = centre_and_cross(X, rows, w)
        solved = _solve(precision, sums)
        if precision.root.ndim == 2:
            second = Centred(X, rows, loadings).scan(_dense_pass, None, (precision, solved), 1024)
        else:
            shared = (loadings, precision, solved)
            second = scan_about(loadings[:1], _diagonal_pass, X, rows, rows.basis, shared)
        return Projections(mean, w, loadings, solved, *second[1])

    @staged
    def describe(self) -> Description:
        """The columns that Σ covers, and how a sample of the rows agrees with it."""
        return sample_whitened(self.X, self.rows, self.precision)

    def slope_weights(self, slopes: Slopes) -> SlopeWeights:
        """Σ⁻¹x_i/free."""
        return SlopeWeights(Centred(self.X, self.rows, slopes.loadings), self.precision)

    def stretch_power(self, W: Array) -> None:
        """Σ is the population's."""

    def pair_variance(self, moments: Moments) -> Array:
        """The degenerate part of Var(Q̂), which the rows' terms count twice."""
        return moments.influence.excess / 2

    def pair_mean(self, W: Array, moments: Moments, weights: Array) -> Array:
        """The mean of u_i·u_j·w_i·w_jᵀ·z_iᵀz_j over pairs of distinct rows, for weights u."""
        return self.weighted_pairs(W, moments.row_norms.squared, weights)

    def weighted_pairs(self, W: Array, squared_norms: Array, u: Array) -> Array:
        """`pair_mean`, from the rows' squared lengths."""
        rows, w = self.rows, self.rows.residualise(W)[1]
        # Centring gives every pair's kernel a mean, in proportion to the rows' mean norm.
        level = (squared_norms * rows.remaining).sum() / rows.free
        own = ((squared_norms - level) * rows.remaining)[:, None] * outer_rows(w, w)
        weighted = rows.residualise(u[:, None] * w)[1]
        white = self.precision.whiten(cross_residuals(self.X, rows, weighted))
        squares = _products(white) - level * _products(weighted.T)
        return (squares - matmul(u * u, own)) / (rows.free * (rows.free + 1))


_solve = stage(Precision.solve)


def _products(vectors: Array) -> Array:
    """The K² inner products of a few vectors. A batch of tiny matrix products would be slower."""
    return (vectors[:, None] * vectors[None]).sum(-1).ravel()


def _dense_pass(
    block: Array, _: None, shared: tuple[Precision, Array]
) -> tuple[None, tuple[Array, Array]]:
    precision, solved = shared
    return None, (precision.norms(block), matmul(block, solved.T))


def _diagonal_pass(
    block: Array, basis: Array, shared: tuple[Array, Precision, Array]
) -> tuple[None, tuple[Array, Array]]:
    loadings, precision, solved = shared
    norms, products = norms_and_products(block, precision.root**2, solved)
    if len(others := loadings[1:]):
        # Expanding |x − Γᵀc|² saves writing the residuals out.
        weighted, basis = precision.solve(others), basis[:, 1:]
        change = matmul(basis, matmul(others, weighted.T)) - 2 * matmul(block, weighted.T)
        norms += (basis * change).sum(1)
        products -= matmul(basis, matmul(others, solved.T))
    return None, (norms, products)


@stage
def known_moments(
    rows: Rows, precision: Precision, passes: Projections, dimension: Array | None = None
) -> Moments:
    """`Moments` from the two passes.

    Args:
        rows, precision, passes: as in `KnownDesign`.
        dimension: tr((Σ̃⁻¹Σ)²), where the precision is an estimate Σ̃⁻¹. It defaults to p.
    """
    n, free, w, d = rows.count, rows.free, passes.w, passes.norms
    p = precision.kept.sum().astype(w.dtype)
    dimension, expected = (p, p - rows.from_X) if dimension is None else (dimension, None)
    spread = inner(w, w) / free

    # With the intercept alone, this is the U-statistic of ¼(W₁−W₂)(W₃−W₄)ᵀ·(X₁−X₂)ᵀΣ⁻¹(X₃−X₄).
    # In general it takes off what each row adds by itself: d_i has mean (1 − h_i)·Σd/(n − c).
    remaining, inflation = rows.remaining, n / jnp.maximum(2 * free - n, 1)
    own = inflation * (d - remaining * d.sum() / free) + d.sum() / free
    pairs = inner(w, passes.products - own[:, None] * w)
    count = (free - 1) * (free + 2 - 2 * inflation * (remaining**2).sum() / free)
    statistics = Statistics(passes.mean, spread, (pairs + pairs.T) / (2 * count))

    index = passes.index(free)
    terms = influence_terms(rows, w, outer_rows(w, index) + outer_rows(index, w))
    degenerate = dimension * normal_covariance(spread) / (free * (free + 1))
    # Rows that an estimate whitens are not white, so their lengths have fewer degrees of freedom.
    norms = RowNorms(safe_divide(d, remaining), safe_divide(p * p, dimension), rows.mask, expected)
    moments = assemble_moments(
        rows, statistics, Influence(terms, 2 * degenerate, degenerate), norms
    )
    growth = Growth.of_pairs(w, 2 * dimension / (free * (free + 1)), n)
    moments = dataclasses.replace(moments, growth=growth, index=index)
    if w.shape[1] > 1:
        return moments
    scale = spread[0, 0] / free
    noise = Precision(precision.root, scale * safe_divide(dimension, p))
    coupling = pair_coupling(rows, moments, index, jnp.asarray(noise.scale), dimension * scale)
    own = Residuals.about_basis(rows, w)
    slopes = Slopes(passes.solved[0] / free, precision.kept, passes.loadings, noise, coupling, own)
    return dataclasses.replace(moments, slopes=slopes)


def as_known(covariance: Any) -> Known:
    """`Known(sigma)` as it is, or Σ itself wrapped in one."""
    return Known(getattr(covariance, "sigma", covariance))


def pair_statistic(X: Matrix | ArrayLike, W: ArrayLike, covariance: Known | ArrayLike) -> Array:
    """U_{n,2}[W₁·X₁ᵀΣ⁻¹X₂·W₂ᵀ], the mean over pairs of distinct rows, with nothing centred.

    Args:
        X: n x p.
        W: n x K, or a vector for K = 1.
        covariance: `Known(sigma)`, or Σ itself.

    Returns:
        K x K.
    """
    X = as_matrix(X)
    n = X.shape[0]
    W = jnp.asarray(W, float_type(X)).reshape(n, -1)
    precision = as_known(covariance).precision(X.shape[1], W.dtype)
    sums, norms = scan_rows(_raw_pass, X, W, precision, dtype=W.dtype, least=64)
    pairs = matmul(precision.solve(sums), sums.T) - matmul(W.T, norms[:, None] * W)
    return pairs / float(n * (n - 1))


def _raw_pass(block: Array, W: Array, precision: Precision) -> tuple[Array, Array]:
    return matmul(W.T, block), precision.norms(block)
