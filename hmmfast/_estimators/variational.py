"""The base of the estimators that find a distribution over each parameter."""

from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from hmmfast._em import Statistics
from hmmfast._estimators.hooks import Rows, overrides
from hmmfast._estimators.inputs import Observations
from hmmfast._estimators.starts import Start
from hmmfast._estimators.training import AbstractHMM
from hmmfast._inference.chain import Chain
from hmmfast._kl_divergence import expected_log, kl_dirichlet
from hmmfast._parameters import NO_EVIDENCE, Floats, broadcast, require, shaped


class VariationalBaseHMM(AbstractHMM):
    """A hidden Markov model trained by variational Bayes, whose emissions a subclass defines.

    The E-step weighs each probability p by exp E[log p] under its posterior; a subclass gives
    those weights for its emissions in `_compute_subnorm_log_likelihood`. Scoring, decoding and
    sampling use the posterior means.

    Parameters
    ----------
    startprob_prior : float or array_like of shape (K,), optional
        The Dirichlet prior of the start. By default 1 / K.
    transmat_prior : float or array_like of shape (K, K), optional
        The Dirichlet prior of each row of transitions. By default 1 / K.
    n_components, algorithm, random_state, n_iter, tol, verbose, params, init_params
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing
        Likewise.

    Attributes
    ----------
    startprob_prior_, startprob_posterior_ : ndarray of shape (K,)
    transmat_prior_, transmat_posterior_ : ndarray of shape (K, K)
        Dirichlet concentrations.
    startprob_, transmat_ : ndarray
        The posterior means.
    """

    startprob_posterior_: Floats
    transmat_posterior_: Floats

    _estep_emission_hooks = ("_compute_subnorm_log_likelihood", "_compute_subnorm_likelihood")
    #: The parameters whose rows have Dirichlet distributions, by their letters in `params`,
    #: with the statistics that count their outcomes.
    _dirichlets: tuple[tuple[str, str, str], ...] = (
        ("s", "startprob_", "start"),
        ("t", "transmat_", "trans"),
    )

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_threads: int | None = None,
        n_init: int = 1,
        missing: str = "raise",
    ) -> None:
        super().__init__(
            n_components,
            startprob_prior,
            transmat_prior,
            algorithm,
            random_state,
            n_iter,
            tol,
            verbose,
            params,
            init_params,
            implementation,
            n_threads=n_threads,
            n_init=n_init,
            missing=missing,
        )

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        batch, n_states = self._start_from(X, lengths).batch, self.n_components
        rng = check_random_state(self.random_state)
        even = np.full(n_states, 1 / n_states)
        if self._needs_any("s", "startprob_posterior_", "startprob_prior_"):
            self.startprob_prior_ = self._given_prior("startprob_prior", even, (n_states,))
            self.startprob_posterior_ = random_counts(even, len(batch.lengths), rng)
        if self._needs_any("t", "transmat_posterior_", "transmat_prior_"):
            self.transmat_prior_ = self._given_prior("transmat_prior", even, (n_states, n_states))
            rows = np.tile(even, (n_states, 1))
            self.transmat_posterior_ = random_counts(rows, batch.n_rows / n_states, rng)

    def _set_transitions(self, trans: Floats, start: Start) -> None:
        n_states = self.n_components
        if "s" in start.fresh:
            self.startprob_posterior_ = np.ones(n_states)
        if "t" in start.fresh:
            self.transmat_posterior_ = self.transmat_prior_ + trans * start.batch.n_rows / n_states

    def _needs_any(self, code: str, *names: str) -> bool:
        return any(self._needs_init(code, name) for name in names)

    def _given_prior(self, name: str, default: ArrayLike, shape: tuple[int, ...]) -> Floats:
        given = getattr(self, name)
        return broadcast(name, default if given is None else given, shape)

    def _check(self) -> None:
        n_states = self.n_components
        self._check_distributions("startprob_", 0, n_components=n_states)
        self._check_distributions("transmat_", 0, n_components=n_states, n_components_=n_states)

    def _check_distributions(self, stem: str, above: float | None, **axes: int | None) -> None:
        """Require that a prior and its posterior have these axes, and entries above a bound."""
        for name in (f"{stem}prior_", f"{stem}posterior_"):
            self._require(name)
            values = shaped(name, getattr(self, name), **axes)
            if above is not None:
                require(name, values, values > above, f"above {above}")

    def _estep_begin(self) -> None:
        with np.errstate(under="ignore"):
            self.startprob_subnorm_ = np.exp(expected_log(self.startprob_posterior_))
            self.transmat_subnorm_ = np.exp(expected_log(self.transmat_posterior_))

    def _estep_chain(self) -> Chain:
        log_start = self._log_weights("startprob_")
        return Chain(log_start, self._estep_log_trans(), log=True)

    def _estep_log_trans(self) -> Floats:
        return self._log_weights("transmat_")

    def _log_weights(self, stem: str) -> Floats:
        """E[log p], which may lie below the log of any double; or a subclass's own weights."""
        logs: Floats = expected_log(getattr(self, f"{stem}posterior_"))
        if overrides(self, ("_estep_begin",)):
            weights = getattr(self, f"{stem}subnorm_")
            with np.errstate(under="ignore", divide="ignore"):
                return np.where(weights == np.exp(logs), logs, np.log(weights))
        return logs

    def _estep_log_likelihood(self, X: Rows) -> Floats:
        return self._compute_subnorm_log_likelihood(X)

    def _compute_subnorm_log_likelihood(self, X: Rows) -> Floats:
        """The (T, K) E[log P(X[t] given state k)]. Override this or its twin."""
        return self._log_of_twins(X, self._estep_emission_hooks, self._subnorm_log_emissions)

    def _compute_subnorm_likelihood(self, X: Rows) -> Floats:
        """The (T, K) exp E[log P(X[t] given state k)]."""
        return self._exp_of_twins(X, self._estep_emission_hooks, self._subnorm_log_emissions)

    def _subnorm_log_emissions(self, X: Rows) -> Floats:
        return self._log_densities(X, self._estep_family(), self._estep_emission_hooks[0])

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        for _, stem, _ in self._dirichlets:
            posterior, prior = getattr(self, f"{stem}posterior_"), getattr(self, f"{stem}prior_")
            curr_logprob -= float(kl_dirichlet(posterior, prior).sum())
        return curr_logprob

    def _do_mstep(self, stats: Statistics) -> None:
        for code, stem, statistic in self._dirichlets:
            if code in self.params:
                setattr(
                    self, f"{stem}posterior_", getattr(self, f"{stem}prior_") + stats[statistic]
                )
            if code in self.params or not hasattr(self, stem):
                posterior = getattr(self, f"{stem}posterior_")
                setattr(self, stem, posterior / posterior.sum(axis=-1, keepdims=True))


def random_counts(concentrations: Floats, total: float, rng: RandomState) -> Floats:
    """`total` counts a row, shared out by a Dirichlet draw, with none of them exactly zero."""
    shares = np.apply_along_axis(rng.dirichlet, -1, concentrations)
    return np.maximum(shares * total, NO_EVIDENCE)
