"""Sequences in portions of a bounded size: what every reader yields and every command takes."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from hmmfast._inference.batch import Array
from hmmfast._model.alphabet import MISSING

#: The values that a reader yields at a time.
BLOCK_VALUES = 2**20
#: A sequence that comes in blocks is worked on in pieces once it has more values than this.
LONG_VALUES = 2**20


@dataclass(frozen=True)
class Chunk:
    """Sequences end to end."""

    names: Any  # an Arrow array of text
    rows: Array
    lengths: Array
    #: Whether the first sequence began in the chunk before.
    continues: bool = False
    #: The cells of the time columns, as Arrow arrays.
    times: Sequence[Any] = ()

    def part(self, first: int, stop: int | None = None) -> "Chunk":
        """Some adjacent sequences."""
        lengths, start = self.lengths[first:stop], self.lengths[:first].sum()
        own = slice(start, start + lengths.sum())
        times = [cells[own] for cells in self.times]
        return Chunk(self.names[first:stop], self.rows[own], lengths, times=times)

    def pieces(self, size: int) -> Iterator["Chunk"]:
        """A chunk of one sequence, so many rows at a time."""
        for start in range(0, len(self.rows), size):
            rows = self.rows[start : start + size]
            times = [cells[start : start + size] for cells in self.times]
            yield Chunk(self.names, rows, np.array([len(rows)]), self.continues or start > 0, times)

    def steps(self) -> Array:
        """Each row's place in its sequence, from the start of the chunk."""
        firsts = self.lengths.cumsum() - self.lengths
        places: Array = np.arange(len(self.rows)) - firsts.repeat(self.lengths)
        return places


@dataclass(frozen=True)
class LongSequence:
    """One sequence whose rows arrive in pieces, which must be used up before the next."""

    name: str
    pieces: Iterator[Chunk]


def joined(pieces: Sequence[Chunk]) -> Chunk:
    """One chunk from the pieces of one sequence."""
    rows = np.concatenate([piece.rows for piece in pieces])
    times = [*map(pa.concat_arrays, zip(*(piece.times for piece in pieces), strict=True))]
    return replace(pieces[0], rows=rows, lengths=np.array([len(rows)]), times=times)


def has_gaps(rows: Array) -> bool:
    """Whether a reader's rows have an observation missing."""
    return not rows.min(initial=0) > (-np.inf if rows.dtype.kind == "f" else MISSING)


def whole_sequences(blocks: Iterable[Chunk]) -> Iterator[Chunk | LongSequence]:
    """Mend the sequences that a reader's blocks have cut."""
    for (_, name), group in itertools.groupby(_mended(blocks), lambda item: item[0]):
        chunks = (chunk for _, chunk in group)
        if name is None:
            yield from chunks
        else:
            yield LongSequence(name, (chunk for chunk in chunks if len(chunk.rows)))


def _mended(blocks: Iterable[Chunk]) -> Iterator[tuple[tuple[int, str | None], Chunk]]:
    """The pieces of a long sequence share a key that holds its name; other keys hold None."""
    last: Chunk | None = None  # held back, since the next block may continue it
    key: tuple[int, str | None] = (0, None)
    for block in blocks:
        if last and block.continues:
            last, block = joined([last, block.part(0, 1)]), block.part(1)
            if last.rows.size > LONG_VALUES:
                key = key[0], last.names[0].as_py()
                yield key, last
                times = [cells[:0] for cells in last.times]
                last = Chunk(last.names, last.rows[:0], 0 * last.lengths, True, times)
        if n_sequences := len(block.lengths):
            if last:
                yield key, last
            key, last = (key[0] + 1, None), block.part(n_sequences - 1)
            if n_sequences > 1:
                yield key, block.part(0, n_sequences - 1)
    if last:
        yield key, last


def within(items: Iterable[Chunk | LongSequence], size: int) -> Iterator[Chunk | LongSequence]:
    """The same sequences, in chunks and pieces of at most so many rows."""
    for item in items:
        if isinstance(item, LongSequence):
            yield replace(item, pieces=(own for piece in item.pieces for own in piece.pieces(size)))
            continue
        stops, first = np.append(0, item.lengths.cumsum()), 0
        while first < len(item.lengths):
            stop = max(int(stops.searchsorted(stops[first] + size, "right")) - 1, first + 1)
            part, first = item.part(first, stop), stop
            is_long = len(part.rows) > size
            yield LongSequence(part.names[0].as_py(), part.pieces(size)) if is_long else part


def gathered(blocks: Iterable[Chunk]) -> Chunk:
    """All the sequences."""
    names, rows, lengths = [], [], []
    for block in blocks:
        names.append(block.names[block.continues :])
        rows.append(block.rows)
        lengths.append(block.lengths.copy())
        if block.continues:
            lengths[-1][0] += lengths[-2][-1]
            lengths[-2] = lengths[-2][:-1]
    return Chunk(pa.concat_arrays(names), np.concatenate(rows), np.concatenate(lengths))
