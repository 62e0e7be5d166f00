import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import bed_reader
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from statsmodels.api import Logit, add_constant

import jaxmom as jm
from jaxmom.cli import commands
from jaxmom.cli.cache import cache_compilations

N, P = 150, 20
NAMES = ["dose (mg)", "=1+1", "a,b", *(f"snp{j}" for j in range(P - 3))]
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.binomial(2, 0.5, (N, P)).astype(float), columns=NAMES)
INDEX = (X - 1) @ RNG.normal(size=P) / 2
Y = (RNG.logistic(size=N) < INDEX).astype(float)
WEIGHT = (INDEX + Y + RNG.normal(size=N)).mask(RNG.random(N) < 0.2)
GLM = "glm t.csv --response y --exclude id,weight"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = X.assign(id=[f"p{i}" for i in range(N)], y=Y.map({0: "no", 1: "yes"}), weight=WEIGHT)
    table.to_csv("t.csv", index=False)


def invoke(line, *arguments):
    return CliRunner().invoke(commands, [*line.split(), *arguments], catch_exceptions=False)


def document(line, *arguments):
    result = invoke(f"{line} --json", *arguments)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout, parse_constant=lambda name: pytest.fail(f"JSON holds {name}"))


def assert_same(entry, estimate, level=0.95):
    expected = [estimate.value, estimate.se, *estimate.interval(level)]
    assert_allclose([entry[key] for key in ("value", "se", "low", "high")], expected, rtol=1e-8)


def test_glm_reports_the_library_fit():
    fit, result = jm.glm(X, Y), document(f"{GLM} --level 0.9 --output c.xlsx")
    assert (result["status"], result["n"], list(result["coef"])) == ("OK", N, NAMES)
    assert_same(result["signal"], fit.signal, 0.9)
    assert_same(result["coef"]["=1+1"], fit.coef["=1+1"], 0.9)
    assert_allclose(pd.read_excel("c.xlsx", index_col=0).value[NAMES], fit.coef.value)
    text = invoke(GLM).stdout
    assert "yes" in text and "dose (mg)" in text


def test_every_way_to_name_the_data_gives_one_fit():
    np.save("X.npy", X)
    X.to_parquet("X.parquet")
    bed_reader.to_bed("X.bed", np.array(X), properties={"iid": [f"p{i}" for i in range(N)]})
    pd.read_csv("t.csv").iloc[::-1].to_csv("reversed.csv", sep=";", decimal=",", index=False)
    fit = jm.glm(X, Y)
    for line in [
        ["glm t.csv", "--formula", "y ~ . - id - weight"],
        ["glm t.csv --response y --select snp*,=1+1 --select a,b", "--select", "dose (mg)"],
        ["glm X.npy --data t.csv --response y --select x*"],
        ["glm X.parquet --data t.csv --response y"],
        ["glm X.bed --data reversed.csv --response y"],
    ]:
        assert_same(document(*line)["signal"], fit.signal)


def test_every_way_to_state_the_covariance_gives_one_fit():
    sigma = pd.DataFrame(np.diag(np.linspace(0.45, 0.55, P)), NAMES, NAMES)
    np.save("s.npy", sigma)
    np.savetxt("s.csv", sigma, delimiter=",")
    np.savetxt("diagonal.txt", np.diag(sigma))
    sigma.iloc[::-1, ::-1].to_csv("named.csv")
    pd.DataFrame({"name": NAMES, "variance": np.diag(sigma)})[::-1].to_csv("v.csv", index=False)
    fit = jm.glm(X, Y, covariance=jm.Known(np.diag(sigma)))
    for name in ("s.npy", "s.csv", "diagonal.txt", "named.csv", "v.csv"):
        assert_same(document(f"{GLM} --covariance {name}")["signal"], fit.signal)


def test_options_reach_the_estimator(monkeypatch):
    class Called(Exception):
        pass

    def arguments(options):
        with pytest.raises(Called) as call:
            invoke(f"{GLM} {options}")
        return call.value.args[0]

    def record(**keywords):
        raise Called(keywords)

    monkeypatch.setattr(jm, "glm", record)
    given = arguments("--adjust snp1,snp2 --prevalence 0.1 --bootstrap 50 --seed 3 --float32")
    assert (given["adjust"], given["prevalence"]) == (["snp1", "snp2"], 0.1)
    assert (given["variance"].draws, given["variance"].seed, given["dtype"]) == (50, 3, "float32")
    assert arguments("--strategy chebyshev --degree 2")["covariance"].degree == 2
    assert arguments("--strategy sample-split --seed 5")["covariance"].seed == 5
    assert arguments("--covariance 0.5")["covariance"].sigma == 0.5
    assert len(arguments("--panel t.csv")["covariance"].rows) == N
    assert arguments("--categorical snp0")["X"].snp0.dtype == "category"


def test_several_outcomes_and_a_left_out_column_stay_strict_json():
    X.assign(snp0=1.0, y=Y, z=1 - Y).to_csv("t.csv", index=False)
    y, z = document("glm t.csv --response y,z")["outcomes"].values()
    assert y["coef"]["snp0"]["value"] is None
    assert_allclose(y["coef"]["snp1"]["value"], -z["coef"]["snp1"]["value"])


def test_missing_mean_and_effect_report_the_library_fits():
    result = document("missing-mean t.csv --response weight --exclude id,y")
    assert_same(result["mean"], jm.missing_mean(X, WEIGHT).mean)
    result = document("effect t.csv --treatment y --response weight --exclude id")
    assert_same(result["ate"], jm.treatment_effect(X, Y, WEIGHT).ate)


def test_regress_is_two_stage_least_squares(data_folder):
    path, formula = data_folder / "classical" / "mroz.csv", "lwage ~ [educ ~ motheduc + fatheduc]"
    result = document("regress --drop-missing", str(path), "--formula", formula)
    table = pd.read_csv(path).dropna()
    Z = add_constant(table[["motheduc", "fatheduc"]])
    slope = np.polyfit(Z @ np.linalg.lstsq(Z, table.educ)[0], table.lwage, 1)[0]
    assert_allclose(result["coef"]["educ"]["value"], slope)
    assert (result["n"], result["j_test"]["df"]) == (428, 1)


def test_a_saved_fit_predicts_another_file():
    assert invoke(f"{GLM} --save a.fit").exit_code == 0
    fit, new = jm.glm(X, Y), X.iloc[:5, ::-1].to_csv(sep=";", decimal=",", index=False)
    result = CliRunner().invoke(commands, "predict a.fit - --level 0.9", input=new)
    found = pd.read_csv(io.StringIO(result.stdout), index_col="row")
    assert list(found.index) == [1, 2, 3, 4, 5]
    assert_allclose(found.T, [fit.predict(X[:5]), *fit.predict_interval(X[:5], level=0.9)])


def test_plink_files_go_from_a_prefix_and_two_tables_to_scores():
    people = pd.DataFrame({"FID": "0", "IID": [f"p{i}" for i in range(N)]})
    bed_reader.to_bed("g.bed", np.array(X), properties={"iid": list(people.IID)})
    people.assign(y=Y + 1).to_csv("y.txt", sep=" ", index=False, header=False)
    people.assign(age=INDEX**2)[::-1].to_csv("c.txt", sep="\t", index=False)
    result = document("glm g --data y.txt --data c.txt --response PHENO1 --adjust age --save a.fit")
    fit = jm.glm(X, Y, adjust=INDEX**2)
    assert_same(result["signal"], fit.signal)
    assert not invoke("predict a.fit g --data c.txt --output s.tsv").output
    scores = pd.read_csv("s.tsv", sep="\t")
    assert list(scores.IID) == list(people.IID)
    assert_allclose(scores.prediction, fit.predict(X, INDEX**2))
    assert "with --data" in invoke("predict a.fit g").stderr
    assert "would overwrite" in invoke("glm g --data y.txt --response PHENO1 --save g.fam").stderr


def test_an_input_is_not_overwritten_under_another_name():
    os.link("t.csv", "link.csv")
    assert "would overwrite" in invoke(f"{GLM} --output link.csv").stderr


def test_simulate_runs_a_study_or_writes_a_sample():
    study = document("simulate --rows 200 --columns 20 --link identity --replicates 100")
    assert sum(study["statuses"].values()) == 100
    assert study["signal"]["truth"] == 1 and study["signal"]["coverage"] > 0.85
    truth = document("simulate effect --rows 30 --columns 2 --sample s.csv")["truth"]
    assert truth["ate"] == 1
    assert list(pd.read_csv("s.csv")) == ["treated", "y", "x0", "x1"]


def test_the_demo_shows_maximum_likelihood_beside_the_fit():
    table = jm.datasets.nhefs(interactions=True)
    likelihood = Logit(table.qsmk, add_constant(table.iloc[:, 3:])).fit(disp=0)
    ours, beside = (
        line.split() for line in invoke("demo").stdout.splitlines() if line.startswith("signal")
    )
    assert beside[1] == ours[1]
    assert float(beside[-1]) == pytest.approx(np.var(likelihood.fittedvalues), rel=1e-3)


@pytest.mark.parametrize(
    "line, message",
    [
        ("glm absent.csv --response y", "does not exist"),
        ("glm t.csv", "--response COLUMN"),
        ("glm t.csv --response wieght", "Did you mean 'weight'"),
        ("glm t.csv --response y", "'id' has 150 different values"),
        ("glm t.csv --response y --exclude id", "'weight' is missing in row"),
        ("glm t.csv --response snp0 --select snp*", "logit link needs"),
        ("glm t.csv --response y --exclude *", "no columns"),
        ("glm t.csv --formula y~snp0+", "formula cannot be used"),
        (f"{GLM} --exclude __import__('os')", "no column"),
        (f"{GLM} --formula y~.", "cannot be combined"),
        (f"{GLM} --covariance nowhere", "neither a number nor a file"),
        (f"{GLM} --covariance t.csv", "neither a vector nor square"),
        (f"{GLM} --covariance 1 --strategy spectral", "only one of"),
        (f"{GLM} --degree 2", "only to --strategy chebyshev"),
        (f"{GLM} --seed 2", "only to --bootstrap"),
        (f"{GLM} --data t.csv", "only if FILE"),
        (f"{GLM} --level 95", "not in the range"),
        (f"{GLM} --output t.csv", "would overwrite"),
        (f"{GLM} --output no/c.csv", "no folder"),
        ("effect t.csv --treatment snp0 --response weight --select snp1", "must hold 0 and 1"),
        ("simulate --sample s.csv --replicates 9", "runs none"),
        ("simulate --signal -1", "signal"),
    ],
)
def test_bad_input_gets_one_message(line, message):
    result = invoke(line)
    assert result.exit_code != 0 and not result.stdout
    assert message in result.stderr and result.stderr.count("Error:") == 1


def test_the_manual_names_only_options_that_exist():
    manual = (Path(__file__).parents[1] / "docs" / "cli.md").read_text()
    flags = {flag for c in commands.commands.values() for p in c.params for flag in p.opts}
    assert set(re.findall(r"--[a-z][-\w]+", manual)) <= flags | {"--help"}


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "jaxmom", "glm", "--help"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": "cache"}
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported and not imported & {"jax", "numpy", "pandas"}


def test_two_processes_agree_and_share_compilations(tmp_path):
    arguments = "regress t.csv --formula snp0~snp1 --bootstrap 20"
    command, cache = [sys.executable, "-m", "jaxmom", *arguments.split()], tmp_path / "cache"
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": "cache"}

    def run():
        done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
        return done.stdout, done.stderr, {x.name: x.stat().st_size > 99 for x in cache.iterdir()}

    text, _, cached = run()
    assert "seed 0" in text and cached
    for entry in cache.iterdir():
        entry.write_bytes(entry.read_bytes()[:20])
    assert run() == (text, "", cached)


def test_a_cache_that_others_can_write_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)})
    tmp_path.chmod(0o777)
    cache_compilations()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ
