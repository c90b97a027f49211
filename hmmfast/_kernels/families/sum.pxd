# Independent columns, or factors of one density: the logs of several terms add.
#
# A term may have fewer states than the sum. Each then stands for a group of adjacent ones.

from hmmfast._kernels.family cimport ROW_TILE, Family
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.products cimport fold
from hmmfast._kernels.vec cimport fill, vec


cdef inline bint evaluate_sum(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    cdef vec* own_scratch = scratch + (window.n_rows + ROW_TILE) * family.n_states
    cdef const Family* term
    cdef Py_ssize_t group, i, j, u
    for i in range(family.n_terms):
        term = family.terms + i
        group = family.n_states // term.n_states
        if not term.evaluate(term, window, own_scratch, scratch if i or group > 1 else out):
            return False
        if group > 1:
            fill(out, 0 if i else window.n_rows * family.n_states, 0)
            for j in range(window.n_rows * term.n_states):
                for u in range(group):
                    out[j * group + u] += scratch[j]
        elif i > 0:
            for j in range(window.n_rows * family.n_states):
                out[j] += scratch[j]
    return True


cdef inline void collect_sum(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil:
    cdef vec* own_scratch = scratch + window.n_rows * family.n_states
    cdef const Family* term
    cdef Py_ssize_t i
    for i in range(family.n_terms):
        term = family.terms + i
        term.collect(
            term, window, own_scratch,
            fold(posteriors, window.n_rows, family.n_states, term.n_states, scratch),
            statistics + term.first_statistic,
        )


cdef inline int set_up_sum(Family* family, Family* terms, Py_ssize_t n_terms) except -1:
    cdef Py_ssize_t i
    family.evaluate, family.collect = evaluate_sum, collect_sum
    family.terms, family.n_terms = terms, n_terms
    for i in range(n_terms):
        family.n_states = max(family.n_states, terms[i].n_states)
    for i in range(n_terms):
        if terms[i].n_states == 0 or family.n_states % terms[i].n_states:
            raise ValueError("the states of each term must divide those of the sum")
        family.scratch_per_row = max(
            family.scratch_per_row, terms[i].scratch_per_row + family.n_states
        )
        family.cycles_per_row += terms[i].cycles_per_row
        if terms[i].functions != NULL:
            family.functions = terms[i].functions
    return 0
