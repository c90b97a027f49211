# Bringing a block's emissions and stepwise transitions into the ring's form, and results out.

from libc.math cimport INFINITY

from hmmfast._kernels.arrays cimport FLOAT32, FLOAT64, Array, read_lanes, write_lanes
from hmmfast._kernels.call cimport BAD_DATA, BAD_TRANSITIONS
from hmmfast._kernels.checks cimport least_probability, sum_tolerance
from hmmfast._kernels.families.given cimport all_below_infinity, copy_given, read_given
from hmmfast._kernels.job cimport FILTER, FORWARD, SMOOTH, Job, Workspace, refuse
from hmmfast._kernels.packs cimport (
    ALL_MOVES, ALL_STEPS, OWN_STEPS, Pack, Window, at_step, by_lanes, open_window, solo_step,
    to_solo,
)
from hmmfast._kernels.products cimport fold
from hmmfast._kernels.semiring cimport (
    MaxPlus, Number, Ring, Wide, broadcast, choose, encode_rows, load, magnitude, planes, store,
    times, zero, zero_planes,
)
from hmmfast._kernels.sharing cimport copy_to_states, write_by_column
from hmmfast._kernels.stays cimport load_stays, select_stays
from hmmfast._kernels.transitions cimport JUMPS, Matrix
from hmmfast._kernels.vec cimport (
    LANES, any_lane, at_most, bint_apart, equal, lane_numbers, less, load_strided, mask, no_lanes,
    splat, vabs, vec, vecs_for, void_apart, where,
)


cdef inline void note_tiny(Workspace* work, const Pack* pack, mask tiny) noexcept nogil:
    work.cursor.has_tiny |= ~no_lanes() if pack.solo and any_lane(tiny) else tiny


cdef inline void rule_out_other_states(
    const Job* job, Workspace* work, const Window* window, vec* block, Py_ssize_t row_size,
    vec impossible
) noexcept nogil:
    """Where a step has a label, set the block's entries for all other states to `impossible`."""
    cdef Py_ssize_t n = job.family.n_states, t, k
    cdef Py_ssize_t group = n // job.n_reported if job.n_reported else 1
    cdef vec label
    read_lanes(&job.labels, window, work.scratch + window.n_rows, work.scratch)
    for t in range(window.n_rows):
        label = work.scratch[t]
        for k in range(n):
            block[t * row_size + k] = where(
                less(label, splat(0)) | equal(label, splat(k // group if group > 1 else k)),
                block[t * row_size + k], impossible,
            )


cdef inline void_apart weigh_ends(
    Ring* ring, const Job* job, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps, vec* block
) noexcept nogil:
    """The end weights count as one more emission at a sequence's last step."""
    cdef Py_ssize_t width = job.layouts[pack.solo].width, plane = vecs_for(job.n_states), lane, t, j
    cdef Number emission, end
    cdef vec* row
    for lane in range(pack.n_runs):
        t = pack.runs[lane].sequence_length - 1 - pack.runs[lane].begin - first
        if not 0 <= t < min(n_steps, pack.runs[lane].length - first):
            continue
        row = block + t * width * planes(ring)
        for j in range(width):
            emission = load(ring, row + j, width)
            if pack.solo:
                emission = times(ring, emission, load(ring, job.end + j, plane))
            else:
                end = broadcast(ring, <const double*>job.end + j, plane)
                emission = choose(
                    equal(lane_numbers(), splat(lane)), times(ring, emission, end), emission
                )
            store(ring, row + j, width, emission)


cdef inline bint is_plainly_given(const Job* job) noexcept nogil:
    """Whether the caller's rows are long, and are a solo block's emissions as they stand."""
    cdef const Array* data = &job.family.data
    return (
        job.family.evaluate == read_given and job.n_states > 2 * LANES and data.dtype == FLOAT64
        and data.column_stride == sizeof(double) and job.emit_index == NULL
        and job.labels.data == NULL and job.end == NULL
    )


cdef inline bint_apart load_emissions(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_steps, vec* out
) noexcept nogil:
    """P(x_t given state) in the pack's layout, less the factors whose logs go to work.shifts."""
    cdef Py_ssize_t n = job.family.n_states
    cdef vec* encoded = work.spare[0] if pack.solo or job.emit_index else out
    cdef bint in_place = job.from_table or (Ring is not Wide and job.task != FORWARD)
    cdef vec* evaluated = encoded if in_place else work.densities
    cdef double padding[2]
    cdef Window window
    if Ring is MaxPlus and pack.solo and in_place and is_plainly_given(job):
        if not copy_given(&job.family, &pack.runs[0], first, n_steps, out):
            return refuse(job, BAD_DATA)
        return True
    open_window(&window, &work.ahead, pack, first, n_steps, ALL_STEPS)
    if not job.family.evaluate(&job.family, &window, work.scratch, evaluated):
        return refuse(job, BAD_DATA)
    if job.labels.data != NULL and job.from_table:
        rule_out_other_states(
            job, work, &window, encoded + (n if Ring is Wide else 0), n * planes(ring),
            magnitude(ring, zero(ring)),
        )
    elif job.labels.data != NULL:
        rule_out_other_states(job, work, &window, evaluated, n, splat(-INFINITY))
    if not (job.from_table or (Ring is MaxPlus and in_place)):
        note_tiny(
            work, pack,
            encode_rows(ring, evaluated, True, window.n_rows, n, encoded, work.shifts, &work.ahead),
        )
    if job.emit_index != NULL:
        copy_to_states(ring, job, work, pack, n_steps, encoded, out)
    elif pack.solo:
        zero_planes(ring, padding)
        to_solo(encoded, n_steps, n, planes(ring), padding, out)
    if job.end != NULL:
        weigh_ends(ring, job, pack, first, n_steps, out)
    return True


cdef inline bint rows_are_distributions(
    const Job* job, const Window* window, const vec* matrices
) noexcept nogil:
    cdef Py_ssize_t n = job.n_states, t, j, lane, _
    cdef double stops[LANES]
    cdef mask fine = ~no_lanes(), is_padding
    cdef vec least = splat(least_probability(job.chain.moves.dtype == FLOAT32)), row_sum
    for lane in range(LANES):
        stops[lane] = window.stop[lane]
    for t in range(window.n_rows):
        is_padding = at_most(load_strided(stops, 1), splat(t))
        for _ in range(n):
            row_sum = splat(0)
            for j in range(n):
                fine &= at_most(least, matrices[j])
                row_sum += matrices[j]
            fine &= is_padding | at_most(vabs(row_sum - 1.0), splat(sum_tolerance(n)))
            matrices += n
    return not any_lane(~fine)


cdef inline bint_apart load_moves(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first,
    Py_ssize_t n_moves
) noexcept nogil:
    """The stepwise matrices out of steps `first` on."""
    cdef Py_ssize_t size = job.n_states * job.n_states
    cdef Window window
    if job.chain.has_jumps:
        return load_stays(ring, job, work, pack, first, n_moves)
    work.first_move, work.n_moves = first, n_moves
    open_window(&window, &work.ahead, pack, first, n_moves, ALL_MOVES)
    read_lanes(&job.chain.moves, &window, work.moves, work.plain_moves)
    if not (
        all_below_infinity(work.plain_moves, window.n_rows * size) if job.chain.trans.is_log
        else rows_are_distributions(job, &window, work.plain_moves)
    ):
        return refuse(job, BAD_TRANSITIONS)
    note_tiny(
        work, pack,
        encode_rows(
            ring, work.plain_moves, job.chain.trans.is_log, window.n_rows, size,
            work.moves, work.move_offsets, &work.ahead,
        ),
    )
    return True


cdef inline vec select_move(
    Ring* ring, const Job* job, const Workspace* work, const Pack* pack, Py_ssize_t step,
    Matrix* matrix
) noexcept nogil:
    """Make `matrix` the loaded one out of `step`, and return the log of the factor it lost."""
    cdef Py_ssize_t t = step - work.first_move, size = matrix.plane * planes(ring)
    if matrix.structure == JUMPS:
        select_stays(ring, job, work, t, pack.solo, &matrix.jumps)
        return splat(0)
    if pack.solo:
        matrix.weights = <const vec*>solo_step(work.moves, size, work.n_moves, t)
    else:
        matrix.weights = work.moves + t * size
    return at_step(pack, work.move_offsets, work.n_moves, t)


cdef inline vec* results_by_lanes(
    const Job* job, Workspace* work, const Pack* pack, Py_ssize_t n_steps
) noexcept nogil:
    cdef double padding = 0
    return by_lanes(pack, work.results, n_steps, job.n_states, 1, &padding, work.spare[0])


cdef inline void_apart write_output(
    const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps,
    const vec* block
) noexcept nogil:
    cdef Window window
    open_window(&window, &work.ahead, pack, first, n_steps, OWN_STEPS)
    if job.by_column:
        write_by_column(job, work, &window, block)
        return
    if job.n_reported and (job.task == SMOOTH or job.task == FILTER):
        block = fold(
            block, window.n_rows, job.n_states, job.n_reported,
            work.scratch + window.n_rows * job.n_reported,
        )
    write_lanes(&job.output, &window, work.scratch, block)


cdef inline void_apart write_results(
    const Job* job, Workspace* work, const Pack* pack, Py_ssize_t first, Py_ssize_t n_steps
) noexcept nogil:
    write_output(job, work, pack, first, n_steps, results_by_lanes(job, work, pack, n_steps))
