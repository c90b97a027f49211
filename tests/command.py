"""What the tests of the command line share. Importing this skips them without the extra."""

import csv
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from hmmfast import hmm
from hmmfast._cli.main import main

for _name in ("charset_normalizer", "dnaio", "matplotlib", "pyarrow", "tqdm"):
    pytest.importorskip(_name)


class Result(NamedTuple):
    out: str
    err: str

    @property
    def rows(self):
        return list(csv.reader(io.StringIO(self.out)))[1:]

    @property
    def columns(self):
        header, *rows = csv.reader(io.StringIO(self.out))
        return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))

    @property
    def scores(self):
        return {name: (int(length), float(score)) for name, length, score, *_ in self.rows}


class Command:
    """Runs a command line in this process, in an empty folder."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line, status=0):
        found = main(line.split())
        result = Result(*self._capsys.readouterr())
        assert found == status, result.err
        return result

    def error(self, line):
        """The message of a failure, which must be the last line and leave no file behind."""
        before = sorted(Path().rglob("*"))
        *notes, message = self(line, 1).err.splitlines()
        assert message.startswith("hmmfast: error: ")
        assert not any("error" in note for note in notes)
        assert sorted(Path().rglob("*")) == before
        return message


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def table(**columns):
    rows = zip(*columns.values(), strict=True)
    write("d.csv", "\n".join(",".join(map(str, row)) for row in [columns, *rows]))


def _saved(path, model, **attributes):
    model.startprob_, model.transmat_ = np.array([0.6, 0.4]), np.array([[0.9, 0.1], [0.2, 0.8]])
    for name, value in attributes.items():
        setattr(model, name, value)
    Path(path).parent.mkdir(exist_ok=True)
    model.save(path)
    model.missing = "marginalize"
    return model


def gaussian(path="m.json", columns=("x", "y"), **attributes):
    width = len(columns or "xy")
    emissions = {"means_": np.array([[0.0, 1], [3, 2]])[:, :width], "covars_": np.ones((2, width))}
    return _saved(path, hmm.GaussianHMM(2), columns_=columns, **emissions | attributes)


def categorical(path="m.json", alphabet="ACGT", **attributes):
    table = np.arange(1.0, len(alphabet) + 1) / sum(range(len(alphabet) + 1))
    emissions = {"emissionprob_": np.array([table, table[::-1]]), "alphabet_": list(alphabet)}
    return _saved(path, hmm.CategoricalHMM(2), **emissions | attributes)


def expected(model, **sequences):
    """What `Result.scores` should be."""
    arrays = {name: np.reshape(x, (len(x), -1 if len(x) else 1)) for name, x in sequences.items()}
    return {name: (len(x), pytest.approx(model.score(x), rel=1e-11)) for name, x in arrays.items()}
