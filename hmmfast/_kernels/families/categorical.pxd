# Symbols: the likelihoods of a step are one row of a table, with no exp or log.
#
# The table has a row for each symbol, padded to whole vecs, and then a row of ones for a missing
# symbol. The statistics, the expected count of each symbol in each state, have the same layout.
# A term of a sum has a table of logs, which it is given in that layout.

from hmmfast._kernels.arrays cimport FLOAT64, INT64, Array, read_lanes
from hmmfast._kernels.elementary cimport ROUNDER, from_integer, to_integer
from hmmfast._kernels.family cimport Family, take_parameters
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.vec cimport (
    LANES, Count, Four, Many, Two, any_lane, bint_apart, equal, from_bits, ivec, less, look_up,
    mask, no_lanes, pick_from_two, size_of, splat, to_bits, transpose, vec, vecs_for, vmax, vmin,
    where, word,
)


cdef inline bint are_all_below(const vec* integers, Py_ssize_t n, word limit) noexcept nogil:
    cdef ivec signs = to_bits(splat(0))
    cdef Py_ssize_t t
    for t in range(n):
        signs |= to_bits(integers[t]) | (limit - 1 - to_bits(integers[t]))
    return not any_lane(less(splat(0), from_integer(signs >> 63)))


cdef inline bint to_symbols(
    const Family* family, bint are_integers, Py_ssize_t n, vec* values
) noexcept nogil:
    """Make integers of the values, with n_symbols for one that is missing."""
    cdef vec x, symbol, last = splat(family.n_symbols - 1)
    cdef mask known, bad = no_lanes()
    cdef Py_ssize_t t
    for t in range(n):
        x = from_integer(to_bits(values[t])) if are_integers else values[t]
        symbol = (vmin(vmax(x, splat(0)), last) + ROUNDER) - ROUNDER
        known = equal(symbol, x)
        if family.allows_missing:
            symbol = where(known, symbol, last + 1.0)
            if family.minus_one_is_missing:
                known |= equal(x, splat(-1))
            if not are_integers:
                known |= ~equal(x, x)
        bad |= ~known
        values[t] = from_bits(to_integer(symbol))
    return not any_lane(bad)


cdef inline bint_apart read_symbols(
    const Family* family, const Window* window, word row_size, vec* scratch
) noexcept nogil:
    """Leave in scratch, as integers, where each symbol's row begins in a table."""
    cdef Array data = family.data
    cdef bint as_bits = data.dtype == INT64  # these need no copy to become doubles
    cdef Py_ssize_t n = window.n_rows, t
    if as_bits:
        data.dtype = FLOAT64
    read_lanes(&data, window, scratch + n, scratch)
    cdef bint fine = as_bits and are_all_below(scratch, n, family.n_symbols)
    fine = fine or to_symbols(family, as_bits, n, scratch)
    if row_size > 1:
        for t in range(n):
            scratch[t] = from_bits(to_bits(scratch[t]) * row_size)
    return fine


cdef inline void look_up_block(
    Count* count, const Family* family, const vec* table, const vec* symbols, Py_ssize_t n_rows,
    vec* out
) noexcept nogil:
    cdef Py_ssize_t n = family.n_states, n_planes = family.n_planes, t, plane, j
    cdef Py_ssize_t width = vecs_for(size_of(count, n))
    for plane in range(n_planes):
        for t in range(n_rows):
            for j in range(width):
                look_up(
                    count, table + plane * width + j, <const word*>(symbols + t),
                    n - j * LANES, out + (t * n_planes + plane) * n + j * LANES,
                )


cdef inline void pick_block(
    const Family* family, const vec* symbols, Py_ssize_t n_rows, vec* out
) noexcept nogil:
    """For a small alphabet, whose column of the table fits in four registers."""
    cdef Py_ssize_t n = family.n_states * family.n_planes, k, t
    cdef const vec* column = family.columns
    cdef vec column_0, column_1, column_2, column_3, found
    cdef ivec symbol
    for k in range(n):
        column_0, column_1, column_2, column_3 = column[0], column[1], column[2], column[3]
        for t in range(n_rows):
            symbol = to_bits(symbols[t])
            found = pick_from_two(column_0, column_1, symbol)
            if family.n_symbols + family.allows_missing > 2 * LANES:
                found = where(
                    less(from_bits(symbol << 58), splat(2)), found,  # the symbol is below 16
                    pick_from_two(column_2, column_3, symbol),
                )
            out[t * n + k] = found
        column += 4


cdef inline bint evaluate_symbols(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    cdef Py_ssize_t row_size = 1 if family.columns else vecs_for(family.n_states) * family.n_planes
    cdef const vec* table = family.table if family.table else <const vec*>family.parameters[0]
    if not read_symbols(family, window, row_size, scratch):
        return False
    if family.columns:
        pick_block(family, scratch, window.n_rows, out)
    elif family.n_states <= 2:  # with few states, most of each transposition falls away
        look_up_block(<Two*>NULL, family, table, scratch, window.n_rows, out)
    elif family.n_states <= 4:
        look_up_block(<Four*>NULL, family, table, scratch, window.n_rows, out)
    else:
        look_up_block(<Many*>NULL, family, table, scratch, window.n_rows, out)
    return True


cdef inline void count_symbols(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil:
    cdef Py_ssize_t n = family.n_states, width = vecs_for(n), t, j, lane
    cdef vec* counts = <vec*>statistics
    cdef double* row
    cdef vec square[LANES]
    read_symbols(family, window, width, scratch)
    if n <= 2:  # too few to be worth transposing
        for t in range(window.n_rows):
            for lane in range(LANES):
                row = <double*>(counts + (<const word*>(scratch + t))[lane])
                for j in range(2):
                    if j < n:
                        row[j] += (<const double*>(posteriors + t * n + j))[lane]
        return
    for t in range(window.n_rows):
        for j in range(width):
            for lane in range(LANES):
                square[lane] = posteriors[t * n + min(j * LANES + lane, n - 1)]
            transpose(square)
            for lane in range(LANES):
                counts[(<const word*>(scratch + t))[lane] + j] += square[lane]


cdef inline tuple set_up_symbols(Family* family, Py_ssize_t n_symbols):
    if family.data.n_columns != 1 or n_symbols == 0:
        raise ValueError("symbols come in one column, from an alphabet that is not empty")
    family.evaluate = evaluate_symbols
    family.collect = count_symbols
    family.n_symbols, family.n_planes = n_symbols, 1
    family.scratch_per_row = 2
    family.cycles_per_row = 10 + 2 * family.n_states
    return ((n_symbols + 1, vecs_for(family.n_states) * LANES),)


cdef inline tuple set_up_categorical(Family* family, tuple parameters):
    """Parameters: the probabilities (K, M). Statistics: the table of counts."""
    n_states, n_symbols = parameters[0].shape
    take_parameters(family, parameters, ((n_states, n_symbols),))
    return set_up_symbols(family, n_symbols)


cdef inline tuple set_up_table(Family* family, tuple parameters, Py_ssize_t n_states):
    """Parameters: the table of logs. Statistics: the table of counts."""
    take_parameters(family, parameters, ((len(parameters[0]), vecs_for(n_states) * LANES),))
    family.n_states = n_states
    return set_up_symbols(family, len(parameters[0]) - 1)
