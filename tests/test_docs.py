"""The manual's code and the notebooks run."""

import inspect
import re

import nbclient
import nbformat
import pytest
from helpers import ROOT

import bayesband as bb

BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda p: p.name)
def test_code_in_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(compile("\n".join(BLOCK.findall(page.read_text())), page.name, "exec"), names)
    assert "bb" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page_and_notebook():
    readme = (ROOT / "README.md").read_text()
    assert [path.name for path in [*PAGES[1:], *NOTEBOOKS] if f"({path.relative_to(ROOT)})" not in readme] == []


def public():
    found = [
        getattr(module, name) for module in (bb, bb.trials, bb.stopping, bb.environments) for name in module.__all__
    ]
    return list(filter(callable, found))


def test_the_reference_has_every_public_name_and_each_has_a_docstring():
    page, listed = (ROOT / "docs/api.md").read_text(), set(bb.policies.__all__)
    assert [name for name in bb.__all__ if name not in listed and not re.search(rf"\b{name}\b", page)] == []
    # A dataclass without one is given its signature.
    assert [x for x in public() if not x.__doc__ or x.__doc__.startswith(f"{x.__name__}(")] == []


def test_a_notebook_can_show_every_public_signature():
    """That evaluates annotations, unless a module that imports for type checks alone has the `__future__` import."""
    for x in public():
        members = inspect.getmembers(x, inspect.isfunction) if inspect.isclass(x) else [(x.__name__, x)]
        for name, function in members:
            if name == "__init__" or not name.startswith("_"):
                assert inspect.signature(function) is not None


def check_outputs(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [output for output in outputs if output.output_type == "error" or "Warning" in output.get("text", "")] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebook_is_stored_with_its_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    assert all(cell.execution_count for cell in notebook.cells if cell.cell_type == "code")
    check_outputs(notebook)


@pytest.mark.long
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_notebook_runs_in_an_empty_folder(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_outputs(nbclient.execute(nbformat.read(path, as_version=4), timeout=900))
