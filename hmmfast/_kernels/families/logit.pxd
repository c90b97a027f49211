# Multinomial logits: in state k, outcome s has odds exp(coefs[k, s] . x).
#
# For symbols, the response is the outcome. For moves, the outcome is the next state, and the term
# is over the pairs (j now, i before). Their response is 1, or 0 in a sequence's first row. No move
# leads into that row, but it may have the stationary distribution of its matrix.

from libc.math cimport INFINITY

from hmmfast._kernels.elementary cimport vexp, vlog
from hmmfast._kernels.families.design cimport (
    Design, design_scratch, predict, read_design, weighted_regressors,
)
from hmmfast._kernels.families.gaps cimport spread_over_rows
from hmmfast._kernels.families.squaring cimport square
from hmmfast._kernels.families.student cimport log_one_plus
from hmmfast._kernels.family cimport Family, take_parameters
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.products cimport Factor, add_products
from hmmfast._kernels.vec cimport (
    any_lane, copy, equal, fill, less, mask, no_lanes, splat, vabs, vec, vmax, void_apart, where,
)


cdef enum:
    COEFS
    CENTRES
    SIZES

# In the order of USES in _parts/logits.py.
cdef enum Use:
    SYMBOLS
    MOVES
    STATIONARY_MOVES

cdef struct Logits:
    Design design
    Use use
    Py_ssize_t n_groups
    Py_ssize_t n_outcomes
    vec* logs                   # (rows, states, outcomes)
    vec* probs
    vec* rest


cdef inline void_apart begin(
    Logits* work, const Family* family, const Window* window, vec* memory
) noexcept nogil:
    cdef Py_ssize_t n = family.n_components, n_groups, i, s
    cdef vec* logs
    cdef vec* probs
    cdef vec top, others
    cdef mask passed
    work.design = read_design(family, window, 1, family.parameters[<int>CENTRES], memory)
    work.use = <Use><int>family.parameters[<int>SIZES][0]
    work.n_groups = n_groups = family.n_states if work.use == SYMBOLS else n
    work.n_outcomes, work.logs = n, work.design.rest
    work.probs = work.logs + work.design.room * n_groups * n
    work.rest = work.probs + work.design.room * n_groups * n
    predict(&work.design, family.parameters[<int>COEFS], n_groups * n, work.logs)
    for i in range(window.n_rows * n_groups):
        logs, probs = work.logs + i * n, work.probs + i * n
        top, others, passed = logs[0], splat(0), no_lanes()
        for s in range(1, n):
            top = vmax(logs[s], top)
        for s in range(n):  # the first largest is left out of the sum, to keep the others' digits
            logs[s] -= top
            probs[s] = vexp(logs[s])
            others += where(passed | less(logs[s], splat(0)), probs[s], splat(0))
            passed |= equal(logs[s], splat(0))
        top, others = log_one_plus(others), splat(1) / (1.0 + others)
        for s in range(n):
            logs[s] -= top
            probs[s] *= others


cdef inline mask stationary_lanes(const Logits* work, Py_ssize_t t) noexcept nogil:
    return equal(work.design.y[t], splat(0)) if work.use == STATIONARY_MOVES else no_lanes()


cdef inline void_apart settle(
    const vec* probs, Py_ssize_t n, mask chosen, vec* matrix, vec* slopes
) noexcept nogil:
    """Square until all rows are the stationary distribution. `matrix` has room for two."""
    cdef Py_ssize_t i, j, _
    cdef mask differs
    cdef vec level
    copy(matrix, probs, n * n)
    for _ in range(1100):
        differs = no_lanes()
        for i in range(n, n * n):
            differs |= less(1e-14 * matrix[i % n], vabs(matrix[i] - matrix[i % n]))
        square(matrix, slopes, n, chosen, matrix + n * n)
        for i in range(n if slopes else 0):  # a constant in a row has no effect, but would double
            level = splat(0)
            for j in range(n):
                level += slopes[i * n + j] * matrix[i * n + j]
            for j in range(n):
                slopes[i * n + j] -= level
        chosen &= differs
        if not any_lane(chosen):
            return


cdef inline bint evaluate_logit(
    const Family* family, const Window* window, vec* memory, vec* out
) noexcept nogil:
    cdef Logits work
    begin(&work, family, window, memory)
    cdef Py_ssize_t n = work.n_outcomes, t, k, s
    cdef const vec* logs
    cdef vec* row
    cdef vec y
    cdef mask first
    for t in range(window.n_rows):
        logs, row = work.logs + t * work.n_groups * n, out + t * family.n_states
        y = work.design.y[t]
        fill(row, family.n_states, 0)
        for k in range(work.n_groups):
            for s in range(n):
                if work.use == SYMBOLS:
                    row[k] = where(equal(y, splat(s)), logs[k * n + s], row[k])
                else:
                    row[s * n + k] = where(equal(y, splat(1)), logs[k * n + s], splat(0))
        first = stationary_lanes(&work, t)
        if any_lane(first):
            settle(work.probs + t * n * n, n, first, work.rest, NULL)
            for s in range(n * n):
                row[s] = where(first, vlog(work.rest[s // n]), row[s])
        for k in range(family.n_states):  # overflow may have left a NaN, which vmax drops
            row[k] = vmax(row[k], splat(-INFINITY))
    return True


cdef inline void add_start_scores(
    const Logits* work, Py_ssize_t t, const vec* posteriors, mask first, vec* scores
) noexcept nogil:
    """The slopes of the stationary distribution's expected log, with respect to the logits."""
    cdef Py_ssize_t n = work.n_outcomes, i, j
    cdef const vec* probs = work.probs + t * n * n
    cdef vec* slopes = work.rest + 2 * n * n
    cdef vec level
    settle(probs, n, first, work.rest, NULL)
    fill(slopes, n * n, 0)
    for j in range(n):
        slopes[j] = where(
            first & less(splat(1e-290), work.rest[j]), posteriors[j * n + j] / work.rest[j],
            splat(0),
        )
    settle(probs, n, first, work.rest, slopes)
    for i in range(n):
        level = splat(0)
        for j in range(n):
            level += slopes[i * n + j] * probs[i * n + j]
        for j in range(n):
            scores[i * n + j] += probs[i * n + j] * (slopes[i * n + j] - level)


cdef inline void collect_logit(
    const Family* family, const Window* window, vec* memory, const vec* posteriors,
    double* statistics
) noexcept nogil:
    cdef Logits work
    begin(&work, family, window, memory)
    cdef Py_ssize_t n = work.n_outcomes, width = work.n_groups * n, size = work.design.x.n_columns
    cdef Py_ssize_t n_rows = window.n_rows, t, k, s
    cdef vec* scores = work.logs
    cdef vec* visits = work.rest + 3 * n * n
    cdef vec* column = visits + n_rows * work.n_groups
    cdef const vec* gamma
    cdef vec y, count
    for t in range(n_rows):
        gamma, y = posteriors + t * family.n_states, work.design.y[t]
        for k in range(work.n_groups):
            count = splat(0)
            for s in range(n):
                scores[t * width + k * n + s] = (
                    where(equal(y, splat(s)), gamma[k], splat(0)) if work.use == SYMBOLS
                    else where(equal(y, splat(1)), gamma[s * n + k], splat(0))
                )
                count += scores[t * width + k * n + s]
            visits[t * work.n_groups + k] = count
            for s in range(k * n, (k + 1) * n):
                scores[t * width + s] -= count * work.probs[t * width + s]
        if any_lane(stationary_lanes(&work, t)):
            add_start_scores(&work, t, gamma, stationary_lanes(&work, t), scores + t * width)
    add_products(Factor(scores, width), work.design.x, n_rows, NULL, statistics)

    cdef double* own = statistics + width * size
    cdef double* mixed = own + width * size * size
    cdef Factor plain, weighted
    for k in range(work.n_groups):
        for t in range(n_rows):
            copy(column + t * n, work.probs + t * width + k * n, n)
        plain = weighted_regressors(&work.design, Factor(column, n), column + n_rows * n)
        for t in range(n_rows * n):
            column[t] *= visits[t // n * work.n_groups + k]
        weighted = weighted_regressors(
            &work.design, Factor(column, n), column + n_rows * n * (1 + size)
        )
        add_products(weighted, work.design.x, n_rows, NULL, own + k * n * size * size)
        add_products(weighted, plain, n_rows, NULL, mixed + k * n * size * n * size)


cdef inline tuple set_up_logit(Family* family, tuple parameters):
    """Parameters: coefs (K, S, F), centres (F), and the use.

    The statistics are the gradient (K, S, F), and the sums of p_s x x' (K, S, F, F) and of
    p_s p_r x x' (K, S, F, S, F), whose difference is the information.
    """
    cdef Py_ssize_t n_groups = len(parameters[0]), size = family.data.n_columns
    cdef bint is_of_moves = parameters[2][0] != <int>SYMBOLS
    cdef Py_ssize_t n = n_groups if is_of_moves else len(parameters[0][0])
    take_parameters(family, parameters, ((n_groups, n, size), (size,), (1,)))
    family.evaluate, family.collect, family.n_components = evaluate_logit, collect_logit, n
    family.n_states = n * n if is_of_moves else n_groups
    family.scratch_per_row = (
        design_scratch(family) + n_groups * (2 * n + 1) + n * (1 + 2 * size)
        + spread_over_rows(3 * n * n)
    )
    family.cycles_per_row = n_groups * n * (20 + size * size * n / 2)
    return ((n_groups, n, size), (n_groups, n, size, size), (n_groups, n, size, n, size))
