# What a piece of a sequence believes where it meets its neighbours, for pieces.py to compare.

from libc.math cimport INFINITY

from hmmfast._kernels.job cimport Job, Workspace
from hmmfast._kernels.packs cimport Pack, Run
from hmmfast._kernels.semiring cimport Number, Ring, Wide, load, nats, planes, to_log
from hmmfast._kernels.vec cimport (
    LANES, in_lane, less, max_across, splat, vec, vmax, void_apart, where,
)


cdef inline Py_ssize_t seam_within(
    const Run* run, Py_ssize_t side, Py_ssize_t first, Py_ssize_t n_steps
) noexcept nogil:
    """The step of the block at which the run's own part starts (side 0) or stops (1), or -1."""
    cdef Py_ssize_t step = run.own_stop if side else run.own_start
    cdef bint is_seam = step < run.length if side else step > 0
    return step - first if is_seam and first <= step < first + n_steps else -1


cdef inline bint has_seam(const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps) noexcept nogil:
    cdef Py_ssize_t i
    if pack.has_warm_ups:
        for i in range(2 * pack.n_runs):
            if seam_within(&pack.runs[i // 2], i % 2, first, n_steps) >= 0:
                return True
    return False


cdef inline double* seam_record(const Job* job, const Run* run, Py_ssize_t side) noexcept nogil:
    return job.seams + (2 * run.index + side) * (1 + 2 * job.n_states)


cdef inline void copy_states(
    const Job* job, const Pack* pack, const vec* row, Py_ssize_t lane, double* out
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(job.n_states):
        out[k] = (<const double*>row)[k if pack.solo else k * LANES + lane]


cdef inline void_apart report_predictions(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps
) noexcept nogil:
    cdef Py_ssize_t width = job.layouts[pack.solo].width, i, t, j
    cdef const vec* row
    cdef double* record
    cdef Number x
    cdef vec top
    for i in range(2 * pack.n_runs):
        t = seam_within(&pack.runs[i // 2], i % 2, first, n_steps)
        if t < 0:
            continue
        row = work.predicted + t * width * planes(ring)
        top = splat(-INFINITY)
        if Ring is Wide:  # take out the largest exponent, or the logs would lose digits
            for j in range(width):
                top = vmax(row[width + j], top)
        top = max_across(top) if pack.solo else top
        top = where(less(splat(-INFINITY), top), top, splat(0))
        for j in range(width):
            x = load(ring, row + j, width)
            work.results[j] = to_log(ring, Number(x.value, x.exponent - top))
        record = seam_record(job, &pack.runs[i // 2], i % 2)
        record[0] = in_lane(work.levels[t] + nats(top), i // 2)
        copy_states(job, pack, work.results, i // 2, record + 1)


cdef inline void_apart report_posteriors(
    const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps
) noexcept nogil:
    cdef Py_ssize_t i, t
    for i in range(2 * pack.n_runs):
        t = seam_within(&pack.runs[i // 2], i % 2, first, n_steps)
        if t >= 0:
            copy_states(
                job, pack, work.results + t * job.layouts[pack.solo].width, i // 2,
                seam_record(job, &pack.runs[i // 2], i % 2) + 1 + job.n_states,
            )
