import numpy as np
from numpy.typing import NDArray

N_SHAPES: int

def shapes(words: list[str]) -> NDArray[np.int32]: ...

class Guesser:
    def __init__(self, words: list[str], usual: NDArray[np.int32], n_tags: int) -> None: ...
    def features(
        self, words: list[str], own: NDArray[np.int32]
    ) -> tuple[NDArray[np.uint64], NDArray[np.int64]]: ...
    def allot(
        self, keys: NDArray[np.uint64], starts: NDArray[np.int64], tags: NDArray[np.int32]
    ) -> None: ...
    def train(
        self,
        keys: NDArray[np.uint64],
        starts: NDArray[np.int64],
        targets: NDArray[np.int32],
        shares: NDArray[np.float32],
        order: NDArray[np.int64],
        rate: float,
        damping: float,
    ) -> None: ...
    def guess(self, words: list[str], own: NDArray[np.int32] | None) -> NDArray[np.float32]: ...
