# The kernels' entry for plain pointers, which hmmfast.cython_api reaches through a capsule.

from libc.stdint cimport int64_t


cdef enum:
    MAX_DENSE_STATES = 1 << 14  # a step then takes up to a second, which Ctrl-C has to wait for

cdef enum Outcome:              # in the order of cython_api.Status
    SOLVED
    BAD_SIZES
    BAD_START
    BAD_TRANS
    BAD_LOG_EMIT
    NO_MEMORY

cdef struct Problem:
    const double* start
    const double* trans
    const double* log_emit
    const int64_t* lengths
    Py_ssize_t n_sequences
    Py_ssize_t n_states
    bint is_log

# Writes log_prob, and the posteriors or the path if there is room for them.
ctypedef Outcome (*Solver)(
    const Problem* problem, double* log_prob, double* probs, int64_t* path
) noexcept nogil
