"""Filtering observations as they arrive."""

import copy
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._estimators.hooks import overrides
from hmmfast._estimators.inputs import check_integer
from hmmfast._estimators.totals import impossible
from hmmfast._inference import engine
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.engine import Emitter
from hmmfast._parameters import Floats, log

if TYPE_CHECKING:
    from hmmfast._estimators.inference import Inference

#: What underflows on the way to a probability above this is too small to have changed it.
_SAFE = 1e-100
_LOG_SAFE = math.log(_SAFE)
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

    def __init__(self, model: "Inference") -> None:
        chain = model._checked()[0]
        self._model, self._family = model, model._family()
        self._is_fused = not overrides(model, model._emission_hooks)
        self._weights, self._logs = chain, chain.in_logs()
        weights = np.exp(chain.values) if chain.log else chain.values
        self._into = chain.like_trans(weights.ravel()).T
        # The state is P(next state given the observations so far), as this chain's start. It is
        # in logs whenever an entry is not safe, so that a state that has sunk thousands of nats
        # is still there when the evidence turns.
        self._chain = copy.copy(self._logs)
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
        batch, family = self._model._batch(X), self._family
        if family is not None and self._is_fused:  # the model never changes, so it needs no check
            family.check_columns(batch)
            emitter = family.emitter
        else:
            _, emitter, batch = self._model._problem(batch)
        if len(batch.lengths) != 1:
            raise ValueError(f"A stream is one sequence, but X holds {len(batch.lengths)}")
        if batch.n_rows == 1:
            return self._step(emitter, batch)
        probs = engine.filtered(self._chain, emitter, batch, self._model.n_threads)[1]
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
        chain = self._chain
        probs = np.empty((n_steps, chain.n_states))
        weights = np.exp(chain.start) if chain.log else chain.start
        for row in probs:
            weights = self._into.dot(np.divide(weights, weights.sum(), out=row))
        return Forecast(probs, self._family.expectation(probs) if self._family else None)

    def _forecast_each(self, batch: Batch, n_steps: int) -> list[Forecast]:
        """What a copy of the stream forecasts after each of the sequences."""
        chain, emitter, emitted = self._model._problem(batch)
        forecasts = []
        for n, rows in enumerate(_rows.sequences(emitted)):
            branch = copy.copy(self)
            try:
                branch._take_rows(emitter, rows, n)
            except ValueError:  # a bad value is better named by its place in the whole batch
                engine.score(chain, emitter, emitted, self._model.n_threads)
                raise
            forecasts.append(branch.forecast(n_steps))
        return forecasts

    def _step(self, emitter: Emitter, row: Batch) -> Floats:
        """`_take` for one row, without logarithms while everything is safe."""
        chain = self._chain
        if not chain.log:
            log_prob, probs = engine.filter_step(chain, emitter, row)
            if log_prob > _LOG_SAFE:
                predicted = self._into.dot(probs[0])
                if min(predicted.tolist()) > _SAFE:
                    chain.start = predicted
                    self.log_prob += log_prob
                    self.n_steps += 1
                    return probs
        return self._take(emitter, row)[None]

    def _take_rows(self, emitter: Emitter, rows: Any, sequence: int = 0) -> None:
        """Move past all the rows, or none."""
        size = max(min(_LATTICE_ENTRIES // self._chain.n_states, _LATTICE_ROWS), 1)
        before = self._chain, self.log_prob, self.n_steps
        try:
            for first in range(0, len(rows), size):
                self._take(emitter, Batch(rows[first : first + size]), sequence)
        except BaseException:
            self._chain, self.log_prob, self.n_steps = before
            raise

    def _take(self, emitter: Emitter, batch: Batch, sequence: int = 0) -> Floats:
        """Move past the batch, and return the filtered probabilities of its last step."""
        chain = self._chain
        log_probs, lattice = engine.forward(chain, emitter, batch, self._model.n_threads)
        if (log_prob := log_probs.item()) == -np.inf:
            step = engine.first_impossible_step(chain, emitter, batch, 0)
            raise impossible(sequence, self.n_steps + step)
        logs = lattice[-1] - log_prob
        probs: Floats = np.exp(logs)
        if abs((total := sum(probs.tolist())) - 1) > 1e-14:  # large logs have been rounded
            probs /= total
        self._chain = self._predict(probs, logs, total)
        self.log_prob += log_prob
        self.n_steps += batch.n_rows
        return probs

    def _predict(self, probs: Floats, logs: Floats, total: float) -> Chain:
        """The chain that starts from Σ_i probs[i] trans[i, j], where probs is exp(logs) / total."""
        predicted: Floats = self._into.dot(probs)
        if min(predicted.tolist()) > _SAFE:
            return _starting(self._weights, log(predicted) if self._weights.log else predicted)
        chain = _starting(self._logs, logs - math.log(total))
        nothing_seen = Batch(np.zeros((2, chain.n_states)))
        chain.start = engine.forward(chain, engine.GIVEN, nothing_seen, 1)[1][1]
        return chain


def _starting(chain: Chain, start: Floats) -> Chain:
    chain = copy.copy(chain)
    chain.start = start
    return chain
