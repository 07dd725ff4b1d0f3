"""Objects show the same in a terminal and in a notebook, and users' text stays text."""

from functools import cache
from xml.etree import ElementTree

import pytest
from helpers import counts, simulate

import bayesband as bb
from bayesband import trials

LABEL = "<b>$5 & up$"
MODEL = bb.presets.bernoulli([LABEL, "B"])
ROWS = counts(**{LABEL: (5, 10), "B": (2, 10)})


@cache
def design():
    return trials.Design(MODEL, [20, 40], control=LABEL, rules=[trials.Superiority(0.99)])


SHOWN = {
    "Bandit": lambda: bb.Bandit(MODEL),
    "Study of 4 runs": lambda: simulate(MODEL, {LABEL: bb.Uniform()}, horizon=5, runs=4),
    "Design": design,
    "Trial": lambda: trials.Trial(design()),
    "Decision: continue": lambda: design().analyze(ROWS),
    "20 trials": lambda: design().simulate({LABEL: {"rate": 0.3}}, runs=20, progressbar=False),
    "Optimizer": lambda: bb.Optimizer({LABEL: bb.Float(0, 1)}),
    "PreferenceOptimizer": lambda: bb.PreferenceOptimizer({LABEL: bb.Float(0, 1)}),
    "Log": lambda: bb.Log(ROWS),
}


@pytest.mark.parametrize("title", SHOWN)
def test_html_has_the_words_of_the_text(title):
    shown = SHOWN[title]()
    page = ElementTree.fromstring(shown._repr_html_().replace("<br>", " "))
    text = " ".join(page.itertext())
    assert text.startswith(title)
    assert LABEL in text
    # A wide table is wrapped in a terminal.
    assert set(text.replace(":", "").split()) == set(repr(shown).replace(":", "").split()) - {"\\"}
    assert "mathjax_ignore" in page.get("class")


@pytest.mark.parametrize(("is_terminal", "progressbar"), [(True, True), (True, False), (False, True)])
def test_progress_shows_only_in_a_terminal_and_is_wiped(is_terminal, progressbar, capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    simulate(MODEL, bb.Uniform(), horizon=5, runs=4, progressbar=progressbar)
    out, err = capsys.readouterr()
    assert (out, "\n" in err, err.rpartition("\r")[2]) == ("", False, "")
    assert ("Simulating" in err) == (is_terminal and progressbar)
