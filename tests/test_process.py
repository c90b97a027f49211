"""The library as a guest in a process: imports, signals, threads, forks and memory."""

import math
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from contract import FUNCTIONS, assert_identical
from problems import RAGGED, random_problem, repeated
from scipy import sparse

import hmmfast
from hmmfast import _process, _runtime
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.engine import GIVEN
from hmmfast._inference.request import Request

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


def test_signals_are_looked_for_within_one_step_of_many_draws():
    """This one step takes seconds, and Ctrl-C has to get in before all its paths are drawn."""
    n, calls = 200_000, []
    ring = sparse.csr_array(sparse.diags([0.5, 0.5, 0.5], [0, 1, 1 - n], shape=(n, n)))
    request = Request(
        "sample",
        Chain(np.full(n, 1 / n), ring),
        GIVEN,
        Batch(np.zeros((1, n))),
        1,
        np.full((20_000, 1), -2).T,
    )

    def handler(*_):
        calls.append(np.count_nonzero(request.output >= 0))
        if calls[-1]:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt):
            _runtime.kernels.run(request)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert 0 < calls[-1] < 20_000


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
@pytest.mark.parametrize("parent", ["torch", "numpy"])
def test_a_child_may_be_the_first_to_import(python, parent):
    """It shares PyTorch's OpenMP, whose threads are gone. Without that, it may start its own."""
    pytest.importorskip(parent)
    printed = python(
        parent,
        code="""
        import multiprocessing, sys, numpy as np

        def child():
            import hmmfast
            hmmfast.score([0.25] * 4, np.eye(4), np.zeros((2000, 100, 4)), n_threads=2)
            return hmmfast._runtime.thread_count(2) > 1, hmmfast._runtime.cpu.has_openmp()

        if sys.argv[1] == "torch":
            import torch
            torch.set_num_threads(2)
            torch.ones(4_000_000).exp().sum()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.apply_async(child).get(timeout=60))
        """,
    )
    has_threads, has_openmp = printed.split()
    assert has_threads == (has_openmp if parent == "numpy" else "False")


V1 = {"cpu.cfs_quota_us": "250000\n", "cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("kind", "root", "own", "files", "expected"),
    [
        ("cgroup2", "/", "/", {"cpu.max": ""}, math.inf),
        ("cgroup2", "/", "/", {"cpu.max": "max 100000\n"}, math.inf),
        ("cgroup2", "/", "/", {"cpu.max": "50000 0"}, math.inf),
        ("cgroup2", "/", "/", {"cpu.max": "50000 100000\n"}, 1),
        ("cgroup2", "/", "/a/b", {"a/b/cpu.max": "250000 100000", "c/cpu.max": "1 1"}, 3),
        ("cgroup2", "/", "/a/b", {"a/cpu.max": "2 1", "a/b/cpu.max": "max 1", "cpu.max": "4 1"}, 2),
        ("cgroup2", "/", "/../a", {"cpu.max": "4 1"}, 4),
        ("cgroup", "/", "/a:b", {f"a:b/{name}": text for name, text in V1.items()}, 3),
        ("cgroup", "/pod", "/pod/a", {f"a/{name}": text for name, text in V1.items()}, 3),
        ("cgroup", "/pod", "/pod", V1, 3),
        ("cgroup", "/", "/", V1 | {"cpu.cfs_quota_us": "-1"}, math.inf),
        ("cgroup", "/", "/", V1 | {"cpu.cfs_quota_us": ""}, math.inf),
    ],
)
def test_the_quota_of_a_cgroup(tmp_path, kind, root, own, files, expected):
    assert _process.cpu_quota(tmp_path) == math.inf
    for name, text in files.items():
        (path := tmp_path / "the groups" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    controllers = "cpu,cpuacct" if kind == "cgroup" else ""
    (tmp_path / "cgroup").write_text(f"3:cpuset:/c\n2:{controllers}:{own}\n")
    (tmp_path / "mountinfo").write_text(
        "20 1 8:1 / / rw - ext4 /dev/root rw\n"
        f"37 20 0:33 {root} {tmp_path}/the\\040groups rw shared:9 - {kind} none rw,{controllers}\n"
    )
    assert _process.cpu_quota(tmp_path) == expected


@linux_only
@pytest.mark.footprint
@pytest.mark.parametrize("spread", [1, 1000], ids=["scaled", "wide"])
def test_four_million_sparse_states_fit_in_six_gigabytes(python, spread, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each of its threads reserves memory
    python(
        spread,
        code="""
        import resource, sys, numpy as np, hmmfast
        from scipy import sparse

        resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9, 6 * 10**9))
        n = 4_000_000
        ring = sparse.csr_array(sparse.diags([0.5, 0.5, 0.5], [0, 1, 1 - n], shape=(n, n)))
        log_emit = np.random.default_rng(0).normal(0, int(sys.argv[1]), size=(4, n))
        for name in (
            "score", "forward", "backward", "filtered", "posteriors", "viterbi", "expected_counts",
            "best_paths", "sample_paths",
        ):
            getattr(hmmfast, name)(np.full(n, 1 / n), ring, log_emit)
        """,
    )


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


def test_pinning_by_openmp_costs_no_threads(python, monkeypatch):
    code = "from hmmfast import _runtime; print(_runtime.thread_count())"
    unpinned = python(code=code)
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    assert python(code=code) == unpinned
