"""The normal distribution."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts.arrays import Floats, check_integer, log, ratio_or, require, sum_per_model
from hmmfast._parts.domains import ANGLES, COUNTS, NONNEGATIVE, POSITIVE, PROBABILITY, REAL, SIMPLEX, UNIT_INTERVAL, Domain, Interval, Mask
from hmmfast._parts.part import Indices, Parameter, parameter
from hmmfast._parts.prior import PSEUDO_COUNT, Dirichlet, mode
from hmmfast.emissions._family import Family, scipy
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import LOG_FACTORIALS, Linear, Place, Student
from hmmfast.emissions._gaussians import Gaussians


class ScalarGaussians(Gaussians):
    """Gaussians that are declared with a standard deviation."""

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
    """

    mean: Floats = parameter(REAL)
    sd: Floats = parameter(POSITIVE)
    names = ("mean", "sd")

    def distribution(self) -> Any:
        return scipy("stats").norm(self.mean, self.sd)
