"""Columns that decide a response outright, so that their coefficients are infinite."""

import numpy as np

from jaxmom.links import Link


def separates(column: np.ndarray, y: np.ndarray, link: Link) -> bool:
    """Whether a cut of the column puts some response at the ends of the link's range."""
    low, high = link.support
    y = y.reshape(len(y), -1)

    def splits(x: np.ndarray) -> bool:
        last_below = np.where(y < high, x[:, None], -np.inf).max(0)
        return bool((last_below <= np.where(y > low, x[:, None], np.inf).min(0)).any())

    return bool(np.ptp(column) > 0) and (splits(column) or splits(-column))
