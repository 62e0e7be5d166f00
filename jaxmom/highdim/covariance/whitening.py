"""A whitened copy of X, for the estimators that suit few covariates."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.covariance.full_sample import FullSampleDesign
from jaxmom.numerics.arrays import matmul
from jaxmom.numerics.blocks import scan_rows


def whitened_rows(design: FullSampleDesign) -> Array:
    """n x (c + p): the basis, then X made orthonormal to it. A column that is left out is 0."""
    shared, basis = (design.centre, design.precision.root), design.basis
    return scan_rows(_whiten, design.X, basis, shared, dtype=basis.dtype, least=2048)[1]


def _whiten(block: Array, basis: Array, shared: Any) -> tuple[None, Array]:
    centre, root = shared
    return None, jnp.concatenate([basis, matmul(centre.residuals(block, basis), root.T)], axis=1)
