"""The link and the strategy that docs/architecture.md defines work with everything else."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxmom as jm
from jaxmom import core
from tests.core.cases import numbers

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"
N, P = 600, 60
RNG = np.random.default_rng(1)
Z = RNG.standard_normal((N, P))
X, INDEX = 3 + Z * np.geomspace(0.1, 10, P), Z.sum(1) / np.sqrt(P)
CHOSEN = 1.0 * (RNG.standard_cauchy(N) < INDEX)
Y = 2 * CHOSEN + INDEX + RNG.standard_normal(N)


@pytest.fixture(scope="module")
def own():
    found = {"__name__": __name__}
    exec(
        "\n".join(re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)), found
    )
    return found["cauchit"], found["Uncorrelated"]()


@pytest.mark.parametrize("variance", [None, jm.Bootstrap(400)], ids=["closed", "bootstrap"])
@pytest.mark.parametrize(
    ("name", "data", "field", "truth"),
    [
        ("glm", (CHOSEN,), "signal", 1),
        ("missing_mean", (np.where(CHOSEN, Y, np.nan) - 2,), "mean", 0),
        ("treatment_effect", (CHOSEN, Y), "ate", 2),
        ("signal_covariance", (CHOSEN, Y - 2 * CHOSEN), "covariance", 1),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_every_estimand_covers_and_agrees_with_a_known_sigma(
    own, name, data, field, truth, variance
):
    link, strategy = own
    link = (link, "identity") if name == "signal_covariance" else link
    fit = getattr(jm, name)(X, *data, link=link, covariance=strategy, variance=variance)
    known = getattr(jm, name)(
        X, *data, link=link, covariance=jm.Known(X.var(0, ddof=1), refine=False)
    )
    ours, theirs = getattr(fit, field), getattr(known, field)
    low, high = ours.interval()
    assert low < truth < high and abs(ours.value - theirs.value) < 0.2 * theirs.se
    assert ours.se == pytest.approx(theirs.se, rel=0.15)
    assert "Uncorrelated" in fit.method and "cauchit" in fit.summary()
    assert (fit.replicates is None) == (variance is None)


def test_the_diagnostics_and_the_plan_follow_the_strategy(own, x64):
    link, strategy = own
    heavy = np.column_stack([X[:, 1:] - 3, np.zeros(N)]) * RNG.choice([0.4, 1.8], (N, 1))
    fit = jm.glm(heavy, CHOSEN, link=link, covariance=strategy)
    assert fit.diagnostics.left_out == (f"x{P - 1}",) and fit.method.heavy_tails
    again = jax.jit(core.glm)(heavy, CHOSEN, plan=fit.plan)
    np.testing.assert_allclose(numbers(again), numbers(fit.fit), rtol=1e-8)


def test_the_links_declared_range_is_checked(own):
    with pytest.raises(jm.InputError, match=r"cauchit link needs a response in \[0, 1\]"):
        jm.glm(X, Y, link=own[0])
