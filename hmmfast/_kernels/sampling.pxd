# The pass back for paths drawn from the posterior:
#
#   P(state_t = i given state_{t+1} = j and all observations) ∝ alpha_t(i) A[i, j]
#
# The sum of those is a prior that passed the check, so flushing can't have changed the odds.
# Each draw has its own random number, a hash of the seed, the sequence, the path and the step.
# So a path does not depend on the threads, or on where its sequence is cut.

from libc.math cimport INFINITY

from hmmfast._kernels.arrays cimport deinterleave, row_address
from hmmfast._kernels.blocks cimport load_moves, select_move
from hmmfast._kernels.call cimport RUNNING, goes_on
from hmmfast._kernels.elementary cimport to_integer
from hmmfast._kernels.forward cimport peak_of
from hmmfast._kernels.job cimport Job, Workspace
from hmmfast._kernels.jumps cimport Jumps, states_targets, weight_of
from hmmfast._kernels.packs cimport Pack, Run, is_solo
from hmmfast._kernels.seams cimport seam_record, seam_within
from hmmfast._kernels.semiring cimport (
    Number, Ring, Scaled, Wide, broadcast, choose, load, one, planes, plus, store, times,
    to_probability,
)
from hmmfast._kernels.traceback cimport state_number, weights_into
from hmmfast._kernels.transitions cimport DENSE, JUMPS, Column, Matrix, column_of, is_loaded
from hmmfast._kernels.vec cimport (
    LANES, Count, Many, at_most, clamp, equal, from_bits, in_lane, ivec, mask, splat, states_of,
    to_bits, vec, vecs_for, void_apart, where, word,
)


cdef extern from *:
    const word GOLDEN "0x9e3779b97f4a7c15ULL"
    const word MIX_1 "0xbf58476d1ce4e5b9ULL"
    const word MIX_2 "0x94d049bb133111ebULL"


cdef struct Draws:
    # What the lanes draw side by side: one path for each run, or several paths for a solo run.
    const Run* runs[LANES]
    Py_ssize_t paths[LANES]
    Py_ssize_t count
    vec* state                  # kept from block to block


cdef inline ivec mixed(ivec x) noexcept nogil:
    """The output function of SplitMix64 (Steele, Lea and Flood)."""
    x = (x ^ (x >> 30)) * MIX_1
    x = (x ^ (x >> 27)) * MIX_2
    return x ^ (x >> 31)


cdef inline vec uniform(ivec counter) noexcept nogil:
    return from_bits((mixed(counter) >> 12) | to_bits(splat(1))) - 1.0


cdef inline ivec first_counter(const Job* job, const Draws* draws) noexcept nogil:
    """Step t of a run draws from this + t * GOLDEN."""
    cdef vec keys[3]
    cdef Py_ssize_t lane
    for lane in range(LANES):
        (<word*>&keys[0])[lane] = job.seed + draws.runs[lane].sequence * GOLDEN
        (<word*>&keys[1])[lane] = draws.paths[lane] * GOLDEN
        (<word*>&keys[2])[lane] = draws.runs[lane].begin * GOLDEN
    return mixed(mixed(to_bits(keys[0])) + to_bits(keys[1])) + to_bits(keys[2])


cdef inline vec drawn(const vec* cumulative, Py_ssize_t n, vec fraction) noexcept nogil:
    """The first term at which the running sum passes a fraction of the whole."""
    cdef vec threshold = fraction * cumulative[n - 1], passed = splat(0)
    cdef Py_ssize_t k
    for k in range(n - 1):
        passed += where(at_most(cumulative[k], threshold), splat(1), splat(0))
    return from_bits(to_integer(passed))


cdef inline void_apart draw_dense(
    Count* count, const Job* job, Workspace* work, const Pack* pack, const Draws* draws,
    Py_ssize_t first, Py_ssize_t n_steps, const vec* filtered
) noexcept nogil:
    cdef Py_ssize_t n = states_of(count, job.n_states), width = job.layouts[pack.solo].width
    cdef Py_ssize_t t, s, u, i
    cdef bint solo = is_solo(count, pack)
    cdef ivec counter = first_counter(job, draws) + <word>(first + n_steps) * GOLDEN
    cdef vec state = draws.state[0], running
    cdef vec weights[LANES]
    cdef vec registers[8]
    cdef vec* cumulative = work.odds if Count is Many else &registers[0]
    cdef const vec* alpha
    cdef mask is_last
    for t in range(n_steps - 1, -1, -1):
        alpha, running = filtered + t * width, splat(0)
        is_last = equal(pack.last_step, splat(first + t))
        for s in range(vecs_for(n)):
            weights_into(job, n, state, s, weights)
            for u in range(LANES):
                i = s * LANES + u
                if i < n:
                    running += where(is_last, splat(1), weights[u]) * (
                        splat((<const double*>alpha)[i]) if solo else alpha[i]
                    )
                    cumulative[i] = running
        counter -= GOLDEN
        state = work.results[t] = drawn(cumulative, n, uniform(counter))
    draws.state[0] = state


cdef inline Py_ssize_t gather_odds(
    Ring* ring, const Job* job, const Pack* pack, const Column* columns, const vec* alpha, vec* odds
) noexcept nogil:
    """Lay alpha(i) A[i, j] over each lane's column out as a row, and return its width."""
    cdef Py_ssize_t width = job.layouts[pack.solo].width, n = 1, lane, k, i
    cdef const double* source
    cdef const double* weight
    cdef double* out
    for lane in range(LANES):
        n = max(n, columns[lane].n_terms)
    for lane in range(LANES):
        for k in range(n):
            out = <double*>(odds + k) + lane
            if k >= columns[lane].n_terms:
                out[0] = Ring is Wide
                if Ring is Wide:
                    out[n * LANES] = -INFINITY
                continue
            i = columns[lane].sources[k * LANES] if columns[lane].sources else k
            source = <const double*>alpha + (i if pack.solo else i * LANES + lane)
            weight = columns[lane].weights + k * columns[lane].stride
            out[0] = source[0] * (weight[0] if columns[lane].weights else 1)
            if Ring is Wide:
                out[n * LANES] = source[width * LANES] + (
                    weight[job.forward.plane * LANES] if columns[lane].weights else 0
                )
    return n


cdef inline void lay_jump_odds(
    Ring* ring, const Jumps* jumps, bint solo, vec states, mask is_last, const vec* alpha, vec* odds
) noexcept nogil:
    """As gather_odds, for transitions that stay or jump."""
    cdef Py_ssize_t n = jumps.n_states, i
    cdef vec numbers
    cdef Number target = states_targets(ring, jumps, states, &numbers), weight, x
    for i in range(n):
        weight = times(ring, weight_of(ring, jumps, jumps.leave, i, solo), target)
        x = plus(ring, weight, weight_of(ring, jumps, jumps.keep, i, solo))
        weight = choose(is_last, one(ring), choose(equal(numbers, splat(i)), x, weight))
        if solo:
            x = broadcast(ring, <const double*>alpha + i, vecs_for(n))
        else:
            x = load(ring, alpha + i, n)
        store(ring, odds + i, n, times(ring, x, weight))


cdef inline void_apart draw_any(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack, const Draws* draws,
    Py_ssize_t first, Py_ssize_t n_steps, const vec* filtered
) noexcept nogil:
    cdef Py_ssize_t row = job.layouts[pack.solo].width * planes(ring), t, lane, n, k
    cdef ivec counter = first_counter(job, draws)
    cdef Matrix matrix = job.forward
    cdef word* states = <word*>draws.state
    cdef Column columns[LANES]
    cdef Number x
    cdef vec top, running
    for t in range(n_steps - 1, -1, -1):
        if is_loaded(&matrix):
            select_move(ring, job, work, pack, first + t, &matrix)
        for lane in range(LANES):
            columns[lane] = Column(0, NULL, 0, NULL)
            if matrix.structure == JUMPS:
                pass
            elif lane < draws.count and first + t + 1 == draws.runs[lane].length:
                columns[lane].n_terms = job.n_states
            elif lane < draws.count and first + t + 1 < draws.runs[lane].length:
                columns[lane] = column_of(&matrix, states[lane], 0 if pack.solo else lane)
        if matrix.structure == JUMPS:
            n = job.n_states
            lay_jump_odds(
                ring, &matrix.jumps, pack.solo, draws.state[0],
                equal(pack.last_step, splat(first + t)), filtered + t * row, work.odds,
            )
        else:
            n = gather_odds(ring, job, pack, columns, filtered + t * row, work.odds)
        top, running = peak_of(ring, work.odds, n, False), splat(0)
        for k in range(n):
            x = load(ring, work.odds + k, n)
            running += to_probability(ring, Number(x.value, x.exponent - top))
            work.odds[k] = running
        draws.state[0] = drawn(work.odds, n, uniform(counter + <word>(first + t) * GOLDEN))
        for lane in range(LANES):
            if columns[lane].sources != NULL:
                k = min(<Py_ssize_t>states[lane], columns[lane].n_terms - 1)
                states[lane] = columns[lane].sources[k * LANES]
        work.results[t] = draws.state[0]


cdef inline void_apart write_draws(
    const Job* job, Workspace* work, const Pack* pack, const Draws* draws, Py_ssize_t first,
    Py_ssize_t n_steps, mask possible
) noexcept nogil:
    cdef double* lanes[LANES]
    cdef Py_ssize_t start[LANES]
    cdef Py_ssize_t stop[LANES]
    cdef Py_ssize_t lane, side, t
    cdef const Run* run
    for t in range(n_steps):
        work.results[t] = where(possible, work.results[t], state_number(-1))
    for lane in range(LANES):
        run = draws.runs[lane]
        lanes[lane] = <double*>(
            row_address(&job.output, run, run.begin + first)
            + draws.paths[lane] * job.output.column_stride
        )
        start[lane] = clamp(run.own_start - first, 0, n_steps)
        stop[lane] = clamp(run.own_stop - first, 0, n_steps) if lane < draws.count else 0
        for side in range(2 if pack.has_warm_ups and lane < draws.count else 0):
            t = seam_within(run, side, first, n_steps)
            if t >= 0:  # a hash of all the paths' states stands in for the posterior
                seam_record(job, run, side)[1 + job.n_states] += (
                    ((<word*>(work.results + t))[lane] + 1)
                    * (1 + in_lane(uniform(to_bits(state_number(draws.paths[lane]))), 0))
                )
    deinterleave(work.results, 1, n_steps, lanes, start, stop)


cdef inline bint sample_block(
    Ring* ring, Count* count, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps, Py_ssize_t kept, mask possible
) noexcept nogil:
    cdef Py_ssize_t n_paths = job.output.n_columns, path = 0, lane
    cdef Draws draws
    if is_loaded(&job.forward) and not load_moves(ring, job, work, pack, first, n_steps):
        return False
    draws.state = work.path_states
    while path < n_paths:
        draws.count = min(n_paths - path, <int>LANES) if pack.solo else pack.n_runs
        for lane in range(LANES):
            draws.runs[lane] = &pack.runs[lane]
            draws.paths[lane] = path + (min(lane, draws.count - 1) if pack.solo else 0)
        if Ring is Scaled and job.forward.structure == DENSE:
            draw_dense(count, job, work, pack, &draws, first, n_steps, work.filtered + kept)
        else:
            draw_any(ring, job, work, pack, &draws, first, n_steps, work.filtered + kept)
        write_draws(job, work, pack, &draws, first, n_steps, possible)
        path += draws.count if pack.solo else 1
        draws.state += 1
        if work.is_caller:  # with many paths, even one step can take seconds
            goes_on(job.call, n_steps * (30.0 + 5 * job.n_states))
        if job.call.status != RUNNING:
            return False
    return True
