"""A GLM's coefficients, signal and predictions."""
