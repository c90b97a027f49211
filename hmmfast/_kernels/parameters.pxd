# A model's parameters in a ring's form, prepared once for a call.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, log
from libc.stdint cimport int32_t
from libc.string cimport memset

from hmmfast._kernels.arena cimport Arena, allocate
from hmmfast._kernels.job cimport BACKWARD, DECODE, FORWARD, SMOOTH, Job
from hmmfast._kernels.semiring cimport MaxPlus, Ring, Scaled, Wide, encode, planes
from hmmfast._kernels.transitions cimport DENSE, SPARSE, STEPWISE, Matrix
from hmmfast._kernels.vec cimport LANES, any_lane, fill, splat, vec, vecs_for


cdef struct Weights:
    const double* values
    bint is_log
    double shift                # the log of a factor to take out

cdef struct Entries:
    # The non-zeros of a matrix, in order of row and then of column.
    Py_ssize_t count
    const int32_t* rows
    const int32_t* columns
    const Py_ssize_t* places    # in the values, or NULL if those are in the same order


cdef inline double nothing(Weights weights) noexcept:
    return -INFINITY if weights.is_log else 0


cdef inline Weights weights_of(Ring* ring, cnp.ndarray array, bint is_log) noexcept:
    cdef Weights weights = Weights(<const double*>cnp.PyArray_DATA(array), is_log, -INFINITY)
    cdef Py_ssize_t i
    if Ring is Scaled and is_log:
        for i in range(cnp.PyArray_SIZE(array)):
            weights.shift = max(weights.shift, weights.values[i])
    if weights.shift == -INFINITY:
        weights.shift = 0
    return weights


cdef inline void lay_row(
    Weights weights, Py_ssize_t first, Py_ssize_t stride, Py_ssize_t n, vec* out
) noexcept:
    cdef Py_ssize_t k
    out[vecs_for(n) - 1] = splat(nothing(weights))
    for k in range(n):
        (<double*>out)[k] = weights.values[first + k * stride]


cdef inline int encode_in_place(
    Ring* ring, Job* job, Weights weights, vec* data, Py_ssize_t n
) except -1:
    cdef Py_ssize_t first, size, i
    cdef double* flat
    for first in range(0, n, 4096):
        size = min(4096, n - first)
        flat = <double*>(data + first)
        if Ring is MaxPlus and not weights.is_log:
            # With libm's logs, near ties between paths fall as they do in other libraries.
            for i in range(size * LANES):
                flat[i] = log(flat[i]) if flat[i] > 0 else -INFINITY
        else:
            if weights.shift != 0:
                for i in range(size * LANES):
                    flat[i] -= weights.shift
            job.faint |= any_lane(encode(ring, data + first, weights.is_log, size, data + first, n))
        PyErr_CheckSignals()
    return 0


cdef inline vec* prepare_row(Ring* ring, Job* job, Arena* arena, Weights weights) except NULL:
    """One weight a state; all ones if there are no values."""
    cdef Py_ssize_t width = vecs_for(job.n_states)
    cdef vec* row = <vec*>allocate(arena, width * planes(ring), sizeof(vec))
    if weights.values == NULL:
        fill(row, width, 1)
    else:
        lay_row(weights, 0, 1, job.n_states, row)
    encode_in_place(ring, job, weights, row, width)
    return row


cdef inline int prepare_table(Ring* ring, Job* job, Arena* arena) except -1:
    cdef Py_ssize_t n = job.family.n_symbols, width = vecs_for(job.n_states), symbol
    cdef Py_ssize_t row = width * planes(ring)
    cdef Weights weights = Weights(job.family.parameters[0], False, 0)
    cdef vec* table = <vec*>allocate(arena, <double>(n + 1) * row, sizeof(vec))
    for symbol in range(n + 1):
        if symbol < n:
            lay_row(weights, symbol, n, job.n_states, table + symbol * row)
        else:
            fill(table + symbol * row, width, 1)
        if Ring is Wide:
            encode_in_place(ring, job, weights, table + symbol * row, width)
    if Ring is not Wide:
        encode_in_place(ring, job, weights, table, (n + 1) * width)
    job.family.table, job.family.n_planes = table, planes(ring)
    return 0


cdef inline int prepare_dense(
    Ring* ring, Job* job, Arena* arena, Weights weights, bint transposed, Matrix* matrix
) except -1:
    cdef Py_ssize_t n = job.n_states, size = vecs_for(n) * n, j, i
    cdef Py_ssize_t source_stride = 1 if transposed else n, output_stride = n if transposed else 1
    cdef vec* terms = <vec*>allocate(arena, size * planes(ring), sizeof(vec))
    for j from 0 <= j < n by LANES:
        for i in range(n):
            lay_row(
                weights, i * source_stride + j * output_stride, output_stride,
                min(<int>LANES, n - j), terms + j // LANES * n + i,
            )
        PyErr_CheckSignals()
    matrix.structure, matrix.weights, matrix.plane = DENSE, terms, size
    return encode_in_place(ring, job, weights, terms, size)


cdef inline bint align_padding(
    int32_t* sources, const Py_ssize_t* places, Py_ssize_t n_doubles
) noexcept:
    """If a term's real sources are neighbours, give its padding the sources in between."""
    cdef Py_ssize_t origin = -LANES, u
    for u in range(LANES):
        if places[u] >= 0:
            if origin != -LANES and origin != sources[u] - u:
                return False
            origin = sources[u] - u
    if origin < 0 or origin + LANES > n_doubles:
        return False
    for u in range(LANES):
        sources[u] = origin + u
    return True


cdef inline int prepare_sparse(
    Ring* ring, Job* job, Arena* arena, Weights weights, Entries entries, bint transposed,
    Matrix* matrix
) except -1:
    cdef const int32_t* outputs = entries.rows if transposed else entries.columns
    cdef const int32_t* inputs = entries.columns if transposed else entries.rows
    cdef Py_ssize_t width = vecs_for(job.n_states), e, j, at
    cdef Py_ssize_t* used = <Py_ssize_t*>allocate(arena, width * LANES, sizeof(Py_ssize_t))
    cdef Py_ssize_t* slices = <Py_ssize_t*>allocate(arena, width + 1, sizeof(Py_ssize_t))
    memset(used, 0, width * LANES * sizeof(Py_ssize_t))
    for e in range(entries.count):
        used[outputs[e]] += 1
    slices[0] = 0
    for j in range(width):
        slices[j + 1] = slices[j] + 1
        for at in range(j * LANES, (j + 1) * LANES):
            slices[j + 1], used[at] = max(slices[j + 1], slices[j] + used[at]), 0

    cdef Py_ssize_t size = slices[width]
    cdef vec* terms = <vec*>allocate(arena, size * planes(ring), sizeof(vec))
    cdef int32_t* sources = <int32_t*>allocate(arena, size * LANES, sizeof(int32_t))
    cdef Py_ssize_t* places = <Py_ssize_t*>allocate(arena, size * LANES, sizeof(Py_ssize_t))
    cdef char* consecutive = <char*>allocate(arena, size, 1)
    for at in range(size * LANES):
        (<double*>terms)[at], sources[at], places[at] = nothing(weights), 0, -1
        if at & 0xfffff == 0:
            PyErr_CheckSignals()
    for e in range(entries.count):
        j = outputs[e]
        at = (slices[j // LANES] + used[j]) * LANES + j % LANES
        used[j] += 1
        sources[at], places[at] = inputs[e], entries.places[e] if entries.places else e
        (<double*>terms)[at] = weights.values[places[at]]
        if e & 0xfffff == 0:
            PyErr_CheckSignals()
    for at in range(size):
        consecutive[at] = align_padding(sources + at * LANES, places + at * LANES, job.n_states)
    matrix.structure, matrix.weights, matrix.plane = SPARSE, terms, size
    matrix.slices, matrix.sources = slices, sources
    matrix.consecutive, matrix.entries = consecutive, places
    return encode_in_place(ring, job, weights, terms, size)


cdef inline int find_entries(
    Arena* arena, Weights weights, Py_ssize_t n, Py_ssize_t count, Entries* entries
) except -1:
    cdef int32_t* rows = <int32_t*>allocate(arena, count, sizeof(int32_t))
    cdef int32_t* columns = <int32_t*>allocate(arena, count, sizeof(int32_t))
    cdef Py_ssize_t* places = <Py_ssize_t*>allocate(arena, count, sizeof(Py_ssize_t))
    cdef Py_ssize_t found = 0, i, j
    cdef double absent = nothing(weights)
    for i in range(n):
        for j in range(n):
            if weights.values[i * n + j] != absent and found < count:
                rows[found], columns[found], places[found] = i, j, i * n + j
                found += 1
        PyErr_CheckSignals()
    entries[0] = Entries(found, rows, columns, places)
    return 0


cdef inline bint worth_skipping_zeros(Ring* ring, Py_ssize_t n, Py_ssize_t n_nonzero) noexcept:
    """A sparse term costs about four dense ones in Scaled arithmetic, and less in the others."""
    if Ring is Wide:
        return n > 3 and n_nonzero < 0.6 * n * n
    elif Ring is MaxPlus:
        return n > 8 and n_nonzero < 0.4 * n * n
    else:
        return n > 8 and n_nonzero < 0.25 * n * n


cdef inline int prepare_matrices(Ring* ring, Job* job, Arena* arena, object chain) except -1:
    cdef Py_ssize_t n = job.n_states
    cdef bint reverse = job.task == BACKWARD
    job.forward.n_states = job.backward.n_states = n
    if job.moves.data != NULL:
        job.forward.structure = job.backward.structure = STEPWISE
        job.forward.plane = job.backward.plane = n * n
        job.forward.source_stride = job.backward.output_stride = 1 if reverse else n
        job.forward.output_stride = job.backward.source_stride = n if reverse else 1
        return 0

    cdef Weights weights = weights_of(ring, <cnp.ndarray>chain.values, <bint>chain.log)
    cdef Entries entries
    job.move_shift = weights.shift
    if chain.entries is not None:
        rows, columns = chain.entries
        entries = Entries(
            len(rows), <int32_t*>cnp.PyArray_DATA(rows), <int32_t*>cnp.PyArray_DATA(columns), NULL
        )
    elif worth_skipping_zeros(ring, n, <Py_ssize_t>chain.n_nonzero):
        find_entries(arena, weights, n, chain.n_nonzero, &entries)
    else:
        if job.task == SMOOTH or (job.task == DECODE and n > LANES):
            prepare_dense(ring, job, arena, weights, True, &job.backward)
        return prepare_dense(ring, job, arena, weights, reverse, &job.forward)
    if job.task == SMOOTH:
        prepare_sparse(ring, job, arena, weights, entries, True, &job.backward)
    return prepare_sparse(ring, job, arena, weights, entries, reverse, &job.forward)


cdef inline int prepare_parameters(Ring* ring, Job* job, Arena* arena, object chain) except -1:
    job.faint = False
    job.from_table = job.family.n_symbols > 0 and job.task != FORWARD
    if job.from_table:
        prepare_table(ring, job, arena)
    elif job.family.n_symbols > 0:  # log alpha wants exact logs
        prepare_table(<MaxPlus*>NULL, job, arena)
    if chain is None:
        return 0

    cdef Weights start = weights_of(ring, <cnp.ndarray>chain.start, <bint>chain.log)
    if job.task == BACKWARD:
        job.start = prepare_row(ring, job, arena, Weights(NULL, False, 0))
        job.ending, job.ending_shift = prepare_row(ring, job, arena, start), start.shift
    else:
        job.start, job.start_shift = prepare_row(ring, job, arena, start), start.shift
    return prepare_matrices(ring, job, arena, chain)
