import pickle
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from statsmodels.stats.multitest import multipletests

from jaxmom import Estimate, InputError
from jaxmom.host.results.rendering import format_number, format_p_value, summary
from jaxmom.host.results.tables import adjust_fdr, table, to_frame

NAMES = ("<b>", "=1+1", "$x$", "dose (mg)")
COEF = Estimate(np.array([2.0, -0.1, np.nan, 0.5]), np.array([0.5, 1.0, np.nan, 0.25]), names=NAMES)
SCALAR = Estimate(np.float64(3.0), np.float64(1.0))


def test_rows_hold_the_estimates():
    frame = to_frame(table("", {"mean": SCALAR, "none": None}, 0.9), table("", COEF).with_fdr())
    assert list(frame.index) == ["mean", *NAMES]
    assert list(frame.columns) == ["value", "se", "low", "high", "p_value", "p_fdr"]
    np.testing.assert_allclose(frame.loc["mean"][:5], [3, 1, 1.355146, 4.644854, 0.0026998], 1e-5)
    np.testing.assert_allclose(frame.loc["<b>", "p_fdr"], 3 * 6.33425e-5, 1e-5)


def test_elements_of_pytrees_are_labelled():
    tree = {"b": np.ones((1, 2)), "a": np.ones(2), "c": np.float64(1)}
    assert table("", Estimate(tree, tree)).labels == ["a[0]", "a[1]", "b[0, 0]", "b[0, 1]", "c"]
    assert table("", {"arm": COEF}).labels[0] == "arm[<b>]"


def test_ratios_exponentiate_the_interval():
    columns = table("", COEF).with_ratios("odds_ratio").columns
    np.testing.assert_allclose(np.log(columns["odds_ratio_high"]), COEF.interval()[1])


@pytest.mark.parametrize("seed", range(5))
def test_fdr_matches_statsmodels_and_skips_nan(seed):
    p = np.random.default_rng(seed).uniform(size=40).round(2) ** 3
    adjusted = adjust_fdr(np.insert(p, 7, np.nan))
    assert np.isnan(adjusted[7])
    np.testing.assert_allclose(np.delete(adjusted, 7), multipletests(p, method="fdr_bh")[1])


def test_names_stay_text():
    text = summary("<i>", {"<u>": "a & b", "gone": None}, [table("<s>", COEF)], ["<script>"])
    page = ElementTree.fromstring(text._repr_html_())
    assert not {"b", "i", "u", "s", "script"} & {element.tag for element in page.iter()}
    assert {*NAMES, "a & b", "<script>"} <= set(page.itertext())
    assert "mathjax_ignore" in page.attrib["class"]
    assert all(name in text for name in NAMES) and "gone" not in text


def test_controls_and_wide_characters_keep_the_columns_straight():
    lines = summary("t", {}, [table("", {"a\n\x1b[2J": SCALAR, "体重": SCALAR})]).splitlines()
    assert lines[-2].startswith(r"a\n\x1b[2J")
    assert len(lines[-1]) + 2 == len(lines[-2])


def test_a_long_table_shows_its_strongest_rows():
    text = summary("t", {}, [table("Coefficients", COEF).shortened(2)])
    assert "top 2 of 4" in text and "<b>" in text and "dose (mg)" in text and "=1+1" not in text


def test_untested_rows_have_no_p_value():
    assert "p-value" not in summary("t", {}, [table("", {"mean": SCALAR}, untested=["mean"])])


def test_a_summary_is_a_string_that_shows_itself_and_pickles():
    text = summary("t", {"rows": 5}, [table("", COEF)])
    copy = pickle.loads(pickle.dumps(text))
    assert repr(text) == str(text) == copy and copy._repr_html_() == text._repr_html_()


def test_numbers():
    values = [0.0, 1.0, 999.96, -123456.7, 1.23456e-7, np.inf, np.nan]
    assert " ".join(map(format_number, values)) == "0 1.000 1000 -123457 1.235e-07 inf -"
    assert list(map(format_p_value, [0.5, 1.23e-5, 0.0])) == ["0.500", "1.2e-05", "<1e-300"]


def test_a_level_in_percent_is_refused():
    with pytest.raises(InputError, match="0.95"):
        table("", COEF, level=95)


def test_text_needs_no_heavy_import():
    code = "import sys, jaxmom.host.results.rendering\n"
    code += "assert not {'pandas', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
