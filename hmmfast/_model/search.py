"""The search for the best optimum of EM.

A *start* is a set of initial parameters. In the *race*, many starts take EM steps side by side on a
sample of the data, and those that can't catch up with the leader are dropped. The leader's states
are then split and merged. The *finalists*, which end close to the best, are run to convergence on
all the data. A *group* is one of several data sets that are fitted separately, as in `fit_each`.
"""

import sys
import time
from typing import Any

import numpy as np

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._model.data import Data, Sequences, ranges
from hmmfast._model.em import AcceleratedEM
from hmmfast._model.moves import N_MOVES, Moves
from hmmfast._model.stack import LONGEST_WHOLE, Stack
from hmmfast._model.starts import Labellings, Starts
from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import Mask
from hmmfast._parts.part import Indices

#: Starts that end within this many nats of the leader are finalists too, up to this number.
_CLOSE, _MAX_FINALISTS = 2.0, 4
#: A start has finished its race when a cycle gains less than this.
_RACE_TOL = 0.05
#: A start is dropped unless this many more cycles like its last would bring it within `_CLOSE`.
_PATIENCE = 10.0
#: Fewer sequences than `_LANES` leave SIMD lanes empty, so the race cuts them into stretches.
_LANES, _SHORTEST_STRETCH = 8, 25
#: Up to this number of states, the leader's are split and merged.
_MAX_REARRANGED_STATES = 64
_MAX_ROUNDS = 20
#: A search that ends in a collapse is run again from other starts, this many times in all.
_MAX_ATTEMPTS = 4
#: Added to a collapsed model's score: it is behind every sound one, but ahead of an impossible one.
COLLAPSED = -1e15


def count_sample_rows(n_columns: int) -> int:
    """The most rows that the starts race on: more if each has fewer columns."""
    return max(min(2**18 // n_columns, 2**16), 2**14)


def count_starts(n_states: int) -> int:
    """What ``n_init="auto"`` stands for."""
    return 1 if n_states == 1 else 12 if n_states <= 32 else 4 if n_states <= 256 else 1


def is_worth_cutting(n_rows: int, n_sequences: int) -> bool:
    """Whether the race runs on stretches of the sequences."""
    return n_sequences < _LANES and n_rows >= _LANES * _SHORTEST_STRETCH


class Search:
    """Finds the best model for each group of the data. `leaders` gives the best so far."""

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
        self.runs: AcceleratedEM | None = None

    def run(self, n_starts: int, seed: int, rearranges: bool) -> None:
        """Search. `runs` then holds the finalists."""
        self._run_once(n_starts, seed, rearranges)
        if n_starts == 1 or self._n_groups > 1 or self._is_partial:
            return
        # A leader can drift into a collapse too slowly for the race to show it.
        self._race_tol /= 100
        for attempt in range(1, _MAX_ATTEMPTS):
            assert self.runs is not None
            if not self.runs.collapsed[self.leaders()].any():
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
        stack, visits, standings = race.stack, race.visits, self._standings(race).ravel()
        is_finalist = self._finalists(race)
        if rearranges and self._n_iter > 3 and (n_rounds := self._count_rounds(race)).any():
            stack = self._improve(stack, visits, standings, is_finalist, n_rounds, seed)
        if not self._has_many_starts and self._frees_start():
            stack.chain = stack.chain.replace(start=self._chain.take(stack.groups).start)
        self._converge(stack, visits, is_finalist)

    # The first state's distribution, which one sequence or its stretches can't estimate

    def _has_pseudo_start(self) -> bool:
        chain = self._starts.template.chain
        return chain.wants_pseudo_start and chain.held.get("start") is not True

    def _frees_start(self) -> bool:
        """Whether the race replaces the model's distribution of the first state."""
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
            shares = np.fmax(visits, 0) + 1e-9 * self._weight
            shares /= shares.sum(axis=1, keepdims=True)
            chain.start_shares = self._weight * shares
        stack = Stack(chain, stack.emissions, stack.groups)
        self.runs = AcceleratedEM(stack, self._data, self._n_iter, self._tol * self._weight)
        self._compete(self.runs, is_finalist, "Converging")

    # The race

    def _race(self, stack: Stack) -> AcceleratedEM:
        self.runs = AcceleratedEM(stack, self._sample, self._n_iter, self._race_tol * self._weight)
        self._compete(self.runs, np.ones(len(stack), bool), "Searching")
        return self.runs

    def _standings(self, runs: AcceleratedEM) -> Floats:
        """The (G, S) scores, in nats for rows of weight 1. Collapsed models come last."""
        standings: Floats = runs.scores / self._weight + COLLAPSED * runs.collapsed
        return standings.reshape(self._n_groups, -1)

    def _compete(self, runs: AcceleratedEM, is_entered: Mask, work: str, ahead: Any = None) -> None:
        """Run the starts that may yet win. One that was dropped returns if the leader collapses."""
        is_contested = np.count_nonzero(is_entered) > self._n_groups
        runs.choose(is_entered & runs.is_open)
        while len(runs.active):
            runs.cycle()
            is_active = is_entered & runs.is_open
            if is_contested and np.count_nonzero(is_active):
                standings = self._standings(runs)
                gains = runs.gain.reshape(standings.shape) / self._weight
                lead = standings.max(axis=1, keepdims=True)
                if ahead is not None:
                    lead = np.maximum(lead, ahead[:, None] + _CLOSE)
                can_catch_up = standings + _PATIENCE * gains >= lead - _CLOSE
                if self._n_groups > 1:  # where no start has moved, none can return
                    moved = np.bincount(runs.active // standings.shape[1], minlength=len(lead))
                    can_catch_up[moved == 0] = False
                is_active = self._distinct(runs, standings, is_active & can_catch_up.ravel())
            runs.choose(is_active)
            if time.monotonic() > self._next_report:
                self._next_report = time.monotonic() + 0.5
                print(
                    f"{work}: iteration {runs.n_done.max()}, {len(runs.active)} starts running, "
                    f"the best at {runs.scores.max():.3f}",
                    file=sys.stderr,
                )

    def _distinct(self, runs: AcceleratedEM, standings: Floats, is_asked: Mask) -> Mask:
        """Which of these starts are not close behind another with states of the same sizes."""
        size, is_distinct = standings.shape[1], is_asked.copy()
        if not len(asked := is_asked.nonzero()[0][:, None]):
            return is_distinct
        others = asked // size * size + np.arange(size)
        behind = standings.take(others) - standings.take(asked)
        reach = 2 * np.abs(runs.gain.take(asked)) / self._weight + _RACE_TOL
        is_behind = np.where(others < asked, behind >= 0, behind > 0) & (behind <= reach)
        if len(followers := asked.take(is_behind.nonzero()[0])):
            apart = np.abs(runs.sizes.take(followers, 1) - runs.sizes.take(others[is_behind], 1))
            is_distinct[followers[apart.max(axis=0) < 0.25]] = False
        return is_distinct

    def _finalists(self, race: AcceleratedEM) -> Mask:
        standings = self._standings(race)
        is_near = standings >= standings.max(axis=1, keepdims=True) - _CLOSE
        is_distinct = self._distinct(race, standings, is_near.ravel())
        standings = np.where(is_distinct.reshape(standings.shape), standings, np.nan)
        places = (-standings).argsort(axis=1, kind="stable").argsort(axis=1)
        most = 1 if self._is_partial else _MAX_FINALISTS
        is_finalist: Mask = ((places == 0) | ((places < most) & (standings == standings))).ravel()
        return is_finalist

    def _count_rounds(self, race: AcceleratedEM) -> Indices:
        """For each group, how many rounds may fail to improve its leader before the search ends.

        Starts that reach the leader by themselves show that there are few optima to look through.
        """
        standings, n_states = self._standings(race), self._chain.n_states
        sizes = race.sizes.reshape(-1, *standings.shape)
        leaders = sizes[:, np.arange(len(standings)), standings.argmax(axis=1), None]
        projected = standings + 3 * np.maximum(race.gain, 0).reshape(standings.shape) / self._weight
        agrees = (projected >= standings.max(axis=1, keepdims=True) - 1) & (
            np.abs(sizes - leaders).max(axis=0) < 0.6
        )
        n_agreeing = agrees.sum(axis=1)
        is_hard = n_states > 3 or self._chain.prunes or self._has_components
        rounds = np.where(n_agreeing > 2, 0, np.where(n_agreeing > 1, 1, 3))
        n_units = 2 * n_states if self._has_components else n_states
        if not 1 < n_units <= _MAX_REARRANGED_STATES:
            return np.zeros_like(rounds)
        return np.maximum(rounds, 1) if is_hard else rounds

    @property
    def _has_components(self) -> bool:
        return any(family.has_components for family in self._starts.template.emissions)

    def _improve(
        self,
        stack: Stack,
        visits: Floats,
        standings: Floats,
        is_finalist: Mask,
        n_rounds: Indices,
        seed: int,
    ) -> Stack:
        """Race each leader's rearrangements, and new starts, against it. Updates the arrays."""
        size, rng = len(stack) // self._n_groups, np.random.default_rng(seed)
        leaders = np.arange(self._n_groups) * size + standings.reshape(-1, size).argmax(axis=1)
        n_failed = np.where(np.isfinite(standings[leaders]), 0, n_rounds)
        for number in range(_MAX_ROUNDS):
            if not len(groups := np.flatnonzero(n_failed < n_rounds)):
                break
            search = self if len(groups) == self._n_groups else self._of_groups(groups)
            best, ahead = stack.take(leaders[groups]), standings[leaders[groups]]
            best.groups = np.arange(len(groups))
            race = search._challenge(
                best, ahead, n_failed[groups], number, int(rng.integers(2**62))
            )
            found = search._standings(race)
            gains = found.max(axis=1) - ahead
            n_failed[groups] = np.where(gains > _CLOSE / 2, 0, n_failed[groups] + 1)
            if (is_better := gains > _RACE_TOL).any():
                improved = leaders[groups[is_better]]
                winners = (best.groups * found.shape[1] + found.argmax(axis=1))[is_better]
                stack = stack.put(improved, race.stack.take(winners))
                visits[improved], standings[improved] = race.visits[winners], found.ravel()[winners]
                is_finalist &= standings >= standings[leaders].repeat(size) - _CLOSE
        return stack

    def _of_groups(self, groups: Indices) -> "Search":
        """The same search, for some of the separate fits."""
        data = self._whole.of_groups(groups)
        starts = Starts(self._starts.template, data, self._weight)
        return Search(starts, data, data, self._n_iter, self._tol, verbose=False)

    def _challenge(
        self, best: Stack, ahead: Floats, n_failed: Indices, number: int, seed: int
    ) -> AcceleratedEM:
        """One round: the race of each group's rivals to its leader, whose score is `ahead`."""
        labels = self._rival_labels(best, n_failed, number, seed)
        rivals = self._for_race(self._starts.from_labels(labels, seed))
        rivals = best.take(rivals.groups).put(np.arange(len(rivals)), rivals)  # with its priors
        race = AcceleratedEM(rivals, self._sample, self._n_iter, self._race_tol * self._weight)
        self._compete(race, np.ones(len(rivals), bool), "Searching", ahead)
        return race

    def _rival_labels(self, best: Stack, n_failed: Indices, number: int, seed: int) -> Labellings:
        starts, n_states = self._starts, self._chain.n_states
        n_moves = N_MOVES if n_states > 2 or self._chain.prunes else 0
        n_fresh = max(4, 8 - n_moves)
        n_copies = 2 if self._has_components else 0  # of the path, to get new mixture components
        labels = np.empty((n_moves + n_copies, starts.data.n_rows), np.int32)
        labels[:] = path = best.decode(starts.data)
        if n_moves:
            for group in range(self._n_groups):
                rows = slice(*starts.bounds[group : group + 2])
                features = {kind: own[rows] for kind, own in starts.features.items()}
                times = starts.times[rows] if starts.is_ordered else None
                moves = Moves(path[rows], n_states, features, times, seed)
                for n in range(n_moves):
                    prunes = self._chain.prunes and n % 2
                    rank = n + N_MOVES * n_failed[group]
                    labels[n, rows] = moves.prune(rank // 2) if prunes else moves.swap(rank)
        if starts.aligns:
            for row in labels:
                starts.align(row, np.random.default_rng(seed))
        return np.vstack([labels, starts.labellings(n_fresh, seed, 12 + number * n_fresh)])

    def leaders(self) -> Indices:
        """Each group's best model in `runs`."""
        assert self.runs is not None
        standings = self._standings(self.runs)
        leaders: Indices = np.arange(len(standings)) * standings.shape[1] + standings.argmax(axis=1)
        return leaders


def _cut(data: Sequences) -> Sequences:
    """With the sequences of each group cut into stretches, if they are few."""
    lengths, n_groups = data.lengths, 1 if data.spans is None else len(data.spans)
    if len(lengths) >= _LANES * n_groups:
        return data
    totals = np.diff(data.row_bounds).repeat(len(lengths) // n_groups)
    # Whole packs, of stretches that run in a stack even if rounding makes them half as long again.
    n_stretches = _LANES * -(-3 * totals // (2 * _LANES * LONGEST_WHOLE))
    counts = np.maximum((2 * n_stretches * lengths + totals) // (2 * totals), 1)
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
