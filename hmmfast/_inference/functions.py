"""The public functions, for code that brings its own emission log-likelihoods."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hmmfast import _runtime
from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.each import Problems, has_model_per_sequence
from hmmfast._inference.jumps import JumpChain, StayOrJump
from hmmfast._inference.request import Emitter

_Function = TypeVar("_Function", bound=Callable[..., Any])

_PARAMETERS = """Parameters
    ----------
    start : array_like, shape (K,)
        P(state_1). With an entry per sequence, each sequence has its own model, of any K: `trans`,
        `end` and `emit_index` then have an entry per sequence too.
    trans : array_like or sparse matrix, shape (K, K), or StayOrJump
        ``trans[i, j]`` is P(state_{t+1} = j given state_t = i). For a matrix per step, give it the
        form of `log_emit` with one more axis: ``trans[t]`` leads from step t to t + 1.
    log_emit : array_like or list of array_like
        ``log_emit[t, k]`` is log P(o_t given state_t = k), and may be ``-inf``. One sequence is
        (T, K). A batch is (sum of T, K) with `lengths`, (N, T, K), or a list of (T, K) arrays.
    lengths : array_like of int, shape (N,), optional
        The steps in each sequence. With (N, T, K), the rest is padding, which is never read.
    end : array_like, shape (K,), optional
        A weight for the state of the last step, not normalised. `filtered` and `score_steps`
        don't take one.
    emit_index : array_like of int, shape (K,), optional
        State k reads column ``emit_index[k]`` of `log_emit`, which may then have any width.
    log : bool, default False
        Whether `start`, `trans` and `end` are log-weights, which need not be normalised.
    n_threads : int, optional
        By default, the cores that the process may use. No result depends on it."""


def _with_parameters(function: _Function) -> _Function:
    function.__doc__ = (function.__doc__ or "").replace("{parameters}", _PARAMETERS)
    return function


class Forward(NamedTuple):
    """The result of `forward`."""

    log_prob: Any
    log_alpha: Any


class Backward(NamedTuple):
    """The result of `backward`."""

    log_prob: Any
    log_beta: Any


class StateProbs(NamedTuple):
    """The result of `filtered` and `posteriors`."""

    log_prob: Any
    probs: Any


class BestPath(NamedTuple):
    """The result of `viterbi`."""

    log_prob: Any
    path: Any


class BestPaths(NamedTuple):
    """The result of `best_paths`."""

    log_probs: Any
    paths: Any


class ExpectedCounts(NamedTuple):
    """The result of `expected_counts`."""

    log_prob: Any
    start: Any
    trans: Any
    probs: Any


for _result in Forward, Backward, StateProbs, BestPath, BestPaths, ExpectedCounts:
    _result.__module__ = "hmmfast"  # which is what pickles name


def _prepare(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None,
    end: Any,
    emit_index: Any,
    log: bool,
) -> tuple[Chain, Emitter, Batch]:
    batch = Batch(log_emit, lengths, "log_emit")
    if isinstance(trans, StayOrJump):
        chain: Chain = JumpChain(start, trans, log, batch)
    else:
        chain = Chain(start, trans, log, ("start", "trans"), batch)
    if end is not None:
        chain.take_end(end)
    if batch.form == "list" and not batch.arrays:
        batch.n_features = chain.n_states
    elif emit_index is not None:
        chain.take_emit_index(emit_index)
    elif batch.n_features != chain.n_states:
        raise ValueError(
            f"log_emit must have a column for each of the {chain.n_states} states, but its shape "
            f"is {batch.arrays[0].shape}; states that share columns need an emit_index"
        )
    return chain, engine.given_for(chain), batch


def _refuse_end(end: Any, function: str) -> None:
    if end is not None:
        raise ValueError(f"{function} does not look ahead, so it takes no end")


def _gathered(found: list[Any], problems: Problems, padding: float) -> tuple[Any, Any]:
    """From each sequence's log-probability and, last in its result, its rows."""
    log_probs = np.array([own[0] for own in found])
    return log_probs, problems.like_input([own[-1] for own in found], padding)


def _like_input(batch: Batch, log_prob: Any, rows: Any) -> tuple[Any, Any]:
    return (log_prob.item(), rows) if batch.form == "single" else (log_prob, batch.split(rows))


@_with_parameters
def score(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None = None,
    *,
    end: Any = None,
    emit_index: Any = None,
    log: bool = False,
    n_threads: int | None = None,
) -> Any:
    """Compute the log-probability of each sequence.

    {parameters}

    Returns
    -------
    log_prob : float, or ndarray of shape (N,) for a batch
        log P(o_1..o_T): 0 for an empty sequence, and ``-inf`` for an impossible one.
    """
    if lengths is end is emit_index is n_threads is None and (
        small := _runtime.kernels.solve_small("score", start, trans, log_emit, log)
    ):
        return small[0]
    if has_model_per_sequence(start):
        each = Problems(log_emit, lengths, start=start, trans=trans, end=end, emit_index=emit_index)
        return np.array(each.solve(score, n_threads, log=log))
    chain, given, batch = _prepare(start, trans, log_emit, lengths, end, emit_index, log)
    log_prob = engine.score(chain, given, batch, n_threads)
    return log_prob.item() if batch.form == "single" else log_prob


@_with_parameters
def score_steps(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None = None,
    *,
    end: Any = None,
    emit_index: Any = None,
    log: bool = False,
    n_threads: int | None = None,
) -> Any:
    """Compute how well each observation was predicted from those before it.

    {parameters}

    Returns
    -------
    log_probs : ndarray of shape (T,), or the form of `log_emit` less its last axis
        log P(o_t given o_1..o_{t-1}), which add up to `score`. Padding holds 0, and a sequence
        holds ``-inf`` from the step at which it turns impossible.
    """
    _refuse_end(end, "score_steps")
    if has_model_per_sequence(start):
        each = Problems(log_emit, lengths, start=start, trans=trans, end=end, emit_index=emit_index)
        return each.like_input(each.solve(score_steps, n_threads, log=log), 0)
    chain, given, batch = _prepare(start, trans, log_emit, lengths, end, emit_index, log)
    return batch.split(engine.score_steps(chain, given, batch, n_threads)[1])


@_with_parameters
def forward(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None = None,
    *,
    end: Any = None,
    emit_index: Any = None,
    log: bool = False,
    n_threads: int | None = None,
) -> Forward:
    """Run the forward recursion.

    {parameters}

    Returns
    -------
    log_prob : float, or ndarray of shape (N,) for a batch
        log P(o_1..o_T).
    log_alpha : ndarray of shape (T, K), or the form of `log_emit`
        log P(o_1..o_t, state_t = k). Padding holds ``-inf``.
    """
    if has_model_per_sequence(start):
        each = Problems(log_emit, lengths, start=start, trans=trans, end=end, emit_index=emit_index)
        return Forward(*_gathered(each.solve(forward, n_threads, log=log), each, -np.inf))
    chain, given, batch = _prepare(start, trans, log_emit, lengths, end, emit_index, log)
    return Forward(*_like_input(batch, *engine.forward(chain, given, batch, n_threads)))


@_with_parameters
def backward(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None = None,
    *,
    end: Any = None,
    emit_index: Any = None,
    log: bool = False,
    n_threads: int | None = None,
) -> Backward:
    """Run the backward recursion.

    {parameters}

    Returns
    -------
    log_prob : float, or ndarray of shape (N,) for a batch
        log P(o_1..o_T), from this pass itself.
    log_beta : ndarray of shape (T, K), or the form of `log_emit`
        log P(o_{t+1}..o_T given state_t = k). Padding holds ``-inf``.
    """
    if has_model_per_sequence(start):
        each = Problems(log_emit, lengths, start=start, trans=trans, end=end, emit_index=emit_index)
        return Backward(*_gathered(each.solve(backward, n_threads, log=log), each, -np.inf))
    chain, given, batch = _prepare(start, trans, log_emit, lengths, end, emit_index, log)
    return Backward(*_like_input(batch, *engine.backward(chain, given, batch, n_threads)))


@_with_parameters
def filtered(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None = None,
    *,
    end: Any = None,
    emit_index: Any = None,
    log: bool = False,
    n_threads: int | None = None,
) -> StateProbs:
    """Compute each state's probability from the observations so far, with no look-ahead.

    {parameters}

    Returns
    -------
    log_prob : float, or ndarray of shape (N,) for a batch
        log P(o_1..o_T).
    probs : ndarray of shape (T, K), or the form of `log_emit`
        P(state_t = k given o_1..o_t). Padding holds 0, and so does a sequence from the step at
        which it turns impossible.
    """
    _refuse_end(end, "filtered")
    if has_model_per_sequence(start):
        each = Problems(log_emit, lengths, start=start, trans=trans, end=end, emit_index=emit_index)
        return StateProbs(*_gathered(each.solve(filtered, n_threads, log=log), each, 0))
    chain, given, batch = _prepare(start, trans, log_emit, lengths, end, emit_index, log)
    return StateProbs(*_like_input(batch, *engine.filtered(chain, given, batch, n_threads)))


@_with_parameters
def posteriors(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None = None,
    *,
    end: Any = None,
    emit_index: Any = None,
    log: bool = False,
    n_threads: int | None = None,
) -> StateProbs:
    """Compute each state's probability from the whole sequence.

    {parameters}

    Returns
    -------
    log_prob : float, or ndarray of shape (N,) for a batch
        log P(o_1..o_T).
    probs : ndarray of shape (T, K), or the form of `log_emit`
        P(state_t = k given o_1..o_T). Padding and impossible sequences hold 0.
    """
    if lengths is end is emit_index is n_threads is None and (
        small := _runtime.kernels.solve_small("smooth", start, trans, log_emit, log)
    ):
        return StateProbs(*small)
    if has_model_per_sequence(start):
        each = Problems(log_emit, lengths, start=start, trans=trans, end=end, emit_index=emit_index)
        return StateProbs(*_gathered(each.solve(posteriors, n_threads, log=log), each, 0))
    chain, given, batch = _prepare(start, trans, log_emit, lengths, end, emit_index, log)
    return StateProbs(*_like_input(batch, *engine.posteriors(chain, given, batch, n_threads)))


@_with_parameters
def viterbi(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None = None,
    *,
    end: Any = None,
    emit_index: Any = None,
    log: bool = False,
    n_threads: int | None = None,
) -> BestPath:
    """Find the likeliest path of states.

    Equal scores go to the lowest state at the last step, and to the highest before it.

    {parameters}

    Returns
    -------
    log_prob : float, or ndarray of shape (N,) for a batch
        log P(o_1..o_T, path).
    path : ndarray of shape (T,), or the form of `log_emit` less its last axis
        The states. Padding and impossible sequences hold -1.
    """
    if lengths is end is emit_index is n_threads is None and (
        small := _runtime.kernels.solve_small("decode", start, trans, log_emit, log)
    ):
        return BestPath(*small)
    if has_model_per_sequence(start):
        each = Problems(log_emit, lengths, start=start, trans=trans, end=end, emit_index=emit_index)
        return BestPath(*_gathered(each.solve(viterbi, n_threads, log=log), each, -1))
    chain, given, batch = _prepare(start, trans, log_emit, lengths, end, emit_index, log)
    return BestPath(*_like_input(batch, *engine.viterbi(chain, given, batch, n_threads)))


@_with_parameters
def expected_counts(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None = None,
    *,
    end: Any = None,
    emit_index: Any = None,
    log: bool = False,
    n_threads: int | None = None,
) -> ExpectedCounts:
    """Compute the E-step of Baum-Welch.

    The counts are also the gradient of the summed `log_prob` in the logs of `start` and `trans`,
    and in `log_emit`. An impossible sequence adds nothing to them.

    {parameters}

    Returns
    -------
    log_prob : float, or ndarray of shape (N,) for a batch
        log P(o_1..o_T).
    start : ndarray of shape (K,)
        P(state_1 = k given o_1..o_T), summed over the batch.
    trans : in the form of `trans`
        P(state_t = i, state_{t+1} = j given o_1..o_T), summed over the steps that share a matrix.
        For `StayOrJump`, the expected stays and the expected jumps into each state.
    probs : ndarray of shape (T, K), or the form of `log_emit`
        P(state_t = k given o_1..o_T).
    """
    if has_model_per_sequence(start):
        each = Problems(log_emit, lengths, start=start, trans=trans, end=end, emit_index=emit_index)
        found = each.solve(expected_counts, n_threads, log=log)
        log_prob, probs = _gathered(found, each, 0)
        return ExpectedCounts(log_prob, [c.start for c in found], [c.trans for c in found], probs)
    chain, given, batch = _prepare(start, trans, log_emit, lengths, end, emit_index, log)
    counts = engine.expect(chain, given, batch, n_threads, keep_probs=True)
    log_prob, probs = _like_input(batch, counts.log_prob, counts.probs)
    return ExpectedCounts(log_prob, counts.start, counts.trans, probs)


@_with_parameters
def best_paths(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None = None,
    *,
    n: int = 1,
    end: Any = None,
    emit_index: Any = None,
    log: bool = False,
    n_threads: int | None = None,
) -> BestPaths:
    """Find the n likeliest paths of states, best first.

    {parameters}
    n : int, default 1
        The number of paths, up to 100,000. Fewer are returned if fewer are possible.

    Returns
    -------
    log_probs : ndarray of shape (n,), or a list of them for a batch
        log P(o_1..o_T, path).
    paths : ndarray of shape (n, T), or a list of them for a batch
        The states.
    """
    if has_model_per_sequence(start):
        each = Problems(log_emit, lengths, start=start, trans=trans, end=end, emit_index=emit_index)
        found = each.solve(best_paths, n_threads, n=n, log=log)
        return BestPaths([own.log_probs for own in found], [own.paths for own in found])
    chain, given, batch = _prepare(start, trans, log_emit, lengths, end, emit_index, log)
    log_probs, paths = engine.best_paths(chain, given, batch, n, n_threads)
    if batch.form == "single":
        return BestPaths(log_probs[0], paths[0])
    return BestPaths(log_probs, paths)


@_with_parameters
def sample_paths(
    start: ArrayLike,
    trans: Any,
    log_emit: Any,
    lengths: ArrayLike | None = None,
    *,
    n: int = 1,
    rng: Any = None,
    end: Any = None,
    emit_index: Any = None,
    log: bool = False,
    n_threads: int | None = None,
) -> Any:
    """Draw paths of states from P(path given o_1..o_T).

    {parameters}
    n : int, default 1
        The number of paths for each sequence.
    rng : numpy.random.Generator or int, optional
        The source of randomness, or anything that `numpy.random.default_rng` takes.

    Returns
    -------
    paths : ndarray of shape (n, T), or a list of them for a batch
        The states. An impossible sequence's are -1.
    """
    if has_model_per_sequence(start):
        each = Problems(log_emit, lengths, start=start, trans=trans, end=end, emit_index=emit_index)
        seeds = np.random.default_rng(rng).integers(2**63, size=len(each)).tolist()
        return each.solve(sample_paths, n_threads, n=n, rng=seeds, log=log)
    chain, given, batch = _prepare(start, trans, log_emit, lengths, end, emit_index, log)
    _, paths = engine.sample_paths(chain, given, batch, n, np.random.default_rng(rng), n_threads)
    return paths[0] if batch.form == "single" else paths
