"""What the speed benchmarks share.

Each module beside this one defines `CASES`, a dict from a label to a function that builds the
inputs and returns a `Case`. `python -m benchmarks.speed` runs each case in a fresh process.
"""

import dataclasses
import time
from collections.abc import Callable

import jax


@dataclasses.dataclass
class Case:
    """One job, with what to compare it with.

    Attributes:
        run: does the job once. Its first call must be the first that compiles anything for it.
        limit: the unavoidable work, by name, such as {"read": ...}.
        peers: other tools doing the same job, by name.
    """

    run: Callable[[], object]
    limit: dict[str, Callable[[], object]] = dataclasses.field(default_factory=dict)
    peers: dict[str, Callable[[], object]] = dataclasses.field(default_factory=dict)


def once(job):
    """The seconds that one call takes, waiting for any JAX arrays that it returns."""
    start = time.perf_counter()
    jax.block_until_ready(job())
    return time.perf_counter() - start


def warm(job, budget=1.5):
    """The least time of repeated calls. A job slower than `budget` seconds runs only once."""
    times = [once(job)]
    while sum(times) < budget and len(times) < 200:
        times.append(once(job))
    return min(times)
