"""Looking over a model's attributes, which every call does and a short one can hardly afford."""

cimport numpy as cnp
from libc.string cimport memcmp

import pickle

import numpy as np

cnp.import_array()


# The library's own methods, whoever inherits them.
cdef set _default_hooks = set()
default_hooks = _default_hooks


def overrides(model, tuple names):
    """Whether a subclass, or a patch, has replaced any of these methods."""
    for name in names:
        if getattr(getattr(model, name), "__func__", None) not in _default_hooks:
            return True
    return False


cdef class Snapshot:
    """The values that some attributes of a model had."""

    cdef tuple names
    cdef list marks

    def __init__(self, model, tuple names):
        self.names = names
        self.marks = [mark(getattr(model, name, None)) for name in names]

    def matches(self, model):
        """Whether they still have them, to the byte."""
        cdef Py_ssize_t i
        for i in range(len(self.names)):
            if not is_unchanged(getattr(model, self.names[i], None), self.marks[i]):
                return False
        return True


cdef bint is_unchanged(value, before) except -1:
    if value is before:
        return True
    if is_plain_array(value):
        return cnp.PyArray_CheckExact(before) and same_array(value, before)
    if type(value) is dict and type(before) is dict:
        return value.keys() == before.keys() and all(
            [is_unchanged(value[key], before[key]) for key in value]
        )
    return not cnp.PyArray_CheckExact(before) and mark(value) == before


cdef inline bint is_plain_array(value):
    return cnp.PyArray_CheckExact(value) and cnp.PyArray_ISNUMBER(<cnp.ndarray>value)


cdef object mark(value):
    if is_plain_array(value):
        return value.copy()
    if value is None or isinstance(value, (int, str, np.integer)):
        return value
    if type(value) is dict:
        return {key: mark(value[key]) for key in value}
    return [pickle.dumps(value)]


cdef bint same_array(cnp.ndarray value, cnp.ndarray before) except -1:
    if not (cnp.PyArray_SAMESHAPE(value, before) and cnp.PyArray_EquivArrTypes(value, before)):
        return False
    value = cnp.PyArray_GETCONTIGUOUS(value)
    return memcmp(value.data, before.data, cnp.PyArray_NBYTES(before)) == 0
