"""Training data whose rows stay on Dask's workers."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import dask
import numpy as np
from dask import delayed

from hmmfast._inference.batch import Array, Batch
from hmmfast._model.data import Data, Integers, Labels, Result, Sequences, add, checked_weights
from hmmfast.dask._parts import Frozen, Part, threads_per_task

#: How many parts' results one task merges, in an order that never varies.
_FAN_IN = 16


class Spread(Data):
    """Persisted parts. Only the sequences' lengths and weights come to the client."""

    def __init__(self, parts: list[Any], model: Any) -> None:
        outlines = dask.compute(*map(delayed(_outline), parts))
        filled = [n for n, own in enumerate(outlines) if own.lengths.any()]
        if not filled:
            raise ValueError("The data have no rows to fit")
        if len(widths := {outlines[n].rows.shape[1] for n in filled}) > 1:
            raise ValueError(f"The partitions mix sequences of {sorted(widths)} features")
        self._parts, outlines = [parts[n] for n in filled], [outlines[n] for n in filled]
        self.n_columns, self._columns = widths.pop(), outlines[0].columns
        self.has_states = any(own.states is not None for own in outlines)
        # The starts race on the client, on a sample, where they may use all its cores.
        self.n_threads, self._task_threads = model.n_threads, threads_per_task(model)

        # For each sequence, in the data's order: its part, and its first row there and overall.
        order = np.argsort(np.concatenate([own.firsts for own in outlines]), kind="stable")
        lengths = [own.lengths for own in outlines]
        self.lengths = np.concatenate(lengths)[order]
        self.n_rows = int(self.lengths.sum())
        self._owners = np.arange(len(lengths)).repeat([*map(len, lengths)])[order]
        self._own_starts = np.concatenate([own.cumsum() - own for own in lengths])[order]
        self._starts = self.lengths.cumsum() - self.lengths
        if outlines[0].weights is not None:
            weights = np.concatenate([own.weights for own in outlines])[order]
            self.weights = checked_weights(weights, self.lengths)

    def __getstate__(self) -> dict[str, Any]:
        """Work may refer to its data, to tell them from a part, but must not take them along."""
        return {}

    def column_name(self, column: int) -> object:
        return column if self._columns is None else self._columns[column]

    def add_up(
        self, work: Callable[[Sequences], Result], merge: Callable[[Any, Any], Any] = add
    ) -> Result:
        work_key, merge_key = delayed(Frozen(work)), delayed(Frozen(merge))
        found = [delayed(_run)(work_key, part, self._task_threads) for part in self._parts]
        while len(found) > 1:
            groups = (found[n : n + _FAN_IN] for n in range(0, len(found), _FAN_IN))
            found = [delayed(_merge)(merge_key, *group) for group in groups]
        result: Result = found[0].compute()
        return result

    def mapped(self, change: Callable[[Batch], Batch]) -> "Spread":
        new, key = object.__new__(Spread), delayed(Frozen(change))
        parts = dask.persist(*(delayed(_changed)(key, part) for part in self._parts))
        width = dask.compute(*map(delayed(_outline), parts))[0].rows.shape[1]
        vars(new).update(vars(self), _parts=list(parts), n_columns=width)
        return new

    def fetch(self, rows: Integers) -> tuple[Array, Labels | None]:
        sequences = self._starts.searchsorted(rows, side="right") - 1
        owners = self._owners[sequences]
        own_rows = rows - self._starts[sequences] + self._own_starts[sequences]
        order = owners.argsort(kind="stable")
        shares = np.split(own_rows[order], np.bincount(owners).cumsum()[:-1])
        tasks = [delayed(_take)(self._parts[n], own) for n, own in enumerate(shares) if len(own)]
        back = order.argsort()
        x, states = (np.concatenate(each)[back] for each in zip(*dask.compute(*tasks), strict=True))
        return x, states if self.has_states else None


def _outline(part: Part) -> Part:
    """The part without all that it has per row."""
    states = None if part.states is None else part.states[:0].copy()
    return part._replace(rows=part.rows[:0].copy(), names=None, states=states)


def _run(work: Frozen, part: Part, n_threads: int) -> Any:
    # NumPy's error state belongs to a thread, so the caller's doesn't reach this one.
    with np.errstate(all="ignore"), part.naming_faults():
        return work.thaw()(Sequences(part.batch, part.states, part.weights, n_threads))


def _changed(change: Frozen, part: Part) -> Part:
    with part.naming_faults():
        return part._replace(rows=change.thaw()(part.batch).rows, columns=None)


def _merge(merge: Frozen, *results: Any) -> Any:
    with np.errstate(all="ignore"):
        return reduce(merge.thaw(), results)


def _take(part: Part, rows: Array) -> tuple[Array, Array]:
    states = np.full(len(rows), -1, np.int8) if part.states is None else part.states[rows]
    return part.rows[rows], states
