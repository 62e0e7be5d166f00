"""Links, and their expectations f_k(λ, γ²) = E φ⁽ᵏ⁾(index) under a normal index."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmom.errors import InputError
from jaxmom.numerics.arrays import add_up, cast, float_type, matmul
from jaxmom.numerics.pytrees import pytree, static
from jaxmom.numerics.quadrature import normal_rule


@pytree
class Link:
    """An increasing, smooth map φ from the index to the response's mean.

    `Link(fn)` wraps `fn(index)`, and `Link(fn, params)` wraps `fn(index, params)`. Every
    estimate can be differentiated with respect to `params`. A subclass may override
    `derivatives` or `expectations` with closed forms.

    Attributes:
        fn: a JAX function of a scalar index.
        params: a pytree of arrays, or None.
    """

    fn: Callable[..., Array] = static()
    params: Any = None

    # The closed interval that a response must lie in.
    support: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    # For a probability: the variance of the error in the model "index + error > 0".
    latent_variance: ClassVar[float | None] = None
    # Whether φ is a straight line, so that the index's distribution does not matter.
    linear: ClassVar[bool] = False
    # What exp(coefficient) is called, if it has a meaning.
    ratio: ClassVar[str | None] = None
    # Quadrature nodes. A link that bends gently reaches full precision with fewer.
    nodes: ClassVar[int] = 160

    @property
    def name(self) -> str:
        """What summaries call the link."""
        return getattr(self.fn, "__name__", "custom").strip("_")

    @property
    def probability(self) -> bool:
        """Whether φ is declared to be a probability."""
        return self.support == (0, 1)

    @property
    def positive(self) -> bool:
        """Whether φ is declared to be a positive mean with no upper limit, as for counts."""
        return self.support == (0, math.inf)

    def require_probability(self, user: str) -> None:
        """Refuses a link that declares itself to be no probability."""
        if self.linear or self.positive:
            raise InputError(
                f"For {user} the link must give a probability, which the {self.name} link does not."
            )

    def __call__(self, index: ArrayLike) -> Array:
        """φ(index), elementwise."""
        return self.derivatives(jnp.asarray(index, float_type(index)), 1)[0]

    def derivatives(self, index: Array, count: int) -> list[Array]:
        """φ, φ′, … at `index`, elementwise: `count` arrays."""
        params = () if self.params is None else (cast(self.params, index.dtype),)
        orders: list[Callable[[Array], Array]] = [lambda x: self.fn(x, *params).astype(x.dtype)]
        while len(orders) < count:
            orders.append(jax.grad(orders[-1]))
        return [jax.vmap(order)(index.ravel()).reshape(index.shape) for order in orders]

    def expectations(self, mean: Array, variance: Array, count: int) -> list[Array]:
        """f₀, f₁, … for arrays `mean` and `variance` of one shape: `count` arrays."""
        return _expectations(count, cast(self, mean.dtype), mean, variance)

    def working_variance(self, mean: Array) -> Array:
        """Up to a factor, the variance of a response with this mean: Bernoulli's, Poisson's or 1.

        Errors start from it, and move to the rows' own variances as far as the data show them.
        """
        ends = [abs(mean - end) for end in self.support if math.isfinite(end)]
        return math.prod(ends, start=jnp.ones_like(mean))

    def squared(self) -> "Link":
        """φ², whose expectation gives the variance of φ(index)."""
        return _Squared(_square, self)

    def variance_floor(self, mean: Array, spread: Array, signal: Array) -> Array | None:
        """A least value for n times the first-order variance of Q̂ − f₁²γ², given m, S and γ².

        Only links whose responses are too heavy-tailed to estimate that variance need one.
        """
        return None


def _square(index: Array, link: Link) -> Array:
    return link.derivatives(index, 1)[0] ** 2


@pytree
class _Squared(Link):
    def derivatives(self, index: Array, count: int) -> list[Array]:
        phi = self.params.derivatives(index, count)
        terms = [
            [math.comb(k, j) * phi[j] * phi[k - j] for j in range(k + 1)] for k in range(count)
        ]
        return [add_up(leibniz) for leibniz in terms]


def _integrate(count: int, link: Link, mean: Array, variance: Array) -> list[Array]:
    nodes, weights = normal_rule(mean, variance, link.nodes)
    return list((jnp.stack(link.derivatives(nodes, count)) * weights[None]).sum(-1))


_expectations = jax.custom_jvp(_integrate, nondiff_argnums=(0,))


@_expectations.defjvp
def _expectations_jvp(count: int, primals: Any, tangents: Any) -> tuple[list[Array], list[Array]]:
    # ∂f_k/∂λ = f_{k+1} and ∂f_k/∂γ² = f_{k+2}/2. Going through √γ² would give NaN at γ² = 0.
    (link, mean, variance), (link_dot, mean_dot, variance_dot) = primals, tangents
    f = _expectations(count + 2, link, mean, variance)
    dots = [f[k + 1] * mean_dot + f[k + 2] * variance_dot / 2 for k in range(count)]
    if jax.tree.leaves(link.params):
        # ∂φ/∂param is a function to integrate in its own right, so it gets the same rule.
        flat, unravel = ravel_pytree(link.params)

        def along(direction: Array) -> list[Array]:
            change = Link(_directional(link.fn), (link.params, unravel(direction)))
            return _expectations(count, change, mean, variance)

        jacobian = jax.vmap(along, out_axes=-1)(jnp.eye(flat.size, dtype=flat.dtype))
        params_dot = ravel_pytree(link_dot.params)[0]
        dots = [dot + matmul(rows, params_dot) for dot, rows in zip(dots, jacobian, strict=True)]
    return f[:count], dots


def _directional(fn: Callable[..., Array]) -> Callable[..., Array]:
    def derivative(index: Array, params: tuple[Any, Any]) -> Array:
        return jax.jvp(lambda point: fn(index, point), params[:1], params[1:])[1]

    return derivative


#: A link, or a JAX function of the index.
LinkLike = Link | Callable[[Array], Array]


def link_expectation(link: Link, order: int, mean: ArrayLike, variance: ArrayLike) -> Array:
    """f_order(λ, γ²) = E φ⁽ᵒʳᵈᵉʳ⁾(index), for index ~ N(mean, variance).

    `mean` and `variance` broadcast. Derivatives of every order hold at variance 0 too.
    """
    mean, variance = jnp.broadcast_arrays(*cast((mean, variance), float_type(mean, variance)))
    return as_link(link).expectations(mean, variance, order + 1)[order]


def as_link(link: Any) -> Link:
    """A `Link` as it is, or a plain function of the index wrapped in one."""
    if isinstance(link, str | tuple):
        raise InputError(f"In the core, a link is a Link or a JAX function; got {link!r}.")
    return link if isinstance(link, Link) else Link(link)
