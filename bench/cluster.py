"""Two one-thread Dask workers: EM against two threads in one process, and the cost of a search."""

import copy
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
from report import Finding

from hmmfast import hmm

N_STEPS, N_PARTITIONS, N_ITERATIONS = 100, 8, 5


def timed(fit: Callable, model: hmm.BaseHMM) -> float:
    begin = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        fit(model)
    return time.perf_counter() - begin


def iteration(start: hmm.BaseHMM, fit: Callable) -> tuple[float, float]:
    """The seconds per iteration, and the last log-likelihood.

    The difference between a long fit and a short one leaves out loading the data.
    """
    seconds = []
    for n_iter in 1, 1 + N_ITERATIONS:
        models = [copy.deepcopy(start) for _ in range(2)]
        for model in models:
            model.set_params(init_params="", n_iter=n_iter, tol=-np.inf)
        seconds.append(min(timed(fit, model) for model in models))
    return (seconds[1] - seconds[0]) / N_ITERATIONS, model.monitor_.history[-1]


def sequences(seed: int, n: int, symbols: bool) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    if symbols:
        return list(rng.integers(32, size=(n, N_STEPS, 1), dtype=np.uint8))
    return list(rng.standard_normal((n, N_STEPS, 13), np.float32))


def levels(seed: int) -> list[np.ndarray]:
    """A million rows about five levels that overlap, each of which lasts 20 steps."""
    rng = np.random.default_rng(seed)
    return list(rng.normal(2.0 * rng.integers(5, size=(1000, 50, 1)).repeat(20, axis=1)))


def against_threads() -> Iterator[Finding]:
    if not find_spec("distributed"):
        print("skipped: needs hmmfast[dask]")
        return
    from dask import bag
    from distributed import Client

    import hmmfast.dask

    def on_threads(start: hmm.BaseHMM, X: list) -> tuple[float, float]:
        return iteration(start, lambda model: model.set_params(n_threads=2).fit(X))

    def spread(make: Callable) -> Callable:
        data = bag.range(N_PARTITIONS, N_PARTITIONS).map(make).flatten().persist()
        data.count().compute()
        return partial(hmmfast.dask.fit, data=data)

    cases = {
        "categorical, 32 states": (partial(hmm.CategoricalHMM, 32), True),
        "gaussian13, 64 states": (partial(hmm.GaussianHMM, 64), False),
    }
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **loopback):
        for what, (new_model, symbols) in cases.items():
            start, few = new_model(random_state=0, n_init=1, n_iter=1), sequences(0, 2000, symbols)
            timed(lambda model, few=few: model.fit(few), start)
            # As many sequences as make an iteration on two threads last a second.
            n = int(2000 / on_threads(start, few)[0] / N_PARTITIONS) + 1
            make = partial(sequences, n=n, symbols=symbols)
            everything = [X for seed in range(N_PARTITIONS) for X in make(seed)]
            threads, expected = on_threads(start, everything)
            workers, found = iteration(start, spread(make))
            np.testing.assert_allclose(found, expected, 1e-9)
            title = f"EM on two Dask workers over two threads ({threads:.1f} s), {what}"
            yield Finding(title, workers / threads, 1.5, at_most=True)

        fit, given = spread(levels), hmm.GaussianHMM(5, init_params="")
        given.startprob_, given.transmat_ = np.full(5, 0.2), 0.9 * np.eye(5) + 0.02
        given.means_, given.covars_ = 2.0 * np.arange(5)[:, None], np.ones((5, 1))
        one, search = timed(fit, given), timed(fit, searched := hmm.GaussianHMM(5, random_state=0))
        np.testing.assert_allclose(searched.means_, given.means_, atol=0.01)
        title = f"A default fit on Dask over one from near the optimum ({one:.1f} s), 8M rows"
        yield Finding(title, search / one, 3, at_most=True)
