"""Simulated data with a known truth, and Monte Carlo studies in one call."""

from jaxmom.simulate.designs import Scenario, glm_design, missing_design, treatment_design
from jaxmom.simulate.performance import MonteCarlo, Performance
from jaxmom.simulate.replicate import monte_carlo

__all__ = [
    "Scenario",
    "MonteCarlo",
    "Performance",
    "glm_design",
    "missing_design",
    "monte_carlo",
    "treatment_design",
]
