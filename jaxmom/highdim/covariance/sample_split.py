"""Sample splitting, the poster's (10), cross-fitted: each half is the other half's panel."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.highdim.covariance.known import KnownDesign
from jaxmom.highdim.covariance.panel import (
    SPARE_ROWS,
    PanelDesign,
    add_slope_noise,
    panel_noise,
    scatter,
    unbiased_precision,
    widen,
)
from jaxmom.highdim.moments.forms import clip_quadratic, normal_products
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import find_centre, project_out
from jaxmom.highdim.moments.sampling import (
    influence_rows,
    normal_covariance,
    outer_rows,
    row_covariance,
    sampling_covariance,
)
from jaxmom.highdim.moments.seam import Influence, Moments, Precision, Slopes, Statistics
from jaxmom.inference.bootstrap import random_key
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import Matrix, staged
from jaxmom.numerics.columns import in_memory
from jaxmom.numerics.linalg import independent_columns
from jaxmom.numerics.pytrees import pytree


@pytree
class SampleSplit:
    """Σ is unknown, and n ≥ 2p + 10. `FullSample` covers this range with less noise.

    The rows are shuffled and halved. Each half is analysed with the other as its `Panel`, and the
    two estimates are averaged. With an odd n, the row left over joins both panels. A column that
    is constant or collinear in either half is left out.

    Attributes:
        seed: an integer or a JAX key, which fixes the shuffle.
    """

    seed: Any = 0

    adjusts: ClassVar[bool] = False

    def prepare(self, X: Matrix, basis: Array) -> "SampleSplitDesign":
        """Shuffles the rows, and factorises each half's covariance."""
        n, p = X.shape
        if n // 2 < p + SPARE_ROWS:
            raise ValueError(
                f"SampleSplit needs at least {2 * (p + SPARE_ROWS)} rows for {p} columns, but X "
                f"has {n}. Use FullSample() where p < n, and Spectral() otherwise."
            )
        seed = self.seed
        if not isinstance(seed, jax.Array) and not hasattr(seed, "__index__"):
            raise ValueError(f"seed must be an integer or a JAX key; got {seed!r}.")
        return _split(X, basis, random_key(seed))

    def memory(self, n: int, p: int) -> int:
        """About how many floats a fit holds at once, beside X."""
        return 4 * n * p + 12 * p * p


@staged
def _split(X: Matrix, basis: Array, key: Array) -> "SampleSplitDesign":
    X, n = in_memory(X, "SampleSplit"), len(basis)
    half = n // 2
    order = jax.random.permutation(key, jnp.arange(n, dtype=jnp.int32))
    members = order[: 2 * half].reshape(2, half)
    others = jnp.concatenate([members[::-1], jnp.tile(order[2 * half :], (2, 1))], axis=1)

    # One half at a time: batched factorisations can deadlock on a CPU with few cores.
    def survey(chosen: Array) -> tuple[Array, Array]:
        total = scatter(X[chosen], basis[: n - half])
        return total, independent_columns(total, jnp.diag(total))

    totals, independent = lax.map(survey, others)
    kept = independent.all(0)
    precision, spare, dimension = lax.map(lambda x: unbiased_precision(x, kept, n - half), totals)
    folds = PanelDesign(KnownDesign(X[members], basis[members], precision), spare, dimension)
    return SampleSplitDesign(basis, find_centre(X, basis).loadings, members, folds, kept)


@pytree
class SampleSplitDesign:
    """The two halves of X.

    Attributes:
        loadings: 1 x p, the means of all rows.
        members: 2 x ⌊n/2⌋, the rows in each half.
        folds: each half with the other as its panel, stacked along a first axis.
        kept: p booleans, false for a column that is left out.
    """

    basis: Array
    loadings: Array
    members: Array
    folds: PanelDesign
    kept: Array

    @staged
    def moments(self, W: Array) -> Moments:
        """The moments of W. The variance allows for each row serving in both roles."""
        passes = jax.vmap(KnownDesign.project)(self.folds.known, W[self.members])
        halves = jax.vmap(PanelDesign.given_panel)(self.folds, passes)
        (n, size), free, q = W.shape, self.members.shape[1] - 1.0, self.folds.spare[0]
        mean, w = project_out(self.basis, W)
        spread, quadratic = matmul(w.T, w) / (n - 1), halves.statistics.quadratic.mean(0)
        explained, share = clip_quadratic(spread, quadratic)
        variance, scale = panel_noise(explained, q)

        # As part of a panel, a row with index t takes t² off Q̂. Its regression on w stands in.
        fitted = matmul(w, share)
        as_panel = matmul(fitted.T, fitted).reshape(1, -1) / n - outer_rows(fitted, fitted)
        as_sample = self._in_row_order(halves.influence.rows[:, :, -(size**2) :], 0)
        rows = influence_rows(self.basis, w, as_sample + as_panel)
        psi = rows[:, -(size**2) :]

        # The halves covary through a row's two roles: by D(Q) if w is normal, plus a cumulant.
        index = (passes.products - passes.norms[:, :, None] * passes.w) / free
        index = self._in_row_order(index, 0)
        normal = normal_products(w, index)[:, :, 1, 1]
        cumulant = row_covariance(as_sample, outer_rows(index, index)) - normal[0, 1] - normal[1, 0]
        total = halves.covariance[:, -(size**2) :, -(size**2) :].sum(0) / 4 + variance / 2
        total -= q / free * (2 * normal_covariance(explained) / free + cumulant + cumulant.T)
        degenerate = halves.influence.degenerate.sum(0) / 4
        influence = Influence(rows, row_covariance(psi, psi) - (total - degenerate), degenerate)
        norms = halves.row_norms.squared
        moments = Moments(
            Statistics(mean, spread, quadratic),
            sampling_covariance(influence, spread),
            influence,
            RowNorms(self._in_row_order(norms, norms.mean()), halves.row_norms.dimension[0]),
            sample_covariance=True,
        )
        moments = widen(moments)
        if halves.slopes is None:
            return moments

        # A half whose rows happen to stretch the index gives larger slopes, and as a panel it gives
        # the other half smaller ones. These are the covariances of that, for normal rows.
        Q, p = explained[0, 0], self.kept.sum().astype(W.dtype)
        crossed = jnp.stack([p / free - 3, jnp.full_like(p, -2)]) * Q**2 / free
        along = jnp.append(row_covariance(as_panel, rows[:, :2]), variance[0] / 2 + crossed)
        slopes = self._average(halves.slopes, scale / 2 - Q / free, Q, along)
        return dataclasses.replace(moments, slopes=slopes)

    def _in_row_order(self, values: Array, left_over: Array | float) -> Array:
        filled = jnp.full((len(self.basis), *values.shape[2:]), left_over, values.dtype)
        return filled.at[self.members].set(values)

    def _average(self, halves: Slopes, scale: Array, explained: Array, along: Array) -> Slopes:
        noise = halves.noise
        assert isinstance(noise, Precision)
        pooled = Precision(noise.root, jnp.mean(noise.scale) / 2)
        slopes = Slopes(
            halves.value.mean(0), self.kept, self.loadings, pooled, halves.coupling.sum(0) / 4
        )
        slopes = add_slope_noise(slopes, scale, explained, along)
        return dataclasses.replace(slopes, noise=_MeanPrecision(noise.root, pooled.scale + scale))


@pytree
class _MeanPrecision:
    """scale times the mean of the two halves' Σ̃⁻¹, from their stacked roots."""

    roots: Array
    scale: Array

    def diagonal(self) -> Array:
        return jax.vmap(lambda root: Precision(root, self.scale).diagonal())(self.roots).mean(0)

    def quadratic(self, vector: Array) -> Array:
        each = jax.vmap(lambda root: Precision(root, self.scale).quadratic(vector))
        return each(self.roots).mean(0)
