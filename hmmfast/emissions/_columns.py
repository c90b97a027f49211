"""The columns that a family reads, the values that it refuses, and its part of the design."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import REAL, Interval, Mask
from hmmfast._parts.part import Indices
from hmmfast.emissions._terms import Place


class ColumnReader:
    """What `Family` does with the data, whatever its parameters are."""

    #: The values that an observation may take.
    support: Interval = REAL
    skip = 0
    #: How many earlier rows an observation depends on.
    lags = 0

    # What a model sets in its own copy.
    place: Place
    missing_advice = ""

    def input_columns(self) -> tuple[str, ...]:
        """The columns of a table that it reads beside the observations."""
        return ()

    @property
    def columns(self) -> slice:
        """Its columns of the design, which are those that it reads unless it `has_design`."""
        return slice(self.place.first_column, self.place.first_column + self.width)

    @property
    def width(self) -> int:
        return self.place.n_columns + len(self.input_columns())

    @property
    def has_design(self) -> bool:
        """Whether the kernels read other values than the caller's."""
        return self.skip > 0

    def design(self, raw: Floats, steps: Indices, out: Floats) -> None:
        """Write its columns of the design, from those that it reads and each row's step."""
        out[:] = raw
        out[steps < self.skip, : self.place.n_columns] = np.nan

    def excludes_raw(self, raw: NDArray[Any]) -> tuple[Mask, str]:
        """`excludes`, for the columns that it reads."""
        return self.excludes(raw)

    def observations(self, rows: NDArray[Any]) -> NDArray[Any]:
        """The (n, D) observations among its columns of the design."""
        return rows[:, : self.place.n_columns]

    def excludes(self, block: NDArray[Any]) -> tuple[Mask, str]:
        """Which entries of its columns it can't emit, and the rule that those break."""
        is_bad = self.support.excludes(block)
        if self.place.missing:
            is_bad &= block == block
        kind = "Counts" if self.support.is_whole else "Observations"
        return is_bad, f"{kind} must be {self.support.description}"

    def advice(self, value: float) -> str:
        """What to add to the message that refuses a value."""
        return self.missing_advice if value != value and not self.place.missing else ""
