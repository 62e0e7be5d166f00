"""Encoders, which turn new rows into the columns that a fit used."""

import dataclasses
import os
import warnings
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from jaxmom.errors import InputError
from jaxmom.host.data.matching import by_labels_of, match_rows
from jaxmom.host.data.parts import (
    Part,
    RowLabels,
    as_part,
    exactly,
    has_ids,
    is_file,
    is_frame,
    require_finite,
    to_host,
)
from jaxmom.host.names import listed, numbered, require_columns

if TYPE_CHECKING:
    import pandas as pd

    from jaxmom.host.data.snps import Snps


class Recipe(Protocol):
    """How a table's columns become a matrix."""

    @property
    def levels(self) -> Mapping[str, tuple[Any, ...] | None]:
        """The table's columns that it reads, each with its categories or None."""
        ...

    def columns_of(self, term: str) -> list[int]:
        """The matrix's columns for a term or, failing that, for the terms that read a variable."""
        ...

    def __call__(self, frame: "pd.DataFrame", rows: RowLabels) -> np.ndarray:
        """The matrix, from a DataFrame of those columns whose rows have these labels."""
        ...


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Gives the fitted columns for new rows.

    Attributes:
        names: the matrix's column names.
        recipe: how a table becomes that matrix, or None if the fit's columns had no names.
        snps: for a fit to a PLINK file, what its columns are.
    """

    names: tuple[str, ...]
    recipe: Recipe | None = None
    snps: "Snps | None" = None

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns that it reads from a table."""
        return self.names if self.recipe is None else tuple(self.recipe.levels)

    def __call__(self, new_rows: Any, what: str = "X") -> Any:
        """The m x p matrix. Columns are matched by name, if both they and the fit's have any."""
        part = new_rows if isinstance(new_rows, Part) else as_part("X", opened(new_rows))
        values, width = part.values, len(self.names)
        rows = values.index if part.labelled else None
        if values.shape[0] == 0:
            raise InputError(f"{what} has no rows.")
        if is_file(values):
            values = self._from_file(values)
        elif not is_frame(values) and self.sources != self.names:
            raise InputError(
                "The fit built its columns from a table, so pass new rows as a DataFrame."
            )
        if is_frame(values):
            from jaxmom.host.data.columns import TableRecipe, select_columns

            named = self.recipe is not None or set(self.names) <= set(values.columns)
            values = select_columns(values, self.sources) if named else values
            values = (self.recipe or TableRecipe(dict.fromkeys(values.columns)))(values, rows)
        if len(values.shape) == 1:
            values = values.reshape((-1, 1) if width == 1 else (1, -1))
        if values.shape[1] != width:
            raise InputError(f"{what} has {values.shape[1]} columns, but the fit had {width}.")
        require_finite(values, self.names, rows, "The covariate")
        return values

    def _from_file(self, source: Any) -> Any:
        theirs = getattr(source, "names", None)
        if self.snps is not None and has_ids(source):
            source = self.snps.match(source, self.names)
        elif self.sources != self.names:
            require_columns(self.sources, getattr(source, "own_columns", ()))
            return source.table(self.sources)
        elif theirs and self.recipe is not None and getattr(source, "index", None) is not None:
            require_columns(self.names, theirs)
            positions = {name: j for j, name in enumerate(theirs)}
            source = source.take(np.array([positions[name] for name in self.names]), axis=1)
        for note in getattr(source, "notes", []):
            warnings.warn(note, stacklevel=2)
        return source.loaded() if theirs else source


def opened(value: Any) -> Any:
    """The matrix or the table in a file, or else `value` itself."""
    if not isinstance(value, str | os.PathLike):
        return value
    from jaxmom.host.files.matrices import open_matrix

    return open_matrix(value)


def new_parts(
    encoders: Mapping[str, Encoder], X: Any, adjust: Any, optional: bool = False
) -> dict[str, Part]:
    """New rows for each of the encoders, in the order of X's.

    Args:
        encoders: by role. All but "adjust" read X.
        X, adjust: as the user gave them. A table X may hold the fixed covariates too.
        optional: whether fixed covariates may be absent or unasked for, for the caller to judge.
    """
    first, encode = as_part("X", opened(X)), encoders.get("adjust")
    parts, values = {role: first for role in encoders if role != "adjust"}, first.values
    if adjust is None and encode is not None and encode.recipe is not None:
        if is_frame(values) and (set(encode.sources) <= set(values.columns) or not optional):
            return parts | {"adjust": first}
        if set(encode.sources) <= set(getattr(values, "own_columns", ())):
            adjust = values.table(encode.sources)
    if (adjust is None) != (encode is None) and not optional:
        raise InputError(
            "adjust= was given, but the fit has no fixed covariates."
            if encode is None
            else f"The fit adjusted for {listed(encode.names)}. Pass their new values as adjust=."
        )
    if adjust is None:
        return parts
    if has_ids(values) and (is_frame(adjust) or is_paths(adjust) or isinstance(adjust, dict)):
        from jaxmom.host.data.people import people_table

        adjust = people_table(adjust, values)
    fixed = as_part("adjust", opened(adjust))
    if first.labelled and fixed.labelled and is_frame(fixed.values):
        fixed = match_rows([first, Part("adjust", by_labels_of(fixed.values, first), True)])[0][1]
    return parts | {"adjust": fixed}


def is_paths(value: Any) -> bool:
    """Whether `value` is a path, or a list of paths and tables."""
    items = value if isinstance(value, list | tuple) and value else [value]
    return all(isinstance(item, str | os.PathLike) or is_frame(item) for item in items)


def new_matrices(
    encoders: Mapping[str, Encoder], X: Any, adjust: Any, what: str = "X", optional: bool = False
) -> dict[str, Any]:
    """The matrix for each encoder, from the arguments of `new_parts`. Messages call X `what`.

    An array for `regress` holds the endogenous columns last.
    """
    parts = new_parts(encoders, X, adjust, optional)
    if "endogenous" in parts and "X" in parts and not is_frame(values := parts["X"].values):
        blocks = np.split(np.atleast_2d(to_host(values)), [len(encoders["X"].names)], axis=1)
        parts = {role: Part(role, x) for role, x in zip(("X", "endogenous"), blocks, strict=True)}
    matrices = {
        role: encoders[role](part, what if role == "X" else role)
        for role, part in parts.items()
        if role in encoders
    }
    if "adjust" in matrices:
        count, fixed = (matrices[role].shape[0] for role in ("X", "adjust"))
        if count != fixed:
            raise InputError(f"X has {count} rows, but adjust has {fixed}.")
    return matrices


def encode_part(part: Part, rows: RowLabels, without: Collection[str] = ()) -> tuple[Any, Encoder]:
    """A part's matrix, and its encoder. A formula's columns named in `without` are left out."""
    values, recipe, snps = part.values, None, None
    if len(values.shape) == 2 and values.shape[1] == 0:
        raise InputError(f"{part.role} has no columns to use as covariates.")
    if part.terms is not None:
        from jaxmom.host.data.terms import fit_formula

        values, names, recipe = fit_formula(part.terms, values, rows, without)
    elif is_frame(values):
        from jaxmom.host.data.columns import TableRecipe

        recipe = TableRecipe.learn(values, rows)
        values, names = recipe(values, rows), recipe.names
    elif is_file(values):
        names = getattr(values, "names", None) or numbered("x", values.shape[1])
        values = values.loaded() if hasattr(values, "loaded") else values
        if part.labelled:
            from jaxmom.host.data.columns import TableRecipe
            from jaxmom.host.data.snps import Snps

            recipe = TableRecipe(dict.fromkeys(names))
            snps = Snps.of(part.values) if has_ids(part.values) else None
    else:
        with exactly(values):
            values = values[:, None] if values.ndim == 1 else values
        names = numbered("x" if part.role == "X" else part.role, values.shape[1])
    return values, Encoder(names, recipe, snps)
