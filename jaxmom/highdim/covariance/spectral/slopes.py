"""Single slopes where p ≥ n: each column as a fixed effect, with the others random.

With V = σ²I + q·G and d_j = x_jᵀV⁻¹x_j for a standardised column,

    B̂_j = x_jᵀV⁻¹w/d_j,    Var B̂_j = 1/d_j − q/p.

Directions that hold more than their share get no weight.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.covariance.spectral.eigenbasis import Eigenbasis, Regressed
from jaxmom.highdim.covariance.spectral.fixed import Border, Bulk, carried_over, own_shares
from jaxmom.highdim.covariance.spectral.leading import line_without, most_leading, normal_draws
from jaxmom.highdim.moments.forms import form_coupling
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Moments, Slopes
from jaxmom.highdim.moments.spectrum import LARGEST_SHARE, shape_of
from jaxmom.highdim.moments.unequal import Residuals, RowTerms, noise_of_sums, weighted_sums
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import Matrix, staged
from jaxmom.numerics.columns import scan_columns
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.products import PRODUCT_BLOCK
from jaxmom.numerics.pytrees import pytree

#: Draws from which the slopes' correlations are estimated, since exact ones would need X.
SKETCH = 128


@pytree
class MixedNoise:
    """The slopes' covariance, (D⁻¹ − s)·M·(D⁻¹ − s) − s²M + sI, for M = XᵀV⁻¹X and s = q/p.

    Attributes:
        scales, information: p, what standardises each column, and d.
        prior: s.
        sketch: p x draws, of unit rows whose products estimate M's correlations. Or None.
    """

    scales: Array
    information: Array
    prior: Array
    sketch: Array | None

    @property
    def draws(self) -> Array | None:
        """How many draws the sketch is worth. It stands for only a part of each variance."""
        if self.sketch is None:
            return None
        known = self.prior * self.information
        drawn = ((1 - 2 * known) / (1 - known)) ** 2
        return self.sketch.shape[-1] / (drawn.mean(where=self.information > 0) + 1e-6)

    def diagonal(self) -> Array:
        """Each slope's variance."""
        return self.scales**2 * jnp.maximum(safe_divide(1, self.information) - self.prior, 0)

    def quadratic(self, vector: Array) -> Array:
        """The variance of a combination of the slopes."""
        if self.sketch is None:
            return matmul(vector**2, self.diagonal())
        vector, d, s = vector * self.scales, self.information, self.prior
        parts = jnp.stack([safe_divide(1, d) - s, s + 0 * d]) * (vector * safe_sqrt(d))[None]
        own, shared = (matmul(parts, self.sketch) ** 2).sum(1)
        return own + jnp.maximum(s * (vector**2).sum() - shared, 0)


@pytree
class _Weighting:
    """V⁻¹ along the eigenvectors, and the residuals V⁻¹w with their expected squares.

    Attributes:
        gain: the share of each of w's components that the posterior mean of the index keeps.
    """

    bulk: Bulk
    inverse: Array
    residuals: Residuals
    diagonal: Array
    gain: Array


@functools.partial(staged, static=(3,))
def mixed_slopes(X: Matrix, basis: Eigenbasis, moments: Moments, joint: bool) -> Slopes:
    """One pass over the columns. With `joint`, their noise allows for their correlations."""
    rows, weighting = basis.rows, _weigh(basis, moments.found)
    draws = normal_draws(basis.values, SKETCH) if joint else None
    shared = rows, basis.vectors, weighting, draws
    blocks, columns = scan_columns(_block, X, shared, dtype=rows.dtype, least=PRODUCT_BLOCK)
    return _assemble(basis, moments, weighting, *blocks, *columns)


@stage
def _weigh(basis: Eigenbasis, found: Regressed) -> _Weighting:
    rows, g, vectors, used = basis.rows, basis.values, basis.vectors, basis.used
    rotated = matmul(found.w[:, 0], vectors)
    spread = (rotated**2).sum() / rows.free
    line = line_without(found.crowded, g, used, safe_divide(rotated**2, spread))
    share, kept = (
        jnp.minimum(line.fitted_share, LARGEST_SHARE),
        jnp.where(found.crowded, 0, used),
    )
    inverse = kept / shape_of(share, g)
    # V's scale over all directions, and over those that the columns load on. They differ where the
    # top ones hold more than the line says, though too little for the bands' test.
    level = jnp.maximum(
        matmul(inverse, rotated**2) / kept.sum(),
        safe_divide(matmul(g * inverse**2, rotated**2), matmul(g, inverse)),
    )
    inverse *= safe_divide(1, level)

    diagonal = rows.keep(matmul(vectors**2, inverse))
    errors = safe_divide(matmul(vectors, inverse * rotated), safe_sqrt(diagonal))
    free = kept.sum() - 1
    residuals = Residuals(errors, rows.counted * free / rows.count, (errors**2).sum() / free, free)
    others = jnp.where(most_leading(g, rows.free), 0, kept)
    bulk = Bulk(g, rotated, others, level * (1 - share), level * share, spread)
    gain = used * jnp.where(found.crowded, 1, share * g / shape_of(share, g))
    return _Weighting(bulk, inverse, residuals, diagonal, gain)


def _block(
    columns: Array, _: None, shared: tuple[Rows, Array, _Weighting, Array | None]
) -> tuple[tuple[Array, Array], tuple]:
    rows, vectors, weighting, draws = shared
    standardised, scales, loadings = rows.standardise(columns.T)
    rotated, inverse = matmul(standardised.T, vectors), weighting.inverse
    own = matmul(jnp.nan_to_num(rows.transform), loadings * scales[None])
    information = matmul(rotated**2, inverse)
    score = matmul(rotated, inverse * weighting.bulk.rotated)
    sums = weighted_sums(standardised, weighting.residuals, weighting.diagonal)
    sketch = None if draws is None else matmul(rotated, safe_sqrt(inverse)[:, None] * draws)
    shrunk = matmul(rotated, safe_divide(weighting.gain, weighting.bulk.g) * weighting.bulk.rotated)
    each = scales, loadings.T, information, score, shrunk, sums, sketch
    return (matmul(own, rotated), matmul(own, own.T)), each


@stage
def _assemble(
    basis: Eigenbasis,
    moments: Moments,
    weighting: _Weighting,
    cross: Array,
    corner: Array,
    scales: Array,
    loadings: Array,
    information: Array,
    score: Array,
    shrunk: Array,
    sums: RowTerms,
    sketch: Array | None,
) -> Slopes:
    rows, bulk, kept = basis.rows, weighting.bulk, scales != 0
    p = jnp.maximum(kept.sum(), 1).astype(rows.dtype)
    if sketch is not None:
        sketch *= safe_divide(1, safe_sqrt((sketch**2).sum(1, keepdims=True)))
    noise = MixedNoise(scales, information, bulk.slope / p, sketch)

    lengths = safe_divide(rows.count, (jnp.nan_to_num(rows.transform) ** 2).sum(1))
    confounded = np.arange(rows.width) < rows.width - rows.from_X
    border, g = Border(cross / p, corner / p, lengths), basis.values
    shares = own_shares(border, g, basis.used, most_leading(g, rows.free))
    carried, covariance = carried_over(border, bulk, shares, confounded)
    typical = safe_divide(p, information.sum()) - noise.prior
    coupling = form_coupling(rows, moments, typical, carried=covariance)
    return Slopes(
        scales * safe_divide(score, information),
        kept,
        loadings.T,
        noise,
        coupling,
        Residuals.about_basis(rows, moments.found.w),
        rowwise=noise_of_sums(rows, weighting.residuals, noise, sums),
        carried=carried,
        shrunk=(scales * shrunk / p, weighting.gain.sum()),
    )
