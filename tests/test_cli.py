import re
import subprocess
import sys

import pytest
from helpers import ROOT, SHARED
from scipy import stats

from bayesband.cli import PRESETS, main

CLEAN = "arm,reward\nNA,1\n007,0\nNA,1\n007,1\nNA,0\n007,0\n"
AMOUNTS = "arm,reward\nA,1234.5\nB,0.25\nA,1000\nB,-3\n"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        out, err = capsys.readouterr()
        if status:
            assert (out, err.count("\n")) == ("", 1)
        return err if status else out

    return run


@pytest.fixture
def recommend(run, tmp_path):
    def recommend(text, *options, model="bernoulli", status=0):
        (tmp_path / "data.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run("recommend", model, "data.csv", "--seed", 1, *options, status=status)

    return recommend


def row(output, label):
    return re.search(rf"^ *{label} +(.*)$", output, re.MULTILINE)[1].split()


@pytest.mark.parametrize("model", [*PRESETS, *sorted(ROOT.glob("models/*.py"))], ids=str)
def test_simulate_runs_every_model(run, model):
    output = run("simulate", model, "--runs", 8, "--horizon", 30, "--seed", 1, "--no-plot", "--cores", 1)
    assert "8 runs of 30 steps" in output
    assert all(float(row(output, policy)[0]) > 0 for policy in ("thompson", "bayes-ucb", "uniform"))


def test_simulate_never_overwrites_a_plot_unasked(run, tmp_path):
    (tmp_path / "regret.png").write_text("mine")
    assert "Plot: regret-2.png" in run("simulate", "bernoulli", "--runs", 5, "--horizon", 5, "--cores", 1)
    assert (tmp_path / "regret.png").read_text() == "mine"
    assert (tmp_path / "regret-2.png").read_bytes().startswith(b"\x89PNG")


def test_recommend_shows_the_exact_posterior(recommend):
    output = recommend(CLEAN, "--policy", "bayes-ucb")
    assert row(output, "NA") == [
        "3",
        *(f"{x:.3f}" for x in (0.6, 0.2, *stats.beta.interval(0.89, 3, 2), 53 / 70)),
    ]
    assert output.endswith("Next arm: NA\n")
    assert recommend(CLEAN, "--policy", "bayes-ucb", "--minimize").endswith("Next arm: 007\n")


@pytest.mark.parametrize("preset", ["normal", "poisson"])
def test_presets_take_their_scale_from_the_data(recommend, preset):
    output = recommend("arm,reward\n" + "A,5000\nA,5100\nB,5400\nB,5300\n" * 3, model=preset)
    assert [float(row(output, arm)[1]) for arm in "AB"] == pytest.approx([5050, 5350], abs=2)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("arm", " Arm").replace("reward", "REWARD"),
        "Pilot, week 1\n\n" + CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace(",1", ",TRUE").replace(",0\n", ",no\n"),
        CLEAN.replace("\n", ",\n").replace("NA,0", "na,0.0"),
        CLEAN.replace("NA", '"NA"'),
        CLEAN.replace("NA,0", "\N{FULLWIDTH LATIN CAPITAL LETTER N}A.,0"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(recommend, text):
    assert recommend(text) == recommend(CLEAN)


@pytest.mark.parametrize(
    "text",
    [
        AMOUNTS.replace(",", ";").replace(".", ","),
        AMOUNTS.replace(",", ";").replace(".", ",").replace("1234", "1.234").replace("1000", "1.000"),
        AMOUNTS.replace("1234.5", '"1,234.5"').replace("1000", '"1,000"'),
        AMOUNTS.replace("1000", "1E+03").replace("-", "\N{MINUS SIGN}"),
    ],
)
def test_numbers_as_people_write_them(recommend, text):
    assert recommend(text, model="normal") == recommend(AMOUNTS, model="normal")


def test_an_ambiguous_number_needs_the_option(recommend):
    text = "arm;reward\nA;1,250\nB;2\n"
    assert 'line 2, column "reward": 1,250 could have' in recommend(text, model="normal", status=1)
    assert recommend(text, "--decimal", ",", model="normal") == recommend("arm,reward\nA,1.25\nB,2", model="normal")


def test_model_file_with_other_column_names(recommend):
    text, model = "design,broke,run time\nSealed,2,100\ncooled,9,300\n", ROOT / "models/failure_counts.py"
    options = ["--arm-column", "design", "--reward-column", "broke", "--column", "hours=run time"]
    output = recommend(text, *options, "--context", "hours=1000", model=model)
    assert [float(row(output, arm)[1]) for arm in ("current", "sealed", "cooled")] == [20, 20, 27.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", 'no header with the column "arm"'),
        ("arm,reward\n", "no rows"),
        ("arm,clicks\nA,1\nB,0\n", "no column 'reward'. It has 'arm', 'clicks'"),
        ("arm,reward,reward\nA,1,0\n", "more than one column"),
        (CLEAN + "NA,2\n", 'Row 8, column "reward": 2 is impossible'),
        (CLEAN + "NA,\n", 'Row 8, column "reward": the value is missing'),
        (CLEAN + ",1\n", 'Row 8, column "arm": the value is missing'),
        (CLEAN + "NA,maybe\n", "'maybe' is not a number"),
        (CLEAN + "Total,1\n", "line 8: this is a total"),
        (CLEAN + "NA,0,5\n", "line 8: there are more cells"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_file_gets_one_line(recommend, text, message):
    assert message in recommend(text, status=1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "neither a file nor a preset"),
        ("x = 1", "must define `model`"),
        ("\n1 / 0", "line 2: ZeroDivisionError"),
    ],
)
def test_bad_model_file_gets_one_line(run, tmp_path, source, message):
    if source:
        (tmp_path / "mine.py").write_text(source)
    assert message in run("simulate", "mine.py", status=1)


@pytest.mark.skipif(not SHARED.exists(), reason="needs the trial's data")
def test_recommend_on_a_real_trial(run):
    output = run("recommend", "bernoulli", SHARED / "data/indomethacin.csv", "--minimize")
    assert row(output, "indomethacin")[-1] == "0.998"


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("from bayesband import cli; cli.build_parser().format_help()", {"numpy", "pymc"}),
        (
            "import bayesband as bb; b = bb.Bandit(bb.presets.hierarchical()); b.update(b.choose(), 1)",
            {"torch", "gpytorch"},
        ),
    ],
)
def test_heavy_imports_are_lazy(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert "bayesband" in loaded.split()
    assert not unwanted & set(loaded.split())
