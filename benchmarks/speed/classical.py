"""GMM against statsmodels, linearmodels, pyfixest and delicatessen.

Every peer gets the same estimator and start, and must return standard errors. It also gets the same
covariance, except beside `regress`'s default, whose corrections no peer makes.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxmom as jm
from benchmarks.speed.timing import Case

START = np.array([0.0, 0.0])
REFITS = 1000


def count_data(shape):
    """Counts with mean exp(0.5 + 0.3·x), and two noisy copies of x as instruments."""
    rng = np.random.default_rng(0)
    x, first, second = rng.normal(size=(3, *shape))
    return {"y": rng.poisson(np.exp(0.5 + 0.3 * x)) * 1.0, "x": x, "a": x + first, "b": x + second}


def count_moments(theta, row):
    return (row["y"] - jnp.exp(theta[0] + theta[1] * row["x"])) * jnp.array([1, row["a"], row["b"]])


def statsmodels_counts(data, method):
    from statsmodels.sandbox.regression.gmm import NonlinearIVGMM

    ones = np.ones_like(data["y"])
    exog, instruments = np.c_[ones, data["x"]], np.c_[ones, data["a"], data["b"]]
    model = NonlinearIVGMM(data["y"], exog, instruments, lambda theta, x: np.exp(x @ theta))
    fit = model.fit(
        START,
        maxiter=2,
        inv_weights=np.eye(3),
        wargs={"centered": False},
        optim_method=method,
        optim_args={"disp": False},
    )
    return fit.params, fit.bse


def delicatessen_counts(data):
    from delicatessen import GMMEstimator

    instruments = np.array([np.ones_like(data["y"]), data["a"], data["b"]])
    estimator = GMMEstimator(
        lambda theta: instruments * (data["y"] - np.exp(theta[0] + theta[1] * data["x"])),
        init=START,
        overid_maxiter=1,
        overid_tolerance=np.inf,
    )
    estimator.estimate()
    return estimator.theta, estimator.variance


def refits():
    data = count_data((REFITS, 1000))
    samples = [{name: column[i] for name, column in data.items()} for i in range(REFITS)]
    fit_all = jax.jit(
        jax.vmap(lambda one: jm.core.gmm(count_moments, one, START, weighting="two-step").params)
    )
    return Case(
        run=lambda: fit_all(data),
        peers={"statsmodels": lambda: [statsmodels_counts(one, "bfgs") for one in samples]},
    )


def bootstrap():
    data = count_data((1000,))

    def loop():
        resamples = np.random.default_rng(0).integers(1000, size=(REFITS, 1000))
        return [statsmodels_counts({k: v[at] for k, v in data.items()}, "bfgs") for at in resamples]

    variance = jm.Bootstrap(REFITS)
    return Case(
        run=lambda: jm.gmm(count_moments, data, START, weighting="two-step", variance=variance),
        peers={"statsmodels": loop},
    )


def nonlinear():
    data = count_data((1_000_000,))
    return Case(
        run=lambda: jm.gmm(count_moments, data, START, weighting="two-step"),
        peers={
            "statsmodels": lambda: statsmodels_counts(data, "bfgs"),
            "delicatessen": lambda: delicatessen_counts(data),
        },
    )


def linear(through_gmm, variance="robust"):
    rng = np.random.default_rng(0)
    exogenous, excluded = rng.normal(size=(2, 1_000_000, 2))
    shock, noise = rng.normal(size=(2, 1_000_000))
    price = excluded.sum(1) + shock
    y = 1 + exogenous.sum(1) - price + shock + noise
    ones = np.ones_like(y)
    x, z = np.c_[ones, exogenous, price], np.c_[ones, exogenous, excluded]

    def moments(theta, row):
        return jm.instrumental_variables(theta, *row)

    def ours():
        if through_gmm:
            return jm.gmm(moments, (x, y, z), np.zeros(4), weighting="two-step")
        return jm.regress(
            exogenous,
            y,
            endogenous=price,
            instruments=excluded,
            weighting="two-step",
            variance=variance,
        )

    def with_statsmodels():
        from statsmodels.sandbox.regression.gmm import LinearIVGMM

        return LinearIVGMM(y, x, z).fit(np.zeros(4), maxiter=2, wargs={"centered": False}).bse

    def with_linearmodels():
        from linearmodels.iv import IVGMM

        return IVGMM(y, x[:, :3], price, excluded).fit().std_errors

    return Case(ours, peers={"statsmodels": with_statsmodels, "linearmodels": with_linearmodels})


def clustered(count):
    import pandas as pd

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1_000_000, 6)), columns=list("abzvue"))
    table["x"] = table.z + table.v + table.u
    table = table.assign(y=table.x + table.u + table.e, g=rng.integers(count, size=len(table)))

    def with_pyfixest():
        import pyfixest

        options = {"lean": True, "copy_data": False, "store_data": False}
        return pyfixest.feols("y ~ a + b | x ~ z + v", table, {"CRV1": "g"}, **options).se()

    def ours():
        return jm.regress("y ~ a + b + [x ~ z + v]", data=table, clusters="g")

    return Case(ours, peers={"pyfixest": with_pyfixest})


CASES = {
    "1000 nonlinear GMM fits under vmap, n = 1000": refits,
    "Nonlinear GMM with 1000 bootstrap refits, n = 1000": bootstrap,
    "Nonlinear GMM, n = 1,000,000": nonlinear,
    "Linear IV by regress, n = 1,000,000": lambda: linear(through_gmm=False),
    "Linear IV by regress, plain sandwich": lambda: linear(False, "sandwich"),
    "IV in 50 clusters, n = 1,000,000": lambda: clustered(50),
    "IV in 10,000 clusters, n = 1,000,000": lambda: clustered(10_000),
    "Linear IV by gmm, n = 1,000,000": lambda: linear(through_gmm=True),
}
