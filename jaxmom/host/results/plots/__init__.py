"""A result as a figure, or one panel of it."""
