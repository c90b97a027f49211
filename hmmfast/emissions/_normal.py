"""The normal distribution."""

from typing import Any

import numpy as np

from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import POSITIVE, REAL
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import parameter
from hmmfast.emissions._gaussians import Gaussians


class ScalarGaussians(Gaussians):
    """Gaussians that are declared with a standard deviation."""

    _power = 1

    @property
    def covars(self) -> Floats:
        return super().covars ** 2

    def _declared_form(self, covars: Floats) -> Floats:
        return np.sqrt(covars)


class Normal(ScalarGaussians):
    """Real numbers: P(x given state) ∝ exp(−((x − mean) / sd)² / 2).

    Parameters
    ----------
    mean, sd : array_like of shape (K,) or (K, D), optional
    shared : list of str
        The parameters that have one value in all states.
    inputs, lags : optional
        Columns, and a number of earlier rows, for a regression. The first value is then ``coef``.
    """

    mean: Floats = parameter(REAL)
    sd: Floats = parameter(POSITIVE)
    names = ("mean", "sd")

    def distribution(self) -> Any:
        return scipy("stats").norm(self.mean, self.sd)
