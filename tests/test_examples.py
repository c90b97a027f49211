"""The examples, run as a user would run them."""

import gzip
import re
import runpy
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr()

    return run


def test_two_states_find_the_vowels(example):
    printed = example("vowels.py").out
    assert set("aeiou") <= set(re.search("vowels: (.*)", printed)[1])
    assert set("bcdflmnrst") <= set(re.search("consonants: (.*)", printed)[1])
    assert "million letters per second" in printed


def bases(n, gc_share):
    shares = np.array([1 - gc_share, gc_share, gc_share, 1 - gc_share]) / 2
    return "".join(np.random.default_rng(n).choice(list("ACGT"), n, p=shares))


@pytest.mark.parametrize(("name", "opener"), [("two.fa", open), ("two.fa.gz", gzip.open)])
def test_gc_regions_keep_their_places_past_masked_and_unknown_bases(
    example, tmp_path, name, opener
):
    first = bases(3000, 0.25) + "N" * 500 + bases(1000, 0.25).lower() + bases(2000, 0.75)
    with opener(tmp_path / name, "wt") as file:
        file.write(f">one a remark\n{textwrap.fill(first)}\n>gap\nNNNN\n>two\n{bases(900, 0.75)}\n")
    rows = [line.split("\t") for line in example("gc_content.py", name).out.splitlines()]
    assert [(record, int(start), int(end), kind) for record, start, end, kind in rows] == [
        ("one", 0, 3000, "AT-rich"),
        ("one", 3500, pytest.approx(4500, abs=20), "AT-rich"),
        ("one", pytest.approx(4500, abs=20), 6500, "GC-rich"),
        ("two", 0, 900, "GC-rich"),
    ]
    assert (tmp_path / "gc_content.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("text", "message"),
    [(">protein\nMKQL\n", "protein has 'Q' for base 3"), ("", "no bases"), ("ACGT\n", "line 1")],
)
def test_what_is_not_dna_is_refused(example, tmp_path, text, message):
    (tmp_path / "bad.fa").write_text(text)
    with pytest.raises(SystemExit, match=message):
        example("gc_content.py", "bad.fa")


def test_phage_lambda_reaches_the_known_optimum(example, shared_data):
    summary = example("gc_content.py", shared_data / "lambda_phage.fa.gz").err
    # The maximum is -66678.07, of which the start's pseudo-observation gives up a little.
    assert -66678.6 < float(re.search(r"log-likelihood (\S+)", summary)[1]) < -66678.06
    assert summary.count("self-transition 0.999") == 2


def test_market_regimes(example, tmp_path):
    pytest.importorskip("pandas")
    returns = np.random.default_rng(0).normal(size=1200) * np.tile([1, 3], 3).repeat(200) / 100
    cells = ["" if day % 50 == 0 else value for day, value in enumerate(returns)]
    (tmp_path / "r.csv").write_text(
        "day,return\n" + "".join(map("{},{}\n".format, range(1200), cells))
    )
    with pytest.raises(SystemExit, match=r"are \['day', 'return'\]; --column"):
        example("market_regimes.py", "r.csv")
    printed = example("market_regimes.py", "r.csv", "--column", "return").out
    deviations = [float(found) for found in re.findall(r"deviation ([\d.]+)", printed)]
    assert deviations == pytest.approx([0.01, 0.03], rel=0.1)
    assert (tmp_path / "regimes.png").read_bytes().startswith(b"\x89PNG")

    clean, total = (tmp_path / "r.csv").read_text(), sum(filter(None, cells))
    (tmp_path / "r.csv").write_text(f"{clean}Total:,{total:.2f}\naverage,0.001\n")
    assert example("market_regimes.py", "r.csv", "--column", "return").out == printed
    (tmp_path / "r.csv").write_text(f"{clean},{total}\n")
    with pytest.raises(SystemExit, match="last row is the sum"):
        example("market_regimes.py", "r.csv", "--column", "return")
