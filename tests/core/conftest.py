import jax
import pytest


@pytest.fixture
def strict(x64):
    """An implicit change of type or rank is an error."""
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield
