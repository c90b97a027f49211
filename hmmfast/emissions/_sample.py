"""Some rows of the training data, from which a fit takes its scale and its first guess."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hmmfast._parts.arrays import Floats

#: The rows from which the data's resolution is judged.
_SORTED_ROWS = 256


class Sample:
    """(n, D) rows with NaN for missing values, in G groups that are fitted separately.

    Whatever describes the groups has the shape (G, 1, ...), and so broadcasts over the states.
    """

    def __init__(self, x: Floats, bounds: NDArray[np.int64]) -> None:
        self.x, self.bounds, self.sizes = x, bounds, bounds[1:] - bounds[:-1]

    def of(self, x: Floats) -> "Sample":
        """Other values for the same rows."""
        return Sample(x, self.bounds)

    def average(self, values: Floats) -> Floats:
        """Each group's mean of (n, F) values, leaving out NaN; 0 if that leaves nothing."""
        sums = np.add.reduceat(values, self.bounds[:-1])
        counts = self.sizes[:, None]
        if np.isnan(sums).any():
            is_seen = ~np.isnan(values)
            sums = np.add.reduceat(np.where(is_seen, values, 0), self.bounds[:-1])
            counts = np.maximum(np.add.reduceat(is_seen * 1, self.bounds[:-1]), 1)
        means: Floats = (sums / counts)[:, None]
        return means

    def per_row(self, values: Floats) -> Floats:
        """(G, 1, F) values, for each of their group's rows."""
        return values[0] if len(values) == 1 else values[:, 0].repeat(self.sizes, 0)

    @cached_property
    def mean(self) -> Floats:
        return self.average(self.x)

    @property
    def centred(self) -> Floats:
        return self.x - self.per_row(self.mean)

    @cached_property
    def variance(self) -> Floats:
        return self.average(self.centred**2)

    @cached_property
    def unit(self) -> Floats:
        """The standard deviation, or 1 for a column that does not vary."""
        return np.sqrt(np.where(self.variance > self._rounding, self.variance, 1))

    @cached_property
    def standardised(self) -> Floats:
        """With mean 0 and variance 1, and 0 for what is missing."""
        z = self.centred / self.per_row(self.unit)
        z[z != z] = 0
        return z

    @cached_property
    def _rounding(self) -> Floats:
        return (1e-15 * self.mean) ** 2 + 1e-290

    @cached_property
    def _gaps(self) -> Floats:
        """The (G, n, D) steps between the sorted values of evenly spread rows."""
        rows = np.arange(_SORTED_ROWS) * self.sizes[:, None] // _SORTED_ROWS
        values = np.sort(self.x[rows + self.bounds[:-1, None]], axis=1)
        gaps: Floats = values[:, 1:] - values[:, :-1]
        return gaps

    @property
    def n_distinct(self) -> Floats:
        """At least how many values each column takes."""
        counts: Floats = 1.0 + (self._gaps > 0).sum(axis=1, keepdims=True)
        return counts

    @property
    def variance_floor(self) -> Floats:
        """Far below the variance, and below that of any hundred rows that differ at all.

        So it binds only where a state has collapsed onto one value.
        """
        resolution = np.where(self._gaps > 0, self._gaps, np.inf).min(axis=1, keepdims=True)
        floor: Floats = np.minimum(1e-8 * self.unit**2, 1e-2 * resolution**2)
        return np.maximum(floor, self._rounding)
