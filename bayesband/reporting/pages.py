"""HTML pages that need no other file. The templates escape every value."""

import base64
import io
import platform
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jinja2
import pandas as pd
from matplotlib.axes import Axes

from bayesband.reporting import plots

_PACKAGES = ("bayesband", "pymc", "pytensor", "numpy", "scipy", "numba")


def page(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesband.reporting", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(template).render(values)


def versions() -> list[tuple[str, str]]:
    return [("Python", platform.python_version()), *((name, version(name)) for name in _PACKAGES)]


def grid(table: pd.DataFrame) -> dict[str, Any]:
    header = [table.index.name or "", *map(str, table.columns)]
    return {"header": header, "rows": [(str(label), cells) for label, *cells in table.itertuples()]}


def image(plot: Callable[..., Axes], size: tuple[float, float] = (4.6, 3.1)) -> str:
    buffer = io.BytesIO()
    plots.save(lambda ax: plot(ax=ax), buffer, size)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
