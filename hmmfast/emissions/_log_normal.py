"""The log-normal distribution."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.request import Term
from hmmfast._parts.arrays import Floats, log
from hmmfast._parts.domains import POSITIVE, REAL, Mask
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import Indices, parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._normal import ScalarGaussians
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import Linear


class LogNormal(ScalarGaussians):
    """Positive numbers whose logarithm is normal: P(x given state) = N(log x; meanlog, sdlog²) / x.

    Parameters
    ----------
    meanlog, sdlog : array_like of shape (K,) or (K, D), optional
    shared : list of str
        The parameters that have one value in all states.
    """

    meanlog: Floats = parameter(REAL)
    sdlog: Floats = parameter(POSITIVE)
    names = ("meanlog", "sdlog")
    support = POSITIVE

    def compiled(self) -> list[Term]:
        of_logs = self.replace(place=self.place._replace(missing=True, reading="logs"))
        jacobian = Linear(log_x=np.full((1, *self.meanlog.shape[1:]), -1.0))
        return super(LogNormal, of_logs).compiled() + jacobian.compile(self.place, self.support)

    def excludes(self, block: NDArray[Any]) -> tuple[Mask, str]:
        return Family.excludes(self, block)

    def measured(self, sample: Sample) -> Self:
        return super().measured(sample.of(log(sample.x)))

    def guess(self, sample: Sample) -> dict[str, Any]:
        return super().guess(sample.of(log(sample.x)))

    def features(self, sample: Sample) -> tuple[Floats, Floats | None]:
        return super().features(sample.of(log(sample.x)))

    def moments(self) -> tuple[Floats, Floats]:
        mean = np.exp(self.meanlog + self.sdlog**2 / 2)
        return mean, mean * np.sqrt(np.expm1(self.sdlog**2))

    def draw(self, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        drawn: Floats = np.exp(super().draw(states, rng))
        return drawn

    def log_tails(self, x: Floats) -> tuple[Floats, Floats]:
        return super().log_tails(log(np.maximum(x, 0)))

    def distribution(self) -> Any:
        return scipy("stats").lognorm(self.sdlog, scale=np.exp(self.meanlog))
