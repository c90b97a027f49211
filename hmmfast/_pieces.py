"""Long sequences, cut into pieces that run side by side.

A filter forgets where it started. So each piece begins a margin early, from a guess, and a pass
back begins a margin late. That is never taken on trust: neighbours report what they believe at
their seam, and pieces that disagree are joined and run again. A chain that does not forget ends
up as one piece. Nothing here depends on the number of threads.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmfast import _runtime
from hmmfast._batch import Array
from hmmfast._request import Request

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

ALWAYS_WHOLE = 512
_AGREEMENT = 1e-12
_ROUNDING = 2.0**-44  # of a log that has been through a piece's steps
_MAX_REPAIRS = 6
_TWO_PASS = ("smooth", "count", "decode", "sample")
_MAX_PLUS = ("decode", "best_score", "best_prefixes")


class Pieces(NamedTuple):
    """The steps that each piece answers for, in order."""

    sequence: Integers
    start: Integers
    stop: Integers


def longest_whole(request: Request) -> int:
    """The length up to which cutting a sequence gains nothing."""
    if request.chain is None or request.task in ("decode_literally", "enumerate"):
        return request.batch.longest
    cycles_a_step = 50 + request.chain.n_nonzero // 8 + request.batch.n_features * 2
    fair_share = request.batch.n_rows // 32
    if request.task in _TWO_PASS:  # a lattice of 8 MB
        fair_share = min(fair_share, (1 << 17) // request.chain.n_states)
    return max(ALWAYS_WHOLE, 400_000 // cycles_a_step, fair_share)


def _run(
    request: Request, pieces: Pieces, lead: int | Integers, trail: int
) -> tuple[Floats, Floats | None, Floats]:
    begin = np.maximum(pieces.start - lead, 0)
    end = np.minimum(pieces.stop + trail, request.batch.lengths[pieces.sequence])
    table = np.array([pieces.sequence, begin, pieces.start, pieces.stop, end]).T.copy()
    table[:, 2:] -= begin[:, None]
    log_prob, statistics, _, seams = _runtime.kernels.run(request, table)
    assert seams is not None
    return log_prob, statistics, seams


def _gaps(one: Floats, other: Floats) -> Floats:
    """How far rows of logs are from being the same distribution, beyond their rounding.

    Every state counts alike, however improbable, since later evidence may make it the likeliest.
    """
    with np.errstate(invalid="ignore"):
        top = one.max(axis=1, keepdims=True)
        gaps = np.abs((one - top) - (other - other.max(axis=1, keepdims=True)))
        gaps -= _ROUNDING * np.minimum(np.abs(one) + np.abs(top), 1e300)
    gaps[(one == -np.inf) & (other == -np.inf)] = 0
    gaps[np.isnan(gaps)] = np.inf
    return np.asarray(gaps.max(axis=1))


def _find_margin(request: Request, long: Integers) -> int | None:
    """Try ever longer margins at a few places, for no more than a fifth of a serial run's time."""
    assert request.chain is not None
    n_states, lengths = request.chain.n_states, request.batch.lengths
    n_probes = 8 if n_states <= 8 else 4
    most = 0.09 * request.batch.longest / min(max(n_states / 8, 1.5), 4)
    probe = replace(request, task="best_score" if request.task in _MAX_PLUS else "score")
    if n_states <= 16:  # too brief to be worth waiting for a core that may be busy
        probe.n_threads = 1
    numbers = np.arange(2 * n_probes) % n_probes
    sequence = long[numbers * len(long) // n_probes]
    spread = lengths[sequence] * numbers // n_probes
    margin = int(min(max(most / 200, 24), 64))  # generous where a second try would cost more
    while margin <= most:
        # The first probe compares a guess with the sequence's true start.
        wider = margin * 3 // 2
        step = np.minimum(np.maximum(spread, wider), lengths[sequence] - 1)
        leads = np.array([margin, wider]).repeat(n_probes)
        logs = _run(probe, Pieces(sequence, step, step), leads, 1)[2][:, 0, 1 : 1 + n_states]
        gap = _gaps(logs[:n_probes], logs[n_probes:]).max()
        if gap <= _AGREEMENT:
            return wider
        # The gap shrinks geometrically.
        growth = 1.2 * math.log(_AGREEMENT) / math.log(gap) if gap < 0.01 else 4
        margin = math.ceil(margin * min(max(growth, 1.5), 6))
    return None


def _cut(request: Request, long: Integers, margin: int | None) -> tuple[Pieces, int]:
    """The pieces, and a margin that may have grown where that costs little."""
    assert request.chain is not None
    lengths, n_states = request.batch.lengths[long], request.chain.n_states
    if margin is None:
        return Pieces(long, np.zeros_like(long), lengths), 0
    if request.task == "sample":  # drawn paths meet later than distributions do
        assert request.output is not None
        margin *= 1 + n_states // 8 + request.output.shape[1].bit_length() // 2
    total = int(lengths.sum())
    most = min(1 << 14, (1 << 19) // n_states) if request.task in _TWO_PASS else 128
    size = max(16 * margin, (1 << 13) // n_states, total // max(most, 1))
    # Sixteen pieces fill the widest lanes of two cores.
    size = max(-(-total // (16 * -(-total // (16 * size)))), margin)
    counts = -(-lengths // size)
    number = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
    lengths, parts = lengths.repeat(counts), counts.repeat(counts)
    pieces = Pieces(long.repeat(counts), number * lengths // parts, (number + 1) * lengths // parts)
    return pieces, max(margin, size // 64)


def _disagreements(pieces: Pieces, seams: Floats) -> NDArray[np.bool_]:
    """The pieces that differ from the one before them, on the way forward or on the way back."""
    n_states = seams.shape[2] // 2
    before, after = seams[:-1, 1, 1:], seams[1:, 0, 1:]
    differs = _gaps(before[:, :n_states], after[:, :n_states]) > _AGREEMENT
    differs |= (np.abs(before[:, n_states:] - after[:, n_states:]) > _AGREEMENT).any(axis=1)
    return np.append(False, differs & (pieces.start[1:] > 0))


def _settle(
    request: Request, pieces: Pieces, margin: int
) -> tuple[Pieces, Floats, Floats | None, Floats]:
    """Run the pieces, joining and running again until all their seams agree."""
    trail = margin if request.task in _TWO_PASS else 1
    log_prob, statistics, seams = _run(request, pieces, margin, trail)
    repairs = 0
    while True:
        joins = _disagreements(pieces, seams)
        # An impossible piece makes its whole sequence impossible, and every piece's results void.
        hopeless = log_prob == -np.inf
        if repairs >= (1 if request.task == "count" else _MAX_REPAIRS):
            hopeless |= joins
        if hopeless.any():
            joins |= np.isin(pieces.sequence, pieces.sequence[hopeless]) & (pieces.start > 0)
        if not joins.any():
            return pieces, log_prob, statistics, seams
        firsts, lasts = ~joins, ~np.roll(joins, -1)
        pieces = Pieces(pieces.sequence[firsts], pieces.start[firsts], pieces.stop[lasts])
        log_prob, seams = log_prob[firsts], seams[firsts]
        # Statistics are sums, from which a wrong piece can't be taken out again.
        stale = ~lasts[firsts] | (request.task == "count")
        repairs, margin, trail = repairs + 1, 2 * margin, 2 * trail
        log_prob[stale], statistics, seams[stale] = _run(
            request, Pieces(*(column[stale] for column in pieces)), margin, trail
        )


def _restore_levels(request: Request, pieces: Pieces, entering: Floats, gains: Floats) -> None:
    """Each piece's log lattice is off by a constant, since it began from a guess."""
    assert request.output is not None
    level = 0.0
    for i, rows in enumerate(request.batch.views(request.output, pieces.sequence)):
        if pieces.start[i] == 0:
            level = 0.0
        else:
            steps: Array = rows[::-1] if request.task == "backward" else rows
            steps[pieces.start[i] : pieces.stop[i]] += level - entering[i]
        level += gains[i]


def run_in_pieces(request: Request, long: Integers) -> tuple[Floats, Floats | None]:
    """The log-probabilities of the given sequences, and their summed statistics."""
    pieces, margin = _cut(request, long, _find_margin(request, long))
    pieces, log_prob, statistics, seams = _settle(request, pieces, margin)
    # What a piece adds to the log-probability is how much the likeliest state gains along it.
    levels = seams[:, :, 0] + seams[:, :, 1 : 1 + seams.shape[2] // 2].max(axis=2)
    is_last = pieces.stop == request.batch.lengths[pieces.sequence]
    gains = np.where(is_last, log_prob, levels[:, 1]) - levels[:, 0]
    if request.task in ("forward", "backward", "best_prefixes"):
        _restore_levels(request, pieces, levels[:, 0], gains)
    return np.add.reduceat(gains, np.flatnonzero(pieces.start == 0)), statistics
