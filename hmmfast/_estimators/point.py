"""The base of the estimators that find one value for each parameter."""

import math
import string
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from hmmfast import _markov
from hmmfast._em import Statistics
from hmmfast._estimators.hooks import overrides
from hmmfast._estimators.inputs import Observations
from hmmfast._estimators.starts import Start
from hmmfast._estimators.training import AbstractHMM
from hmmfast._inference.chain import Chain
from hmmfast._parameters import NO_EVIDENCE, Floats, log, ratio_or


class BaseHMM(AbstractHMM):
    """A hidden Markov model trained by Baum-Welch, whose emissions a subclass defines.

    To score and decode, override `_compute_log_likelihood`; to sample,
    `_generate_sample_from_state`; and to train the emissions, `_init`,
    `_initialize_sufficient_statistics`, `_accumulate_sufficient_statistics` and `_do_mstep`.

    Parameters
    ----------
    n_components : int
        The number of states, K.
    startprob_prior : float or array_like of shape (K,)
        The Dirichlet prior of ``startprob_``. 1 is flat.
    transmat_prior : float or array_like of shape (K, K)
        The Dirichlet prior of each row of ``transmat_``.
    algorithm : {"viterbi", "map"}
        How `decode` and `predict` choose states.
    random_state : int or numpy.random.RandomState, optional
        Seeds initialisation and sampling.
    n_iter : int
        The most iterations of EM.
    tol : float
        EM stops when an iteration gains less log-likelihood than this.
    verbose : bool
        Print each iteration to standard error.
    params, init_params : str
        The parameters that `fit` updates, and those that it initialises first, a letter each:
        "s" for ``startprob_``, "t" for ``transmat_``, and the emissions' own.
    implementation : {"log", "scaling"}
        Changes no result, only the form of the lattices that a subclass's hooks are shown.
    n_threads : int, optional
        By default, the cores that the process may use.
    n_init : int
        `fit` runs EM from this many starts, and keeps the best.
    missing : {"raise", "marginalize"}
        Whether NaN, or −1 among symbols, is an error or stands for a value that was not observed.

    Attributes
    ----------
    startprob_ : ndarray of shape (K,)
        P(first state).
    transmat_ : ndarray or SciPy sparse matrix of shape (K, K)
        ``transmat_[i, j]`` is P(next state j given state i).
    monitor_ : ConvergenceMonitor
        The progress of the last `fit`.
    converged_ : bool
        Whether the last `fit` met `tol`.
    """

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = string.ascii_letters,
        init_params: str = string.ascii_letters,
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

    def aic(self, X: Observations, lengths: ArrayLike | None = None) -> float:
        """Compute Akaike's criterion, 2·parameters − 2·log P(X). Lower is better.

        The arguments are those of `score`.
        """
        return -2 * self.score(X, lengths) + 2 * self._count_parameters()

    def bic(self, X: Observations, lengths: ArrayLike | None = None) -> float:
        """Compute the Bayesian criterion, log(n_samples)·parameters − 2·log P(X). Lower is better.

        The arguments are those of `score`.
        """
        n_rows = self._batch(X, lengths).n_rows
        return -2 * self.score(X, lengths) + math.log(n_rows) * self._count_parameters()

    def _count_parameters(self) -> int:
        counts = self._get_n_fit_scalars_per_param()
        if counts is None:
            model = type(self).__name__
            raise NotImplementedError(f"{model} must override _get_n_fit_scalars_per_param")
        return int(sum(counts.values()))

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        rng = check_random_state(self.random_state)
        concentrations = np.full(self.n_components, 1 / self.n_components)
        if self._needs_init("s", "startprob_"):
            self.startprob_ = rng.dirichlet(concentrations)
        if self._needs_init("t", "transmat_"):
            self.transmat_ = rng.dirichlet(concentrations, self.n_components)

    def _set_transitions(self, trans: Floats, start: Start) -> None:
        for code, name, probs in (
            ("s", "startprob_", np.ones(len(trans))),
            ("t", "transmat_", trans),
        ):
            if code in start.fresh:
                if overrides(self, ("_init",)):  # its zeros are the model's structure
                    probs = probs * (_markov.dense(getattr(self, name)) != 0)
                setattr(self, name, ratio_or(0.0, probs, probs.sum(axis=-1, keepdims=True)))

    def _check(self) -> None:
        self._markov_chain(normalized=True)

    def _estep_chain(self) -> Chain:
        # A subclass's M-step or check may leave weights that don't sum to one.
        return self._markov_chain(normalized=not overrides(self, ("_check", "_do_mstep")))

    def _estep_log_trans(self) -> Floats:
        return log(_markov.dense(self.transmat_))

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        return curr_logprob

    def _do_mstep(self, stats: Statistics) -> None:
        _warn_of_unvisited_states(stats)
        if "s" in self.params:
            self.startprob_ = _markov.reestimate(
                "startprob_prior", self.startprob_, stats["start"], self.startprob_prior
            )
        if "t" in self.params:
            self.transmat_ = _markov.reestimate(
                "transmat_prior", self.transmat_, stats["trans"], self.transmat_prior
            )


def _warn_of_unvisited_states(stats: Statistics) -> None:
    if not stats.get("nobs"):  # a subclass collects the statistics in its own way
        return
    visits = stats["start"] + stats["trans"].sum(axis=0)
    if unvisited := np.flatnonzero(visits <= NO_EVIDENCE).tolist():
        warnings.warn(
            f"No observation was assigned to the states {unvisited}, which keep their parameters; "
            "try other starting values, or fewer states",
            RuntimeWarning,
            stacklevel=1,
        )
