"""Instruments that may be weak or many: their strength, LIML, the jackknife, and a valid test.

Everything here has the exogenous covariates projected out, and each row times the root of its
weight. P is the projection on the instruments.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.classical.leverage import corrected_meat
from jaxmom.inference.chi_square import quadratic_form
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.sandwich import Clustering, Sampling, over_clusterings
from jaxmom.numerics.arrays import array_library, inner, matmul, safe_divide
from jaxmom.numerics.blocks import sum_blocks
from jaxmom.numerics.linalg import inverse_cholesky
from jaxmom.numerics.pytrees import pytree, static
from jaxmom.numerics.serial import serial

_BLOCK = 2**15


@pytree
class FirstStage:
    """The endogenous covariates with their instruments.

    Attributes:
        basis: n x (p + m), orthonormal: the exogenous covariates, then the m instruments.
        x: n x q, the endogenous covariates, orthonormal and orthogonal to those p.
        count: how many rows count.
    """

    basis: Array
    x: Array
    sampling: Sampling
    count: Array | float
    p: int = static()

    @property
    def z(self) -> Array:
        """The instruments."""
        return self.basis[:, self.p :]

    def residual(self, values: Array) -> Array:
        """n x r values, less their fit on the exogenous covariates."""
        exogenous = self.basis[:, : self.p]
        return values - matmul(exogenous, inner(exogenous, values))

    def fitted(self, values: Array) -> Array:
        """P·values."""
        return matmul(self.z, inner(self.z, values))

    def strength(self, model: bool, corrected: bool) -> Array:
        """The first stage's F under the fit's own covariance, for the least predicted mix of x.

        With one variance for all rows, that is Cragg and Donald's. If `corrected`, it is Montiel
        Olea and Pflueger's effective F, and otherwise Wald's.
        """
        correlations, m = inner(self.basis, self.x)[self.p :], self.basis.shape[1] - self.p
        products = jax.lax.stop_gradient(inner(correlations, correlations))
        weakest = serial(lambda x: jnp.linalg.eigh(x)[1][:, 0])(products)
        slopes = matmul(correlations, weakest)
        e = matmul(self.x, weakest) - matmul(self.basis, jnp.pad(slopes, (self.p, 0)))
        if model:
            return (slopes**2).sum() / m / ((e**2).sum() / (self.count - self.p - m))
        meat = self._meat(e[:, None], corrected)[0, :, 0]
        return _effective(slopes, meat) if corrected else serial(quadratic_form)(slopes, meat) / m

    def _meat(self, e: Array, corrected: bool) -> Array:
        """s x m x s x m: the covariance of the instruments' coefficients, from n x s residuals."""
        (n, s), k, p = e.shape, self.basis.shape[1], self.p
        if self.sampling.lags or not corrected:
            terms = (e[:, :, None] * self.z[:, None]).reshape(n, -1)
            return self.sampling.products(terms).reshape(s, k - p, s, k - p)
        unused = jnp.eye(k, 1, dtype=e.dtype)
        meat = corrected_meat((self.basis, None), e, unused, self.sampling.clusters, self.count)[0]
        return meat.reshape(s, k, s, k)[:, p:, :, p:]

    def liml(self, y: Array) -> Array:
        """The n x q instruments (I − κ·(I − P))·x, for the least κ that (y, x) allow."""
        both = jnp.hstack([self.x, self.residual(y[:, None])])
        explained = matmul(inner(self.z, both), inverse_cholesky(inner(both, both)).T)
        kappa = 1 / (1 - serial(lambda x: jnp.linalg.eigvalsh(x)[0])(inner(explained, explained)))
        return self.x - kappa * (self.x - self.fitted(self.x))

    def jackknife(self) -> Array:
        """The n x q instruments P·x, with each row's own part, or its cluster's, left out."""
        return self.fitted(self.x) - self.residual(self._left_out())

    def _left_out(self) -> Array:
        def own(clusters: Clustering) -> Array:
            sums = clusters.sums(_outer(self.z, self.x))[clusters.codes]
            return (self.z[:, :, None] * sums).sum(1)

        if self.sampling.clusters:
            return over_clusterings(own, self.sampling.clusters)
        # A residual on the exogenous covariates lacks its leverage's share of its variance.
        slack = 1 - (self.basis[:, : self.p] ** 2).sum(1)
        slack = jnp.where(slack > jnp.finfo(slack.dtype).eps ** 0.5, slack, 0)
        return safe_divide((self.z**2).sum(1), slack)[:, None] * self.x

    def paired(self, errors: Array) -> Array:
        """What pairs of units add to the covariance of Σ P_ij·x_i·e_j, for each x and each e.

        It is q x r x q x r, for r columns of errors.
        """

        def block(z: Array, others: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
            return products(*(_outer(z[:, self.p :], x) for x in others)), None

        def products(first: Array, second: Array) -> tuple[Array, Array]:
            cross = inner(*(x.reshape(len(x), -1) for x in (first, second)))
            own = (first[..., None] * second[:, :, None]).sum(1).reshape(len(first), -1)
            return cross, inner(own, own)

        m, q, r = self.basis.shape[1] - self.p, self.x.shape[1], errors.shape[1]
        if clusters := self.sampling.clusters:
            # With two kinds of cluster, only pairs within both are left out here.
            cross, own = products(*(clusters[-1].sums(_outer(self.z, x)) for x in (self.x, errors)))
        else:
            cross, own = sum_blocks(block, self.basis, (self.x, errors), max(_BLOCK // m, 512))[0]
        cross = cross.reshape(m, q, m, r)
        whole = jnp.einsum("manr,nbms->arbs", cross, cross, precision="highest")
        return whole - own.reshape(q, r, q, r)

    def test(self, e: Array) -> tuple[Array, Array]:
        """For one endogenous covariate: `WeakInstruments.terms` about the residuals e, and F.

        One instrument gives Anderson and Rubin's test. Several give the jackknife's score test,
        whose statistic is a U-statistic. Both take their variance at the value under test.
        """
        p, m = self.p, self.basis.shape[1] - self.p
        errors = jnp.column_stack([e, -self.x[:, 0]])
        fits = inner(self.basis, errors)
        meat, slopes = self._meat(errors - matmul(self.basis, fits), True), -fits[p:, 1]
        if m == 1:
            sums, variance = fits[p], meat[:, 0, :, 0]
        else:
            errors -= matmul(self.basis, fits.at[p:].set(0))
            sums = matmul(slopes, fits[p:]) - matmul(self._left_out()[:, 0], errors)
            variance = jnp.einsum("m,ambn,n->ab", slopes, meat, slopes, precision="highest")
            variance += self.paired(errors)[0, :, 0]
        return jnp.hstack([sums, variance[0], variance[1, 1]]), _effective(slopes, meat[1, :, 1])


def _effective(slopes: Array, meat: Array) -> Array:
    """xᵀPx over the part that is noise. Unlike Wald's F, no small group can inflate it."""
    return (slopes**2).sum() / jnp.trace(meat)


def _outer(z: Array, values: Array) -> Array:
    return z[:, :, None] * values[:, None]


@pytree
class WeakInstruments(Estimate):
    """Coefficients, of which some have an interval that holds however weak the instruments are.

    Attributes:
        terms: (s₀, s₁, v₀, v₁, v₂), each NaN for the others. The value + δ is kept while
            (s₀ + s₁δ)² ≤ t²·(v₀ + 2v₁δ + v₂δ²).
    """

    terms: tuple[Array, ...]

    @property
    def statistic(self) -> Any:
        """The t statistic for the hypothesis that the true value is 0."""
        xp, (s0, s1, v0, v1, v2), shift = array_library(self.value), self.terms, -self.value
        with np.errstate(all="ignore"):
            variance = xp.maximum(v0 + (2 * v1 + v2 * shift) * shift, 0)
            tested = -xp.sign(s1) * (s0 + s1 * shift) / xp.sqrt(variance)
            return xp.where(xp.isnan(s0), self.value / self.se, tested)[()]

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The least interval that holds the estimate and every value that is kept."""
        xp, squared = array_library(self.value), self.critical(level) ** 2
        plain = xp.isnan(self.terms[0])
        s0, s1, v0, v1, v2 = (xp.where(plain, 1, x) for x in self.terms)
        a, b, c = s1**2 - squared * v2, s0 * s1 - squared * v1, s0**2 - squared * v0
        reach = xp.sqrt(xp.maximum(b * b - a * c, np.finfo(self.value.dtype).tiny))

        def limit(side: int, wald: Any) -> Any:
            shift = side * xp.maximum((reach - side * b) / xp.where(a > 0, a, 1), 0)
            return xp.where(plain, wald, xp.where(a > 0, self.value + shift, side * np.inf))[()]

        low, high = Estimate.interval(self, level)
        return limit(-1, low), limit(1, high)
