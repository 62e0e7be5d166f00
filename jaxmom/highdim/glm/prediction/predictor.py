"""The shrunken coefficients of a GLM, and the predictions that they give."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.highdim.covariance.full_sample import regression_moments
from jaxmom.highdim.glm.estimator import link_of, response_moments
from jaxmom.highdim.glm.prediction.features import Features, feature_memory, make_features
from jaxmom.highdim.glm.prediction.shrinkage import Posterior, estimate_prior, expectations, shrink
from jaxmom.highdim.index.moment_map import MomentMap, oversampling
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Description, Design, Moments, Strategy
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import (
    Covariates,
    Prepared,
    by_row,
    default_strategy,
    is_crowded,
    prepare_for,
)
from jaxmom.links import Link, LinkLike
from jaxmom.numerics.arrays import as_array, cast, matmul
from jaxmom.numerics.blocks import Matrix, as_matrix
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree


@pytree
class Predictor:
    """E[y | x] = f₀(intercept + x·coef + c·adjusted, variance). It holds no data.

    With K outcomes, every array leads with that axis, and is NaN for an outcome whose fit failed.

    Attributes:
        link: φ.
        coef, intercept, adjusted: the shrunken coefficients. They are biased towards 0 by design.
        signal: the finite γ² that set the shrinkage.
        variance: the part of the signal that the shrunken index misses.
        status: a `Status` code.
        oversampling: how many times likelier a case was to be sampled, or None.
    """

    link: Link
    coef: Array
    intercept: Array
    adjusted: Array
    signal: Array
    variance: Array
    status: Array
    oversampling: Array | None = None

    def select(self, outcome: int) -> "Predictor":
        """The predictor of one of several outcomes."""
        arrays = jax.tree.map(lambda x: x[outcome], dataclasses.replace(self, link=None))
        return dataclasses.replace(arrays, link=self.link)


def predictor(
    X: Covariates,
    y: ArrayLike,
    *,
    link: LinkLike | None = None,
    covariance: Strategy | None = None,
    adjust: ArrayLike | None = None,
    prevalence: ArrayLike | None = None,
    where: ArrayLike | None = None,
    plan: Plan | None = None,
) -> Predictor:
    """Shrinks a GLM's coefficients by the signal and the noise that the moments find.

    The arguments are those of `glm`. Outcomes are fitted in turn. It has no derivatives.
    """
    plan, y = (plan or Plan()).given(link=link, prevalence=prevalence), as_array(y)
    link, options = link_of(plan), (covariance, adjust, where, plan.covariance, plan.fixed_columns)
    if not isinstance(X, Prepared) and all(option is None for option in options):
        X = as_matrix(X)
        covariance = None if is_crowded(X.shape[0], X.shape[-1], 1) else _FromFeatures()
    prepared = prepare_for(X, plan, y, covariance=covariance, adjust=adjust, where=where)
    (n, p), rows = prepared.X.shape, prepared.rows
    columns = by_row("y", y, n, matrix=True).reshape(n, -1).T.astype(rows.dtype)
    # What is learnt is the response in rows like the sampled ones, which have a Σ of their own.
    if plan.prevalence is not None and prepared.design.stretch_power(columns[:1].T) is None:
        design = default_strategy(n, p, rows.width).prepare(prepared.X, rows)
        prepared = dataclasses.replace(prepared, design=design)
    features = getattr(prepared.design, "features", None) or make_features(prepared.X, rows)
    moment_map, fits = MomentMap.on(rows, link), []
    for column in columns:
        moments = response_moments(prepared, link, column)[1]
        prior = estimate_prior(moment_map, moments.statistics, moments.covariance)
        fits.append((shrink(moment_map.link, features, rows, column, prior), prior.signal))
    posterior, signal = _stack(fits)
    coef = features.coefficients(prepared.X, rows, posterior.weights)
    parts = coef, features.loadings, prepared.fixed_columns, cast(plan.prevalence, rows.dtype)
    found = _assemble(moment_map.link, rows, columns, posterior, signal, *parts)
    return found.select(0) if y.ndim == 1 else found


@stage
def predict(predictor: Predictor, X: ArrayLike, adjust: ArrayLike | None = None) -> Array:
    """E[y | X] for m new rows, with their fixed covariates: m values, or m x K.

    With a prevalence, it is the population's risk.
    """
    dtype, link = predictor.coef.dtype, predictor.link
    index = matmul(jnp.asarray(X, dtype), predictor.coef.T)
    if adjust is not None:
        index += matmul(jnp.asarray(adjust, dtype).reshape(len(index), -1), predictor.adjusted.T)
    elif predictor.adjusted.size:
        raise InputError("The predictor has fixed covariates. Pass their new values as adjust=.")

    def outcome(index: Array, own: Predictor) -> Array:
        mean = expectations(link, index + own.intercept, own.variance, 1)[0].clip(*link.support)
        return mean if own.oversampling is None else mean / (mean + own.oversampling * (1 - mean))

    arrays = dataclasses.replace(predictor, link=None)
    return (outcome if index.ndim == 1 else jax.vmap(outcome, (1, 0), 1))(index, arrays)


_stack = stage(lambda fits: jax.tree.map(lambda *leaves: jnp.stack(leaves), *fits))


@stage
def _assemble(
    link: Link,
    rows: Rows,
    columns: Array,
    posterior: Posterior,
    signal: Array,
    coef: Array,
    loadings: Array,
    fixed_columns: Array,
    prevalence: Array | None,
) -> Predictor:
    fixed = matmul(posterior.location - matmul(coef, loadings), rows.transform.T)
    split = rows.width - rows.from_X
    odds = None if prevalence is None else oversampling(rows.mean(columns.T), prevalence)
    coef, others = coef.at[:, fixed_columns].set(fixed[:, split:]), fixed[:, 1:split]
    return Predictor(
        link, coef, fixed[:, 0], others, signal, posterior.variance, posterior.status, odds
    )


class _FromFeatures(Strategy):
    """`FullSample`, from the factorisation that prediction needs anyway, and with no leverages."""

    def prepare(self, X: Matrix, rows: Rows) -> "_FeatureDesign":
        return _FeatureDesign(rows, make_features(X, rows))

    def memory(self, n: int, p: int) -> int:
        return feature_memory(n, p, 1)


@pytree
class _FeatureDesign(Design):
    rows: Rows
    features: Features

    @stage
    def moments(self, W: Array) -> Moments:
        rows, values, rank = self.rows, self.features.values, self.features.rank
        assert rank is not None and self.features.lower is not None
        mean, w = rows.residualise(W)
        slopes = jax.scipy.linalg.cho_solve((self.features.lower, True), matmul(values, w))
        even = 1 - rows.remaining + rank / rows.count
        description = Description(None, rank, RowNorms(rows.counted, rank), even)
        return regression_moments(rows, description, mean, w, matmul(values.T, slopes))[0]
