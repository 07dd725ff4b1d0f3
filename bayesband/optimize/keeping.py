"""Keeps an optimiser's record, and its method, in step with its store."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from bayesband.errors import DataError, ExhaustedError, SnapshotError
from bayesband.optimize.methods.base import Method
from bayesband.optimize.methods.choice import start_method
from bayesband.optimize.record import Evaluation, Record
from bayesband.optimize.space import Choice, Space
from bayesband.optimize.spreading import spread
from bayesband.optimize.task import Task
from bayesband.randomness import branch
from bayesband.storage.database import Entry
from bayesband.storage.journal import Kept, Snapshot
from bayesband.storage.settings import Setup, digest, label, written
from bayesband.storage.snapshot import freeze, thaw
from bayesband.storage.sources import Sources

if TYPE_CHECKING:
    from bayesband.optimize.methods.gp import GPMethod


class Inputs:
    """A space's params as a store logs them. A choice's value can be any object, so it goes by its label."""

    def __init__(self, space: Space) -> None:
        self._space = space
        choices = {name: d.values for name, d in space.dimensions.items() if isinstance(d, Choice)}
        self._labels = {name: _labels(values) for name, values in choices.items()}
        self._values = {n: dict(zip(map(repr, self._labels[n]), values, strict=True)) for n, values in choices.items()}

    def describe(self) -> Setup:
        described = {}
        for name, dimension in self._space.dimensions.items():
            own = written(dimension.only_when(None)) if name not in self._labels else {"values": self._labels[name]}
            when = {"when": label(str(dict(dimension.when)))} if dimension.when else {}
            described[f'"{name}"'] = {"class": type(dimension).__name__} | own | when
        return described

    def encode(self, several: Sequence[Mapping[str, Any]], header: str = "{}") -> dict[str, list[Any]]:
        """An input that does not exist is null."""
        return {
            header.format(name): [self._cell(name, params[name]) if name in params else None for params in several]
            for name in self._space.dimensions
        }

    def decode(self, cells: Mapping[str, list[Any]], row: int, header: str = "{}") -> dict[str, Any]:
        params = {}
        for name in self._space.dimensions:
            if header.format(name) in cells and (cell := cells[header.format(name)][row]) is not None:
                params[name] = self._values[name].get(repr(cell), cell) if name in self._values else cell
        return self._space.parse(params)

    def _cell(self, name: str, value: Any) -> Any:
        dimension = self._space.dimensions[name]
        return self._labels[name][dimension.position(value) or 0] if isinstance(dimension, Choice) else value


def _labels(values: Sequence[Any]) -> list[Any]:
    """Values that print alike are told apart by their positions."""
    labels = [label(value) for value in values]
    counts = Counter(map(repr, labels))
    return [own if counts[repr(own)] == 1 else f"{own} #{i}" for i, own in enumerate(labels)]


class KeptSearch(Kept):
    KIND = "optimiser"
    method: str
    _space: Space
    _task: Task
    _gp_options: tuple[Any, ...]
    _method: Method
    _sources: Sources

    @property
    def _record(self) -> Record:
        return self._task.record

    @cached_property
    def _gp(self) -> GPMethod:
        from bayesband.optimize.methods.gp import GPMethod

        return GPMethod(self._task, *self._gp_options)

    @cached_property
    def _inputs(self) -> Inputs:
        return Inputs(self._space)

    def _suggest(self) -> dict[str, Any]:
        task = self._task
        if (point := self._method.suggest() if self._space.varying else None) is None:
            data = task.screened()
            point = spread(task.region(data), data.pending, task.noise != 0, branch(task.seed, 0), task.rng())
        return self._space.decode(point[None])[0]

    def _log(self, kind: str, keys: Sequence[int], **more: Any) -> None:
        if self._journal and len(keys):
            evaluations = [self._record.evaluations[key] for key in keys]
            self._journal.add(kind, {"rows": {"id": list(keys)} | self._cells(kind, evaluations)} | more)

    def _cells(self, kind: str, evaluations: Sequence[Evaluation]) -> dict[str, list[Any]]:
        cells = self._inputs.encode([e.params for e in evaluations]) if kind in ("ask", "observe") else {}
        if kind != "ask":
            for i, name in enumerate(self._record.names):
                cells[name] = [None if e.error or not e.results else e.results[i] for e in evaluations]
            cells["error"] = [evaluation.error for evaluation in evaluations]
        return cells

    def _digest(self, evaluations: Sequence[Evaluation]) -> str:
        return digest(json.dumps(self._cells("observe", evaluations), sort_keys=True).encode())

    def _configure(self, setups: list[Setup]) -> None:
        self._task = replace(self._task, seed=self._seed)

    def _describe(self) -> tuple[Setup, str]:
        """The budget may grow from one opening to the next, and the device may change."""
        task, (acquisition, gp, _) = self._task, self._gp_options
        settings: Setup = {
            "direction": "maximize" if task.sign > 0 else "minimize",
            "method": self.method,
            "noise": task.noise,
        }
        settings |= {"acquisition": acquisition, "gp": gp, "initial": task.initial, "lipschitz": task.lipschitz}
        limits = dict(zip(self._record.names[1:], self._record.limits, strict=True))
        settings |= {"limits": limits, "constraints": len(self._record.constraints)}
        return self._inputs.describe() | {name: written(value) for name, value in settings.items()}, repr(gp)

    def _clear(self) -> None:
        self._task, self._sources = replace(self._task, record=self._record.emptied()), {}
        self._rebuild()

    def _rebuild(self) -> None:
        vars(self).pop("_gp", None)
        self._start_method()

    def _start_method(self) -> None:
        self._method = self._gp if self.method == "gp" else start_method(self.method, self._task)

    def _apply(self, entry: Entry, quietly: bool) -> None:
        """The method suggests again, to be left as it then was. Whatever it now suggests, the logged inputs stand."""
        record, cells = self._record, entry.data["rows"]
        self._sources |= entry.data.get("source", {})
        for row, key in enumerate(cells["id"]):
            if entry.kind == "ask":
                if not quietly:
                    with suppress(ExhaustedError):
                        self._suggest()
                record.add_pending(self._inputs.decode(cells, row), entry.at)
            elif entry.kind == "observe":
                record.add(self._logged(self._inputs.decode(cells, row), cells, row))
            else:
                record.complete(key, self._logged(record.evaluations[key].params, cells, row))

    def _logged(self, params: dict[str, Any], cells: Mapping[str, list[Any]], row: int) -> Evaluation:
        if missing := [name for name in self._record.names if name not in cells]:
            raise DataError(f"The log has no values for {missing[0]!r}.")
        results = {name: cells[name][row] for name in self._record.names}
        return replace(self._record.evaluation(params, results), error=cells["error"][row])

    def _freeze(self) -> tuple[bytes, Iterable[tuple[int, bytes]]]:
        if (memory := self._method.memory()) is None:
            raise SnapshotError("replaying is quick")
        return freeze(memory, lambda _: False), ()

    def _thaw(self, snapshot: Snapshot) -> None:
        memory = thaw(snapshot.state, None)
        for entry in snapshot.skipped:
            if entry.kind != "setup":
                self._apply(entry, True)
        self._rebuild()
        self._method.remember(memory)
