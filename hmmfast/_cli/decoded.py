"""The tables that `decode` writes: one row per run, per interval or per step."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from hmmfast._cli.chunks import Chunk
from hmmfast._cli.messages import CommandError
from hmmfast._cli.piecewise import Steps
from hmmfast._cli.readers.times import Times
from hmmfast._cli.writers import INTEGER, REAL, TEXT

Columns = list[Any]


class Runs:
    """Each stretch of one state. A time that was only guessed adds no columns to those of rows."""

    def __init__(self, times: Times | None) -> None:
        self.times = times if times and not times.is_incidental else None
        self.fields = {"sequence": TEXT, "start": INTEGER, "end": INTEGER, "state": INTEGER}
        if self.times:
            self.fields |= {"start_time": self.times.types[0], "end_time": self.times.types[-1]}
        #: The last run waits, since the next chunk may prolong it.
        self._last: Columns = []

    def rows(self, chunk: Chunk, steps: Steps) -> Iterator[Columns]:
        path, firsts = steps.states, chunk.lengths.cumsum() - chunk.lengths
        begins = np.append(True, path[1:] != path[:-1])
        begins[firsts[chunk.lengths > 0]] = True
        rows = np.flatnonzero(begins)
        owners = np.arange(len(firsts)).repeat(np.diff(rows.searchsorted(firsts), append=len(rows)))
        starts, held = rows - firsts[owners], path[rows].astype(np.int64)
        ends = starts + np.diff(rows, append=len(path))
        times = []
        if self.times:
            times = [chunk.times[0].take(rows), chunk.times[-1].take(rows + ends - starts - 1)]
        if chunk.continues:
            _, (start,), (end,), (state,), *last_times = self._last
            starts, ends = starts + end, ends + end
            if state == held[0]:
                starts[0], self._last = start, []
                times[:1] = [pa.concat_arrays([own, times[0][1:]]) for own in last_times[:1]]
        columns = [chunk.names.take(owners), starts, ends, held, *times]
        waiting, self._last = self._last, [column[-1:] for column in columns]
        yield from map(self._shown, filter(None, [waiting, [column[:-1] for column in columns]]))

    def last_rows(self) -> Iterator[Columns]:
        return map(self._shown, filter(None, [self._last]))

    def _shown(self, columns: Columns) -> Columns:
        return columns


class Intervals(Runs):
    """BED: the runs, in the table's own coordinates if it has any."""

    def __init__(self, times: Times | None) -> None:
        super().__init__(None)
        if times and len(times.names) == 2:
            self.times = times
        elif times and (times.are_positions or not times.is_incidental):
            cause = f"BED needs intervals, but {times.names[0]!r} has one position per row"
            raise CommandError(times.path, f"{cause}; pass --time-column START,END, or write a CSV")

    def _shown(self, columns: Columns) -> Columns:
        if not self.times:
            return columns
        names, _, _, states, starts, ends = columns
        return [names, *map(self.times.coordinates, (starts, ends)), states]


class StepRows:
    """Each step, under its time or else its number."""

    def __init__(self, times: Times | None, n_states: int) -> None:
        self.times, self._n_before = times, 0
        results = {"state": INTEGER, **{f"p{k}": REAL for k in range(n_states)}, "log_prob": REAL}
        labels = dict(zip(times.names, times.types, strict=True)) if times else {"step": INTEGER}
        taken = {"sequence", "", *results}
        labels = {f"{name}_time" if name in taken else name: own for name, own in labels.items()}
        self.fields = {"sequence": TEXT, **labels, **results}

    def rows(self, chunk: Chunk, steps: Steps) -> Iterator[Columns]:
        assert steps.probs is not None
        labels = chunk.times
        if not self.times:
            labels = [chunk.steps() + chunk.continues * self._n_before]
            self._n_before = labels[0][-1] + 1
        names = chunk.names.take(np.arange(len(chunk.lengths)).repeat(chunk.lengths))
        probs = [pa.array(own, mask=steps.states < 0) for own in steps.probs.T]
        yield [names, *labels, steps.states.astype(np.int64), *probs, steps.log_probs]

    def last_rows(self) -> Iterator[Columns]:
        return iter(())
