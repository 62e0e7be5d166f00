"""Keeps compiled code between runs of the command line. Loading it runs it, so it is private."""

import contextlib
import os
import warnings
from pathlib import Path
from typing import Any

_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
_DAMAGED = "Error reading persistent compilation cache entry for '"


def cache_compilations() -> None:
    """Sets JAX's cache, unless its folder cannot be made, or others could write to it."""
    import platformdirs

    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    folder = Path(os.environ.pop(_VARIABLE, None) or platformdirs.user_cache_dir("jaxmom", False))
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder):
            os.environ[_VARIABLE] = str(folder)
            _replace_damaged_entries(folder)


def _is_private(folder: Path) -> bool:
    status = folder.stat()
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _replace_damaged_entries(folder: Path) -> None:
    """JAX warns of one and compiles again, but does not overwrite it. So the warning removes it."""
    show = warnings.showwarning

    def handle(message: Any, *rest: Any) -> None:
        if not str(message).startswith(_DAMAGED):
            return show(message, *rest)
        # The warning names the function, and not which of its entries failed.
        function = str(message).removeprefix(_DAMAGED).partition("'")[0]
        for entry in folder.iterdir():
            if entry.name.startswith(f"{function}-") and entry.name.endswith("-cache"):
                entry.unlink(missing_ok=True)

    warnings.filterwarnings("always", _DAMAGED)
    warnings.showwarning = handle  # pyright: ignore[reportAttributeAccessIssue]
