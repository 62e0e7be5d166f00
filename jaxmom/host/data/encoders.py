"""Encoders, which turn new rows into the columns that a fit used."""

import dataclasses
import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from jaxmom.errors import InputError
from jaxmom.host.data.parts import (
    Part,
    RowLabels,
    as_part,
    exactly,
    is_file,
    is_frame,
    require_finite,
)
from jaxmom.host.names import numbered

if TYPE_CHECKING:
    import pandas as pd


class Recipe(Protocol):
    """How a table's columns become a matrix."""

    @property
    def sources(self) -> tuple[str, ...]:
        """The table's columns that it reads."""
        ...

    def __call__(self, frame: "pd.DataFrame", rows: RowLabels) -> np.ndarray:
        """The matrix, from a DataFrame of the `sources` whose rows have these labels."""
        ...


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Gives the fitted columns for new rows.

    Attributes:
        names: the matrix's column names.
        recipe: how a table becomes that matrix, or None if the fit was given an array.
    """

    names: tuple[str, ...]
    recipe: Recipe | None = None

    def __call__(self, new_rows: Any) -> Any:
        """The m x p matrix. A table is matched by column name, and an array by position."""
        if isinstance(new_rows, str | os.PathLike):
            from jaxmom.host.files.matrices import open_matrix

            new_rows = open_matrix(new_rows)
        part = as_part("X", new_rows)
        values, width = part.values, len(self.names)
        rows = values.index if part.labelled else None
        if is_file(values):
            if self.names not in (getattr(values, "names", None), numbered("x", width)):
                raise InputError("The file's columns are not those of the fit, in the same order.")
        elif is_frame(values):
            from jaxmom.host.data.columns import TableRecipe, select_columns

            recipe = self.recipe or TableRecipe(dict.fromkeys(values.columns))
            values = recipe(select_columns(values, recipe.sources), rows)
        elif self.recipe is not None and self.recipe.sources != self.names:
            raise InputError(
                "The fit built its columns from a table, so pass new rows as a DataFrame."
            )
        if len(values.shape) == 1:
            values = values.reshape((-1, 1) if width == 1 else (1, -1))
        if values.shape[1] != width:
            raise InputError(
                f"The new rows have {values.shape[1]} columns, but the fit had {width}."
            )
        require_finite(values, self.names, rows, "The covariate")
        return values


def encode_part(part: Part, rows: RowLabels, without: Collection[str] = ()) -> tuple[Any, Encoder]:
    """A part's matrix, and its encoder. A formula's columns named in `without` are left out."""
    values, recipe = part.values, None
    if len(values.shape) == 2 and values.shape[1] == 0:
        raise InputError(f"{part.role} has no columns to use as covariates.")
    if part.terms is not None:
        from jaxmom.host.data.formulas import fit_formula

        values, names, recipe = fit_formula(part.terms, values, rows, without)
    elif is_frame(values):
        from jaxmom.host.data.columns import TableRecipe

        recipe = TableRecipe.learn(values, rows)
        values, names = recipe(values, rows), recipe.names
    elif is_file(values):
        names = getattr(values, "names", None) or numbered("x", values.shape[1])
        values = values.loaded() if hasattr(values, "loaded") else values
    else:
        with exactly(values):
            values = values[:, None] if values.ndim == 1 else values
        names = numbered("x" if part.role == "X" else part.role, values.shape[1])
    return values, Encoder(names, recipe)
