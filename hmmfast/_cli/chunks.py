"""Sequences in portions of a bounded size: what every reader yields and every command takes."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from hmmfast._inference.batch import Array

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

    def split(self, n: int) -> tuple["Chunk", "Chunk"]:
        """The first `n` sequences, and the rest."""
        row = self.lengths[:n].sum()
        return (
            Chunk(self.names[:n], self.rows[:row], self.lengths[:n]),
            Chunk(self.names[n:], self.rows[row:], self.lengths[n:]),
        )


@dataclass(frozen=True)
class LongSequence:
    """One sequence whose rows arrive in pieces, which must be used up before the next."""

    name: str
    pieces: Iterator[Array]


def alone(name: str, rows: Array, continues: bool = False) -> Chunk:
    """A chunk of one sequence."""
    return Chunk(pa.array([name]), rows, np.array([len(rows)]), continues)


def whole_sequences(blocks: Iterable[Chunk]) -> Iterator[Chunk | LongSequence]:
    """Mend the sequences that a reader's blocks have cut."""
    for (_, name), group in itertools.groupby(_mended(blocks), lambda item: item[0]):
        chunks = (chunk for _, chunk in group)
        if name is None:
            yield from chunks
        else:
            yield LongSequence(name, (chunk.rows for chunk in chunks if len(chunk.rows)))


def _mended(blocks: Iterable[Chunk]) -> Iterator[tuple[tuple[int, str | None], Chunk]]:
    """The pieces of a long sequence share a key that holds its name; other keys hold None."""
    last: Chunk | None = None  # held back, since the next block may continue it
    key: tuple[int, str | None] = (0, None)
    for block in blocks:
        if last and block.continues:
            more, block = block.split(1)
            rows = np.concatenate([last.rows, more.rows])
            last = replace(last, rows=rows, lengths=last.lengths + more.lengths)
            if rows.size > LONG_VALUES:
                key = key[0], last.names[0].as_py()
                yield key, last
                last = replace(last, rows=rows[:0], lengths=0 * last.lengths)
        if len(block.lengths):
            if last:
                yield key, last
            key = key[0] + 1, None
            complete, last = block.split(len(block.lengths) - 1)
            if len(complete.lengths):
                yield key, complete
    if last:
        yield key, last


def gathered(blocks: Iterable[Chunk]) -> tuple[Array, Array]:
    """All the rows, and the sequences' lengths."""
    rows, lengths = [], []
    for block in blocks:
        rows.append(block.rows)
        lengths.append(block.lengths.copy())
        if block.continues:
            lengths[-1][0] += lengths[-2][-1]
            lengths[-2] = lengths[-2][:-1]
    return np.concatenate(rows), np.concatenate(lengths)
