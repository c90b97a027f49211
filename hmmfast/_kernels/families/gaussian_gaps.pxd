# Gaussians with missing values. A row's density is the marginal one of the features that it has.
#
# With variances, each feature's moments are those of the rows that have it. With matrices, the
# moments are expectations over the missing features, given the others.

from libc.math cimport INFINITY, M_PI

from hmmfast._kernels.elementary cimport vlog
from hmmfast._kernels.families.gaps cimport (
    add_to_each_feature, is_partial, is_seen, mark_blank_rows, spread_over_rows, zero_blank_rows,
)
from hmmfast._kernels.families.gaussian cimport (
    CONSTANTS, MEANS, SCALES, Covariance, Diagonal, Full, Scratch, add_centred_moments,
    add_diagonal_moments, all_finite, component_densities, mix_components, read_features, share_out,
)
from hmmfast._kernels.family cimport ROW_TILE, Family, take_parameters
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.products cimport Factor, add_sums
from hmmfast._kernels.vec cimport (
    any_lane, equal, fill, mask, no_lanes, splat, total, vabs, vec, vmax, void_apart, where,
)


cdef enum:
    SPREADS = 3

cdef struct Gaps:
    bint any_partial
    vec* n_seen                 # a row
    vec* shift                  # the conditional mean, less the component's
    vec* column
    vec* spread                 # the lower triangle of the conditional covariance
    vec* spread_sum


cdef inline Gaps find_gaps(const Family* family, Scratch scratch, Py_ssize_t n_rows) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns, room = n_rows + ROW_TILE
    cdef vec* n_seen = scratch.components + room * family.n_states * family.n_components
    cdef vec* shift = n_seen + room
    return Gaps(
        mark_blank_rows(scratch.x, n_rows, n, n_seen), n_seen, shift, shift + n, shift + 2 * n,
        shift + 2 * n + n * n,
    )


cdef inline void_apart diagonal_marginals(
    const Family* family, const vec* x, Py_ssize_t n_rows, vec* out
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns, n_components = family.n_states * family.n_components
    cdef Py_ssize_t t, c, d, u
    cdef vec z, refund
    cdef vec squares[ROW_TILE]
    for t from 0 <= t < n_rows by ROW_TILE:
        for c in range(n_components):
            fill(squares, ROW_TILE, 0)
            for d in range(n):
                refund = splat(family.parameters[<int>SPREADS][c * n + d])
                for u in range(ROW_TILE):
                    z = x[(t + u) * n + d] - family.parameters[<int>MEANS][c * n + d]
                    z *= family.parameters[<int>SCALES][c * n + d]
                    squares[u] += where(is_seen(z), z * z, -refund)
            for u in range(ROW_TILE):
                out[(t + u) * n_components + c] = (
                    family.parameters[<int>CONSTANTS][c] - 0.5 * squares[u]
                )


cdef inline void_apart condition(
    const Family* family, Py_ssize_t c, const vec* x, Gaps gaps, vec* log_density
) noexcept nogil:
    """Condition component c on one feature of a row after another, as a Kalman filter would.

    The density is the product of the features' own, each given those before it. Without
    `log_density`, the features that have been passed are kept up to date instead.
    """
    cdef Py_ssize_t n = family.data.n_columns, d, i, j, first
    cdef const double* mean = family.parameters[<int>MEANS] + c * n
    cdef const double* covariance = family.parameters[<int>SPREADS] + c * n * n
    cdef double precision
    cdef vec variance, inverse, error, gain, squares = splat(0)
    cdef mask seen
    for i in range(n):
        gaps.shift[i] = splat(0)
        for j in range(i + 1):
            gaps.spread[i * n + j] = splat(covariance[i * n + j])
    for d in range(n):
        # Given fewer features, a variance is no less than given all: rounding must not say so.
        precision = family.parameters[<int>SCALES][(c * n + d) * n + d]
        precision *= precision
        variance, seen = vmax(gaps.spread[d * n + d], splat(1 / precision)), is_seen(x[d])
        inverse = where(seen, splat(1) / variance, splat(0))
        error = where(seen, x[d] - mean[d] - gaps.shift[d], splat(0))
        first = 0
        if log_density != NULL:
            first = d + 1
            squares += error * inverse * error
            squares += vlog(where(seen, variance, splat(0.5 / M_PI)) * precision)
        for i in range(first, n):
            gaps.column[i] = gaps.spread[max(i, d) * n + min(i, d)]
            if i <= d and not any_lane(~is_seen(x[i])):
                continue
            gain = gaps.column[i] * inverse
            gaps.shift[i] += gain * error
            for j in range(first, i + 1):
                gaps.spread[i * n + j] -= gain * gaps.column[j]
    if log_density != NULL:
        log_density[0] = vmax(
            family.parameters[<int>CONSTANTS][c] - 0.5 * squares, splat(-INFINITY)
        )


cdef inline void marginal_densities(
    Covariance* covariance, const Family* family, Scratch scratch, Gaps gaps, Py_ssize_t n_rows,
    vec* out
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns, width = family.n_states * family.n_components, t, c
    if Covariance is Diagonal and gaps.any_partial:
        diagonal_marginals(family, scratch.x, n_rows, out)
        return
    component_densities(covariance, family, scratch, n_rows, out)
    for t in range(n_rows if gaps.any_partial else 0):
        if is_partial(gaps.n_seen[t], n):
            for c in range(width):
                condition(family, c, scratch.x + t * n, gaps, out + t * width + c)


cdef inline bint evaluate_marginals(
    Covariance* covariance, const Family* family, const Window* window, vec* memory, vec* out
) noexcept nogil:
    cdef Scratch scratch = read_features(family, window, memory)
    cdef Py_ssize_t n_rows = window.n_rows, n_values = n_rows * family.data.n_columns, i
    cdef Gaps gaps = find_gaps(family, scratch, n_rows)
    cdef mask infinite = no_lanes()
    if family.n_components == 1:
        marginal_densities(covariance, family, scratch, gaps, n_rows, out)
    else:
        marginal_densities(covariance, family, scratch, gaps, n_rows, scratch.components)
        mix_components(family, scratch, n_rows, out)
    zero_blank_rows(out, gaps.n_seen, n_rows, family.n_states, out)
    if not gaps.any_partial:
        return all_finite(scratch.x, n_values)
    for i in range(n_values):
        infinite |= equal(vabs(scratch.x[i]), splat(INFINITY))
    return not any_lane(infinite)


cdef inline void add_observed_moments(
    const Family* family, const vec* x, Factor weights, Py_ssize_t n_rows, double* first
) noexcept nogil:
    """The first and second moments of each feature, and then the weight of its rows."""
    cdef Py_ssize_t n = family.data.n_columns, size = weights.n_columns * n, c, d, t
    cdef vec weight, centred, counts, sums, squares
    cdef mask seen
    for c in range(weights.n_columns):
        for d in range(n):
            counts = sums = squares = splat(0)
            for t in range(n_rows):
                centred = x[t * n + d] - family.parameters[<int>MEANS][c * n + d]
                seen = is_seen(centred)
                centred = where(seen, centred, splat(0))
                weight = where(seen, weights.rows[t * weights.n_columns + c], splat(0))
                counts += weight
                sums += weight * centred
                squares += weight * centred * centred
            first[c * n + d] += total(sums)
            first[size + c * n + d] += total(squares)
            first[2 * size + c * n + d] += total(counts)


cdef inline void add_expected_moments(
    const Family* family, Scratch scratch, Gaps gaps, Factor weights, Py_ssize_t n_rows,
    double* first, double* second
) noexcept nogil:
    """E[y y'] = E[y] E[y]' + Cov[y], for y = x - mean given the features that a row has."""
    cdef Py_ssize_t n = family.data.n_columns, c, t, i, j
    cdef const vec* x
    cdef vec weight, centred
    cdef double spread
    for c in range(weights.n_columns):
        fill(gaps.spread_sum, n * n if gaps.any_partial else 0, 0)
        for t in range(n_rows):
            x, weight = scratch.x + t * n, weights.rows[t * weights.n_columns + c]
            for i in range(n):
                centred = x[i] - family.parameters[<int>MEANS][c * n + i]
                scratch.centred[t * n + i], scratch.weighted[t * n + i] = centred, centred * weight
            if not (gaps.any_partial and is_partial(gaps.n_seen[t], n)):
                continue
            condition(family, c, x, gaps, NULL)
            for i in range(n):
                # Far from a component its weight is zero, and its conditional mean may overflow.
                centred = where(is_seen(x[i]), scratch.centred[t * n + i], gaps.shift[i])
                centred = where(equal(weight, splat(0)), splat(0), centred)
                scratch.centred[t * n + i], scratch.weighted[t * n + i] = centred, centred * weight
                for j in range(i + 1):
                    gaps.spread_sum[i * n + j] += where(
                        is_seen(x[i]) | is_seen(x[j]), splat(0), weight * gaps.spread[i * n + j]
                    )
        add_centred_moments(scratch, n, n_rows, first + c * n, second + c * n * n)
        for i in range(n if gaps.any_partial else 0):
            for j in range(i + 1):
                spread = total(gaps.spread_sum[i * n + j])
                second[(c * n + i) * n + j] += spread
                second[(c * n + j) * n + i] += spread if j < i else 0


cdef inline void collect_marginals(
    Covariance* covariance, const Family* family, const Window* window, vec* memory,
    const vec* posteriors, double* statistics
) noexcept nogil:
    cdef Scratch scratch = read_features(family, window, memory)
    cdef Py_ssize_t n_rows = window.n_rows, n = family.data.n_columns
    cdef Gaps gaps = find_gaps(family, scratch, n_rows)
    cdef Factor weights = Factor(scratch.components, family.n_states * family.n_components)
    cdef double* first = statistics + weights.n_columns
    cdef double* second = first + weights.n_columns * n
    if family.n_components > 1:
        marginal_densities(covariance, family, scratch, gaps, n_rows, scratch.components)
        posteriors = share_out(family, scratch, n_rows, posteriors)
    zero_blank_rows(posteriors, gaps.n_seen, n_rows, weights.n_columns, scratch.components)
    add_sums(weights, n_rows, statistics)
    if Covariance is Full:
        add_expected_moments(family, scratch, gaps, weights, n_rows, first, second)
    elif gaps.any_partial:
        add_observed_moments(family, scratch.x, weights, n_rows, first)
    else:
        add_diagonal_moments(family, scratch.x, weights, n_rows, first, second)
        add_to_each_feature(weights, n_rows, n, second + weights.n_columns * n)


cdef inline bint evaluate_diagonal_gaps(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    return evaluate_marginals(<Diagonal*>NULL, family, window, scratch, out)


cdef inline bint evaluate_full_gaps(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    return evaluate_marginals(<Full*>NULL, family, window, scratch, out)


cdef inline void collect_diagonal_gaps(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil:
    collect_marginals(<Diagonal*>NULL, family, window, scratch, posteriors, statistics)


cdef inline void collect_full_gaps(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil:
    collect_marginals(<Full*>NULL, family, window, scratch, posteriors, statistics)


cdef inline tuple allow_gaussian_gaps(Family* family, tuple parameters, tuple shapes):
    """Follows set_up_gaussian. One more parameter: the covariances, or log(2 pi variance).

    With variances there is one more statistic too: the weight of each feature's rows (K, C, D).
    """
    cdef Py_ssize_t n = family.data.n_columns
    cdef bint full = len(shapes[2]) == 4
    take_parameters(family, parameters, shapes + shapes[2:])
    family.evaluate = evaluate_full_gaps if full else evaluate_diagonal_gaps
    family.collect = collect_full_gaps if full else collect_diagonal_gaps
    family.scratch_per_row += 1 + (spread_over_rows(2 * n * (n + 1)) if full else 0)
    return shapes if full else shapes + shapes[2:]
