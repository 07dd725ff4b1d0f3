"""Tables and files, in the forms in which people keep them, give the clean table's rows."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
from helpers import data, start

import bayesband as bb
from bayesband import files, trials

DAYS = [date(2027, 1, 2), date(2027, 1, 13), date(2027, 2, 1), date(2027, 2, 1)]
CLEAN = pd.DataFrame(
    {"arm": ["NA", "007", "NA", "007"], "time": DAYS, "reward": [1, 0, 0, 1], "dose": [1234.5, 0.25, -3, 8]}
)
TEXT = CLEAN.to_csv(index=False)

with start(["NA", "007"], time=pd.date_range("2027-01-01", periods=3).date) as (MODEL, arm_idx, reward):
    walk = pm.GaussianRandomWalk("walk", init_dist=pm.Normal.dist(), dims=("arm", "time"))
    level = walk[arm_idx, pm.Data("time_idx", np.zeros(0, int), dims="obs")] + 1e-3 * data("dose")
    pm.Bernoulli("y", logit_p=level, observed=reward, dims="obs")


def observed(table, model=MODEL):
    bandit = bb.Bandit(model, bb.Uniform() if model is not MODEL else None)
    bandit.observe(table)
    return bandit.history().drop(columns=["id", "pending"])


def assert_clean(table):
    pd.testing.assert_frame_equal(observed(table), CLEAN, check_like=True, check_dtype=False)


def dated(spelling, text=TEXT):
    for day in DAYS:
        text = text.replace(day.isoformat(), day.strftime(spelling))
    return text


@pytest.fixture
def saved(tmp_path):
    def save(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


FORMS = {
    "clean": TEXT,
    "semicolons and decimal commas": TEXT.replace(",", ";").replace(".", ","),
    "thousands": TEXT.replace("1234.5", '"1,234.5"'),
    "tabs": TEXT.replace(",", "\t"),
    "a byte-order mark and Windows line ends": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "a title that names a column": "Reward\nby arm, 2027\n\n" + TEXT,
    "empty rows": TEXT.replace("\n", "\n\n,,,\n"),
    "other letter case": TEXT.upper().replace("NA", "na", 1),
    "stray spaces": TEXT.replace(",", " , ").replace("\n", "\u00a0\n "),
    "TRUE and FALSE": TEXT.replace(",1,", ",TRUE,").replace(",0,", ",FALSE,"),
    "yes and no": TEXT.replace(",1,", ",Yes,").replace(",0,", ",no,"),
    "trailing separators": TEXT.replace("\n", ",,\n"),
} | {
    spelling: dated(spelling)
    for spelling in (
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%y",
        "%Y/%m/%d",
        "%d %b %Y",
        '"%B %d, %Y"',
        "%d-%b-%y",
        "%Y%m%d",
        "%Y-%m-%d 00:00:00",
    )
}


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_file_gives_the_clean_rows(form, saved):
    assert_clean(saved(FORMS[form]))


@pytest.mark.parametrize(
    "kind", [pl.from_pandas, lambda t: pl.from_pandas(t).lazy(), pa.table, lambda t: t.convert_dtypes()]
)
def test_other_libraries_tables_give_the_clean_rows(kind):
    assert_clean(kind(CLEAN))


def test_a_parquet_file_gives_the_clean_rows(tmp_path):
    typed = CLEAN.astype({"arm": "category", "reward": bool, "time": "datetime64[ns]"})
    typed.rename(columns=str.title).set_index("Arm").to_parquet(tmp_path / "data.parquet")
    assert_clean(str(tmp_path / "data.parquet"))


def test_a_workbook_gives_the_clean_rows(tmp_path):
    typed = CLEAN.assign(reward=[True, "no", 0, " 1 "], dose=[1234.5, "0,25", -3, 8], time=[*DAYS[:3], "1 Feb 2027"])
    with pd.ExcelWriter(path := tmp_path / "data.xlsx") as workbook:
        pd.DataFrame({"Notes": ["arm"]}).to_excel(workbook, sheet_name="About")
        typed.rename(columns=str.upper).to_excel(workbook, sheet_name="Week 1", startrow=3, startcol=1, index=False)
    assert_clean(path)
    with pd.ExcelWriter(path, mode="a") as workbook:
        typed.assign(reward=[1, 0, "maybe", 1]).to_excel(workbook, sheet_name="Week 2", index=False)
    with pytest.raises(bb.DataError, match="on the sheets 'Week 1', 'Week 2'"):
        observed(path)
    assert_clean(bb.File(path, sheet="Week 1"))
    with pytest.raises(bb.DataError, match="Row 4, column \"reward\": 'maybe' is not a number"):
        observed(bb.File(path, sheet="Week 2"))


def test_options_settle_what_a_file_leaves_open(saved):
    text = dated("%d/%m/%Y").replace("13/01/2027", "2027-01-13").replace("reward", "Geklickt?")
    with pytest.raises(bb.DataError, match=r'line 2, column "time": 02/01/2027 could have the day or the month first'):
        observed(saved(text))
    assert_clean(
        bb.File(saved(text.encode("utf-16")), dayfirst=True, encoding="utf-16", columns={"reward": "geklickt?"})
    )


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (dated("%d/%m/%Y").replace("01/02/2027", "01/14/2027", 1), "data.csv", "day or the month first"),
        (dated("%d %b"), "data.csv", "02 Jan is not one of the times"),
        (TEXT.replace("007", "7"), "data.csv", "'7' is not one of 'NA', '007'"),
        (TEXT.replace(",1,", ",,", 1), "data.csv", 'Row 2, column "reward": the value is missing'),
        ("arm;time;reward;dose\nNA;2027-01-01;1;1.250\n", "data.csv", "could have decimals or thousands"),
        (TEXT.encode("utf-16"), "data.csv", "not UTF-8"),
        (TEXT, "data.xlsx", "cannot be read as an Excel workbook"),
        (TEXT, "data.parquet", "cannot be read as a Parquet file"),
        ("", "data.csv", "has no header"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_file_that_is_unclear_is_refused_with_the_cause(content, name, message, saved):
    with pytest.raises(bb.DataError, match=message):
        observed(saved(content, name))


COUNTS = [
    "arm,successes,trials\nA,30,100\nB,0,7\nC,0,0\n",
    "Arm;Reward;Trials\nA;10;40\nB;0;7\nA;20;60\n",
    "arm,successes,failures\nA,30,70\nB,0,7\n",
    "arm,reward,n\nA,30,100\nB,0,7\n",
    "arm,reward,count\nA,yes,30\nA,no,70\nB,no,7\n",
]


@pytest.mark.parametrize("text", COUNTS)
def test_counts_stand_for_evenly_mixed_rows(text, saved):
    rows = observed(saved(text), bb.presets.bernoulli(["A", "B", "C"]))
    assert rows.groupby("arm").reward.agg(["sum", "size"]).to_numpy().tolist() == [[30, 100], [0, 7]]
    assert abs(rows.query("arm == 'A'").reward[:50].sum() - 15) <= 2


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"reward": [1, 0], "n": [30, 70]}, 'column "n" is unclear'),
        ({"successes": [8, 0], "trials": [7, 7]}, "Row 0: 8 successes do not fit 7 trials"),
        ({"successes": [1, 0], "failures": [5, 7], "Trials": [10, 7]}, "do not fit 10 trials, 5 failures"),
        ({"reward": [1, 0], "Freq": [30, 70]}, '"freq" is unclear'),
        ({"arm": ["A", "A"], "reward": [1, 0], "trials": [10, 90]}, '"trials" is unclear'),
        ({"reward": [0.2, 0.3], "count": [30, 70]}, "looks like a mean"),
        ({"successes": [0, 0], "trials": [7, 0.5]}, 'Row 1, column "trials": 0.5 is not a count'),
        ({"successes": [np.inf, 0], "trials": [np.inf, 1]}, 'column "successes": inf is not a count'),
        ({"reward": [0, 0], "count": [7, -1]}, "-1 is not a count"),
        ({"successes": [0, 0], "trials": [1e12, 5]}, "over the limit of 20,000,000. A pm.Binomial"),
        ({"reward": [0, 0], "propensity": [0.5, 0]}, 'Row 1, column "propensity": 0.0 is not a probability'),
    ],
)
def test_counts_that_are_unclear_are_refused(columns, message):
    with pytest.raises(bb.DataError, match=message):
        observed({"arm": ["A", "B"], **columns}, bb.presets.bernoulli(["A", "B"]))


@pytest.mark.parametrize(
    "text",
    [
        "day,arm,successes,trials\nMon,A,12,400\nTue,A,10,300\nTotal,A,22,700\nMon,B,30,410\n",
        "note,arm,successes,trials\nGesamtergebnis,A,42,810\n,A,12,400\n,B,30,410\n",
    ],
)
def test_a_total_is_refused_in_any_column_but_the_word_alone_is_not(text, saved):
    with pytest.raises(bb.DataError, match=r"line [24]: this is a total"):
        observed(saved(text), bb.presets.bernoulli(["A", "B"]))
    assert len(observed(saved(text.replace("400", "40")), bb.presets.bernoulli(["A", "B"]))) > 1000


@pytest.mark.parametrize("text", ['arm,successes,trials\nA,3,"1,250"\n', "arm;successes;trials\nA;3;1.250\n"])
def test_a_mark_in_a_count_is_for_thousands(text, saved):
    assert len(observed(saved(text), bb.presets.bernoulli(["A", "B"]))) == 1250


def test_counts_serve_a_log_and_a_trials_analysis(saved):
    path = saved("arm,reward,count\nA,1,10\nA,0,90\nB,1,40\nB,0,60\n")
    assert bb.Log(path).arm_means()[["n", "mean"]].to_numpy().tolist() == [[100, 0.1], [100, 0.4]]
    grouped = bb.Log(path).table.groupby("arm").reward.agg(successes="sum", trials="size")
    analysis = trials.Design(bb.presets.bernoulli(["A", "B"]), [200]).analyze(grouped)
    assert analysis.arms["mean"].tolist() == pytest.approx([11 / 102, 41 / 102])


def test_files_serve_wherever_tables_do(saved):
    assert len(bb.Bandit(MODEL).choose_batch(str(saved("Dose\n1,5\n2,5\n".replace("\n", ";\n"))))) == 2
    design = trials.Design(bb.presets.bernoulli(["NA", "007"]), [4])
    assert design.analyze(saved("ARM;Reward\nna;yes\n007;NA\nNA;no\n007;1\n")).arms.outcomes.tolist() == [2, 1]
    optimizer = bb.Optimizer({"x": bb.Float(0, 1), "kind": bb.Choice(["NA", "007", None])}, method="forest")
    optimizer.observe(saved("Runs\nX;Kind;Value\n0,5;007;1,5\n0,25;NA;-2\n1;;3\n"))
    assert optimizer.history()[["x", "kind", "value"]].to_numpy().tolist() == [
        [0.5, "007", 1.5],
        [0.25, "NA", -2],
        [1, None, 3],
    ]


def test_limits_are_refused_before_any_work(saved, monkeypatch):
    with pytest.raises(ValueError, match="100,000"):
        bb.Bandit(bb.presets.bernoulli(100_001))
    with pytest.raises(bb.ModelError, match="30,002 values, over the limit of 20,000"):
        bb.Bandit(bb.presets.linear(2, 30_000))
    with pytest.raises(ValueError, match=r"would take \d+ GB. The limit of 8 GB allows"):
        bb.simulate(bb.presets.bernoulli(1000), runs=10**6)
    with pytest.raises(ValueError, match="limit of 8 GB"):
        trials.Design(bb.presets.bernoulli(20), [100]).simulate({"null": {"rate": 0.5}}, runs=10**7)
    with saved("").open("wb") as sparse:
        sparse.truncate(files.MOST_BYTES + 1)
    with pytest.raises(bb.DataError, match="1,000,000,001 bytes, over the limit"):
        observed(sparse.name)
