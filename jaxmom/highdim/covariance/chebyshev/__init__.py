"""The Chebyshev strategy, and the chain U-statistics behind it."""
