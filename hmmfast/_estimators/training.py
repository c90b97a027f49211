"""Fitting: what every estimator gives the EM loop."""

import logging
import warnings
from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from hmmfast._em import ConvergenceMonitor, Statistics, add_statistics, train_best
from hmmfast._estimators.hooks import LATTICES, TRAINING_DATA, overrides
from hmmfast._estimators.inference import Inference
from hmmfast._estimators.initialization import initializers, require_observed
from hmmfast._estimators.inputs import Observations, check_integer
from hmmfast._estimators.known import Known
from hmmfast._estimators.starts import Start
from hmmfast._estimators.totals import possible_total
from hmmfast._families.family import Family
from hmmfast._inference import engine
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import MAX_SPARSE_STATES, MAX_STATES
from hmmfast._parameters import Floats

_log = logging.getLogger("hmmfast.base")


class AbstractHMM(Inference):
    """The common ground of training by maximum likelihood and by variational inference."""

    converged_: bool
    n_init: int = 1  # also for models pickled by hmmlearn
    n_features: Any
    #: Set during initialisation and during an E-step: the hooks' arguments have no room for them.
    _initializing: Start | None = None
    _known = Known()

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
        n_threads: int | None,
        n_init: int,
        missing: str,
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
        self.monitor_ = ConvergenceMonitor(tol, n_iter, verbose)

    def __setattr__(self, name: str, value: Any) -> None:
        # The monitor has copies of these settings, and it is the monitor that stops EM.
        super().__setattr__(name, value)
        if name in ("tol", "n_iter", "verbose") and "monitor_" in vars(self):
            setattr(self.monitor_, name, value)

    def fit(
        self,
        X: Observations,
        lengths: ArrayLike | None = None,
        *,
        states: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Estimate the parameters by expectation-maximisation.

        Those named in `init_params`, and any that are not set, are initialised first. An error
        leaves the model as it was, and Ctrl-C leaves it at its last completed iteration.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features), or list of such arrays
            The sequences, end to end or one an entry.
        lengths : array_like of shape (n_sequences,), optional
            The lengths of sequences that lie end to end. By default there is one sequence.
        states : array_like of shape (n_samples,), or a list for a list, optional
            The state of each row, or −1 where it is unknown. EM then maximises
            P(X, known states), and starts from the rows whose states are known.
        sample_weight : array_like of shape (n_sequences,), optional
            How many times each sequence counts.

        Returns
        -------
        self

        Warns
        -----
        ConvergenceWarning
            If `n_iter` iterations did not meet `tol`. ``converged_`` is then false.
        """
        self._check_settings()
        batch = self._batch(X, lengths)
        if batch.n_rows == 0:
            raise ValueError("X has no rows to fit")
        known = Known.checked(batch, self.n_components, states, sample_weight)
        data = _rows.joined(batch) if overrides(self, TRAINING_DATA) else batch

        def expect() -> tuple[Statistics, float]:
            self._known = known
            try:
                return self._do_estep(data, batch.lengths)
            finally:
                del self._known

        self._run_em(initializers(self, data, batch, known), expect)
        return self

    def _run_em(
        self, starts: list[Callable[[], None]], expect: Callable[[], tuple[Statistics, float]]
    ) -> None:
        train_best(self, starts, expect)
        if not self.converged_ and self.monitor_.iter == self.n_iter > 0:
            warnings.warn(
                f"EM stopped at n_iter={self.n_iter} before its gain fell below tol={self.tol}; "
                "raise n_iter to let it converge",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _check_settings(self) -> None:
        stays_sparse = self._has_sparse_transitions() and "t" not in self.init_params
        most_states = MAX_SPARSE_STATES if stays_sparse else MAX_STATES
        check_integer("n_components", self.n_components, 1, most_states)
        check_integer("n_iter", self.n_iter, 0)
        check_integer("n_init", self.n_init, 1)
        if self.implementation not in ("log", "scaling"):
            raise ValueError(
                f"implementation must be 'log' or 'scaling', not {self.implementation!r}"
            )

    def _has_sparse_transitions(self) -> bool:
        return bool(sparse.issparse(getattr(self, "transmat_", None)))

    # Initialisation

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        """Set the parameters that EM starts from. A subclass adds its own."""
        self._check_and_set_n_features(X)
        batch = self._batch(X)
        if self._marginalizes():
            require_observed(self._start_from(X).batch, self._is_missing)
        counts = self._get_n_fit_scalars_per_param() or {}
        n_free = sum(count for code, count in counts.items() if code in self.params)
        if (n_values := batch.n_rows * batch.n_features) < n_free:
            _log.warning(
                "%d free parameters and only %d values in X: expect a degenerate solution",
                n_free,
                n_values,
            )

    def _needs_init(self, code: str, name: str) -> bool:
        """Whether the attribute is to be initialised: `init_params` says so, or it is not set."""
        is_set = hasattr(self, name)
        if is_set and code in self.init_params:
            _log.warning("%s will be overwritten, because init_params contains %r", name, code)
        needed = code in self.init_params or not is_set
        if needed and self._initializing:
            self._initializing.fresh.add(code)
        return needed

    def _check_and_set_n_features(self, X: Observations) -> None:
        """Take ``n_features`` from the training data, or require that they have as many."""
        found = self._batch(X).n_features
        if getattr(self, "n_features", None) is None:
            self.n_features = found
        elif self.n_features != found:
            raise ValueError(f"X has {found} features, but the model has {self.n_features}")

    def _keep_random_stream(self) -> RandomState:
        """Replace a seed with its stream, which later calls continue, as hmmlearn's do."""
        rng: RandomState = check_random_state(self.random_state)
        if self.random_state is not None:
            self.random_state = rng
        return rng

    def _get_n_fit_scalars_per_param(self) -> dict[str, int] | None:
        """The number of free values under each letter of `params`, or None if it is unknown."""
        return None

    def _with_chain_scalars(self, **emission_counts: int) -> dict[str, int]:
        n_states = self.n_components
        return {"s": n_states - 1, "t": n_states * (n_states - 1), **emission_counts}

    def _start_from(self, X: Observations, lengths: ArrayLike | None = None) -> Start:
        """What `_init` should draw on, when it has been given `X`."""
        batch, start = self._batch(X, lengths), self._initializing
        return start if start and start.n_given_rows == batch.n_rows else Start(batch, batch.n_rows)

    @abstractmethod
    def _set_transitions(self, trans: Floats, start: Start) -> None:
        """Start from these transitions and from an even first state, where those are fresh."""

    # The steps of EM

    def _estep_begin(self) -> None:
        """Prepare for an E-step."""

    def _initialize_sufficient_statistics(self) -> Statistics:
        """The statistics of no data. A subclass adds entries of its own."""
        n_states, family = self.n_components, self._estep_family()
        zeros = sparse.csr_array if self._has_sparse_transitions() else np.zeros
        of_chain = {"nobs": 0, "start": np.zeros(n_states), "trans": zeros((n_states, n_states))}
        return of_chain | (family.empty_statistics() if family else {})

    def _do_estep(self, X: Observations, lengths: ArrayLike | None) -> tuple[Statistics, float]:
        """The expected sufficient statistics of the sequences, and their log-likelihood."""
        batch = self._batch(X, lengths)
        self._known.require_fits(batch)
        stats = self._initialize_sufficient_statistics()
        self._estep_begin()
        if overrides(self, LATTICES):
            return stats, self._expect_through_hooks(stats, batch, self._known)
        family = self._estep_family()
        if family is None or overrides(self, self._estep_emission_hooks):
            given = self._emissions_through_hooks(batch, self._estep_log_likelihood)
            return stats, self._expect_given(stats, family, batch, given)
        return stats, self._expect_fused(stats, family, batch)

    def _expect_fused(self, stats: Statistics, family: Family, batch: Batch) -> float:
        """Add the batch to `stats` in one pass of the family's kernel; return log P(batch)."""
        family.check_columns(batch)
        log_prob, expected = self._expect_chain(stats, family.emitter, batch)
        add_statistics(stats, family.statistics(expected.statistics))
        return log_prob

    def _expect_given(
        self, stats: Statistics, family: Family | None, batch: Batch, log_emissions: Batch
    ) -> float:
        """The same, with posteriors that come from given emission weights."""
        log_prob, expected = self._expect_chain(
            stats, engine.GIVEN, log_emissions, keep_probs=family is not None
        )
        if family is not None and expected.probs is not None:
            probs, weights = expected.probs, self._known.weights
            if weights is not None:
                probs *= weights.repeat(batch.lengths)[:, None]
            add_statistics(stats, self._emission_statistics(family, batch, probs))
        return log_prob

    def _expect_chain(
        self, stats: Statistics, emitter: engine.Emitter, batch: Batch, keep_probs: bool = False
    ) -> tuple[float, engine.Expectation]:
        chain, (states, weights) = self._estep_chain(), self._known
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

    @abstractmethod
    def _do_mstep(self, stats: Statistics) -> None:
        """Update the parameters named in `params`. A subclass adds its own."""
