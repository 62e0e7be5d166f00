"""The battery's cells. Each draws one data set, with the truth behind it, from a generator."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

import jaxmom as jm
from benchmarks.calibration import designs
from benchmarks.studies.calibration import draw_response
from benchmarks.studies.designs import draw_coefficients, standardised


class Draw(NamedTuple):
    """A data set. `coef` has the fixed covariates' first, and NaN for any that is not judged.

    Where preparing X is slow, y has a column for each of several replicates, and `coef` a row.
    """

    X: np.ndarray
    y: np.ndarray
    link: str
    coef: np.ndarray
    signal: float | None = None
    options: Mapping = {}


# Outcomes that have nothing to do with X, each with its link.
NOISE = {
    "normal": ("identity", lambda rng, n: rng.standard_normal(n)),
    "lognormal": ("identity", lambda rng, n: rng.lognormal(size=n)),
    "1.5% cases": ("logit", lambda rng, n: 1.0 * (rng.permutation(n) < 0.015 * n)),
    "3% cases": ("logit", lambda rng, n: 1.0 * (rng.permutation(n) < 0.03 * n)),
    "25% cases": ("logit", lambda rng, n: 1.0 * (rng.permutation(n) < 0.25 * n)),
}
STRATEGIES = {
    "Known": lambda rng, p: jm.Known(1.0),
    "Panel": lambda rng, p: jm.Panel(rng.standard_normal((3 * p, p))),
    "SampleSplit": lambda rng, p: jm.SampleSplit(int(rng.integers(2**31))),
    "Chebyshev": lambda rng, p: jm.Chebyshev(degree=1),
}


def link_for(y):
    counts = (y >= 0).all() and (y == y.round()).all() and np.median(y) < 10
    return "identity" if not counts else "logit" if y.max() == 1 else "log"


def noise(rng, design, outcome):
    X, (link, draw) = design(), NOISE[outcome]
    return Draw(X, draw(rng, len(X)), link, np.zeros(X.shape[1]), 0.0)


def permuted(rng, name):
    X, y = designs.table(name)
    return Draw(X, rng.permutation(y), link_for(y), np.zeros(X.shape[1]), 0.0)


def with_strategy(rng, strategy, n, p, outcome):
    """These strategies take the rows to be random, so each replicate has new ones."""
    X = rng.standard_normal((n, p))
    return noise(rng, lambda: X, outcome)._replace(
        options={"covariance": STRATEGIES[strategy](rng, p)}
    )


@functools.cache
def _effects(design, count):
    centred = design() - design().mean(0)
    errors = np.sqrt(np.linalg.inv(centred.T @ centred).diagonal())
    return 4 * errors * (np.arange(len(errors)) < count)


def effects(rng, design, count):
    """A few coefficients of four standard errors each."""
    X, coef = design(), _effects(design, count)
    return Draw(X, X @ coef + rng.standard_normal(len(X)), "identity", coef)


def noisy_group(rng, p, role, n=1000):
    """A null dummy for 5% of the rows, which have five times the noise. Only it is judged."""
    X, group = rng.standard_normal((n, p)), 1.0 * (rng.random(n) < 0.05)
    X[:, 0], coef = (group - 0.05) / np.sqrt(0.05 * 0.95), np.r_[0, np.full(p - 1, np.nan)]
    y = rng.standard_normal(n) * (1 + 4 * group)
    if role == "adjust":
        return Draw(X[:, 1:], y, "identity", coef, options={"adjust": group})
    options = {"covariance": STRATEGIES[role](rng, p)} if role in STRATEGIES else {}
    return Draw(X, y, "identity", coef, options=options)


@functools.cache
def _fitted(name, link):
    """Coefficients near those of the real outcome, scaled to a signal of 1."""
    X, y = designs.table(name)
    Z = standardised(X)
    coef = np.linalg.solve(Z.T @ Z + 0.1 * len(Z) * np.eye(Z.shape[1]), Z.T @ y) / X.std(0)
    index = (X - X.mean(0)) @ coef
    return coef / index.std(), index / index.std()


def from_model(rng, name, kind):
    """An outcome whose mean follows the model exactly."""
    X, link = designs.table(name)[0], "identity" if kind == "unequal" else kind.split()[0]
    coef, index = _fitted(name, link)
    if kind == "unequal":
        y = index + np.exp(index.clip(-3, 3) / 2) * rng.standard_normal(len(X))
    else:
        y = draw_response(rng, link, index + (logit(0.05) if "rare" in kind else -0.5))
    return Draw(X, y, link, coef, len(X) / (len(X) - 1))


def random_coefficients(rng, design, kind, signal):
    X = design()
    coef = draw_coefficients(rng, X, kind, signal, 1)[:, 0]
    return Draw(X, draw_response(rng, "logit", X @ coef - 0.5), "logit", coef, signal)


def normal_rows(rng, n, p, link, signal, intercept, overdispersed=False):
    """New normal rows for each replicate, and dense coefficients."""
    X, coef = rng.standard_normal((n, p)), np.full(p, np.sqrt(signal / p))
    extra = np.log(rng.gamma(2, 0.5, n)) if overdispersed else 0
    return Draw(X, draw_response(rng, link, intercept + X @ coef + extra), link, coef, signal)


def outliers(rng, link):
    """Ten cells of X are set to 100."""
    X, coef = rng.standard_normal((1000, 100)), rng.standard_normal(100) / 10
    X[rng.choice(1000, 10), rng.choice(100, 10)] = 100
    return Draw(X, draw_response(rng, link, X @ coef), link, coef, (X @ coef).var(ddof=1))


def on_wide(rng, name, kind, link, count=200):
    """A signal of 1. A "large" coefficient holds a tenth of it, and is judged alone."""
    X, top = designs.wide(name)

    def unit(coef):
        return coef / (X @ coef).std(0, ddof=1)

    coef = rng.standard_normal((X.shape[1], count))
    if kind == "sparse":
        coef *= rng.random(coef.shape).argsort(0) < 10
    elif kind == "large":
        coef = 3 * unit(coef) + unit(np.eye(len(coef), 1, -(len(coef) // 2)))
    elif "top" in kind:
        k = int(kind.split()[-1])
        leading = unit(top[:, :k] @ rng.standard_normal((k, count)))
        coef = leading + unit(coef) * ("half" in kind)
    coef = unit(coef) * (kind != "none")
    y = draw_response(rng, link, X @ coef - 0.5)
    if kind == "large":
        coef[np.arange(len(coef)) != len(coef) // 2] = np.nan
    return Draw(X, y, link, coef.T, float(kind != "none"))


def confounded(rng, design, link, odds_ratio=2):
    """An exposure in adjust=, whose own index has a correlation of 0.8 with the outcome's."""
    X, effect = design(rng), np.log(odds_ratio)
    own, other = (X @ rng.standard_normal((X.shape[1], 2))).T
    own, other = own / own.std(), other / other.std()
    exposed = 1.0 * (rng.random(len(X)) < expit(0.8 * own + 0.6 * other - 0.5))
    y = draw_response(rng, link, own + effect * exposed - 1)
    coef = np.r_[effect, np.full(X.shape[1], np.nan)]
    return Draw(X, y, link, coef, options={"adjust": exposed})


def stated(rng, strategy, refine, link, signal, n=500, p=600):
    """Normal rows whose Σ is known, or comes from a panel."""
    covariance = dataclasses.replace(STRATEGIES[strategy](rng, p), refine=refine)
    return normal_rows(rng, n, p, link, signal, 0)._replace(options={"covariance": covariance})


def _real(name):
    return lambda: designs.table(name)[0]


def _noise_cells():
    # p = 31 and 32 lie on either side of the switch from the score equations to moments.
    for n, p in [(200, 14), (200, 15), (200, 100), (200, 160), (200, 190), (200, 197)]:
        yield f"normal {n} x {p}", noise, functools.partial(designs.normal, n, p), "normal"
    yield "normal 1000 x 100, 1.5% cases", noise, lambda: designs.normal(1000, 100), "1.5% cases"
    for p, outcome in itertools.product((31, 32, 100), ("lognormal", "3% cases", "25% cases")):
        design = functools.partial(designs.rare_dummies, 1000, p)
        yield f"rare dummies 1000 x {p}, {outcome}", noise, design, outcome
    for outcome in ("lognormal", "3% cases"):
        yield f"NHEFS, {outcome}", noise, _real("NHEFS"), outcome
    for name in ("NHEFS", *designs.TABLES):
        yield f"{name}, permuted", permuted, name
    for strategy in STRATEGIES:
        shapes = [(200, 90 if strategy == "SampleSplit" else 160, "normal")]
        for n, p, outcome in [*shapes, (1000, 100, "1.5% cases")]:
            yield f"{strategy} {n} x {p}, {outcome}", with_strategy, strategy, n, p, outcome


def _effect_cells():
    named = {f"normal 200 x {p}": functools.partial(designs.normal, 200, p) for p in (14, 100, 160)}
    for (name, design), count in itertools.product(
        (named | {"NHEFS": _real("NHEFS")}).items(), (1, 10)
    ):
        yield f"{name}, {count} true", effects, design, count


def _group_cells():
    for p, role in itertools.product((30, 32, 300, 600), ("in X", "adjust")):
        yield f"1000 x {p}, {role}", noisy_group, p, role
    for strategy in STRATEGIES:
        yield f"1000 x 300, {strategy}", noisy_group, 300, strategy


def _model_cells():
    for name, kind in itertools.product(designs.TABLES, ("logit", "logit rare", "log", "unequal")):
        yield f"{name}, {kind}", from_model, name, kind
    for link in ("logit", "identity"):
        yield f"ten outliers in 1000 x 100, {link}", outliers, link


def _count_cells():
    rows = [(100, 1, 2), (100, 4, 0), (400, 1, 0), (400, 4, 0), (400, 1, -1.5)]
    for (p, signal, intercept), extra in itertools.product(rows, (False, True)):
        name = f"1000 x {p}, γ² = {signal}, intercept {intercept}" + ", overdispersed" * extra
        yield name, normal_rows, 1000, p, "log", signal, intercept, extra


def _signal_cells():
    kinds = itertools.product(("dense", "sparse", "top"), (1, 4))
    for (name, X), (kind, signal) in itertools.product(
        designs.standardised_designs().items(), kinds
    ):
        yield f"{name}, {kind}, γ² = {signal}", random_coefficients, lambda X=X: X, kind, signal


def _wide_cells():
    kinds = ("none", "dense", "sparse", "large", "top 2", "top 5", "top 25", "half top 5")
    names = designs.WIDE + designs.HEAVY_TAILED
    for name, link, kind in itertools.product(names, ("identity", "logit"), kinds):
        yield f"{name}, {link}, {kind}", on_wide, name, kind, link


def _exposure_cells():
    named = {
        "normal 600 x 900": lambda rng: rng.standard_normal((600, 900)),
        "wheat": lambda rng: designs.wide("wheat")[0],
    }
    for (name, design), link in itertools.product(named.items(), ("identity", "logit")):
        yield f"{name}, {link}", confounded, design, link


def _square_cells():
    # The default leaves least squares between p = 179 and 180.
    for p, link in itertools.product((100, 179, 180, 197, 203, 400), ("identity", "logit")):
        yield f"normal 200 x {p}, {link}", normal_rows, 200, p, link, 1, 0


def _stated_cells():
    models = [("identity", 1), ("identity", 9), ("logit", 1), ("logit", 9)]
    for strategy, (link, signal), refine in itertools.product(
        ("Known", "Panel"), models, (False, None)
    ):
        name = f"{strategy}, {link}, γ² = {signal}, refine={refine}"
        yield name, stated, strategy, refine, link, signal


GROUPS = {
    "noise": _noise_cells,
    "effects": _effect_cells,
    "group": _group_cells,
    "model": _model_cells,
    "counts": _count_cells,
    "signal": _signal_cells,
    "wide": _wide_cells,
    "exposure": _exposure_cells,
    "square": _square_cells,
    "stated": _stated_cells,
}


def cells(group):
    """From each cell's name to its function of a generator."""
    return {
        name: lambda rng, draw=draw, settings=settings: draw(rng, *settings)
        for name, draw, *settings in GROUPS[group]()
    }
