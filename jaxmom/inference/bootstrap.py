"""Bootstrap settings, and batched draws in bounded memory."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from jaxmom.errors import InputError, require_whole
from jaxmom.numerics.arrays import is_key
from jaxmom.numerics.pytrees import pytree, static

T = TypeVar("T")

# Array elements that one chunk of draws may hold. A pass over a file is dear, so it takes more.
_CHUNK_ELEMENTS, _PASS_ELEMENTS = 2**23, 2**26


def random_key(seed: Array | int) -> Array:
    """A JAX key from an integer seed, or the key itself."""
    if isinstance(seed, jax.Array) and is_key(seed):
        return seed
    if not isinstance(seed, jax.Array) and not hasattr(seed, "__index__"):
        raise InputError(f"seed must be an integer or a JAX key; got {seed!r}.")
    return jax.random.key(seed)


def multinomial_counts(
    key: Array, size: int, dtype: DTypeLike, units: Array | int | None = None
) -> Array:
    """How often each of `size` units is drawn in one resample; the same in 32- and 64-bit mode.

    With `units`, only that many of the first take part.
    """
    picks = jax.random.randint(key, (size,), 0, size if units is None else units, jnp.int32)
    drawn = 1 if units is None else (jnp.arange(size, dtype=jnp.int32) < units).astype(dtype)
    return jnp.zeros(size, dtype).at[picks].add(drawn)


def check_draws(variance: object) -> None:
    """Refuses a bootstrap with too few draws."""
    if isinstance(variance, Bootstrap):
        require_whole("draws", variance.draws, 2)


@pytree
class Bootstrap:
    """Asks for bootstrap standard errors in place of the closed form.

    Attributes:
        draws: the number of replicates.
        seed: an integer or a JAX key. It fixes the result.
    """

    draws: int = static(default=1000)
    seed: Array | int = 0

    def keys(self) -> Array:
        """One key for each draw."""
        return jax.random.split(random_key(self.seed), self.draws)

    def map(self, replicate: Callable[[Array], T], elements: int, streamed: bool = False) -> T:
        """Stacks `replicate(key)` over the draws, in equal chunks so that it compiles once.

        Args:
            replicate: one draw.
            elements: about how many numbers one draw holds.
            streamed: whether a draw reads a file. The loop is then in Python, with larger chunks.
        """
        budget = _PASS_ELEMENTS if streamed else _CHUNK_ELEMENTS
        chunks = -(-self.draws // max(1, budget // elements))
        size = -(-self.draws // chunks)
        numbers = np.minimum(np.arange(chunks * size), self.draws - 1).reshape(chunks, size)
        keys, batch = self.keys()[numbers], jax.vmap(replicate)
        if streamed:
            stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *map(batch, keys))
        else:
            stacked = lax.map(batch, keys)
        return jax.tree.map(lambda x: x.reshape(chunks * size, *x.shape[2:])[: self.draws], stacked)
