"""The command line. Its modules import nothing heavy until a command runs, so help is instant."""

import gc
from typing import Any

import click

import jaxmom
from jaxmom.cli.cache import cache_compilations
from jaxmom.cli.demo import demo
from jaxmom.cli.fits import effect, glm, missing_mean, regress
from jaxmom.cli.predict import predict
from jaxmom.cli.simulate import simulate
from jaxmom.errors import EstimationError, InputError

# The library's advice, in the command line's words.
_FLAGS = {
    "missing='drop'": "--drop-missing",
    ".astype('category') or C()": "--categorical",
    "dtype='float32'": "--float32",
    "Known(sigma)": "--covariance",
    "Known(variances)": "--covariance with variances",
    "covariance=Spectral()": "--strategy spectral",
    "Spectral()": "--strategy spectral",
    "covariance=": "--covariance",
    "treated_label=": "--treated-label",
    "observed=": "--observed",
    "Pass their new values as adjust=": "Pass their table with --data",
    "adjust=": "--adjust",
    "where=": "--where",
    "data=": "--data",
    "sheet=": "--sheet",
    "decimal=": "--decimal ",
    "encoding=": "--encoding ",
    "method=": "--method ",
}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, EstimationError) as error:
            message = str(error)
            for argument, flag in _FLAGS.items():
                message = message.replace(argument, flag)
            raise click.ClickException(message) from error


@click.group(
    cls=_Commands,
    commands=[demo, effect, glm, missing_mean, predict, regress, simulate],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(jaxmom.__version__, prog_name="jaxmom")
def commands() -> None:
    """Method-of-moments inference, with as many covariates as rows or more.

    Start with `jaxmom demo`, or `jaxmom glm FILE --response COLUMN`.
    """


def main() -> None:
    """Runs the command line as its own process, with settings that a library must not change."""
    cache_compilations()
    # Imports and tracing make many objects and little garbage.
    gc.set_threshold(1_000_000)
    try:
        commands(prog_name="jaxmom")
    finally:
        gc.freeze()
