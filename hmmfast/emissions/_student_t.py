"""Student's t distribution."""

from typing import Any

import numpy as np

from hmmfast._parts.arrays import Floats, ratio_or
from hmmfast._parts.domains import POSITIVE, REAL
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import Student


class StudentT(Family):
    """Heavy tails: P(x given state) ∝ (1 + ((x − loc) / scale)² / df)^(−(df + 1) / 2).

    Parameters
    ----------
    loc, scale, df : array_like of shape (K,) or (K, D), optional
        Training keeps `df` from 0.1 to 10⁵, where the distribution is as good as normal.
    shared : list of str
        The parameters that have one value in all states.
    inputs, lags : optional
        Columns, and a number of earlier rows, for a regression. The first value is then ``coef``.
    """

    loc: Floats = parameter(REAL)
    scale: Floats = parameter(POSITIVE)
    df: Floats = parameter(POSITIVE)
    collapsing = ("scale",)
    n_starting_steps = 3

    def terms(self) -> list[Any]:
        width = self.scale * np.sqrt(self.df)
        constant = np.log(scipy("special").poch(self.df / 2, 0.5) / (np.sqrt(np.pi) * width))
        return [Student(constant, self.loc, width, (self.df + 1) / 2)]

    def guess(self, sample: Sample) -> dict[str, Any]:
        spread = sample.average(np.sqrt(np.abs(sample.centred))) ** 2
        return {"loc": sample.mean, "scale": 1.3 * spread + 1e-9 * sample.unit, "df": 8}

    def limits(self) -> dict[str, tuple[Any, Any]]:
        return {"scale": (np.sqrt(self.variance_floor), np.inf), "df": (0.1, 1e5)}

    def location_unit(self, name: str) -> Any:
        return self.scale

    def order(self) -> tuple[Floats, Floats]:
        return self.loc[:, :, 0], self.scale[:, :, 0]

    def moments(self) -> tuple[Floats, Floats]:
        spread = np.sqrt(ratio_or(np.inf, self.df, self.df - 2))
        return np.where(self.df > 1, self.loc, np.nan), self.scale * spread

    def features(self, sample: Sample) -> tuple[Floats, Floats | None]:
        return super().features(sample.of(np.arcsinh(2 * sample.standardised)))

    def distribution(self) -> Any:
        return scipy("stats").t(self.df, self.loc, self.scale)
