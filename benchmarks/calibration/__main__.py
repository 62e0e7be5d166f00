"""The calibration battery: the defaults beside least squares, maximum likelihood or DoubleML.

JAXMOM_DATA=... python -m benchmarks.calibration [--replicates 400] [--only TEXT] [GROUP ...]

Each group's table starts with its worst cell. A figure in brackets is the peer's.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os

import numpy as np

from benchmarks.calibration import treatments
from benchmarks.calibration.cells import cells
from benchmarks.calibration.judge import judge
from benchmarks.studies.calibration import header, row

COLUMNS = {
    "worst": "Worst column",
    "mean": "Mean coverage",
    "fdr": "FDR",
    "power": "Power",
    "error": "n·MSE",
    "signal": "Signal",
    "ratio": "Median γ̂²/γ²",
    "finite": "Finite",
    "spread": "Its spread",
    "width": "Median width",
    "sd": "sd of R²",
    "first": "Median over the truth",
    "average": "Coverage",
    "bias": "Bias / sd",
    "att": "On the treated: coverage",
    "att_bias": "Bias / sd",
    "over_plain": "RMSE over least squares'",
    "over_crossed": "Over DoubleML's",
    "crossed": "DoubleML's coverage",
}
SHOWN = {
    "noise": ("fdr", "worst", "mean", "signal"),
    "effects": ("fdr", "power", "worst", "mean"),
    "group": ("worst",),
    "model": ("worst", "mean", "signal", "finite", "ratio"),
    "counts": ("signal", "finite", "ratio", "error", "worst", "mean"),
    "signal": ("signal", "finite", "ratio", "worst", "mean"),
    "wide": ("signal", "finite", "ratio", "spread", "mean", "fdr"),
    "exposure": ("worst", "first"),
    "square": ("signal", "width", "ratio", "worst", "mean"),
    "stated": ("signal", "ratio", "sd", "error", "worst", "mean"),
    "treatments": ("average", "bias", "att", "att_bias", "over_plain", "over_crossed", "crossed"),
}
WITH_PEER = ("worst", "mean", "fdr", "power", "error")


def report(group, results):
    first = SHOWN[group][0]
    print(f"\n## {group}\n")
    header("Cell", *(COLUMNS[key] for key in SHOWN[group]))
    for name, ours, peer in sorted(results, key=lambda x: x[1][first] * (-1) ** (first == "fdr")):
        shown = {
            key: "" if np.isnan(ours.get(key, np.nan)) else f"{ours[key]:.3f}"
            for key in SHOWN[group]
        }
        beside = {key: f" ({peer[key]:.3f})" for key in WITH_PEER if key in peer}
        row(name, *(text + beside.get(key, "") for key, text in shown.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(SHOWN))
    parser.add_argument("--replicates", type=int, default=400)
    parser.add_argument("--only", default="", help="the cells whose names hold this text")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    spawn = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(options.workers, spawn) as pool:
        for group in options.groups or SHOWN:
            if group == "treatments":
                names, one = treatments.cells(), treatments.judge
            else:
                names, one = cells(group), functools.partial(judge, group)
            names = [name for name in names if options.only in name]
            report(group, list(pool.map(functools.partial(one, options.replicates), names)))
