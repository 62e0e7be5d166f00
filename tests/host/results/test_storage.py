import json
import os
import pickle
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmom as jm
from jaxmom.host.results import archive

STORED = Path(__file__).parents[2] / "data" / "stored"
MADE = runpy.run_path(str(STORED / "make.py"))
FITS, TABLE, X, Y = (MADE[name] for name in ("FITS", "TABLE", "X", "Y"))
NHEFS = jm.datasets.nhefs()
# Each of the others compiles its own test of the signal.
QUICK = ("splines", "score", "mean", "risks", "gamma", "categorical", "gmm", "instruments")


@pytest.mark.parametrize("name", ["formula", "moments", "known", "spectral", "effect", "regress"])
def test_the_first_releases_pickles_give_their_numbers(name, tmp_path):
    expected = json.loads((STORED / "0" / "release" / "expected.json").read_text())[name]
    jm.load(STORED / "0" / "release" / f"{name}.pickle").save(tmp_path / "again.fit")
    fit, table = jm.load(tmp_path / "again.fit"), pd.DataFrame(expected["frame"], dtype=float)
    frame = fit.to_frame()
    assert list(frame.index) == list(table.index) and fit.title in fit.summary()
    assert_allclose(frame[table.columns], table, rtol=1e-8, atol=1e-14)
    assert (fit.to_frame(0.5).high < frame.high).all() or name in ("known", "spectral")

    label = {"effect": "ate", "spectral": "signal"}.get(name, "x0" if name == "known" else "age")
    assert_allclose(fit.delta(lambda e: 2 * e[label]).se, 2 * table.se[label], rtol=1e-8)
    if fit.outcomes:
        wide = jm.simulate.glm_design(60, 90, link="identity")
        new = wide.sample(seed=1)[0][:3] if name in ("known", "spectral") else NHEFS.head(3)
        assert_allclose(fit.predict(new), expected["first three rows' predictions"], rtol=1e-6)
        assert np.less(*fit.predict_interval(new)).all()


@pytest.mark.parametrize("version", [0, 1])
def test_every_stored_fit_opens(version):
    suffix = "fit" if version else "pickle"
    for name in FITS:
        assert jm.load(STORED / str(version) / f"{name}.{suffix}").rows == 80


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.exhaustive) for x in FITS]
)
def test_a_stored_fit_gives_its_numbers(version, name):
    folder = STORED / str(version)
    fit = jm.load(folder / f"{name}.{'fit' if version else 'pickle'}")
    expected = json.loads((folder / "expected.json").read_text())[name]
    assert_allclose(fit.to_frame(0.9).iloc[:12, :5], expected["table"], rtol=1e-7, atol=1e-12)
    if "predictions" in expected:
        assert_allclose(fit.predict(*FITS[name][1]), expected["predictions"], rtol=1e-9)


@pytest.fixture(scope="module")
def fit():
    table = TABLE.assign(band=pd.cut(TABLE.x, [-9, 0, 9]))
    return jm.regress(
        "y ~ center(`a b`) * site + bs(u, df=4) + band", data=table, link="logit"
    ), table


def test_a_new_process_gets_the_same_numbers(fit, tmp_path):
    fit, table = fit
    before = fit.margins().to_frame(), fit.predict(table), fit.wald("site").p_value
    fit.save(tmp_path / "a.fit")
    table.to_pickle(tmp_path / "table.pickle")
    script = """
import pickle, jaxmom as jm, pandas as pd
fit = jm.load("a.fit")
table = pd.read_pickle("table.pickle")
found = fit.margins().to_frame(), fit.predict(table), fit.wald("site").p_value
pickle.dump((found, fit.summary()), open("found.pickle", "wb"))
"""
    environment = os.environ | {"PYTHONPATH": str(Path(jm.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, env=environment)
    after, summary = pickle.loads((tmp_path / "found.pickle").read_bytes())
    assert summary == fit.summary()
    for ours, theirs in zip(before, after, strict=True):
        assert_allclose(ours, theirs, rtol=1e-12)


def test_outcomes_on_their_own_rows_and_separated_columns_are_stored(tmp_path):
    table = TABLE.assign(v=(1.0 * (TABLE.z > 0)).where(TABLE.k > 0), rare=(1 - Y) * (TABLE.x > 1))
    fit = jm.glm("y + v ~ u + rare", data=table, missing="drop")
    fit.save(tmp_path / "a.fit")
    again = jm.load(tmp_path / "a.fit")
    assert again.summary() == fit.summary() and again["y"].coef.open.any()
    assert_array_equal(again.predict(table), fit.predict(table))


def rewritten(path, change):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    members["fit.json"] = change(members["fit.json"].decode())
    with zipfile.ZipFile(path, "w") as new:
        for name, content in members.items():
            new.writestr(name, content)


def test_damaged_and_newer_files_get_a_clear_error(fit, tmp_path):
    fit[0].save(path := tmp_path / "a.fit")
    whole, old = path.read_bytes(), (STORED / "0" / "splines.pickle").read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"\x93NUMPY") + 130] ^= 1
    for content in (whole[:-9], whole[: len(whole) // 2], bytes(flipped), old[:-99], b"", b"y,x\n"):
        path.write_bytes(content)
        with pytest.raises(jm.InputError, match="a.fit is (truncated or damaged|empty)"):
            jm.load(path)
    path.write_bytes(whole)
    rewritten(path, lambda text: text.replace('"version": 1', '"version": 2'))
    with pytest.raises(jm.InputError, match="version 2, from a newer jaxmom"):
        jm.load(path)
    with pytest.raises(jm.InputError, match="Cannot read"):
        jm.load(tmp_path / "absent.fit")


def test_a_failed_save_leaves_the_earlier_file(fit, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "a.fit").write_text("earlier")
    monkeypatch.setattr(archive.np.lib.format, "write_array", full)
    with pytest.raises(jm.InputError, match="No space left"):
        fit[0].save(path)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "code", ["open('ran', 'w')", "np.save('ran', u)", "u.to_csv('ran')", "[u for u in (1,)][0]"]
)
def test_opening_runs_no_code_in_a_formula(fit, tmp_path, monkeypatch, code):
    monkeypatch.chdir(tmp_path)
    fit[0].save("a.fit")
    rewritten("a.fit", lambda text: text.replace("bs(u, df=4)", code))
    with pytest.raises(jm.InputError, match="only known transformations"):
        jm.load("a.fit")
    assert not list(tmp_path.glob("ran*"))


def test_a_formula_of_other_code_is_not_saved(tmp_path):
    fit = jm.regress("z ~ I(u.apply(np.log))", data=TABLE)
    with pytest.raises(jm.InputError, match=r"\.apply.*Make that term a column"):
        fit.save(tmp_path / "a.fit")
    assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(TABLE), fit.predict(TABLE))


def test_a_pickle_builds_only_the_classes_of_a_result(fit, tmp_path):
    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content, message in [(Runs(), "mkdir"), ([1], "no result"), (fit[0], "pickle.load")]:
        (tmp_path / "a.pickle").write_bytes(pickle.dumps(content))
        with pytest.raises(jm.InputError, match=message):
            jm.load(tmp_path / "a.pickle")
    assert not (tmp_path / "ran").exists()


def test_a_link_of_ones_own_is_passed_again(tmp_path):
    def cauchit(index):
        return 0.5 + jnp.arctan(index) / jnp.pi

    fit = jm.regress(X[:, :2], Y, link=cauchit, variance=jm.Bootstrap(10, jax.random.key(1)))
    fit.save(path := tmp_path / "a.fit")
    assert_array_equal(jm.load(path, link=cauchit).predict(X[:, :2]), fit.predict(X[:, :2]))
    for other in (None, jnp.tanh):
        with pytest.raises(jm.InputError, match="'cauchit'.*link="):
            jm.load(path, link=other)
