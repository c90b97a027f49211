"""Mixtures of Gaussians."""

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference.engine import Sums
from hmmfast._parts.arrays import Floats, check_integer, log
from hmmfast._parts.domains import REAL, SIMPLEX
from hmmfast._parts.part import Indices, parameter
from hmmfast._parts.prior import Dirichlet, mode
from hmmfast._parts.walk import draw_outcomes
from hmmfast.emissions._covariance import COVARIANCES
from hmmfast.emissions._multivariate_normal import MultivariateNormal
from hmmfast.emissions._sample import Sample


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
    """

    mean: Floats = parameter(REAL, "component", "feature")
    cov: Floats = parameter(COVARIANCES, "component", "feature", "feature")
    weights: Floats = parameter(SIMPLEX, "component")
    options = ("n_mix", "covariance")
    n_starting_steps = 4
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
    ) -> None:
        check_integer("n_mix", n_mix, 1)
        super().__init__(mean, cov, covariance=covariance, shared=shared)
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

    def diversified(self, rng: np.random.Generator, variants: Indices) -> Self:
        """Move each state's components apart, in directions that vary from start to start."""
        if self.n_mix == 1:
            return self
        shape = (variants.max() + 1, *self.mean.shape[1:])
        offsets = rng.standard_normal(shape)[variants][:, : 1 if "mean" in self.shared else None]
        offsets -= offsets.mean(axis=2, keepdims=True)
        offsets *= 0.75 / np.sqrt((offsets**2).mean(axis=2, keepdims=True))
        variances = self._variances(self.cov)
        # Components are apart where a state is wide, compared with the data.
        width = variances / self._aligned(self.data_unit) ** 2
        offsets = offsets * np.sqrt(variances * (width / width.max(axis=-1, keepdims=True)) ** 0.5)
        mean = self.pooled("mean", self.mean + offsets)
        mean /= self.mean.shape[1] if "mean" in self.shared else 1
        return self.updated(mean=mean, cov=self.cov / 2)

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
