# Carrying a job out: prepare it, share it among the threads, and redo what failed the check.

from cython.parallel cimport prange
from libc.math cimport INFINITY
from libc.string cimport memset
from posix.unistd cimport usleep

from hmmfast._kernels.call cimport RUNNING, allocate, goes_on, seconds
from hmmfast._kernels.job cimport COLLECT, ENUMERATE, EVALUATE, Job, Workspace
from hmmfast._kernels.n_best cimport run_n_best
from hmmfast._kernels.packs cimport Pack
from hmmfast._kernels.parameters cimport prepare_parameters
from hmmfast._kernels.schedule cimport Schedule, describe_pack, make_schedule
from hmmfast._kernels.semiring cimport MaxPlus, Ring, Scaled, Wide
from hmmfast._kernels.transitions cimport DENSE, Column, column_of
from hmmfast._kernels.vec cimport LANES
from hmmfast._kernels.workers cimport run_family_alone, run_max_plus, run_scaled, run_wide
from hmmfast._kernels.workspace cimport estimate_cycles, new_workspace, size_blocks


cdef extern from * nogil:
    """
    #define fetch_add(counter, n) __atomic_fetch_add(counter, n, __ATOMIC_RELAXED)
    static double crowded_until;
    """
    Py_ssize_t fetch_add(Py_ssize_t* counter, Py_ssize_t n)
    # A parallel loop ends only when every thread has had its turn on a core. On a crowded machine
    # that takes whole time slices, so brief jobs then keep to one thread until this time.
    double crowded_until


cdef struct Progress:
    Py_ssize_t taken
    Py_ssize_t done
    double* statistics          # of each task
    double alone                # the seconds that the caller would have needed by itself


cdef inline void take_tasks(
    const Job* job, const Schedule* schedule, Workspace* work, Progress* progress
) noexcept nogil:
    """One thread's part: the next task that no other has taken, until there are none."""
    cdef Py_ssize_t task = fetch_add(&progress.taken, 1), p, stop
    cdef Py_ssize_t n_taken = 0
    cdef double began = seconds() if schedule.n_tasks > 1 else 0
    cdef Pack packs[2]
    while task < schedule.n_tasks:
        work.statistics = progress.statistics + task * job.n_statistics
        memset(work.statistics, 0, job.n_statistics * sizeof(double))
        p, stop = schedule.tasks[task], schedule.tasks[task + 1]
        describe_pack(schedule, p, &packs[p % 2])
        while p < stop and job.call.verdict == RUNNING:
            work.next_pack = NULL
            if p + 1 < stop:
                describe_pack(schedule, p + 1, &packs[(p + 1) % 2])
                work.next_pack = &packs[(p + 1) % 2]
            job.worker(job, work, &packs[p % 2])
            p += 1
        fetch_add(&progress.done, 1)
        task, n_taken = fetch_add(&progress.taken, 1), n_taken + 1
    if not work.is_caller or n_taken == schedule.n_tasks == 1:
        return
    progress.alone = (seconds() - began) * schedule.n_tasks / n_taken if n_taken else INFINITY

    # Only the calling thread can see Ctrl-C, so it keeps looking while the others finish.
    began = seconds()
    while fetch_add(&progress.done, 0) < schedule.n_tasks:
        goes_on(job.call, 1e6)
        if seconds() - began > 0.001:
            usleep(50)


cdef inline void run_tasks(
    const Job* job, const Schedule* schedule, Workspace** spaces, int n_threads
) noexcept nogil:
    cdef Py_ssize_t size = job.n_statistics, task, i
    cdef Progress progress = Progress(
        0, 0, <double*>allocate(job.call, <double>schedule.n_tasks * size, sizeof(double)), 0
    )
    cdef int thread
    cdef double lost
    if job.call.verdict != RUNNING:
        return
    cdef double began = seconds() if n_threads > 1 else 0
    cdef bint brief = schedule.cycles < 1e8
    if n_threads == 1 or (brief and began < crowded_until):  # no OpenMP, as a forked child needs
        take_tasks(job, schedule, spaces[0], &progress)
    else:
        for thread in prange(n_threads, num_threads=n_threads, schedule="static"):
            take_tasks(job, schedule, spaces[thread], &progress)
        lost = seconds() - began - progress.alone
        if brief and lost > 1e-3:
            (&crowded_until)[0] = seconds() + min(10 * lost, 0.2)
    for task in range(schedule.n_tasks):
        for i in range(size):
            job.statistics[i] += progress.statistics[task * size + i]


cdef inline void run_in_ring(
    Ring* ring, Job* job, Schedule* schedule, int n_threads
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef Column column
    prepare_parameters(ring, job)
    estimate_cycles(ring, job)
    if job.call.verdict != RUNNING or not make_schedule(schedule, job):
        return
    size_blocks(ring, job, schedule.longest)
    n_threads = min(n_threads, schedule.n_tasks)
    cdef Workspace** spaces = <Workspace**>allocate(job.call, n_threads, sizeof(Workspace*))
    for i in range(n_threads if spaces else 0):
        spaces[i] = new_workspace(ring, job, schedule.longest, i == 0)
    run_tasks(job, schedule, spaces, n_threads)

    if Ring is Scaled and job.wants_counts and job.forward.structure == DENSE:
        for j in range(job.n_states):  # see add_counts
            column = column_of(&job.forward, j, 0)
            for i in range(job.n_states):
                job.statistics[(i + 1) * job.n_states + j] *= column.weights[i * LANES]


cdef inline bint keep_inexact(Schedule* schedule, const char* inexact) noexcept nogil:
    cdef Py_ssize_t n = 0, i
    for i in range(schedule.n_runs):
        if inexact[schedule.order[i].index]:
            schedule.order[n] = schedule.order[i]
            n += 1
    schedule.n_runs = n
    return n > 0


cdef inline void execute(Job* job, Schedule* schedule, int n_threads) noexcept nogil:
    """Do the schedule's runs. The call's verdict says whether that went well."""
    job.inexact = <char*>allocate(job.call, schedule.n_indices, 1)
    if schedule.n_runs == 0 or job.call.verdict != RUNNING:
        return
    if job.is_max_plus:
        job.worker = run_max_plus
        if job.task == EVALUATE or job.task == COLLECT:
            job.worker = run_family_alone
        elif job.task == ENUMERATE:
            job.worker = run_n_best
        run_in_ring(<MaxPlus*>NULL, job, schedule, n_threads)
        return
    job.worker = run_scaled
    run_in_ring(<Scaled*>NULL, job, schedule, n_threads)
    if job.call.verdict == RUNNING and keep_inexact(schedule, job.inexact):
        job.worker = run_wide
        run_in_ring(<Wide*>NULL, job, schedule, n_threads)
