"""Split and merge: the way out of an optimum with two states for one, and one for two.

The moves are ranked on a path of states, by the likelihood of that path together with rough
Gaussians on the rows' features. EM then decides.
"""

import itertools

import numpy as np

from hmmfast._kernels.clusters import cluster
from hmmfast._model.data import Integers
from hmmfast._model.starts import Labellings
from hmmfast._parts.arrays import Floats

#: The window and the features by which a state is split in two.
_SPLITS = ((1, "levels"), (8, "both"))
#: Which merge goes with which split, by rank, round by round. -1 is for all that promise to gain.
_PAIRS = (
    *((0, 0), (-1, -1), (0, 1), (1, 0), (0, 2), (2, 1)),
    *((1, 1), (2, 0), (0, 3), (3, 0), (1, 2), (0, 4)),
    *((3, 1), (4, 0), (2, 2), (0, 5), (1, 3), (5, 2)),
)
N_MOVES = 6


def _x_log_x(x: Floats) -> Floats:
    return x * np.log(np.maximum(x, 1e-300))


def _moments(features: Floats, labels: Integers, n: int) -> Floats:
    """The (n, 1 + 2F) count, sums and sums of squares of each label's rows."""
    columns = [None, *features.T, *(features * features).T]
    return np.transpose([np.bincount(labels, column, n) for column in columns])


def _fit(moments: Floats) -> Floats:
    """The log-likelihood of rows under their own Gaussian, up to a constant per row."""
    count = np.maximum(moments[..., :1], 1)
    sums, squares = np.split(moments[..., 1:], 2, axis=-1)
    variances = (np.maximum(squares - sums * sums / count, 0) + 1e-2) / count
    fits: Floats = -moments[..., 0] / 2 * np.log(variances).sum(axis=-1)
    return fits


def _merges(path: Integers, moments: Floats) -> list[tuple[float, int, int]]:
    """Each pair of states with what merging them would gain, best first."""
    n = len(moments)
    moves = np.bincount(path[:-1] * n + path[1:], minlength=n * n).reshape(n, n) * 1.0
    own = _fit(moments)
    gains = _fit(moments[:, None] + moments) - own[:, None] - own
    for counts, sign in (moves, 1), (moves.T, 1), (moves.sum(axis=1, keepdims=True), -1):
        alone = _x_log_x(counts).sum(axis=1)
        gains += sign * (_x_log_x(counts[:, None] + counts).sum(axis=2) - alone[:, None] - alone)
    # The moves within the pair have been merged by row and by column, but not with each other.
    stays, leaving, arriving = (
        moves.diagonal(),
        moves.diagonal()[:, None] + moves,
        moves.diagonal() + moves,
    )
    gains += _x_log_x(leaving + leaving.T) + _x_log_x(stays)[:, None] + _x_log_x(stays)
    gains += _x_log_x(moves) + _x_log_x(moves.T)
    gains -= _x_log_x(leaving) + _x_log_x(leaving.T) + _x_log_x(arriving) + _x_log_x(arriving.T)
    left, right = np.triu_indices(n, 1)
    return sorted(zip(gains[left, right].tolist(), left.tolist(), right.tolist(), strict=True))[
        ::-1
    ]


def _halves_in_time(path: Integers, features: Floats, bounds: Integers) -> Labellings:
    """For rows sorted by state and then by time: 1 after the cut that parts each state best."""
    halves = np.zeros(len(path), np.int32)
    for first, stop in itertools.pairwise(bounds.tolist()):
        if (size := stop - first) > 1:
            sums = (features[first:stop] - features[first:stop].mean(axis=0)).cumsum(axis=0)[:-1]
            before = np.arange(1, size)
            halves[first + 1 + ((sums**2).sum(axis=1) / (before * (size - before))).argmax() : stop] = 1
    return halves


def _splits(
    path: Integers, n: int, features: dict[str, Floats], times: Floats | None, seed: int
) -> list[tuple[float, int, Integers]]:
    """Each way to split a state: its gain, the state, and the rows that leave it; best first."""
    order = path.argsort(kind="stable") if times is None else np.lexsort((times, path))
    states, bounds = path[order], np.append(0, np.bincount(path, minlength=n).cumsum())
    halves, splits = np.zeros(len(path), np.int32), []
    for window, kind in _SPLITS:
        rows = features[kind][order]
        if times is None:
            cluster(rows, bounds, 2, window, seed, 1, halves)
        else:
            halves = _halves_in_time(states, rows, bounds)
        labels = 2 * states + halves
        moments = _moments(rows, labels, 2 * n).reshape(n, 2, -1)
        moves = np.bincount(2 * labels[:-1] + halves[1:], minlength=4 * n).reshape(n, 2, 2) * 1.0
        gains = _fit(moments).sum(axis=1) - _fit(moments.sum(axis=1))
        gains += _x_log_x(moves).sum(axis=(1, 2)) - _x_log_x(moves.sum(axis=2)).sum(axis=1)
        for state in np.flatnonzero(moments[..., 0].min(axis=1) > 1).tolist():
            own = slice(bounds[state], bounds[state + 1])
            splits.append((float(gains[state]), state, order[own][halves[own] == 1]))
    return sorted(splits, key=lambda split: -split[0])


class Moves:
    """The ways to rearrange one path. With `times`, its states follow each other in time."""

    def __init__(
        self, path: Integers, n_states: int, features: dict[str, Floats], times: Floats | None, seed: int
    ) -> None:
        self._path, self._sizes = path, np.bincount(path, minlength=n_states)
        self._merges = _merges(path, _moments(features["levels" if times is None else "both"], path, n_states))
        if times is not None:  # only neighbours can merge
            places = (np.bincount(path, times, n_states) / np.maximum(self._sizes, 1)).argsort().argsort()
            self._merges = [m for m in self._merges if abs(places[m[1]] - places[m[2]]) == 1]
        self._splits = _splits(path, n_states, features, times, seed)

    def swap(self, number: int) -> Integers:
        """The path after a merge, and a split of another state into the one that this frees."""
        merge_rank, split_rank = _PAIRS[number % len(_PAIRS)]
        labels, touched = self._path.copy(), set[int]()
        chosen = self._merges if merge_rank < 0 else [self._merges[merge_rank % len(self._merges)]]
        for gain, kept, freed in chosen:
            if touched & {kept, freed}:
                continue
            others = [split for split in self._splits if split[1] not in touched | {kept, freed}]
            if not others or (len(touched) > 3 and gain + others[0][0] < 0):
                break
            _, state, leaving = others[max(split_rank, 0) % len(others)]
            labels[self._path == freed] = kept
            labels[leaving] = freed
            touched |= {kept, freed, state}
        return labels

    def prune(self, number: int) -> Integers:
        """The path after a merge of two states that are in use."""
        usable = [merge for merge in self._merges if self._sizes[merge[1]] and self._sizes[merge[2]]]
        if not usable:
            return self._path
        _, kept, freed = usable[number % len(usable)]
        return np.where(self._path == freed, kept, self._path)
