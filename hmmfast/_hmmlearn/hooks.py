"""hmmlearn's per-sequence subclass hooks, and the routes that honour them.

The estimators run fused kernels on whole batches and call none of these hooks, unless a subclass
has replaced one. Then the work goes through the ``_through_hooks`` methods here, and the hooks
that were left alone do what hmmlearn's do, by way of the engine. The hooks that take or give
lattices are in `lattice_hooks`.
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
from hmmfast._kernels.attributes import overrides as overrides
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

Rows = NDArray[Any]


def add_statistics(total: Statistics, part: Statistics) -> None:
    """Add `part` to `total`, leaving out the statistics that `total` does not collect."""
    for name in total.keys() & part.keys():
        total[name] = total[name] + part[name]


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
