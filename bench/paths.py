"""The speed of the n best paths and of sampled paths."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

from cases import SHAPES, Workload, workload
from extensions import ratio
from report import Finding

import hmmfast

STATES = (2, 4, 16, 64)


def call(function: Callable, work: Workload, **options: int) -> Callable:
    return partial(function, work.start, work.trans, work.X, work.lengths, **options)


def ten_best(seconds: float) -> Iterator[Finding]:
    for shape, n_states in itertools.product(SHAPES, STATES):
        work = workload("functions", shape, n_states)
        cost = ratio(seconds, call(hmmfast.best_paths, work, n=10), call(hmmfast.viterbi, work))
        yield Finding(
            f"10 best paths over Viterbi, {shape}, K = {n_states}", cost, 20, at_most=True
        )


def sampled(seconds: float) -> Iterator[Finding]:
    """One path for each sequence, and a thousand for a short one."""
    from adapters.for_dynamax import sampler

    for n_states in STATES:
        batch, long = (workload("functions", shape, n_states) for shape in SHAPES)
        cases = {
            "batch": (batch.share(100_000, equal_lengths=True), 1),
            "long": (long.share(100_000, equal_lengths=True), 1),
            "1,000 paths": (long.with_lengths([100]), 1000),
        }
        for what, (work, n) in cases.items():
            speedup = ratio(seconds, sampler(work, n), call(hmmfast.sample_paths, work, n=n, rng=0))
            yield Finding(f"sample_paths, {what}, K = {n_states}: × dynamax", speedup, 5)
