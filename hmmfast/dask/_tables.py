"""The sequences of a Dask DataFrame, whose rows may lie in any partitions.

A pass over the sequence column counts each sequence's rows. A partition that has all the rows of
a sequence keeps them. Only the other rows are shuffled, and their results are sent back.
"""

import threading
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from dask import dataframe, delayed

from hmmfast._batch import Array
from hmmfast.dask._parts import PARTITION_SHIFT, Part, Snapshot, Work, places, scores, states

# Inside, a frame has these columns, and then the features under the numbers from 0.
_OWN_COLUMNS = ["sequence", "place", "whole"]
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
        _, rows, strays = self._divided(self._needed)
        kept = _map(rows, _kept, meta=rows._meta).clear_divisions()
        return [delayed(_part)(frame) for frame in dataframe.concat([kept, strays]).to_delayed()]

    def scores(self, snapshot: Snapshot) -> Any:
        """Each sequence's log-likelihood, by name."""
        source, rows, strays = self._divided(self._needed)
        results = _results(rows, strays, snapshot, per_row=False)
        meta = _by_sequence(source._meta, results._meta, self._sequence_column)
        named = _map(source, _by_sequence, results, self._sequence_column, meta=meta)
        return named.clear_divisions()

    def with_states(self, snapshot: Snapshot) -> Any:
        """The table with a column of states.

        Given a lone column, Dask would join it to the table by an index that may well repeat.
        """
        if "state" in (names := list(self._given.columns)):
            raise ValueError("The table has a column 'state' already; rename it or drop it")
        source, rows, strays = self._divided(self._data)
        results = _results(rows, strays, snapshot, per_row=True)
        meta = _with_states(source._meta, results._meta, names)
        return _map(source, _with_states, results, names, meta=meta)

    def _divided(self, data: Any) -> tuple[Any, Any, Any]:
        """`data`; its rows, marked; and the strays among those, brought together by sequence."""
        # Dask may merge partitions as it optimises. Places must refer to those that it settles on.
        source, names = data.optimize(), (self._sequence_column, self.columns)
        # Dask's own `partition_info` counts anew when only some partitions are asked for.
        numbers = dataframe.from_pandas(pd.Series(range(source.npartitions)), chunksize=1)
        sequences = self._data[[self._sequence_column]]
        no_totals = _count_rows(sequences._meta)
        totals = sequences.reduction(_count_rows, _add_counts, meta=no_totals)
        meta = _marked(source._meta, [0], no_totals, *names)
        rows = _map(source, _marked, numbers, totals, *names, meta=meta)
        strays = _map(rows, _strays, meta=meta)
        return source, rows, strays.shuffle("sequence", shuffle_method="tasks")


def _results(rows: Any, strays: Any, snapshot: Snapshot, *, per_row: bool) -> Any:
    """The state of each row, or the score of each sequence, in the partition where it begins."""
    job, meta = (delayed(snapshot), per_row), _values(rows._meta, snapshot, per_row)
    returned = _map(strays, _values, *job, meta=meta).set_index(
        "partition", divisions=list(range(rows.npartitions + 1)), shuffle_method="tasks"
    )
    return _map(rows, _with_returned, returned, *job, meta=meta)


def _map(frame: Any, function: Work, *args: Any, meta: Any) -> Any:
    """Pair partitions by their numbers, whatever their indexes hold."""
    return frame.map_partitions(
        function, *args, meta=meta, enforce_metadata=False, align_dataframes=False
    )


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
    codes, names = _numbered(frame.iloc[:, 0])
    return pd.DataFrame({"n": np.bincount(codes, minlength=len(names))}, names)


def _add_counts(counts: Any) -> Any:
    return counts.groupby(level=0, sort=False).sum()


def _numbered(sequences: Any) -> tuple[Array, Any]:
    """Each row's sequence as a number, in order of first appearance, and the sequences' names."""
    codes, names = pd.factorize(sequences)
    if codes.min(initial=0) < 0:
        raise ValueError(f"Column {sequences.name!r} is empty in some rows, which have no sequence")
    if isinstance(names, pd.CategoricalIndex):  # each partition may have categories of its own
        names = names.astype(names.categories.dtype)
    return codes, names


def _marked(frame: Any, number: Any, totals: Any, sequence_column: Hashable, columns: Any) -> Any:
    """A partition, with each row's place and whether all of its sequence is here."""
    codes, names = _numbered(frame[sequence_column])
    with _LOOKUP:
        lengths = totals.reindex(names)["n"].to_numpy()
    is_whole = np.bincount(codes, minlength=len(names)) == lengths
    place = places(int(*number), len(frame))
    own = zip(_OWN_COLUMNS, (frame[sequence_column].array, place, is_whole[codes]), strict=True)
    features = {str(n): _as_numbers(frame[name]) for n, name in enumerate(columns)}
    return pd.DataFrame(dict(own) | features, copy=False)


def _as_numbers(column: Any) -> Any:
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    return column.to_numpy(np.float64, na_value=np.nan)


def _kept(frame: Any) -> Any:
    return frame if frame["whole"].all() else frame[frame["whole"].to_numpy()]


def _strays(frame: Any) -> Any:
    return frame[~frame["whole"].to_numpy()]


def _grouped(frame: Any) -> tuple[Part, Array]:
    """A frame's sequences, and the place of each of their rows."""
    if not frame["place"].is_monotonic_increasing:
        frame = frame.sort_values("place")
    codes, names = _numbered(frame["sequence"])
    order = np.argsort(codes, kind="stable") if (codes[1:] < codes[:-1]).any() else slice(None)
    rows = np.ascontiguousarray(frame.drop(columns=_OWN_COLUMNS).to_numpy()[order])
    place, lengths = frame["place"].to_numpy()[order], np.bincount(codes, minlength=len(names))
    return Part(rows, lengths, place[lengths.cumsum() - lengths], names), place


def _part(frame: Any) -> Part:
    return _grouped(frame)[0]


def _values(frame: Any, snapshot: Snapshot, per_row: bool) -> Any:
    """Each row's state and place; or each sequence's score, and the place of its first row."""
    part, place = _grouped(frame)
    place, work, dtype = (place, states, np.int64) if per_row else (part.firsts, scores, float)
    value = snapshot.run(part, work) if len(place) else np.empty(0, dtype)
    return pd.DataFrame({"partition": place >> PARTITION_SHIFT, "place": place, "value": value})


def _with_returned(frame: Any, returned: Any, snapshot: Snapshot, per_row: bool) -> Any:
    own = _values(_kept(frame), snapshot, per_row)
    return pd.concat([own, returned.reset_index()]).sort_values("place", kind="stable")


def _by_sequence(frame: Any, results: Any, sequence_column: Hashable) -> Any:
    names = frame[sequence_column].iloc[results["place"].to_numpy() % (1 << PARTITION_SHIFT)]
    return pd.Series(results["value"].to_numpy(), pd.Index(names), name="log_prob")


def _with_states(frame: Any, results: Any, names: list[Hashable]) -> Any:
    return frame[names].assign(state=results["value"].to_numpy())
