"""`hmmfast score`: a log-likelihood for each sequence under each model."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hmmfast._cli.chunks import Chunk, LongSequence
from hmmfast._cli.messages import CommandError
from hmmfast._cli.models import Job
from hmmfast._cli.piecewise import Carry
from hmmfast._cli.writers import (
    INTEGER,
    REAL,
    TABLES,
    TEXT,
    check_output,
    output_format,
    table_writer,
)
from hmmfast._inference.batch import Array, Batch


def run(args: Namespace) -> None:
    """Write the table of scores."""
    check_output(args.output, [args.data, *args.model])
    kind, labels = output_format(args.output, TABLES), _labels(args.model)
    job = Job(args)
    fields = {"sequence": TEXT, "length": INTEGER, **dict.fromkeys(labels, REAL)}
    if len(labels) > 1:
        fields["best"] = TEXT
    with table_writer(args.output, kind, fields) as write:
        for item in job.sequences("scoring"):
            with job.blamed(item):
                if isinstance(item, LongSequence):
                    names, (lengths, scores) = pa.array([item.name]), _score_long(job, item)
                else:
                    names, lengths, scores = item.names, item.lengths, _score(job, item)
            best = []
            if len(labels) > 1:
                has_none = (scores.max(axis=0) == -np.inf) | (lengths == 0)
                best = [pa.array(labels).take(pa.array(scores.argmax(axis=0), mask=has_none))]
            write(names, lengths, *scores, *best)


def _labels(paths: list[Path]) -> list[str]:
    """Each model's stem, or more of its path where that names another column too."""
    stems = [path.stem for path in paths]
    labels = []
    for path in paths:
        is_taken = path.stem in ("sequence", "length", "best")
        label = path.stem if stems.count(path.stem) == 1 else path.with_suffix("").as_posix()
        labels.append(path.as_posix() if is_taken or label in labels else label)
        if labels[-1] in (*labels[:-1], "sequence", "length", "best") or paths.count(path) > 1:
            raise CommandError(path, "is given twice, or has the name of a column of the output")
    return labels


def _score(job: Job, chunk: Chunk) -> Array:
    scores = np.empty((len(job.models), len(chunk.lengths)))
    for n, model in enumerate(job.models):
        rows, strange = job.rows_for(n, chunk.rows)
        scores[n] = model.score_sequences(Batch(rows, chunk.lengths))
        if len(strange):
            scores[n, chunk.lengths.cumsum().searchsorted(strange, side="right")] = -np.inf
    return scores


def _score_long(job: Job, sequence: LongSequence) -> tuple[Array, Array]:
    carries, length = [Carry()] * len(job.models), 0
    for piece in sequence.pieces:
        length += len(piece.rows)
        for n, model in enumerate(job.models):
            rows, strange = job.rows_for(n, piece.rows)
            carries[n] = Carry(log_prob=-np.inf) if len(strange) else carries[n].after(model, rows)
    return np.array([length]), np.array([[carry.log_prob] for carry in carries])
