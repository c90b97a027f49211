# Sums over rows and lanes of a[row, i] * b[row, j]: what transition counts and moments come to.

from hmmfast._kernels.vec cimport (
    LANES, Count, Four, One, Three, Two, size_of, splat, total, vec, void_apart,
)

ctypedef fused Height:
    One
    Two
    Three
    Four


cdef struct Factor:
    const vec* rows
    Py_ssize_t n_columns

cdef struct Strip:
    # A few columns of a factor.
    const vec* rows
    Py_ssize_t stride


cdef inline void add_tile(
    Height* height, Count* count, Strip a, Strip b, Py_ssize_t n_rows, double* out,
    Py_ssize_t out_stride
) noexcept nogil:
    cdef Py_ssize_t m = sizeof(Height), n = size_of(count, 0), t, i, j
    cdef vec sums[4][4]
    for i in range(m):
        for j in range(n):
            sums[i][j] = splat(0)
    for t in range(n_rows):
        for i in range(m):
            for j in range(n):
                sums[i][j] += a.rows[t * a.stride + i] * b.rows[t * b.stride + j]
    for i in range(m):
        for j in range(n):
            out[i * out_stride + j] += total(sums[i][j])


cdef inline Py_ssize_t tile_side() noexcept nogil:
    """The largest square of sums that the registers hold."""
    return 4 if LANES == 8 else 3


cdef inline Strip gathered(
    Factor factor, Py_ssize_t first, Py_ssize_t n_rows, vec* out
) noexcept nogil:
    cdef Py_ssize_t side = min(factor.n_columns - first, tile_side()), t, i
    for t in range(n_rows):
        for i in range(tile_side()):
            if i < side:
                out[t * side + i] = factor.rows[t * factor.n_columns + first + i]
    return Strip(out, side)


cdef inline void_apart add_strip(
    Height* height, Strip a, Factor b, const vec* strips, Py_ssize_t n_rows, double* out
) noexcept nogil:
    cdef Py_ssize_t n = b.n_columns, j = 0, side
    cdef Strip strip
    while j < n:
        side = min(n - j, tile_side())
        strip = Strip(strips + j * n_rows, side) if strips != NULL else Strip(b.rows + j, n)
        if side == 4:
            add_tile(height, <Four*>NULL, a, strip, n_rows, out + j, n)
        elif side == 3:
            add_tile(height, <Three*>NULL, a, strip, n_rows, out + j, n)
        elif side == 2:
            add_tile(height, <Two*>NULL, a, strip, n_rows, out + j, n)
        else:
            add_tile(height, <One*>NULL, a, strip, n_rows, out + j, n)
        j += side


cdef inline void add_products(
    Factor a, Factor b, Py_ssize_t n_rows, vec* scratch, double* out
) noexcept nogil:
    """out[i, j] += sum over rows and lanes of a[row, i] * b[row, j].

    The columns of long rows collide in the cache. Given scratch for 4 more columns than b has,
    they are gathered into strips first.
    """
    cdef Py_ssize_t i = 0, side
    cdef Strip strip
    if b.n_columns < 24:
        scratch = NULL
    while scratch != NULL and i < b.n_columns:
        i += gathered(b, i, n_rows, scratch + i * n_rows).stride
    i = 0
    while i < a.n_columns:
        side, strip = min(a.n_columns - i, tile_side()), Strip(a.rows + i, a.n_columns)
        if scratch != NULL:
            strip = gathered(a, i, n_rows, scratch + b.n_columns * n_rows)
        if side == 4:
            add_strip(<Four*>NULL, strip, b, scratch, n_rows, out)
        elif side == 3:
            add_strip(<Three*>NULL, strip, b, scratch, n_rows, out)
        elif side == 2:
            add_strip(<Two*>NULL, strip, b, scratch, n_rows, out)
        else:
            add_strip(<One*>NULL, strip, b, scratch, n_rows, out)
        out += side * b.n_columns
        i += side


cdef inline void add_sums(Factor a, Py_ssize_t n_rows, double* out) noexcept nogil:
    """out[i] += sum over rows and lanes of a[row, i]."""
    cdef Py_ssize_t t, i
    cdef vec even, odd
    for i in range(a.n_columns):
        even, odd = a.rows[(n_rows - 1) * a.n_columns + i] if n_rows % 2 else splat(0), splat(0)
        for t in range(0, n_rows - 1, 2):
            even += a.rows[t * a.n_columns + i]
            odd += a.rows[(t + 1) * a.n_columns + i]
        out[i] += total(even + odd)


cdef inline const vec* fold(
    const vec* block, Py_ssize_t n_rows, Py_ssize_t n, Py_ssize_t n_groups, vec* out
) noexcept nogil:
    """Rows of n probabilities, summed in groups of adjacent ones: in `out`, unless they are n."""
    cdef Py_ssize_t size = n // n_groups, i, u
    cdef vec group
    if size == 1:
        return block
    for i in range(n_rows * n_groups):
        group = block[i * size]
        for u in range(1, size):
            group += block[i * size + u]
        out[i] = group
    return out
