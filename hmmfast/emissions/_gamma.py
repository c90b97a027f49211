"""The gamma distribution."""

from typing import Any

import numpy as np

from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import POSITIVE
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import Linear


class Gamma(Family):
    """Positive numbers: P(x given state) ∝ x^(shape − 1) exp(−rate · x).

    Parameters
    ----------
    mean, sd : array_like of shape (K,) or (K, D), optional
        shape / rate, and √shape / rate.
    shared : list of str
    inputs, lags : optional
        Columns, and a number of earlier rows, for a regression. The first value is then ``coef``.
    """

    mean: Floats = parameter(POSITIVE)
    sd: Floats = parameter(POSITIVE)
    support = POSITIVE
    collapsing = ("sd",)

    def terms(self) -> list[Any]:
        shape, rate = (self.mean / self.sd) ** 2, self.mean / self.sd**2
        constant = shape * np.log(rate) - scipy("special").gammaln(shape)
        return [Linear(one=constant, x=-rate, log_x=shape - 1)]

    def guess(self, sample: Sample) -> dict[str, Any]:
        return {"mean": sample.mean, "sd": sample.unit}

    def limits(self) -> dict[str, tuple[Any, Any]]:
        return {"sd": (1e-4 * self.pooled("sd", self.mean), np.inf)}

    def moments(self) -> tuple[Floats, Floats]:
        return self.mean, self.sd

    def distribution(self) -> Any:
        return scipy("stats").gamma((self.mean / self.sd) ** 2, scale=self.sd**2 / self.mean)
