from typing import Any

import numpy as np
from numpy.typing import NDArray

def count_moves(
    labels: NDArray[np.int32], lengths: NDArray[np.int64], bounds: NDArray[np.int64], n_states: int
) -> NDArray[np.float64]: ...
def cluster(
    features: NDArray[np.float64],
    bounds: NDArray[np.int64],
    n_clusters: int,
    window: int,
    seed: int,
    n_tries: int,
    labels: NDArray[Any],
) -> None: ...
