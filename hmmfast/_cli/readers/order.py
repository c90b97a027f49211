"""Bringing each sequence's rows together and into the order of time, in bounded memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmmfast._cli import chunks
from hmmfast._cli.chunks import Chunk
from hmmfast._cli.readers.cells import Column, as_text
from hmmfast._cli.spool import new_spool
from hmmfast._inference.batch import Array


def runs(column: Column) -> tuple[Column, Array]:
    """The name and the length of each run of equal cells."""
    if pa.types.is_string(column.type):
        column = as_text(column)
    changes = pc.not_equal(column[1:], column[:-1]).fill_null(True)
    starts = np.append(0, np.flatnonzero(changes.to_numpy(zero_copy_only=False)) + 1)
    names = column.take(starts)
    if pa.types.is_floating(names.type):
        names = pc.if_else(pc.is_nan(names), None, names)
    return as_text(names), np.diff(starts, append=len(column))


def repeats(columns: Iterable[Column]) -> bool:
    """Whether a name occurs twice in a block, or one of the first block's comes back later."""
    first = None
    for column in columns:
        if len(pc.unique(column)) < len(column):
            return True
        if first is None:
            first = column
        elif pc.any(pc.is_in(column, first)).as_py():
            return True
    return False


@dataclass
class Survey:
    """How a table's rows lie."""

    #: Whether no sequence comes back after another.
    are_adjacent: bool = True
    #: How often time goes on, stands still and goes back from a row to the next of its sequence.
    n_rises: int = 0
    n_ties: int = 0
    n_falls: int = 0


def survey(blocks: Iterable[Chunk]) -> Survey:
    """From blocks whose rows are their times, if any. It costs 8 bytes per sequence.

    Two names with one hash only send the table the slow way.
    """
    found, hashes, last = Survey(), [np.empty(0, np.int64)], None
    for block in blocks:
        new = block.names[block.continues :].to_pylist()
        if len(set(new)) < len(new):
            return Survey(are_adjacent=False)
        hashes.append(np.fromiter(map(hash, new), np.int64, len(new)))
        if block.rows.size:
            times, has_before = block.rows[:, 0], np.ones(len(block.rows), bool)
            has_before[block.lengths.cumsum() - block.lengths] = False
            has_before[0] = block.continues
            before, last = np.append(times[:1] if last is None else last, times[:-1]), times[-1:]
            found.n_rises += int(np.count_nonzero((times > before) & has_before))
            found.n_ties += int(np.count_nonzero((times == before) & has_before))
            found.n_falls += int(np.count_nonzero((times < before) & has_before))
    ordered = np.concatenate(hashes)
    ordered.sort()
    found.are_adjacent = not (ordered[1:] == ordered[:-1]).any()
    return found


class Arrangement:
    """The sequences in the order of their first rows, and where each row of the table belongs.

    `blocks` gives the table anew at each call, with its times as the rows.
    """

    def __init__(self, blocks: Callable[[], Iterable[Chunk]]) -> None:
        sizes: dict[str, int] = defaultdict(int)
        for block in blocks():
            names, owners = _owners(block)
            for name, count in zip(names, np.bincount(owners).tolist(), strict=True):
                sizes[name] += count
        self._blocks, self._names = blocks, list(sizes)
        self._lengths = np.array(list(sizes.values()))
        self._stops = self._lengths.cumsum()
        self._is_reversed = False
        self._ranks: Array | None = None

    def reverse(self) -> None:
        """Turn each sequence round."""
        self._is_reversed = True

    def sort(self) -> None:
        """Sort each sequence by time. This alone takes memory for every row."""
        whole = chunks.gathered(self.applied(self._blocks()))
        owners = np.arange(len(whole.lengths), dtype=np.int32).repeat(whole.lengths)
        order = np.lexsort([whole.rows[:, 0], owners])
        self._ranks = np.empty_like(order)
        self._ranks[order] = np.arange(len(order))

    def applied(self, blocks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Deal the rows out to the blocks that they belong in, through a temporary file."""
        starts, names = self._stops - self._lengths, pa.array(self._names, pa.string())
        firsts = self._stops - 1 if self._is_reversed else starts
        next_place, dealt = dict(zip(self._names, firsts.tolist(), strict=True)), defaultdict(list)
        with new_spool() as spool:
            for block in blocks:
                size = max(1, chunks.BLOCK_VALUES // (block.rows.shape[1] + 3))
                targets, places = np.divmod(self._places(block, next_place), size)
                order = targets.argsort(kind="stable")
                for own in np.split(order, np.flatnonzero(np.diff(targets[order])) + 1):
                    times = [column.take(own) for column in block.times]
                    dealt[targets[own[0]]].append(spool.put((places[own], block.rows[own], times)))
            for target, start in enumerate(range(0, self._stops[-1], size)):
                parts, rows, cells = zip(*map(spool.get, dealt.pop(target)), strict=True)
                order = np.empty(sum(map(len, parts)), np.intp)
                order[np.concatenate(parts)] = np.arange(len(order))
                stop = start + len(order)
                first, last = self._stops.searchsorted([start, stop - 1], side="right").tolist()
                yield Chunk(
                    names[first : last + 1],
                    np.concatenate(rows)[order],
                    np.diff(np.minimum(self._stops[first : last + 1], stop), prepend=start),
                    bool(starts[first] < start),
                    [pa.concat_arrays(own).take(order) for own in zip(*cells, strict=True)],
                )

    def _places(self, block: Chunk, next_place: dict[str, int]) -> Array:
        """A counting sort, which moves `next_place` past the block's rows."""
        (names, owners), step = _owners(block), -1 if self._is_reversed else 1
        counts, firsts = np.bincount(owners), np.array([next_place[name] for name in names])
        next_place.update(zip(names, (firsts + step * counts).tolist(), strict=True))
        n_earlier = np.arange(len(owners)) - (counts.cumsum() - counts).repeat(counts)
        places = np.empty(len(owners), np.int64)
        places[owners.argsort(kind="stable")] = firsts.repeat(counts) + step * n_earlier
        return places if self._ranks is None else self._ranks[places]


def _owners(block: Chunk) -> tuple[list[str], Array]:
    """The distinct names, and each row's place among them."""
    encoded = pc.dictionary_encode(block.names)
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().repeat(block.lengths)
