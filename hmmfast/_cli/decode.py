"""`hmmfast decode`: the likeliest states, as runs or step by step."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hmmfast._cli import piecewise
from hmmfast._cli.chunks import Chunk, LongSequence, joined, within
from hmmfast._cli.decoded import Intervals, Runs, StepRows
from hmmfast._cli.messages import CommandError, counted, say
from hmmfast._cli.models import Job
from hmmfast._cli.piecewise import Steps
from hmmfast._cli.readers.table import Table
from hmmfast._cli.writers import TABLES, check_output, output_format, table_writer
from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._model.forecast import Problem
from hmmfast.transitions import Durations

#: The most steps whose rows of output are made at a time.
_MAX_STEPS = 2**16


def run(args: Namespace) -> None:
    """Write the table, and perhaps a plot."""
    args.steps |= args.filtered
    if len(args.model) > 1:
        raise CommandError(args.model[1], "decode takes one model")
    check_output(args.output, [args.data, *args.model])
    check_output(args.plot, [args.data, *args.model, args.output])
    kind = output_format(args.output, TABLES if args.steps else (*TABLES, ".bed"))
    job = Job(args)
    times = job.source.times() if isinstance(job.source, Table) else None
    layout: StepRows | Runs
    if args.steps:
        layout = StepRows(times, job.models[0]._checked_chain().n_states)
    else:
        layout = Intervals(times) if kind == ".bed" else Runs(times)
    plot = None
    if args.plot:
        from hmmfast._cli.plot import Plot

        plot = Plot(args.plot, job.models[0], job.source.columns, times)
    ignored = [BrokenPipeError] if plot else []  # the plot is still wanted after `| head`
    n_impossible, was_possible = 0, True
    with table_writer(args.output, kind, layout.fields) as write:
        for chunk, steps in _decoded(job, args, labelled=bool(plot or layout.times)):
            with suppress(*ignored):
                for columns in layout.rows(chunk, steps):
                    write(*columns)
            if plot:
                plot.add(chunk, steps.states)
            lacks_end = steps.states[chunk.lengths.cumsum()[chunk.lengths > 0] - 1] < 0
            n_impossible += int(lacks_end.sum()) - (chunk.continues and not was_possible)
            was_possible = not lacks_end[-1]
        if plot:
            plot.save()
        for columns in layout.last_rows():
            write(*columns)
    if n_impossible:
        say(f"{counted(n_impossible, 'impossible sequence')}, written with state -1")


def _decoded(job: Job, args: Namespace, *, labelled: bool) -> Iterator[tuple[Chunk, Steps]]:
    """The chunks that have rows, as the model takes them."""
    (model,) = job.models

    def own(chunk: Chunk) -> Chunk:
        return replace(chunk, rows=job.rows_for(0, chunk.rows)[0])

    items, size = job.sequences("decoding", labelled=labelled), piecewise.count_rows(model)
    for item in within(items, min(size, _MAX_STEPS)) if args.steps else items:
        with job.blamed(item):
            if not isinstance(item, LongSequence):
                if len(item.rows):
                    yield (chunk := own(item)), _whole(model, chunk, args)
                continue
            pieces = (own(part) for piece in item.pieces for part in piece.pieces(size))
            if args.filtered:
                yield from piecewise.filter_pieces(model, pieces)
            elif isinstance(getattr(model, "_kind", None), Durations):
                # How many ages its states need depends on all the rows.
                yield (chunk := joined([*pieces])), _whole(model, chunk, args)
            else:
                yield from piecewise.decode_pieces(model, pieces, in_full=args.steps)


def _whole(model: Any, chunk: Chunk, args: Namespace) -> Steps:
    problem: Problem = model._problem(Batch(chunk.rows, chunk.lengths))
    if args.filtered:
        return piecewise.filtered(problem, model.n_threads)
    states = engine.viterbi(*problem, model.n_threads)[1]  # −1 where a sequence is impossible
    if not args.steps:
        return Steps(states)
    probs = engine.posteriors(*problem, model.n_threads)[1]
    probs[states < 0] = np.nan
    return Steps(states, probs, engine.score_steps(*problem, model.n_threads)[1])
