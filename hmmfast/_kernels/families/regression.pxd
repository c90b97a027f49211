# Gaussian regression: in each state, the residuals y - coefs x are Gaussian about zero.

from hmmfast._kernels.families.design cimport (
    Design, design_scratch, predict, read_design, weighted_regressors,
)
from hmmfast._kernels.families.gaps cimport mark_blank_rows, spread_over_rows, zero_blank_rows
from hmmfast._kernels.families.gaussian cimport CONSTANTS, SCALES, Full, Scratch
from hmmfast._kernels.families.gaussian_gaps cimport (
    SPREADS, Gaps, add_expected_moments, marginal_densities,
)
from hmmfast._kernels.family cimport ROW_TILE, Family, take_parameters
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.products cimport Factor, add_products
from hmmfast._kernels.vec cimport equal, splat, vec, where


cdef enum:
    COEFS = SPREADS + 1
    CENTRES

cdef struct Regression:
    Design design
    Scratch scratch             # whose x are one state's residuals
    Gaps gaps
    Family gaussian             # of that state


cdef inline void begin(
    Regression* work, const Family* family, const Window* window, vec* memory
) noexcept nogil:
    cdef Py_ssize_t n = family.n_components
    work.design = read_design(family, window, n, family.parameters[<int>CENTRES], memory)
    cdef Py_ssize_t room = work.design.room
    cdef vec* rest = work.design.rest
    work.scratch = Scratch(
        rest, rest + room * n, rest + 2 * room * n, rest + 3 * room * n, window.ahead
    )
    cdef vec* n_seen = work.scratch.components + room * (1 + work.design.x.n_columns)
    rest = n_seen + room
    work.gaps = Gaps(
        mark_blank_rows(work.design.y, window.n_rows, n, n_seen), n_seen, rest, rest + n,
        rest + 2 * n, rest + 2 * n + n * n,
    )
    work.gaussian = family[0]
    work.gaussian.data.n_columns, work.gaussian.n_states, work.gaussian.n_components = n, 1, 1


cdef inline void enter_state(Regression* work, const Family* family, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t n = family.n_components, i
    cdef vec* residuals = work.scratch.x
    predict(
        &work.design, family.parameters[<int>COEFS] + k * n * work.design.x.n_columns, n, residuals
    )
    for i in range(((work.design.n_rows + ROW_TILE - 1) & -ROW_TILE) * n):
        residuals[i] = work.design.y[i] - residuals[i]
    work.gaussian.parameters[<int>CONSTANTS] = family.parameters[<int>CONSTANTS] + k
    work.gaussian.parameters[<int>SCALES] = family.parameters[<int>SCALES] + k * n * n
    work.gaussian.parameters[<int>SPREADS] = family.parameters[<int>SPREADS] + k * n * n


cdef inline bint evaluate_regression(
    const Family* family, const Window* window, vec* memory, vec* out
) noexcept nogil:
    cdef Regression work
    cdef Py_ssize_t k, t
    begin(&work, family, window, memory)
    for k in range(family.n_states):
        enter_state(&work, family, k)
        marginal_densities(
            <Full*>NULL, &work.gaussian, work.scratch, work.gaps, window.n_rows,
            work.scratch.components,
        )
        for t in range(window.n_rows):
            out[t * family.n_states + k] = work.scratch.components[t]
    zero_blank_rows(out, work.gaps.n_seen, window.n_rows, family.n_states, out)
    return True


cdef inline void collect_regression(
    const Family* family, const Window* window, vec* memory, const vec* posteriors,
    double* statistics
) noexcept nogil:
    cdef Regression work
    begin(&work, family, window, memory)
    cdef Py_ssize_t n = family.n_components, size = work.design.x.n_columns, k, t
    cdef Py_ssize_t n_states = family.n_states, n_rows = window.n_rows
    cdef double* cross = statistics + n_states * size * size
    cdef double* first = cross + n_states * n * size
    cdef double* second = first + n_states * n
    cdef vec* weights = work.scratch.components
    for k in range(n_states):
        enter_state(&work, family, k)
        for t in range(n_rows):
            weights[t] = where(
                equal(work.gaps.n_seen[t], splat(0)), splat(0), posteriors[t * n_states + k]
            )
        add_expected_moments(
            &work.gaussian, work.scratch, work.gaps, Factor(weights, 1), n_rows, first + k * n,
            second + k * n * n,
        )
        add_products(
            Factor(work.scratch.weighted, n), work.design.x, n_rows, NULL, cross + k * n * size
        )
        add_products(
            weighted_regressors(&work.design, Factor(weights, 1), weights + work.design.room),
            work.design.x, n_rows, NULL, statistics + k * size * size,
        )


cdef inline tuple set_up_regression(Family* family, tuple parameters):
    """Parameters: constants (K), D zeros, scales and covariances (K, D, D) as for a Gaussian,
    coefs (K, D, F) and centres (F).

    With the residuals r, the statistics are the sums of x x' (K, F, F), r x' (K, D, F), r (K, D)
    and r r' (K, D, D).
    """
    cdef Py_ssize_t n_states = len(parameters[0]), n = len(parameters[1])
    cdef Py_ssize_t size = family.data.n_columns - n + 1
    square, coefs = (n_states, n, n), (n_states, n, size)
    take_parameters(family, parameters, ((n_states,), (n,), square, square, coefs, (size,)))
    family.evaluate, family.collect = evaluate_regression, collect_regression
    family.n_components = n
    family.scratch_per_row = (
        design_scratch(family) + 3 * n + size + 2 + spread_over_rows(2 * n * (n + 1))
    )
    family.cycles_per_row = n_states * (4 + (n + size) * (n + size) / 2)
    return ((n_states, size, size), coefs, (n_states, n), square)
