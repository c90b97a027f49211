"""The sequences of a Dask DataFrame, whose rows may lie in any partitions.

A pass over the sequence column counts each sequence's rows. A partition that has all the rows of
a sequence keeps them. Only the other rows travel, and their results are sent back: where each
sequence's rows are adjacent, those are the rows of at most two sequences per partition.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from copy import copy
from functools import partial
from operator import attrgetter, getitem
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask import bag, dataframe

from hmmfast._inference.batch import Array
from hmmfast._model import inputs
from hmmfast.dask import _parts, _reading
from hmmfast.dask._parts import PARTITION_SHIFT, Frozen, Part
from hmmfast.dask._reading import Coder, Columns
from hmmfast.dask._runs import Graph, Runs, merged

#: The columns that travel together, each with its coder if it holds symbols.
Reading = list[tuple[Any, Coder | None]]

# Threads share the totals, whose hash table pandas builds on first use, without a lock.
_LOOKUP = threading.Lock()


class Table:
    """A DataFrame, with the name of its sequence column."""

    def __init__(self, data: Any, sequence_column: Any) -> None:
        self._sequence_column, names = sequence_column, list(data.columns)
        if sequence_column is None:
            raise TypeError(f"A DataFrame needs sequence_column=, which may be one of {names}")
        self._given, self._others = data, [name for name in names if name != sequence_column]
        if sequence_column == data.index.name and sequence_column not in names:
            data = data.assign(**{sequence_column: data.index})
        self._data = data
        self._require(sequence_column)

    def training_parts(self, model: Any, columns: Columns, states: Any, weights: Any) -> list[Any]:
        """The persisted parts. The model is given its columns and symbols on the way."""
        n_states, extras = _reading.count_states(model), []
        for argument, name in ("states", states), ("sample_weight", weights):
            if not isinstance(name, str | int | None):
                raise TypeError(f"For a DataFrame, {argument} must be the name of a column")
            if name is not None:
                self._require_numbers(name, f"{argument} must name a column of numbers")
                extras.append(name)
        free = [name for name in self._others if name not in extras]
        features = _reading.begin_fit(model, free, columns, self._find_text)
        job = self._job(self._how_to_read(model, features) + [(name, None) for name in extras])
        build = partial(_training_part, features, states is not None, weights is not None, n_states)
        parts = job.stage(build, job.stage(merged, job.whole, job.strays), job.totals)
        lazy = bag.Bag(job.tasks, parts[0][0], len(parts)).to_delayed(optimize_graph=False)
        return list(dask.persist(*lazy))

    def scores(self, model: Any, columns: Columns) -> Any:
        """Each sequence's log-likelihood, by name."""
        features = _reading.wanted_columns(model, self._others, columns)
        job = self._job(self._how_to_read(model, features))
        results = job.results(partial(_scores, features), _for_scoring(model))
        named = job.stage(_by_sequence, results, job.totals)
        meta = pd.Series([], job.no_totals.index, float, "log_prob")
        return dataframe.from_graph(job.tasks, meta, [None] * (len(named) + 1), named, "scores")

    def with_states(self, model: Any, columns: Columns) -> Any:
        """The table with a column of states.

        Given a lone column, Dask would join it to the table by an index that may well repeat.
        """
        if "state" in (names := list(self._given.columns)):
            raise ValueError("The table has a column 'state' already; rename it or drop it")
        features = _reading.wanted_columns(model, self._others, columns)
        job = _Job(self._data, self._sequence_column, self._how_to_read(model, features))
        results = job.results(partial(_states, features), _for_scoring(model))
        frames = job.stage(partial(_with_states, names), job.frames, results)
        meta = self._given._meta.assign(state=np.empty(0, np.int64))
        return dataframe.from_graph(job.tasks, meta, job.divisions, frames, "states")

    def _job(self, reading: Reading) -> "_Job":
        needed = dict.fromkeys([self._sequence_column, *(name for name, _ in reading)])
        return _Job(self._data[[*needed]], self._sequence_column, reading)

    def _how_to_read(self, model: Any, features: list[Any]) -> Reading:
        if not features:
            raise ValueError(f"There is no column of features beside {self._sequence_column!r}")
        reading = list(zip(features, _reading.coders(model, len(features)), strict=True))
        for name, coder in reading:
            self._require(name)
            is_time = name == features[-1] and _reading.reads_times(model)
            if coder is None and not (is_time and self._data.dtypes[name].kind in "mM"):
                self._require_numbers(name, "name the features with columns=")
        return reading

    def _require(self, name: Any) -> None:
        if name not in self._data.columns:
            raise ValueError(f"There is no column {name!r} among {list(self._data.columns)}")

    def _holds_numbers(self, name: Any) -> bool:
        self._require(name)
        dtype = self._data.dtypes[name]
        return (dtype.categories.dtype if dtype == "category" else dtype).kind in "biuf"

    def _require_numbers(self, name: Any, advice: str) -> None:
        if not self._holds_numbers(name):
            raise ValueError(
                f"Column {name!r} holds {self._data.dtypes[name]}, not numbers; {advice}"
            )

    def _find_text(self, columns: Sequence[Any] | None) -> list[Array]:
        texts = [self._data[name] for name in columns or () if not self._holds_numbers(name)]
        found = dask.compute(*(column.dropna().unique() for column in texts))
        return [np.array(own.tolist(), object) for own in found]


def _for_scoring(model: Any) -> Frozen:
    """As for the command, what an alphabet takes for "not observed" is a missing value."""
    changes = {"missing": "marginalize"} if _reading.alphabet_of(model) else {}
    return _parts.frozen_model(model, **changes)


class _Job(Graph):
    """The stages that bring each sequence into one partition.

    `whole` has the sequences that lay in one already, `strays` those that have been moved, and
    `totals` each sequence's number of rows, by name.
    """

    def __init__(self, data: Any, sequence_column: Hashable, reading: Reading) -> None:
        sequences = data[[sequence_column]]
        self.no_totals = _count_rows(sequences._meta)
        (totals,) = sequences.reduction(_count_rows, _add_counts, meta=self.no_totals).to_delayed()
        # Dask may merge partitions as it optimises. Places must refer to those that it settles on.
        source = data.optimize()
        frames = source.to_delayed(optimize_graph=False)
        super().__init__({**totals.dask, **frames[0].dask})
        self.frames, self.divisions = [frame.key for frame in frames], source.divisions
        self.totals = [totals.key] * (n := len(frames))
        divide = partial(_divide, sequence_column, reading)
        pairs = self.stage(divide, self.frames, range(n), self.totals)
        self.whole, leaving = (self.stage(getitem, pairs, [side] * n) for side in (0, 1))
        self.strays = self.send(leaving, attrgetter("owners"))

    def results(self, work: Callable[..., Runs], model: Frozen) -> list[Any]:
        """What `work` makes of the runs, each in the partition that it came from."""
        models = self.stage(copy, [model]) * len(self.frames)  # in the graph only once
        own, away = (self.stage(work, s, self.totals, models) for s in (self.whole, self.strays))
        return self.stage(merged, own, self.send(away, _origins))


def _count_rows(frame: Any) -> Any:
    names, _, lengths = _runs_of(frame.iloc[:, 0])
    return _add_counts(pd.DataFrame({"n": lengths}, names))


def _add_counts(counts: Any) -> Any:
    return counts.groupby(level=0, sort=False).sum()


def _runs_of(sequences: Any) -> tuple[Any, Array, Array]:
    """The name, the first row and the length of each run of equal cells."""
    if sequences.hasnans:
        raise ValueError(
            f"Column {sequences.name!r} is empty in some rows, so they belong to no sequence"
        )
    cells, begins = sequences.array, np.ones(len(sequences), bool)
    begins[1:] = cells[1:] != cells[:-1]
    starts = np.flatnonzero(begins)
    names = pd.Index(sequences.iloc[starts])
    if isinstance(names, pd.CategoricalIndex):  # each partition may have categories of its own
        names = names.astype(names.categories.dtype)
    return names, starts, np.diff(starts, append=len(cells))


def _divide(
    sequence_column: Hashable, reading: Reading, frame: Any, partition: int, totals: Any
) -> tuple[Runs, Runs]:
    """The runs of the sequences that are whole in this partition, and the others."""
    names, starts, lengths = _runs_of(frame[sequence_column])
    codes, names = names.factorize()
    with _LOOKUP:
        owners = totals.index.get_indexer(names)
    is_whole = (np.bincount(codes, lengths, len(names)) == totals.to_numpy()[owners, 0])[codes]
    rows = np.column_stack([_as_numbers(frame, sequence_column, *each) for each in reading])
    runs = Runs(rows, lengths, owners[codes], (partition << PARTITION_SHIFT) + starts)
    strays = runs.take(np.flatnonzero(~is_whole))
    # A view would keep all of the partition's rows in memory for as long as the strays travel.
    return runs.take(np.flatnonzero(is_whole)), strays._replace(rows=strays.rows.copy())


def _origins(runs: Runs) -> Array:
    return runs.firsts >> PARTITION_SHIFT


def _as_numbers(frame: Any, sequence_column: Hashable, name: Any, coder: Coder | None) -> Any:
    column = frame[name]
    if coder is None:
        if column.dtype.kind in "mM":
            return inputs.in_days(inputs.as_values(column))
        if isinstance(column.dtype, np.dtype):
            return column.to_numpy()
        return column.to_numpy(np.float64, na_value=np.nan)
    places, cells = column.factorize()  # a null's place is −1, which is the last
    cells = np.array(cells.tolist(), object)
    codes = np.append(coder.encode(cells), coder.missing)
    if (is_unknown := codes == inputs.UNKNOWN).any():
        row = is_unknown[places].argmax()
        raise _parts.in_sequence(
            frame[sequence_column].iloc[row],
            f"Symbols must be among {coder.symbols!r:.200}, but column {name!r} has "
            f"{cells[places[row]]!r} at index {frame.index[row]}",
            column=name,
        )
    return codes[places]


def _grouped(runs: Runs, totals: Any, features: list[Any]) -> tuple[Runs, Array, Part]:
    """The runs, sequence by sequence; those sequences' numbers; and the same rows as a part."""
    codes, owners = pd.factorize(runs.owners)
    order = codes.argsort(kind="stable")
    runs, heads = runs.take(order), codes[order].searchsorted(np.arange(len(owners)))
    lengths, names = totals.to_numpy()[owners, 0], totals.index[owners]
    return runs, owners, Part(runs.rows, lengths, runs.firsts[heads], names, features)


def _training_part(
    features: list[Any], has_states: bool, has_weights: bool, n_states: int, runs: Runs, totals: Any
) -> Part:
    """Known states and weights have travelled as the columns after the features."""
    part = _grouped(runs, totals, features)[2]
    if not (has_states or has_weights):
        return part
    rows, width = part.rows, len(features)
    part = part._replace(rows=rows[:, :width].copy())
    part = part.with_states(rows[:, width], n_states) if has_states else part
    return part.with_weights(rows[:, -1]) if has_weights else part


def _scores(features: list[Any], runs: Runs, totals: Any, model: Frozen) -> Runs:
    """A run of one value for each sequence, at the place where it begins."""
    _, owners, part = _grouped(runs, totals, features)
    return Runs(_parts.scores(part, model.thaw()), np.ones_like(owners), owners, part.firsts)


def _states(features: list[Any], runs: Runs, totals: Any, model: Frozen) -> Runs:
    runs, _, part = _grouped(runs, totals, features)
    return runs._replace(rows=_parts.row_states(part, model.thaw()))


def _by_sequence(results: Runs, totals: Any) -> Any:
    return pd.Series(results.rows, totals.index[results.owners], name="log_prob")


def _with_states(names: list[Hashable], frame: Any, results: Runs) -> Any:
    return frame[names].assign(state=results.rows)
