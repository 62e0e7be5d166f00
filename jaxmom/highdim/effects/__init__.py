"""Means with missing outcomes, and treatment effects."""
