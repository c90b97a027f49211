"""The search for the best optimum: race many starts on a sample, and converge those that lead."""

import sys
import time
from typing import Any

import numpy as np

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._model.data import Data, Sequences, ranges
from hmmfast._model.em import Climb
from hmmfast._model.moves import N_MOVES, Moves
from hmmfast._model.stack import Stack
from hmmfast._model.starts import Labellings, Starts
from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import Mask
from hmmfast._parts.part import Indices

#: Starts that end this many nats behind the leader are converged too, up to so many of them.
_MARGIN, _MOST_FINALISTS = 2.0, 4
#: A start has finished its race when a cycle gains less than this.
_RACE_TOL = 0.05
#: A start is dropped unless so many more cycles like its last would bring it within the margin.
_PATIENCE = 10.0
#: Fewer sequences than this leave SIMD lanes empty, so the race cuts them into so many stretches.
_LANES, _SHORTEST_STRETCH = 8, 25
#: Up to this number of states, the leader's are split and merged.
_MOST_TO_REARRANGE = 64
_MOST_ROUNDS = 20
#: A search that ends in a collapse is run again from other starts, so many times in all.
_MOST_ATTEMPTS = 4
#: What a collapsed model is ranked by: behind every sound one, but ahead of an impossible one.
COLLAPSED = -1e15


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
        self._race_tol = _RACE_TOL
        self.climb: Climb | None = None

    def run(self, n_starts: int, seed: int, rearranges: bool) -> None:
        """Search. `climb` then holds the finalists."""
        self._run_once(n_starts, seed, rearranges)
        if n_starts == 1 or self._n_groups > 1 or self._is_partial:
            return
        # A leader can drift into a collapse too slowly for the race to show it.
        self._race_tol /= 100
        for attempt in range(1, _MOST_ATTEMPTS):
            assert self.climb is not None
            if not self.climb.collapsed[self.leaders()].any():
                break
            self._run_once(n_starts, seed + attempt, rearranges)

    def _run_once(self, n_starts: int, seed: int, rearranges: bool) -> None:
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
        if rearranges and self._n_iter > 3:
            stack = self._improve(stack, visits, ranks, is_finalist, self._count_rounds(race), seed)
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
        stack.chain = stack.chain.for_race(True, self._chain)
        if not self._frees_start():
            return stack
        even = np.full(stack.chain.start.shape, 1 / stack.chain.n_states)
        chain = stack.chain.replace(start=even, is_stationary=False)
        if self._has_many_starts and self._has_pseudo_start():
            chain.start_shares = self._weight * even[:1]
        else:
            chain.held = {**chain.held, "start": True}
        return Stack(chain, stack.emissions, stack.groups)

    def _converge(self, stack: Stack, visits: Floats, is_finalist: Mask) -> None:
        own = self._chain
        chain = stack.chain.replace(held=own.held, is_stationary=own.is_stationary)
        chain = chain.for_race(False, own).updated()
        if self._has_pseudo_start():
            shares = np.nan_to_num(visits) + 1e-9 * self._weight
            shares /= shares.sum(axis=1, keepdims=True)
            chain.start_shares = self._weight * shares
        stack = Stack(chain, stack.emissions, stack.groups)
        self.climb = Climb(stack, self._data, self._n_iter, self._tol * self._weight)
        self._compete(self.climb, is_finalist, "Converging")

    # The race

    def _race(self, stack: Stack, ahead: Floats | None = None) -> Climb:
        self.climb = Climb(stack, self._sample, self._n_iter, self._race_tol * self._weight)
        self._compete(self.climb, np.ones(len(stack), bool), "Searching", ahead)
        return self.climb

    def _ranks(self, climb: Climb) -> Floats:
        """The (G, S) merits, in nats of rows that weigh 1, with the collapsed behind."""
        ranks: Floats = climb.merit / self._weight + COLLAPSED * climb.collapsed.any(axis=1)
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
                is_active = self._distinct(climb, ranks, is_active & has_hope.ravel())
            climb.choose(is_active)
            if time.monotonic() > self._next_report:
                self._next_report = time.monotonic() + 0.5
                print(
                    f"{work}: iteration {climb.n_done.max()}, {len(climb.active)} starts running, "
                    f"the best at {climb.merit.max():.3f}",
                    file=sys.stderr,
                )

    def _sizes(self, climb: Climb, groups: Indices) -> Floats:
        """The (K, G, S) roots of the states' rows, which vary alike at any size, smallest first."""
        visits = climb.visits.reshape(self._n_groups, -1, self._chain.n_states)[groups]
        return np.sqrt(np.sort(visits).transpose(2, 0, 1).copy() / self._weight)

    def _distinct(self, climb: Climb, ranks: Floats, is_asked: Mask) -> Mask:
        """Which of these starts are not close behind another with states of the same sizes."""
        is_distinct = is_asked.reshape(ranks.shape).copy()
        groups = np.flatnonzero(is_distinct.any(axis=1))
        sizes, gains = self._sizes(climb, groups), climb.gain.reshape(ranks.shape)[groups]
        is_alike = (np.abs(sizes[..., None] - sizes[:, :, None]) < 0.25).all(axis=0)
        behind = ranks[groups, None] - ranks[groups, :, None]
        reach = 2 * np.abs(gains) / self._weight + _RACE_TOL
        is_later = np.tri(ranks.shape[1], k=-1, dtype=bool)
        is_behind = ((behind > 0) | ((behind == 0) & is_later)) & (behind <= reach[..., None])
        is_distinct[groups] &= ~(is_alike & is_behind).any(axis=2)
        return is_distinct.ravel()

    def _finalists(self, race: Climb) -> Mask:
        ranks = self._ranks(race)
        is_near = ranks >= ranks.max(axis=1, keepdims=True) - _MARGIN
        is_distinct = self._distinct(race, ranks, is_near.ravel())
        ranks = np.where(is_distinct.reshape(ranks.shape), ranks, np.nan)
        places = (-ranks).argsort(axis=1, kind="stable").argsort(axis=1)
        most = 1 if self._is_partial else _MOST_FINALISTS
        is_finalist: Mask = ((places == 0) | ((places < most) & (ranks == ranks))).ravel()
        return is_finalist

    def _count_rounds(self, race: Climb) -> Indices:
        """For each group, how many rounds may fail to improve its leader before the search ends.

        Starts that reach the leader by themselves show that there are few optima to look through.
        """
        ranks, n_states = self._ranks(race), self._chain.n_states
        sizes = self._sizes(race, groups := np.arange(len(ranks)))
        leaders = sizes[:, groups, ranks.argmax(axis=1), None]
        hopes = ranks + 3 * np.maximum(race.gain, 0).reshape(ranks.shape) / self._weight
        agrees = (hopes >= ranks.max(axis=1, keepdims=True) - 1) & (
            np.abs(sizes - leaders).max(axis=0) < 0.6
        )
        n_agreeing = agrees.sum(axis=1)
        is_intricate = n_states > 3 or self._chain.prunes or self._has_components
        rounds = np.where(n_agreeing > 2, 0, np.where(n_agreeing > 1, 1, 3))
        return np.maximum(rounds, is_intricate) * (
            1 < n_states * (1 + self._has_components) <= _MOST_TO_REARRANGE
        )

    @property
    def _has_components(self) -> bool:
        return any(family.has_components for family in self._starts.template.emissions)

    def _improve(
        self,
        stack: Stack,
        visits: Floats,
        ranks: Floats,
        is_finalist: Mask,
        n_rounds: Indices,
        seed: int,
    ) -> Stack:
        """Race each leader's rearrangements, and new starts, against it. Updates the arrays."""
        size, rng = len(stack) // self._n_groups, np.random.default_rng(seed)
        leaders = np.arange(self._n_groups) * size + ranks.reshape(-1, size).argmax(axis=1)
        n_failed = np.where(np.isfinite(ranks[leaders]), 0, n_rounds)
        for number in range(_MOST_ROUNDS):
            if not len(groups := np.flatnonzero(n_failed < n_rounds)):
                break
            search = self if len(groups) == self._n_groups else self._of_groups(groups)
            best, ahead = stack.take(leaders[groups]), ranks[leaders[groups]]
            best.groups = np.arange(len(groups))
            race = search._challenge(
                best, ahead, n_failed[groups], number, int(rng.integers(2**62))
            )
            found = search._ranks(race)
            gains = found.max(axis=1) - ahead
            n_failed[groups] = np.where(gains > _MARGIN / 2, 0, n_failed[groups] + 1)
            if (is_better := gains > _RACE_TOL).any():
                improved = leaders[groups[is_better]]
                winners = (best.groups * found.shape[1] + found.argmax(axis=1))[is_better]
                stack = stack.put(improved, race.stack.take(winners))
                visits[improved], ranks[improved] = race.visits[winners], found.ravel()[winners]
                is_finalist &= ranks >= ranks[leaders].repeat(size) - _MARGIN
        return stack

    def _of_groups(self, groups: Indices) -> "Search":
        """The same search, for some of the separate fits."""
        data = self._whole.of_groups(groups)
        starts = Starts(self._starts.template, data, self._weight)
        return Search(starts, data, data, self._n_iter, self._tol, verbose=False)

    def _challenge(
        self, best: Stack, ahead: Floats, n_failed: Indices, number: int, seed: int
    ) -> Climb:
        """One round: the race of each group's rivals to its leader, whose rank is `ahead`."""
        labels = self._rival_labels(best, n_failed, number, seed)
        rivals = self._for_race(self._starts.from_labels(labels, seed))
        rivals = best.take(rivals.groups).put(np.arange(len(rivals)), rivals)  # with its priors
        race = Climb(rivals, self._sample, self._n_iter, self._race_tol * self._weight)
        self._compete(race, np.ones(len(rivals), bool), "Searching", ahead)
        return race

    def _rival_labels(self, best: Stack, n_failed: Indices, number: int, seed: int) -> Labellings:
        starts, n_states = self._starts, self._chain.n_states
        n_moves = N_MOVES * (n_states > 2 or self._chain.prunes)
        n_fresh = max(4, 8 - n_moves)
        labels = np.empty((n_moves + 2 * self._has_components, starts.data.n_rows), np.int32)
        labels[:] = path = best.decode(starts.data)  # as it is, it gets new components
        for group in range(self._n_groups if n_moves else 0):
            rows = slice(*starts.bounds[group : group + 2])
            features = {kind: own[rows] for kind, own in starts.features.items()}
            moves = Moves(
                path[rows],
                n_states,
                features,
                starts.times[rows] if starts.is_ordered else None,
                seed,
            )
            for n in range(n_moves):
                prunes = self._chain.prunes and n % 2
                rank = n + N_MOVES * n_failed[group]
                labels[n, rows] = moves.prune(rank // 2) if prunes else moves.swap(rank)
        for row in labels:
            starts.align(row, np.random.default_rng(seed))
        return np.vstack([labels, starts.labellings(n_fresh, seed, 12 + number * n_fresh)])

    def leaders(self) -> Indices:
        """Each group's best model in `climb`."""
        assert self.climb is not None
        ranks = self._ranks(self.climb)
        leaders: Indices = np.arange(len(ranks)) * ranks.shape[1] + ranks.argmax(axis=1)
        return leaders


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
