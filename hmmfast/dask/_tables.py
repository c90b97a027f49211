"""The sequences of a Dask DataFrame, whose rows may lie in any partitions.

A pass over the sequence column counts each sequence's rows. A partition that has all the rows of
a sequence keeps them. Only the other rows travel, and their results are sent back: where each
sequence's rows are adjacent, those are the rows of at most two sequences a partition.
"""

import threading
from collections.abc import Hashable, Sequence
from copy import copy
from functools import partial
from operator import attrgetter, getitem
from typing import Any

import numpy as np
import pandas as pd
from dask import bag, dataframe

from hmmfast._estimators.records import states
from hmmfast._inference.batch import Array
from hmmfast.dask._parts import PARTITION_SHIFT, Part, Snapshot, Work, scores
from hmmfast.dask._runs import Graph, Runs, merged

# Threads share the totals, whose hash table pandas builds on first use, without a lock.
_LOOKUP = threading.Lock()


class Table:
    """A DataFrame, with the names of its sequence column and of its features."""

    def __init__(self, data: Any, sequence_column: Any, columns: Sequence[Hashable] | None) -> None:
        self._sequence_column, names = sequence_column, list(data.columns)
        if sequence_column is None:
            raise TypeError(f"A DataFrame needs sequence_column=, which may be one of {names}")
        self._given = data
        if sequence_column == data.index.name and sequence_column not in names:
            data = data.assign(**{sequence_column: data.index})
        if columns is None:
            columns = [name for name in names if name != sequence_column]
        self.columns: list[Any] = [columns] if isinstance(columns, str) else list(columns)
        _check_columns(data, sequence_column, self.columns)
        self._data, self._needed = data, data[[*dict.fromkeys([sequence_column, *self.columns])]]

    def parts(self) -> list[Any]:
        """The delayed parts, which hold each sequence once."""
        job = _Job(self._needed, self._sequence_column, self.columns)
        runs = job.stage(merged, job.whole, job.strays)
        parts = job.stage(_part, runs, job.totals)
        return list(bag.Bag(job.tasks, parts[0][0], len(parts)).to_delayed(optimize_graph=False))

    def scores(self, snapshot: Snapshot) -> Any:
        """Each sequence's log-likelihood, by name."""
        job = _Job(self._needed, self._sequence_column, self.columns)
        named = job.stage(_by_sequence, job.results(_scores, snapshot), job.totals)
        meta = pd.Series([], job.no_totals.index, float, "log_prob")
        return dataframe.from_graph(job.tasks, meta, [None] * (len(named) + 1), named, "scores")

    def with_states(self, snapshot: Snapshot) -> Any:
        """The table with a column of states.

        Given a lone column, Dask would join it to the table by an index that may well repeat.
        """
        if "state" in (names := list(self._given.columns)):
            raise ValueError("The table has a column 'state' already; rename it or drop it")
        job = _Job(self._data, self._sequence_column, self.columns)
        frames = job.stage(partial(_with_states, names), job.frames, job.results(_states, snapshot))
        meta = self._given._meta.assign(state=np.empty(0, np.int64))
        return dataframe.from_graph(job.tasks, meta, job.divisions, frames, "states")


class _Job(Graph):
    """The stages that bring each sequence into one partition, as `whole` or among `strays`."""

    def __init__(self, data: Any, sequence_column: Hashable, columns: list[Any]) -> None:
        sequences = data[[sequence_column]]
        self.no_totals = _count_rows(sequences._meta)
        (totals,) = sequences.reduction(_count_rows, _add_counts, meta=self.no_totals).to_delayed()
        # Dask may merge partitions as it optimises. Places must refer to those that it settles on.
        source = data.optimize()
        frames = source.to_delayed(optimize_graph=False)
        super().__init__({**totals.dask, **frames[0].dask})
        self.frames, self.divisions = [frame.key for frame in frames], source.divisions
        self.totals = [totals.key] * (n := len(frames))
        divide = partial(_divide, sequence_column, columns)
        pairs = self.stage(divide, self.frames, range(n), self.totals)
        self.whole, leaving = (self.stage(getitem, pairs, [side] * n) for side in (0, 1))
        self.strays = self.send(leaving, attrgetter("owners"))

    def results(self, work: Work, snapshot: Snapshot) -> list[Any]:
        """What `work` makes of the runs, each in the partition that it came from."""
        snapshots = self.stage(copy, [snapshot]) * len(self.frames)  # in the graph only once
        own, away = (self.stage(work, s, self.totals, snapshots) for s in (self.whole, self.strays))
        return self.stage(merged, own, self.send(away, _origins))


def _check_columns(data: Any, sequence_column: Hashable, columns: list[Any]) -> None:
    for name in (sequence_column, *columns):
        if name not in data.columns:
            raise ValueError(f"There is no column {name!r} among {list(data.columns)}")
    if not columns:
        raise ValueError(f"There is no column of features beside {sequence_column!r}")
    for name in columns:
        if (dtype := data.dtypes[name]).kind not in "biuf":
            raise ValueError(
                f"Column {name!r} holds {dtype}, not numbers; name the features with columns="
            )


def _count_rows(frame: Any) -> Any:
    names, _, lengths = _runs_of(frame.iloc[:, 0])
    return _add_counts(pd.DataFrame({"n": lengths}, names))


def _add_counts(counts: Any) -> Any:
    return counts.groupby(level=0, sort=False).sum()


def _runs_of(sequences: Any) -> tuple[Any, Array, Array]:
    """The name, the first row and the length of each run of equal cells."""
    if sequences.hasnans:
        raise ValueError(f"Column {sequences.name!r} is empty in some rows, which have no sequence")
    cells, begins = sequences.array, np.ones(len(sequences), bool)
    begins[1:] = cells[1:] != cells[:-1]
    starts = np.flatnonzero(begins)
    names = pd.Index(sequences.iloc[starts])
    if isinstance(names, pd.CategoricalIndex):  # each partition may have categories of its own
        names = names.astype(names.categories.dtype)
    return names, starts, np.diff(starts, append=len(cells))


def _divide(
    sequence_column: Hashable, columns: list[Any], frame: Any, partition: int, totals: Any
) -> tuple[Runs, Runs]:
    """The runs of the sequences that are whole in this partition, and the others."""
    names, starts, lengths = _runs_of(frame[sequence_column])
    codes, names = names.factorize()
    with _LOOKUP:
        owners = totals.index.get_indexer(names)
    is_whole = (np.bincount(codes, lengths, len(names)) == totals.to_numpy()[owners, 0])[codes]
    rows = np.column_stack([_as_numbers(frame[name]) for name in columns])
    runs = Runs(rows, lengths, owners[codes], (partition << PARTITION_SHIFT) + starts)
    strays = runs.take(np.flatnonzero(~is_whole))
    # A view would keep all of the partition's rows in memory for as long as the strays travel.
    return runs.take(np.flatnonzero(is_whole)), strays._replace(rows=strays.rows.copy())


def _origins(runs: Runs) -> Array:
    return runs.firsts >> PARTITION_SHIFT


def _as_numbers(column: Any) -> Any:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return column.to_numpy(np.float64, na_value=np.nan)


def _grouped(runs: Runs, totals: Any) -> tuple[Runs, Array, Part]:
    """The runs, sequence by sequence; those sequences' numbers; and the same rows as a part."""
    codes, owners = pd.factorize(runs.owners)
    order = codes.argsort(kind="stable")
    runs, heads = runs.take(order), codes[order].searchsorted(np.arange(len(owners)))
    lengths = totals.to_numpy()[owners, 0]
    return runs, owners, Part(runs.rows, lengths, runs.firsts[heads], totals.index[owners])


def _part(runs: Runs, totals: Any) -> Part:
    return _grouped(runs, totals)[2]


def _scores(runs: Runs, totals: Any, snapshot: Snapshot) -> Runs:
    """A run of one value for each sequence, at the place where it begins."""
    _, owners, part = _grouped(runs, totals)
    values = snapshot.run(part, scores) if len(owners) else np.empty(0)
    return Runs(values, np.ones_like(owners), owners, part.firsts)


def _states(runs: Runs, totals: Any, snapshot: Snapshot) -> Runs:
    runs, owners, part = _grouped(runs, totals)
    return runs._replace(rows=snapshot.run(part, states) if len(owners) else np.empty(0, np.int64))


def _by_sequence(results: Runs, totals: Any) -> Any:
    return pd.Series(results.rows, totals.index[results.owners], name="log_prob")


def _with_states(names: list[Hashable], frame: Any, results: Runs) -> Any:
    return frame[names].assign(state=results.rows)
