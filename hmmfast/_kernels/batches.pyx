"""The loops over a batch's sequences that would be too slow in Python."""

cimport numpy as cnp
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

cnp.import_array()


def plain_lengths(lengths, int64_t most):
    """A private int64 copy of a list or array of lengths, their sum and the longest.

    None unless all are plain integers from 0 to `most`, with a sum that fits.
    """
    cdef bint is_list = type(lengths) is list
    if not is_list and not (
        type(lengths) is cnp.ndarray and cnp.PyArray_NDIM(lengths) == 1
        and cnp.PyArray_ISSIGNED(lengths) and cnp.PyArray_ITEMSIZE(lengths) == 8
        and cnp.PyArray_ISCARRAY_RO(lengths)
    ):
        return None
    cdef cnp.npy_intp n = len(lengths), i
    copy = cnp.PyArray_EMPTY(1, &n, cnp.NPY_INT64, 0)
    cdef int64_t* values = <int64_t*>cnp.PyArray_DATA(copy)
    cdef uint64_t total = 0, longest = 0
    cdef int overflow
    if is_list:
        for i in range(n):
            item = (<list>lengths)[i]
            values[i] = PyLong_AsLongLongAndOverflow(item, &overflow) if type(item) is int else -1
    else:
        memcpy(values, cnp.PyArray_DATA(lengths), n * sizeof(int64_t))
    for i in range(n):
        total, longest = total + values[i], max(longest, <uint64_t>values[i])
    if longest > <uint64_t>most or n * <double>longest > 9e18:
        return None
    return copy, total, longest


def are_alike(list arrays):
    """Whether these are all aligned 2-D arrays that differ in their number of rows alone."""
    cdef cnp.ndarray first = None, array
    for item in arrays:
        if type(item) is not cnp.ndarray or cnp.PyArray_NDIM(item) != 2:
            return False
        array = item
        first = array if first is None else first
        if not (
            cnp.PyArray_ISALIGNED(array) and cnp.PyArray_EquivArrTypes(array, first)
            and array.shape[1] == first.shape[1] and array.strides[0] == first.strides[0]
            and array.strides[1] == first.strides[1]
        ):
            return False
    return True


def cut(cnp.ndarray array, const int64_t[::1] lengths, int axis):
    """Views of the consecutive stretches of a new array that have these lengths along an axis."""
    cdef cnp.npy_intp shape[2]
    cdef cnp.npy_intp start = 0, i
    cdef list views = []
    if not 0 <= axis < array.ndim <= 2:
        raise ValueError(f"can't cut an array of {array.ndim} axes along axis {axis}")
    memcpy(shape, array.shape, array.ndim * sizeof(cnp.npy_intp))
    for i in range(lengths.shape[0]):
        shape[axis] = lengths[i]
        if not 0 <= shape[axis] <= array.shape[axis] - start:
            raise ValueError("the lengths add up to more than the array holds")
        view = cnp.PyArray_New(
            cnp.ndarray, array.ndim, shape, cnp.PyArray_TYPE(array), array.strides,
            array.data + start * array.strides[axis], 0,
            cnp.PyArray_FLAGS(array) & cnp.NPY_ARRAY_WRITEABLE, None,
        )
        Py_INCREF(array)
        cnp.PyArray_SetBaseObject(view, array)
        views.append(view)
        start += shape[axis]
    return views
