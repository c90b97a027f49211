"""What the kernels are asked to do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmfast import _runtime
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.chain import Chain

Task = Literal[
    "score",
    "forward",
    "backward",
    "priors",  # the logs of forward's predictions and of backward, each less a constant per step
    "futures",
    "filter",
    "steps",
    "smooth",
    "count",  # smooth, with expected counts
    "sample",
    "decode",
    "decode_literally",
    "best_score",  # score and forward, in max-plus arithmetic
    "best_prefixes",
    "enumerate",  # the n best paths, from the lattice of best prefixes
    "evaluate",  # the family's two halves, with no chain
    "collect",
]


class Term(NamedTuple):
    """A kernel's share of log P(x given state). Each parameter has a first axis of models."""

    kernel: str
    parameters: tuple[Array, ...] = ()
    first_column: int = 0
    n_columns: int = 0  # 0 for all
    missing: bool = False
    reading: Literal["", "skips_zeros", "logs", "minus_one_is_missing"] = ""
    functions: Any = None  # for the kernel that calls Python
    #: To read one column of successes as successes and failures: the trials, or their column.
    trials: int = 0
    trials_column: int = 0


class Emitter(NamedTuple):
    """Emissions as the kernels take them: terms whose logs add.

    The kernels check the data as they read it. On a bad value, `find_fault` finds it and raises.
    """

    terms: tuple[Term, ...]
    find_fault: Callable[[Batch], None]
    n_states: int = 0  # 0 if the data have a column per state

    def refuse(self, batch: Batch) -> None:
        """Raise the error that stopped a kernel."""
        self.find_fault(batch)
        for term in self.terms:
            if term.functions is not None:
                term.functions.raise_error()


class Chains(NamedTuple):
    """The (M, K) starts and (M, K, K) transitions of M models, or their values at `entries`."""

    start: Array
    trans: Array
    entries: tuple[NDArray[np.int32], NDArray[np.int32]] | None = None
    log: bool = False
    n_reported: int = 0  # see `Chain`


@dataclass(slots=True)
class Request:
    """One task on one batch. The arrays are laid out like the batch's outputs."""

    task: Task
    chain: Chain | None
    emitter: Emitter
    batch: Batch
    n_threads: int | None
    output: Array | None = None
    labels: Array | None = None  # the known state of each step, or -1
    weights: NDArray[np.float64] | None = None  # of each sequence in the counts
    move_counts: Array | list[Array] | None = None
    losses: NDArray[np.float64] | None = None  # of each sequence's n best paths
    seed: int = 0
    by_column: bool = False  # with an `emit_index`, sum the output over each column's states

    def thread_count(self) -> int:
        """The most threads to use."""
        return _runtime.thread_count(self.n_threads)


@dataclass(slots=True)
class StackRequest:
    """One task for each of M models, on whole sequences."""

    task: Task
    chains: Chains
    emitter: Emitter
    batch: Batch
    n_threads: int | None
    spans: NDArray[np.int64] | None = None  # each model's first sequence, last + 1 and first row
    labels: Array | None = None
    weights: NDArray[np.float64] | None = None
    label_rows: NDArray[np.int64] | None = None  # each model's row of (S, n_rows) labels
    output: Array | None = None  # for models whose spans don't overlap
    scores: NDArray[np.float64] | None = None  # (M, N), to take each sequence's log-probability

    def thread_count(self) -> int:
        """The most threads to use."""
        return _runtime.thread_count(self.n_threads)
