"""Spectral on real designs, with simulated outcomes whose signal is known.

α is normal on every standardised column (dense), on ten of them (sparse), or on the five top
eigenvectors (top). Run with JAXMOM_DATA set.
Arguments, if any, select designs by name.
"""

import os
import sys
from pathlib import Path

import numpy as np
from bed_reader import open_bed
from scipy.special import expit

import jaxmom as jm

REPLICATES = 200
SIGNALS = (1.0, 4.0)
DIRECTIONS = ("dense", "sparse", "top")


def designs():
    """Each real design by name, with its constant columns dropped and the others standardised."""
    folder = Path(os.environ["JAXMOM_DATA"])
    found = {path.stem: np.load(path)["X"] for path in sorted(folder.glob("designs/*.npz"))}
    found["chr2"] = open_bed(folder / "plink" / "chr2.bed").read()
    for name, X in found.items():
        X = np.nan_to_num(X - np.nanmean(X, 0, dtype=float))
        X = X[:, X.std(0) > 0]
        yield name, X / X.std(0)


def indices(X, direction, rng):
    """One index of variance 1 for each replicate, each from its own coefficients."""
    p = X.shape[1]
    alpha = rng.normal(size=(p, REPLICATES))
    if direction == "sparse":
        alpha *= rng.random(alpha.shape).argsort(0) < 10
    if direction == "top":
        values, vectors = np.linalg.eigh(X @ X.T)
        alpha = X.T @ (vectors[:, -5:] / values[-5:] ** 0.5) @ alpha[:5]
    index = X @ alpha
    return index / index.std(0, ddof=1)


def respond(link, index, rng):
    if link == "logit":
        return (rng.random(index.shape) < expit(index - 0.5)).astype(float)
    return index + rng.normal(size=index.shape)


def study(X, link, rng):
    """The table's figures, with axes for the direction, the figure and the signal."""
    unit = [indices(X, direction, rng) for direction in DIRECTIONS]
    y = np.hstack([respond(link, index * signal**0.5, rng) for index in unit for signal in SIGNALS])
    fit = jm.glm(X, y, link=link, covariance=jm.Spectral())
    bound = fit.signal_lower_bound
    results = [fit.signal.value, *fit.signal.interval(), bound.value, bound.interval()[0]]
    ratios = np.reshape(results, (5, len(DIRECTIONS), len(SIGNALS), -1)) / np.c_[list(SIGNALS)]
    value, low, high, least, limit = ratios
    covered, held = ((low <= 1) & (high >= 1)).mean(-1), (limit <= 1).mean(-1)
    return np.stack([np.median(value, -1), covered, np.median(least, -1), held], axis=1)


def main(chosen):
    print("| Design | Link | α | Median γ̂²/γ² | Coverage | Median bound/γ² | Bound holds |")
    print("|---" * 7 + "|")
    for name, X in designs():
        for link in ("logit", "identity") if name in chosen or not chosen else ():
            figures = study(X, link, np.random.default_rng(0))
            for direction, row in zip(DIRECTIONS, figures, strict=True):
                cells = " | ".join(", ".join(f"{x:.2f}" for x in cell) for cell in row)
                print(f"| {name} | {link} | {direction} | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
