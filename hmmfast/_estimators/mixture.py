"""The estimator for real vectors with a mixture of Gaussians a state."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import check_random_state

from hmmfast._em import Statistics
from hmmfast._estimators.clusters import cluster, k_means
from hmmfast._estimators.hooks import LIKELIHOOD, Rows, overrides
from hmmfast._estimators.inputs import Observations, check_integer
from hmmfast._estimators.point import BaseHMM
from hmmfast._estimators.starts import Start
from hmmfast._families import covariance, gaussian, mixture, scale
from hmmfast._families.family import Family
from hmmfast._families.mixture import Mixture
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._parameters import Floats, broadcast, dirichlet_mode, log, ratio_or
from hmmfast.stats import log_multivariate_normal_density

_COMPONENT_HOOK = ("_compute_log_weighted_gaussian_densities",)


class GMMHMM(BaseHMM):
    """A hidden Markov model whose states emit from mixtures of C Gaussians in D features.

    Parameters
    ----------
    n_mix : int
        The number of components in each state, C.
    min_covar : float
        Added to the data's variances to make the covariances that EM starts from. The default
        shrinks for features that spread by less than about 0.1.
    weights_prior : float or array_like of shape (K, C)
        The Dirichlet prior of each row of ``weights_``.
    means_prior : float or array_like of shape (K, C, D)
    means_weight : float or array_like of shape (K, C)
        The prior of ``means_``, and how many observations it is worth.
    covars_prior, covars_weight : float or array_like, optional
        For "full" and "tied", the scale and the degrees of freedom of an inverse-Wishart prior;
        otherwise the shape and the scale of an inverse-gamma prior.
    covariance_type : {"spherical", "diag", "full", "tied"}
        "tied" shares one matrix among the components of a state.
    params, init_params : str
        Any of "s" (start), "t" (transitions), "m" (means), "c" (covariances) and "w" (weights).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing
        Likewise.

    Attributes
    ----------
    weights_ : ndarray of shape (K, C)
        P(component given state).
    means_ : ndarray of shape (K, C, D)
    covars_ : ndarray
        (K, C) for "spherical", (K, C, D) for "diag", (K, C, D, D) for "full", (K, D, D) for "tied".
    """

    weights_: Floats
    means_: Floats
    covars_: Floats

    _parameter_names = (
        *BaseHMM._parameter_names,
        "weights_",
        "means_",
        "covars_",
        "covariance_type",
        "n_mix",
    )
    _variance_floor: Floats = scale.LEAST_FLOOR  # `_init` fits it to the data
    _emission_hooks = _estep_emission_hooks = (*LIKELIHOOD, *_COMPONENT_HOOK)

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float = scale.MIN_COVAR,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        weights_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0.0,
        means_weight: ArrayLike = 0.0,
        covars_prior: ArrayLike | None = None,
        covars_weight: ArrayLike | None = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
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
        self.n_mix = n_mix
        self.min_covar = min_covar
        self.weights_prior = weights_prior
        self.means_prior = means_prior
        self.means_weight = means_weight
        self.covars_prior = covars_prior
        self.covars_weight = covars_weight
        self.covariance_type = covariance_type

    def _family(self) -> Mixture:
        self._require("weights_", "means_", "covars_")
        parameters = self.weights_, self.means_, self.covars_
        return Mixture(
            *parameters, self.covariance_type, self.n_components, self.n_mix, self._marginalizes()
        )

    def _compute_log_weighted_gaussian_densities(self, X: Rows, i_comp: int) -> Floats:
        """The (T, C) log P(X[t], component given state `i_comp`)."""
        means, covars = self.means_[i_comp], self.covars_[i_comp]
        densities = log_multivariate_normal_density(X, means, covars, self.covariance_type)
        return densities + log(self.weights_[i_comp])

    def _log_components(self, X: Rows) -> Floats:
        hook = self._compute_log_weighted_gaussian_densities
        return np.stack([hook(X, state) for state in range(self.n_components)], axis=1)

    def _log_emissions(self, X: Rows) -> Floats:
        if not overrides(self, _COMPONENT_HOOK):
            return super()._log_emissions(X)
        log_emissions: Floats = np.logaddexp.reduce(self._log_components(X), axis=2)
        return log_emissions

    def _emission_statistics(self, family: Family, batch: Batch, posteriors: Floats) -> Statistics:
        if not overrides(self, _COMPONENT_HOOK):
            return super()._emission_statistics(family, batch, posteriors)
        logs = np.concatenate([self._log_components(X) for X in _rows.sequences(batch) if len(X)])
        shares = softmax(np.maximum(logs, np.finfo(float).min), axis=2)
        return self._family().statistics_given(
            batch, posteriors[..., None] * shares, self.n_threads
        )

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        n_gaussians = self.n_components * self.n_mix
        n_covars = self.n_components if self.covariance_type == "tied" else n_gaussians
        return self._with_chain_scalars(
            m=n_gaussians * self.n_features,
            c=n_covars * covariance.count_scalars(self.covariance_type, self.n_features),
            w=self.n_mix - 1,  # hmmlearn's count, so that its criteria and ours can be compared
        )

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        check_integer("n_mix", self.n_mix, 1)
        super()._init(X, lengths)
        start, shape = self._start_from(X), (self.n_components, self.n_mix)
        self._variance_floor = scale.measure(start.batch)[1]
        if self._needs_init("w", "weights_"):
            self.weights_ = np.full(shape, 1 / self.n_mix)
        if self._needs_init("m", "means_"):
            self.means_ = self._initial_means(start)
        if self._needs_init("c", "covars_"):
            template = self._initial_covariance(start.batch, self.covariance_type)
            self.covars_ = mixture.from_template(template, self.covariance_type, *shape)

    def _initial_covariance(self, batch: Batch, covariance_type: str) -> Floats:
        floor, missing = self._variance_floor, self._marginalizes()
        return gaussian.initial_covariance(batch, covariance_type, self.min_covar, floor, missing)

    def _initial_means(self, start: Start) -> Floats:
        """Cluster the rows into states, and each state's rows into components."""
        rows, centres, labels = cluster(
            start, self.n_components, self.random_state, self._marginalizes(), self.n_mix
        )
        rng = check_random_state(self.random_state)

        def component_means(own_rows: Rows) -> Floats:
            if len(own_rows) >= self.n_mix:
                return k_means(own_rows, self.n_mix, self.random_state)[0]
            spread = self._initial_covariance(start.batch, "full")
            return np.array(rng.multivariate_normal(centres.mean(0), spread, self.n_mix, "ignore"))

        return np.array([component_means(rows[labels == k]) for k in range(self.n_components)])

    def _check(self) -> None:
        super()._check()
        self.n_features = self._family().n_columns
        self._check_sum_1("weights_")

    def _means_prior(self) -> tuple[Floats, Floats]:
        """The (K, C, D) prior of the means, and its (K, C, 1) weight."""
        shape = self.means_.shape
        weight = broadcast("means_weight", self.means_weight, shape[:2])
        return broadcast("means_prior", self.means_prior, shape), weight[..., None]

    def _initialize_sufficient_statistics(self) -> Statistics:
        prior, weight = self._means_prior()
        return super()._initialize_sufficient_statistics() | {"m_n": weight * prior}

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        count, (prior, weight) = stats["post_mix_sum"], self._means_prior()
        if "w" in self.params:
            weights_prior = broadcast("weights_prior", self.weights_prior, count.shape)
            self.weights_ = dirichlet_mode(self.weights_, count, weights_prior)
        if "m" in self.params:
            observed = stats.get("observed", count[..., None])
            self.means_ = ratio_or(self.means_, stats["m_n"], observed + weight)
        if "c" in self.params:
            self.covars_ = mixture.reestimate_covars(
                self.covars_,
                self.covariance_type,
                stats,
                np.sqrt(weight) * (self.means_ - prior),
                self.covars_prior,
                self.covars_weight,
                self._variance_floor,
            )
