import numpy as np
from numpy.typing import NDArray

def solve_dense(trans: NDArray[np.float64]) -> NDArray[np.float64]: ...
def solve_sparse(
    n_states: int,
    sources: NDArray[np.int32],
    targets: NDArray[np.int32],
    weights: NDArray[np.float64],
) -> NDArray[np.float64]: ...
