"""Split and merge, for a local optimum in which two states share a regime and one covers two.

The moves are ranked on a path of states, by the likelihood of that path together with rough
Gaussians on the rows' features. EM then decides.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from hmmfast._kernels.clusters import cluster
from hmmfast._model.data import Integers
from hmmfast._parts.arrays import Floats
from hmmfast._parts.walk import steps_by_label

_MAX_FEATURES = 32
#: Which merge goes with which split, by rank, round by round. -1 takes all that promise a gain.
_PAIRS = (
    *((0, 0), (-1, -1), (0, 1), (1, 0), (0, 2), (2, 1)),
    *((1, 1), (2, 0), (0, 3), (3, 0), (1, 2), (0, 4)),
    *((3, 1), (4, 0), (2, 2), (0, 5), (1, 3), (5, 2)),
)
N_MOVES = 6


class Split(NamedTuple):
    gain: float
    state: int
    leaving: Integers


def _x_log_x(counts: Any) -> Floats:
    products: Floats = counts * np.log(np.maximum(counts, 1))
    return products


def _moments(features: Floats, labels: Integers, n: int) -> Floats:
    """The (n, 1 + 2F) count, sums and sums of squares of each label's rows."""
    columns = features.T.copy()
    sums = [np.bincount(labels, own, n) for own in (None, *columns, *columns**2)]
    return np.array(sums, np.float64).T


def _fit(moments: Floats) -> Floats:
    """The log-likelihood of rows under their own Gaussian, up to a constant per row."""
    count = np.maximum(moments[..., :1], 1)
    middle = (moments.shape[-1] + 1) // 2
    sums, squares = moments[..., 1:middle], moments[..., middle:]
    variances = (np.maximum(squares - sums * sums / count, 0) + 1e-2) / count
    fits: Floats = -moments[..., 0] / 2 * np.log(variances).sum(axis=-1)
    return fits


def _merges(path: Integers, moments: Floats) -> list[tuple[float, int, int]]:
    """Each pair of states with what merging them would gain, best first."""
    n = len(moments)
    moves = np.bincount(path[:-1] * n + path[1:], minlength=n * n).reshape(n, n)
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


def _by_clusters(path: Integers, n: int, features: Floats, seed: int) -> list[Split]:
    """Split each state into two clusters of its rows."""
    order = path.argsort(kind="stable")
    rows, bounds = features[order], np.append(0, np.bincount(path, minlength=n).cumsum())
    halves = np.zeros(len(path), np.int32)
    cluster(rows, bounds, 2, 1, seed, 1, halves)
    labels = 2 * path[order] + halves
    moments = _moments(rows, labels, 2 * n).reshape(n, 2, -1)
    moves = np.bincount(2 * labels[:-1] + halves[1:], minlength=4 * n).reshape(n, 2, 2)
    gains = _fit(moments).sum(axis=1) - _fit(moments.sum(axis=1))
    gains += _x_log_x(moves).sum(axis=(1, 2)) - _x_log_x(moves.sum(axis=2)).sum(axis=1)
    return [
        Split(float(gains[k]), k, order[own][halves[own] == 1])
        for k in np.flatnonzero(moments[..., 0].min(axis=1) > 1).tolist()
        for own in [slice(bounds[k], bounds[k + 1])]
    ]


def _by_persistence(state: int, steps: Integers, features: Floats) -> Split:
    """Split along the most autocorrelated direction: two regimes in a state make rows persist."""
    n, z = len(steps), features[steps].T.copy()  # the rows come last, where NumPy is quick
    z -= z.sum(axis=1, keepdims=True) / n
    z /= np.sqrt(np.einsum("ft,ft->f", z, z) / n + 1e-9)[:, None]
    before = z[:, :-1] + np.concatenate([z[:, :1], z[:, :-2]], axis=1) / 2
    lagged = np.einsum("ft,gt->fg", z[:, 1:], before) / n
    strengths, axes = np.linalg.eigh(lagged + lagged.T)
    smoothed = np.convolve(np.einsum("ft,f->t", z, axes[:, -1]), [1.0, 2, 3, 2, 1], "same")
    # The sign of an eigenvector is arbitrary, so the first row's half stays.
    return Split(n * strengths[-1] ** 2 / 4, state, steps[(smoothed > 0) != (smoothed[0] > 0)])


def _by_time(state: int, steps: Integers, features: Floats) -> Split:
    """Split the rows, which are in order of time, where their mean changes most."""
    z = features[steps] - features[steps].mean(axis=0)
    before = np.arange(1, len(z))
    gains = (z.cumsum(axis=0)[:-1] ** 2 / (z.var(axis=0) + 1e-2)).sum(axis=1)
    gains *= len(z) / (2 * before * (len(z) - before))
    return Split(gains.max(), state, steps[gains.argmax() + 1 :])


def _splits(
    path: Integers, n: int, features: dict[str, Floats], times: Floats | None, seed: int
) -> list[Split]:
    """The best of two kinds of split in turn, since their gains can't be compared."""
    states = [(state, steps) for state, steps in steps_by_label(path) if len(steps) > 5]
    if times is None:
        kinds = [
            _by_clusters(path, n, features["levels"], seed),
            [_by_persistence(*own, features["both"][:, :_MAX_FEATURES]) for own in states],
        ]
    else:
        states = [(state, steps[times[steps].argsort(kind="stable")]) for state, steps in states]
        kinds = [[_by_time(*own, features[kind]) for own in states] for kind in ("both", "levels")]
    ranked = [sorted(splits, key=lambda split: -split.gain) for splits in kinds]
    return [split for pair in itertools.zip_longest(*ranked) for split in pair if split]


class Moves:
    """The ways to rearrange one path. With `times`, its states follow each other in time."""

    def __init__(
        self,
        path: Integers,
        n_states: int,
        features: dict[str, Floats],
        times: Floats | None,
        seed: int,
    ) -> None:
        self._path, self._sizes = path, np.bincount(path, minlength=n_states)
        self._merges = _merges(
            path, _moments(features["levels" if times is None else "both"], path, n_states)
        )
        if times is not None:  # only neighbours can merge
            places = (
                (np.bincount(path, times, n_states) / np.maximum(self._sizes, 1))
                .argsort()
                .argsort()
            )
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
            others = [split for split in self._splits if split.state not in touched | {kept, freed}]
            if not others or (len(touched) > 3 and gain + others[0].gain < 0):
                break
            _, state, leaving = others[max(split_rank, 0) % len(others)]
            labels[self._path == freed] = kept
            labels[leaving] = freed
            touched |= {kept, freed, state}
        return labels

    def prune(self, number: int) -> Integers:
        """The path after a merge of two states that are in use."""
        usable = [
            merge for merge in self._merges if self._sizes[merge[1]] and self._sizes[merge[2]]
        ]
        if not usable:
            return self._path
        _, kept, freed = usable[number % len(usable)]
        return np.where(self._path == freed, kept, self._path)
