"""What tells one model from another.

A variable is known by its log-density at fixed points. That stays the same however the model is written, and under
any version of PyMC.
"""

import hashlib
import zlib
from typing import Any

import numpy as np
from pytensor.graph import Constant, Variable, ancestors
from pytensor.graph.traversal import toposort

from bayesband.arrays import Array
from bayesband.model.bandit_model import BanditModel
from bayesband.model.columns import Column
from bayesband.model.declaration import REWARD, Declaration, kind
from bayesband.model.density import log_terms
from bayesband.model.graphs import evaluate, inline, program, simplify

_SPREADS = (0.3, 1.0, 2.0, 4.0)
_FEWEST_ROWS = 96


def fingerprint(model: BanditModel) -> tuple[dict[str, Any], str]:
    """A "print" and a "text" for each variable, and a digest of the graph, which any change at all alters."""
    declaration, columns = model.declaration, {column.field: column for column in model.schema.columns.values()}
    _, _, values, _, terms, reward, _ = log_terms(declaration)
    terms = [*terms, reward]
    variables = declaration.parameters | declaration.observed
    names = [*variables, *declaration.potentials, REWARD]
    function = program([*values, *declaration.data.values()], simplify(terms, "local_check_parameter_to_ninf_switch"))
    count, prints = max(_FEWEST_ROWS, 2 * len(model.arms)), []
    for spread in _SPREADS:
        point = [_parameter(name, value, spread) for name, value in zip(declaration.parameters, values, strict=True)]
        rows = [_cells(columns[name], count, spread, name in declaration.outcomes) for name in declaration.data]
        prints.append([_condensed(term) for term in function(*point, *rows)])
    described = {
        f'"{name}"': {"text": _text(variables.get(name), declaration), "print": [each[i] for each in prints]}
        for i, name in enumerate(names)
    }
    return described, _digest(terms)


def _scattered(name: str, shape: tuple[int, ...]) -> Array:
    """Between 0 and 1, by a formula: a generator's numbers can change with NumPy's version."""
    start = zlib.crc32(name.encode()) / 2**32
    return ((start + np.arange(1, 1 + np.prod(shape, dtype=int)) * (start + 1) * 0.6180339887) % 1).reshape(shape)


def _parameter(name: str, value: Variable, spread: float) -> Array:
    places = _scattered(f"{name} {spread}", value.type.shape)
    return np.asarray(spread * (2 * places - 1) if value.dtype.startswith("float") else places.round(), value.dtype)


def _cells(column: Column, count: int, spread: float, is_outcome: bool) -> Array:
    """Values have many sizes, since a threshold could lie anywhere."""
    places = _scattered(f"{column.name} {spread}", (count, *column.shape))
    if column.name == "arm":
        values: Array = np.arange(count) % len(column.index)
    elif column.levels is not None:
        values = np.floor(places * len(column.levels))
    elif is_outcome:
        small = 2 * places * max(spread, 1) if column.whole else 2 * places * spread - (spread > 2)
        values = np.concatenate([small[: count // 2], 10 ** (places[count // 2 :] * (spread + 1))])
    else:
        values = 10 ** (places * spread - 1) * np.where(places * 64 % 1 < 0.25, -1, 1)
    return (np.trunc(values) if column.whole else values).clip(*column.limits).astype(column.dtype)


def _condensed(term: Array) -> float:
    """Unequal weights tell the arms apart."""
    entries = np.arcsinh(np.nan_to_num(np.ravel(term).astype(float), nan=-1e3, posinf=1e3, neginf=-1e3))
    return float(entries @ (1 + _scattered("", entries.shape)))


def _text(rv: Variable | None, declaration: Declaration) -> str:
    if rv is None:
        return "a formula"
    if rv.owner.op.ndims_params is None:
        return kind(rv)
    return f"{kind(rv)}({', '.join(_argument(x, declaration) for x in rv.owner.op.dist_params(rv.owner))})"


def _argument(argument: Variable, declaration: Declaration) -> str:
    if not all(isinstance(v, Constant) for v in ancestors([argument]) if v.owner is None):
        return "..."
    values = np.ravel(evaluate([argument])[0]).astype(float)
    shown = [f"{value:g}" for value in values[: 8 if (values != values[:1]).any() else 1]]
    return shown[0] if len(shown) == 1 else f"[{' '.join(shown)}{' ...' * (len(values) > 8)}]"


def _digest(terms: list[Variable]) -> str:
    outputs, digests = inline(terms), dict[Variable, bytes]()

    def of(variable: Variable) -> bytes:
        if isinstance(variable, Constant) and isinstance(variable.data, np.ndarray):
            return hashlib.sha256(variable.data.tobytes()).digest()
        return digests.get(variable) or str(variable.name).encode()

    for node in toposort(outputs):
        own = hashlib.sha256(b"".join([str(node.op).encode(), *map(of, node.inputs)])).digest()
        digests |= {output: own + bytes([i % 256]) for i, output in enumerate(node.outputs)}
    return hashlib.sha256(b"".join(map(of, outputs))).hexdigest()
