"""The errors that jaxmom raises. The core raises only `InputError`, for shapes and options."""

import importlib
import math
import numbers
from types import ModuleType


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause."""


class EstimationError(RuntimeError):
    """The input is valid, but the estimator found no answer. The message names the cause."""

    #: The `Status` of a classical fit that failed.
    status: int | None = None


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


def require_whole(name: str, value: object, least: int, most: float = math.inf) -> int:
    """`value` as an int, or an `InputError` if it is no whole number within the limits."""
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not least <= int(value) <= most
    ):
        limits = f", {least} or more" if math.isinf(most) else f" from {least} to {most}"
        raise InputError(f"{name} must be a whole number{limits}; got {value!r}.")
    return int(value)
