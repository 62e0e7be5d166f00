"""The steps that every estimand shares: from X and a strategy to the moments."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxmom.highdim.covariance.full_sample import FullSample
from jaxmom.highdim.covariance.spectral import Spectral
from jaxmom.highdim.moments.bootstrap import bootstrap_moments
from jaxmom.highdim.moments.rows import Fixed, fixed_covariates
from jaxmom.highdim.moments.seam import Design, Moments, Strategy
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.numerics.arrays import float_type
from jaxmom.numerics.blocks import Matrix


def default_strategy(X: Matrix, covariates: Any = None) -> Strategy:
    """The strategy that the shapes call for when Σ is unknown."""
    n, p = X.shape
    fixed = 0 if covariates is None else covariates.size // n
    return FullSample() if p + fixed <= n - 3 else Spectral()


def working_type(X: Matrix, *responses: Any) -> Any:
    """The float type to compute in: X's, or the responses' if X holds integers."""
    return float_type(X) if jnp.issubdtype(X.dtype, jnp.floating) else float_type(*responses)


def prepare(X: Matrix, strategy: Strategy, covariates: Any, dtype: Any) -> tuple[Fixed, Design]:
    """The work on X and the fixed covariates, which may be None."""
    if covariates is not None and not strategy.adjusts:
        raise ValueError(
            f"{type(strategy).__name__} cannot adjust for fixed covariates. "
            "Use Known, FullSample or Spectral."
        )
    fixed = fixed_covariates(X.shape[0], covariates, dtype)
    return fixed, strategy.prepare(X, fixed.basis)


def estimate_moments(design: Design, W: Array, variance: Bootstrap | None) -> Moments:
    """The moments of W (n x K), with the closed-form covariance or a bootstrap's."""
    return design.moments(W) if variance is None else bootstrap_moments(design, W, variance)
