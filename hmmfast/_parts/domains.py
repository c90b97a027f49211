"""The values that a parameter or an observation may take.

A domain gives the checks, the count of free parameters, and coordinates in which any point is
valid, for extrapolation and for Newton's method.
"""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.chain import without_negative_rounding
from hmmfast._parts.arrays import Floats, check_sums_to_one, ratio_or, require

Mask = NDArray[np.bool_]

_LARGEST, _TINY = sys.float_info.max, sys.float_info.min

#: A probability or a rate with a smaller expected count is on the boundary.
LEAST_COUNT = 0.01


def unit_changes(is_free: Mask, sizes: Any) -> Floats:
    """For each free entry, an array of zeros with that entry's size in its place."""
    places = np.flatnonzero(is_free)
    changes = np.zeros((len(places), is_free.size))
    changes[np.arange(len(places)), places] = np.broadcast_to(sizes, is_free.shape)[is_free]
    return changes.reshape(-1, *is_free.shape)


class Domain:
    """Any finite numbers."""

    #: Whether the value can be exactly zero, which EM can never leave.
    can_vanish = False

    def tidied(self, values: Floats) -> Floats:
        """The given values, with rounding errors that left the domain corrected."""
        return values

    def check(self, name: str, values: Floats) -> None:
        """Raise ValueError for a value outside the domain. NaN stands for one that is not given."""
        require(name, values, ~np.isinf(values), "finite")

    def to_free(self, values: Floats) -> Floats:
        """Unconstrained coordinates, of the same shape."""
        return values

    def from_free(self, free: Floats) -> Floats:
        """The values at any coordinates."""
        return free

    def around(self, kept: Floats, is_kept: Mask, values: Floats) -> Floats:
        """The nearest to `values` that has the kept entries."""
        return np.where(is_kept, kept, values)

    def count(self, values: Floats, is_free: Mask) -> int:
        """The number of free parameters among the given entries."""
        return int(np.count_nonzero(is_free))

    def directions(self, values: Floats, is_free: Mask, trials: Any, unit: Any) -> Floats:
        """See `Part.directions`. `unit` is for a domain that has no edge to measure by."""
        return unit_changes(is_free, unit)


@dataclass(frozen=True)
class Interval(Domain):
    """The numbers from `least` to `most`, both included."""

    least: float
    most: float
    description: str
    is_whole: bool = False

    @property
    def can_vanish(self) -> bool:  # type: ignore[override]
        return self.least == 0

    def excludes(self, values: NDArray[Any]) -> Mask:
        """Where the values are outside, or NaN."""
        inside: Mask = (values >= np.float64(self.least)) & (values <= np.float64(self.most))
        if self.is_whole and values.dtype.kind == "f":
            inside &= values == np.floor(values)
        return ~inside

    def check(self, name: str, values: Floats) -> None:
        require(name, values, ~self.excludes(values) | np.isnan(values), self.description)

    def to_free(self, values: Floats) -> Floats:
        if self.least <= -1e150:
            return values
        logs: Floats = np.log(np.maximum(values - self.least, _TINY))
        return logs if self.most >= 1e150 else logs - np.log(np.maximum(self.most - values, _TINY))

    def from_free(self, free: Floats) -> Floats:
        if self.least <= -1e150:
            return free
        if self.most >= 1e150:
            return self.least + np.exp(free)
        values: Floats = self.least + (self.most - self.least) / (1 + np.exp(-free))
        return values

    def directions(self, values: Floats, is_free: Mask, trials: Any, unit: Any) -> Floats:
        if self.least <= -1e150:
            return unit_changes(is_free, unit)
        room = np.minimum(values - self.least, self.most - values)
        return unit_changes(is_free & (room * trials >= LEAST_COUNT * self.can_vanish), room)


class Simplex(Domain):
    """Distributions along the last axis. Coordinates are square roots, as in Fisher's metric."""

    can_vanish = True

    def tidied(self, values: Floats) -> Floats:
        return without_negative_rounding(values)

    def totals(self, values: Floats) -> Floats:
        """The sum of each entry's distribution, in a shape that broadcasts."""
        totals: Floats = np.add.reduce(values, -1, keepdims=True)
        return totals

    def check(self, name: str, values: Floats) -> None:
        require(name, values, ~(values < 0), "probabilities, not their logarithms")
        is_open = np.isnan(values)
        given = np.where(is_open, 0, values)
        rest = np.maximum(1 - self.totals(given), 0) / np.maximum(self.totals(is_open * 1.0), 1)
        check_sums_to_one(name, given + is_open * rest)

    def to_free(self, values: Floats) -> Floats:
        return np.sqrt(values)

    def from_free(self, free: Floats) -> Floats:
        squares = free * free
        return squares / self.totals(squares)

    def around(self, kept: Floats, is_kept: Mask, values: Floats) -> Floats:
        kept, values = np.where(is_kept, kept, 0), np.where(is_kept, 0, values)
        even = ~is_kept / np.maximum(self.totals(np.where(is_kept, 0.0, 1.0)), 1)
        shares = ratio_or(even, values, self.totals(values))
        return kept + np.maximum(1 - self.totals(kept), 0) * shares

    def count(self, values: Floats, is_free: Mask) -> int:
        n_open = self.totals(np.where(values == 0, 0.0, is_free))  # a zero is structural
        return round(float(((values != 0) * is_free * (1 - 1 / np.maximum(n_open, 1))).sum()))

    def owners(self, values: Floats) -> NDArray[np.intp]:
        """The number of each entry's distribution, flattened."""
        return np.arange(values.size // values.shape[-1]).repeat(values.shape[-1])

    def directions(self, values: Floats, is_free: Mask, trials: Any, unit: Any) -> Floats:
        """Each entry gains what the largest of its distribution loses."""
        places = np.flatnonzero(is_free & (values * trials >= LEAST_COUNT))
        owners, flat = self.owners(values)[places], values.ravel()
        places = places[order := np.lexsort((-flat[places], owners))]
        is_largest = np.diff(owners[order], prepend=-1) > 0
        largest = places[is_largest][is_largest.cumsum() - 1][~is_largest]
        places, changes = places[~is_largest], np.zeros((len(largest), values.size))
        rows = np.arange(len(places))
        changes[rows, places], changes[rows, largest] = flat[places], -flat[places]
        return changes.reshape(-1, *values.shape)


REAL = Interval(-1e150, 1e150, "finite, and at most 1e150 in magnitude")
POSITIVE = Interval(math.ulp(0), _LARGEST, "positive")
NONNEGATIVE = Interval(0, _LARGEST, "nonnegative")
PROBABILITY = Interval(0, 1, "from 0 to 1")
UNIT_INTERVAL = Interval(math.ulp(0), math.nextafter(1, 0), "above 0 and below 1")
ANGLES = Interval(-2 * math.pi - 1e-6, 2 * math.pi + 1e-6, "angles in radians, from -2π to 2π")
COUNTS = Interval(0, _LARGEST, "nonnegative integers", is_whole=True)
SIMPLEX = Simplex()
