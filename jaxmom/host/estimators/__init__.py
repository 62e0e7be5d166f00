"""The public estimators: each checks its input, calls the core, and describes the result."""
