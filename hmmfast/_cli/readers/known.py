"""What is known of a data file before it is read, and so need not be guessed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hmmfast._model.alphabet import Alphabet
from hmmfast._parts.domains import Interval

#: What a column's cells have to be: symbols, or numbers in an interval.
Reading = Alphabet | Interval
#: The reading of a column that may hold dates, which become days.
TIMES = Interval(-math.inf, math.inf, "times")


class Known(NamedTuple):
    """What a model file, or the options of a fit, say of the data."""

    #: The names of the observations, or none if only their number is known.
    columns: Sequence[str] = ()
    n_columns: int | None = None
    #: That of a model of one column of symbols.
    alphabet: Alphabet | None = None
    sequence_column: str | None = None
    #: One name, or two for intervals.
    time_column: Sequence[str] = ()
    #: The other columns that the model reads.
    inputs: Sequence[str] = ()
