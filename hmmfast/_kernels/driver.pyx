"""Run one request on all cores: the only module that allocates, raises or starts threads."""

cimport numpy as cnp
from cpython.exc cimport PyErr_Occurred
from cpython.ref cimport PyObject
from cython.parallel cimport prange
from libc.math cimport INFINITY, fabs, lgamma
from libc.stdint cimport int64_t
from libc.string cimport memset
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec
from posix.unistd cimport usleep

import numpy as np

from hmmfast._kernels.arena cimport Arena, allocate
from hmmfast._kernels.arrays cimport Array, dtype_of
from hmmfast._kernels.elementary cimport vexp, vlog
from hmmfast._kernels.families.categorical cimport set_up_categorical
from hmmfast._kernels.families.counts cimport N_TABULATED, set_up_counts
from hmmfast._kernels.families.gaussian cimport set_up_gaussian
from hmmfast._kernels.families.given cimport set_up_given
from hmmfast._kernels.family cimport Family
from hmmfast._kernels.job cimport (
    BACKWARD, BAD_DATA, BAD_TRANSITIONS, COLLECT, DECODE, EVALUATE, FILTER, FORWARD, INTERRUPTED,
    RUNNING, SCORE, SMOOTH, Job, Verdict, Workspace,
)
from hmmfast._kernels.packs cimport Pack
from hmmfast._kernels.parameters cimport prepare_parameters
from hmmfast._kernels.schedule cimport Entry, Piece, Schedule, describe_pack, make_schedule
from hmmfast._kernels.semiring cimport MaxPlus, Ring, Scaled, Wide
from hmmfast._kernels.transitions cimport DENSE, Column, column_of
from hmmfast._kernels.vec cimport LANES, cpu_maxes_on_adders, in_lane, splat
from hmmfast._kernels.workers cimport run_family_alone, run_max_plus, run_scaled, run_wide
from hmmfast._kernels.workspace cimport allocate_workspace, estimate_cycles, size_blocks

cnp.import_array()


cdef extern from "Python.h":
    int leave_signal_error "PyErr_CheckSignals"() noexcept

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    """
    #define fetch_add(counter, n) __atomic_fetch_add(counter, n, __ATOMIC_RELAXED)
    """
    Py_ssize_t fetch_add(Py_ssize_t* counter, Py_ssize_t n)


cdef dict TASKS = {
    "score": SCORE, "forward": FORWARD, "backward": BACKWARD, "filter": FILTER, "smooth": SMOOTH,
    "count": SMOOTH, "decode": DECODE, "best_score": SCORE, "best_prefixes": FORWARD,
    "evaluate": EVALUATE, "collect": COLLECT,
}
cdef double MAX_PLUS_UNIT = cpu_maxes_on_adders()
cdef tuple LOG_FACTORIALS = (np.array([lgamma(n + 1) for n in range(<int>N_TABULATED)]),)


cdef tuple set_up_family(Family* family, str kernel, tuple parameters):
    """Returns the shapes of the family's statistics."""
    if kernel == "given":
        return set_up_given(family)
    if kernel == "categorical":
        return set_up_categorical(family, parameters)
    if kernel == "gaussian_diag" or kernel == "gaussian_full":
        return set_up_gaussian(family, parameters, kernel == "gaussian_full")
    if kernel == "poisson" or kernel == "multinomial":
        return set_up_counts(family, parameters + LOG_FACTORIALS, kernel == "multinomial")
    raise ValueError(f"no emission kernel is called {kernel!r}")


cdef int describe_array(Array* array, object rows, Arena* arena, bint backwards) except -1:
    """`rows` is None, (rows[, columns]), (sequences, rows, columns), or a list of like arrays."""
    if rows is None or (type(rows) is list and not rows):
        return 0
    cdef cnp.ndarray first = rows[0] if type(rows) is list else rows
    cdef int axis = first.ndim == 3
    cdef Py_ssize_t i
    array.data, array.dtype, array.backwards = first.data, dtype_of(first), backwards
    array.row_stride = first.strides[axis]
    array.n_columns = first.shape[axis + 1] if first.ndim > 1 else 1
    array.column_stride = first.strides[axis + 1] if array.n_columns > 1 else array.row_stride
    if type(rows) is list:
        array.sequences = <char**>allocate(arena, len(rows), sizeof(char*))
        for i in range(len(rows)):
            array.sequences[i] = (<cnp.ndarray?>rows[i]).data
    elif axis:
        array.padded_stride = first.strides[0]
    else:
        array.packed_stride = array.row_stride
    return 0


cdef double seconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef void poll(const Job* job, Workspace* work) noexcept nogil:
    """Run Python's signal handlers, ten times a second, and stop the job if one raises."""
    work.unpolled_cycles = 0
    if not work.is_caller or job.verdict[0] != RUNNING:
        return
    cdef double now = seconds()
    if work.polled_at == 0:
        work.polled_at = now
    elif now - work.polled_at > 0.1:
        work.polled_at = now
        with gil:
            if leave_signal_error() < 0:
                job.verdict[0] = INTERRUPTED


cdef struct Progress:
    Py_ssize_t taken
    Py_ssize_t done


cdef void take_tasks(
    const Job* job, const Schedule* schedule, Workspace* work, Progress* progress,
    double* statistics, Py_ssize_t n_statistics
) noexcept nogil:
    """One thread's part: the next task that no other has taken, until there are none."""
    cdef Py_ssize_t task = fetch_add(&progress.taken, 1), p, stop
    cdef Pack packs[2]
    while task < schedule.n_tasks:
        work.statistics = statistics + task * n_statistics
        memset(work.statistics, 0, n_statistics * sizeof(double))
        p, stop = schedule.tasks[task], schedule.tasks[task + 1]
        describe_pack(schedule, p, &packs[p % 2])
        while p < stop and job.verdict[0] == RUNNING:
            work.next_pack = NULL
            if p + 1 < stop:
                describe_pack(schedule, p + 1, &packs[(p + 1) % 2])
                work.next_pack = &packs[(p + 1) % 2]
            job.worker(job, work, &packs[p % 2])
            p += 1
        fetch_add(&progress.done, 1)
        task = fetch_add(&progress.taken, 1)

    # Only the calling thread can see Ctrl-C, so it keeps looking while the others finish.
    cdef double began = 0
    while work.is_caller and fetch_add(&progress.done, 0) < schedule.n_tasks:
        poll(job, work)
        began = began or seconds()
        if seconds() - began > 0.005:
            usleep(100)
        else:
            sched_yield()


cdef int run_tasks(
    const Job* job, const Schedule* schedule, Workspace** spaces, int n_threads, double* statistics,
    Py_ssize_t n_statistics
) except -1:
    cdef Progress progress = Progress(0, 0)
    cdef int thread
    with nogil:
        if n_threads == 1:  # keep clear of OpenMP, which a forked child must
            take_tasks(job, schedule, spaces[0], &progress, statistics, n_statistics)
        else:
            for thread in prange(n_threads, num_threads=n_threads, schedule="static"):
                take_tasks(job, schedule, spaces[thread], &progress, statistics, n_statistics)
    return -1 if PyErr_Occurred() else 0


cdef int run_in_ring(
    Ring* ring, Job* job, Schedule* schedule, Arena* arena, object request, double* totals,
    Py_ssize_t n_statistics
) except -1:
    """Do the runs in schedule.order, and add their statistics to `totals`."""
    cdef Py_ssize_t i, j
    cdef Column column
    if Ring is Scaled:
        job.worker = run_scaled
    elif Ring is Wide:
        job.worker = run_wide
    else:
        job.worker = run_family_alone if request.chain is None else run_max_plus
    prepare_parameters(ring, job, arena, request.chain)
    estimate_cycles(ring, job)
    make_schedule(schedule, job, arena, n_statistics)
    size_blocks(ring, job, schedule.longest)

    cdef int n_threads = 1
    if schedule.n_tasks > 1:
        n_threads = min(request.thread_count(), schedule.n_tasks)
    cdef Workspace** spaces = <Workspace**>allocate(arena, n_threads, sizeof(Workspace*))
    for i in range(n_threads):
        spaces[i] = <Workspace*>allocate(arena, 1, sizeof(Workspace))
        allocate_workspace(ring, job, schedule.longest, arena, spaces[i])
        spaces[i].is_caller = i == 0
    cdef double* statistics = <double*>allocate(
        arena, <double>schedule.n_tasks * n_statistics, sizeof(double)
    )
    run_tasks(job, schedule, spaces, n_threads, statistics, n_statistics)
    if job.verdict[0] == BAD_DATA:
        request.emitter.refuse(request.batch)
    elif job.verdict[0] == BAD_TRANSITIONS:
        request.chain.refuse_moves(request.batch)
    if job.verdict[0] != RUNNING:
        raise ValueError("the input changed while it was being read")

    for i in range(schedule.n_tasks):
        for j in range(n_statistics):
            totals[j] += statistics[i * n_statistics + j]
    if Ring is Scaled and job.wants_counts and job.forward.structure == DENSE:
        for j in range(job.n_states):  # see add_counts
            column = column_of(&job.forward, j, 0)
            for i in range(job.n_states):
                totals[(i + 1) * job.n_states + j] *= column.weights[i * LANES]
    return 0


cdef int describe_job(Job* job, Arena* arena, object request) except -1:
    cdef bint backwards = job.task == BACKWARD
    describe_array(&job.family.data, request.batch.rows, arena, backwards)
    job.family.data.n_columns = request.batch.n_features
    describe_array(&job.output, request.output, arena, backwards)
    describe_array(&job.labels, request.labels, arena, backwards)
    if request.weights is not None:
        job.weights = <const double*>cnp.PyArray_DATA(request.weights)
    chain = request.chain
    if chain is not None and chain.moves is not None:
        describe_array(&job.moves, chain.moves, arena, backwards)
        describe_array(&job.move_counts, request.move_counts, arena, False)
        job.moves.between_steps, job.moves_are_logs = True, chain.log
        job.tolerance = chain.tolerance
    elif job.wants_counts:
        job.n_transitions = cnp.PyArray_SIZE(chain.values)
    return 0


cdef int list_runs(
    Schedule* schedule, Arena* arena, cnp.ndarray lengths, object pieces, int64_t longest
) except -1:
    cdef Py_ssize_t n = len(lengths), i, length
    cdef int64_t* first_rows = <int64_t*>allocate(arena, n + 1, sizeof(int64_t))
    schedule.lengths, schedule.first_rows = <const int64_t*>lengths.data, first_rows
    first_rows[0] = 0
    for i in range(n):
        first_rows[i + 1] = first_rows[i] + schedule.lengths[i]
    schedule.pieces = NULL
    if pieces is not None:
        n, schedule.pieces = len(pieces), <const Piece*>cnp.PyArray_DATA(pieces)
    schedule.order, schedule.n_runs = <Entry*>allocate(arena, n, sizeof(Entry)), 0
    for i in range(n):
        length = schedule.pieces[i].length if schedule.pieces else schedule.lengths[i]
        if 0 < length <= longest:
            schedule.order[schedule.n_runs] = Entry(i, length)
            schedule.n_runs += 1
    return 0


cdef bint keep_inexact(Schedule* schedule, const char* inexact) noexcept:
    cdef Py_ssize_t n = 0, i
    for i in range(schedule.n_runs):
        if inexact[schedule.order[i].index]:
            schedule.order[n] = schedule.order[i]
            n += 1
    schedule.n_runs = n
    return n > 0


cdef object zeros(cnp.npy_intp n):
    return cnp.PyArray_ZEROS(1, &n, cnp.NPY_FLOAT64, 0)


def run(request, pieces=None, int64_t longest=2**63 - 1):
    """Carry out a request on the given pieces, or on all whole sequences up to a length.

    Returns each run's log-probability, the flat statistics, the shapes of the family's part of
    those, and the pieces' seams.
    """
    cdef char stack[1 << 15]
    cdef list arrays = []
    cdef Arena arena = Arena(&stack[0], &stack[0] + sizeof(stack), <PyObject*>arrays)
    cdef Verdict verdict = RUNNING
    cdef Schedule schedule
    cdef Job job
    cdef str task = request.task
    memset(&job, 0, sizeof(Job))
    job.task, job.wants_counts = TASKS[task], task == "count"
    job.verdict, job.poll, job.forward.unit = &verdict, poll, MAX_PLUS_UNIT
    describe_job(&job, &arena, request)
    kernel, parameters, _, job.family.allows_missing = request.emitter
    if parameters:
        parameters = tuple([np.ascontiguousarray(array, np.float64) for array in parameters])
    shapes = set_up_family(&job.family, kernel, parameters)
    job.n_states = job.family.n_states
    if request.chain is not None and request.chain.n_states != job.n_states:
        raise ValueError(
            f"the emissions are for {job.n_states} states, but {request.chain.names[0]} has "
            f"{request.chain.n_states}"
        )

    cdef Py_ssize_t n_statistics = 0, size
    if job.wants_counts or job.task == COLLECT:
        n_statistics = job.n_states + job.n_transitions
        for shape in shapes:
            size = 1
            for extent in shape:
                size *= extent
            n_statistics += size
    lengths = request.batch.lengths
    cdef Py_ssize_t n = len(lengths if pieces is None else pieces)
    log_prob, statistics, seams = zeros(n), zeros(n_statistics) if n_statistics else None, None
    cdef double* totals = <double*>cnp.PyArray_DATA(statistics) if n_statistics else NULL
    if pieces is not None:
        seams = np.zeros((n, 2, 1 + 2 * job.n_states))
        job.seams = <double*>cnp.PyArray_DATA(seams)
    job.log_prob, job.inexact = <double*>cnp.PyArray_DATA(log_prob), <char*>allocate(&arena, n, 1)

    list_runs(&schedule, &arena, lengths, pieces, longest)
    if schedule.n_runs == 0:
        pass
    elif request.chain is None or job.task == DECODE or task.startswith("best"):
        run_in_ring(<MaxPlus*>NULL, &job, &schedule, &arena, request, totals, n_statistics)
    else:
        run_in_ring(<Scaled*>NULL, &job, &schedule, &arena, request, totals, n_statistics)
        if keep_inexact(&schedule, job.inexact):
            run_in_ring(<Wide*>NULL, &job, &schedule, &arena, request, totals, n_statistics)
    return log_prob, statistics, shapes, seams


def count_nonzero(cnp.ndarray rows, bint is_log, double tolerance):
    """The non-zero weights in C-ordered float64 rows, or -1 if some row is not a distribution.

    Rows of logs need only be free of NaN and +inf.
    """
    cdef Py_ssize_t n = rows.shape[rows.ndim - 1], count = 0, valid = 0, i, j, u
    cdef Py_ssize_t size = cnp.PyArray_SIZE(rows)
    cdef const double* row
    cdef double absent = -INFINITY if is_log else 0
    cdef double sums[8]
    for i in range(size // n):
        row = <const double*>rows.data + i * n
        for j in range(n):
            count += row[j] != absent
            valid += (absent <= row[j]) & (row[j] < INFINITY)
        if not is_log:
            memset(sums, 0, sizeof(sums))
            for j in range(0, n - 7, 8):
                for u in range(8):
                    sums[u] += row[j + u]
            for j in range(n & -8, n):
                sums[0] += row[j]
            for u in range(1, 8):
                sums[0] += sums[u]
            if not fabs(sums[0] - 1) <= tolerance:
                return -1
    return count if valid == size else -1


def exp(double x):
    """The kernels' exp, to be tested against libm."""
    return in_lane(vexp(splat(x)), 0)


def log(double x):
    """The kernels' log, to be tested against libm."""
    return in_lane(vlog(splat(x)), 0)
