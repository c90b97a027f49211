"""hmmlearn's per-sequence subclass hooks, and the routes that honour them.

The estimators run fused kernels on whole batches and call none of these hooks, unless a subclass
has replaced one. Then the work goes through the ``_through_hooks`` methods here, and the hooks
that were left alone do what hmmlearn's do, by way of the engine.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from hmmfast import _hmmc
from hmmfast._em import Statistics, add_statistics
from hmmfast._estimators.inputs import Observations, as_batch
from hmmfast._estimators.known import Known, Labels
from hmmfast._estimators.totals import impossible
from hmmfast._families.family import Family
from hmmfast._inference import engine
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._kernels.attributes import overrides as overrides
from hmmfast._markov import States, Walk
from hmmfast._parameters import Floats, check_sums_to_one

#: The twin hooks for the emission densities.
LIKELIHOOD = ("_compute_log_likelihood", "_compute_likelihood")
#: The twin hooks that turn lattices into posteriors.
POSTERIORS = ("_compute_posteriors_log", "_compute_posteriors_scaling")
#: Hooks that are shown each sequence's lattices in the E-step.
LATTICES = (
    "_accumulate_sufficient_statistics",
    "_accumulate_sufficient_statistics_log",
    "_accumulate_sufficient_statistics_scaling",
    *POSTERIORS,
    "_fit_log",
    "_fit_scaling",
)
#: Hooks that are shown all the training data, as one array.
TRAINING_DATA = ("_init", "_check_and_set_n_features", "_do_estep")
#: The hook that replaces each `algorithm`.
DECODERS = {"viterbi": ("_decode_viterbi",), "map": ("_decode_map",)}

Rows = NDArray[Any]
#: Emissions, log P(X), posteriors, forward lattice, backward lattice.
Lattices = tuple[Floats, float, Floats, Floats, Floats]


def _agrees_with(states: Labels, n_states: int) -> NDArray[np.bool_]:
    agrees: NDArray[np.bool_] = (states[:, None] < 0) | (states[:, None] == np.arange(n_states))
    return agrees


def _rescaled(log_alpha: Floats, log_beta: Floats) -> tuple[Floats, Floats]:
    """The lattices in the form that hooks expect under ``implementation="scaling"``."""
    with np.errstate(all="ignore"):
        so_far = np.logaddexp.reduce(log_alpha, axis=1, keepdims=True)
        from_here = so_far[-1] - np.vstack([[0], so_far[:-1]])
        return np.exp(log_alpha - so_far), np.exp(log_beta - from_here)


class Hooks(BaseEstimator):  # type: ignore[misc]
    """The default of each hook, in terms of a model's chain and emission family."""

    n_components: int
    params: str
    implementation: str
    transmat_: Any
    n_threads: int | None = None  # also for models pickled by hmmlearn
    missing: str = "raise"
    #: The known states of the sequence that `_fit_log` is about to be given.
    _sequence_states: Labels | None = None

    #: The hooks that replace the emission densities, and those that do so in the E-step.
    _emission_hooks: ClassVar[tuple[str, ...]] = LIKELIHOOD
    _estep_emission_hooks: ClassVar[tuple[str, ...]] = LIKELIHOOD

    def _family(self) -> Family | None:
        """The emission distribution, or None where a subclass gives it through hooks alone."""
        return None

    def _estep_family(self) -> Family | None:
        """The emission weights of the E-step."""
        return self._family()

    @abstractmethod
    def _estep_chain(self) -> Chain:
        """The start and transition weights of the E-step."""

    @abstractmethod
    def _estep_log_trans(self) -> Floats:
        """The logarithms of the E-step's (K, K) transition weights."""

    def _estep_log_likelihood(self, X: Rows) -> Floats:
        """The logarithms of the E-step's (T, K) emission weights."""
        return self._compute_log_likelihood(X)

    def _batch(self, X: Observations, lengths: ArrayLike | None = None) -> Batch:
        return as_batch(X, lengths)

    def _marginalizes(self) -> bool:
        if self.missing not in ("raise", "marginalize"):
            raise ValueError(f"missing must be 'raise' or 'marginalize', not {self.missing!r}")
        return self.missing == "marginalize"

    def _is_missing(self, X: Rows) -> NDArray[np.bool_]:
        missing: NDArray[np.bool_] = np.isnan(X)
        return missing

    # Checks

    @abstractmethod
    def _check(self) -> None:
        """Raise ValueError unless the parameters are valid. A subclass adds its own checks."""

    def _check_sum_1(self, name: str) -> None:
        """Require that the attribute, or each of its rows, sums to one."""
        check_sums_to_one(name, getattr(self, name))

    def _require(self, *names: str) -> None:
        """Require that these parameters are set, and turn any lists among them into arrays."""
        for name in names:
            if not hasattr(self, name):
                model, public = type(self).__name__, name.lstrip("_")
                raise NotFittedError(f"This {model} has no {public} yet: set it, or call fit")
            value = getattr(self, name)
            if not (type(value) is np.ndarray or np.isscalar(value) or sparse.issparse(value)):
                setattr(self, name, np.asarray(value))

    # Emissions

    def _compute_log_likelihood(self, X: Rows) -> Floats:
        """The (T, K) log P(X[t] given state k). Override this or `_compute_likelihood`."""
        return self._log_of_twins(X, LIKELIHOOD, self._log_emissions)

    def _compute_likelihood(self, X: Rows) -> Floats:
        """The (T, K) P(X[t] given state k)."""
        return self._exp_of_twins(X, LIKELIHOOD, self._log_emissions)

    def _log_of_twins(
        self, X: Rows, twins: tuple[str, ...], built_in: Callable[[Rows], Floats]
    ) -> Floats:
        """The default of a hook in logarithms, which follows its twin if only that is replaced."""
        if overrides(self, twins[1:]) and not overrides(self, twins[:1]):
            with np.errstate(divide="ignore"):
                logs: Floats = np.log(getattr(self, twins[1])(X))
            return logs
        return built_in(X)

    def _exp_of_twins(
        self, X: Rows, twins: tuple[str, ...], built_in: Callable[[Rows], Floats]
    ) -> Floats:
        """The default of a hook in probabilities, likewise."""
        through_super = overrides(self, twins[1:])
        logs = built_in(X) if through_super else getattr(self, twins[0])(X)
        with np.errstate(under="ignore"):
            return np.exp(logs)

    def _log_emissions(self, X: Rows) -> Floats:
        return self._log_densities(X, self._family(), LIKELIHOOD[0])

    def _log_densities(self, X: Rows, family: Family | None, hook: str) -> Floats:
        if family is None:
            raise NotImplementedError(f"{type(self).__name__} must override {hook}")
        batch = self._batch(X)
        family.check_columns(batch)
        return engine.log_emissions(family.emitter, batch, self.n_threads)

    def _emissions_through_hooks(self, batch: Batch, hook: Callable[[Rows], Floats]) -> Batch:
        """The log-likelihoods that `hook` gives, a sequence at a time, for the engine to take."""
        empty = np.empty((0, self.n_components))
        lattices = [self._hooked(hook, X) if len(X) else empty for X in _rows.sequences(batch)]
        return _hmmc.given_emissions(lattices, self.n_components)

    def _hooked(self, hook: Callable[[Rows], Floats], X: Rows) -> Floats:
        """`hook(X)`. It need not know that a row without values has likelihood 1."""
        logs = np.asarray(hook(X))
        if self._marginalizes():
            return np.where(self._is_missing(X).all(axis=1, keepdims=True), 0, logs)
        return logs

    # Sampling

    def _generate_sample_from_state(self, state: int, random_state: Any = None) -> ArrayLike:
        """One (D,) observation from `state`."""
        family = self._family()
        if family is None:
            return ()
        stay = Walk(None, state, length=1)
        observation: Rows = family.sample(stay, check_random_state(random_state))[0][0]
        return observation

    def _sample_through_hooks(self, walk: Walk, rng: RandomState) -> tuple[Rows, States]:
        draws, states = walk.interleave(
            rng, lambda state: self._generate_sample_from_state(state, random_state=rng)
        )
        return np.atleast_2d(np.array(draws)), states

    # Posteriors and the E-step

    def _compute_posteriors_log(self, fwdlattice: Floats, bwdlattice: Floats) -> Floats:
        """The (T, K) P(state_t given X), from the log lattices."""
        joint = fwdlattice + bwdlattice
        with np.errstate(under="ignore"):
            weights: Floats = np.exp(joint - joint.max(axis=1, keepdims=True))
            weights /= weights.sum(axis=1, keepdims=True)
        return weights

    def _compute_posteriors_scaling(self, fwdlattice: Floats, bwdlattice: Floats) -> Floats:
        """The same from the rescaled lattices."""
        weights = fwdlattice * bwdlattice
        posteriors: Floats = weights / weights.sum(axis=1, keepdims=True)
        return posteriors

    def _hooked_posteriors(self, log_alpha: Floats, log_beta: Floats) -> Floats:
        """Rescaled lattices may underflow, so only a subclass's own hook is given them."""
        if self.implementation == "scaling" and overrides(self, POSTERIORS[1:]):
            return self._compute_posteriors_scaling(*_rescaled(log_alpha, log_beta))
        return self._compute_posteriors_log(log_alpha, log_beta)

    def _posteriors_through_hooks(self, chain: Chain, emitter: Any, batch: Batch) -> Floats:
        ends = np.cumsum(batch.lengths[batch.lengths > 0])[:-1]
        forward, backward = (
            np.split(recursion(chain, emitter, batch, self.n_threads)[1], ends)
            for recursion in (engine.forward, engine.backward)
        )
        return np.concatenate([*map(self._hooked_posteriors, forward, backward)])

    def _fit_log(self, X: Rows) -> Lattices:
        """One sequence's lattices, in logarithms."""
        chain = self._estep_chain()
        log_frameprob = self._hooked(self._estep_log_likelihood, X)
        if self._sequence_states is not None:
            allowed = _agrees_with(self._sequence_states, self.n_components)
            log_frameprob = np.where(allowed, log_frameprob, -np.inf)
        batch = _hmmc.given_emissions(log_frameprob, self.n_components)
        log_prob, forward = engine.forward(chain, engine.GIVEN, batch, self.n_threads)
        _, backward = engine.backward(chain, engine.GIVEN, batch, self.n_threads)
        with np.errstate(invalid="ignore"):  # the caller refuses an impossible sequence
            posteriors = self._hooked_posteriors(forward, backward)
        return log_frameprob, float(log_prob[0]), posteriors, forward, backward

    def _fit_scaling(self, X: Rows) -> Lattices:
        """The same, rescaled."""
        log_frameprob, log_prob, posteriors, forward, backward = self._fit_log(X)
        with np.errstate(all="ignore"):
            return np.exp(log_frameprob), log_prob, posteriors, *_rescaled(forward, backward)

    def _accumulate_sufficient_statistics(
        self,
        stats: Statistics,
        X: Rows,
        lattice: Floats,
        posteriors: Floats,
        fwdlattice: Floats,
        bwdlattice: Floats,
    ) -> None:
        """Add one sequence to `stats`, given its (T, K) emissions, posteriors and lattices."""
        add_chain = getattr(self, f"_accumulate_sufficient_statistics_{self.implementation}")
        add_chain(stats, X, lattice, posteriors, fwdlattice, bwdlattice)
        family = self._estep_family()
        if family is not None:
            add_statistics(stats, self._emission_statistics(family, self._batch(X), posteriors))

    def _emission_statistics(self, family: Family, batch: Batch, posteriors: Floats) -> Statistics:
        family.check_columns(batch)
        sums = engine.emission_statistics(family.emitter, batch, posteriors, self.n_threads)
        return family.statistics(sums)

    def _accumulate_sufficient_statistics_log(
        self,
        stats: Statistics,
        X: Rows,
        lattice: Floats,
        posteriors: Floats,
        fwdlattice: Floats,
        bwdlattice: Floats,
    ) -> None:
        counts = _hmmc.log_transition_counts(
            fwdlattice, self._estep_log_trans(), bwdlattice, lattice
        )
        with np.errstate(under="ignore"):
            add_statistics(stats, {"nobs": 1, "start": posteriors[0], "trans": np.exp(counts)})

    def _accumulate_sufficient_statistics_scaling(
        self,
        stats: Statistics,
        X: Rows,
        lattice: Floats,
        posteriors: Floats,
        fwdlattice: Floats,
        bwdlattice: Floats,
    ) -> None:
        with np.errstate(all="ignore"):
            trans = np.exp(self._estep_log_trans())
            counts = _hmmc.compute_scaling_xi_sum(fwdlattice, trans, bwdlattice, lattice)
        if abs(counts.sum() - (len(lattice) - 1)) < 1e-8:
            add_statistics(stats, {"nobs": 1, "start": posteriors[0], "trans": counts})
        else:  # rescaling has lost a transition, which logarithms don't
            lattice, _, _, fwdlattice, bwdlattice = self._fit_log(X)
            self._accumulate_sufficient_statistics_log(
                stats, X, lattice, posteriors, fwdlattice, bwdlattice
            )

    @abstractmethod
    def _initialize_sufficient_statistics(self) -> Statistics: ...

    def _expect_through_hooks(self, stats: Statistics, batch: Batch, known: Known) -> float:
        """Add every sequence to `stats`, and return their log-likelihood."""
        total, stop = 0.0, 0
        for n, X in enumerate(_rows.sequences(batch)):
            rows = slice(stop, stop := stop + len(X))
            weight = 1.0 if known.weights is None else float(known.weights[n])
            if len(X) == 0 or weight == 0:
                continue
            own = stats if weight == 1 else self._initialize_sufficient_statistics()
            self._sequence_states = None if known.states is None else known.states[rows]
            try:
                total += weight * self._expect_sequence(own, X, n)
            finally:
                del self._sequence_states
            if weight != 1:
                empty = self._initialize_sufficient_statistics()
                add_statistics(stats, {name: weight * (own[name] - empty[name]) for name in empty})
        return total

    def _expect_sequence(self, stats: Statistics, X: Rows, n: int) -> float:
        states = self._sequence_states
        lattice, log_prob, posteriors, *lattices = getattr(self, f"_fit_{self.implementation}")(X)
        if log_prob == -np.inf:
            step = int(np.isneginf(self._fit_log(X)[3]).all(axis=1).argmax())
            raise impossible(n, step, states is not None and bool(states[: step + 1].max() >= 0))
        if states is not None and posteriors[~_agrees_with(states, self.n_components)].any():
            raise ValueError(f"{type(self).__name__} has posteriors of its own that ignore states")
        self._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *lattices)
        return float(log_prob)

    # Decoding

    @abstractmethod
    def _decode_batch(self, batch: Batch, algorithm: str) -> tuple[float, States]:
        """The log-probability and the states of the batch's paths, by the built-in decoder."""

    def _decode_viterbi(self, X: Rows) -> tuple[float, States]:
        """One sequence's likeliest path."""
        return self._decode_batch(self._batch(X), "viterbi")

    def _decode_map(self, X: Rows) -> tuple[float, States]:
        """One sequence's likeliest state at each step."""
        return self._decode_batch(self._batch(X), "map")

    def _decode_through_hooks(self, batch: Batch, hook: str) -> tuple[float, States]:
        log_probs, paths = zip(*map(getattr(self, hook), _rows.sequences(batch)), strict=True)
        return float(sum(log_probs)), np.concatenate(paths)
