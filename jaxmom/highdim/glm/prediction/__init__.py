"""Predictions, shrunk by the signal that the moments find."""
