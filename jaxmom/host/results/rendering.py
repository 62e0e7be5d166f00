"""The summary of any result, as text for a terminal and as HTML for Jupyter."""

import abc
import html
import math
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxmom.host.names import visible
from jaxmom.host.results.tables import Table

_NOTE_WIDTH = 88
# Beyond this, a p-value has underflowed or is about to.
_SMALLEST_P = 1e-300
_HEADINGS = {"value": "estimate", "se": "std. error", "p_value": "p-value", "p_fdr": "FDR p"}


class Summary(str):
    """Text that shows as itself at a prompt, and as tables in Jupyter."""

    html: str = ""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


class Summarised(abc.ABC):
    """Shows its summary at a prompt, and as HTML in Jupyter."""

    @abc.abstractmethod
    def summary(self) -> Summary:
        """The summary."""

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


def summary(
    title: str,
    facts: Mapping[str, object],
    tables: Iterable[Table],
    notes: Iterable[str] = (),
) -> Summary:
    """Renders a result.

    Args:
        title: one line.
        facts: labels mapped to short values, where None is skipped.
        tables: the estimates. An empty table is skipped, and so is a column with no numbers.
        notes: sentences that the reader should not miss.
    """
    title = visible(title)
    pairs = [(visible(key), visible(fact)) for key, fact in facts.items() if fact is not None]
    grids = [_grid(table) for table in tables if len(table.labels)]
    sentences = [visible(note) for note in notes]
    result = Summary(_as_text(title, pairs, grids, sentences))
    result.html = _as_html(title, pairs, grids, sentences)
    return result


def side_by_side(grid: list[tuple[str, ...]], legend: str) -> Summary:
    """Renders cells that are already written, under a row of headings."""
    head, *rows = _aligned(grid, right=True)
    result = Summary("\n".join([head, "-" * _width(head), *rows, "", legend]))
    result.html = _as_html("", [], [grid], [legend])
    return result


def format_number(x: Any) -> str:
    """Four significant digits, and never an exponent for a number that people write out."""
    if math.isnan(x):
        return "-"
    if x == 0:
        return "0"
    return f"{x:.0f}" if 999.5 <= abs(x) < 1e9 else f"{x:#.4g}"


def format_p_value(p: Any) -> str:
    """Three decimals, or two significant digits below 0.001."""
    if math.isnan(p):
        return "-"
    if p < _SMALLEST_P:
        return f"<{_SMALLEST_P:.0e}"
    return f"{p:.3f}" if p >= 0.001 else f"{p:.1e}"


def _grid(table: Table) -> list[tuple[str, ...]]:
    """The table's cells, by row, under a row of headings. Each low and high share a cell."""
    cells = [[visible(label) for label in (table.title, *table.labels)]]
    for name, column in table.columns.items():
        if name.rpartition("_")[2] == "high":
            continue
        if name.rpartition("_")[2] == "low":
            limits = zip(column, table.columns[name.removesuffix("low") + "high"], strict=True)
            heading, texts = f"{100 * table.level:g}% interval", [_interval(*x) for x in limits]
        else:
            write = format_p_value if name in ("p_value", "p_fdr") else format_number
            heading = _HEADINGS.get(name, name.replace("_", " "))
            texts = [visible(x) if isinstance(x, str) else write(x) for x in column]
        if name == "value" or set(texts) != {"-"}:
            cells.append([heading, *texts])
    return list(zip(*cells, strict=True))


def _interval(low: float, high: float) -> str:
    if math.isnan(low) and math.isnan(high):
        return "-"
    return f"[{format_number(low)}, {format_number(high)}]"


def _as_text(
    title: str,
    facts: Sequence[Sequence[str]],
    grids: list[list[tuple[str, ...]]],
    notes: Sequence[str],
) -> str:
    heading = [title, "=" * _width(title), *_aligned(facts, right=False)]
    blocks = [heading]
    for grid in grids:
        head, *rows = _aligned(grid, right=True)
        blocks.append([head, "-" * _width(head), *rows])
    if notes:
        bullet = textwrap.TextWrapper(
            _NOTE_WIDTH, "* ", "  ", break_long_words=False, break_on_hyphens=False
        )
        blocks.append([bullet.fill(note) for note in notes])
    return "\n\n".join("\n".join(block) for block in blocks)


def _aligned(rows: Sequence[Sequence[str]], right: bool) -> list[str]:
    """Lines whose first column is flush left, and whose others are flush right if asked."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def pad(position: int, cell: str) -> str:
        space = " " * (widths[position] - _width(cell))
        return space + cell if right and position else cell + space

    return ["  ".join(pad(*cell) for cell in enumerate(row)).rstrip() for row in rows]


def _width(text: str) -> int:
    """The terminal cells that the text fills: two for a CJK character, none for an accent."""
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def _as_html(
    title: str,
    facts: Sequence[Sequence[str]],
    grids: list[list[tuple[str, ...]]],
    notes: Sequence[str],
) -> str:
    parts = [f"<h4>{html.escape(title)}</h4>"]
    parts.append(f"<table>{''.join(_html_row(fact, 'td', 'left') for fact in facts)}</table>")
    for head, *rows in grids:
        body = "\n".join(_html_row(row, "td", "right") for row in rows)
        parts.append(
            f"<table><thead>{_html_row(head, 'th', 'right')}</thead><tbody>\n{body}</tbody></table>"
        )
    if notes:
        parts.append(f"<ul>{''.join(f'<li>{html.escape(note)}</li>' for note in notes)}</ul>")
    # These classes stop MathJax 2 and 3 from typesetting a name such as "$x$".
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def _html_row(cells: Sequence[str], tag: str, side: str) -> str:
    written = (
        f'<{tag} style="text-align:{side if position else "left"}">{html.escape(cell)}</{tag}>'
        for position, cell in enumerate(cells)
    )
    return f"<tr>{''.join(written)}</tr>"
