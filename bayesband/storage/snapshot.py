"""The state of a running object as plain data, and back.

Whatever is code, or comes from the user's model, is left out. `thaw` takes it from the same place in a fresh object,
so a snapshot can name no function and import nothing. Two conventions let a class take part:

- `UNSAVED` names attributes that are always the fresh object's, such as caches.
- A `stage` property, with a setter, tells a fresh object what it must build to have the parts that this one has grown.
"""

import io
import json
import sys
import zlib
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cached_property, partial
from types import MethodType
from typing import Any

import numpy as np
from numpy.lib import format as npy

from bayesband.errors import SnapshotError
from bayesband.randomness import generator
from bayesband.storage.settings import plain_seed

_PLAIN = frozenset({type(None), bool, int, float, str})
_COLLECTIONS = {kind.__name__: kind for kind in (list, deque, set, tuple)}
_BYTES = {kind.__name__: kind for kind in (bytes, bytearray)}
_STATEFUL = ("bayesband.inference.", "bayesband.policies.", "bayesband.optimize.methods.")
"""The modules whose classes a snapshot may name."""
_ABSENT: Any = object()


def freeze(root: Any, is_fixed: Callable[[Any], bool]) -> bytes:
    """`is_fixed` says what, besides functions and classes, a fresh object also has."""
    freezer = _Freezer(is_fixed)
    body = json.dumps(freezer.node(root), separators=(",", ":")).encode() + b"\n" + freezer.arrays.getvalue()
    return zlib.crc32(body).to_bytes(4) + body


def thaw(frozen: bytes, fresh: Any) -> Any:
    stream = io.BytesIO(frozen)
    if int.from_bytes(stream.read(4)) != zlib.crc32(memoryview(frozen)[4:]):
        raise SnapshotError("it is damaged")
    try:
        tree = json.loads(stream.readline())
        return _Thawer(stream).value(tree, fresh)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise SnapshotError(error) from error


class _Freezer:
    """A node is a plain value, or a list that starts with its kind. Anything met again is its number."""

    def __init__(self, is_fixed: Callable[[Any], bool]) -> None:
        self.arrays, self._is_fixed = io.BytesIO(), is_fixed
        self._seen: dict[int, tuple[int, Any]] = {}

    def node(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][0]]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            npy.write_array(self.arrays, np.asarray(value), allow_pickle=False)
            return ["array", kind is np.ndarray]
        if kind in _BYTES.values():
            return ["bytes", kind.__name__, value.hex()]
        if kind in _COLLECTIONS.values():
            if set(map(type, value)) <= _PLAIN:
                return ["plain", kind.__name__, list(value)]
            return ["collection", kind.__name__, [self.node(item) for item in value]]
        if kind in (dict, defaultdict):
            return ["dict", [[self.node(key), self.node(item)] for key, item in value.items()]]
        if kind is MethodType:
            return ["method", self.node(value.__self__)]
        if kind is partial:
            return ["partial", *map(self.node, (value.func, value.args, value.keywords))]
        if kind is np.random.SeedSequence:
            return ["seed", *plain_seed(value)]
        if kind is np.random.Generator and type(value.bit_generator) is np.random.SFC64:
            return ["generator", self.node(value.bit_generator.state)]
        if self._is_fixed(value) or _is_code(value):
            return ["fixed", kind.__name__]
        if isinstance(value, tuple):
            return ["record", kind.__module__, kind.__qualname__, [self.node(item) for item in value]]
        if kind.__new__ is not object.__new__ or isinstance(object.__getstate__(value), tuple):
            raise SnapshotError(f"a {kind.__name__} is not plain data")
        stage, unsaved = self.node(value.stage if _has_stage(kind) else None), getattr(kind, "UNSAVED", ())
        parts = {
            name: self.node(part)
            for name, part in vars(value).items()
            if name not in unsaved
            and not (isinstance(getattr(kind, name, 0), cached_property) and self._is_fixed(part))
        }
        return ["object", kind.__module__, kind.__qualname__, stage, parts]


class _Thawer:
    """Each method takes a node's number, the fresh object's value at the same place, and the node's contents."""

    def __init__(self, arrays: io.BytesIO) -> None:
        self._arrays, self._seen = arrays, list[Any]()

    def value(self, node: Any, fresh: Any = _ABSENT) -> Any:
        if type(node) is not list:
            return node
        if node[0] == "again":
            if self._seen[node[1]] is _ABSENT:
                raise SnapshotError("something other than an object contains itself")
            return self._seen[node[1]]
        self._seen.append(_ABSENT)
        number = len(self._seen) - 1
        value = self._seen[number] = getattr(self, f"_as_{node[0]}")(number, fresh, *node[1:])
        return value

    def _as_array(self, number: int, fresh: Any, is_array: bool) -> Any:
        array = npy.read_array(self._arrays, allow_pickle=False)
        return array if is_array else array[()]

    def _as_bytes(self, number: int, fresh: Any, kind: str, digits: str) -> Any:
        return _BYTES[kind].fromhex(digits)

    def _as_plain(self, number: int, fresh: Any, kind: str, items: list[Any]) -> Any:
        return deque(items, getattr(fresh, "maxlen", None)) if kind == "deque" else _COLLECTIONS[kind](items)

    def _as_collection(self, number: int, fresh: Any, kind: str, nodes: list[Any]) -> Any:
        own = fresh if isinstance(fresh, list | tuple) else ()
        items = [self.value(node, *own[i : i + 1]) for i, node in enumerate(nodes)]
        return self._as_plain(number, fresh, kind, items)

    def _as_dict(self, number: int, fresh: Any, pairs: list[Any]) -> Any:
        own = fresh if isinstance(fresh, dict) else {}
        thawed: dict[Any, Any] = defaultdict(own.default_factory) if isinstance(own, defaultdict) else {}
        for key, node in pairs:
            key = self.value(key)
            thawed[key] = self.value(node, own.get(key, _ABSENT))
        return thawed

    def _as_method(self, number: int, fresh: Any, owner: Any) -> Any:
        return MethodType(fresh.__func__, self.value(owner, fresh.__self__))

    def _as_partial(self, number: int, fresh: Any, *nodes: Any) -> Any:
        function, arguments, keywords = map(self.value, nodes, (fresh.func, fresh.args, fresh.keywords), strict=True)
        return partial(function, *arguments, **keywords)

    def _as_seed(self, number: int, fresh: Any, entropy: Any, key: list[int]) -> Any:
        return np.random.SeedSequence(entropy, spawn_key=key)

    def _as_generator(self, number: int, fresh: Any, state: Any) -> Any:
        rng = generator(np.random.SeedSequence(0))
        rng.bit_generator.state = self.value(state)
        return rng

    def _as_fixed(self, number: int, fresh: Any, kind: str) -> Any:
        if type(fresh).__name__ != kind:
            raise SnapshotError(f"the fresh object has no {kind} there")
        return fresh

    def _as_record(self, number: int, fresh: Any, module: str, name: str, nodes: list[Any]) -> Any:
        return tuple.__new__(_class(module, name, fresh), self._as_collection(number, fresh, "tuple", nodes))

    def _as_object(self, number: int, fresh: Any, module: str, name: str, stage: Any, parts: dict[str, Any]) -> Any:
        kind, stage = _class(module, name, fresh), self.value(stage)
        if _has_stage(kind):
            fresh.stage = stage
        thawed: Any = object.__new__(kind)
        self._seen[number], own = thawed, vars(fresh) if type(fresh) is kind else {}
        vars(thawed).update({name: own[name] for name in getattr(kind, "UNSAVED", ()) if name in own})
        vars(thawed).update({name: self.value(node, own.get(name, _ABSENT)) for name, node in parts.items()})
        return thawed


def _class(module: str, name: str, fresh: Any) -> type:
    kind = type(fresh)
    if (kind.__module__, kind.__qualname__) != (module, name):
        kind = vars(sys.modules[module])[name] if module.startswith(_STATEFUL) else _ABSENT
    if not isinstance(kind, type) or kind.__module__ != module:
        raise SnapshotError(f"it may not name {module}.{name}")
    return kind


def _has_stage(kind: type) -> bool:
    return isinstance(getattr(kind, "stage", None), property)


def _is_code(value: Any) -> bool:
    """A user's closure could hide state."""
    if isinstance(value, type | np.dtype):
        return True
    function = getattr(value, "py_func", value)
    return hasattr(function, "__code__") and (not function.__closure__ or function.__module__.startswith("bayesband."))
