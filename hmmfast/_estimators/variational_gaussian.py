"""The variational estimator for real vectors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma

from hmmfast import _kl_divergence as kl
from hmmfast._em import Statistics
from hmmfast._estimators.clusters import cluster
from hmmfast._estimators.gaussian import BaseGaussianHMM
from hmmfast._estimators.inputs import Observations
from hmmfast._estimators.variational import VariationalBaseHMM
from hmmfast._families import covariance, gaussian, scale
from hmmfast._families.gaussian import Gaussian, Moments
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._parameters import Floats
from hmmfast.utils import fill_covars


class VariationalGaussianHMM(BaseGaussianHMM, VariationalBaseHMM):
    """A `hmmfast.hmm.GaussianHMM` trained by variational Bayes.

    A state's precision Λ has a Wishart distribution with `dof` degrees of freedom and the inverse
    of `scale` as its matrix. Given Λ, its mean is normal with precision `beta`·Λ.

    Parameters
    ----------
    covariance_type : {"spherical", "diag", "full", "tied"}
        The form of the scales: (K,), (K, D), (K, D, D) or (D, D).
    means_prior : array_like of shape (K, D), optional
        By default, the mean of the data.
    beta_prior : array_like of shape (K,), optional
        By default 1.
    dof_prior : array_like of shape (K,), or float if "tied", optional
        By default D.
    scale_prior : array_like, optional
        By default 0.001 on the diagonal, and less for features that spread by less than 0.1.
    params, init_params : str
        Any of "s" (start), "t" (transitions), "m" (means and betas) and "c" (dofs and scales).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.VariationalBaseHMM`.
    implementation, n_threads, n_init, missing
        Likewise.

    Attributes
    ----------
    means_prior_, beta_prior_, dof_prior_, scale_prior_ : ndarray
    means_posterior_, beta_posterior_, dof_posterior_, scale_posterior_ : ndarray
    means_ : ndarray of shape (K, D)
        ``means_posterior_``.
    covars_ : ndarray of shape (K, D, D)
        ``scale_posterior_ / dof_posterior_``: the inverse of the expected precision.
    """

    means_posterior_: Floats
    beta_posterior_: Floats
    dof_posterior_: Any
    scale_posterior_: Floats

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        means_prior: ArrayLike | None = None,
        beta_prior: ArrayLike | None = None,
        dof_prior: ArrayLike | None = None,
        scale_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 100,
        tol: float = 1e-6,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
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
        self.covariance_type = covariance_type
        self.means_prior = means_prior
        self.beta_prior = beta_prior
        self.dof_prior = dof_prior
        self.scale_prior = scale_prior

    @property
    def means_(self) -> Floats:  # type: ignore[override]
        """The (K, D) posterior means."""
        return np.asarray(self.means_posterior_)

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        n_dofs = 1 if self.covariance_type == "tied" else self.n_components
        n_means = self.n_components * (self.n_features + 1)
        return self._with_chain_scalars(m=n_means, c=n_dofs + self._covariance_scalars())

    def _wishart_axes(self) -> tuple[dict[str, int], dict[str, int]]:
        """The axes of the degrees of freedom, and of the scales."""
        states = {} if self.covariance_type == "tied" else {"n_components": self.n_components}
        return states, states | covariance.stored_axes(self.covariance_type, self.n_features)

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        start, n_states = self._start_from(X), self.n_components
        batch = start.batch
        normal = self._needs_any(
            "m", "means_prior_", "means_posterior_", "beta_prior_", "beta_posterior_"
        )
        wishart = self._needs_any(
            "c", "dof_prior_", "dof_posterior_", "scale_prior_", "scale_posterior_"
        )
        if not (normal or wishart):
            return
        rows, centres, labels = cluster(start, n_states, self.random_state, self._marginalizes())
        sizes: Any = np.bincount(labels, minlength=n_states) * (batch.n_rows / len(rows))
        if normal:
            self.means_prior_ = self._given_prior("means_prior", _rows.mean(batch), centres.shape)
            self.beta_prior_ = self._given_prior("beta_prior", 1, (n_states,))
            self.means_posterior_, self.beta_posterior_ = centres, np.maximum(sizes, 1)
        if wishart:
            self._init_wishart(batch, sizes)

    def _init_wishart(self, batch: Batch, cluster_sizes: Floats) -> None:
        kind = self.covariance_type
        dof_shape, scale_shape = (tuple(axes.values()) for axes in self._wishart_axes())
        variances, floor = scale.measure(batch)
        padding = scale.padding(scale.MIN_COVAR, variances)
        template = gaussian.initial_covariance(
            batch, kind, scale.MIN_COVAR, floor, self._marginalizes()
        )
        if covariance.has_matrices(kind):
            padding = covariance.diagonal_matrices(padding)
        elif kind == "spherical":
            padding, template = padding.max(), template.mean()
        self.dof_prior_ = self._given_prior("dof_prior", self.n_features, dof_shape)[()]
        self.scale_prior_ = self._given_prior("scale_prior", padding, scale_shape)
        # A Wishart distribution needs more than D − 1 degrees of freedom.
        sizes = cluster_sizes.sum() if kind == "tied" else cluster_sizes
        self.dof_posterior_ = np.maximum(sizes, self.n_features)
        self.scale_posterior_ = (np.full(scale_shape, template).T * self.dof_posterior_).T
        self._covars_ = self._posterior_covars()

    def _check(self) -> None:
        super()._check()
        self._require("means_posterior_")
        if not hasattr(self, "n_features"):
            self.n_features = self.means_posterior_.shape[-1]
        n_states, (dof_axes, scale_axes) = self.n_components, self._wishart_axes()
        self._check_distributions("means_", None, n_components=n_states, n_features=self.n_features)
        self._check_distributions("beta_", 0, n_components=n_states)
        self._check_distributions("dof_", self.n_features - 1, **dof_axes)
        self._check_distributions("scale_", None, **scale_axes)

    def _posterior_covars(self) -> Floats:
        covars: Floats = (self.scale_posterior_.T / self.dof_posterior_).T
        return covars

    def _estep_family(self) -> Gaussian:
        # E[log N(x; μ, Λ⁻¹)] is the log-density at the expected μ and Λ, less what their spread
        # costs. Like hmmlearn's, it leaves out the constant −D/2·log 2π.
        n_features, dof = self.n_features, self.dof_posterior_
        log_det_gap = digamma(kl.wishart_halves(dof, n_features)).sum(axis=-1)
        log_det_gap -= n_features * np.log(dof / 2)
        log_weights = (
            log_det_gap + n_features * (np.log(2 * np.pi) - 1 / self.beta_posterior_)
        ) / 2
        parameters = self.means_, self._posterior_covars(), self.covariance_type
        return Gaussian(*parameters, self.n_components, self._marginalizes(), log_weights)

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        covars, posterior, prior = (
            fill_covars(stored, self.covariance_type, self.n_components, self.n_features)
            for stored in (self._posterior_covars(), self.scale_posterior_, self.scale_prior_)
        )
        of_means = kl.kl_multivariate_normal_distribution(
            self.means_posterior_,
            covars / self.beta_posterior_[:, None, None],
            self.means_prior_,
            covars / self.beta_prior_[:, None, None],
        )
        of_precisions = kl.kl_wishart_distribution(
            self.dof_posterior_, posterior, self.dof_prior_, prior
        )
        if self.covariance_type == "tied":
            of_precisions = of_precisions[:1]
        divergence = float(of_means.sum() + of_precisions.sum())
        return super()._compute_lower_bound(curr_logprob) - divergence

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        matrices = covariance.has_matrices(self.covariance_type)
        moments = Moments.from_statistics(stats, self.means_, matrices=matrices)
        if not matrices:  # a state's features share one beta and one dof, so they need one count
            variances = self._posterior_covars().reshape(self.n_components, -1)
            moments = moments.completed(variances)
        count, weight = moments.total, self.beta_prior_[:, None]
        if "m" in self.params:
            self.beta_posterior_ = self.beta_prior_ + count
            self.means_posterior_ = moments.mean(self.means_, self.means_prior_, weight)
        if "c" in self.params:
            scatter = moments.scatter(self.means_, self.means_prior_, weight)
            if self.covariance_type == "tied":
                scatter, count = scatter.sum(axis=0), count.sum()
            elif self.covariance_type == "spherical":
                scatter = scatter.mean(axis=1)
            self.dof_posterior_ = self.dof_prior_ + count
            # Rounding must not take a sum of squares below zero, or a matrix out of definiteness.
            prior = self.scale_prior_
            floor = covariance.diagonal(prior) if matrices else prior
            self.scale_posterior_ = scale.apply_floor(prior + scatter, floor, matrices=matrices)
        if "c" in self.params or not hasattr(self, "_covars_"):
            self._covars_ = self._posterior_covars()
