# What the regressions share: a block of rows, each some responses and then the regressors.
#
# The regressors are taken about their centres, so that those far from zero lose no digits, and
# with a 1 in front. The data have been checked: only a response can be NaN.

from libc.math cimport NAN

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.family cimport ROW_TILE, Family
from hmmfast._kernels.packs cimport Window, is_real
from hmmfast._kernels.products cimport Factor
from hmmfast._kernels.vec cimport fill, mask, splat, vec, void_apart, where


cdef struct Design:
    Py_ssize_t n_rows
    Py_ssize_t room             # the rows that a block has space for
    vec* y                      # NaN in padding
    Factor x
    vec* rest                   # the scratch that is left


cdef inline Py_ssize_t design_scratch(const Family* family) noexcept nogil:
    return 3 * family.data.n_columns + 1


cdef inline Design read_design(
    const Family* family, const Window* window, Py_ssize_t n_responses, const double* centres,
    vec* memory
) noexcept nogil:
    cdef Py_ssize_t width = family.data.n_columns, n = width - n_responses + 1
    cdef Py_ssize_t room = window.n_rows + ROW_TILE, t, i
    cdef vec* x = memory + room * n_responses
    cdef vec* rows = x + room * n
    cdef mask real
    read_lanes(&family.data, window, rows + room * width, rows)
    for t in range(window.n_rows):
        real = is_real(window, t)
        for i in range(n_responses):
            memory[t * n_responses + i] = where(real, rows[t * width + i], splat(NAN))
        x[t * n] = splat(1)
        for i in range(1, n):
            x[t * n + i] = where(real, rows[t * width + n_responses + i - 1] - centres[i], splat(0))
    fill(memory + window.n_rows * n_responses, ROW_TILE * n_responses, 0)
    fill(x + window.n_rows * n, ROW_TILE * n, 0)
    return Design(window.n_rows, room, memory, Factor(x, n), x + room * n + 2 * room * width)


cdef inline void_apart predict(
    const Design* design, const double* coefs, Py_ssize_t n_outputs, vec* out
) noexcept nogil:
    """out[row, j] = coefs[j] . x[row], for whole tiles of rows."""
    cdef Py_ssize_t n = design.x.n_columns, t, j, f, u
    cdef vec sums[ROW_TILE]
    for t from 0 <= t < design.n_rows by ROW_TILE:
        for j in range(n_outputs):
            fill(sums, ROW_TILE, coefs[j * n])
            for f in range(1, n):
                for u in range(ROW_TILE):
                    sums[u] += design.x.rows[(t + u) * n + f] * coefs[j * n + f]
            for u in range(ROW_TILE):
                out[(t + u) * n_outputs + j] = sums[u]


cdef inline Factor weighted_regressors(
    const Design* design, Factor weights, vec* out
) noexcept nogil:
    """out[row, j, f] = weights[row, j] x[row, f]."""
    cdef Py_ssize_t n = design.x.n_columns, m = weights.n_columns, t, j, f
    for t in range(design.n_rows):
        for j in range(m):
            for f in range(n):
                out[(t * m + j) * n + f] = weights.rows[t * m + j] * design.x.rows[t * n + f]
    return Factor(out, m * n)
