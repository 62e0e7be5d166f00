from pathlib import Path

import jax
import pytest


@pytest.fixture
def strict(x64):
    """An implicit change of type or rank is an error."""
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(autouse=True)
def room_within_a_module():
    """A whole grid compiles more than `room_to_compile` allows for one module."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()
