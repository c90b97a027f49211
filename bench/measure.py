"""Compare a peer's answer with hmmfast's, then time both."""

import time
from collections.abc import Callable
from typing import Any

import adapters
import numpy as np
from adapters import OURS, SINGLE, Job
from cases import MEAN_LENGTH, Workload

import hmmfast

# Loose enough for any sound arithmetic in doubles. The tests hold hmmfast to far less.
TOLERANCES = {"score": 1e-9, "probabilities": 1e-6}
# A running sum in float32 loses most of its digits on a long sequence.
SINGLE_TOLERANCES = {"score": 1e-2, "probabilities": 1e-2}


class Disagreement(Exception):
    """A peer's answer is not hmmfast's."""


def best_time(run: Callable[[], Any], seconds: float) -> float:
    """The quickest of the calls that fit in `seconds`: noise only ever adds."""
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    return min(times)


def tolerances_for(name: str) -> dict[str, float]:
    return SINGLE_TOLERANCES if name == SINGLE else TOLERANCES


def path_log_prob(work: Workload, path: np.ndarray) -> float:
    log_emit = work.X
    if work.estimator:
        log_emit = work.load_params(work.new_model(hmmfast))._compute_log_likelihood(work.X)
    moves = work.trans[np.roll(path, 1), path]
    firsts = work.lengths.cumsum() - work.lengths
    moves[firsts] = work.start[path[firsts]]
    return np.log(moves).sum() + log_emit[np.arange(len(path)), path].sum()


def agree(
    operation: str,
    work: Workload,
    answer: Any,
    expected: Any,
    tolerances: dict[str, float] = TOLERANCES,
) -> bool:
    answer, expected = np.asarray(answer), np.asarray(expected)
    if operation == "score":
        return bool(np.isclose(answer.sum(), expected.sum(), rtol=tolerances["score"]))
    answer = answer.reshape(expected.shape)
    if operation == "viterbi":  # of equally good paths, libraries may pick different ones
        if np.array_equal(answer, expected) or expected.min() < 0:
            return np.array_equal(answer, expected)
        scores = path_log_prob(work, answer), path_log_prob(work, expected)
        return agree("score", work, *scores, tolerances)
    if operation == "em":
        answer, expected = (rows / rows.sum(axis=1, keepdims=True) for rows in (answer, expected))
    return np.allclose(answer, expected, rtol=0, atol=tolerances["probabilities"])


def checked_job(
    name: str, operation: str, work: Workload, seconds: float
) -> tuple[Job, int] | None:
    """A library's job, warm and found right, and its number of steps; None if it has none.

    hmmfast takes all the data, and a peer as much as it gets through in about `seconds`.
    """
    adapter = adapters.load(name)
    if name != OURS:
        n_steps = max(int(1e9 * seconds / adapter.rough_ns(operation, work)), 2 * MEAN_LENGTH)
        work = work.share(n_steps, equal_lengths=adapter.EQUAL_LENGTHS)
    job = adapter.prepare(operation, work)
    if job is None:
        return None
    answer = job.answer(job.run())
    if name != OURS:
        ours = adapters.load(OURS).prepare(operation, work)
        if not agree(operation, work, answer, ours.answer(ours.run()), tolerances_for(name)):
            raise Disagreement(f"{name} and {OURS} disagree on {operation}")
    return job, len(work.X)


def ns_per_step(name: str, operation: str, work: Workload, seconds: float) -> float | None:
    """Timed for `seconds`, in which a peer makes a few calls."""
    checked = checked_job(name, operation, work, seconds / 3)
    if checked is None:
        return None
    job, n_steps = checked
    return 1e9 * best_time(job.run, seconds) / n_steps
