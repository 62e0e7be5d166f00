"""`jaxmom.compare`: several fits side by side, as a frame, Markdown or LaTeX."""

import dataclasses
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence

import pandas as pd

from jaxmom.errors import InputError
from jaxmom.host.names import require_columns, visible
from jaxmom.host.results.rendering import Summarised, Summary, format_number, side_by_side
from jaxmom.host.results.result import Result

_COLUMNS = ["value", "se", "low", "high", "p_value"]
_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}
_HTML = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def compare(
    fits: Sequence[Result] | Mapping[Hashable, Result],
    names: Sequence[Hashable] | None = None,
    *,
    level: float = 0.95,
    intervals: bool = False,
) -> "Comparison":
    """Sets fits side by side, with their estimates matched by name.

    Args:
        fits: a list, or a dict whose keys head the columns. Each of several outcomes gets a column.
        names: the estimates to show, in this order. By default, all.
        level: of the intervals.
        intervals: whether the text shows those under each estimate, and not the standard error.
    """
    fits = [fits] if isinstance(fits, Result) else fits
    headed = (
        fits.items()
        if isinstance(fits, Mapping)
        else ((f"({k})", x) for k, x in enumerate(fits, 1))
    )
    each: dict[str, Result] = {}
    for heading, fit in headed:
        if not isinstance(fit, Result):
            raise InputError(f"compare takes fits, but {heading} is a {type(fit).__name__}.")
        several = fit.outcomes if len(fit.outcomes) > 1 else ()
        each |= {f"{heading} {name}": fit[name] for name in several} or {str(heading): fit}
    if not each:
        raise InputError("compare needs at least one fit.")
    frames = {heading: _rows(fit, level) for heading, fit in each.items()}
    frame = pd.concat(frames, axis=1, names=["fit", None], sort=False)
    overall = {x for fit in each.values() if fit.outcomes for x in fit.sections[0].fields}
    overall.add("intercept")
    order = sorted(frame.index, key=lambda name: (name in overall, name != "intercept"))
    if names is not None:
        order = [names] if isinstance(names, str) else list(names)
        require_columns(
            [str(x) for x in order if x not in frame.index], list(map(str, frame.index))
        )
    footer = {
        "Response": [_response(fit) for fit in each.values()],
        "Method": [getattr(fit.method, "estimator", fit.method) for fit in each.values()],
        "Rows": [f"{fit.rows:,}" for fit in each.values()],
    }
    return Comparison(
        frame.loc[order], {k: x for k, x in footer.items() if any(x)}, level, intervals
    )


def _rows(fit: Result, level: float) -> pd.DataFrame:
    frame = fit.to_frame(level)[_COLUMNS]
    # `regress` and `glm` spell it differently.
    is_regression = fit.model is not None and not fit.outcomes and "intercept" not in frame.index
    return frame.rename(index={"Intercept": "intercept"}) if is_regression else frame


def _response(fit: Result) -> str:
    return str(fit.outcomes[0] if fit.outcomes else fit.head.get("response") or "")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison(Summarised):
    """Fits side by side. It shows as a table at a prompt, and in Jupyter."""

    frame: pd.DataFrame
    footer: dict[str, list[str]]
    level: float
    intervals: bool

    def to_frame(self) -> pd.DataFrame:
        """A row for each name. The columns are (fit, value or se, low, high or p_value)."""
        return self.frame.copy()

    def summary(self) -> Summary:
        """The table as text."""
        head, body, foot = self._cells(visible, format_number)
        return side_by_side([head, *body, *foot], self._legend)

    def to_markdown(self) -> str:
        """The table in Markdown. Names stay text."""
        head, body, foot = self._cells(_markdown, format_number)
        rule = (":--", *["--:"] * (len(head) - 1))
        lines = [f"| {' | '.join(row)} |" for row in (head, rule, *body, *foot)]
        return "\n".join([*lines, "", self._legend, ""])

    def to_latex(self) -> str:
        """The table as a `tabular`, which needs the booktabs package. Names stay text."""
        head, body, foot = self._cells(_latex, _latex_number)
        lines = [rf"\begin{{tabular}}{{l{'c' * (len(head) - 1)}}}", r"\toprule"]
        for rows, rule in [([head], "mid"), (body, "mid"), (foot, "bottom")]:
            lines += [*(" & ".join(row) + r" \\" for row in rows), rf"\{rule}rule"]
        lines.append(
            rf"\multicolumn{{{len(head)}}}{{l}}{{\footnotesize {_latex(self._legend)}}} \\"
        )
        return "\n".join([*lines, r"\end{tabular}", ""])

    @property
    def _legend(self) -> str:
        if self.intervals:
            return f"{100 * self.level:g}% intervals in brackets."
        return "Standard errors in parentheses."

    def _cells(
        self, text: Callable[[object], str], number: Callable[[float], str]
    ) -> tuple[tuple[str, ...], list[tuple[str, ...]], list[tuple[str, ...]]]:
        headings, body = self.frame.columns.unique(0), []
        for name, row in zip(self.frame.index, self.frame.to_numpy(), strict=True):
            above, below = [text(name)], [""]
            for value, se, low, high, _ in row.reshape(-1, len(_COLUMNS)):
                under = f"[{number(low)}, {number(high)}]" if self.intervals else f"({number(se)})"
                above.append("" if math.isnan(value) else number(value))
                below.append("" if math.isnan(value) else under)
            body += [tuple(above), tuple(below)]
        foot = [(name, *map(text, cells)) for name, cells in self.footer.items()]
        return ("", *map(text, headings)), body, foot


def _markdown(label: object) -> str:
    escaped = re.sub(r"[\\`*_{}\[\]|$~!#]", r"\\\g<0>", visible(label))
    return escaped.translate(str.maketrans(_HTML))


def _latex(label: object) -> str:
    return visible(label).translate(str.maketrans(_LATEX))


def _latex_number(x: float) -> str:
    text = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", format_number(x))
    return "$" + text.replace("inf", r"\infty") + "$"
