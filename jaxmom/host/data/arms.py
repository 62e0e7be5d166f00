"""Which of two labels means treated, or observed. Their order in the alphabet never decides."""

import dataclasses
import re

from jaxmom.errors import InputError
from jaxmom.host.data.responses import MEANS_ONE, Response

_MEANS_TREATED = MEANS_ONE | {"treat", "trt", "active", "intervention", "experimental", "seen"}
_MEANS_CONTROL = frozenset(
    {"control", "controls", "ctrl", "ctl", "placebo", "sham", "vehicle", "comparison", "reference"}
    | {"usual care", "standard care", "standard of care", "waitlist", "wait list", "baseline"}
    | {"no", "n", "false", "f", "none", "never", "negative", "absent", "missing", "nein", "non"}
    | {"untreated", "unexposed", "unobserved"}
)
_NEGATION = r"(un|non ?|not |no |never )"


def oriented(response: Response, role: str, label: str | None) -> Response:
    """The indicator, with 1 for `label` or else for the label whose words say so.

    Raises:
        InputError: if the words do not say, or `label` is not one of the two.
    """
    (name,), (one,), zero = response.names, response.positive, response.negative
    if one is None or zero is None:
        if label is not None:
            raise InputError(f"{role}_label needs a column of two labels, but {name!r} has none.")
        return response
    if label is None:
        evidence = _evidence(one, zero) - _evidence(zero, one)
        if evidence == 0 and not response.ordered:
            how = "Pass treated_label=" if role == "treated" else "Pass booleans"
            raise InputError(f"Which label of {name!r} means {role}: {zero!r} or {one!r}? {how}.")
        label = zero if evidence < 0 else one
    if label not in (zero, one):
        raise InputError(f"The labels of {name!r} are {zero!r} and {one!r}, and not {label!r}.")
    if label == one:
        return response
    return dataclasses.replace(response, values=1 - response.values, positive=(zero,), negative=one)


def _evidence(label: str, other: str) -> int:
    """Above 0 if the label reads as the treated arm's, and below if as the controls'."""
    words, others = (" ".join(re.findall(r"[^\W_]+", x.casefold())) for x in (label, other))
    words, others = (re.sub(r" (arm|group)$", "", x) for x in (words, others))
    if words in _MEANS_CONTROL or re.fullmatch(_NEGATION + re.escape(others), words):
        return -1
    return int(words in _MEANS_TREATED)
