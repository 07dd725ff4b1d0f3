"""What an object was built with, as JSON that can be compared, shown and, for our own classes, built again."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesband.errors import StoreError

type Setup = dict[str, Any]

_UNCOMPARED = ("seed", "added", "version")
_TOLERANCE = 1e-7


def plain_seed(seed: np.random.SeedSequence) -> list[Any]:
    """Its entropy and its spawn key."""
    return [np.asarray(seed.entropy, object).tolist(), list(map(int, seed.spawn_key))]


def label(value: Any) -> Any:
    """A label as JSON: itself where it can be, and otherwise its text."""
    value = value.item() if isinstance(value, np.number | np.str_ | np.bool_) else value
    if type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x\w+", "", str(value))


def written(value: Any, naming: Callable[[Any], str | None] = lambda _: None) -> Any:
    """A dataclass keeps only what differs from its defaults, so that a new option changes no stored setup.

    Any other object goes by its class and its plain public attributes, unless `naming` has a name for it.
    """
    if value is None or np.isscalar(value):
        return value if value is None else label(value)
    if is_dataclass(value) and not isinstance(value, type):
        given = {f.name: written(getattr(value, f.name), naming) for f in fields(value) if f.init}
        usual = {f.name: written(f.default) for f in fields(value) if f.default is not MISSING}
        return {"class": type(value).__name__} | {n: x for n, x in given.items() if x != usual.get(n, MISSING)}
    if isinstance(value, pd.DataFrame):
        return {"class": f"table {digest(value.to_csv(index=False).encode())}"}
    if isinstance(value, Mapping | pd.Series):
        return {"pairs": [[label(key), written(item, naming)] for key, item in value.items()]}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [written(item, naming) for item in value] if np.iterable(value) else written(value.item())
    if name := naming(value) or getattr(value, "__qualname__", None):
        return {"class": name}
    parts = getattr(value, "__dict__", {}).items()
    public = {name: written(x) for name, x in parts if name[0] != "_" and (np.isscalar(x) or is_dataclass(x))}
    return public | {"class": type(value).__qualname__}


def built(setting: Any, classes: Mapping[str, type]) -> Any:
    if isinstance(setting, list):
        return [built(item, classes) for item in setting]
    if not isinstance(setting, dict):
        return setting
    if "class" not in setting:
        return {key: built(item, classes) for key, item in setting["pairs"]}
    if setting["class"] not in classes:
        raise StoreError(f"The store was made with {setting['class']}, which it cannot hold. Pass that again.")
    return classes[setting["class"]](**{name: built(x, classes) for name, x in setting.items() if name != "class"})


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def differences(stored: Setup, own: Setup) -> Iterator[str]:
    """A setting with a "print" is compared by those numbers, and shown by its "text"."""
    for name in own | stored:
        was, now = stored.get(name), own.get(name)
        if name in _UNCOMPARED or _agree(was, now):
            continue
        before, after = _shown(was), _shown(now)
        yield f"{name} was {before}, and is now {after}" if before != after else f"{name}, {before}, has changed"


def _agree(was: Any, now: Any) -> bool:
    if not (isinstance(was, dict) and isinstance(now, dict) and "print" in was and "print" in now):
        return was == now
    same_size = len(was["print"]) == len(now["print"])
    return same_size and np.allclose(was["print"], now["print"], rtol=_TOLERANCE, atol=1e-12)


def _shown(setting: Any) -> str:
    if isinstance(setting, list):
        items = [_shown(item) for item in setting]
        return f"[{', '.join(items if len(items) <= 12 else [*items[:10], f'... ({len(items)} in all)', items[-1]])}]"
    if not isinstance(setting, dict):
        return "absent" if setting is None else repr(setting)
    if "print" in setting:
        return setting["text"]
    if "class" not in setting:
        return "{" + ", ".join(f"{key!r}: {_shown(item)}" for key, item in setting["pairs"]) + "}"
    return f"{setting['class']}({', '.join(f'{n}={_shown(x)}' for n, x in setting.items() if n != 'class')})"
