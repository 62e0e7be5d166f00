"""The choice of a method, from the diagnostics of X."""

import math
from typing import Any, Self

import numpy as np

from jaxmom.highdim.covariance.full_sample import FullSampleDesign
from jaxmom.highdim.glm.estimator import Model, shape_obstacle
from jaxmom.host.diagnostics import Diagnostics, diagnose
from jaxmom.host.estimators.fitting import Prepared
from jaxmom.host.memory import capacity
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.links import Link, log


class Method(str):
    """What a fit used. It reads as text, and its attributes repeat the fit in the core.

    Attributes:
        estimator: "moments", or the name of an estimator for few covariates, such as "score".
        covariance: the strategy's name.
        heavy_tails: whether the correction for heavy-tailed rows was made.
        index_shape: whether the index's distribution was estimated on these rows.
        fixed_columns: the names of the columns of X that were treated as fixed.
        variance: the `Bootstrap`, or None for the closed form.
    """

    estimator: str
    covariance: str
    heavy_tails: bool
    index_shape: bool
    fixed_columns: tuple[str, ...]
    variance: Bootstrap | None

    @classmethod
    def of(
        cls,
        estimator: str,
        strategy: Any,
        heavy_tails: bool = False,
        fixed_columns: tuple[str, ...] = (),
        variance: Bootstrap | None = None,
        index_shape: bool = False,
    ) -> Self:
        """Describes these choices."""
        name, parts = type(strategy).__name__, [estimator]
        if estimator == "moments":
            settings = [
                f"{key} {getattr(strategy, key)}"
                for key in ("seed", "degree")
                if getattr(strategy, key, None) is not None
            ]
            parts.append(f"{name} ({', '.join(settings)})" if settings else name)
        if heavy_tails:
            parts.append("corrected for heavy-tailed rows")
        if index_shape:
            parts.append("corrected for the index's shape (heavy tails, skew)")
        if fixed_columns:
            parts.append(f"with {', '.join(fixed_columns)} treated as fixed")
        if variance is not None:
            parts.append(f"bootstrap ({variance.draws} draws, seed {variance.seed})")
        method = cls(", ".join(parts))
        method.estimator, method.covariance, method.heavy_tails = estimator, name, heavy_tails
        method.fixed_columns, method.variance = fixed_columns, variance
        method.index_shape = index_shape
        return method


def has_few_covariates(prepared: Prepared) -> bool:
    """Whether classical estimators, which suit any X but need p ≪ n, should be the default."""
    # Their bias, of order p/n, stays below their standard error, of order 1/√n, while p ≤ √n.
    design = _narrow_design(prepared, math.sqrt(prepared.inputs.X.shape[0]))
    return design is not None and bool(np.asarray(design.leverage).max() < 0.99)


def prefers_score(prepared: Prepared, link: Link) -> bool:
    """Whether the score equations should be the GLM's default."""
    if has_few_covariates(prepared):
        return True
    # Under the log link the moments hang on the index's upper tail, which no correction finds.
    design = _narrow_design(prepared, prepared.inputs.X.shape[0] / 4) if link.fn is log.fn else None
    return design is not None and not diagnose(prepared, design.row_norms).looks_normal


def _narrow_design(prepared: Prepared, most: float) -> FullSampleDesign | None:
    """The default design, if it has at most `most` independent columns and a copy of X fits."""
    design, inputs = prepared.design, prepared.inputs
    if not prepared.chosen or not isinstance(design, FullSampleDesign):
        return None
    (n, p), fixed = inputs.X.shape, len(inputs.adjust_names)
    narrow = np.count_nonzero(np.asarray(design.variances)) + fixed <= most
    return design if narrow and 8 * n * (p + fixed) * inputs.dtype.itemsize < capacity() else None


def choose_correction(
    prepared: Prepared,
    model: Model,
    diagnostics: Diagnostics,
    heavy_tails: bool | None,
    index_shape: bool | None,
) -> tuple[bool, bool]:
    """`heavy_tails` and `index_shape` for the moment method, where None asks for the default."""
    if index_shape is None:
        n, p = prepared.inputs.X.shape
        # Each outcome has its own p x p posterior, and a few hundred numbers for each row.
        floats = len(prepared.inputs.responses["y"].names) * (
            6 * p * p + min(n, 4096) * (3 * p + 600) + 100 * n
        )
        index_shape = (
            heavy_tails is None
            and not diagnostics.looks_normal
            and shape_obstacle(prepared.design, model, False) is None
            and floats * prepared.inputs.dtype.itemsize < capacity() / 2
        )
    if heavy_tails is None:
        heavy_tails = diagnostics.heavy_tails and not index_shape
    return heavy_tails and not model.link.linear, bool(index_shape)
