"""A `Plan` in words."""

from collections.abc import Sequence
from typing import Self

from jaxmom.highdim.moments.seam import label_of
from jaxmom.highdim.plan import Plan
from jaxmom.inference.bootstrap import Bootstrap


class Method(str):
    """What a fit used. It reads as text. `fit.plan` repeats the fit in the core.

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
    def stored(cls, text: str, **attributes: object) -> Self:
        """One that was described before."""
        method = cls(text)
        for name in cls.__annotations__:
            setattr(method, name, attributes[name])
        return method

    @classmethod
    def of(cls, plan: Plan, names: Sequence[str]) -> Self:
        """Describes a plan whose choices are all made, for columns with these names."""
        assert plan.method is not None and plan.covariance is not None
        label, variance = label_of(plan.covariance), plan.variance
        fixed = tuple(names[j] for j in plan.fixed_columns or ())
        parts = {
            plan.method: True,
            label: plan.method == "moments",
            "refined": getattr(plan.covariance, "refine", None),
            "corrected for heavy-tailed rows": plan.heavy_tails,
            "corrected for the index's shape (heavy tails, skew)": plan.index_shape,
            f"with {', '.join(fixed)} treated as fixed": fixed,
            variance and f"bootstrap ({variance.draws} draws, seed {variance.seed})": variance,
        }
        method = cls(", ".join(text for text, holds in parts.items() if holds))
        method.estimator, method.covariance = plan.method, label.partition(" (")[0]
        method.heavy_tails, method.index_shape = bool(plan.heavy_tails), bool(plan.index_shape)
        method.fixed_columns, method.variance = fixed, variance
        return method
