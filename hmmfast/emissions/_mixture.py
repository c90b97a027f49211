"""Mixtures of Gaussians."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference.engine import Sums
from hmmfast._kernels.clusters import cluster
from hmmfast._parts.arrays import Floats, check_integer, log, ratio_or
from hmmfast._parts.domains import REAL, SIMPLEX
from hmmfast._parts.part import Indices, parameter
from hmmfast._parts.prior import Dirichlet, mode, slopes
from hmmfast._parts.walk import draw_outcomes
from hmmfast.emissions._covariance import COVARIANCES
from hmmfast.emissions._embedding import embed
from hmmfast.emissions._multivariate_normal import MultivariateNormal
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._tails import log_sum


class GaussianMixture(MultivariateNormal):
    """Vectors of D real numbers: P(x given state) = Σ weights[c] N(x; mean[c], cov[c]).

    Parameters
    ----------
    n_mix : int
        The number of components in each state, C.
    weights : array_like of shape (K, C), optional
    mean : array_like of shape (K, C, D), optional
    cov : array_like, optional
        (K, C, D, D) for "full", (K, C, D) for "diag", (K, C) for "spherical", (K, D, D) for "tied".
    covariance : {"full", "diag", "spherical", "tied"}
        "tied" shares one matrix among the components of a state.
    shared : list of str
        The parameters that have one value in all states.
    """

    mean: Floats = parameter(REAL, "component", "feature")
    cov: Floats = parameter(COVARIANCES, "component", "feature", "feature")
    weights: Floats = parameter(SIMPLEX, "component")
    options = ("n_mix", "covariance")
    n_starting_steps = 3
    weights_prior: Dirichlet | None = None
    _tied_axis = 2

    def __init__(
        self,
        n_mix: int,
        *,
        weights: ArrayLike | None = None,
        mean: ArrayLike | None = None,
        cov: ArrayLike | None = None,
        covariance: str = "full",
        shared: Collection[str] = (),
        skip: int = 0,
    ) -> None:
        check_integer("n_mix", n_mix, 1)
        super().__init__(mean, cov, covariance=covariance, shared=shared, skip=skip)
        self.n_mix, self.weights = n_mix, weights  # type: ignore[assignment]

    def size_of(self, axis: str) -> int:
        return self.n_mix if axis == "component" else super().size_of(axis)

    def _log_weights(self) -> Floats:
        return log(self.weights)

    def maximize(self, sums: Sums) -> Self:
        weights = mode(
            SIMPLEX, self.weights, self.pooled("weights", sums[0][0]), self.weights_prior
        )
        return super().maximize(sums).updated(weights=weights)

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        return super().gradient(sums) | {
            "weights": slopes(self.weights, sums[0][0], self.weights_prior)
        }

    def log_tails(self, x: Floats) -> tuple[Floats, Floats]:
        weights = log(self.weights[..., None])
        below, above = (log_sum(weights + own, 2) for own in super().log_tails(x))
        return below, above

    def priors(self) -> list[Any]:
        return [*super().priors(), *(self.weights_prior or ())]

    def log_prior(self) -> Floats | None:
        of_gaussians = super().log_prior()
        if self.weights_prior is None:
            return of_gaussians
        return self.weights_prior.log_density(self.weights) + (
            0 if of_gaussians is None else of_gaussians
        )

    def guess(self, sample: Sample) -> dict[str, Any]:
        return super().guess(sample) | {"weights": 1 / self.n_mix}

    @property
    def has_components(self) -> bool:  # type: ignore[override]
        return self.n_mix > 1

    def features(self, sample: Sample) -> tuple[Floats, Floats | None]:
        """A state's components lie apart but follow each other: small clusters become symbols."""
        if self.n_mix == 1:
            return super().features(sample)
        n_symbols, labels = 2 * self.place.n_states * self.n_mix, np.zeros(len(sample.x), np.int32)
        cluster(sample.standardised, sample.bounds, n_symbols, 1, 1, 1, labels)
        symbols = sample.of(labels[:, None].astype(float))
        return 2 * embed(symbols, n_symbols, self.place.n_states)[0], sample.standardised

    def diversified(self, sample: Sample, labels: NDArray[np.int32], seed: int) -> Self:
        """Each state's components are clusters of its rows."""
        if self.n_mix == 1:
            return self
        n_groups, (n_states, n_mix, size) = len(sample.sizes), self.mean.shape[1:]
        groups = (n_states * np.arange(n_groups)).repeat(sample.sizes)
        n_cells, found = n_groups * n_states * n_mix, []
        for n, own in enumerate(labels):
            rows = np.flatnonzero(own >= 0)
            owners = groups[rows] + (0 if "mean" in self.shared else own[rows])
            order = owners.argsort(kind="stable")
            z, cells = sample.standardised[rows[order]], np.zeros(len(rows), np.int32)
            bounds = np.append(0, np.bincount(owners, minlength=n_groups * n_states).cumsum())
            cluster(z, bounds, n_mix, 1, seed + 7919 * n, 2, cells)
            columns = [None, *z.T, np.einsum("td,td->t", z, z)]
            found.append([np.bincount(owners[order] * n_mix + cells, c, n_cells) for c in columns])
        # By group, labelling, state and component: the count, the sums, and the sum of squares.
        sums = np.reshape(found, (len(labels), size + 2, n_groups, n_states, n_mix))
        sums = sums.transpose(2, 0, 3, 4, 1).reshape(-1, n_states, n_mix, size + 2)
        sums = sums[:, :1] if "mean" in self.shared else sums
        count, unit = sums[..., :1], self._aligned(self.data_unit)
        centre = self._aligned(sample.mean).repeat(len(labels), 0)
        means = ratio_or((self.mean - centre) / unit, sums[..., 1:-1], count)
        # The variances lose the share of the state's spread that lies between its components.
        within = (sums[..., -1:] - count * (means**2).sum(-1, keepdims=True)).sum(2, keepdims=True)
        whole = count.sum(2, keepdims=True) * (self._variances(self.cov) / unit**2).sum(
            -1, keepdims=True
        )
        share = np.clip(ratio_or(1.0, within, whole), 1e-4, 1)
        share = share.mean(axis=1, keepdims=True) if "cov" in self.shared else share
        cov = self.cov * (share[..., None] if self.has_matrices else share)
        return self.updated(mean=centre + unit * means, cov=cov)

    def _rows_per_gaussian(self, visits: Floats) -> Floats:
        return visits[..., None] * self.weights

    def moments(self) -> tuple[Floats, Floats]:
        weights = self.weights[..., None]
        mean = (weights * self.mean).sum(axis=2)
        squares = self._variances(self.cov) + (self.mean - mean[:, :, None]) ** 2
        return mean, np.sqrt((weights * squares).sum(axis=2))

    def draw(self, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        components = draw_outcomes(self.weights[0], states, rng.random(len(states)))
        return self._drawn((states, components), rng)
