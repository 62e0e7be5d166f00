import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmom.errors import InputError
from jaxmom.host.data.inputs import check_inputs


@pytest.fixture
def table():
    a, b = np.random.default_rng(0).normal(size=(2, 12))
    site = pd.array(list("uvw") * 4, "string")
    return pd.DataFrame({"y": ["no", "yes"] * 6, "a": a, "b": b, "site": site, "k": [1, 2] * 6})


def build(formula, table, **options):
    return check_inputs(formula, {"y": None}, data=table, **options)


def test_terms_give_the_expected_columns(table):
    inputs = build("y ~ (a + C(k))**2 + site + I(b**2)", table)
    two = table.k == 2
    expected = {"a": table.a, "C(k)[T.2]": two, "site[T.v]": table.site == "v"}
    expected |= {"site[T.w]": table.site == "w", "I(b ** 2)": table.b**2}
    expected |= {"a:C(k)[T.2]": table.a * two}
    assert inputs.names == tuple(expected)
    assert_array_equal(inputs.X, pd.DataFrame(expected).astype(float))
    assert inputs.responses["y"].positive == ("yes",)


def test_new_rows_keep_the_fitted_centres_knots_and_levels(table):
    table["dose (mg)"] = table.b
    inputs = build("y ~ center(`dose (mg)`) * site + bs(a, df=4) + C(k)", table)
    encode = pickle.loads(pickle.dumps(inputs.encoders["X"]))
    assert_allclose(encode(table.drop(columns="y").iloc[[7, 4]]), inputs.X[[7, 4]])
    with pytest.raises(InputError, match="did not see"):
        encode(table.assign(k=5))


def test_small_integers_do_not_wrap(table):
    table["k"] = np.arange(100, 112, dtype=np.int8)
    assert_array_equal(build("y ~ I(k * k)", table).X[:, 0], np.arange(100, 112) ** 2)


def test_names_are_looked_up_and_never_evaluated(table, tmp_path):
    marker = tmp_path / "ran"
    names = [f"open({str(marker)!r}, 'w')", "=1+1", "<b>", "Sepal.Length", "log", "a`b"]
    odd = pd.DataFrame(np.eye(12)[:, :6], columns=names).assign(y=table.y)
    for X in ("y ~ .", None, names):
        inputs = check_inputs(X, {"y": None if X == "y ~ ." else "y"}, data=odd)
        assert inputs.names == tuple(names)
        assert_array_equal(inputs.encoders["X"](odd), np.eye(12)[:, :6])
    assert check_inputs(odd, {"y": "y"}, adjust=names[0]).adjust_names == (names[0],)
    assert not marker.exists()


def test_other_roles_stay_out_of_the_covariates(table):
    inputs = check_inputs("y ~ .", {"treated": "k", "y": None}, adjust="site", data=table)
    assert inputs.names == ("a", "b")
    assert build("y ~ a * site", table, adjust="site").names == ("a", "a:site[T.v]", "a:site[T.w]")
    with pytest.raises(InputError, match="'k' is treated"):
        check_inputs("y ~ a + k", {"treated": "k", "y": None}, data=table)


def test_the_left_side_fills_the_responses(table):
    assert build("a + y ~ b", table).responses["y"].names == ("a", "y")
    both = check_inputs("y + a ~ b", {"y1": None, "y2": None}, data=table).responses
    assert (both["y1"].names, both["y2"].names) == (("y",), ("a",))
    assert check_inputs("a + b", {"y": "y"}, data=table).names == ("a", "b")


def test_missing_values_do_not_pass_through_a_term(table):
    table.loc[3, "a"] = np.nan
    y = build("I(a > 0) ~ b", table, unobserved=["y"]).responses["y"].values
    assert_array_equal(y, np.where(table.a.isna(), np.nan, table.a > 0))
    with pytest.raises(InputError, match="'a' is missing in row 3"):
        build("y ~ I(a > 0)", table)
    inputs = build("y ~ center(a)", table, missing="drop")
    assert inputs.sample.dropped == 1
    assert_allclose(inputs.X[:, 0], table.a.dropna() - table.a.mean())
    assert build("y ~ b", table, missing="drop").sample.dropped == 0


@pytest.mark.parametrize(
    "formula, message",
    [
        ("y ~ sites", "Did you mean 'site'"),
        ("y ~ np.log(age)", "no column 'age'"),
        ("y ~ a +", "cannot be used"),
        ("y ~ f(a)", "cannot be used"),
        ("y ~ a - 1", "always has an intercept"),
        ("y ~ 1", "no columns"),
        ("y ~ a | b", "several parts"),
        ("~ a", "no response"),
        ("y ~ a + y", "both sides"),
        ("y ~ log(a)", r"'log\(a\)' is nan in row 1"),
        ("log(a) ~ b", "not a finite number in row 1"),
        ("y ~ C(a)", "IDs or free text"),
        ("y ~ a**2", r"I\(a\*\*2\)"),
        ("y ~ b + a^3", r"I\(a\*\*3\)"),
        ("y ~ a:a", r"I\(a\*\*2\)"),
        ("y ~ .", "named '1'"),
    ],
)
def test_bad_formulas_are_refused(table, formula, message):
    with pytest.raises(InputError, match=message):
        build(formula, table.assign(**{"1": table.a}))


def test_a_term_keeps_its_fit_whatever_the_other_columns_are_called(table):
    table = table.assign(**{"a b": table.a, "a_b": table.b})
    inputs = build("y ~ center(`a b`) + a_b + I(scale(`a b`) * a_b) + C(k.astype(str))", table)
    assert inputs.names[-1] == "C(k.astype(str))[T.2]"
    assert_allclose(inputs.encoders["X"](table[3:5]), inputs.X[3:5])


def test_new_rows_with_no_defined_value_are_refused(table):
    with pytest.raises(InputError, match="did not see"):
        build("y ~ C(np.floor(k / 2))", table).encoders["X"](table.assign(k=9))
    with pytest.raises(InputError, match="depends on the other rows"):
        build("y ~ I(a - a.mean())", table).encoders["X"](table[:2])


def test_a_design_too_large_is_refused_before_it_is_built():
    rows = np.arange(200_000)
    table = pd.DataFrame({"y": rows % 2, "a": rows % 49_000, "b": rows % 300, "c": rows // 700})
    many = pd.DataFrame(np.eye(101)).add_prefix("x")
    for call, message in [
        (lambda: build("y ~ C(a)", table), r"'C\(a\)' alone gives 48,999"),
        (lambda: check_inputs(table.astype({"a": "category"}), {"y": "y"}), "'a' alone"),
        (lambda: build("y ~ C(b) * C(c)", table), "past the limit"),
        (lambda: build("x0 ~ (.)**4", many), "terms, and the limit"),
        (lambda: build(f"x0 ~ ({'+'.join(many.columns[1:])})**4", many), "4,087,97. terms"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
