"""The options that say how a result is shown."""

import dataclasses
import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jaxmom.cli.options import FRACTION, WRITTEN, option
from jaxmom.errors import InputError

if TYPE_CHECKING:
    from jaxmom.host.results.result import Result
    from jaxmom.inference.estimate import Estimate


@dataclasses.dataclass(frozen=True)
class OutputOptions:
    """Text or JSON on standard output, and perhaps a table in a file."""

    level: float = option(
        type=FRACTION, default=0.95, show_default=True, help="The intervals' confidence level."
    )
    json: bool = option(is_flag=True, help="Print JSON.")
    output: Path | None = option(
        type=WRITTEN,
        help="Also write the table of estimates, as .csv, .tsv, .xlsx or .parquet.",
    )

    save: Path | None = option(
        type=WRITTEN,
        help="Also store the fit, for jaxmom predict and jaxmom.load.",
    )

    def __post_init__(self) -> None:
        check_outputs(self.output, self.save)

    def show(self, fit: "Result", document: Callable[[], object]) -> None:
        """Shows a host result's summary, or the JSON of `document()`."""
        if self.output is not None:
            from jaxmom.host.files.writing import write_table

            write_table(fit.to_frame(level=self.level), self.output)
        if self.save is not None:
            fit.save(self.save)
        if self.json:
            echo_json(document())
        else:
            click.echo(fit.summary(level=self.level))

    def document(
        self, fit: "Result", estimates: Mapping[str, "Estimate"], **facts: object
    ) -> dict[str, Any]:
        """A result's status, the `facts` and the `estimates`, as plain data."""
        entries = {name: _entry(e, self.level) for name, e in estimates.items()}
        return {"status": fit.status.name, **facts, "level": self.level, **entries}


def check_outputs(output: Path | None, save: Path | None = None) -> None:
    """Refuses, before any work, a file that cannot be written or that the command reads."""
    if output is None and save is None:
        return
    from jaxmom.host.files.atomic import require_folder
    from jaxmom.host.files.writing import check_writable

    given = click.get_current_context().params
    names = ("file", "fit", "panel", "covariance", "covariate_mean")
    read = [Path(x) for x in (*map(given.get, names), *given.get("data", ())) if x]
    read += [x.with_suffix(own) for x in read if x.suffix == ".bed" for own in (".bim", ".fam")]
    for flag, path, check in [
        ("--output", output, check_writable),
        ("--save", save, require_folder),
    ]:
        if path is not None:
            check(path)
            if path.exists() and any(x.exists() and x.samefile(path) for x in read):
                raise InputError(f"{flag} would overwrite {path}, which is an input.")
    if output is not None and save is not None and output.resolve() == save.resolve():
        raise InputError("--output and --save name the same file.")


def _entry(estimate: "Estimate", level: float) -> dict[str, Any]:
    from jaxmom.host.results.tables import table

    rows = table("", estimate, level)
    columns = [column.tolist() for column in rows.columns.values()]
    records = [dict(zip(rows.columns, row, strict=True)) for row in zip(*columns, strict=True)]
    scalar = getattr(estimate.value, "ndim", 1) == 0
    return records[0] if scalar else dict(zip(map(str, rows.labels), records, strict=True))


def echo_json(document: object) -> None:
    """Prints strict JSON, in which a number that is not finite is null."""
    click.echo(json.dumps(_plain(document), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
