# One step of a chain, out[j] = sum over i of source[i] * A[i, j], in any ring and layout.
#
# A matrix is kept in slices of LANES outputs. Term k of a slice is one vec: for each of those
# outputs, the weight of its k-th source. In a dense matrix the k-th source is state k.

from libc.stdint cimport int32_t

from hmmfast._kernels.jumps cimport Jumps, propagate_jumps
from hmmfast._kernels.semiring cimport (
    MaxPlus, Number, Ring, Scaled, Wide, broadcast, choose, gathered, load, plus, plus_across,
    store, store_prior, tidy, times, zero,
)
from hmmfast._kernels.vec cimport (
    LANES, MOST_SUMS, Count, Eight, Five, Four, Many, One, Seven, Six, Three, Two, in_lane, ivec,
    lane_numbers, less, load_indices, load_strided, mask, pick, size_of, splat, spread, vec,
    vecs_for, void_apart, void_inlined,
)


cdef enum Structure:
    DENSE
    SPARSE
    # These are loaded block by block, and read by lanes like any other data.
    STEPWISE                    # one matrix per step
    JUMPS                       # see jumps.pxd

cdef enum Spacing:
    # Of the sources of a sparse term.
    SCATTERED
    ADJACENT                    # as in a band
    IDENTICAL

cdef struct Matrix:
    Structure structure
    Py_ssize_t n_states
    const vec* weights
    Py_ssize_t plane
    double unit                 # 1 if max-plus is to add as x * 1 + weight, and otherwise 0
    const vec* emission         # NULL, or the row that the outputs absorb as they are stored
    # SPARSE
    const Py_ssize_t* slices    # the first term of each slice, and the end of the last
    const int32_t* sources      # LANES per term
    const char* spacings        # of each term
    const int32_t* bands        # for each slice, how many from it on are the same few diagonals
    const Py_ssize_t* entries   # LANES per term: the place in the caller's matrix; -1 for padding
    # A hub is a state with far more sources than its neighbours, which would pad them all. So a
    # step takes a matrix with hubs as two: the other outputs, and then a slice for each hub, whose
    # sources are dealt out to the lanes.
    const Matrix* parts
    const int32_t* hubs
    Py_ssize_t n_hubs
    # STEPWISE
    Py_ssize_t source_stride
    Py_ssize_t output_stride
    # JUMPS
    Jumps jumps

cdef struct DenseLanes:
    char tag
cdef struct DenseLanesByUnit:
    char tag
cdef struct DenseSolo:
    char tag
cdef struct DenseInOneVec:
    char tag
cdef struct SparseLanes:
    char tag
cdef struct SparseSolo:
    char tag
cdef struct SparseInOneVec:
    char tag
cdef struct StepwiseLanes:
    char tag
cdef struct StepwiseSolo:
    char tag

ctypedef fused Form:
    DenseLanes
    DenseLanesByUnit
    DenseSolo
    DenseInOneVec
    SparseLanes
    SparseSolo
    SparseInOneVec
    StepwiseLanes
    StepwiseSolo

cdef struct Slice:
    char n[LANES]
cdef struct Twelve:
    char n[12]
cdef struct Most:
    char n[MOST_SUMS]

ctypedef fused Group:
    One
    Two
    Three
    Four
    Five
    Six
    Seven
    Eight
    Twelve
    Slice
    Most

cdef struct Column:
    # The sources of one output, for code that goes through them one by one.
    Py_ssize_t n_terms
    const double* weights
    Py_ssize_t stride
    const int32_t* sources      # at a stride of LANES, or NULL for all states in order


cdef inline bint is_loaded(const Matrix* matrix) noexcept nogil:
    return matrix.structure >= STEPWISE


cdef inline Py_ssize_t count_terms(const Matrix* matrix) noexcept nogil:
    """Those that a step of a sparse matrix goes through."""
    return matrix.parts[0].plane + matrix.parts[1].plane if matrix.n_hubs else matrix.plane


cdef inline Column column_of(const Matrix* matrix, Py_ssize_t j, Py_ssize_t lane) noexcept nogil:
    """The transitions into state j; of one lane, where each lane has its own matrix."""
    cdef const double* weights = <const double*>matrix.weights
    cdef Py_ssize_t n = matrix.n_states, first = j // LANES * n
    if matrix.structure == STEPWISE:
        weights += j * matrix.output_stride * LANES + lane
        return Column(n, weights, matrix.source_stride * LANES, NULL)
    if matrix.structure == DENSE:
        return Column(n, weights + first * LANES + j % LANES, LANES, NULL)
    n = matrix.slices[j // LANES + 1] - matrix.slices[j // LANES]
    first = matrix.slices[j // LANES] * LANES + j % LANES
    return Column(n, weights + first, LANES, matrix.sources + first)


cdef inline Number term(
    Ring* ring, Form* form, const Matrix* matrix, Py_ssize_t n_states, const vec* source,
    Py_ssize_t width, Py_ssize_t first, Py_ssize_t u, Py_ssize_t k
) noexcept nogil:
    """Term k of the sum that makes out[first + u]."""
    cdef const vec* weights = matrix.weights
    cdef const double* flat = <const double*>source
    cdef Py_ssize_t plane = matrix.plane, stride
    cdef Number x, weight
    cdef ivec sources
    if Form is DenseLanes or Form is DenseLanesByUnit or Form is StepwiseLanes:
        x = load(ring, source + k, width)
    elif Form is DenseSolo or Form is StepwiseSolo:
        x = broadcast(ring, flat + k, width)
    elif Form is DenseInOneVec:  # which stays in a register
        x = load(ring, source, 1)
        x = Number(spread(x.value, k), spread(x.exponent, k))
    elif Form is SparseInOneVec:
        x, sources = load(ring, source, 1), load_indices(matrix.sources + k * LANES)
        x = Number(pick(x.value, sources), pick(x.exponent, sources))
    elif Form is SparseLanes:
        x = load(ring, source + matrix.sources[k * LANES + u], width)
    elif matrix.spacings[k] == ADJACENT:
        x = load(ring, <const vec*>(flat + matrix.sources[k * LANES]), width)
    elif matrix.spacings[k] == IDENTICAL:
        x = broadcast(ring, flat + matrix.sources[k * LANES], width)
    else:
        x = gathered(ring, source, width, matrix.sources + k * LANES)

    if Form is DenseLanes or Form is DenseLanesByUnit:
        weights += (<size_t>first // LANES + u // LANES) * n_states + k
        weight = broadcast(ring, <const double*>weights + u % LANES, plane)
    elif Form is DenseSolo or Form is DenseInOneVec:
        weight = load(ring, weights + (first + u) * n_states + k, plane)
    elif Form is SparseLanes:
        weight = broadcast(ring, <const double*>(weights + k) + u, plane)
    elif Form is SparseSolo or Form is SparseInOneVec:
        weight = load(ring, weights + k, plane)
    elif Form is StepwiseLanes:
        weights += k * matrix.source_stride + (first + u) * matrix.output_stride
        weight = load(ring, weights, plane)
    else:
        stride = matrix.output_stride * LANES
        weights += k * matrix.source_stride + (first + u) * stride
        weight.value = weight.exponent = load_strided(<const double*>weights, stride)
        if Ring is Wide:
            weight.exponent = load_strided(<const double*>(weights + plane), stride)
    if Form is DenseLanesByUnit:
        x.value *= matrix.unit
    return times(ring, x, weight)


cdef inline void_inlined accumulate(
    Ring* ring, Form* form, Group* group, const Matrix* matrix, Py_ssize_t n_states,
    const vec* source, vec* out, Py_ssize_t width, Py_ssize_t first
) noexcept nogil:
    """Compute a group of outputs from out[first] on, their sums side by side in registers."""
    cdef Py_ssize_t start = 0, stop = n_states, n = sizeof(Group), k, u
    cdef Number sums[MOST_SUMS]
    cdef const vec* emission = matrix.emission
    if Form is SparseLanes or Form is SparseSolo or Form is SparseInOneVec:
        k = first if Form is SparseSolo else first // LANES
        start, stop = matrix.slices[k], matrix.slices[k + 1]
    for u in range(n):
        sums[u] = term(ring, form, matrix, n_states, source, width, first, u, start)
    start += 1
    cdef bint dense = Form is DenseLanes or Form is DenseSolo or Form is DenseInOneVec
    if dense and 2 * n <= MOST_SUMS - 4 and stop > 1:
        # So few sums would wait on each other, so each is taken in two halves.
        for u in range(n):
            sums[n + u] = term(ring, form, matrix, n_states, source, width, first, u, 1)
        for k in range(2, stop - 1, 2):
            for u in range(2 * n):
                sums[u] = plus(
                    ring, sums[u],
                    term(ring, form, matrix, n_states, source, width, first, u % n, k + u // n),
                )
        for u in range(n):
            sums[u] = plus(ring, sums[u], sums[n + u])
        start = stop - stop % 2
    for k in range(start, stop):
        for u in range(n):
            sums[u] = plus(
                ring, sums[u], term(ring, form, matrix, n_states, source, width, first, u, k)
            )
    for u in range(n):
        if first + u < width or (Form is not SparseLanes and u < 8):
            store_prior(ring, out, emission, first + u, width, sums[u])


cdef inline void_apart propagate_in_groups(
    Ring* ring, Form* form, const Matrix* matrix, const vec* source, vec* out, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t n = matrix.n_states, first = 0
    cdef Py_ssize_t left = width, padding = vecs_for(width) * LANES - width
    cdef bint large = Ring is not Wide and Form is not DenseSolo
    while left >= 8:
        # Fewer than eight sums wait on each other, so a last large group runs on into the padding.
        if large and (left > MOST_SUMS + 4 or 12 < left <= MOST_SUMS <= left + padding):
            accumulate(ring, form, <Most*>NULL, matrix, n, source, out, width, first)
            first += MOST_SUMS
        elif large and 8 < left <= 12 <= left + padding:
            accumulate(ring, form, <Twelve*>NULL, matrix, n, source, out, width, first)
            first += 12
        else:
            accumulate(ring, form, <Eight*>NULL, matrix, n, source, out, width, first)
            first += 8
        left = width - first
    if left == 1:
        accumulate(ring, form, <One*>NULL, matrix, n, source, out, width, first)
    elif left == 2:
        accumulate(ring, form, <Two*>NULL, matrix, n, source, out, width, first)
    elif left == 3:
        accumulate(ring, form, <Three*>NULL, matrix, n, source, out, width, first)
    elif left == 4:
        accumulate(ring, form, <Four*>NULL, matrix, n, source, out, width, first)
    elif left == 5:
        accumulate(ring, form, <Five*>NULL, matrix, n, source, out, width, first)
    elif left == 6:
        accumulate(ring, form, <Six*>NULL, matrix, n, source, out, width, first)
    elif left == 7:
        accumulate(ring, form, <Seven*>NULL, matrix, n, source, out, width, first)


cdef inline void propagate_singly(
    Ring* ring, Form* form, const Matrix* matrix, const vec* source, vec* out, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t first
    for first in range(width):
        accumulate(ring, form, <One*>NULL, matrix, matrix.n_states, source, out, width, first)


cdef inline void propagate_stepwise_solo(
    Ring* ring, const Matrix* matrix, const vec* source, vec* out
) noexcept nogil:
    """These matrices are not padded, so the spare lanes get whatever lies beyond a row."""
    cdef Py_ssize_t width = vecs_for(matrix.n_states), last = width - 1
    cdef mask is_real = less(lane_numbers(), splat(matrix.n_states - last * LANES))
    propagate_singly(ring, <StepwiseSolo*>NULL, matrix, source, out, width)
    store(ring, out + last, width, choose(is_real, load(ring, out + last, width), zero(ring)))


cdef inline void_inlined add_diagonals(
    Ring* ring, Group* group, const Matrix* matrix, const vec* source, vec* out, Py_ssize_t first
) noexcept nogil:
    """The band that begins at a slice, whose terms need no look-up."""
    cdef Py_ssize_t width = vecs_for(matrix.n_states), plane = matrix.plane, n = sizeof(Group), s, u
    cdef const vec* weights = matrix.weights + matrix.slices[first]
    cdef const vec* diagonals[MOST_SUMS]
    cdef const vec* emission = matrix.emission
    cdef Number x, total
    for u in range(n):
        diagonals[u] = <const vec*>(
            <const double*>source + matrix.sources[(matrix.slices[first] + u) * LANES]
        )
    for s in range(matrix.bands[first]):
        for u in range(n):
            x = load(ring, diagonals[u] + s, width)
            x = times(ring, x, load(ring, weights + s * n + u, plane))
            total = plus(ring, total, x) if u else x
        store_prior(ring, out, emission, first + s, width, total)


cdef inline void_apart propagate_sparse_solo(
    Ring* ring, const Matrix* matrix, const vec* source, vec* out
) noexcept nogil:
    cdef Py_ssize_t width = vecs_for(matrix.n_states), first = 0, n_terms
    while first < width:
        n_terms = matrix.slices[first + 1] - matrix.slices[first]
        if not matrix.bands[first]:
            accumulate(ring, <SparseSolo*>NULL, <One*>NULL, matrix, 0, source, out, width, first)
        elif n_terms == 1:
            add_diagonals(ring, <One*>NULL, matrix, source, out, first)
        elif n_terms == 2:
            add_diagonals(ring, <Two*>NULL, matrix, source, out, first)
        else:
            add_diagonals(ring, <Three*>NULL, matrix, source, out, first)
        first += max(matrix.bands[first], 1)


cdef inline void_apart propagate_sparse_lanes(
    Ring* ring, const Matrix* matrix, const vec* source, vec* out
) noexcept nogil:
    cdef Py_ssize_t n = matrix.n_states, first
    for first from 0 <= first < n by LANES:
        accumulate(ring, <SparseLanes*>NULL, <Slice*>NULL, matrix, n, source, out, n, first)


cdef inline void_apart add_hubs_solo(
    Ring* ring, const Matrix* matrix, const vec* source, vec* out
) noexcept nogil:
    cdef Py_ssize_t width = vecs_for(matrix.n_states), h, k
    cdef const Matrix* hubs = matrix.parts + 1
    cdef Number x
    for h in range(matrix.n_hubs):
        x = zero(ring)
        for k in range(hubs.slices[h], hubs.slices[h + 1]):
            x = plus(ring, x, term(ring, <SparseSolo*>NULL, hubs, 0, source, width, h, 0, k))
        x, k = plus_across(ring, x), matrix.hubs[h]
        if Ring is not Scaled and matrix.emission != NULL:
            x = tidy(ring, times(ring, x, broadcast(ring, <double*>matrix.emission + k, width)))
        (<double*>out)[k] = in_lane(x.value, 0)
        if Ring is Wide:
            (<double*>(out + width))[k] = in_lane(x.exponent, 0)


cdef inline void_apart add_hubs_by_lanes(
    Ring* ring, const Matrix* matrix, const vec* source, vec* out
) noexcept nogil:
    cdef Py_ssize_t n = matrix.n_states, h, k, u
    cdef const Matrix* hubs = matrix.parts + 1
    cdef Number sums[2]
    for h in range(matrix.n_hubs):
        sums[0] = sums[1] = zero(ring)
        for k in range(hubs.slices[h], hubs.slices[h + 1]):
            for u in range(LANES):
                sums[u % 2] = plus(
                    ring, sums[u % 2], term(ring, <SparseLanes*>NULL, hubs, n, source, n, h, u, k)
                )
        store_prior(ring, out, matrix.emission, matrix.hubs[h], n, plus(ring, sums[0], sums[1]))


cdef inline void propagate_sparse(
    Ring* ring, const Matrix* matrix, bint solo, const vec* source, vec* out
) noexcept nogil:
    cdef const Matrix* most = matrix
    cdef Matrix others
    if matrix.n_hubs:
        others, most = matrix.parts[0], &others
        others.emission = matrix.emission
    if solo:
        propagate_sparse_solo(ring, most, source, out)
    else:
        propagate_sparse_lanes(ring, most, source, out)
    if matrix.n_hubs and solo:
        add_hubs_solo(ring, matrix, source, out)
    elif matrix.n_hubs:
        add_hubs_by_lanes(ring, matrix, source, out)


cdef inline void propagate_any(
    Ring* ring, const Matrix* matrix, bint solo, const vec* source, vec* out
) noexcept nogil:
    cdef Py_ssize_t n = matrix.n_states
    if matrix.structure == JUMPS:
        propagate_jumps(ring, &matrix.jumps, solo, source, matrix.emission, out)
    elif matrix.structure == SPARSE:
        propagate_sparse(ring, matrix, solo, source, out)
    elif solo and matrix.structure == DENSE:
        propagate_in_groups(ring, <DenseSolo*>NULL, matrix, source, out, vecs_for(n))
    elif solo:
        propagate_stepwise_solo(ring, matrix, source, out)
    elif matrix.structure == DENSE and Ring is MaxPlus and matrix.unit:
        propagate_in_groups(ring, <DenseLanesByUnit*>NULL, matrix, source, out, n)
    elif matrix.structure == DENSE:
        propagate_in_groups(ring, <DenseLanes*>NULL, matrix, source, out, n)
    else:
        propagate_singly(ring, <StepwiseLanes*>NULL, matrix, source, out, n)


cdef inline void_inlined propagate(
    Ring* ring, Count* count, const Matrix* matrix, bint solo, const vec* source, vec* out
) noexcept nogil:
    """One step. A count other than Many is the width of a row."""
    cdef Py_ssize_t n = size_of(count, 0)
    if Count is Many:
        propagate_any(ring, matrix, solo, source, out)
    elif Count is One and matrix.structure == SPARSE:
        accumulate(ring, <SparseInOneVec*>NULL, count, matrix, matrix.n_states, source, out, 1, 0)
    elif Count is One:
        accumulate(ring, <DenseInOneVec*>NULL, count, matrix, matrix.n_states, source, out, 1, 0)
    elif Ring is MaxPlus and sizeof(Count) > 4 and matrix.unit:
        accumulate(ring, <DenseLanesByUnit*>NULL, count, matrix, n, source, out, n, 0)
    else:
        accumulate(ring, <DenseLanes*>NULL, count, matrix, n, source, out, n, 0)
