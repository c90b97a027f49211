# Vectors of counts: independent Poissons, or a multinomial.
#
#   log P(x given k) = constant[k] + sum of x[d] log_rate[k, d] - sum of log x[d]!
#
# and the multinomial adds log (sum of x)!. With large counts those terms cancel, so a row that
# has one is done again in the form of saddle_point.pxd. For n trials, that rests on
#
#   multinomial(x given p) = product of Poisson(x[d] given n p[d]) / Poisson(n given n)
#                            * exp(n (sum of p - 1))

from libc.math cimport INFINITY

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.elementary cimport vlog
from hmmfast._kernels.families.saddle_point cimport (
    Pair, deviance, less_product, pair_plus, stirling_rest,
)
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
    RATES


cdef extern from *:
    # Stands in for log 0, so that a count of zero times it is zero.
    const double NEVER "(-1e290)"
    # From here on every double is whole; below, adding it rounds.
    const double WHOLE "0x1p52"
    # Up to this count, the plain form loses less than 1e-10.
    const double LARGE "8192.0"
    enum: N_TABULATED "256"


cdef inline vec log_factorial(vec x, const double* table) noexcept nogil:
    cdef vec small = vmin(vmax(x, splat(0)), splat(N_TABULATED - 1)), result, log_x
    cdef double found[LANES]
    cdef Py_ssize_t lane
    for lane in range(LANES):
        found[lane] = table[<int>(<double*>&small)[lane]]
    result = load_strided(found, 1)
    if not any_lane(less(small, x)):
        return result
    log_x = vlog(x)
    return where(less(small, x), x * log_x - x + stirling_rest(x, log_x), result)


cdef inline vec log_or_zero(vec x) noexcept nogil:
    return vlog(vmax(x, splat(1)))


cdef inline vec factorial_rest(const Family* family, vec x, vec log_x) noexcept nogil:
    """log x! - x log x + x."""
    cdef vec small = vmin(x, splat(N_TABULATED - 1))
    return where(
        less(small, x), stirling_rest(x, log_x),
        log_factorial(small, family.parameters[<int>LOG_FACTORIALS]) - x * log_x + x,
    )


cdef inline mask has_large_count(const vec* x, Py_ssize_t n) noexcept nogil:
    cdef mask large = no_lanes()
    cdef Py_ssize_t i
    for i in range(n):
        large |= less(splat(LARGE), x[i])
    return large


cdef struct Row:
    const vec* x                # zero where missing
    const vec* seen             # 1 or 0, or NULL if nothing is missing
    vec* log_x                  # scratch


cdef inline vec seen_in(Row row, Py_ssize_t d) noexcept nogil:
    return row.seen[d] if row.seen != NULL else splat(1)


cdef inline vec take_logs(const Family* family, Row row) noexcept nogil:
    """Fill row.log_x, and return the sum of the counts' `factorial_rest`."""
    cdef vec rests = splat(0)
    cdef Py_ssize_t d
    for d in range(family.data.n_columns):
        row.log_x[d] = log_or_zero(row.x[d])
        rests += factorial_rest(family, row.x[d], row.log_x[d])
    return rests


cdef inline vec sum_of_deviances(
    const Family* family, Row row, Py_ssize_t k, vec scale, vec log_scale
) noexcept nogil:
    """Of the counts that are seen, from `scale` times the rates of state k."""
    cdef Py_ssize_t n = family.data.n_columns, d
    cdef const double* rates = family.parameters[<int>RATES] + k * n
    cdef const double* log_rates = family.parameters[<int>LOG_RATES] + k * n
    cdef vec result = splat(0), log_mean
    for d in range(n):
        log_mean = log_scale + vmax(splat(log_rates[d]), splat(NEVER))
        result += seen_in(row, d) * deviance(
            row.x[d], less_product(row.x[d], scale, splat(rates[d])), row.log_x[d] - log_mean
        )
    return result


cdef inline void replace_density(vec* density, mask large, vec precise) noexcept nogil:
    """What is impossible, or has overflowed here, is left to the plain form."""
    density[0] = where(large & less(splat(NEVER / 2), precise), precise, density[0])


cdef inline void refine_poisson(const Family* family, Row row, vec* out) noexcept nogil:
    """Only lanes with a large count change, so that no density depends on its neighbours."""
    cdef mask large = has_large_count(row.x, family.data.n_columns)
    if not any_lane(large):
        return
    cdef vec shared = -take_logs(family, row)
    cdef Py_ssize_t k
    for k in range(family.n_states):
        replace_density(
            out + k, large, shared - sum_of_deviances(family, row, k, splat(1), splat(0))
        )


cdef inline void refine_multinomial(
    const Family* family, Row row, vec exponent, vec* out
) noexcept nogil:
    """As `refine_poisson`. The exponent is that of counts_gaps.pxd, and 0 for a complete row."""
    cdef Py_ssize_t n = family.data.n_columns, k, d
    cdef mask large = has_large_count(row.x, n) | less(splat(LARGE), exponent)
    if not any_lane(large):
        return
    cdef mask given_total = less(exponent, splat(0))
    cdef vec unseen = vmax(exponent, splat(0)), trials = unseen, scale, precise, mass_seen, rate
    cdef Pair surplus, mass_unseen
    for d in range(n):
        trials += row.x[d]
    cdef vec log_unseen = log_or_zero(unseen), log_trials = log_or_zero(trials)
    cdef vec shared = (
        factorial_rest(family, trials, log_trials) - factorial_rest(family, unseen, log_unseen)
        - take_logs(family, row)
    )
    for k in range(family.n_states):
        # The sums are multiplied by the number of trials, so they need twice the digits.
        surplus, mass_unseen = Pair(splat(-1), splat(0)), Pair(splat(0), splat(0))
        mass_seen = splat(0)
        for d in range(n):
            rate = splat(family.parameters[<int>RATES][k * n + d])
            surplus = pair_plus(surplus, rate)
            mass_unseen = pair_plus(mass_unseen, (1.0 - seen_in(row, d)) * rate)
            mass_seen += seen_in(row, d) * rate
        scale = where(given_total, trials / mass_seen, trials)
        precise = trials * (surplus.high + surplus.low) - deviance(
            unseen, less_product(unseen, trials, mass_unseen.high) - trials * mass_unseen.low,
            log_unseen - log_trials - vmax(vlog(mass_unseen.high), splat(NEVER)),
        )
        precise = shared + where(given_total, splat(0), precise)
        replace_density(
            out + k, large, precise - sum_of_deviances(family, row, k, scale, vlog(scale))
        )


cdef inline bint are_counts(const vec* x, Py_ssize_t n) noexcept nogil:
    cdef mask fine = ~no_lanes()
    cdef Py_ssize_t i
    for i in range(n):
        fine &= at_most(splat(0), x[i]) & less(x[i], splat(INFINITY))
        fine &= equal((x[i] + WHOLE) - WHOLE, x[i]) | less(splat(WHOLE), x[i])
    return not any_lane(~fine)


cdef inline bint count_densities(
    const Family* family, Py_ssize_t n_rows, bint multinomial, const double* constants, vec* x,
    vec* out
) noexcept nogil:
    """The plain form. False if some value is large, or is no count at all."""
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
                fine &= at_most(splat(0), count) & at_most(count, splat(LARGE))
                fine &= equal((count + WHOLE) - WHOLE, count)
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
    cdef Py_ssize_t n = family.data.n_columns, t
    cdef const double* constants = family.parameters[<int>CONSTANTS]
    cdef vec* spare = x + (window.n_rows + ROW_TILE) * n
    cdef Row row
    read_lanes(&family.data, window, spare, x)
    if count_densities(family, window.n_rows, multinomial, constants, x, out):
        return True
    if not are_counts(x, window.n_rows * n):
        return False
    for t in range(window.n_rows):
        row = Row(x + t * n, NULL, spare)
        if multinomial:
            refine_multinomial(family, row, splat(0), out + t * family.n_states)
        else:
            refine_poisson(family, row, out + t * family.n_states)
    return True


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
    """Parameters: constants (K), log rates (K, D), log n! below N_TABULATED, and rates (K, D).

    Statistics: the sums of the posteriors (K), and of the posteriors times the counts (K, D).
    """
    cdef Py_ssize_t n_states = len(parameters[0]), n = family.data.n_columns
    shapes = ((n_states,), (n_states, n))
    take_parameters(family, parameters, shapes + ((<int>N_TABULATED,), shapes[1]))
    family.evaluate = evaluate_multinomial if multinomial else evaluate_poisson
    family.collect = collect_counts
    family.scratch_per_row = 2 * n
    family.cycles_per_row = n * (15 + n_states) + 2 * n_states
    return shapes
