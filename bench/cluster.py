"""An EM iteration on two one-thread Dask workers, against two threads in one process."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from report import Finding

from hmmfast import hmm
from hmmfast.base import ConvergenceMonitor

N_STEPS, N_PARTITIONS, N_ITERATIONS = 100, 8, 5


class Stopwatch(ConvergenceMonitor):
    """Notes when each iteration ends, which leaves out loading the data and initialising."""

    def __init__(self) -> None:
        super().__init__(-np.inf, N_ITERATIONS, verbose=False)
        self.ends: list[float] = []

    def report(self, log_prob: float) -> None:
        super().report(log_prob)
        self.ends.append(time.perf_counter())


def iteration(model: hmm.BaseHMM, fit: Callable) -> tuple[float, float]:
    """The seconds of the quickest iteration, and the last log-likelihood."""
    model.n_iter, model.monitor_ = N_ITERATIONS, Stopwatch()
    fit(model)
    return np.diff(model.monitor_.ends).min(), model.monitor_.history[-1]


def sequences(seed: int, n: int, symbols: bool) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    if symbols:
        return list(rng.integers(32, size=(n, N_STEPS, 1), dtype=np.uint8))
    return list(rng.standard_normal((n, N_STEPS, 13), np.float32))


def against_threads() -> Iterator[Finding]:
    if not find_spec("distributed"):
        print("skipped: needs hmmfast[dask]")
        return
    from dask import bag
    from distributed import Client

    import hmmfast.dask

    cases = {
        "categorical, 32 states": (partial(hmm.CategoricalHMM, 32), True),
        "gaussian13, 64 states": (partial(hmm.GaussianHMM, 64), False),
    }
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **loopback):
        for what, (new_model, symbols) in cases.items():

            def on_threads(X: list, new_model: Callable = new_model) -> tuple[float, float]:
                return iteration(new_model(random_state=0, n_threads=2), lambda m: m.fit(X))

            # As many sequences as make an iteration on two threads last a second.
            n = int(2000 / on_threads(sequences(0, 2000, symbols))[0] / N_PARTITIONS) + 1
            make = partial(sequences, n=n, symbols=symbols)
            threads, expected = on_threads([X for seed in range(N_PARTITIONS) for X in make(seed)])
            data = bag.range(N_PARTITIONS, N_PARTITIONS).map(make).flatten()
            workers, found = iteration(
                new_model(random_state=0), partial(hmmfast.dask.fit, data=data)
            )
            np.testing.assert_allclose(found, expected, 1e-9)
            title = f"EM on two Dask workers over two threads ({threads:.1f} s), {what}"
            yield Finding(title, workers / threads, 1.5, at_most=True)
