"""The options that choose how Σ and the standard errors are handled."""

import dataclasses
from pathlib import Path
from typing import Any

import click

import jaxmom as jm
from jaxmom.cli.options import FILE, SEED, option
from jaxmom.errors import InputError

STRATEGY = click.Choice(["full-sample", "sample-split", "chebyshev", "spectral"])


@dataclasses.dataclass(frozen=True)
class MethodOptions:
    """The covariance strategy and the kind of standard error."""

    covariance: str | None = option(
        metavar="FILE|NUMBER",
        help="The covariates' known covariance: a matrix, its diagonal, or one variance for all.",
    )
    panel: Path | None = option(
        type=FILE, help="Other rows of the covariates, to estimate it from."
    )
    strategy: str | None = option(
        type=STRATEGY, help="How to handle an unknown covariance.  [default: chosen from the data]"
    )
    degree: int | None = option(type=click.IntRange(0), help="The Chebyshev polynomial's degree.")
    heavy_tails: bool | None = option(
        type=click.BOOL,
        metavar="yes|no",
        help="Correct for heavy-tailed rows.  [default: if found]",
    )
    bootstrap: int | None = option(
        type=click.IntRange(2), metavar="DRAWS", help="Bootstrap the standard errors."
    )
    seed: int | None = option(type=SEED, help="For --bootstrap and sample-split.  [default: 0]")

    def arguments(self) -> dict[str, Any]:
        """A host estimator's keyword arguments."""
        if sum(x is not None for x in (self.covariance, self.panel, self.strategy)) > 1:
            raise InputError("Give only one of --covariance, --panel and --strategy.")
        if self.seed is not None and not self.bootstrap and self.strategy != "sample-split":
            raise InputError("--seed applies only to --bootstrap and --strategy sample-split.")
        covariance = named_strategy(self.strategy, self.seed or 0, self.degree)
        if self.covariance is not None:
            covariance = jm.Known(read_stated(self.covariance, "--covariance"))
        elif self.panel is not None:
            from jaxmom.host.files.matrices import open_matrix

            covariance = jm.Panel(open_matrix(self.panel))
        variance = jm.Bootstrap(self.bootstrap, self.seed or 0) if self.bootstrap else None
        return {"covariance": covariance, "heavy_tails": self.heavy_tails, "variance": variance}


def named_strategy(name: str | None, seed: int, degree: int | None) -> Any:
    """The strategy that `--strategy` names, or None."""
    if degree is not None and name != "chebyshev":
        raise InputError("--degree applies only to --strategy chebyshev.")
    match name:
        case "full-sample":
            return jm.FullSample()
        case "sample-split":
            return jm.SampleSplit(seed=seed)
        case "chebyshev":
            return jm.Chebyshev(degree=degree)
        case "spectral":
            return jm.Spectral()
    return None


def read_stated(text: str, flag: str) -> Any:
    """A number, or the vector or square matrix in a file."""
    from jaxmom.host.files.matrices import read_numbers

    if Path(text).exists():
        return read_numbers(Path(text))
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{flag} {text} is neither a number nor a file.") from None
