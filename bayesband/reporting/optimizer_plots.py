"""Plots of an optimiser. Each draws on the axes that it is given, or on new ones, and returns them."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any, Protocol

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.spatial.distance import cdist

from bayesband.arrays import Array
from bayesband.errors import listing
from bayesband.optimize.space import Choice, Dimension, Space
from bayesband.reporting.plots import COLORS, add_legend, new_axes

_MOST_SLICES = 24


class Belief(Protocol):
    """A model of the function, and the points that it has seen."""

    space: Space
    points: Array
    values: Array

    def predict(self, points: Array, ci_prob: float) -> pd.DataFrame: ...


def check_names(space: Space, names: Sequence[str]) -> None:
    if unknown := [name for name in names if name not in space.varying]:
        raise ValueError(f"The space has no varying input {listing(unknown)}. It has {listing(space.varying)}.")


def plot_posterior(
    belief: Belief,
    center: dict[str, Any],
    names: Sequence[str],
    acquisition: Callable[[Array], Array] | None,
    axes: Any,
) -> Array:
    """Inputs that are not named stay at `center`. With no `acquisition`, the points' density is shown."""
    names = names or [name for name in belief.space.varying if name in center]
    title, attention = (
        ("Acquisition", acquisition) if acquisition else ("Evaluations", partial(_density, belief, names))
    )
    if not 0 < len(names) <= _MOST_SLICES:
        raise ValueError(f"Name from 1 to {_MOST_SLICES} inputs to plot, as in plot('x', 'y').")
    if len(names) == 1:
        top, bottom = axes = _panels(axes, 2, nrows=2, figsize=(7, 4.8), sharex=True, height_ratios=(3, 1))
        positions, points = _slice(belief, center, names[0], top, legend=True)
        _band(new_axes(bottom, "", title), belief, names[0], positions, attention(points))
        top.set_xlabel("")
    elif len(names) == 2:
        axes = _panels(axes, 3, ncols=3, figsize=(12, 3.8), sharey=True)
        _maps(belief, center, names, title, attention, axes)
    else:
        columns = len(names) if len(names) <= 4 else 3 + (len(names) > 6)
        rows = -(-len(names) // columns)
        axes = _panels(axes, len(names), nrows=rows, ncols=columns, figsize=(3 * columns, 2.6 * rows))
        for name, ax in zip(names, axes, strict=True):
            _slice(belief, center, name, ax, legend=False)
    return axes


def plot_convergence(history: pd.DataFrame, sign: int, ax: Axes | None = None) -> Axes:
    """`sign` is 1 if higher is better."""
    ax, count, values = new_axes(ax, "Evaluation", "Value"), history.id + 1, history.value
    done, failed = history.status == "done", history.status == "failed"
    best = sign * (sign * values.where(done)).cummax().ffill()
    marks = {
        "value": ax.plot(count[done], values[done], "o", color=COLORS[0], markersize=4, alpha=0.7),
        "best so far": ax.step(count, best, where="post", color=COLORS[1]),
    }
    if (outside := history.status == "infeasible").any():
        marks["outside the limits"] = ax.plot(
            count[outside], values[outside], "o", color="#888888", markersize=4, fillstyle="none"
        )
    if failed.any():
        marks["failed"] = ax.plot(count[failed], [0.97] * failed.sum(), "kx", transform=ax.get_xaxis_transform())
    if _is_wide(values):
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(ax, [line for [line] in marks.values()], marks, loc="lower left", bbox_to_anchor=(0, 1), ncols=4)
    return ax


def _density(belief: Belief, names: Sequence[str], points: Array) -> Array:
    """Of the evaluations along these inputs, from 0 to 1."""
    columns = np.r_[tuple(belief.space.spans[name] for name in names)]
    density = np.exp(
        -cdist(points[:, columns], belief.points[:, columns], "sqeuclidean") / (2 * (0.02 * len(names) ** 1.5) ** 2)
    ).sum(1)
    return density / (density.max() or 1)


def _is_wide(values: Any) -> bool:
    """Whether a logarithmic scale shows them better."""
    return values.max() > 30 * values.min() > 0


def _dot(belief: Belief) -> float:
    return float(np.clip(40 / np.sqrt(len(belief.points)), 1, 4))


def _panels(given: Any, count: int, **layout: Any) -> Array:
    if given is not None and np.size(given) != count:
        raise ValueError(f"This plot needs {count} axes, not {np.size(given)}.")
    axes = np.ravel(plt.subplots(layout="constrained", **layout)[1] if given is None else given)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def _slice(belief: Belief, center: dict[str, Any], name: str, ax: Axes, legend: bool) -> tuple[Array, Array]:
    dimension = belief.space.dimensions[name]
    values = _along(dimension, 300)
    points, positions = belief.space.encode([center | {name: value} for value in values]), _positions(dimension, values)
    table = belief.predict(points, 0.89)
    ax = new_axes(ax, "", "Value")
    band = _band(ax, belief, name, positions, table.upper, table.lower)
    line = ax.plot(positions, table["median"], "s" if isinstance(dimension, Choice) else "-", color=COLORS[0])
    marks = {"median": line[0], "89% interval": band}
    if len(belief.space.varying) == 1:
        [marks["evaluations"]] = ax.plot(_observed(belief, name), belief.values, "ko", markersize=_dot(belief))
    marks["best"] = ax.axvline(_positions(dimension, [center[name]])[0], color=COLORS[1], linestyle="--", linewidth=1)
    if legend:
        add_legend(ax, list(marks.values()), marks, loc="lower left", bbox_to_anchor=(0, 1), ncols=4)
    return positions, points


def _band(ax: Axes, belief: Belief, name: str, positions: Array, upper: Any, lower: Any = 0) -> Any:
    dimension = belief.space.dimensions[name]
    _label(ax.xaxis, name, dimension)
    if isinstance(dimension, Choice):
        ax.use_sticky_edges = False
        return ax.bar(positions, upper - lower, 0.5, lower, color=COLORS[0], alpha=0.25)
    return ax.fill_between(positions, lower, upper, color=COLORS[0], alpha=0.25, linewidth=0)


def _maps(
    belief: Belief,
    center: dict[str, Any],
    names: Sequence[str],
    last: str,
    attention: Callable[[Array], Array],
    axes: Array,
) -> None:
    dimensions = [belief.space.dimensions[name] for name in names]
    across, up = (_along(dimension, 70) for dimension in dimensions)
    points = belief.space.encode([center | dict(zip(names, (x, y), strict=True)) for y, x in product(up, across)])
    table = belief.predict(points, 0.89)
    layers = {
        "Median": table["median"],
        "Width of the 89% interval": table.upper - table.lower,
        last: attention(points),
    }
    for ax, (title, values) in zip(axes, layers.items(), strict=True):
        grid = np.reshape(values, (len(up), len(across)))
        wide = title != last and _is_wide(grid)
        mesh = ax.pcolormesh(
            *map(_positions, dimensions, (across, up), strict=True), grid, cmap="cividis", norm="log" if wide else None
        )
        ax.figure.colorbar(mesh, ax=ax)
        ax.plot(*(_observed(belief, name) for name in names), "wo", markeredgecolor="black", markersize=_dot(belief))
        ax.plot(
            *(_positions(d, [center[name]]) for d, name in zip(dimensions, names, strict=True)),
            "*",
            color=COLORS[1],
            markersize=12,
        )
        ax.set_title(title)
        _label(ax.xaxis, names[0], dimensions[0])
        _label(ax.yaxis, names[1] if ax is axes[0] else "", dimensions[1])


def _along(dimension: Dimension, count: int) -> list[Any]:
    if isinstance(dimension, Choice):
        return list(dimension.values)
    return list(dict.fromkeys(dimension.decode(np.linspace(0, 1, count)[:, None])))


def _positions(dimension: Dimension, values: Sequence[Any]) -> Array:
    return np.array([dimension.position(value) for value in values] if isinstance(dimension, Choice) else values)


def _observed(belief: Belief, name: str) -> Array:
    """NaN where the input does not exist."""
    several = belief.space.decode(belief.points)
    positions = np.full(len(several), np.nan)
    positions[[name in params for params in several]] = _positions(
        belief.space.dimensions[name], [params[name] for params in several if name in params]
    )
    return positions


def _label(axis: Any, name: str, dimension: Dimension) -> None:
    axis.set_label_text(name, parse_math=False)
    if isinstance(dimension, Choice):
        labels = [str(value) for value in dimension.values]
        slanted = {"rotation": 30, "ha": "right"} if axis.axis_name == "x" and len("".join(labels)) > 20 else {}
        axis.set_ticks(range(dimension.count), labels, parse_math=False, **slanted)
    elif dimension.log:
        axis.axes.set(**{f"{axis.axis_name}scale": "log"})
