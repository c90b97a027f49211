"""What an expert would write instead of using a library: scaled loops, `prange` over sequences.

It validates nothing and makes no check for underflow.
"""

from functools import partial

import numba
import numpy as np
from cases import Workload

from adapters import Job

EQUAL_LENGTHS = False
GIVEN, CATEGORICAL, GAUSSIAN = range(3)

# All of fastmath but the promise of no infinities, which log(0) would break.
jit = partial(numba.njit, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"})


def rough_ns(operation: str, work: Workload) -> float:
    per_pair = {"score": 0.1, "posteriors": 0.2}.get(operation, 0.4)
    return 20 + per_pair * work.n_states**2 + 5 * work.n_states


@jit(inline="always")
def log_likelihoods(
    family: int, X: np.ndarray, symbols: np.ndarray, table: np.ndarray, t: int, out: np.ndarray
) -> None:
    """`table` has a column a state: a row a symbol, or the constant, means and -1/2 precisions."""
    n_features = X.shape[1]
    if family == GIVEN:
        for k in range(len(out)):
            out[k] = X[t, k]
    elif family == CATEGORICAL:
        for k in range(len(out)):
            out[k] = table[symbols[t], k]
    else:
        for k in range(len(out)):
            out[k] = table[0, k]
        for d in range(n_features):
            for k in range(len(out)):
                out[k] += (X[t, d] - table[1 + d, k]) ** 2 * table[1 + n_features + d, k]


@jit(inline="always")
def product(vector: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] = 0.0
    for i in range(len(out)):
        weight = vector[i]
        for j in range(len(out)):
            out[j] += weight * matrix[i, j]


@jit(parallel=True)
def forward_backward(
    start: np.ndarray,
    trans: np.ndarray,
    family: int,
    X: np.ndarray,
    symbols: np.ndarray,
    table: np.ndarray,
    bounds: np.ndarray,
    n_chunks: int,
    smooth: bool,
    count: bool,
) -> tuple:
    """For symbols `table` holds probabilities, and no `exp` is taken."""
    K, n_sequences, n_features = len(start), len(bounds) - 1, X.shape[1]
    log_prob, probs = np.zeros(n_sequences), np.empty((bounds[-1] if smooth else 0, K))
    moves, moments = np.zeros((n_chunks, K, K)), np.zeros((n_chunks, len(table), K))
    transposed, longest = trans.T.copy(), np.diff(bounds).max()
    for chunk in numba.prange(n_chunks):
        alpha, beta, b, ahead = np.empty(K), np.empty(K), np.empty(K), np.empty(K)
        emit = np.empty((longest if smooth else 0, K))
        own_moves, own_moments = np.zeros((K, K)), np.zeros(table.shape)
        for n in range(chunk * n_sequences // n_chunks, (chunk + 1) * n_sequences // n_chunks):
            first, end, total_log = bounds[n], bounds[n + 1], 0.0
            for k in range(K):
                ahead[k], beta[k] = start[k], 1.0
            for t in range(first, end):
                log_likelihoods(family, X, symbols, table, t, b)
                top = total = 0.0
                if family != CATEGORICAL:
                    top = b[0]
                    for k in range(K):
                        top = max(top, b[k])
                    for k in range(K):
                        b[k] = np.exp(b[k] - top)
                for k in range(K):
                    total += ahead[k] * b[k]
                for k in range(K):
                    alpha[k] = ahead[k] * b[k] / total
                if smooth:
                    for k in range(K):
                        probs[t, k], emit[t - first, k] = alpha[k], b[k] / total
                total_log += np.log(total) + top
                product(alpha, trans, ahead)
            log_prob[n] = total_log
            for t in range(end - 1, first - 1 if smooth else end, -1):
                for k in range(K):
                    probs[t, k] *= beta[k]
                    b[k] = emit[t - first, k] * beta[k]
                product(b, transposed, beta)
                if count and t > first:
                    for i in range(K):
                        weight = probs[t - 1, i]
                        for j in range(K):
                            own_moves[i, j] += weight * b[j]
                if count and family == CATEGORICAL:
                    for k in range(K):
                        own_moments[symbols[t], k] += probs[t, k]
                if count and family == GAUSSIAN:
                    for k in range(K):
                        own_moments[0, k] += probs[t, k]
                    for d in range(n_features):
                        for k in range(K):
                            own_moments[1 + d, k] += probs[t, k] * X[t, d]
                            own_moments[1 + n_features + d, k] += probs[t, k] * X[t, d] ** 2
        moves[chunk], moments[chunk] = own_moves, own_moments
    return log_prob, probs, moves, moments


@jit(parallel=True)
def viterbi(
    log_start: np.ndarray,
    log_trans: np.ndarray,
    family: int,
    X: np.ndarray,
    symbols: np.ndarray,
    table: np.ndarray,
    bounds: np.ndarray,
) -> np.ndarray:
    K, path, into = len(log_start), np.empty(bounds[-1], np.int64), log_trans.T.copy()
    for n in numba.prange(len(bounds) - 1):
        first, end = bounds[n], bounds[n + 1]
        back, delta, b = np.empty((end - first, K), np.int32), np.empty(K), np.empty(K)
        log_likelihoods(family, X, symbols, table, first, b)
        for k in range(K):
            delta[k] = log_start[k] + b[k]
        for t in range(first + 1, end):
            log_likelihoods(family, X, symbols, table, t, b)
            for j in range(K):
                best, source = delta[0] + into[j, 0], 0
                for i in range(1, K):
                    if delta[i] + into[j, i] > best:
                        best, source = delta[i] + into[j, i], i
                b[j] += best
                back[t - first, j] = source
            for k in range(K):
                delta[k] = b[k]
        path[end - 1] = delta.argmax()
        for t in range(end - 1, first, -1):
            path[t - 1] = back[t - first, path[t]]
    return path


def emissions(operation: str, work: Workload) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    nothing, no_symbols = np.empty((0, work.n_states)), np.empty(0, np.int64)
    if work.estimator is None:
        return GIVEN, np.ascontiguousarray(work.X), no_symbols, nothing
    if work.estimator == "CategoricalHMM":
        table = work.params["emissionprob_"].T.copy()
        return (
            CATEGORICAL,
            nothing,
            work.X.ravel(),
            np.log(table) if operation == "viterbi" else table,
        )
    means, covars = work.params["means_"].T, work.params["covars_"].T
    constant = -0.5 * np.log(2 * np.pi * covars).sum(axis=0)
    return GAUSSIAN, work.X, no_symbols, np.vstack([constant, means, -0.5 / covars]).copy()


def prepare(operation: str, work: Workload) -> Job:
    data = *emissions(operation, work), np.append(0, work.lengths.cumsum())
    if operation == "viterbi":
        return Job(partial(viterbi, np.log(work.start), np.log(work.trans), *data))
    options = numba.get_num_threads(), operation != "score", operation == "em"
    answer = {
        "score": lambda result: result[0],
        "posteriors": lambda result: result[1],
        "em": lambda result: result[2].sum(axis=0) * work.trans,
    }[operation]
    return Job(partial(forward_backward, work.start, work.trans, *data, *options), answer)
