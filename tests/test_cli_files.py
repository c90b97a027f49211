"""Encodings, compression, pipes and folders; and where the output goes."""

import bz2
import gzip
import io
import lzma
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from command import categorical, expected, gaussian, write

import hmmfast
from hmmfast._model import json_file

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

PYTHON = [sys.executable, "-P"]
TABLE = "id,x\nTromsø,1.5\nTromsø,2\nSão,3\n"
SEQUENCES = {"Tromsø": [1.5, 2], "São": [3]}
SCORE = "-m m.json --sequence-column id"
PACKERS = {"gz": gzip, "bz2": bz2, "xz": lzma}
TREEBANK = (
    "#newdoc\n# note = a\n# note = b\n# no equals sign \n# text =\n"
    "1\tSão\t_\tPROPN\t_\tB=1|A=2\t_\t_\t_\t_\n# within\n1.1\tgo\t_\t_\t_\t_\t_\t_\t_\t_\n\n"
)


def pipe_in(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings(run, encoding):
    model = gaussian(columns=["x"])
    write("d.txt", TABLE.replace(",", "\t").replace("\n", "\r\n").encode(encoding))
    result = run(f"score d.txt {SCORE}")
    assert result.scores == expected(model, **SEQUENCES)
    assert ("read as Windows-1252" in result.err) == (encoding == "cp1252")
    model = categorical()
    write("d.fa", ">São\nAC\n".encode(encoding))
    assert run("score d.fa -m m.json").scores == expected(model, São=[0, 1])
    write("d.fq", "@a\nAC\n+\nII\n".encode(encoding))
    assert run("score d.fq -m m.json").scores == expected(model, a=[0, 1])


def test_another_encoding_can_be_named(run):
    model = gaussian(columns=["x"])
    write("d.csv", "id,x\nЮжный,1\n".encode("cp1251"))
    assert run(f"score d.csv {SCORE} --encoding cp1251").scores == expected(model, Южный=[1])
    for name in "klingon", "base64":
        assert "is unknown" in run.error(f"score d.csv {SCORE} --encoding {name}")


@pytest.mark.parametrize("size", range(12, 32, 2))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_sample_may_end_within_a_character(run, monkeypatch, encoding, size):
    monkeypatch.setattr("hmmfast._cli.readers.files._SAMPLE", size)
    model = gaussian(columns=["x"])
    write("d.csv", "id,x\né東😀é東😀,1\n".encode(encoding))
    assert run(f"score d.csv {SCORE}").scores == expected(model, **{"é東😀é東😀": [1]})


def test_an_accent_deep_in_a_file_is_never_garbled(run):
    gaussian(columns=["x"])
    text = "id,x\n" + f"{'a' * 100},1\n" * 11_000 + "São,2\n"
    write("d.csv", text)
    assert "São" in run(f"score d.csv {SCORE}").scores
    write("d.csv", text.encode("cp1252"))
    assert "row 11002: is not text in the expected" in run.error(f"score d.csv {SCORE}")
    assert "São" in run(f"score d.csv {SCORE} --encoding cp1252").scores


@pytest.mark.parametrize("suffix", PACKERS)
def test_compression_is_known_by_the_content(run, suffix):
    model, packer = gaussian(columns=["x"]), PACKERS[suffix]
    write("m.json", packer.compress(Path("m.json").read_bytes()))
    packed = packer.compress(TABLE.encode("utf-16"))
    for name, content in (f"d.csv.{suffix}", packed), ("d.csv", packed), (f"e.{suffix}", TABLE):
        write(name, content)
        assert run(f"score {name} {SCORE}").scores == expected(model, **SEQUENCES)
    run(f"score d.csv {SCORE} -o out.csv.{suffix}")
    written = packer.decompress(Path(f"out.csv.{suffix}").read_bytes())
    assert written.decode() == run(f"score d.csv {SCORE}").out


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_damaged_file_is_named(run, suffix):
    gaussian(columns=["x"])
    values = np.random.default_rng(0).integers(10**9, size=11_000)
    text = "id,x\n" + "".join(f"{'a' * 100},{value}\n" for value in values)
    packed = PACKERS[suffix].compress(text.encode())
    for content in packed[:-20], packed[:40] + bytes(50) + packed[90:]:
        write("d.csv", content)
        assert "error: d.csv" in run.error(f"score d.csv {SCORE}")
        with pytest.raises(ValueError, match=r"Cannot load d\.csv"):
            hmmfast.load("d.csv")


def test_the_limit_on_a_model_file_counts_what_it_unpacks_to(run, monkeypatch):
    gaussian()
    write("m.json.gz", gzip.compress(Path("m.json").read_bytes() + b" " * 10**5))
    assert hmmfast.load("m.json.gz").columns_ == ["x", "y"]
    monkeypatch.setattr(json_file, "MAX_BYTES", 10**4)
    with pytest.raises(ValueError, match="limit"):
        hmmfast.load("m.json.gz")


def test_standard_input(run, monkeypatch):
    model = gaussian(columns=["x"])
    pq.write_table(pa.table({"x": [1.5, 2]}), "d.parquet")
    for content in b"x\n1.5\n2\n", gzip.compress(Path("d.parquet").read_bytes()):
        pipe_in(monkeypatch, content)
        assert run("score - -m m.json").scores == expected(model, stdin=[1.5, 2])
    pipe_in(monkeypatch, b"x\n1.5\noops\n")
    assert "stdin, row 3" in run.error("score - -m m.json")


def test_a_named_pipe(run):
    model = gaussian(columns=["x"])
    os.mkfifo("d.csv")
    threading.Thread(target=write, args=("d.csv", TABLE), daemon=True).start()
    assert run(f"score d.csv {SCORE}").scores == expected(model, **SEQUENCES)


def test_tag_reads_a_pipe_and_copies_comments(run, monkeypatch):
    pipe_in(monkeypatch, TREEBANK.encode("cp1252"))
    run("tag - --train -o t.json")
    pipe_in(monkeypatch, TREEBANK.replace("PROPN", "_").encode())
    run("tag - -m t.json -o out.conllu")
    assert Path("out.conllu").read_bytes() == TREEBANK.encode()


def test_a_folder_of_parquet_files(run):
    model = gaussian(columns=["x"])
    write("d/_SUCCESS", "")
    write("d/.part-1.parquet", "")
    for n, values in (10, [3, 4]), (2, [0.5]), (3, pa.array([], pa.float64())):
        pq.write_table(pa.table({"x": values}), f"d/part-{n}.parquet")
    assert run("score d -m m.json").scores == expected(model, d=[0.5, 3, 4])
    assert "would become part of d" in run.error("score d -m m.json -o d/out.parquet")
    pq.write_table(pa.table({"y": [1]}), "d/part-4.parquet")
    assert "part-4.parquet: has the columns y, but" in run.error("score d -m m.json")
    write("e/d.csv", TABLE)
    assert "no .parquet files" in run.error("score e -m m.json")


def test_hive_partitions_are_columns_of_text(run):
    model = gaussian(columns=["x"])
    table = pa.table({"id": ["007", "a/b ø", "007"], "x": [1.5, 2, 3]})
    pq.write_to_dataset(table, "d", partition_cols=["id"])
    assert run(f"score d {SCORE}").scores == expected(model, **{"007": [1.5, 3], "a/b ø": [2]})


def test_a_wrapped_fastq_record_is_named_as_such(run):
    categorical()
    write("d.fq", "@a\nAC\n+\nII\n@b\nACGT\nAC\n+\nIIII\nII\n")
    assert "line 7: this record is wrapped" in run.error("score d.fq -m m.json")


def test_the_gaps_of_an_alignment_are_no_symbols(run):
    write("d.fa", ">a\nACGT--ACGTNACG-TTGCA\n>b\nAC-T..ACGTAACGTTTGCA\n")
    run("fit d.fa --states 1 -o m.json")
    assert hmmfast.load("m.json").alphabet_ == list("ACGT")


@pytest.mark.parametrize("form", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
def test_a_descriptor_is_appended_to(run, form):
    if not Path(form).parent.exists():
        pytest.skip("this system has no such names")
    gaussian(columns=["x"])
    write("d.csv", TABLE)
    write("log", "before\n")
    with Path("log").open("a") as log:
        Path("link").symlink_to(f"/dev/fd/{log.fileno()}")
        run(f"score d.csv {SCORE} -o {form.format(log.fileno())}")
        hmmfast.load("m.json").save(form.format(log.fileno()))
        log.write("after\n")
    scores, model = run(f"score d.csv {SCORE}").out, Path("m.json").read_text()
    assert Path("log").read_text() == f"before\n{scores}{model}after\n"


def test_a_process_with_an_ascii_locale_appends_and_imports_little(run):
    categorical()
    write("log", "before\n")
    words = ["-X", "importtime", "-m", "hmmfast", "score", "-", "-m", "m.json", "-o", "/dev/stdout"]
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with Path("log").open("a") as log:
        done = subprocess.run(
            [*PYTHON, *words], input=">é\nAC\n".encode(), stdout=log, stderr=subprocess.PIPE,
            env=ascii_only, check=True, timeout=60,
        )  # fmt: skip
    assert Path("log").read_bytes().startswith("before\nsequence,length,m\né,2,".encode())
    loaded = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    assert not loaded & {"pandas.core", "pyarrow.parquet", "dnaio", "tqdm"}


def test_printing_what_the_terminal_lacks(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "ascii"))
    monkeypatch.setattr("hmmfast._cli.info.run", lambda _: print("0 → 1 … ø"))
    run("info")
    assert stdout.buffer.getvalue() == b"0 -> 1 ... \\xf8\n"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_removes_the_unfinished_output(run, monkeypatch, stop):
    gaussian(columns=["x"])
    write("d.csv", TABLE)
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(stop))
    previous = signal.signal(stop, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit, match=str(128 + stop)):
            run(f"score d.csv {SCORE} -o out.csv")
        assert sorted(map(str, Path().iterdir())) == ["d.csv", "m.json"]
        signal.signal(stop, signal.SIG_IGN)  # as under nohup
        run(f"score d.csv {SCORE} -o out.csv")
    finally:
        signal.signal(stop, previous)
