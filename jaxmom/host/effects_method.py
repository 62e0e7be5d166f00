"""The choice between the moments and the doubly robust estimator. It never looks at the outcome."""

import math

import numpy as np

from jaxmom.highdim.covariance.full_sample import FullSampleDesign
from jaxmom.highdim.effects.doubly_robust import FEW
from jaxmom.highdim.glm.estimator import Model, fit_design
from jaxmom.host.diagnostics import diagnose
from jaxmom.host.dominance import dominant_columns
from jaxmom.host.estimators.fitting import Prepared
from jaxmom.host.memory import capacity
from jaxmom.links import identity
from jaxmom.numerics.arrays import to_numpy

# Least squares in each arm is unbiased for any X, but grows noisy as p nears the arm's size. These
# are the shares of that size up to which it beats moments whose normal index is in doubt.
_WITH_HEAVY_TAILS, _WITH_DOMINANT_COLUMNS = 0.5, 0.75


def choose_method(
    prepared: Prepared, selected: np.ndarray, fewest: int, binary: bool
) -> tuple[str, dict[str, float]]:
    """The default method, and any columns that were found to break the moments' normal index.

    Args:
        prepared: the design.
        selected: the indicator of being treated or, for a single mean, of being observed.
        fewest: the number of observed outcomes in the smaller arm.
        binary: whether the outcome is 0 or 1, for which a regression needs more rows.
    """
    design, (n, p), share = prepared.design, prepared.inputs.X.shape, math.inf
    fits = 8 * n * p * prepared.inputs.dtype.itemsize <= capacity()
    if prepared.chosen and fits and isinstance(design, FullSampleDesign):
        share = np.count_nonzero(design.variances) / fewest
        if share <= max(fewest**-0.5, FEW):
            return "doubly_robust", {}
        share = math.inf if binary else share
        if share <= _WITH_HEAVY_TAILS and diagnose(prepared, design.row_norms).heavy_tails:
            return "doubly_robust", {}
    dominant = _dominant(prepared, selected)
    return "doubly_robust" if dominant and share <= _WITH_DOMINANT_COLUMNS else "moments", dominant


def _dominant(prepared: Prepared, selected: np.ndarray) -> dict[str, float]:
    if selected.all():
        return {}
    response, model = (
        selected.astype(prepared.inputs.dtype),
        Model(identity, prepared.fixed, np.zeros(0, np.int32)),
    )
    fit = to_numpy(fit_design(prepared.design, model, response, "moments", False, None))
    shares = {} if fit.slopes is None else dominant_columns(prepared, fit, response, identity)
    return {prepared.inputs.names[j]: share for j, share in shares.items()}
