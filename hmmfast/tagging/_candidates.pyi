from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Problem: TypeAlias = tuple[
    NDArray[np.float64], NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]
]

class Table:
    def __init__(
        self,
        starts: NDArray[np.int64],
        tags: NDArray[np.int32],
        counts: NDArray[Any],
        parents: NDArray[np.int32],
        priors: NDArray[np.float64],
        log_base: NDArray[np.float32],
    ) -> None: ...

class Candidates:
    def __init__(self, items: NDArray[np.void], starts: NDArray[np.int64]) -> None: ...

def shortlist(
    probs: NDArray[np.float32],
    shapes: NDArray[np.int32],
    log_base: NDArray[np.float32],
    floor: float,
) -> tuple[NDArray[np.void], NDArray[np.int64]]: ...
def encode(
    sentences: list[list[str]], index: dict[str, int]
) -> tuple[NDArray[np.int32], list[str]]: ...

class Lattice:
    def __init__(
        self,
        codes: NDArray[np.int32],
        known: Candidates,
        new: Candidates,
        after: Table,
        before: Table,
    ) -> None: ...
    def problems(self, order: int) -> Iterator[tuple[NDArray[np.int64], _Problem]]: ...
    def keep_likely(self, steps: NDArray[np.int64], probs: Any, floor: float) -> None: ...
    def choose(self, steps: NDArray[np.int64], path: Any) -> None: ...
    def tagged(
        self, sentences: list[list[str]], tags: list[str]
    ) -> list[list[tuple[str, str]]]: ...
