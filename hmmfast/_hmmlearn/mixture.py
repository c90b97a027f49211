"""The estimator for real vectors with a mixture of Gaussians per state."""

import math
from bisect import bisect_right
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._hmmlearn import covars, priors, their_start
from hmmfast._hmmlearn.base import BaseHMM
from hmmfast._hmmlearn.defaults import N_ITER, TOL, built_in, is_unset
from hmmfast._hmmlearn.draws import TheirWalk, as_random_state, colour
from hmmfast._hmmlearn.gaussian import MIN_COVAR
from hmmfast._hmmlearn.hooks import LIKELIHOOD, Rows, Statistics, overrides
from hmmfast._inference import engine
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import without_negative_rounding
from hmmfast._inference.engine import Sums
from hmmfast._model.inputs import Observations
from hmmfast._model.stack import Emissions
from hmmfast._parts.arrays import Floats, check_integer, check_sums_to_one, log, require, shaped
from hmmfast._parts.lazy import scipy
from hmmfast._parts.walk import States, cumulative
from hmmfast.emissions import Family, GaussianMixture, MultivariateNormal
from hmmfast.emissions._covariance import has_matrices
from hmmfast.stats import log_multivariate_normal_density

_COMPONENT_HOOK = ("_compute_log_weighted_gaussian_densities",)
#: The axes of (K, C, D, ...) covariances that a type does not store.
_UNSTORED = {"spherical": (2,), "tied": (1,)}


class _TheirMixture(GaussianMixture):
    """hmmlearn takes the covariances about the means that the E-step had, which is a valid step."""

    def _scatter(self, count: Floats, first: Floats, second: Floats, shift: Floats) -> Floats:
        return second


@built_in("hmmfast.hmm")
class GMMHMM(BaseHMM):
    """A hidden Markov model whose states emit from mixtures of C Gaussians in D features.

    Parameters
    ----------
    n_mix : int
        The number of components in each state, C.
    min_covar : float
        With `like_hmmlearn`, added to the data's variances to make those that EM starts from.
    weights_prior : float or array_like of shape (K, C)
        The Dirichlet prior of each row of ``weights_``.
    means_prior : float or array_like of shape (K, C, D)
    means_weight : float or array_like of shape (K,) or (K, C)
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
    implementation, n_threads, n_init, missing, like_hmmlearn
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
    _family_letters = {  # noqa: RUF012
        "w": (("weights_",), ("weights",)),
        "m": (("means_",), ("mean",)),
        "c": (("covars_",), ("cov",)),
    }
    _emission_hooks = _estep_emission_hooks = (*LIKELIHOOD, *_COMPONENT_HOOK)

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float = MIN_COVAR,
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
        n_iter: int = N_ITER,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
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
        self.n_mix = n_mix
        self.min_covar = min_covar
        self.weights_prior = weights_prior
        self.means_prior = means_prior
        self.means_weight = means_weight
        self.covars_prior = covars_prior
        self.covars_weight = covars_weight
        self.covariance_type = covariance_type

    def _covariance_axes(self, n_features: int) -> dict[str, int]:
        """Those of ``covars_``."""
        mix = {} if self.covariance_type == "tied" else {"n_mix": self.n_mix}
        own = covars.stored_axes(self.covariance_type, n_features)
        return {"n_components": self.n_components} | mix | own

    def _mixture_family(self, fresh: str) -> Any:
        check_integer("n_mix", self.n_mix, 1)
        kind, axes = self.covariance_type, {"n_components": self.n_components, "n_mix": self.n_mix}

        def given(code: str, name: str, **own: Any) -> Floats:
            if code in fresh:
                return np.full([size or self.n_features for size in own.values()], np.nan)
            self._require(name)
            return shaped(name, getattr(self, name), **own)

        weights = without_negative_rounding(given("w", "weights_", **axes))
        require("weights_", weights, ~(weights < 0), "nonnegative")
        means = given("m", "means_", **axes, n_features=None)
        size = means.shape[2]
        stored = given("c", "covars_", **self._covariance_axes(size))
        if "c" not in fresh:
            stored = covars.regular(stored, matrices=has_matrices(kind))
        cov = np.full(
            (*means.shape, size) if has_matrices(kind) else means.shape,
            np.expand_dims(stored, _UNSTORED.get(kind, ())),
        )
        family = (GaussianMixture if fresh else _TheirMixture)(self.n_mix, covariance=kind)
        return self._placed_family(
            family, size, weights=weights[None], mean=means[None], cov=cov[None]
        )

    def _family(self) -> Any:
        return self._mixture_family("")

    def _family_part(self, fresh: str) -> Any:
        family = self._mixture_family(fresh)
        if "w" not in fresh and not self._fit_attempt:
            check_sums_to_one("weights_", family.weights[0])
        family.weights_prior = priors.dirichlet(
            "weights_prior", self.weights_prior, family.weights, self.like_hmmlearn
        )
        if not is_unset(self.means_prior, 0) or not is_unset(self.means_weight, 0):
            family.mean_prior, family.mean_weight = self._means_prior(family.mean.shape[1:])
        return family.replace(**self._covars_prior(family.mean.shape[3]))

    def _means_prior(self, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
        """The (1, K, C, D) prior of the means, and its (1, K, C, 1) weight."""
        weight = priors.per_state("means_weight", self.means_weight, shape[:2])
        return priors.per_feature("means_prior", self.means_prior, shape), weight[..., None]

    def _covars_prior(self, size: int) -> dict[str, Floats]:
        """What the prior adds to each covariance's sum of squares and to its count."""
        kind, n_mix = self.covariance_type, self.n_mix
        stored = tuple(self._covariance_axes(size).values())
        if has_matrices(kind):  # inverse-Wishart
            names = ("covars_prior", "covars_weight")
            flat = theirs = -(size + 1.0 + (n_mix if kind == "tied" else 1))
        else:  # inverse-gamma
            names = ("covars_weight", "covars_prior")
            flat, theirs = (-1.5, -1.5) if kind == "diag" else (-size / 2 - 1, -n_mix / 2 - 1)
        scale, strength = (getattr(self, name) for name in names)
        if is_unset(strength, theirs):
            strength = theirs if self.like_hmmlearn else flat
        if is_unset(scale, 0) and is_unset(strength, flat):
            return {}
        scatter = priors.per_state(names[0], 0 if scale is None else scale, stored)
        if has_matrices(kind):
            count = priors.per_state(names[1], strength, stored[:-2])[..., None, None] - flat
        else:
            scatter, count = 2 * scatter, 2 * (priors.per_state(names[1], strength, stored) - flat)
        axes = tuple(axis + 1 for axis in _UNSTORED.get(kind, ()))
        return {
            "scatter_prior": np.expand_dims(scatter, axes),
            "count_prior": np.expand_dims(count, axes),
        }

    def _family_attributes(self, family: Any, model: int) -> dict[str, dict[str, Any]]:
        cov = family.cov[model]
        for axis in _UNSTORED.get(self.covariance_type, ()):
            cov = cov.take(0, axis)
        return {
            "w": {"weights_": family.weights[model].copy()},
            "m": {"means_": family.mean[model].copy()},
            "c": {"covars_": cov.copy()},
        }

    def _named_statistics(self, family: Any, sums: Sums) -> Statistics:
        (count, first, second), total = (own[0] for own in family.unpacked(sums)), sums[0][0][0]
        return {
            "post_mix_sum": total,
            "post_sum": total.sum(axis=1),
            "m_n": first + count * family.mean[0],
            "c_n": second.sum(axis=_UNSTORED.get(self.covariance_type, ())),
            **({"observed": count} if len(sums[0]) == 4 else {}),
        }

    def _sums_from(self, family: Any, stats: Statistics) -> tuple[Any, Sums]:
        total, axes = np.asarray(stats["post_mix_sum"]), _UNSTORED.get(self.covariance_type, ())
        count = stats.get("observed", total[..., None])
        prior, weight = self._means_prior(family.mean.shape[1:])
        first = stats["m_n"] - (weight * prior)[0] - count * family.mean[0]
        shape = family.cov.shape[1:]
        n_sharing = math.prod(shape[axis] for axis in axes)
        second = np.full(shape, np.expand_dims(stats["c_n"], axes)) / n_sharing
        arrays = [total, first, second, *([count] if "observed" in stats else [])]
        return family, [tuple(own[None] for own in arrays)]

    def _draw_as_hmmlearn(self, family: Any, walk: TheirWalk) -> tuple[Rows, States]:
        cdfs, rng = [cumulative(row).tolist() for row in family.weights[0]], walk.rng
        components: list[int] = []

        def draw(state: int) -> Floats:
            components.append(bisect_right(cdfs[state], rng.random_sample()))
            noise: Floats = rng.standard_normal(family.place.n_columns)
            return noise

        noise, states = walk.interleave(draw)
        labels = states * self.n_mix + np.array(components)
        means, cov = np.concatenate(family.mean[0]), np.concatenate(family.cov[0])
        return colour(np.array(noise), labels, means, cov), states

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
        if not (overrides(self, _COMPONENT_HOOK) and batch.n_rows):
            return super()._emission_statistics(family, batch, posteriors)
        logs = np.concatenate([self._log_components(X) for X in _rows.sequences(batch) if len(X)])
        shares = scipy("special").softmax(np.maximum(logs, np.finfo(float).min), axis=2)
        # To the kernel, each component is then a state of its own.
        mixture: Any = family
        means, cov = (np.concatenate(own[0])[None] for own in (mixture.mean, mixture.cov))
        plain = MultivariateNormal(covariance="full" if mixture.has_matrices else "diag")
        plain = plain.replace(
            place=family.place._replace(n_states=means.shape[1]), mean=means, cov=cov
        )
        probs = (posteriors[..., None] * shares).reshape(len(shares), means.shape[1])
        (sums,) = engine.emission_statistics(
            self._emitter_for(plain, batch), batch, probs, self.n_threads
        )
        shape = mixture.weights.shape
        return self._named_statistics(
            family, [tuple(own.reshape(shape + own.shape[3:]) for own in sums)]
        )

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        n_gaussians = self.n_components * self.n_mix
        n_covars = self.n_components if self.covariance_type == "tied" else n_gaussians
        return self._with_chain_scalars(
            m=n_gaussians * self.n_features,
            c=n_covars * covars.count_scalars(self.covariance_type, self.n_features),
            w=self.n_mix - 1,  # hmmlearn's count, which the criteria don't use
        )

    def _check_settings(self) -> None:
        super()._check_settings()
        check_integer("n_mix", self.n_mix, 1)

    def _their_emissions(self, batch: Batch, fresh: str) -> None:
        kind, shape = self.covariance_type, (self.n_components, self.n_mix)
        Emissions([self._family_part(fresh)]).find_fault(batch)
        if "w" in fresh:
            self.weights_ = np.full(shape, 1 / self.n_mix)
        if "m" in fresh:
            self.means_ = self._their_means(batch)
        if "c" in fresh:
            template = their_start.padded_covariance(batch, self.min_covar, full=kind != "diag")
            stored = tuple(self._covariance_axes(len(template)).values())
            self.covars_ = np.full(stored, template.mean() if kind == "spherical" else template)

    def _their_means(self, batch: Batch) -> Floats:
        """Cluster the rows into states, and each state's rows into components."""
        rows, centres, labels = their_start.cluster(
            batch, self.n_components, self.random_state, self._marginalizes(), self.n_mix
        )
        rng = as_random_state(self.random_state)

        def component_means(own_rows: Rows) -> Floats:
            if len(own_rows) >= self.n_mix:
                return their_start.k_means(own_rows, self.n_mix, self.random_state)[0]
            spread = their_start.padded_covariance(batch, self.min_covar, full=True)
            return np.array(rng.multivariate_normal(centres.mean(0), spread, self.n_mix, "ignore"))

        return np.array([component_means(rows[labels == k]) for k in range(self.n_components)])

    def _check(self) -> None:
        super()._check()
        self.n_features = self._family().place.n_columns
        self._check_sum_1("weights_")

    def _initialize_sufficient_statistics(self) -> Statistics:
        prior, weight = self._means_prior(np.shape(self.means_))
        return super()._initialize_sufficient_statistics() | {"m_n": (weight * prior)[0]}

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        self._init_emissions(X, lengths)

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        self._maximize_emissions(stats)
