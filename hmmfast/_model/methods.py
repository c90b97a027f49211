"""What a model with parameters can do: score, filter, decode and draw paths."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.errors import possible_total, summed
from hmmfast._inference.functions import BestPaths
from hmmfast._inference.request import Emitter
from hmmfast._inference.stationary import stationary_distribution
from hmmfast._model import forecast, residuals
from hmmfast._model.inputs import Observations
from hmmfast._model.stack import Stack
from hmmfast._model.stream import Stream
from hmmfast._parts.arrays import Floats
from hmmfast._parts.walk import States
from hmmfast.emissions._family import Family
from hmmfast.transitions._matrix import Matrix

ALGORITHMS = frozenset(("viterbi", "map"))


class Methods(ABC):
    """The methods that use a model's parameters as they stand."""

    n_threads: int | None
    random_state: Any
    algorithm = "viterbi"

    @abstractmethod
    def _batch(self, X: Observations, lengths: ArrayLike | None = None) -> Batch:
        """The observations, laid out for the engine."""

    @abstractmethod
    def _checked_chain(self) -> Chain:
        """The start and the transitions. All the parameters are checked first."""

    @abstractmethod
    def _problem(self, batch: Batch) -> tuple[Chain, Emitter, Batch]:
        """The arguments of the engine's recursions."""

    @abstractmethod
    def _expected_rows(self, probs: Floats) -> Any:
        """The expected observations under (T, K) distributions of the state, or None."""

    @abstractmethod
    def _families(self) -> Sequence[Family] | None:
        """The emissions, unless they are known only by their densities."""

    def _parts(self, batch: Batch | None = None) -> Stack:
        """The model's parts, ready for this batch. Here the chain is only a placeholder."""
        if (families := self._families()) is None:
            raise ValueError("The emissions of this model give only densities, not distributions")
        even = np.zeros(families[0].place.n_states)
        return Stack(Matrix(even, even), families)

    def _by_column(self, results: list[Any], per_symbol: bool = False) -> Any:
        """From each family's (T, D) results, or distributions of symbols, to what users get."""
        return results[0]

    def _blank_rows(self, n_steps: int | None, inputs: Any) -> Batch:
        """Future rows, with these inputs and no observations."""
        raise ValueError("This model takes no inputs")

    def _emission_problem(self, batch: Batch) -> tuple[Emitter, Batch]:
        """`_problem`, for the emissions alone."""
        return self._problem(batch)[1:]

    def _new_stream(self) -> Stream:
        return Stream(self)

    def _unchanging_problem(self) -> Callable[[Batch], tuple[Chain, Emitter, Batch]]:
        """`_problem`, for a model that will not change and so needs no more checks."""
        return self._problem

    def _reading_key(self) -> Hashable:
        """Models for which this is equal make the same `_batch` of the same data."""
        return id(self)

    def _has_fused_emissions(self) -> bool:
        """Whether `_problem` leaves the batch as it is, and so costs little."""
        return True

    def score(self, X: Observations, lengths: ArrayLike | None = None) -> float:
        """Compute log P(X), summed over the sequences.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features), a list of such arrays, or a table
            The sequences, end to end or one per entry.
        lengths : array_like of shape (n_sequences,), optional
            The lengths of sequences that lie end to end. By default there is one sequence.

        Returns
        -------
        float
            ``-inf`` if any sequence is impossible.
        """
        return self._score(X, lengths, compute_posteriors=False)[0]

    def score_sequences(self, X: Observations, lengths: ArrayLike | None = None) -> Floats:
        """Compute log P(sequence) for each sequence. The arguments are those of `score`.

        Returns
        -------
        ndarray of shape (n_sequences,)
            ``-inf`` for an impossible sequence, and 0 for an empty one.
        """
        return engine.score(*self._problem(self._batch(X, lengths)), self.n_threads)

    def score_steps(self, X: Observations, lengths: ArrayLike | None = None) -> Any:
        """Compute log P(x_t given the observations before t). The arguments are those of `score`.

        Returns
        -------
        ndarray of shape (n_samples,), or a list for a list
            They add up to `score`, and are ``-inf`` from where a sequence turns impossible.
        """
        batch = self._batch(X, lengths)
        return batch.split(engine.score_steps(*self._problem(batch), self.n_threads)[1])

    def log_emissions(self, X: Observations, lengths: ArrayLike | None = None) -> Any:
        """Compute log P(x_t given state), the functions' `log_emit`. The arguments are `score`'s.

        Returns
        -------
        ndarray of shape (n_samples, n_components), or a list for a list
        """
        batch = self._batch(X, lengths)
        return batch.split(engine.log_emissions(*self._emission_problem(batch), self.n_threads))

    def score_samples(self, X: Observations, lengths: ArrayLike | None = None) -> tuple[float, Any]:
        """Compute `score` and `predict_proba` in one pass. The arguments are those of `score`.

        Returns
        -------
        log_prob : float
        posteriors : ndarray of shape (n_samples, n_components), or a list for a list
        """
        return self._score(X, lengths, compute_posteriors=True)

    def predict_proba(self, X: Observations, lengths: ArrayLike | None = None) -> Any:
        """Compute P(state_t given the whole sequence). The arguments are those of `score`.

        Each step's probabilities depend on later observations as well as earlier ones. To backtest
        or to act on them as data arrive, use `filter_proba`, which does not see the future.

        Returns
        -------
        ndarray of shape (n_samples, n_components), or a list for a list

        Raises
        ------
        ValueError
            If a sequence is impossible.
        """
        return self.score_samples(X, lengths)[1]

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
        log_probs, probs = engine.filtered(*problem, self.n_threads)
        possible_total(log_probs, *problem)
        return batch.split(probs)

    def stream(self) -> Stream:
        """Begin to filter a sequence that arrives in parts.

        Returns
        -------
        Stream
            Its ``update(X)`` takes the next rows and returns what `filter_proba` would give for
            them, and its ``log_prob`` is the `score` so far. Later changes to the model don't
            affect it.
        """
        model = copy.deepcopy(self)
        vars(model).pop("_errors", None)  # which would keep the training data
        return model._new_stream()

    def forecast(
        self,
        X: Observations,
        n_steps: int | None = None,
        *,
        lengths: ArrayLike | None = None,
        inputs: Any = None,
    ) -> Any:
        """Compute the distribution of the state and of the observation at the steps after `X`.

        Parameters
        ----------
        X, lengths
            As for `score`.
        n_steps : int, optional
            How many steps ahead. By default 1, or as many as `inputs` has rows.
        inputs : table, or a list with one per sequence, optional
            The future values of the model's inputs, trials and times, with a row per step.

        Returns
        -------
        Forecast
            Its ``probs``, of shape (n_steps, n_components), are P(state given X). Its ``mean``, of
            shape (n_steps, n_features), is E[observation given X], or for symbols their
            distribution. It also has ``quantile(q)``. For a batch, all these are lists.
        """
        batch = self._batch(X, lengths)
        streams = self._new_stream()._after_each(batch)
        tables = inputs if isinstance(inputs, list) else [inputs] * len(streams)
        if len(tables) != len(streams):
            raise ValueError(
                f"inputs lists {len(tables)} tables, but X has {len(streams)} sequences"
            )
        each = [own.forecast(n_steps, inputs=t) for own, t in zip(streams, tables, strict=True)]
        return each[0] if batch.form == "single" else forecast.of_each(each)

    def pseudo_residuals(
        self,
        X: Observations,
        kind: str = "forecast",
        *,
        lengths: ArrayLike | None = None,
        side: str = "mid",
    ) -> Any:
        """Compute Φ⁻¹(P(observation ≤ x_t given other rows)), standard normal under the model.

        Parameters
        ----------
        X, lengths
            As for `score`.
        kind : {"forecast", "ordinary"}
            Given the earlier rows, which makes the residuals independent; or given all the others.
        side : {"mid", "lower", "upper"}
            For counts and symbols: from P(X < x), from P(X ≤ x), or from the mean of the two.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_features), or a dict of them by column
            NaN where a row has no observation. For a list of sequences, each is a list.
        """
        batch = self._batch(X, lengths)
        found = residuals.pseudo_residuals(
            self._parts(batch), self._problem(batch), batch, kind, side, self.n_threads
        )
        if isinstance(columns := self._by_column(found), dict):
            return {name: batch.split(np.ascontiguousarray(own)) for name, own in columns.items()}
        return batch.split(columns[:, 0] if columns.shape[1] == 1 else columns)

    def decode(
        self, X: Observations, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, Any]:
        """Find the hidden states.

        Parameters
        ----------
        X, lengths
            As for `score`.
        algorithm : {"viterbi", "map"}, optional
            The likeliest path, or the likeliest state at each step, which may include
            transitions that are impossible. By default, the model's `algorithm`.

        Returns
        -------
        log_prob : float
            log P(X, states).
        states : ndarray of shape (n_samples,), or a list for a list

        Raises
        ------
        ValueError
            If a sequence is impossible.
        """
        algorithm = algorithm or self.algorithm
        if algorithm not in ALGORITHMS:
            raise ValueError(f"algorithm must be 'viterbi' or 'map', not {algorithm!r}")
        batch = self._batch(X, lengths)
        log_prob, states = self._decode_batch(batch, algorithm)
        return log_prob, batch.split(states)

    def predict(self, X: Observations, lengths: ArrayLike | None = None) -> Any:
        """Find the hidden states, as `decode` does. The arguments are those of `score`.

        Returns
        -------
        ndarray of shape (n_samples,), or a list for a list
        """
        return self.decode(X, lengths)[1]

    def best_paths(
        self, X: Observations, lengths: ArrayLike | None = None, *, n: int = 1
    ) -> BestPaths:
        """Find the n likeliest paths of states, best first, or as many as are possible.

        `X` and `lengths` are as for `score`.

        Returns
        -------
        log_probs : ndarray of shape (n,), or a list of them for a batch
            log P(sequence, path).
        paths : ndarray of shape (n, n_samples), or a list of them for a batch

        Raises
        ------
        ValueError
            If a sequence is impossible.
        """
        batch = self._batch(X, lengths)
        problem = self._problem(batch)
        log_probs, paths = engine.best_paths(*problem, n, self.n_threads)
        if not all(map(len, log_probs)):
            possible_total(engine.score(*problem, self.n_threads), *problem)
        if batch.form == "single":
            return BestPaths(log_probs[0], paths[0])
        return BestPaths(log_probs, paths)

    def sample_paths(
        self,
        X: Observations,
        lengths: ArrayLike | None = None,
        *,
        n: int = 1,
        random_state: Any = None,
    ) -> Any:
        """Draw paths of states from P(path given the sequence).

        Parameters
        ----------
        X, lengths
            As for `score`.
        n : int
            The number of paths for each sequence.
        random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
            By default, the model's `random_state`.

        Returns
        -------
        ndarray of shape (n, n_samples), or a list of them for a batch

        Raises
        ------
        ValueError
            If a sequence is impossible.
        """
        batch = self._batch(X, lengths)
        problem = self._problem(batch)
        seed = self.random_state if random_state is None else random_state
        if seed is None or isinstance(seed, np.random.RandomState):
            seed = (seed or np.random).randint(2**63, dtype=np.int64)
        rng = np.random.default_rng(seed)
        log_probs, paths = engine.sample_paths(*problem, n, rng, self.n_threads)
        possible_total(log_probs, *problem)
        return paths[0] if batch.form == "single" else paths

    def get_stationary_distribution(self) -> Floats:
        """Compute the π for which ``π @ transmat_`` is π.

        Returns
        -------
        ndarray of shape (n_components,)
        """
        chain = self._checked_chain().in_probabilities()
        return stationary_distribution(chain.matrix())

    def _score(
        self, X: Observations, lengths: ArrayLike | None = None, *, compute_posteriors: bool
    ) -> tuple[float, Any]:
        """What `score` and `score_samples` share, under the name by which other code calls it."""
        batch = self._batch(X, lengths)
        chain, emitter, emitted = self._problem(batch)
        if not compute_posteriors:
            return summed(engine.score(chain, emitter, emitted, self.n_threads)), None
        log_probs, posteriors = self._smooth_batch(chain, emitter, emitted)
        return summed(log_probs), batch.split(posteriors)

    def _smooth_batch(self, chain: Chain, emitter: Emitter, batch: Batch) -> tuple[Floats, Floats]:
        log_probs, posteriors = engine.posteriors(chain, emitter, batch, self.n_threads)
        possible_total(log_probs, chain, emitter, batch)
        return log_probs, posteriors

    def _decode_batch(self, batch: Batch, algorithm: str) -> tuple[float, States]:
        chain, emitter, batch = self._problem(batch)
        if algorithm == "viterbi":
            log_probs, states = engine.viterbi(chain, emitter, batch, self.n_threads)
            return possible_total(log_probs, chain, emitter, batch), states
        states = self._smooth_batch(chain, emitter, batch)[1].argmax(axis=1)
        return summed(engine.score(chain, emitter, batch, self.n_threads, states)), states
