"""The estimator for real vectors with one Gaussian a state."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._em import Statistics
from hmmfast._estimators.clusters import cluster
from hmmfast._estimators.inputs import Observations
from hmmfast._estimators.point import BaseHMM
from hmmfast._estimators.training import AbstractHMM
from hmmfast._families import covariance, gaussian, scale
from hmmfast._families.gaussian import Gaussian, Moments
from hmmfast._parameters import Floats, broadcast
from hmmfast.utils import fill_covars


class BaseGaussianHMM(AbstractHMM):
    """What the two kinds of training share: ``means_`` and ``covars_``."""

    covariance_type: str
    means_: Floats

    _parameter_names = (*AbstractHMM._parameter_names, "means_", "_covars_", "covariance_type")

    @property
    def covars_(self) -> Floats:
        """The (K, D, D) covariance matrices.

        Assign them in that form, or as (K,) for "spherical", (K, D) for "diag", (D, D) for "tied".
        """
        stored, n_features = self._covars_, 1
        if self.covariance_type == "spherical":
            n_features = np.shape(self.means_)[-1] if hasattr(self, "means_") else self.n_features
        return fill_covars(stored, self.covariance_type, self.n_components, n_features)

    @covars_.setter
    def covars_(self, covars: ArrayLike) -> None:
        self._covars_ = covariance.to_stored(covars, self.covariance_type, self.n_components)

    def _family(self) -> Gaussian:
        self._require("means_", "_covars_")
        return Gaussian(
            self.means_,
            self._covars_,
            self.covariance_type,
            self.n_components,
            self._marginalizes(),
        )

    def _covariance_scalars(self) -> int:
        n_sets = 1 if self.covariance_type == "tied" else self.n_components
        return n_sets * covariance.count_scalars(self.covariance_type, self.n_features)


class GaussianHMM(BaseGaussianHMM, BaseHMM):
    """A hidden Markov model whose states emit Gaussian vectors of D features.

    Parameters
    ----------
    covariance_type : {"spherical", "diag", "full", "tied"}
        Each state has one variance, a variance a feature, or a matrix; or all share one matrix.
    min_covar : float
        Added to the data's variances to make the covariances that EM starts from.
    means_prior, means_weight : float or array_like of shape (K, D)
        The prior of ``means_``, and how many observations it is worth.
    covars_prior, covars_weight : float or array_like
        The prior of the covariances: `covars_prior` is added to each state's sum of squares, and
        what `covars_weight` has above 1 (above D for matrices) to its number of observations.
    params, init_params : str
        Any of "s" (start), "t" (transitions), "m" (means) and "c" (covariances).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing
        Likewise.

    Attributes
    ----------
    means_ : ndarray of shape (K, D)
    covars_ : ndarray of shape (K, D, D)

    Notes
    -----
    The defaults of `min_covar` and `covars_prior` shrink for a feature in which a state's standard
    deviation is below about 0.1, so that the unit of measurement does not distort the fit.
    Any other value is used as given.

    Examples
    --------
    >>> X = np.repeat([0.0, 5.0], 50)[:, None] + np.random.default_rng(0).normal(size=(100, 1))
    >>> model = GaussianHMM(2, n_iter=100, random_state=0).fit(X)
    >>> np.bincount(model.predict(X))
    array([50, 50])
    """

    # `_init` fits these to the data.
    _variance_floor: Floats = scale.LEAST_FLOOR
    _default_covars_prior: Floats = np.array([scale.COVARS_PRIOR])

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float = scale.MIN_COVAR,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0,
        means_weight: ArrayLike = 0,
        covars_prior: ArrayLike = scale.COVARS_PRIOR,
        covars_weight: float = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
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
        self.min_covar = min_covar
        self.means_prior = means_prior
        self.means_weight = means_weight
        self.covars_prior = covars_prior
        self.covars_weight = covars_weight

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        n_means = self.n_components * self.n_features
        return self._with_chain_scalars(m=n_means, c=self._covariance_scalars())

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        start, n_states, missing = self._start_from(X), self.n_components, self._marginalizes()
        variances, self._variance_floor = scale.measure(start.batch)
        self._default_covars_prior = scale.shrink(scale.COVARS_PRIOR, variances)
        if self._needs_init("m", "means_"):
            self.means_ = cluster(start, n_states, self.random_state, missing)[1]
        if self._needs_init("c", "covars_"):
            template = gaussian.initial_covariance(
                start.batch, self.covariance_type, self.min_covar, self._variance_floor, missing
            )
            self.covars_ = covariance.from_template(template, self.covariance_type, n_states)

    def _check(self) -> None:
        super()._check()
        self.n_features = self._family().n_columns

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        matrices = covariance.has_matrices(self.covariance_type)
        moments = Moments.from_statistics(stats, self.means_, matrices=matrices)
        prior = broadcast("means_prior", self.means_prior, moments.first.shape)
        weight = broadcast("means_weight", self.means_weight, moments.first.shape)
        if "m" in self.params:
            self.means_ = moments.mean(self.means_, prior, weight)
        if "c" in self.params:
            self._covars_ = gaussian.reestimate_covars(
                self._covars_,
                self.covariance_type,
                moments.counts,
                moments.scatter(self.means_, prior, weight),
                self._covars_prior_for(moments),
                self.covars_weight,
                self._variance_floor,
            )

    def _covars_prior_for(self, moments: Moments) -> ArrayLike:
        """`covars_prior`, or the default, lowered for good if a state has proved too narrow."""
        if not scale.is_default(self.covars_prior, scale.COVARS_PRIOR):
            return self.covars_prior
        variances, counts = moments.variances(self.means_, self.covariance_type)
        variances = scale.own_or_narrowest(variances, counts, self._variance_floor)
        prior = self._default_covars_prior = scale.shrink(self._default_covars_prior, variances)
        if moments.has_matrices:  # hmmlearn adds its one number to every entry
            prior = covariance.outer(np.sqrt(prior))
        return prior[0] if self.covariance_type == "tied" else prior
