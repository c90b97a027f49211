"""The estimators for sequences of symbols."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_random_state

from hmmfast._em import Statistics
from hmmfast._estimators.hooks import Rows
from hmmfast._estimators.inputs import Observations, as_batch, check_integer
from hmmfast._estimators.point import BaseHMM
from hmmfast._estimators.training import AbstractHMM
from hmmfast._estimators.variational import VariationalBaseHMM, random_counts
from hmmfast._families import categorical
from hmmfast._families.categorical import MAX_SYMBOLS, Categorical
from hmmfast._families.family import Family
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._kl_divergence import expected_log
from hmmfast._parameters import Floats, broadcast, dirichlet_mode

_LOG_UNDERFLOW = -700
_LOG_NEGLIGIBLE = -50


class BaseCategoricalHMM(AbstractHMM):
    """What the two kinds of training share: the alphabet, and ``emissionprob_``."""

    emissionprob_: Floats

    _parameter_names = (*AbstractHMM._parameter_names, "emissionprob_", "n_features")

    def _batch(self, X: Observations, lengths: ArrayLike | None = None) -> Batch:
        batch = as_batch(X, lengths)
        return batch if batch.n_features == 1 else _flattened(batch)

    def _is_missing(self, X: Rows) -> NDArray[np.bool_]:
        return categorical.is_missing(X)

    def _family(self) -> Categorical:
        self._require("emissionprob_")
        table = categorical.checked_table(self.emissionprob_, self.n_components, self.n_features)
        return Categorical(table, self._marginalizes())

    def _check_and_set_n_features(self, X: Observations) -> None:
        if self.n_features is not None:
            check_integer("n_features", self.n_features, 1, MAX_SYMBOLS)
            if isinstance(X, Batch):  # the E-step checks each symbol as it reads it
                return
        self.n_features = categorical.alphabet_size(
            self._batch(X), self.n_features, self._marginalizes()
        )

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._with_chain_scalars(e=self.n_components * (self.n_features - 1))


def _flattened(batch: Batch) -> Batch:
    """Several columns of symbols read row by row, which hmmlearn still accepts."""
    rows = _rows.joined(batch)
    message = f"X must have one column of symbols, not {batch.n_features}"
    if rows.dtype.kind == "f":
        raise ValueError(f"{message} of floats; for real-valued features use GaussianHMM")
    warnings.warn(f"{message}; reading it row by row", DeprecationWarning, stacklevel=4)
    return Batch(rows.reshape(-1, 1), batch.lengths * batch.n_features)


class CategoricalHMM(BaseCategoricalHMM, BaseHMM):
    """A hidden Markov model that emits one symbol a step.

    `X` has one column, of integers from 0 to M − 1.

    Parameters
    ----------
    emissionprob_prior : float or array_like of shape (K, M)
        The Dirichlet prior of each row of ``emissionprob_``. 1 is flat.
    n_features : int, optional
        The size of the alphabet, M, at most 2²⁴. By default, the largest symbol in `fit` plus one.
    params, init_params : str
        Any of "s" (start), "t" (transitions) and "e" (emissions).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing
        Likewise.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (K, M)
        ``emissionprob_[k, m]`` is P(symbol m given state k).

    Examples
    --------
    >>> model = CategoricalHMM(2)
    >>> model.startprob_ = [0.5, 0.5]
    >>> model.transmat_ = [[0.7, 0.3], [0.3, 0.7]]
    >>> model.emissionprob_ = [[0.9, 0.1], [0.2, 0.8]]
    >>> model.predict([[0], [0], [1], [0], [0]])
    array([0, 0, 1, 0, 0])
    """

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        *,
        emissionprob_prior: ArrayLike = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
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
        self.emissionprob_prior = emissionprob_prior
        self.n_features = n_features

    def _check_and_set_n_features(self, X: Observations) -> None:
        is_kept = "e" not in self.init_params and hasattr(self, "emissionprob_")
        if self.n_features is None and is_kept:  # X need not show the table's last symbols
            self.n_features = np.shape(self.emissionprob_)[-1]
        super()._check_and_set_n_features(X)

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        rng = self._keep_random_stream()
        if self._needs_init("e", "emissionprob_"):
            self.emissionprob_ = categorical.random_table(self.n_components, self.n_features, rng)

    def _check(self) -> None:
        super()._check()
        self.n_features = self._family().n_symbols
        self._check_sum_1("emissionprob_")

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        if "e" in self.params:
            prior = broadcast("emissionprob_prior", self.emissionprob_prior, stats["obs"].shape)
            self.emissionprob_ = dirichlet_mode(self.emissionprob_, stats["obs"], prior)


class VariationalCategoricalHMM(BaseCategoricalHMM, VariationalBaseHMM):
    """A `hmmfast.hmm.CategoricalHMM` trained by variational Bayes.

    Parameters
    ----------
    emissionprob_prior : float or array_like of shape (K, M), optional
        The Dirichlet prior of each state's emissions. By default 1 / M.
    n_features : int, optional
        The size of the alphabet, M, at most 2²⁴. By default, the largest symbol in `fit` plus one.
    params, init_params : str
        Any of "s" (start), "t" (transitions) and "e" (emissions).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.VariationalBaseHMM`.
    implementation, n_threads, n_init, missing
        Likewise.

    Attributes
    ----------
    emissionprob_prior_, emissionprob_posterior_ : ndarray of shape (K, M)
        Dirichlet concentrations.
    emissionprob_ : ndarray of shape (K, M)
        The posterior mean of P(symbol m given state k).
    """

    emissionprob_posterior_: Floats

    _dirichlets = (*VariationalBaseHMM._dirichlets, ("e", "emissionprob_", "obs"))

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        emissionprob_prior: ArrayLike | None = None,
        n_features: int | None = None,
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
        self.emissionprob_prior = emissionprob_prior
        self.n_features = n_features

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        if self._needs_init("e", "emissionprob_posterior_"):
            shape = (self.n_components, self.n_features)
            self.emissionprob_prior_ = self._given_prior(
                "emissionprob_prior", 1 / self.n_features, shape
            )
            self.emissionprob_posterior_ = random_counts(
                self.emissionprob_prior_,
                self._start_from(X).batch.n_rows / self.n_components,
                check_random_state(self.random_state),
            )

    def _check(self) -> None:
        super()._check()
        self._require("emissionprob_posterior_")
        if self.n_features is None:
            self.n_features = self.emissionprob_posterior_.shape[-1]
        self._check_distributions(
            "emissionprob_", 0, n_components=self.n_components, n_features=self.n_features
        )

    def _estep_begin(self) -> None:
        super()._estep_begin()
        self.emissionprob_log_subnorm_: Floats = expected_log(self.emissionprob_posterior_)

    def _relative_log_weights(self) -> tuple[Floats, Floats]:
        """Each symbol's (K, M) log-weights less their largest, and the (M,) largest.

        The difference changes no posterior, and brings most weights into the range of a double.
        """
        log_weights = expected_log(self.emissionprob_posterior_)
        peaks = log_weights.max(axis=0)
        return log_weights - peaks, peaks

    def _estep_family(self) -> Categorical:
        log_table = self._relative_log_weights()[0]
        return Categorical(
            np.exp(np.where(log_table < _LOG_UNDERFLOW, -np.inf, log_table)), self._marginalizes()
        )

    def _subnorm_log_emissions(self, X: Rows) -> Floats:
        return categorical.look_up(
            self.emissionprob_log_subnorm_, self._batch(X), self._marginalizes()
        )

    def _expect_fused(self, stats: Statistics, family: Family, batch: Batch) -> float:
        log_table, peaks = self._relative_log_weights()
        # A weight that underflows cannot matter if a path loses much less by a detour through
        # the symbol's best state, which changes at most two transitions. A known state allows
        # no detour.
        detour = 2 * max(np.ptp(self._estep_log_trans()), np.ptp(self._log_weights("startprob_")))
        matters = (log_table > _LOG_NEGLIGIBLE - detour) | (self._known.states is not None)
        before = stats["obs"]
        if (matters & (log_table < _LOG_UNDERFLOW)).any():
            log_emissions = Batch(
                categorical.look_up(log_table, batch, self._marginalizes()), batch.lengths
            )
            log_prob = self._expect_given(stats, family, batch, log_emissions)
        else:
            log_prob = super()._expect_fused(stats, family, batch)
        return log_prob + float(((stats["obs"] - before) * peaks).sum())
