# Vectors of counts: independent Poissons, or a multinomial.
#
#   log P(x given k) = constant[k] + sum of x[d] log_rate[k, d] - sum of log x[d]!
#
# and the multinomial adds log (sum of x)!.

from libc.math cimport INFINITY

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.elementary cimport vlog
from hmmfast._kernels.family cimport ROW_TILE, Family, take_parameters
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.products cimport Factor, add_products, add_sums
from hmmfast._kernels.vec cimport (
    LANES, any_lane, at_most, equal, fill, less, load_strided, mask, no_lanes, splat, vec, vmax,
    vmin, where,
)


cdef enum:
    CONSTANTS
    LOG_RATES
    LOG_FACTORIALS


cdef extern from *:
    # Stands in for log 0, so that a count of zero times it is zero.
    const double NEVER "(-1e290)"
    # From here on every double is whole; below, adding it rounds.
    const double WHOLE "0x1p52"
    enum: N_TABULATED "256"


cdef inline vec log_factorial(vec x, const double* table) noexcept nogil:
    cdef vec small = vmin(vmax(x, splat(0)), splat(N_TABULATED - 1)), result, inverse, square
    cdef double found[LANES]
    cdef Py_ssize_t lane
    for lane in range(LANES):
        found[lane] = table[<int>(<double*>&small)[lane]]
    result = load_strided(found, 1)
    if not any_lane(less(small, x)):
        return result
    # Stirling's series, whose next term is below 1e-20 here.
    inverse = splat(1) / x
    square = inverse * inverse
    return where(
        less(small, x),
        (x + 0.5) * vlog(x) - x + 0.9189385332046728
        + inverse * (1.0 / 12 - square * (1.0 / 360 - square * (1.0 / 1260))),
        result,
    )


cdef inline bint count_densities(
    const Family* family, Py_ssize_t n_rows, bint multinomial, const double* constants, vec* x,
    vec* out
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns, n_states = family.n_states, t, k, d, u
    cdef const double* table = family.parameters[<int>LOG_FACTORIALS]
    cdef mask fine = ~no_lanes()
    cdef vec count, trials, log_rate
    cdef vec shared[ROW_TILE]
    cdef vec sums[ROW_TILE]
    fill(x + n_rows * n, ROW_TILE * n, 0)
    for t from 0 <= t < n_rows by ROW_TILE:
        for u in range(ROW_TILE):
            shared[u] = trials = splat(0)
            for d in range(n):
                count = x[(t + u) * n + d]
                fine &= at_most(splat(0), count) & less(count, splat(INFINITY))
                fine &= equal((count + WHOLE) - WHOLE, count) | less(splat(WHOLE), count)
                shared[u] -= log_factorial(count, table)
                trials += count
            if multinomial:
                shared[u] += log_factorial(trials, table)
        for k in range(n_states):
            fill(sums, ROW_TILE, constants[k] if constants != NULL else 0)
            for d in range(n):
                log_rate = vmax(splat(family.parameters[<int>LOG_RATES][k * n + d]), splat(NEVER))
                for u in range(ROW_TILE):
                    sums[u] += x[(t + u) * n + d] * log_rate
            for u in range(ROW_TILE):
                sums[u] += shared[u]
                out[(t + u) * n_states + k] = where(
                    less(splat(NEVER / 2), sums[u]), sums[u], splat(-INFINITY)
                )
    return not any_lane(~fine)


cdef inline bint evaluate_counts(
    const Family* family, const Window* window, bint multinomial, vec* x, vec* out
) noexcept nogil:
    read_lanes(&family.data, window, x + (window.n_rows + ROW_TILE) * family.data.n_columns, x)
    return count_densities(
        family, window.n_rows, multinomial, family.parameters[<int>CONSTANTS], x, out
    )


cdef inline bint evaluate_poisson(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    return evaluate_counts(family, window, False, scratch, out)


cdef inline bint evaluate_multinomial(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    return evaluate_counts(family, window, True, scratch, out)


cdef inline void collect_counts(
    const Family* family, const Window* window, vec* x, const vec* posteriors, double* statistics
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns
    cdef Factor weights = Factor(posteriors, family.n_states)
    read_lanes(&family.data, window, x + window.n_rows * n, x)
    add_sums(weights, window.n_rows, statistics)
    add_products(weights, Factor(x, n), window.n_rows, NULL, statistics + family.n_states)


cdef inline tuple set_up_counts(Family* family, tuple parameters, bint multinomial):
    """Parameters: constants (K), log rates (K, D), and log n! for n below N_TABULATED.

    Statistics: the sums of the posteriors (K), and of the posteriors times the counts (K, D).
    """
    cdef Py_ssize_t n_states = len(parameters[0]), n = family.data.n_columns
    shapes = ((n_states,), (n_states, n))
    take_parameters(family, parameters, shapes + ((<int>N_TABULATED,),))
    family.evaluate = evaluate_multinomial if multinomial else evaluate_poisson
    family.collect = collect_counts
    family.scratch_per_row = 2 * n
    family.cycles_per_row = n * (15 + n_states) + 2 * n_states
    return shapes
