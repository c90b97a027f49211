# Fetching the memory that a later stage will want, a few cache lines at each step of a recursion.
#
# A block reads from as many places as there are lanes, and only a little from each, so the
# hardware does not see it coming. Without this, memory and arithmetic would take turns.

from hmmfast._kernels.arrays cimport Array, row_address
from hmmfast._kernels.packs cimport Pack
from hmmfast._kernels.vec cimport LANES, prefetch, vecs_for


cdef struct Lookahead:
    const char* lanes[LANES]
    size_t next                 # lines are taken from the lanes in turn
    size_t stop
    size_t a_step


cdef inline void aim(
    Lookahead* ahead, const Array* array, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps,
    Py_ssize_t over_steps
) noexcept nogil:
    """Plan to fetch a block of the array, if there is one, in the course of `over_steps` steps."""
    cdef Py_ssize_t n_bytes, lane
    ahead.next = ahead.stop = ahead.a_step = 0
    if (
        pack == NULL or array.data == NULL or array.backwards
        or not 0 < array.row_stride <= 8 * array.n_columns
    ):
        return
    n_bytes = min(n_steps, pack.longest - first) * array.row_stride
    if pack.solo:
        n_bytes = vecs_for(n_bytes)
    for lane in range(LANES):
        ahead.lanes[lane] = row_address(array, &pack.runs[lane], pack.runs[lane].begin + first)
        ahead.lanes[lane] += lane * n_bytes if pack.solo else 0
    ahead.stop = (n_bytes + 127) // 64 * LANES
    ahead.a_step = <unsigned int>(ahead.stop + over_steps - 1) // <unsigned int>over_steps


cdef inline void fetch_some(Lookahead* ahead) noexcept nogil:
    cdef size_t line, stop = min(ahead.next + ahead.a_step, ahead.stop)
    for line in range(ahead.next, stop):
        prefetch(ahead.lanes[line % LANES] + line // LANES * 64)
    ahead.next = stop
