"""Filtering observations as they arrive."""

import copy
import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmfast._inference import carry, engine
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.errors import impossible
from hmmfast._inference.request import Emitter
from hmmfast._model.forecast import Forecast, mixture_quantiles
from hmmfast._model.inputs import Observations
from hmmfast._parts.arrays import Floats, check_integer

if TYPE_CHECKING:
    from hmmfast._model.methods import Methods

#: A probability above this can't have been changed by terms that underflowed.
_SAFE = 1e-100
_LOG_SAFE = math.log(_SAFE)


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
        # in logs whenever an entry is not safe, so that a state that is thousands of nats behind
        # can still recover.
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
        _, emitter, batch = self._problem(self._one_sequence(X))
        if batch.n_rows == 1 and (probs := self._step(emitter, batch)) is not None:
            return probs
        probs = engine.filtered(self._chain, emitter, batch, self._model.n_threads)[1]
        self._take_possible(emitter, batch)
        return probs

    def _one_sequence(self, X: Observations) -> Batch:
        batch = self._model._batch(X)
        if len(batch.lengths) != 1:
            raise ValueError(f"A stream is one sequence, but X holds {len(batch.lengths)}")
        return batch

    def forecast(self, n_steps: int | None = None, *, inputs: Any = None) -> Forecast:
        """Compute the distribution of the state and the expected observation at future steps.

        Parameters
        ----------
        n_steps : int, optional
            By default 1, or as many as `inputs` has rows.
        inputs : table, optional
            The future values of the model's inputs, trials and times, with a row per step.

        Returns
        -------
        Forecast
            It has ``probs`` of shape (n_steps, n_components), ``mean`` and ``quantile``.
        """
        raw = None if inputs is None else self._model._blank_rows(n_steps, inputs).arrays[0]
        n_steps = len(raw) if raw is not None else 1 if n_steps is None else n_steps
        check_integer("n_steps", n_steps, 0)
        chain = self._chain
        probs = np.empty((n_steps, chain.n_states))
        weights = np.exp(chain.start) if chain.log else chain.start
        for row in probs:
            weights = self._into.dot(np.divide(weights, weights.sum(), out=row))
        families = self._model._families()
        if raw is None or families is None:
            mean = self._model._expected_rows(probs)
        else:
            families = [f.with_inputs(raw[:, f.columns][:, f.place.n_columns :]) for f in families]
            mean = self._model._by_column([family.expectation(probs) for family in families], True)
        quantiles = [partial(mixture_quantiles, probs, family) for family in families or ()]
        return self._as_forecast(probs, mean, quantiles)

    def _as_forecast(self, probs: Floats, mean: Any, quantiles: list[Any]) -> Forecast:
        """From a function for each family, which gives (Q, n_steps, D) quantiles."""
        forecast, by_column = Forecast(probs, mean), self._model._by_column
        if quantiles:
            forecast._quantiles = lambda levels: [
                by_column(list(own))
                for own in zip(*(find(levels) for find in quantiles), strict=True)
            ]
        return forecast

    def _after_each(self, batch: Batch) -> "list[Stream]":
        """For each of the sequences, a copy of the stream that has taken it."""
        chain, emitter, emitted = self._problem(batch)
        branches = []
        for n, rows in enumerate(_rows.sequences(emitted)):
            branch = copy.copy(self)
            try:
                branch._take_possible(emitter, Batch(rows), n)
            except ValueError:  # a bad value is better named by its place in the whole batch
                engine.score(chain, emitter, emitted, self._model.n_threads)
                raise
            branches.append(branch)
        return branches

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
