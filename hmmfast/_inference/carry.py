"""Carrying a recursion from one chunk of a sequence to the next.

All that follows a chunk depends on it only through the next step's prior. That is never found by
taking a total from a lattice: after a far outlier, the total has rounded the lattice's digits away.
"""

import copy
import math

import numpy as np

from hmmfast._inference import engine, pieces
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.pieces import Floats
from hmmfast._inference.request import Emitter, Request, Task


def advance(
    chain: Chain,
    emitter: Emitter,
    batch: Batch,
    n_threads: int | None = None,
    *,
    max_plus: bool = False,
) -> tuple[float, Floats]:
    """log P(x_1..x_T) of one chunk, and the (K,) log P(state_{T+1} given x_1..x_T).

    With `max_plus`, they are the best path's log-probability, and the best scores into each state
    less that. An impossible chunk gives -inf for all. The next chunk runs on `chain.in_logs()`
    with the second result as its `start`.
    """
    if len(batch.lengths) != 1 or not batch.n_rows or chain.moves is not None:
        raise ValueError("a chunk must be one sequence, not empty, with one matrix for all steps")
    task: Task = "best_score" if max_plus else "score"
    request = Request(task, chain, emitter, batch, n_threads)
    engine.prepare(request)
    log_prob, _, log_prior = pieces.run_to_last_step(request)
    last = request.batch.sequence(0)[-1:]
    if emitter is not engine.GIVEN:
        last = engine.log_emissions(request.emitter, Batch(last), 1)
        last = last.repeat(chain.n_states // last.shape[1], 1)
    if batch.n_rows == 1:  # the kernels' check for underflow has not seen the start
        with np.errstate(divide="ignore"):
            log_prior = chain.start if chain.log else np.log(chain.start)
    log_filtered = _absorb(log_prior, np.asarray(last[0], np.float64), max_plus)
    return log_prob, _move(task, chain, log_filtered)


def _absorb(log_prior: Floats, log_emit: Floats, max_plus: bool) -> Floats:
    """The logs of prior times likelihood, scaled to a sum or a maximum of 1."""
    with np.errstate(over="ignore", under="ignore"):
        if (top := log_prior.max()) > -np.inf:
            log_prior = log_prior - top
        if (peak := (log_prior + log_emit).max()) == -np.inf:
            return np.full(len(log_prior), -np.inf)
        # The likelihoods lose the peak first, so that an outlier costs the prior no digits.
        logs: Floats = log_prior + (np.where(log_prior > -np.inf, log_emit, peak) - peak)
        logs -= logs.max()
        return logs if max_plus else logs - math.log(np.exp(logs).sum())


def _move(task: Task, chain: Chain, log_filtered: Floats) -> Floats:
    """One transition. The weights go in as likelihoods, so that the chain need not be in logs."""
    chain = copy.copy(chain)
    chain.n_reported = 0
    chain.start = np.full(chain.n_states, 0.0 if chain.log else 1.0)
    rows = np.zeros((2, chain.n_states))
    rows[0] = log_filtered
    _, level, log_prior = pieces.run_to_last_step(
        Request(task, chain, engine.GIVEN, Batch(rows), 1)
    )
    return level + log_prior
