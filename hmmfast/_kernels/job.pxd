# What the workers are given: the job, shared and read-only, and a workspace for each thread.

from hmmfast._kernels.arrays cimport Array
from hmmfast._kernels.family cimport Family
from hmmfast._kernels.lookahead cimport Lookahead
from hmmfast._kernels.packs cimport Pack
from hmmfast._kernels.semiring cimport Number
from hmmfast._kernels.transitions cimport Matrix
from hmmfast._kernels.vec cimport mask, vec


cdef enum Task:
    SCORE
    FORWARD                     # log alpha
    BACKWARD                    # log beta: the same recursion, on the chain and the data reversed
    FILTER
    SMOOTH                      # posteriors, and expected counts if asked
    DECODE
    EVALUATE                    # the emissions alone
    COLLECT                     # a family's statistics alone, from given posteriors

cdef enum Verdict:
    RUNNING
    INTERRUPTED
    BAD_DATA
    BAD_TRANSITIONS

cdef struct Layout:
    Py_ssize_t width            # vecs that hold all states
    Py_ssize_t block            # steps taken through each stage at a time, while they are in cache
    Py_ssize_t chunk            # steps whose lattice is kept for the pass back
    double cycles               # the rough cost of a step

cdef struct Cursor:
    # With its row of alpha, all that a forward pass needs to go on from where it is.
    vec peak                    # of the last alpha
    vec level                   # the log of the factor taken out of alpha so far
    vec level_error             # what rounding took from that sum
    mask faint                  # lanes that have met a faint number
    vec lowest                  # the least number that the check has seen
    Number mass                 # the sum of each run's last alpha
    vec last_level

cdef struct Workspace:
    Cursor cursor
    Lookahead ahead
    const Pack* next_pack       # or NULL
    vec* opening                # rows
    vec* prior
    vec* alpha
    vec* carry
    vec* emissions              # chunks
    vec* filtered
    vec* predicted              # blocks
    vec* results
    vec* levels
    vec* densities              # blocks by lanes
    vec* shifts
    vec* spare[2]
    vec* scratch
    vec* plain_moves            # a block of stepwise matrices, by lanes
    vec* moves
    vec* tolls
    Py_ssize_t first_move
    Py_ssize_t n_moves
    char* checkpoints
    double* statistics
    bint is_caller              # this thread can handle signals
    double unpolled_cycles
    double polled_at

cdef struct Job

ctypedef void (*Worker)(const Job* job, Workspace* work, const Pack* pack) noexcept nogil
ctypedef void (*Poll)(const Job* job, Workspace* work) noexcept nogil

cdef struct Job:
    Task task
    Worker worker
    Py_ssize_t n_states
    Layout layouts[2]           # by lanes, and solo

    Family family
    bint from_table             # the family's blocks are in the ring's form already
    Array labels                # the known state of each step, or -1
    const double* weights       # one a sequence, on its posteriors and counts

    const vec* start            # solo rows
    const vec* ending           # weights on the last state, or NULL
    Matrix forward
    Matrix backward
    double start_shift          # the logs of the factors taken out of them
    double ending_shift
    double move_shift
    bint faint                  # some parameter is
    Array moves                 # stepwise matrices
    bint moves_are_logs
    double tolerance            # of their rows' sums

    # Results. A task's statistics are the expected starts, transitions and the family's own.
    Array output
    Array move_counts
    bint wants_counts
    Py_ssize_t n_transitions
    double* log_prob            # one a run
    char* inexact               # runs that failed the check, and have no results yet
    double* seams               # (run, its own start or stop, [level, log predicted, posterior])

    volatile Verdict* verdict
    Poll poll


cdef inline bint carry_on(
    const Job* job, Workspace* work, const Pack* pack, Py_ssize_t n_steps
) noexcept nogil:
    """Account for some work, and let the driver look for Ctrl-C once there has been enough."""
    work.unpolled_cycles += n_steps * job.layouts[pack.solo].cycles
    if work.unpolled_cycles > 1e6:
        job.poll(job, work)
    return job.verdict[0] == RUNNING


cdef inline bint refuse(const Job* job, Verdict verdict) noexcept nogil:
    job.verdict[0] = verdict
    return False
