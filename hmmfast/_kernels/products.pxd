# Sums over rows and lanes of a[row, i] * b[row, j]: what transition counts and moments come to.

from hmmfast._kernels.vec cimport (
    LANES, Count, Four, One, Three, Two, size_of, splat, total, vec,
)

ctypedef fused Height:
    One
    Two
    Three
    Four


cdef struct Factor:
    const vec* rows
    Py_ssize_t n_columns


cdef inline void add_tile(
    Height* height, Count* count, Factor a, Factor b, Py_ssize_t n_rows, double* out
) noexcept nogil:
    cdef Py_ssize_t m = sizeof(Height), n = size_of(count, 0), t, i, j
    cdef vec sums[4][4]
    for i in range(m):
        for j in range(n):
            sums[i][j] = splat(0)
    for t in range(n_rows):
        for i in range(m):
            for j in range(n):
                sums[i][j] += a.rows[t * a.n_columns + i] * b.rows[t * b.n_columns + j]
    for i in range(m):
        for j in range(n):
            out[i * b.n_columns + j] += total(sums[i][j])


cdef inline Py_ssize_t tile_side() noexcept nogil:
    """The largest square of sums that the registers hold."""
    return 4 if LANES == 8 else 3


cdef inline void add_strip(
    Height* height, Factor a, Factor b, Py_ssize_t n_rows, double* out
) noexcept nogil:
    cdef Py_ssize_t left = b.n_columns, side
    while left > 0:
        side = min(left, tile_side())
        if side == 4:
            add_tile(height, <Four*>NULL, a, b, n_rows, out)
        elif side == 3:
            add_tile(height, <Three*>NULL, a, b, n_rows, out)
        elif side == 2:
            add_tile(height, <Two*>NULL, a, b, n_rows, out)
        else:
            add_tile(height, <One*>NULL, a, b, n_rows, out)
        b.rows += side
        out += side
        left -= side


cdef inline void add_products(Factor a, Factor b, Py_ssize_t n_rows, double* out) noexcept nogil:
    """out[i, j] += sum over rows and lanes of a[row, i] * b[row, j]."""
    cdef Py_ssize_t left = a.n_columns, side
    while left > 0:
        side = min(left, tile_side())
        if side == 4:
            add_strip(<Four*>NULL, a, b, n_rows, out)
        elif side == 3:
            add_strip(<Three*>NULL, a, b, n_rows, out)
        elif side == 2:
            add_strip(<Two*>NULL, a, b, n_rows, out)
        else:
            add_strip(<One*>NULL, a, b, n_rows, out)
        a.rows += side
        out += side * b.n_columns
        left -= side


cdef inline void add_sums(Factor a, Py_ssize_t n_rows, double* out) noexcept nogil:
    """out[i] += sum over rows and lanes of a[row, i]."""
    cdef Py_ssize_t t, i
    cdef vec column
    for i in range(a.n_columns):
        column = splat(0)
        for t in range(n_rows):
            column += a.rows[t * a.n_columns + i]
        out[i] += total(column)
