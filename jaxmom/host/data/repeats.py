"""Finds copied rows. A copy shares its original's noise, which many columns take for signal."""

import math
from typing import Any

import numpy as np
from jax import Array

from jaxmom.host.resources import computing
from jaxmom.numerics.arrays import array_library
from jaxmom.numerics.blocks import as_matrix, scan_rows, spread_positions, take_columns, take_rows

# Copies that move Q̂ by less than this many standard errors are not looked for.
_HARMLESS = 0.1
# A column, or a half of the columns, identifies the rows if it tells this share of them apart.
_DISTINCT = 0.9
_SCREEN = 32


@computing()
def copied_rows(X: Any, others: np.ndarray) -> np.ndarray:
    """The positions of the copies, if there are enough to matter and chance does not explain them.

    Args:
        X: n x p, as `Inputs` holds it.
        others: n x k, the responses and the fixed covariates.
    """
    (n, p), none = X.shape, np.zeros(0, int)
    # Each copy adds 2·(p/n)·S/ν to Q̂, whose standard error is S·√(2p/nν), with ν = n − p.
    least = _HARMLESS * math.sqrt(n * max(n - p, 1) / (2 * max(p, 1)))
    if p * p <= n:
        return none
    rest = _joined(_hashes(others))
    # Responses that all differ settle it, or else a few columns may, before all of X is read.
    few = _joined(_hashes(X[:, :: -(-p // _SCREEN)])) if isinstance(X, np.ndarray) else np.uint64(0)
    if _repeats(rest).sum() < least or _repeats(rest + 3 * few).sum() < least:
        return none
    X = as_matrix(X)
    halves = np.asarray(scan_rows(_hash_block, X, None, None, dtype=np.float64)[1])
    own = _joined(halves)
    twins, copies = _repeats(own), _repeats(rest + 3 * own)
    if copies.sum() < least:
        return none
    # Where responses are few-valued, rows that only share X agree in some of them by chance.
    if copies.sum() < twins.sum() and not _identifies(rest[~twins]):
        return none
    rich = all(_identifies(half[~twins]) for half in halves.T)
    return np.flatnonzero(copies) if rich or _identifies(_richest_column(X)[~twins]) else none


def _hashes(block: Any) -> Any:
    """n x 2: a 32-bit hash of each half of each row. Integer sums do not depend on their order."""
    xp, p = array_library(block), block.shape[1]
    block = xp.where(block == 0, 0, block).astype(np.float64)
    bits = (np.ascontiguousarray(block) if xp is np else block).view(np.uint32)
    keys = np.random.default_rng(0).integers(2**32, size=(1, 2 * p), dtype=np.uint32) | np.uint32(1)
    mixed = (bits ^ (bits >> 16)) * keys
    halves = xp.split(mixed ^ (mixed >> 15), [p // 2 * 2], axis=1)
    return xp.stack([half.sum(1, dtype=np.uint32) for half in halves], 1)


def _hash_block(block: Array, *_: None) -> tuple[None, Array]:
    return None, _hashes(block)


def _joined(halves: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(halves).view(np.uint64)[:, 0]


def _repeats(keys: np.ndarray) -> np.ndarray:
    """Whether each key has occurred before."""
    repeats = np.ones(len(keys), bool)
    repeats[np.unique(keys, return_index=True)[1]] = False
    return repeats


def _identifies(keys: np.ndarray) -> bool:
    return len(np.unique(keys)) >= _DISTINCT * len(keys)


def _richest_column(X: Any) -> np.ndarray:
    """The column with the most distinct values in a sample of the rows."""
    sample = np.sort(take_rows(X, spread_positions(X, min(X.shape[0], 8 * _SCREEN))), axis=0)
    richest = (sample[1:] != sample[:-1]).sum(0).argmax()
    return np.asarray(take_columns(X, np.array([richest]), np.float64))[:, 0]
