"""The search for the best optimum: race many starts on a sample, and converge those that lead."""

import sys
import time
from typing import Any

import numpy as np

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._model import moves
from hmmfast._model.data import Data, Sequences, ranges
from hmmfast._model.em import Climb
from hmmfast._model.stack import Stack
from hmmfast._model.starts import Starts
from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import Mask
from hmmfast._parts.part import Indices

#: Starts that end this many nats behind the leader are converged too, up to so many of them.
_MARGIN, _MOST_FINALISTS = 2.0, 4
#: A start has finished its race when a cycle gains less than this.
_RACE_TOL = 0.05
#: A start is dropped unless so many more cycles like its last would bring it within the margin.
_PATIENCE = 5.0
#: Fewer sequences than this leave SIMD lanes empty, so the race cuts them into so many stretches.
_LANES, _SHORTEST_STRETCH = 8, 60
#: Between these numbers of states, the leader's are split and merged.
_FEWEST_TO_REARRANGE, _MOST_TO_REARRANGE = 4, 64
_MOST_ROUNDS = 20
#: What a collapsed model is ranked by: behind every sound one, but ahead of an impossible one.
_COLLAPSED = -1e15


def count_sample_rows(n_columns: int) -> int:
    """The most rows that the starts race on. A row of one column, such as a symbol, says least."""
    return max(min(2**18 // n_columns, 2**16), 2**14)


def count_starts(n_states: int) -> int:
    """What ``n_init="auto"`` stands for."""
    return 1 if n_states == 1 else 12 if n_states <= 32 else 4 if n_states <= 256 else 1


def is_worth_cutting(n_rows: int, n_sequences: int) -> bool:
    """Whether the race runs on stretches of the sequences."""
    return n_sequences < _LANES and n_rows >= _LANES * _SHORTEST_STRETCH


class Search:
    """Finds the best model for each group of the data. Until it has, `leaders` gives its best."""

    def __init__(
        self, starts: Starts, sample: Sequences, data: Data, n_iter: int, tol: float, verbose: bool
    ) -> None:
        self._starts, self._data, self._n_iter, self._tol = starts, data, n_iter, tol
        self._weight, self._n_groups = data.row_weight, starts.n_groups
        self._next_report = time.monotonic() + 0.5 if verbose else np.inf
        self._chain = starts.pooled.chain
        self._is_partial = sample.n_rows < data.n_rows
        n_sequences = len(sample.lengths) // self._n_groups
        self._is_cut = starts.template.chain.is_irreducible() and (
            self._is_partial or is_worth_cutting(sample.n_rows // self._n_groups, n_sequences)
        )
        self._whole, self._sample = sample, _cut(sample) if self._is_cut else sample
        self._has_many_starts = n_sequences > 1 and not self._is_cut
        self.climb: Climb | None = None

    def run(self, n_starts: int, seed: int, rearranges: bool) -> None:
        """Search. `climb` then holds the finalists."""
        stack = self._starts.propose(max(n_starts, 2), seed)
        if n_starts == 1:  # the one that varies with the seed
            stack = stack.take(np.arange(1, len(stack), 2))
            visits = np.ones(stack.chain.start.shape)
            if self._n_iter and self._has_pseudo_start():
                visits = stack.visits(stack.expect(self._whole))
            self._converge(stack, visits, np.ones(len(stack), bool))
            return
        race = self._race(self._for_race(stack))
        stack, visits, ranks = race.stack, race.visits, self._ranks(race).ravel()
        is_finalist = self._finalists(race)
        n_states = self._chain.n_states
        if (
            rearranges
            and self._n_iter > 3
            and _FEWEST_TO_REARRANGE <= n_states + 2 * self._chain.prunes <= _MOST_TO_REARRANGE
        ):
            stack = self._rearrange(stack, visits, ranks, is_finalist, seed)
        if not self._has_many_starts and self._frees_start():
            stack.chain = stack.chain.replace(start=self._chain.take(stack.groups).start)
        self._converge(stack, visits, is_finalist)

    # The start, which one sequence or its stretches can't tell

    def _has_pseudo_start(self) -> bool:
        chain = self._starts.template.chain
        return chain.wants_pseudo_start and chain.held.get("start") is not True

    def _frees_start(self) -> bool:
        """Whether the race is run with another start than the model's."""
        return self._is_cut or self._chain.is_stationary or self._has_pseudo_start()

    def _for_race(self, stack: Stack) -> Stack:
        if not self._frees_start():
            return stack
        even = np.full(stack.chain.start.shape, 1 / stack.chain.n_states)
        chain = stack.chain.replace(start=even, is_stationary=False, may_overshoot=False)
        if self._has_many_starts and self._has_pseudo_start():
            chain.start_shares = self._weight * even[:1]
        else:
            chain.held = {**chain.held, "start": True}
        return Stack(chain, stack.emissions, stack.groups)

    def _converge(self, stack: Stack, visits: Floats, is_finalist: Mask) -> None:
        own = self._chain
        chain = stack.chain.replace(
            held=own.held, is_stationary=own.is_stationary, may_overshoot=own.may_overshoot
        ).updated()
        if self._has_pseudo_start():
            shares = np.nan_to_num(visits) + 1e-9 * self._weight
            shares /= shares.sum(axis=1, keepdims=True)
            chain.start_shares = self._weight * shares
        stack = Stack(chain, stack.emissions, stack.groups)
        self.climb = Climb(stack, self._data, self._n_iter, self._tol * self._weight)
        self._compete(self.climb, is_finalist, "Converging")

    # The race

    def _race(self, stack: Stack, ahead: Floats | None = None) -> Climb:
        self.climb = Climb(stack, self._sample, self._n_iter, _RACE_TOL * self._weight)
        self._compete(self.climb, np.ones(len(stack), bool), "Searching", ahead)
        return self.climb

    def _ranks(self, climb: Climb) -> Floats:
        """The (G, S) merits, in nats of rows that weigh 1, with the collapsed behind."""
        ranks: Floats = climb.merit / self._weight + _COLLAPSED * climb.collapsed.any(axis=1)
        return ranks.reshape(self._n_groups, -1)

    def _compete(self, climb: Climb, is_entered: Mask, work: str, ahead: Any = None) -> None:
        """Run the starts that may yet win. One that was dropped returns if the leader collapses."""
        climb.choose(is_entered & climb.is_open)
        while len(climb.active):
            climb.cycle()
            is_active = is_entered & climb.is_open
            if np.count_nonzero(is_entered) > self._n_groups and is_active.any():
                ranks = self._ranks(climb)
                gains = climb.gain.reshape(ranks.shape) / self._weight
                lead = ranks.max(axis=1, keepdims=True)
                if ahead is not None:
                    lead = np.maximum(lead, ahead[:, None] + _MARGIN)
                has_hope = ranks + _PATIENCE * gains >= lead - _MARGIN
                is_active &= (has_hope & ~self._is_duplicate(climb, ranks)).ravel()
            climb.choose(is_active)
            if time.monotonic() > self._next_report:
                self._next_report = time.monotonic() + 0.5
                print(
                    f"{work}: iteration {climb.n_done.max()}, {len(climb.active)} starts running, "
                    f"the best at {climb.merit.max():.3f}",
                    file=sys.stderr,
                )

    def _is_duplicate(self, climb: Climb, ranks: Floats) -> Mask:
        """Which starts are close behind another, with states of the same sizes."""
        sizes = np.sqrt(np.sort(climb.visits, axis=1) / self._weight).reshape(*ranks.shape, -1)
        is_alike = np.abs(sizes[:, :, None] - sizes[:, None]).max(axis=3) < 0.25
        behind = ranks[:, None] - ranks[:, :, None]
        reach = 2 * np.abs(climb.gain.reshape(ranks.shape)) / self._weight + _RACE_TOL
        is_later = np.tri(ranks.shape[1], k=-1, dtype=bool)
        is_behind = ((behind > 0) | ((behind == 0) & is_later)) & (behind <= reach[..., None])
        found: Mask = (is_alike & is_behind).any(axis=2)
        return found

    def _finalists(self, race: Climb) -> Mask:
        ranks = self._ranks(race)
        is_near = ranks >= ranks.max(axis=1, keepdims=True) - _MARGIN
        ranks = np.where(is_near & ~self._is_duplicate(race, ranks), ranks, np.nan)
        places = (-ranks).argsort(axis=1, kind="stable").argsort(axis=1)
        most = 1 if self._is_partial else _MOST_FINALISTS
        return ((places == 0) | ((places < most) & (ranks == ranks))).ravel()

    def _rearrange(
        self, stack: Stack, visits: Floats, ranks: Floats, is_finalist: Mask, seed: int
    ) -> Stack:
        """Replace each leader for as long as splits and merges improve it. Updates the arrays."""
        starts, n_groups = self._starts, self._n_groups
        size, groups = len(stack) // n_groups, np.arange(n_groups)
        leaders = groups * size + ranks.reshape(n_groups, -1).argmax(axis=1)
        is_open, rng = np.isfinite(ranks[leaders]), np.random.default_rng(seed)
        labels = np.zeros((moves.N_MOVES, starts.data.n_rows), np.int32)
        for _ in range(_MOST_ROUNDS):
            best = stack.take(leaders)
            path, (split_seed, align_seed) = best.decode(starts.data), rng.integers(2**63, size=2)
            for group in is_open.nonzero()[0]:
                rows = slice(*starts.bounds[group : group + 2])
                features = {kind: own[rows] for kind, own in starts.features.items()}
                n_states, prunes = self._chain.n_states, self._chain.prunes
                moves.rearrange(path[rows], n_states, features, split_seed, prunes, labels[:, rows])
            for row in labels:
                starts.align(row, np.random.default_rng(align_seed))
            rivals = self._for_race(starts.from_labels(labels, rng))
            rivals = best.take(rivals.groups).put(np.arange(len(rivals)), rivals)
            race = Climb(rivals, self._sample, self._n_iter, _RACE_TOL * self._weight)
            self._compete(race, is_open.repeat(moves.N_MOVES), "Searching", ranks[leaders])
            found = self._ranks(race)
            winners = groups * moves.N_MOVES + found.argmax(axis=1)
            gains = found.max(axis=1) - ranks[leaders]
            is_open &= gains > 10 * _RACE_TOL
            if not is_open.any():
                break
            improved, winners = leaders[is_open], winners[is_open]
            stack = stack.put(improved, race.stack.take(winners))
            visits[improved], ranks[improved] = race.visits[winners], found.ravel()[winners]
            is_finalist &= ranks >= ranks[leaders].repeat(size) - _MARGIN
        return stack

    def leaders(self) -> Indices:
        """Each group's best model in `climb`."""
        assert self.climb is not None
        ranks = self._ranks(self.climb)
        return np.arange(len(ranks)) * ranks.shape[1] + ranks.argmax(axis=1)


def _cut(data: Sequences) -> Sequences:
    """With the sequences of each group cut into stretches, if they are few."""
    lengths, n_groups = data.lengths, 1 if data.spans is None else len(data.spans)
    if len(lengths) >= _LANES * n_groups:
        return data
    totals = np.diff(data.row_bounds).repeat(len(lengths) // n_groups)
    counts = np.maximum((2 * _LANES * lengths + totals) // (2 * totals), 1)
    number, parts, whole = (
        ranges(np.zeros_like(counts), counts),
        counts.repeat(counts),
        lengths.repeat(counts),
    )
    batch = Batch(_rows.joined(data.batch), (number + 1) * whole // parts - number * whole // parts)
    spans = None
    if data.spans is not None:
        spans = data.spans.copy()
        spans[:, :2] = np.append(0, counts.cumsum())[spans[:, :2]]
    weights = None if data.weights is None else data.weights.repeat(counts)
    return Sequences(batch, data.states, weights, data.n_threads, spans)
