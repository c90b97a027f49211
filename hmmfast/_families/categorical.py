"""One symbol a step: P(x given state k) = emissionprob[k, x]."""

from functools import partial, singledispatch
from typing import Any, NoReturn

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from hmmfast._em import Statistics
from hmmfast._families.family import Family, Sums, is_not_count, refuse
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.engine import Emitter
from hmmfast._markov import States, Walk, cumulative, visits
from hmmfast._parameters import Floats, require, shaped

#: The largest alphabet. A symbol beyond it is far more likely an identifier than an index.
MAX_SYMBOLS = 2**24


class Categorical(Family):
    """Categorical emissions, from a (K, M) table of probabilities."""

    n_columns = 1

    def __init__(self, emissionprob: Floats, missing: bool) -> None:
        self._table = emissionprob
        self.n_symbols = emissionprob.shape[1]
        refusal = partial(refuse_symbols, n_symbols=self.n_symbols, missing=missing)
        self.emitter = Emitter("categorical", (emissionprob,), refusal, missing)
        self.sum_shapes = (emissionprob.shape,)

    def statistics(self, sums: Sums) -> Statistics:
        return {"obs": sums[0]}

    def expectation(self, probs: Floats) -> Floats:
        return probs @ self._table

    def sample(self, walk: Walk, rng: RandomState) -> tuple[NDArray[Any], States]:
        uniforms = rng.random_sample(2 * walk.length - 1)
        for_symbols, for_moves = uniforms[::2], uniforms[1::2]
        states = np.fromiter(walk.states(for_moves.tolist()), np.intp, walk.length)
        symbols = np.empty((walk.length, 1), dtype=np.intp)
        for state, steps in visits(states):
            cdf = cumulative(self._table[state])
            symbols[steps, 0] = cdf.searchsorted(for_symbols[steps], side="right")
        return symbols, states


def checked_table(values: ArrayLike, n_states: int, n_symbols: int | None) -> Floats:
    """``emissionprob_`` as a (K, M) array without negative entries."""
    name = "emissionprob_"
    table = shaped(name, np.atleast_2d(values), n_components=n_states, n_features=n_symbols)
    require(name, table, table >= 0, "probabilities, not their logarithms")
    return table


def random_table(n_states: int, n_symbols: int, rng: RandomState) -> Floats:
    """A (K, M) table for EM to start from."""
    table = rng.random_sample((n_states, n_symbols))
    table /= table.sum(axis=1, keepdims=True)
    return table


def is_missing(block: NDArray[Any]) -> NDArray[np.bool_]:
    """Where `block` has −1 or NaN."""
    missing: NDArray[np.bool_] = (block == -1) | (block != block)
    return missing


def look_up(log_table: Floats, batch: Batch, missing: bool) -> Floats:
    """The (T, K) entries of a (K, M) table of logs at the batch's symbols."""
    n_states, n_symbols = log_table.shape
    alphabet_size(batch, n_symbols, missing)
    symbols = np.nan_to_num(_rows.joined(batch)[:, 0], nan=-1).astype(np.intp)
    logs: Floats = np.vstack([log_table.T, np.zeros(n_states)])[symbols]
    return logs


@singledispatch
def alphabet_size(batch: Batch, n_symbols: int | None, missing: bool) -> int:
    """One more than the largest symbol, or `n_symbols` if that is given and covers them all."""
    limit = MAX_SYMBOLS if n_symbols is None else n_symbols
    largest = 0
    for block in _rows.blocks(batch):
        if missing:
            block = np.where(is_missing(block), 0, block)
        largest = max(largest, block.max().item())
        if largest >= limit or is_not_count(block).any():
            refuse_symbols(batch, n_symbols, missing)
    return int(largest) + 1 if n_symbols is None else n_symbols


def refuse_symbols(batch: Batch, n_symbols: int | None, missing: bool) -> NoReturn:
    """Raise the error for the first symbol outside the alphabet, or outside any alphabet."""
    limit = MAX_SYMBOLS if n_symbols is None else n_symbols
    alphabet = "the largest possible alphabet" if n_symbols is None else "the model's alphabet"
    refuse(
        batch,
        lambda block: is_not_count(block) | (block >= np.float64(limit)),
        f"Symbols must be integers from 0 to {limit - 1} ({alphabet} has {limit} symbols)",
        missing,
        is_missing,
    )
