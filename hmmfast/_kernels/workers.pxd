# The work on one pack, from start to finish.
#
# A lattice longer than a chunk is not kept. The forward pass leaves a checkpoint at each chunk,
# and the pass back computes each chunk again from there.

from hmmfast._kernels.arrays cimport read_lanes
from hmmfast._kernels.blocks cimport write_output
from hmmfast._kernels.call cimport BAD_DATA
from hmmfast._kernels.forward cimport begin_forward, inexact_lanes, run_forward
from hmmfast._kernels.job cimport (
    EVALUATE, SAMPLE, SMOOTH, Cursor, Job, Layout, Workspace, carry_on, goes_back, refuse,
)
from hmmfast._kernels.packs cimport ALL_STEPS, Pack, Window, is_real, open_window
from hmmfast._kernels.sampling cimport sample_block
from hmmfast._kernels.semiring cimport (
    MaxPlus, Number, Ring, Scaled, Wide, choose, is_positive, planes, reciprocal, store, to_log,
    zero,
)
from hmmfast._kernels.smoothing cimport smooth_block
from hmmfast._kernels.traceback cimport state_number, trace_block
from hmmfast._kernels.transitions cimport DENSE, is_loaded
from hmmfast._kernels.vec cimport (
    LANES, Count, Eight, Five, Four, Many, One, Seven, Six, Three, Two, copy, equal, fill, in_lane,
    splat, vec, void_apart, where,
)


cdef inline Py_ssize_t checkpoint_size(Py_ssize_t row) noexcept nogil:
    return sizeof(Cursor) + row * sizeof(vec)


cdef inline void_apart report_scores(
    Ring* ring, const Job* job, const Workspace* work, const Pack* pack
) noexcept nogil:
    cdef vec log_prob = to_log(ring, work.cursor.mass)
    cdef vec inexact = where(inexact_lanes(work), splat(1), splat(0))
    cdef Py_ssize_t lane
    log_prob = where(
        is_positive(ring, work.cursor.mass),
        log_prob + work.cursor.last_level + job.ending_shift, log_prob,
    )
    for lane in range(pack.n_runs):
        job.log_prob[pack.runs[lane].index] = in_lane(log_prob, lane)
        job.inexact[pack.runs[lane].index] = in_lane(inexact, lane) != 0


cdef inline bint run_back(
    Ring* ring, Count* count, const Job* job, Workspace* work, const Pack* pack, Py_ssize_t start,
    Py_ssize_t stop, Number mass
) noexcept nogil:
    """Go back through the chunk from `start` to `stop`, whose lattice is at hand."""
    cdef const Layout* layout = &job.layouts[pack.solo]
    cdef Py_ssize_t row = layout.width * planes(ring), first
    cdef bint done
    if job.task == SMOOTH:
        copy(work.emissions + (stop - start) * row, work.carry, row)
    while stop > max(start, pack.first_owned):
        # Warm-ups need no results, so a block ends where they begin.
        first = max(start, stop - layout.block, pack.first_owned)
        if stop > pack.owned_stop:
            first = max(first, pack.owned_stop)
        if Ring is MaxPlus:
            done = trace_block(
                count, job, work, pack, first, stop - first, (first - start) * row,
                is_positive(ring, mass),
            )
        elif job.task == SAMPLE:
            done = sample_block(
                ring, count, job, work, pack, first, stop - first, (first - start) * row,
                is_positive(ring, mass),
            )
        else:
            done = smooth_block(
                ring, count, job, work, pack, first, stop - first, (first - start) * row,
                reciprocal(ring, mass),
            )
        if not (done and carry_on(job, work, pack, stop - first)):
            return False
        stop = first
    return True


cdef inline void run_both_ways(
    Ring* ring, Count* count, const Job* job, Workspace* work, const Pack* pack
) noexcept nogil:
    cdef bint returns = goes_back(job)
    cdef Py_ssize_t width = job.layouts[pack.solo].width, row = width * planes(ring), j
    cdef Py_ssize_t chunk = job.layouts[pack.solo].chunk if returns else pack.longest
    cdef Py_ssize_t start = 0, stop = min(chunk, pack.longest)
    cdef char* checkpoint = work.checkpoints
    begin_forward(ring, job, work, pack)
    while True:
        if stop < pack.longest:
            (<Cursor*>checkpoint)[0] = work.cursor
            copy(<vec*>(checkpoint + sizeof(Cursor)), work.alpha, row)
            checkpoint += checkpoint_size(row)
        if not run_forward(
            ring, count, job, work, pack, start, stop, returns and stop == pack.longest
        ):
            returns = False
            break
        if stop == pack.longest:
            break
        start, stop = stop, min(stop + chunk, pack.longest)
    report_scores(ring, job, work, pack)
    if not returns:
        return

    # A run that failed the check goes back as an impossible one, and so counts for nothing.
    cdef Number mass = choose(inexact_lanes(work), zero(ring), work.cursor.mass)
    if Ring is MaxPlus:
        work.carry[0] = state_number(0)
    elif job.task == SAMPLE:
        fill(work.path_states, job.output.n_columns, 0)
    else:
        for j in range(width):
            store(ring, work.carry + j, width, zero(ring))
    while run_back(ring, count, job, work, pack, start, stop, mass) and start > pack.first_owned:
        start, stop = start - chunk, start
        checkpoint -= checkpoint_size(row)
        work.cursor = (<Cursor*>checkpoint)[0]
        copy(work.alpha, <vec*>(checkpoint + sizeof(Cursor)), row)
        if not run_forward(ring, count, job, work, pack, start, stop, True):
            return


cdef inline bint is_one_vec(const Job* job, const Pack* pack) noexcept nogil:
    return pack.solo and job.n_states <= LANES and not is_loaded(&job.forward)


cdef inline void run_unrolled(
    Ring* ring, const Job* job, Workspace* work, const Pack* pack
) noexcept nogil:
    cdef Py_ssize_t n = job.n_states if job.forward.structure == DENSE and not pack.solo else 0
    if is_one_vec(job, pack):
        run_both_ways(ring, <One*>NULL, job, work, pack)
    elif n == 2:
        run_both_ways(ring, <Two*>NULL, job, work, pack)
    elif n == 3:
        run_both_ways(ring, <Three*>NULL, job, work, pack)
    elif n == 4:
        run_both_ways(ring, <Four*>NULL, job, work, pack)
    elif n == 5:
        run_both_ways(ring, <Five*>NULL, job, work, pack)
    elif n == 6:
        run_both_ways(ring, <Six*>NULL, job, work, pack)
    elif n == 7:
        run_both_ways(ring, <Seven*>NULL, job, work, pack)
    elif n == 8:
        run_both_ways(ring, <Eight*>NULL, job, work, pack)
    else:
        run_both_ways(ring, <Many*>NULL, job, work, pack)


cdef inline void run_scaled(const Job* job, Workspace* work, const Pack* pack) noexcept nogil:
    run_unrolled(<Scaled*>NULL, job, work, pack)


cdef inline void run_max_plus(const Job* job, Workspace* work, const Pack* pack) noexcept nogil:
    run_unrolled(<MaxPlus*>NULL, job, work, pack)


cdef inline void run_wide(const Job* job, Workspace* work, const Pack* pack) noexcept nogil:
    if is_one_vec(job, pack):
        run_both_ways(<Wide*>NULL, <One*>NULL, job, work, pack)
    else:
        run_both_ways(<Wide*>NULL, <Many*>NULL, job, work, pack)


cdef inline void read_posteriors(
    const Job* job, Workspace* work, const Window* window
) noexcept nogil:
    """Put the given posteriors in work.densities. A label stands for a state that is certain."""
    cdef Py_ssize_t n = job.n_states, t, k
    cdef vec label
    if job.labels.data == NULL:
        read_lanes(&job.output, window, work.scratch, work.densities)
        return
    read_lanes(&job.labels, window, work.scratch + window.n_rows, work.scratch)
    for t in range(window.n_rows):
        label = where(is_real(window, t), work.scratch[t], splat(-1))
        for k in range(n):
            work.densities[t * n + k] = where(equal(label, splat(k)), splat(1), splat(0))


cdef inline void run_family_alone(const Job* job, Workspace* work, const Pack* pack) noexcept nogil:
    """Write log densities to job.output, or collect statistics from the posteriors in it."""
    cdef Py_ssize_t first = 0, n_steps = 0
    cdef Window window
    while first < pack.longest and carry_on(job, work, pack, n_steps):
        n_steps = min(job.layouts[pack.solo].block, pack.longest - first)
        open_window(&window, &work.ahead, pack, first, n_steps, ALL_STEPS)
        if not job.family.evaluate(&job.family, &window, work.scratch, work.densities):
            refuse(job, BAD_DATA)
        elif job.task == EVALUATE:
            write_output(job, work, pack, first, n_steps, work.densities)
        else:
            read_posteriors(job, work, &window)
            job.family.collect(
                &job.family, &window, work.scratch, work.densities, work.statistics + job.n_states
            )
        first += n_steps
