"""The estimators as pure JAX functions.

Each works under `jit`, `vmap`, `grad` and `jacfwd`, follows its input's float type, never raises
on values, and returns a frozen pytree with an integer `status`.
"""

from jaxmom._lazy import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "jaxmom.core.published": "published",
        "jaxmom.core.extend": "extend",
        "jaxmom.inference.bootstrap": "Bootstrap",
        "jaxmom.inference.estimate": "Estimate",
        "jaxmom.inference.status": "Status",
        "jaxmom.links": "Link cloglog identity link_expectation log logit probit",
        "jaxmom.classical.gmm": "gmm",
        "jaxmom.classical.matching": "match_moments",
        "jaxmom.classical.families": "fit_family",
        "jaxmom.classical.family": "Family",
        "jaxmom.classical.linear": "regress",
        "jaxmom.classical.conditions": "glm_score instrumental_variables least_squares",
        "jaxmom.classical.efficiency": "efficiency fisher_information relative_efficiency",
        "jaxmom.highdim.plan": "Plan",
        "jaxmom.highdim.preparation": "prepare",
        "jaxmom.highdim.glm.estimator": "glm",
        "jaxmom.highdim.glm.prediction.predictor": "predict predictor",
        "jaxmom.highdim.effects.estimators": "missing_mean treatment_effect",
        "jaxmom.highdim.traits.estimator": "signal_covariance",
        "jaxmom.highdim.covariance.chebyshev.chains": "chain_statistics",
        "jaxmom.highdim.covariance.known": "pair_statistic",
    },
)
