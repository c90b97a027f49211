# The pass back for Viterbi. The forward pass keeps only its scores delta, and each state is found
# again from the one after it:
#
#   state_t = argmax over i of delta_t(i) + log A[i, state_{t+1}]
#
# Ties go to the lowest state at the last step, and to the highest before it.

from libc.math cimport INFINITY
from libc.stdint cimport int32_t

from hmmfast._kernels.arrays cimport aim
from hmmfast._kernels.blocks cimport load_moves, select_move, write_output
from hmmfast._kernels.job cimport Job, Workspace, has_floor
from hmmfast._kernels.jumps cimport Jumps, add_jumps, states_targets, weight_of
from hmmfast._kernels.lookahead cimport fetch, fetch_at, share_of_rest
from hmmfast._kernels.packs cimport Pack, solo_step
from hmmfast._kernels.seams cimport seam_record, seam_within
from hmmfast._kernels.semiring cimport MaxPlus, Number
from hmmfast._kernels.stays cimport select_stays
from hmmfast._kernels.transitions cimport DENSE, JUMPS, Column, Matrix, column_of, is_loaded
from hmmfast._kernels.vec cimport (
    LANES, Count, Many, One, any_lane, at_most, equal, from_bits, gather, in_lane, ivec,
    lane_numbers, less, look_up, mask, max_across, pick, splat, spread, states_of, to_bits, vec,
    vecs_for, vmax, void_apart, void_inlined, where, word,
)


cdef inline vec state_number(Py_ssize_t k) noexcept nogil:
    """States are 64-bit integers in the bits of a vec."""
    return from_bits(to_bits(splat(0)) + <word>k)


cdef inline vec best_last_state(const vec* delta, Py_ssize_t n) noexcept nogil:
    cdef vec best = delta[0], state = state_number(0)
    cdef Py_ssize_t i
    for i in range(1, n):
        state = where(less(best, delta[i]), state_number(i), state)
        best = vmax(delta[i], best)
    return state


cdef struct Candidate:
    vec score
    vec state


cdef inline Candidate better(Candidate low, Candidate high) noexcept nogil:
    return Candidate(
        vmax(high.score, low.score), where(at_most(low.score, high.score), high.state, low.state)
    )


cdef inline Candidate best_of_slice(
    const vec* delta, const vec* weights, Py_ssize_t first, Py_ssize_t n
) noexcept nogil:
    """A knock-out among n <= LANES sources, whose chain is shorter than a scan's."""
    cdef Candidate field[LANES]
    cdef Py_ssize_t u
    for u in range(LANES):
        field[u] = Candidate(delta[first + min(u, n - 1)] + weights[u], state_number(first + u))
    for u in range(0, LANES, 2):
        if u + 1 < n:
            field[u] = better(field[u], field[u + 1])
    for u in range(0, LANES - 2, 4):
        if u + 2 < n:
            field[u] = better(field[u], field[u + 2])
    return better(field[0], field[LANES // 2]) if LANES > 4 and n > 4 else field[0]


cdef inline void_inlined weights_into(
    const Job* job, Py_ssize_t n, vec state, Py_ssize_t s, vec* weights
) noexcept nogil:
    """A[i, state] in each lane, for the sources i of slice s of a dense matrix."""
    cdef Py_ssize_t i
    if n <= LANES:
        for i in range(LANES):
            weights[i] = pick(job.forward.weights[min(i, n - 1)], to_bits(state))
    else:
        look_up(<Many*>NULL, job.backward.weights + s * n, <const word*>&state, LANES, weights)


cdef inline void_apart trace_lanes(
    Count* count, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps, const vec* deltas, mask possible
) noexcept nogil:
    """All lanes at once, for a dense matrix."""
    cdef Py_ssize_t n = states_of(count, job.n_states), shortest = pack.shortest, t, s
    cdef vec* path = work.results
    cdef vec state = work.carry[0]
    cdef vec weights[LANES]
    cdef Candidate best
    cdef ivec sources
    cdef Py_ssize_t per_step = share_of_rest(&work.ahead, n_steps)
    for t in range(n_steps - 1, -1, -1):
        fetch_at(count, &work.ahead, t, per_step)
        if Count is not Many and n <= min(3, <int>LANES):
            # Each state's best source, a byte each, need not wait for the state after it.
            sources = to_bits(splat(0))
            for s in range(n):
                weights_into(job, n, state_number(s), 0, weights)
                best = best_of_slice(deltas + t * n, weights, 0, n)
                sources |= to_bits(best.state) << <word>(8 * s)
            best.state = from_bits((sources >> (to_bits(state) << 3)) & 255)
        else:
            weights_into(job, n, state, 0, weights)
            best = best_of_slice(deltas + t * n, weights, 0, min(n, <int>LANES))
        for s in range(1, n // LANES):
            weights_into(job, n, state, s, weights)
            best = better(best, best_of_slice(deltas + t * n, weights, s * LANES, LANES))
        if n > LANES and n % LANES:
            weights_into(job, n, state, n // LANES, weights)
            best = better(best, best_of_slice(deltas + t * n, weights, n & -LANES, n % LANES))
        state = best.state
        if first + t + 1 >= shortest:
            state = where(
                equal(pack.last_step, splat(first + t)), best_last_state(deltas + t * n, n), state
            )
        path[t] = where(possible, state, state_number(-1))
    work.carry[0] = state


cdef inline word best_source(
    Column column, const double* delta, Py_ssize_t stride, bint lowest
) noexcept nogil:
    cdef double best = -INFINITY, score
    cdef Py_ssize_t k, i, state = 0
    for k in range(column.n_terms):
        i = column.sources[k * LANES] if column.sources != NULL else k
        score = delta[i * stride] + column.weights[k * column.stride]
        state = i if (score > best) | ((score == best) & (not lowest)) else state
        best = max(score, best)
    return state


cdef inline word best_dense_source(const Job* job, const vec* delta, word state) noexcept nogil:
    """`best_source` for a solo row of a dense matrix, a vec of sources at a time."""
    cdef Py_ssize_t n = job.n_states, s
    cdef const vec* weights = job.backward.weights + state
    cdef vec sources = lane_numbers()
    cdef Candidate best = Candidate(delta[0] + weights[0], sources)
    for s in range(1, vecs_for(n)):
        sources = lane_numbers() + s * <double>LANES
        best = better(best, Candidate(delta[s] + weights[s * n], sources))
    cdef vec found = where(equal(best.score, max_across(best.score)), best.state, splat(0))
    return min(<Py_ssize_t>in_lane(max_across(found), 0), n - 1)  # the padding ties only at -inf


cdef inline word best_last_source(
    const double* delta, Py_ssize_t stride, Py_ssize_t n
) noexcept nogil:
    cdef double no_move = 0
    return best_source(Column(n, &no_move, 0, NULL), delta, stride, True)


cdef inline word* path_entry(
    const Workspace* work, const Pack* pack, Py_ssize_t n_steps, Py_ssize_t t, Py_ssize_t lane
) noexcept nogil:
    if pack.solo:
        return <word*>solo_step(work.results, 1, n_steps, t)
    return <word*>(work.results + t) + lane


cdef inline void_apart trace_singly(
    const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps,
    const vec* deltas, mask possible
) noexcept nogil:
    """One run at a time, for any matrix and layout."""
    cdef Py_ssize_t stride = 1 if pack.solo else LANES, n = job.n_states, t, lane
    cdef Column column
    cdef word* states = <word*>work.carry
    cdef vec alive = where(possible, splat(1), splat(0))
    cdef Matrix matrix = job.forward
    cdef bint is_dense_solo = pack.solo and matrix.structure == DENSE and not job.is_literal
    cdef const double* delta
    cdef Py_ssize_t per_step = share_of_rest(&work.ahead, n_steps)
    for t in range(n_steps - 1, -1, -1):
        fetch(&work.ahead, per_step)
        if is_loaded(&matrix):
            select_move(<MaxPlus*>NULL, job, work, pack, first + t, &matrix)
        for lane in range(pack.n_runs):
            delta = <const double*>(deltas + t * job.layouts[pack.solo].width) + lane
            if first + t + 1 == pack.runs[lane].length:
                states[lane] = best_last_source(delta, stride, n)
            elif is_dense_solo:
                states[lane] = best_dense_source(job, <const vec*>delta, states[lane])
            elif first + t + 1 < pack.runs[lane].length:
                if has_floor(job):  # any state may be the source, so look at the caller's matrix
                    column = Column(n, job.chain.trans.values + states[lane], n, NULL)
                else:
                    column = column_of(&matrix, states[lane], lane)
                states[lane] = best_source(column, delta, stride, job.is_literal)
            path_entry(work, pack, n_steps, t, lane)[0] = (
                states[lane] if in_lane(alive, lane) else <word>-1
            )


cdef inline void_apart trace_in_one_vec(
    const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps,
    const vec* deltas, bint possible
) noexcept nogil:
    """A solo run of few states. The sources of all states are found at once, so that no step but
    the look-up waits for the one after it."""
    cdef Py_ssize_t n = job.n_states, t, i
    cdef const vec* rows = job.forward.weights
    cdef vec* sources = work.predicted
    cdef word state = (<word*>work.carry)[0]
    cdef Candidate best, other
    for t in range(n_steps):
        best = Candidate(spread(deltas[t], 0) + rows[0], state_number(0))
        for i in range(1, n):
            other = Candidate((<const double*>(deltas + t))[i] + rows[i], state_number(i))
            best = better(other, best) if job.is_literal else better(best, other)
        sources[t] = best.state
    if first + n_steps == pack.longest:
        sources[n_steps - 1] = state_number(best_last_source(<double*>(deltas + n_steps - 1), 1, n))
    for t in range(n_steps - 1, -1, -1):
        state = (<word*>(sources + t))[state]
        path_entry(work, pack, n_steps, t, 0)[0] = state if possible else <word>-1
    (<word*>work.carry)[0] = state


cdef inline vec entries_at(const vec* row, vec states, bint solo) noexcept nogil:
    """Each lane's entry of a row, for its own state."""
    cdef int32_t index[LANES]
    cdef Py_ssize_t lane
    if solo:
        return splat((<const double*>row)[(<word*>&states)[0]])
    for lane in range(LANES):
        index[lane] = <int32_t>((<word*>&states)[lane] * LANES + lane)
    return gather(<const double*>row, index)


cdef inline void_apart trace_jumps(
    const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps,
    const vec* deltas, mask possible
) noexcept nogil:
    """A state was either kept, or reached by the one jump that is best for all states."""
    cdef MaxPlus* ring = NULL
    cdef Py_ssize_t n = job.n_states, width = job.layouts[pack.solo].width, t, i
    cdef Jumps jumps = job.forward.jumps
    cdef vec state = work.carry[0], delta, number, kept
    cdef vec target = states_targets(ring, &jumps, state, &number).value
    cdef const vec* row
    cdef Candidate best
    cdef Number shared
    cdef mask is_last, is_inside
    cdef bint solo = pack.solo
    for t in range(n_steps - 1, -1, -1):
        select_stays(ring, job, work, t, solo, &jumps)
        row, is_last = deltas + t * width, equal(pack.last_step, splat(first + t))
        is_inside = less(splat(first + t), pack.last_step) & possible
        kept = entries_at(row, state, solo) + (
            entries_at(jumps.keep, state, solo) if jumps.per_state
            else weight_of(ring, &jumps, jumps.keep, 0, solo).value
        )
        add_jumps(ring, &jumps, solo, row, &shared)
        if any_lane(is_last | (is_inside & at_most(kept, shared.value + target))):  # which is rare
            best = Candidate(splat(-INFINITY), state_number(0))
            for i in range(n):
                delta = splat((<const double*>row)[i]) if solo else row[i]
                delta += weight_of(ring, &jumps, jumps.leave, i, solo).value
                delta = where(equal(number, splat(i)), kept, delta + target)
                best = better(best, Candidate(delta, state_number(i)))
            state = best.state
            if solo and any_lane(is_last):
                state = state_number(best_last_source(<const double*>row, 1, n))
            elif any_lane(is_last):
                state = where(is_last, best_last_state(row, n), state)
            target = states_targets(ring, &jumps, state, &number).value
        delta = where(possible, state, state_number(-1))
        if solo:
            path_entry(work, pack, n_steps, t, 0)[0] = (<word*>&delta)[0]
        else:
            work.results[t] = delta
    work.carry[0] = state


cdef inline bint trace_block(
    Count* count, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps, Py_ssize_t kept, mask possible
) noexcept nogil:
    cdef Py_ssize_t i, t
    if is_loaded(&job.forward) and not load_moves(
        <MaxPlus*>NULL, job, work, pack, first, n_steps
    ):
        return False
    aim(&work.ahead, &job.output, pack, first, n_steps)
    if Count is Many and job.forward.structure == JUMPS:
        trace_jumps(job, work, pack, first, n_steps, work.filtered + kept, possible)
    elif Count is One and job.forward.structure == DENSE:
        trace_in_one_vec(job, work, pack, first, n_steps, work.filtered + kept, any_lane(possible))
    elif job.forward.structure == DENSE and not pack.solo and not job.is_literal:
        trace_lanes(count, job, work, pack, first, n_steps, work.filtered + kept, possible)
    else:
        trace_singly(job, work, pack, first, n_steps, work.filtered + kept, possible)
    if pack.has_warm_ups:
        for i in range(2 * pack.n_runs):
            t = seam_within(&pack.runs[i // 2], i % 2, first, n_steps)
            if t >= 0:  # the state stands in for the posterior
                seam_record(job, &pack.runs[i // 2], i % 2)[1 + job.n_states] = path_entry(
                    work, pack, n_steps, t, i // 2
                )[0]
    write_output(job, work, pack, first, n_steps, work.results)
    return True
