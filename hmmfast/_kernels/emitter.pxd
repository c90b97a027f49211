# From an Emitter to a Family, and from the flat statistics back to arrays.
#
# Every parameter of a term comes with a first axis of models, of length 1 if they all share it.

cimport numpy as cnp
from libc.string cimport memset

from hmmfast._kernels.call cimport Call, allocate
from hmmfast._kernels.families.called cimport set_up_called
from hmmfast._kernels.families.categorical cimport set_up_categorical, set_up_table
from hmmfast._kernels.families.counts cimport set_up_counts
from hmmfast._kernels.families.counts_gaps cimport allow_count_gaps
from hmmfast._kernels.families.gaussian cimport set_up_gaussian
from hmmfast._kernels.families.gaussian_gaps cimport allow_gaussian_gaps
from hmmfast._kernels.families.given cimport set_up_given
from hmmfast._kernels.families.glm cimport set_up_glm
from hmmfast._kernels.families.linear cimport set_up_linear
from hmmfast._kernels.families.logit cimport set_up_logit
from hmmfast._kernels.families.rates cimport set_up_rates
from hmmfast._kernels.families.regression cimport set_up_regression
from hmmfast._kernels.families.student cimport set_up_student
from hmmfast._kernels.families.sum cimport set_up_sum
from hmmfast._kernels.family cimport MOST_PARAMETERS, Family
from hmmfast._kernels.vec cimport LANES, vecs_for


cdef inline object doubles(object array):
    """The array in C order and float64, copied only if it is not."""
    return cnp.PyArray_FROM_OTF(array, cnp.NPY_FLOAT64, cnp.NPY_ARRAY_IN_ARRAY)


cdef inline object padded_table(object logs):
    """(M, K, S) logs with a row of whole vecs per symbol, and then zeros for a missing one."""
    cdef cnp.npy_intp shape[3]
    n_models, n_states, n_symbols = logs.shape
    shape[0], shape[1], shape[2] = n_models, n_symbols + 1, vecs_for(n_states) * LANES
    table = cnp.PyArray_ZEROS(3, shape, cnp.NPY_FLOAT64, 0)
    table[:, :n_symbols, :n_states] = logs.swapaxes(1, 2)
    return table


cdef inline tuple set_up_kernel(Family* family, str kernel, tuple parameters):
    """Returns the shapes of the statistics."""
    if kernel == "given":
        set_up_given(family)
        return ()
    if kernel == "categorical":
        return set_up_categorical(family, parameters)
    if kernel == "gaussian_diag" or kernel == "gaussian_full":
        shapes = set_up_gaussian(family, parameters, kernel == "gaussian_full")
        return allow_gaussian_gaps(family, parameters, shapes) if family.allows_missing else shapes
    if kernel == "poisson" or kernel == "multinomial":
        shapes = set_up_counts(family, parameters, kernel == "multinomial")
        if family.allows_missing:
            return allow_count_gaps(family, parameters, shapes, kernel == "multinomial")
        return shapes
    if kernel == "linear":
        return set_up_linear(family, parameters)
    if kernel == "student":
        return set_up_student(family, parameters)
    if kernel == "regression":
        return set_up_regression(family, parameters)
    if kernel == "glm":
        return set_up_glm(family, parameters)
    if kernel == "logit":
        return set_up_logit(family, parameters)
    if kernel == "rates":
        return set_up_rates(family, parameters)
    raise ValueError(f"no emission kernel is called {kernel!r}")


cdef inline tuple set_up_term(Family* family, object term, Py_ssize_t n_models):
    """Returns the shapes of the statistics, a table's number of states or 0, and the arrays."""
    cdef Py_ssize_t first, n_columns, trials, other, i
    cdef cnp.ndarray array
    cdef tuple shapes
    kernel, parameters, first, n_columns, missing, reading, functions, trials, other = <tuple>term
    if n_columns:
        if not (0 <= first and max(first + n_columns, other + 1) <= family.data.n_columns):
            raise ValueError(f"the data have no columns {first} to {first + n_columns - 1}")
        family.data.column_offset = first * family.data.column_stride
        family.data.n_columns = n_columns
    if trials or other:  # the second column is that of the trials, or the first again
        family.data.column_stride *= max(other - first, 0)
        family.data.n_columns, family.data.counts_failures, family.data.trials = 2, True, trials
    family.allows_missing, family.minus_one_is_missing = missing, reading == "minus_one_is_missing"
    family.data.skips_zeros, family.data.takes_logs = reading == "skips_zeros", reading == "logs"
    if kernel == "called":
        return set_up_called(family, functions), 0, functions
    cdef bint is_table = kernel == "table"
    cdef list arrays = [padded_table(each) if is_table else doubles(each) for each in parameters]
    cdef tuple of_first = tuple([each[0] for each in arrays])
    for i in range(min(len(arrays), <int>MOST_PARAMETERS)):
        array = arrays[i]
        if array.shape[0] != 1 and array.shape[0] != n_models:
            raise ValueError(f"an emission parameter is for {array.shape[0]} of {n_models} models")
        family.model_strides[i] = 0 if array.shape[0] == 1 else cnp.PyArray_SIZE(of_first[i])
    if is_table:
        shapes = set_up_table(family, of_first, parameters[0].shape[1])
    else:
        shapes = set_up_kernel(family, kernel, of_first)
    return shapes, family.n_states if family.n_symbols else 0, arrays


cdef inline Py_ssize_t size_of_shape(tuple shape) except -1:
    cdef Py_ssize_t size = 1
    for extent in shape:
        size *= <Py_ssize_t>extent
    return size


cdef inline list set_up_emitter(
    Family* family, Call* call, object emitter, Py_ssize_t n_models, Py_ssize_t* n_statistics
):
    """Set the family up for the first model. Returns what `set_up_term` does, for each term."""
    cdef tuple terms = emitter.terms
    cdef Py_ssize_t n_terms = len(terms), i
    cdef bint is_sum = n_terms > 1 or (<tuple>terms[0])[0] == "table"
    cdef Family* each = <Family*>allocate(call, n_terms, sizeof(Family)) if is_sum else family
    cdef list described = []
    if each == NULL:
        raise MemoryError()
    for i in range(n_terms):
        if is_sum:
            memset(each + i, 0, sizeof(Family))
            each[i].data, each[i].first_statistic = family.data, n_statistics[0]
        described.append(set_up_term(each + i, terms[i], n_models))
        for shape in described[i][0]:
            n_statistics[0] += size_of_shape(shape)
        if is_sum and terms[i][0] == "categorical":
            raise ValueError("the terms of a sum must be logs")
    if is_sum:
        set_up_sum(family, each, n_terms)
    return described


cdef inline list split_statistics(object statistics, list terms):
    cdef Py_ssize_t stop = statistics.shape[1], start
    cdef list sums = []
    for shapes, n_states, source in reversed(terms):
        if type(source) is not list:
            source.raise_error()
        arrays = []
        for shape in reversed(shapes):
            start = stop - size_of_shape(shape)
            array, stop = statistics[:, start:stop].reshape((-1,) + shape), start
            # A table of counts has a padded row per symbol, and a last for missing symbols.
            arrays.append(array[:, :shape[0] - 1, :n_states].swapaxes(1, 2) if n_states else array)
        sums.append(tuple(reversed(arrays)))
    sums.reverse()
    return sums
