"""Groups of options that several commands share. Each reaches its command as one record."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., None]


class _File(click.Path):
    """A file, a Parquet folder, the prefix of PLINK's files, or - for standard input."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        prefix = not Path(value).is_file() and Path(f"{value}.bed").is_file()
        return super().convert(f"{value}.bed" if prefix else value, param, ctx)


FILE = _File(exists=True, allow_dash=True, path_type=Path)
WRITTEN = click.Path(dir_okay=False, path_type=Path)
LINK = click.Choice(["logit", "probit", "cloglog", "log", "identity"])
FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)
SEED = click.IntRange(0, 999_999_999)


def option(**settings: Any) -> Any:
    """A field of a group, which becomes the click option of the same name."""
    return dataclasses.field(metadata=settings)


def names_option(text: str) -> Any:
    """A field that takes column names or patterns, repeated or separated by commas."""
    return option(multiple=True, metavar="NAMES", help=text)


def group(keyword: str, record: Any) -> Callable[[Command], Command]:
    """Adds a dataclass's fields to a command as options, and passes them as `keyword`."""
    fields = dataclasses.fields(record)

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call(**values: Any) -> None:
            bundle = record(*(values.pop(field.name) for field in fields))
            command(**values, **{keyword: bundle})

        for field in reversed(fields):
            click.option(f"--{field.name.replace('_', '-')}", **field.metadata)(call)
        return call

    return decorate
