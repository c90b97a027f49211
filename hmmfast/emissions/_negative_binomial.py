"""The negative binomial distribution."""

from typing import Any

import numpy as np

from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import COUNTS, POSITIVE
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample

_HALF_LOG_TAU = np.log(2 * np.pi) / 2


def _stirling_error(z: Floats) -> Floats:
    """log Γ(z) − ((z − ½) log z − z + ½ log 2π), by its series where the two would cancel."""
    s = (1 / np.maximum(z, 15)) ** 2
    series = 1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188)))
    errors = np.asarray(series * np.sqrt(s))
    small = np.asarray(z)[is_small := z < 15]
    stirling = (small - 0.5) * np.log(small) - small + _HALF_LOG_TAU
    errors[is_small] = scipy("special").gammaln(small) - stirling
    return errors


def _log_beta(a: Floats, b: Floats) -> Floats:
    """SciPy's loses digits where one argument is large, which would leave Newton's method lost."""
    errors = _stirling_error(a) + _stirling_error(b) - _stirling_error(a + b)
    shares = (a - 0.5) * np.log1p(b / a) + (b - 0.5) * np.log1p(a / b)
    logs: Floats = _HALF_LOG_TAU - np.log(a + b) / 2 - shares + errors
    return logs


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
        ways = -np.log(x + self.size) - _log_beta(self.size, x + 1)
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
