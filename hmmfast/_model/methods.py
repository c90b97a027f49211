"""What a model with parameters can do: score, filter, decode and sample."""

import copy
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_random_state

from hmmfast import _hmmc, _markov
from hmmfast._estimators import saving
from hmmfast._estimators.hooks import DECODERS, POSTERIORS, Hooks, Rows, overrides
from hmmfast._estimators.inputs import Observations, check_integer
from hmmfast._estimators.memo import remembered
from hmmfast._estimators.stream import Forecast, Stream
from hmmfast._estimators.totals import joint_log_prob, possible_total, summed
from hmmfast._families.family import Family
from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.engine import Emitter
from hmmfast._inference.functions import BestPaths
from hmmfast._markov import States, Walk
from hmmfast._model_file import FilePath
from hmmfast._parameters import Floats

DECODER_ALGORITHMS = frozenset(DECODERS)


class Inference(Hooks):
    """The methods that use ``startprob_``, ``transmat_`` and the emissions as they stand."""

    startprob_: Any
    algorithm: str
    random_state: Any

    #: The attributes that `_markov_chain` and `_family` read.
    _parameter_names: ClassVar[tuple[str, ...]] = (
        "n_components",
        "startprob_",
        "transmat_",
        "missing",
    )

    def score(self, X: Observations, lengths: ArrayLike | None = None) -> float:
        """Compute log P(X), summed over the sequences.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features), or list of such arrays
            The sequences, end to end or one an entry.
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
            reach it.
        """
        return Stream(copy.deepcopy(self))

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
        forecasts = Stream(self)._forecast_each(batch, n_steps)
        if batch.form == "single":
            return forecasts[0]
        return Forecast._make([one[field] for one in forecasts] for field in range(2))

    def decode(
        self, X: Observations, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, Any]:
        """Find the hidden states.

        Parameters
        ----------
        X, lengths
            As for `score`.
        algorithm : {"viterbi", "map"}, optional
            The likeliest path, or the likeliest state at each step, which may string together
            moves that are impossible. By default, the model's `algorithm`.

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
        if algorithm not in DECODER_ALGORITHMS:
            raise ValueError(f"algorithm must be 'viterbi' or 'map', not {algorithm!r}")
        batch = self._batch(X, lengths)
        if overrides(self, hooks := DECODERS[algorithm]):
            self._checked()
            log_prob, states = self._decode_through_hooks(batch, *hooks)
        else:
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
            How many, for each sequence.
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
            seed = check_random_state(seed).randint(2**63, dtype=np.int64)
        rng = np.random.default_rng(seed)
        log_probs, paths = engine.sample_paths(*problem, n, rng, self.n_threads)
        possible_total(log_probs, *problem)
        return paths[0] if batch.form == "single" else paths

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[Rows, States]:
        """Draw one sequence from the model.

        Parameters
        ----------
        n_samples : int
            Its length.
        random_state : int or numpy.random.RandomState, optional
            By default, the model's `random_state`.
        currstate : int, optional
            The first state. By default it is drawn from ``startprob_``.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        states : ndarray of shape (n_samples,)
        """
        self._checked()
        check_integer("n_samples", n_samples, 1)
        rng = check_random_state(self.random_state if random_state is None else random_state)
        if currstate is None:
            cdf = _markov.cumulative(self.startprob_)
            currstate = int(cdf.searchsorted(rng.random_sample(), side="right"))
        check_integer("currstate", currstate, 0, self.n_components - 1)
        walk, family = Walk(self.transmat_, int(currstate), int(n_samples)), self._family()
        if family is None or overrides(self, ("_generate_sample_from_state",)):
            return self._sample_through_hooks(walk, rng)
        return family.sample(walk, rng)

    def get_stationary_distribution(self) -> Floats:
        """Compute the π for which ``π @ transmat_`` is π.

        Returns
        -------
        ndarray of shape (n_components,)
        """
        self._require("transmat_")
        return _markov.stationary_distribution(self.transmat_)

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, from which `hmmfast.load` restores it bit for bit.

        Parameters
        ----------
        path : str or path-like
            A file that is already there is replaced only once the new one is complete.
        """
        saving.save(self, path)

    def _markov_chain(self, *, normalized: bool) -> Chain:
        self._require("startprob_", "transmat_")
        n_states = self.n_components
        for name, shape in ("startprob_", (n_states,)), ("transmat_", (n_states, n_states)):
            if (found := np.shape(getattr(self, name))) != shape:
                raise ValueError(
                    f"{name} must have shape {shape} for n_components={n_states}, not {found}"
                )
        if not normalized and not sparse.issparse(self.transmat_):
            return _hmmc.weighted_chain(self.startprob_, self.transmat_)
        return Chain(
            self.startprob_.copy(), self.transmat_.copy(), names=("startprob_", "transmat_")
        )

    def _checked(self) -> tuple[Chain, Family | None]:
        """The chain and the emission family, for parameters that have passed `_check`."""
        if overrides(self, ("_check",)):  # it may look at anything, so it runs every time
            self._check()
        return remembered(self, self._parameter_names, self._checked_anew)

    def _checked_anew(self) -> tuple[Chain, Family | None]:
        own_check = overrides(self, ("_check",))  # then that decides what has to sum to one
        if not own_check:
            self._check()
        return self._markov_chain(normalized=not own_check), self._family()

    def _problem(self, batch: Batch) -> tuple[Chain, Emitter, Batch]:
        """The arguments of the engine's recursions."""
        chain, family = self._checked()
        if family is None or overrides(self, self._emission_hooks):
            given = self._emissions_through_hooks(batch, self._compute_log_likelihood)
            return chain, engine.GIVEN, given
        family.check_columns(batch)
        return chain, family.emitter, batch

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
        if overrides(self, POSTERIORS):
            posteriors = self._posteriors_through_hooks(chain, emitter, batch)
        return log_probs, posteriors

    def _decode_batch(self, batch: Batch, algorithm: str) -> tuple[float, States]:
        chain, emitter, batch = self._problem(batch)
        if algorithm == "viterbi":
            log_probs, states = engine.viterbi(chain, emitter, batch, self.n_threads)
            return possible_total(log_probs, chain, emitter, batch), states
        states = self._smooth_batch(chain, emitter, batch)[1].argmax(axis=1)
        log_emit = engine.log_emissions(emitter, batch, self.n_threads)
        log_prob = joint_log_prob(self.startprob_, self.transmat_, log_emit, batch.lengths, states)
        return log_prob, states
