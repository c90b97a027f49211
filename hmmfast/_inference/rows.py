"""A batch's rows: walking through them, and summing them up in bounded memory.

A function marked `singledispatch`, here or elsewhere, has a twin for rows that lie on a cluster.
"""

from collections.abc import Iterator
from functools import singledispatch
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


@singledispatch
def blocks(batch: Batch, most_rows: int = _BLOCK_ENTRIES) -> Iterator[NDArray[Any]]:
    """The rows in cache-sized blocks: long arrays are cut and short ones are joined."""
    size = min(max(_BLOCK_ENTRIES // batch.n_features, 256), most_rows)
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


@singledispatch
def take(batch: Batch, indices: NDArray[np.integer[Any]]) -> NDArray[Any]:
    """The rows at the ascending `indices`."""
    arrays = batch.arrays
    starts = np.cumsum([0, *map(len, arrays)])
    cuts = np.searchsorted(indices, starts)
    used = np.flatnonzero(np.diff(cuts))
    return join([arrays[n][indices[cuts[n] : cuts[n + 1]] - starts[n]] for n in used])


def is_blank(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows are all NaN."""
    return np.asarray(np.einsum("td->t", np.isnan(rows), dtype=np.intp) == rows.shape[1])


def mean(batch: Batch) -> NDArray[np.float64]:
    """The (D,) mean of the rows, leaving out NaN."""
    total, count = sums(batch)
    return total / np.where(count > 0, count, np.nan)


@singledispatch
def sums(batch: Batch) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The sum and the number of each feature's values."""
    total, count = np.zeros(batch.n_features), np.full(batch.n_features, batch.n_rows)
    for block in blocks(batch):
        part = np.einsum("td->d", block.astype(np.float64, copy=False))
        if np.isnan(part).any():
            part = np.einsum("td->d", _without_nan(block.astype(np.float64), count))
        total += part
    return total, count


def scatter(batch: Batch, centre: NDArray[np.float64], *, full: bool) -> NDArray[np.float64]:
    """Σ (x − centre)(x − centre)ᵀ as (D, D) if `full`, or else its (D,) diagonal.

    NaN is left out, and each feature is scaled up as if it had every row.
    """
    total, count = products(batch, centre, full)
    growth = np.sqrt(batch.n_rows / np.where(count > 0, count, np.nan))
    total *= np.outer(growth, growth) if full else growth**2
    return total


@singledispatch
def products(
    batch: Batch, centre: NDArray[np.float64], full: bool
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The unscaled `scatter`, and the number of each feature's values."""
    n_features = batch.n_features
    total = np.zeros((n_features, n_features) if full else n_features)
    count = np.full(n_features, batch.n_rows)
    for block in blocks(batch):
        centred = block - centre
        if np.isnan(centred.max()):
            centred = _without_nan(centred, count)
        if full and n_features > 1:
            total += centred.T @ centred
        else:  # BLAS would split a plain dot product among threads, and vary its last bits
            total += np.einsum("td,td->d", centred, centred)
    return total, count


def _without_nan(block: NDArray[np.float64], count: NDArray[np.intp]) -> NDArray[np.float64]:
    """The block with zeros for NaN, which are taken off each feature's `count`."""
    gaps = np.isnan(block)
    count -= np.einsum("td->d", gaps, dtype=np.intp)
    return np.where(gaps, 0, block)
