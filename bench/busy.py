"""What threads cost short calls when other processes want the cores too.

Each of several processes makes the same calls, with the default threads and then with one.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import hmmfast
from hmmfast.emissions import Normal

SECONDS = 1.5


def mean_time(task: str, n_threads: int | None, start: float) -> float:
    x = np.random.default_rng(0).normal(3 * (np.arange(50_000) // 40 % 3))
    model = hmmfast.HMM(3, Normal(), n_threads=n_threads).fit(x[:1000])
    call = partial(model.fit, x[:1000]) if task == "fit" else partial(model.score, x, [100] * 500)
    time.sleep(max(start - time.time(), 0))
    began, n_calls = time.perf_counter(), 0
    while time.perf_counter() < began + SECONDS:
        call()
        n_calls += 1
    return (time.perf_counter() - began) / n_calls


def main() -> None:
    print("processes  call    ms, default threads  ms, one thread")
    for n in 1, 2, 4:
        with ProcessPoolExecutor(n, multiprocessing.get_context("spawn")) as pool:
            for task in "fit", "score":
                times = [
                    np.mean([*pool.map(partial(mean_time, task, own), [time.time() + 1] * n)])
                    for own in (None, 1)
                ]
                print(f"{n:9}  {task:6}{1e3 * times[0]:21.2f}{1e3 * times[1]:16.2f}", flush=True)


if __name__ == "__main__":
    main()
