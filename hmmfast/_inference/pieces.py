"""Long sequences, cut into pieces that run side by side.

A filter forgets where it started. So each piece begins a margin early, from a guess, and a pass
back begins a margin late. That is never taken on trust: neighbours report what they believe at
their seam, and pieces that disagree are joined and run again. A chain that does not forget ends
up as one piece. Nothing here depends on the number of threads.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hmmfast import _runtime
from hmmfast._inference.batch import Array
from hmmfast._inference.request import Request

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# The columns of a table of pieces. A piece answers for its steps from START to STOP.
SEQUENCE, START, STOP, LEAD, TRAIL = range(5)

ALWAYS_WHOLE = 512
_AGREEMENT = 1e-12
_MAX_REPAIRS = 6
_TWO_PASS = ("smooth", "count", "decode", "sample")
_MAX_PLUS = ("decode", "best_score", "best_prefixes")


def _kept_steps(n_states: int) -> int:
    """The longest lattice that workspace.pxd keeps, and does not compute twice."""
    return (1 << 19 if n_states >= 128 else 1 << 17) // n_states


def longest_whole(request: Request) -> int:
    """The length up to which cutting a sequence gains nothing."""
    if request.chain is None or request.task in ("decode_literally", "enumerate"):
        return request.batch.longest
    if request.chain.is_left_to_right():
        return request.batch.longest
    cycles_a_step = 40 + request.chain.n_nonzero // 6 + request.batch.n_features * 2
    fair_share = request.batch.n_rows // 32
    if request.task in _TWO_PASS:
        fair_share = min(fair_share, _kept_steps(request.chain.n_states))
    return max(ALWAYS_WHOLE, 250_000 // cycles_a_step, fair_share)


def _run(request: Request, pieces: Integers) -> tuple[Floats, Floats | None, Floats]:
    log_prob, statistics, _, seams = _runtime.kernels.run(request, pieces)
    assert seams is not None
    return log_prob, statistics, seams


def _find_margin(request: Request, long: Integers, n_states: int) -> int | None:
    """Try ever longer margins at a few places, for no more than a fifth of a serial run's time."""
    most = 0.09 * request.batch.longest / min(max(n_states / 8, 3), 4)
    probe = replace(request, task="best_score" if request.task in _MAX_PLUS else "score")
    n_places = 4  # with two margins each, they fill the widest lanes
    sequences = [long.item(i * len(long) // n_places) for i in range(n_places)]
    lengths = request.batch.lengths[sequences].tolist()
    margin = int(min(max(most / 200, 24), 64))  # generous where a second try would cost more
    while margin <= most:
        wider = margin * 3 // 2
        # At the first place, the wider margin reaches back to the sequence's true start.
        steps = [min(max(n * i // n_places, wider), n - 1) for i, n in enumerate(lengths)]
        pieces = [
            (sequence, step, step, lead, 1)
            for lead in (margin, wider)
            for sequence, step in zip(sequences, steps, strict=True)
        ]
        seams = _run(probe, np.array(pieces))[2]
        gap = max(_runtime.kernels.seam_gaps(seams[:n_places, 0], seams[n_places:, 0]).tolist())
        if gap <= _AGREEMENT:
            return wider
        # The gap shrinks geometrically.
        growth = 1.25 * math.log(_AGREEMENT) / math.log(gap) if gap < 0.01 else 2.2
        if gap < 1e-5:  # near enough to tell
            return max(math.ceil(margin * growth), wider)
        margin = math.ceil(margin * min(growth, 6))
    return None


def _cut(request: Request, long: Integers, n_states: int) -> Integers:
    lengths = request.batch.lengths[long]
    total = size = int(lengths.sum())
    margin = _find_margin(request, long, n_states) or 0
    if request.task == "sample":  # drawn paths meet later than distributions do
        assert request.output is not None
        margin *= 1 + n_states // 8 + request.output.shape[1].bit_length() // 2
    elif request.task == "count" and total > 1000 * margin:  # one bad seam of many redoes them all
        margin = margin * 3 // 2
    if margin:
        size = max(32 * margin, total // 128)
        if request.task in _TWO_PASS:
            # A lattice had best stay in cache. The seams' records have to fit in memory too.
            roomy = min(_kept_steps(n_states), (3 << 16) // n_states) - 2 * margin
            size = min(max(16 * margin, (1 << 13) // n_states), roomy)
            size = max(size, 5 * margin, total // min(1 << 14, (1 << 19) // n_states + 1))
        # Sixteen pieces fill the widest lanes of two cores.
        size = max(-(-total // (16 * -(-total // (16 * size)))), margin)
    counts = -(-lengths // size)
    pieces = np.empty((counts.sum(), 5), np.int64)
    number = np.arange(len(pieces)) - (counts.cumsum() - counts).repeat(counts)
    lengths, parts = lengths.repeat(counts), counts.repeat(counts)
    pieces[:, SEQUENCE] = long.repeat(counts)
    pieces[:, START], pieces[:, STOP] = number * lengths // parts, (number + 1) * lengths // parts
    pieces[:, LEAD:] = max(margin, size // 64)  # more than the probes asked for, if that is cheap
    if request.task not in _TWO_PASS:
        pieces[:, TRAIL] = 1
    return pieces


def _settle(
    request: Request, pieces: Integers, repairs_left: int = _MAX_REPAIRS
) -> tuple[Integers, Floats, Floats | None, Floats]:
    """Run the pieces, joining and running again until all their seams agree."""
    log_prob, statistics, seams = _run(request, pieces)
    while True:
        follows = pieces[:, START] > 0
        joins = follows.copy()
        joins[1:] &= _runtime.kernels.seam_gaps(seams[:-1, 1], seams[1:, 0]) > _AGREEMENT
        # An impossible piece makes its whole sequence impossible, and every piece's results void.
        hopeless = ~np.isfinite(log_prob)
        if repairs_left <= 0:
            hopeless |= joins
        if hopeless.any():
            joins |= follows & np.isin(pieces[:, SEQUENCE], pieces[hopeless, SEQUENCE])
        if not joins.any():
            return pieces, log_prob, statistics, seams
        firsts, lasts = ~joins, ~np.roll(joins, -1)
        stops, stale = pieces[lasts, STOP], ~lasts[firsts]
        pieces, log_prob, seams = pieces[firsts], log_prob[firsts], seams[firsts]
        pieces[:, STOP] = stops
        pieces[stale, LEAD:] *= 2
        if request.task == "count":
            # A wrong piece can't be taken out of a sum, so settle the seams first and then count.
            if repairs_left > 0:
                pieces = _settle(replace(request, task="smooth", output=None), pieces)[0]
            return _settle(request, pieces, 0)
        log_prob[stale], statistics, seams[stale] = _run(request, pieces[stale])
        repairs_left -= 1


def _restore_levels(request: Request, pieces: Integers, entering: Floats, gains: Floats) -> None:
    """Each piece's log lattice is off by a constant, since it began from a guess."""
    assert request.output is not None
    level = 0.0
    for i, rows in enumerate(request.batch.views(request.output, pieces[:, SEQUENCE])):
        if pieces[i, START] == 0:
            level = 0.0
        else:
            steps: Array = rows[::-1] if request.task == "backward" else rows
            steps[pieces[i, START] : pieces[i, STOP]] += level - entering[i]
        level += gains[i]


def _levels_and_gains(pieces: Integers, log_prob: Floats, seams: Floats) -> tuple[Floats, Floats]:
    """The likeliest state's log where each piece starts, and how much that gains along it."""
    levels = seams[:, :, 0] + seams[:, :, 1 : 1 + seams.shape[2] // 2].max(axis=2)
    is_last = np.append(pieces[1:, START] == 0, True)
    return levels[:, 0], np.where(is_last, log_prob, levels[:, 1]) - levels[:, 0]


def run_in_pieces(request: Request, long: Integers) -> tuple[Floats, Floats | None]:
    """The log-probabilities of the given sequences, and their summed statistics."""
    assert request.chain is not None
    cuts = _cut(request, long, request.chain.n_states)
    pieces, log_prob, statistics, seams = _settle(request, cuts)
    with np.errstate(over="ignore"):  # a log-probability below the least double is -inf
        entering, gains = _levels_and_gains(pieces, log_prob, seams)
        if request.task in ("forward", "backward"):
            _restore_levels(request, pieces, entering, gains)
        return np.add.reduceat(gains, (pieces[:, START] == 0).nonzero()[0]), statistics


def run_to_last_step(request: Request) -> tuple[float, float, Floats]:
    """Score one sequence, with a seam before its last step.

    Returns the log-probability, and the logs of that step's prior as a level and the (K,) rest.
    Where the sequence was cut, the level is off by a constant.
    """
    assert request.chain is not None
    n_states, length = request.chain.n_states, request.batch.n_rows
    if length <= ALWAYS_WHOLE or length <= longest_whole(request):
        log_prob, _, seams = _run(request, np.array([[0, 0, length - 1, 0, 1]]))
    else:
        cuts = _cut(request, np.zeros(1, np.int64), n_states)
        cuts[-1, STOP] -= 1
        pieces, log_prob, _, seams = _settle(request, cuts)
        with np.errstate(over="ignore"):
            log_prob = np.add.reduceat(_levels_and_gains(pieces, log_prob, seams)[1], [0])
    return log_prob.item(), seams[-1, 1, 0].item(), seams[-1, 1, 1 : 1 + n_states]
