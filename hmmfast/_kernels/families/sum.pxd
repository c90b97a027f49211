# Independent columns, or factors of one density: the logs of several terms add.

from hmmfast._kernels.family cimport ROW_TILE, Family
from hmmfast._kernels.packs cimport Window
from hmmfast._kernels.vec cimport vec


cdef inline bint evaluate_sum(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    cdef vec* own_scratch = scratch + (window.n_rows + ROW_TILE) * family.n_states
    cdef const Family* term
    cdef Py_ssize_t i, j
    for i in range(family.n_terms):
        term = family.terms + i
        if not term.evaluate(term, window, own_scratch, scratch if i else out):
            return False
        if i > 0:
            for j in range(window.n_rows * family.n_states):
                out[j] += scratch[j]
    return True


cdef inline void collect_sum(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil:
    cdef const Family* term
    cdef Py_ssize_t i
    for i in range(family.n_terms):
        term = family.terms + i
        term.collect(term, window, scratch, posteriors, statistics + term.first_statistic)


cdef inline void set_up_sum(Family* family, Family* terms, Py_ssize_t n_terms) noexcept:
    cdef Py_ssize_t i
    family.evaluate, family.collect = evaluate_sum, collect_sum
    family.terms, family.n_terms, family.n_states = terms, n_terms, terms[0].n_states
    for i in range(n_terms):
        family.scratch_per_row = max(
            family.scratch_per_row, terms[i].scratch_per_row + family.n_states
        )
        family.cycles_per_row += terms[i].cycles_per_row
        if terms[i].functions != NULL:
            family.functions = terms[i].functions
