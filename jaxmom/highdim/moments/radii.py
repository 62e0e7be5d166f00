"""Heavy-tailed rows, modelled as x_i = r_i·z_i with z_i normal and mean(r²) = 1."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.numerics.arrays import keep, matmul, safe_divide, safe_sqrt
from jaxmom.numerics.compilation import stage
from jaxmom.numerics.pytrees import pytree

_NODES = 12


@pytree
class RowNorms:
    """The squared lengths of X's centred, standardised rows.

    Attributes:
        squared: n, on any scale.
        dimension: the degrees of freedom of the chi-square that they would follow for normal
            rows: tr(R)²/tr(R²), where R is the covariance of the standardised row.
        mask: as in `Rows`.
        expected: where Σ is stated, the mean of `squared` that it implies.
    """

    squared: Array
    dimension: Array
    mask: Array | None = None
    expected: Array | None = None

    @property
    def count(self) -> Array | int:
        """n."""
        return len(self.squared) if self.mask is None else self.mask.sum(dtype=self.squared.dtype)

    def relative_variance(self) -> Array:
        """The variance of the squared lengths, over their squared mean."""
        return self.count * (self.squared**2).sum() / (self.squared.sum() ** 2 + 1e-30) - 1

    def radius_variance(self) -> Array:
        """Var(r²): what the lengths vary by, beyond what normal rows would show."""
        # E|x|⁴ = E r⁴·E|z|⁴, and |z|² has relative variance 2/dimension.
        return (1 + self.relative_variance()) / (1 + 2 / (self.dimension + 1e-30)) - 1


@pytree
class Radii:
    """The distribution of r², on a fixed number of nodes.

    Attributes:
        squared: the nodes.
        weights: their probabilities.
    """

    squared: Array
    weights: Array


@stage
def estimate_radii(norms: RowNorms) -> Radii:
    """The radii, with the variation that normal rows would show taken out."""
    observed = keep(norms.mask, safe_divide(norms.squared, norms.squared.sum() / norms.count), 1)
    shrinkage = safe_sqrt(safe_divide(norms.radius_variance(), norms.relative_variance()))
    # Bins of equal width in log r² keep the long tail, which bins of equal count would blur.
    logs = jnp.log(lax.stop_gradient(observed) + 0.05)
    position = safe_divide(logs - logs.min(), logs.max() - logs.min()) * (_NODES - 1)
    bins = jax.nn.one_hot(jnp.round(position).astype(int), _NODES, dtype=observed.dtype)
    members = keep(norms.mask, bins)
    counts = members.sum(0)
    nodes = safe_divide(matmul(1 + shrinkage * (observed - 1), members), counts)
    return Radii(nodes, counts / norms.count)
