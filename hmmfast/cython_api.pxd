# hmmfast for Cython code: see docs/backends.md.
#
# Arrays are C-ordered. `log_emit` and `probs` are (sum of lengths, n_states), `trans` is
# (n_states, n_states), `log_prob` has an entry per sequence and `path` one per step. Each function
# runs on the calling thread, never takes the GIL, and returns OK or the reason for refusing.

from libc.stdint cimport int64_t


cpdef enum Status:
    OK = 0
    BAD_SIZES = 1               # a negative length, no states or too many, or a NULL pointer
    BAD_START = 2               # not a distribution or, with is_log, NaN or +inf
    BAD_TRANS = 3
    BAD_LOG_EMIT = 4            # NaN or +inf
    NO_MEMORY = 5


cdef Status score(
    const double* start, const double* trans, const double* log_emit, const int64_t* lengths,
    Py_ssize_t n_sequences, Py_ssize_t n_states, bint is_log, double* log_prob
) noexcept nogil

cdef Status posteriors(
    const double* start, const double* trans, const double* log_emit, const int64_t* lengths,
    Py_ssize_t n_sequences, Py_ssize_t n_states, bint is_log, double* log_prob, double* probs
) noexcept nogil

cdef Status viterbi(
    const double* start, const double* trans, const double* log_emit, const int64_t* lengths,
    Py_ssize_t n_sequences, Py_ssize_t n_states, bint is_log, double* log_prob, int64_t* path
) noexcept nogil
