"""Exact scores and paths of a sequence that is never all in memory."""

import copy
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from hmmfast._inference import carry, engine
from hmmfast._inference.batch import Array, Batch

#: Decoding holds a piece's (T, K) log-densities, so a piece has at most so many.
_LATTICE_ENTRIES = 2**21


class Carry:
    """The forward recursion, or with `max_plus` Viterbi's, from one piece to the next."""

    def __init__(self, model: Any, *, max_plus: bool = False) -> None:
        self._model, self._max_plus = model, max_plus
        #: Its start is the next step's prior.
        self.chain = copy.copy(model._checked_chain().in_logs())
        self.log_prob = 0.0

    def advance(self, rows: Array) -> None:
        """Take in the rows, of which there must be some."""
        if self.log_prob > -np.inf:
            _, emitter, batch = self._model._problem(Batch(rows))
            log_prob, self.chain.start = carry.advance(
                self.chain, emitter, batch, self._model.n_threads, max_plus=self._max_plus
            )
            self.log_prob += log_prob


def viterbi(model: Any, parts: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
    """The rows again, with the likeliest path through them, or −1 if there is none.

    Going forward leaves the best scores into each piece's first step. Going back, each piece is
    decoded from those, so as to lead into the first state of the piece after it.
    """
    forward = Carry(model, max_plus=True)
    chain = forward.chain
    size = max(1, _LATTICE_ENTRIES // chain.n_states)
    with tempfile.TemporaryFile() as file:
        pieces = []
        for rows in parts:
            for piece in np.split(rows, range(size, len(rows), size)):
                pieces.append(_put(file, (chain.start, piece)))
                forward.advance(piece)
        paths, next_state = [], None
        for place in reversed(pieces):
            chain.start, rows = _get(file, place)
            path = np.full(len(rows), -1, np.min_scalar_type(-chain.n_states - 1))
            if forward.log_prob > -np.inf:
                log_emit = engine.log_emissions(*model._problem(Batch(rows))[1:])
                if next_state is not None:  # one more step, which only that state can emit
                    only = np.where(np.arange(chain.n_states) == next_state, 0, -np.inf)
                    log_emit = np.vstack([log_emit, only])
                path[:] = engine.viterbi(chain, engine.GIVEN, Batch(log_emit))[1][: len(rows)]
                next_state = path[0]
            paths.append(_put(file, path))
        for piece_place, path_place in zip(pieces, reversed(paths), strict=True):
            yield _get(file, piece_place)[1], _get(file, path_place)


def _put(file: IO[bytes], arrays: Any) -> int:
    place = file.seek(0, 2)
    pickle.dump(arrays, file, pickle.HIGHEST_PROTOCOL)
    return place


def _get(file: IO[bytes], place: int) -> Any:
    file.seek(place)
    return pickle.load(file)  # only ever what _put wrote, in a file that has no name
