"""Where a search begins: models made from labellings of the rows.

A labelling is a guess at every row's state. Clusters of single rows find states that lie apart.
Clusters of windows of rows find states that overlap but last, or that differ only in spread.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast import _runtime
from hmmfast._inference import rows as _rows
from hmmfast._kernels.clusters import cluster, count_moves
from hmmfast._model.data import Sequences, ranges
from hmmfast._model.stack import Stack
from hmmfast._parts.arrays import Floats
from hmmfast._parts.lazy import scipy
from hmmfast.emissions._sample import Sample

Labellings = NDArray[np.int32]

#: The window and the features of each start in turn.
RECIPES = (
    (1, "levels"),
    (1, "levels"),
    (4, "levels"),
    (16, "both"),
    (8, "spreads"),
    (1, "both"),
    (64, "both"),
    (2, "levels"),
    (512, "spreads"),
    (1, "levels"),
    (4, "both"),
    (32, "levels"),
)
#: Beyond this many states, clusters are not matched to given transitions.
_MAX_MATCHED = 64
#: A sequence is segmented at this many places.
_TIME_CELLS = 100
#: With this many separate fits or more, the clusterings run on several threads.
_GROUPS_FOR_THREADS = 32


def _segment(cells: NDArray[np.intp], features: Floats, n_parts: int) -> NDArray[np.intp]:
    """Each row's part, for the runs of cells that leave the least sum of squares (Bellman)."""
    sums = np.array([np.bincount(cells + 1, own, _TIME_CELLS + 1) for own in (None, *features.T)])
    counts, sums = sums[0].cumsum(), sums[1:].cumsum(axis=1)
    products = np.einsum("fi,fj->ij", sums, sums)
    squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
    sizes = counts - counts[:, None]
    gains = np.where(sizes > 0, squares / np.maximum(sizes, 1), -np.inf)
    best, links = gains[0], []
    for _ in range(n_parts - 1):
        options = best[:, None] + gains
        best = options.max(axis=0)
        links.append(options.argmax(axis=0))
    cuts = [_TIME_CELLS]
    for link in reversed(links):
        cuts.insert(0, link[cuts[0]])
    return np.searchsorted(cuts[:-1], cells, side="right")


class Starts:
    """Makes starts for a model with NaN for what is not given, on each group of some data."""

    def __init__(
        self, template: Stack, data: Sequences, row_weight: float, guesses: bool = True
    ) -> None:
        self.template, self.data, self.n_states = template, data, template.chain.n_states
        self.bounds = data.row_bounds
        self.n_groups = len(self.bounds) - 1
        x = np.asarray(_rows.joined(data.batch), np.float64)
        self._samples = [Sample(x[:, f.columns], self.bounds) for f in template.emissions]
        self._given = [part.given() for part in template.parts]
        blank = template.each(lambda part: part.with_pseudo_counts(row_weight))
        if self.n_groups > 1:
            blank = blank.take(np.zeros(self.n_groups, np.intp))
        families = [f.measured(s) for f, s in zip(blank.emissions, self._samples, strict=True)]
        #: For each group, the model in which all the states are alike, but for what is given.
        self.pooled = Stack(
            blank.chain.measured(Sample(x[:, blank.chain.columns], self.bounds)).guessed(),
            [
                f if f.is_complete() or not guesses else f.guessed(s)
                for f, s in zip(families, self._samples, strict=True)
            ],
            np.arange(self.n_groups),
        )

    @cached_property
    def is_ordered(self) -> bool:
        """Whether the chain can't return to some states, as in a left-to-right model."""
        return not self.template.chain.is_irreducible()

    @cached_property
    def features(self) -> dict[str, Floats]:
        """What the rows are clustered by."""
        pairs = [f.features(s) for f, s in zip(self.pooled.emissions, self._samples, strict=True)]
        plain = [levels for levels, spreads in pairs if spreads is None]
        levels = [levels for levels, spreads in pairs if spreads is not None]
        blocks = [*levels, *plain, *(spreads for _, spreads in pairs if spreads is not None)]
        both = np.hstack(blocks) if len(blocks) > 1 else blocks[0]
        n_levels, n_plain = (sum(block.shape[1] for block in own) for own in (levels, plain))
        return {
            "levels": both[:, : n_levels + n_plain],
            "spreads": both[:, n_levels:],
            "both": both,
        }

    @property
    def has_given_locations(self) -> bool:
        """Whether the emissions that are given already say which state is which."""
        return any(
            given.get(next(iter(family.declared))) is True and family.tells_states_apart()
            for family, given in zip(self.template.emissions, self._given[1:], strict=True)
        )

    def propose(self, n_starts: int, seed: int) -> Stack:
        """`n_starts` starts for each group. The first is the same for every seed."""
        return self.from_labels(self.labellings(n_starts, seed), seed)

    def labellings(self, n_starts: int, seed: int, first: int = 0) -> Labellings:
        """(S, n) labels, from the `first` recipe on, with −1 for a row that is left out."""
        rng, n_states = np.random.default_rng(seed), self.n_states
        labels = np.empty((n_starts, self.data.n_rows), np.int32)
        seeds = [0x9E3779B97F4A7C15, *rng.integers(2**63, size=n_starts).tolist()][min(first, 1) :]
        if self.has_given_locations:
            return self._by_given_locations(labels)
        jobs = []
        for n, row in enumerate(labels, first):
            if self.is_ordered and n % 2:
                row[:] = self._by_time(rng, n // 2)
                continue
            window, kind = RECIPES[(n // 2 + 1 if self.is_ordered else n) % len(RECIPES)]
            # A variational bound can be highest with some states unused.
            spare = (n // 2) % n_states if self.template.chain.prunes and n % 2 else 0
            n_tries = 3 if n < 2 and n_states > 3 else 1
            points = self.features[kind], self.bounds
            jobs.append((*points, n_states - spare, window, seeds[n - first], n_tries, row))
        if self.n_groups < _GROUPS_FOR_THREADS:
            for job in jobs:
                cluster(*job)
        else:
            with ThreadPoolExecutor(_runtime.thread_count(self.data.n_threads)) as threads:
                list(threads.map(cluster, *zip(*jobs, strict=True)))
        if self.aligns:
            for *_, row in jobs:
                self.align(row, rng)
        if self.data.states is not None:
            self._follow_known_states(labels)
        return labels

    def _by_given_locations(self, labels: Labellings) -> Labellings:
        """Viterbi paths under the given emissions, with ever stickier transitions."""
        even = np.full((*self.pooled.chain.start.shape, self.n_states), 1 / self.n_states)
        for n, row in enumerate(labels):
            chain = self.pooled.chain
            if self.template.chain.lacks_moves():
                moves = even + (4.0 ** min(n, 8) - 1) * np.eye(self.n_states)
                chain = chain.replace(held=self._given[0]).started(moves)
            row[:] = Stack(chain, self.pooled.emissions, self.pooled.groups).decode(self.data)
        return labels

    def from_labels(self, labels: Labellings, seed: int) -> Stack:
        """A model for each group and each row of labels, by group. It keeps what is given."""
        n_starts = len(labels)
        groups, variants = np.divmod(np.arange(self.n_groups * n_starts), n_starts)
        stack = self.pooled.take(groups)
        chain = stack.chain
        if self.template.chain.lacks_moves():
            chain = chain.replace(held=self._given[0]).started(self.moves(labels))
            chain = chain.replace(held=stack.chain.held)
        elif chain.held.get("trans") is not True and n_starts > 2 and not self.has_given_locations:
            # Given stays that are far too short would undo the labels. The first start keeps them.
            others = variants.nonzero()[0]
            chain = chain.put(others, chain.started(self.moves(labels)).take(others))
        families = [
            f.replace(held=own) for f, own in zip(stack.emissions, self._given[1:], strict=True)
        ]
        is_open = [not family.is_complete() for family in self.template.emissions]
        n_steps = max(f.n_starting_steps * n for f, n in zip(families, is_open, strict=True))
        for step in range(n_steps):
            all_sums = Stack(chain, families, groups).collect(self.data, labels, variants)
            for n, (family, sums) in enumerate(zip(families, all_sums, strict=True)):
                if is_open[n] and step < family.n_starting_steps:
                    families[n] = family.started(sums, groups * n_starts, step)
                    if step == 0:
                        families[n] = families[n].diversified(self._samples[n], labels, seed)
        families = [
            f.replace(held=own.held) for f, own in zip(families, stack.emissions, strict=True)
        ]
        return Stack(chain, families, groups)

    def moves(self, labels: Labellings) -> Floats:
        """The (G · S, K, K) moves between adjacent rows' labels."""
        return count_moves(labels, self.data.lengths, self.bounds, self.n_states)

    # Which cluster is which state

    @cached_property
    def times(self) -> Floats:
        """How far along its sequence each row is, from 0 to 1."""
        lengths = self.data.lengths
        return (ranges(np.zeros_like(lengths), lengths) + 0.5) / lengths.repeat(lengths)

    @cached_property
    def _states_by_time(self) -> NDArray[np.intp]:
        """The states in the order in which the chain is expected to pass through them."""
        chain = self.pooled.chain
        sources, targets = chain.allowed().nonzero()
        if (sources <= targets).all():  # left to right, perhaps with skips
            return np.arange(self.n_states)
        is_new = chain.start[0] > 0
        if "start" not in self._given[0]:  # begin where the fewest moves lead in
            arrivals = np.bincount(targets[sources != targets], minlength=self.n_states)
            is_new = arrivals == arrivals.min()
        depths = np.full(self.n_states, self.n_states)
        for depth in range(self.n_states):
            depths[is_new] = depth
            is_new = np.bincount(targets, is_new[sources], self.n_states) * (depths > depth) > 0
            if not is_new.any():
                break
        return depths.argsort(kind="stable")

    def _by_time(self, rng: np.random.Generator, variant: int) -> Any:
        """Each sequence in K consecutive parts: equal ones, the most uniform ones, or any."""
        kind = {1: "both", 2: "levels", 3: "spreads"}.get(variant)
        if kind is None or self.n_states > _TIME_CELLS // 4:
            shares = rng.gamma(2, size=self.n_states) if variant else np.ones(self.n_states)
            parts = (shares.cumsum()[:-1] / shares.sum()).searchsorted(self.times)
        else:
            cells = np.split((self.times * _TIME_CELLS).astype(np.intp), self.bounds[1:-1])
            features = np.split(self.features[kind], self.bounds[1:-1])
            parts = np.concatenate(
                [_segment(*own, self.n_states) for own in zip(cells, features, strict=True)]
            )
        return self._states_by_time[parts]

    def align(self, labels: Labellings, rng: np.random.Generator) -> None:
        """Renumber one labelling's clusters to suit transitions that are given."""
        chain, n = self.template.chain, self.n_states
        seed = rng.integers(2**31)
        for group, own in enumerate(np.split(labels, self.bounds[1:-1])):
            names = np.arange(n)
            if self.is_ordered:
                times = self.times[self.bounds[group] : self.bounds[group + 1]]
                mean_times = np.bincount(own, times, n) / np.maximum(
                    np.bincount(own, minlength=n), 1
                )
                names[mean_times.argsort(kind="stable")] = self._states_by_time
            elif n <= _MAX_MATCHED:
                moves = np.bincount(own[:-1] * n + own[1:], minlength=n * n).reshape(n, n)
                allowed = chain.allowed()
                logs = np.log(
                    (allowed if type(allowed) is np.ndarray else allowed.toarray()) + 1e-6
                )
                options = {"maximize": True, "P0": "randomized", "rng": np.random.default_rng(seed)}
                names = scipy("optimize").quadratic_assignment(moves, logs, options=options).col_ind
            own[:] = names[own]

    @cached_property
    def aligns(self) -> bool:
        """Whether transitions are given that tell the states apart, so that `align` is needed."""
        return "trans" in self._given[0] and not self.template.chain.is_exchangeable()

    def _follow_known_states(self, labels: Labellings) -> None:
        """Name the clusters after the known states in them. Those alone make the first starts."""
        assert self.data.states is not None
        n, rows = self.n_states, np.flatnonzero(self.data.states >= 0)
        known = self.data.states[rows].astype(np.intp)
        is_named = np.bincount(known, minlength=n) > 0
        for start, own in enumerate(labels):
            overlaps = np.bincount(own[rows] * n + known, minlength=n * n).reshape(n, n)
            own[:] = scipy("optimize").linear_sum_assignment(overlaps, maximize=True)[1][own]
            if start < 2:
                own[is_named[own]] = -1
            own[rows] = known
