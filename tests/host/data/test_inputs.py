import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from jaxmom.errors import InputError
from jaxmom.host.data.inputs import check_inputs, locate_non_finite
from jaxmom.host.data.responses import check_response, resolve_link

N = 12
X = np.random.default_rng(0).normal(size=(N, 3))
Y = np.arange(N) % 2


@pytest.fixture
def table():
    columns = {"y": Y, "a": X[:, 0], "site": list("uvw") * 4, "b": X[:, 1]}
    return pd.DataFrame(columns, index=np.arange(100, 100 + N))


def response(y, **options):
    return check_inputs(X, {"y": y}, **options).responses["y"]


@pytest.mark.parametrize(
    "stored, computed",
    [("f8", "f8"), ("f4", "f8"), ("f2", "f8"), ("i1", "f8"), ("?", "f8")],
)
def test_numeric_arrays_are_not_copied(stored, computed):
    matrix = X.astype(stored)
    for given in (matrix, pd.DataFrame(matrix, copy=False)):
        inputs = check_inputs(given, {"y": Y})
        assert np.shares_memory(inputs.X, matrix)
        assert inputs.dtype == inputs.responses["y"].values.dtype == computed


def test_arrays_load_neither_pandas_nor_jax():
    code = (
        "import sys, numpy; from jaxmom.host.data.inputs import check_inputs;"
        "check_inputs(numpy.eye(4), {'y': [0, 1, 0, 1]}, adjust=[1, 2, 3, 5], missing='drop');"
        "assert not {'pandas', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_jax_arrays_stay_on_their_device_and_keep_float64():
    with jax.enable_x64(True):
        matrix, y = jnp.asarray(X), jnp.asarray(X[:, 0]).at[2].set(jnp.nan)
    assert check_inputs(matrix, {"y": Y}).X is matrix
    inputs = check_inputs(matrix, {"y": y}, missing="drop")
    assert_array_equal(inputs.X, np.delete(X, 2, 0))
    assert_array_equal(inputs.responses["y"].values, np.delete(X[:, 0], 2))


def test_lists_vectors_and_other_byte_orders():
    for given in (X.tolist(), X.astype(">f8"), X.astype(object)):
        inputs = check_inputs(given, {"y": Y.tolist()})
        assert_array_equal(inputs.X, X)
        assert inputs.names == ("x0", "x1", "x2") and inputs.X.dtype.isnative
    assert check_inputs(X[:, 0], {"y": Y[:, None]}).X.shape == (N, 1)
    assert response(X).names == ("y0", "y1", "y2")


def test_categories_become_dummies_and_new_rows_get_the_same(table):
    inputs = check_inputs(table, {"y": "y"})
    assert inputs.names == ("a", "site[T.v]", "site[T.w]", "b")
    assert_array_equal(inputs.X[:, 1:3], pd.get_dummies(table.site, drop_first=True))
    encode = pickle.loads(pickle.dumps(inputs.encoders["X"]))
    assert_array_equal(encode(table.iloc[[2], ::-1]), inputs.X[[2]])
    for new, message in [
        (table.assign(site="z"), "'z' in row 100, a level"),
        (table.drop(columns="b"), "no column 'b'"),
        (table.assign(a=np.nan), "'a' is missing in row 100"),
        (np.zeros((2, 4)), "as a DataFrame"),
    ]:
        with pytest.raises(InputError, match=message):
            encode(new)


def test_an_array_fit_encodes_by_position():
    encode = check_inputs(X, {"y": Y}).encoders["X"]
    assert_array_equal(encode(X[0]), X[:1])
    assert_array_equal(encode(pd.DataFrame(X)), X)
    with pytest.raises(InputError, match="2 columns, but the fit had 3"):
        encode(X[:, :2])


@pytest.mark.parametrize("adjust", ["site", ["site"], "~ site", "series", "frame"])
def test_every_way_to_adjust_gives_the_same_columns(table, adjust):
    outright = {"series": table.site[::-1], "frame": table[["site"]]}
    adjust = outright.get(str(adjust), adjust)
    inputs = check_inputs(["a", "b"], {"y": "y"}, adjust=adjust, data=table)
    assert inputs.adjust_names == ("site[T.v]", "site[T.w]")
    assert_array_equal(inputs.adjust, np.tile(np.eye(3)[:, 1:], (4, 1)))
    assert_array_equal(inputs.encoders["adjust"](table), inputs.adjust)


def test_a_column_with_another_role_is_not_a_covariate(table):
    assert check_inputs(None, {"y": ["y", "b"]}, adjust="site", data=table).names == ("a",)
    assert check_inputs(table, {"y": "y"}, adjust=["site", "a"]).names == ("b",)
    assert check_inputs(table, {"y": table.y}, adjust=table[["site", "a"]]).names == ("b",)
    assert check_inputs(pd.DataFrame(X), {"y": pd.DataFrame(Y)}).names == ("0", "1", "2")


def test_pandas_rows_are_matched_by_label_or_refused(table):
    covariates, shuffled = table[["a", "b"]], table.y.iloc[::-1]
    assert_array_equal(check_inputs(covariates, {"y": shuffled}).responses["y"].values, Y)
    for matrix, responses in [
        (covariates, {"y": table.y.reset_index(drop=True)}),
        (covariates.set_axis(Y), {"y": shuffled.set_axis(1 - Y)}),
        (X, {"y": table.y, "treated": shuffled}),
        (covariates, {"y": Y, "treated": shuffled}),
    ]:
        with pytest.raises(InputError, match="index"):
            check_inputs(matrix, responses)


@pytest.mark.parametrize(
    "zero, one",
    [("no", "yes"), ("control", "case"), ("untreated", "Treated"), ("a", "B"), (False, True)],
)
def test_two_labels_are_coded_and_named(zero, one):
    labels = [one if value else zero for value in Y]
    for given in (labels, np.array(labels), pd.Series(labels), pd.Categorical(labels)):
        coded = response(given)
        assert_array_equal(coded.values, Y)
        assert coded.positive == (str(one),)


def test_only_the_named_responses_may_be_unobserved():
    for y in (["no", "yes", np.nan] * 4, pd.array([False, True, None] * 4), [0, 1, None] * 4):
        assert_array_equal(response(y, unobserved=["y"], missing="drop").values, [0, 1, np.nan] * 4)
        with pytest.raises(InputError, match="'y' is missing in row 2"):
            response(y)
    with pytest.raises(InputError, match="infinite in row 1"):
        response([0, np.inf] * 6, unobserved=["y"])


def test_rows_are_dropped_on_request_and_counted(table):
    table.loc[101, "a"], table.loc[103, "site"], table.loc[104, "b"] = np.inf, None, np.nan
    inputs = check_inputs(table, {"y": "y"}, adjust="b", missing="drop")
    clean = check_inputs(table.drop([101, 103, 104]), {"y": "y"}, adjust="b")
    assert inputs.sample.dropped == 3
    assert_array_equal(inputs.X, clean.X)
    assert_array_equal(inputs.adjust, clean.adjust)
    assert_array_equal(inputs.responses["y"].values, clean.responses["y"].values)


def test_the_first_non_finite_covariate_is_located_on_request(table):
    assert locate_non_finite(check_inputs(X, {"y": Y})) is None
    table.loc[107, "a"], table.loc[105, "b"] = np.nan, -np.inf
    with pytest.raises(InputError, match="'b' is infinite in row 105"):
        locate_non_finite(check_inputs(table, {"y": "y"}))
    with pytest.raises(InputError, match="'x1' is missing in row 4"):
        locate_non_finite(check_inputs(np.ma.masked_equal(X, X[4, 1]), {"y": Y}))


@pytest.mark.parametrize(
    "name, values, message",
    [
        ("who", [f"p{i}" for i in range(N)], "'who'.*IDs or free text"),
        ("patient_id", np.arange(N), "'patient_id' looks like IDs"),
        ("dose", ["1", "2", "<1"] * 4, "'dose' should hold numbers, but has '<1' in row 102"),
        ("share", ["5%", "10%"] * 6, "'share' should hold numbers"),
        ("day", pd.date_range("2020", periods=N), "'day' holds datetime"),
        ("day", ["2020-01-31", "2020-02-01"] * 6, "'day' holds dates"),
        ("area", ["North", "NORTH", "North.", "South"] * 3, "'NORTH', 'North', 'North.', which"),
        ("z", np.ones(N) * 1j, "'z' holds complex"),
        ("site[T.v]", Y, "2 columns are named"),
    ],
)
def test_unusable_columns_are_named(table, name, values, message):
    table[name] = values
    with pytest.raises(InputError, match=message):
        check_inputs(table, {"y": "y"})


@pytest.mark.parametrize(
    "matrix, y, options, message",
    [
        (X, Y[1:], {}, "X has 12 rows, but y has 11"),
        (X[:0], Y[:0], {}, "no rows"),
        (X[:, :0], Y, {}, "no columns"),
        (X[None], Y, {}, "shape"),
        (X * 1j, Y, {}, "real numbers"),
        ([[1, 2], [3]], Y, {}, "differ in length"),
        (scipy.sparse.csr_array(X), Y, {}, "toarray"),
        (X, None, {}, "y is required"),
        (X, "y", {}, "data="),
        (X, Y, {"data": {"a": Y}}, "not used"),
        (X, "Yy", {"data": {"yy": Y}}, "Did you mean 'yy'"),
        (X, list("abc") * 4, {}, "exactly two labels"),
        (X, Y, {"missing": "skip"}, "'raise' or 'drop'"),
        (X, Y, {"dtype": int}, "float32 or float64"),
        (X, Y, {"adjust": Y * np.nan}, "fixed covariate 'adjust0' is missing"),
        (X * np.nan, Y, {"missing": "drop"}, "Every row"),
        ("absent.csv", Y, {}, "Cannot read absent.csv"),
    ],
)
def test_bad_arguments_are_refused(matrix, y, options, message):
    with pytest.raises(InputError, match=message):
        check_inputs(matrix, {"y": y}, **options)


def test_traced_arrays_are_sent_to_the_core():
    with pytest.raises(InputError, match="jaxmom.core"):
        jax.jit(lambda matrix: check_inputs(matrix, {"y": Y}))(X)


def test_links_resolve():
    logit = resolve_link("logit")
    assert logit.name == "logit" and resolve_link(logit) is logit
    assert resolve_link(jnp.tanh).fn is jnp.tanh
    with pytest.raises(InputError, match="'probit'"):
        resolve_link("logistic")


@pytest.mark.parametrize(
    "y, link, message",
    [
        (Y + 1, "logit", "is 2 in row 1. Recode"),
        (np.arange(N), "probit", "'log' link for counts"),
        (X[:, 0], "log", "'identity' link"),
        (np.c_[Y, 0 * Y], "logit", "'y1' is constant"),
        ([0, 1, 1] + [np.nan] * 9, "identity", "3 observed rows"),
    ],
)
def test_a_response_must_suit_its_link(y, link, message):
    check_response(response(Y), resolve_link(link))
    with pytest.raises(InputError, match=message):
        check_response(response(y, unobserved=["y"]), resolve_link(link))
