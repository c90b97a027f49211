# States that share their emissions. Each column that some state reads is read and encoded once,
# and only then copied to its states.

from libc.stdint cimport int32_t, int64_t

from hmmfast._kernels.arrays cimport FLOAT32, FLOAT64, row_address, widen_any
from hmmfast._kernels.call cimport allocate
from hmmfast._kernels.families.given cimport all_below_infinity, set_up_given
from hmmfast._kernels.family cimport Family
from hmmfast._kernels.job cimport Job, Workspace
from hmmfast._kernels.packs cimport Pack, Window, to_solo
from hmmfast._kernels.semiring cimport Ring, planes, zero_planes
from hmmfast._kernels.vec cimport (
    LANES, at_most, fill, from_bits, gather, in_lane, ivec, lane_numbers, less, load_indices, mask,
    pick, pick_from_two, splat, to_bits, vec, vecs_for, void_apart, where,
)


cdef inline bint read_chosen(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    cdef Py_ssize_t n = family.n_states, stride = family.data.column_stride, lane, t, u
    cdef const int64_t* columns = family.chosen
    cdef const char* row
    cdef double* to
    fill(out, window.n_rows * n, 0)
    for lane in range(LANES):
        for t in range(window.stop[lane]):
            row = row_address(&family.data, window.runs[lane], window.step[lane] + t)
            to = <double*>(out + t * n) + lane
            if family.data.dtype == FLOAT64:
                for u in range(n):
                    to[u * LANES] = (<const double*>(row + columns[u] * stride))[0]
            elif family.data.dtype == FLOAT32:
                for u in range(n):
                    to[u * LANES] = (<const float*>(row + columns[u] * stride))[0]
            else:
                for u in range(n):
                    widen_any(family.data.dtype, row + columns[u] * stride, 0, 1, to + u * LANES)
    return all_below_infinity(out, window.n_rows * n)


cdef inline int share_columns(Job* job, const int64_t* index, Py_ssize_t n_states) except -1:
    """Make a job on given log-likelihoods one in which state k reads column index[k]."""
    cdef Py_ssize_t width = job.family.data.n_columns, n = 0, k, column
    cdef int32_t* places = <int32_t*>allocate(job.call, width, sizeof(int32_t))
    cdef int64_t* chosen = <int64_t*>allocate(job.call, min(width, n_states), sizeof(int64_t))
    cdef int32_t* sources = <int32_t*>allocate(job.call, n_states + LANES, sizeof(int32_t))
    if places == NULL or chosen == NULL or sources == NULL:
        raise MemoryError()
    for column in range(width):
        places[column] = -1
    for k in range(n_states + LANES):
        column = index[min(k, n_states - 1)]
        if not 0 <= column < width:
            raise ValueError(f"emit_index[{k}] = {column}, but log_emit has {width} columns")
        if places[column] < 0:
            places[column], chosen[n] = n, column
            n += 1
        sources[k] = places[column]
    job.family.data.n_columns = n
    set_up_given(&job.family)
    job.family.evaluate, job.family.chosen = read_chosen, chosen
    job.n_states, job.emit_index = n_states, sources
    return 0


cdef inline int expand_states(Job* job, Py_ssize_t n_states, Py_ssize_t n_reported) except -1:
    """Give the job a chain that has a group of adjacent states for each of the family's."""
    cdef Py_ssize_t n = job.family.n_states, k
    if not 0 < n_reported <= n <= n_states or n_states % n or n % n_reported:
        raise ValueError(f"a chain of {n_states} states can't stand for the emissions' {n}")
    job.n_states, job.n_reported = n_states, n_reported if n_reported < n_states else 0
    if n == n_states:
        return 0
    cdef int32_t* sources = <int32_t*>allocate(job.call, n_states + LANES, sizeof(int32_t))
    if sources == NULL:
        raise MemoryError()
    for k in range(n_states + LANES):
        sources[k] = min(k // (n_states // n), n - 1)
    job.emit_index = sources
    return 0


cdef inline void copy_across(
    const vec* row, Py_ssize_t n_vecs, const int32_t* index, Py_ssize_t width, vec* out
) noexcept nogil:
    """out[k] = row[index[k]], for solo rows. A short row is picked from in registers."""
    cdef vec a = row[0], b = row[min(1, n_vecs - 1)]
    cdef vec c = row[min(2, n_vecs - 1)], d = row[min(3, n_vecs - 1)]
    cdef ivec places, exponent = to_bits(splat(2.0 ** 52))
    cdef Py_ssize_t j
    if n_vecs == 1:
        for j in range(width):
            out[j] = pick(a, load_indices(index + j * LANES))
    elif n_vecs <= 4 and LANES == 8:
        for j in range(width):
            places = load_indices(index + j * LANES)
            out[j] = where(
                less(from_bits(places | exponent), splat(2.0 ** 52 + 2 * LANES)),
                pick_from_two(a, b, places), pick_from_two(c, d, places),
            )
    else:
        for j in range(width):
            out[j] = gather(<const double*>row, index + j * LANES)


cdef inline void_apart copy_to_states(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t n_steps,
    const vec* columns, vec* out
) noexcept nogil:
    """From an encoded block of the columns by lanes, to one of the states in the pack's layout."""
    cdef Py_ssize_t n = job.family.n_states, width = job.layouts[pack.solo].width, t, k
    cdef mask is_padding = at_most(splat(job.n_states - (width - 1) * LANES), lane_numbers())
    cdef double padding[2]
    cdef vec* last
    if not pack.solo:
        for t in range(n_steps * planes(ring)):
            for k in range(width):
                out[t * width + k] = columns[t * n + job.emit_index[k]]
        return
    zero_planes(ring, padding)
    to_solo(columns, n_steps, n, planes(ring), padding, work.columns)
    for t in range(n_steps * planes(ring)):
        copy_across(
            work.columns + t * vecs_for(n), vecs_for(n), job.emit_index, width, out + t * width
        )
        last = out + (t + 1) * width - 1
        last[0] = where(is_padding, splat(padding[t % planes(ring)]), last[0])


cdef inline void_apart write_by_column(
    const Job* job, Workspace* work, const Window* window, const vec* block
) noexcept nogil:
    """Write the sum over each column's states. Columns that no state reads are left alone."""
    cdef Py_ssize_t n = job.family.n_states, stride = job.output.column_stride, lane, t, k
    cdef vec* sums = work.densities
    cdef char* row
    for t in range(window.n_rows):
        fill(sums, n, 0)
        for k in range(job.n_states):
            sums[job.emit_index[k]] += block[t * job.n_states + k]
        for lane in range(LANES):
            if window.start[lane] <= t < window.stop[lane]:
                row = row_address(&job.output, window.runs[lane], window.step[lane] + t)
                for k in range(n):
                    (<double*>(row + job.family.chosen[k] * stride))[0] = in_lane(sums[k], lane)
