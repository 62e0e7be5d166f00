"""What a plain function of the index turns out to be, from its values."""

import math
from collections.abc import Iterable

import numpy as np

from jaxmom.links.link import Link
from jaxmom.numerics.pytrees import pytree, static

# Wide enough for a logistic tail to vanish, and fine enough to integrate a density.
_GRID = np.linspace(-60, 60, 4801)
_TOLERANCE = 1e-9


@pytree
class _Declared(Link):
    """A user's link, with the properties that the built-in ones declare."""

    support: tuple[float, float] = static(default=Link.support)  # pyright: ignore
    latent_variance: float | None = static(default=None)  # pyright: ignore


def with_properties(link: Link, known: Iterable[Link]) -> Link:
    """The known link that a plain function equals, or else the function with its range declared.

    It reads values, and needs 64-bit mode.
    """
    values = np.asarray(link(_GRID))
    for other in known:
        if np.allclose(values, other(_GRID), rtol=_TOLERANCE, atol=_TOLERANCE**1.5):
            return other
    if not abs(values[0]) < _TOLERANCE:
        return link
    if abs(values[-1] - 1) < _TOLERANCE:
        # φ is the distribution function of the latent error. Sheppard's term undoes the grouping.
        masses, middles = np.diff(values), (_GRID[1:] + _GRID[:-1]) / 2
        variance = masses @ (middles - masses @ middles) ** 2 - (_GRID[1] - _GRID[0]) ** 2 / 12
        return _Declared(link.fn, None, (0.0, 1.0), float(variance))
    rising = values[-1] - values[-2] > _TOLERANCE and values[-1] > 1
    return _Declared(link.fn, None, (0.0, math.inf)) if rising else link
