"""Files as people save them: the right scores, or a message that names the cause."""

import gzip
import re
import uuid
import weakref
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from command import categorical, expected, gaussian, write

pa = pytest.importorskip("pyarrow")
arrow_csv = pytest.importorskip("pyarrow.csv")
pq = pytest.importorskip("pyarrow.parquet")

CLEAN = "id,x,y\n007,1.5,2\n007,-0.25,3\nNA,1234.5,1\n7,2,\n"
SEQUENCES = {"007": [[1.5, 2], [-0.25, 3]], "NA": [[1234.5, 1]], "7": [[2, np.nan]]}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper(),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "blank rows": "\n" + CLEAN.replace("3\n", "3\n\n,,\n  \n") + ",,\n\n",
    "title": "Trial 3, 2024\n\n" + CLEAN,
    "padded title": "Trial;;\nBy;me;\n;;\n" + EUROPEAN,
    "n/a": CLEAN.replace("2,\n", "2,#N/A\n"),
    "rows apart": "id,x,y\n007,1.5,2\nNA,1234.5,1\n7,2,\n007,-0.25,3",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing in the rows": EUROPEAN.replace("\n", ";\n").replace("y;", "y"),
    "trailing in the header": CLEAN.replace("y", "y,,"),
    "aligned": "id      x  y\n007    1.5  2\n007  -0.25  3\nNA  1234.5  1\n  7      2  NA\n",
    "currency": CLEAN.replace("1.5", "$1.50").replace("-0", "-$0").replace("1234.5", '"$1,234.5"'),
    "euros": EUROPEAN.replace("5;", "5 €;"),
    "percentages": "id,x,y\n007,1.50%,2\n007,-0.25%,3\nNA,1234.5 %,1\n7,2%,\n",
    "a point for no value": CLEAN.replace("2,\n", "2,.\n"),
    "other columns": "y,,x,id\n2,a,1.5,007\n3,b,-.25,007\n1,c,1.2345e3,NA\n,d,+2,7\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(run, form):
    model = gaussian()
    write("d.csv", SAVED_AS[form])
    scores = run("score d.csv -m m.json --sequence-column id").scores
    assert list(scores.items()) == list(expected(model, **SEQUENCES).items())
    if form != "other columns":  # the header and the columns are found without the model's help
        gaussian(columns=None)
        assert run("score d.csv -m m.json").scores == scores


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "d.csv: the file is empty"),
        ("id,x,y\n", "has no rows of data"),
        (CLEAN.encode("utf-16-le"), "pass --encoding"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "d.csv: can't be read"),
        (CLEAN + "\n \n8,oops,1\n", "d.csv, row 8, column 'x': 'oops' is not a number"),
        (CLEAN + "8,inf,1\n", "row 6, column 'x': inf is not a finite number"),
        (CLEAN + "8,1\n", "row 6: '8,1' has 2 cells, but the table has 3"),
        (CLEAN + "8,1,5,2\n9,1,1\n", "row 6: '8,1,5,2' has 4 cells"),
        (CLEAN + ",1,2\n", "row 6: the sequence column 'id' is empty"),
        (CLEAN + "Total,1237.75,6\n", "row 6: this is a row of totals"),
        ("id;x;y\na;1,234;2\n", "row 2, column 'x': '1,234' could have decimals or thousands"),
        ("id;x;y\na;1.234;2\n", "pass --decimal"),
        ('id,x,y,z\na,1,2,ok\na,1,2,"oh\na,3,4,ok\n', "row 3: a quoted cell runs on"),
        ("id,x,y\na,1.5%,1\na,0%,1\na,0.02,1\n", "row 4, column 'x': '0.02' has another unit"),
        ("id,x,y\na,$1,1\na,2,1\na,€3,1\n", "row 4, column 'x': '€3' has another unit"),
        ("id,x,y\n" + "a,1,2,\n" * 600 + "a,1,2,3\n", "row 602: '3' is beyond the table's last"),
        ("id;x;y\n0.5;1;2;3\n1.5;1;2;3\n", "the header has 3 cells, but the rows have 4"),
        ("id,x,z\na,1,2\n", "has no column 'y'; its columns are id, x, z"),
        ("id,x,y,y\na,1,2,3\n", "more than one column 'y'"),
    ],
)
def test_a_faulty_table_is_refused_by_row_and_cause(run, content, message):
    gaussian()
    write("d.csv", content)
    assert message in run.error("score d.csv -m m.json --sequence-column id -o out.csv")


@pytest.mark.parametrize(
    ("content", "options", "values"),
    [
        ("x;z\n1,234;1\n", "--decimal comma", [1.234]),
        ("x;z\n1,234;1\n", "--decimal point", [1234]),
        ("x\n1,5\n2,25\n3\n", "--decimal comma", [1.5, 2.25, 3]),
        ('x\n1\n""\n2\n\n\n', "", [1, np.nan, 2]),
        ('x\n1\n""\n\n2\n', "--blank-rows skip", [1, np.nan, 2]),
        ("x\n\n1\n \n\n2\n\n", "--blank-rows missing", [np.nan, 1, np.nan, np.nan, 2]),
        ("x,y\n1,1\n,\n2,2\n", "--blank-rows missing", [1, np.nan, 2]),
        ("x,y\n1,1\n\n2,2\n,\n", "", [1, 2]),
        ("year,x\n2001,1\n,\n2002,\n2003,2\n", "", [1, np.nan, 2]),
        ("1.5\n2.5\n", "", [1.5, 2.5]),
        ("0\n1.5\n2.5\n", "--header 0", [0, 1.5, 2.5]),
        ("0\n1.5\n2.5\n", "--header 1 --columns 0", [1.5, 2.5]),
        ("id,x\n1,5\n2,3\n3,4\n", "", [5, 3, 4]),
        ("id,x\n1,5\n1,3\n3,4\n", "--one-sequence", [5, 3, 4]),
    ],
)
def test_one_column(run, content, options, values):
    model = gaussian(columns=["x"])
    write("d.csv", content)
    assert run(f"score d.csv -m m.json {options}").scores == expected(model, d=values)


@pytest.mark.parametrize(
    ("content", "message"), [("x\n1,5\n2,25\n", "--decimal comma"), ("0\n1.5\n2.5\n", "--header")]
)
def test_one_column_in_doubt(run, content, message):
    gaussian(columns=["x"])
    write("d.csv", content)
    assert message in run.error("score d.csv -m m.json")
    assert message in run.error("fit d.csv --states 1 -o new.json")


@pytest.mark.parametrize(
    ("content", "row"),
    [
        ("x\r\n1.5\r\n\r\n2.5\r\n", 3),
        ("x\n\n1.5\n2.5\n", 2),
        ('x\n1.5\n\n""\n', 3),
        ("1.5\n2.5\n\n0.5\n", 3),
        ("x,y\n1.5,2\n\n,\n2.5,1\n", 4),
    ],
)
def test_a_blank_row_that_could_be_a_step_is_never_dropped_silently(run, content, row):
    gaussian(columns=["x"])
    write("d.csv", content)
    for line in "score d.csv -m m.json", "fit d.csv --states 1 -o new.json":
        assert f"d.csv, row {row}: this blank row could be a step" in run.error(line)


def test_blank_rows_are_steps_across_blocks(run, tiny_blocks):
    model = categorical()
    write("d.csv", "base\n" + "A\n\nC\n" * 300 + "\n" * 900 + "G\n")
    scores = run("score d.csv -m m.json --blank-rows missing").scores
    assert scores == expected(model, d=[0, -1, 1] * 300 + [-1] * 900 + [2])


@pytest.mark.parametrize("fault", [b"a,2", b"a,?,2", b'"a,1,2'])
def test_no_reader_outlives_an_error(run, monkeypatch, fault):
    """A thread of Arrow's that still holds a Python object aborts or hangs the exit."""
    handlers, options = [], arrow_csv.ParseOptions

    def watched(**settings):
        handlers.append(weakref.ref(settings["invalid_row_handler"]))
        return options(**settings)

    monkeypatch.setattr(arrow_csv, "ParseOptions", watched)
    gaussian()
    write("d.csv", b"id,x,y\n" + b"a,1,2\n" * 9000 + fault + b"\na,1,2" * 10**6)
    for _ in range(5):
        assert re.search(r"(?i)row #?9002|close its quotes", run.error("score d.csv -m m.json"))
        assert {handler() for handler in handlers} == {None}


def test_rows_keep_their_numbers_from_block_to_block(run, tiny_blocks):
    gaussian()
    write("d.csv", "id,x,y\n" + "a,1,2\n \n\n" * 500 + "a,1,?\n")
    assert "row 1502, column 'y'" in run.error("score d.csv -m m.json")


@pytest.mark.parametrize("form", ["adjacent", "shuffled", "one row astray"])
@pytest.mark.parametrize("name", ["d.csv", "d.parquet", "d.parquet.gz"])
def test_sequences_across_blocks(run, tiny_blocks, form, name):
    model, rng = gaussian(), np.random.default_rng(0)
    ids = rng.permutation(40).repeat([1, 700, 300, 2, *rng.integers(1, 30, 35), 200])
    ids = {"shuffled": rng.permutation(ids), "one row astray": np.roll(ids, 1)}.get(form, ids)
    X = rng.normal(1, 2, (len(ids), 2))
    X[rng.random(X.shape) < 0.02] = np.nan
    if name == "d.csv":
        np.savetxt(name, np.c_[ids, X], "%d,%.17g,%.17g", header="id,x,y", comments="")
    else:
        pq.write_table(pa.table({"y": X[:, 1], "id": ids, "x": X[:, 0]}), "d.parquet")
        write("d.parquet.gz", gzip.compress(Path("d.parquet").read_bytes()))
    sequences = {str(n): X[ids == n] for n in dict.fromkeys(ids)}
    options = f"{name} -m m.json --sequence-column id"
    assert list(run(f"score {options}").scores.items()) == [*expected(model, **sequences).items()]
    runs = []
    for sequence, rows in sequences.items():
        path = model.predict(rows)
        edges = [0, *np.flatnonzero(np.diff(path)) + 1, len(path)]
        runs += [[sequence, *map(str, (a, b, path[a]))] for a, b in pairwise(edges)]
    assert run(f"decode {options}").rows == runs


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, lambda x: x.astype(">f8"), np.longdouble]
)
def test_npy(run, tiny_blocks, form):
    model, X = gaussian(), np.random.default_rng(0).normal(size=(3, 50, 2))
    np.save("d.npy", form(X))
    assert run("score d.npy -m m.json").scores == expected(
        model, **dict(zip("012", X, strict=True))
    )
    np.save("d.npy", form(X[0]))
    assert run("score d.npy -m m.json").scores == expected(model, d=X[0])


IDS = [uuid.UUID(int=2**127 + n) for n in (5, 5, 3)]


@pytest.mark.parametrize("kind", ["uuid", "string_view", "binary", "large_string"])
def test_parquet_names_of_any_type(run, kind):
    if not hasattr(pa, "uuid"):
        pytest.skip("this release of Arrow stores neither UUIDs nor views")
    model = gaussian(columns=["x"])
    ids = pa.array([n.bytes if kind == "uuid" else str(n) for n in IDS], getattr(pa, kind)())
    pq.write_table(pa.table({"id": ids, "x": [0.5, 2, 1], "blob": [b"\xff"] * 3}), "d.parquet")
    sequences = {str(IDS[0]): [0.5, 2], str(IDS[2]): [1]}
    assert run("score d.parquet -m m.json").scores == expected(model, **sequences)
    assert "2 sequences, 3 steps of x" in run("fit d.parquet --states 1 -o new.json").err


def test_parquet_cells_that_are_no_plain_numbers(run):
    model = gaussian(columns=["x"])
    pq.write_table(pa.table({"x": ["1,5", "2"]}), "d.parquet")
    assert run("score d.parquet -m m.json --decimal comma").scores == expected(model, d=[1.5, 2])
    pq.write_table(pa.table({"x": pa.array([1500, 2000], pa.duration("ms"))}), "d.parquet")
    assert "column 'x': this is a duration[ms]" in run.error("score d.parquet -m m.json")
    pq.write_table(pa.table([[1.5], [2.5]], ["x", "x"]), "d.parquet")
    assert "more than one column 'x'" in run.error("fit d.parquet --states 1 -o new.json")
    pq.write_table(pa.table({"x": [[1], [2]]}), "d.parquet")
    assert "d.parquet" in run.error("fit d.parquet --states 1 --emission categorical -o new.json")


def test_an_array_with_no_columns(run):
    np.save("d.npy", np.empty((5, 0)))
    assert "its shape is (5, 0)" in run.error("fit d.npy --states 1 -o m.json")


def test_npy_is_never_unpickled(run):
    gaussian()
    np.save("d.npy", np.array([{}, {}]))
    assert "d.npy: can't be read" in run.error("score d.npy -m m.json")


FASTA = ">a first\nACGT\nNRGA\n>empty\n>é\nTT\n"
FASTQ = "@a first\nACGTNRGA\n+\nIIIIIIII\n@empty\n\n+\n\n@b\nTT\n+\nII\n"


@pytest.mark.parametrize(
    "content",
    [
        FASTA,
        FASTA.lower(),
        FASTA.replace("T", "U").replace("CG", "C G"),
        "\ufeff\n" + FASTA.replace("\n", "\r\n\r\n"),
        gzip.compress(FASTA[:12].encode(), mtime=0) + gzip.compress(FASTA[12:].encode(), mtime=0),
        FASTQ,
        FASTQ.replace("\n", "\r\n") + "\r\n\r\n",
    ],
)
def test_records(run, content):
    model = categorical()
    write("reads", content)
    scores = run("score reads -m m.json").scores
    last = "b" if "b" in scores else "é"
    assert scores == expected(model, a=[0, 1, 2, 3, -1, -1, 2, 0], empty=[], **{last: [3, 3]})


def test_a_letter_outside_the_alphabet(run, tiny_blocks):
    categorical()
    write("d.fa", f">a\nACGT\n>b\n{'A' * 300}E\n")
    assert "record 'b', letter 301: 'E' is not in the alphabet" in run.error("score d.fa -m m.json")
    write("d.fq", FASTQ[:-6])
    assert "d.fq, line" in run.error("score d.fq -m m.json")


def test_n_is_an_amino_acid(run):
    model = categorical(alphabet="ACDEFGHIKLMNPQRSTVWY")
    write("d.faa", ">p\nMNX*\n")
    assert run("score d.faa -m m.json").scores == expected(model, p=[10, 11, -1, -1])


def test_symbols_in_a_table(run):
    model = categorical(alphabet=["NA", "None", "3"])
    write("d.csv", 'region\nNA\nnone\n3.0\n""\n')
    assert run("score d.csv -m m.json --header 1").scores == expected(model, d=[0, 1, 2, -1])
    write("d.csv", "region\nNA\nEU\n")
    assert "row 3, column 'region': 'EU' is not in" in run.error("score d.csv -m m.json")


@pytest.mark.parametrize("content", [FASTQ.replace("\n", "\r"), FASTQ[:9], FASTQ + "@c\n"])
def test_a_faulty_fastq_file(run, content):
    categorical()
    write("d.fq", content)
    assert "d.fq, line" in run.error("score d.fq -m m.json")


def test_symbols_that_look_the_same_are_the_same(run):
    model = categorical(alphabet=["thé vert", "7"])
    write("d.csv", "n,drink\n1,the\u0301\u00a0vert\n2,07\n3,7\n")
    assert run("score d.csv -m m.json --columns drink").scores == expected(model, d=[0, 1, 1])


def test_a_row_of_units_is_no_observation(run):
    write("d.csv", "day,sky\ndays,\n1,sun\n2,rain\n3,sun\n")
    assert "row 2: 'days' is not a number" in run.error("fit d.csv --states 1 -o m.json")


def test_names_that_repeat_only_after_many_blocks(run, tiny_blocks):
    model = gaussian(columns=["x"])
    write("d.csv", "id,x\n" + "".join(f"s{n},{x}\n" for x in (1, 2) for n in range(900)))
    sequences = {f"s{n}": [1, 2] for n in range(900)}
    assert run("score d.csv -m m.json").scores == expected(model, **sequences)
