# Whether start and transition weights are what they claim to be.

from libc.math cimport INFINITY, fabs

from hmmfast._kernels.vec cimport (
    LANES, any_lane, at_most, lane_numbers, less, load_first, mask, no_lanes, splat, total, vec,
    vecs_for, where,
)


cdef inline double sum_tolerance(Py_ssize_t n_terms) noexcept nogil:
    """How far from one a distribution may sum: enough for float32, or six printed decimals."""
    return min(1e-5 + 5e-7 * n_terms, 5e-3)


cdef inline double least_probability(bint is_float32) noexcept nogil:
    """Down to this, a negative number is the rounding of a zero. chain.py has the same bounds."""
    return -1e-6 if is_float32 else -1e-12


cdef inline Py_ssize_t count_nonzero(
    const double* rows, Py_ssize_t n_rows, Py_ssize_t n, bint is_log
) noexcept nogil:
    """The non-zero weights, or -1 if a row is not a distribution, or a log is NaN or +inf."""
    cdef vec nothing = splat(-INFINITY if is_log else 0), count = splat(0), row_sum, x
    cdef vec least = splat(-INFINITY if is_log else least_probability(False))
    cdef mask bad = no_lanes(), real
    cdef Py_ssize_t i, j
    for i in range(n_rows):
        row_sum = splat(0)
        for j in range(vecs_for(n)):
            if (j + 1) * LANES <= n:
                x = (<const vec*>(rows + i * n))[j]
            else:
                real = less(lane_numbers(), splat(n % LANES))
                x = where(real, load_first(rows + i * n + j * LANES, n % LANES), nothing)
            bad |= ~(at_most(least, x) & less(x, splat(INFINITY)))
            count += where(less(nothing, x), splat(1), splat(0))
            row_sum += x
        if not is_log and not fabs(total(row_sum) - 1) <= sum_tolerance(n):
            return -1
    return -1 if any_lane(bad) else <Py_ssize_t>total(count)
