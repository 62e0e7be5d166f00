"""Two outcomes on one design."""
