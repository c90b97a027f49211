"""Counts of symbols in n trials: P(x given state k) = n! Π_d emissionprob[k, d]^x_d / x_d!."""

from functools import partial, singledispatch
from typing import Any, NoReturn

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from hmmfast._em import Statistics
from hmmfast._families.family import Family, Sums, refuse_counts, require_counts
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.engine import Emitter
from hmmfast._markov import States, Walk
from hmmfast._parameters import Floats, log


class Multinomial(Family):
    """Multinomial emissions, from a (K, D) table. A complete row has its own total."""

    def __init__(self, emissionprob: Floats, n_trials: ArrayLike | None, missing: bool) -> None:
        self._table = emissionprob
        self._n_trials = n_trials
        n_states, self.n_columns = emissionprob.shape
        total = common_total(n_trials)
        parameters = (np.zeros(n_states), log(emissionprob), emissionprob)
        for_gaps = (np.array([total], dtype=np.float64),) * missing
        refusal = partial(_refuse, n_trials=total, missing=missing)
        self.emitter = Emitter("multinomial", parameters + for_gaps, refusal, missing)
        self.sum_shapes = ((n_states,), emissionprob.shape)

    def statistics(self, sums: Sums) -> Statistics:
        return {"obs": sums[1]}

    def expectation(self, probs: Floats) -> Floats:
        n_trials = 1.0 if self._n_trials is None else float(np.mean(np.asarray(self._n_trials)))
        return n_trials * (probs @ self._table)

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


def common_total(n_trials: Any) -> int:
    """`n_trials` if it is one number, and otherwise 0."""
    return int(np.ravel(n_trials)[0]) if n_trials is not None and np.size(n_trials) == 1 else 0


def _refuse(batch: Batch, n_trials: int, missing: bool) -> NoReturn:
    def exceeds(block: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray((np.nansum(block, axis=1, keepdims=True) > n_trials) & np.isnan(block))

    if missing and n_trials and (found := batch.locate(exceeds)):
        raise ValueError(
            f"The counts observed in sequence {found[0]}, step {found[1]} add up to more than "
            f"n_trials={n_trials}; set n_trials=None if the totals vary"
        )
    refuse_counts(batch, missing)


def refuse_one_column(batch: Batch) -> None:
    """Counts of one symbol say nothing, so a single column must be the symbols themselves."""
    if batch.n_features == 1:
        raise ValueError(
            "X has one column, but MultinomialHMM takes a column of counts for each symbol; "
            "for a sequence of symbols use CategoricalHMM"
        )


@singledispatch
def trials(batch: Batch, n_trials: Any, missing: bool) -> Any:
    """The rows' totals, as one number if they are all equal. They must match a given `n_trials`.

    Rows with missing counts are taken to have the total of the others, if they can.
    """
    parts, gaps = [], []
    for block in _rows.blocks(batch):
        require_counts(block, batch, missing)
        if missing:
            gaps.append(np.isnan(block).any(axis=1))
            block = np.nan_to_num(block)
        parts.append(np.einsum("td->t", block.astype(np.int64, copy=False)))
    totals = _rows.join(parts)
    incomplete = _rows.join(gaps) if missing else np.zeros(len(totals), dtype=bool)
    if n_trials is None:
        if not incomplete.all() and ((totals == totals.max()) | incomplete).all():
            return totals.max()
        return None if incomplete.any() else totals
    advice = "set n_trials=None to take it from X"
    if np.shape(n_trials) not in ((), (1,), totals.shape):
        raise ValueError(
            f"n_trials has {np.size(n_trials)} entries for {len(totals)} rows; {advice}"
        )
    if (wrong := np.where(incomplete, totals > n_trials, totals != n_trials)).any():
        row = wrong.argmax()
        raise ValueError(f"Row {row} of X adds up to {totals[row]}, not to n_trials; {advice}")
    return n_trials
