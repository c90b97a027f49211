"""Drawing states from a chain, and outcomes from the states' distributions."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._parts.arrays import Floats

States = NDArray[np.intp]


def cumulative(probs: ArrayLike) -> Floats:
    """A distribution function, in which `bisect_right` of a uniform number draws an outcome.

    It ends in inf, so that probabilities that sum to just under one give no impossible outcome.
    """
    cdf: Floats = np.cumsum(probs, dtype=np.float64)
    cdf[cdf == cdf[-1]] = np.inf
    return cdf


def steps_by_label(labels: States) -> Iterator[tuple[int, States]]:
    """Each label that occurs, with the steps at which it does."""
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
    for steps in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        yield int(labels[steps[0]]), steps


def draw_outcomes(probs: Floats, states: States, uniforms: Floats) -> States:
    """For each step, the outcome that its uniform number picks from its state's row of `probs`."""
    outcomes = np.empty(len(states), np.intp)
    for state, steps in steps_by_label(states):
        outcomes[steps] = cumulative(probs[state]).searchsorted(uniforms[steps], side="right")
    return outcomes


class Walk:
    """A random walk of `length` states from `first`, which takes one uniform number per move."""

    def __init__(self, trans: Any, first: int, length: int) -> None:
        self._trans = trans.tocsr() if hasattr(trans, "tocsr") else np.asarray(trans)
        self.first = first
        self.length = length

    def moves(self, state: int) -> tuple[list[int], list[float]]:
        """The states that can follow `state`, and their distribution function."""
        trans = self._trans
        if isinstance(trans, np.ndarray):
            targets = np.flatnonzero(trans[state])
            probs = trans[state, targets]
        else:
            row = slice(trans.indptr[state], trans.indptr[state + 1])
            targets, probs = trans.indices[row], trans.data[row]
        return targets.tolist(), cumulative(probs).tolist()

    def states(self, uniforms: Iterable[float]) -> Iterator[int]:
        """The states in order. Each uniform number is taken only when its move is due."""
        known: dict[int, tuple[Sequence[int], Sequence[float]]] = {}
        state = self.first
        yield state
        for uniform in uniforms:
            if state not in known:
                known[state] = self.moves(state)
            targets, cdf = known[state]
            state = targets[bisect_right(cdf, uniform)]
            yield state
