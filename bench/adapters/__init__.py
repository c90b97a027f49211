"""One module for each library. It gives:

prepare(operation, work)   a Job, or None for what the library doesn't do
rough_ns(operation, work)  a guess at its time per step, which only sizes its share of the data
EQUAL_LENGTHS              whether it needs a batch of equal lengths
"""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

OURS, DEFAULT, LOOP, SINGLE = "hmmfast", "hmmlearn", "numba", "dynamax_float32"
# Each peer, and the package that it needs.
PEERS = {
    "hmmlearn": "hmmlearn",
    "hmmlearn_scaling": "hmmlearn",
    "dynamax": "dynamax",
    SINGLE: "dynamax",
    "pomegranate": "pomegranate",
    "pylibhmm": "pylibhmm",
    "librosa": "librosa",
    "numba": "numba",
}


class Job(NamedTuple):
    """`run` is timed. `answer`, which is not, turns its result into what all libraries share:

    the log-likelihoods (or their sum), the posteriors, the path, or for EM the transition counts
    (or the new transition matrix).
    """

    run: Callable[[], Any]
    answer: Callable[[Any], Any] = np.asarray


def installed() -> list[str]:
    return [peer for peer, package in PEERS.items() if find_spec(package)]


def load(name: str) -> ModuleType:
    return import_module(f"adapters.for_{name}")
