"""Regression and instrumental variables, from formulas, tables and arrays."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxmom.classical.fit import MomentFit
from jaxmom.classical.instruments import WeakInstruments
from jaxmom.classical.linear import fit_regression, independent_covariates, regression_options
from jaxmom.classical.options import Options
from jaxmom.classical.refinement import BUILT
from jaxmom.errors import EstimationError, InputError
from jaxmom.highdim.checks.separation import (
    Separation,
    nudged,
    one_sided,
    separating_columns,
    separation,
)
from jaxmom.host.data.gather import gather, read_path
from jaxmom.host.data.inputs import Inputs, encode_inputs, locate_non_finite
from jaxmom.host.data.parts import Data, Part, as_part, is_file, to_host
from jaxmom.host.data.responses import check_response, resolve_link
from jaxmom.host.data.sample import Sample, is_pair_of_names
from jaxmom.host.diagnostics import separation_note
from jaxmom.host.estimators.classical import finish, require_size, selection_of, with_rows
from jaxmom.host.estimators.failures import failure
from jaxmom.host.resources import computing
from jaxmom.host.results.model import FittedModel, OwnRows
from jaxmom.host.results.rendering import format_number
from jaxmom.host.results.result import Result
from jaxmom.inference.bootstrap import Bootstrap
from jaxmom.inference.status import Status
from jaxmom.links import Link, LinkLike
from jaxmom.numerics.arrays import to_numpy

# Text in backticks is a column's name, and is matched only so that it is passed over.
_STAGE = re.compile(r"`[^`]*`|\[((?:`[^`]*`|[^\[\]~`])+)~((?:`[^`]*`|[^\[\]~`])+)\]")
# Staiger and Stock's rule of thumb.
_WEAK = 10


@dataclasses.dataclass
class _Block:
    """Named columns."""

    values: np.ndarray
    names: tuple[str, ...]

    def only(self, kept: Sequence[bool] | np.ndarray) -> "_Block":
        if all(kept):
            return self
        names = tuple(name for name, keep in zip(self.names, kept, strict=True) if keep)
        return _Block(self.values[:, np.asarray(kept, bool)], names)

    def without(self, other: "_Block") -> "_Block":
        return self.only([name not in other.names for name in self.names])


def regress(
    X: Data,
    y: Data = None,
    *,
    data: Data = None,
    endogenous: Data = None,
    instruments: Data = None,
    link: str | LinkLike = "identity",
    intercept: bool = True,
    weighting: str | None = None,
    center: bool = False,
    where: Data = None,
    clusters: Data = None,
    lags: int | None = None,
    weights: Data = None,
    variance: str | Bootstrap = "robust",
    max_steps: int = 200,
    missing: str = "raise",
    dtype: DTypeLike | None = None,
) -> Result:
    """Least squares, instrumental variables, or a GLM's score equations, for few covariates.

    Args:
        X: a formula such as "y ~ a + C(b)" or "y ~ a + [price ~ cost + tax]", where brackets hold
            the endogenous covariates and their instruments; or the exogenous covariates, as an
            array, a DataFrame or a list of columns; or None for none.
        y: the response or its column's name, unless the formula has it.
        data: a DataFrame, a dict of columns or a table's path, in which names are looked up.
        endogenous: covariates that may be correlated with the error: values, names or terms.
        instruments: at least as many columns that are not, besides the exogenous covariates.
        link: a link's name, a `Link` or a JAX function.
        intercept: whether the model has one.
        weighting: "2sls"; "two-step", "iterated" or "cue", which start from it; "liml"; or
            "jackknife". By default the first, or the last where so many instruments would bias it.
        variance: "robust", which allows for leverage, few clusters and weak instruments;
            "sandwich", which does not; a `Bootstrap`; or "model", for a binomial, Poisson or
            constant variance according to the link.
        center, where, clusters, lags, weights, max_steps, dtype: as in `gmm`.
        missing: "raise", or "drop" to remove the rows that hold NaN or infinity.

    Returns:
        A fit whose `params` are the intercept, then the exogenous and the endogenous covariates. A
        column that repeats earlier ones is left out and named, and its estimate is NaN.
    """
    options = regression_options(
        "2sls" if weighting is None else weighting,
        variance=variance,
        weights=weights,
        clusters=clusters,
        lags=lags,
        center=center,
        max_steps=max_steps,
    )
    data = read_path(data)
    rows = {"where": where, "weights": options.weights, "clusters": options.clusters}
    parts, rows = _gather(X, y, endogenous, instruments, rows, data)
    selection = dataclasses.replace(selection_of(options, where, missing), **rows)
    inputs = encode_inputs(parts, X if data is None else data, selection, dtype)
    sample, float_type, response = inputs.sample, inputs.dtype, inputs.responses["y"]
    options = with_rows(options, sample)
    if response.values.ndim != 1:
        raise InputError(f"regress takes one response, but got {len(response.names)}.")
    link = resolve_link(link, response)
    check_response(response, link, min_rows=2)
    blocks = _blocks(inputs, intercept)
    _refuse_hidden_endogeneity(inputs, blocks)
    if any(response.names[0] in block.names for block in blocks):
        raise InputError(f"The response {response.names[0]!r} cannot also be on the right side.")
    names = ("Intercept",) * bool(intercept) + blocks[0].names + blocks[1].names
    if len(set(names)) < len(names):
        raise InputError("A covariate is named 'Intercept'. Rename it, or pass intercept=False.")

    def run(blocks: list[_Block], y: Any = response.values) -> MomentFit:
        counts = [len(block.names) for block in blocks]
        own, controls = intercept + counts[0], counts[0] * (options.weighting == "fixed")
        require_size(sample, own + counts[2], own + counts[1], controls)
        arrays = (
            tuple(block.values for block in blocks)
            if any(counts[1:])
            else (blocks[0].values, None, None)
        )
        with computing(float_type):
            return to_numpy(fit_regression(arrays, y, link, options, bool(intercept)))

    used, fit = blocks, run(blocks)
    if fit.status != Status.OK:
        locate_non_finite(inputs)
        with computing(float_type):
            used = _independent(blocks, sample, intercept)
        if any(kept is not block for kept, block in zip(used, blocks, strict=True)):
            fit = run(used)
    if weighting is None and fit.status == Status.OK and _is_biased(fit, options, link):
        options = dataclasses.replace(options, estimator="jackknife")
        fit = run(used)
    separated = None
    if intercept and used[0].names and not used[1].names:
        values: Any = response.values
        if (separated := _separated(used[0], values, link)) is not None:
            fit = _one_sided(run(used, nudged(values, separated.nudges)), separated)
    if fit.status != Status.OK:
        raise failure(fit, [], [], _ADVICE.get(Status(int(fit.status)), "Check the link."))

    left_out = [
        name for block, kept in zip(blocks, used, strict=True) for name in block.without(kept).names
    ]
    notes = [
        f"{name!r} is constant or a combination of earlier columns, and was left out."
        for name in left_out
    ]
    if separated is not None:
        notes.append(separation_note(itertools.compress(used[0].names, separated.sides)))
    strength = fit.diagnostics.instrument_strength
    if strength is not None and strength < _WEAK:
        notes.append(_weakness(fit, used[1].names))
    facts = {
        "response": response.labelled[0],
        "link": link.name,
        "endogenous": ", ".join(used[1].names) or None,
        "instruments": ", ".join(used[2].names) or None,
        "estimator": options.estimator if options.estimator in BUILT else None,
        "first-stage F": None if strength is None else format_number(strength),
    }
    fit = _spread(fit, names, np.array([name not in left_out for name in names]))
    title = "Instrumental variables" if used[1].names else "Regression"
    result = finish(fit, title, sample, options, weighting=weighting, facts=facts, notes=notes)
    return dataclasses.replace(result, model=_model(inputs, link, names, bool(intercept)))


def _is_biased(fit: MomentFit, options: Options, link: Link) -> bool:
    """Whether two-stage least squares may be off by half its standard error, and need not be.

    With m instruments, that bias is up to (m − 2)/√(m·F) standard errors.
    """
    strength, spare = fit.diagnostics.instrument_strength, fit.j_test.df
    if strength is None or not (link.linear and options.corrected) or options.lags:
        return False
    return bool(spare - 1 > ((spare + 1) * strength) ** 0.5 / 2)


def _weakness(fit: MomentFit, names: tuple[str, ...]) -> str:
    if not isinstance(fit.params, WeakInstruments):
        return "The instruments are weak, so the estimates are biased and the intervals too short."
    return (
        f"The instruments are weak. The interval and the p-value of {names[0]} allow for that, but "
        "its estimate may be biased, and its standard error and the other intervals too small."
    )


def _model(
    inputs: Inputs, link: Link, names: tuple[str, ...], intercept: bool
) -> FittedModel | None:
    encoders = {role: x for role, x in inputs.encoders.items() if role != "instruments"}
    places = {name: j for j, name in enumerate(names)}
    positions = {role: np.array([places[name] for name in x.names]) for role, x in encoders.items()}
    if not encoders:
        return None
    rows = dataclasses.replace(OwnRows.of(inputs, list(encoders), sampled=True), y=None)
    return FittedModel(to_numpy(link), encoders, positions, 0 if intercept else None, rows)


_ADVICE = {
    Status.NOT_IDENTIFIED: "The instruments do not predict every endogenous covariate.",
    Status.OUT_OF_RANGE: (
        "A coefficient runs to infinity, as when the covariates separate a binary response, or a "
        "group's counts are all 0."
    ),
    Status.REDUNDANT_MOMENTS: (
        "Some moments have no variance, as when a dummy marks a single row or cluster. Try "
        'weighting="2sls".'
    ),
    Status.NOT_CONVERGED: "Some covariates may be nearly collinear.",
}


def _gather(
    X: Any, y: Data, endogenous: Data, instruments: Data, rows: dict[str, Any], data: Any
) -> tuple[list[Part], dict[str, Any]]:
    """The response's part, then one for each role that has columns; and the parts for `rows`."""
    stages = [match for match in _STAGE.finditer(X) if match[1]] if isinstance(X, str) else []
    if stages:
        if len(stages) > 1 or endogenous is not None or instruments is not None:
            raise InputError("Give the endogenous covariates once: '[a + b ~ z1 + z2]'.")
        before, after = X[: stages[0].start()], X[stages[0].end() :]
        if before.rstrip()[-1:] not in ("~", "+") or after.lstrip()[:1] not in ("", "+"):
            raise InputError("The brackets must be a term of their own: 'y ~ a + [b ~ z]'.")
        X, (endogenous, instruments) = f"{before}1{after}", stages[0].groups()
    if (endogenous is None) != (instruments is None):
        raise InputError("Give both the endogenous covariates and their instruments, or neither.")

    def read(role: str, value: Any, responses: dict[str, Any]) -> list[Part]:
        listed = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
        named = (
            any(isinstance(x, str) or is_pair_of_names(x) for x in (value, *responses.values()))
            or listed
        )
        if isinstance(value, str) and not responses and data is not None and value in data:
            value = [value]
        covariates, *outcomes = gather(value, responses, data if named else None)
        if is_file(covariates.values):
            raise InputError(f"regress needs {role} in memory. For many covariates, use glm.")
        return [*outcomes, dataclasses.replace(covariates, role=role)]

    # A column that says something of the rows is no covariate, unless it is asked for.
    rows = {
        role: x
        for role, x in rows.items()
        if X is not None and (isinstance(x, str) or is_pair_of_names(x) or _is_labelled(role, x))
    }
    if X is not None:
        response, *found, covariates = read("X", X, {"y": y, **rows})
        parts, rows = [response, covariates], dict(zip(rows, found, strict=True))
    else:
        parts = read("y", [y], {}) if isinstance(y, str) else [as_part("y", y)]
    if endogenous is not None:
        parts += read("endogenous", endogenous, {}) + read("instruments", instruments, {})
    columns = [part for part in parts[1:] if part.terms is None or len(part.terms) > 1]
    return [parts[0], *columns], rows


def _is_labelled(role: str, value: Any) -> bool:
    return hasattr(value, "iloc") and (value.ndim == 1 or (role, value.shape[1]) == ("clusters", 2))


def _refuse_hidden_endogeneity(inputs: Inputs, blocks: list[_Block]) -> None:
    """A term that reads an endogenous variable, as x:w reads x, is endogenous too."""
    encoders, recipe = inputs.encoders, getattr(inputs.encoders.get("endogenous"), "recipe", None)
    if recipe is None:
        return
    # In [x + x:w ~ z + z:w], w is exogenous: it is no term there on its own.
    factors = getattr(recipe, "factors", None)
    names = recipe.levels
    if factors is not None:
        alone = (factors[term[0]].variables(names) for term in recipe.terms if len(term) == 1)  # pyright: ignore
        names = [own[0] for own in alone if len(own) == 1]
    for role, block in (("X", blocks[0]), ("instruments", blocks[2])):
        other: Any = getattr(encoders.get(role), "recipe", None)
        for name in names if hasattr(other, "columns_reading") else ():
            found = [encoders[role].names[j] for j in other.columns_reading(name)]
            if hidden := [column for column in found if column in block.names]:
                raise InputError(
                    f"{hidden[0]!r} is made from the endogenous {name!r}, so it is endogenous too. "
                    "Put it on the left in the brackets, and add an instrument for it."
                )


def _blocks(inputs: Inputs, intercept: bool) -> list[_Block]:
    """The exogenous covariates, the endogenous ones and the instruments."""

    def block(role: str) -> _Block:
        if role not in inputs.matrices:
            return _Block(np.empty((inputs.sample.size, 0), inputs.dtype), ())
        names = inputs.encoders[role].names
        if not intercept and any("[T." in name for name in names):
            raise InputError("Categories are coded against an intercept, so the model needs one.")
        return _Block(np.asarray(to_host(inputs.matrices[role]), inputs.dtype), names)

    exogenous, endogenous, instruments = map(block, ("X", "endogenous", "instruments"))
    if both := set(endogenous.names) & set(instruments.names):
        raise InputError(f"{both.pop()!r} is endogenous, so it cannot be an instrument.")
    exogenous = exogenous.without(endogenous)
    return [exogenous, endogenous, instruments.without(exogenous)]


def _independent(blocks: list[_Block], sample: Sample, intercept: bool) -> list[_Block]:
    """The blocks, less each column that is a combination of earlier ones."""
    exogenous, count = blocks[0], len(blocks[0].names)
    masks = [
        np.asarray(
            independent_covariates(
                np.hstack([exogenous.values, other.values]), sample.weights, bool(intercept)
            )
        )
        for other in blocks[1:]
    ]
    if not masks[0][count:].all():
        name = blocks[1].names[masks[0][count:].argmin()]
        raise InputError(
            f"The endogenous {name!r} is constant, or a combination of other covariates."
        )
    return [exogenous.only(masks[0][:count]), blocks[1], blocks[2].only(masks[1][count:])]


def _separated(block: _Block, y: Any, link: Link) -> Separation | None:
    """What single columns decide of y. One that decides all of it leaves nothing to fit."""
    columns: Any = block.values
    if not separating_columns(columns, y, link):
        return None
    found = separation(columns, y, link)
    complete = (found.nudges > 0).any(0) & (found.nudges < 0).any(0)
    if complete.any():
        raise EstimationError(
            f"{block.names[int(complete.argmax())]!r} separates the response, so its coefficient "
            "is infinite. Check that it is not derived from the response, and remove it."
        )
    return found


def _one_sided(fit: MomentFit, separated: Separation) -> MomentFit:
    padded: Any = [np.pad(x, (1, 0)) for x in (separated.sides, separated.errors)]
    params = one_sided(fit.params, *padded)
    added = np.diag(params.se**2 - fit.params.se**2)
    return dataclasses.replace(fit, params=params, covariance=fit.covariance + added)


def _spread(fit: MomentFit, names: tuple[str, ...], kept: np.ndarray) -> MomentFit:
    """The fit over all of `names`, with NaN for those that were left out."""

    def pad(values: Any) -> Any:
        padded = np.full((*values.shape[:-1], len(kept)), np.nan, values.dtype)
        padded[..., kept] = values
        return padded

    return dataclasses.replace(
        fit,
        params=dataclasses.replace(jax.tree.map(pad, fit.params), names=names),
        covariance=pad(pad(fit.covariance).T),
        replicates=jax.tree.map(pad, fit.replicates),
    )
