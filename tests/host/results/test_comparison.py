import re

import numpy as np
import pytest

import jaxmom as jm

ODD = r"a_b & 5% <i>|$x$ \y^2"
TABLE = jm.datasets.nhefs().rename(columns={"wt71": ODD})


@pytest.fixture(scope="module")
def fits():
    return {
        "[short]": jm.regress(["age"], "ht", data=TABLE),
        "long": jm.regress([ODD, "age"], "ht", data=TABLE),
    }


def test_estimates_are_matched_by_name(fits):
    frame = jm.compare(fits, level=0.9).to_frame()
    assert list(frame.index) == ["age", ODD, "intercept"]
    for heading, fit in fits.items():
        np.testing.assert_array_equal(frame.loc["age", heading], fit.to_frame(0.9).loc["age"])
    assert frame.loc[ODD, "[short]"].isna().all()
    assert list(jm.compare(list(fits.values()), ["age"]).to_frame().columns.unique(0)) == [
        "(1)",
        "(2)",
    ]
    with pytest.raises(jm.InputError, match="Did you mean 'age'"):
        jm.compare(fits, ["Age"])


def test_names_stay_text(fits):
    table = jm.compare(fits, intervals=True)
    assert (
        r"a\_b \& 5\% \textless{}i\textgreater{}\textbar{}\$x\$ \textbackslash{}y"
        in table.to_latex()
    )
    rows = [line for line in table.to_latex().splitlines()[2:-2] if not line.endswith("rule")]
    assert {len(re.findall(r"(?<!\\)&", row)) for row in rows} == {2}
    rows = [line for line in table.to_markdown().splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {4}
    assert "<i>" not in table.to_markdown() + table._repr_html_()
    assert ODD in repr(table) and "95% intervals" in repr(table) and "1,629" in repr(table)
