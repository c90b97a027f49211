"""The beta distribution."""

from typing import Any

import numpy as np

from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import POSITIVE, UNIT_INTERVAL
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import Linear


class Beta(Family):
    """Shares strictly between 0 and 1: P(x given state) ∝ x^(a − 1) (1 − x)^(b − 1).

    Parameters
    ----------
    a, b : array_like of shape (K,) or (K, D), optional
    shared : list of str
        The parameters that have one value in all states.
    """

    a: Floats = parameter(POSITIVE)
    b: Floats = parameter(POSITIVE)
    support = UNIT_INTERVAL
    collapsing = ("a", "b")

    def terms(self) -> list[Any]:
        constant = -scipy("special").betaln(self.a, self.b)
        return [Linear(one=constant, log_x=self.a - 1, log_1_minus_x=self.b - 1)]

    def guess(self, sample: Sample) -> dict[str, Any]:
        total = np.maximum(sample.mean * (1 - sample.mean) / sample.unit**2 - 1, 0.1)
        return {"a": total * sample.mean, "b": total * (1 - sample.mean)}

    def limits(self) -> dict[str, tuple[Any, Any]]:
        return {"a": (0, 1e8), "b": (0, 1e8)}

    def moments(self) -> tuple[Floats, Floats]:
        mean = self.a / (self.a + self.b)
        return mean, np.sqrt(mean * (1 - mean) / (self.a + self.b + 1))

    def distribution(self) -> Any:
        return scipy("stats").beta(self.a, self.b)
