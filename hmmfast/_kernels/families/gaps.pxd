# Missing values, which are NaN: what the families of vectors share.
#
# A row with no value at all has likelihood 1 in every state and no share in the statistics. It is
# read as zeros and masked afterwards, so only rows that lack some features need other arithmetic.

from hmmfast._kernels.family cimport ROW_TILE
from hmmfast._kernels.products cimport Factor
from hmmfast._kernels.vec cimport any_lane, equal, less, mask, no_lanes, splat, total, vec, where


cdef inline mask is_seen(vec x) noexcept nogil:
    return equal(x, x)


cdef inline bint mark_blank_rows(
    vec* x, Py_ssize_t n_rows, Py_ssize_t n, vec* n_seen
) noexcept nogil:
    """Count each row's values, and zero the rows without any. True if some NaN is left."""
    cdef Py_ssize_t t, d
    cdef vec count
    cdef mask blank, partial = no_lanes()
    for t in range(n_rows):
        count = splat(0)
        for d in range(n):
            count += where(is_seen(x[t * n + d]), splat(1), splat(0))
        n_seen[t], blank = count, equal(count, splat(0))
        partial |= ~blank & less(count, splat(n))
        for d in range(n):
            x[t * n + d] = where(blank, splat(0), x[t * n + d])
    return any_lane(partial)


cdef inline bint is_partial(vec n_seen, Py_ssize_t n) noexcept nogil:
    """Whether the row of any lane has some of its n values, but not all."""
    return any_lane(less(splat(0), n_seen) & less(n_seen, splat(n)))


cdef inline void zero_blank_rows(
    const vec* block, const vec* n_seen, Py_ssize_t n_rows, Py_ssize_t width, vec* out
) noexcept nogil:
    cdef Py_ssize_t t, k
    cdef mask blank
    for t in range(n_rows):
        blank = equal(n_seen[t], splat(0))
        for k in range(width):
            out[t * width + k] = where(blank, splat(0), block[t * width + k])


cdef inline void add_to_each_feature(
    Factor weights, Py_ssize_t n_rows, Py_ssize_t n, double* observed
) noexcept nogil:
    """observed[k, d] += the sum of column k, for rows that have all n features."""
    cdef Py_ssize_t t, k, d
    cdef vec column
    cdef double weight
    for k in range(weights.n_columns):
        column = splat(0)
        for t in range(n_rows):
            column += weights.rows[t * weights.n_columns + k]
        weight = total(column)
        for d in range(n):
            observed[k * n + d] += weight


cdef inline Py_ssize_t spread_over_rows(Py_ssize_t n_vecs) noexcept nogil:
    """The scratch per row that gives even a block of one row so many vecs."""
    return n_vecs // (1 + ROW_TILE) + 1
