"""How the design's columns move with each variable, in the rows that margins average over."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmom.host.data.columns import TableRecipe
from jaxmom.host.data.encoders import Encoder
from jaxmom.host.data.terms import FormulaRecipe

# A derivative's step, relative to the variable's size.
_STEP = 1e-6


class Change(NamedTuple):
    """One margin of one encoder's matrix.

    Attributes:
        label: the variable's name, or a level's, as in `site[T.north]`.
        columns: the positions of the columns that move.
        moves: 1 x n x k, their derivatives; or 2 x n x k, what the variable's reference value and
            its other one add to them. None if the one column is the variable itself.
    """

    label: str
    columns: list[int]
    moves: np.ndarray | None = None


def changes(encoder: Encoder, matrix: np.ndarray | None, frame: Any) -> Iterator[Change]:
    """Those of each variable. With no `matrix`, each column is taken as a variable."""
    recipe = encoder.recipe
    if matrix is None:
        yield from (Change(name, [j]) for j, name in enumerate(encoder.names))
    elif isinstance(recipe, FormulaRecipe):
        yield from _Formula(recipe, recipe.typed(frame, None), matrix).changes()
    else:
        table = (
            recipe if isinstance(recipe, TableRecipe) else TableRecipe(dict.fromkeys(encoder.names))
        )
        start = 0
        for width in table.widths.values():
            columns = list(range(start, start := start + width))
            block = matrix[:, columns]
            for j, level in zip(columns, np.eye(width), strict=True):
                yield _column(encoder.names[j], columns, block, level)


def _column(label: str, columns: list[int], block: np.ndarray, level: np.ndarray) -> Change:
    if not _is_binary(block):
        return Change(label, columns)
    return Change(label, columns, np.stack([-block, level - block]))


def _is_binary(values: Any) -> bool:
    return bool(((values == 0) | (values == 1)).all())


@dataclasses.dataclass
class _Formula:
    recipe: FormulaRecipe
    typed: dict[str, pd.Series]
    matrix: np.ndarray

    def changes(self) -> Iterator[Change]:
        recipe = self.recipe
        self.values = recipe.evaluate(self.typed, None)
        self.readers: dict[str, list[str]] = {name: [] for name in recipe.levels}
        for text, factor in recipe.factors.items():
            for name in factor.variables(recipe.levels):
                self.readers[name].append(text)
        steps = {}
        for name, levels in recipe.levels.items():
            if not (columns := recipe.columns_with(self.readers[name])):
                continue
            x = self.typed[name]
            if levels is not None:
                yield from self._contrasts(name, columns, levels, self._with_level)
            elif x.dtype.kind != "f":
                steps |= dict.fromkeys(self.readers[name])
            elif len(columns) == 1 and self.readers[name] == [name] and (name,) in recipe.terms:
                yield _column(name, columns, self.matrix[:, columns], np.ones(1))
            elif _is_binary(x):
                ends = [self._with_variable(name, 0 * x + end) for end in (0, 1)]
                yield Change(name, columns, (np.stack(ends) - self.matrix)[..., columns])
            else:
                held = [text for text in self.readers[name] if self._levels(text)]
                steps |= dict.fromkeys(held)
                if len(held) < len(self.readers[name]):
                    yield Change(name, columns, self._slopes(name, held)[None][..., columns])
        # A step, such as I(age > 65), has no derivative, so it is a variable of its own.
        for text in steps:
            if levels := self._levels(text):
                yield from self._contrasts(
                    text, recipe.columns_with([text]), levels, self._with_step
                )

    def _levels(self, text: str) -> tuple[Any, ...] | None:
        logical = getattr(self.values[text], "dtype", None) == np.dtype(bool)
        return self.recipe.factors[text].categories or ((False, True) if logical else None)

    def _contrasts(self, name: str, columns: list[int], levels: Any, at: Any) -> Iterator[Change]:
        first, *others = ((at(name, level) - self.matrix)[:, columns] for level in levels)
        for level, moved in zip(levels[1:], others, strict=True):
            yield Change(f"{name}[T.{level}]", columns, np.stack([first, moved]))

    def _with_level(self, name: str, level: Any) -> np.ndarray:
        return self._with_variable(
            name, pd.Series([level] * len(self.matrix), dtype=self.typed[name].dtype)
        )

    def _with_step(self, text: str, level: Any) -> np.ndarray:
        old, value = self.values[text], pd.Series([level] * len(self.matrix))
        if hasattr(old, "__formulaic_metadata__"):
            value = type(old)(value, metadata=old.__formulaic_metadata__)
        return self.recipe.matrix(self.values | {text: value}, len(self.matrix))

    def _with_variable(self, name: str, x: pd.Series, held: Any = ()) -> np.ndarray:
        moved = [text for text in self.readers[name] if text not in held]
        values = self.recipe.evaluate(self.typed | {name: x}, None, moved)
        return self.recipe.matrix(self.values | values, len(self.matrix))

    def _slopes(self, name: str, held: list[str]) -> np.ndarray:
        x = self.typed[name]
        size = np.minimum(x, np.ptp(x)) if x.min() > 0 else np.ptp(x)

        def difference(step: float) -> np.ndarray:
            # A spline has no value beyond the fitted range.
            low, high = ((x + side * step * size).clip(x.min(), x.max()) for side in (-1, 1))
            if not np.ptp(x):
                low, high = (x + side * step * max(abs(x.max()), 1) for side in (-1, 1))
            rise = self._with_variable(name, high, held) - self._with_variable(name, low, held)
            return rise / (high - low).to_numpy()[:, None]

        # At a jump, as in np.floor, a wider step gives a smaller slope.
        near, wide = difference(_STEP), difference(4 * _STEP)
        return np.where(abs(near) > 3 * abs(wide), 0, near)
