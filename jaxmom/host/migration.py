"""Format version 0: the results that jaxmom 0.1.0 pickled.

Their classes are read as inert records, and rebuilt as today's, with the numbers that they gave.
"""

import ast
import codecs
import dataclasses
import datetime
import pickle
from collections.abc import Callable
from typing import IO, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmom.classical.fit import MomentFit, SolverState
from jaxmom.errors import InputError
from jaxmom.highdim.glm.coefficients import Coefficients, LowRank
from jaxmom.highdim.glm.fit import GLMFit, Parameters
from jaxmom.highdim.glm.prediction.predictor import Predictor
from jaxmom.highdim.glm.sandwich import Sandwich
from jaxmom.highdim.index.inversion import Equation
from jaxmom.highdim.index.moment_map import MomentMap
from jaxmom.highdim.index.signal import SignalTest
from jaxmom.highdim.moments.growth import Growth, VarianceRatio
from jaxmom.highdim.moments.joint import Joint
from jaxmom.highdim.moments.unequal import RowwiseNoise
from jaxmom.host.diagnostics import Diagnostics
from jaxmom.host.estimators import classical, effects, glm, traits
from jaxmom.host.estimators.fitting import every_estimate
from jaxmom.host.results.archive import require_known_code
from jaxmom.host.results.method import Method
from jaxmom.host.results.model import FittedModel
from jaxmom.host.results.records import record_class
from jaxmom.host.results.result import Result
from jaxmom.inference.covariance import Covariance
from jaxmom.links import LINKS, Link
from jaxmom.numerics.arrays import safe_sqrt
from jaxmom.numerics.pytrees import pytree

_NOTE = (
    "These are the numbers that jaxmom 0.1.0 gave. The changelog says which fits to repeat, since "
    "its errors were too small for some."
)
# Degrees of freedom at which Student's t is the normal, which that release used throughout.
_NORMAL = 1e12
_TRUST = "If you trust the file, pass trust=True."


def read_pickle(file: IO[bytes], trust: bool) -> Any:
    """The result in a pickle, or the list or dict of results."""
    old = _Unpickler(file, trust).load()
    if not trust and not any(isinstance(x, _Old) for x in jax.tree.leaves(old)):
        raise InputError("The pickle holds no result of jaxmom 0.1.0.")
    found = _rebuilt(old)
    for result in jax.tree.leaves(found, is_leaf=lambda x: isinstance(x, Result)):
        if isinstance(result, Result) and result.model is not None and not trust:
            for encoder in result.model.encoders.values():
                require_known_code(encoder.recipe, _TRUST)
    return found


class _Old:
    """An object of jaxmom's or formulaic's: what it was made from, and its attributes."""

    args: tuple[Any, ...]
    state: dict[str, Any]

    def __new__(cls, *args: Any) -> "_Old":
        old = super().__new__(cls)
        old.args, old.state = args, {}
        return old

    def __setstate__(self, state: Any) -> None:
        for part in state if isinstance(state, tuple) else [state]:
            self.state |= part or {}

    def extend(self, items: Any) -> None:
        self.args += tuple(items)


def _member(owner: Any, name: str) -> type:
    if not (isinstance(owner, type) and issubclass(owner, _Old)):
        raise InputError(f"The pickle reads the attribute {name!r}. {_TRUST}")
    return type(name, (_Old,), {})


def _from_jax(make: Any, arguments: Any, state: Any, _: Any) -> np.ndarray:
    array = make(*arguments)
    array.__setstate__(state)
    return array


_HARMLESS: dict[tuple[str, str], Any] = {
    ("builtins", "getattr"): _member,
    ("builtins", "set"): set,
    ("builtins", "frozenset"): frozenset,
    ("builtins", "bytes"): lambda: b"",
    ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin1"),
    ("datetime", "date"): datetime.date,
    ("jax._src.array", "_reconstruct_array"): _from_jax,
    ("numpy", "ndarray"): None,
    ("numpy._core.multiarray", "_reconstruct"): lambda *_: np.empty(0, np.int8),
}
_DATA = {
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("pandas", "Interval"),
    ("pandas._libs.interval", "Interval"),
    ("pandas._libs.tslibs.timestamps", "_unpickle_timestamp"),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], trust: bool) -> None:
        super().__init__(file)
        self.trust = trust

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("__builtin__", "builtins")
        if module.startswith("jaxmom.host.results"):
            raise InputError("This pickle is from a jaxmom after 0.1.0. Open it with pickle.load.")
        if module.partition(".")[0] in ("jaxmom", "formulaic") and module != "jaxmom.sklearn":
            return type(name, (_Old,), {})
        if (module, name) in _HARMLESS and (name == "getattr" or not self.trust):
            return _HARMLESS[module, name]
        if self.trust or (module, name) in _DATA:
            return super().find_class(module, name)
        raise InputError(
            f"The pickle holds {module}.{name}, which no result of jaxmom 0.1.0 needs, unless it "
            f"is your own link or parameter type. {_TRUST}"
        )


def _rebuilt(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_rebuilt, value))
    if type(value) is dict:
        return {key: _rebuilt(item) for key, item in value.items()}
    if type(value).__module__ == "jaxmom.sklearn":
        vars(value).update(_rebuilt(vars(value)))
    if not isinstance(value, _Old):
        return value
    name = type(value).__name__
    if name == "FormulaRecipe":
        return _formula(**value.state)
    if name.lstrip("_").lower() in LINKS:
        return LINKS[name.lstrip("_").lower()]
    if name in ("Known", "Panel"):
        import jaxmom

        return getattr(jaxmom, name)(**_rebuilt(value.state))
    build = _CHANGED.get(name) or record_class(name.lstrip("_"))
    return build(*_rebuilt(value.args), **_rebuilt(value.state))


@pytree
class FirstEquation(Equation):
    """That release's test of a signal, with a floor under the variance at the upper limit."""

    def height(self, profile: Any, signal: Array) -> Array:
        """The equation's left side."""
        plain, quadratic = Equation.height(self, profile, signal), profile.quadratic
        least = 4 * quadratic * (self.ratio.spread - 2 * quadratic) / self.size + self.degenerate
        least += self.moment_map.uncertainty(signal)
        floored = quadratic * (1 + self.bias) + self.z * safe_sqrt(least)
        return jnp.where(self.z < 0, jnp.minimum(plain, floored), plain)


def _equation(covariance: Any, spread: Any, **same: Any) -> FirstEquation:
    zero: Any = np.zeros_like(spread)
    blocks = Covariance(covariance, (("mean", covariance.shape[-1] - 1), ("quadratic", 1)))
    constant = VarianceRatio(Growth(zero, zero, zero, zero), spread, zero, zero)
    return FirstEquation(covariance=blocks, ratio=constant, **same)


def _signal_test(supremum: Any, **same: Any) -> SignalTest:
    df: Any = np.full_like(supremum, _NORMAL)
    return SignalTest(df=df, supremum=supremum, **same)


def _moment_map(sample_covariance: bool, stretch_power: Any, **same: Any) -> MomentMap:
    if same["prevalence"] is None or not sample_covariance:
        stretch_power = None
    elif stretch_power is None:
        stretch_power = np.ones_like(same["prevalence"])
    return MomentMap(stretch_power=stretch_power, **same)


def _coefficients(noise: Any, slope: Any, **same: Any) -> Coefficients:
    zeros, zero, free = np.zeros_like(same["alpha"]), 0 * slope, np.full_like(slope, _NORMAL)[()]
    arrays: Any = zeros, zeros, None, free, zero, zero, zero
    return Coefficients(
        noise=RowwiseNoise(noise, *arrays), slope=slope, along=zero, own=None, **same
    )


def _low_rank(covariance: Any, jacobian: Any, coefficients: Any) -> LowRank:
    def padded(x: np.ndarray) -> np.ndarray:
        return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, len(covariance) - x.shape[-1])])

    errors = Covariance(covariance, (("errors", len(covariance)),))
    return LowRank(errors, jax.tree.map(padded, jacobian), coefficients)


def _joint(values: Any, covariance: Any, floor: Any, replicates: Any) -> Joint:
    least = None if floor is None else Covariance.over(values, floor)
    return Joint(values, Covariance.over(values, covariance), replicates, least)


def _predictor(signal: Any, **same: Any) -> Predictor:
    status: Any = np.zeros(np.shape(signal), np.int32)
    return Predictor(signal=signal, status=status, **same)


def _formula(levels: Any, spec: _Old, kept: list[int]) -> Any:
    from formulaic.utils.code import format_expr, sanitize_variable_names

    from jaxmom.host.data.expressions import is_stateful
    from jaxmom.host.data.terms import FittedFactor, FormulaRecipe

    class Calls(ast.NodeVisitor):
        """The keys of a factor's states, in the order in which `Expression` numbers them."""

        def visit_Call(self, node: ast.Call) -> None:
            self.generic_visit(node)
            if is_stateful(node):
                keys.append(format_expr(node).replace('"', r'\\\\"'))

    def attribute(old: _Old, name: str) -> Any:
        return next(value for key, value in old.state.items() if key.lstrip("_") == name)

    states, encoded, structure = map(
        spec.state.get, ("transform_state", "encoder_state", "structure")
    )
    assert states is not None and encoded is not None and structure is not None
    factors, terms = {}, []
    for term, *_ in (own.args for own in structure):
        terms.append(tuple(attribute(factor, "expr") for factor in attribute(term, "factors")))
        for text, factor in zip(terms[-1], attribute(term, "factors"), strict=True):
            kind, keys = attribute(factor, "eval_method").args[0], []
            if kind == "python":
                Calls().visit(ast.parse(sanitize_variable_names(text, {}, {}), mode="eval"))
            categories = encoded.get(text, (None, {}))[1].get("categories")
            factors[text] = FittedFactor(
                text,
                kind,
                [states.get(key, {}) for key in keys],
                categories and tuple(categories),
                portable=all(key in states for key in keys),
            )
    widths = tuple(len(own.args[2]) for own in structure)
    return FormulaRecipe(levels, factors, tuple(terms), widths, tuple(kept))


def _core(cls: Any, fields: dict[str, Any]) -> Any:
    """The core's fit, from the fields of a host result that extended it."""
    own = {x.name: fields[x.name] for x in dataclasses.fields(cls) if x.name in fields}
    return cls(**own | {"status": np.asarray(fields["status"], np.int32)[()]})


def _glm_fit(**old: Any) -> GLMFit:
    fit = _core(GLMFit, old)
    matrix = old["uncertainty"]
    if hasattr(matrix, "shape"):
        values = {name: (x := old[name]) and x.value for name in Parameters.__dataclass_fields__}
        none: Any = np.zeros(0, matrix.dtype)
        fit = dataclasses.replace(
            fit, uncertainty=Sandwich(Covariance.over(values, matrix), None, none)
        )
    return fit


def _glm_result(**old: Any) -> Result:
    link, found, prevalence, dropped = map(
        old.__getitem__, ("link", "diagnostics", "prevalence", "dropped")
    )
    names, fixed, method = old["names"], old["adjust_names"], old["method"]
    encoders = {"adjust": old["_encode_adjust"]} if fixed else {}
    model = FittedModel.of_glm(link, encoders | {"X": old["_encode"]}, None)
    model.predictor = old["_deferred"]
    head = {
        "Link": link.name,
        "Rows": f"{found.n:,}" + f" ({dropped:,} with missing values dropped)" * bool(dropped),
        "Covariates": f"{found.p:,}",
        "Adjusted for": ", ".join(fixed),
        "Prevalence": prevalence and f"{prevalence:g}",
        "Method": str(method),
    }
    labels = zip(old["outcomes"], old["positive"], strict=True)
    return Result(
        fit=_glm_fit(**old),
        title=glm.TITLE,
        head={key: text for key, text in head.items() if text},
        remarks=(*old["remarks"], *found.describe(), _NOTE),
        sections=glm.sections(names, fixed, found.n, link, prevalence),
        rows=found.n,
        shown_outcomes=tuple(x if one is None else f"{x} (1 = {one})" for x, one in labels),
        model=model,
        **{
            x: old[x]
            for x in ("method", "diagnostics", "dropped", "names", "adjust_names", "outcomes")
        },
    )


def _joint_result(cls: str, title: str, untested: tuple[str, ...] = ()) -> Callable[..., Result]:
    def build(**old: Any) -> Result:
        fit, rows = _core(record_class(cls), old), str(old["facts"]["Rows"]).split()
        return Result(
            fit=fit,
            title=title,
            head=old["facts"],
            remarks=(*old["notes"], _NOTE),
            sections=every_estimate(fit, untested),
            method=old["method"],
            diagnostics=old["diagnostics"],
            rows=old["diagnostics"].n,
            dropped=int(rows[1][1:]) if rows[1:] else 0,
        )

    return build


def _classical_result(**old: Any) -> Result:
    fit, rows = _core(MomentFit, old), old["facts"]["rows"].split()
    return Result(
        fit=fit,
        title=old["method"],
        head=old["facts"],
        remarks=old["notes"],
        sections=classical.sections(fit, old["categories"]),
        dropped=int(rows[1][1:]) if rows[1:] else 0,
        **{name: old[name] for name in ("method", "diagnostics", "rows", "categories")},
    )


_CHANGED: dict[str, Callable[..., Any]] = {
    "GLMResult": _glm_result,
    "MeanResult": _joint_result("MeanFit", *effects.MEAN),
    "EffectResult": _joint_result("EffectFit", *effects.EFFECT),
    "CovarianceResult": _joint_result("CovarianceFit", traits.TITLE),
    "ClassicalFit": _classical_result,
    "GLMFit": _glm_fit,
    "Coefficients": _coefficients,
    "Deferred": lambda state: state,
    "Dense": lambda covariance: covariance,
    "Diagnostics": lambda **old: (SolverState if "jacobian" in old else Diagnostics)(**old),
    "Equation": _equation,
    "Joint": _joint,
    "Link": Link,
    "LowRank": _low_rank,
    "Method": Method.stored,
    "MomentMap": _moment_map,
    "_WeightedMap": _moment_map,
    "Predictor": _predictor,
    "SignalTest": _signal_test,
    "Status": int,
    "InputError": lambda message, **_: message,
    "EstimationError": lambda message, **_: message,
}
