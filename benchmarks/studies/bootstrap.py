"""The bootstrap's standard errors, against the closed form and against the true spread.

python -m benchmarks.studies.bootstrap [REPLICATES]
"""

import sys

import jax
import numpy as np

import jaxmom as jm
from benchmarks.studies.calibration import header, row
from benchmarks.studies.effects import Scenario, repeat
from jaxmom import core

CASES = [
    (jm.Known, (300, 360), lambda rng: jm.Known(1.0)),
    (jm.FullSample, (300, 150), lambda rng: jm.FullSample()),
    (jm.SampleSplit, (300, 60), lambda rng: jm.SampleSplit()),
    (jm.Panel, (300, 60), lambda rng: jm.Panel(rng.standard_normal((240, 60)))),
    (jm.Chebyshev, (200, 240), lambda rng: jm.Chebyshev(degree=1, spectrum=(0.7, 1.4))),
    (jm.Spectral, (200, 240), lambda rng: jm.Spectral()),
]


def both_ways(covariance, seed, X, treated, y):
    """Q̂ of a GLM and the average effect, each with its closed-form and its bootstrap error."""
    fits = []
    for variance in (None, jm.Bootstrap(1000, seed)):
        options = {"covariance": covariance, "variance": variance}
        glm = core.glm(X, treated, **options)
        ate = core.treatment_effect(X, treated, y, observed=True, **options).ate
        fits.append({"Q̂": jm.Estimate(glm.moment, glm.moment_se), "ate": ate})
    return fits


def main(replicates=100):
    ratio = "Bootstrap se / closed form"
    header("Strategy", "n x p", "Estimate", f"{ratio}: median", "Range", "Bootstrap se / sd")
    for kind, shape, make in CASES:

        def draw(rng, make=make, shape=shape):
            return make(rng), rng.integers(2**31), *Scenario(*shape).draw(rng)

        closed, drawn = repeat(both_ways, draw, replicates)
        for name, estimate in drawn.items():
            ratios = estimate.se / closed[name].se
            spread = np.sqrt((estimate.se**2).mean()) / estimate.value.std()
            shown = f"{np.median(ratios):.2f}", f"{ratios.min():.2f} to {ratios.max():.2f}"
            row(kind.__name__, "{} x {}".format(*shape), name, *shown, f"{spread:.2f}")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main(*map(int, sys.argv[1:]))
