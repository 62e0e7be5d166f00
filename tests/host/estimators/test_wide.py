"""The default with p near n or above, on inputs where the signal follows the design's structure."""

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed
from scipy.special import expit

import jaxmom as jm


def covered(estimate, truth):
    low, high = estimate.interval()
    return np.mean((low <= truth) & (truth <= high))


@pytest.fixture
def chr2(outside_data):
    X = open_bed(outside_data / "plink/chr2.bed").read()
    X = np.nan_to_num(X - np.nanmean(X, 0, dtype=float))
    return X[:, X.std(0) > 0] / X.std(0)[X.std(0) > 0]


def test_a_signal_on_the_top_eigenvectors_is_not_inflated(chr2):
    rng = np.random.default_rng(0)
    index = np.linalg.eigh(chr2 @ chr2.T)[1][:, -5:] @ rng.normal(size=(5, 100))
    index /= index.std(0, ddof=1)
    fit = jm.glm(chr2, index + rng.normal(size=index.shape), link="identity")
    assert 0.85 < np.median(fit.signal.value) < 1.18 and covered(fit.signal, 1) >= 0.9
    assert fit.leading_signal.crowded.all() and covered(fit.leading_signal, 1) >= 0.9
    binary = jm.glm(chr2, 1.0 * (rng.random(index.shape) < expit(index)))
    assert 0.5 < np.median(binary.signal.value) < 2 and covered(binary.signal, 1) >= 0.9


def test_a_difference_between_north_and_south_is_placed_on_the_leading_directions(
    chr2, outside_data
):
    south = pd.read_csv(outside_data / "plink/populations.csv").iloc[:, -1].isin(["IBS", "TSI"])
    y = south.to_numpy()[:, None] + np.random.default_rng(0).normal(size=(len(chr2), 100))
    fit, between = jm.glm(chr2, y, link="identity"), south.var()
    assert np.median(fit.signal.value) < between + 0.15
    assert 0.5 * between < np.median(fit.leading_signal.value) < 1.1 * between
    assert "structure or batches" in " ".join(fit.notes)


def test_the_mice_have_no_cliff_where_p_meets_n(outside_data):
    mice = np.load(outside_data / "designs/mice.npz")
    X, y, male = (mice[name][::3] for name in ("X", "body_weight", "male"))
    X = X[:, np.linspace(0, X.shape[1] - 1, len(X) + 1).astype(int)]
    wide, narrow = (jm.glm(x, y, link="identity", adjust=male) for x in (X, X[:, :-10]))
    assert abs(wide.heritability.value - narrow.heritability.value) < 0.02
    assert narrow.heritability.se == pytest.approx(wide.heritability.se, rel=0.1)


def test_a_confounded_exposure_has_a_coefficient_that_covers():
    rng, fits = np.random.default_rng(0), []
    for _ in range(100):
        X = rng.normal(size=(200, 300))
        index = X[:, :100].sum(1) / 10
        exposed = 1.0 * (rng.random(200) < expit(1.5 * index))
        y = index + exposed + rng.normal(size=200)
        fits.append(jm.glm(X, y, link="identity", adjust=exposed).adjusted[0])
    assert np.median([fit.value for fit in fits]) == pytest.approx(1, abs=0.2)
    assert np.mean([covered(fit, 1) for fit in fits]) >= 0.9


def test_heavy_tailed_rows_keep_their_signal_and_noise_gives_few_discoveries():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 500)) / np.sqrt(rng.chisquare(5, (400, 1)))
    index = X @ rng.normal(size=(500, 100))
    chances = np.hstack([expit(2 * index / index.std(0)), np.full(index.shape, 0.1)])
    fit = jm.glm(X, 1.0 * (rng.random(chances.shape) < chances))
    assert 0.85 < np.median(fit.signal.value[:100]) / 4 < 1.18
    assert np.mean(fit.coef.p_value[100:].min(1) < 0.05 / 500) <= 0.07
