# Memory that lasts for one call: from the stack while that lasts, and then from NumPy, which asks
# for huge pages and raises MemoryError.

cimport numpy as cnp
from cpython.ref cimport PyObject


cdef struct Arena:
    char* next
    char* end
    PyObject* arrays            # a list that keeps NumPy's blocks alive


cdef inline char* cache_aligned(char* address) noexcept nogil:
    return <char*>((<size_t>address + 63) & ~(<size_t>63))


cdef inline void* allocate(Arena* arena, double n_items, Py_ssize_t item_size) except NULL:
    """Uninitialised memory. The count is a double so that no product can overflow on its way."""
    if n_items * item_size > 1e18:
        raise MemoryError(f"cannot allocate {n_items * item_size:.3g} bytes")
    cdef cnp.npy_intp size = <cnp.npy_intp>n_items * item_size + 64
    cdef char* address = arena.next
    if size <= arena.end - address:
        arena.next += size
    else:
        array = cnp.PyArray_EMPTY(1, &size, cnp.NPY_UINT8, 0)
        (<list>arena.arrays).append(array)
        address = <char*>cnp.PyArray_DATA(array)
    return cache_aligned(address)
