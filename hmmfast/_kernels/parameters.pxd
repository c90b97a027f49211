# A model's parameters in a ring's form, prepared once for a call.
#
# Whatever allocates returns early once the call's status says that it is not to go on.

from libc.math cimport INFINITY, log
from libc.stdint cimport int32_t
from libc.string cimport memset

from hmmfast._kernels.call cimport RUNNING, allocate, goes_on
from hmmfast._kernels.job cimport BACKWARD, DECODE, FORWARD, SAMPLE, SMOOTH, Job, Weights
from hmmfast._kernels.jumps cimport Jumps
from hmmfast._kernels.semiring cimport MaxPlus, Ring, Scaled, Wide, encode, planes
from hmmfast._kernels.transitions cimport (
    ADJACENT, DENSE, IDENTICAL, JUMPS, SCATTERED, SPARSE, STEPWISE, Matrix,
)
from hmmfast._kernels.vec cimport (
    LANES, any_lane, fill, in_lane, load_strided, splat, vec, vecs_for, void_apart,
)


cdef struct Entries:
    # The non-zeros of a matrix, in order of row and then of column.
    Py_ssize_t count
    const int32_t* rows
    const int32_t* columns
    const Py_ssize_t* places    # in the values, or NULL if those are in the same order


cdef inline double nothing(Weights weights) noexcept nogil:
    return -INFINITY if weights.is_log else 0


cdef inline double shift_of(Ring* ring, Weights weights) noexcept nogil:
    """The log of the factor to take out, as encode_rows has it."""
    cdef double largest = -INFINITY, least = INFINITY
    cdef Py_ssize_t i
    if Ring is not MaxPlus and weights.is_log:
        for i in range(weights.size):
            largest = max(largest, weights.values[i])
            least = min(least, weights.values[i]) if weights.values[i] > -INFINITY else least
    if largest == -INFINITY:
        return 0
    return largest if Ring is Scaled else min(max(least, 0), largest)


cdef inline void lay_row(
    Weights weights, Py_ssize_t first, Py_ssize_t stride, Py_ssize_t n, vec* out
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(n // LANES):
        out[k] = load_strided(weights.values + first + k * LANES * stride, stride)
    if n % LANES:
        out[n // LANES] = splat(nothing(weights))
        for k in range(n & -LANES, n):
            (<double*>out)[k] = weights.values[first + k * stride]


cdef inline void encode_in_place(
    Ring* ring, Job* job, bint is_log, double shift, vec* data, Py_ssize_t n
) noexcept nogil:
    cdef Py_ssize_t first, size, i
    cdef double* flat
    for first in range(0, n, 4096):
        size, flat = min(4096, n - first), <double*>(data + first)
        if Ring is MaxPlus and not is_log:
            # With libm's logs, near ties between paths fall as they do in other libraries.
            for i in range(size * LANES):
                flat[i] = log(flat[i]) if flat[i] > 0 else -INFINITY
        else:
            for i in range(size if shift else 0):
                data[first + i] -= shift
            job.has_tiny |= any_lane(encode(ring, data + first, is_log, size, data + first, n))
        if not goes_on(job.call, 100 * size):
            return


cdef inline vec* prepare_row(Ring* ring, Job* job, Weights weights, double shift) noexcept nogil:
    """One weight per state; all ones if there are no values."""
    cdef Py_ssize_t width = vecs_for(job.n_states)
    cdef vec* row = <vec*>allocate(job.call, width * planes(ring), sizeof(vec))
    if row == NULL:
        return NULL
    if weights.values == NULL:
        fill(row, width, 1)
    else:
        lay_row(weights, 0, 1, job.n_states, row)
    encode_in_place(ring, job, weights.is_log, shift, row, width)
    return row


cdef inline vec* columns_of(
    const vec* table, Py_ssize_t n_rows, Job* job, Py_ssize_t n_planes
) noexcept nogil:
    """A table whose rows are one vec a plane, transposed."""
    cdef Py_ssize_t n = job.n_states, k, symbol
    cdef double* columns = <double*>allocate(job.call, 4 * n * n_planes, sizeof(vec))
    for k in range(n * n_planes if columns else 0):
        for symbol in range(n_rows):
            columns[4 * LANES * k + symbol] = in_lane(table[symbol * n_planes + k // n], k % n)
    return <vec*>columns


cdef inline void prepare_table(Ring* ring, Job* job) noexcept nogil:
    cdef Py_ssize_t n = job.family.n_symbols, width = vecs_for(job.n_states), symbol
    cdef Py_ssize_t row = width * planes(ring)
    cdef Weights weights = Weights(job.family.parameters[0], n * job.n_states, False)
    cdef vec* table = <vec*>allocate(job.call, <double>(n + 1) * row, sizeof(vec))
    for symbol in range(n + 1):
        if not goes_on(job.call, 10 * job.n_states):
            return
        if symbol < n:
            lay_row(weights, symbol, n, job.n_states, table + symbol * row)
        else:
            fill(table + symbol * row, width, 1)
        if Ring is Wide:
            encode_in_place(ring, job, False, 0, table + symbol * row, width)
    if Ring is not Wide:
        encode_in_place(ring, job, False, 0, table, (n + 1) * width)
    job.family.table, job.family.n_planes = table, planes(ring)
    job.family.columns = NULL
    if LANES == 8 and n + job.family.allows_missing <= 4 * LANES and job.n_states <= 6:
        job.family.columns = columns_of(table, min(n + 1, 4 * LANES), job, planes(ring))


cdef inline void prepare_dense(
    Ring* ring, Job* job, bint transposed, Matrix* matrix
) noexcept nogil:
    cdef Py_ssize_t n = job.n_states, size = vecs_for(n) * n, s, i
    cdef Py_ssize_t source_stride = 1 if transposed else n, output_stride = n if transposed else 1
    cdef vec* terms = <vec*>allocate(job.call, size * planes(ring), sizeof(vec))
    for s in range(vecs_for(n)):
        if not goes_on(job.call, 100 * n):
            return
        for i in range(n):
            lay_row(
                job.chain.trans, i * source_stride + s * LANES * output_stride, output_stride,
                min(<int>LANES, n - s * LANES), terms + s * n + i,
            )
    matrix.structure, matrix.weights, matrix.plane = DENSE, terms, size
    encode_in_place(ring, job, job.chain.trans.is_log, job.move_shift, terms, size)


cdef inline bint space_evenly(
    int32_t* sources, const Py_ssize_t* places, Py_ssize_t n_states, Py_ssize_t step
) noexcept nogil:
    """If a term's real sources are `step` apart, give its padding the sources in between."""
    cdef Py_ssize_t origin = -LANES, u
    for u in range(LANES):
        if places[u] >= 0:
            if origin != -LANES and origin != sources[u] - u * step:
                return False
            origin = sources[u] - u * step
    if origin < 0 or origin + (LANES - 1) * step >= n_states:
        return False
    for u in range(LANES):
        sources[u] = origin + u * step
    return True


cdef inline void find_bands(const Matrix* matrix, Py_ssize_t width, int32_t* bands) noexcept nogil:
    """Runs of slices that have the same diagonals, up to three, as in a left-to-right chain."""
    cdef Py_ssize_t s, k, n_terms
    cdef bint is_band, goes_on_next
    for s in range(width - 1, -1, -1):
        n_terms = matrix.slices[s + 1] - matrix.slices[s]
        is_band = n_terms <= 3
        goes_on_next = s + 1 < width and matrix.slices[s + 2] - matrix.slices[s + 1] == n_terms
        for k in range(matrix.slices[s], matrix.slices[s + 1]):
            is_band = is_band and matrix.spacings[k] == ADJACENT
            goes_on_next = goes_on_next and (
                matrix.sources[(k + n_terms) * LANES] == matrix.sources[k * LANES] + LANES
            )
        bands[s] = is_band * (1 + (bands[s + 1] if goes_on_next else 0))


cdef inline void_apart lay_slices(
    Ring* ring, Job* job, Entries entries, const int32_t* inputs, const int32_t* outputs,
    Py_ssize_t n_outputs, bint pads_first, Matrix* matrix
) noexcept nogil:
    """Each entry has an input and an output, which is -1 to leave it out."""
    cdef Weights weights = job.chain.trans
    cdef Py_ssize_t width = vecs_for(n_outputs), e, j, at
    cdef Py_ssize_t* used = <Py_ssize_t*>allocate(job.call, width * LANES, sizeof(Py_ssize_t))
    cdef Py_ssize_t* slices = <Py_ssize_t*>allocate(job.call, width + 1, sizeof(Py_ssize_t))
    if not goes_on(job.call, 5 * entries.count):
        return
    memset(used, 0, width * LANES * sizeof(Py_ssize_t))
    for e in range(entries.count):
        if outputs[e] >= 0:
            used[outputs[e]] += 1
    slices[0] = 0
    for j in range(width):
        slices[j + 1] = slices[j] + 1
        for at in range(j * LANES, (j + 1) * LANES):
            slices[j + 1] = max(slices[j + 1], slices[j] + used[at])
        for at in range(j * LANES, (j + 1) * LANES):
            used[at] = slices[j + 1] - slices[j] - used[at] if pads_first else 0

    cdef Py_ssize_t size = slices[width]
    cdef vec* terms = <vec*>allocate(job.call, size * planes(ring), sizeof(vec))
    cdef int32_t* sources = <int32_t*>allocate(job.call, size * LANES, sizeof(int32_t))
    cdef Py_ssize_t* places = <Py_ssize_t*>allocate(job.call, size * LANES, sizeof(Py_ssize_t))
    cdef char* spacings = <char*>allocate(job.call, size, 1)
    cdef int32_t* bands = <int32_t*>allocate(job.call, width, sizeof(int32_t))
    for at in range(size * LANES):
        if at & 0xffff == 0 and not goes_on(job.call, 5e5):
            return
        (<double*>terms)[at], sources[at], places[at] = nothing(weights), 0, -1
    for e in range(entries.count):
        if e & 0xffff == 0 and not goes_on(job.call, 5e5):
            return
        j = outputs[e]
        if j < 0:
            continue
        at = (slices[j // LANES] + used[j]) * LANES + j % LANES
        used[j] += 1
        sources[at], places[at] = inputs[e], entries.places[e] if entries.places else e
        (<double*>terms)[at] = weights.values[places[at]]
    for at in range(size):
        spacings[at] = SCATTERED
        if space_evenly(sources + at * LANES, places + at * LANES, job.n_states, 1):
            spacings[at] = ADJACENT
        elif space_evenly(sources + at * LANES, places + at * LANES, job.n_states, 0):
            spacings[at] = IDENTICAL
    matrix.structure, matrix.weights, matrix.plane = SPARSE, terms, size
    matrix.slices, matrix.sources = slices, sources
    matrix.spacings, matrix.entries = spacings, places
    matrix.n_states, matrix.n_hubs, matrix.bands = job.n_states, 0, bands
    find_bands(matrix, width, bands)
    encode_in_place(ring, job, weights.is_log, job.move_shift, terms, size)


cdef inline void prepare_sparse(
    Ring* ring, Job* job, Entries entries, bint transposed, Matrix* matrix
) noexcept nogil:
    """Where half of the terms would be padding, the hubs are also laid out apart."""
    cdef Py_ssize_t n = job.n_states, n_hubs = 0, e, j
    cdef const int32_t* outputs = entries.rows if transposed else entries.columns
    cdef const int32_t* inputs = entries.columns if transposed else entries.rows
    # Padding goes to the side of the earlier states, so that in a left-to-right chain the terms
    # are diagonals, even where only some states have a skip.
    lay_slices(ring, job, entries, inputs, outputs, n, not transposed, matrix)
    if job.call.status != RUNNING or matrix.plane * LANES < 2 * (entries.count + LANES * LANES):
        return
    cdef int32_t* lanes = <int32_t*>allocate(job.call, n, sizeof(int32_t))
    cdef int32_t* hubs = <int32_t*>allocate(job.call, n, sizeof(int32_t))
    cdef int32_t* places = <int32_t*>allocate(job.call, entries.count, sizeof(int32_t))
    cdef Matrix* parts = <Matrix*>allocate(job.call, 2, sizeof(Matrix))
    if job.call.status != RUNNING:
        return
    memset(lanes, 0, n * sizeof(int32_t))
    for e in range(entries.count):
        lanes[outputs[e]] += 1
    for j in range(n):  # from the number of its sources, to the lane of a hub's next one
        if lanes[j] > max(2 + 2 * entries.count // n, <int>LANES):
            lanes[j], hubs[n_hubs] = n_hubs * LANES, j
            n_hubs += 1
        else:
            lanes[j] = -1
    if n_hubs == 0:
        return
    for e in range(entries.count):
        places[e] = outputs[e] if lanes[outputs[e]] < 0 else -1
    lay_slices(ring, job, entries, inputs, places, n, not transposed, parts)
    for e in range(entries.count):
        places[e] = j = lanes[outputs[e]]
        if j >= 0:
            lanes[outputs[e]] = (j & -LANES) + (j + 1) % LANES
    lay_slices(ring, job, entries, inputs, places, n_hubs * LANES, False, parts + 1)
    matrix.parts, matrix.hubs, matrix.n_hubs = parts, hubs, n_hubs


cdef inline Entries find_entries(Job* job) noexcept nogil:
    cdef Py_ssize_t n = job.n_states, count = job.chain.n_nonzero, found = 0, i, j
    cdef int32_t* rows = <int32_t*>allocate(job.call, count, sizeof(int32_t))
    cdef int32_t* columns = <int32_t*>allocate(job.call, count, sizeof(int32_t))
    cdef Py_ssize_t* places = <Py_ssize_t*>allocate(job.call, count, sizeof(Py_ssize_t))
    cdef const double* values = job.chain.trans.values
    cdef double absent = max(nothing(job.chain.trans), job.chain.floor)
    for i in range(n):
        if not goes_on(job.call, 5 * n):
            break
        for j in range(n):
            if values[i * n + j] > absent and found < count:
                rows[found], columns[found], places[found] = i, j, i * n + j
                found += 1
    return Entries(found, rows, columns, places)


cdef inline bint worth_skipping_zeros(
    Ring* ring, Py_ssize_t n, Py_ssize_t n_nonzero
) noexcept nogil:
    """A sparse term costs about four dense ones, and less in Wide arithmetic."""
    if Ring is Wide:
        return n > 3 and n_nonzero < 0.6 * n * n
    else:
        return n > 8 and n_nonzero < 0.25 * n * n


cdef inline void prepare_jumps(Ring* ring, Job* job) noexcept nogil:
    cdef const double* target = job.chain.trans.values
    cdef bint per_state = job.chain.moves.n_columns > 1
    cdef Py_ssize_t j
    for j in range(job.n_states if Ring is MaxPlus else 0):  # where keep depends on the target
        per_state |= target[j] != target[0]
    job.forward.structure = job.backward.structure = JUMPS
    job.forward.jumps = job.backward.jumps = Jumps(
        NULL, NULL, prepare_row(ring, job, job.chain.trans, 0.0), job.n_states, per_state, True
    )
    job.forward.jumps.transposed = job.task == BACKWARD
    job.has_tiny = True  # the product of a jump's two weights may underflow


cdef inline void prepare_matrices(Ring* ring, Job* job) noexcept nogil:
    cdef Py_ssize_t n = job.n_states
    cdef bint reverse = job.task == BACKWARD
    cdef Entries entries = Entries(job.chain.trans.size, job.chain.rows, job.chain.columns, NULL)
    job.forward.n_states = job.backward.n_states = n
    job.move_shift = shift_of(ring, job.chain.trans)
    if job.chain.has_jumps:
        prepare_jumps(ring, job)
    elif job.chain.moves.data != NULL:
        job.forward.structure = job.backward.structure = STEPWISE
        job.forward.plane = job.backward.plane = n * n
        job.forward.source_stride = job.backward.output_stride = 1 if reverse else n
        job.forward.output_stride = job.backward.source_stride = n if reverse else 1
    elif entries.rows != NULL or worth_skipping_zeros(ring, n, job.chain.n_nonzero):
        if entries.rows == NULL:
            entries = find_entries(job)
        prepare_sparse(ring, job, entries, reverse, &job.forward)
        if job.task == SMOOTH:
            prepare_sparse(ring, job, entries, True, &job.backward)
    else:
        prepare_dense(ring, job, reverse, &job.forward)
        if job.task == SMOOTH or ((job.task == DECODE or job.task == SAMPLE) and n > LANES):
            prepare_dense(ring, job, True, &job.backward)


cdef inline void prepare_parameters(Ring* ring, Job* job) noexcept nogil:
    job.has_tiny = False
    job.from_table = job.family.n_symbols > 0 and job.task != FORWARD
    if job.from_table:
        prepare_table(ring, job)
    elif job.family.n_symbols > 0:  # log alpha wants exact logs
        prepare_table(<MaxPlus*>NULL, job)
    if job.chain.start.values == NULL:
        return

    cdef double shift = shift_of(ring, job.chain.start), end_shift = shift_of(ring, job.chain.end)
    if job.task == BACKWARD:
        job.start, job.start_shift = prepare_row(ring, job, job.chain.end, end_shift), end_shift
        job.ending, job.ending_shift = prepare_row(ring, job, job.chain.start, shift), shift
    else:
        job.start, job.start_shift = prepare_row(ring, job, job.chain.start, shift), shift
        if job.chain.end.values != NULL:
            job.end, job.ending_shift = prepare_row(ring, job, job.chain.end, end_shift), end_shift
    prepare_matrices(ring, job)
