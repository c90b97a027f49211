"""Long sequences, cut into pieces that run side by side.

A filter forgets where it started. So each piece begins early, from a guess, and warms up; and a
backward pass begins late. That is never taken on trust: neighbours report what they believe at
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
from hmmfast._kernels import piece_tables

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

# The columns of a table of pieces. A piece answers for its steps from START to STOP.
SEQUENCE, START, STOP, LEAD, TRAIL = range(5)

#: How far apart two records of a seam may be. This alone bears on the results.
_AGREEMENT = 1e-12
_TWO_PASS = ("smooth", "count", "decode", "sample")
_MAX_PLUS = ("decode", "best_score", "best_prefixes")

# What is worth cutting: a sequence of so many steps and cycles, and over this share of its batch.
ALWAYS_WHOLE = 512
_MIN_CYCLES = 400_000
_ALWAYS_LONG = 3200  # however few cycles: one run of few states leaves most of a core idle
_FAIR_SHARE = 1 / 32

# Probing for the warm-up. With two warm-ups each, four places fill the widest lanes.
_N_PLACES = 4
_WIDER = 1.5  # the second warm-up over the first
_PROBE_BUDGET = 0.09  # the last probe's, as a share of a serial run; with the others, about 0.2
_FIRST_WARM_UPS = 24, 64  # the range of the first probe's
_GROWTH, _MAX_GROWTH = 2.2, 6  # from one probe to the next: with nothing to go by, and at most
_TELLING_GAP, _CERTAIN_GAP = 0.3, 1e-5  # below these, the warm-up can be guessed, and trusted
_SAFETY, _SAFETY_STEPS = 1.25, 12  # a short warm-up varies more from place to place
_WEAK_DATA = 200  # a warm-up this long shows that the data barely tell some states apart
_MAX_PLUS_DELAY = 4  # how much later all best paths meet than distributions do

# The pieces. Sixteen fill the widest lanes of two cores, and two give each core a run of its own.
_N_SIDE_BY_SIDE = 16
_MAX_ONE_PASS_PIECES = 128
_ONE_PASS_WARM_UPS, _TWO_PASS_WARM_UPS, _FEWEST_WARM_UPS = 32, 16, 5  # a piece's length, in those
_MIN_LATTICE, _CACHED_LATTICE = 1 << 13, 3 << 16  # a piece's steps times the states
_MAX_PIECES, _MAX_SEAM_STATES = 1 << 14, 1 << 19  # so that the seams' records fit in memory
_TWO_PASS_EXTRA = 1.4  # both passes go through a piece's trail, but only one through its lead
_SPARE_WARM_UP = 1 / 64  # of a piece: more than the probes ask for is taken if it is this cheap
_LONGEST_WARM_UP = 0.3  # of a sequence that is cut in two
_COUNTS_WITH_MANY_SEAMS = 1000  # warm-ups in all; one bad seam of many makes a count start again
_MAX_REPAIRS = 6


def _kept_steps(n_states: int) -> int:
    """The longest lattice of a dense chain that workspace.pxd keeps, and does not compute twice."""
    return (1 << 19 if n_states >= 128 else 1 << 17) // n_states


def _lanes_cost(n_states: int) -> float:
    """About the time for a step of eight pieces in lanes, over that for a step of one alone."""
    return min(max(n_states / 3, 3), 4.5)


def longest_whole(request: Request) -> int:
    """The length up to which cutting a sequence gains nothing."""
    batch = request.batch
    if request.chain is None or request.task in ("decode_literally", "enumerate"):
        return batch.longest
    if request.chain.is_left_to_right():
        return batch.longest
    cycles_per_step = 40 + request.chain.n_nonzero // 6 + batch.n_features * 2
    least = min(max(ALWAYS_WHOLE, _MIN_CYCLES // cycles_per_step), _ALWAYS_LONG)
    most = batch.n_rows * _FAIR_SHARE
    if request.task in _TWO_PASS:
        most = min(most, _kept_steps(request.chain.n_states))
    # Those that are left whole run by themselves, and so have to be even too.
    if batch.longest > most > least and len(batch.lengths) > 1:
        most = min(most, batch.lengths.sum(where=batch.lengths <= most) * _FAIR_SHARE)
    return int(max(least, most))


def _run(request: Request, pieces: Integers) -> tuple[Floats, Floats | None, Floats]:
    log_prob, statistics, _, seams = _runtime.kernels.run(request, pieces)
    assert seams is not None
    return log_prob, statistics, seams


def _probe(request: Request, long: Integers, warm_up: int) -> float:
    """The widest gap, at a few places, between the priors after this warm-up and a wider one."""
    wider = int(warm_up * _WIDER)
    sequences = [long.item(i * len(long) // _N_PLACES) for i in range(_N_PLACES)]
    lengths = request.batch.lengths[sequences].tolist()
    # At the first place, the wider one reaches back to the sequence's true start.
    steps = [min(max(n * i // _N_PLACES, wider), n - 1) for i, n in enumerate(lengths)]
    pieces = [
        (sequence, step, step, lead, 1)
        for lead in (warm_up, wider)
        for sequence, step in zip(sequences, steps, strict=True)
    ]
    return piece_tables.gap_between_halves(_run(request, np.array(pieces))[2])


def _guess_warm_up(request: Request) -> float:
    """From the likeliest move of a full matrix. Any other chain may never forget."""
    chain = request.chain
    assert chain is not None
    is_matrix = chain.entries is None and chain.moves is None and not chain.has_jumps
    if not is_matrix or chain.n_nonzero < chain.n_states**2:
        return math.inf
    with np.errstate(all="ignore"):
        rows = chain.values.reshape(chain.n_states, -1)
        rows = np.exp(rows - rows.max(axis=1, keepdims=True)) if chain.log else rows
        steps = math.log(_AGREEMENT) / np.log((rows.max(axis=1) / rows.sum(axis=1)).max())
    return abs(float(steps)) * _SAFETY


def _hedged(request: Request, warm_up: int) -> int:
    """Where the data say little, how soon a chain forgets varies more than a few places show."""
    if warm_up < _WEAK_DATA or not warm_up < (guess := _guess_warm_up(request)) < math.inf:
        return warm_up
    return int(math.sqrt(warm_up * guess))


def _find_warm_up(request: Request, long: Integers, n_states: int) -> int | None:
    """Try ever longer ones. The gap shrinks geometrically, so the last need not be tried."""
    longest = request.batch.longest
    most = _PROBE_BUDGET * longest / _lanes_cost(n_states)
    probe = Request(
        "best_score" if request.task in _MAX_PLUS else "score", request.chain, request.emitter,
        request.batch, request.n_threads, labels=request.labels,
    )  # fmt: skip
    # It is generous where a second try would cost more.
    warm_up = int(min(max(most / 200, _FIRST_WARM_UPS[0]), _FIRST_WARM_UPS[1]))
    needed, last_warm_up, last_gap = None, 0, 1.0
    while warm_up <= most:
        if (gap := _probe(probe, long, warm_up)) <= _AGREEMENT:
            return _hedged(request, int(warm_up * _WIDER))
        needed, growth = None, _GROWTH
        # Best paths meet all at once, so their gap tells nothing.
        if gap < min(_TELLING_GAP, last_gap) and request.task not in _MAX_PLUS:
            trend = math.log(last_gap / gap) / (warm_up - last_warm_up)
            rate = max(min(-math.log(gap) / warm_up, trend), 1 / longest)
            enough = _SAFETY * (warm_up + math.log(gap / _AGREEMENT) / rate) + _SAFETY_STEPS
            needed = math.ceil(max(enough, warm_up * _WIDER))
            growth = min(needed / warm_up, _MAX_GROWTH)
        if needed and gap < _CERTAIN_GAP:
            return needed
        last_warm_up, last_gap, warm_up = warm_up, gap, math.ceil(warm_up * growth)
    guess = _guess_warm_up(request) * (_MAX_PLUS_DELAY if request.task in _MAX_PLUS else 1)
    guess += 2 * _SAFETY_STEPS
    if last_warm_up < guess < min(needed or math.inf, longest / 4):
        return math.ceil(guess)
    return needed


def _piece_size(task: str, total: int, warm_up: int, n_states: int) -> int:
    """For sequences of so many steps in all."""
    size = max(_ONE_PASS_WARM_UPS * warm_up, total // _MAX_ONE_PASS_PIECES)
    if task in _TWO_PASS:
        cached = min(_kept_steps(n_states), _CACHED_LATTICE // n_states) - 2 * warm_up
        size = min(max(_TWO_PASS_WARM_UPS * warm_up, _MIN_LATTICE // n_states), cached)
        most_pieces = min(_MAX_PIECES, _MAX_SEAM_STATES // n_states + 1)
        size = max(size, _FEWEST_WARM_UPS * warm_up, total // most_pieces)
    n_rounds = math.ceil(total / (_N_SIDE_BY_SIDE * size))
    size = math.ceil(total / (_N_SIDE_BY_SIDE * n_rounds))
    extra = _TWO_PASS_EXTRA * warm_up if task in _TWO_PASS else warm_up
    cost = n_rounds * (size + extra) * _lanes_cost(n_states)
    if warm_up <= size and cost < total / 2 + warm_up:
        return size
    return math.ceil(total / 2) if warm_up < _LONGEST_WARM_UP * total else total


def _cut(request: Request, long: Integers, n_states: int) -> Integers:
    task, lengths = request.task, request.batch.lengths
    total = size = sum(lengths[long].tolist())
    warm_up = _find_warm_up(request, long, n_states) or 0
    if task == "sample":  # drawn paths meet later than distributions do
        assert request.output is not None
        warm_up *= 1 + n_states // 8 + request.output.shape[1].bit_length() // 2
    elif task == "count" and total > _COUNTS_WITH_MANY_SEAMS * warm_up:
        warm_up = int(warm_up * _WIDER)
    if warm_up:
        size = _piece_size(task, total, warm_up, n_states)
    spare = int(size * _SPARE_WARM_UP)
    lead = max(warm_up, spare)
    trail = lead if task in _TWO_PASS else 1
    if task == "decode":  # one path meets the best sooner than all the states' paths do
        trail = max(warm_up // 2, spare, _FIRST_WARM_UPS[0])
    pieces = piece_tables.cut_evenly(long, lengths, size, lead, trail)
    if task not in _TWO_PASS and len(long) == 1 and len(pieces) == 2:
        pieces[0, STOP] = pieces[1, START] = (total + warm_up) // 2  # the first has no warm-up
    return pieces


def _settle(
    request: Request, pieces: Integers, repairs_left: int = _MAX_REPAIRS
) -> tuple[Integers, Floats, Floats | None, Floats]:
    """Run the pieces, joining and running again until all their seams agree."""
    log_prob, statistics, seams = _run(request, pieces)
    repair = request
    while (
        joins := piece_tables.find_joins(pieces, log_prob, seams, _AGREEMENT, repairs_left <= 0)
    ) is not None:
        firsts, lasts = ~joins, ~np.roll(joins, -1)
        stops, stale = pieces[lasts, STOP], ~lasts[firsts]
        pieces, log_prob, seams = pieces[firsts], log_prob[firsts], seams[firsts]
        pieces[:, STOP] = stops
        pieces[stale, LEAD:] *= 2
        if request.task == "count":
            # A wrong piece can't be taken out of a sum, so settle the seams first and then count.
            if repairs_left <= 0:
                return _settle(request, pieces, 0)
            repair = replace(request, task="smooth", output=None)
        log_prob[stale], statistics, seams[stale] = _run(repair, pieces[stale])
        repairs_left -= 1
    if repair is not request:
        return _settle(request, pieces, 0)
    return pieces, log_prob, statistics, seams


def _restore_levels(request: Request, pieces: Integers, offsets: Floats) -> None:
    """Each piece's log lattice is off by a constant, since it began from a guess."""
    assert request.output is not None
    with np.errstate(over="ignore"):  # a log-probability below the least double is -inf
        for i, rows in enumerate(request.batch.views(request.output, pieces[:, SEQUENCE])):
            if pieces[i, START] > 0:
                steps: Array = rows[::-1] if request.task == "backward" else rows
                steps[pieces[i, START] : pieces[i, STOP]] += offsets[i]


def run_in_pieces(request: Request, long: Integers) -> tuple[Floats, Floats | None]:
    """The log-probabilities of the given sequences, and their summed statistics."""
    assert request.chain is not None
    cuts = _cut(request, long, request.chain.n_states)
    pieces, log_prob, statistics, seams = _settle(request, cuts)
    totals, offsets = piece_tables.add_up(pieces, log_prob, seams, len(long))
    if request.task in ("forward", "backward"):
        _restore_levels(request, pieces, offsets)
    return totals, statistics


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
        log_prob, _ = piece_tables.add_up(pieces, log_prob, seams, 1)
    return log_prob.item(), seams[-1, 1, 0].item(), seams[-1, 1, 1 : 1 + n_states]
