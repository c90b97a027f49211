"""Ten thousand calls, failing ones included, leave the heap and their arguments as they were."""

import ctypes
import gc
import sys
import warnings
from functools import partial
from pathlib import Path

import models
import numpy as np
import problems
import pytest
from contract import FUNCTIONS

import hmmfast

N_CALLS = 10_000


class MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (("counts", ctypes.c_size_t * 10),)


def heap_meter():
    """A function that gives the bytes which malloc has handed out, or None where there is none."""
    process = ctypes.CDLL(None)
    if sanitizer := getattr(process, "__sanitizer_get_current_allocated_bytes", None):
        sanitizer.restype = ctypes.c_size_t
        return sanitizer
    if mallinfo := getattr(process, "mallinfo2", None):
        mallinfo.restype = MallocInfo
        mapped, in_arenas = 4, 7
        return lambda: mallinfo().counts[mapped] + mallinfo().counts[in_arenas]
    return None


def refused(function, *arguments):
    try:
        function(*arguments)
    except ValueError:
        return
    raise AssertionError(f"{function} took bad input")


def spoiled(array, value=np.nan):
    array = array.astype(type(value))
    array.flat[array.size // 2] = value
    return array


def function_calls():
    dense = problems.random_problem(5, problems.SHORT)
    start, trans, log_emit, lengths = dense.start, dense.trans, dense.log_emit, dense.lengths
    moves = np.tile(trans, (len(log_emit), 1, 1))
    for name in (*FUNCTIONS, "best_paths", "sample_paths"):
        function = getattr(hmmfast, name)
        yield partial(function, start, trans, log_emit, lengths)
        yield partial(function, start, problems.as_sparse(dense).trans, dense.sequences)
        yield partial(function, start, moves, log_emit)
        # The kernels meet these two half-way, with their memory allocated.
        yield partial(refused, function, start, trans, spoiled(log_emit), lengths)
        yield partial(refused, function, start, spoiled(moves), log_emit)
        yield partial(refused, function, start, 2 * trans, log_emit)
        yield partial(refused, function, start, trans, log_emit, lengths + 1)
    long = problems.random_problem(2, (problems.LONG,))  # is cut into pieces, for two threads
    yield partial(hmmfast.score, long.start, long.trans, long.log_emit, n_threads=2)


def estimator_calls():
    for kind in ("Categorical", "Poisson", "Multinomial", "Gaussian diag", "GMM full"):
        model, X = models.by_hand(kind, n_iter=1), models.data(kind)
        bad = spoiled(X, -1 if X.dtype.kind == "i" else np.inf)
        yield from (partial(method, X) for method in (model.score, model.predict))
        yield partial(model.sample, 5)
        yield partial(refused, model.score, bad)
        yield partial(lambda kind, X: models.by_hand(kind, n_iter=1).fit(X), kind, X)


def measure():
    """The bytes, and the references to arguments, that the calls gain once caches are full."""
    warnings.simplefilter("ignore")
    calls, bytes_in_use = [*function_calls(), *estimator_calls()], heap_meter()
    watched = [a for call in calls for a in call.args if isinstance(a, np.ndarray | list)]

    def state_after(n_calls):
        for _ in range(-(-n_calls // len(calls))):
            for call in calls:
                call()
        gc.collect()
        sys._clear_type_cache()  # it keeps the names that were last looked up
        return np.array([bytes_in_use(), sum(map(sys.getrefcount, watched))])

    before = state_after(N_CALLS // 5)
    return state_after(N_CALLS) - before


@pytest.mark.skipif(heap_meter() is None, reason="needs glibc 2.33 or AddressSanitizer")
def test_ten_thousand_calls_leak_nothing(python, monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", "malloc")  # so that Python's objects count too
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")  # and freed blocks don't
    printed = python(
        Path(__file__).parent,
        code="""
        import sys
        sys.path.append(sys.argv[1])
        import test_leaks
        print(*test_leaks.measure())
        """,
    )
    gained_bytes, gained_references = map(int, printed.split())
    assert gained_references == 0
    assert gained_bytes < 2000  # a block of 32 bytes, lost by one kind of call, would be 3,600
