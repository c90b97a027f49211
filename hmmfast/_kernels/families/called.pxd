# A family written in Python, called back for each block, on the calling thread.
#
# It is shown the block by lanes, as (rows, columns, lanes) arrays in which padding is NaN. It keeps
# any error to itself, and raises it when the engine asks why it refused a block.

cimport numpy as cnp
from libc.math cimport NAN

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.family cimport Family
from hmmfast._kernels.packs cimport Window, is_real
from hmmfast._kernels.vec cimport LANES, splat, vec, where


cdef inline object as_array(const vec* block, Py_ssize_t n_rows, Py_ssize_t n_columns):
    cdef cnp.npy_intp shape[3]
    shape[0], shape[1], shape[2] = n_rows, n_columns, LANES
    return cnp.PyArray_SimpleNewFromData(3, shape, cnp.NPY_FLOAT64, <void*>block)


cdef inline object read_block(const Family* family, const Window* window, vec* x):
    cdef Py_ssize_t n = family.data.n_columns, i
    read_lanes(&family.data, window, x + window.n_rows * n, x)
    for i in range(window.n_rows * n):
        x[i] = where(is_real(window, i // n), x[i], splat(NAN))
    return as_array(x, window.n_rows, n).copy()


cdef inline bint evaluate_called(
    const Family* family, const Window* window, vec* scratch, vec* out
) noexcept nogil:
    with gil:
        functions = <object>family.functions
        try:
            logs = functions.evaluate(family.model, read_block(family, window, scratch))
            as_array(out, window.n_rows, family.n_states)[...] = logs
        except BaseException as error:
            functions.error = error
        return functions.error is None


cdef inline void collect_called(
    const Family* family, const Window* window, vec* scratch, const vec* posteriors,
    double* statistics
) noexcept nogil:
    cdef cnp.npy_intp size = family.n_components
    with gil:
        functions = <object>family.functions
        try:
            weights = as_array(posteriors, window.n_rows, family.n_states).copy()
            sums = functions.collect(family.model, read_block(family, window, scratch), weights)
            totals = cnp.PyArray_SimpleNewFromData(1, &size, cnp.NPY_FLOAT64, statistics)
            totals += sums
        except BaseException as error:
            functions.error = error


cdef inline tuple set_up_called(Family* family, object functions):
    """The object has `evaluate`, `collect`, `error`, `raise_error`, `n_states` and `n_sums`."""
    family.evaluate, family.collect = evaluate_called, collect_called
    family.functions, family.n_states = <void*>functions, functions.n_states
    family.n_components = functions.n_sums
    family.scratch_per_row = 2 * family.data.n_columns
    family.cycles_per_row = 500 * family.n_states
    return ((family.n_components,),)
