"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jaxmom.errors import InputError
from jaxmom.host.files.failures import file_errors


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once that has gone well."""
    require_folder(path)
    target = path.resolve()
    with (
        file_errors(path, "write", library=True),
        tempfile.TemporaryDirectory(prefix=".jaxmom-", dir=target.parent) as folder,
    ):
        scratch = Path(folder, path.name)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)


def require_folder(path: Path) -> None:
    """Refuses a path whose folder does not exist."""
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
