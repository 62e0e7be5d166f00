"""The slopes' noise when each row has its own variance.

Given X, a slope is Σ a_i·w_i, with variance Σ a_i²σ_i². Let e be the residuals, S their pooled
variance, r = 1 − leverage and k = min(1/r², 4). Then σ̂_i² = S + k_i·(e_i² − r_i·S) has mean σ²
where the rows are alike, and follows row i's own variance where they are not.

That makes the slope's variance 1 + d times the pooled one. Where the rows are alike d is noise, of
a variance 2q that X alone fixes, and using it would only cost degrees of freedom. So a share λ of d
is used: the part that stands out from that noise, in all columns together or in this one alone.
"""

import dataclasses
import functools
from typing import NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.moments.centred import Centred
from jaxmom.highdim.moments.precision import Precision
from jaxmom.highdim.moments.rows import Rows
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.blocks import staged
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.products import PRODUCT_BLOCK, gram
from jaxmom.numerics.pytrees import pytree

#: The least share of the pooled variance that a slope keeps.
LEAST_KEPT = 0.25


class SlopeNoise(Protocol):
    """A p x p covariance that only acts on vectors.

    A class attribute `shared` may name a field that depends on X alone, to be kept only once.
    """

    def diagonal(self) -> Array:
        """Its diagonal."""
        ...

    def quadratic(self, vector: Array) -> Array:
        """vectorᵀ·covariance·vector."""
        ...


@pytree
class Residuals:
    """What the rows show of their own variances.

    Attributes:
        values, slack: n, e and r. Both are 0 in the rows that do not count.
        variance, free: S, and its degrees of freedom.
    """

    values: Array
    slack: Array
    variance: Array
    free: Array | float

    @classmethod
    def about_basis(cls, rows: Rows, w: Array) -> Self:
        """For slopes that do not regress on X, whose noise comes from all of the response w."""
        free = jnp.asarray(rows.free, rows.dtype)
        return cls(w[:, 0], rows.remaining, (w**2).sum() / free, free)

    def each_variance(self) -> Array:
        """n, σ̂_i². One may be negative, so only sums over many rows mean anything."""
        return self.variance * (1 + _terms(self).own)

    def over(self, working: Array) -> Self:
        """These residuals in units of each row's working variance: Pearson's."""
        variance = safe_divide((self.values**2).sum(), (working * self.slack).sum())
        values = safe_divide(self.values, safe_sqrt(working))
        return dataclasses.replace(self, values=values, variance=variance)


@pytree
class SlopeWeights:
    """The weights a_i = Σ⁻¹x_i/free that make the slopes a sum over the rows."""

    centred: Centred
    precision: Precision

    @classmethod
    def given(cls, rows: Rows, weights: Array) -> Self:
        """Any n x p weights, held in memory."""
        squares = rows.free * (weights**2).sum(0)
        centred = Centred(weights * safe_divide(rows.free, squares)[None], rows, 0 * weights[:1])
        return cls(centred, Precision(safe_sqrt(squares)))


class Noise(NamedTuple):
    """A variance, its degrees of freedom by Satterthwaite, and the pooled variance beside it."""

    variance: Array
    df: Array
    pooled: Array


@pytree
class RowwiseNoise:
    """The slopes' covariance, with each row's own variance as far as the data show it.

    Attributes:
        pooled: the covariance if all rows are alike.
        excess, doubt: p, each slope's d and q.
        meat: p x p, what the rows' own variances add to `pooled`. Without it, a combination of
            slopes takes the mean of their d.
        free: the degrees of freedom of S.
        common: the λ that all columns earn together.
        rise, fall: the d²/2q beyond which one column earns a λ for d > 0, and for d < 0.
    """

    pooled: SlopeNoise
    excess: Array
    doubt: Array
    meat: Array | None
    free: Array
    common: Array
    rise: Array
    fall: Array

    @classmethod
    def alike(cls, pooled: SlopeNoise, free: Array) -> Self:
        """The pooled noise itself, for a strategy whose slopes are no sum over the rows."""
        zeros, zero = jnp.zeros_like(pooled.diagonal()), jnp.zeros_like(free)
        return cls(pooled, zeros, zeros, None, free, zero, zero, zero)

    def evened(self) -> Self:
        """The same, as if the rows were alike."""
        return type(self).alike(self.pooled, self.free)

    def each(self) -> Noise:
        """That of every slope."""
        return self._moderate(self.pooled.diagonal(), self.excess, self.doubt)

    def along(self, vector: Array) -> Noise:
        """That of a combination of the slopes."""
        pooled, shares = self.pooled.quadratic(vector), vector**2 * self.pooled.diagonal()
        shares = safe_divide(shares, shares.sum())
        if self.meat is None:
            excess = matmul(shares, self.excess)
        else:
            excess = safe_divide(matmul(vector, matmul(self.meat, vector)), pooled)
        return self._moderate(pooled, excess, matmul(shares, self.doubt))

    def jointly(self, vector: Array) -> Noise:
        """That of a combination, from one matrix that has `each` on its diagonal.

        Each slope brings its own λ to the meat, so that tests, margins and intervals agree exactly.
        """
        if self.meat is None:
            return self.along(vector)
        each, up = self.each(), self._earned(self.excess, self.doubt)
        used = jnp.minimum(up, (1 - LEAST_KEPT) / jnp.maximum(-self.excess, 1 - LEAST_KEPT))
        scaled = vector * safe_sqrt(
            safe_divide(each.variance, each.pooled * (1 + used * self.excess))
        )
        own, pooled = scaled * safe_sqrt(used), self.pooled.quadratic(vector)
        variance = self.pooled.quadratic(scaled) + matmul(own, matmul(self.meat, own))
        shares = vector**2 * each.pooled
        noise = safe_divide(matmul(shares, 1 / each.df), shares.sum())
        df = 1 / jnp.maximum(noise, 1 / self.free)
        return Noise(jnp.maximum(variance, LEAST_KEPT**2 * pooled), df, pooled)

    def _earned(self, excess: Array, doubt: Array) -> Array:
        return jnp.maximum(self.common, _beyond(excess**2, 2 * doubt * self.rise))

    def _moderate(self, pooled: Array, excess: Array, doubt: Array) -> Noise:
        up = self._earned(excess, doubt)
        down = _beyond(excess**2, 2 * doubt * self.fall)
        factor = jnp.maximum(1 + jnp.where(excess > 0, up, down) * excess, LEAST_KEPT)
        return Noise(factor * pooled, jnp.maximum(1 / (1 / self.free + up**2 * doubt), 1), pooled)


def _beyond(observed: Array, expected: Array | float) -> Array:
    """The share of a square that its expectation does not account for."""
    return safe_divide(jnp.maximum(observed - expected, 0), observed)


class RowTerms(NamedTuple):
    """k·(e²/S − r) for each row, then kr and kr² side by side, and k²r². Also their sums."""

    own: Array
    second: Array
    fourth: Array


def rowwise_noise(
    weights: SlopeWeights, residuals: Residuals, pooled: SlopeNoise, joint: bool
) -> RowwiseNoise:
    """One pass over X.

    Args:
        weights, residuals, pooled: from a strategy.
        joint: whether to keep the meat, where Σ is a whole matrix anyway.
    """
    return _rowwise_noise(weights, residuals, pooled, joint and weights.precision.root.ndim == 2)


@functools.partial(staged, static=(3,))
def _rowwise_noise(
    weights: SlopeWeights, residuals: Residuals, pooled: SlopeNoise, joint: bool
) -> RowwiseNoise:
    centred = weights.centred
    unit, mixing, terms = _begin(centred.rows, weights.precision, residuals)
    fn, least = _with_meat if joint else _sums, PRODUCT_BLOCK if mixing.ndim == 2 else 64
    return _finish(
        centred.rows, residuals, pooled, unit, *centred.scan(fn, terms, mixing, least)[0]
    )


def noise_of_weights(
    rows: Rows, weights: Array, residuals: Residuals, pooled: SlopeNoise | None = None
) -> RowwiseNoise:
    """The same, for estimates Σ weights_i·e_i whose n x k weights are in memory."""
    unit = safe_sqrt((weights**2).sum(0))
    pooled = pooled or _Dense(gram(weights.T) * residuals.variance)
    sums, _ = _with_meat(weights, _terms(residuals), safe_divide(1, unit))
    return _finish(rows, residuals, pooled, unit, *sums)


def weighted_sums(columns: Array, residuals: Residuals, weights: Array) -> RowTerms:
    """For `noise_of_sums`: each column's sums, where a_i² is in proportion to weights_i·x_i²."""
    own, second, fourth = _terms(residuals)
    sums = _powers(columns, RowTerms(own * weights, second * weights[:, None], fourth * weights**2))
    scale = safe_divide(1, matmul(weights, columns**2))
    return RowTerms(sums.own * scale, sums.second.T * scale[:, None], sums.fourth * scale**2)


def noise_of_sums(
    rows: Rows, residuals: Residuals, pooled: SlopeNoise, sums: RowTerms
) -> RowwiseNoise:
    """The noise of slopes whose weights are known only in proportion, from `weighted_sums`."""
    unit = safe_sqrt(safe_divide(pooled.diagonal(), residuals.variance))
    return _finish(rows, residuals, pooled, unit, sums._replace(second=sums.second.T), None)


@pytree
class _Dense:
    matrix: Array

    def diagonal(self) -> Array:
        return jnp.diag(self.matrix)

    def quadratic(self, vector: Array) -> Array:
        return matmul(vector, matmul(self.matrix, vector))


@stage
def _begin(rows: Rows, precision: Precision, residuals: Residuals) -> tuple[Array, Array, RowTerms]:
    """Each column's length, what turns a row of X into its weights over that, and the terms."""
    root = precision.root
    # Fourth powers in X's own units could overflow.
    unit = safe_sqrt(Precision(root).diagonal() / rows.free)
    scaled = root * safe_divide(1, unit * rows.free).reshape((1,) * (root.ndim - 1) + (-1,))
    return unit, root * scaled if root.ndim == 1 else matmul(root.T, scaled), _terms(residuals)


def _terms(residuals: Residuals) -> RowTerms:
    r = residuals.slack
    k = 1 / jnp.maximum(r * r, 0.25)
    own = k * (safe_divide(residuals.values**2, residuals.variance) - r)
    return RowTerms(own, jnp.stack([k * r, k * r * r], axis=1), (k * r) ** 2)


def _weigh(block: Array, mixing: Array) -> Array:
    return block * mixing[None] if mixing.ndim == 1 else matmul(block, mixing)


def _powers(a: Array, terms: RowTerms) -> RowTerms:
    squares = a * a
    return RowTerms(
        matmul(terms.own, squares),
        matmul(terms.second.T, squares),
        matmul(terms.fourth, squares**2),
    )


def _sums(block: Array, terms: RowTerms, mixing: Array) -> tuple[tuple[RowTerms, None], None]:
    return (_powers(_weigh(block, mixing), terms), None), None


def _with_meat(block: Array, terms: RowTerms, mixing: Array) -> tuple[tuple[RowTerms, Array], None]:
    a = _weigh(block, mixing)
    return (_powers(a, terms), gram(a.T, terms.own)), None


@stage
def _finish(
    rows: Rows,
    residuals: Residuals,
    pooled: SlopeNoise,
    unit: Array,
    sums: RowTerms,
    meat: Array | None,
) -> RowwiseNoise:
    S, r, free = residuals.variance, residuals.slack, jnp.asarray(residuals.free, unit.dtype)
    relative = safe_divide(S * unit**2, pooled.diagonal())
    # d = Σ c_i·e_i²/S with c = a²k − u, since S is itself Σe²/free. And Var e_i² = 2r_i²S².
    u = sums.second[0] / free
    doubt = jnp.maximum(sums.fourth - 2 * u * sums.second[1] + u * u * (r * r).sum(), 0)
    excess, doubt = sums.own * relative, doubt * relative**2
    p = jnp.maximum((unit > 0).sum(), 1).astype(unit.dtype)
    common = _beyond(safe_divide(excess**2, 2 * doubt).sum(), p)
    # The largest of p squared normals is near 2·log p. A skewed response's variance looks low just
    # when the slope is out, so a fall must be beyond doubt, given the residuals' own kurtosis.
    spread = ((safe_divide(residuals.values**2, S) - r) ** 2).sum() / (2 * (r * r).sum())
    fall = 2 * jnp.log(rows.count * p) * jnp.maximum(spread, 1)
    meat = None if meat is None else S * meat * unit[:, None] * unit[None]
    return RowwiseNoise(pooled, excess, doubt, meat, free, common, 2 * jnp.log(p), fall)
