"""Walking through a batch's rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.batch import Batch

_BLOCK_ENTRIES = 2**16


def sequences(batch: Batch) -> Iterator[NDArray[Any]]:
    """A view of each sequence."""
    return batch.views(batch.rows, range(len(batch.lengths)))


def joined(batch: Batch) -> NDArray[Any]:
    """All the rows as one array, which is a copy only if they came as a list."""
    return join(batch.arrays)


def blocks(batch: Batch) -> Iterator[NDArray[Any]]:
    """The rows in cache-sized blocks: long arrays are cut and short ones are joined."""
    size = max(_BLOCK_ENTRIES // batch.n_features, 256)
    waiting: list[NDArray[Any]] = []
    n_waiting = 0
    for array in batch.arrays:
        for start in range(0, len(array), size):
            waiting.append(array[start : start + size])
            n_waiting += len(waiting[-1])
            if n_waiting >= size:
                yield join(waiting)
                waiting, n_waiting = [], 0
    if waiting:
        yield join(waiting)


def join(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate, but don't copy a lone array."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def take(batch: Batch, indices: NDArray[np.integer[Any]]) -> NDArray[Any]:
    """The rows at the ascending `indices`."""
    arrays = batch.arrays
    if len(arrays) == 1:
        taken: NDArray[Any] = arrays[0][indices]
        return taken
    starts = np.cumsum([0, *map(len, arrays)])
    cuts = np.searchsorted(indices, starts)
    used = np.flatnonzero(np.diff(cuts))
    return join([arrays[n][indices[cuts[n] : cuts[n + 1]] - starts[n]] for n in used])
