"""The errors that the host layer raises."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause."""


class EstimationError(RuntimeError):
    """The input is valid, but the estimator found no answer. The message names the cause."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra. In the jaxmom folder, run: "
            f'pip install ".[{extra}]"'
        ) from error


class MissingExtraError(InputError, ImportError):
    """A feature needs an optional dependency that is not installed."""
