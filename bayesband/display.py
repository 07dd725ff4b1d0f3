"""How an object shows itself: as text in a terminal, and as HTML in a notebook, from one description."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from typing import Any

import pandas as pd

type Facts = list[tuple[str, Any]]
"""Headings and their text. Those with none are left out."""
type Part = str | Facts | pd.DataFrame

_LEFT = 'style="text-align: left; vertical-align: top; padding-right: 1em"'


class Shown(ABC):
    @abstractmethod
    def _parts(self) -> Sequence[Part]:
        """A title first."""

    def __repr__(self) -> str:
        return "".join(("\n" if isinstance(part, list) else "\n\n") + _text(part) for part in self._parts()).strip("\n")

    def _repr_html_(self) -> str:
        title, *parts = self._parts()
        body = f"<p><strong>{escape(str(title))}</strong></p>" + "".join(map(_html, parts))
        # These classes keep a label such as "$5 off $50" from being set as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _text(part: Part) -> str:
    if isinstance(part, pd.DataFrame):
        return part.to_string(index_names=False, line_width=120)
    if isinstance(part, str):
        return part
    width = max(len(name) for name, _ in part) + 2
    return "\n".join(f"  {name + ':':<{width}}{text}" for name, text in part if text)


def _html(part: Part) -> str:
    if isinstance(part, pd.DataFrame):
        return part.to_html(index_names=False, border=0)
    if isinstance(part, str):
        return f"<p>{'<br>'.join(map(escape, part.splitlines()))}</p>"
    cells = (f"<th {_LEFT}>{escape(name)}</th><td {_LEFT}>{escape(str(text))}</td>" for name, text in part if text)
    return f"<table><tr>{'</tr><tr>'.join(cells)}</tr></table>"
