# cython: language_level=3, boundscheck=False
"""Someone else's extension, which test_cython_api.py compiles against the installed package."""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t

cimport hmmfast.cython_api as hmm


def call(
    str name, size_t start, size_t trans, size_t log_emit, size_t lengths, Py_ssize_t n_sequences,
    Py_ssize_t n_states, bint is_log, size_t log_prob, size_t output,
):
    """One call on the arrays at these addresses."""
    if name == "score":
        return hmm.score(
            <double*>start, <double*>trans, <double*>log_emit, <int64_t*>lengths, n_sequences,
            n_states, is_log, <double*>log_prob,
        )
    if name == "posteriors":
        return hmm.posteriors(
            <double*>start, <double*>trans, <double*>log_emit, <int64_t*>lengths, n_sequences,
            n_states, is_log, <double*>log_prob, <double*>output,
        )
    return hmm.viterbi(
        <double*>start, <double*>trans, <double*>log_emit, <int64_t*>lengths, n_sequences,
        n_states, is_log, <double*>log_prob, <int64_t*>output,
    )


def in_parallel(
    const double[::1] start, const double[:, :, ::1] trans, const double[:, :, ::1] log_emit,
    double[:, ::1] log_probs, double[:, :, ::1] probs, int64_t[:, ::1] paths, int[::1] threads,
):
    """All three functions on sequences with a matrix each. Returns how many calls refused."""
    cdef int64_t length = log_emit.shape[1]
    cdef Py_ssize_t n_states = start.shape[0], n_refusals = 0, n
    for n in prange(log_emit.shape[0], nogil=True, num_threads=4, schedule="static"):
        threads[n] = threadid()
        n_refusals += hmm.OK != hmm.score(
            &start[0], &trans[n, 0, 0], &log_emit[n, 0, 0], &length, 1, n_states, False,
            &log_probs[n, 0],
        )
        n_refusals += hmm.OK != hmm.posteriors(
            &start[0], &trans[n, 0, 0], &log_emit[n, 0, 0], &length, 1, n_states, False,
            &log_probs[n, 1], &probs[n, 0, 0],
        )
        n_refusals += hmm.OK != hmm.viterbi(
            &start[0], &trans[n, 0, 0], &log_emit[n, 0, 0], &length, 1, n_states, False,
            &log_probs[n, 2], &paths[n, 0],
        )
    return n_refusals
