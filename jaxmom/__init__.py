"""Method-of-moments inference in JAX.

This namespace takes arrays, tables, formulas and files, and returns labelled NumPy results.
`jaxmom.core` holds the same estimators as pure JAX functions.
"""

from jaxmom._lazy import lazy_exports

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_exports(
    __name__,
    {
        "jaxmom.core": "core",
        "jaxmom.datasets": "datasets",
        "jaxmom.simulate": "simulate",
        "jaxmom.errors": "EstimationError InputError",
        "jaxmom.host.estimators.glm": "glm",
        "jaxmom.host.estimators.effects": "missing_mean treatment_effect",
        "jaxmom.host.estimators.traits": "signal_covariance",
        "jaxmom.host.estimators.gmm": "gmm match_moments",
        "jaxmom.host.estimators.families": "fit_family",
        "jaxmom.host.estimators.regress": "regress",
        "jaxmom.host.estimators.efficiency": "efficiency fisher_information relative_efficiency",
        "jaxmom.classical.conditions": "glm_score instrumental_variables least_squares",
        "jaxmom.classical.family": "Family",
        "jaxmom.host.files.tables": "read_table",
        "jaxmom.host.loading": "load",
        "jaxmom.host.results.comparison": "compare",
        "jaxmom.host.results.result": "Result",
        "jaxmom.highdim.plan": "Plan",
        "jaxmom.inference.bootstrap": "Bootstrap",
        "jaxmom.inference.estimate": "Estimate",
        "jaxmom.inference.status": "Status",
        "jaxmom.links": "Link",
        "jaxmom.highdim.covariance.known": "Known",
        "jaxmom.highdim.covariance.full_sample": "FullSample",
        "jaxmom.highdim.covariance.sample_split": "SampleSplit",
        "jaxmom.highdim.covariance.panel": "Panel",
        "jaxmom.highdim.covariance.chebyshev.strategy": "Chebyshev",
        "jaxmom.highdim.covariance.spectral.strategy": "Spectral",
    },
)
