import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Integers = NDArray[np.int64]

def cut_evenly(
    sequences: _Integers, lengths: _Integers, size: int, lead: int, trail: int
) -> _Integers: ...
def gap_between_halves(seams: _Floats) -> float: ...
def find_joins(
    pieces: _Integers, log_prob: _Floats, seams: _Floats, agreement: float, gives_up: bool
) -> NDArray[np.bool_] | None: ...
def add_up(
    pieces: _Integers, log_prob: _Floats, seams: _Floats, n_sequences: int
) -> tuple[_Floats, _Floats]: ...
