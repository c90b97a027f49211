"""The estimator for real vectors with one Gaussian per state."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._hmmlearn import covars, priors, their_start
from hmmfast._hmmlearn.abstract import AbstractHMM
from hmmfast._hmmlearn.base import BaseHMM
from hmmfast._hmmlearn.defaults import N_ITER, TOL, built_in, is_unset
from hmmfast._hmmlearn.draws import TheirWalk, colour
from hmmfast._hmmlearn.hooks import Rows, Statistics
from hmmfast._inference.batch import Batch
from hmmfast._inference.engine import Sums
from hmmfast._model.inputs import Observations
from hmmfast._model.stack import Emissions
from hmmfast._parts.arrays import Floats, as_floats, broadcast, shaped
from hmmfast._parts.walk import States
from hmmfast.emissions import MultivariateNormal
from hmmfast.emissions._covariance import diagonal, has_matrices
from hmmfast.utils import fill_covars

#: hmmlearn's defaults, which are in absolute units and so count as unset.
COVARS_PRIOR, MIN_COVAR = 1e-2, 1e-3


class _TheirNormal(MultivariateNormal):
    """hmmlearn divides the sum of squares of a variance by at least 1e-5 rows."""

    def _with_prior_count(self, count: Floats) -> Floats:
        total = super()._with_prior_count(count)
        return total if self.has_matrices else np.where(total > 1e-150, np.maximum(total, 1e-5), 0)


def _about(
    centre: Floats, old: Floats, count: Floats, first: Floats, second: Floats
) -> tuple[Floats, Floats]:
    """The (K, D) first moments and the second ones about the `old` centre, about another."""
    shift = old - centre
    moved = first + count * shift
    # Σγ(y + s)² = Σγy² + s·Σγ(y + s) + Σγy·s
    if second.ndim == 2:
        return moved, second + shift * (moved + first)
    return moved, second + shift[:, :, None] * moved[:, None] + first[:, :, None] * shift[:, None]


@built_in()
class BaseGaussianHMM(AbstractHMM):
    """What the two kinds of training share: ``means_`` and ``covars_``."""

    covariance_type: str
    means_: Floats

    _parameter_names = (*AbstractHMM._parameter_names, "means_", "_covars_", "covariance_type")

    @property
    def covars_(self) -> Floats:
        """The (K, D, D) covariance matrices. Unless the type is "full", they are a read-only copy.

        Assign them in that form, or as (K,) for "spherical", (K, D) for "diag", (D, D) for "tied".
        """
        stored, n_features = self._covars_, 1
        if self.covariance_type == "spherical":
            n_features = np.shape(self.means_)[-1] if hasattr(self, "means_") else self.n_features
        matrices = fill_covars(stored, self.covariance_type, self.n_components, n_features)
        if self.covariance_type != "full":  # or an edit in place would be lost
            matrices.flags.writeable = False
        return matrices

    @covars_.setter
    def covars_(self, values: ArrayLike) -> None:
        self._covars_ = covars.to_stored(values, self.covariance_type, self.n_components)

    def _checked_means(self) -> Floats:
        self._require("means_")
        return shaped("means_", self.means_, n_components=self.n_components, n_features=None)

    def _checked_covars(self, n_features: int) -> Floats:
        self._require("_covars_")
        kind, stored = self.covariance_type, as_floats("covars_", self._covars_)
        return covars.regular(
            covars.per_state(stored, kind, self.n_components, n_features),
            matrices=has_matrices(kind),
        )

    def _normal_family(self, cls: Any, mean: Floats, cov: Floats, **attributes: Any) -> Any:
        family = cls(covariance=self.covariance_type)
        return self._placed_family(
            family, mean.shape[1], mean=mean[None], cov=cov[None], **attributes
        )

    def _family(self) -> Any:
        means = self._checked_means()
        return self._normal_family(MultivariateNormal, means, self._checked_covars(means.shape[1]))

    def _covariance_scalars(self) -> int:
        n_sets = 1 if self.covariance_type == "tied" else self.n_components
        return n_sets * covars.count_scalars(self.covariance_type, self.n_features)

    def _named_statistics(self, family: Any, sums: Sums) -> Statistics:
        count, first, second = (own[0] for own in family.unpacked(sums))
        centre = family.mean[0]
        raw_first, raw_second = _about(0 * centre, centre, count, first, second)
        squares = {"obs**2": raw_second}
        if family.has_matrices:
            squares = {"obs**2": diagonal(raw_second).copy(), "obs*obs.T": raw_second}
        return {
            "post": sums[0][0][0, :, 0],
            "obs": raw_first,
            **squares,
            "centred obs": first,
            "centred obs**2": second,
            **({"observed": count} if len(sums[0]) == 4 else {}),
        }

    def _sums_from(self, family: Any, stats: Statistics) -> tuple[Any, Sums]:
        """Prefer the moments about the E-step's means, which stay accurate far from the origin.

        But a subclass may have edited or made the statistics that hmmlearn knows, which are about
        the origin. Then those are used.
        """
        centre, total = family.mean[0], np.asarray(stats["post"])
        count = stats.get("observed", total[:, None])
        raw = stats["obs"], stats["obs*obs.T" if family.has_matrices else "obs**2"]
        moments: tuple[Any, Any] = stats.get("centred obs"), stats.get("centred obs**2")
        if "centred obs" not in stats or not all(
            (np.abs(implied - own) <= 1e-10 * np.abs(own)).all()
            for implied, own in zip(_about(0 * centre, centre, count, *moments), raw, strict=True)
        ):
            moments = _about(centre, 0 * centre, count, *raw)
        arrays = [total, *moments, *([count] if "observed" in stats else [])]
        return family, [tuple(own[None, :, None] for own in arrays)]

    def _draw_as_hmmlearn(self, family: Any, walk: TheirWalk) -> tuple[Rows, States]:
        noise, states = walk.interleave(lambda _: walk.rng.standard_normal(family.place.n_columns))
        return colour(np.array(noise), states, family.mean[0], family.cov[0]), states


@built_in("hmmfast.hmm")
class GaussianHMM(BaseGaussianHMM, BaseHMM):
    """A hidden Markov model whose states emit Gaussian vectors of D features.

    Parameters
    ----------
    covariance_type : {"spherical", "diag", "full", "tied"}
        Each state has one variance, a variance per feature, or a matrix; or all share one matrix.
    min_covar : float
        With `like_hmmlearn`, added to the data's variances to make those that EM starts from.
    means_prior, means_weight : float or array_like of shape (K,) or (K, D)
        The prior of ``means_``, and how many observations it is worth.
    covars_prior, covars_weight : float or array_like
        The prior of the covariances: `covars_prior` is added to each state's sum of squares, and
        what `covars_weight` has above 1 (above D for matrices) to its number of observations.
    params, init_params : str
        Any of "s" (start), "t" (transitions), "m" (means) and "c" (covariances).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing, like_hmmlearn
        Likewise.

    Attributes
    ----------
    means_ : ndarray of shape (K, D)
    covars_ : ndarray of shape (K, D, D)

    Notes
    -----
    hmmlearn's default `covars_prior` is in absolute units, so it counts as unset: the fit is then
    maximum likelihood, and where the rows are few the covariances shrink towards pooled variances.

    Examples
    --------
    >>> X = np.repeat([0.0, 5.0], 50)[:, None] + np.random.default_rng(0).normal(size=(100, 1))
    >>> model = GaussianHMM(2, n_iter=100, random_state=0).fit(X)
    >>> np.bincount(model.predict(X))
    array([50, 50])
    """

    _family_letters = {"m": (("means_",), ("mean",)), "c": (("covars_",), ("cov",))}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float = MIN_COVAR,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0,
        means_weight: ArrayLike = 0,
        covars_prior: ArrayLike = COVARS_PRIOR,
        covars_weight: float = 1,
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
        self.min_covar = min_covar
        self.means_prior = means_prior
        self.means_weight = means_weight
        self.covars_prior = covars_prior
        self.covars_weight = covars_weight

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        n_means = self.n_components * self.n_features
        return self._with_chain_scalars(m=n_means, c=self._covariance_scalars())

    def _family_part(self, fresh: str) -> Any:
        kind, n_states = self.covariance_type, self.n_components
        means = (
            np.full((n_states, self.n_features), np.nan) if "m" in fresh else self._checked_means()
        )
        size = means.shape[1]
        shape = (n_states, size, size) if has_matrices(kind) else means.shape
        cov = np.full(shape, np.nan) if "c" in fresh else self._checked_covars(size)
        family = self._normal_family(
            _TheirNormal if self.like_hmmlearn else MultivariateNormal, means, cov
        )
        if not is_unset(self.means_prior, 0) or not is_unset(self.means_weight, 0):
            family.mean_prior = priors.per_feature("means_prior", self.means_prior, means.shape)
            family.mean_weight = priors.per_state("means_weight", self.means_weight, means.shape)
        is_default = is_unset(self.covars_prior, COVARS_PRIOR) and not self.like_hmmlearn
        if is_default and is_unset(self.covars_weight, 1):
            return family
        given = 0 if is_default else self.covars_prior
        if kind == "tied":
            scatter = broadcast("covars_prior", given, shape[1:])[None, None]
            weight = broadcast("covars_weight", self.covars_weight, (1, 1, 1, 1))
        else:
            scatter = priors.per_state("covars_prior", given, shape)
            weight_shape = (n_states, 1, 1) if kind == "full" else shape
            weight = priors.per_state("covars_weight", self.covars_weight, weight_shape)
        count = np.maximum(weight - (size if has_matrices(kind) else 1), 0)
        if kind == "spherical":
            scatter, count = (own.sum(axis=-1, keepdims=True) for own in (scatter, count))
        return family.replace(scatter_prior=scatter, count_prior=count)

    def _family_attributes(self, family: Any, model: int) -> dict[str, dict[str, Any]]:
        cov = family.cov[model, 0] if self.covariance_type == "tied" else family.cov[model]
        return {"m": {"means_": family.mean[model].copy()}, "c": {"_covars_": cov.copy()}}

    def _their_emissions(self, batch: Batch, fresh: str) -> None:
        kind, n_states = self.covariance_type, self.n_components
        Emissions([self._family_part(fresh)]).find_fault(batch)
        if "m" in fresh:
            missing = self._marginalizes()
            _, self.means_, _ = their_start.cluster(batch, n_states, self.random_state, missing)
        if "c" in fresh:
            template = their_start.padded_covariance(batch, self.min_covar, full=kind != "diag")
            self.covars_ = covars.from_template(template, kind, n_states)

    def _check(self) -> None:
        super()._check()
        self.n_features = self._family().place.n_columns

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        self._init_emissions(X, lengths)

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        self._maximize_emissions(stats)
