"""Counts of symbols in n trials: P(x given state k) = n! Π_d emissionprob[k, d]^x_d / x_d!."""

from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from hmmfast import _rows
from hmmfast._batch import Batch
from hmmfast._em import Statistics
from hmmfast._engine import Emitter
from hmmfast._families.family import Family, Sums, is_not_count, refuse_counts
from hmmfast._markov import States, Walk
from hmmfast._parameters import Floats, log


class Multinomial(Family):
    """Multinomial emissions, from a (K, D) table. Only sampling needs `n_trials`."""

    def __init__(self, emissionprob: Floats, n_trials: ArrayLike | None) -> None:
        self._table = emissionprob
        self._n_trials = n_trials
        n_states, self.n_columns = emissionprob.shape
        parameters = (np.zeros(n_states), log(emissionprob))
        self.emitter = Emitter("multinomial", parameters, refuse_counts)
        self.sum_shapes = ((n_states,), emissionprob.shape)

    def statistics(self, sums: Sums) -> Statistics:
        return {"obs": sums[1]}

    def check_columns(self, batch: Batch) -> None:
        refuse_one_column(batch)
        super().check_columns(batch)

    def sample(self, walk: Walk, rng: RandomState) -> tuple[NDArray[Any], States]:
        distinct = [] if self._n_trials is None else np.unique(self._n_trials).tolist()
        if len(distinct) != 1:
            raise ValueError("To sample, set n_trials to a single number")
        n_trials = int(distinct[0])
        rows = list(self._table / self._table.sum(axis=1, keepdims=True))
        counts, states = walk.interleave(rng, lambda state: rng.multinomial(n_trials, rows[state]))
        return np.array(counts), states


def refuse_one_column(batch: Batch) -> None:
    """Counts of one symbol say nothing, so a single column must be the symbols themselves."""
    if batch.n_features == 1:
        raise ValueError(
            "X has one column, but MultinomialHMM takes a column of counts for each symbol; "
            "for a sequence of symbols use CategoricalHMM"
        )


def trials(batch: Batch, n_trials: Any) -> Any:
    """The rows' totals, as one number if they are all equal. They must match a given `n_trials`."""
    parts = []
    for block in _rows.blocks(batch):
        if is_not_count(block).any():
            refuse_counts(batch)
        parts.append(np.einsum("td->t", block.astype(np.int64, copy=False)))
    totals = _rows.join(parts)
    if n_trials is None:
        return totals[0] if (totals == totals[0]).all() else totals
    advice = "set n_trials=None to take it from X"
    if np.shape(n_trials) not in ((), (1,), totals.shape):
        raise ValueError(
            f"n_trials has {np.size(n_trials)} entries for {len(totals)} rows; {advice}"
        )
    if (wrong := totals != n_trials).any():
        row = wrong.argmax()
        raise ValueError(f"Row {row} of X adds up to {totals[row]}, not to n_trials; {advice}")
    return n_trials
