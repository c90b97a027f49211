"""`hmmfast score` against the script that a user of hmmlearn would write, as whole processes."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from measure import best_time
from report import Finding

from hmmfast import hmm

N_SEQUENCES, N_STEPS, N_STATES = 200_000, 100, 4
PEERS = "Bio", "dnaio", "hmmlearn", "pandas", "pyarrow", "tqdm"
SCRIPT = """
import csv, sys
import numpy as np
from hmmlearn import hmm

data, model_file, output = sys.argv[1:]
if data.endswith(".parquet"):
    import pandas as pd
    model = hmm.GaussianHMM({n_states})
    groups = pd.read_parquet(data).groupby("id", sort=False)["x"]
    sequences = ((name, x.to_numpy()) for name, x in groups)
else:
    from Bio.SeqIO.FastaIO import SimpleFastaParser
    model = hmm.CategoricalHMM({n_states})
    codes = bytes.maketrans(b"ACGT", bytes(range(4)))
    sequences = (
        (name, np.frombuffer(text.encode().translate(codes), np.uint8))
        for name, text in SimpleFastaParser(open(data))
    )
for name, value in np.load(model_file).items():
    setattr(model, name, value)
with open(output, "w") as file:
    csv.writer(file).writerows((name, len(x), model.score(x[:, None])) for name, x in sequences)
"""


def write_parquet(path: Path, rng: np.random.Generator) -> tuple[object, dict]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    ids = np.arange(N_SEQUENCES).repeat(N_STEPS)
    pq.write_table(pa.table({"id": ids, "x": rng.normal(size=len(ids))}), path)
    model = hmm.GaussianHMM(N_STATES)
    model.columns_ = ["x"]
    return model, {"means_": rng.normal(size=(N_STATES, 1)), "covars_": np.ones((N_STATES, 1))}


def write_fasta(path: Path, rng: np.random.Generator) -> tuple[object, dict]:
    reads = rng.choice(np.frombuffer(b"ACGT", np.uint8), (N_SEQUENCES, N_STEPS))
    path.write_bytes(b"".join(b">read%d\n%s\n" % (n, x.tobytes()) for n, x in enumerate(reads)))
    model = hmm.CategoricalHMM(N_STATES)
    model.alphabet_ = list("ACGT")
    return model, {"emissionprob_": rng.dirichlet(np.ones(4), N_STATES)}


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, "-P", *map(str, arguments)], check=True, capture_output=True)


def against_scripts(seconds: float) -> Iterator[Finding]:
    if not all(map(find_spec, PEERS)):
        print(f"skipped: needs {', '.join(PEERS)}")
        return
    rng = np.random.default_rng(0)
    for suffix, write in ("parquet", write_parquet), ("fasta", write_fasta):
        with tempfile.TemporaryDirectory() as folder:
            names = f"data.{suffix}", "model.json", "model.npz", "ours.csv", "theirs.csv"
            data, our_model, their_model, ours, theirs = (Path(folder, name) for name in names)
            model, parameters = write(data, rng)
            parameters["startprob_"] = rng.dirichlet(np.ones(N_STATES))
            parameters["transmat_"] = rng.dirichlet(np.ones(N_STATES), N_STATES)
            for name, value in parameters.items():
                setattr(model, name, value)
            model.save(our_model)
            np.savez(their_model, **parameters)
            calls = (
                partial(python, "-m", "hmmfast", "score", data, "-m", our_model, "-o", ours),
                partial(python, "-c", SCRIPT.format(n_states=N_STATES), data, their_model, theirs),
            )
            our_time, their_time = (best_time(call, max(5, seconds)) for call in calls)
            read = partial(np.loadtxt, delimiter=",", usecols=(1, 2))
            np.testing.assert_allclose(read(ours, skiprows=1), read(theirs), rtol=1e-10)
            if suffix == "fasta":
                data.write_text(">one\nACGT\n")
                calls = calls[0], partial(python, "-c", "import hmmlearn.hmm")
                start, importing = (best_time(call, max(5, seconds)) for call in calls)
                yield Finding(
                    f"one record, in {start:.2f} s: × importing hmmlearn", importing / start, 2
                )
        what = f"hmmfast score, {suffix}, in {our_time:.2f} s: × a script with hmmlearn"
        yield Finding(what, their_time / our_time, 10)
