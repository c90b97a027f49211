"""Where EM starts: guided by known states, or varied from one of `n_init` starts to the next."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import RandomState

from hmmfast._estimators.known import Known, Labels
from hmmfast._inference.batch import Batch
from hmmfast._parameters import Floats

#: The mean lengths of a stay among which known states choose.
_STAYS = 2.0 ** np.arange(16)
_MOST_PAIRS = 4000


@dataclass
class Start:
    """What one start is made from."""

    #: The training data, with sequences repeated by weight.
    batch: Batch
    #: The number of rows before that.
    n_given_rows: int
    #: A state a row, or −1: the emissions start from these rows.
    hints: Labels | None = None
    #: The (K, K) transitions to start from, in place of random ones.
    trans: Floats | None = None
    #: The letters of the parameters that have been initialised.
    fresh: set[str] = field(default_factory=set)


def first(batch: Batch, known: Known, n_states: int, *, with_trans: bool) -> Start:
    """The first start. Without known states it is hmmlearn's."""
    repeated, states = known.unweighted(batch)
    if states is None or states.max() < 0:
        return Start(repeated, batch.n_rows)
    trans = _known_transitions(states, repeated, n_states) if with_trans else None
    return Start(repeated, batch.n_rows, states, trans)


def varied(start: Start, n_states: int, rng: RandomState, *, with_trans: bool) -> Iterator[Start]:
    """Starts to follow the first, without end.

    k-means gives the same means every time, and random transitions never reach an optimum whose
    states last for thousands of steps. So these vary how long a state lasts, and mostly give each
    state a random stretch of the data to start from.
    """
    batch, states = start.batch, start.hints
    longest = max(min(batch.longest, batch.n_rows / n_states) / 2, 2)
    while True:
        # How far each start's stay lies towards the longest on a log scale, and its kind.
        for reach, from_stretches in (1, True), (0, True), (2 / 3, True), (1 / 3, False):
            stay = longest ** max(reach - rng.uniform(0, 1 / 3), 0)
            hints = states
            if states is None and from_stretches:
                hints = _stretches(batch.n_rows, n_states, int(stay), rng)
            yield replace(start, hints=hints, trans=_sticky(n_states, stay) if with_trans else None)


def _stretches(n_rows: int, n_states: int, length: int, rng: RandomState) -> Labels | None:
    n_places = n_rows // length
    if n_places < n_states:
        return None
    places = np.random.default_rng(rng.randint(2**31)).choice(n_places, n_states, replace=False)
    hints: Labels = np.full(n_rows, -1, np.min_scalar_type(-n_states - 1))
    hints[: n_places * length].reshape(n_places, length)[places] = np.arange(n_states)[:, None]
    return hints


def _sticky(n_states: int, stay: float) -> Floats:
    """Transitions that draw a state afresh once in `stay` steps."""
    return np.eye(n_states) * (1 - 1 / stay) + 1 / (stay * n_states)


def _known_transitions(states: Labels, batch: Batch, n_states: int) -> Floats:
    """The moves between known neighbours, smoothed by the stay that fits the known states best."""
    rows = np.flatnonzero(states >= 0)
    known = states[rows].astype(np.intp)
    shares = np.bincount(known) / len(known)
    pairs = np.arange(0, len(rows) - 1, len(rows) // _MOST_PAIRS + 1)
    ends = batch.lengths.cumsum()  # no move leads from one sequence to the next
    pairs = pairs[rows[pairs + 1] < ends[ends.searchsorted(rows[pairs], side="right")]]
    before, after, gaps = known[pairs], known[pairs + 1], rows[pairs + 1] - rows[pairs]
    kept = (1 - 1 / _STAYS[:, None]) ** gaps
    fit = np.log(kept * (before == after) + (1 - kept) * shares[after]).sum(axis=1)
    counts = n_states * _sticky(n_states, _STAYS[fit.argmax()])
    np.add.at(counts, (before[gaps == 1], after[gaps == 1]), 1)
    counts /= counts.sum(axis=1, keepdims=True)
    return counts
