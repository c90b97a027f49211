"""The subcommands, their outputs, and the command as a process."""

import gzip
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from command import categorical, expected, gaussian, table, write
from scipy import sparse
from textbooks import EARTHQUAKES

import hmmfast
from hmmfast import hmm

pq = pytest.importorskip("pyarrow.parquet")
COMMAND = [sys.executable, "-P", "-m", "hmmfast"]


def test_models_with_one_stem_and_other_alphabets(run):
    first, second = categorical("a/m.json", "xyz"), categorical("b/m.json", "wyx")
    write("d.fa", ">1\nxyx\n>2\nzz\n>3\nw\n>4\nwz\n")
    result = run("score d.fa -m a/m.json -m b/m.json")
    assert result.out.startswith("sequence,length,a/m,b/m,best\n")
    scores = first.score([[0], [1], [0]]), second.score([[2], [1], [2]])
    assert list(map(float, result.rows[0][2:4])) == pytest.approx(scores)
    assert [row[4] for row in result.rows[1:]] == ["a/m", "b/m", ""]
    assert result.rows[3][2:4] == ["-inf", "-inf"]
    assert "given twice" in run.error("score d.fa -m a/m.json -m a/m.json")


def test_each_model_gets_its_own_order_of_columns(run):
    model = gaussian("xy.json"), gaussian("best.json", ["Y", "X"])
    table(x=[1], y=[5])
    for options in "", "--columns y,x":
        result = run(f"score d.csv -m xy.json -m best.json {options}")
        assert result.out.startswith("sequence,length,xy,best.json,best\n")
        scores = model[0].score([[1, 5]]), model[1].score([[5, 1]])
        assert list(map(float, result.rows[0][2:4])) == pytest.approx(scores)
    gaussian("other.json", ["x", "z"])
    assert "can't be compared" in run.error("score d.csv -m xy.json -m other.json")


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_long_sequence_is_exact_when_a_state_sinks_and_returns(run, tiny_blocks, form):
    table = np.array([[0.9, 0.1], [0.1, 0.9]])
    chain = {"startprob_": np.array([1.0, 0]), "transmat_": form([[0.9, 0.1], [0, 1]])}
    categorical(alphabet="ab", emissionprob_=table, **chain)
    write("d.fa", f">s\na{'b' * 400}{'a' * 1000}\n")
    assert run("score d.fa -m m.json").scores == {"s": (1401, pytest.approx(-1173.99064905007))}
    assert run("decode d.fa -m m.json").rows == [["s", "0", "1401", "0"]]


@pytest.mark.parametrize("row", [0, 44, 45, 100, 599])
def test_an_outlier_in_a_long_sequence_costs_its_neighbours_nothing(run, tiny_blocks, row):
    model = gaussian(columns=["x"], covars_=np.array([[1.0], [2.25]]))
    x = np.random.default_rng(0).normal(3 * (np.arange(600) // 7 % 2))
    x[row], x[300] = 999999999, np.nan
    table(x=x)
    assert run("score d.csv -m m.json").scores == expected(model, d=x)
    runs = np.array([line[1:] for line in run("decode d.csv -m m.json").rows], int)
    np.testing.assert_array_equal(runs[:, 2].repeat(runs[:, 1] - runs[:, 0]), model.predict(x))


def test_impossible_sequences_are_marked_and_counted(run, tiny_blocks):
    categorical(alphabet="abc", emissionprob_=np.array([[1.0, 0, 0], [0, 1, 0]]))
    write("d.fa", f">x\nac\n>long\n{'ab' * 200}c{'a' * 200}\n>empty\n>=y\naab\n")
    assert "2 impossible sequences" in run("decode d.fa -m m.json -o out.bed").err
    bed = "x\t0\t2\t-1\nlong\t0\t601\t-1\n=y\t0\t2\t0\n=y\t2\t3\t1\n"
    assert Path("out.bed").read_text() == bed
    assert run("score d.fa -m m.json").scores["long"] == (601, -np.inf)


def test_outputs(run):
    model = gaussian(columns=["x"])
    write("d.csv", 'id,x\n=1+1,1\n"a,""b""",2\n-3,3\n@x,4\n')
    line = "score d.csv -m m.json --sequence-column id"
    result = run(line)
    assert list(result.scores) == ["'=1+1", 'a,"b"', "-3", "'@x"]
    for name in "out.csv.gz", "out.parquet":
        assert run(f"{line} -o {name}").out == ""
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == result.out
    first = {"sequence": "=1+1", "length": 1, "m": model.score([[1]])}
    assert pq.read_table("out.parquet").to_pylist()[0] == first
    assert "not .xlsx" in run.error(f"{line} -o out.xlsx")


def test_nothing_is_lost(run, tiny_blocks):
    gaussian(columns=["x"])
    table(id=range(2000), x=[*range(1999), "oops"])
    os.link("d.csv", "link.csv")
    write("old.parquet", "old")
    for output in "d.csv", "link.csv", "m.json":
        assert "already in use" in run.error(f"decode d.csv -m m.json -o {output}")
    assert "already in use" in run.error("fit d.csv --states 2 -o d.csv")
    assert "row 2001" in run.error("score d.csv -m m.json --sequence-column id -o old.parquet")
    assert Path("old.parquet").read_text() == "old"
    assert "gone.csv: No such file" in run.error("score gone.csv -m m.json")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "line",
    [
        "score d.csv -m m.json -o out.csv",
        "score d.csv -m m.json -o out.parquet",
        "decode d.csv -m m.json --plot out.png",
        "fit d.csv --states 1 -o out.json",
    ],
)
def test_a_full_disk_is_reported_with_the_file_s_name(run, line):
    gaussian()
    write("d.csv", "x,y\n1.5,2\n0.5,7\n3,1\n")
    Path(name := line.split()[-1]).symlink_to("/dev/full")
    assert f"{name}: No space left" in run.error(line)


def test_fit_refuses_two_columns_of_one_name_at_once(run):
    write("d.csv", "x,x\n1.5,2\n0.5,7\n3,1\n")
    assert "d.csv: has more than one column 'x'" in run.error("fit d.csv --states 1 -o m.json")


def test_the_plot_shows_each_state_where_it_is(run, tiny_blocks):
    from matplotlib.image import imread

    gaussian(columns=["x"])
    table(id=["$a_$"] * 9000, x=[0] * 6000 + [3] * 3000)
    run("decode d.csv -m m.json --plot p.png")
    picture = imread("p.png")
    red, _, blue, _ = picture[len(picture) // 2].T
    assert (blue > red + 0.1).sum() / (red > blue + 0.1).sum() == pytest.approx(2, rel=0.05)


STATES = np.arange(600) // 50 % 2


def test_fit_leaves_out_what_is_no_observation_and_chooses_by_bic(run):
    x = np.random.default_rng(0).normal(5 * STATES)
    steps = np.arange(600)
    labels = {"seq": steps // 200, "speaker": steps // 400, "k": steps % 200, "note": ["ok"] * 600}
    table(**{"": steps}, when=np.datetime64("2020-01-01") + steps, **labels, state=STATES, x=x)
    result = run("fit d.csv --states 1-3 --starts 3 -o m.json")
    assert "3 sequences, 600 steps of x: gaussian" in result.err
    assert "speaker (constant in each sequence)" in result.err
    assert [line.endswith("saved") for line in result.out.splitlines()[1:]] == [False, True, False]
    model = hmmfast.load("m.json")
    assert model.columns_ == ["x"]
    assert sorted(model.means_[:, 0]) == pytest.approx([0, 5], abs=0.2)
    sequences = dict(zip("012", x.reshape(3, 200), strict=True))
    assert run("score d.csv -m m.json").scores == expected(model, **sequences)


@pytest.mark.parametrize(
    ("draw", "options", "kind", "alphabet"),
    [
        (lambda rng: rng.poisson(4 + 20 * STATES), "", "Poisson", None),
        (lambda rng: rng.integers(1, 4 + 3 * STATES), "", "Categorical", list("123456")),
        (lambda rng: rng.normal(500 + 40 * STATES, 4).round(), "", "Gaussian", None),
        (lambda rng: rng.choice(["rain", "sun", "NA"], 600), "", "Categorical", ["rain", "sun"]),
        (lambda rng: rng.choice(list("ACGTacgtN"), 600), "", "Categorical", list("ACGT")),
        (lambda rng: rng.normal(STATES), "--emission gmm", "GMM", None),
        (lambda rng: rng.poisson(4, 600), "--emission multinomial", "Multinomial", None),
    ],
)
def test_fit_picks_the_family(run, draw, options, kind, alphabet):
    values = draw(np.random.default_rng(0))
    table(year=range(600), v=values, **({"w": 20 - values} if kind == "Multinomial" else {}))
    run(f"fit d.csv --states 2 --starts 2 -o m.json {options}")
    assert getattr(hmmfast.load("m.json"), "alphabet_", None) == alphabet
    assert run("info m.json").out.startswith(f"{kind}HMM with 2 states")
    assert -np.inf < run("score d.csv -m m.json").scores["d"][1] < 0


@pytest.mark.parametrize(("option", "n_init"), [("", "auto"), ("--starts 3", 3)])
def test_fit_is_the_library_s(run, option, n_init):
    x = np.random.default_rng(0).normal(5 * STATES)
    table(x=x)
    run(f"fit d.csv --states 2 --seed 4 -o m.json {option}")
    saved, own = hmmfast.load("m.json"), hmm.GaussianHMM(2, random_state=4, n_init=n_init).fit(x)
    assert saved.n_init == n_init
    np.testing.assert_array_equal(saved.means_, own.means_)


def test_a_collapsed_fit_does_not_win(run):
    x = np.random.default_rng(0).normal(size=600)
    table(x=np.where(STATES, 4.0, x))
    with warnings.catch_warnings(action="ignore"):  # as under -W ignore
        sound, collapsed = run("fit d.csv --states 1-2 -o m.json").out.splitlines()[1:]
    assert sound.endswith("saved")
    assert collapsed.endswith("collapsed")
    assert float(collapsed.split()[3]) < float(sound.split()[3])


def test_fit_refuses_what_it_cannot_use(run):
    table(x=[1, 2.5, "?", 4], y=[1, 2.5, 1, 7])
    assert "row 4, column 'x'" in run.error("fit d.csv --states 2 -o m.json")
    line = "fit d.csv --columns y -o m.json"
    assert "row 3, column 'y': 2.5 is not a" in run.error(f"{line} --states 2 --emission poisson")
    assert "4 steps can't train 5 states" in run.error(f"{line} --states 5")


def test_fit_finds_the_published_model_of_earthquakes(run):
    rows = enumerate(EARTHQUAKES[:, 0], 1900)
    write("d.csv", "year,count\n" + "".join(f"{year},{count}\n" for year, count in rows))
    run("fit d.csv --states 3 -o m.json")
    rates = sorted(hmmfast.load("m.json").lambdas_[:, 0])
    assert rates == pytest.approx([13.134, 19.713, 29.710], abs=0.02)  # Zucchini and MacDonald


def token(number, word, tag):
    return f"{number}\t{word}\t_\t{tag}\t_\tB=1|A=2\t_\t_\t_\t_\n"


def test_tag(run):
    first = token(1, "dogs", "NOUN") + token("2-3", "bark.", "_") + token(2, "bark", "VERB")
    treebank = f"# text = x\n{first}{token(3, '.', 'PUNCT')}\n{token(1, 'U.S.', 'PROPN')}\n"
    write("t.conllu", treebank)
    assert "4 tags from 4 words" in run("tag t.conllu --train -o t.json").err
    assert run("info t.json").out.startswith("Tagger with 4 tags")
    write("text.txt", "\ufeffdogs bark.\r\n\r\nU.S.")
    tagged = "1,1,dogs,NOUN\n1,2,bark,VERB\n1,3,.,PUNCT\n2,1,U.S.,PROPN\n"
    assert run("tag text.txt -m t.json").out == f"sentence,position,word,tag\n{tagged}"
    write("u.conllu", treebank.replace("VERB", "NOUN"))
    assert "75.00% of 4 tags" in run("tag u.conllu -m t.json -o out.conllu").err
    assert Path("out.conllu").read_text() == treebank
    assert "line 1: 'dogs' has no xpos" in run.error("tag t.conllu --train --tags xpos -o x.json")
    write("u.conllu", treebank.replace("\n\n", "\n"))
    assert "empty line missing" in run.error("tag u.conllu -m t.json")
    assert "is a tagger" in run.error("score text.txt -m t.json")


def test_tag_knows_a_word_whose_accent_is_a_separate_character(run):
    pairs = [("thé", "NOUN"), ("U.É.", "PROPN"), *[("the\u0301e", "DET"), ("the", "DET")] * 3]
    write("t.conllu", "".join(token(1, word, tag) + "\n" for word, tag in pairs))
    run("tag t.conllu --train -o t.json")
    words = ["the\u0301", "U.E\u0301.", "the\u0301e"]
    write("text.txt", "\n".join(words))
    found = [row[2:] for row in run("tag text.txt -m t.json").rows]
    assert found == [[*pair] for pair in zip(words, ["NOUN", "PROPN", "DET"], strict=True)]


def test_help_loads_no_reader_and_no_scikit_learn():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "hmmfast._cli.arguments" in loaded
    assert not loaded & {"sklearn", "scipy", "pyarrow", "dnaio", "conllu", "matplotlib"}


def test_a_missing_extra_gives_the_install_command():
    code = "import sys; sys.modules['pyarrow'] = None; from hmmfast._cli.main import main; main()"
    command = [*COMMAND[:2], "-c", code, "score", "d.csv", "-m", "m.json"]
    message = subprocess.run(command, capture_output=True, text=True).stderr
    assert message.endswith('pip install "hmmfast[cli]"\n')


def test_a_closed_pipe_ends_it_quietly(run):
    gaussian(columns=["x"])
    table(id=range(300_000), x=[1] * 300_000)
    command = [*COMMAND, "score", "d.csv", "-m", "m.json", "--sequence-column", "id"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"sequence,length,m\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 0)
