"""A folder of a simulation's finished chunks, from which it can resume."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import pymc as pm

from bayesband.errors import SnapshotError
from bayesband.model import BanditModel
from bayesband.model.fingerprint import fingerprint
from bayesband.storage.settings import digest, written
from bayesband.storage.snapshot import freeze, thaw


class Checkpoint:
    """For one contender. Its files are named by a digest of its settings, so many can share a folder."""

    def __init__(self, folder: str | os.PathLike[str], settings: Any) -> None:
        name = digest(json.dumps(written(settings, _model_digest)).encode())
        self._folder = Path(folder).expanduser() / name
        self._folder.mkdir(parents=True, exist_ok=True)

    def load(self, count: int) -> dict[int, Any]:
        """By the chunk's number. One that a crash has cut short is left out."""
        results = {}
        for number in range(count):
            with suppress(FileNotFoundError, SnapshotError):
                results[number] = thaw((self._folder / f"{number}.chunk").read_bytes(), None)
        return results

    def save(self, number: int, result: Any) -> None:
        (self._folder / f"{number}.chunk").write_bytes(_frozen(result))

    def confirm(self, saved: Any, repeated: Any) -> bool:
        """Whether a chunk came out as it had before. If not, some code has changed, and all are dropped."""
        if _frozen(saved) == _frozen(repeated):
            return True
        for path in self._folder.glob("*.chunk"):
            path.unlink()
        return False


def _frozen(result: Any) -> bytes:
    return freeze(result, lambda _: False)


def _model_digest(setting: Any) -> str | None:
    model = BanditModel(setting) if isinstance(setting, pm.Model) else setting
    return digest(fingerprint(model)[1].encode(), model.history.tobytes()) if isinstance(model, BanditModel) else None
