"""What a strategy or a link of your own is built from. docs/architecture.md shows how."""

from jaxmom.highdim.moments.centred import centre_on
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.sampling import (
    assemble_moments,
    influence_terms,
    normal_covariance,
    outer_rows,
)
from jaxmom.highdim.moments.seam import (
    Description,
    Design,
    Influence,
    Moments,
    Statistics,
    Strategy,
)
from jaxmom.numerics.columns import in_memory
from jaxmom.numerics.pytrees import pytree, static

__all__ = [
    "Description",
    "Design",
    "Influence",
    "Moments",
    "RowNorms",
    "Rows",
    "Statistics",
    "Strategy",
    "assemble_moments",
    "centre_on",
    "in_memory",
    "influence_terms",
    "normal_covariance",
    "outer_rows",
    "pytree",
    "static",
]
