"""Average marginal effects: how the mean response moves with each variable, over the rows."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxmom.classical.margins import average_change
from jaxmom.errors import InputError
from jaxmom.host.resources import computing
from jaxmom.host.results.model import FittedModel, OwnRows
from jaxmom.host.results.prediction import index_estimates
from jaxmom.host.results.rendering import Summarised, Summary, summary
from jaxmom.host.results.tables import table, to_frame
from jaxmom.inference.combinations import combine
from jaxmom.inference.estimate import Estimate
from jaxmom.numerics.pytrees import pytree

if TYPE_CHECKING:
    import pandas as pd

_TITLE = "Average marginal effects"
# Weights that are held at once.
_BLOCK = 2**22
# The most margins whose covariance is kept.
_JOINT = 64


@pytree
class Margins(Estimate, Summarised):
    """Each variable's average marginal effect, by name.

    Attributes:
        covariance: of them all, or None if they are too many.
    """

    covariance: np.ndarray | None = None

    def summary(self, level: float = 0.95, max_rows: int | None = 20) -> Summary:
        """The effects with their intervals. Beyond `max_rows`, the smallest p-values stay."""
        return summary(_TITLE, {}, [table("Variable", self, level).shortened(max_rows)])

    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """A row for each variable, with value, se, low, high and p_value."""
        return to_frame(table(_TITLE, self, level))

    def __repr__(self) -> str:
        return str(self.summary()) if self.names else f"Margins({self.value}, {self.se})"

    def _select(self, key: Any) -> Estimate:
        return Estimate(self.value, self.se, df=self.df)[key]


class _Move(NamedTuple):
    """A `Change` over the ravelled estimates."""

    label: str
    positions: np.ndarray
    moves: np.ndarray | None


def _moves(model: FittedModel, rows: OwnRows) -> list[_Move]:
    """Each variable's, joined over the roles in which it occurs."""
    from jaxmom.host.data.changes import changes

    found: dict[str, _Move] = {}
    for role, encoder in model.encoders.items():
        for label, columns, moves in changes(
            encoder, rows.matrices.get(role), rows.frames.get(role)
        ):
            move = _Move(label, model.positions[role][columns], moves)
            if (earlier := found.get(label)) is not None:
                count = len(rows.matrices[role])
                both = np.concatenate([_filled(x, count) for x in (earlier, move)], axis=2)
                positions, first = np.unique(
                    [*earlier.positions, *move.positions], return_index=True
                )
                move = _Move(label, positions, both[..., first])
            found[label] = move
    return list(found.values())


def _filled(move: _Move, count: int) -> np.ndarray:
    return np.ones((1, count, 1)) if move.moves is None else move.moves


def margins(fit: Any, model: FittedModel, rows: OwnRows, method: str | None) -> Margins:
    """Those of one outcome, where `method` is its plan's, or None for `regress`."""
    moves = _moves(model, rows)
    with computing():
        found = (_on_slopes if method == "moments" else _on_rows)(fit, model, rows, moves, method)
    coefficients = getattr(fit, "coef", None) or fit.params
    absent = np.flatnonzero(np.isnan(coefficients.value))
    unknown = np.array([len(absent) > 0 and np.isin(x.positions, absent).all() for x in moves])
    value, se = (np.where(unknown, np.nan, x) for x in (found.value, found.se))
    names = tuple(move.label for move in moves)
    return Margins(value, se, getattr(found, "covariance", None), df=found.df, names=names)


def _flat(point: Any) -> np.ndarray:
    flat = np.concatenate([np.ravel(x) for x in jax.tree.leaves(point)], dtype=float)
    return np.where(np.isfinite(flat), flat, 0)


def _combined(errors: Any, point: Any, rows: Iterator[np.ndarray], count: int) -> Any:
    """`combine`, a block at a time where the covariance would be too large."""
    point = jax.tree.map(lambda x: np.where(np.isfinite(x), x, 0), point)
    size = max(_BLOCK // len(_flat(point)), 1)
    if count <= min(size, _JOINT):
        return combine(errors, point, np.array(list(rows)))
    blocks = (
        np.array([row for _, row in zip(range(size), rows, strict=False)])
        for _ in range(0, count, size)
    )
    parts = [combine(errors, point, block, joint=False) for block in blocks]
    return jax.tree.map(lambda *x: np.concatenate(x), *parts)


def _on_rows(
    fit: Any, model: FittedModel, rows: OwnRows, moves: list[_Move], method: Any
) -> Estimate:
    """Where each row's index is estimated well enough to plug in."""
    theta = _flat(fit.point())
    design = model.weights(rows.matrices, len(theta))
    index, n = design @ theta, len(design)
    noise = index_estimates(fit, model, rows.matrices).se ** 2 if method == "reduced" else 0 * index
    noise, shares = np.where(np.isfinite(noise), noise, 0), np.ones(n)
    if rows.weights is not None:
        shares = rows.weights / rows.weights.mean()
    values, sampling = [], []

    def gradient(move: _Move) -> np.ndarray:
        moved = _filled(move, n)
        steps = moved @ theta[move.positions]
        each, slopes = average_change(model.link, index, noise, steps, False)
        on_index, on_steps = (np.asarray(x) * shares for x in slopes)
        values.append((each := np.asarray(each)) @ shares / n)
        sampling.append(np.mean((shares * (each - values[-1])) ** 2) * (1 - rows.share) / n)
        weights = on_index @ design
        weights[move.positions] += np.einsum("sn,snk->k", on_steps, moved)
        return weights

    found = _combined(fit.errors(), fit.point(), map(gradient, moves), len(moves))
    found = dataclasses.replace(found, value=np.array(values), se=np.sqrt(found.se**2 + sampling))
    if hasattr(found, "covariance"):
        return dataclasses.replace(found, covariance=found.covariance + np.diag(sampling))
    return found


def _on_slopes(fit: Any, model: FittedModel, rows: OwnRows, moves: list[_Move], _: Any) -> Estimate:
    """Where it is not: by Stein's identity, the mean of φ′ times α is the linear slope."""
    if (outline := fit.outline) is None:
        raise InputError("This fit kept too little to give margins. Fit it again.")
    p, (errors, point) = len(outline.alpha), fit.unscaled(null=False)
    theta = _flat(point)

    def mean_step(move: _Move) -> np.ndarray:
        moved = _filled(move, 1)
        steps = moved[0] if len(moved) == 1 else moved[1] - moved[0]
        return steps.mean(0) * _curvature(outline, model, rows, move, theta)

    def gradient(k: int) -> np.ndarray:
        weights = np.zeros(len(theta))
        weights[moves[k].positions] = steps[k] * outline.slope
        return weights

    steps = list(map(mean_step, moves))
    if len(moves) <= _JOINT:
        return _combined(errors, point, map(gradient, range(len(moves))), len(moves))
    # Most of many variables are single columns of X, whose slopes have their errors already.
    moved = [move.positions[step != 0] for move, step in zip(moves, steps, strict=True)]
    lone = np.array([at[0] if len(at) == 1 and at[0] < p else -1 for at in moved])
    sizes, others = np.array([step.sum() for step in steps]), np.flatnonzero(lone < 0)
    slopes = fit.slopes[lone]
    fields = {"value": slopes.value * sizes, "se": slopes.se * abs(sizes), "df": slopes.df}
    if len(others):
        found = _combined(errors, point, map(gradient, others.tolist()), len(others))
        for name, column in fields.items():
            column[others] = getattr(found, name)
    return Estimate(**fields)


def _curvature(
    outline: Any, model: FittedModel, rows: OwnRows, move: _Move, theta: np.ndarray
) -> float:
    """The margin over its linear part. A fixed covariate may move the index too far for a slope."""
    fixed = np.append(outline.returned, model.positions.get("adjust", []))
    if model.link.linear or move.moves is None or not np.isin(move.positions, fixed).any():
        return 1.0
    n, known = move.moves.shape[1], rows.matrices
    C = [
        known[role][:, at]
        for role, at in [("adjust", slice(None)), ("X", outline.returned)]
        if role in known
    ]
    C = np.hstack([*C, np.tile(outline.means[sum(x.shape[1] for x in C) :], (n, 1))])
    index, spread = outline.anchor[0] + C @ outline.anchor[1:], np.full(n, float(outline.signal))
    steps = move.moves @ theta[move.positions]
    curved, slope = (
        float(average_change(model.link, index, spread, x, True)[0].mean())
        for x in (steps, np.ones((1, n)))
    )
    linear = slope * (steps[0] if len(steps) == 1 else steps[1] - steps[0]).mean()
    return curved / linear if linear else 1.0
