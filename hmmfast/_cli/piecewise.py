"""Exact results for a sequence that is never all in memory."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hmmfast._cli.chunks import Chunk
from hmmfast._cli.spool import new_spool
from hmmfast._inference import carry, engine
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.chain import Chain
from hmmfast._model.forecast import Problem
from hmmfast._model.stream_with_inputs import recent_rows, resumed

#: A piece's (T, K) arrays have at most so many entries.
_LATTICE_ENTRIES = 2**21


def count_rows(model: Any) -> int:
    """The most that a piece may have, if it is to be decoded."""
    n_states: int = model._checked_chain().n_states
    return max(1, _LATTICE_ENTRIES // n_states)


class Steps(NamedTuple):
    """For each row: its state, or −1 if there is none; and perhaps the rest."""

    states: Array
    #: (T, K), with NaN where there is no state.
    probs: Array | None = None
    log_probs: Array | None = None


class Carry(NamedTuple):
    """All that the rest of a sequence needs of the pieces so far."""

    #: Whether the recursion is Viterbi's, and not the forward one.
    max_plus: bool = False
    log_prob: float = 0.0
    log_prior: Array | None = None
    recent: Array | None = None

    def problem(self, model: Any, rows: Array) -> Problem:
        """For the next rows."""
        if not model._has_fused_emissions():
            return resumed(model, Batch(rows), self.recent, self.log_prior)
        chain, emitter, batch = model._problem(Batch(rows))
        chain = copy.copy(chain.in_logs())
        chain.start = chain.start if self.log_prior is None else self.log_prior
        return chain, emitter, batch

    def after(self, model: Any, rows: Array) -> "Carry":
        """Past the rows, of which there must be some."""
        if self.log_prob == -np.inf:
            return self
        problem = self.problem(model, rows)
        log_prob, log_prior = carry.advance(*problem, model.n_threads, max_plus=self.max_plus)
        is_plain = model._has_fused_emissions()
        recent = None if is_plain else recent_rows(model, self.recent, Batch(rows))
        return Carry(self.max_plus, self.log_prob + log_prob, log_prior, recent)


def filtered(problem: Problem, n_threads: int | None) -> Steps:
    """What the rows up to each say of it."""
    probs = engine.filtered(*problem, n_threads)[1]
    states = np.where(probs.any(axis=1), probs.argmax(axis=1), -1)
    probs[states < 0] = np.nan
    return Steps(states, probs, engine.score_steps(*problem, n_threads)[1])


def filter_pieces(model: Any, pieces: Iterable[Chunk]) -> Iterator[tuple[Chunk, Steps]]:
    """`filtered`, from one piece to the next."""
    forward = Carry()
    for piece in pieces:
        yield piece, filtered(forward.problem(model, piece.rows), model.n_threads)
        forward = forward.after(model, piece.rows)


def decode_pieces(
    model: Any, pieces: Iterable[Chunk], *, in_full: bool
) -> Iterator[tuple[Chunk, Steps]]:
    """The pieces again, with the likeliest path, and `in_full` the posteriors and the scores.

    Going forward leaves the prior of each piece's first step. Going back, each piece gets one more
    step, whose likelihoods stand for all that follows.
    """
    best, forward, n_states = Carry(max_plus=True), Carry(), model._checked_chain().n_states
    with new_spool() as spool:
        places = []
        for piece in pieces:
            # A slice would be pickled with all that it was cut from.
            own = replace(piece, times=[pa.concat_arrays([cells]) for cells in piece.times])
            places.append((spool.put(own), spool.put((best, forward))))
            best = best.after(model, piece.rows)
            forward = forward.after(model, piece.rows) if in_full else forward
        is_possible = best.log_prob > -np.inf
        results, next_state, future = [], None, None
        for piece_place, carry_place in reversed(places):
            rows, (best, forward) = spool.get(piece_place).rows, spool.get(carry_place)
            steps = Steps(np.full(len(rows), -1, np.min_scalar_type(-n_states - 1)))
            if in_full:
                problem: Problem = forward.problem(model, rows)
                log_probs = engine.score_steps(*problem, model.n_threads)[1]
                steps = Steps(steps.states, np.full((len(rows), n_states), np.nan), log_probs)
            if is_possible:
                chain, lattice = _with_one_more(best.problem(model, rows), next_state)
                path = engine.viterbi(chain, engine.GIVEN, lattice)[1]
                next_state = np.where(np.arange(chain.n_states) == path[0], 0, -np.inf)
                steps.states[:] = path[: len(rows)] // (chain.n_states // n_states)
            if is_possible and steps.probs is not None:
                chain, lattice = _with_one_more(problem, future)
                probs = engine.posteriors(chain, engine.GIVEN, lattice)[1][: len(rows)]
                steps.probs[:] = probs.reshape(len(rows), n_states, -1).sum(axis=2)
                future = _from_first_step(chain, lattice)
            results.append(spool.put(steps))
        for (piece_place, _), place in zip(places, reversed(results), strict=True):
            yield spool.get(piece_place), spool.get(place)


def _with_one_more(problem: Problem, last: Array | None) -> tuple[Chain, Batch]:
    """The chain in the kernels' states, and their log-likelihoods with `last` as a further row."""
    chain, log_emit = copy.copy(problem[0]), engine.log_emissions(*problem[1:])
    chain.n_reported = 0
    if (n_repeats := chain.n_states // log_emit.shape[1]) > 1:
        log_emit = log_emit.repeat(n_repeats, axis=1)
    return chain, Batch(log_emit if last is None else np.vstack([log_emit, last]))


def _from_first_step(chain: Chain, lattice: Batch) -> Array:
    """log P(all the rows given the first one's state), less a constant."""
    first = lattice.sequence(0)[0]
    logs: Array = first - first.max() + engine.log_futures(chain, engine.GIVEN, lattice)[1][0]
    return logs
