# Student's t in each column: log P(x given k) = constant - power log(1 + z^2), z = (x - loc) scale.
#
# With w = 1 / (1 + z^2), the statistics are the sums of 1, w z^2, w z and log(1 + z^2).

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.elementary cimport vlog
from hmmfast._kernels.families.gaps cimport is_seen
from hmmfast._kernels.family cimport Family, take_parameters
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.vec cimport (
    any_lane, fill, less, mask, no_lanes, splat, total, vabs, vec, vmin, where,
)


cdef enum:
    CONSTANTS
    LOCS
    SCALES
    POWERS


cdef inline vec log_one_plus(vec q) noexcept nogil:
    """With the digits of a small q that the sum loses, which a large power would show."""
    cdef vec u = 1.0 + q
    return vlog(u) + where(less(q, splat(1e-3)), q - (u - 1.0), splat(0))


cdef inline bint evaluate_student(
    const Family* family, const Window* window, vec* x, vec* out
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns, n_states = family.n_states, t, k, d, at
    cdef mask bad = no_lanes()
    cdef vec z
    cdef double constant, loc, scale, power
    read_lanes(&family.data, window, x + window.n_rows * n, x)
    for t in range(window.n_rows * n):
        bad |= ~less(vabs(x[t]), splat(1e150)) & (
            is_seen(x[t]) if family.allows_missing else ~no_lanes()
        )
    fill(out, window.n_rows * n_states, 0)
    for at in range(n_states * n):
        k, d = at // n, at % n
        constant, loc = family.parameters[<int>CONSTANTS][at], family.parameters[<int>LOCS][at]
        scale, power = family.parameters[<int>SCALES][at], family.parameters[<int>POWERS][at]
        for t in range(window.n_rows):
            z = (x[t * n + d] - loc) * scale
            out[t * n_states + k] += where(
                is_seen(z), constant - power * log_one_plus(vmin(z * z, splat(1e307))), splat(0)
            )
    return not any_lane(bad)


cdef inline void collect_student(
    const Family* family, const Window* window, vec* x, const vec* posteriors, double* statistics
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns, n_states = family.n_states, t, k, d, at, i
    cdef vec z, q, weight, damped
    cdef vec sums[4]
    read_lanes(&family.data, window, x + window.n_rows * n, x)
    for at in range(n_states * n):
        k, d = at // n, at % n
        fill(sums, 4, 0)
        for t in range(window.n_rows):
            z = x[t * n + d] - family.parameters[<int>LOCS][at]
            weight = where(is_seen(z), posteriors[t * n_states + k], splat(0))
            z = where(is_seen(z), z * family.parameters[<int>SCALES][at], splat(0))
            q = vmin(z * z, splat(1e307))
            damped = weight / (1.0 + q)
            sums[0] += weight
            sums[1] += damped * q
            sums[2] += damped * z
            sums[3] += weight * log_one_plus(q)
        for i in range(4):
            statistics[4 * at + i] += total(sums[i])


cdef inline tuple set_up_student(Family* family, tuple parameters):
    """Parameters: constants, locs, scales and powers, each (K, D). Statistics: (K, D, 4)."""
    cdef Py_ssize_t n_states = len(parameters[0]), n = family.data.n_columns
    take_parameters(family, parameters, ((n_states, n),) * 4)
    family.evaluate, family.collect = evaluate_student, collect_student
    family.scratch_per_row = 2 * n
    family.cycles_per_row = 20 * n * n_states
    return ((n_states, n, 4),)
