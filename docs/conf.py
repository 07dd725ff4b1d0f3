"""Builds the README, these pages and the notebooks as one manual. The README's tables give its contents."""

import re
from typing import Any

project = "bayesband"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "notebooks/*.ipynb"]
html_theme, html_title = "furo", project
html_static_path = html_css_files = ["manual.css"]
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
nb_execution_mode, nb_merge_streams = "off", True
autodoc_default_options = {"member-order": "bysource"}
autodoc_preserve_defaults = True
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"


def add_contents(app: Any, name: str, source: list[str]) -> None:
    if name == root_doc:
        for caption, suffix in (("Manual", "md"), ("Notebooks", "ipynb")):
            pages = re.findall(rf"^\| \[(.+?)\]\((\S+\.{suffix})\) \|", source[0], re.MULTILINE)
            entries = "\n".join(f"{title} <{path}>" for title, path in pages)
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{entries}\n```\n"


def keep_colons(app: Any, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """Napoleon would take an attribute's words before a colon for its type."""
    if kind in ("attribute", "property") and lines:
        lines[0] = lines[0].replace(": ", "\N{MODIFIER LETTER COLON} ")


def restore_colons(app: Any, kind: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    lines[:] = [line.replace("\N{MODIFIER LETTER COLON}", ":") for line in lines]


def setup(app: Any) -> None:
    app.connect("autodoc-process-docstring", keep_colons, priority=0)
    app.connect("autodoc-process-docstring", restore_colons, priority=999)
    app.connect("source-read", add_contents)
