"""The commands that fit a model to a file."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import jaxmom as jm
from jaxmom.cli.methods import MethodOptions, read_stated
from jaxmom.cli.options import FILE, FRACTION, LINK, SEED, Command, group
from jaxmom.cli.output import OutputOptions
from jaxmom.cli.reading import CovariateOptions, TableOptions, match
from jaxmom.errors import InputError

if TYPE_CHECKING:
    from jaxmom.host.results.result import Result


def _shared(command: Command) -> Command:
    """Adds the file and the options that every high-dimensional fit takes."""
    records = {"columns": CovariateOptions, "table": TableOptions, "how": MethodOptions}
    for keyword, record in reversed({**records, "output": OutputOptions}.items()):
        command = group(keyword, record)(command)
    return click.argument("file", type=FILE)(command)


@click.command()
@click.option("--response", multiple=True, metavar="NAMES", help="The outcome, or several.")
@click.option("--link", type=LINK, help="[default: logit, or probit with --prevalence]")
@click.option("--adjust", multiple=True, metavar="NAMES", help="Fixed covariates, such as sex.")
@click.option("--prevalence", type=FRACTION, help="The population's, for a case-control sample.")
@click.option("--index-mean", type=float, help="The index's mean, if it is known.")
@click.option("--covariate-mean", metavar="FILE|NUMBER", help="The covariates' mean, if known.")
@click.option(
    "--method", type=click.Choice(["moments", "score", "reduced"]), help="[default: by n and p]"
)
@_shared
def glm(
    file: Path,
    response: tuple[str, ...],
    adjust: tuple[str, ...],
    covariate_mean: str | None,
    columns: CovariateOptions,
    table: TableOptions,
    how: MethodOptions,
    output: OutputOptions,
    link: str | None,
    prevalence: float | None,
    index_mean: float | None,
    method: str | None,
) -> None:
    """Fit a GLM: its coefficients, signal and heritability.

    FILE is a table (CSV, TSV, Excel, Parquet), a .npy matrix or a PLINK .bed file. Every column
    that has no other role is a covariate.
    """
    fit = jm.glm(
        **columns.arguments(file, table, {"y": response}, adjust),
        **how.arguments(),
        link=link,
        prevalence=prevalence,
        index_mean=index_mean,
        covariate_mean=covariate_mean and read_stated(covariate_mean, "--covariate-mean"),
        method=method,
    )
    output.show(fit, lambda: glm_document(fit, output))


def glm_document(fit: "Result", output: OutputOptions) -> dict[str, Any]:
    """A GLM's JSON: with several outcomes, one such document for each."""
    if isinstance(fit.status, tuple):
        return {"outcomes": {name: glm_document(fit[name], output) for name in fit.outcomes}}
    return output.document(fit, fit.estimates, moment=fit.moment, **_description(fit))


def _description(fit: "Result") -> dict[str, Any]:
    shape = {"n": fit.diagnostics.n, "p": fit.diagnostics.p}
    return {"method": str(fit.method), **shape, "facts": fit.facts, "notes": fit.notes}


def _outcome_options(command: Command) -> Command:
    options = [
        click.option("--response", metavar="COLUMN", help="The outcome, empty where unobserved."),
        click.option("--observed", metavar="COLUMN", help="1 where the outcome counts, else 0."),
        click.option("--adjust", multiple=True, metavar="NAMES", help="Fixed covariates."),
        click.option(
            "--link",
            type=click.Choice(["logit", "probit", "cloglog"]),
            default="logit",
            help="Of the chance of being observed or treated.  [default: logit]",
        ),
        click.option(
            "--method",
            type=click.Choice(["doubly_robust", "balanced", "moments"]),
            help="[default: by n and p]",
        ),
    ]
    for add in reversed(options):
        command = add(command)
    return command


def _fit_outcome(
    estimator: Callable[..., "Result"],
    roles: dict[str, str],
    file: Path,
    response: str | None,
    observed: str | None,
    adjust: tuple[str, ...],
    link: str,
    method: str | None,
    columns: CovariateOptions,
    table: TableOptions,
    how: MethodOptions,
    output: OutputOptions,
) -> None:
    data = columns.arguments(file, table, {**roles, "y": response, "observed": observed}, adjust)
    fit = estimator(**data, **how.arguments(), link=link, method=method)
    output.show(fit, lambda: output.document(fit, fit.estimates, **_description(fit)))


@click.command("missing-mean")
@_outcome_options
@_shared
def missing_mean(**options: Any) -> None:
    """Estimate the mean of an outcome that is missing at random."""
    _fit_outcome(jm.missing_mean, {}, **options)


@click.command(short_help="Estimate a treatment's effect.")
@click.option("--treatment", metavar="COLUMN", required=True, help="1 or yes for the treated.")
@click.option("--treated-label", metavar="LABEL", help="The treated arm's label in that column.")
@_outcome_options
@_shared
def effect(treatment: str, treated_label: str | None, **options: Any) -> None:
    """Estimate a treatment's effect, where the covariates hold every confounder."""
    estimator = functools.partial(jm.treatment_effect, treated_label=treated_label)
    _fit_outcome(estimator, {"treated": treatment}, **options)


@click.command(short_help="Fit least squares or instrumental variables.")
@click.argument("file", type=FILE)
@click.option("--formula", required=True, help="Such as 'y ~ a + [price ~ cost + tax]'.")
@click.option("--link", type=LINK, default="identity", show_default=True)
@click.option(
    "--weighting",
    type=click.Choice(["2sls", "two-step", "iterated", "cue", "liml", "jackknife"]),
    help="Where instruments outnumber the endogenous covariates.  [default: 2sls, or jackknife]",
)
@click.option(
    "--clusters",
    multiple=True,
    metavar="NAMES",
    help="Rows that share a value in this column, or in either of two, may be correlated.",
)
@click.option("--lags", type=click.IntRange(0), help="Of a Newey-West covariance.")
@click.option("--weights", metavar="COLUMN", help="Sampling weights.")
@click.option(
    "--variance", type=click.Choice(["robust", "sandwich", "model"]), help="[default: robust]"
)
@click.option("--bootstrap", type=click.IntRange(2), metavar="DRAWS", help="Or bootstrap it.")
@click.option("--seed", type=SEED, help="For --bootstrap.  [default: 0]")
@group("table", TableOptions)
@group("output", OutputOptions)
def regress(
    file: Path,
    formula: str,
    link: str,
    weighting: str | None,
    clusters: tuple[str, ...],
    lags: int | None,
    weights: str | None,
    variance: str | None,
    bootstrap: int | None,
    seed: int | None,
    table: TableOptions,
    output: OutputOptions,
) -> None:
    """Fit least squares or instrumental variables, with few covariates.

    In the formula, brackets hold the endogenous covariates and their instruments.
    """
    if bootstrap and variance:
        raise InputError("Give only one of --variance and --bootstrap.")
    if seed is not None and not bootstrap:
        raise InputError("--seed applies only to --bootstrap.")
    data = table.read(file)
    if len(kinds := match(clusters, data.columns)) > 2:
        raise InputError(f"--clusters takes one column or two, but names {len(kinds)}.")
    fit = jm.regress(
        formula,
        data=data,
        link=link,
        weighting=weighting,
        clusters=kinds[0] if len(kinds) == 1 else kinds or None,
        lags=lags,
        weights=weights,
        variance=jm.Bootstrap(bootstrap, seed or 0) if bootstrap else variance or "robust",
        where=table.where,
        missing=table.missing,
    )

    def document() -> dict[str, Any]:
        test = {key: getattr(fit.j_test, key) for key in ("statistic", "df", "p_value")}
        facts = {"method": fit.method, "n": fit.rows, "facts": fit.facts, "notes": fit.notes}
        return output.document(fit, {"coef": fit.params}, **facts, j_test=test)

    output.show(fit, document)
