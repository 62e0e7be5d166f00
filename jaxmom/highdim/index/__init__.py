"""The index's distribution: the moment map, its inverse and the signal."""
