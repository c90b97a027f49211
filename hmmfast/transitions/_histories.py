"""A chain whose states are histories: the model's state now, and at the steps before.

History (s₀, s₁, …, s_p), the latest first, has the number with those digits in base K. So those
that end in the same states are adjacent, which is how the kernels' terms find them. A sequence
begins in a history that has always been in one state, so paths correspond one to one.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.request import Chains
from hmmfast._parts.arrays import Floats

MAX_HISTORIES = 2**16


@cache
def _entries(n_states: int, memory: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    sources, following = np.divmod(np.arange(n_states ** (memory + 2), dtype=np.int32), n_states)
    return sources, following * n_states**memory + sources // n_states


def check_size(n_states: int, memory: int) -> None:
    """Refuse more histories than can be run."""
    if memory and n_states ** (memory + 1) > MAX_HISTORIES:
        raise ValueError(
            f"{n_states} states over {memory + 1} steps have {n_states}^{memory + 1} histories, "
            f"more than the limit of {MAX_HISTORIES}"
        )


def unfold(log_start: Floats, log_trans: Floats, memory: int) -> Chains:
    """From (M, K) and (M, K, K) log-weights."""
    n_models, n = log_start.shape
    start = np.full((n_models, n ** (memory + 1)), -np.inf)
    start[:, :: max((start.shape[1] - 1) // max(n - 1, 1), 1)] = log_start
    trans = log_trans.repeat(n**memory, 1).reshape(n_models, -1)
    return Chains(start, trans, _entries(n, memory), True, n)


def fold(firsts: Floats, moves: Floats, n_states: int) -> tuple[Floats, Floats]:
    """The (M, K) and (M, K, K) counts in the model's states."""
    shape = len(firsts), n_states, -1
    return np.add.reduce(firsts.reshape(shape), 2), np.add.reduce(
        moves.reshape(*shape, n_states), 2
    )
