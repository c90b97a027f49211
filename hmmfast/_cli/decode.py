"""`hmmfast decode`: the likeliest path of each sequence, as runs of one state."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from hmmfast._cli import piecewise
from hmmfast._cli.chunks import Chunk, LongSequence, alone
from hmmfast._cli.messages import CommandError, counted, say
from hmmfast._cli.models import Job
from hmmfast._cli.writers import INTEGER, TABLES, TEXT, check_output, output_format, table_writer
from hmmfast._inference.batch import Array, Batch
from hmmfast._model.records import states

_FIELDS = {"sequence": TEXT, "start": INTEGER, "end": INTEGER, "state": INTEGER}


def run(args: Namespace) -> None:
    """Write the runs, and perhaps a plot."""
    if len(args.model) > 1:
        raise CommandError(args.model[1], "decode takes one model")
    check_output(args.output, [args.data, *args.model])
    check_output(args.plot, [args.data, *args.model, args.output])
    kind = output_format(args.output, (*TABLES, ".bed"))
    job = Job(args)
    plot = None
    if args.plot:
        from hmmfast._cli.plot import Plot

        plot = Plot(args.plot, job.source.columns, job.alphabet, job.models[0].n_components)
    ignored = [BrokenPipeError] if plot else []  # the plot is still wanted after `| head`
    with table_writer(args.output, kind, _FIELDS) as write:
        runs = _Runs(write)
        for chunk, path in _paths(job):
            with suppress(*ignored):
                runs.add(chunk, path)
            if plot:
                plot.add(chunk, path)
        if plot:
            plot.save()
        runs.finish()
    if runs.n_impossible:
        say(f"{counted(runs.n_impossible, 'impossible sequence')}, written with state -1")


def _paths(job: Job) -> Iterator[tuple[Chunk, Array]]:
    (model,) = job.models
    model.algorithm = "viterbi"  # as for a long sequence, whatever the file says
    for item in job.sequences("decoding"):
        if isinstance(item, LongSequence):
            parts = (job.rows_for(0, rows) for rows in item.pieces)
            for n, (rows, path) in enumerate(piecewise.viterbi(model, parts)):
                yield alone(item.name, rows, continues=n > 0), path
        elif len(item.rows):
            yield item, states(Batch(job.rows_for(0, item.rows), item.lengths), model)


class _Runs:
    """Writes paths as runs. The last run waits, since the next chunk may prolong it."""

    def __init__(self, write: Callable[..., None]) -> None:
        self._write = write
        self._last: list[Any] = []
        self.n_impossible = 0

    def add(self, chunk: Chunk, path: Array) -> None:
        firsts = chunk.lengths.cumsum() - chunk.lengths
        begins = np.append(True, path[1:] != path[:-1])
        begins[firsts[chunk.lengths > 0]] = True
        rows = np.flatnonzero(begins)
        owners = np.arange(len(firsts)).repeat(np.diff(rows.searchsorted(firsts), append=len(rows)))
        starts, held = rows - firsts[owners], path[rows].astype(np.int64)
        ends = starts + np.diff(rows, append=len(path))
        if chunk.continues:
            _, (start,), (end,), (state,) = self._last
            starts, ends = starts + end, ends + end
            if state == held[0]:
                starts[0], self._last = start, []
        columns = [chunk.names.take(owners), starts, ends, held]
        waiting, self._last = self._last, [column[-1:] for column in columns]
        self._emit(waiting)
        self._emit([column[:-1] for column in columns])

    def finish(self) -> None:
        self._emit(self._last)

    def _emit(self, columns: list[Any]) -> None:
        if columns:
            self.n_impossible += int(np.count_nonzero(columns[-1] < 0))
            self._write(*columns)
