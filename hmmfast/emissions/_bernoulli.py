"""The Bernoulli distribution."""

from typing import Any, Self

import numpy as np

from hmmfast._inference.engine import Sums
from hmmfast._parts.arrays import Floats, log, ratio_or, sum_per_model
from hmmfast._parts.domains import PROBABILITY, Interval
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import parameter
from hmmfast._parts.prior import PSEUDO_COUNT
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import Linear


class Bernoulli(Family):
    """0 or 1: P(1 given state) = p.

    Parameters
    ----------
    p : array_like of shape (K,) or (K, D), optional
    shared : list of str
        The parameters that have one value in all states.
    inputs, lags : optional
        Columns, and a number of earlier rows, for a regression. The first value is then ``coef``.
    """

    p: Floats = parameter(PROBABILITY)
    support = Interval(0, 1, "0 or 1", is_whole=True)
    pseudo_count = 0.0

    def terms(self) -> list[Any]:
        return [Linear(is_zero=log(1 - self.p), x=log(self.p))]

    def guess(self, sample: Sample) -> dict[str, Any]:
        return {"p": np.clip(sample.mean, 1e-3, 1 - 1e-3)}

    def with_pseudo_counts(self, row_weight: float) -> Self:
        return self if self.given() else self.replace(pseudo_count=PSEUDO_COUNT * row_weight / 2)

    def maximize(self, sums: Sums) -> Self:
        counts = self.pooled("p", sums[0][0] + self.pseudo_count)
        return self.updated(p=ratio_or(self.p, counts[..., 1], counts.sum(axis=-1)))

    def log_prior(self) -> Floats | None:
        if not self.pseudo_count:
            return None
        return self.pseudo_count * sum_per_model(np.log(self.p * (1 - self.p)))

    def moments(self) -> tuple[Floats, Floats]:
        return self.p, np.sqrt(self.p * (1 - self.p))

    def distribution(self) -> Any:
        return scipy("stats").bernoulli(self.p)
