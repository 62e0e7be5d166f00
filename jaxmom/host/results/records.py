"""The classes that a stored result may hold, by the names that the format gives them.

Their fields are part of the format. To rename or remove one, or to add one with no default, raise
`archive.VERSION` and migrate. The files in tests/data/stored must go on opening.
"""

import functools
import importlib

_MODULES = {
    "classical.fit": "MomentFit SolverState",
    "classical.instruments": "WeakInstruments",
    "highdim.covariance.chebyshev.strategy": "Chebyshev _WeightedNoise",
    "highdim.covariance.full_sample": "FullSample",
    "highdim.covariance.known": "FactorisedKnown",
    "highdim.covariance.panel": "FactorisedPanel",
    "highdim.covariance.sample_split": "SampleSplit _MeanPrecision",
    "highdim.covariance.spectral.slopes": "MixedNoise",
    "highdim.covariance.spectral.strategy": "Spectral",
    "highdim.effects.fit": "EffectFit EffectValues MeanFit MeanValues Ratio",
    "highdim.effects.gains": "Linearity",
    "highdim.effects.overlap": "Overlap",
    "highdim.glm.coefficients": "Coefficients LowRank",
    "highdim.glm.fit": "GLMFit LeadingSignal Outline",
    "highdim.glm.prediction.predictor": "Predictor",
    "highdim.glm.sandwich": "QuadraticTest Sandwich",
    "highdim.glm.separated": "_WithHalfEvents",
    "highdim.index.inversion": "Equation",
    "highdim.index.moment_map": "Correction MomentMap",
    "highdim.index.signal": "Derived SignalTest",
    "highdim.moments.growth": "Growth VarianceRatio",
    "highdim.moments.joint": "Joint",
    "highdim.moments.precision": "Precision",
    "highdim.moments.radii": "Radii",
    "highdim.moments.seam": "Statistics",
    "highdim.moments.unequal": "RowwiseNoise _Dense",
    "highdim.plan": "Plan",
    "highdim.traits.correlation": "Correlation",
    "highdim.traits.estimator": "CovarianceFit CovarianceValues",
    "host.data.columns": "TableRecipe",
    "host.data.encoders": "Encoder",
    "host.data.snps": "Snps",
    "host.data.terms": "FittedFactor FormulaRecipe",
    "host.diagnostics": "Diagnostics",
    "host.migration": "FirstEquation",
    "host.results.margins": "Margins",
    "host.results.model": "FittedModel",
    "host.results.outcomes": "Stacked",
    "host.results.result": "Result",
    "host.results.tables": "Section",
    "inference.bootstrap": "Bootstrap",
    "inference.chi_square": "ChiSquareTest",
    "inference.covariance": "Covariance",
    "inference.estimate": "Estimate Estimates",
    "inference.intervals": "Liability NonNegative Rescaled Share Signal Tested",
}
_PLACES = {
    name.lstrip("_"): (f"jaxmom.{module}", name)
    for module, names in _MODULES.items()
    for name in names.split()
}
_NAMES = {place: name for name, place in _PLACES.items()}


def record_name(cls: type) -> str | None:
    """What the format calls this class, or None if it holds no such one."""
    return _NAMES.get((cls.__module__, cls.__name__))


@functools.cache
def record_class(name: str) -> type:
    """The class that the format calls this. Raises `KeyError` for any other name."""
    module, own = _PLACES[name]
    return getattr(importlib.import_module(module), own)
