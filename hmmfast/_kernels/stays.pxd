# Bringing a block's probabilities of staying into the ring's form, as jumps.pxd wants them.
#
# work.moves holds four blocks: keep and leave by lanes, and then both laid out solo.

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.call cimport BAD_TRANSITIONS
from hmmfast._kernels.job cimport Job, Workspace, refuse
from hmmfast._kernels.jumps cimport Jumps
from hmmfast._kernels.packs cimport ALL_MOVES, Pack, Window, open_window, solo_step, to_solo
from hmmfast._kernels.semiring cimport (
    MaxPlus, Number, Ring, from_probability, planes, store, zero_planes,
)
from hmmfast._kernels.vec cimport LANES, any_lane, at_most, mask, no_lanes, splat, vec, vecs_for


cdef inline Py_ssize_t jump_columns(const Job* job) noexcept nogil:
    return job.n_states if job.forward.jumps.per_state else 1


cdef inline bint load_stays(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_moves
) noexcept nogil:
    """Those out of steps `first` on. If they are the same at all steps, they are loaded once."""
    cdef Py_ssize_t n = jump_columns(job), given = job.chain.moves.n_columns, t, j
    cdef Py_ssize_t row = n * planes(ring), size = work.stays_size
    cdef mask fine = ~no_lanes()
    cdef Window window
    cdef Number leave
    cdef vec stay
    cdef double padding[2]
    if job.chain.is_steady:
        if work.n_moves:
            return True
        first, n_moves = 0, 1
    work.first_move, work.n_moves = first, n_moves
    open_window(&window, &work.ahead, pack, first, n_moves, ALL_MOVES)
    for j in range(LANES if job.chain.is_steady else 0):
        window.stop[j] = 1
    read_lanes(&job.chain.moves, &window, work.moves, work.plain_moves)
    for t in range(window.n_rows):
        for j in range(n):
            if j < given:
                stay = work.plain_moves[t * given + j]
                fine &= at_most(splat(0), stay) & at_most(stay, splat(1))
                leave = from_probability(ring, 1.0 - stay)
            store(ring, work.moves + size + t * row + j, n, leave)
            store(
                ring, work.moves + t * row + j, n,
                from_probability(
                    ring,
                    stay + (1.0 - stay) * job.chain.trans.values[j] if Ring is MaxPlus else stay,
                ),
            )
    if any_lane(~fine):
        return refuse(job, BAD_TRANSITIONS)
    zero_planes(ring, padding)
    for j in range(2 if n > 1 and (pack.solo or job.chain.is_steady) else 0):
        to_solo(
            work.moves + j * size, n_moves, n, planes(ring), padding, work.moves + (2 + j) * size
        )
    return True


cdef inline void select_stays(
    Ring* ring, const Job* job, const Workspace* work, Py_ssize_t t, bint solo, Jumps* jumps
) noexcept nogil:
    """Point at step t of the loaded block or, if not `solo`, at its row t by lanes."""
    t = 0 if job.chain.is_steady else t
    if not solo:
        jumps.keep = work.moves + t * jump_columns(job) * planes(ring)
    elif jumps.per_state:
        jumps.keep = work.moves + 2 * work.stays_size + t * vecs_for(job.n_states) * planes(ring)
    else:
        jumps.keep = <const vec*>solo_step(work.moves, planes(ring), work.n_moves, t)
    jumps.leave = jumps.keep + work.stays_size
