"""hmmlearn's per-sequence subclass hooks, and the routes that honour them.

The estimators run fused kernels on whole batches and call none of these hooks, unless a subclass
has replaced one. Then the work goes through the ``_through_hooks`` methods here, and the hooks
that were left alone do what hmmlearn's do, by way of the engine.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._hmmlearn import _hmmc
from hmmfast._hmmlearn.defaults import built_in
from hmmfast._hmmlearn.draws import TheirWalk, as_random_state
from hmmfast._inference import engine
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain, is_sparse
from hmmfast._inference.engine import Sums
from hmmfast._inference.errors import impossible
from hmmfast._kernels.attributes import overrides as overrides
from hmmfast._model.data import Labels, Sequences
from hmmfast._model.methods import Methods
from hmmfast._model.stack import Emissions
from hmmfast._parts.arrays import Floats, check_sums_to_one
from hmmfast._parts.walk import States
from hmmfast.emissions._family import Family

#: Sufficient statistics by hmmlearn's names. Those of two parts of the data add up.
Statistics = dict[str, Any]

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
#: Hooks that take part in training, beside those of the emission densities.
TRAINING = (
    *TRAINING_DATA,
    *LATTICES,
    "_check",
    "_needs_init",
    "_initialize_sufficient_statistics",
    "_estep_begin",
    "_compute_lower_bound",
    "_do_mstep",
)
#: The hook that replaces each `algorithm`.
DECODERS = {"viterbi": ("_decode_viterbi",), "map": ("_decode_map",)}

_BLOCK_ROWS = 1024

Rows = NDArray[Any]
#: Emissions, log P(X), posteriors, forward lattice, backward lattice.
Lattices = tuple[Floats, float, Floats, Floats, Floats]


def _agrees_with(states: Labels, n_states: int) -> NDArray[np.bool_]:
    agrees: NDArray[np.bool_] = (states[:, None] < 0) | (states[:, None] == np.arange(n_states))
    return agrees


def add_statistics(total: Statistics, part: Statistics) -> None:
    """Add `part` to `total`, leaving out the statistics that `total` does not collect."""
    for name in total.keys() & part.keys():
        total[name] = total[name] + part[name]


def _rescaled_backward(
    chain: Chain, frameprob: Floats, forward: Floats, posteriors: Floats
) -> Floats:
    """The backward lattice that hooks expect under ``implementation="scaling"``.

    With c the reciprocal of P(step given the past), row t is
    c[t] · trans @ (frameprob · it)[t + 1], and that product is the next posterior over the next
    prior.
    """
    weights = chain.in_probabilities()
    trans, backward = weights.matrix(), np.empty_like(forward)
    with np.errstate(all="ignore"):
        for first in range(0, len(forward), _BLOCK_ROWS):
            stop = min(first + _BLOCK_ROWS, len(forward))
            priors = forward[max(first - 1, 0) : stop] @ trans
            priors = priors if first else np.vstack([weights.start, priors])
            ahead = posteriors[first + 1 : stop + 1]
            ratios = ahead / np.maximum(priors[1 : len(ahead) + 1], 1e-300)
            backward[first : first + len(ahead)] = ratios @ trans.T
            backward[first + len(ahead) : stop] = 1
            backward[first:stop] /= np.einsum("tk,tk->t", priors[:-1], frameprob[first:stop])[
                :, None
            ]
    return backward


@built_in()
class Hooks(Methods):
    """The default of each hook, in terms of a model's chain and emission family.

    `as_estimators` adds scikit-learn's `BaseEstimator` to its bases.
    """

    n_components: int
    params: str
    implementation: str
    transmat_: Any
    n_threads: int | None = None  # also for models pickled by hmmlearn
    missing: str = "raise"
    #: The known states of the sequence that `_fit_log` is about to be given.
    _sequence_states: Labels | None = None
    #: Its own rows and posteriors, while the statistics' hook is shown them without blank rows.
    _sequence_rows: Rows | None = None
    _sequence_posteriors: Floats | None = None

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

    def _named_statistics(self, family: Any, sums: Sums) -> Statistics:
        """A family's sums, by hmmlearn's names."""
        raise NotImplementedError

    def _draw_as_hmmlearn(self, family: Any, walk: TheirWalk) -> tuple[Rows, States]:
        """The (T, D) observations and the (T,) states along a walk."""
        raise NotImplementedError

    def _check_columns(self, n_columns: int, batch: Batch) -> None:
        if batch.n_features != n_columns:
            raise ValueError(f"X has {batch.n_features} features, but the model has {n_columns}")

    def _emitter_for(self, family: Family, batch: Batch) -> engine.Emitter:
        self._check_columns(family.place.n_columns, batch)
        return Emissions([family]).emitter()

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
                from sklearn.exceptions import NotFittedError

                raise NotFittedError(f"This {model} has no {public} yet: set it, or call fit")
            value = getattr(self, name)
            if not (type(value) is np.ndarray or np.isscalar(value) or is_sparse(value)):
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
        return engine.log_emissions(self._emitter_for(family, batch), batch, self.n_threads)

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
        stay = TheirWalk(None, state, 1, as_random_state(random_state))
        observation: Rows = self._draw_as_hmmlearn(family, stay)[0][0]
        return observation

    def _sample_through_hooks(self, walk: TheirWalk) -> tuple[Rows, States]:
        draws, states = walk.interleave(
            lambda state: self._generate_sample_from_state(state, random_state=walk.rng)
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

    def _hooked_posteriors(self, chain: Chain, log_emit: Floats) -> Floats | None:
        """One sequence's posteriors by a subclass's hook, if it has one.

        Rescaled lattices may underflow, so only the hook that is written for them is given them.
        """
        if self.implementation == "scaling" and overrides(self, POSTERIORS[1:]):
            problem = chain, engine.GIVEN, Batch(log_emit), self.n_threads
            forward, posteriors = engine.filtered(*problem)[1], engine.posteriors(*problem)[1]
            scaled = np.exp(log_emit - log_emit.max(axis=1, keepdims=True))
            backward = _rescaled_backward(chain, scaled, forward, posteriors)
            return self._compute_posteriors_scaling(forward, backward)
        if not overrides(self, POSTERIORS[:1]):
            return None
        return self._compute_posteriors_log(*self._log_lattices(chain, log_emit))

    def _log_lattices(self, chain: Chain, log_emit: Floats) -> list[Floats]:
        problem = chain, engine.GIVEN, Batch(log_emit), self.n_threads
        return [recursion(*problem)[1] for recursion in (engine.forward, engine.backward)]

    def _smooth_batch(self, chain: Chain, emitter: Any, batch: Batch) -> tuple[Floats, Floats]:
        log_probs, posteriors = super()._smooth_batch(chain, emitter, batch)
        if overrides(self, POSTERIORS):
            log_emit = engine.log_emissions(emitter, batch, self.n_threads)
            filled = np.flatnonzero(batch.lengths)
            for logs, probs in zip(
                batch.views(log_emit, filled), batch.views(posteriors, filled), strict=True
            ):
                if (own := self._hooked_posteriors(chain, logs)) is not None:
                    probs[:] = own
        return log_probs, posteriors

    def _estep_emissions(self, X: Rows) -> Floats:
        """One sequence's (T, K) log-weights, with -inf where its known states rule a state out."""
        log_emit = self._hooked(self._estep_log_likelihood, X)
        if self._sequence_states is not None:
            log_emit = np.where(
                _agrees_with(self._sequence_states, self.n_components), log_emit, -np.inf
            )
        return _hmmc.given_emissions(log_emit, self.n_components).arrays[0]

    def _fit_log(self, X: Rows) -> Lattices:
        """One sequence's lattices, in logarithms."""
        chain, log_emit = self._estep_chain(), self._estep_emissions(X)
        log_probs, posteriors = engine.posteriors(
            chain, engine.GIVEN, Batch(log_emit), self.n_threads
        )
        forward, backward = self._log_lattices(chain, log_emit)
        if log_probs[0] > -np.inf and (own := self._hooked_posteriors(chain, log_emit)) is not None:
            posteriors = own
        return log_emit, float(log_probs[0]), posteriors, forward, backward

    def _fit_scaling(self, X: Rows) -> Lattices:
        """The same, rescaled."""
        chain, log_emit = self._estep_chain(), self._estep_emissions(X)
        log_probs, posteriors = engine.posteriors(
            chain, engine.GIVEN, Batch(log_emit), self.n_threads
        )
        own = self._hooked_posteriors(chain, log_emit) if log_probs[0] > -np.inf else None
        forward = engine.filtered(chain, engine.GIVEN, Batch(log_emit), self.n_threads)[1]
        with np.errstate(all="ignore"):
            frameprob = np.exp(log_emit)
        del log_emit  # so that no more than four (T, K) arrays exist at a time
        backward = _rescaled_backward(chain, frameprob, forward, posteriors)
        return frameprob, float(log_probs[0]), posteriors if own is None else own, forward, backward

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
        whole = posteriors if self._sequence_posteriors is None else self._sequence_posteriors
        add_chain(stats, X, lattice, whole, fwdlattice, bwdlattice)
        family = self._estep_family()
        if family is not None:
            add_statistics(stats, self._emission_statistics(family, self._batch(X), posteriors))

    def _emission_statistics(self, family: Family, batch: Batch, posteriors: Floats) -> Statistics:
        emitter = self._emitter_for(family, batch)
        return self._named_statistics(
            family, engine.emission_statistics(emitter, batch, posteriors, self.n_threads)
        )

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
        if abs(counts.sum() - (len(lattice) - 1)) < 1e-8 + 1e-12 * len(lattice):
            add_statistics(stats, {"nobs": 1, "start": posteriors[0], "trans": counts})
        else:  # rescaling has lost a transition, which logarithms don't
            lattice, _, _, fwdlattice, bwdlattice = self._fit_log(
                X if self._sequence_rows is None else self._sequence_rows
            )
            self._accumulate_sufficient_statistics_log(
                stats, X, lattice, posteriors, fwdlattice, bwdlattice
            )

    @abstractmethod
    def _initialize_sufficient_statistics(self) -> Statistics: ...

    def _expect_through_hooks(self, stats: Statistics, known: Sequences) -> float:
        """Add every sequence to `stats`, and return their log-likelihood."""
        total, stop = 0.0, 0
        for n, X in enumerate(_rows.sequences(known.batch)):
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
        self._accumulate_observed(stats, X, lattice, posteriors, *lattices)
        return float(log_prob)

    def _accumulate_observed(
        self, stats: Statistics, X: Rows, lattice: Floats, posteriors: Floats, *lattices: Floats
    ) -> None:
        """A subclass need not know of blank rows: it gets another row there, with no weight."""
        is_blank: Any = self._marginalizes() and self._is_missing(X).all(axis=1)
        if is_blank is False or not is_blank.any():
            self._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *lattices)
            return
        self._sequence_rows, self._sequence_posteriors = X, posteriors
        try:
            filled = np.where(is_blank[:, None], 1 if is_blank.all() else X[is_blank.argmin()], X)
            weights = posteriors * ~is_blank[:, None]
            self._accumulate_sufficient_statistics(stats, filled, lattice, weights, *lattices)
        finally:
            del self._sequence_rows, self._sequence_posteriors

    # Decoding

    def _decode_viterbi(self, X: Rows) -> tuple[float, States]:
        """One sequence's likeliest path."""
        return Methods._decode_batch(self, self._batch(X), "viterbi")

    def _decode_map(self, X: Rows) -> tuple[float, States]:
        """One sequence's likeliest state at each step."""
        return Methods._decode_batch(self, self._batch(X), "map")

    def _decode_batch(self, batch: Batch, algorithm: str) -> tuple[float, States]:
        if not overrides(self, hooks := DECODERS[algorithm]):
            return Methods._decode_batch(self, batch, algorithm)
        self._checked_chain()
        log_probs, paths = zip(*map(getattr(self, *hooks), _rows.sequences(batch)), strict=True)
        return float(sum(log_probs)), np.concatenate(paths)
