"""Each plot draws on the axes that it is given, or on new ones, and returns them."""

from collections.abc import Callable, Sequence
from importlib.resources import as_file, files
from itertools import cycle
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib import rc_params_from_file
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

with as_file(files("bayesband") / "style.mplstyle") as _path:
    COLORS = tuple(rc_params_from_file(_path)["axes.prop_cycle"].by_key()["color"])
LINE_STYLES = ("-", "--", "-.", ":")
_YELLOW = COLORS[6]
"""Too faint for a line."""
_MOST_ARMS = 40


def plot_regret(regret: xr.DataArray, bounds: xr.DataArray | None = None, ax: Axes | None = None) -> Axes:
    ax = new_axes(ax, "Step", "Cumulative regret")
    steps, lines = [0, *regret.step.values], []
    colors = [color for color in COLORS if color != _YELLOW]
    for values, color, style in zip(regret.values, cycle(colors), cycle(LINE_STYLES)):
        mean = np.insert(values.mean(0), 0, 0)
        margin = np.insert(1.96 * values.std(0) / np.sqrt(max(1, len(values) - 1)), 0, 0)
        lines += ax.plot(steps, mean, color=color, linestyle=style)
        ax.fill_between(steps, mean - margin, mean + margin, color=color, alpha=0.2, linewidth=0)
    labels = list(regret.policy.values)
    if bounds is not None:
        for values, dashes in zip(bounds.values, ((6, 2), (1, 2)), strict=True):
            lines += ax.plot(steps, np.insert(values, 0, 0)[: len(steps)], color="#666666", linewidth=1, dashes=dashes)
        labels += [f"Lower bound: {name}" for name in bounds.bound.values]
    ax.set(xlim=(0, steps[-1]), ylim=(0 if regret.mean("run").min() >= 0 else None, None))
    outside = len(labels) > 5
    add_legend(ax, lines, labels, loc="upper left", bbox_to_anchor=(1, 1) if outside else None)
    return ax


def plot_rewards(rewards: xr.DataArray, ax: Axes | None = None) -> Axes:
    """For each arm: the density, the median, and the central 50% and 89% intervals."""
    count = rewards.sizes["arm"]
    ax = new_axes(ax, "Expected reward", "Arm", height=1.4 + 0.4 * min(count, _MOST_ARMS // 2))
    first, low, lower, median, upper, high, last = np.quantile(
        rewards.values, [0.005, 0.055, 0.25, 0.5, 0.75, 0.945, 0.995], axis=0
    )
    positions = np.arange(count)
    if count <= _MOST_ARMS:
        for arm, draws in enumerate(rewards.values.T):
            inside = draws[(draws > first[arm]) & (draws < last[arm])]
            if np.unique(inside).size > 1:
                parts: Any = ax.violinplot(inside, [arm], orientation="horizontal", widths=0.8, showextrema=False)
                parts["bodies"][0].set(facecolor=COLORS[0], alpha=0.25)
        ax.set_yticks(positions, [str(arm) for arm in rewards.arm.values], parse_math=False)
    else:
        ax.set_ylabel("Arm, by position")
    weight = min(1, _MOST_ARMS / count)
    ax.hlines(positions, low, high, color=COLORS[0], linewidth=1.2 * weight)
    ax.hlines(positions, lower, upper, color=COLORS[0], linewidth=3.5 * weight)
    ax.plot(median, positions, "o", color="white", markeredgecolor=COLORS[0], markersize=5 * weight)
    ax.set_ylim(count - 0.4, -0.6)
    return ax


def plot_allocation(shares: xr.DataArray, ax: Axes | None = None) -> Axes:
    """`shares` has dims (step, arm) or (step, rank). The least played are merged when colours run out."""
    ax = new_axes(ax, "Step", "Share of plays")
    dim = shares.dims[1]
    values, labels = shares.values.T, [str(label) for label in shares[dim].values]
    colors = list(COLORS[:-1])
    if len(labels) > len(colors):
        kept = np.sort(np.argsort(-values.sum(1), kind="stable")[: len(colors)])
        values = np.vstack([values[kept], np.delete(values, kept, axis=0).sum(0)])
        labels, colors = [*(labels[i] for i in kept), "others"], [*colors, "#BBBBBB"]
    steps = [0, *shares.step.values]
    areas = ax.stackplot(steps, np.hstack([values[:, :1], values]), colors=colors, step="pre", linewidth=0)
    ax.set(xlim=(0, steps[-1]), ylim=(0, 1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    if "policy" in shares.coords:
        ax.set_title(str(shares.policy.item()), parse_math=False)
    title = "True rank" if dim == "rank" else "Arm"
    add_legend(ax, areas[::-1], labels[::-1], title=title, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def save(plot: Callable[[Axes], Axes], path: Path | BinaryIO, size: tuple[float, float] = (7, 4)) -> None:
    """Draw straight to a file, with no window."""
    figure = Figure(figsize=size, layout="constrained")
    plot(figure.subplots())
    figure.savefig(path, dpi=150)


def new_axes(ax: Axes | None, xlabel: str, ylabel: str, height: float = 4) -> Axes:
    if ax is None:
        _, ax = plt.subplots(figsize=(7, height), layout="constrained")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(ax: Axes, handles: Sequence[Any], labels: Any, **options: Any) -> None:
    # Set afterwards, labels are shown as typed: a leading underscore does not hide one, nor "$" start a formula.
    legend = ax.legend(handles, ["label"] * len(handles), frameon=False, **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=str(label), parse_math=False)
