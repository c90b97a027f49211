"""The von Mises distribution."""

from typing import Any, Self

import numpy as np

from hmmfast._inference.engine import Sums
from hmmfast._parts.arrays import Floats, log, ratio_or
from hmmfast._parts.domains import ANGLES, NONNEGATIVE, REAL
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import Linear


class VonMises(Family):
    """Angles in radians: P(x given state) ∝ exp(kappa · cos(x − mean)).

    Parameters
    ----------
    mean, kappa : array_like of shape (K,) or (K, D), optional
        The direction, which training keeps from −π to π, and the concentration.
    shared : list of str
        The parameters that have one value in all states.
    """

    mean: Floats = parameter(REAL)
    kappa: Floats = parameter(NONNEGATIVE)
    support = ANGLES
    collapsing = ("kappa",)

    def terms(self) -> list[Any]:
        constant = -np.log(2 * np.pi * scipy("special").i0e(self.kappa)) - self.kappa
        along, across = self.kappa * np.cos(self.mean), self.kappa * np.sin(self.mean)
        return [Linear(one=constant, cos_x=along, sin_x=across)]

    def guess(self, sample: Sample) -> dict[str, Any]:
        return {"mean": 0, "kappa": 1}

    def limits(self) -> dict[str, tuple[Any, Any]]:
        return {"kappa": (-1, 1e6)}

    def maximize(self, sums: Sums) -> Self:
        count, cosines, sines = np.moveaxis(sums[0][0], -1, 0)
        pull = self.pooled("mean", (self.kappa + 1e-9) * (cosines + 1j * sines))
        new = self.updated(mean=np.where(pull == 0, self.mean, np.angle(pull)))
        aligned = self.pooled("kappa", cosines * np.cos(new.mean) + sines * np.sin(new.mean))
        length = ratio_or(self._length(self.kappa), aligned, self.pooled("kappa", count))
        return new.updated(kappa=self._concentration(np.clip(length, 1e-12, 1 - 4e-7)))

    @staticmethod
    def _length(kappa: Floats) -> Floats:
        """E[cos(x − mean)]."""
        length: Floats = scipy("special").i1e(kappa) / scipy("special").i0e(kappa)
        return length

    def _concentration(self, length: Floats) -> Floats:
        """The inverse of `_length`, by Newton's method from Banerjee's approximation."""
        kappa: Floats = length * (2 - length**2) / (1 - length**2)
        for _ in range(3):
            found = self._length(kappa)
            kappa = kappa - (found - length) / (1 - found**2 - found / kappa)
        return kappa

    def order(self) -> tuple[Floats, Floats]:
        return self.kappa[:, :, 0], np.zeros(self.kappa.shape[:2])

    def moments(self) -> tuple[Floats, Floats]:
        return self.mean, np.sqrt(-2 * log(self._length(self.kappa)))

    def expectation(self, probs: Floats) -> Floats:
        """The mean direction."""
        resultants = self._length(self.kappa[0]) * np.exp(1j * self.mean[0])
        direction: Floats = np.angle(probs @ resultants)
        return direction

    def log_tails(self, x: Floats) -> tuple[Floats, Floats]:
        """Around the circle from −π."""
        distribution = self.distribution()
        x = np.where(np.abs(x) > np.pi, (x + np.pi) % (2 * np.pi) - np.pi, x)
        below = np.clip(distribution.cdf(x) - distribution.cdf(-np.pi), 0, 1)
        return np.log(below), np.log1p(-below)

    def features(self, sample: Sample) -> tuple[Floats, None]:
        return np.nan_to_num(np.hstack([np.cos(sample.x), np.sin(sample.x)])), None

    def distribution(self) -> Any:
        return scipy("stats").vonmises(self.kappa, self.mean)
