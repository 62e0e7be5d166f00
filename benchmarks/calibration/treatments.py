"""The battery's cells for effects and means, beside least squares and DoubleML."""

import functools
import itertools
import sys
import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import expit

import jaxmom as jm
from benchmarks.calibration import designs
from benchmarks.studies.designs import draw_coefficients
from benchmarks.studies.effects import Scenario

# DoubleML is slow, so it sees only the first of a cell's data sets.
PEER_REPLICATES = 50


class Trial(NamedTuple):
    """A data set, with the true effects. Without a treatment, the truth is the mean."""

    X: np.ndarray
    treated: np.ndarray | None
    y: np.ndarray
    truth: dict


def _sample(rng, name):
    whole = designs.study(name)
    rows = rng.choice(len(whole[0]), designs.STUDIES[name][-1], replace=False)
    return [x[rows] for x in whole]


def randomised(rng, name, share):
    """The real outcome, and an effect of half its standard deviation."""
    X, _, y, _ = _sample(rng, name)
    treated, effect = (
        1.0 * (rng.permutation(len(y)) < share * len(y)),
        designs.study(name)[2].std() / 2,
    )
    return Trial(X, treated, y + effect * treated, {"ate": effect, "att": effect})


@functools.cache
def _linear_fit(name):
    X, _, y, _ = designs.study(name)
    slopes = np.linalg.lstsq(X - X.mean(0), y)[0]
    return slopes, (y - X @ slopes).std()


def observational(rng, name, varying):
    """The real treatment, and the real outcome's linear fit. Gains may vary as the noise does."""
    (X, treated, _, modifier), (slopes, sd) = _sample(rng, name), _linear_fit(name)
    _, everyone, _, modifiers = designs.study(name)
    y = X @ slopes + sd * (rng.standard_normal(len(X)) + treated * (1 + varying * modifier))
    on_treated = 1 + varying * modifiers[everyone == 1].mean()
    return Trial(X, treated, y, {"ate": sd, "att": sd * on_treated})


def on_normal_rows(rng, scenario, mean=False):
    (X, treated, y), truth = scenario.draw(rng), scenario.truth()
    if mean:
        return Trial(X, None, np.where(treated == 1, y, np.nan), {"mean": truth["mean"]})
    return Trial(X, treated, y, {name: truth[name] for name in ("ate", "att")})


def curved(rng):
    """The treatment's index is 1.5u, and the effect is u²."""
    X = rng.standard_normal((1000, 100))
    u = X.sum(1) / 10
    treated = 1.0 * (rng.random(1000) < expit(1.5 * u))
    return Trial(X, treated, u + treated * u**2 + rng.standard_normal(1000), {"ate": 1, "att": 1})


def on_wide(rng, name, kind):
    """The two indices have a correlation of 0.6."""
    X, top = designs.wide(name)
    both = X @ (
        top[:, :3] @ rng.standard_normal((3, 2))
        if kind == "top"
        else draw_coefficients(rng, X, kind, 1, 2)
    )
    u, v = (both / both.std(0)).T
    treated = 1.0 * (rng.random(len(X)) < expit(u - 0.3))
    y = 2 * treated + 0.6 * u + 0.8 * v + rng.standard_normal(len(X))
    return Trial(X, treated, y, {"ate": 2, "att": 2})


def _cells():
    for name, (*_, n) in designs.STUDIES.items():
        X, treated, *_ = designs.study(name)
        label = f"{name}, {n} x {X.shape[1]}"
        for share in (0.1, 0.25, 0.5):
            yield f"{label}, {share:.0%} at random", randomised, name, share
        for varying, kind in enumerate(("common effect", "gains vary")):
            yield f"{label}, {treated.mean():.0%} real, {kind}", observational, name, varying
    for shape in ((800, 80), (500, 250), (300, 360)):
        label = "normal, {} x {}".format(*shape)
        yield f"{label}, gains vary", on_normal_rows, Scenario(*shape)
        yield f"{label}, mean", on_normal_rows, Scenario(*shape), True
    lost, binary = {"lost": (0.6, 0.8)}, {"binary": True, "signal": 2, "confounding": 0.9}
    yield "normal, 800 x 80, 30% lost", on_normal_rows, Scenario(800, 80, **lost)
    for intercept in (-0.5, -3):
        scenario = Scenario(800, 80, outcome=(intercept, 0.7), **binary)
        yield f"normal, 800 x 80, binary, intercept {intercept}", on_normal_rows, scenario
    yield "normal, 1000 x 100, curved effect", curved
    for name, kind in itertools.product(("wheat", "riboflavin500"), ("dense", "top")):
        yield f"{name}, {kind}", on_wide, name, kind


def cells():
    """From each cell's name to its function of a generator."""
    return {
        name: lambda rng, draw=draw, settings=settings: draw(rng, *settings)
        for name, draw, *settings in _cells()
    }


def default_fit(trial, level=0.95):
    """Each estimate with its limits. A refusal counts as a miss."""
    data = [x for x in trial[:3] if x is not None]
    try:
        fit = (jm.treatment_effect if len(data) == 3 else jm.missing_mean)(*data)
    except (jm.InputError, jm.EstimationError):
        return np.full((len(trial.truth), 3), np.nan)
    estimates = (getattr(fit, name) for name in trial.truth)
    return [(x.value, *x.interval(level)) for x in estimates]


def least_squares(trial):
    """The common effect."""
    seen = ~np.isnan(trial.y)
    Z = np.column_stack([np.ones(len(seen)), trial.X])[seen]
    both = np.c_[trial.treated, trial.y][seen]
    treated, y = (both - Z @ np.linalg.lstsq(Z, both)[0]).T
    return treated @ y / (treated @ treated)


def cross_fitted(X, treated, y):
    """DoubleML's average effect and its error, by ridge regressions that suit a signal of 1."""
    import doubleml
    from sklearn.linear_model import LogisticRegression, Ridge

    X, p = (X - X.mean(0)) / X.std(0).clip(1e-9), X.shape[1]
    np.random.seed(0)  # DoubleML draws its folds from the global generator.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        data = doubleml.DoubleMLData.from_arrays(X, y, treated)
        fit = doubleml.DoubleMLIRM(data, Ridge(p), LogisticRegression(C=1 / p), n_folds=5).fit()
    return fit.coef[0], fit.se[0]


def judge(replicates, name):
    """The scores of one cell. Those of its first estimand stand beside the peers'."""
    rng, cell = np.random.default_rng(0), cells()[name]
    ours, plain, crossed = [], [], []
    for count in range(replicates):
        trial = cell(rng)
        truth = np.array(list(trial.truth.values()))
        ours.append(default_fit(trial) - truth[:, None])
        if trial.treated is not None and trial.X.shape[1] < len(trial.y):
            plain.append(least_squares(trial) - truth[0])
        if len(truth) == 2 and count < PEER_REPLICATES and not np.isnan(trial.y).any():
            crossed.append(np.subtract(cross_fitted(*trial[:3]), [truth[0], 0]))
    errors, low, high = np.moveaxis(ours, -1, 0)
    covered, bias = ((low <= 0) & (high >= 0)).mean(0), np.nanmean(errors, 0) / np.nanstd(errors, 0)
    scores = {"worst": covered.min(), "average": covered[0], "bias": bias[0]}
    scores["rmse"] = np.nanmean(errors[:, 0] ** 2) ** 0.5
    if len(covered) == 2:
        scores |= {"att": covered[1], "att_bias": bias[1]}
    if plain:
        scores["over_plain"] = scores["rmse"] / np.mean(np.square(plain)) ** 0.5
    if crossed:
        misses, se = np.transpose(crossed)
        shared = np.nanmean(errors[: len(misses), 0] ** 2)
        scores["over_crossed"] = (shared / (misses**2).mean()) ** 0.5
        scores["crossed"] = (abs(misses) < 1.96 * se).mean()
    print(name, {key: round(float(x), 3) for key, x in scores.items()}, file=sys.stderr)
    return name, scores, {}
