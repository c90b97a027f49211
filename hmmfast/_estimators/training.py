"""Fitting: what every estimator gives the EM loop."""

import copy
import warnings
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from hmmfast import _engine, _rows
from hmmfast._batch import Batch
from hmmfast._chain import MAX_SPARSE_STATES, MAX_STATES
from hmmfast._em import ConvergenceMonitor, Statistics, add_statistics, train_best
from hmmfast._estimators import starts
from hmmfast._estimators.hooks import LATTICES, TRAINING_DATA, overrides
from hmmfast._estimators.inference import possible_total
from hmmfast._estimators.initialization import Initialization
from hmmfast._estimators.inputs import Observations, check_integer
from hmmfast._estimators.known import Known
from hmmfast._families.family import Family


class AbstractHMM(Initialization):
    """The common ground of training by maximum likelihood and by variational inference."""

    converged_: bool
    n_init: int = 1  # also for models pickled by hmmlearn
    #: Set during an E-step, since the hooks' arguments have no room for it.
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

        self._train(self._initializers(data, batch, known), expect)
        return self

    def _train(
        self, initializers: list[Callable[[], None]], expect: Callable[[], tuple[Statistics, float]]
    ) -> None:
        train_best(self, initializers, expect)
        if not self.converged_ and self.monitor_.iter == self.n_iter > 0:
            warnings.warn(
                f"EM stopped at n_iter={self.n_iter} before its gain fell below tol={self.tol}; "
                "raise n_iter to let it converge",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _initializers(
        self, data: Observations, batch: Batch, known: Known
    ) -> list[Callable[[], None]]:
        """For each of the `n_init` starts, a function that sets the model's parameters."""
        n_states = self.n_components
        with_trans = "t" in self.init_params or not hasattr(self, "transmat_")
        first = starts.first(batch, known, n_states, with_trans=with_trans)
        initialize = partial(self._initialize, data, batch.lengths)
        if self.n_init == 1:
            return [partial(initialize, first)]
        # A copy, so that the first start is the one that n_init=1 makes.
        rng = RandomState(copy.deepcopy(check_random_state(self.random_state)).randint(2**31))
        others = starts.varied(first, n_states, rng, with_trans=with_trans)

        def restart() -> None:
            given, self.random_state = self.random_state, RandomState(rng.randint(2**31))
            initialize(next(others))
            self.random_state = given

        return [partial(initialize, first), *[restart] * (self.n_init - 1)]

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
            stats, _engine.GIVEN, log_emissions, keep_probs=family is not None
        )
        if family is not None and expected.probs is not None:
            probs, weights = expected.probs, self._known.weights
            if weights is not None:
                probs *= weights.repeat(batch.lengths)[:, None]
            add_statistics(stats, self._emission_statistics(family, batch, probs))
        return log_prob

    def _expect_chain(
        self, stats: Statistics, emitter: _engine.Emitter, batch: Batch, keep_probs: bool = False
    ) -> tuple[float, _engine.Expectation]:
        chain, (states, weights) = self._estep_chain(), self._known
        expected = _engine.expect(
            chain, emitter, batch, self.n_threads, keep_probs, states, weights
        )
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
