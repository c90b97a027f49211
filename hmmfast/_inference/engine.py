"""The engine's operations, for any emission family: allocate the results and run the kernels.

Each takes a chain, an emitter and a batch. It returns one log-probability per sequence, and rows
laid out like the batch's outputs. `labels` fixes the state of some steps, with -1 elsewhere.
"""

import bisect
import copy
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hmmfast import _runtime
from hmmfast._inference import pieces as _pieces
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.pieces import Floats, Integers
from hmmfast._inference.request import Emitter, Request, Task, Term
from hmmfast._kernels import batches

__all__ = ["GIVEN", "Emitter", "Expectation"]

MAX_BEST_PATHS = 100_000

#: Each term's sums over the data, weighted by the posteriors, with a first axis of models.
Sums = list[tuple[Floats, ...]]


def _refuse_log_emit(batch: Batch, emit_index: Any = slice(None)) -> None:
    if found := batch.locate(lambda block: ~(block[:, emit_index] < np.inf)):
        sequence, step, state, _ = found
        value = batch.sequence(sequence)[step, emit_index][state]
        raise ValueError(
            f"{batch.name} is {'NaN' if math.isnan(value) else '+inf'} in sequence {sequence}, "
            f"step {step}, state {state}; a log-likelihood must be finite or -inf"
        )


GIVEN = Emitter((Term("given"),), _refuse_log_emit)


def given_for(chain: Chain) -> Emitter:
    """`GIVEN`, whose errors are about the columns that this chain's states read."""
    if chain.emit_index is None:
        return GIVEN
    return Emitter(GIVEN.terms, partial(_refuse_log_emit, emit_index=chain.emit_index))


class Expectation(NamedTuple):
    """An E-step. All but `log_prob` and `probs` are summed over the batch."""

    log_prob: Floats
    start: Floats
    trans: Any
    sums: Sums
    probs: Floats | None


def _drop_unseen_symbols(request: Request, term: Term) -> None:
    """A large alphabet's table can outweigh a few steps, so give each step its own symbol."""
    batch, table = request.batch, term.parameters[0]
    if (
        table.shape[2] > 256 + 4 * batch.n_rows > 256
        and request.task not in ("count", "collect")
        and batch.form in ("single", "packed")
        and (symbols := batch.arrays[0]).dtype.kind in "iu"
        and batch.n_features == 1
        and 0 <= symbols.min() <= symbols.max() < table.shape[2]
    ):
        term = term._replace(parameters=(table[:, :, symbols[:, 0]],))
        request.emitter = request.emitter._replace(terms=(term,))
        request.batch = Batch(np.arange(batch.n_rows)[:, None], batch.lengths)


def prepare(request: Request) -> None:
    """Check a request and make it cheaper, before it goes to the kernels."""
    if request.n_threads is not None:
        _runtime.check_n_threads(request.n_threads)
    if (term := request.emitter.terms[0]).kernel == "categorical":
        _drop_unseen_symbols(request, term)


def _run(request: Request) -> tuple[Floats, Any, list[Any]]:
    prepare(request)
    batch = request.batch
    if batch.longest <= _pieces.ALWAYS_WHOLE or batch.longest <= (
        longest := _pieces.longest_whole(request)
    ):
        return _runtime.kernels.run(request)[:3]
    log_prob, statistics, terms, _ = _runtime.kernels.run(request, None, longest)
    long = (batch.lengths > longest).nonzero()[0]
    log_prob[long], more = _pieces.run_in_pieces(request, long)
    if statistics is not None and more is not None:
        statistics += more
    return log_prob, statistics, terms


def score(
    chain: Chain,
    emitter: Emitter,
    batch: Batch,
    n_threads: int | None = None,
    labels: Array | None = None,
) -> Floats:
    """log P(x_1..x_T)."""
    return _run(Request("score", chain, emitter, batch, n_threads, None, labels))[0]


def _lattice(
    task: Task, padding: float, chain: Chain, emitter: Emitter, batch: Batch, n_threads: int | None
) -> tuple[Floats, Floats]:
    width = (task in ("filter", "smooth") and chain.n_reported) or chain.n_states
    output = batch.new_output((width,), np.float64, padding)
    return _run(Request(task, chain, emitter, batch, n_threads, output))[0], output


def forward(
    chain: Chain, emitter: Emitter, batch: Batch, n_threads: int | None = None
) -> tuple[Floats, Floats]:
    """log P(x_1..x_t, state_t)."""
    return _lattice("forward", -np.inf, chain, emitter, batch, n_threads)


def backward(
    chain: Chain, emitter: Emitter, batch: Batch, n_threads: int | None = None
) -> tuple[Floats, Floats]:
    """log P(x_{t+1}..x_T given state_t)."""
    return _lattice("backward", -np.inf, chain, emitter, batch, n_threads)


def log_priors(
    chain: Chain, emitter: Emitter, batch: Batch, n_threads: int | None = None
) -> tuple[Floats, Floats]:
    """log P(state_t given x_1..x_{t-1}), less a constant per step."""
    return _lattice("priors", -np.inf, chain, emitter, batch, n_threads)


def log_futures(
    chain: Chain, emitter: Emitter, batch: Batch, n_threads: int | None = None
) -> tuple[Floats, Floats]:
    """`backward`, less a constant per step, which after a far outlier would cost it its digits."""
    return _lattice("futures", -np.inf, chain, emitter, batch, n_threads)


def best_prefixes(
    chain: Chain, emitter: Emitter, batch: Batch, n_threads: int | None = None
) -> tuple[Floats, Floats]:
    """Viterbi's lattice: the best path's score into each state_t, less a constant per step."""
    return _lattice("best_prefixes", -np.inf, chain, emitter, batch, n_threads)


def filtered(
    chain: Chain, emitter: Emitter, batch: Batch, n_threads: int | None = None
) -> tuple[Floats, Floats]:
    """P(state_t given x_1..x_t), and zeros from the step at which x_1..x_t is impossible."""
    return _lattice("filter", 0, chain, emitter, batch, n_threads)


def score_steps(
    chain: Chain, emitter: Emitter, batch: Batch, n_threads: int | None = None
) -> tuple[Floats, Floats]:
    """log P(x_t given x_1..x_{t-1})."""
    steps = batch.new_output((1,), np.float64, 0)
    return _run(Request("steps", chain, emitter, batch, n_threads, steps))[0], steps[..., 0]


def column_posteriors(chain: Chain, batch: Batch, output: Floats, n_threads: int | None) -> Floats:
    """Write P(state_t reads this column given x_1..x_T) into zeros in the form of the batch."""
    request = Request("smooth", chain, given_for(chain), batch, n_threads, output, by_column=True)
    return _run(request)[0]


def filter_step(chain: Chain, emitter: Emitter, row: Batch) -> tuple[float, Floats]:
    """`filtered` for one row, at the least cost. The probabilities are arbitrary at -inf."""
    probs = np.empty((1, chain.n_states))
    return _runtime.kernels.run(Request("filter", chain, emitter, row, 1, probs))[0].item(), probs


def posteriors(
    chain: Chain, emitter: Emitter, batch: Batch, n_threads: int | None = None
) -> tuple[Floats, Floats]:
    """P(state_t given x_1..x_T)."""
    return _lattice("smooth", 0, chain, emitter, batch, n_threads)


def _reported(chain: Chain, paths: Integers) -> Integers:
    """The paths in the model's states."""
    if chain.n_reported:
        paths //= chain.n_states // chain.n_reported
    return paths


def viterbi(
    chain: Chain,
    emitter: Emitter,
    batch: Batch,
    n_threads: int | None = None,
    task: Task = "decode",
) -> tuple[Floats, Integers]:
    """The likeliest path."""
    if batch.form == "padded":
        path = batch.new_output((), np.int64, -1)
        output = path[..., None]
    else:
        path = output = np.empty(batch.n_rows, np.int64)
    log_prob = _run(Request(task, chain, emitter, batch, n_threads, output))[0]
    return log_prob, _reported(chain, path) if chain.n_reported else path


def viterbi_literally(
    chain: Chain, batch: Batch, floor: float, n_threads: int | None = None
) -> tuple[Floats, Integers]:
    """The path that a plain loop over these logs finds, to the last bit, with ties to the lowest.

    No log-weight may be below `floor`. Those equal to it cost no more time than zeros do.
    """
    chain = copy.copy(chain)
    chain.floor, chain.n_nonzero = floor, int(np.count_nonzero(chain.values > floor))
    return viterbi(chain, GIVEN, batch, n_threads, "decode_literally")


def _check_n_paths(n: int) -> int:
    if not hasattr(n, "__index__") or n < 1:
        raise ValueError(f"n must be a positive integer, not {n!r}")
    return int(n)


def _new_paths(n: int, batch: Batch) -> Integers:
    if n * max(batch.n_rows, 1) >= 1 << 60:
        raise MemoryError(f"no memory for {n} paths of {batch.n_rows} steps")
    return np.empty((n, batch.n_rows), np.int64)


def best_paths(
    chain: Chain, emitter: Emitter, batch: Batch, n: int, n_threads: int | None = None
) -> tuple[list[Floats], list[Integers]]:
    """Each sequence's n likeliest paths, or as many as are possible, best first."""
    n = min(_check_n_paths(n), chain.n_states ** min(batch.longest, 64))
    if n > MAX_BEST_PATHS:
        raise ValueError(f"n = {n} is more than the limit of {MAX_BEST_PATHS} best paths")
    paths, losses = _new_paths(n, batch), np.full((len(batch.lengths), n), np.inf)
    losses[:, 0] = 0
    best, lattice = best_prefixes(chain, emitter, batch, n_threads)
    prefixes = Batch(lattice, batch.lengths)
    _run(Request("enumerate", chain, GIVEN, prefixes, n_threads, paths.T, losses=losses))
    with np.errstate(over="ignore"):
        log_probs = best[:, None] - losses
    scores, ranked = list(log_probs), batches.cut(_reported(chain, paths), batch.lengths, 1)
    for sequence in (log_probs[:, -1] == -np.inf).nonzero()[0]:
        count = np.count_nonzero(log_probs[sequence] > -np.inf)
        scores[sequence], ranked[sequence] = scores[sequence][:count], ranked[sequence][:count]
    return scores, ranked


def sample_paths(
    chain: Chain,
    emitter: Emitter,
    batch: Batch,
    n: int,
    rng: "np.random.Generator",
    n_threads: int | None = None,
) -> tuple[Floats, list[Integers]]:
    """For each sequence, n paths drawn from P(path given x_1..x_T)."""
    paths = _new_paths(_check_n_paths(n), batch)
    seed = int(rng.integers(1 << 63))
    log_prob = _run(Request("sample", chain, emitter, batch, n_threads, paths.T, seed=seed))[0]
    return log_prob, batches.cut(_reported(chain, paths), batch.lengths, 1)


def expect(
    chain: Chain,
    emitter: Emitter,
    batch: Batch,
    n_threads: int | None = None,
    keep_probs: bool = False,
    labels: Array | None = None,
    weights: Floats | None = None,
) -> Expectation:
    """Expected starts, transitions and sufficient statistics, weighted by sequence."""
    n = chain.n_states
    probs = batch.new_output((n,), np.float64, 0) if keep_probs else None
    if labels is not None and batch.form == "padded":
        labels = labels[..., None]
    if weights is not None:
        # The kernels' products have no room for weights far from 1. A power of two is exact.
        exponent = math.frexp(np.abs(weights).max(initial=0))[1]
        weights = np.ldexp(np.ascontiguousarray(weights, np.float64), -exponent)
    move_counts = chain.new_move_counts()
    log_prob, flat, terms = _run(
        Request("count", chain, emitter, batch, n_threads, probs, labels, weights, move_counts)
    )
    if weights is not None:
        for counts in (flat, *(move_counts if isinstance(move_counts, list) else [move_counts])):
            if counts is not None:
                np.ldexp(counts, exponent, out=counts)
    is_stepwise = move_counts is not None and not chain.has_jumps
    trans = chain.counts(flat[n : n if is_stepwise else n + chain.values.size], move_counts)
    sums = _runtime.kernels.term_sums(flat[None], terms)
    return Expectation(log_prob, flat[:n], trans, sums, probs)


def log_emissions(emitter: Emitter, batch: Batch, n_threads: int | None = None) -> Floats:
    """log P(x_t given state)."""
    output = batch.new_output((emitter.n_states or batch.n_features,), np.float64, -np.inf)
    _run(Request("evaluate", None, emitter, batch, n_threads, output))
    return output


def emission_statistics(
    emitter: Emitter, batch: Batch, probs: Array, n_threads: int | None = None
) -> Sums:
    """A family's sufficient statistics under the given posteriors."""
    probs, shape = np.asarray(probs, np.float64), (batch.n_rows, emitter.n_states)
    if batch.form == "padded":
        shape = batch.arrays[0].shape[:2] + shape[1:]
    if probs.shape != shape:
        raise ValueError(f"the posteriors have shape {probs.shape}, but must have shape {shape}")
    _, flat, terms = _run(Request("collect", None, emitter, batch, n_threads, probs))
    return _runtime.kernels.term_sums(flat[None], terms)


def first_impossible_step(
    chain: Chain, emitter: Emitter, batch: Batch, sequence: int, labels: Array | None = None
) -> int:
    """The step at which an impossible sequence runs out of paths."""
    rows = batch.sequence(sequence)
    known = None if labels is None else next(batch.views(labels, [sequence]))

    def is_impossible(step: int) -> bool:
        prefix = Request("score", chain, emitter, Batch(rows[: step + 1]), None, labels=known)
        return bool(_run(prefix)[0][0] == -np.inf)

    return bisect.bisect_left(range(len(rows)), True, key=is_impossible)
