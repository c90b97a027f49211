"""The library as a guest in a process: imports, signals, threads, forks and memory."""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from contract import FUNCTIONS, assert_identical
from problems import RAGGED, random_problem, repeated

import hmmfast
from hmmfast import _runtime

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's view of a process")


def test_the_functions_load_numpy_only(python):
    loaded = python(
        code="""
        import sys, hmmfast
        hmmfast.expected_counts([1.0], [[1.0]], [[0.0]])
        print(*sys.modules)
        """
    )
    assert not {"scipy", "sklearn", "matplotlib"} & set(loaded.split())


def test_an_instruction_set_can_be_forced(isa, python, monkeypatch):
    monkeypatch.setenv("HMMFAST_ISA", isa)
    shown = python(code="import hmmfast; hmmfast.show_config()")
    assert isa in shown
    assert hmmfast.__version__ in shown


def test_an_unknown_instruction_set_is_refused_with_the_choices(python, monkeypatch):
    monkeypatch.setenv("HMMFAST_ISA", "mmx")
    message = python(
        code="""
        try:
            import hmmfast
        except Exception as error:
            print(error)
        """
    )
    assert all(word in message for word in ("HMMFAST_ISA", "mmx", *_runtime.AVAILABLE))


def test_subnormals_survive_the_kernels(isa):
    random_problem(3, RAGGED).run("posteriors")
    assert np.float64(sys.float_info.min) / 4 > 0


@pytest.mark.parametrize(
    ("function", "n_sequences"),
    [
        ("score", 1),
        ("score", 4000),
        ("viterbi", 1),
        pytest.param("backward", 16, marks=pytest.mark.footprint),
        pytest.param("expected_counts", 1, marks=pytest.mark.footprint),
    ],
)
def test_ctrl_c_stops_a_call_within_a_second(function, n_sequences):
    problem = random_problem(1500, (1,))  # 9e11 multiply-adds in all: many seconds of work
    log_emit = np.broadcast_to(problem.log_emit, (n_sequences, 400_000 // n_sequences, 1500))
    delay = 0.4
    ctrl_c = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
    # A shell starts its background jobs with SIGINT ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    began = time.monotonic()
    ctrl_c.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            getattr(hmmfast, function)(problem.start, problem.trans, log_emit, n_threads=2)
    finally:
        ctrl_c.cancel()
        signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - began < delay + 1
    random_problem(3, RAGGED).check(function)


def test_calls_from_several_threads_keep_apart():
    problems = [repeated(random_problem(k, RAGGED), 10) for k in (2, 5, 17)]
    problems += [random_problem(3, (30_000,)), random_problem(4, (20,))]
    calls = [(problem, function) for problem in problems for function in FUNCTIONS]
    expected = [problem.run(function) for problem, function in calls]
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(problem.run, function) for problem, function in calls * 3]
    for future, result in zip(futures, expected * 3, strict=True):
        assert_identical(future.result(), result)


@linux_only
def test_a_forked_child_works_after_its_parent_used_threads(python):
    printed = python(
        code="""
        import multiprocessing, numpy as np, hmmfast

        def total(n_threads):
            log_emit = np.random.default_rng(0).normal(size=(2000, 100, 4))
            return hmmfast.score([0.25] * 4, np.eye(4), log_emit, n_threads=n_threads).sum()

        print(total(2))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.map_async(total, [None, 2]).get(timeout=20))
        """
    )
    parent, *children = printed.split()
    assert children == [parent, parent]


@linux_only
@pytest.mark.footprint
def test_a_failed_allocation_is_a_memory_error(python):
    printed = python(
        code="""
        import resource, numpy as np, hmmfast

        resource.setrlimit(resource.RLIMIT_AS, (2**34, 2**34))
        try:
            hmmfast.posteriors([0.5, 0.5], np.eye(2), np.broadcast_to(0.0, (2**31, 2)))
        except MemoryError:
            print(hmmfast.score([0.5, 0.5], np.eye(2), np.zeros((3, 2))))
        """
    )
    assert float(printed) == pytest.approx(0.0)


@linux_only
@pytest.mark.footprint
@pytest.mark.parametrize(
    ("function", "chain", "allowed_mb"),
    [
        ("score", "mixing", 16),
        ("score", "identity", 16),
        ("viterbi", "mixing", 256),
        ("viterbi", "identity", 256),
        ("expected_counts", "mixing", 256),
        ("expected_counts", "identity", 256),
    ],
)
def test_memory_beyond_input_and_output_is_bounded(python, function, chain, allowed_mb):
    """One lattice of these 5 million steps, or one copy of them as doubles, is 320 MB."""
    printed = python(
        function,
        chain,
        code="""
        import sys, pathlib, numpy as np, hmmfast

        def peak():
            status = pathlib.Path("/proc/self/status").read_text()
            return 1024 * int(status.partition("VmHWM:")[2].split()[0])

        function, chain = sys.argv[1:]
        trans = np.eye(8) if chain == "identity" else np.full((8, 8), 1 / 8)
        log_emit = np.tile(-np.arange(8, dtype=np.float32), (5_000_000, 1))
        before = peak()
        result = getattr(hmmfast, function)(np.full(8, 1 / 8), trans, log_emit, n_threads=2)
        print(peak() - before - (0 if function == "score" else result[-1].nbytes))
        """,
    )
    assert int(printed) < allowed_mb * 1e6
