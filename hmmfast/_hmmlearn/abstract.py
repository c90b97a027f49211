"""Training: hmmlearn's settings and attributes as the model's parts, and its training hooks.

A letter is one of `params` or `init_params`. The `fresh` ones are those that `fit` initialises.
"Their" in a name means hmmlearn's, for ``like_hmmlearn=True``.
"""

import logging
from abc import abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike

from hmmfast._hmmlearn import hooked
from hmmfast._hmmlearn.defaults import N_ITER, TOL, Default, DefaultFloat, DefaultInt, built_in
from hmmfast._hmmlearn.draws import as_random_state
from hmmfast._hmmlearn.hooks import LATTICES, TRAINING, Statistics, add_statistics, overrides
from hmmfast._hmmlearn.inference import Inference, text_names
from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import MAX_SPARSE_STATES, MAX_STATES, is_sparse
from hmmfast._inference.engine import Sums
from hmmfast._inference.errors import possible_total
from hmmfast._model import training
from hmmfast._model.data import Data, Sequences
from hmmfast._model.fitting import Fitting
from hmmfast._model.inputs import Observations
from hmmfast._model.monitor import ConvergenceMonitor
from hmmfast._model.stack import Stack
from hmmfast._model.training import Fit, Settings
from hmmfast._parts.arrays import check_integer
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import Part
from hmmfast.transitions._matrix import Matrix

_log = logging.getLogger("hmmfast.base")

_WATCHED = frozenset(("tol", "n_iter", "verbose", "like_hmmlearn"))


@built_in("hmmfast.base")
class AbstractHMM(Inference, Fitting):
    """The common base of training by maximum likelihood and by variational inference."""

    # Class defaults, for pickles that lack these attributes.
    n_init: int | str = "auto"
    like_hmmlearn = False
    n_features: Any
    _n_parameters: int
    #: The `hooked.Attempt` during a fit through the hooks, whose signatures are hmmlearn's.
    _fit_attempt: Any = None

    #: Whether EM without the hooks, from hmmlearn's start, sets the same attributes as hmmlearn.
    _ends_by_parts: ClassVar[bool] = True
    #: hmmlearn's own `n_iter` and `tol`.
    _their_defaults: ClassVar[dict[str, Any]] = {
        "n_iter": DefaultInt(10),
        "tol": DefaultFloat(1e-2),
    }
    #: By letter of `params`: the attributes, and the parameters of the part that they stand for.
    _chain_letters: ClassVar[dict[str, tuple[tuple[str, ...], tuple[str, ...]]]]
    _family_letters: ClassVar[dict[str, tuple[tuple[str, ...], tuple[str, ...]]]] = {}

    def __init__(
        self,
        n_components: int,
        startprob_prior: Any,
        transmat_prior: Any,
        algorithm: str,
        random_state: Any,
        n_iter: int,
        tol: float,
        verbose: bool,
        params: str,
        init_params: str,
        implementation: str,
        *,
        n_threads: int | None = None,
        n_init: int | str = "auto",
        missing: str = "raise",
        like_hmmlearn: bool = False,
    ) -> None:
        self.n_components = n_components
        self.startprob_prior = startprob_prior
        self.transmat_prior = transmat_prior
        self.algorithm = algorithm
        self.random_state = random_state
        self.n_iter = n_iter
        self.tol = tol
        self.verbose = verbose
        self.params = params
        self.init_params = init_params
        self.implementation = implementation
        self.n_threads = n_threads
        self.n_init = n_init
        self.missing = missing
        self.like_hmmlearn = like_hmmlearn
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, verbose)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _WATCHED:
            self._follow_setting(name, value)
        elif name in ("startprob_", "transmat_", "emissionprob_", "weights_"):
            self.__dict__.pop("_n_parameters", None)  # the new zeros may be structural

    def _follow_setting(self, name: str, value: Any) -> None:
        if name == "like_hmmlearn":
            defaults = self._their_defaults if value else {"n_iter": N_ITER, "tol": TOL}
            for other, default in defaults.items():
                if isinstance(own := getattr(self, other, None), Default) and own != default:
                    setattr(self, other, default)
        elif "monitor_" in vars(self):  # it has copies of these, and it is what stops EM
            setattr(self.monitor_, name, value)

    # The model as parts

    @abstractmethod
    def _chain_part(self, fresh: str, *, checks: bool = True) -> Matrix:
        """The chain with its priors, and with NaN for the parameters with these letters."""

    def _family_part(self, fresh: str) -> Any:
        """The same for the emissions; None where a subclass gives them through hooks alone."""
        return None

    @abstractmethod
    def _chain_attributes(self, chain: Any, model: int) -> dict[str, dict[str, Any]]:
        """By letter, the attributes for one model of the part."""

    def _family_attributes(self, family: Any, model: int) -> dict[str, dict[str, Any]]:
        """The same for the emissions."""
        return {}

    def _sums_from(self, family: Any, stats: Statistics) -> tuple[Any, Sums]:
        """The reverse of `_named_statistics`, and the family that those sums are about."""
        raise NotImplementedError

    def _holding_others(self, part: Part, letters: dict[str, Any]) -> Any:
        """The part, with the parameters that `params` does not name held fixed."""
        kept = [n for code, (_, names) in letters.items() if code not in self.params for n in names]
        return part.replace(held=dict.fromkeys(kept, True)) if kept else part

    def _trained_chain(self, fresh: str, *, checks: bool = False) -> Any:
        """`_chain_part`, as training takes it."""
        return self._holding_others(self._chain_part(fresh, checks=checks), self._chain_letters)

    def _trained_family(self, fresh: str) -> Any:
        """`_family_part`, as training takes it."""
        return self._holding_others(self._family_part(fresh), self._family_letters)

    def _store_letters(self, attributes: dict[str, dict[str, Any]], letters: str) -> None:
        for code, own in attributes.items():
            for name, value in own.items():
                if code in letters or not hasattr(self, name):
                    setattr(self, name, value)

    def _fresh_letters(self, letters: dict[str, Any]) -> str:
        """Which of these letters' parameters are to be initialised."""
        return "".join(
            code
            for code, (attributes, _) in letters.items()
            if any(self._needs_init(code, name) for name in attributes)
        )

    def _needs_init(self, code: str, name: str) -> bool:
        """Whether the attribute is to be initialised: `init_params` says so, or it is not set."""
        is_set = hasattr(self, name)
        if is_set and code in self.init_params:
            _log.warning("%s will be overwritten, because init_params contains %r", name, code)
        needed = code in self.init_params or not is_set
        if needed and self._fit_attempt:
            self._fit_attempt.letters.add(code)
        return needed

    # What `Fitting` asks for

    def _training_data(
        self, X: Observations, lengths: ArrayLike | None, states: Any, weights: Any
    ) -> Sequences:
        self._check_settings()
        if type(X) is not np.ndarray and (names := text_names(X)):
            is_known = vars(self).get("columns_") and set(self.columns_) <= set(names)
            if not is_known and len(set(names)) == len(names):
                self.columns_ = names
        else:
            self._forget_columns()
        return Sequences.checked(
            self._batch(X, lengths), self.n_components, states, weights, self.n_threads
        )

    def _forget_columns(self) -> None:
        """Drop ``columns_`` if the emissions are initialised again, from data without names."""
        if self._family_letters and set(self._family_letters) <= set(self.init_params):
            self.__dict__.pop("columns_", None)

    def _check_settings(self) -> None:
        stays_sparse = is_sparse(vars(self).get("transmat_")) and "t" not in self.init_params
        check_integer(
            "n_components", self.n_components, 1, MAX_SPARSE_STATES if stays_sparse else MAX_STATES
        )
        training.check_settings(self.n_init, self.n_iter, self.tol)
        if self.implementation not in ("log", "scaling"):
            raise ValueError(
                f"implementation must be 'log' or 'scaling', not {self.implementation!r}"
            )

    def _training_settings(self, seed: int | None = None) -> Settings:
        monitor, is_like = self.monitor_, bool(self.like_hmmlearn)
        self._check_settings()
        is_strict = isinstance(monitor.tol, Default) and not is_like
        if seed is None:  # hmmlearn's start must find the random stream as it was
            seed = 0 if is_like else training.draw_seed(self.random_state)
        n_iter = min(self.n_iter, monitor.n_iter)
        return Settings(self.n_init, n_iter, monitor.tol, is_strict, seed, monitor.verbose, is_like)

    def _has_training_hooks(self) -> bool:
        return (
            not self._family_letters
            or overrides(self, TRAINING + self._estep_emission_hooks)
            or type(self.monitor_) is not ConvergenceMonitor
        )

    def _trains_by_parts(self) -> bool:
        return not (self.like_hmmlearn or self._has_training_hooks())

    def _run_training(self, data: Data) -> list[tuple[str, type[Warning]]]:
        return super()._run_training(data) if self._trains_by_parts() else hooked.train(self, data)

    def _inspect_data(self, data: Data) -> Hashable:
        self._set_n_features(data)
        self._log_if_too_few(data.n_rows * data.n_columns)
        return self.n_features, data.n_columns

    def _set_n_features(self, data: Data) -> None:
        if getattr(self, "n_features", None) is None:
            self.n_features = data.n_columns
        elif self.n_features != data.n_columns:
            raise ValueError(
                f"X has {data.n_columns} features, but the model has {self.n_features}"
            )

    def _log_if_too_few(self, n_values: int) -> None:
        counts = self._get_n_fit_scalars_per_param() or {}
        if n_values < (n_free := sum(n for code, n in counts.items() if code in self.params)):
            _log.warning(
                "%d free parameters and only %d values in X: expect a degenerate solution",
                n_free,
                n_values,
            )

    def _fit_template(self, data: Data) -> Stack:
        chain = self._trained_chain(self._fresh_letters(self._chain_letters), checks=True)
        family = self._trained_family(self._fresh_letters(self._family_letters))
        if family.place.n_columns != data.n_columns:
            raise ValueError(
                f"X has {data.n_columns} features, but the model has {family.place.n_columns}"
            )
        return Stack(chain, [family])

    def _adopt_fits(self, fits: list[Fit], models: list[Self], template: Stack, data: Data) -> None:
        stack, changed = fits[0].stack, self.params if fits[0].history else ""
        for part, letters in zip(
            template.parts, (self._chain_letters, self._family_letters), strict=True
        ):
            changed += "".join(
                c for c, (_, names) in letters.items() if np.isnan(getattr(part, names[0])).any()
            )
        count = self._count_in(template)
        for model, fit in zip(models, fits, strict=True):
            model._store_letters(self._chain_attributes(stack.chain, fit.model), changed)
            model._store_letters(self._family_attributes(stack.emissions[0], fit.model), changed)
            if count is not None:
                model._n_parameters = count

    def _count_in(self, template: Stack) -> int | None:
        """The free parameters, for a model that has criteria."""
        return None

    def _count_now(self) -> int | None:
        """The same, for the parameters as they stand."""
        return None

    def _log_prior_now(self, stats: Statistics) -> float:
        """What EM's objective has beside `_compute_lower_bound`."""
        return 0.0

    @abstractmethod
    def _start_transitions(self, trans: Any, n_rows: int) -> None:
        """Start from these transitions."""

    # Initialisation through the hooks

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        """Set the parameters that EM starts from. A subclass adds its own."""
        self._check_and_set_n_features(X)
        batch = self._batch(X)
        self._log_if_too_few(batch.n_rows * batch.n_features)

    def _check_and_set_n_features(self, X: Observations) -> None:
        """Take ``n_features`` from the training data, or require that they have as many."""
        self._set_n_features(hooked.data_for(self, self._batch(X)))

    def _starts_as_hmmlearn(self) -> bool:
        return bool(self.like_hmmlearn) and (
            self._fit_attempt is None or self._fit_attempt.is_theirs
        )

    def _init_emissions(self, X: Observations, lengths: ArrayLike | None) -> None:
        """A built-in family's part of `_init`."""
        hooked.initialize_emissions(
            self, self._batch(X, lengths), self._fresh_letters(self._family_letters)
        )

    def _their_emissions(self, batch: Batch, fresh: str) -> None:
        """Set these letters' parameters as hmmlearn does."""
        raise NotImplementedError

    def _keep_random_stream(self) -> RandomState:
        """Replace a seed with its stream, which later calls continue, as hmmlearn's do."""
        rng: RandomState = as_random_state(self.random_state)
        if self.random_state is not None:
            self.random_state = rng
        return rng

    def _get_n_fit_scalars_per_param(self) -> dict[str, int] | None:
        """The number of values under each letter of `params`, or None if it is unknown."""
        return None

    def _with_chain_scalars(self, **emission_counts: int) -> dict[str, int]:
        n_states = self.n_components
        return {"s": n_states - 1, "t": n_states * (n_states - 1), **emission_counts}

    # The steps of EM through the hooks

    def _estep_begin(self) -> None:
        """Prepare for an E-step."""

    def _initialize_sufficient_statistics(self) -> Statistics:
        """The statistics of no data. A subclass adds entries of its own."""
        n_states, family = self.n_components, self._estep_family()
        zeros = scipy("sparse").csr_array if is_sparse(vars(self).get("transmat_")) else np.zeros
        stats = {"nobs": 0, "start": np.zeros(n_states), "trans": zeros((n_states, n_states))}
        if family is not None:
            nothing = Batch(np.empty((0, family.place.n_columns)))
            stats |= self._emission_statistics(family, nothing, np.empty((0, n_states)))
        return stats

    def _do_estep(self, X: Observations, lengths: ArrayLike | None) -> tuple[Statistics, float]:
        """The expected sufficient statistics of the sequences, and their log-likelihood."""
        known = hooked.with_known(self, self._batch(X, lengths))
        stats = self._initialize_sufficient_statistics()
        self._estep_begin()
        if overrides(self, LATTICES):
            return stats, self._expect_through_hooks(stats, known)
        family, batch = self._estep_family(), known.batch
        if family is not None and not overrides(self, self._estep_emission_hooks):
            log_prob, expected = self._expect_chain(
                stats, self._emitter_for(family, batch), batch, known
            )
            add_statistics(stats, self._named_statistics(family, expected.sums))
            return stats, log_prob
        given = self._emissions_through_hooks(batch, self._estep_log_likelihood)
        log_prob, expected = self._expect_chain(
            stats, engine.GIVEN, given, known, family is not None
        )
        if family is not None and (probs := expected.probs) is not None:
            if known.weights is not None:
                probs *= known.weights.repeat(batch.lengths)[:, None]
            add_statistics(stats, self._emission_statistics(family, batch, probs))
        return stats, log_prob

    def _expect_chain(
        self,
        stats: Statistics,
        emitter: engine.Emitter,
        batch: Batch,
        known: Sequences,
        keep_probs: bool = False,
    ) -> tuple[float, engine.Expectation]:
        chain, states, weights = self._estep_chain(), known.states, known.weights
        expected = engine.expect(chain, emitter, batch, self.n_threads, keep_probs, states, weights)
        log_probs, n_sequences = expected.log_prob, np.count_nonzero(batch.lengths)
        if weights is not None:
            log_probs = np.where(weights > 0, log_probs, 0) * weights
            n_sequences = weights[batch.lengths > 0].sum()
        log_prob = possible_total(log_probs, chain, emitter, batch, states)
        add_statistics(
            stats, {"nobs": n_sequences, "start": expected.start, "trans": expected.trans}
        )
        return log_prob, expected

    @abstractmethod
    def _compute_lower_bound(self, curr_logprob: float) -> float:
        """What the monitor follows, given the E-step's log-likelihood."""

    def _do_mstep(self, stats: Statistics) -> None:
        """Update the parameters named in `params`. A subclass adds its own."""
        hooked.maximize_chain(self, stats)

    def _maximize_emissions(self, stats: Statistics) -> None:
        """A built-in family's part of `_do_mstep`."""
        family, sums = self._sums_from(hooked.family_in_training(self), stats)
        with np.errstate(all="ignore"):
            self._store_letters(self._family_attributes(family.maximize(sums), 0), self.params)
