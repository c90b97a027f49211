"""Time columns: the order of the rows, and the labels of the results."""

import datetime
from pathlib import Path

import numpy as np
import pytest
from command import expected, gaussian, table, write

import hmmfast

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

N = 400
X = np.random.default_rng(0).normal(3 * (np.arange(N) // 30 % 2)).round(3)
DAYS = [datetime.datetime(2019, 12, 1) + datetime.timedelta(n) for n in range(N)]
SHUFFLE = np.random.default_rng(1).permutation(N)


def dates(form):
    return np.array([f'"{day:{form}}"' for day in DAYS])


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%b %d, %Y", "%d-%b-%Y", "%Y%m%d"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.000", "%m/%d/%Y %I:%M %p"),
    ],
)
@pytest.mark.parametrize("rows", [slice(None, None, -1), SHUFFLE], ids=["newest first", "shuffled"])
def test_rows_are_put_into_time_order_with_a_note(run, form, rows):
    model = gaussian(columns=["x"])
    table(Date=dates(form)[rows], x=X[rows])
    is_doubtful = form == "%Y%m%d" and rows is SHUFFLE  # such numbers could be anything
    result = run("score d.csv -m m.json" + " --time-column date" * is_doubtful)
    assert result.scores == expected(model, d=X)
    assert "time order" in result.err


def test_quarters(run):
    model = gaussian(columns=["x"])
    table(period=[f"{1900 + n // 4}Q{n % 4 + 1}" for n in range(N)][::-1], x=X[::-1])
    assert run("score d.csv -m m.json").scores == expected(model, d=X)


def test_a_fit_goes_forward_in_time_and_remembers_its_time_column(run):
    table(date=dates("%F"), x=X)
    assert "time order" not in run("fit d.csv --states 2 -o forward.json").err
    table(date=dates("%F")[::-1], x=X[::-1])
    assert "time order" in run("fit d.csv --states 2 -o m.json").err
    model = hmmfast.load("m.json")
    np.testing.assert_array_equal(model.transmat_, hmmfast.load("forward.json").transmat_)
    assert model.time_column_ == ["date"]
    assert run("decode d.csv -m m.json").rows[0][1:] == [
        *("0", "30", "0", "2019-12-01", "2019-12-30")
    ]
    assert run("score d.csv -m m.json --time-column none").scores == expected(model, d=X[::-1])


def test_day_or_month_first_is_settled_by_the_order_or_refused(run):
    model = gaussian(columns=["x"])
    table(date=["02/03/2020", "12/02/2020", "01/02/2020"], x=[3, 2, 0])
    assert run("score d.csv -m m.json").scores == expected(model, d=[0, 2, 3])
    table(date=["02/03/2020", "01/01/2020", "03/02/2020"], x=[3, 2, 0])
    assert "day or the month first" in run.error("score d.csv -m m.json --time-column date")


@pytest.mark.parametrize("order", ["by name", "by time", "newest first", "shuffled"])
def test_many_sequences_in_any_order(run, tiny_blocks, order):
    model, names, years = gaussian(columns=["x"]), np.repeat(["a", "b"], 200), np.arange(N) % 200
    rows = {
        "by name": np.arange(N),
        "by time": years.argsort(kind="stable"),
        "newest first": (-years).argsort(kind="stable"),
        "shuffled": SHUFFLE,
    }[order]
    table(id=names[rows], when=1800 + years[rows], x=X[rows], pad=["p" * 30] * N)
    options = "d.csv -m m.json --time-column when"
    assert run(f"score {options}").scores == expected(model, a=X[:200], b=X[200:])
    found = run(f"decode {options} --steps").columns
    assert found["when"] == [str(1800 + n) for n in years]
    own = X if found["sequence"][0] == "a" else np.roll(X, 200)
    path = model.predict(own, [200, 200])
    assert found["state"] == [*map(str, path)]
    runs = np.array([row[1:] for row in run(f"decode {options}").rows], int)
    np.testing.assert_array_equal(runs[:, 2].repeat(runs[:, 1] - runs[:, 0]), path)
    np.testing.assert_array_equal(runs[:, 3:], runs[:, :2] + [1800, 1799])


@pytest.mark.parametrize(
    "others",
    [
        {"month": np.arange(N) % 12},
        {"t": np.arange(N) % 100},
        {"time": [f"{n // 6 % 24:02}:{n % 6}0:00" for n in range(N)]},
        {"born": dates("%F")[SHUFFLE]},
        {"time_left": np.arange(N)[::-1]},
        {"step": SHUFFLE},
    ],
    ids=lambda others: next(iter(others)),
)
def test_what_only_looks_like_a_time_moves_no_row(run, others):
    model = gaussian(columns=["x"])
    table(**others, x=X)
    assert run("score d.csv -m m.json").scores == expected(model, d=X)


def test_dates_that_start_again_need_an_option(run):
    model = gaussian(columns=["x"])
    table(ticker=np.repeat(["a", "b"], 200), date=np.tile(dates("%F")[:200], 2), x=X)
    assert "--sequence-column" in run.error("score d.csv -m m.json")
    scores = run("score d.csv -m m.json --sequence-column ticker").scores
    assert scores == expected(model, a=X[:200], b=X[200:])


def test_a_bad_time_is_named_by_its_row(run):
    model = gaussian(columns=["x"])
    for cell, cause in ("soon", "'soon' is no number"), ("", "this row has no time"):
        table(date=["2020-01-01", "2020-01-02", cell, "2020-01-04"], x=X[:4])
        line = "score d.csv -m m.json"
        assert f"row 4, column 'date': {cause}" in run.error(f"{line} --time-column date")
        assert run(line).scores == expected(model, d=X[:4])


@pytest.mark.parametrize("option", ["", "--time-column year"])
def test_a_blank_row_among_times_in_order_is_a_step_on_request(run, option):
    model = gaussian(columns=["x"])
    write("d.csv", "year,x\n2001,0\n,\n2003,3\n")
    line = f"d.csv -m m.json {option}"
    assert run(f"score {line}").scores == expected(model, d=[0.0, 3])
    line += " --blank-rows missing"
    assert run(f"score {line}").scores == expected(model, d=[0, np.nan, 3])
    assert run(f"decode {line} --steps --plot p.svg").columns["year"] == ["2001", "", "2003"]
    assert run(f"decode {line}").rows[-1][2] == "3"


@pytest.mark.parametrize(
    ("content", "option", "cause"),
    [
        ("year,x\n2003,3\n,\n2001,0\n", "", "are in time order; fill in its 'year'"),
        ("start,end,x\n1,2,0\n,,\n5,6,3\n", "", "has no interval; fill in its 'start'"),
        ("who,x\nd,0\n,\nd,3\n", "--sequence-column who", "no sequence; fill in its 'who'"),
    ],
)
def test_a_blank_row_with_no_place_cannot_be_a_step(run, content, option, cause):
    model = gaussian(columns=["x"])
    write("d.csv", content)
    line = f"score d.csv -m m.json {option} --blank-rows"
    message = run.error(f"{line} missing")
    assert "row 3: this blank row" in message
    assert cause in message
    assert run(f"{line} skip").scores == expected(model, d=[0.0, 3])
    write("d.csv", "".join(row for row in content.splitlines(True) if row[0] != ",") + "\n")
    assert run(f"{line} missing").scores == expected(model, d=[0.0, 3])


def test_a_guessed_time_labels_steps_but_leaves_the_runs_as_they_are(run):
    gaussian(columns=["x"])
    table(year=range(1600, 1600 + N), x=X)
    assert [*run("decode d.csv -m m.json").columns] == ["sequence", "start", "end", "state"]
    assert run("decode d.csv -m m.json --steps").columns["year"][:2] == ["1600", "1601"]
    run("decode d.csv -m m.json --plot p.svg")
    assert all(f"<!-- {text} -->" in Path("p.svg").read_text() for text in ("1700", "year", "x"))


def test_parquet_keeps_the_type_of_its_times(run):
    gaussian(columns=["x"])
    stamps = pa.array(DAYS, pa.timestamp("ms", "Europe/Oslo"))
    pq.write_table(pa.table({"at": stamps[::-1], "x": X[::-1]}), "d.parquet")
    run("decode d.parquet -m m.json --steps -o out.parquet --plot p.png")
    assert pq.read_table("out.parquet")["at"].combine_chunks() == stamps


def test_the_model_s_sequence_column_beats_a_guess(run):
    table(id=np.arange(N) % 2, animal=np.repeat(["ann", "bo"], 200), x=X)
    run("fit d.csv --states 2 --sequence-column animal -o m.json")
    model = hmmfast.load("m.json")
    assert run("score d.csv -m m.json").scores == expected(model, ann=X[:200], bo=X[200:])
    table(x=X)
    result = run("score d.csv -m m.json")
    assert result.scores == expected(model, d=X)
    assert "lacks the model's sequence column, 'animal'" in result.err


def test_genomic_intervals(run):
    starts = np.cumsum([100000, 700, 1300, 900, 5000, 800, 1100, 600])
    log2 = [0.1, -0.1, 3.1, 2.9, 3.05, 0.05, 0.2, -0.2]
    names = ["chr1"] * 5 + ["chrX"] * 3
    table(chromosome=names, start=["1e+05", *starts[1:]], end=starts + 50 + starts % 7, log2=log2)
    assert "start (a position), end (a position)" in run("fit d.csv --states 2 -o new.json").err
    assert hmmfast.load("new.json").columns_ == ["log2"]
    gaussian(columns=["log2"])
    run("decode d.csv -m m.json -o out.bed")
    bed = "chr1\t100000\t100755\t0\nchr1\t102000\t107952\t1\nchrX\t108700\t110453\t0\n"
    assert Path("out.bed").read_text() == bed
    table(chrom=names, pos=starts, log2=log2)
    assert "--time-column START,END" in run.error("decode d.csv -m m.json -o other.bed")


def test_identifiers_are_no_observations(run):
    header = "event-id,x,tag-local-identifier,individual-local-identifier\n"
    rows = (f"{SHUFFLE[n]},{X[n]},{n // 70 % 3},{17 + n // 200}\n" for n in range(N))
    write("d.csv", header + "".join(rows))
    assert "2 sequences, 400 steps of x:" in run("fit d.csv --states 2 -o m.json").err


@pytest.mark.parametrize(
    "model",
    [
        """{"format": 1, "model": "GaussianHMM", "columns": ["x"],
        "sequence_column": "who", "time_column": ["when"],
        "parameters": {"startprob": [1], "transmat": [[1]], "means": [[0]], "covars": [[1]]}}""",
        """{"format": 2, "model": "HMM", "time_column": ["when"],
        "settings": {"n_states": 1, "transitions": [[1]], "sequence_column": "who",
        "emissions": [{"columns": ["x"], "family": {"name": "Normal", "mean": 0, "sd": 1}}]}}""",
    ],
    ids=["format 1", "format 2"],
)
def test_the_keys_that_model_files_keep_their_columns_under(run, model):
    write("first.json", model)
    hmmfast.load("first.json").save("m.json")
    table(who="abab", when=[7, 3, 5, 4], x=X[:4])
    runs = [["a", "0", "2", "0", "5", "7"], ["b", "0", "2", "0", "3", "4"]]
    assert run("decode d.csv -m m.json").rows == runs
