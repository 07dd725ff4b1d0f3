"""Runs the Python files in which users declare models and designs, and reads their contexts."""

import runpy
import traceback
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from bayesband.commands.options import file
from bayesband.errors import ModelError
from bayesband.frames import as_table
from bayesband.model.schema import Schema


def load(path: Path, example: str, *names: str) -> list[Any]:
    """Run a Python file and return what it defines under `names`."""
    try:
        defined = runpy.run_path(str(path))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ModelError(f"{place}: {type(error).__name__}: {error}") from error
    if missing := [name for name in names if name not in defined]:
        raise ModelError(f"{path} must define `{missing[0]}`, as in: {example}")
    return [defined[name] for name in names]


def load_model(path: Path) -> Any:
    return load(path, "with pm.Model(coords=...) as model:", "model")[0]


def read_contexts(options: Namespace, schemas: Iterable[Schema]) -> pd.DataFrame:
    layout = {name: kind for schema in schemas for name, kind in schema.layout(schema.contexts).items()}
    if not layout:
        raise ValueError("The model has no contexts. Leave --contexts out.")
    return as_table(file(options, options.contexts), layout)
