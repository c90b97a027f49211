"""`nogil` functions on pointers, which run the kernels chosen for this CPU."""

from cpython.pycapsule cimport PyCapsule_GetPointer

from hmmfast._kernels.interface cimport Problem, Solver

from hmmfast import _runtime


cdef Solver solve = <Solver>PyCapsule_GetPointer(_runtime.kernels.solver, "hmmfast.solver")


cdef Status score(
    const double* start, const double* trans, const double* log_emit, const int64_t* lengths,
    Py_ssize_t n_sequences, Py_ssize_t n_states, bint is_log, double* log_prob
) noexcept nogil:
    """log P(o_1..o_T)."""
    cdef Problem problem = Problem(start, trans, log_emit, lengths, n_sequences, n_states, is_log)
    return <Status>solve(&problem, log_prob, NULL, NULL)


cdef Status posteriors(
    const double* start, const double* trans, const double* log_emit, const int64_t* lengths,
    Py_ssize_t n_sequences, Py_ssize_t n_states, bint is_log, double* log_prob, double* probs
) noexcept nogil:
    """log P(o_1..o_T), and P(state_t given o_1..o_T)."""
    cdef Problem problem = Problem(start, trans, log_emit, lengths, n_sequences, n_states, is_log)
    return <Status>solve(&problem, log_prob, probs, NULL) if probs else BAD_SIZES


cdef Status viterbi(
    const double* start, const double* trans, const double* log_emit, const int64_t* lengths,
    Py_ssize_t n_sequences, Py_ssize_t n_states, bint is_log, double* log_prob, int64_t* path
) noexcept nogil:
    """log P(o_1..o_T, path), and the likeliest path."""
    cdef Problem problem = Problem(start, trans, log_emit, lengths, n_sequences, n_states, is_log)
    return <Status>solve(&problem, log_prob, NULL, path) if path else BAD_SIZES
