"""Fits from files that are read in blocks. The files go in a temporary folder, removed at exit."""

import atexit
import shutil
import tempfile
from pathlib import Path

import bed_reader
import jax
import numpy as np
import pandas as pd
import pyarrow.parquet

import jaxmom as jm
from benchmarks.speed.timing import Case
from benchmarks.studies.plink import simulate


def scratch():
    folder = tempfile.mkdtemp(prefix="jaxmom-")
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


def fill(X):
    """Fills X with independent normals, and returns a binary response with signal 1."""
    rng, (n, p) = np.random.default_rng(0), X.shape
    for start in range(0, n, 1000):
        rng.standard_normal(out=X[start : start + 1000])
    return (X @ rng.normal(size=p) / np.sqrt(p) > rng.logistic(size=n)).astype(float)


def npy(n, p):
    path = scratch() / "X.npy"
    X = np.lib.format.open_memmap(path, "w+", float, (n, p))
    y = fill(X)
    X.flush()
    mapped, ones = jax.device_put(np.asarray(X)), jax.device_put(np.ones(p))
    product = jax.jit(lambda X, v: X @ v)
    return Case(
        lambda: jm.glm(path, y, covariance=jm.Known(1.0)),
        limit={"read": lambda: product(mapped, ones)},
    )


def parquet(n, p):
    path, X = scratch() / "X.parquet", np.empty((n, p))
    y = fill(X)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(path)
    return Case(
        lambda: jm.glm(path, "y", covariance=jm.Known(1.0)),
        limit={"decoding": lambda: pyarrow.parquet.read_table(path).num_rows},
    )


def plink(n, p):
    folder = scratch()
    simulate(folder, n, p)
    path = folder / "g.bed"
    return Case(
        lambda: jm.glm(path, "phenotype", link="identity"),
        limit={"decoding and X Xᵀ": lambda: gram(bed_reader.open_bed(path).read(dtype="float64"))},
    )


def gram(X):
    return X @ X.T


def csv(n, p):
    path, X = scratch() / "X.csv", np.empty((n, p))
    y = fill(X)
    pd.DataFrame(X.round(5)).add_prefix("x").assign(y=y).to_csv(path, index=False)
    return Case(lambda: jm.read_table(path), limit={"pandas.read_csv": lambda: pd.read_csv(path)})


CASES = {
    ".npy of 3.2 GB, known Σ, 40,000 x 10,000": lambda: npy(40_000, 10_000),
    ".npy of 320 MB, known Σ, 4000 x 10,000": lambda: npy(4000, 10_000),
    "Parquet, known Σ, 50,000 x 1000": lambda: parquet(50_000, 1000),
    "PLINK .bed, heritability, 2000 x 20,000": lambda: plink(2000, 20_000),
    "read_table, CSV of 5000 x 1000": lambda: csv(5000, 1000),
}
