"""The coverage of `regress`'s default intervals, beside the plain sandwich's.

Run as `python -m benchmarks.studies.regress [REPLICATES] [PART OF A LABEL]`.
"""

import functools
import sys

import numpy as np

import jaxmom as jm
from benchmarks.studies.calibration import header, row


def clustered(rng, count=10, treated=5, sizes=(30, 30)):
    """A treatment of whole clusters, which share a third of the noise."""
    codes = np.repeat(np.arange(count), np.geomspace(*sizes, count).astype(int))
    X = np.column_stack(
        [rng.normal(size=len(codes)), np.random.default_rng(0).permutation(count)[codes] < treated]
    )
    y = X.sum(1) + rng.normal(size=count)[codes] * 0.7 + rng.normal(size=len(codes))
    return {"X": X, "y": y, "clusters": codes}


def two_way(rng):
    """15 firms in each of 12 years, both of which move x and the noise."""
    firm, year = np.divmod(np.arange(180), 12)
    x, noise = (
        rng.normal(size=15)[firm] + rng.normal(size=12)[year] + rng.normal(size=180) for _ in "xe"
    )
    return {"X": x, "y": x + noise, "clusters": np.column_stack([firm, year])}


def pairs(rng, n=200):
    """A dummy for every second row, and noise that grows with x."""
    x, dummies = rng.normal(size=n), np.eye(n // 2)[np.arange(n) // 2][:, 1:]
    return {"X": np.column_stack([dummies, x]), "y": x + rng.normal(size=n) * (0.5 + abs(x))}


def skewed(rng, n=50):
    x = rng.lognormal(size=n)
    return {"X": x, "y": x + rng.normal(size=n) * x**0.5}


def instrumented(rng, m, strength, n=1000, controls=1, size=1):
    """`strength` is the first stage's F less 1. The two errors correlate at 0.8."""
    codes = np.arange(n) // size

    def draw(*shape):
        own = rng.normal(size=(n, *shape))
        return own if size == 1 else (own + rng.normal(size=(n // size, *shape))[codes]) / 2**0.5

    z, W, first = draw(m), rng.normal(size=(n, controls)), draw()
    x = z.sum(1) * (strength / n) ** 0.5 + first + W[:, 0]
    y = x + W[:, 0] + (0.8 * first + 0.6 * draw()) * (0.6 + 0.5 * abs(z[:, 0]))
    return {
        "X": W,
        "y": y,
        "endogenous": x,
        "instruments": z,
        "clusters": codes if size > 1 else None,
    }


def judges(rng):
    """A binary treatment, instrumented by 60 judges with 1 to 40 cases each, in 6 courts."""
    judge = np.repeat(np.arange(60), np.geomspace(1, 40, 60).astype(int))
    first, noise = rng.normal(size=(2, len(judge)))
    x = (0.5 * rng.normal(size=60)[judge] + first > 0).astype(float)
    return {
        "X": np.eye(6)[judge % 6, 1:],
        "y": x + 0.8 * first + 0.6 * noise * (1 + x),
        "endogenous": x,
        "instruments": np.eye(60)[judge, 6:],
    }


CASES = {
    "10 clusters, 5 treated": clustered,
    "10 clusters of 5 to 100 rows, 3 treated": functools.partial(
        clustered, treated=3, sizes=(5, 100)
    ),
    "Two kinds of cluster, 15 x 12": two_way,
    "A dummy for every second row": pairs,
    "50 rows of a lognormal covariate": skewed,
}
for m, strengths in [(1, (0, 2, 10, 100)), (3, (0, 2, 10)), (100, (0, 0.3, 2, 10))]:
    for strength in strengths:
        label = f"{m} instrument{'s' * (m > 1)}, F = {1 + strength:g}"
        CASES[label] = functools.partial(instrumented, m=m, strength=strength)
CASES["30 instruments, F = 2, 60 controls in 300 rows"] = functools.partial(
    instrumented, m=30, strength=1, controls=60, n=300
)
CASES["54 dummies as instruments"] = judges
CASES["1 instrument, 10 clusters"] = functools.partial(instrumented, m=1, strength=200, size=100)
CASES["30 instruments, 200 clusters"] = functools.partial(instrumented, m=30, strength=3, size=5)


def replicate(draw, seed):
    data = draw(np.random.default_rng(seed))
    found = []
    for variance in ("robust", "sandwich"):
        last = jm.regress(**data, variance=variance).params[-1]
        low, high = last.interval()
        found += [low <= 1 <= high, last.value - 1, np.isinf(high - low)]
    return found


def main(replicates="1000", only=""):
    header("Design", "Coverage", "Median error", "Unbounded")
    for label, draw in CASES.items():
        if only in label:
            runs = np.array([replicate(draw, seed) for seed in range(int(replicates))], float)
            means, medians = runs.mean(0), np.median(runs, 0)
            covered, errors = (
                f"{means[0]:.3f} ({means[3]:.3f})",
                f"{medians[1]:.2f} ({medians[4]:.2f})",
            )
            row(label, covered, errors, f"{means[2]:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
