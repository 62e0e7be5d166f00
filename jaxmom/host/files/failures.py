"""Turns a failure to read or write a file into an `InputError` that names it."""

import contextlib
import csv
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from jaxmom.errors import InputError

_ARCHIVES = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, tarfile.TarError)
_ANY_FILE = (OSError, EOFError, csv.Error, *_ARCHIVES)


@contextlib.contextmanager
def file_errors(path: Path, action: str = "read", library: bool = False) -> Iterator[None]:
    """Explains a file's faults.

    Args:
        path, action: for the message.
        library: whether only a library's parser runs inside, whose `ValueError` is then the file's
            fault. One from jaxmom's own code is a bug, and stays what it is.
    """
    faults = (*_ANY_FILE, ValueError, LookupError) if library else _ANY_FILE
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {getattr(error, 'encoding', 'such')} text. Save it as UTF-8, or name "
            "its encoding, such as encoding='cp1252' or 'utf-16'."
        ) from error
    except faults as error:
        reason = getattr(error, "strerror", None) or str(error).strip()
        raise InputError(f"Cannot {action} {path}: {reason.rstrip('.')}.") from error
