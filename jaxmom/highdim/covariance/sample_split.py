"""Sample splitting, the poster's (10), cross-fitted: each half is the other half's panel."""

import dataclasses
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmom.errors import InputError
from jaxmom.highdim.covariance.known import KnownDesign, Projections
from jaxmom.highdim.covariance.panel import (
    SPARE_ROWS,
    PanelDesign,
    add_slope_noise,
    allow_for_skew,
    panel_noise,
    unbiased_inverse,
)
from jaxmom.highdim.moments.centred import centre_on
from jaxmom.highdim.moments.forms import clip_quadratic, normal_products
from jaxmom.highdim.moments.precision import Precision
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.sampling import (
    assemble_moments,
    influence_terms,
    normal_covariance,
    outer_rows,
)
from jaxmom.highdim.moments.seam import (
    Description,
    Design,
    Influence,
    Moments,
    Slopes,
    Statistics,
    Strategy,
)
from jaxmom.highdim.moments.unequal import Residuals, SlopeWeights
from jaxmom.inference.bootstrap import random_key
from jaxmom.inference.status import Status, first_status
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import Matrix, staged
from jaxmom.numerics.columns import in_memory
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree

T = TypeVar("T")


@pytree
class SampleSplit(Strategy):
    """Σ is unknown, and n ≥ 2p + 10. `FullSample` covers this range with less noise.

    The rows are shuffled and halved. Each half is analysed with the other as its `Panel`, and the
    two estimates are averaged. With an odd n, the row left over joins both panels. A column that
    is constant or collinear in either half is left out.

    Attributes:
        seed: an integer or a JAX key, which fixes the shuffle.
    """

    seed: Array | int = 0

    @property
    def label(self) -> str:
        """Its name and seed."""
        return f"SampleSplit (seed {self.seed})"

    def prepare(self, X: Matrix, rows: Rows) -> "SampleSplitDesign":
        """Shuffles the rows, and factorises each half's covariance."""
        (n, p), c = X.shape, rows.width - rows.from_X
        if n < (least := 2 * (p + SPARE_ROWS + c)):
            raise InputError(
                f"SampleSplit needs at least {least} rows for {p} columns, but X has {n}. "
                "Use FullSample() where p < n, and Spectral() otherwise."
            )
        return _split(X, rows, random_key(self.seed))

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return 4 * n * p + 12 * p * p


def _halve(rows: Rows, key: Array) -> tuple[tuple[Array, Array | None], ...]:
    """The positions of each half and of its panel, with masks for those that only fill them up."""
    size = len(rows.basis)
    order = jax.random.permutation(key, jnp.arange(size, dtype=jnp.int32))
    count = size if rows.mask is None else rows.mask.sum(dtype=jnp.int32)
    if rows.mask is not None:
        order = order[jnp.argsort(~rows.mask[order], stable=True)]
    half, slots = count // 2, jnp.arange(size - size // 2, dtype=jnp.int32)
    own = jnp.stack([slots, slots + half])
    members = own[:, : size // 2]
    others = jnp.where(slots[None] < half, own[::-1], slots[None] + half)

    def filled(used: Array | int, width: int) -> Array | None:
        return None if rows.mask is None else slots[:width] < used

    return (order[members], filled(half, size // 2)), (order[others], filled(count - half, size))


@staged
def _split(X: Matrix, rows: Rows, key: Array) -> "SampleSplitDesign":
    X = in_memory(X, "SampleSplit")
    (members, in_half), (others, in_panel) = _halve(rows, key)

    # One half at a time: batched factorisations can deadlock on a CPU with few cores.
    def survey(chosen: Array) -> tuple[Array, Array, Array]:
        panel = rows.subset(chosen, in_panel)
        return *centre_on(X[chosen], panel).covariance(), jnp.asarray(panel.free, rows.dtype)

    covariances, independent, free = lax.map(survey, others)
    kept = independent.all(0)

    def fold(parts: tuple[Array, Array, Array]) -> PanelDesign:
        chosen, covariance, free = parts
        half = dataclasses.replace(rows.subset(chosen, in_half), from_X=0)
        return unbiased_inverse(covariance, kept, free, rows.width).two_pass(X[chosen], half)

    folds = lax.map(fold, (members, covariances, free))
    return SampleSplitDesign(rows, centre_on(X, rows).loadings, members, folds, kept)


@pytree
class SampleSplitDesign(Design):
    """The two halves of X.

    Attributes:
        loadings: c x p, X's coefficients on the basis of all rows.
        members: 2 x ⌊n/2⌋, the rows in each half.
        folds: each half with the other as its panel, stacked along a first axis.
        kept: p booleans, false for a column that is left out.
    """

    rows: Rows
    loadings: Array
    members: Array
    folds: PanelDesign
    kept: Array

    @stage
    def moments(self, W: Array) -> Moments:
        """The moments of W. The variance allows for each row serving in both roles."""
        rows, free, q = self.rows, self._half_free(), self.folds.spare.mean()
        passes = jax.vmap(KnownDesign.project)(self.folds, W[self.members])
        halves = jax.vmap(PanelDesign.given_panel)(self.folds, passes)
        mean, w = rows.residualise(W)
        spread, quadratic = matmul(w.T, w) / rows.free, halves.statistics.quadratic.mean(0)
        explained, share = clip_quadratic(spread, quadratic)
        variance, scale = panel_noise(explained, q)

        # As part of a panel, a row with index t takes t² off Q̂. Its regression on w stands in.
        fitted = matmul(w, share)
        as_panel = -rows.centre(outer_rows(fitted, fitted))
        as_sample = self._in_row_order(halves.influence.terms.quadratic)
        terms = influence_terms(rows, w, as_sample + as_panel)

        # The halves covary through a row's two roles: by D(Q) if w is normal, plus a cumulant.
        index = self._in_row_order(jax.vmap(Projections.index, (0, None))(passes, free))
        normal = normal_products(rows, [w, index], 1 - np.eye(2), np.diag([0, 1]))
        cumulant = rows.covariance(as_sample, outer_rows(index, index)) - normal
        total = _quarter_sum(halves.covariance).block("quadratic") + variance / 2
        total -= q / free * (2 * normal_covariance(explained) / free + cumulant + cumulant.T)
        degenerate = _quarter_sum(halves.influence.degenerate)
        excess = rows.covariance(terms.quadratic, terms.quadratic) - (total - degenerate)
        statistics, influence = (
            Statistics(mean, spread, quadratic),
            Influence(terms, excess, degenerate),
        )
        moments = assemble_moments(rows, statistics, influence, self._norms(halves.row_norms))
        growth: Any = _quarter_sum(halves.growth)
        growth = dataclasses.replace(growth, signal=growth.signal + 1 / (q - 2) - 4 * q / free**2)
        # A mask can leave too few rows, where a smaller X would have been refused.
        short = first_status((self.folds.spare.min() < SPARE_ROWS - 1, Status.NOT_IDENTIFIED))
        moments = allow_for_skew(
            dataclasses.replace(moments, growth=growth, status=short, index=index), degenerate
        )
        if (both := halves.slopes) is None:
            return moments

        # A half whose rows happen to stretch the index gives larger slopes, and as a panel it gives
        # the other half smaller ones. These are the covariances of that, for normal rows.
        Q, p, noise = explained[0, 0], self.kept.sum().astype(W.dtype), self.folds.precision
        pooled = _MeanPrecision(noise.root, jnp.mean(both.noise.scale) / 2)  # pyright: ignore
        slopes = add_slope_noise(
            Slopes(
                both.value.mean(0), self.kept, self.loadings, pooled, _quarter_sum(both.coupling)
            ),
            scale / 2 - Q / free,
            Q,
            mean=rows.covariance(as_panel, terms.mean),
            spread=rows.covariance(as_panel, terms.spread),
            quadratic=variance / 2 + (p / free - 3) * Q**2 / free,
            along=variance / 2 - 2 * Q**2 / free,
        )
        slopes = dataclasses.replace(slopes, residuals=Residuals.about_basis(rows, w))
        return dataclasses.replace(moments, slopes=slopes)

    @stage
    def slope_weights(self, slopes: Slopes) -> SlopeWeights:
        """Half of each row's weights in its own half."""

        def own(half: PanelDesign) -> Array:
            centred = half.rows.residualise(
                in_memory(half.X, "SampleSplit").astype(half.rows.dtype)
            )[1]
            return half.precision.solve(centred) / (2 * half.rows.free)

        return SlopeWeights.given(self.rows, self._in_row_order(jax.vmap(own)(self.folds)))

    def describe(self) -> Description:
        """The columns that both halves cover."""
        return Description(self.kept)

    @stage
    def pair_variance(self, moments: Moments) -> Array:
        """The mean of the halves', over 2."""
        free, dimensions = self._half_free(), jax.vmap(lambda fold: fold.dimension)(self.folds)
        scale = _quarter_sum(dimensions) / (free * (free + 1))
        return scale * normal_covariance(moments.statistics.spread)

    def pair_mean(self, W: Array, moments: Moments, weights: Array) -> Array:
        """The mean of the halves'."""
        by_half = (x[self.members] for x in (W, moments.row_norms.squared, weights))
        return jax.vmap(KnownDesign.weighted_pairs)(self.folds, *by_half).mean(0)

    def _half_free(self) -> Array:
        free = jax.vmap(lambda rows: jnp.asarray(rows.free, rows.dtype))(self.folds.rows)
        return free.mean()

    def _in_row_order(self, values: Array) -> Array:
        """Each half's values, which are 0 where they only fill it up, in their own rows."""
        empty = jnp.zeros((len(self.rows.basis), *values.shape[2:]), values.dtype)
        return empty.at[self.members].add(values)

    def _norms(self, halves: RowNorms) -> RowNorms:
        """The halves' lengths, with their mean for a row that is left over."""
        rows, used = self.rows, self._in_row_order(self.folds.rows.basis[:, :, 0])
        squared = self._in_row_order(halves.squared)
        squared += (rows.counted - used) * squared.sum() / used.sum()
        return RowNorms(squared, halves.dimension.mean(), rows.mask)


def _quarter_sum(halves: T) -> T:
    """The variance of the mean of two independent estimates, from their own."""
    return jax.tree.map(lambda x: x.sum(0) / 4, halves)


@pytree
class _MeanPrecision:
    """scale times the mean of the two halves' Σ̃⁻¹, from their stacked roots."""

    roots: Array
    scale: Array

    shared: ClassVar[str] = "roots"

    def diagonal(self) -> Array:
        return jax.vmap(lambda root: Precision(root, self.scale).diagonal())(self.roots).mean(0)

    def quadratic(self, vector: Array) -> Array:
        each = jax.vmap(lambda root: Precision(root, self.scale).quadratic(vector))
        return each(self.roots).mean(0)
