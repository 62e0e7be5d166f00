"""The results for a mean with missing outcomes and for a treatment effect, from any method."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.effects.gains import Linearity
from jaxmom.highdim.effects.overlap import Overlap
from jaxmom.highdim.moments.joint import Joint, JointFit
from jaxmom.inference.estimate import Estimate
from jaxmom.inference.intervals import Tested
from jaxmom.inference.status import Status
from jaxmom.numerics.arrays import array_library, infinite_like, safe_divide
from jaxmom.numerics.pytrees import pytree


class MeanValues(NamedTuple):
    """What `MeanFit.delta` passes to its function."""

    mean: Array
    index_covariance: Array
    naive: Array


class EffectValues(NamedTuple):
    """What `EffectFit.delta` passes to its function."""

    ate: Array
    att: Array
    mean_treated: Array
    mean_control: Array
    risk_ratio: Array | None
    odds_ratio: Array | None
    naive: Array


@pytree
class Ratio(Tested):
    """A positive ratio. Its interval is built on the log scale, and its p-value tests 1."""

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The confidence interval at `level`, as (low, high)."""
        factor = array_library(self.value).exp(self.critical(level) * self.se / self.value)
        return self.value / factor, self.value * factor


@pytree
class SelectionFit(JointFit):
    """The diagnostics that means and effects share.

    Attributes:
        overlap: how well the rows that are seen stand for the others.
        linearity: None for the doubly robust estimator, which does not lean on it.
    """

    overlap: Overlap | None = dataclasses.field(default=None, kw_only=True)
    linearity: Linearity | None = dataclasses.field(default=None, kw_only=True)


@pytree
class MeanFit(SelectionFit):
    """The mean of an outcome that is missing at random.

    Attributes:
        mean: E[y] over all rows, observed or not.
        index_covariance: γ_αβ, the covariance of y with the index that decides whether it is
            observed. It is infinite under `SATURATED`.
        naive: the mean of the observed outcomes.
    """

    mean: Estimate
    index_covariance: Estimate
    naive: Estimate


@pytree
class EffectFit(SelectionFit):
    """The effect of a binary treatment.

    Attributes:
        ate: the average effect, E[y(1) − y(0)].
        att: the average effect on the treated.
        mean_treated: E[y(1)], the mean if every row were treated.
        mean_control: E[y(0)].
        risk_ratio: `mean_treated` over `mean_control`. None unless the outcome is binary, and NaN
            unless both lie strictly between 0 and 1.
        odds_ratio: the ratio of their odds, likewise. It is marginal, not conditional on X.
        naive: the difference between the arms' observed means.
    """

    ate: Estimate
    att: Estimate
    mean_treated: Estimate
    mean_control: Estimate
    risk_ratio: Ratio | None
    odds_ratio: Ratio | None
    naive: Estimate


def effect_values(means: Array, att: Array, naive: Array, binary: bool) -> EffectValues:
    """`EffectValues`, from both arms' adjusted and naive means. An undefined ratio is 1."""
    (treated, control), ratios = means, (None, None)
    if binary:
        high, low = (jnp.where(_are_risks(treated, control), x, 0.5) for x in (treated, control))
        ratios = high / low, high * (1 - low) / (low * (1 - high))
    return EffectValues(treated - control, att, treated, control, *ratios, naive[0] - naive[1])


def _are_risks(a: Array, b: Array) -> Array:
    return (jnp.minimum(a, b) > 0) & (jnp.maximum(a, b) < 1)


def mean_fit(joint: Joint, status: Array) -> MeanFit:
    """The result, from a `Joint` over `MeanValues`."""
    unbounded = infinite_like(joint.values.index_covariance)
    joint = joint.replace(status == Status.SATURATED, index_covariance=unbounded)
    joint = joint.unless_failed(status)
    return MeanFit(status, joint, **joint.estimates())


def effect_fit(joint: Joint, status: Array) -> EffectFit:
    """The result, from a `Joint` over `EffectValues`."""
    values, ratios = joint.values, {}
    if values.risk_ratio is not None:
        undefined = ~_are_risks(values.mean_treated, values.mean_control)
        joint = joint.replace(undefined, risk_ratio=jnp.nan, odds_ratio=jnp.nan)
    joint = joint.unless_failed(status)
    if values.risk_ratio is not None:
        for name in ("risk_ratio", "odds_ratio"):
            ratio, se = getattr(joint.values, name), getattr(joint.errors, name)
            # The statistic uses the finite stand-ins, so that NaN reaches no derivative.
            safe, safe_se = (jnp.where(jnp.isnan(ratio), 1, x) for x in (ratio, se))
            z = jnp.where(jnp.isnan(ratio), jnp.nan, safe_divide(jnp.log(safe) * safe, safe_se))
            ratios[name] = Ratio(ratio, se, z=z, df=getattr(joint.df, name, None))
    return EffectFit(status, joint, **(joint.estimates() | ratios))
