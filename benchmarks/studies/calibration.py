"""What the calibration studies share: simulated responses, and tables of coverage."""

import dataclasses
import os
from pathlib import Path

import jax
import numpy as np
from scipy.special import expit, ndtr

MEANS = {"logit": expit, "probit": ndtr, "log": np.exp, "identity": lambda index: index}


def draw_response(rng, link, index):
    mean = MEANS[link](index)
    if link == "identity":
        return mean + rng.standard_normal(index.shape)
    return (rng.poisson(mean) if link == "log" else rng.random(index.shape) < mean).astype(float)


def covers(estimate, truth, level=0.95):
    """Whether each interval holds the truth. A NaN interval does not."""
    low, high = estimate.interval(level)
    return np.asarray((low <= truth) & (truth <= high))


def stack(fits):
    """Fits of the same structure as one batched fit, without what only `delta` needs."""
    fits = [dataclasses.replace(fit, uncertainty=None, row_norms=None) for fit in fits]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *fits)


def outside_design(name):
    """A real design from the folder that JAXMOM_DATA names."""
    return np.load(Path(os.environ["JAXMOM_DATA"]) / "designs" / f"{name}.npz")


def header(*columns):
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|", flush=True)


def row(*cells):
    shown = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)
