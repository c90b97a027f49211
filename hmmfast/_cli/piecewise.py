"""Exact scores and paths of a sequence that is never all in memory."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from hmmfast._inference import engine
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.chain import Chain

_LATTICE_ENTRIES = 2**21


class Carry:
    """A forward recursion that goes on from one piece to the next.

    Each piece begins with the last row of the one before. It starts from that row's entries in the
    lattice, less the row's emissions, which would otherwise count twice.
    """

    def __init__(self, model: Any, recursion: Callable[..., tuple[Array, Array]]) -> None:
        self._model, self._recursion = model, recursion
        self._chain = model._checked()[0].in_logs()
        self._log_start = self._chain.start
        self._last_row: Array | None = None
        self.log_prob = 0.0

    def problem(self, log_start: Array, rows: Array) -> tuple[Chain, engine.Emitter, Batch]:
        """The engine's arguments for a piece."""
        _, emitter, batch = self._model._problem(Batch(rows))
        self._chain.start = log_start
        return self._chain, emitter, batch

    def advance(self, rows: Array) -> list[tuple[Array, Array]]:
        """Take in the rows. Returns the pieces that they were run in, each after its start."""
        pieces = []
        size = max(1, _LATTICE_ENTRIES // len(self._log_start))
        for first in range(0, len(rows), size):
            piece = rows[first : first + size]
            if self._last_row is not None:
                piece = np.concatenate([self._last_row, piece])
            self._last_row = piece[-1:]
            pieces.append((self._log_start, piece))
            if self.log_prob > -np.inf:
                self._run(piece)
        return pieces

    def _run(self, piece: Array) -> None:
        chain, emitter, batch = self.problem(self._log_start, piece)
        (log_prob,), lattice = self._recursion(chain, emitter, batch)
        self.log_prob += log_prob  # and out of the next start, whose entries stay small and precise
        emitted = engine.log_emissions(emitter, Batch(batch.arrays[0][-1:]))[0]
        with np.errstate(invalid="ignore"):
            self._log_start = np.where(emitted > -np.inf, lattice[-1] - log_prob - emitted, -np.inf)


def viterbi(model: Any, parts: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
    """The rows again, with the likeliest path through them, or −1 if there is none.

    Going forward leaves each piece's best scores at its start. Going back, each piece is decoded
    from those, with its last state fixed to the first of the piece after it.
    """
    carry = Carry(model, engine.best_prefixes)
    with tempfile.TemporaryFile() as file:
        pieces = [_put(file, piece) for rows in parts for piece in carry.advance(rows)]
        paths, end = [], None
        for place in reversed(pieces):
            log_start, rows = _get(file, place)
            path = np.full(len(rows), -1, np.min_scalar_type(-len(log_start) - 1))
            if carry.log_prob > -np.inf:
                chain, emitter, batch = carry.problem(log_start, rows)
                log_emit = engine.log_emissions(emitter, batch)
                if end is not None:
                    log_emit[-1, np.arange(chain.n_states) != end] = -np.inf
                path[:] = engine.viterbi(chain, engine.GIVEN, Batch(log_emit))[1]
                end = path[0]
            paths.append(_put(file, path))
        for n, (piece, place) in enumerate(zip(pieces, reversed(paths), strict=True)):
            yield _get(file, piece)[1][min(n, 1) :], _get(file, place)[min(n, 1) :]


def _put(file: IO[bytes], arrays: Any) -> int:
    place = file.seek(0, 2)
    pickle.dump(arrays, file, pickle.HIGHEST_PROTOCOL)
    return place


def _get(file: IO[bytes], place: int) -> Any:
    file.seek(place)
    return pickle.load(file)  # only ever what _put wrote, in a file that has no name
