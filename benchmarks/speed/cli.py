"""The command line, as whole processes. A first call starts with an empty compilation cache."""

import os
import subprocess
import sys

import jaxmom as jm
from benchmarks.speed.files import scratch
from benchmarks.speed.timing import Case

PEER = """
import sys, pandas, statsmodels.api as sm
X = pandas.read_csv(sys.argv[1]).drop(columns=["wt82_71", "death"])
print(sm.Logit(X.pop("qsmk"), sm.add_constant(X)).fit(disp=0).summary())
"""


def python(*arguments, cache=None):
    environment = os.environ | ({"JAX_COMPILATION_CACHE_DIR": str(cache)} if cache else {})
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, env=environment, capture_output=True, check=True).stdout


def command(*arguments, peers=None):
    return Case(
        python("-m", "jaxmom", *arguments, cache=scratch()),
        limit={"importing JAX and pandas": python("-c", "import jax, pandas")},
        peers=peers or {},
    )


def glm(interactions):
    path = scratch() / "nhefs.csv"
    jm.datasets.nhefs(interactions).to_csv(path, index=False)
    peers = {"a statsmodels script": python("-c", PEER, path)}
    return command("glm", path, "--response", "qsmk", "--exclude", "wt82_71,death", peers=peers)


CASES = {
    "jaxmom --help": lambda: Case(
        python("-m", "jaxmom", "--help", cache=scratch()),
        limit={"starting Python": python("-c", "")},
    ),
    "jaxmom glm, NHEFS, 1629 x 19": lambda: glm(False),
    "jaxmom glm, NHEFS, 1629 x 194": lambda: glm(True),
    "jaxmom demo": lambda: command("demo"),
}
