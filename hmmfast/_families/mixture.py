"""Mixtures: P(x given state k) = Σ_c weights[k, c] N(x; means[k, c], covars[k, c])."""

from bisect import bisect_right
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from hmmfast._em import Statistics
from hmmfast._families import covariance, scale
from hmmfast._families.family import Family, Sums
from hmmfast._families.gaussian import colour, components_emitter
from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._markov import States, Walk, cumulative
from hmmfast._parameters import Floats, broadcast, log, ratio_or, require, shaped


class Mixture(Family):
    """Gaussian mixture emissions, from (K, C) weights, (K, C, D) means and stored covariances."""

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covars: ArrayLike,
        covariance_type: str,
        n_states: int,
        n_mix: int,
        missing: bool,
    ) -> None:
        self._covariance_type = covariance_type
        self._weights = shaped("weights_", weights, n_components=n_states, n_mix=n_mix)
        require("weights_", self._weights, self._weights >= 0, "nonnegative")
        self._means = shaped("means_", means, n_components=n_states, n_mix=n_mix, n_features=None)
        self.n_columns = self._means.shape[2]
        stored = shaped("covars_", covars, **stored_axes(covariance_type, *self._means.shape))
        if covariance_type == "tied":
            stored = np.repeat(stored[:, None], n_mix, axis=1)
        elif covariance_type == "spherical":
            stored = np.repeat(stored[..., None], self.n_columns, axis=2)
        self._covars = stored
        self.emitter, self.sum_shapes = components_emitter(
            log(self._weights), self._means, stored, missing
        )

    def statistics(self, sums: Sums) -> Statistics:
        count, first, second, *observed = sums  # see `gaussian.Moments`
        of_gaps = {"observed": observed[0]} if observed else {}
        return {
            "post_mix_sum": count,
            "post_sum": count.sum(axis=1),
            "m_n": first + of_gaps.get("observed", count[..., None]) * self._means,
            "c_n": _pool(second, self._covariance_type),
            **of_gaps,
        }

    def expectation(self, probs: Floats) -> Floats:
        means: Floats = np.einsum("kc,kcd->kd", self._weights, self._means)
        return probs @ means

    def statistics_given(self, batch: Batch, probs: Floats, n_threads: int | None) -> Statistics:
        """The statistics under given (T, K, C) posteriors of the components."""
        # To the kernel, each component is then a state of its own.
        means, covars = np.concatenate(self._means), np.concatenate(self._covars)
        emitter, _ = components_emitter(
            np.zeros((len(means), 1)), means[:, None], covars[:, None], self.emitter.missing
        )
        sums = engine.emission_statistics(emitter, batch, probs.reshape(len(probs), -1), n_threads)
        return self.statistics(tuple(map(np.reshape, sums, self.sum_shapes)))

    def sample(self, walk: Walk, rng: RandomState) -> tuple[NDArray[Any], States]:
        cdfs = [cumulative(row).tolist() for row in self._weights]
        components: list[int] = []

        def draw(state: int) -> Floats:
            components.append(bisect_right(cdfs[state], rng.random_sample()))
            return rng.standard_normal(self.n_columns)

        noise, states = walk.interleave(rng, draw)
        labels = states * self._weights.shape[1] + np.array(components)
        means, covars = np.concatenate(self._means), np.concatenate(self._covars)
        return colour(np.array(noise), labels, means, covars), states


def stored_axes(covariance_type: str, n_states: int, n_mix: int, n_features: int) -> dict[str, int]:
    """The axes of ``covars_``. "tied" shares a matrix among the components of one state."""
    components = {} if covariance_type == "tied" else {"n_mix": n_mix}
    return {"n_components": n_states, **components} | covariance.stored_axes(
        covariance_type, n_features
    )


def from_template(template: Floats, covariance_type: str, n_states: int, n_mix: int) -> Floats:
    """Stored covariances that give every component the same one."""
    shape = tuple(stored_axes(covariance_type, n_states, n_mix, len(template)).values())
    return np.full(shape, template.mean() if covariance_type == "spherical" else template)


def _pool(scatter: Floats, covariance_type: str) -> Floats:
    """Sum the components' scatters over whatever shares a variance."""
    axes = {"spherical": (2,), "tied": (1,)}.get(covariance_type, ())
    pooled: Floats = scatter.sum(axis=axes)
    return pooled


def reestimate_covars(
    previous: ArrayLike,
    covariance_type: str,
    stats: Statistics,
    offsets: Floats,
    covars_prior: ArrayLike | None,
    covars_weight: ArrayLike | None,
    floor: Floats,
) -> Floats:
    """The M-step for the stored covariances, from the scatter about the E-step's means.

    `offsets` are √means_weight · (means − means_prior). Matrices have an inverse-Wishart prior,
    with scale `covars_prior` and `covars_weight` degrees of freedom. Variances have an
    inverse-gamma prior, with shape `covars_prior` and scale `covars_weight`.
    """
    _, n_mix, n_features = offsets.shape
    matrices = covariance.has_matrices(covariance_type)
    pull = covariance.outer(offsets) if matrices else offsets**2
    scatter = stats["c_n"] + _pool(pull, covariance_type)
    count = stats["post_sum" if covariance_type == "tied" else "post_mix_sum"]

    def given(name: str, value: ArrayLike | None, default: float, like: Floats) -> Floats:
        return broadcast(name, default if value is None else value, like.shape)

    if matrices:
        flat = -(n_features + 1 + (n_mix if covariance_type == "tied" else 1))
        scatter += given("covars_prior", covars_prior, 0, scatter)
        evidence = count + (given("covars_weight", covars_weight, flat, count) - flat)
        evidence = evidence[..., None, None]
    else:
        scatter += 2 * given("covars_weight", covars_weight, 0, scatter)
        observed = stats.get("observed", np.repeat(count[..., None], n_features, axis=2))
        if covariance_type == "diag":
            shape = given("covars_prior", covars_prior, -1.5, scatter)
            evidence = observed + (2 * shape + 3)
        else:
            shape = given("covars_prior", covars_prior, -n_mix / 2 - 1, scatter)
            evidence = np.where(count > 0, observed.sum(axis=2) + (2 * shape + n_features + 2), 0)
            floor = floor.mean(keepdims=True)
    return scale.apply_floor(ratio_or(previous, scatter, evidence), floor, matrices=matrices)
