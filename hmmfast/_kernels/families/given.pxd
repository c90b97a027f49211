# The caller's own log-likelihoods: the data are log_emit.

from libc.math cimport INFINITY

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.family cimport Family
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.vec cimport any_lane, less, mask, no_lanes, splat, vec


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


cdef inline void set_up_given(Family* family) noexcept nogil:
    family.evaluate = read_given
    family.n_states = family.scratch_per_row = family.data.n_columns
    family.cycles_per_row = 2 * family.n_states
