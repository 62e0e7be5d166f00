"""Refuses a job that cannot fit in memory, before anything is allocated."""

import functools
import math
import os

import jax

from jaxmom.errors import InputError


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
