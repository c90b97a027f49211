"""The negative binomial distribution."""

from typing import Any

import numpy as np

from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import COUNTS, POSITIVE
from hmmfast._parts.part import parameter
from hmmfast.emissions._family import Family, scipy
from hmmfast.emissions._sample import Sample


class NegativeBinomial(Family):
    """Counts that spread more than Poisson's: the variance is mean + mean² / size.

    P(x given state) = C(x + size − 1, x) p^size (1 − p)^x, with p = size / (size + mean).

    Parameters
    ----------
    mean, size : array_like of shape (K,) or (K, D), optional
        Training keeps `size` below 10⁶, where the distribution is as good as Poisson's.
    shared : list of str
        The parameters that have one value in all states.
    inputs, lags : optional
        Columns, and a number of earlier rows, for a regression. The first value is then ``coef``.
    """

    mean: Floats = parameter(POSITIVE)
    size: Floats = parameter(POSITIVE)
    support = COUNTS

    def log_density(self, x: Floats) -> Floats:
        ways = -np.log(x + self.size) - scipy("special").betaln(self.size, x + 1)
        odds = self.mean / self.size
        logs: Floats = ways - self.size * np.log1p(odds) - x * np.log1p(1 / odds)
        return logs

    def guess(self, sample: Sample) -> dict[str, Any]:
        mean = sample.mean + 1e-9
        return {"mean": mean, "size": mean**2 / np.maximum(sample.variance - mean, mean / 10)}

    def limits(self) -> dict[str, tuple[Any, Any]]:
        return {"mean": (1e-12, np.inf), "size": (1e-6, 1e6)}

    def moments(self) -> tuple[Floats, Floats]:
        return self.mean, np.sqrt(self.mean + self.mean**2 / self.size)

    def distribution(self) -> Any:
        return scipy("stats").nbinom(self.size, self.size / (self.size + self.mean))
