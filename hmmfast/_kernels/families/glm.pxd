# Generalised linear models: log P(y given k) depends on the regressors through eta = coefs[k] . x.
#
# A row has three responses: y, the trials or log y, and the part of the density that is the same
# in all states. The statistics are differences of the density between nearby parameters, the
# points of a stencil, from which Newton's method takes its derivatives.

from libc.math cimport INFINITY

from hmmfast._kernels.elementary cimport vexp, vlog
from hmmfast._kernels.families.design cimport (
    Design, design_scratch, predict, read_design, weighted_regressors,
)
from hmmfast._kernels.families.gaps cimport is_seen
from hmmfast._kernels.families.student cimport log_one_plus
from hmmfast._kernels.family cimport Family, take_parameters
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.products cimport Factor, add_products
from hmmfast._kernels.vec cimport (
    any_lane, equal, less, splat, vabs, vec, vmax, vmin, void_apart, where,
)


cdef enum:
    COEFS
    POINTS
    CENTRES
    KIND

cdef enum:
    N_RESPONSES = 3
    POINT_SIZE = 4              # a shift of eta, and three constants of the kind

# In the order of KERNELS in emissions/_glm.py.
cdef enum Kind:
    POISSON
    BINOMIAL
    NEGATIVE_BINOMIAL           # size, log size
    GAMMA                       # log sd
    STUDENT                     # 1 / width, power, constant


cdef inline vec softplus(vec x) noexcept nogil:
    """log(1 + e^x)."""
    return vmax(x, splat(0)) + log_one_plus(vexp(-vabs(x)))


cdef inline vec bounded_exp(vec x) noexcept nogil:
    return vexp(vmin(vmax(x, splat(-300)), splat(300)))


cdef inline vec stirling_error(vec x) noexcept nogil:
    """log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2. The series is taken from 10 on."""
    cdef vec small = vmin(x, splat(10)), far = where(less(x, splat(10)), x + 10.0, x)
    cdef vec square = splat(1) / (far * far), product = small
    cdef vec series = square * (1.0 / 156) - 691.0 / 360360
    cdef Py_ssize_t i
    series = ((series * square + 1.0 / 1188) * square - 1.0 / 1680) * square + 1.0 / 1260
    series = ((series * square - 1.0 / 360) * square + 1.0 / 12) / far
    if not any_lane(less(x, splat(10))):
        return series
    for i in range(1, 10):
        product *= small + <double>i
    return series + where(
        less(x, splat(10)),
        (small + 9.5) * vlog(small + 10.0) - 10.0 - (small - 0.5) * vlog(small) - vlog(product),
        splat(0),
    )


cdef inline vec log_density(Kind kind, const vec* row, vec eta, const double* c) noexcept nogil:
    cdef vec y = row[0], z, shape
    if kind == POISSON:
        return y * eta - vexp(vmin(eta, splat(600)))
    if kind == BINOMIAL:
        z = log_one_plus(vexp(-vabs(eta)))
        return -(row[1] * z + y * vmax(-eta, splat(0)) + (row[1] - y) * vmax(eta, splat(0)))
    if kind == NEGATIVE_BINOMIAL:
        shape = y + c[0]
        z = (shape - 0.5) * log_one_plus(y / splat(c[0])) - y
        z += stirling_error(shape) - stirling_error(splat(c[0]))
        return z + y * eta - shape * softplus(eta - c[1])
    if kind == GAMMA:
        shape, z = bounded_exp(2.0 * (eta - c[0])), row[1] - eta
        return shape * (z + 1.0 - bounded_exp(z)) + (eta - c[0]) - stirling_error(shape)
    z = (y - eta) * c[0]
    return c[2] - c[1] * log_one_plus(vmin(z * z, splat(1e307)))


cdef inline void_apart write_densities(
    const Family* family, const Design* design, const vec* eta, const double* point, vec* out,
    Py_ssize_t stride
) noexcept nogil:
    cdef Kind kind = <Kind><int>family.parameters[<int>KIND][0]
    cdef Py_ssize_t t
    for t in range(design.n_rows):
        out[t * stride] = log_density(
            kind, design.y + t * N_RESPONSES, eta[t] + point[0], point + 1
        )


cdef inline bint evaluate_glm(
    const Family* family, const Window* window, vec* memory, vec* out
) noexcept nogil:
    cdef Design design = read_design(
        family, window, N_RESPONSES, family.parameters[<int>CENTRES], memory
    )
    cdef Py_ssize_t n = family.n_states, k, t
    cdef const vec* row
    for k in range(n):
        predict(&design, family.parameters[<int>COEFS] + k * design.x.n_columns, 1, design.rest)
        write_densities(
            family, &design, design.rest,
            family.parameters[<int>POINTS] + k * family.n_components * POINT_SIZE, out + k, n,
        )
        for t in range(window.n_rows):
            row = design.y + t * N_RESPONSES
            out[t * n + k] = where(
                is_seen(row[0]), vmax(out[t * n + k] + row[2], splat(-INFINITY)), splat(0)
            )
    return True


cdef inline void collect_glm(
    const Family* family, const Window* window, vec* memory, const vec* posteriors,
    double* statistics
) noexcept nogil:
    cdef Design design = read_design(
        family, window, N_RESPONSES, family.parameters[<int>CENTRES], memory
    )
    cdef Py_ssize_t n = family.n_components, size = design.x.n_columns, k, p, t
    cdef vec* eta = design.rest
    cdef vec* gains = eta + design.room
    cdef vec* bends = eta
    cdef vec* row
    cdef vec weight
    for k in range(family.n_states):
        predict(&design, family.parameters[<int>COEFS] + k * size, 1, eta)
        for p in range(n):
            write_densities(
                family, &design, eta, family.parameters[<int>POINTS] + (k * n + p) * POINT_SIZE,
                gains + p, n,
            )
        for t in range(window.n_rows):
            row, weight = gains + t * n, posteriors[t * family.n_states + k]
            weight = where(is_seen(design.y[t * N_RESPONSES]), weight, splat(0))
            for p in range(1, n):
                row[p] = where(equal(weight, splat(0)), splat(0), weight * (row[p] - row[0]))
            row[0], bends[t] = weight, row[1] + row[n // 2 + 1]
        add_products(Factor(gains, n), design.x, window.n_rows, NULL, statistics + k * n * size)
        add_products(
            weighted_regressors(&design, Factor(bends, 1), gains), design.x, window.n_rows, NULL,
            statistics + (family.n_states * n + k * size) * size,
        )


cdef inline tuple set_up_glm(Family* family, tuple parameters):
    """Parameters: coefs (K, F), points (K, P, 4), centres (F), and the kind.

    Point 0 is the model itself, and points 1 and P // 2 + 1 move eta up and down. The statistics
    are the sums of x times 1 and each other point's gain (K, P, F), and of x x' times the two
    gains in eta (K, F, F).
    """
    cdef Py_ssize_t n_states = len(parameters[0]), n = len(parameters[1][0])
    cdef Py_ssize_t size = family.data.n_columns - N_RESPONSES + 1
    take_parameters(
        family, parameters, ((n_states, size), (n_states, max(n, 3), POINT_SIZE), (size,), (1,))
    )
    family.evaluate, family.collect, family.n_components = evaluate_glm, collect_glm, n
    family.scratch_per_row = design_scratch(family) + 1 + max(n, size)
    family.cycles_per_row = n_states * (40 * n + size * size)
    return ((n_states, n, size), (n_states, size, size))
