"""What is known of a data file before it is read, and so need not be guessed."""

from collections.abc import Sequence
from typing import NamedTuple

from hmmfast._model.alphabet import Alphabet


class Known(NamedTuple):
    """What a model file says of the data that it was fitted on."""

    #: The names of the columns that it reads, or none if it knows only their number.
    columns: Sequence[str] = ()
    n_columns: int | None = None
    #: That of a model of one column of symbols.
    alphabet: Alphabet | None = None
    sequence_column: str | None = None
    #: One name, or two for intervals.
    time_column: Sequence[str] = ()
