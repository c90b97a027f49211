"""The variational estimator for real vectors."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._hmmlearn import covars, their_start
from hmmfast._hmmlearn.defaults import N_ITER, TOL, built_in
from hmmfast._hmmlearn.gaussian import MIN_COVAR, BaseGaussianHMM
from hmmfast._hmmlearn.hooks import Statistics
from hmmfast._hmmlearn.posteriors import NormalWishart
from hmmfast._hmmlearn.variational import VariationalBaseHMM
from hmmfast._inference.batch import Batch
from hmmfast._model.inputs import Observations
from hmmfast._model.stack import Emissions
from hmmfast._parts.arrays import Floats, require
from hmmfast.emissions._covariance import has_matrices


@built_in("hmmfast.vhmm")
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
        By default so small that the prior widens no state by more than one row of the pooled
        variances within states would, and at most 1.
    dof_prior : array_like of shape (K,), or float if "tied", optional
        By default D.
    scale_prior : array_like, optional
        By default diagonal, with a thousandth of the pooled variances within states.
    params, init_params : str
        Any of "s" (start), "t" (transitions), "m" (means and betas) and "c" (dofs and scales).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.VariationalBaseHMM`.
    implementation, n_threads, n_init, missing, like_hmmlearn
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

    _family_letters = {  # noqa: RUF012
        "m": (
            ("means_prior_", "means_posterior_", "beta_prior_", "beta_posterior_"),
            ("mean", "beta"),
        ),
        "c": (("dof_prior_", "dof_posterior_", "scale_prior_", "scale_posterior_"), ("cov", "dof")),
    }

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
        n_iter: int = N_ITER,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        n_threads: int | None = None,
        n_init: int | str = "auto",
        missing: str = "raise",
        like_hmmlearn: bool = False,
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
            like_hmmlearn=like_hmmlearn,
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
        return states, states | covars.stored_axes(self.covariance_type, self.n_features)

    def _family_part(self, fresh: str) -> Any:
        n_states, kind = self.n_components, self.covariance_type
        if "m" not in fresh:
            self._require("means_posterior_")
            if not hasattr(self, "n_features"):
                self.n_features = self.means_posterior_.shape[-1]
        size, (dof_axes, scale_axes) = self.n_features, self._wishart_axes()
        # Unless they are hmmlearn's, the defaults wait for the data's clusters.
        is_like = self.like_hmmlearn

        def pair(code: str, stem: str, above: Any, default: Any, **axes: int) -> tuple[Any, Any]:
            if code not in fresh:
                return self._posterior_and_prior(stem, above, **axes)
            shape = tuple(axes.values())
            is_open = default is None and getattr(self, f"{stem}prior") is None
            prior = None if is_open else self._given_prior(f"{stem}prior", default, shape)
            return np.full(shape, np.nan), prior

        padding = MIN_COVAR * np.eye(size) if has_matrices(kind) else MIN_COVAR
        mean, mean_prior = pair("m", "means_", None, None, n_components=n_states, n_features=size)
        beta, beta_prior = pair("m", "beta_", 0, 1 if is_like else None, n_components=n_states)
        dof, dof_prior = pair("c", "dof_", size - 1, size, **dof_axes)
        scale, scale_prior = pair("c", "scale_", None, padding if is_like else None, **scale_axes)
        require("dof_prior_", dof_prior, dof_prior > size - 1, f"above {size - 1}")
        cov = covars.per_state((scale.T / dof).T, kind, n_states, size)
        if "c" not in fresh:
            cov = covars.regular(cov, matrices=has_matrices(kind))
        family = self._normal_family(
            NormalWishart, mean, cov, beta=beta[None], dof=np.full((1, n_states), dof)
        )
        family.leaves_out_constant = is_like
        return family.with_priors(mean_prior, beta_prior, dof_prior, scale_prior)

    def _family_attributes(self, family: Any, model: int) -> dict[str, dict[str, Any]]:
        mean_prior, beta_prior, dof_prior, scale_prior = family.stored_priors(model)
        dof, cov = family.stored(model)
        return {
            "m": {
                "means_prior_": mean_prior,
                "means_posterior_": family.mean[model].copy(),
                "beta_prior_": beta_prior,
                "beta_posterior_": family.beta[model].copy(),
            },
            "c": {
                "dof_prior_": dof_prior,
                "dof_posterior_": dof,
                "scale_prior_": scale_prior,
                "scale_posterior_": (cov.T * dof).T,
                "_covars_": cov,
            },
        }

    def _their_emissions(self, batch: Batch, fresh: str) -> None:
        if not fresh:
            return
        family, kind, n_states = self._family_part(fresh), self.covariance_type, self.n_components
        Emissions([family]).find_fault(batch)
        rows, centres, labels = their_start.cluster(
            batch, n_states, self.random_state, self._marginalizes()
        )
        sizes: Any = np.bincount(labels, minlength=n_states) * (batch.n_rows / len(rows))
        template = their_start.padded_covariance(batch, MIN_COVAR, full=kind != "diag")
        cov = covars.per_state(covars.from_template(template, kind, n_states), kind, *centres.shape)
        # A Wishart distribution needs more than D − 1 degrees of freedom.
        dof = np.maximum(
            np.full(n_states, sizes.sum()) if kind == "tied" else sizes, self.n_features
        )
        family = family.replace(
            mean=centres[None], beta=np.maximum(sizes, 1)[None], cov=cov[None], dof=dof[None]
        )
        if family.mean_prior is None:
            family.mean_prior = np.full(family.mean.shape, their_start.mean(batch))
        attributes = self._family_attributes(family, 0)
        self._store_letters({code: attributes[code] for code in fresh}, fresh)

    def _check(self) -> None:
        super()._check()
        self._family_part("")

    def _estep_family(self) -> Any:
        return self._family_part("")

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        self._init_emissions(X, lengths)

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        self._maximize_emissions(stats)
