"""Small seeded slices of the studies in benchmarks/.

A few dozen 95% intervals may all cover by chance. So those slices also count 50% intervals, which
show a standard error that is too large as well as one that is too small.
"""

import numpy as np
import pytest

from benchmarks.calibration import cells, judge
from benchmarks.studies import fixed, glm
from benchmarks.studies.designs import standardised
from jaxmom.datasets import nhefs
from tests.core.cases import exhaustive


def near_level(coverage, level, replicates):
    """Whether a coverage is within 2.6 Monte Carlo errors of its level, with room on both sides."""
    slack = 2.6 * np.sqrt(level * (1 - level) / replicates)
    assert level - slack > 0 and level + slack < 1 - 1 / replicates
    return abs(coverage - level) <= slack


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(("known", "ratio"), [("known", 1.2), ("unknown", 0.4)])
def test_coverage(known, ratio):
    cells, replicates = [("logit", 1), ("identity", 4)], 200
    for _, signal, median, *coverage in glm.run(known, ratio, "±1", cells, replicates, n=300):
        assert median == pytest.approx(signal, rel=0.15)
        assert all(near_level(value, 0.95, replicates) for value in coverage), coverage


def test_the_default_holds_on_heavy_tailed_rows():
    X = standardised(nhefs(interactions=True).drop(columns=["qsmk", "wt82_71", "death"]))[:, :50]

    def cell(rng):
        return cells.random_coefficients(rng, lambda: X, "dense", 4)._replace(
            options={"method": "moments"}
        )

    result = judge.run(cell, 24)
    assert 0.85 < result["ratio"] < 1.18
    assert result["signal"] >= 0.85 and 0.93 <= result["mean"] <= 0.98
    assert near_level(judge.run(cell, 24, level=0.5)["signal"], 0.5, 24)


@pytest.mark.parametrize("inside", [False, exhaustive(True)])
def test_a_confounded_binary_exposure(inside):
    median, coverage = fixed.exposure(5, 200, inside, 40)[:2]
    assert median == pytest.approx(np.log(5), rel=0.1)
    assert coverage >= 0.85
    assert near_level(fixed.exposure(5, 200, inside, 40, level=0.5)[1], 0.5, 40)


@pytest.mark.parametrize("strategy", ["FullSample", exhaustive("Spectral")])
def test_case_control_heritability(strategy):
    mean, coverage = fixed.case_control(0.01, strategy, False, 40)
    assert mean == pytest.approx(0.5, abs=0.05)
    assert coverage >= 0.85
    assert near_level(fixed.case_control(0.01, strategy, False, 40, level=0.5)[1], 0.5, 40)
