"""`where=` on tables: each estimator gives the fit of those rows."""

import numpy as np
import pandas as pd
import pytest

import jaxmom as jm

TABLE = jm.datasets.nhefs()[["qsmk", "wt82_71", "death", "age", "school", "wt71", "sex"]]
KEPT = (TABLE.age > 40).to_numpy()
# What the other rows hold must not matter, nor reach a level or a knot.
SPOILT = TABLE.assign(
    wt71=TABLE.wt71.where(KEPT), school=TABLE.school.where(KEPT, -1), sex=TABLE.sex.where(KEPT, 7)
)
TERMS = "age + bs(wt71, df=4) + C(sex)"

FITS = {
    "glm": lambda data, **rows: jm.glm(f"qsmk ~ {TERMS}", data=data, **rows),
    "missing_mean": lambda data, **rows: jm.missing_mean(f"wt82_71 ~ {TERMS}", data=data, **rows),
    "treatment_effect": lambda data, **rows: jm.treatment_effect(data, "qsmk", "wt82_71", **rows),
    "signal_covariance": lambda data, **rows: jm.signal_covariance(
        data, "qsmk", "death", **rows, missing="drop"
    ),
    "regress": lambda data, **rows: jm.regress(
        "np.log1p(school) ~ . - wt82_71", data=data, clusters="age", **rows
    ),
    "gmm": lambda data, **rows: jm.gmm(lambda t, row: row["wt71"] - t, data, 0.0, lags=2, **rows),
}


@pytest.mark.parametrize("name", FITS)
def test_a_mask_gives_the_fit_of_its_rows(name):
    expected = FITS[name](TABLE[KEPT]).to_frame()
    for data, where in [(SPOILT, KEPT), (SPOILT.assign(older=1 * KEPT), "older")]:
        fit = FITS[name](data, where=where)
        pd.testing.assert_frame_equal(fit.to_frame(), expected, rtol=1e-10)
        assert f"{(~KEPT).sum()} left out by where=" in fit.summary()


def test_a_mask_is_matched_by_label_and_leaves_no_empty_category():
    where = pd.Series(KEPT)[::-1]
    fit = jm.fit_family("categorical", SPOILT.sex, where=where)
    assert fit.categories == (0, 1)
    assert fit.params.value["probabilities"][1] == pytest.approx(TABLE.sex[KEPT].mean())
    mean = jm.match_moments(lambda x: x, lambda m: m, SPOILT.wt71, 0.0, where=where).params.value
    assert mean == pytest.approx(TABLE.wt71[KEPT].mean())


def test_missing_values_count_only_among_the_chosen_rows():
    fit = jm.regress("wt82_71 ~ wt71", data=SPOILT, where=KEPT, missing="drop")
    assert fit.dropped == TABLE.wt82_71[KEPT].isna().sum() and fit.rows == KEPT.sum() - fit.dropped
    first = TABLE.index[KEPT & TABLE.wt82_71.isna()][0]
    with pytest.raises(jm.InputError, match=f"missing in row {first}"):
        jm.regress("wt82_71 ~ wt71", data=SPOILT, where=KEPT)


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        (np.flatnonzero(KEPT), "but where has"),
        (np.arange(len(TABLE)), "booleans, or 0 and 1, but row 2 has 2"),
        (np.where(KEPT, 1, np.nan), "missing in row"),
        (0 * KEPT, "leaves no rows"),
        (np.ones((len(TABLE), 2)), "one value for each row"),
        ("older", "no column 'older'"),
    ],
)
def test_a_bad_mask_names_its_cause(where, cause):
    with pytest.raises(jm.InputError, match=cause):
        jm.glm("qsmk ~ age", data=TABLE, where=where)
