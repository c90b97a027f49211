# Powers of stochastic matrices by squaring, with one matrix in each lane.
#
# No number is ever negative, so small entries keep their digits.

from hmmfast._kernels.vec cimport mask, splat, vec, void_apart, where


cdef inline void_apart square(
    vec* matrix, vec* slopes, Py_ssize_t n, mask chosen, vec* spare
) noexcept nogil:
    """Square the chosen lanes' matrices, and take any slopes back through that: P' W + W P'.

    The powers of a matrix commute, so slopes may go back through them in the order of squaring.
    """
    cdef Py_ssize_t i, j, k
    cdef vec entry, row_sum
    if slopes != NULL:
        for i in range(n):
            for j in range(n):
                entry = splat(0)
                for k in range(n):
                    entry += matrix[k * n + i] * slopes[k * n + j]
                    entry += slopes[i * n + k] * matrix[j * n + k]
                spare[i * n + j] = entry
        for i in range(n * n):
            slopes[i] = where(chosen, spare[i], slopes[i])
    for i in range(n):
        row_sum = splat(0)
        for j in range(n):
            entry = splat(0)
            for k in range(n):
                entry += matrix[i * n + k] * matrix[k * n + j]
            spare[i * n + j] = entry
            row_sum += entry
        row_sum = splat(1) / row_sum  # or its rounding would double each time
        for j in range(n):
            spare[i * n + j] *= row_sum
    for i in range(n * n):
        matrix[i] = where(chosen, spare[i], matrix[i])
