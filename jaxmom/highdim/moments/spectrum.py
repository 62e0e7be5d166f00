"""The regression of a response's squared components on the Gram matrix's eigenvalues.

Where α favours no direction, E c² = σ² + q·g. Every weight here is a function of g alone, so exact
eigenpairs and the nodes of a quadrature serve alike.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmom.highdim.moments.forms import Traces
from jaxmom.numerics.arrays import safe_divide, safe_sqrt
from jaxmom.numerics.pytrees import pytree

# Rounds of reweighting, and the largest q/(σ² + q) that the weights assume.
_ROUNDS, LARGEST_SHARE = 5, 0.95


@pytree
class Components:
    """Eigenvalues, and a response along them.

    Attributes:
        values, counts: the eigenvalues, which have mean 1, and how many there are of each.
        nodes, squares: eigenvalues again, and the sum of c² at each, in units of S.
    """

    values: Array
    counts: Array
    nodes: Array
    squares: Array


@pytree
class Line:
    """A fitted regression, in units of S.

    Attributes:
        share: the q/(σ² + q) to which the weights are tuned.
        total, centre, scatter: the weights' sum, and the mean and variance of g under them.
        noise, slope: σ̂² and q̂, which may be negative.
    """

    share: Array
    total: Array
    centre: Array
    scatter: Array
    noise: Array
    slope: Array

    def weights(self, g: Array) -> tuple[Array, Array]:
        """The weights on c² that give the intercept, and the slope."""
        precision = shape_of(self.share, g) ** -2 / self.total
        slope = precision * safe_divide(g - self.centre, self.scatter)
        return precision - self.centre * slope, slope

    @property
    def fitted_share(self) -> Array:
        """q̂/(σ̂² + q̂), within its range."""
        slope = jnp.maximum(self.slope, 0)
        return safe_divide(slope, jnp.maximum(self.noise, 0) + slope)


def shape_of(share: Array, g: Array) -> Array:
    """E c² at these eigenvalues, over its value at 1."""
    return 1 + share * (g - 1)


def fit_line(spectrum: Components) -> Line:
    """Weighted least squares, with weights tuned to a slope one standard error above its estimate.

    Weights tuned to no signal rest on the few top eigenvectors, and would confirm a low estimate
    that those gave by chance.
    """
    g, counts, zero = spectrum.values, spectrum.counts, jnp.zeros((), spectrum.values.dtype)

    def step(share: Array, _: None) -> tuple[Array, Line]:
        precision = counts * shape_of(share, g) ** -2
        total = precision.sum()
        centre = (precision * g).sum() / total
        design = share, total, centre, (precision * (g - centre) ** 2).sum() / total
        weights = Line(*design, zero, zero).weights
        line = Line(*design, *((x * spectrum.squares).sum() for x in weights(spectrum.nodes)))
        found = line.fitted_share
        se = safe_sqrt(2 * (counts * (weights(g)[1] * shape_of(found, g)) ** 2).sum())
        return jnp.minimum(found + se, LARGEST_SHARE), line

    return jax.tree.map(lambda x: x[-1], lax.scan(step, zero + 0.5, length=_ROUNDS)[1])


def adaptation_of(g: Array, counts: Array, weights: Array) -> Array:
    """`Traces.adaptation`: 0 for a flat spectrum, and 1 where the weights sit on g = 0."""
    return 1 + jnp.clip((counts * weights * g**2).sum(), -1, 0)


def traces_of(g: Array, counts: Array, weights: Array, apart: Array | float = 0) -> Traces:
    """The traces of the kernel with these weights, where a share `apart` of S has no weight.

    That leaves q = Q − apart·S, so E c² = (S − Q)·(1 − apart·g) + Q·(1 − apart)·g.
    """
    squared, noise, signal = counts * weights**2, 1 - apart * g, (1 - apart) * g
    lacking = (1 - adaptation_of(g, counts, weights)) * (1 - apart) ** 2
    own, mixed, other = ((squared * x).sum() for x in (noise**2, noise * signal, signal**2))
    return Traces(own, mixed, other, 1 - lacking)
