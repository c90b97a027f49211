# Mixtures of Gaussians, with diagonal or full covariances. A plain Gaussian has one component.
#
#   log density of a component = constant - |scale (x - mean)|^2 / 2
#
# Both the density and the statistics work on x - mean, so data far from zero lose no digits.

from libc.math cimport INFINITY

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.elementary cimport vexp, vlog
from hmmfast._kernels.family cimport ROW_TILE, Family, take_parameters
from hmmfast._kernels.lookahead cimport Lookahead, fetch
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.products cimport Factor, add_products, add_sums
from hmmfast._kernels.vec cimport (
    any_lane, equal, fill, splat, total, vec, vmax, vmin, void_apart, void_inlined,
)


cdef enum:
    CONSTANTS
    MEANS
    SCALES

cdef struct Diagonal:
    char tag
cdef struct Full:
    char tag

ctypedef fused Covariance:
    Diagonal
    Full

cdef struct Scratch:
    vec* x
    vec* centred
    vec* weighted
    vec* components
    Lookahead* ahead


cdef inline Scratch read_features(
    const Family* family, const Window* window, vec* memory
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns, size = (window.n_rows + ROW_TILE) * n
    cdef Scratch scratch = Scratch(
        memory, memory + size, memory + 2 * size, memory + 3 * size, window.ahead
    )
    read_lanes(&family.data, window, scratch.centred, scratch.x)
    fill(scratch.x + window.n_rows * n, (-window.n_rows & (ROW_TILE - 1)) * n, 0)
    return scratch


cdef inline bint all_finite(const vec* block, Py_ssize_t n) noexcept nogil:
    cdef vec zeros[ROW_TILE]
    cdef Py_ssize_t i, u
    fill(zeros, ROW_TILE, 0)
    for i from 0 <= i < n by ROW_TILE:
        for u in range(ROW_TILE):
            zeros[u] += block[i + u] * 0.0
    return not any_lane(~equal(zeros[0] + zeros[1] + zeros[2] + zeros[3], splat(0)))


cdef inline void_inlined densities_in(
    Covariance* covariance, const Family* family, Py_ssize_t n, Scratch scratch, Py_ssize_t n_rows,
    vec* out
) noexcept nogil:
    cdef Py_ssize_t n_components = family.n_states * family.n_components
    cdef const double* constants = family.parameters[<int>CONSTANTS]
    cdef const double* mean
    cdef const double* scale
    cdef const vec* x
    cdef Py_ssize_t t, c, d, e, u
    cdef Py_ssize_t a_component = 4 * ROW_TILE * n // n_components + 1  # half the next block in all
    cdef vec z[ROW_TILE]
    cdef vec squares[ROW_TILE]
    for t from 0 <= t < n_rows by ROW_TILE:
        x = scratch.x + t * n
        mean, scale = family.parameters[<int>MEANS], family.parameters[<int>SCALES]
        for c in range(n_components):
            if n > 1:
                fetch(scratch.ahead, a_component)
            fill(squares, ROW_TILE, 0)
            for d in range(n):
                for u in range(ROW_TILE):
                    z[u] = x[u * n + d] - mean[d]
                    if Covariance is Full:
                        scratch.centred[d * ROW_TILE + u] = z[u]
                    z[u] *= scale[d]
                if Covariance is Full:
                    for e in range(d):
                        for u in range(ROW_TILE):
                            z[u] += scratch.centred[e * ROW_TILE + u] * scale[e]
                    scale += n
                for u in range(ROW_TILE):
                    squares[u] += z[u] * z[u]
            for u in range(ROW_TILE):
                # Overflow may have left a NaN, which vmax drops.
                out[(t + u) * n_components + c] = vmax(
                    constants[c] - 0.5 * squares[u], splat(-INFINITY)
                )
            mean += n
            if Covariance is Diagonal:
                scale += n


cdef inline void_apart component_densities(
    Covariance* covariance, const Family* family, Scratch scratch, Py_ssize_t n_rows, vec* out
) noexcept nogil:
    if family.data.n_columns == 1:  # compiled apart, with no loop over the features
        densities_in(<Diagonal*>NULL, family, 1, scratch, n_rows, out)
    else:
        densities_in(covariance, family, family.data.n_columns, scratch, n_rows, out)


cdef inline vec to_shares(vec* components, Py_ssize_t n, vec* largest) noexcept nogil:
    """Turn n log densities into densities relative to the largest, and return their sum."""
    cdef vec shares = splat(0)
    cdef Py_ssize_t c
    largest[0] = components[0]
    for c in range(1, n):
        largest[0] = vmax(components[c], largest[0])
    for c in range(n):
        components[c] = vexp(components[c] - largest[0])
        shares += components[c]
    return shares


cdef inline void mix_components(
    const Family* family, Scratch scratch, Py_ssize_t n_rows, vec* out
) noexcept nogil:
    """The states' log densities, from their components'."""
    cdef Py_ssize_t n = family.n_components, i
    cdef vec largest
    for i in range(n_rows * family.n_states):
        out[i] = vlog(to_shares(scratch.components + i * n, n, &largest))
        out[i] += largest


cdef inline bint evaluate_gaussians(
    Covariance* covariance, const Family* family, const Window* window, vec* memory, vec* out
) noexcept nogil:
    cdef Scratch scratch = read_features(family, window, memory)
    cdef Py_ssize_t n = family.n_components, t
    component_densities(
        covariance, family, scratch, window.n_rows, out if n == 1 else scratch.components
    )
    if n > 1:
        mix_components(family, scratch, window.n_rows, out)
    # A feature that is not finite leaves every state impossible, which is quicker to look for.
    cdef vec least = splat(0)
    for t in range(window.n_rows):
        least = vmin(out[t * family.n_states], least)
    return (
        not any_lane(equal(least, splat(-INFINITY)))
        or all_finite(scratch.x, window.n_rows * family.data.n_columns)
    )


cdef inline const vec* share_out(
    const Family* family, Scratch scratch, Py_ssize_t n_rows, const vec* posteriors
) noexcept nogil:
    """Turn the components' log densities into P(state and component, given all observations)."""
    cdef Py_ssize_t n = family.n_components, i, c
    cdef vec largest, factor
    for i in range(n_rows * family.n_states):
        # The shares sum to at least 1, unless the state is impossible and they are all zero.
        factor = posteriors[i] / vmax(to_shares(scratch.components + i * n, n, &largest), splat(1))
        for c in range(n):
            scratch.components[i * n + c] *= factor
    return scratch.components


cdef inline void add_diagonal_moments(
    const Family* family, const vec* x, Factor weights, Py_ssize_t n_rows, double* first,
    double* second
) noexcept nogil:
    # Four pairs of a component and a feature run side by side. A few features at a time meet every
    # component, so that they stay in cache.
    cdef Py_ssize_t n = family.data.n_columns, n_pairs = weights.n_columns * n, c = 0, d = 0
    cdef Py_ssize_t pair, t, u
    cdef Py_ssize_t place[4]
    cdef const vec* weight[4]
    cdef const vec* feature[4]
    cdef vec centred, weighted
    cdef vec mean[4]
    cdef vec sums[4]
    cdef vec squares[4]
    for pair in range(0, n_pairs, 4):
        for u in range(4):
            weight[u], feature[u], place[u] = weights.rows + c, x + d, c * n + d
            mean[u] = splat(family.parameters[<int>MEANS][place[u]])
            sums[u] = squares[u] = splat(0)
            if d + 1 < n and d % 4 < 3:
                d += 1
            elif c + 1 < weights.n_columns:
                c, d = c + 1, d - d % 4
            elif d + 1 < n:
                c, d = 0, d + 1
        for t in range(n_rows):
            for u in range(4):
                centred = feature[u][t * n] - mean[u]
                weighted = weight[u][t * weights.n_columns] * centred
                sums[u] += weighted
                squares[u] += weighted * centred
        for u in range(4):
            if pair + u < n_pairs:
                first[place[u]] += total(sums[u])
                second[place[u]] += total(squares[u])


cdef inline void add_centred_moments(
    Scratch scratch, Py_ssize_t n, Py_ssize_t n_rows, double* first, double* second
) noexcept nogil:
    add_sums(Factor(scratch.weighted, n), n_rows, first)
    add_products(Factor(scratch.weighted, n), Factor(scratch.centred, n), n_rows, NULL, second)


cdef inline void add_full_moments(
    const Family* family, Scratch scratch, Factor weights, Py_ssize_t n_rows, double* first,
    double* second
) noexcept nogil:
    cdef Py_ssize_t n = family.data.n_columns, c, t, d
    cdef const double* mean
    cdef vec centred, weight
    for c in range(weights.n_columns):
        mean = family.parameters[<int>MEANS] + c * n
        for t in range(n_rows):
            weight = weights.rows[t * weights.n_columns + c]
            for d in range(n):
                centred = scratch.x[t * n + d] - mean[d]
                scratch.centred[t * n + d] = centred
                scratch.weighted[t * n + d] = centred * weight
        add_centred_moments(scratch, n, n_rows, first + c * n, second + c * n * n)


cdef inline void collect_gaussians(
    Covariance* covariance, const Family* family, const Window* window, vec* memory,
    const vec* posteriors, double* statistics
) noexcept nogil:
    cdef Scratch scratch = read_features(family, window, memory)
    if family.n_components > 1:
        component_densities(covariance, family, scratch, window.n_rows, scratch.components)
        posteriors = share_out(family, scratch, window.n_rows, posteriors)
    cdef Factor weights = Factor(posteriors, family.n_states * family.n_components)
    cdef double* first = statistics + weights.n_columns
    cdef double* second = first + weights.n_columns * family.data.n_columns
    add_sums(weights, window.n_rows, statistics)
    if Covariance is Full:
        add_full_moments(family, scratch, weights, window.n_rows, first, second)
    else:
        add_diagonal_moments(family, scratch.x, weights, window.n_rows, first, second)


cdef inline bint evaluate_diagonal(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    return evaluate_gaussians(<Diagonal*>NULL, family, window, scratch, out)


cdef inline bint evaluate_full(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    return evaluate_gaussians(<Full*>NULL, family, window, scratch, out)


cdef inline void collect_diagonal(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil:
    collect_gaussians(<Diagonal*>NULL, family, window, scratch, posteriors, statistics)


cdef inline void collect_full(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil:
    collect_gaussians(<Full*>NULL, family, window, scratch, posteriors, statistics)


cdef inline tuple set_up_gaussian(Family* family, tuple parameters, bint full):
    """Parameters: constants (K, C), means (K, C, D), and scales (K, C, D) or (K, C, D, D).

    A scale is 1 / sigma, or the inverse of the lower Cholesky factor. The statistics have the same
    three shapes: the moments of order 0, 1 and 2 about the means.
    """
    cdef Py_ssize_t n_states, n_components, n = family.data.n_columns
    n_states, n_components = parameters[0].shape
    shapes = (
        (n_states, n_components),
        (n_states, n_components, n),
        (n_states, n_components) + (n,) * (2 if full else 1),
    )
    take_parameters(family, parameters, shapes)
    if n_components == 0:
        raise ValueError("a mixture needs at least one component")
    family.evaluate = evaluate_full if full else evaluate_diagonal
    family.collect = collect_full if full else collect_diagonal
    family.n_components = n_components
    family.scratch_per_row = 3 * n + n_states * n_components
    family.cycles_per_row = 2 * n + n_states * n_components * (
        (n * n / 2 if full else 0) + n + (12 if n_components > 1 else 2)
    )
    return shapes
