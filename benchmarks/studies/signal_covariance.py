"""Bias and coverage of the covariance of two traits' signals.

python -m benchmarks.studies.signal_covariance [normal] [mice] [REPLICATES]

"mice" needs JAXMOM_DATA.
"""

import jax
import numpy as np
from scipy.special import expit

import jaxmom as jm
from benchmarks.studies.calibration import covers, header, outside_design, row
from benchmarks.studies.designs import draw_coefficients, standardised
from benchmarks.studies.effects import MASSES, NODES, main, repeat
from jaxmom import core

LINKS = {"logit": core.logit, "identity": core.identity}


def trait(link, index, error):
    """The two traits share their error, so they go together beyond X."""
    return (error < index).astype(float) if link == "logit" else index - error / 2


def shared_beyond(links, first, second):
    """Cov(y₁, y₂ | X) at these indices."""
    if links == ("logit", "logit"):
        return expit(np.minimum(first, second)) - expit(first) * expit(second)
    if links == ("identity", "identity"):
        return np.full_like(first, np.pi**2 / 12)
    chance = expit(first)
    return -(chance * np.log(chance) + (1 - chance) * np.log1p(-chance)) / 2


def draw_traits(rng, links, first, second, kept):
    error = rng.logistic(size=first.shape)
    pairs = zip(links, (first, second), kept, strict=True)
    return [
        np.where(rng.random(u.shape) < k, trait(link, u, error), np.nan) for link, u, k in pairs
    ]


def report(label, fits, truth):
    cells = []
    for name, value in truth.items():
        estimate = getattr(fits, name)
        cells += [f"{np.median(estimate.value - value):+.3f}", covers(estimate, value).mean()]
    row(*label, *cells)


def heading(*first):
    names = ("Correlation", "Covariance", "Conditional")
    header(*first, *(f"{name}: {x}" for name in names for x in ("median bias", "coverage")))


def normal(replicates=600, signal=1.5):
    heading("Σ", "n x p", "Links", "Observed", "Fixed covariates", "ρ")
    cases = [
        (jm.Known(1.0), (600, 720), ("identity", "identity"), (1, 1), False, 0.6),
        (jm.Known(1.0), (600, 720), ("logit", "logit"), (1, 1), False, 0.6),
        (jm.Known(1.0), (600, 720), ("logit", "logit"), (1, 1), False, 0.0),
        (jm.Known(1.0), (600, 720), ("logit", "identity"), (0.8, 0.6), True, 0.6),
        (jm.FullSample(), (1000, 100), ("logit", "logit"), (1, 1), False, 0.6),
        (jm.FullSample(), (1000, 100), ("identity", "identity"), (0.7, 0.5), False, 0.6),
        (jm.FullSample(), (1000, 100), ("logit", "logit"), (0.7, 0.5), True, 0.6),
    ]
    for covariance, (n, p), links, kept, adjusted, rho in cases:
        shift = 1.0 * adjusted

        def indices(u, v, sex, rho=rho, shift=shift):
            other = rho * u + (1 - rho**2) ** 0.5 * v
            return (
                signal**0.5 * u - 0.8 + 1.5 * shift * sex,
                signal**0.5 * other + 0.3 - shift * sex,
            )

        def draw(rng, n=n, p=p, links=links, kept=kept, indices=indices):
            Z, sex = rng.standard_normal((n, p), np.float32), rng.integers(0, 2, n).astype(float)
            u, v = (x.sum(1) / x.shape[1] ** 0.5 for x in np.split(Z.astype(float), 2, axis=1))
            return Z.astype(float) + 1, *draw_traits(rng, links, *indices(u, v, sex), kept), sex

        def fit(X, y1, y2, sex, covariance=covariance, links=links, adjusted=adjusted):
            link, adjust = [LINKS[name] for name in links], sex if adjusted else None
            return core.signal_covariance(
                X, y1, y2, link=link, covariance=covariance, adjust=adjust
            )

        grid = np.meshgrid(NODES, NODES, [0, 1], indexing="ij")
        mass = np.outer(MASSES, MASSES)[..., None] / 2
        beyond = (mass * shared_beyond(links, *(x.clip(-30, 30) for x in indices(*grid)))).sum()
        truth = {"correlation": rho, "covariance": rho * signal, "conditional_covariance": beyond}
        label = type(covariance).__name__, f"{n} x {p}", ", ".join(links), "{}, {}".format(*kept)
        report((*label, int(adjusted), f"{rho}"), repeat(fit, draw, replicates), truth)


def mice(replicates=300, signal=1.0):
    heading("Design", "Links", "Observed")
    data, rng = outside_design("mice"), np.random.default_rng(0)
    sex = data["male"].astype(float)
    for X in (standardised(data["X"][:, ::8]), standardised(data["X"])):
        for links, kept in ((("identity", "identity"), (0.7, 0.7)), (("logit", "logit"), (1, 1))):
            alpha, other = (
                draw_coefficients(rng, X, "dense", signal, replicates) for _ in range(2)
            )
            u, v = X @ alpha, X @ (0.6 * alpha + 0.8 * other)
            first, second = u - 0.8 + 1.5 * sex[:, None], v + 0.3 - sex[:, None]
            link = [LINKS[name] for name in links]
            fit = jax.vmap(
                lambda *y, X=X, link=link: core.signal_covariance(X, *y, link=link, adjust=sex), 1
            )
            fits = jax.tree.map(np.asarray, fit(*draw_traits(rng, links, first, second, kept)))
            shared = (u * v).mean(0)
            truth = {
                "correlation": shared / (u.std(0) * v.std(0)),
                "covariance": shared,
                "conditional_covariance": shared_beyond(links, first, second).mean(0),
            }
            report(
                ("{} x {}".format(*X.shape), ", ".join(links), "{}, {}".format(*kept)), fits, truth
            )


if __name__ == "__main__":
    main(normal, mice)
