"""A fit that reads its file in blocks equals the fit in memory."""

import bed_reader
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxmom as jm
from jaxmom.host.files import sources
from jaxmom.numerics import blocks

N, P = 120, 30
RNG = np.random.default_rng(0)
CALLS = RNG.binomial(2, 0.5, (N, P)).astype(float)
CALLS[RNG.random((N, P)) < 0.01] = np.nan
X = np.where(np.isnan(CALLS), np.nanmean(CALLS, axis=0), CALLS)
Y = (X - 1) @ RNG.normal(size=P) / 3 + RNG.normal(size=N)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "STREAMED_ENTRIES", 0)
    monkeypatch.setattr(blocks, "_CHUNK", N * P // 3)
    bed_reader.to_bed(tmp_path / "g.bed", CALLS)
    np.save(tmp_path / "g.npy", X)
    pd.DataFrame(X).add_prefix("x").to_parquet(tmp_path / "g.parquet", row_group_size=50)
    return tmp_path


@pytest.mark.parametrize("covariance", [jm.Known(0.5), jm.FullSample(), jm.Spectral()], ids=repr)
def test_streamed_fits_equal_those_in_memory(folder, covariance):
    options = {"link": "identity", "covariance": covariance}
    expected = jm.glm(X, Y, **options)
    assert expected.signal.value > 0
    for suffix in ("npy", "parquet", "bed"):
        fit = jm.glm(folder / f"g.{suffix}", Y, **options)
        for name in ("signal", "heritability", "coef"):
            if (ours := getattr(fit, name)) is not None:
                assert_allclose(ours.value, getattr(expected, name).value, rtol=1e-10)
                assert_allclose(ours.se, getattr(expected, name).se, rtol=1e-10)


def test_a_missing_value_in_a_file_is_located(folder):
    np.save(folder / "g.npy", CALLS)
    row, column = np.argwhere(np.isnan(CALLS))[0]
    with pytest.raises(jm.InputError, match=f"'x{column}' is missing in row {row}"):
        jm.glm(folder / "g.npy", Y, link="identity", covariance=jm.Known(0.5))
