import pickle

import numpy as np
import pandas as pd
import pytest

import jaxmom as jm


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((1000, 20))).add_prefix("x")
    u, v = X.iloc[:, :10].sum(axis=1) / 10**0.5, X.iloc[:, 10:].sum(axis=1) / 10**0.5
    height = (0.6 * u + 0.8 * v + rng.standard_normal(1000)).where(rng.random(1000) < 0.6)
    return X.assign(ill=np.where(rng.logistic(size=1000) < u, "yes", "no"), height=height)


def test_each_trait_gets_its_link_and_keeps_its_rows(table):
    fit = pickle.loads(pickle.dumps(jm.signal_covariance(table, "ill", "height")))
    text, rows = fit.summary(), table.height.count()
    assert "ill (1 = yes), logit link, in 1000 rows" in text
    assert f"height, identity link, in {rows} rows" in text and "X predicts" not in text
    low, high = fit.correlation.interval()
    assert 0.3 < low < 0.6 < high < 0.9
    assert fit.naive.value == pytest.approx(table.height.corr(table.ill == "yes"), abs=0.02)
    formula = jm.signal_covariance("ill + height ~ " + " + ".join(table.columns[:20]), data=table)
    pd.testing.assert_frame_equal(formula.to_frame(), fit.to_frame())


def test_swapping_a_traits_labels_changes_the_sign(table):
    fit, swapped = (
        jm.signal_covariance(table.assign(ill=table.ill == label), "ill", "height")
        for label in ("yes", "no")
    )
    np.testing.assert_allclose(
        np.negative(swapped.correlation.interval()[::-1]), fit.correlation.interval()
    )


def test_rows_that_x_selects_are_noted(table):
    fit = jm.signal_covariance(
        table.assign(height=table.height.where(table.x0 > 0)), "ill", "height"
    )
    assert any("X predicts in which rows height" in note for note in fit.notes)


def test_bad_input_is_refused_with_its_cause(table):
    for options, message in [
        ({"link": "logit"}, "logit link needs a response in"),
        ({"link": ["logit"] * 3}, "or a pair"),
        ({"adjust": (table.ill == "yes").rename("visit")}, "'visit' separates the cases of 'ill'"),
        ({"where": table.ill.isna()}, "leaves no rows"),
    ]:
        with pytest.raises(jm.InputError, match=message):
            jm.signal_covariance(table, "ill", "height", **options)
    with pytest.raises(jm.InputError, match="0 observed rows"):
        jm.signal_covariance(table.assign(height=np.nan), "ill", "height")
