# Fetching the memory that the next block will want, a few cache lines at a time, from hot loops.
#
# A block reads from as many places as there are lanes, and only a little from each, so the
# hardware does not see it coming. Without this, memory and arithmetic would take turns.

from hmmfast._kernels.vec cimport LANES, Count, Many, prefetch, vec


cdef struct Lookahead:
    const char* lanes[LANES]
    Py_ssize_t next             # bytes into each lane
    Py_ssize_t stop
    Py_ssize_t credit           # bytes per lane that may be fetched


cdef inline void fetch(Lookahead* ahead, Py_ssize_t n_bytes) noexcept nogil:
    """Go so many bytes further in each lane."""
    cdef Py_ssize_t lane
    ahead.credit += n_bytes
    while ahead.next < min(ahead.credit, ahead.stop):
        for lane in range(LANES):
            prefetch(ahead.lanes[lane] + ahead.next)
        ahead.next += 64


cdef inline void fetch_at(
    Count* count, Lookahead* ahead, size_t step, Py_ssize_t per_step
) noexcept nogil:
    """A step's share. With few states a step is so short that four fetch together."""
    if Count is Many:
        fetch(ahead, per_step)
    elif step % 4 == 0:
        fetch(ahead, 4 * per_step)


cdef inline Py_ssize_t share_of_rest(const Lookahead* ahead, Py_ssize_t n_steps) noexcept nogil:
    """What each of so many steps has to fetch, to finish."""
    return <unsigned int>max(ahead.stop - ahead.credit, 0) // <unsigned int>n_steps + 1


cdef inline void fetch_row(const vec* row, Py_ssize_t n) noexcept nogil:
    """Fetch a row of a lattice that has left the cache, to arrive while a step is multiplied."""
    cdef Py_ssize_t i
    for i from 0 <= i < n by 8 // LANES:
        prefetch(row + i)
