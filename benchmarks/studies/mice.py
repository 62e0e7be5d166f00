"""The heritability of the mice's body weight, adjusted for sex, beside GEMMA's REML.

JAXMOM_DATA=... python -m benchmarks.studies.mice
"""

import tempfile
from pathlib import Path

import bed_reader
import numpy as np

import jaxmom as jm
from benchmarks.studies.calibration import header, outside_design, row
from benchmarks.studies.plink import gemma

if __name__ == "__main__":
    mice = outside_design("mice")
    X, weight, male = mice["X"], mice["body_weight"], mice["male"].astype(float)
    ours = jm.glm(X, weight, adjust=male, link="identity").heritability
    with tempfile.TemporaryDirectory() as folder:
        alleles = {"allele_1": ["A"] * X.shape[1], "allele_2": ["G"] * X.shape[1]}
        bed_reader.to_bed(Path(folder, "g.bed"), X, {"pheno": weight.astype(str)} | alleles)
        np.savetxt(Path(folder, "y.txt"), weight)
        np.savetxt(Path(folder, "c.txt"), np.column_stack([np.ones(len(X)), male]))
        theirs = gemma(folder, "2 -c c.txt")
    header("Tool", "Heritability", "Standard error")
    row("jaxmom", ours.value, ours.se)
    row("GEMMA, REML", *theirs)
