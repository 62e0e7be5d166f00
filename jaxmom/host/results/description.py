"""What a result's summary says: its head, its tables and its notes."""

import collections
from typing import Any

import numpy as np

from jaxmom.host.names import listed
from jaxmom.host.results.tables import Table, adjust_fdr, table
from jaxmom.inference.status import Status

_SHOWN_NAMES = 6


def facts(result: Any) -> dict[str, object]:
    """`Result.facts`."""
    if not result.outcomes:
        return dict(result.head)
    several = len(result.outcomes) > 1
    counts = collections.Counter(Status(code).name for code in np.ravel(result.fit.status))
    statuses = (f"{name} {k}" if several else name for name, k in counts.items())
    responses = {"Response" + "s" * several: listed(result.shown_outcomes, _SHOWN_NAMES)}
    return {**responses, **result.head, "Status": ", ".join(statuses)}


def notes(result: Any) -> tuple[str, ...]:
    """`Result.notes`."""
    several = len(result.outcomes) > 1
    codes = np.unique(result.fit.status) if result.outcomes else ()
    found = [f"{status.name}: {status.message}" for status in map(Status, codes) if status]
    found += result.remarks
    if several and result.fit.coef is not None:
        found.append(
            "Discoveries are the coefficients that pass, within their outcome, a false "
            "discovery rate of 1 less the intervals' level."
        )
    return (*found, *["fit[name] is one outcome's whole result."] * several)


def tables(result: Any, level: float, max_rows: int | None) -> list[Table]:
    """Those of `Result.summary`."""
    if len(result.outcomes) > 1:
        return [rows.shortened(max_rows) for rows in _by_outcome(result, level)]
    found = []
    for section in sorted(result.sections, key=lambda section: not section.leads):
        rows = section.table(result.fit, level).with_one_interval()
        found.append(rows.shortened(max_rows) if section.many else rows)
    return found


def _by_outcome(result: Any, level: float) -> list[Table]:
    extra: dict[str, Any] = {"status": [status.name for status in result.status]}
    if result.parts:
        extra["rows"] = [f"{part.rows:,}" for part in result.parts]
    if (coef := result.fit.coef) is not None:
        extra["discoveries"] = [str((adjust_fdr(p) < 1 - level).sum()) for p in coef.p_value]
    shares = table("Heritability", result.fit.heritability, level).with_columns(**extra)
    return [table("Signal", result.fit.signal, level).with_fdr(), shares]
