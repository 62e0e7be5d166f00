"""One result type, with its tables, rendering, plots and predictions."""
