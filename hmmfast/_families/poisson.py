"""Independent counts: P(x given state k) = Π_d exp(−λ[k, d]) λ[k, d]^x_d / x_d!."""

from functools import partial, singledispatch
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from hmmfast._em import Statistics
from hmmfast._families.family import Family, Sums, refuse_counts, require_counts
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.engine import Emitter
from hmmfast._kernels.poisson_draws import PoissonDraws
from hmmfast._markov import States, Walk
from hmmfast._parameters import Floats, broadcast, log, ratio_or, require, shaped


class Poisson(Family):
    """Poisson emissions, from (K, D) rates."""

    def __init__(
        self, lambdas: ArrayLike, n_states: int, n_features: int | None, missing: bool
    ) -> None:
        name = "lambdas_"
        rates = shaped(name, np.atleast_2d(lambdas), n_components=n_states, n_features=n_features)
        require(name, rates, rates >= 0, "nonnegative")
        self._rates = rates
        self.n_columns = rates.shape[1]
        parameters = (-rates.sum(axis=1), log(rates), rates, *(np.zeros(1),) * missing)
        refusal = partial(refuse_counts, missing=missing)
        self.emitter = Emitter("poisson", parameters, refusal, missing)
        self.sum_shapes = ((n_states,), rates.shape, *(rates.shape,) * missing)

    def statistics(self, sums: Sums) -> Statistics:
        return dict(zip(("post", "obs", "observed"), sums, strict=False))

    def expectation(self, probs: Floats) -> Floats:
        return probs @ self._rates

    def sample(self, walk: Walk, rng: RandomState) -> tuple[NDArray[Any], States]:
        require("lambdas_", self._rates, self._rates < 9e18, "small enough for 64-bit counts")
        counts = np.empty((walk.length, self.n_columns), dtype=np.int64)
        return counts, walk.interleave(rng, PoissonDraws(rng, self._rates, counts))[1]


@singledispatch
def require_all_counts(batch: Batch, missing: bool) -> None:
    """Refuse a batch that holds anything but counts."""
    for block in _rows.blocks(batch):
        require_counts(block, batch, missing)


def random_rates(batch: Batch, n_states: int, rng: RandomState, missing: bool) -> Floats:
    """(K, D) rates from the gamma distribution with the mean and variance of all the counts."""
    require_all_counts(batch, missing)
    shape = (n_states, batch.n_features)
    mean = _rows.mean(batch).mean()
    scatter = _rows.scatter(batch, np.full(batch.n_features, mean), full=False)
    variance = scatter.mean() / batch.n_rows
    if variance == 0:
        return np.full(shape, mean)
    rates = rng.gamma(mean**2 / variance, variance / mean, shape)
    return np.maximum(rates, np.finfo(float).tiny)  # a rate that underflowed would rule out data


def reestimate(previous: Any, stats: Statistics, prior: ArrayLike, weight: ArrayLike) -> Floats:
    """The M-step: each state's mean count, drawn towards the prior as if it had seen every row."""
    shape = stats["obs"].shape
    n_rows = stats["post"].sum()
    mean = ratio_or(previous, stats["obs"], stats.get("observed", stats["post"][:, None]))
    total = broadcast("lambdas_prior", prior, shape) + n_rows * mean
    return ratio_or(previous, total, broadcast("lambdas_weight", weight, shape) + n_rows)
