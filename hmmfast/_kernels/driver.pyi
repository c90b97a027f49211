import numpy as np
from numpy.typing import NDArray

from hmmfast._request import Request

__name__: str

def run(
    request: Request, pieces: NDArray[np.int64] | None = None, longest: int = ...
) -> tuple[
    NDArray[np.float64],
    NDArray[np.float64] | None,
    tuple[tuple[int, ...], ...],
    NDArray[np.float64] | None,
]: ...
def count_nonzero(rows: NDArray[np.float64], is_log: bool, tolerance: float) -> int: ...
def exp(x: float) -> float: ...
def log(x: float) -> float: ...
