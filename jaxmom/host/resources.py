"""The precision, threads and memory of one call."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxmom.errors import InputError

_SINGLE_THREADED = 1000
_LIMITING = threading.Lock()


@contextlib.contextmanager
def computing(dtype: DTypeLike = np.float64, side: float = math.inf) -> Iterator[None]:
    """Sets JAX's precision for this thread, for a job whose largest square matrix has that side.

    After each call, OpenBLAS's threads spin for tens of milliseconds, which halves the speed of
    the products that follow. So a small job gets one of them.
    """
    threads = _one_thread() if side <= _SINGLE_THREADED else contextlib.nullcontext()
    with jax.enable_x64(np.dtype(dtype) == np.float64), threads:
        yield


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """The limit is the whole process's, so one job at a time sets it, and lifts it again."""
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with _controller().limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITING.release()


@functools.cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (JAX factorises with SciPy's LAPACK, which must be loaded first)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@functools.cache
def capacity() -> float:
    """The bytes of memory on JAX's default device, or infinity where the system does not say."""
    statistics = jax.local_devices()[0].memory_stats()
    if statistics and "bytes_limit" in statistics:
        return statistics["bytes_limit"]
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory(needed: float, job: str, advice: str) -> None:
    """Raises `InputError` if `needed` bytes are more than the device has."""
    if needed > capacity():
        raise InputError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory, and this device has "
            f"{capacity() / 1e9:,.1f} GB. {advice}"
        )
