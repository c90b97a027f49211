"""Inference that does not look ahead: filtering and forecasting."""

import copy
from typing import Any

from numpy.typing import ArrayLike

from hmmfast import _engine, _rows
from hmmfast._batch import Batch
from hmmfast._engine import Emitter
from hmmfast._estimators.hooks import overrides
from hmmfast._estimators.inference import Inference, possible_total
from hmmfast._estimators.inputs import Observations
from hmmfast._estimators.stream import Forecast, Stream
from hmmfast._families.family import Family


class Filtering(Inference):
    """The methods whose result at a step rests on the observations up to it."""

    def filter_proba(self, X: Observations, lengths: ArrayLike | None = None) -> Any:
        """Compute P(state_t given the observations up to t). The arguments are those of `score`.

        Returns
        -------
        ndarray of shape (n_samples, n_components), or a list for a list

        Raises
        ------
        ValueError
            If a sequence is impossible.
        """
        batch = self._batch(X, lengths)
        problem = self._problem(batch)
        log_probs, probs = _engine.filtered(*problem, self.n_threads)
        possible_total(log_probs, *problem)
        return batch.split(probs)

    def stream(self) -> Stream:
        """Begin to filter a sequence that arrives in parts.

        Returns
        -------
        Stream
            Its ``update(X)`` takes the next rows and returns what `filter_proba` would give for
            them, and its ``log_prob`` is the `score` so far. Later changes to the model don't
            reach it.
        """
        chain, family = self._checked()  # which are copies already
        return Stream(chain, family, _Reader(copy.deepcopy(self), family), self.n_threads)

    def forecast(
        self, X: Observations, n_steps: int = 1, *, lengths: ArrayLike | None = None
    ) -> Any:
        """Compute P(state given X) and E[observation given X] at the steps that follow `X`.

        Parameters
        ----------
        X, lengths
            As for `score`.
        n_steps : int
            How far to look.

        Returns
        -------
        probs : ndarray of shape (n_steps, n_components), or a list of them for a batch
        mean : ndarray of shape (n_steps, n_features), or a list of them for a batch
            For symbols, their distribution.
        """
        batch = self._batch(X, lengths)
        chain, emitter, emitted = self._problem(batch)
        family = self._checked()[1]
        fresh, forecasts = Stream(chain, family, _Reader(self, family), self.n_threads), []
        for n, rows in enumerate(_rows.sequences(emitted)):
            stream = copy.copy(fresh)
            try:
                stream._take_rows(emitter, rows, n)
            except ValueError:  # a bad value is better named by its place in the whole batch
                _engine.score(chain, emitter, emitted, self.n_threads)
                raise
            forecasts.append(stream.forecast(n_steps))
        if batch.form == "single":
            return forecasts[0]
        return Forecast._make([one[field] for one in forecasts] for field in range(2))


class _Reader:
    """`Inference._problem` for a model that doesn't change, and so is checked only once."""

    def __init__(self, model: Inference, family: Family | None) -> None:
        self._model = model
        self._family = None if overrides(model, model._emission_hooks) else family

    def __call__(self, X: ArrayLike) -> tuple[Emitter, Batch]:
        batch = self._model._batch(X)
        if self._family is None:
            return self._model._problem(batch)[1:]
        self._family.check_columns(batch)
        return self._family.emitter, batch
