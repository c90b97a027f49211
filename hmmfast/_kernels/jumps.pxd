# Transitions that either keep the state or draw a new one, in O(K) per step:
#
#   A[i, j] = [i = j] keep(i) + leave(i) target(j)
#
# In a sum-product ring keep is P(stay). A maximum does not add the two ways of remaining in a
# state, so in max-plus keep is all of A[i, i].

from libc.stdint cimport int32_t

from hmmfast._kernels.semiring cimport (
    Number, Ring, broadcast, gathered, load, plus, plus_across, store_prior, times, zero,
)
from hmmfast._kernels.vec cimport (
    LANES, from_bits, splat, to_bits, vec, vecs_for, void_apart, void_inlined, word,
)


cdef struct Jumps:
    # One step's weights: a row in the pack's layout each, or one number for all states.
    const vec* keep
    const vec* leave
    const vec* target           # a solo row
    Py_ssize_t n_states
    bint per_state
    bint transposed


cdef inline Number weight_of(
    Ring* ring, const Jumps* jumps, const vec* row, Py_ssize_t state, bint solo
) noexcept nogil:
    """One state's entry of keep or leave, in each lane."""
    if not jumps.per_state:
        return broadcast(ring, <const double*>row, 1) if solo else load(ring, row, 1)
    if solo:
        return broadcast(ring, <const double*>row + state, vecs_for(jumps.n_states))
    return load(ring, row + state, jumps.n_states)


cdef inline Number target_of(Ring* ring, const Jumps* jumps, Py_ssize_t state) noexcept nogil:
    return broadcast(ring, <const double*>jumps.target + state, vecs_for(jumps.n_states))


cdef inline Number states_targets(
    Ring* ring, const Jumps* jumps, vec states, vec* numbers
) noexcept nogil:
    """The target's entry for each lane's state, and those states as doubles."""
    cdef int32_t index[LANES]
    cdef Py_ssize_t lane
    for lane in range(LANES):
        index[lane] = <int32_t>(<word*>&states)[lane]
    numbers[0] = from_bits(to_bits(states) | to_bits(splat(2.0 ** 52))) - 2.0 ** 52
    return gathered(ring, jumps.target, vecs_for(jumps.n_states), index)


cdef inline Number entry(
    Ring* ring, const Jumps* jumps, bint is_target, Py_ssize_t j, Py_ssize_t width, bint solo
) noexcept nogil:
    """Vec j of the target or of leave, in the pack's layout."""
    if is_target:
        return load(ring, jumps.target + j, width) if solo else target_of(ring, jumps, j)
    if jumps.per_state:
        return load(ring, jumps.leave + j, width)
    return weight_of(ring, jumps, jumps.leave, 0, solo)


cdef inline void_inlined add_jumps(
    Ring* ring, const Jumps* jumps, bint solo, const vec* source, Number* shared
) noexcept nogil:
    """The sum over the sources that all jumps have in common."""
    cdef Py_ssize_t width = vecs_for(jumps.n_states) if solo else jumps.n_states, j, u
    cdef Number sums[4]
    cdef Number weight
    for u in range(4):
        sums[u] = zero(ring)
    for j in range(0, width - 3, 4):
        for u in range(4):
            weight = entry(ring, jumps, jumps.transposed, j + u, width, solo)
            sums[u] = plus(ring, sums[u], times(ring, load(ring, source + j + u, width), weight))
    for j in range(width & -4, width):
        weight = entry(ring, jumps, jumps.transposed, j, width, solo)
        sums[0] = plus(ring, sums[0], times(ring, load(ring, source + j, width), weight))
    sums[0] = plus(ring, plus(ring, sums[0], sums[1]), plus(ring, sums[2], sums[3]))
    shared[0] = plus_across(ring, sums[0]) if solo else sums[0]


cdef inline void_inlined step_jumps(
    Ring* ring, const Jumps* given, bint per_state, bint solo, const vec* source,
    const vec* emission, vec* out
) noexcept nogil:
    cdef Jumps jumps = given[0]  # a copy, which the stores can't be taken to change
    cdef Py_ssize_t width = vecs_for(jumps.n_states) if solo else jumps.n_states, j
    cdef Number shared, arriving, keep
    jumps.per_state = per_state
    keep = weight_of(ring, &jumps, jumps.keep, 0, solo)
    add_jumps(ring, &jumps, solo, source, &shared)
    for j in range(width):
        if per_state:
            keep = load(ring, jumps.keep + j, width)
        arriving = times(ring, shared, entry(ring, &jumps, not jumps.transposed, j, width, solo))
        store_prior(
            ring, out, emission, j, width,
            plus(ring, times(ring, load(ring, source + j, width), keep), arriving),
        )


cdef inline void_apart propagate_jumps(
    Ring* ring, const Jumps* jumps, bint solo, const vec* source, const vec* emission, vec* out
) noexcept nogil:
    """The common case, of one weight for all states, is compiled for each layout."""
    if jumps.per_state:
        step_jumps(ring, jumps, True, solo, source, emission, out)
    elif solo:
        step_jumps(ring, jumps, False, True, source, emission, out)
    else:
        step_jumps(ring, jumps, False, False, source, emission, out)
