"""The command that applies a stored fit to new rows."""

import sys
import warnings
from pathlib import Path
from typing import Any

import click

import jaxmom as jm
from jaxmom.cli.options import FILE, FRACTION, WRITTEN, group
from jaxmom.cli.output import check_outputs
from jaxmom.cli.reading import FormatOptions
from jaxmom.errors import InputError


@click.command(short_help="Predict new rows from a stored fit.")
@click.argument("fit", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("file", type=FILE)
@click.option("--data", type=FILE, multiple=True, help="The fixed covariates, if FILE lacks them.")
@click.option("--level", type=FRACTION, help="Add intervals for the mean response, at this level.")
@click.option(
    "--output",
    type=WRITTEN,
    help="Write .csv, .tsv, .xlsx or .parquet, and print nothing.",
)
@group("table", FormatOptions)
def predict(
    fit: Path,
    file: Path,
    data: tuple[Path, ...],
    level: float | None,
    output: Path | None,
    table: FormatOptions,
) -> None:
    """Print E[y | X] for each row of FILE, as CSV, from a FIT that --save wrote.

    Columns are matched by name, SNPs by ID and allele, and people by ID.
    """
    check_outputs(output)
    import pandas as pd

    from jaxmom.host.files.writing import write_table, write_text

    result, X = jm.load(fit), table.open(file)
    if data and not result.adjust_names:
        raise InputError("--data gives the fixed covariates, and this fit has none.")
    rows = X, table.read(*data, matrix=X) if data else None
    with warnings.catch_warnings(record=True) as counted:
        warnings.simplefilter("always", UserWarning)
        found = {"prediction": result.predict(*rows)}
        if level is not None:
            found["low"], found["high"] = result.predict_interval(*rows, level=level)
    for note in dict.fromkeys([*_notes(X), *(str(warning.message) for warning in counted)]):
        click.echo(note, err=True)
    if len(result.outcomes) > 1:
        found = {
            f"{name}_{kind}": values[:, k]
            for k, name in enumerate(result.outcomes)
            for kind, values in found.items()
        }
    frame = pd.DataFrame(found, _labels(X))
    if output is None:
        write_text(frame.reset_index(), sys.stdout)
    else:
        write_table(frame, output)


def _notes(X: Any) -> list[str]:
    from jaxmom.host.names import NOTES

    return getattr(X, "attrs", {}).get(NOTES, [])


def _labels(X: Any) -> Any:
    import pandas as pd

    from jaxmom.host.data.parts import has_ids

    if has_ids(X):
        return pd.MultiIndex.from_frame(X.people)
    if (index := getattr(X, "index", None)) is None:
        index = pd.RangeIndex(1, X.shape[0] + 1)
    return index.set_names([name or "row" for name in index.names])
