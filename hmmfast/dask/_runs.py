"""Runs of adjacent rows of one sequence, and how they travel between a table's partitions."""

import uuid
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hmmfast._inference.batch import Array

#: How many partitions one task collects runs from.
_FAN_IN = 4


class Runs(NamedTuple):
    """Rows, or what has been computed for them, with a label and a place for each run."""

    rows: Array
    lengths: Array
    #: The number of each run's sequence.
    owners: Array
    #: The place in the table of each run's first row.
    firsts: Array

    def take(self, chosen: Array) -> "Runs":
        """The runs with these numbers, in this order."""
        lengths, starts = self.lengths[chosen], (self.lengths.cumsum() - self.lengths)[chosen]
        if len(chosen) and (np.diff(chosen) == 1).all():
            rows = self.rows[starts[0] : starts[-1] + lengths[-1]]
        else:
            shifts = starts - (lengths.cumsum() - lengths)
            rows = self.rows[np.arange(lengths.sum()) + shifts.repeat(lengths)]
        return Runs(rows, lengths, self.owners[chosen], self.firsts[chosen])


def merged(*several: Runs) -> Runs:
    """All the runs, in the table's order."""
    filled = [runs for runs in several if len(runs.lengths)] or [several[0]]
    runs = filled[0] if len(filled) == 1 else Runs(*map(np.concatenate, zip(*filled, strict=True)))
    return runs.take(runs.firsts.argsort(kind="stable"))


class Graph:
    """Dask tasks, added in stages that have one task per partition. A stage is a list of keys."""

    def __init__(self, tasks: dict[Hashable, Any]) -> None:
        self.tasks = tasks

    def stage(self, function: Callable[..., Any], *inputs: Any) -> list[Any]:
        """As the built-in `map`, where an argument may be a key or a list of keys."""
        name = f"{getattr(function, 'func', function).__name__.strip('_')}-{uuid.uuid4().hex}"
        tasks = {(name, n): (function, *args) for n, args in enumerate(zip(*inputs, strict=True))}
        self.tasks.update(tasks)
        return list(tasks)

    def send(self, stage: list[Any], destinations: Callable[[Runs], Array]) -> list[Any]:
        """Move each run to the partition that `destinations` gives, modulo their number.

        Each hop covers one digit of the distance, so n partitions need n log n tasks, where
        sending directly would need n².
        """
        n, step = len(stage), 1
        while step < n:
            distances = range(0, min(n, _FAN_IN * step), step)
            senders = [[stage[(here + far) % n] for far in distances] for here in range(n)]
            stage = self.stage(partial(_hop, destinations, n, step), range(n), senders)
            step *= _FAN_IN
        return stage


def _hop(
    destinations: Callable[[Runs], Array], n: int, step: int, here: int, senders: list[Runs]
) -> Runs:
    arrivals = []
    for digit, runs in enumerate(senders):
        distances = (here + digit * step - destinations(runs)) % n
        arrivals.append(runs.take(np.flatnonzero(distances // step % _FAN_IN == digit)))
    return merged(*arrivals)
