"""Every choice that a default makes from the data, and every threshold behind one."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri

from jaxmom.errors import InputError
from jaxmom.highdim.checks.dominance import Dominance
from jaxmom.highdim.checks.normality import leverage_excess, tail_excess
from jaxmom.highdim.checks.stated import stated_scale
from jaxmom.highdim.effects.doubly_robust import FEW
from jaxmom.highdim.glm.estimator import SCORES, link_of, moment_options, shape_obstacle
from jaxmom.highdim.moments.radii import RowNorms
from jaxmom.highdim.moments.rows import Rows
from jaxmom.highdim.moments.seam import Description, Strategy
from jaxmom.highdim.plan import Plan
from jaxmom.highdim.preparation import default_strategy, is_crowded
from jaxmom.highdim.traits.estimator import link_pair
from jaxmom.host.diagnostics import EXACT_FIT, Diagnostics
from jaxmom.links import Link, as_link

# Var(r²) makes the rows heavy-tailed above this, where it changes the signal by about 1%, and above
# so many standard errors.
_TAILS, _TAIL_ERRORS = 0.05, 3
# The leverages are uneven if their variance is this many times that of normal rows, plus errors.
_UNEVEN, _UNEVEN_ERRORS = 1.25, 4
# A stated Σ may be out by this much, plus errors. The signal is then out by as much.
_STATED, _STATED_ERRORS = 0.15, 4
DOMINANCE = Dominance(
    share=0.05,
    skewness=0.4,
    kurtosis=0.6,
    errors=4,
    level=0.05,
    strict_level=0.002,
    examined=16,
    common=0.25,
    most=8,
    rows_each=20,
)
#: Q̂ is more than a response's variance can hold, if it is that many standard errors above it.
OVERSHOOT = 2
#: X predicts which rows are observed, if that z is exceeded. Chance does so once in 1000.
PREDICTABLE = -ndtri(0.001)

# A wide X of low rank goes to least squares. Past so many columns a row, it would cost too much.
_WIDEST = 3
# Refining pays from this Q/S, if it also saves this share of the variance: about (Q/S)²·n/p.
_REFINED_SHARE, _REFINED_GAIN = 0.3, 0.05
# Moments waste most of the information in large counts. The reduced score equations hold up to so
# many columns for each row with more than one event, and for each row.
_FOR_EACH_LARGE_COUNT, _FOR_EACH_ROW = 1.5, 0.5
# The estimators for few covariates hold about this many copies of X.
_COPIES = 8


@dataclasses.dataclass(frozen=True)
class Facts:
    """All that a choice rests on. The later fields fill in as a fit goes on.

    Attributes:
        estimand: "glm", "effect" (a mean too) or "traits".
        n, p, fixed, outcomes: the counts of rows, columns, fixed covariates and outcomes.
        capacity: how many floats the device holds.
        fewest, seen: for an effect, the observed outcomes in the smaller arm, and in all.
        reducible: for a GLM, the most columns for which the reduced score equations hold.
        separated: the positions of the columns that separate one of its outcomes.
        rank: of X, as its first design found it.
        diagnostics: of its latest design.
        regresses: whether that design offers least squares.
        has_form: whether it offers a `Form`.
        share: Q/S by two passes, where the strategy may refine.
        unsolved: whether the score equations were tried, and have no solution.
        dominant: the positions of the columns that break the normal index.
        pilot: the plan of the fit that found those.
    """

    estimand: Literal["glm", "effect", "traits"]
    n: int
    p: int
    fixed: int
    outcomes: int
    capacity: float
    fewest: int = 0
    seen: int = 0
    reducible: float = 0
    separated: tuple[int, ...] = ()
    rank: int | None = None
    diagnostics: Diagnostics | None = None
    regresses: bool = False
    has_form: bool = False
    share: float = 0
    unsolved: bool = False
    dominant: tuple[int, ...] = ()
    pilot: Plan | None = None


def choose_plan(asked: Plan, facts: Facts) -> Plan:
    """`asked`, with each choice that it leaves open made from the facts.

    Until there are diagnostics, only the choices that preparing X needs are made.
    """
    strategy = _strategy(asked, facts)
    plan = asked.given(covariance=strategy, fixed_columns=_fixed_columns(asked, strategy, facts))
    if (found := facts.diagnostics) is None:
        return plan
    choose = {"glm": _for_glm, "effect": _for_effect, "traits": _for_traits}[facts.estimand]
    return plan.given(**choose(asked, facts, found))


def _strategy(asked: Plan, facts: Facts) -> Strategy:
    if asked.covariance is not None:
        return _refined(asked, asked.covariance, facts)
    columns = facts.p if facts.rank is None or facts.p > _WIDEST * facts.n else facts.rank
    method = "balanced" if _may_balance(asked, facts) else asked.method
    return default_strategy(facts.n, columns, facts.fixed + 1, method)


def predicts_from_rows(facts: Facts, fit: Any, y: np.ndarray, link: Link) -> bool:
    """Whether a large GLM's predictor should be fitted at once, while X is at hand.

    The fit alone gives one that is as good, unless a binary response is nearly decided. Once a line
    explains half its variance, a linear fit has a quarter more noise than the likelihood.
    """
    return bool(facts.regresses and link.probability and np.any(fit.moment > y.var(0) / 2))


def may_refine(strategy: Strategy | None) -> bool:
    """Whether the strategy leaves it open whether to refine."""
    return getattr(strategy, "refine", False) is None


def _refined(asked: Plan, strategy: Any, facts: Facts) -> Strategy:
    """Refining takes the rows to be spherical, as heavy tails and a case-control sample are not."""
    heavy = facts.diagnostics is not None and facts.diagnostics.heavy_tails
    if heavy and getattr(strategy, "refine", False):
        raise InputError("refine=True needs near-normal rows, but these are heavy-tailed. Omit it.")
    share = facts.share
    pays = share > _REFINED_SHARE and share**2 * facts.n / facts.p > _REFINED_GAIN
    suits = not (heavy or asked.heavy_tails) and asked.prevalence is None
    refines = may_refine(strategy) and pays and suits
    return dataclasses.replace(strategy, refine=True) if refines else strategy


def _fixed_columns(asked: Plan, strategy: Strategy, facts: Facts) -> tuple[int, ...]:
    if asked.fixed_columns is not None:
        return asked.fixed_columns
    # With least squares, estimating the index's shape has already allowed for them.
    needed = facts.pilot is not None and not (facts.pilot.index_shape and facts.regresses)
    possible = (
        strategy.adjusts and not asked.stated() and len(facts.dominant) < (facts.rank or facts.p)
    )
    return facts.dominant if needed and possible else ()


def _may_regress(asked: Plan, facts: Facts) -> bool:
    """Whether an estimator for few covariates is open to the default, and fits in memory."""
    fits = _COPIES * facts.n * (facts.p + facts.fixed) < facts.capacity
    return asked.covariance is None and facts.regresses and fits


def _for_glm(asked: Plan, facts: Facts, found: Diagnostics) -> dict[str, object]:
    link, n, p = link_of(asked), facts.n, facts.p
    method, tails, shape = asked.method, asked.heavy_tails, asked.index_shape
    shared: dict[str, object] = {
        "method": method or _glm_method(asked, facts, found),
        "separated": facts.separated,
    }
    if shared["method"] in SCORES:
        return shared | {"heavy_tails": bool(tails), "index_shape": bool(shape)}
    if shape is None:
        # Each outcome has a few hundred numbers for each row, and perhaps a p x p posterior.
        floats = 6 * p * p + min(n, 4096) * (3 * p + 600) + 100 * n if facts.regresses else 1000 * n
        possible = shape_obstacle(asked, link, facts.regresses or facts.has_form) is None
        # An index on a few leading directions need not be normal, however normal the rows look.
        doubtful = facts.has_form or not found.looks_normal
        fits = facts.outcomes * floats < facts.capacity / 2
        shape = tails is None and doubtful and possible and fits
    if tails is None:
        tails = found.heavy_tails and not shape
    return shared | {"heavy_tails": bool(tails) and not link.linear, "index_shape": shape}


def _glm_method(asked: Plan, facts: Facts, found: Diagnostics) -> str:
    moments_only = moment_options(asked, len(asked.fixed_columns or ()))
    if moments_only or facts.unsolved or facts.pilot or not _may_regress(asked, facts):
        return "moments"
    assert found.rank is not None and found.max_leverage is not None
    link, columns = link_of(asked), found.rank + facts.fixed
    # Their bias, of order p/n, stays below their standard error, of order 1/√n, while p ≤ √n.
    if columns <= math.sqrt(facts.n) and found.max_leverage < EXACT_FIT:
        return "score"
    doubtful = link.positive or not (link.linear or found.looks_normal)
    return "reduced" if doubtful and columns <= facts.reducible else "moments"


def reducible_columns(y: np.ndarray, link: Link) -> float:
    """`Facts.reducible`, for the least informative of y's columns."""
    n, outcomes = len(y), y.reshape(len(y), -1)
    # Once reduced, the bias is of order (p/n)², which up to n^(2/3) falls faster than 1/√n. A rare
    # outcome counts as the n of a balanced one with the same information.
    if link.positive:
        events = np.where(outcomes > 0, outcomes, np.inf).min(0)
        large = _FOR_EACH_LARGE_COUNT * (outcomes > events).sum(0).min()
        worth = min(4 * (outcomes > 0).sum(0).min(), n)
        return max(worth ** (2 / 3), min(large, _FOR_EACH_ROW * n))
    mean = outcomes.mean(0)
    return float(n * (4 * mean * (1 - mean)).min() if link.probability else n) ** (2 / 3)


def _may_balance(asked: Plan, facts: Facts) -> bool:
    """Whether the default may weight the rows. With missing outcomes, X must fit those seen."""
    is_open = not (asked.method or asked.covariance or asked.heavy_tails)
    columns = facts.p if facts.rank is None else facts.rank
    fits = asked.complete or not is_crowded(facts.seen, columns, facts.fixed + 1)
    return facts.estimand == "effect" and is_open and fits


def _for_effect(asked: Plan, facts: Facts, found: Diagnostics) -> dict[str, object]:
    """It never looks at the outcome's values."""
    method = asked.method or "moments"
    if _may_balance(asked, facts) and _may_regress(asked, facts):
        columns = (found.rank or 0) + facts.fixed
        few = columns <= max(facts.fewest**0.5, FEW * facts.fewest)
        method = "doubly_robust" if few else "balanced"
    elif _may_balance(asked, facts) and facts.has_form and asked.complete:
        method = "balanced"
    tails = found.heavy_tails and method == "moments"
    return {
        "method": method,
        "heavy_tails": tails if asked.heavy_tails is None else asked.heavy_tails,
    }


def _for_traits(asked: Plan, facts: Facts, found: Diagnostics) -> dict[str, object]:
    tails = found.heavy_tails if asked.heavy_tails is None else asked.heavy_tails
    curved = not all(as_link(link).linear for link in link_pair(asked.link))
    return {"method": "moments", "heavy_tails": bool(tails) and curved}


def diagnose(
    names: Sequence[str], rows: Rows, description: Description, norms: RowNorms | None
) -> Diagnostics:
    """Judges a design, and refuses one that contradicts a stated Σ. All arrays are NumPy.

    Args:
        names, rows, description: the design's.
        norms: the lengths of all rows, if a fit has found them.
    """
    n, norms = len(rows.basis), norms or description.row_norms
    kept, leverage, rank = description.kept, description.leverage, description.rank
    excess, noise = (0.0, 0.0) if norms is None else tail_excess(norms)
    uneven = False
    if leverage is not None and rank is not None:
        ratio, error = leverage_excess(rows, leverage, rank)
        uneven = bool(ratio > _UNEVEN + _UNEVEN_ERRORS * error)
    shape, scale = _checked_shape(description), description.stated_scale
    # A sample of the rows, such as the first of a file, need not have the scale of all.
    if norms is not None and norms.expected is not None and len(norms.squared) == n:
        scale = stated_scale(norms)
    return Diagnostics(
        n=n,
        p=len(names),
        rank=None if rank is None else int(rank),
        left_out=() if kept is None else tuple(itertools.compress(names, (~kept).tolist())),
        row_norms=np.ones(n) if norms is None else np.asarray(norms.squared / norms.squared.mean()),
        row_norm_spread=max(float(excess), 0) ** 0.5,
        heavy_tails=bool(excess > max(_TAILS, _TAIL_ERRORS * noise)),
        leverage=None if leverage is None else np.clip(leverage, 0, 1),
        uneven=uneven,
        conditioning=None if description.conditioning is None else float(description.conditioning),
        stated_scale=scale and _checked_scale(*map(float, scale)),
        stated_shape=shape,
    )


def _checked_shape(description: Description) -> float | None:
    if description.stated_shape is None or description.row_norms is None:
        return None
    ratio, error = float(description.stated_shape), 2 / (description.row_norms.count - 1)
    if ratio > 1 + _STATED + _STATED_ERRORS * error:
        raise _contradiction(
            "the columns are more correlated, or more unequal in variance, than it says (mean "
            f"squared eigenvalue at least {ratio:.3g} after whitening, where 1 is expected)"
        )
    return ratio


def _checked_scale(ratio: float, error: float) -> float:
    if abs(ratio - 1) > _STATED + _STATED_ERRORS * error:
        raise _contradiction(f"the columns' variances are {ratio:.3g} times what it says")
    return ratio


def _contradiction(finding: str) -> InputError:
    return InputError(
        f"The data contradict the stated Σ: {finding}. Check its units, or leave out covariance= "
        "to estimate Σ. If the rows come from groups with different means, adjust for the groups "
        "with adjust=."
    )
