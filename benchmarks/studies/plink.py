"""Heritability from a simulated PLINK file, beside GEMMA and BOLT-REML.

python -m benchmarks.studies.plink [PEOPLE SNPS [TOOL ...]]    # 5000 50000 and all by default

Each tool runs as a fresh process on every core, from the same files. A tool that is not on the
PATH is skipped (Debian has both, as gemma and bolt-lmm).
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import bed_reader
import numpy as np

HERITABILITY = 0.5


def simulate(folder, n, p, seed=0):
    """Writes g.bed, g.bim and g.fam: unrelated people, independent SNPs, and all of them causal."""
    rng = np.random.default_rng(seed)
    calls, genetic = np.empty((p, n), np.int8), np.zeros(n)
    for start in range(0, p, 1000):
        block = calls[start : start + 1000]
        frequency = rng.uniform(0.1, 0.5, (len(block), 1))
        block[:] = (rng.random((2, *block.shape), np.float32) < frequency).sum(0)
        standard = (block - 2 * frequency) / np.sqrt(2 * frequency * (1 - frequency))
        genetic += rng.normal(size=len(block)) @ standard
        block[rng.random(block.shape, np.float32) < 0.001] = -127
    trait = genetic * np.sqrt(HERITABILITY) / genetic.std()
    trait += rng.normal(size=n) * np.sqrt(1 - HERITABILITY)
    properties = {
        "pheno": trait.astype(str),
        "chromosome": (1 + 22 * np.arange(p) // p).astype(str),
        "bp_position": 1000 * np.arange(1, p + 1),
        "allele_1": ["A"] * p,
        "allele_2": ["G"] * p,
    }
    bed_reader.to_bed(Path(folder) / "g.bed", calls.T, properties=properties)


def run(folder, *command):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {(done.stdout + done.stderr)[-500:]}")
    return done.stdout


def jaxmom(folder):
    arguments = "-m jaxmom glm g.bed --response phenotype --link identity --json"
    result = json.loads(run(folder, sys.executable, *arguments.split()))["heritability"]
    return result["value"], result["se"]


def gemma(folder, method):
    run(folder, *["gemma", "-bfile", "g", "-gk", "2", "-o", "k"])
    run(folder, *f"gemma -p y.txt -k output/k.sXX.txt -vc {method} -o h".split())
    log = Path(folder, "output", "h.log.txt").read_text()
    return [
        float(re.search(rf"{key} += +(\S+)", log)[1]) for key in ("pve estimates", r"se\(pve\)")
    ]


def bolt(folder):
    log = run(
        folder, "bolt", "--bfile=g", "--phenoUseFam", "--reml", f"--numThreads={os.cpu_count()}"
    )
    return map(float, re.findall(r"h2g \(1,1\): (\S+) \((\S+)\)", log)[-1])


TOOLS = {
    "jaxmom, with no compilation cache": (sys.executable, jaxmom),
    "GEMMA, Haseman-Elston regression": ("gemma", lambda folder: gemma(folder, 1)),
    "GEMMA, REML": ("gemma", lambda folder: gemma(folder, 2)),
    "BOLT-REML": ("bolt", bolt),
}


def main(n=5000, p=50_000, only=()):
    print(f"{n} people x {p} SNPs, true heritability {HERITABILITY}, {os.cpu_count()} cores\n")
    print("| Tool | Heritability | Standard error | Seconds | Against jaxmom |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        simulate(folder, n, p)
        np.savetxt(Path(folder, "y.txt"), np.loadtxt(Path(folder, "g.fam"), usecols=5))
        times = []
        for label, (program, estimate) in TOOLS.items():
            if only and times and not any(text in label for text in only):
                continue
            if shutil.which(program) is None:
                print(f"| {label} | not installed | | | |")
                continue
            start = time.perf_counter()
            value, se = estimate(folder)
            times.append(time.perf_counter() - start)
            cells = f"{value:.3f} | {se:.3f} | {times[-1]:.1f} | {times[-1] / times[0]:.1f} x"
            print(f"| {label} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), only=sys.argv[3:])
