"""Bringing together the rows of each sequence, when a table has them apart."""

import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmmfast._cli import chunks
from hmmfast._cli.chunks import Chunk
from hmmfast._cli.readers.cells import Column, as_text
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


def are_adjacent(columns: Iterable[Column]) -> bool:
    """Whether no name comes back after another, at a cost of 8 bytes a sequence.

    Two names with one hash only send the table the slow way.
    """
    hashes, last = [np.empty(0, np.int64)], None
    for column in columns:
        names = runs(column)[0].to_pylist()
        new = names[names[0] == last :]
        if len(set(new)) < len(new):
            return False
        hashes.append(np.fromiter(map(hash, new), np.int64, len(new)))
        last = names[-1]
    ordered = np.concatenate(hashes)
    ordered.sort()
    return not (ordered[1:] == ordered[:-1]).any()


def regrouped(columns: Iterable[Column], blocks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Sort the rows by their sequence's first appearance: a counting sort, in a temporary file.

    `columns` are the blocks' cells of names, read once more to count each sequence's rows.
    """
    sizes: dict[str, int] = {}
    for column in columns:
        counts = pc.value_counts(as_text(column))
        for name, count in zip(*(part.to_pylist() for part in counts.flatten()), strict=True):
            sizes[name] = sizes.get(name, 0) + count
    names, lengths = pa.array(list(sizes)), np.array(list(sizes.values()))
    stops = lengths.cumsum()
    next_row = dict(zip(sizes, (stops - lengths).tolist(), strict=True))
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            dtype, width = block.rows.dtype, block.rows.shape[1]
            if not file.seek(0, 2):  # written out, so that a full disk is an error and no crash
                for start in range(0, stops[-1], len(block.rows)):
                    file.write(bytes(block.rows[: stops[-1] - start].nbytes))
                file.flush()
            places = _places(block, next_row)
            np.memmap(file, dtype, "r+", shape=(stops[-1], width))[places] = block.rows
        file.seek(0)
        size = max(1, chunks.BLOCK_VALUES // width)
        for start in range(0, stops[-1], size):
            rows = np.frombuffer(file.read(size * width * dtype.itemsize), dtype).reshape(-1, width)
            first, last = stops.searchsorted([start, start + len(rows) - 1], side="right").tolist()
            inside = np.diff(np.minimum(stops[first : last + 1], start + len(rows)), prepend=start)
            yield Chunk(
                names[first : last + 1], rows, inside, stops[first] - lengths[first] < start
            )


def _places(block: Chunk, next_row: dict[str, int]) -> Array:
    """Where each of the block's rows belongs. Moves `next_row` past them."""
    encoded = pc.dictionary_encode(block.names)
    owners = encoded.indices.to_numpy().repeat(block.lengths)
    counts, names = np.bincount(owners), encoded.dictionary.to_pylist()
    firsts = np.array([next_row[name] for name in names])
    next_row.update(zip(names, (firsts + counts).tolist(), strict=True))
    places = np.empty(len(owners), np.int64)
    shifts = (firsts - (counts.cumsum() - counts)).repeat(counts)
    places[owners.argsort(kind="stable")] = np.arange(len(owners)) + shifts
    return places
