# Expected counts, from a block that the pass back has been through:
#
#   P(state i at t, j at t + 1, given all observations) = alpha_t(i) A[i, j] w_{t+1}(j)
#
# A and w are multiplied first, as for beta, so that a huge exponent in each cancels exactly.

from hmmfast._kernels.arrays cimport write_lanes
from hmmfast._kernels.blocks cimport results_by_lanes
from hmmfast._kernels.job cimport Job, Workspace
from hmmfast._kernels.jumps cimport Jumps, add_jumps, target_of, weight_of
from hmmfast._kernels.packs cimport (
    OWN_MOVES, OWN_STEPS, Pack, Window, by_lanes, is_all_owned, open_window,
)
from hmmfast._kernels.products cimport Factor, add_products, fold
from hmmfast._kernels.semiring cimport (
    Number, Ring, Scaled, broadcast, choose, load, planes, store, times, to_probability, zero,
    zero_planes,
)
from hmmfast._kernels.stays cimport select_stays
from hmmfast._kernels.transitions cimport (
    DENSE, JUMPS, SPARSE, STEPWISE, Column, Matrix, SparseSolo, column_of, term,
)
from hmmfast._kernels.vec cimport (
    LANES, at_most, fill, in_lane, less, load_strided, mask, splat, total, vec, vecs_for,
    void_apart, where,
)


cdef inline void apply_weights(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps, vec* filtered
) noexcept nogil:
    """Multiply alpha and gamma by each sequence's weight, and by zero in a run's warm-ups."""
    cdef Py_ssize_t width = job.layouts[pack.solo].width, t, j
    cdef double weights[LANES]
    cdef vec weight
    cdef vec* alpha
    cdef mask counted
    cdef Number x
    for j in range(LANES):
        weights[j] = job.weights[pack.runs[0 if pack.solo else j].sequence] if job.weights else 1
    weight = load_strided(weights, 1)
    for t in range(n_steps):
        counted = at_most(pack.own_start, splat(first + t)) & less(splat(first + t), pack.own_stop)
        alpha = filtered + t * width * planes(ring)
        for j in range(width):
            work.results[t * width + j] *= where(counted, weight, splat(0))
            x = load(ring, alpha + j, width)
            x.value *= weight
            store(ring, alpha + j, width, choose(counted, x, zero(ring)))


cdef inline void add_each_transition(
    Ring* ring, const Job* job, const vec* alpha, const vec* w, Py_ssize_t n_rows, double* counts
) noexcept nogil:
    cdef Py_ssize_t n = job.n_states, row = n * planes(ring), i, j, k, t, entry
    cdef Column column
    cdef Number weight, joint
    cdef vec expected
    for j in range(n):
        column = column_of(&job.forward, j, 0)
        for k in range(column.n_terms):
            if column.sources == NULL:
                i, entry = k, k * n + j
            else:
                i = column.sources[k * LANES]
                entry = job.forward.entries[column.sources + k * LANES - job.forward.sources]
            if entry < 0:
                continue
            weight = broadcast(ring, column.weights + k * LANES, job.forward.plane)
            expected = splat(0)
            for t in range(n_rows):
                joint = times(ring, weight, load(ring, w + t * row + j, n))
                joint = times(ring, load(ring, alpha + t * row + i, n), joint)
                expected += to_probability(ring, joint)
            counts[entry] += total(expected)


cdef inline void add_sparse_solo(
    Ring* ring, const Job* job, const vec* alpha, const vec* w, Py_ssize_t n_steps, double* counts
) noexcept nogil:
    """`add_each_transition` for a solo block as it lies, by the terms of the pass back."""
    cdef const Matrix* matrix = &job.backward
    cdef Py_ssize_t width = vecs_for(job.n_states), row = width * planes(ring), s, k, t, u
    cdef Number joint
    cdef vec expected
    for s in range(width):
        for k in range(matrix.slices[s], matrix.slices[s + 1]):
            expected = splat(0)
            for t in range(n_steps):
                joint = term(ring, <SparseSolo*>NULL, matrix, 0, w + t * row, width, s, 0, k)
                joint = times(ring, load(ring, alpha + t * row + s, width), joint)
                expected += to_probability(ring, joint)
            for u in range(LANES):
                if matrix.entries[k * LANES + u] >= 0:
                    counts[matrix.entries[k * LANES + u]] += in_lane(expected, u)


cdef inline void write_each_move(
    Ring* ring, const Job* job, Workspace* work, const Window* window, const vec* alpha,
    const vec* w
) noexcept nogil:
    cdef Py_ssize_t n = job.n_states, row = n * planes(ring), t, i, j
    cdef Number joint
    for t in range(window.n_rows):
        for i in range(n):
            for j in range(n):
                joint = times(
                    ring, load(ring, work.moves + (t * row + i) * n + j, n * n),
                    load(ring, w + t * row + j, n),
                )
                work.plain_moves[(t * n + i) * n + j] = to_probability(
                    ring, times(ring, load(ring, alpha + t * row + i, n), joint)
                )
    write_lanes(&job.move_counts, window, work.moves, work.plain_moves)


cdef inline void count_jumps(
    Ring* ring, const Job* job, Workspace* work, const Window* window, const vec* alpha,
    const vec* w, double* counts
) noexcept nogil:
    """Write each step's expected stays, and add up the jumps into each state."""
    cdef Py_ssize_t n = job.n_states, row = n * planes(ring), t, j
    cdef Py_ssize_t given = job.chain.moves.n_columns
    cdef Jumps jumps = job.forward.jumps
    cdef vec* arrivals = work.scratch
    cdef Number shared, after, joint
    fill(arrivals, n, 0)
    fill(work.plain_moves, window.n_rows * given, 0)
    for t in range(window.n_rows):
        select_stays(ring, job, work, t, False, &jumps)
        add_jumps(ring, &jumps, False, alpha + t * row, &shared)
        for j in range(n):
            after = load(ring, w + t * row + j, n)
            joint = times(ring, shared, times(ring, target_of(ring, &jumps, j), after))
            arrivals[j] += to_probability(ring, joint)
            joint = times(ring, weight_of(ring, &jumps, jumps.keep, j, False), after)
            work.plain_moves[t * given + min(j, given - 1)] += to_probability(
                ring, times(ring, load(ring, alpha + t * row + j, n), joint)
            )
    for j in range(n):
        counts[j] += total(arrivals[j])
    write_lanes(&job.move_counts, window, work.scratch, work.plain_moves)


cdef inline void_apart add_counts(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps, Py_ssize_t kept
) noexcept nogil:
    cdef Py_ssize_t n = job.n_states, row = job.layouts[pack.solo].width * planes(ring), k
    cdef double* transitions = work.statistics + n
    cdef double padding[2]
    cdef Window window
    if job.weights != NULL or not is_all_owned(pack, first, n_steps):
        apply_weights(ring, job, work, pack, first, n_steps, work.filtered + kept)

    cdef const vec* gamma = results_by_lanes(job, work, pack, n_steps)
    if first == 0:
        for k in range(n):
            work.statistics[k] += in_lane(gamma[k], 0) if pack.solo else total(gamma[k])
    open_window(&window, &work.ahead, pack, first, n_steps, OWN_STEPS)
    if job.family.collect != NULL:
        gamma = fold(gamma, window.n_rows, n, job.family.n_states, work.spare[1])
        job.family.collect(
            &job.family, &window, work.scratch, gamma, transitions + job.n_transitions
        )

    if pack.solo and job.forward.structure == SPARSE and n > LANES and not job.backward.n_hubs:
        add_sparse_solo(
            ring, job, work.filtered + kept, work.emissions + kept + row, n_steps, transitions
        )
        return
    zero_planes(ring, padding)
    cdef const vec* alpha = by_lanes(
        pack, work.filtered + kept, n_steps, n, planes(ring), padding, work.spare[0]
    )
    cdef const vec* w = by_lanes(
        pack, work.emissions + kept + row, n_steps, n, planes(ring), padding, work.spare[1]
    )
    if job.forward.structure == JUMPS:
        open_window(&window, &work.ahead, pack, first, n_steps, OWN_MOVES)
        count_jumps(ring, job, work, &window, alpha, w, transitions)
    elif job.forward.structure == STEPWISE:
        open_window(&window, &work.ahead, pack, first, n_steps, OWN_MOVES)
        write_each_move(ring, job, work, &window, alpha, w)
    elif Ring is Scaled and job.forward.structure == DENSE:
        # A[i, j] is the same at every step, so the driver multiplies by it once, at the end.
        add_products(Factor(alpha, n), Factor(w, n), window.n_rows, work.scratch, transitions)
    else:
        add_each_transition(ring, job, alpha, w, window.n_rows, transitions)
