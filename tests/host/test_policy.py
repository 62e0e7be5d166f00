"""The host's plan repeats its fit in the core, and its checks go by what a design declares."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxmom as jm
from jaxmom import core
from tests.core.cases import numbers

N, P = 200, 40
RNG = np.random.default_rng(0)
X, PANEL = RNG.standard_normal((2, N, P))
INDEX = X.sum(1) / np.sqrt(P)
Y = 1.0 * (RNG.random(N) < expit(1.4 * INDEX))
OUTCOME = np.where(RNG.random(N) < 0.8, INDEX + Y + RNG.standard_normal(N), np.nan)
HEAVY = X * RNG.choice([0.4, 1.8], (N, 1), p=[0.73, 0.27])
EXPOSED = np.column_stack([X[:, 1:], RNG.random(N) < 0.5])
SICK = 1.0 * (RNG.random(N) < expit(INDEX / 2 + 3 * EXPOSED[:, -1] - 1.5))


@pytest.mark.parametrize(
    ("name", "data", "options", "method"),
    [
        ("glm", (X[:, :5], Y), {}, "score"),
        ("glm", (HEAVY, Y), {}, "shape"),
        ("glm", (EXPOSED, SICK), {}, "x39 treated as fixed"),
        ("glm", (np.tile(X, 6), INDEX + Y), {"link": "identity"}, "FullSample"),
        ("glm", (HEAVY, Y), {"covariance": jm.Known(1.0), "prevalence": 0.2}, "heavy-tailed"),
        ("missing_mean", (X, OUTCOME), {}, "balanced"),
        ("treatment_effect", (X[:, :5], Y, SICK), {}, "doubly_robust"),
        ("signal_covariance", (X, Y, OUTCOME), {"covariance": jm.Panel(PANEL)}, "Panel"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_the_plan_repeats_the_fit_under_jit(x64, name, data, options, method):
    fit = getattr(jm, name)(*data, **options)
    assert method in fit.method
    again = jax.jit(getattr(core, name), static_argnames="plan")(*data, plan=fit.plan)
    np.testing.assert_allclose(numbers(again), numbers(fit.fit), rtol=1e-8)


def test_a_plan_is_hashable_traceable_and_holds_no_rows(x64):
    first, same, other = (jm.glm(X, Y, covariance=jm.Panel(x)).plan for x in (PANEL, PANEL, X))
    assert first == same == pickle.loads(pickle.dumps(first)) and first != other
    assert len({first, same, other}) == 2 and len(pickle.dumps(first)) < PANEL.nbytes / 2
    assert jm.Plan(covariance=jm.FullSample()) != jm.Plan(covariance=jm.Spectral())
    traced = jax.eval_shape(lambda plan: core.glm(X, Y, plan=plan), first)
    assert traced.coef.value.shape == (P,)


def test_an_argument_goes_before_the_plan(x64):
    plan = jm.glm(X, Y).plan
    changed = core.glm(X, Y, plan=plan, link=core.identity, covariance=jm.Known(1.0))
    expected = core.glm(X, Y, link=core.identity, covariance=jm.Known(1.0))
    np.testing.assert_array_equal(numbers(changed), numbers(expected))
    with pytest.raises(jm.InputError, match="already prepared"):
        core.glm(core.prepare(X), Y, covariance=jm.Known(1.0))


class Wrapped:
    """A strategy of one's own, around a stated Σ."""

    adjusts = False

    def prepare(self, X, rows):
        return jm.Known(4.0).prepare(X, rows)

    def memory(self, n, p):
        return n + p


@pytest.mark.parametrize("covariance", [jm.Panel(2 * PANEL), jm.Panel(PANEL / 2), Wrapped()])
def test_a_sigma_in_the_wrong_units_is_refused_whoever_states_it(covariance):
    with pytest.raises(jm.InputError, match="contradict.*variances are"):
        jm.glm(X, Y, covariance=covariance)


def test_a_panel_of_the_same_heavy_tailed_population_passes():
    table = jm.datasets.nhefs(interactions=True).drop(columns=list(jm.datasets.NHEFS_OUTCOMES))
    for seed in range(10):
        rng = np.random.default_rng(seed)
        sample, panel = np.split(table.to_numpy()[rng.permutation(1600)], 2)
        fit = jm.glm(sample, rng.normal(size=800), link="identity", covariance=jm.Panel(panel))
        assert fit.diagnostics.stated_scale == pytest.approx(1, abs=0.3)


def test_a_strategy_that_cannot_adjust_is_not_asked_to():
    with pytest.raises(jm.InputError, match="Wrapped cannot adjust"):
        jm.glm(2 * X, Y, covariance=Wrapped(), adjust=SICK)
    fit = jm.glm(2 * (EXPOSED / EXPOSED.std(0)), SICK, covariance=Wrapped())
    assert "x39" in fit.diagnostics.dominant and not fit.method.fixed_columns


def test_a_table_as_a_panel_brings_its_own_fixed_covariates():
    sample, panel = (pd.DataFrame(x).add_prefix("v").assign(ill=SICK) for x in (X, PANEL))
    by_name = jm.glm(sample, Y, adjust="ill", covariance=jm.Panel(panel.iloc[:, ::-1]))
    by_position = jm.glm(X, Y, adjust=SICK, covariance=jm.Panel(PANEL, adjust=SICK))
    np.testing.assert_allclose(numbers(by_name.fit), numbers(by_position.fit), rtol=1e-9)


@pytest.mark.parametrize(
    ("module", "name", "call"),
    [
        ("jaxmom.host.policy", "tail_excess", lambda path: jm.glm(X, Y)),
        ("jaxmom.host.files.layout", "without_footer", lambda path: jm.read_table(path)),
        ("jaxmom.host.data.terms", "_width", lambda path: jm.regress("a ~ b", data=path)),
    ],
    ids=["fit", "file", "formula"],
)
def test_a_bug_is_not_called_bad_input(monkeypatch, tmp_path, module, name, call):
    def broken(*_):
        raise ValueError("a bug")

    (path := tmp_path / "t.csv").write_text("a,b\n1,2\n3,5\n4,4\n7,1\n")
    monkeypatch.setattr(f"{module}.{name}", broken)
    with pytest.raises(ValueError, match="a bug") as caught:
        call(path)
    assert not isinstance(caught.value, jm.InputError)
