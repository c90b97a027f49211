"""What the kernels are asked to do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmfast import _runtime
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.chain import Chain

Task = Literal[
    "score",
    "forward",
    "backward",
    "filter",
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


class Emitter(NamedTuple):
    """An emission family's kernel, by name, with its parameters.

    The kernels check the data as they read it. On a bad value the engine calls `refuse`, which
    finds it and raises.
    """

    kernel: str
    parameters: tuple[Array, ...]
    refuse: Callable[[Batch], None]
    missing: bool = False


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

    def thread_count(self) -> int:
        """The most threads to use."""
        return _runtime.thread_count(self.n_threads)
