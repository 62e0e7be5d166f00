"""What each method for a mean or an effect hands over, and the result that is made from it."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.effects.fit import EffectFit, MeanFit, effect_fit, mean_fit
from jaxmom.highdim.effects.gains import Linearity
from jaxmom.highdim.effects.overlap import Overlap, Weighting, overlap_of
from jaxmom.highdim.moments.joint import Joint
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.preparation import Prepared
from jaxmom.inference.status import Status, first_failure, first_status
from jaxmom.numerics.compilation import stage


class Solved(NamedTuple):
    """The estimates, before the arms' overlap is judged.

    Attributes:
        unsupported: as `SeenRows` gives it, or None.
    """

    joint: Joint
    status: Array
    weighting: Weighting
    linearity: Linearity | None = None
    unsupported: Array | None = None
    row_norms: RowNorms | None = None


def finish(prepared: Prepared, solved: Solved) -> MeanFit | EffectFit:
    """The result, after one more pass over X for its balance."""
    fixed = prepared.covariates
    parts = [prepared.X] if fixed is None else [fixed.reshape(len(fixed), -1), prepared.X]
    overlap = overlap_of(parts, prepared.rows, solved.weighting, solved.unsupported)
    fit = _judge(solved.joint, solved.status, overlap)
    extra = {"linearity": solved.linearity, "row_norms": solved.row_norms}
    return dataclasses.replace(fit, overlap=overlap, **extra)


@stage
def _judge(joint: Joint, status: Array, overlap: Overlap) -> MeanFit | EffectFit:
    lacking = overlap.extrapolated
    verdict = first_status(
        (lacking[-1], Status.EXTRAPOLATED), (lacking[0], Status.ATE_EXTRAPOLATED)
    )
    status, hidden = jnp.where(status == Status.OK, verdict, status), overlap.gaps.all(0).any()
    if len(lacking) == 1:
        refused = first_status((hidden & (status <= Status.SATURATED), Status.NOT_IDENTIFIED))
        return mean_fit(joint, first_failure(status, refused))
    return effect_fit(joint.replace(hidden, mean_treated=jnp.nan, mean_control=jnp.nan), status)
