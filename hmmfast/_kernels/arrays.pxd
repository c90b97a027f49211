# Reading the caller's arrays into lanes and writing results back, in place and in any layout.

cimport numpy as cnp
from libc.math cimport NAN
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from hmmfast._kernels.elementary cimport vlog
from hmmfast._kernels.lookahead cimport Lookahead
from hmmfast._kernels.packs cimport Pack, Run, Window
from hmmfast._kernels.vec cimport (
    LANES, equal, less, load_first, prefetch, splat, store_between, transpose, vec, vecs_for,
    void_apart, where,
)


cdef enum Dtype:
    FLOAT64
    FLOAT32
    INT8
    INT16
    INT32
    INT64
    UINT8
    UINT16
    UINT32
    UINT64

ctypedef fused Item:
    double
    float
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef struct Array:
    # Rows of a batch. Strides are in bytes.
    char* data                  # NULL for an array that is absent
    char** sequences            # where each sequence begins, if they are separate arrays
    Py_ssize_t padded_stride    # from one sequence to the next, if they are padded
    Py_ssize_t packed_stride    # a row of sequences that lie end to end
    Py_ssize_t row_stride
    Py_ssize_t column_stride
    Py_ssize_t column_offset    # of the first column that is read
    Py_ssize_t n_columns
    Dtype dtype
    bint backwards              # step 0 is the last row
    bint between_steps          # a sequence of T steps has T - 1 rows
    bint skips_zeros            # a zero is read as NaN
    bint takes_logs             # x is read as log x, and as NaN unless it is positive
    bint counts_failures        # the second of two columns is read as the trials less the first
    double trials               # or 0 if that column holds them


cdef inline Dtype dtype_of(cnp.ndarray array) noexcept:
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(array)
    if cnp.PyArray_ISFLOAT(array):
        return FLOAT64 if size == 8 else FLOAT32
    cdef int doublings = (size > 1) + (size > 2) + (size > 4)
    return <Dtype>(<int>(INT8 if cnp.PyArray_ISSIGNED(array) else UINT8) + doublings)


cdef inline void skip_sequences(Array* array, Py_ssize_t count, Py_ssize_t n_rows) noexcept nogil:
    """Make the array begin after its first `count` sequences, which have so many rows."""
    if array.sequences != NULL:
        array.sequences += count
    elif array.data != NULL:
        array.data += count * array.padded_stride + n_rows * array.packed_stride


cdef inline char* row_address(const Array* array, const Run* run, Py_ssize_t step) noexcept nogil:
    if array.backwards:
        step = run.sequence_length - 1 - array.between_steps - step
    if array.sequences != NULL:
        return array.sequences[run.sequence] + step * array.row_stride
    return (
        array.data + run.sequence * array.padded_stride + run.first_row * array.packed_stride
        + step * array.row_stride
    )


cdef inline void_apart aim(
    Lookahead* ahead, const Array* array, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps
) noexcept nogil:
    """Plan to fetch a block of the array, if there is one and its rows adjoin."""
    cdef Py_ssize_t n_bytes, lane
    ahead.next = ahead.stop = ahead.credit = 0
    if (
        pack == NULL or array.data == NULL or array.backwards
        or array.row_stride < array.column_stride
        or not 0 < array.row_stride <= 8 * array.n_columns
    ):
        return
    n_bytes = min(n_steps, pack.longest - first) * array.row_stride
    if pack.solo:
        n_bytes = vecs_for(n_bytes)
    for lane in range(LANES):
        ahead.lanes[lane] = row_address(array, &pack.runs[lane], pack.runs[lane].begin + first)
        ahead.lanes[lane] += lane * n_bytes if pack.solo else 0
    ahead.stop = n_bytes + 63


cdef enum:
    STRANDS_AHEAD = 2

cdef struct Strands:
    # A window of an array as `count` evenly spaced strands in each lane: all its numbers in one
    # strand where the rows adjoin, and otherwise one strand per column.
    Py_ssize_t count
    Py_ssize_t length
    Py_ssize_t stride
    char* first[LANES]
    Py_ssize_t start[LANES]
    Py_ssize_t stop[LANES]


cdef inline void find_strands(
    Strands* strands, const Array* array, const Window* window
) noexcept nogil:
    cdef Py_ssize_t row_stride = -array.row_stride if array.backwards else array.row_stride, lane
    cdef bint adjoin = row_stride == array.n_columns * array.column_stride
    cdef Py_ssize_t a_row = array.n_columns if adjoin else 1
    strands.count = 1 if adjoin else array.n_columns
    strands.length = window.n_rows * a_row
    strands.stride = array.column_stride if adjoin else row_stride
    for lane in range(LANES):
        strands.first[lane] = row_address(array, window.runs[lane], window.step[lane])
        strands.first[lane] += array.column_offset
        strands.start[lane] = window.start[lane] * a_row
        strands.stop[lane] = window.stop[lane] * a_row


cdef inline void widen(const Item* p, Py_ssize_t stride, Py_ssize_t n, double* out) noexcept nogil:
    cdef Py_ssize_t i
    if stride == sizeof(Item):
        for i in range(n):
            out[i] = <double>p[i]
    else:
        for i in range(n):
            out[i] = <double>(<const Item*>(<const char*>p + i * stride))[0]


cdef inline void_apart widen_any(
    Dtype dtype, const char* p, Py_ssize_t stride, Py_ssize_t n, double* out
) noexcept nogil:
    if dtype == FLOAT64:
        widen(<const double*>p, stride, n, out)
    elif dtype == FLOAT32:
        widen(<const float*>p, stride, n, out)
    elif dtype == INT8:
        widen(<const int8_t*>p, stride, n, out)
    elif dtype == INT16:
        widen(<const int16_t*>p, stride, n, out)
    elif dtype == INT32:
        widen(<const int32_t*>p, stride, n, out)
    elif dtype == INT64:
        widen(<const int64_t*>p, stride, n, out)
    elif dtype == UINT8:
        widen(<const uint8_t*>p, stride, n, out)
    elif dtype == UINT16:
        widen(<const uint16_t*>p, stride, n, out)
    elif dtype == UINT32:
        widen(<const uint32_t*>p, stride, n, out)
    else:
        widen(<const uint64_t*>p, stride, n, out)


cdef inline void interleave(
    const double** lanes, const Py_ssize_t* stop, Py_ssize_t length, vec* out, Py_ssize_t stride
) noexcept nogil:
    """out[i * stride] = lanes[:][i], with zeros from each lane's `stop` on."""
    cdef Py_ssize_t common = length, i = 0, lane
    cdef vec square[LANES]
    for lane in range(LANES):
        common = min(common, stop[lane])
    while i + LANES <= common:
        for lane in range(LANES):
            square[lane] = (<const vec*>(lanes[lane] + i))[0]
        transpose(square)
        for lane in range(LANES):
            out[(i + lane) * stride] = square[lane]
        i += LANES
    while i < length:
        for lane in range(LANES):
            square[lane] = splat(0)
            if stop[lane] > i:
                square[lane] = load_first(lanes[lane] + i, stop[lane] - i)
        transpose(square)
        for lane in range(LANES):
            if i + lane < length:
                out[(i + lane) * stride] = square[lane]
        i += LANES


cdef inline void deinterleave(
    const vec* block, Py_ssize_t stride, Py_ssize_t length, double** lanes,
    const Py_ssize_t* start, const Py_ssize_t* stop
) noexcept nogil:
    """lanes[:][i] = block[i * stride], from each lane's `start` to its `stop`."""
    cdef Py_ssize_t common_start = 0, common_stop = length, i, lane
    cdef vec square[LANES]
    for lane in range(LANES):
        common_start = max(common_start, start[lane])
        common_stop = min(common_stop, stop[lane])
    for i from 0 <= i < length by LANES:
        if common_start <= i and i + LANES <= common_stop:
            for lane in range(LANES):
                square[lane] = block[(i + lane) * stride]
            transpose(square)
            for lane in range(LANES):
                (<vec*>(lanes[lane] + i))[0] = square[lane]
        else:
            for lane in range(LANES):
                square[lane] = block[min(i + lane, length - 1) * stride]
            transpose(square)
            for lane in range(LANES):
                if start[lane] < i + LANES and i < stop[lane]:
                    store_between(lanes[lane] + i, square[lane], start[lane] - i, stop[lane] - i)


cdef inline void transform(const Array* array, Py_ssize_t n, vec* x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if array.takes_logs:
            x[i] = where(less(splat(0), x[i]), vlog(x[i]), splat(NAN))
        else:
            x[i] = where(equal(x[i], splat(0)), splat(NAN), x[i])


cdef inline void count_failures(const Array* array, Py_ssize_t n_rows, vec* x) noexcept nogil:
    cdef Py_ssize_t t
    cdef vec trials
    for t in range(n_rows):
        trials = splat(array.trials) if array.trials else x[2 * t + 1]
        x[2 * t + 1] = where(equal(trials, trials), trials, splat(-1)) - x[2 * t]


cdef inline void_apart read_lanes(
    const Array* array, const Window* window, vec* staging, vec* out
) noexcept nogil:
    """out[row * n_columns + column] as doubles, and zeros where a lane has no such row."""
    cdef Strands strands
    cdef const double* lanes[LANES]
    cdef Py_ssize_t strand, lane, i
    cdef char* first
    find_strands(&strands, array, window)
    cdef bint direct = array.dtype == FLOAT64 and strands.stride == sizeof(double)
    for strand in range(strands.count):
        for lane in range(LANES):
            first = strands.first[lane] + strand * array.column_stride
            lanes[lane] = <double*>first if direct else <double*>staging + lane * strands.length
            if direct and strand + STRANDS_AHEAD < strands.count:  # too many for the hardware
                for i in range(0, strands.stop[lane] + 7, 8):
                    prefetch(first + STRANDS_AHEAD * array.column_stride + i * sizeof(double))
            elif not direct:
                widen_any(
                    array.dtype, first, strands.stride, strands.stop[lane], <double*>lanes[lane]
                )
        interleave(lanes, strands.stop, strands.length, out + strand, strands.count)
    if array.skips_zeros or array.takes_logs:
        transform(array, window.n_rows * array.n_columns, out)
    elif array.counts_failures:
        count_failures(array, window.n_rows, out)


cdef inline void_apart write_lanes(
    const Array* array, const Window* window, vec* staging, const vec* block
) noexcept nogil:
    """The reverse of read_lanes, for an array of 8-byte items. Bits are copied as they are."""
    cdef Strands strands
    cdef double* lanes[LANES]
    cdef Py_ssize_t strand, lane, i
    cdef char* first
    find_strands(&strands, array, window)
    cdef bint direct = strands.stride == sizeof(double)
    for strand in range(strands.count):
        for lane in range(LANES):
            first = strands.first[lane] + strand * array.column_stride
            lanes[lane] = <double*>first if direct else <double*>staging + lane * strands.length
        deinterleave(
            block + strand, strands.count, strands.length, lanes, strands.start, strands.stop
        )
        if not direct:
            for lane in range(LANES):
                first = strands.first[lane] + strand * array.column_stride
                for i in range(strands.start[lane], strands.stop[lane]):
                    (<double*>(first + i * strands.stride))[0] = lanes[lane][i]
