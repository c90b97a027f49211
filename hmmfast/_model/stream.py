"""Filtering observations as they arrive."""

import copy
import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmfast._inference import carry, engine
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.errors import impossible
from hmmfast._inference.request import Emitter
from hmmfast._model.inputs import Observations
from hmmfast._parts.arrays import Floats, check_integer

if TYPE_CHECKING:
    from hmmfast._model.methods import Methods

#: What underflows on the way to a probability above this is too small to have changed it.
_SAFE = 1e-100
_LOG_SAFE = math.log(_SAFE)


class Forecast(NamedTuple):
    """The coming steps, given the observations so far."""

    #: (n_steps, K): P(state at each step).
    probs: Floats
    #: (n_steps, D): the expected observation; (n_steps, M) for symbols: their distribution.
    #: A dict of those for a family per column; None if the emissions don't tell.
    mean: Any


Forecast.__module__ = "hmmfast"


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

    __module__ = "hmmfast"

    def __init__(self, model: "Methods") -> None:
        chain = model._checked_chain()
        self._model, self._weights, self._logs = model, chain.in_probabilities(), chain.in_logs()
        into = self._weights.matrix().T
        self._into = into if chain.entries is None else into.tocsr()
        self._problem = model._unchanging_problem()
        # The state is P(next state given the observations so far), as this chain's start. It is
        # in logs whenever an entry is not safe, so that a state that has sunk thousands of nats
        # is still there when the evidence turns.
        self._start_from(self._logs.start)
        self.log_prob, self.n_steps = 0.0, 0

    def __copy__(self) -> "Stream":
        branch = object.__new__(Stream)
        vars(branch).update(vars(self), _chain=copy.copy(self._chain))
        return branch

    def __getstate__(self) -> dict[str, Any]:
        state = {"_model": self._model, "log_prob": self.log_prob, "n_steps": self.n_steps}
        return state | {"prior": self._chain.start, "is_log": self._chain.log}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_chain" in state:  # the first release pickled its working objects
            state = state | {"prior": state["_chain"].start, "is_log": state["_chain"].log}
        Stream.__init__(self, state["_model"])
        self._chain = copy.copy(self._logs if state["is_log"] else self._weights)
        self._chain.start = state["prior"]
        self.log_prob, self.n_steps = state["log_prob"], state["n_steps"]

    def update(self, X: Observations) -> Floats:
        """Take the next observations, and compute P(state_t given all observations up to t).

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features), or a table

        Returns
        -------
        ndarray of shape (n_samples, n_components)

        Raises
        ------
        ValueError
            If an observation is invalid or impossible. The stream then stays as it was.
        """
        _, emitter, batch = self._problem(self._model._batch(X))
        if len(batch.lengths) != 1:
            raise ValueError(f"A stream is one sequence, but X holds {len(batch.lengths)}")
        if batch.n_rows == 1 and (probs := self._step(emitter, batch)) is not None:
            return probs
        probs = engine.filtered(self._chain, emitter, batch, self._model.n_threads)[1]
        self._take_possible(emitter, batch)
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
        return Forecast(probs, self._model._expected_rows(probs))

    def _forecast_each(self, batch: Batch, n_steps: int) -> list[Forecast]:
        """What a copy of the stream forecasts after each of the sequences."""
        chain, emitter, emitted = self._problem(batch)
        forecasts = []
        for n, rows in enumerate(_rows.sequences(emitted)):
            branch = copy.copy(self)
            try:
                branch._take_possible(emitter, Batch(rows), n)
            except ValueError:  # a bad value is better named by its place in the whole batch
                engine.score(chain, emitter, emitted, self._model.n_threads)
                raise
            forecasts.append(branch.forecast(n_steps))
        return forecasts

    def _step(self, emitter: Emitter, row: Batch) -> Floats | None:
        """Move past one row without logarithms, if everything is safe."""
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
        return None

    def _take_possible(self, emitter: Emitter, batch: Batch, sequence: int = 0) -> None:
        if not self._take(emitter, batch):
            step = engine.first_impossible_step(self._chain, emitter, batch, 0)
            raise impossible(sequence, self.n_steps + step)

    def _take(self, emitter: Emitter, batch: Batch) -> bool:
        """Move past the batch, unless it is impossible."""
        if batch.n_rows:
            log_prob, logs = carry.advance(self._chain, emitter, batch, self._model.n_threads)
            if log_prob == -np.inf:
                return False
            self._start_from(logs)
            self.log_prob += log_prob
            self.n_steps += batch.n_rows
        return True

    def _start_from(self, logs: Floats) -> None:
        is_safe = min(logs.tolist()) > _LOG_SAFE
        chain = copy.copy(self._weights if is_safe else self._logs)
        chain.start = np.exp(logs) if is_safe else logs
        self._chain = chain
