# The caller's own log-likelihoods: the data are log_emit.

from libc.math cimport INFINITY

from hmmfast._kernels.arrays cimport read_lanes, row_address
from hmmfast._kernels.family cimport Family
from hmmfast._kernels.packs cimport Run, Window
from hmmfast._kernels.vec cimport (
    LANES, any_lane, lane_numbers, less, load_first, mask, no_lanes, splat, vec, vecs_for, where,
)


cdef inline bint all_below_infinity(const vec* block, Py_ssize_t n) noexcept nogil:
    cdef mask bad = no_lanes()
    cdef Py_ssize_t i
    for i in range(n):
        bad |= ~less(block[i], splat(INFINITY))
    return not any_lane(bad)


cdef inline bint read_given(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    read_lanes(&family.data, window, scratch, out)
    return all_below_infinity(out, window.n_rows * family.n_states)


cdef inline bint copy_given(
    const Family* family, const Run* run, Py_ssize_t first, Py_ssize_t n_steps, vec* out
) noexcept nogil:
    """`read_given` into the solo layout, for rows of adjacent doubles."""
    cdef Py_ssize_t width = vecs_for(family.n_states), t, j
    cdef Py_ssize_t n_last = family.n_states - (width - 1) * LANES
    cdef const vec* row
    cdef mask fine = ~no_lanes()
    cdef vec x
    for t in range(n_steps):
        row = <const vec*>row_address(&family.data, run, run.begin + first + t)
        for j in range(width - 1):
            out[j] = x = row[j]
            fine &= less(x, splat(INFINITY))
        x = load_first(<const double*>(row + width - 1), n_last)
        fine &= less(x, splat(INFINITY))
        out[width - 1] = where(less(lane_numbers(), splat(n_last)), x, splat(-INFINITY))
        out += width
    return not any_lane(~fine)


cdef inline void set_up_given(Family* family) noexcept nogil:
    family.evaluate = read_given
    family.n_states = family.scratch_per_row = family.data.n_columns
    family.cycles_per_row = 2 * family.n_states
