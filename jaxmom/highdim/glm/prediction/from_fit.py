"""A predictor from a fit alone, with no X: the posterior mean of α, given α̂ and its noise.

The priors are those of `shrinkage`, and the one under which α̂ is likelier is taken. Under the
identity link α̂ holds all that the rows say, and under another it loses what a linear fit does.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.highdim.glm.fit import Outline, Uncertainty
from jaxmom.highdim.glm.prediction.predictor import Predictor
from jaxmom.links import Link
from jaxmom.numerics.arrays import matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.linalg import eigenpairs, inverse_root

# The prior's variances that are tried, in units of the noise.
_GAINS = np.append(0, np.geomspace(1e-5, 1e12, 1024))


@functools.partial(stage, static=(4,))
def predictor_from(
    link: Link, outline: Outline, uncertainty: Uncertainty | None, status: Array, by_score: bool
) -> Predictor:
    """The `Predictor` of one outcome. With a prevalence, it is the population's."""
    if outline.shrunk is not None:
        (alpha, used), missed = outline.shrunk, 0
    else:
        assert uncertainty is not None
        # Near separation a likelihood falls towards 0 far faster than its curvature says. So there
        # α̂ and its noise understate the signal, and the prior holds at least the fit's own.
        least = safe_divide(outline.signal * outline.free, outline.noise) if by_score else 0
        alpha, used, missed = _posterior(outline.alpha, uncertainty.pooled_noise(), least)
    # What is missed within the fit's own Σ, or on new rows if Σ came from these: the larger.
    beyond = outline.noise * used / jnp.maximum(outline.free - used, 1)
    variance = jnp.minimum(jnp.maximum(missed * outline.signal, beyond), outline.signal)
    variance = jnp.where(used > 0, variance, outline.signal)
    fixed = outline.anchor - matmul(outline.loadings, alpha)
    split = len(fixed) - len(outline.returned)
    coef = alpha.at[outline.returned].set(fixed[split:])
    return Predictor(link, coef, fixed[0], fixed[1:split], outline.signal, variance, status)


def _posterior(alpha: Array, noise: Array, least: Array | float) -> tuple[Array, Array, Array]:
    """The posterior mean, its degrees of freedom, and the share of the signal that it misses."""
    variances = noise if noise.ndim == 1 else jnp.diag(noise)
    kept = ((alpha != 0) & (variances > 0)).astype(alpha.dtype)
    count = jnp.maximum(kept.sum(), 1)
    gain = jnp.maximum(safe_divide(alpha**2, variances).sum() / count - 1, 0)
    even = alpha * gain / (1 + gain), count * gain / (1 + gain), 1 / (1 + gain)
    if noise.ndim == 1:
        return even
    root = inverse_root(noise, kept > 0)
    lengths = safe_sqrt((root**2).sum(0))
    root *= safe_divide(1, lengths)[None]
    values, vectors = eigenpairs(matmul(root.T, root))
    values = jnp.where(jnp.arange(len(values)) >= (kept == 0).sum(), jnp.maximum(values, 0), 0)
    rotated = matmul(alpha * lengths, vectors)

    # Each row holds the prior's variances along the eigenvectors: ridge's, then the whitened one's.
    shapes = jnp.stack([values, (values > 0).astype(values.dtype)])
    gains = jnp.maximum(_GAINS.astype(values.dtype), least / count)
    priors = (gains[:, None, None] * shapes[None]).reshape(-1, len(values))
    deviances = (jnp.log1p(priors) + (values * rotated**2)[None] / (1 + priors)).sum(1)
    prior = priors[deviances.argmin()]
    shares = prior / (1 + prior)
    mean = matmul(vectors, shares * rotated) * safe_divide(1, lengths)
    found = mean, shares.sum(), safe_divide(shares.sum(), prior.sum())
    # A bootstrap with few draws leaves the noise singular.
    regular = jnp.isfinite(mean).all()
    return tuple(jnp.where(regular, a, b) for a, b in zip(found, even, strict=True))  # pyright: ignore
