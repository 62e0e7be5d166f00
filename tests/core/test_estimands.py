"""What the core promises for every estimand under every strategy."""

import functools
import inspect
import itertools
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxmom as jm
from jaxmom.numerics.blocks import Source
from tests.core.cases import (
    ADJUST,
    ADJUSTING,
    CHOSEN,
    DIRECTION,
    ESTIMANDS,
    STRATEGIES,
    N,
    X,
    Y,
    among_nan,
    check_derivatives,
    grid,
    numbers,
)

pytestmark = pytest.mark.usefixtures("strict")


every_pair = pytest.mark.parametrize(
    ("estimand", "strategy"), list(itertools.product(ESTIMANDS, STRATEGIES))
)
some_pairs = pytest.mark.parametrize(
    ("estimand", "strategy"), grid(list(ESTIMANDS)[::-1], STRATEGIES)
)


class TestEveryPair:
    @pytest.fixture
    def fit(self, estimand, strategy):
        def fit(X, y, chosen=CHOSEN, covariance=STRATEGIES[strategy], **options):
            return ESTIMANDS[estimand](X, y, chosen, covariance=covariance, **options)

        return fit

    @some_pairs
    def test_derivatives(self, fit):
        assert fit(X, Y).status == jm.Status.OK
        check_derivatives(lambda X, y: numbers(fit(X, y)), (X, Y), DIRECTION)

    @every_pair
    def test_jit_traces_once_and_keeps_float32(self, fit, strategy):
        traces = []

        @jax.jit
        def single(X, y, chosen, covariance):
            traces.append(1)
            return fit(X, y, chosen, covariance)

        arguments = *(x.astype(np.float32) for x in (X, Y, CHOSEN)), STRATEGIES[strategy]
        types = {leaf.dtype.type for leaf in jax.tree.leaves(single.eval_shape(*arguments))}
        single.eval_shape(*jax.tree.map(lambda leaf: leaf + 1, arguments))
        assert np.float32 in types and np.float64 not in types and len(traces) == 1

    @every_pair
    def test_masks_under_vmap_give_the_fits_of_their_rows(self, fit, strategy):
        samples = [(X, Y, CHOSEN), (X + DIRECTION[0] / 4, Y, CHOSEN)]
        padded = [among_nan(*sample, seed=seed) for seed, sample in enumerate(samples)]
        found = jax.vmap(lambda where, *data: numbers(fit(*data, where=where)))(
            *map(np.stack, zip(*padded, strict=True))
        )
        for masked, (where, *_), sample in zip(found, padded, samples, strict=True):
            # A shuffle of more rows halves them differently, so the same halves are imposed.
            order = same_halves(where) if strategy == "SampleSplit" else slice(None)
            expected = numbers(fit(*(x[order] for x in sample)))
            np.testing.assert_allclose(masked, expected, rtol=1e-8, atol=1e-12)


def same_halves(where):
    """The order of the kept rows in which `SampleSplit()` halves them as it does under the mask."""
    masked, plain = (
        np.asarray(jax.random.permutation(jax.random.key(0), size))
        for size in (len(where), where.sum())
    )
    order = np.empty_like(plain)
    order[plain] = (np.cumsum(where) - 1)[masked[where[masked]]]
    return order


def table(heading):
    """The cells of the table under that heading in docs/combinations.md, as (row, column, yes)."""
    text = (Path(__file__).parents[2] / "docs" / "combinations.md").read_text("utf-8")
    section = text.split(f"## {heading}")[1].split("\n## ")[0]
    (_, *columns), _, *rows = (
        [cell.strip(" `") for cell in line.strip("|").split("|")]
        for line in section.splitlines()
        if line.startswith("|")
    )
    return [
        (row, column, cell.startswith("Yes"))
        for row, *cells in rows
        for column, cell in zip(columns, cells, strict=True)
    ]


class InPieces(Source):
    shape, dtype = X.shape, X.dtype

    def rows(self, size):
        return iter([X])

    def columns(self, size):
        return iter([X])

    def head(self, count):
        return X[:count]


def traced(estimand, field=None, **options):
    def run(strategy):
        covariance = (ADJUSTING if "adjust" in options else STRATEGIES)[strategy]
        call = functools.partial(ESTIMANDS[estimand], covariance=covariance, **options)
        return getattr(jax.eval_shape(call, X, Y, CHOSEN), field or "status")

    return run


FEATURES = {
    "Coefficients": traced("glm", "coef"),
    "signal_lower_bound": traced("glm", "signal_lower_bound"),
    "leading_signal": traced("glm", "leading_signal"),
    "adjust=": traced("glm", adjust=ADJUST),
    "fixed_columns=": traced("glm", fixed_columns=[0, 1], link=jm.core.identity),
    "where=": traced("glm", where=np.ones(N, bool)),
    "prevalence=": traced("glm", prevalence=0.1),
    "heavy_tails=True": traced("glm", heavy_tails=True),
    "variance=Bootstrap()": traced("glm", "replicates", variance=jm.Bootstrap()),
    "index_shape=True": traced("glm", index_shape=True),
    'method="score"': traced("glm", method="score"),
    'method="reduced"': traced("glm", method="reduced"),
    'method="doubly_robust"': traced("missing_mean", method="doubly_robust"),
    'method="balanced"': traced("treatment_effect", method="balanced"),
    "A file read in blocks": lambda name: jm.core.prepare(InPieces(), covariance=STRATEGIES[name]),
}


@pytest.mark.parametrize(("feature", "strategy", "works"), table("With each strategy"))
def test_the_table_of_strategies_is_true(feature, strategy, works):
    try:
        found = FEATURES[feature](strategy)
    except jm.InputError:
        found = None
    assert (found is not None) == works


def test_the_table_of_estimators_is_true():
    for option, name, listed in table("With each estimator"):
        for layer in (jm, jm.core):
            assert (option[:-1] in inspect.signature(getattr(layer, name)).parameters) == listed
