"""Bias and coverage of means and treatment effects under a stated strategy or method.

python -m benchmarks.studies.effects [PART ...] [N]

The parts are normal, strategies, missing, binary and few. N is the number of replicates.
"""

import dataclasses
import sys

import jax
import numpy as np
from scipy.special import expit

import jaxmom as jm
from benchmarks.studies.calibration import covers, header, row
from jaxmom import core

NODES, MASSES = np.polynomial.hermite_e.hermegauss(60)
MASSES = MASSES / MASSES.sum()


@dataclasses.dataclass(frozen=True)
class Scenario:
    """Normal covariates with mean 1, of which three directions matter.

    The treatment's index is U. The outcome's has correlation `confounding` with it, and is half as
    strong again under treatment. `lost` holds the loadings, on U and on the rest of the outcome's
    index, of the log odds that the outcome is observed.
    """

    n: int
    p: int
    signal: float = 1.0
    offset: float = -0.3
    confounding: float = 0.6
    outcome: tuple[float, float] = (10.0, 2.0)
    binary: bool = False
    lost: tuple[float, float] | None = None

    def propensity(self, u):
        return expit(self.offset + self.signal**0.5 * u)

    def means(self, u, v):
        index = self.confounding * u + (1 - self.confounding**2) ** 0.5 * v
        intercept, effect = self.outcome
        both = intercept + effect + 1.5 * index, intercept + index
        return [expit(x) for x in both] if self.binary else both

    def truth(self):
        u, v, mass = NODES[:, None], NODES[None], np.outer(MASSES, MASSES)
        (treated, control), chance = self.means(u, v), mass * self.propensity(u)
        high, low = (mass * treated).sum(), (mass * control).sum()
        att = (chance * (treated - control)).sum() / chance.sum()
        ratios = {"risk_ratio": high / low, "odds_ratio": high * (1 - low) / (low * (1 - high))}
        return {"mean": high, "ate": high - low, "att": att} | (ratios if self.binary else {})

    def draw(self, rng):
        Z = rng.standard_normal((self.n, self.p), np.float32).astype(float)
        half = self.p // 2
        u, v = (part.sum(1) / part.shape[1] ** 0.5 for part in (Z[:, :half], Z[:, half:]))
        treated = rng.random(self.n) < self.propensity(u)
        y = np.where(treated, *self.means(u, v))
        y = rng.random(self.n) < y if self.binary else y + rng.standard_normal(self.n)
        if self.lost is not None:
            chance = expit(1 + self.lost[0] * u + self.lost[1] * v)
            y = np.where(rng.random(self.n) < chance, y, np.nan)
        return Z + 1, treated.astype(float), y.astype(float)


def repeat(fit, draw, replicates):
    """The fits of many data sets, stacked."""
    rng = np.random.default_rng(0)
    fits = [jax.tree.map(np.asarray, fit(*draw(rng))) for _ in range(replicates)]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *fits)


def measures(estimate, truth):
    """Bias over the standard deviation, the mean standard error over it, and coverage."""
    sd = (estimate.value - truth).std()
    bias, ratio = (estimate.value - truth).mean() / sd, (estimate.se**2).mean() ** 0.5 / sd
    return f"{bias:+.2f}", f"{ratio:.2f}", f"{covers(estimate, truth).mean():.3f}"


def effects(scenario, replicates, **options):
    observed = True if scenario.lost is None else None
    options = {"observed": observed, "binary": scenario.binary} | options
    return repeat(lambda *data: core.treatment_effect(*data, **options), scenario.draw, replicates)


COLUMNS = ("Bias / sd", "se / sd", "Coverage")
SHAPES = {
    "Known": (500, 600),
    "FullSample, p/n = 0.1": (800, 80),
    "FullSample, p/n = 0.5": (500, 250),
}


def strategy(label):
    return jm.Known(1.0) if label == "Known" else jm.FullSample()


def normal(replicates=1500):
    header("Σ", "n x p", "Estimate", *COLUMNS, "sd", "Naive bias / sd")
    for label, shape in SHAPES.items():
        scenario, covariance = Scenario(*shape), strategy(label)

        def fit(X, treated, y, covariance=covariance):
            seen = np.where(treated == 1, y, np.nan)
            effect = core.treatment_effect(X, treated, y, observed=True, covariance=covariance)
            return core.missing_mean(X, seen, covariance=covariance), effect

        mean, effect = repeat(fit, scenario.draw, replicates)
        for name, truth in scenario.truth().items():
            fits = mean if name == "mean" else effect
            estimate = getattr(fits, name)
            sd = estimate.value.std()
            naive = f"{(fits.naive.value.mean() - truth) / sd:+.1f}"
            row(label, "{} x {}".format(*shape), name, *measures(estimate, truth), sd, naive)


def strategies(replicates=300):
    header("Strategy", "n x p", "Estimate", *COLUMNS, "sd")
    panel = lambda rng: jm.Panel(rng.standard_normal((400, 100)))  # noqa: E731
    cases = [
        ((500, 100), lambda _: jm.FullSample()),
        ((500, 100), lambda _: jm.SampleSplit()),
        ((500, 100), panel),
        ((300, 360), lambda _: jm.Chebyshev(degree=1, spectrum=(0.7, 1.4))),
        ((300, 360), lambda _: jm.Spectral()),
    ]
    for shape, make in cases:
        scenario = Scenario(*shape)
        fits = repeat(
            lambda covariance, *data: core.treatment_effect(
                *data, observed=True, covariance=covariance
            ),
            lambda rng, make=make, scenario=scenario: (make(rng), *scenario.draw(rng)),
            replicates,
        )
        label = type(make(np.random.default_rng(0))).__name__
        for name in ("ate", "att"):
            estimate = getattr(fits, name)
            shown = measures(estimate, scenario.truth()[name])
            row(label, "{} x {}".format(*shape), name, *shown, estimate.value.std())


def missing(replicates=500):
    header("Σ", "Observed more often with", "Estimate", *COLUMNS)
    reasons = {"the outcome": (0.6, 0.8), "less treatment": (-1.0, 0.0)}
    for label in ("Known", "FullSample, p/n = 0.1"):
        for reason, lost in reasons.items():
            scenario = Scenario(*SHAPES[label], lost=lost)
            fits = effects(scenario, replicates, covariance=strategy(label))
            for name in ("ate", "att"):
                row(label, reason, name, *measures(getattr(fits, name), scenario.truth()[name]))


def binary(replicates=500):
    header("n x p", "Control risk", "Outcome model", "Estimate", *COLUMNS)
    for shape, intercept in (((500, 600), -0.5), ((800, 80), -0.5), ((4000, 20), -3.0)):
        scenario = Scenario(
            *shape, signal=2.0, confounding=0.9, outcome=(intercept, 0.7), binary=True
        )
        truth, covariance = scenario.truth(), strategy("Known" if shape[1] > shape[0] else "")
        for curved in (False, True):
            fits = effects(scenario, replicates, covariance=covariance, binary=curved)
            start = "{} x {}".format(*shape), f"{truth['mean'] - truth['ate']:.2f}"
            for name in ("ate", "att", "risk_ratio", "odds_ratio")[: 4 if curved else 2]:
                estimate, model = getattr(fits, name), "probit" if curved else "linear"
                row(*start, model, name, *measures(estimate, truth[name]))


def few(replicates=400):
    header("n x p", "Outcome", "Method", *COLUMNS, "sd")
    outcomes = {
        "continuous": {},
        "continuous, 30% lost": {"lost": (0.6, 0.8)},
        "binary": {"binary": True, "outcome": (-0.5, 0.7)},
        "binary, rare": {"binary": True, "outcome": (-3.5, 0.7)},
    }
    for shape in ((100, 6), (500, 20)):
        for label, options in outcomes.items():
            scenario = Scenario(*shape, **options)
            for method in ("doubly_robust", "moments"):
                ate = effects(scenario, replicates, method=method).ate
                shown = measures(ate, scenario.truth()["ate"])
                row("{} x {}".format(*shape), label, method, *shown, ate.value.std())


def main(*parts):
    """Runs the parts that the command line names, or all, with any number there as replicates."""
    jax.config.update("jax_enable_x64", True)
    replicates = [int(word) for word in sys.argv[1:] if word.isdigit()]
    for part in [part for part in parts if part.__name__ in sys.argv] or parts:
        part(*replicates)
        print()


if __name__ == "__main__":
    main(normal, strategies, missing, binary, few)
