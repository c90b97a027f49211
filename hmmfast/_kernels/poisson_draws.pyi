import numpy as np
from numpy.typing import NDArray

class PoissonDraws:
    def __init__(
        self, rng: np.random.RandomState, rates: NDArray[np.float64], counts: NDArray[np.int64]
    ) -> None: ...
    def __call__(self, state: int) -> None: ...
