"""The poster's designs, each with the true value of what is estimated in it."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmom.errors import InputError, require_whole
from jaxmom.host.data.responses import resolve_link
from jaxmom.links import Link, LinkLike, identity, link_expectation
from jaxmom.numerics.arrays import call_like, cast, float_type
from jaxmom.simulate.draws import (
    INNOVATIONS,
    RESPONSES,
    Covariates,
    Model,
    Regression,
    draw_replicates,
)

# One data set may hold this many numbers: 8 GB in float64.
_MOST_ELEMENTS = 10**9
LARGEST_SEED = 2**32 - 1


@dataclasses.dataclass(frozen=True, eq=False)
class Scenario:
    """A way to draw data sets, and the truth behind them.

    Attributes:
        model: the distribution, as a pytree of NumPy arrays.
        truth: the true values, under the names that the matching fit gives their estimates.
    """

    model: Model
    truth: Mapping[str, Any]

    @property
    def shape(self) -> tuple[int, int]:
        """(n, p)."""
        return self.model.covariates.n, self.model.covariates.p

    @property
    def link(self) -> Link:
        """The link of the response, of being observed, or of being treated."""
        return self.model.response.link

    @property
    def sigma(self) -> Any:
        """Σ, for `Known`: 1.0 for uncorrelated covariates, and otherwise the p x p matrix."""
        correlation, columns = self.model.covariates.correlation, np.arange(self.shape[1])
        return 1.0 if correlation is None else correlation ** abs(columns[:, None] - columns)

    @property
    def covariate_mean(self) -> np.ndarray:
        """μ."""
        return np.full(self.shape[1], self.model.covariates.shift)

    def draw(self, key: Array) -> Any:
        """One data set in JAX's current float type. It works under `jit` and `vmap`."""
        return cast(self.model, float_type()).draw(key)

    def sample(self, seed: int = 0, replicate: int = 0) -> Any:
        """One data set in NumPy float64: (X, y), or (X, treated, y).

        Args:
            seed: fixes the data, whatever JAX's 64-bit mode.
            replicate: which of `monte_carlo`'s data sets with that seed to return.
        """
        numbers = np.array([require_whole("replicate", replicate, 0, LARGEST_SEED)], np.uint32)
        seed = require_whole("seed", seed, 0, LARGEST_SEED)
        with jax.enable_x64(True):
            stacked = draw_replicates(self.model, np.uint32(seed), numbers)
        return jax.tree.map(lambda array: np.array(array)[0], stacked)


def glm_design(
    n: int,
    p: int,
    *,
    signal: float = 1.0,
    link: str | LinkLike = "logit",
    response: str | None = None,
    noise: float | None = None,
    intercept: float | None = None,
    index_mean: float | None = None,
    nonzero: int | None = None,
    covariates: str = "gaussian",
    correlation: float = 0.0,
    shift: float = 0.0,
) -> Scenario:
    """E[y | X] = φ(intercept + αᵀX).

    Args:
        n, p: the rows and columns of X.
        signal: γ² = αᵀΣα.
        link: a name, a `Link` or a JAX function.
        response: "binary", "count" (Poisson) or "continuous" (normal). A built-in link implies it.
        noise: the errors' standard deviation, for a continuous response. The default is 1.
        intercept, index_mean: give at most one. The default is an intercept of 0.
        nonzero: for a sparse α, how many leading coefficients are equal and not 0. By default α is
            dense, with entries spread uniformly about 0. It is the same in every data set.
        covariates: "gaussian", "rademacher" (±1) or "skewed" (exponential), each with variance 1.
        correlation: Σ_jk = correlation^|j − k|.
        shift: every covariate's mean.

    Returns:
        A design whose truth has `coef`, `intercept`, `signal` and `index_mean`, and `heritability`
        for a built-in link other than log.
    """
    law = _covariates(n, p, covariates, correlation, shift)
    link, signal = resolve_link(link), _number("signal", signal, 0)
    coef = _coefficients(law, signal, nonzero, stream=0)
    offset = law.shift * coef.sum()
    if index_mean is None:
        intercept = _number("intercept", 0 if intercept is None else intercept)
    elif intercept is None:
        intercept = _number("index_mean", index_mean) - offset
    else:
        raise InputError("Give intercept or index_mean, not both: each determines the other.")
    response = _response_kind(link, response)
    if noise is not None and response != "continuous":
        raise InputError(f"noise applies to a continuous response, not to a {response} one.")
    sd = _number("noise", 1 if noise is None else noise, 0)
    truth = dict(coef=coef, intercept=intercept, signal=signal, index_mean=intercept + offset)
    unexplained = {"binary": link.latent_variance, "continuous": sd**2 if link.linear else None}
    if unexplained.get(response):
        truth["heritability"] = signal / (signal + unexplained[response])
    return Scenario(Model(law, Regression(link, response, coef, intercept, sd)), truth)


def missing_design(
    selection: Scenario,
    *,
    mean: float = 0.0,
    signal: float = 1.0,
    confounding: float = 0.5,
    noise: float = 1.0,
) -> Scenario:
    """An outcome that is linear in X, and NaN where the response of `selection` is 0.

    Args:
        selection: a `glm_design` with a binary response. It gives X, and who is observed.
        mean: E[y].
        signal: the variance of E[y | X].
        confounding: the correlation of E[y | X] with the index of `selection`.
        noise: the errors' standard deviation.

    Returns:
        A design whose truth has `mean`.
    """
    outcome = _outcome(selection, _number("mean", mean), signal, confounding, noise)
    return Scenario(dataclasses.replace(selection.model, outcomes=(outcome,)), {"mean": mean})


def treatment_design(
    selection: Scenario,
    *,
    effect: float = 1.0,
    heterogeneity: float = 0.0,
    mean: float = 0.0,
    signal: float = 1.0,
    confounding: float = 0.5,
    noise: float = 1.0,
) -> Scenario:
    """An outcome that is linear in X in each arm, where the response of `selection` is treatment.

    Args:
        selection: a `glm_design` with a binary response. It gives X, and who is treated.
        effect: the average effect.
        heterogeneity: the treated outcome's slopes are (1 + heterogeneity) times the control's.
        mean, signal, confounding, noise: of the control outcome, as in `missing_design`.

    Returns:
        A design whose truth has `ate`, `att`, `mean_treated` and `mean_control`. With both
        heterogeneity and covariates that are not Gaussian, `att` has no closed form and is absent.
    """
    mean, effect = _number("mean", mean), _number("effect", effect)
    heterogeneity, law = _number("heterogeneity", heterogeneity), selection.model.covariates
    control = _outcome(selection, mean, signal, confounding, noise)
    treated = _linear(law, control.coef * (1 + heterogeneity), mean + effect, control.noise)
    truth = dict(ate=effect, att=effect, mean_treated=mean + effect, mean_control=mean)
    if heterogeneity and law.distribution != "gaussian":
        del truth["att"]
    elif heterogeneity:
        # By Stein's lemma, the treated rows' mean is μ + Σα·f₁/f₀.
        index = selection.truth["index_mean"], selection.truth["signal"]
        f = [call_like(mean, link_expectation, selection.link, k, *index) for k in (0, 1)]
        shared = _inner(law, selection.truth["coef"], control.coef)
        truth["att"] = float(effect + heterogeneity * shared * f[1] / f[0])
    return Scenario(dataclasses.replace(selection.model, outcomes=(control, treated)), truth)


def _covariates(n: int, p: int, distribution: str, correlation: float, shift: float) -> Covariates:
    n, p = require_whole("n", n, 1), require_whole("p", p, 1)
    if n * p > _MOST_ELEMENTS:
        raise InputError(f"One data set of {n} x {p} needs {8e-9 * n * p:.0f} GB; the limit is 8.")
    _choice("covariates", distribution, INNOVATIONS)
    correlation = _number("correlation", correlation)
    if abs(correlation) >= 1:
        raise InputError(f"correlation must lie strictly between -1 and 1; got {correlation}.")
    return Covariates(n, p, distribution, correlation or None, _number("shift", shift))


def _response_kind(link: Link, response: str | None) -> str:
    if response is not None:
        _choice("response", response, RESPONSES)
        if response == "binary":
            link.require_probability("a binary response")
        return response
    if link.probability:
        return "binary"
    if link.linear or link.positive:
        return "continuous" if link.linear else "count"
    raise InputError(f"With your own link, give response= as one of {', '.join(RESPONSES)}.")


def _inner(law: Covariates, a: np.ndarray, b: np.ndarray) -> float:
    """aᵀΣb, by running Σ's two triangles as filters."""
    if law.correlation is None:
        return float(a @ b)
    from scipy.signal import lfilter

    lower_a, lower_b = lfilter([1], [1, -law.correlation], [a, b])
    return a @ lower_b + b @ lower_a - a @ b


def _coefficients(law: Covariates, signal: float, nonzero: int | None, stream: int) -> np.ndarray:
    if nonzero is None:
        direction = np.random.default_rng(stream).uniform(-1, 1, law.p)
    else:
        direction = (np.arange(law.p) < require_whole("nonzero", nonzero, 1, law.p)).astype(float)
    return direction * math.sqrt(signal / _inner(law, direction, direction))


def _outcome(
    selection: Scenario, mean: float, signal: float, confounding: float, noise: float
) -> Regression:
    model = selection.model if isinstance(selection, Scenario) else None
    if model is None or model.outcomes or model.response.response != "binary":
        raise InputError("selection must be a glm_design with a binary response.")
    law, confounding = model.covariates, _number("confounding", confounding, -1, 1)
    alpha, coef = model.response.coef, _coefficients(law, 1, None, stream=1)
    if alpha.any():
        along = alpha / math.sqrt(_inner(law, alpha, alpha))
        across = coef - _inner(law, coef, along) * along
        if abs(confounding) < 1 and law.p == 1:
            raise InputError("With one covariate, confounding can only be 1 or -1.")
        share = 0 if law.p == 1 else (1 - confounding**2) / _inner(law, across, across)
        coef = confounding * along + math.sqrt(share) * across
    coef = coef * math.sqrt(_number("signal", signal, 0))
    return _linear(law, coef, mean, _number("noise", noise, 0))


def _linear(law: Covariates, coef: np.ndarray, mean: float, noise: float) -> Regression:
    return Regression(identity, "continuous", coef, mean - law.shift * coef.sum(), noise)


def _number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> Any:
    if not isinstance(value, Real) or not math.isfinite(value) or not least <= float(value) <= most:
        limits = "" if math.isinf(least) else f" from {least:g} to {most:g}"
        raise InputError(f"{name} must be a finite number{limits}; got {value!r}.")
    return np.float64(value)


def _choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
