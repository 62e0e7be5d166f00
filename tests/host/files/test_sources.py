import io
import sys

import bed_reader
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmom.errors import InputError
from jaxmom.host.data.inputs import check_inputs, locate_non_finite
from jaxmom.host.files import matrices, sources
from jaxmom.numerics.blocks import Source

N, P = 61, 9
RNG = np.random.default_rng(0)
CALLS = RNG.binomial(2, 0.4, (N, P)).astype(float)
CALLS[[3, 8, 8], [0, 0, 5]] = np.nan
Y = RNG.normal(size=N)
IDS = [f"{i:03}" for i in range(N)]
NAMES = [f"x{j}" for j in range(P)]


def filled(calls):
    return np.where(np.isnan(calls), np.nanmean(calls, axis=0), calls)


def whole(source):
    by_rows, by_columns = list(source.rows(7)), list(source.columns(4))
    assert {len(block) for block in by_rows[:-1]} == {7}
    assert_array_equal(np.vstack(by_rows), np.hstack(by_columns))
    return np.vstack(by_rows)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "STREAMED_ENTRIES", 0)
    properties = {"iid": IDS, "sid": NAMES, "pheno": 1 + np.arange(N) % 2}
    bed_reader.to_bed(tmp_path / "g.bed", CALLS, properties=properties)
    np.save(tmp_path / "g.npy", filled(CALLS))
    pd.DataFrame(filled(CALLS), IDS, NAMES).to_parquet(tmp_path / "g.parquet", row_group_size=10)
    return tmp_path


@pytest.mark.parametrize("suffix", ["npy", "parquet", "bed"])
def test_blocks_make_up_the_matrix(folder, suffix):
    inputs = check_inputs(folder / f"g.{suffix}", {"y": Y})
    assert isinstance(inputs.X, Source) and inputs.names == tuple(NAMES)
    assert_allclose(whole(inputs.X), filled(CALLS), rtol=1e-15)

    kept = np.arange(N) % 5 > 0
    inputs = check_inputs(folder / f"g.{suffix}", {"y": np.where(kept, Y, np.nan)}, missing="drop")
    expected = filled(CALLS[kept]) if suffix == "bed" else filled(CALLS)[kept]
    assert_allclose(whole(inputs.X.without(["x2"])), np.delete(expected, 2, 1), rtol=1e-15)


def test_npy_blocks_are_views_of_the_file(folder):
    source = matrices.open_matrix(folder / "g.npy")
    assert np.shares_memory(next(source.rows(5)), next(source.columns(5)))


def test_a_parquet_file_may_hold_its_responses(folder):
    table = pd.DataFrame(CALLS, columns=NAMES).assign(y=Y, site=(["u", "v"] * N)[:N])
    table.to_parquet(path := folder / "t.parquet")
    inputs = check_inputs(path, {"y": "y"}, adjust="site + x1")
    assert inputs.adjust_names == ("site[T.v]", "x1") and inputs.X.shape == (N, P - 1)
    assert_array_equal(inputs.responses["y"].values, Y)
    with pytest.raises(InputError, match="'x0' is missing in row 3"):
        locate_non_finite(inputs)
    assert check_inputs(path, {"y": "y"}, adjust="site", missing="drop").sample.dropped == 2
    with pytest.raises(InputError, match="'site' holds"):
        whole(check_inputs(path, {"y": "y"}).X)


def test_phenotypes_are_matched_by_id(folder):
    table = pd.DataFrame({"FID": 0, "IID": IDS, "trait": Y, "age": np.arange(N)})
    table.loc[5, "trait"] = -9
    table.loc[N] = [0, "999", 0.0, 0]
    table.drop(index=2).iloc[::-1].to_csv(path := folder / "p.txt", sep=" ", index=False)
    with pytest.raises(InputError, match="'trait' is missing in row 002"):
        check_inputs(folder / "g.bed", {"y": "trait"}, data=path)
    inputs = check_inputs(folder / "g.bed", {"y": "trait"}, adjust="age", data=path, missing="drop")
    kept = np.delete(np.arange(N), [2, 5])
    assert_allclose(inputs.responses["y"].values, Y[kept])
    assert_array_equal(inputs.adjust[:, 0], kept)
    assert inputs.sample.dropped == 2 and "3 missing calls" in inputs.sample.notes[0]

    series = pd.Series(Y, IDS).iloc[::-1]
    assert_array_equal(check_inputs(folder / "g.bed", {"y": series}).responses["y"].values, Y)
    for y, message in [
        (pd.Series(Y), "IID column"),
        (series.add_prefix("p"), "No ID"),
        (series.iloc[[0, 0]], "'060' occurs twice"),
    ]:
        with pytest.raises(InputError, match=message):
            check_inputs(folder / "g.bed", {"y": y})


def test_small_files_are_loaded_with_their_names(folder, monkeypatch):
    monkeypatch.setattr(sources, "STREAMED_ENTRIES", N * P)
    for suffix in ("npy", "parquet", "bed"):
        inputs = check_inputs(folder / f"g.{suffix}", {"y": Y})
        assert isinstance(inputs.X, np.ndarray) and inputs.names == tuple(NAMES)
        assert_allclose(inputs.X, filled(CALLS), rtol=1e-15)
        assert len(inputs.sample.notes) == (suffix == "bed")


def test_the_fam_file_gives_cases_and_controls(folder):
    y = check_inputs(folder / "g.bed", {"y": "phenotype"}).responses["y"]
    assert_array_equal(y.values, np.arange(N) % 2)
    assert y.positive == ("2",)


@pytest.mark.parametrize(
    "name, damage, message",
    [
        ("g.bed", lambda data: data[:-1], "truncated"),
        ("g.bed", lambda data: b"abc" + data[3:], "not a PLINK"),
        ("g.bim", lambda data: data.split(b"\n", 1)[1], "do not belong together"),
        ("g.fam", lambda data: data.split(b"\n", 4)[4], "do not belong together"),
        ("g.fam", lambda data: data.split(b"\n", 1)[1] + b"x y\n", "6 fields"),
        ("g.fam", lambda data: b"", "needs g.fam"),
        ("g.npy", lambda data: data[:-8], "truncated"),
        ("g.parquet", lambda data: data[:-8], "Cannot read"),
    ],
)
def test_damaged_files_are_refused(folder, name, damage, message):
    path = folder / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        matrices.open_matrix(path.with_suffix(".bed") if path.suffix in (".bim", ".fam") else path)


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_on_a_terminal_only(folder, monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(sources, "PROGRESS_DELAY", 0)
    list(matrices.open_matrix(folder / "g.npy").rows(7))
    assert ("Reading g.npy" in screen.getvalue()) == terminal


@pytest.mark.parametrize(
    "name, shape, gaps, total, first",
    [
        ("LCT", (503, 607), 3, 130298, [0, 0, 0, 1, 1]),
        ("chr2", (503, 10025), 5108, 1577621, [0, 2, 2, 1, 2]),
    ],
)
def test_real_plink_files(outside_data, name, shape, gaps, total, first):
    path = outside_data / "plink" / f"{name}.bed"
    source = matrices.open_matrix(path)
    matrix = np.vstack(list(source.rows(200)))
    assert matrix.shape == shape and source.missing_calls == gaps
    assert matrix[:5, 0].tolist() == first
    # Each byte holds four calls, low bits first, and the code 01 is a missing call.
    packed = np.fromfile(path, np.uint8, offset=3).reshape(shape[1], -1, 1)
    codes = (packed >> np.arange(0, 8, 2) & 3).reshape(shape[1], -1)[:, : shape[0]]
    assert matrix[codes.T != 1].sum() == total
