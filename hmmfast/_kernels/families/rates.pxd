# Continuous time: the log of expm(Q gap)[i, j], for the pair of states (j now, i before).
#
# With R = I + Q / speed and x = speed gap / 2^s below 1, the matrix is the sum over n of
# exp(-x) x^n / n! R^n, squared s times. The statistics are the slopes with respect to each R^n.

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.elementary cimport exponent_of, power_of_two, vexp, vlog
from hmmfast._kernels.families.gaps cimport spread_over_rows
from hmmfast._kernels.families.squaring cimport square
from hmmfast._kernels.family cimport Family, take_parameters
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.products cimport Factor, add_products
from hmmfast._kernels.vec cimport (
    any_lane, copy, fill, less, splat, vec, vmax, vmin, void_apart, where,
)


cdef enum:
    POWERS
    SIZES


cdef inline vec sum_series(
    const Family* family, vec gap, vec* weights, vec* matrix
) noexcept nogil:
    """Write the Poisson weights and the matrix for a part of the gap, and return s."""
    cdef Py_ssize_t size = family.n_states, n, i
    cdef vec x = vmin(gap * family.parameters[<int>SIZES][0], splat(1e300))
    cdef vec n_squarings = vmax(exponent_of(x) + 1.0, splat(0))
    x *= power_of_two(-n_squarings)
    fill(matrix, size, 0)
    for n in range(family.n_components):
        weights[n] = weights[n - 1] * x * (1.0 / n) if n else vexp(-x)
        for i in range(size):
            matrix[i] += weights[n] * family.parameters[<int>POWERS][n * size + i]
    return n_squarings


cdef inline void_apart square_up(
    vec* matrix, vec* slopes, Py_ssize_t n, vec n_squarings, vec* spare
) noexcept nogil:
    while any_lane(less(splat(0), n_squarings)):
        square(matrix, slopes, n, less(splat(0), n_squarings), spare)
        n_squarings -= 1.0


cdef inline bint evaluate_rates(
    const Family* family, const Window* window, vec* gaps, vec* out
) noexcept nogil:
    cdef Py_ssize_t size = family.n_states, n = <Py_ssize_t>family.parameters[<int>SIZES][1], t, i
    cdef vec* matrix = gaps + window.n_rows
    read_lanes(&family.data, window, matrix, gaps)
    for t in range(window.n_rows):
        square_up(
            matrix, NULL, n, sum_series(family, gaps[t], matrix + size, matrix), matrix + size
        )
        for i in range(size):
            out[t * size + i % n * n + i // n] = vlog(matrix[i])
    return True


cdef inline void collect_rates(
    const Family* family, const Window* window, vec* gaps, const vec* posteriors,
    double* statistics
) noexcept nogil:
    cdef Py_ssize_t size = family.n_states, n = <Py_ssize_t>family.parameters[<int>SIZES][1], t, i
    cdef Py_ssize_t n_terms = family.n_components
    cdef vec* weights = gaps + window.n_rows
    cdef vec* slopes = weights + window.n_rows * n_terms
    cdef vec* part = slopes + window.n_rows * size
    cdef vec* whole = part + size
    cdef vec n_squarings
    read_lanes(&family.data, window, weights, gaps)
    for t in range(window.n_rows):
        n_squarings = sum_series(family, gaps[t], weights + t * n_terms, part)
        copy(whole, part, size)
        square_up(whole, NULL, n, n_squarings, whole + size)
        for i in range(size):
            slopes[t * size + i] = where(
                less(splat(1e-290), whole[i]),
                posteriors[t * size + i % n * n + i // n] / whole[i], splat(0),
            )
        square_up(part, slopes + t * size, n, n_squarings, whole)
    add_products(Factor(weights, n_terms), Factor(slopes, size), window.n_rows, NULL, statistics)


cdef inline tuple set_up_rates(Family* family, tuple parameters):
    """Parameters: the powers of R (N, K, K); and the speed and K. Statistics: (N, K, K)."""
    cdef Py_ssize_t n_terms = len(parameters[0]), n = len(parameters[0][0])
    take_parameters(family, parameters, ((n_terms, n, n), (2,)))
    family.evaluate, family.collect = evaluate_rates, collect_rates
    family.n_states, family.n_components = n * n, n_terms
    family.scratch_per_row = 2 + n_terms + n * n + spread_over_rows(3 * n * n + n_terms)
    family.cycles_per_row = n * n * (20 + n_terms + 4 * n)
    return ((n_terms, n, n),)
