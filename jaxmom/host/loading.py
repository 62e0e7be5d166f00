"""`jaxmom.load`: opens a stored result, of any format version."""

import os
import pickle
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxmom.errors import InputError
from jaxmom.host.files.failures import file_errors
from jaxmom.host.results import archive
from jaxmom.host.results.result import Result
from jaxmom.links import LinkLike

_DAMAGE = (zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, NotImplementedError)
_DAMAGE += (AttributeError, LookupError, TypeError, ValueError)


def load(
    path: str | os.PathLike[str],
    *,
    link: LinkLike | Sequence[LinkLike] | None = None,
    trust: bool = False,
) -> Result:
    """Opens what `fit.save` wrote, or a result that jaxmom 0.1.0 pickled. It runs no code.

    Args:
        path: the file.
        link: the fit's link, or links, if they were functions of your own.
        trust: whether to allow what may run code after all: any Python in a formula, and any class
            or function in a pickle.

    Raises:
        InputError: if the file is damaged, is from a newer jaxmom, or needs one of those options.
    """
    path = Path(path).expanduser()
    links: Any = [] if link is None else link if isinstance(link, list | tuple) else [link]
    with file_errors(path), path.open("rb") as file:
        start = file.read(2)
        try:
            if start == b"PK":
                return archive.read(path, links, trust)
            if start[:1] not in (b"\x80", b"c"):
                raise InputError(f"{path.name} is empty, or is not a fit that jaxmom saved.")
            from jaxmom.host.migration import read_pickle

            file.seek(0)
            return read_pickle(file, trust)
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(
                f"{path.name} is truncated or damaged, or is not a fit that jaxmom saved ({error})."
            ) from error
