"""Every choice behind a high-dimensional fit, in one record."""

from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxmom.highdim.moments.seam import Strategy
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.links import Link
from jaxmom.numerics.pytrees import pytree, static


@pytree
class Plan:
    """The options of `core.glm` and its kin, which describe the fields. None leaves one open.

    A plan is both hashable and a pytree, so `jit` may close over it, trace it or take it as static.
    It holds no data but a stated Σ: pass `adjust=` and `where=` again with X.
    """

    link: Link | tuple[Link, ...] | None = None
    covariance: Strategy | None = None
    method: str | None = static(default=None)
    heavy_tails: bool | None = static(default=None)
    index_shape: bool | None = static(default=None)
    fixed_columns: tuple[int, ...] | None = static(default=None)
    separated: tuple[int, ...] | None = static(default=None)
    index_mean: ArrayLike | None = None
    covariate_mean: ArrayLike | None = None
    prevalence: ArrayLike | None = None
    binary: bool | None = static(default=None)
    complete: bool | None = static(default=None)
    variance: Bootstrap | None = None

    def given(self, **choices: Any) -> "Plan":
        """This plan, with each of the choices that is not None in place of its own."""
        return Plan(**vars(self) | {k: v for k, v in choices.items() if v is not None})

    def stated(self) -> list[str]:
        """The names of the facts about the population that it states."""
        names = ("index_mean", "covariate_mean", "prevalence")
        return [name for name in names if getattr(self, name) is not None]

    def __hash__(self) -> int:
        return hash(jax.tree.structure(self))

    def __eq__(self, other: object) -> bool:
        (ours, first), (theirs, second) = jax.tree.flatten(self), jax.tree.flatten(other)
        # JAX calls two structures equal whatever their dataclasses' types, but hashes those too.
        if first != second or hash(first) != hash(second):
            return False
        return all(a is b or np.array_equal(a, b) for a, b in zip(ours, theirs, strict=True))
