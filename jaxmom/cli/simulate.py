"""`jaxmom simulate`: Monte Carlo studies, and simulated tables."""

import dataclasses
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import jaxmom as jm
from jaxmom.cli.methods import STRATEGY, named_strategy
from jaxmom.cli.options import LINK, SEED, WRITTEN, group, option
from jaxmom.cli.output import OutputOptions, echo_json
from jaxmom.errors import InputError

_STUDY_OPTIONS = ("replicates", "strategy", "degree", "level", "output")


@dataclasses.dataclass(frozen=True)
class DesignOptions:
    """The arguments of `simulate.glm_design`."""

    rows: int = option(type=click.IntRange(4), default=400, help="n.")
    columns: int = option(type=click.IntRange(1), default=100, help="p.")
    link: str = option(type=LINK, default="logit", help="Of the response, or of selection.")
    signal: float = option(default=1.0, help="The variance of the index.")
    intercept: float = option(default=0.0, help="The intercept.")
    covariates: str = option(
        type=click.Choice(["gaussian", "rademacher", "skewed"]),
        default="gaussian",
        help="Their law.",
    )
    correlation: float = option(default=0.0, help="Between neighbouring covariates.")
    shift: float = option(default=0.0, help="Every covariate's mean.")

    def build(self, model: str) -> Any:
        """The design for one of the fitting commands."""
        options = dataclasses.asdict(self)
        design = jm.simulate.glm_design(options.pop("rows"), options.pop("columns"), **options)
        if model == "missing-mean":
            return jm.simulate.missing_design(design)
        return jm.simulate.treatment_design(design) if model == "effect" else design


@click.command(
    short_help="Run a Monte Carlo study, or write simulated data.",
    context_settings={"show_default": True},
)
@click.argument("model", type=click.Choice(["glm", "missing-mean", "effect"]), default="glm")
@group("design", DesignOptions)
@click.option(
    "--strategy",
    type=click.Choice(["known", *STRATEGY.choices]),
    default="known",
    help="How the estimator handles the covariates' covariance.",
)
@click.option("--degree", type=click.IntRange(0), help="The Chebyshev polynomial's degree.")
@click.option("--replicates", type=click.IntRange(2), default=500, help="How many data sets.")
@click.option("--seed", type=SEED, default=0, help="It fixes every number.")
@click.option(
    "--sample",
    type=WRITTEN,
    help="Write one data set to this table and print its truth, instead of running a study.",
)
@group("output", OutputOptions)
def simulate(
    model: str,
    design: DesignOptions,
    strategy: str,
    degree: int | None,
    replicates: int,
    seed: int,
    sample: Path | None,
    output: OutputOptions,
) -> None:
    """Bias, variance and coverage of an estimator, over simulated data sets."""
    from jaxmom.host.files.writing import write_table

    truth = design.build(model)
    if sample is not None:
        for name in _STUDY_OPTIONS:
            if click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
                raise InputError(f"--{name} applies to a study, and --sample runs none.")
        _write_sample(truth, seed, sample, output.json)
        return
    covariance = named_strategy(strategy, seed, degree) or jm.Known(truth.sigma)
    name = {"glm": "glm", "missing-mean": "missing_mean", "effect": "treatment_effect"}[model]
    estimator = getattr(jm.core, name)

    def fit(*data: Any) -> Any:
        return estimator(*data, link=truth.link, covariance=covariance)

    study = jm.simulate.monte_carlo(fit, truth, replicates, seed=seed, level=output.level)
    if output.output is not None:
        write_table(study.to_frame(), output.output)
    if output.json:
        facts = {"replicates": replicates, "seed": seed, "level": output.level}
        echo_json({**facts, "statuses": study.statuses, **study.to_frame().to_dict("index")})
    else:
        click.echo(study.summary())


def _write_sample(design: Any, seed: int, path: Path, as_json: bool) -> None:
    import numpy as np
    import pandas as pd

    from jaxmom.host.files.writing import write_table
    from jaxmom.host.names import numbered

    X, *responses = design.sample(seed=seed)
    names = [*("treated", "y")[-len(responses) :], *numbered("x", X.shape[1])]
    write_table(pd.DataFrame(np.column_stack([*responses, X]), columns=names), path, index=False)
    if as_json:
        echo_json({"seed": seed, "truth": design.truth})
    else:
        scalars = [f"{k} {v:.4g}" for k, v in design.truth.items() if np.ndim(v) == 0]
        click.echo(f"Wrote {len(X)} rows to {path}, with seed {seed}. Truth: {', '.join(scalars)}.")
