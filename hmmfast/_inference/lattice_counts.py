"""Expected transitions from a caller's own lattices, a block of rows at a time:

ξ[i, j] = trans[i, j] Σ_t alpha[t, i] emit[t + 1, j] beta[t + 1, j] / P(x_1..x_T)
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.batch import Array

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

_BLOCK_ENTRIES = 2**15
# Factors are raised to e^-340, which keeps subnormals out of the products. That adds nothing
# that counts to a sum above e^-295.
_LOG_LEAST_FACTOR = -340.0
_MIN_SUM = 1e-128


def _blocks(alpha: Array, beta: Array, emit: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Rows of alpha, with those of beta and emit that are one step later."""
    if alpha.ndim != 2 or not alpha.shape == beta.shape == emit.shape:
        raise ValueError(
            "the lattices and the likelihoods must have one shape (T, K), but have "
            f"{alpha.shape}, {beta.shape} and {emit.shape}"
        )
    size = max(_BLOCK_ENTRIES // alpha.shape[1], 256)
    for first in range(0, len(alpha) - 1, size):
        rows = slice(first, first + size)
        yield alpha[:-1][rows], beta[1:][rows], emit[1:][rows]


def scaled_sums(alpha: Array, beta: Array, emit: Array) -> Floats:
    """ξ / trans, from lattices whose scaling has taken out P(x_1..x_T)."""
    sums = np.zeros((alpha.shape[-1],) * 2)
    for leaving, later, emitted in _blocks(alpha, beta, emit):
        sums += leaving.T @ (emitted * later)
    return sums


def log_sums(allowed: Mask, log_alpha: Array, log_beta: Array, log_emit: Array) -> Floats:
    """log(ξ / trans), however far below the least double, and -inf for the moves not allowed."""
    totals = np.full(allowed.shape, -np.inf)
    with np.errstate(all="ignore"):
        log_prob = np.logaddexp.reduce(log_alpha[-1], dtype=np.float64)
        for n, (leaving, later, emitted) in enumerate(_blocks(log_alpha, log_beta, log_emit)):
            peaks = leaving.max(axis=1, keepdims=True).astype(np.float64)
            arriving = (later + (peaks - log_prob)) + emitted
            pairs, logs = _sum_block(allowed, leaving - peaks, arriving)
            totals.ravel()[pairs] = np.logaddexp(totals.take(pairs), logs) if n else logs
    return totals


def _sum_block(allowed: Mask, leaving: Floats, arriving: Floats) -> tuple[Array, Floats]:
    """The flat places (i, j) with any term, and log Σ_t exp(leaving[t, i] + arriving[t, j])."""
    n_terms = np.dot(
        (leaving != -np.inf).astype(np.float32).T, (arriving != -np.inf).astype(np.float32)
    )
    pairs = ((n_terms > 0) & allowed).ravel().nonzero()[0]
    if len(pairs) * len(leaving) <= leaving.size + allowed.size // 8:
        return pairs, _term_by_term(leaving, arriving, pairs)
    (left, left_peaks), (right, right_peaks) = _factors(leaving), _factors(arriving)
    sums = np.dot(left.T, right).take(pairs)
    logs = np.log(sums) + (left_peaks[:, None] + right_peaks).take(pairs)
    doubtful = (sums < _MIN_SUM).nonzero()[0]
    size = max(_BLOCK_ENTRIES // len(leaving), 1)
    for first in range(0, len(doubtful), size):
        some = doubtful[first : first + size]
        logs[some] = _term_by_term(leaving, arriving, pairs[some])
    return pairs, logs


def _term_by_term(leaving: Floats, arriving: Floats, pairs: Array) -> Floats:
    i, j = np.divmod(pairs, leaving.shape[1])
    terms, peaks = _factors(leaving.take(i, axis=1) + arriving.take(j, axis=1))
    logs: Floats = np.log(terms.sum(axis=0)) + peaks
    return logs


def _factors(logs: Floats) -> tuple[Floats, Floats]:
    """The exponentials of the columns, each less its peak, and the peaks."""
    peaks = logs.max(axis=0)
    factors = np.fmax(logs - peaks, _LOG_LEAST_FACTOR)
    return np.exp(factors, out=factors), peaks
