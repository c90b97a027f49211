"""Two slow and plain ways to the right answers for one sequence, in extended precision.

Both take logs: `log_start` (K), `log_trans` (K, K) or one matrix a step, and `log_emit` (T, K).
"""

import itertools
from typing import NamedTuple

import numpy as np

logsumexp = np.logaddexp.reduce


class Truth(NamedTuple):
    log_prob: float
    log_alpha: np.ndarray
    log_beta: np.ndarray
    filtered: np.ndarray
    posteriors: np.ndarray
    moves: np.ndarray  # expected transitions, in the shape of log_trans
    best_log_prob: float
    best_path: np.ndarray


def log_of(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(probabilities, np.longdouble))


def _extended(log_start, log_trans, log_emit):
    """The arguments as long doubles, with a transition matrix for each of the T - 1 moves."""
    log_start, log_trans, log_emit = (
        np.asarray(array, np.longdouble) for array in (log_start, log_trans, log_emit)
    )
    n_moves = max(len(log_emit) - 1, 0)
    if log_trans.ndim == 2:
        log_trans = np.broadcast_to(log_trans, (n_moves, *log_trans.shape))
    return log_start, log_trans[:n_moves], log_emit


def _normalised(log_rows):
    return np.exp(log_rows - logsumexp(log_rows, axis=1, keepdims=True))


def path_log_prob(log_start, log_trans, log_emit, path):
    """log P(path, observations)."""
    log_start, log_trans, log_emit = _extended(log_start, log_trans, log_emit)
    steps = np.arange(len(path))
    return (
        log_start[path[:1]].sum()
        + log_trans[steps[:-1], path[:-1], path[1:]].sum()
        + log_emit[steps, path].sum()
    )


def by_enumeration(log_start, log_trans, log_emit):
    """The K^T paths and the log-probability of each: the definition, with no recursion."""
    n_steps, n_states = np.shape(log_emit)
    paths = np.array(list(itertools.product(range(n_states), repeat=n_steps)))
    return paths, np.array([path_log_prob(log_start, log_trans, log_emit, p) for p in paths])


def _best_path(log_start, log_trans, log_emit):
    delta = np.empty_like(log_emit)
    delta[0] = log_start + log_emit[0]
    for t, matrix in enumerate(log_trans):
        delta[t + 1] = (delta[t, :, None] + matrix).max(axis=0) + log_emit[t + 1]
    # Ties go to the lowest state at the last step, and to the highest before it.
    path = np.full(len(delta), delta[-1].argmax())
    highest = len(log_start) - 1
    for t in reversed(range(len(log_trans))):
        path[t] = highest - (delta[t] + log_trans[t, :, path[t + 1]])[::-1].argmax()
    return delta[-1].max(), path


def by_recursion(log_start, log_trans, log_emit):
    """The textbook recursions in the log domain."""
    moves = np.zeros(np.shape(log_trans))
    log_start, log_trans, log_emit = _extended(log_start, log_trans, log_emit)
    zeros, no_path = np.zeros(log_emit.shape), np.full(len(log_emit), -1)
    if len(log_emit) == 0:
        return Truth(0.0, zeros, zeros, zeros, zeros, moves, 0.0, no_path)

    alpha, beta = np.empty_like(log_emit), np.zeros_like(log_emit)
    alpha[0] = log_start + log_emit[0]
    for t, matrix in enumerate(log_trans):
        alpha[t + 1] = logsumexp(alpha[t, :, None] + matrix, axis=0) + log_emit[t + 1]
    for t in reversed(range(len(log_trans))):
        beta[t] = logsumexp(log_trans[t] + (log_emit[t + 1] + beta[t + 1]), axis=1)
    log_prob = logsumexp(alpha[-1])
    lattices = float(log_prob), alpha.astype(float), beta.astype(float)
    filtered, possible = zeros.copy(), alpha.max(axis=1) > -np.inf
    filtered[possible] = _normalised(alpha[possible])
    if log_prob == -np.inf:
        return Truth(*lattices, filtered, zeros, moves, -np.inf, no_path)

    xi = np.exp(alpha[:-1, :, None] + log_trans + (log_emit + beta)[1:, None, :] - log_prob)
    if moves.ndim == 2:
        moves[:] = xi.sum(axis=0)
    else:
        moves[: len(xi)] = xi
    best_log_prob, best_path = _best_path(log_start, log_trans, log_emit)
    posteriors = _normalised(alpha + beta).astype(float)
    return Truth(*lattices, filtered, posteriors, moves, float(best_log_prob), best_path)
