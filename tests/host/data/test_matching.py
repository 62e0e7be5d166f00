"""Whatever the order of labelled rows, columns and alleles, the answer is the same."""

import shutil
import subprocess
import warnings

import bed_reader
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxmom as jm
from jaxmom.host.data.inputs import check_inputs
from jaxmom.host.files import sources
from jaxmom.sklearn import MomentRegressor

N, P = 120, 24
RNG = np.random.default_rng(0)
SNPS, PEOPLE = [f"rs{j}" for j in range(P)], [f"p{i}" for i in range(2 * N)]
CALLS = pd.DataFrame(RNG.binomial(2, RNG.uniform(0.15, 0.5, P), (2 * N, P)), PEOPLE, SNPS, float)
AGE = pd.Series(RNG.normal(size=2 * N), PEOPLE, name="age")
Y = (CALLS @ RNG.normal(size=P) / 3 + 2 * AGE + RNG.normal(size=2 * N)).rename("y")
TRAITS = pd.concat([Y, AGE], axis=1).rename_axis("IID").reset_index()
X, NEW = CALLS[:N], CALLS[N:]

each_seed = pytest.mark.parametrize("seed", range(3))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shuffled(table, rng):
    table = table.sample(frac=1, random_state=rng)
    return table.sample(frac=1, axis=1, random_state=rng) if table.ndim == 2 else table


def bed(name, calls, rng=None, **properties):
    """Writes PLINK's files. With `rng`, a third of the SNPs count their other allele."""
    swapped = np.zeros(calls.shape[1], bool) if rng is None else rng.random(calls.shape[1]) < 1 / 3
    own = {"iid": calls.index, "fid": "f" + calls.index, "sid": calls.columns}
    own |= {"chromosome": ["1"] * calls.shape[1], "bp_position": [int(x[2:]) + 1 for x in calls]}
    own |= {"allele_1": np.where(swapped, "G", "A"), "allele_2": np.where(swapped, "A", "G")}
    own = {key: list(values) for key, values in (own | properties).items()}
    bed_reader.to_bed(f"{name}.bed", np.where(swapped, 2 - calls, calls), properties=own)
    return f"{name}.bed"


def linear(*arguments, **options):
    return jm.glm(*arguments, link="identity", **options)


def assert_same(fit, expected):
    pd.testing.assert_frame_equal(fit.to_frame(), expected.to_frame(), check_like=True, rtol=1e-7)


@each_seed
def test_tables(seed):
    rng, fit = np.random.default_rng(seed), linear(X, Y[:N], adjust=AGE[:N])
    other = linear(shuffled(X, rng), shuffled(Y, rng), adjust=shuffled(AGE[:N], rng))
    assert_same(other, fit)
    new = shuffled(NEW, rng)
    expected = pd.Series(fit.predict(NEW, AGE[N:]), NEW.index)[new.index]
    assert_allclose(other.predict(new, shuffled(AGE, rng)), expected, atol=1e-6)


@each_seed
def test_stated_covariances_and_panels(seed):
    rng, sigma = np.random.default_rng(seed), CALLS.cov()
    for plain, mixed in [
        (jm.Known(sigma.to_numpy(), False), jm.Known(shuffled(sigma, rng), False)),
        (jm.Panel(NEW.to_numpy(), refine=False), jm.Panel(shuffled(NEW, rng), refine=False)),
    ]:
        rows = shuffled(X, rng)
        expected = linear(X, Y[:N], covariance=plain)
        assert_allclose(linear(rows, Y, covariance=mixed).signal.value, expected.signal.value)
        ours = MomentRegressor(covariance=mixed).fit(rows, shuffled(Y[:N], rng))
        theirs = MomentRegressor(covariance=plain).fit(X.to_numpy(), Y[:N].to_numpy())
        assert_allclose(ours.predict(NEW), theirs.predict(NEW.to_numpy()), atol=1e-6)


@each_seed
def test_genotypes(seed):
    rng = np.random.default_rng(seed)
    fit = linear(bed("a", X), "y", data=shuffled(TRAITS, rng), adjust="age")
    assert_same(fit, linear(X, Y[:N], adjust=AGE[:N]))
    new = shuffled(NEW, rng)
    expected = fit.predict(NEW.loc[new.index], AGE[new.index].to_numpy())
    assert_allclose(fit.predict(bed("b", new, rng), adjust=shuffled(TRAITS, rng)), expected)
    assert_allclose(fit.predict(new, AGE), expected)
    other = linear(bed("c", shuffled(X, rng), rng), "y", data=TRAITS, adjust="age")
    assert_allclose(other.predict("b.bed", adjust=TRAITS), expected, atol=1e-6)
    from_file = linear("a", Y, covariance=jm.Panel("b.bed", refine=False))
    assert_same(from_file, linear(X, Y, covariance=jm.Panel(NEW, refine=False)))


def test_what_another_file_lacks_takes_the_fits_means():
    fit, new = linear(bed("a", X), Y), NEW.copy()
    new.iloc[0, 5] = np.nan
    names = [f"1:{j}" if j > 20 else name for j, name in enumerate(SNPS)][2:]
    path = bed("b", new.iloc[:, 2:], sid=names, allele_1=["T"] + ["A"] * (P - 3))
    new.iloc[:, :3] = np.nan
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_allclose(fit.predict(path), fit.predict(new.fillna(X.mean())))
    assert "lacks 2 of the fit's 24 SNPs, and has other alleles at 1" in str(caught[0].message)
    assert "1 missing calls" in str(caught[1].message)
    with pytest.raises(jm.InputError, match="lacks 20 of"):
        fit.predict(bed("c", NEW.iloc[:, :4]))


@pytest.mark.parametrize("streamed", [0, 10**6])
def test_parquet_is_the_same_at_every_size(monkeypatch, streamed):
    monkeypatch.setattr(sources, "STREAMED_ENTRIES", streamed)
    rng, expected = np.random.default_rng(0), linear(X, Y[:N])
    X.rename_axis("IID").to_parquet("a.parquet")
    X.reset_index(drop=True).to_parquet("b.parquet")
    for path, data in [("a", Y.to_frame()), ("a", TRAITS), ("b", TRAITS[:N])]:
        fit = linear(f"{path}.parquet", "y", data=shuffled(data, rng))
        assert_same(fit, expected)
    NEW.iloc[:, ::-1].assign(other=1.0).to_parquet("new.parquet")
    assert_allclose(fit.predict("new.parquet"), expected.predict(NEW))


def test_a_column_with_another_role_stays_out():
    table = X.iloc[:, :2].assign(y=(Y[:N] > 0).astype(int), w=AGE[:N].abs(), k=np.arange(N) % 40)
    for y in (table.y == 1, table.y.astype(float), table.y[::-1], table.y.to_numpy()):
        assert check_inputs(table, {"y": y}).names == ("rs0", "rs1", "w", "k")
    assert "w" in check_inputs(table, {"y": "y"}, where=table.w > 0.1).names
    for rows in [{"weights": "w", "clusters": "k"}, {"weights": table.w, "clusters": table.k}]:
        for fit in (jm.regress("y ~ .", data=table, **rows), jm.regress(table, "y", **rows)):
            assert fit.params.names == ("Intercept", "rs0", "rs1")
    assert "k" in jm.regress("y ~ k", data=table, clusters="k").params.names


PHENOTYPES = {
    "cases": "FID IID t\nfp0 p0 0\nfp1\tp1  1\nfp2 p2 2\nfp3 p3 -9\nfp4 p4 NA\nfp5 p5 2\n",
    "no header": "fp3 p3 0\nfp0\tp0 -9.0\nfp1 p1 2.5\nfp9 p1 7\nfp2 p2 nan\nfp4 p4 1\n",
    "commas": "#FID,IID,t\nfp1,p1,3\nfp0,p0,1\nfp2,p2,0\n",
}
READ = {
    "cases": [np.nan, 0, 1, np.nan, np.nan, 1],
    "no header": [np.nan, 2.5, np.nan, 0, 1, np.nan],
    "commas": [1, 3, 0, np.nan, np.nan, np.nan],
}


@pytest.mark.parametrize("kind", PHENOTYPES)
def test_phenotypes_are_read_as_plink_reads_them(kind, tmp_path):
    (tmp_path / "t.txt").write_text(PHENOTYPES[kind])
    name = "PHENO1" if kind == "no header" else "t"
    inputs = check_inputs(bed("a", X[:6]), {"y": name}, data="t.txt", unobserved=["y"])
    assert_array_equal(inputs.responses["y"].values, READ[kind])
    if shutil.which("plink2"):
        command = "plink2 --bfile a --no-psam-pheno --pheno t.txt --make-just-psam --out o"
        subprocess.run(command.split(), check=True, capture_output=True)
        theirs = pd.read_csv("o.psam", sep="\t")[name] - (kind == "cases")
        assert_array_equal(theirs, READ[kind])


def test_several_tables_are_joined_by_family_and_id(tmp_path):
    table = TRAITS.assign(FID="f" + TRAITS.IID, site=["-9", "NONE", *["u", "v"] * (N - 1)])
    table[["FID", "IID", "y"]].to_csv("y.txt", sep=" ", index=False)
    table[["FID", "IID", "site", "age"]][::-1].to_csv("c.txt", sep="\t", index=False, header=False)
    options = {"data": ["y.txt", "c.txt"], "missing": "drop"}
    inputs = check_inputs(bed("a", X), {"y": "y"}, adjust=["COVAR1", "COVAR2"], **options)
    assert inputs.adjust_names == ("COVAR1[T.v]", "COVAR2") and inputs.sample.dropped == 2
    assert_allclose(inputs.adjust[:, 1], AGE[2:N])
    with pytest.raises(jm.InputError, match="FID and IID must both agree"):
        check_inputs("a.bed", {"y": "y"}, data=table.assign(FID=0))
    with pytest.raises(jm.InputError, match="column 'y', and they differ"):
        check_inputs("a.bed", {"y": "y"}, data=[table, table.assign(y=0)])


def test_sex_chromosomes_and_negative_positions_are_left_out():
    marks = {
        "chromosome": ["chrX", "24", "MT", *["1"] * (P - 3)],
        "bp_position": [*range(1, P), -1],
    }
    inputs = check_inputs(bed("a", X, **marks), {"y": Y})
    assert inputs.names == tuple(SNPS[3:-1])
    assert_array_equal(inputs.X, X.iloc[:, 3:-1])
    assert [note[:15] for note in inputs.sample.notes] == ["Left out 3 SNPs", "Left out 1 SNPs"]
    cattle = bed("b", X, chromosome=[str(j + 6) for j in range(P)])
    assert len(check_inputs(cattle, {"y": Y}).names) == P


def test_each_trait_uses_its_own_people():
    table = TRAITS.assign(y=Y.mask(np.arange(2 * N) < 10).values, age=AGE.mask(AGE > 1).values)
    both = linear(bed("a", X), ["y", "age"], data=table, missing="drop")
    assert both["y"].rows == N - 10 and "each outcome's own" in both.summary()
    for k, name in enumerate(both.outcomes):
        alone = linear("a.bed", name, data=table, missing="drop")
        pd.testing.assert_frame_equal(both.to_frame().loc[name], alone.to_frame())
        assert both.signal[name].interval() == alone.signal.interval()
        assert_array_equal(both.coef.p_value[k], alone.coef.p_value)
        assert_array_equal(both.predict(NEW)[:, k], alone.predict(NEW))
