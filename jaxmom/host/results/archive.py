"""The stored form of a result: a zip file of `fit.json` and of arrays in NumPy's format.

Opening it runs no code. It builds only the classes in `records`, and checks each formula.
"""

import collections
import dataclasses
import datetime
import functools
import json
import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxmom
from jaxmom.errors import InputError
from jaxmom.host.data.parts import is_instance
from jaxmom.host.files.atomic import replacing
from jaxmom.host.resources import computing
from jaxmom.host.results.method import Method
from jaxmom.host.results.records import record_class, record_name
from jaxmom.links import LINKS, Link, as_link
from jaxmom.links.properties import with_properties
from jaxmom.numerics.arrays import is_key

VERSION = 1
_INDEX = "fit.json"
# A link of the user's own is code, so it is not stored. Its values here show which it was.
_PROBES = np.array([-2.5, -0.75, 0.0, 0.5, 2.0])


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """`Result.save`."""
    result.settle()
    writer = _Writer(result.link)
    document = {"format": "jaxmom", "version": VERSION, "written_by": jaxmom.__version__}
    text = json.dumps(document | {"result": writer.plain(result)}, allow_nan=False)
    with replacing(Path(path).expanduser()) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX), text, zipfile.ZIP_DEFLATED)
        for name, array in writer.arrays.values():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)


def read(path: Path, links: Sequence[Any], trust: bool) -> Any:
    """The result in such a file."""
    with zipfile.ZipFile(path) as archive:
        document = json.loads(archive.read(_INDEX)) if _INDEX in archive.namelist() else {}
        if document.get("format") != "jaxmom":
            raise InputError(f"{path.name} is not a fit that jaxmom saved.")
        if document["version"] > VERSION:
            raise InputError(
                f"{path.name} has format version {document['version']}, from a newer jaxmom "
                f"({document.get('written_by')}). This one reads up to {VERSION}, so upgrade it."
            )
        return _Reader(archive, links, trust).built(document["result"])


def require_known_code(record: Any, advice: str) -> None:
    """Refuses a formula that calls anything but known transformations."""
    if record_name(type(record)) == "FormulaRecipe" and (found := record.unknown_code()):
        raise InputError(
            f"The formula's term {found[0]} uses {found[1]}, and a stored formula may use only "
            f"known transformations. {advice}"
        )


def _probed(link: Link) -> np.ndarray:
    with computing():
        return np.asarray(link(_PROBES))


class _Writer:
    """Makes JSON, in which each object is {kind: content}."""

    def __init__(self, links: Any) -> None:
        self.links = {x.fn: x for x in (links if isinstance(links, tuple) else [links]) if x}
        self.arrays: dict[int, tuple[str, np.ndarray]] = {}

    def plain(self, value: Any) -> Any:
        if type(value) in (str, int, bool, type(None)):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if type(value) is list:
            return [self.plain(item) for item in value]
        kind, content = self._tagged(value)
        return {kind: content}

    def _fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.plain(field) for name, field in fields.items()}

    def _tagged(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, Link):
            if type(value) is type(LINKS.get(value.name)):
                return "link", value.name
            # Several outcomes each hold a copy of the link, along its parameters' first axis.
            first = self.links.setdefault(value.fn, value)
            own = {"name": value.name, "params": value.params, "values": _probed(first)}
            return "own_link", self._fields(own | {"declared": value.support != Link.support})
        if isinstance(value, Method):
            return "method", self._fields({"text": str(value), **vars(value)})
        if (name := record_name(type(value))) is not None:
            require_known_code(value, "Make that term a column of the table, and fit again.")
            return name, self._fields(value._asdict() if hasattr(value, "_asdict") else vars(value))
        if hasattr(value, "_asdict"):
            return "named_tuple", [type(value).__name__, self._fields(value._asdict())]
        if is_instance(value, "pandas", "Interval"):
            return "interval", self.plain([value.left, value.right, value.closed])
        if isinstance(value, tuple):
            return "tuple", self.plain(list(value))
        if isinstance(value, Mapping):
            return "dict", self.plain([list(item) for item in value.items()])
        if is_key(value):
            return "key", self.plain(np.asarray(jax.random.key_data(value)))
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            return "scalar", [value.dtype.str, self.plain(value.item())]
        if isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
            entry = f"{len(self.arrays)}.npy", value
            return "array", self.arrays.setdefault(id(value), entry)[0]  # pyright: ignore
        if isinstance(value, datetime.date):
            return "time" if isinstance(value, datetime.datetime) else "date", value.isoformat()
        raise InputError(
            f"The fit holds a {type(value).__name__}, which the format cannot store without its "
            "code. Pickle the fit instead."
        )


@dataclasses.dataclass
class _Reader:
    archive: zipfile.ZipFile
    links: Sequence[Any]
    trust: bool
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def built(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.built(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind[0].islower():
            return getattr(self, f"_read_{kind}")(content)
        record = record_class(kind)(**self._fields(content))
        if not self.trust:
            require_known_code(record, "If you trust the file, pass trust=True.")
        return record

    def _fields(self, content: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.built(field) for name, field in content.items()}

    def _read_float(self, text: str) -> float:
        return float(text)

    def _read_tuple(self, items: list[Any]) -> tuple[Any, ...]:
        return tuple(self.built(items))

    def _read_named_tuple(self, content: list[Any]) -> tuple[Any, ...]:
        return _named_tuple(content[0], tuple(content[1]))(**self._fields(content[1]))

    def _read_dict(self, items: list[Any]) -> dict[Any, Any]:
        return dict(self.built(items))

    def _read_scalar(self, content: list[Any]) -> np.generic:
        return np.dtype(content[0]).type(self.built(content[1]))

    def _read_array(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            with self.archive.open(name) as file:
                self.arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
                file.read()  # the checksum is tested at the end
        return self.arrays[name]

    def _read_key(self, data: Any) -> jax.Array:
        return jax.random.wrap_key_data(self.built(data))

    def _read_interval(self, content: list[Any]) -> Any:
        import pandas as pd

        return pd.Interval(*self.built(content))

    def _read_time(self, text: str) -> Any:
        import pandas as pd

        return pd.Timestamp(text)

    def _read_date(self, text: str) -> datetime.date:
        return datetime.date.fromisoformat(text)

    def _read_method(self, content: Mapping[str, Any]) -> Method:
        return Method.stored(**self._fields(content))

    def _read_link(self, name: str) -> Link:
        return LINKS[name]

    def _read_own_link(self, content: Mapping[str, Any]) -> Link:
        stored = self._fields(content)
        for given in map(as_link, self.links):
            if np.allclose(_probed(given), stored["values"], rtol=1e-5, atol=1e-7):
                with computing():
                    plain = stored["declared"] and given.support == Link.support
                    given = with_properties(given, ()) if plain else given
                return dataclasses.replace(given, params=stored["params"])
        raise InputError(
            f"The fit has a link of your own, {stored['name']!r}, whose code is not stored. Pass "
            "the same one as load(path, link=...)."
        )


_named_tuple = functools.cache(collections.namedtuple)
