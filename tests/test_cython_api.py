"""An outside extension, compiled against the installed package, calls hmmfast.cython_api."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from oracles import by_recursion, log_of, path_log_prob
from problems import RAGGED, SHORT, left_to_right, log_weights, random_problem, with_dead_step

import hmmfast
from hmmfast._kernels import cpu
from hmmfast.cython_api import Status

TESTS = Path(__file__).parent
NAMES = ["score", "posteriors", "viterbi"]
PROBLEMS = {
    "one state": lambda: random_problem(1, SHORT),
    "ragged": lambda: random_problem(5, RAGGED),
    "many states": lambda: random_problem(70, SHORT),
    "long": lambda: random_problem(3, [20_000]),
    "left to right": lambda: left_to_right(40, RAGGED),
    "log-weights": lambda: log_weights(6, RAGGED, 300),
    "impossible": lambda: with_dead_step(random_problem(4, RAGGED), (3, 70)),
    "no steps": lambda: random_problem(2, [0, 0]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the test's extension and the manual's are built, as the manual says to."""
    pytest.importorskip("Cython")
    folder = tmp_path_factory.mktemp("extensions")
    shutil.copy(TESTS / "outside_extension.pyx", folder)
    page = (TESTS.parent / "docs" / "backends.md").read_text("utf-8")
    (folder / "scoring.pyx").write_text(re.search("```cython\n(.*?)```", page, re.DOTALL)[1])
    openmp = "-fopenmp" if cpu.has_openmp() else ""
    done = subprocess.run(
        [sys.executable, "-m", "Cython.Build.Cythonize", "-i", "*.pyx"],
        cwd=folder,
        env=os.environ | {"CFLAGS": f"-O0 {openmp}", "LDFLAGS": openmp},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.fixture
def outside(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    return importlib.import_module("outside_extension")


def arguments_for(name, problem):
    """In the order of the call. The outputs start as rubbish, so that each must be written."""
    log_emit = np.concatenate(problem.sequences)
    return {
        "start": problem.start,
        "trans": problem.trans,
        "log_emit": log_emit,
        "lengths": np.array([len(rows) for rows in problem.sequences], np.int64),
        "n_sequences": len(problem.sequences),
        "n_states": len(problem.start),
        "is_log": problem.log,
        "log_prob": np.full(len(problem.sequences), np.nan),
        "output": np.full(len(log_emit), 99) if name == "viterbi" else log_emit * np.nan,
    }


def call(outside, name, arguments):
    values = (x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments.values())
    return outside.call(name, *values)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kind", PROBLEMS)
def test_results_are_the_reference(outside, kind, name):
    problem = PROBLEMS[kind]()
    arguments = arguments_for(name, problem)
    assert call(outside, name, arguments) == Status.OK
    chain = [x if problem.log else log_of(x) for x in (problem.start, problem.trans)]
    outputs = np.split(arguments["output"], arguments["lengths"].cumsum()[:-1])
    for rows, log_prob, output in zip(
        problem.sequences, arguments["log_prob"], outputs, strict=True
    ):
        truth = by_recursion(*chain, rows)
        expected = truth.best_log_prob if name == "viterbi" else truth.log_prob
        assert log_prob == pytest.approx(expected, rel=1e-10)
        if name == "posteriors":
            np.testing.assert_allclose(output, truth.posteriors, rtol=0, atol=1e-9)
        elif name == "viterbi" and expected == -np.inf:
            assert (output == -1).all()
        elif name == "viterbi":
            assert path_log_prob(*chain, rows, output) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("name", NAMES)
def test_negative_rounding_is_zero(outside, name):
    problem = left_to_right(4, RAGGED)
    exact, rounded = arguments_for(name, problem), arguments_for(name, problem)
    for key in ("start", "trans"):
        rounded[key] = np.where(exact[key] == 0, -7e-17, exact[key])
    assert call(outside, name, exact) == call(outside, name, rounded) == Status.OK
    for key in ("log_prob", "output"):
        np.testing.assert_array_equal(rounded[key], exact[key])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("change", "status"),
    [
        *[({key: 0}, Status.BAD_SIZES) for key in ("start", "trans", "log_emit", "lengths")],
        ({"log_prob": 0}, Status.BAD_SIZES),
        ({"n_states": 0}, Status.BAD_SIZES),
        ({"n_states": 16_385}, Status.BAD_SIZES),
        ({"n_sequences": -1}, Status.BAD_SIZES),
        ({"n_sequences": 0}, Status.OK),
        ({"lengths": np.array([4, -1])}, Status.BAD_SIZES),
        ({"lengths": np.array([2**62, 2**62])}, Status.BAD_SIZES),
        ({"start": np.array([0.5, 0.6])}, Status.BAD_START),
        ({"start": np.array([0, np.inf]), "is_log": True}, Status.BAD_START),
        ({"trans": np.array([[1.5, -0.5], [0, 1]])}, Status.BAD_TRANS),
        ({"trans": np.array([[0, 0], [0, np.nan]]), "is_log": True}, Status.BAD_TRANS),
        ({"log_emit": np.array([0, 0, 0, 0, 0, np.nan])}, Status.BAD_LOG_EMIT),
        ({"log_emit": np.array([-np.inf, -np.inf, np.inf, 0, 0, 0])}, Status.BAD_LOG_EMIT),
    ],
)
def test_bad_input_gets_its_status(outside, name, change, status):
    assert call(outside, name, arguments_for(name, random_problem(2, [2, 1])) | change) == status


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_missing_output_is_refused(outside, name):
    arguments = arguments_for(name, random_problem(2, [3])) | {"output": 0}
    assert call(outside, name, arguments) == Status.BAD_SIZES


@pytest.mark.parametrize("n_states", [3, 20])
def test_calls_from_a_prange_do_not_disturb_each_other(outside, n_states):
    rng = np.random.default_rng(0)
    start, trans = np.eye(n_states)[0], rng.dirichlet(np.ones(n_states), (400, n_states))
    log_emit = rng.normal(size=(400, 150, n_states))
    log_emit[7, 100, 1] = np.nan
    log_probs, probs = np.empty((400, 3)), np.empty_like(log_emit)
    paths, threads = np.empty((400, 150), np.int64), np.empty(400, np.intc)
    assert outside.in_parallel(start, trans, log_emit, log_probs, probs, paths, threads) == 3
    assert len(set(threads)) == (4 if cpu.has_openmp() else 1)
    for n in set(range(400)) - {7}:
        log_prob, expected = hmmfast.posteriors(start, trans[n], log_emit[n])
        best = hmmfast.viterbi(start, trans[n], log_emit[n])
        np.testing.assert_allclose(log_probs[n], [log_prob, log_prob, best.log_prob], rtol=1e-12)
        np.testing.assert_allclose(probs[n], expected, rtol=0, atol=1e-12)
        np.testing.assert_array_equal(paths[n], best.path)


def test_the_manuals_extension_needs_no_other_import(folder, python, monkeypatch, isa):
    monkeypatch.setenv("HMMFAST_ISA", isa)
    code = """
        import sys
        sys.path.insert(0, sys.argv[1])
        import numpy as np
        from scoring import score_each
        trans = np.array([[[0.9, 0.1], [0, 1]], [[0.3, 0.7], [1, 0]]])
        print(*np.exp(score_each(np.eye(2)[0], trans, np.log([[1, 1], [0.5, 0.25]]))).round(12))
    """
    assert python(folder, code=code) == "0.475 0.325\n"
