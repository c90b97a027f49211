"""Filtering observations as they arrive."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast import _engine
from hmmfast._batch import Batch
from hmmfast._chain import Chain
from hmmfast._engine import Emitter
from hmmfast._estimators.hooks import impossible
from hmmfast._estimators.inputs import check_integer
from hmmfast._families.family import Family
from hmmfast._parameters import Floats, log

#: What underflows on the way to a probability above this is too small to have changed it.
_SAFE = 1e-100
#: The most entries in a lattice. Its logs lose digits as they grow, so it must not be long either.
_LATTICE_ENTRIES = 2**18
_LATTICE_ROWS = 2**16


class Forecast(NamedTuple):
    """The coming steps, given the observations so far."""

    #: (n_steps, K): P(state at each step).
    probs: Floats
    #: (n_steps, D): the expected observation; (n_steps, M) for symbols: their distribution.
    #: None if a subclass defines the emissions through hooks alone.
    mean: Floats | None


class Stream:
    """A filter for one sequence that arrives in parts. `stream()` of a model makes one.

    It keeps the parameters that the model had then, takes constant memory, and can be pickled.

    Attributes
    ----------
    log_prob : float
        log P(all the observations so far).
    n_steps : int
        How many there have been.
    """

    def __init__(
        self,
        chain: Chain,
        family: Family | None,
        read: Callable[[ArrayLike], tuple[Emitter, Batch]],
        n_threads: int | None,
    ) -> None:
        self._family, self._read, self._n_threads = family, read, n_threads
        # The state is log P(next state given the observations so far), as this chain's start. In
        # logs, a state that has sunk thousands of nats is still there when the evidence turns.
        self._chain = chain.in_logs()
        weights = np.exp(chain.values) if chain.log else chain.values
        self._into = chain.like_trans(weights.ravel()).T
        self.log_prob, self.n_steps = 0.0, 0

    def __copy__(self) -> "Stream":
        branch = object.__new__(Stream)
        vars(branch).update(vars(self), _chain=copy.copy(self._chain))
        return branch

    def update(self, X: ArrayLike) -> Floats:
        """Take the next observations, and compute P(state_t given all observations up to t).

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_components)

        Raises
        ------
        ValueError
            If an observation is invalid or impossible. The stream then stays as it was.
        """
        emitter, batch = self._read(X)
        if len(batch.lengths) != 1:
            raise ValueError(f"A stream is one sequence, but X holds {len(batch.lengths)}")
        if batch.n_rows == 1:
            return self._take(emitter, batch)[None]
        probs = _engine.filtered(self._chain, emitter, batch, self._n_threads)[1]
        self._take_rows(emitter, batch.sequence(0))
        return probs

    def forecast(self, n_steps: int = 1) -> Forecast:
        """Compute the distribution of the state and the expected observation at coming steps.

        Parameters
        ----------
        n_steps : int

        Returns
        -------
        probs : ndarray of shape (n_steps, n_components)
        mean : ndarray of shape (n_steps, n_features)
            For symbols, their distribution.
        """
        check_integer("n_steps", n_steps, 0)
        probs, weights = np.empty((n_steps, self._chain.n_states)), np.exp(self._chain.start)
        for row in probs:
            weights = self._into.dot(np.divide(weights, weights.sum(), out=row))
        return Forecast(probs, self._family.expectation(probs) if self._family else None)

    def _take_rows(self, emitter: Emitter, rows: Any, sequence: int = 0) -> None:
        """Move past all the rows, or none."""
        size = max(min(_LATTICE_ENTRIES // self._chain.n_states, _LATTICE_ROWS), 1)
        before = self._chain.start, self.log_prob, self.n_steps
        try:
            for first in range(0, len(rows), size):
                self._take(emitter, Batch(rows[first : first + size]), sequence)
        except BaseException:
            self._chain.start, self.log_prob, self.n_steps = before
            raise

    def _take(self, emitter: Emitter, batch: Batch, sequence: int = 0) -> Floats:
        """Move past the batch, and return the filtered probabilities of its last step."""
        chain = self._chain
        log_probs, lattice = _engine.forward(chain, emitter, batch, self._n_threads)
        if (log_prob := log_probs.item()) == -np.inf:
            step = _engine.first_impossible_step(chain, emitter, batch, 0)
            raise impossible(sequence, self.n_steps + step)
        logs = lattice[-1] - log_prob
        probs: Floats = np.exp(logs)
        if abs((total := sum(probs.tolist())) - 1) > 1e-14:  # large logs have been rounded
            probs /= total
        chain.start = self._predict(probs, logs, total)
        self.log_prob += log_prob
        self.n_steps += batch.n_rows
        return probs

    def _predict(self, probs: Floats, logs: Floats, total: float) -> Floats:
        """log Σ_i probs[i] trans[i, j], where probs is exp(logs) / total."""
        predicted: Floats = self._into.dot(probs)
        if min(predicted.tolist()) > _SAFE:
            np.log(predicted, predicted)
            return predicted
        chain = copy.copy(self._chain)
        chain.start = logs - log(total)
        nothing_seen = Batch(np.zeros((2, chain.n_states)))
        exact: Floats = _engine.forward(chain, _engine.GIVEN, nothing_seen, 1)[1][1]
        return exact
