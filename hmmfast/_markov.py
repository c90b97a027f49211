"""The hidden chain's own parameters: their M-step, the stationary distribution, and sampling."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat, starmap
from typing import Any, TypeVar

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from hmmfast._parameters import Floats, broadcast, dirichlet_mode, ratio_or

States = NDArray[np.intp]
Draw = TypeVar("Draw")


def dense(trans: Any) -> Floats:
    """Transitions as a float64 array, even if they were sparse."""
    return np.asarray(trans.toarray() if sparse.issparse(trans) else trans, dtype=np.float64)


def reestimate(name: str, previous: Any, counts: Any, prior: ArrayLike) -> Any:
    """The M-step for the start or the transitions. Zeros stay zero, whatever the prior."""
    if sparse.issparse(previous):
        return _reestimate_sparse(name, sparse.csr_array(previous), counts, prior)
    allowed = np.asarray(previous) != 0
    prior = broadcast(name, prior, allowed.shape)
    return dirichlet_mode(previous, counts * allowed, prior * allowed)


def _reestimate_sparse(name: str, previous: Any, counts: Any, prior: ArrayLike) -> Any:
    rows, columns = previous.nonzero()
    is_number = np.ndim(prior) == 0
    prior = broadcast(name, prior, () if is_number else previous.shape)
    excess = (prior if is_number else prior[rows, columns]) - 1
    weights = np.maximum(excess + sparse.csr_array(counts)[rows, columns], 0)
    probs = ratio_or(previous[rows, columns], weights, np.bincount(rows, weights)[rows])
    return sparse.csr_array((probs, (rows, columns)), shape=previous.shape)


def stationary_distribution(trans: Any) -> Floats:
    """The π with π·trans = π; with several closed classes, one that gives each a share."""
    flow = dense(trans).copy()
    # Solve for the flux out of each state, π·leaving, which is stationary for the chain of jumps.
    # Unlike trans − I, that keeps its digits when a state is very sticky.
    np.fill_diagonal(flow, 0)
    leaving = flow.sum(axis=1)
    holding = 1 / np.where(leaving > 0, leaving, 1)
    np.fill_diagonal(flow, -leaving)
    balance = np.vstack([flow.T * holding, np.ones(len(flow))])
    flux = np.linalg.lstsq(balance, np.append(np.zeros(len(flow)), 1), rcond=None)[0]
    weights: Floats = np.where(flux > np.finfo(float).eps * len(flux), flux * holding, 0)
    weights /= weights.sum()
    return weights


def cumulative(probs: ArrayLike) -> Floats:
    """A distribution function, in which `bisect_right` of a uniform number draws an outcome.

    It ends in inf, so that probabilities that sum to just under one give no impossible outcome.
    """
    cdf: Floats = np.cumsum(probs, dtype=np.float64)
    cdf[cdf == cdf[-1]] = np.inf
    return cdf


def visits(labels: States) -> Iterator[tuple[int, States]]:
    """Each label that occurs, with the steps at which it does."""
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max())), kind="stable")
    for steps in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        yield int(labels[steps[0]]), steps


class Walk:
    """A random walk of `length` states from `first`, which takes one uniform number a move.

    hmmlearn draws a state, its observation, the next state and so on from one stream, so the same
    seed gives the same sample only if the families keep that order.
    """

    def __init__(self, trans: Any, first: int, length: int) -> None:
        self._trans = sparse.csr_array(trans) if sparse.issparse(trans) else np.asarray(trans)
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

    def interleave(
        self, rng: RandomState, draw: Callable[[int], Draw]
    ) -> tuple[list[Draw], States]:
        """Call `draw(state)` after each move, and return the draws and the states."""
        draws, states = [], []
        for state in self.states(starmap(rng.random_sample, repeat((), self.length - 1))):
            states.append(state)
            draws.append(draw(state))
        return draws, np.array(states, dtype=np.intp)
