"""An estimator mapped over simulated data sets."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxmom.errors import InputError, require_whole
from jaxmom.inference.estimate import Estimate, check_level
from jaxmom.simulate.designs import LARGEST_SEED, Scenario
from jaxmom.simulate.draws import draw_replicates
from jaxmom.simulate.performance import MonteCarlo, Performance, count_statuses, measure

# Numbers in the X's of one chunk. On a CPU, more would fall out of the cache.
_CPU_CHUNK, _GPU_CHUNK = 2**20, 2**27
# Estimates that may be kept, each with its standard error and limits: 8 GB in all.
_MOST_KEPT = 250_000_000


def monte_carlo(
    estimator: Callable[..., Any],
    design: Scenario,
    replicates: int = 1000,
    *,
    seed: int = 0,
    level: float = 0.95,
    truth: Mapping[str, Any] | None = None,
) -> MonteCarlo:
    """Fits many simulated data sets with `vmap`, in float64, a bounded number at a time.

    Args:
        estimator: a JAX function of one data set, such as `core.glm` or
            `lambda X, y: core.glm(X, y, covariance=Known(1.0))`. It returns a fit or a dict, whose
            entries are `Estimate`s or arrays.
        design: draws the data sets. `design.sample(seed, i)` gives the i-th again.
        replicates: how many there are.
        seed: fixes them.
        level: of the intervals.
        truth: names mapped to true values, in place of the design's. The entries of the
            estimator's result with these names are the ones that are measured.
    """
    replicates = require_whole("replicates", replicates, 1)
    seed = require_whole("seed", seed, 0, LARGEST_SEED)
    check_level(level)
    wanted = design.truth if truth is None else truth
    kept = replicates * sum(np.size(value) for value in wanted.values())
    if kept > _MOST_KEPT:
        raise InputError(
            f"{replicates} replicates need {32e-9 * kept:.0f} GB for their estimates; the limit is "
            "8. Use fewer, or name fewer quantities in truth=."
        )

    def fit(data: Any) -> tuple[dict[str, Any], Any]:
        result = estimator(*data)
        entries = result if isinstance(result, Mapping) else _attributes(result, wanted)
        found = {name: entries[name] for name in wanted if entries.get(name) is not None}
        absent = [name for name in wanted if name not in found]
        if not found or (truth is not None and absent):
            raise InputError(
                f"The estimator's result has no {', '.join(map(repr, absent))}. Return a dict with "
                "such keys, or give truth= for the names that it has."
            )
        return found, entries.get("status")

    estimates, statuses = _map(fit, design, replicates, seed)
    quantities = {
        name: _performance(name, estimates[name], value, level)
        for name, value in wanted.items()
        if name in estimates
    }
    counts = {} if statuses is None else count_statuses(statuses)
    return MonteCarlo(quantities, counts, design.shape, replicates, seed, level)


def _attributes(result: Any, names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(result, name, None) for name in (*names, "status")}


def _map(fit: Callable[[Any], Any], design: Scenario, replicates: int, seed: int) -> Any:
    """Stacks `fit` over the data sets, in NumPy.

    The whole is not jitted: that would compile again for every lambda, and would freeze any
    variable that the lambda refers to. The estimators' own stages are jitted, and shared.
    """
    budget = _CPU_CHUNK if jax.default_backend() == "cpu" else _GPU_CHUNK
    # A power of two, so that studies of different sizes share the stages that ignore n and p.
    most = max(1, min(budget // (design.shape[0] * design.shape[1]), 2 * replicates - 1))
    size = 1 << most.bit_length() - 1
    chunks, pending = [], None
    with jax.enable_x64(True):
        for start in range(0, replicates, size):
            numbers = np.arange(start, start + size, dtype=np.uint32)
            chunks.append(jax.vmap(fit)(draw_replicates(design.model, np.uint32(seed), numbers)))
            # Python prepares one chunk while the last one runs, and gets no further ahead.
            jax.block_until_ready(pending)
            pending = chunks[-1]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:replicates], *chunks)


def _performance(name: str, estimate: Any, truth: Any, level: float) -> Performance:
    values = estimate.value if isinstance(estimate, Estimate) else estimate
    if np.shape(truth) not in ((), values.shape[1:]):
        raise InputError(
            f"The truth of {name!r} has shape {np.shape(truth)}, but its estimate has "
            f"{values.shape[1:]}."
        )
    if not isinstance(estimate, Estimate):
        return measure(truth, values)
    return measure(truth, values, estimate.se, estimate.interval(level))
