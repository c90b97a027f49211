# Counts with missing values.
#
# A Poisson row leaves out the features that it lacks. So do the statistics.
#
# A multinomial row of n trials, r of them on the symbols that it lacks, takes those symbols as
# one. If n is unknown, it is taken given the total s of the counts that it has. With `mass` the
# probability of the missing symbols in the one case and of the others in the other, that is a
# factor of C(n, r) mass^r, or of mass^-s. Either way a missing count is expected to be
# |exponent| * probability / mass.

from libc.math cimport INFINITY

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.elementary cimport vlog
from hmmfast._kernels.families.counts cimport (
    CONSTANTS, LOG_FACTORIALS, N_TABULATED, RATES, Row, are_counts, count_densities, log_factorial,
    refine_multinomial, refine_poisson,
)
from hmmfast._kernels.families.gaps cimport (
    add_to_each_feature, is_partial, is_seen, mark_blank_rows, spread_over_rows, zero_blank_rows,
)
from hmmfast._kernels.family cimport ROW_TILE, Family, take_parameters
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.products cimport Factor, add_products, add_sums
from hmmfast._kernels.vec cimport any_lane, equal, less, splat, total, vabs, vec, vmax, where


cdef enum:
    TRIALS = 4

cdef struct Counts:
    bint any_partial
    vec* x                      # zero where missing
    vec* seen                   # 1 or 0, if any row is partial
    vec* n_seen
    vec* exponents
    vec* weights                # or a row's logs


cdef inline Counts read_counts(
    const Family* family, const Window* window, vec* memory
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns, room = window.n_rows + ROW_TILE, i
    cdef vec* n_seen = memory + 2 * room * n
    cdef Counts rows = Counts(
        False, memory, memory + room * n, n_seen, n_seen + room, n_seen + 2 * room
    )
    read_lanes(&family.data, window, rows.seen, rows.x)
    rows.any_partial = mark_blank_rows(rows.x, window.n_rows, n, n_seen)
    for i in range(window.n_rows * n if rows.any_partial else 0):
        rows.seen[i] = where(is_seen(rows.x[i]), splat(1), splat(0))
        rows.x[i] = where(is_seen(rows.x[i]), rows.x[i], splat(0))
    return rows


cdef inline Row row_of(const Family* family, Counts rows, Py_ssize_t t) noexcept nogil:
    cdef Py_ssize_t first = t * family.data.n_columns
    cdef Row row = Row(rows.x + first, NULL, rows.weights)
    if rows.any_partial:
        row.seen = rows.seen + first
    return row


cdef inline vec sum_of_rates(
    const Family* family, Py_ssize_t k, const vec* seen, bint of_missing
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns, d
    cdef const double* rate = family.parameters[<int>RATES] + k * n
    cdef vec rates = splat(0)
    for d in range(n):
        rates += (1.0 - seen[d] if of_missing else seen[d]) * rate[d]
    return rates


cdef inline bint evaluate_poisson_gaps(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    cdef Counts rows = read_counts(family, window, scratch)
    cdef Py_ssize_t n = family.data.n_columns, n_states = family.n_states, t, k
    cdef const double* constants = family.parameters[<int>CONSTANTS]
    if rows.any_partial:
        constants = NULL
    cdef bint small = count_densities(family, window.n_rows, False, constants, rows.x, out)
    if not (small or are_counts(rows.x, window.n_rows * n)):
        return False
    for t in range(window.n_rows if rows.any_partial else 0):
        for k in range(n_states):
            out[t * n_states + k] -= sum_of_rates(family, k, rows.seen + t * n, False)
    if not small:
        for t in range(window.n_rows):
            refine_poisson(family, row_of(family, rows, t), out + t * n_states)
    zero_blank_rows(out, rows.n_seen, window.n_rows, n_states, out)
    return True


cdef inline void collect_poisson_gaps(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil:
    cdef Counts rows = read_counts(family, window, scratch)
    cdef Py_ssize_t n = family.data.n_columns, n_states = family.n_states
    cdef Factor weights = Factor(rows.weights, n_states)
    cdef double* observed = statistics + n_states * (1 + n)
    zero_blank_rows(posteriors, rows.n_seen, window.n_rows, n_states, rows.weights)
    add_sums(weights, window.n_rows, statistics)
    add_products(weights, Factor(rows.x, n), window.n_rows, NULL, statistics + n_states)
    if rows.any_partial:
        add_products(weights, Factor(rows.seen, n), window.n_rows, NULL, observed)
    else:
        add_to_each_feature(weights, window.n_rows, n, observed)


cdef inline vec exponent_of_mass(const Family* family, Counts rows, Py_ssize_t t) noexcept nogil:
    """r, or -s, in the lanes whose row is partial, and zero in the others."""
    cdef Py_ssize_t n = family.data.n_columns, d
    cdef vec left = splat(family.parameters[<int>TRIALS][0])
    for d in range(n):
        left -= rows.x[t * n + d]
    return where(less(splat(0), rows.n_seen[t]) & less(rows.n_seen[t], splat(n)), left, splat(0))


cdef inline bint evaluate_multinomial_gaps(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    cdef Counts rows = read_counts(family, window, scratch)
    cdef Py_ssize_t n = family.data.n_columns, n_states = family.n_states, t, k
    cdef const double* table = family.parameters[<int>LOG_FACTORIALS]
    cdef double trials = family.parameters[<int>TRIALS][0]
    cdef bint small = count_densities(family, window.n_rows, True, NULL, rows.x, out)
    if not (small or are_counts(rows.x, window.n_rows * n)):
        return False
    cdef vec exponent, mass, factor, ways = splat(0)
    for t in range(window.n_rows if rows.any_partial else 0):
        if not is_partial(rows.n_seen[t], n):
            continue
        exponent = exponent_of_mass(family, rows, t)
        if trials > 0:
            if any_lane(less(exponent, splat(0))):
                return False
            ways = log_factorial(splat(trials), table) - log_factorial(trials - exponent, table)
            ways -= log_factorial(exponent, table)
        for k in range(n_states):
            mass = sum_of_rates(family, k, rows.seen + t * n, trials > 0)
            factor = where(less(splat(0), mass), ways + exponent * vlog(mass), splat(-INFINITY))
            out[t * n_states + k] += where(equal(exponent, splat(0)), splat(0), factor)
    if rows.any_partial or not small:  # the missing counts may be the large ones
        for t in range(window.n_rows):
            exponent = exponent_of_mass(family, rows, t) if rows.any_partial else splat(0)
            refine_multinomial(family, row_of(family, rows, t), exponent, out + t * n_states)
    return True


cdef inline void collect_multinomial_gaps(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil:
    cdef Counts rows = read_counts(family, window, scratch)
    cdef Py_ssize_t n = family.data.n_columns, n_states = family.n_states, t, k, d
    cdef Factor weights = Factor(posteriors, n_states)
    cdef const vec* seen
    cdef vec share, expected
    add_sums(weights, window.n_rows, statistics)
    add_products(weights, Factor(rows.x, n), window.n_rows, NULL, statistics + n_states)
    if not rows.any_partial:
        return
    for t in range(window.n_rows):
        rows.exponents[t] = vabs(exponent_of_mass(family, rows, t))
    for k in range(n_states):
        for t in range(window.n_rows):
            seen = rows.seen + t * n
            share = sum_of_rates(family, k, seen, family.parameters[<int>TRIALS][0] > 0)
            rows.weights[t] = (
                posteriors[t * n_states + k] * rows.exponents[t] / vmax(share, splat(1e-280))
            )
        for d in range(n):
            expected = splat(0)
            for t in range(window.n_rows):
                expected += rows.weights[t] * (1.0 - rows.seen[t * n + d])
            statistics[n_states + k * n + d] += (
                total(expected) * family.parameters[<int>RATES][k * n + d]
            )


cdef inline tuple allow_count_gaps(
    Family* family, tuple parameters, tuple shapes, bint multinomial
):
    """Follows set_up_counts. One more parameter: n (1), or 0 if it is unknown.

    Poissons have one more statistic: the weight of each feature's rows (K, D).
    """
    take_parameters(family, parameters, shapes + ((<int>N_TABULATED,), shapes[1], (1,)))
    family.evaluate = evaluate_multinomial_gaps if multinomial else evaluate_poisson_gaps
    family.collect = collect_multinomial_gaps if multinomial else collect_poisson_gaps
    family.scratch_per_row += 2 + family.n_states + spread_over_rows(family.data.n_columns)
    return shapes if multinomial else shapes + shapes[1:]
