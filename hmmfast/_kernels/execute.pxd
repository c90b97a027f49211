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
from hmmfast._kernels.vec cimport LANES, void_apart
from hmmfast._kernels.workers cimport run_family_alone, run_max_plus, run_scaled, run_wide
from hmmfast._kernels.workspace cimport estimate_cycles, new_workspace, size_blocks


cdef extern from * nogil:
    """
    #define fetch_add(counter, n) __atomic_fetch_add(counter, n, __ATOMIC_RELAXED)
    static double one_thread_until, recent_waits;
    static Py_ssize_t n_wide_runs;
    """
    Py_ssize_t fetch_add(Py_ssize_t* counter, Py_ssize_t n)
    # A parallel loop ends only when every thread has had its turn on a core. If other processes
    # want the cores, that takes whole time slices: bench/busy.py measures it.
    double one_thread_until     # brief jobs keep to one thread until this time
    double recent_waits         # rises with each such wait, and halves with each job that has none
    Py_ssize_t n_wide_runs      # that have failed the check, in this process


cdef struct Share:
    # The tasks that are one thread's to begin with. Neighbours in memory stay on one core.
    Py_ssize_t next
    Py_ssize_t stop
    Workspace* work
    char apart[104]

cdef struct Team:
    Share* shares
    Py_ssize_t size
    Py_ssize_t n_done
    double* statistics          # of each task
    double alone                # the seconds that the caller would have needed by itself


cdef inline void do_task(
    const Job* job, const Schedule* schedule, Workspace* work, Py_ssize_t task
) noexcept nogil:
    cdef Py_ssize_t p = schedule.tasks[task], stop = schedule.tasks[task + 1]
    cdef Pack packs[2]
    memset(work.statistics, 0, job.n_statistics * sizeof(double))
    describe_pack(schedule, p, &packs[p % 2])
    while p < stop and job.call.status == RUNNING:
        work.next_pack = NULL
        if p + 1 < stop:
            describe_pack(schedule, p + 1, &packs[(p + 1) % 2])
            work.next_pack = &packs[(p + 1) % 2]
        job.worker(job, work, &packs[p % 2])
        p += 1


cdef inline void_apart take_tasks(
    const Job* job, const Schedule* schedule, Team* team, Py_ssize_t thread
) noexcept nogil:
    """One thread's part: its own share, and then whatever is left of the others'."""
    cdef Workspace* work = team.shares[thread].work
    cdef Py_ssize_t n_taken = 0, turn, task
    cdef double began = seconds() if team.size > 1 else 0
    cdef Share* share
    for turn in range(team.size):
        share = &team.shares[(thread + turn) % team.size]
        task = fetch_add(&share.next, 1)
        while task < share.stop:
            work.statistics = team.statistics + task * job.n_statistics
            do_task(job, schedule, work, task)
            task, n_taken = fetch_add(&share.next, 1), n_taken + 1
    fetch_add(&team.n_done, n_taken)
    if thread > 0 or team.size == 1:
        return
    team.alone = (seconds() - began) * schedule.n_tasks / n_taken if n_taken else INFINITY

    # Only the calling thread can see Ctrl-C, so it keeps looking while the others finish.
    began = seconds()
    while fetch_add(&team.n_done, 0) < schedule.n_tasks:
        goes_on(job.call, 1e6)
        if seconds() - began > 0.001:
            usleep(50)


cdef inline bint are_cores_busy(double now) noexcept nogil:
    return now < one_thread_until


cdef inline void note_wait(double lost) noexcept nogil:
    """Use one thread after repeated waits: the cores are oversubscribed."""
    global one_thread_until, recent_waits
    recent_waits = min(recent_waits + 1, 5) if lost > 1e-3 else recent_waits / 2
    if lost > 1e-3 and recent_waits > 2:
        one_thread_until = seconds() + min(4 * recent_waits * lost, 0.2)


cdef inline void run_tasks(const Job* job, const Schedule* schedule, Team* team) noexcept nogil:
    cdef Py_ssize_t size = job.n_statistics, task, i
    cdef double began = seconds() if team.size > 1 else 0
    cdef bint brief = schedule.cycles < 1e8
    cdef int thread
    if team.size == 1 or (brief and are_cores_busy(began)):  # no OpenMP, as a forked child needs
        take_tasks(job, schedule, team, 0)
    else:
        for thread in prange(team.size, num_threads=team.size, schedule="static"):
            take_tasks(job, schedule, team, thread)
        if brief:
            note_wait(seconds() - began - team.alone)
    for task in range(schedule.n_tasks):
        for i in range(size):
            job.statistics[i] += team.statistics[task * size + i]


cdef inline void run_in_ring(
    Ring* ring, Job* job, Schedule* schedule, int n_threads
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef Column column
    prepare_parameters(ring, job)
    estimate_cycles(ring, job)
    if job.call.status != RUNNING or not make_schedule(schedule, job):
        return
    size_blocks(ring, job, schedule.longest)
    cdef Team team
    team.size, team.n_done = min(n_threads, schedule.n_tasks), 0
    team.shares = <Share*>allocate(job.call, team.size, sizeof(Share))
    team.statistics = <double*>allocate(
        job.call, <double>schedule.n_tasks * job.n_statistics, sizeof(double)
    )
    for i in range(team.size if team.shares else 0):
        team.shares[i].next = i * schedule.n_tasks // team.size
        team.shares[i].stop = (i + 1) * schedule.n_tasks // team.size
        team.shares[i].work = new_workspace(ring, job, schedule.longest, i == 0)
    if job.call.status != RUNNING:
        return
    run_tasks(job, schedule, &team)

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


cdef inline void_apart execute(Job* job, Schedule* schedule, int n_threads) noexcept nogil:
    """Do the schedule's runs. The call's status says whether that went well."""
    job.inexact = <char*>allocate(job.call, schedule.n_indices, 1)
    if schedule.n_runs == 0 or job.call.status != RUNNING:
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
    if job.call.status == RUNNING and keep_inexact(schedule, job.inexact):
        fetch_add(&n_wide_runs, schedule.n_runs)
        job.worker = run_wide
        run_in_ring(<Wide*>NULL, job, schedule, n_threads)
