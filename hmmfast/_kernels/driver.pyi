import numpy as np
from numpy.typing import NDArray

from hmmfast._request import Request

max_dense_states: int
solver: object

def run(
    request: Request, pieces: NDArray[np.int64] | None = None, longest: int = ...
) -> tuple[
    NDArray[np.float64],
    NDArray[np.float64] | None,
    tuple[tuple[int, ...], ...],
    NDArray[np.float64] | None,
]: ...
def count_nonzero(rows: NDArray[np.float64], is_log: bool) -> int: ...
def sum_tolerance(n_terms: int) -> float: ...
def exp(x: float) -> float: ...
def log(x: float) -> float: ...
