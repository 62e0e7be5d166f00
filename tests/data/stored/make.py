"""Stores many kinds of fit with the jaxmom that is installed, beside the numbers that they give.

Run it once for each format version, as `python make.py FOLDER`, and never again for that version.
"""

import json
import pickle
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxmom as jm

RNG, N, P = np.random.default_rng(0), 80, 16
X, C = RNG.normal(size=(N, P)), RNG.normal(size=(N, 2))
INDEX = X @ RNG.normal(size=P) / 3 + C[:, 0]
Y, Z = 1.0 * (RNG.logistic(size=N) < INDEX), INDEX + RNG.normal(size=N)
COUNTS, PANEL = RNG.poisson(np.exp(INDEX / 3)), RNG.normal(size=(300, P))
WIDE = np.hstack([X, RNG.normal(size=(N, 90))])
HEAVY = X * np.sqrt(RNG.chisquare(4, (N, 1)) / 4)
TABLE = pd.DataFrame({"a b": X[:, 0], "x": X[:, 1], "u": np.exp(X[:, 2]), "y": Y, "z": Z})
TABLE = TABLE.assign(site=RNG.choice(list("abc"), N), k=RNG.integers(0, 3, N))
SPLINES = "y ~ center(`a b`) * site + bs(x, df=4) + poly(u, 2) + C(k, contr.sum)"
DRAWS = jm.Bootstrap(20)


def moments(theta, z):
    centred = z - theta["mean"]
    return jnp.array([centred, centred**2 - theta["variance"], centred**3])


# Each fit, and the arguments of a prediction.
FITS = {
    "splines": (lambda: jm.glm(SPLINES, data=TABLE), [TABLE[:3]]),
    "adjusted": (lambda: jm.glm(X, Y, adjust=C, fixed_columns=[1]), [X[:3], C[:3]]),
    "outcomes": (lambda: jm.glm(X, np.c_[Y, Z > 0]), [X[:3]]),
    "score": (lambda: jm.glm(X[:, :3], Y, adjust=C), [X[:3, :3], C[:3]]),
    "bootstrap": (lambda: jm.glm(X, Y, variance=DRAWS), [X[:3]]),
    "prevalence": (lambda: jm.glm(X, Y, prevalence=0.1), [X[:3]]),
    "stated": (lambda: jm.glm(X, Y, prevalence=0.1, covariance=jm.Known(1.0)), [X[:3]]),
    "tails": (lambda: jm.glm(HEAVY, Y, heavy_tails=True), [X[:3]]),
    "counts": (lambda: jm.glm(X, COUNTS, link="log"), [X[:3]]),
    "split": (lambda: jm.glm(X, Y, covariance=jm.SampleSplit()), [X[:3]]),
    "chebyshev": (lambda: jm.glm(X, Z, link="identity", covariance=jm.Chebyshev()), [X[:3]]),
    "panel": (lambda: jm.glm(X, Y, link="cloglog", covariance=jm.Panel(PANEL)), [X[:3]]),
    "wide": (lambda: jm.glm(WIDE, Y), [WIDE[:3]]),
    "mean": (lambda: jm.missing_mean(X, np.where(Y, Z, np.nan), variance=DRAWS), None),
    "risks": (lambda: jm.treatment_effect(X[:, :4], Z > 0, Y), None),
    "traits": (lambda: jm.signal_covariance(X, np.where(COUNTS < 3, Y, np.nan), Z, adjust=C), None),
    "gamma": (lambda: jm.fit_family("gamma", TABLE.u), None),
    "categorical": (lambda: jm.fit_family("categorical", TABLE.site), None),
    "gmm": (lambda: jm.gmm(moments, Z, {"mean": 0.0, "variance": 1.0}, variance=DRAWS), None),
    "instruments": (lambda: jm.regress("z ~ site + [x ~ u + k]", data=TABLE), None),
}


def main(folder):
    expected = {}
    for name, (make, new) in FITS.items():
        fit = make()
        if hasattr(fit, "save"):
            fit.save(folder / f"{name}.fit")
        else:
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(fit))
        expected[name] = {"table": fit.to_frame(0.9).iloc[:12, :5].to_numpy().tolist()}
        if new is not None:
            expected[name]["predictions"] = fit.predict(*new).tolist()
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
